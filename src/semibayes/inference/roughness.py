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
_MANY_EDF = 10.0  # a curve that needs so many may be rough throughout for the sake of one bend, and leave no misfit
_CLEAR_GAIN = 6.0  # in the log posterior, over a level variance
_HIGHEST = 45.0  # above the least log variance, a walk passes through every bin
_STARTS = range(0, 40, 5)  # likewise: from a smooth walk, small moves would miss quick waves
_LEVEL_MOVES, _MOVES = np.array([2.0, 1.0]), np.array([12.0, 6.0, 3.0, 3.0, 1.5, 0.75])


@dataclass(frozen=True)
class Binned:
    """Each is (series, bin). The series are the levels of a `by`, which share one roughness."""

    x: np.ndarray  # the rows' mean, from 0 to 1
    fitted: np.ndarray
    residuals: np.ndarray
    precisions: np.ndarray  # of those; zero in an empty bin
    squares: np.ndarray  # of the rows' parts in `residuals * precisions`, lest one rare event pass for a bend

    def misfit(self) -> bool:
        """Whether the residuals of any stretch, of 1, 2, 4... bins, lie to one side by more than chance."""
        runs = np.array([self.residuals * self.precisions, self.precisions, self.squares])
        return _strays(runs, _MISFIT**2 + 2 * math.log(len(self.x)))


def roughness(bins: Binned, nodes: np.ndarray) -> np.ndarray | None:
    """The mode of the walk's log variance at `nodes`, which have equally many bins between. None if level will do."""
    heights, least = bins.fitted + bins.residuals, -np.log(bins.precisions.sum())  # so smooth a walk is straight
    logs, misfit = np.full(len(nodes), least), bins.misfit()
    logs += max(_STARTS, key=lambda rise: _log_posterior(bins.x, heights, bins.precisions, logs + rise))
    level = _climb(bins.x, heights, bins.precisions, logs, least, np.ones((1, len(nodes))), _LEVEL_MOVES)
    if not misfit and local_edfs(bins, nodes, logs).sum() < _MANY_EDF:
        return None
    ways = np.vstack([np.eye(len(nodes)), np.tri(len(nodes)), 1 - np.tri(len(nodes))[:-1]])
    varying = _climb(bins.x, heights, bins.precisions, logs, least, ways, _MOVES)
    return logs if misfit or varying - level > _CLEAR_GAIN else None


def local_edfs(bins: Binned, nodes: np.ndarray, logs: np.ndarray) -> np.ndarray:
    """The smoother's degrees of freedom in each bin, by Silverman's equivalent kernel."""
    count, gaps = bins.x.shape[1] // (len(nodes) - 1), nodes[1:] - nodes[:-1]
    densities = bins.precisions.reshape(len(bins.x), -1, count).sum(axis=(0, 2)) / (len(bins.x) * gaps)
    logs = logs[:-1, None] + (logs[1:] - logs[:-1])[:, None] * np.arange(0.5, count) / count
    return (gaps[:, None] / count * (np.exp(logs) * densities[:, None]) ** 0.25).ravel() / np.sqrt(8)


@kernel
def _strays(runs: np.ndarray, limit: float) -> bool:
    """`runs` has each stretch's score and two variances for it, and is overwritten with those of longer ones."""
    count, span = runs.shape[2], 1
    while span < count:
        for series in range(runs.shape[1]):
            for first in range(count):
                if runs[0, series, first] ** 2 > limit * max(runs[1, series, first], runs[2, series, first]):
                    return True
                for part in range(3 if first + span < count else 0):
                    runs[part, series, first] += runs[part, series, first + span]
        count, span = count - span, 2 * span
    return False


@kernel
def _climb(
    x: np.ndarray,
    heights: np.ndarray,
    precisions: np.ndarray,
    logs: np.ndarray,
    least: float,
    ways: np.ndarray,
    moves: np.ndarray,
) -> float:
    """Move `logs` along each of the ways, while that raises the log posterior. Returns its height."""
    best, trial = _log_posterior(x, heights, precisions, logs), logs.copy()
    for move in moves:
        for way in range(len(ways)):
            for step in (move, -move):
                while True:
                    for node in range(len(logs)):
                        trial[node] = min(max(logs[node] + step * ways[way, node], least), least + _HIGHEST)
                    found = _log_posterior(x, heights, precisions, trial)
                    if not found > best:
                        break
                    best = found
                    for node in range(len(logs)):
                        logs[node] = trial[node]
    return best


@kernel
def _log_posterior(x: np.ndarray, heights: np.ndarray, precisions: np.ndarray, logs: np.ndarray) -> float:
    count, variances, prior = x.shape[1] // (len(logs) - 1), np.empty(x.shape[1]), 0.0
    for node in range(len(logs) - 1):
        rise = logs[node + 1] - logs[node]
        variance, ratio = math.exp(logs[node] + rise / count / 2), math.exp(rise / count)
        for index in range(node * count, (node + 1) * count):
            variances[index], variance = variance, variance * ratio
        prior -= abs(rise) / _STEP_SCALE
    return prior + _evidence(x, heights, precisions, variances)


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
            gap, walk = x[series, index] - x[series, last], (variances[index] + variances[last]) / 2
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
