"""A plug-in bandwidth: the one with the least squared error, if a pilot curve were the truth."""

import numpy as np

from semibayes.mean.local import Bandwidth, Covariate
from semibayes.mean.windows import Windows

_BINS = 200
_NARROWEST = 1 / 100  # of the range that holds the middle 90% of the rows
_RATIO = 1.12  # between candidates; the error is flat near its minimum
_VARIANCE_PER_LEVERAGE = 0.8  # the integral of the squared kernel, over the kernel's peak


def choose_bandwidth(covariate: Covariate, pilot_curve: np.ndarray, variances: np.ndarray) -> Bandwidth:
    """`pilot_curve` is in the covariate's order, and the errors' `variances` in the data's. The search is on bins."""
    values, weights = covariate.values, covariate.weights
    edges = np.concatenate(
        [np.linspace(values[0], values[-1], _BINS, endpoint=False), values[:: len(values) // _BINS + 1]]
    )
    starts = np.unique(np.searchsorted(values, edges))
    mass = np.add.reduceat(weights, starts)
    centres, curve, noise = (
        np.add.reduceat(weights * column, starts) / mass
        for column in (values, pilot_curve, weights * variances[covariate.order])
    )
    reach, span = covariate.reach(centres), values[-1] - values[0]

    def error(half_width: float) -> float:
        windows = Windows.around(centres, np.maximum(half_width, reach), centres, mass)
        bias = windows.smooth(curve[None])[0] - curve
        # A window that holds one bin alone reproduces that bin's mean.
        leverage = np.nan_to_num(windows.peaks * mass, nan=1.0)
        return float(mass @ np.nan_to_num(bias) ** 2 + _VARIANCE_PER_LEVERAGE * leverage @ noise)

    bulk = values[-1 - len(values) // 20] - values[len(values) // 20]
    narrowest = max(_NARROWEST * bulk, reach.min(), 1e-4 * span if bulk == 0 else 0.0)
    steps = np.arange(max(np.log(span / narrowest) / np.log(_RATIO), 0) + 1)
    candidates = (narrowest * _RATIO**steps).tolist()
    # Every fourth candidate finds the valley, and its neighbours find the bottom.
    valley = min(range(0, len(candidates), 4), key=lambda index: error(candidates[index]))
    return Bandwidth(float(min(candidates[max(valley - 3, 0) : valley + 4], key=error)), widens=True)
