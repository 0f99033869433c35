"""How fast a curve bends along its length, from its partial residuals in narrow bins.

The curve is taken as an integrated random walk whose variance changes along it. The logarithm of that variance is
straight between a few nodes, and its steps have a Laplace prior, so it stays level unless the data object.
"""

import math
from dataclasses import dataclass

import numpy as np

from semibayes.linalg.jit import kernel

_MISFIT = 4.0  # SDs: chance takes some stretch of a right curve's residuals so far in about one fit in 100
_STEP_SCALE = 2.0  # of the prior, from one node to the next
_MOVES = (4.0, 2.0, 1.0, 0.5)  # of the search, in the log variance
_SWEEPS = 3


@dataclass(frozen=True)
class Binned:
    """Each is (series, bin). The series are the levels of a `by`, which share one roughness."""

    x: np.ndarray  # the rows' mean, from 0 to 1
    fitted: np.ndarray
    residuals: np.ndarray
    precisions: np.ndarray  # of those; zero in an empty bin

    def misfit(self) -> bool:
        """Whether the residuals of any stretch, of 1, 2, 4... bins, lie to one side by more than chance."""
        sums, weights, span = self.residuals * self.precisions, self.precisions, 1
        limit = _MISFIT**2 + 2 * np.log(len(sums))
        while span < sums.shape[1]:
            if (sums**2 > limit * weights).any():
                return True
            sums, weights, span = sums[:, span:] + sums[:, :-span], weights[:, span:] + weights[:, :-span], 2 * span
        return False


def roughness(bins: Binned, nodes: np.ndarray) -> np.ndarray:
    """The posterior mode of the walk's log variance at `nodes`, which run from 0 to 1."""
    heights = bins.fitted + bins.residuals

    def score(logs: np.ndarray) -> float:
        variances = np.exp(np.interp(bins.x, nodes, logs))
        return _evidence(bins.x, heights, bins.precisions, variances) - np.abs(np.diff(logs)).sum() / _STEP_SCALE

    least = -np.log(bins.precisions.sum())  # so smooth a walk is as good as straight
    logs = max((np.full(len(nodes), least + rise) for rise in range(40)), key=score)
    best, count = score(logs), len(nodes)
    ways = np.vstack([np.eye(count), np.tri(count), 1 - np.tri(count)[:-1]])
    for size in np.repeat(_MOVES, _SWEEPS):
        for move in (*(size * ways), *(-size * ways)):
            if (found := score(trial := np.maximum(logs + move, least))) > best:
                best, logs = found, trial
    return logs


@kernel
def _evidence(x: np.ndarray, heights: np.ndarray, precisions: np.ndarray, variances: np.ndarray) -> float:
    """The log marginal likelihood, by the Kalman filter, with a flat prior on each series' level and slope."""
    total = 0.0
    for series in range(len(x)):
        seen, last, level, slope, p00, p01, p11 = 0, 0, 0.0, 0.0, 0.0, 0.0, 0.0
        for index in range(x.shape[1]):
            if precisions[series, index] <= 0:
                continue
            y, noise = heights[series, index], 1 / precisions[series, index]
            gap, walk = x[series, index] - x[series, last], (variances[series, index] + variances[series, last]) / 2
            if seen == 0:
                level, p00 = y, noise
            elif seen == 1:
                slope, p11 = (y - level) / gap, (p00 + noise) / gap**2 + walk * gap / 3
                level, p00, p01 = y, noise, noise / gap
            else:
                level += gap * slope
                p00 += gap * (2 * p01 + gap * (p11 + walk * gap / 3))
                p01 += gap * (p11 + walk * gap / 2)
                p11 += gap * walk
                error, spread = y - level, p00 + noise
                total -= (math.log(spread) + error * error / spread) / 2
                level, slope = level + p00 / spread * error, slope + p01 / spread * error
                p00, p01, p11 = p00 * noise / spread, p01 * noise / spread, p11 - p01 * p01 / spread
            seen, last = seen + 1, index
    return total
