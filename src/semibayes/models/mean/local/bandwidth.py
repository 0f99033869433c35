"""A plug-in bandwidth: the one with the least squared error, if a pilot curve were the truth."""

import numpy as np

from semibayes.linalg.jit import kernel
from semibayes.models.mean.local.pilot import PilotCurve
from semibayes.models.mean.local.smoother import Bandwidth, Covariate

_BINS = 128  # of equal width, cut again into as many of equal count
_BINS_PER_FUNCTION = 3  # or more bins, so that they do not blur a fine pilot
_NARROWEST = 1 / 100  # of the range that holds the middle 90% of the rows
_FINEST = 0.4  # or this share of the pilot's own knot spacing, if that is less
_RATIO = 1.4  # between candidates
_VARIANCE_PER_LEVERAGE = 0.8  # the integral of the squared kernel, over the kernel's peak


def choose_bandwidth(covariate: Covariate, pilot: PilotCurve, variances: np.ndarray) -> Bandwidth:
    """`variances` are those of the rows' errors. The search runs on bins of the covariate."""
    values, weights = covariate.values, covariate.weights
    bins = max(_BINS, _BINS_PER_FUNCTION * pilot.spline.size)
    edges = np.concatenate(
        [np.linspace(values[0], values[-1], bins, endpoint=False), values[:: len(values) // bins + 1]]
    )
    starts = np.unique(np.searchsorted(values, edges))
    mass = np.add.reduceat(weights, starts)
    centres, curve, noise = (
        np.add.reduceat(weights * column, starts) / mass
        for column in (values, pilot.estimate(values), pilot.inflation * variances[covariate.order])
    )
    reach, span = covariate.reach(centres), values[-1] - values[0]
    bulk = values[-1 - len(values) // 20] - values[len(values) // 20]
    narrowest = max(min(_NARROWEST, _FINEST / pilot.spline.size) * (bulk or span), reach.min())
    candidates = narrowest * _RATIO ** np.arange(max(np.log(span / narrowest) / np.log(_RATIO), 0) + 1)
    errors = _errors(candidates, centres, reach, mass, curve, noise)
    best, step = int(errors.argmin()), 0.0
    if 0 < best < len(errors) - 1:  # to the bottom of the parabola through the best and its neighbours
        below, above = errors[best - 1] - errors[best], errors[best + 1] - errors[best]
        step = (below - above) / (below + above) / 2
    return Bandwidth(float(candidates[best] * _RATIO**step), widens=True)


@kernel
def _errors(
    candidates: np.ndarray,
    centres: np.ndarray,
    reach: np.ndarray,
    mass: np.ndarray,
    curve: np.ndarray,
    noise: np.ndarray,
) -> np.ndarray:
    """For each candidate, squared bias plus variance over the bins. So few points need no running sums."""
    errors = np.zeros(len(candidates))
    for i in range(len(centres)):
        first, last = i, i + 1
        for c in range(len(candidates)):
            half_width = max(candidates[c], reach[i])
            while first > 0 and centres[i] - centres[first - 1] < half_width:
                first -= 1
            while last < len(centres) and centres[last] - centres[i] < half_width:
                last += 1
            points, masses, heights = centres[first:last], mass[first:last], curve[first:last]
            k0 = k1 = k2 = level = tilt = 0.0
            for j in range(len(points)):
                d = (points[j] - centres[i]) / half_width
                k, rise = masses[j] * (1 - d * d), heights[j] - curve[i]
                k0, k1, k2, level, tilt = k0 + k, k1 + k * d, k2 + k * d * d, level + k * rise, tilt + k * d * rise
            k2 += 1e-12 * k0  # a window that holds one bin alone reproduces that bin's mean
            determinant = k0 * k2 - k1 * k1
            bias, leverage = (k2 * level - k1 * tilt) / determinant, mass[i] * k2 / determinant
            errors[c] += mass[i] * bias * bias + _VARIANCE_PER_LEVERAGE * leverage * noise[i]
    return errors
