"""What a family is: a likelihood to fit by, and the law of a new response."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar, Self

import numpy as np

from semibayes.families.links import Link, Log

Trials = np.ndarray | float
#: Takes a function of the rows' predictors, and gives its value averaged over the doubt in their groups' effects.
Averager = Callable[[Callable[[np.ndarray], np.ndarray]], np.ndarray]

_HALVINGS, _PRECISION = 100, 1e-10
_BINS = 64


@dataclass(frozen=True)
class Rows:
    """The responses that are fitted. `weights` are sampling weights, with mean 1."""

    y: np.ndarray
    trials: Trials
    weights: np.ndarray

    @cached_property
    def distinct(self) -> tuple[np.ndarray, np.ndarray]:
        """The distinct responses, and the weight of each."""
        values, codes = np.unique(self.y, return_inverse=True)
        return values, np.bincount(codes, self.weights)

    @cached_property
    def binned(self) -> tuple[np.ndarray, np.ndarray]:
        """Points and weights that stand for the positive responses in any sum that is smooth in log y."""
        logs, weights = np.log(self.y[self.y > 0]), self.weights[self.y > 0]
        bins = ((logs - logs.min()) * (_BINS / (np.ptp(logs) + 1e-9))).astype(int)
        mass = np.bincount(bins, weights)
        used = mass > 0
        centres = np.bincount(bins, weights * logs) / np.where(used, mass, 1)
        sds = np.sqrt(np.bincount(bins, weights * (logs - centres[bins]) ** 2)[used] / mass[used])
        return np.exp(np.concatenate([centres[used] - sds, centres[used] + sds])), np.tile(mass[used] / 2, 2)


@dataclass(frozen=True)
class Family(ABC):
    """In the law's methods `mean` is the inverse link of the predictor, and the arguments broadcast.

    `trials` is 1 for every family but the binomial, whose `mean` is the chance of a success in each trial.
    """

    name: ClassVar[str]
    link: ClassVar[Link] = Log()
    ratio: ClassVar[str]  # what exp(coefficient) is
    allowed: ClassVar[str]  # the responses, in words
    discrete: ClassVar[bool] = True  # if so the likelihood has no scale, and is never taken for sharper than it says
    binary: ClassVar[bool] = False  # whether it takes trials and labels
    dispersion: float = 1.0
    power: float = 0.0  # the Tweedie's

    @abstractmethod
    def outside(self, y: np.ndarray, trials: Trials) -> np.ndarray:
        """Which responses are impossible."""

    @abstractmethod
    def derivatives(self, y: np.ndarray, predictor: np.ndarray, trials: Trials) -> np.ndarray:
        """(2, row): the first derivative of -deviance / 2 in the predictor, and minus the second, which is positive."""

    @abstractmethod
    def deviance(self, y: np.ndarray, predictor: np.ndarray, trials: Trials) -> np.ndarray:
        """Each row's, not divided by any scale."""

    def improved(self, rows: Rows, average: Averager) -> tuple[Self, float]:
        """With its own parameters a step nearer to their estimates, and the relative size of that step."""
        return self, 0.0

    def finished(self, pearson: float, df: float) -> Self:
        """Given the dispersion that Pearson's statistic shows, on so many degrees of freedom."""
        return self

    @abstractmethod
    def describe(self) -> str:
        """Its parameters, for a summary."""

    @abstractmethod
    def variance(self, mean: np.ndarray, trials: Trials = 1.0) -> np.ndarray:
        """Of a response."""

    @abstractmethod
    def cdf(self, y: np.ndarray, mean: np.ndarray, trials: Trials = 1.0) -> np.ndarray:
        """P(Y <= y), for any real y."""

    @abstractmethod
    def draw(self, rng: np.random.Generator, mean: np.ndarray, trials: Trials = 1.0) -> np.ndarray:
        """A response for each mean."""

    def below(self, y: np.ndarray, mean: np.ndarray, trials: Trials = 1.0) -> np.ndarray:
        """P(Y < y). A randomised quantile residual is uniform from this to `cdf`."""
        return self.cdf(self.before(y), mean, trials)

    def before(self, y: np.ndarray) -> np.ndarray:
        """Where `cdf` is P(Y < y)."""
        return np.ceil(y) - 1 if self.discrete else np.where(y > 0, y, -1.0)

    def quantile(self, probability: np.ndarray | float, mean: np.ndarray, trials: Trials = 1.0) -> np.ndarray:
        """The least y whose `cdf` reaches a probability between 0 and 1."""
        high = self.bound(probability, mean, trials)
        return inverted(lambda y: self.cdf(y, mean, trials), probability, high, self.discrete)

    def bound(self, probability: np.ndarray | float, mean: np.ndarray, trials: Trials = 1.0) -> np.ndarray:
        """At least the quantile, by Cantelli's inequality."""
        high = trials * mean + np.sqrt(self.variance(mean, trials) * probability / (1 - probability))
        return np.minimum(high, trials) if self.binary else high

    def doubtful(self, typical: float, rows: int) -> Self:
        """With its dispersion a standard error higher, as from so many gamma-like rows with this mean."""
        mean = np.array(typical)
        variance = float(self.variance(mean))
        part = float(replace(self, dispersion=2 * self.dispersion).variance(mean)) - variance  # the dispersion's own
        if not part:
            return self
        error = variance * np.sqrt(2 * (1 + part / typical**2) / rows)
        return replace(self, dispersion=self.dispersion * (1 + error / part))


class Counts(Family):
    ratio, allowed = "rate ratio", "whole numbers from 0 up"

    def outside(self, y: np.ndarray, trials: Trials) -> np.ndarray:
        return not_counts(y)


def inverted(
    cdf: Callable[[np.ndarray], np.ndarray], probability: np.ndarray | float, high: np.ndarray, discrete: bool
) -> np.ndarray:
    """The least y from 0 to `high` whose `cdf` reaches the probability."""
    low = np.zeros_like(high)
    high = np.where(cdf(low) >= probability, 0.0, np.ceil(high) if discrete else high)
    for _ in range(_HALVINGS):
        if not (high - low > np.maximum(discrete, _PRECISION * high)).any():
            break
        middle = np.floor((low + high) / 2) if discrete else (low + high) / 2
        reached = cdf(middle) >= probability
        low, high = np.where(reached, low, middle), np.where(reached, middle, high)
    return high


def not_counts(y: np.ndarray) -> np.ndarray:
    return (y < 0) | (y != np.rint(y))
