"""The levels at which the quantile function is fitted, and what the pilot says of each."""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri

from semibayes.inference.robust import kaplan_meier
from semibayes.models.quantile.pilot import Pilot
from semibayes.models.quantile.problem import Problem

FEWEST_BEYOND = 5  # rows that must be expected beyond a level
_FAR = 0.025
_MANY_ROWS = 5000
_STEEPEST = 1e4  # times the median's slope: a wider gap, as before a code of 9,999,999, is no different
# Lower halves, from the finest to the coarsest. They hold the quantiles that are most often asked for.
_TAILS = (0.00001, 0.0001, 0.001, 0.005, 0.01, 0.025, 0.05)
_GRIDS = (
    (*_TAILS, 0.1, 0.15, 0.2, 0.25, 0.3, 0.35, 0.4, 0.45),
    (*_TAILS, 0.1, 0.175, 0.25, 0.375),
    (0.025, 0.1, 0.25),
    (0.1,),
)


@dataclass(frozen=True)
class Grid:
    levels: np.ndarray
    errors: np.ndarray  # the standardised errors' smoothed quantiles
    densities: np.ndarray  # and their density there

    @classmethod
    def of(cls, levels: np.ndarray, pilot: Pilot) -> "Grid":
        scores = ndtri(levels)
        slopes = pilot.slopes(scores)
        slopes = np.minimum(slopes, _STEEPEST * slopes[np.abs(scores).argmin()])
        errors = np.append(0, np.cumsum(np.diff(scores) * (slopes[1:] + slopes[:-1]) / 2))
        middle = np.abs(scores).argmin()
        errors += pilot.errors_at(scores[middle]) - errors[middle]
        return cls(levels, errors, np.exp(-(scores**2) / 2) / np.sqrt(2 * np.pi) / slopes)

    def errors_at(self, scores: np.ndarray) -> np.ndarray:
        """At any normal scores. Beyond the grid they go on in a straight line."""
        inside = np.clip(scores, self.scores[0], self.scores[-1])
        slopes = np.diff(self.errors)[[0, -1]] / np.diff(self.scores)[[0, -1]]
        return np.interp(inside, self.scores, self.errors) + (scores - inside) * np.where(scores < inside, *slopes)

    def nearest(self, *taus: float) -> np.ndarray:
        """The positions of the levels nearest to these, each once."""
        return np.unique(np.abs(np.subtract.outer(taus, self.levels)).round(12).argmin(axis=1))

    def __len__(self) -> int:
        return len(self.levels)

    @property
    def scores(self) -> np.ndarray:
        return ndtri(self.levels)

    @property
    def middle(self) -> int:
        return int(np.abs(self.scores).argmin())

    @property
    def bridge(self) -> np.ndarray:
        """The covariance of a row's indicators of lying below each level."""
        return np.minimum.outer(self.levels, self.levels) - np.outer(self.levels, self.levels)


def choose_levels(problem: Problem, most: float = np.inf) -> tuple[np.ndarray, float]:
    """The finest grid that the rows support, within `most` levels if it can be. Also the highest quantile in view."""
    rows = problem.mass.sum()
    # A far level needs twice the rows, as heavy tails are unruly there.
    least = max(FEWEST_BEYOND / rows, min(2 * FEWEST_BEYOND / rows, _FAR)) * (1 - 1e-9)
    for half in _GRIDS[0 if rows >= _MANY_ROWS else 1 :]:
        lower = np.array([level for level in half if level >= least or level == half[-1]])
        if half[0] < least < lower[0] / 3:
            lower = np.append(least, lower)
        levels = np.concatenate([lower, [0.5], np.round(1 - lower[::-1], 10)])
        if len(levels) <= most:
            break
    if problem.observed is None:
        return levels, 1.0
    shares = kaplan_meier(problem.response, problem.observed, problem.mass)[1]
    passed = shares.cumsum()[shares > 0]
    top = passed[max(len(passed) - FEWEST_BEYOND, 0)]
    seen = levels[levels <= top]
    return seen if len(seen) >= 3 else top * np.array([0.25, 0.5, 0.75]), float(passed[-1])
