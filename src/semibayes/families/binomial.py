"""Successes in some trials, or in one."""

from dataclasses import dataclass

import numpy as np
from scipy.special import betainc, xlogy

from semibayes.families.base import Family, Trials, not_counts
from semibayes.families.links import Logit


@dataclass(frozen=True)
class Binomial(Family):
    name, link, ratio, binary = "binomial", Logit(), "odds ratio", True
    allowed = "0 or 1, two labels, or whole numbers of successes up to the column that trials= names"

    def outside(self, y: np.ndarray, trials: Trials) -> np.ndarray:
        return not_counts(y) | (y > trials)

    def derivatives(self, y: np.ndarray, predictor: np.ndarray, trials: Trials) -> np.ndarray:
        odds = np.exp(np.clip(predictor, -300, 300))
        failure = 1 / (1 + odds)  # 1 - success would lose its digits
        success = odds * failure
        return np.array([y * failure - (trials - y) * success, trials * success * failure])

    def deviance(self, y: np.ndarray, predictor: np.ndarray, trials: Trials) -> np.ndarray:
        best = xlogy(y, y / trials) + xlogy(trials - y, 1 - y / trials) if np.ndim(trials) or trials != 1 else 0.0
        softplus = np.maximum(predictor, 0) + np.log1p(np.exp(-np.abs(predictor)))
        return 2 * (best + trials * softplus - y * predictor)

    def describe(self) -> str:
        return ""

    def variance(self, mean: np.ndarray, trials: Trials = 1.0) -> np.ndarray:
        return trials * mean * (1 - mean)

    def cdf(self, y: np.ndarray, mean: np.ndarray, trials: Trials = 1.0) -> np.ndarray:
        count = np.clip(np.floor(y), 0, trials - 1)
        return np.where(y >= trials, 1.0, betainc(trials - count, count + 1, 1 - mean) * (y >= 0))

    def draw(self, rng: np.random.Generator, mean: np.ndarray, trials: Trials = 1.0) -> np.ndarray:
        return np.asarray(rng.binomial(np.asarray(trials, np.int64), mean), float)
