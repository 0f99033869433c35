"""Monotone curves: each draw's spline coefficients are moved to the nearest ordered ones, after all else is done."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from semibayes.inference.posterior import Posterior, draws_of

_MOST_WIDENING = 1.3  # more would tilt a curve that is flat throughout


@dataclass(frozen=True)
class Constraint:
    """The raw coefficients from `first` on must rise, or with a `sign` of -1 fall."""

    first: int
    sign: int
    weights: np.ndarray  # the rows under each one's function, so that a centred curve stays centred

    @classmethod
    def of(cls, columns: slice, sign: int, gram: np.ndarray) -> "Constraint":
        weights = gram[columns, columns].sum(axis=1)
        return cls(columns.start, sign, weights + 1e-12 * weights.max())


def make_monotone(posterior: Posterior, constraints: Sequence[Constraint]) -> Posterior:
    if not constraints:
        return posterior
    draws = draws_of(posterior)
    after = np.array([projected(some, constraints) for some in draws.coefficients])
    mean, covariance = posterior.mean.copy(), posterior.covariance.copy()
    for index, pair in enumerate(zip(draws.coefficients, after, strict=True)):
        old, new = (values.reshape(-1, mean.shape[1]) for values in pair)
        mean[index] += (new - old).mean(axis=0)
        covariance[index] += np.cov(new.T, bias=True) - np.cov(old.T, bias=True)
    return replace(posterior, mean=mean, covariance=covariance, draws=replace(draws, coefficients=after))


def projected(draws: np.ndarray, constraints: Sequence[Constraint]) -> np.ndarray:
    """One posterior's draws, on any leading axes, made to keep the constraints."""
    return ordered(draws, constraints, _rising)


def ordered(draws: np.ndarray, constraints: Sequence[Constraint], rising: Callable | None = None) -> np.ndarray:
    """Each draw, moved to the nearest one that keeps the constraints."""
    out = draws.reshape(-1, draws.shape[-1]).copy()
    for one in constraints:
        columns = slice(one.first, one.first + len(one.weights))
        out[:, columns] = one.sign * (rising or _pool_violators)(one.sign * out[:, columns], one.weights)
    return out.reshape(draws.shape)


def _rising(draws: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Pooling narrows the draws where a curve is flat, but not its bias there, so the lost spread is given back."""
    before, after = draws.var(axis=0) @ weights, _pool_violators(draws, weights).var(axis=0) @ weights
    widening = _MOST_WIDENING if before >= _MOST_WIDENING**2 * after else np.sqrt(before / after)
    centre = draws.mean(axis=0)
    return _pool_violators(centre + widening * (draws - centre), weights)


def _pool_violators(rows: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The weighted isotonic regression of each row."""
    from scipy.optimize import isotonic_regression

    # Lifted each above the last, the rows cannot pool with one another, and one call serves them all.
    lift = np.cumsum(np.ptp(rows, axis=1, keepdims=True), axis=0) - rows.max(axis=1, keepdims=True)
    return isotonic_regression((rows + lift).ravel(), weights=np.tile(weights, len(rows))).x.reshape(rows.shape) - lift
