"""Local linear regression with Epanechnikov's kernel, by running sums over a sorted covariate.

A window's weights are a cubic in the covariate, so a fitted value is four differences of running sums. Sums of
powers cancel badly far from their origin, so the targets are cut into stretches, each with an origin of its own.
"""

from dataclasses import dataclass

import numpy as np

from semibayes.linalg.jit import inline, kernel

_STRETCH_HALF_WIDTHS = 6.0
_STRETCH_ROW_RATIO = 100.0  # a thin window must not be the difference of two sums over a crowd
_LEAST_SPREAD = 1e-8  # of a window's covariate, as a variance in half-widths; below it no line is determined


@dataclass(frozen=True)
class Windows:
    """The smoother from weighted points to targets. Columns to be smoothed are the rows of a 2-d array."""

    points: np.ndarray
    weights: np.ndarray
    spans: np.ndarray  # each target's first point, and one past its last
    stretches: np.ndarray  # first target, one past the last, first point, one past the last
    frames: np.ndarray  # each stretch's origin and unit
    cubics: np.ndarray  # each target's weights, as a polynomial in its stretch's frame; NaN where there is no line

    @classmethod
    def around(cls, targets: np.ndarray, half_widths: np.ndarray, points: np.ndarray, weights: np.ndarray) -> "Windows":
        """Both `targets` and `points` are sorted."""
        spans = np.empty((len(targets), 2), np.int32)
        spans[:, 0] = np.searchsorted(points, targets - half_widths, side="right")
        spans[:, 1] = np.searchsorted(points, targets + half_widths, side="left")
        stretches, frames = _cut_stretches(targets, half_widths, spans)
        cubics = _solve_windows(targets, half_widths, points, weights, spans, stretches, frames)
        return cls(points, weights, spans, stretches, frames, cubics)

    @property
    def sizes(self) -> np.ndarray:
        return self.spans[:, 1] - self.spans[:, 0]

    @property
    def lineless(self) -> np.ndarray:
        return np.isnan(self.cubics[:, 0])

    def smooth(self, columns: np.ndarray) -> np.ndarray:
        """S y: values at the points give fitted values at the targets."""
        columns = np.ascontiguousarray(columns)
        return _smooth(columns, self.points, self.weights, self.spans, self.stretches, self.frames, self.cubics)

    def spread(self, columns: np.ndarray) -> np.ndarray:
        """S'x divided by the points' weights: values at the targets are shared out among the points."""
        columns = np.ascontiguousarray(columns)
        return _spread(columns, self.points, self.spans, self.stretches, self.frames, self.cubics)


@kernel
def _cut_stretches(targets: np.ndarray, half_widths: np.ndarray, spans: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    stretches = np.empty((len(targets), 4), np.int64)
    frames = np.empty((len(targets), 2))
    count = start = 0
    while start < len(targets):
        unit = half_widths[start]
        first, last = spans[start, 0], spans[start, 1]
        fewest = last - first
        stop = start + 1
        while stop < len(targets):
            fewest = min(fewest, spans[stop, 1] - spans[stop, 0])
            if (
                targets[stop] - targets[start] > _STRETCH_HALF_WIDTHS * unit
                or not 0.7 * unit < half_widths[stop] < 1.5 * unit
                or spans[stop, 1] - first > _STRETCH_ROW_RATIO * fewest
            ):
                break
            first, last = min(first, spans[stop, 0]), max(last, spans[stop, 1])
            stop += 1
        stretches[count, 0], stretches[count, 1], stretches[count, 2], stretches[count, 3] = start, stop, first, last
        frames[count, 0], frames[count, 1] = (targets[start] + targets[stop - 1]) / 2, unit
        count += 1
        start = stop
    return stretches[:count].copy(), frames[:count].copy()


@inline
def _longest(stretches: np.ndarray) -> int:
    longest = 0
    for s in range(len(stretches)):
        longest = max(longest, stretches[s, 3] - stretches[s, 2])
    return longest


@kernel
def _solve_windows(
    targets: np.ndarray,
    half_widths: np.ndarray,
    points: np.ndarray,
    weights: np.ndarray,
    spans: np.ndarray,
    stretches: np.ndarray,
    frames: np.ndarray,
) -> np.ndarray:
    cubics = np.empty((len(targets), 4))
    sums = np.zeros((_longest(stretches) + 1, 5))
    for s in range(len(stretches)):
        first, origin, unit = stretches[s, 2], frames[s, 0], frames[s, 1]
        for j in range(first, stretches[s, 3]):
            u, term = (points[j] - origin) / unit, weights[j]
            for power in range(5):
                sums[j - first + 1, power] = sums[j - first, power] + term
                term *= u
        for i in range(stretches[s, 0], stretches[s, 1]):
            low, high = spans[i, 0] - first, spans[i, 1] - first
            m0, m1, m2 = sums[high, 0] - sums[low, 0], sums[high, 1] - sums[low, 1], sums[high, 2] - sums[low, 2]
            m3, m4 = sums[high, 3] - sums[low, 3], sums[high, 4] - sums[low, 4]
            # The distance from the target, in half-widths, is d = r (u + v).
            r, v = unit / half_widths[i], (origin - targets[i]) / unit
            d1 = r * (m1 + v * m0)
            d2 = r * r * (m2 + v * (2 * m1 + v * m0))
            d3 = r * r * r * (m3 + v * (3 * m2 + v * (3 * m1 + v * m0)))
            d4 = r * r * r * r * (m4 + v * (4 * m3 + v * (6 * m2 + v * (4 * m1 + v * m0))))
            k0, k1, k2 = m0 - d2, d1 - d3, d2 - d4
            determinant = k0 * k2 - k1 * k1
            filled = min((points[-1] - points[0]) / half_widths[i], 1.0)
            if determinant <= _LEAST_SPREAD * (filled * k0) ** 2:
                determinant = np.nan
            # The weights are (1 - d²)(a + b d), which is expanded here in powers of u.
            a, b, e = k2 / determinant, -k1 / determinant, r * v
            cubics[i, 0] = (1 - e * e) * (a + b * e)
            cubics[i, 1] = r * (b - 2 * a * e - 3 * b * e * e)
            cubics[i, 2] = -r * r * (a + 3 * b * e)
            cubics[i, 3] = -r * r * r * b
    return cubics


@kernel
def _smooth(
    columns: np.ndarray,
    points: np.ndarray,
    weights: np.ndarray,
    spans: np.ndarray,
    stretches: np.ndarray,
    frames: np.ndarray,
    cubics: np.ndarray,
) -> np.ndarray:
    fitted = np.empty((len(columns), len(spans)))
    sums = np.empty((_longest(stretches) + 1, 4))
    for power in range(4):
        sums[0, power] = 0.0
    for c in range(len(columns)):
        for s in range(len(stretches)):
            first, origin, unit = stretches[s, 2], frames[s, 0], frames[s, 1]
            s0 = s1 = s2 = s3 = 0.0
            for j in range(first, stretches[s, 3]):
                u, y, row = (points[j] - origin) / unit, weights[j] * columns[c, j], j - first + 1
                s0, s1, s2, s3 = s0 + y, s1 + y * u, s2 + y * u * u, s3 + y * u * u * u
                sums[row, 0], sums[row, 1], sums[row, 2], sums[row, 3] = s0, s1, s2, s3
            for i in range(stretches[s, 0], stretches[s, 1]):
                low, high, total = spans[i, 0] - first, spans[i, 1] - first, 0.0
                for power in range(4):
                    total += cubics[i, power] * (sums[high, power] - sums[low, power])
                fitted[c, i] = total
    return fitted


@kernel
def _spread(
    columns: np.ndarray,
    points: np.ndarray,
    spans: np.ndarray,
    stretches: np.ndarray,
    frames: np.ndarray,
    cubics: np.ndarray,
) -> np.ndarray:
    shares = np.zeros((len(columns), len(points)))
    steps = np.empty((_longest(stretches) + 1, 4))
    for c in range(len(columns)):
        for s in range(len(stretches)):
            first, last, origin, unit = stretches[s, 2], stretches[s, 3], frames[s, 0], frames[s, 1]
            for row in range(last - first + 1):
                for power in range(4):
                    steps[row, power] = 0.0
            for i in range(stretches[s, 0], stretches[s, 1]):
                low, high, x = spans[i, 0] - first, spans[i, 1] - first, columns[c, i]
                for power in range(4):
                    steps[low, power] += x * cubics[i, power]
                    steps[high, power] -= x * cubics[i, power]
            s0 = s1 = s2 = s3 = 0.0
            for j in range(first, last):
                u, row = (points[j] - origin) / unit, j - first
                s0, s1, s2, s3 = s0 + steps[row, 0], s1 + steps[row, 1], s2 + steps[row, 2], s3 + steps[row, 3]
                shares[c, j] += s0 + u * (s1 + u * (s2 + u * s3))
    return shares
