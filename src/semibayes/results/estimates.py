"""Estimates with their intervals, and the long tables that hold them."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtri, stdtrit

from semibayes.inference.posterior import Posterior
from semibayes.settings import check_level

COLUMNS = ("estimate", "sd", "lower", "upper")


@dataclass(frozen=True)
class Estimates:
    values: np.ndarray  # (COLUMNS, tau, item)

    @classmethod
    def symmetric(cls, mean: np.ndarray, variance: np.ndarray, critical: float) -> "Estimates":
        sd = np.sqrt(np.maximum(variance, 0))
        return cls(np.array([mean, sd, mean - critical * sd, mean + critical * sd]))

    def table(self, keys: Mapping[str, Any], labels: Mapping[str, Any]) -> pd.DataFrame:
        """A row for each series and then each item. `keys` have an entry for each series, and `labels` each item."""
        _, quantiles, items = self.values.shape
        each = np.tile(np.arange(items), quantiles)
        columns = {name: values[each] for name, values in labels.items()}
        columns |= {name: np.repeat(values, items) for name, values in keys.items()}
        return pd.DataFrame(columns | dict(zip(COLUMNS, self.values.reshape(4, -1), strict=True)))


def critical_value(posterior: Posterior, level: float) -> float:
    check_level(level)
    upper = (1 + level) / 2
    return float(ndtri(upper) if posterior.t_df is None else stdtrit(posterior.t_df, upper))


def combine(posterior: Posterior, matrix: np.ndarray, level: float) -> Estimates:
    """For each row of `matrix`, that combination of the raw coefficients."""
    variance = ((matrix @ posterior.covariance) * matrix).sum(axis=-1)
    estimates = Estimates.symmetric(posterior.mean @ matrix.T, variance, critical_value(posterior, level))
    if posterior.draws is not None:
        for index, draws in enumerate(posterior.draws.coefficients):
            estimates.values[2:, index] = interval_of_draws(matrix, draws.reshape(-1, draws.shape[-1]), level)
    if posterior.blind is not None:
        hidden = undetermined(posterior.blind @ matrix.T, estimates.values[1])
        estimates.values[1:, hidden] = [[np.inf], [-np.inf], [np.inf]]
    return estimates


def undetermined(moves: np.ndarray, sds: np.ndarray) -> np.ndarray:
    """(tau, item): whether any of its `moves` (tau, any, item), which no row would show, is more than rounding."""
    return np.abs(moves).max(axis=1) > 1e-4 * sds


def interval_of_draws(matrix: np.ndarray, draws: np.ndarray, level: float) -> np.ndarray:
    """(2, rows of matrix), a few rows at a time so that memory does not grow with the draws."""
    position = np.array([1 - level, 1 + level]) / 2 * (len(draws) - 1)
    below, share = position.astype(int), position % 1
    out, step = np.empty((2, len(matrix))), max(1, 2**20 // len(draws))
    for start in range(0, len(matrix), step):
        values = matrix[start : start + step] @ draws.T
        values.sort(axis=1)  # several times as fast as numpy's quantile
        out[:, start : start + step] = (values[:, below] + share * (values[:, below + 1] - values[:, below])).T
    return out


def unclashed(name: str, taken: Collection[str] = (*COLUMNS, "tau")) -> str:
    """The name, with an underscore added if it is in use."""
    while name in taken:
        name += "_"
    return name
