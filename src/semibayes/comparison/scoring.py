"""Fit every model to each fold's training rows, and score it on the others."""

import warnings
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from semibayes.api.fits import Fit, QuantileFit
from semibayes.api.mean import fit_mean
from semibayes.api.quantile import fit_quantile
from semibayes.comparison.folds import Fold, Plan
from semibayes.comparison.tables import Losses
from semibayes.design import Sample
from semibayes.errors import FitWarning, InputError
from semibayes.families import Family
from semibayes.results.estimates import COLUMNS
from semibayes.results.family_laws import family_law, response_in, trials_in
from semibayes.results.observed import selected
from semibayes.results.outcomes import given_trials
from semibayes.results.scales import response_map
from semibayes.results.scoring import crps, pinball
from semibayes.tables import Factor
from semibayes.terms.values import evaluate


def cross_validate(
    calls: dict[str, dict[str, Any]], frame: pd.DataFrame, sample: Sample, plan: Plan, original: bool, loss: str
) -> tuple[Losses, pd.DataFrame, list[str]]:
    """Also the held-out predictions, and the doubts to pass on.

    `sample` is the first model's, `original` undoes the responses' transforms, and `loss` is that to rank by.
    """
    scored, doubts = [], dict[str, list[str]]()
    tables, sums = ({name: list[Any]() for name in calls} for _ in range(2))
    scale, whole = "original" if original else "formula", loss == "crps"
    for number, fold in enumerate(plan.folds, 1):
        fits = [_fit(name, call, frame, fold) for name, call in calls.items()]
        rows = fold.tested[np.logical_and.reduce([_known(fit, frame.iloc[fold.tested]) for fit in fits])]
        held, response = frame.iloc[rows], response_map(fits[0].state, scale)(sample.response[rows])
        scored.append(rows)
        for name, fit in zip(calls, fits, strict=True):  # every fold's doubts would be much the same
            doubts[name] = doubts.get(name) or [f"{name!r}: {doubt}" for doubt in fit.doubts]
            with warnings.catch_warnings(action="ignore", category=FitWarning):  # the outermost rows are extrapolated
                tables[name].append(_predictions(fit, held, response, scale).assign(model=name, fold=number))
                if whole:
                    sums[name].append(crps(fit.state, held, response, scale))
                elif loss == "deviance":
                    sums[name].append(_deviances(fit, _common_family(fits), held))
    rows, taus = np.concatenate(scored), fits[0].taus
    unscored = _unscored(sum(len(fold.tested) for fold in plan.folds), len(rows))
    weights = np.ones(len(rows)) if sample.weights is None else sample.weights[rows]
    table = pd.concat([part for parts in tables.values() for part in parts])
    residuals = (table["observed"] - table["estimate"]).to_numpy().reshape(len(calls), len(rows), -1).swapaxes(1, 2)
    values = residuals**2 if taus is None else pinball(residuals, np.array(taus)[:, None])
    by_row = np.array([np.concatenate(parts) for parts in sums.values()]) if loss in ("crps", "deviance") else None
    if by_row is not None:
        table[loss] = by_row.repeat(values.shape[1])
        values = values if whole else by_row[:, None]
    return (
        Losses(tuple(calls), taus, values, weights, plan.batches[rows], loss, by_row if whole else None),
        table[["model", "fold", *table.columns.drop(["model", "fold"])]],
        unscored + [doubt for some in doubts.values() for doubt in some],
    )


def _fit(name: str, arguments: dict[str, Any], frame: pd.DataFrame, fold: Fold) -> Fit:
    if arguments.get("posterior") == "ald":  # it takes no clusters, though its folds keep them together
        arguments = arguments | {"cluster": None}
    try:
        with warnings.catch_warnings(action="ignore", category=FitWarning):  # the fit keeps its doubts
            return (fit_quantile if "tau" in arguments else fit_mean)(data=frame.iloc[fold.training], **arguments)
    except InputError as error:
        raise InputError(
            f"{name!r} cannot be fitted to the {len(fold.training):,} training rows of a fold. {error}"
        ) from None


def _known(fit: Fit, rows: pd.DataFrame) -> np.ndarray:
    """Which rows have only levels that the fit saw. A random intercept predicts new groups, and so knows them all."""
    layout, known = fit.spec.layout, np.ones(len(rows), bool)
    table = layout.select(rows)
    for variable in layout.formula.predictors:
        if variable.label in layout.closed_factors:
            column = evaluate(variable, table)
            assert isinstance(column, Factor)
            known &= np.isin(column.levels, layout.levels[variable.label])[column.codes]
    return known


def _predictions(fit: Fit, rows: pd.DataFrame, response: np.ndarray, scale: str) -> pd.DataFrame:
    """A mean does not carry over to another scale, so there its model's median stands in, with no interval."""
    if isinstance(fit, QuantileFit) or response_map(fit.state, scale) is np.asarray:
        table = fit.predict(rows, scale=scale)
        if fit.origin.trials is not None:  # so that it is of the successes, as the response is
            table = table.mul(given_trials(rows, fit.origin.trials).values, axis=0)
    else:
        table = fit.band(rows, scale=scale)[["estimate"]].reindex(columns=list(COLUMNS))
    return table.assign(observed=response.repeat(len(fit.posterior.mean)))


def _common_family(fits: list[Fit]) -> Family:
    """A deviance that depends on a dispersion or a power must have the same one for every model."""
    families = [fit.state.family for fit in fits if fit.state.family is not None]
    dispersion, power = np.median([(family.dispersion, family.power) for family in families], axis=0)
    return replace(families[0], dispersion=float(dispersion), power=float(power))


def _deviances(fit: Fit, family: Family, rows: pd.DataFrame) -> np.ndarray:
    table = selected(fit.state, rows, outcomes=True, trials=True)
    law = family_law(fit.state, fit.spec.layout.replay(table), trials_in(fit.state, table))[0]
    return family.deviance(response_in(fit.state, table), law.pooled, law.trials)


def _unscored(tested: int, scored: int) -> list[str]:
    cause = f"{tested - scored:,} of the {tested:,} held-out rows have a level that their fold's training rows lack"
    if scored < max(tested / 2, 2):
        raise InputError(f"{cause}, so they cannot be predicted. Write that factor as a random intercept, (1 | g).")
    return [f"{cause}. They are left out of every model's loss."] if scored < tested else []
