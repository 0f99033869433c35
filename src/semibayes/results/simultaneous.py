"""The largest standardised error along a curve, which gives its simultaneous band, and a cautious test."""

import numpy as np
from scipy.special import ndtr, stdtr

from semibayes.inference.posterior import Posterior
from semibayes.linalg.roots import normal_draws
from semibayes.results.estimates import Estimates, combine, critical_value

_SIMULATIONS = 5000
_RESOLVED = 5  # a tail with fewer simulations in it is left to Bonferroni's bound
_IN_CACHE = 2**14  # numbers


def banded(posterior: Posterior, matrix: np.ndarray, level: float, simultaneous: bool, curves: int = 1) -> Estimates:
    """`combine`, with intervals that hold at all of a curve's points at once if asked. `matrix` stacks `curves`."""
    estimates = combine(posterior, matrix, level)
    if not simultaneous or not len(matrix):
        return estimates
    for index, values in enumerate(estimates.values.swapaxes(0, 1)):
        for points in np.split(np.arange(len(matrix)), curves):
            mean, sd, lower, upper = values[:, points]
            largest = _largest_errors(posterior, index, matrix[points], sd)
            critical = critical_value(posterior, 1 - (1 - level) / len(points))
            if (1 - level) * len(largest) >= _RESOLVED:
                critical = float(np.quantile(largest, level))
            values[2:, points] = np.minimum(lower, mean - critical * sd), np.maximum(upper, mean + critical * sd)
    return estimates


def furthest(posterior: Posterior, matrix: np.ndarray) -> np.ndarray:
    """For each series, how many SDs from zero the furthest of these combinations is."""
    means, sds = combine(posterior, matrix, 0.5).values[:2]
    return np.array([np.abs(mean / _divisor(sd)).max() for mean, sd in zip(means, sds, strict=True)])


def all_zero(posterior: Posterior, matrix: np.ndarray) -> np.ndarray:
    """For each series, the p-value of `furthest`."""
    out, sds = np.empty(len(posterior.mean)), combine(posterior, matrix, 0.5).values[1]
    for index, (statistic, sd) in enumerate(zip(furthest(posterior, matrix), sds, strict=True)):
        largest = _largest_errors(posterior, index, matrix, sd)
        beyond = np.count_nonzero(largest >= statistic)
        tail = ndtr(-statistic) if posterior.t_df is None else stdtr(posterior.t_df, -statistic)
        simulated = (beyond + 1) / (len(largest) + 1)
        out[index] = simulated if beyond >= _RESOLVED else min(simulated, 2 * tail * len(matrix))
    return out


def _largest_errors(posterior: Posterior, index: int, matrix: np.ndarray, sd: np.ndarray) -> np.ndarray:
    """For each draw of the coefficients' error, its largest size over the rows of `matrix`, in SDs."""
    used = np.flatnonzero(matrix.any(axis=0))
    standardised = matrix[:, used] / _divisor(sd)[:, None]
    if posterior.draws is not None:
        errors = (posterior.draws.coefficients[index][..., used] - posterior.mean[index, used]).reshape(-1, len(used))
    else:  # a mirrored draw would only repeat its pair's size
        errors = normal_draws(np.zeros(len(used)), posterior.covariance[index][np.ix_(used, used)], 2 * _SIMULATIONS)[
            ::2
        ]
    step = max(_IN_CACHE // len(matrix), 16)
    blocks = (standardised @ errors[start : start + step].T for start in range(0, len(errors), step))
    largest = np.concatenate([np.abs(block, out=block).max(axis=0) for block in blocks])
    if posterior.t_df is not None:
        largest /= np.sqrt(np.random.default_rng(1).chisquare(posterior.t_df, len(largest)) / posterior.t_df)
    return largest


def _divisor(sd: np.ndarray) -> np.ndarray:
    """Where a constraint pins the curve, its error is rounding alone, and does not count."""
    return np.where(sd > 1e-6 * sd.max(), sd, np.inf)
