"""Monotone curves: in each draw a curve's coefficients move to the nearest ordered ones, and all the others follow.

They follow by their regression on the curve in the posterior, and so make up for what it may not do.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from semibayes.inference.posterior import Posterior, draws_of
from semibayes.linalg.roots import normal_draws

_MOST_WIDENING = 1.3  # more would tilt a curve that is flat throughout
_RIDGE = 1e-10  # a centred curve's covariance is singular
_ROUNDS = 8  # among several curves, each of which moves the others
_FLAT_DRAWS = 2000  # a curve is contradicted if it falls further than any of so many flat ones would


@dataclass(frozen=True)
class Constraint:
    """The raw coefficients from `first` on must rise, or with a `sign` of -1 fall."""

    first: int
    sign: int
    weights: np.ndarray  # the rows under each one's function, so that a centred curve stays centred

    @classmethod
    def of(cls, columns: slice, sign: int, weights: np.ndarray) -> "Constraint":
        return cls(columns.start, sign, weights + 1e-12 * weights.max())

    @property
    def columns(self) -> slice:
        return slice(self.first, self.first + len(self.weights))

    def ordered(self, rows: np.ndarray) -> np.ndarray:
        """The weighted isotonic regression of each row of the curve's coefficients."""
        from scipy.optimize import isotonic_regression

        # Lifted each above the last, the rows cannot pool with one another, and one call serves them all.
        rows, weights = self.sign * rows, np.tile(self.weights, len(rows))
        lift = np.cumsum(np.ptp(rows, axis=1, keepdims=True), axis=0) - rows.max(axis=1, keepdims=True)
        return self.sign * (isotonic_regression((rows + lift).ravel(), weights=weights).x.reshape(rows.shape) - lift)

    def widened(self, rows: np.ndarray) -> np.ndarray:
        """Ordering narrows the draws where a curve is flat, but not its bias, so they first gain what they lose."""
        before, after = (np.sum(some.var(axis=0) * self.weights) for some in (rows, self.ordered(rows)))
        widening = _MOST_WIDENING if before >= _MOST_WIDENING**2 * after else np.sqrt(before / after)
        return rows + (widening - 1) * (rows - rows.mean(axis=0))


def projected(
    draws: np.ndarray, constraints: Sequence[Constraint], covariance: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """One posterior's draws, on any leading axes, made to keep the constraints.

    Also their push: anything else moves, on average, by its covariance with the coefficients times that.
    """
    out, push = draws.reshape(-1, draws.shape[-1]).copy(), np.zeros(len(covariance))
    for turn in range(_ROUNDS if len(constraints) > 1 else 1):
        for one in constraints:
            own, before = covariance[one.columns, one.columns], out[:, one.columns]
            after = one.ordered(before if turn else one.widened(before))
            pushes = (after - before) @ np.linalg.inv(own + (_RIDGE * np.trace(own) + 1e-300) * np.eye(len(own)))
            out += pushes @ covariance[one.columns]
            out[:, one.columns] = after
            push[one.columns] += pushes.mean(axis=0)
    for one in constraints[:-1]:
        out[:, one.columns] = one.ordered(out[:, one.columns])
    return out.reshape(draws.shape), push


def make_monotone(posterior: Posterior, constraints: Sequence[Constraint]) -> Posterior:
    if not constraints:
        return posterior
    draws, groups = draws_of(posterior), posterior.groups
    mean, covariance, after = posterior.mean.copy(), posterior.covariance.copy(), np.empty_like(draws.coefficients)
    groups = groups and replace(groups, mean=groups.mean.copy())
    for index, before in enumerate(draws.coefficients):
        after[index], push = projected(before, constraints, posterior.covariance[index])
        flat = after[index].reshape(-1, mean.shape[1])
        mean[index], covariance[index] = flat.mean(axis=0), np.cov(flat.T)
        if groups is not None:
            groups.mean[index] += groups.covariance[index] @ push
    return replace(posterior, mean=mean, covariance=covariance, draws=replace(draws, coefficients=after), groups=groups)


def contradicted(constraint: Constraint, mean: np.ndarray, covariance: np.ndarray) -> bool:
    """Whether an unconstrained estimate lies further from the constraint than chance would put a flat curve's."""
    own = covariance[constraint.columns, constraint.columns]
    curves = np.vstack([mean[constraint.columns], normal_draws(np.zeros(len(own)), own, _FLAT_DRAWS)])
    distances = (constraint.ordered(curves) - curves) ** 2 @ constraint.weights
    return bool(distances[0] > distances[1:].max())
