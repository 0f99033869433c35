"""Counts with the variance mean + dispersion * mean^2. R's theta is 1 / dispersion."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.special import betainc, digamma, xlogy, zeta

from semibayes.families.base import Averager, Counts, Rows, Trials

_LEAST_EXCESS = 1e-4  # of the variance over a typical mean: the law is then Poisson's
_LARGEST = 1e4
_LONGEST_STEP = 2.0


@dataclass(frozen=True)
class NegativeBinomial(Counts):
    name = "negbin"

    def derivatives(self, y: np.ndarray, predictor: np.ndarray, trials: Trials) -> np.ndarray:
        mean = self.link.inverse(predictor)
        share = 1 / (1 + self.dispersion * mean)
        return np.array([(y - mean) * share, mean * share * (1 + self.dispersion * y) * share])

    def deviance(self, y: np.ndarray, predictor: np.ndarray, trials: Trials) -> np.ndarray:
        mean, size = self.link.inverse(predictor), 1 / self.dispersion
        return 2 * (xlogy(y, y / mean) - (y + size) * np.log((y + size) / (mean + size)))

    def improved(self, rows: Rows, average: Averager) -> tuple[Self, float]:
        """A Newton step on the likelihood, in log theta."""
        size, (values, mass) = 1 / self.dispersion, rows.distinct

        def sums(predictor: np.ndarray) -> np.ndarray:
            mean = self.link.inverse(predictor)
            total = mean + size
            gap = (mean - rows.y) / total
            first, second = gap - np.log1p(mean / size), (mean / size - gap) / total
            return np.array([rows.weights @ first, rows.weights @ second])

        first, second = average(sums)
        slope = size * (first + mass @ (digamma(values + size) - digamma(size)))
        bend = slope + size**2 * (second + mass @ (zeta(2, values + size) - zeta(2, size)))
        step = np.clip(slope / max(-bend, 1e-300), -_LONGEST_STEP, _LONGEST_STEP) if bend < 0 else np.sign(slope)
        typical = (mass @ values**2) / (mass @ values)
        dispersion = float(np.clip(self.dispersion * np.exp(-step), _LEAST_EXCESS / typical, _LARGEST))
        change = abs(np.log1p(dispersion * typical) - np.log1p(self.dispersion * typical))
        return replace(self, dispersion=dispersion), float(change)

    def describe(self) -> str:
        return f"dispersion {self.dispersion:.4g} (theta {1 / self.dispersion:.4g})"

    def variance(self, mean: np.ndarray, trials: Trials = 1.0) -> np.ndarray:
        return mean * (1 + self.dispersion * mean)

    def cdf(self, y: np.ndarray, mean: np.ndarray, trials: Trials = 1.0) -> np.ndarray:
        return mixed_cdf(y, mean, 1 / self.dispersion)

    def draw(self, rng: np.random.Generator, mean: np.ndarray, trials: Trials = 1.0) -> np.ndarray:
        return mixed_draws(rng, mean, 1 / self.dispersion)


def mixed_cdf(y: np.ndarray, mean: np.ndarray, size: np.ndarray | float) -> np.ndarray:
    """Of a Poisson count whose mean has a gamma law of this shape."""
    return betainc(size, np.floor(np.maximum(y, 0)) + 1, size / (size + mean)) * (y >= 0)


def mixed_draws(rng: np.random.Generator, mean: np.ndarray, size: np.ndarray | float) -> np.ndarray:
    return np.asarray(rng.poisson(rng.gamma(size, mean / size)), float)
