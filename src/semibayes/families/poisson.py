"""Counts with the variance dispersion * mean. The dispersion is 1 unless the data show that it is more."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.special import chdtrc, gammaincc, xlogy

from semibayes.families.base import Counts, Trials
from semibayes.families.negbin import mixed_cdf, mixed_draws

_SURPRISING = 0.001  # a p-value


@dataclass(frozen=True)
class Poisson(Counts):
    name = "poisson"

    def derivatives(self, y: np.ndarray, predictor: np.ndarray, trials: Trials) -> np.ndarray:
        mean = self.link.inverse(predictor)
        return np.array([y - mean, mean])

    def deviance(self, y: np.ndarray, predictor: np.ndarray, trials: Trials) -> np.ndarray:
        mean = self.link.inverse(predictor)
        return 2 * (xlogy(y, y / mean) - y + mean)

    def finished(self, pearson: float, df: float) -> Self:
        return replace(self, dispersion=pearson) if chdtrc(df, pearson * df) < _SURPRISING else self

    def doubtful(self, typical: float, rows: int) -> Self:
        return self if self.dispersion == 1 else super().doubtful(typical, rows)

    def describe(self) -> str:
        return "" if self.dispersion == 1 else f"overdispersed: the variance is {self.dispersion:.3g} times the mean"

    def variance(self, mean: np.ndarray, trials: Trials = 1.0) -> np.ndarray:
        return self.dispersion * mean

    def cdf(self, y: np.ndarray, mean: np.ndarray, trials: Trials = 1.0) -> np.ndarray:
        if self.dispersion > 1:
            return mixed_cdf(y, mean, mean / (self.dispersion - 1))
        return gammaincc(np.floor(np.maximum(y, 0)) + 1, mean) * (y >= 0)

    def draw(self, rng: np.random.Generator, mean: np.ndarray, trials: Trials = 1.0) -> np.ndarray:
        if self.dispersion > 1:
            return mixed_draws(rng, mean, mean / (self.dispersion - 1))
        return np.asarray(rng.poisson(mean), float)
