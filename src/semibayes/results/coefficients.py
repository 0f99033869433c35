"""The linear coefficients, their covariance, and the groups' effects."""

import numpy as np
import pandas as pd
from scipy.special import stdtr, stdtrit

from semibayes.results.estimates import combine
from semibayes.results.state import FitState, MeanState


def coefficients(fit: FitState, level: float) -> pd.DataFrame:
    estimates = combine(fit.posterior, fit.spec.linear_map, level)
    if isinstance(fit, MeanState):  # each slope has its own degrees of freedom
        first = int(fit.spec.layout.formula.intercept)
        estimate, sd = estimates.values[:2, 0, first:]
        margin = stdtrit(fit.slope_dfs, (1 + level) / 2) * sd
        estimates.values[2:, 0, first:] = estimate - margin, estimate + margin
    return estimates.table(fit.keys, {"term": np.array(fit.spec.linear_names, object)})


def tested_coefficients(fit: FitState, level: float) -> pd.DataFrame:
    """With a two-sided p-value for each being zero, which is missing for one that a restriction fixes."""
    table = coefficients(fit, level)
    dfs = np.full(len(table), np.inf if fit.posterior.t_df is None else fit.posterior.t_df)
    if isinstance(fit, MeanState):
        dfs[int(fit.spec.layout.formula.intercept) :] = fit.slope_dfs
    estimate, sd = table["estimate"].to_numpy(), table["sd"].to_numpy()
    return table.assign(p_value=2 * stdtr(dfs, -np.abs(estimate) / np.where(sd > 0, sd, np.nan)))


def covariance(fit: FitState) -> pd.DataFrame:
    names, linear = list(fit.spec.linear_names), fit.spec.linear_map
    tables = [pd.DataFrame(linear @ matrix @ linear.T, names, names) for matrix in fit.posterior.covariance]
    return tables[0] if len(tables) == 1 else pd.concat(tables, keys=fit.keys["tau"], names=["tau", "term"])
