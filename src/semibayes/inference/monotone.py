"""Monotone curves: each draw of all the coefficients is moved to the nearest one that keeps the constraints.

Nearness is by the posterior's own covariance, so the other terms make up for what a curve may not do.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from semibayes.inference.posterior import Posterior, draws_of
from semibayes.linalg.cone import multipliers
from semibayes.linalg.roots import normal_draws

_RIDGE = 1e-8  # a very smooth curve's steps are all but one number
_FLAT_DRAWS = 2000  # a curve is contradicted if it falls further than any of so many flat ones would


@dataclass(frozen=True)
class Constraint:
    """`size` raw coefficients from `first` on must rise, or with a `sign` of -1 fall."""

    first: int
    size: int
    sign: int

    @classmethod
    def of(cls, columns: slice, sign: int) -> "Constraint":
        return cls(columns.start, columns.stop - columns.start, sign)

    @property
    def columns(self) -> slice:
        return slice(self.first, self.first + self.size)


class Projection:
    """On to the constraints, for raw coefficients with this covariance."""

    def __init__(self, constraints: Sequence[Constraint], covariance: np.ndarray) -> None:
        every = np.eye(len(covariance))
        steps = np.vstack([one.sign * np.diff(every[one.columns], axis=0) for one in constraints])
        variances = ((steps @ covariance) * steps).sum(axis=1)
        self._steps = steps / np.sqrt(np.maximum(variances, 1e-14 * variances.max() + 1e-300))[:, None]
        self._constraints, self._moves = constraints, self._steps @ covariance
        self._gram = self._moves @ self._steps.T + _RIDGE * np.eye(len(steps))

    def of(self, draws: np.ndarray) -> np.ndarray:
        """Draws on any leading axes."""
        flat = draws.reshape(-1, draws.shape[-1])
        out = flat + self._multipliers(flat) @ self._moves
        for one in self._constraints:  # what rounding left
            out[:, one.columns] = one.sign * np.maximum.accumulate(one.sign * out[:, one.columns], axis=1)
        return out.reshape(draws.shape)

    def push(self, draws: np.ndarray) -> np.ndarray:
        """Anything else moves, on average, by its covariance with the coefficients times this."""
        return self._multipliers(draws.reshape(-1, draws.shape[-1])).mean(axis=0) @ self._steps

    def distances(self, points: np.ndarray) -> np.ndarray:
        """Squared, in SDs."""
        found = self._multipliers(points)
        return ((found @ self._gram) * found).sum(axis=1)

    def _multipliers(self, points: np.ndarray) -> np.ndarray:
        return multipliers(self._gram, points @ self._steps.T)


def make_monotone(posterior: Posterior, constraints: Sequence[Constraint]) -> Posterior:
    if not constraints:
        return posterior
    draws, groups = draws_of(posterior), posterior.groups
    mean, covariance, after = posterior.mean.copy(), posterior.covariance.copy(), np.empty_like(draws.coefficients)
    groups = groups and replace(groups, mean=groups.mean.copy())
    for index, before in enumerate(draws.coefficients):
        projection = Projection(constraints, posterior.covariance[index])
        after[index] = projection.of(before)
        flat = after[index].reshape(-1, mean.shape[1])
        mean[index], covariance[index] = flat.mean(axis=0), np.cov(flat.T)
        if groups is not None:
            groups.mean[index] += groups.covariance[index] @ projection.push(before)
    return replace(posterior, mean=mean, covariance=covariance, draws=replace(draws, coefficients=after), groups=groups)


def contradicted(constraint: Constraint, mean: np.ndarray, covariance: np.ndarray) -> bool:
    """Whether an unconstrained estimate lies further from the constraint than chance would put a flat curve's."""
    own = covariance[constraint.columns, constraint.columns]
    projection = Projection([replace(constraint, first=0)], own)
    if (distance := projection.distances(mean[None, constraint.columns])[0]) < 9:  # no flat curve's limit is lower
        return False
    return bool(distance > projection.distances(normal_draws(np.zeros(len(own)), own, _FLAT_DRAWS)).max())
