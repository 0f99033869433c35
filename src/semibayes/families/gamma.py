"""Positive amounts with the variance dispersion * mean^2."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.special import gammainc, gammaincinv

from semibayes.families.base import Family, Trials


@dataclass(frozen=True)
class Gamma(Family):
    name, ratio, discrete = "gamma", "mean ratio", False
    allowed = 'numbers above 0 (family="tweedie" allows zeros)'

    def outside(self, y: np.ndarray, trials: Trials) -> np.ndarray:
        return y <= 0

    def derivatives(self, y: np.ndarray, predictor: np.ndarray, trials: Trials) -> np.ndarray:
        ratio = y / self.link.inverse(predictor)
        return np.array([ratio - 1, ratio])

    def deviance(self, y: np.ndarray, predictor: np.ndarray, trials: Trials) -> np.ndarray:
        ratio = y / self.link.inverse(predictor)
        return 2 * (ratio - 1 - np.log(ratio))

    def finished(self, pearson: float, df: float) -> Self:
        return replace(self, dispersion=pearson)

    def describe(self) -> str:
        return f"dispersion {self.dispersion:.4g}"

    def variance(self, mean: np.ndarray, trials: Trials = 1.0) -> np.ndarray:
        return self.dispersion * mean**2

    def cdf(self, y: np.ndarray, mean: np.ndarray, trials: Trials = 1.0) -> np.ndarray:
        return gammainc(1 / self.dispersion, np.maximum(y, 0) / (self.dispersion * mean))

    def quantile(self, probability: np.ndarray | float, mean: np.ndarray, trials: Trials = 1.0) -> np.ndarray:
        return gammaincinv(1 / self.dispersion, probability) * self.dispersion * mean

    def draw(self, rng: np.random.Generator, mean: np.ndarray, trials: Trials = 1.0) -> np.ndarray:
        return rng.gamma(1 / self.dispersion, self.dispersion * mean)
