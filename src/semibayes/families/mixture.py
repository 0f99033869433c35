"""A family's law when its predictor is itself normal: from the fit's error, or from a group that was never seen."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.polynomial.hermite_e import hermegauss
from scipy.special import ndtri

from semibayes.families.base import Family, inverted

# Gauss-Hermite rules, by the most that the predictor's SD may be, as a share of the response's own on the link's scale.
_RULES = ((0.0, hermegauss(1)), (0.2, hermegauss(3)), (0.8, hermegauss(9)))
_STEPS = np.linspace(0, 1, 49)
_REACH = 6.5  # in the predictor's SDs
_GRID = np.linspace(0, 1, 81)[:, None]  # of responses, for the CRPS
_NEAR_ZERO = np.geomspace(1e-4, 0.2, 16)[:, None]
_GRID_TAIL = 1e-3


@dataclass(frozen=True)
class Mixture:
    """Each array has an entry for each row, and so do the methods' arguments."""

    family: Family
    predictor: np.ndarray
    sd: np.ndarray
    trials: np.ndarray

    def take(self, rows: np.ndarray | slice) -> "Mixture":
        return replace(self, predictor=self.predictor[rows], sd=self.sd[rows], trials=self.trials[rows])

    @cached_property
    def rate(self) -> np.ndarray:
        """The mean of one trial."""
        link = self.family.link
        return link.average(self.predictor, self.sd**2) if self.sd.any() else link.inverse(self.predictor)

    @property
    def mean(self) -> np.ndarray:
        return self.trials * self.rate

    @cached_property
    def pooled(self) -> np.ndarray:
        """The one predictor that has the same mean."""
        return self._predictor_of(self.rate)

    @property
    def slope(self) -> np.ndarray:
        """Of the mean in the `pooled` predictor."""
        return self.trials * self.family.link.derivative(self.pooled)

    @property
    def within(self) -> np.ndarray:
        """The response's variance, were the predictor known."""
        return np.maximum(self.family.variance(np.minimum(self.rate, self._most_rate), self.trials), 1e-300)

    def balanced(self) -> "Mixture":
        """With one predictor, whose mean is the response that has no score on average. A score is linear in it."""
        ones, totals = np.ones(len(self.predictor)), np.zeros((2, len(self.predictor)))
        for score, weight in zip(*_RULES[-1][1], strict=True):
            for y, total in enumerate(totals):
                total += weight * self.family.derivatives(y * ones, self.predictor + score * self.sd, self.trials)[0]
        rate = -totals[0] / np.maximum(totals[1] - totals[0], 1e-300) / self.trials
        return replace(self, predictor=self._predictor_of(rate), sd=0 * ones)

    def cdf(self, y: np.ndarray) -> np.ndarray:
        out, link = np.zeros(len(y)), self.family.link
        for rule, rows in enumerate(self._by_rule):
            if len(rows):
                part, at, total, mass = self.take(rows), y[rows], np.zeros(len(rows)), np.zeros(len(rows))
                nodes = zip(*_RULES[rule][1], strict=True) if rule < len(_RULES) else part._nodes(at)
                for score, weight in nodes:
                    total += weight * self.family.cdf(at, link.inverse(part.predictor + score * part.sd), part.trials)
                    mass += weight
                out[rows] = total / mass
        return out

    def below(self, y: np.ndarray) -> np.ndarray:
        return self.cdf(self.family.before(y))

    def quantile(self, probability: float) -> np.ndarray:
        return inverted(self.cdf, probability, self._bound(probability), self.family.discrete)

    def crps(self, y: np.ndarray) -> np.ndarray:
        """The squared gap between the cdf and a step at y, over a grid that is finest near the middle of the law."""
        top, discrete = self._bound(1 - _GRID_TAIL), self.family.discrete
        if discrete and top.max(initial=0) < len(_GRID):
            grid = np.arange(top.max(initial=0) + 2)[:, None] + np.zeros(len(y))
        else:
            middle = self.trials * self.family.link.inverse(self.predictor)
            width = np.minimum(np.sqrt(self.within), middle) / 2 + 1e-300
            first, last = np.arcsinh(-middle / width), np.arcsinh((top - middle) / width)
            grid = np.maximum(middle + width * np.sinh(first + _GRID * (last - first)), 0)
            if not discrete:  # its density may have no bound at zero
                grid = np.vstack([grid, middle * _NEAR_ZERO])
        grid = np.sort(np.vstack([np.rint(grid) if discrete else grid, y]), axis=0)
        cdf, beyond = np.array([self.cdf(points) for points in grid]), grid[:-1] >= y
        left, right = (cdf[:-1] - beyond) ** 2, (cdf[1:] - beyond) ** 2
        # For counts, the last term makes the trapezoid rule a sum over whole numbers.
        return (np.diff(grid, axis=0) * (left + right) + discrete * (left - right)).sum(axis=0) / 2

    def _predictor_of(self, rate: np.ndarray) -> np.ndarray:
        return np.where(self.sd > 0, self.family.link.of(np.clip(rate, 1e-300, self._most_rate)), self.predictor)

    @property
    def _most_rate(self) -> float:
        return 1 - 2**-53 if self.family.binary else np.inf

    @cached_property
    def _by_rule(self) -> list[np.ndarray]:
        """The rows of each rule, and last those that none of them serves."""
        shares = self.sd / np.minimum(np.sqrt(self.within) / np.maximum(self.slope, 1e-300), 1)
        rules = np.searchsorted([most for most, _ in _RULES], shares)
        return [np.flatnonzero(rules == rule) for rule in range(len(_RULES) + 1)]

    def _nodes(self, y: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Normal scores and weights, closest where the mean passes y: there the cdf falls almost as a step."""
        family, half = self.family, self.family.discrete / 2
        rate = np.maximum(np.floor(y) + half if half else y, 1e-3 * self.trials * family.link.inverse(self.predictor))
        rate = np.clip(rate / self.trials, 1e-100, 1 - half / self.trials if family.binary else 1e100)
        step = family.link.of(rate)
        width = np.sqrt(family.variance(rate, self.trials)) / (self.trials * family.link.derivative(step))
        centre, width = np.clip((step - self.predictor) / self.sd, -_REACH, _REACH), np.clip(width / self.sd, 1e-3, 1)
        first, last = np.arcsinh((-_REACH - centre) / width), np.arcsinh((_REACH - centre) / width)
        for share in _STEPS:
            turn = first + share * (last - first)
            score = centre + width * np.sinh(turn)
            yield score, np.cosh(turn) * np.exp(-(score**2) / 2)

    def _bound(self, probability: float) -> np.ndarray:
        """Above the quantile: half of the chance beyond it goes to the predictor, and half to the response."""
        nearer = (1 + probability) / 2
        rate = self.family.link.inverse(self.predictor + ndtri(nearer) * self.sd)
        return self.family.bound(nearer, rate, self.trials)
