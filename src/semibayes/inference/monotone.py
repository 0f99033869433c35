"""Monotone curves: each draw's spline coefficients are moved to the nearest ordered ones, after all else is done."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from semibayes.inference.posterior import Posterior, draws_of

_MOST_WIDENING = 1.3  # more would tilt a curve that is flat throughout


def make_monotone(posterior: Posterior, curves: Sequence[tuple[slice, int]], gram: np.ndarray) -> Posterior:
    """`curves` has each one's raw columns, and 1 if it rises or -1 if it falls. `gram` is the design's.

    The projection weighs each coefficient by the rows under its function, so a centred curve stays centred.
    """
    if not curves:
        return posterior
    draws = draws_of(posterior)
    before = draws.coefficients.reshape(len(posterior.mean), -1, posterior.mean.shape[1])
    after, mean, covariance = before.copy(), posterior.mean.copy(), posterior.covariance.copy()
    for columns, sign in curves:
        weights = gram[columns, columns].sum(axis=1)
        for values in after:
            values[:, columns] = sign * _rising(sign * values[:, columns], weights + 1e-12 * weights.max())
        mean[:, columns] = after[:, :, columns].mean(axis=1)
    for matrix, old, new in zip(covariance, before, after, strict=True):
        matrix += np.cov(new.T, bias=True) - np.cov(old.T, bias=True)
    draws = replace(draws, coefficients=after.reshape(draws.coefficients.shape))
    return replace(posterior, mean=mean, covariance=covariance, draws=draws)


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
