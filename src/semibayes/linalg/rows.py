"""The row-sparse design matrix and its products."""

from dataclasses import dataclass
from functools import reduce

import numpy as np

from semibayes.linalg.jit import doubles, inline, kernel
from semibayes.linalg.simd import load, madd, splat, store, total
from semibayes.linalg.workers import over_rows

_ONE_GROUP = np.empty(0, np.int32)
_OVERHANG = 3  # a run that starts in the last column ends this far beyond it, in zeros


@dataclass(frozen=True)
class RowMatrix:
    """Row i has `values[i, q]` in the four columns from `starts[i, q]`, for each q. Runs that overlap add up."""

    values: np.ndarray  # (rows, runs, 4) float64
    starts: np.ndarray  # (rows, runs) int32, below width
    width: int

    @classmethod
    def zeros(cls, rows: int, runs: int, width: int) -> "RowMatrix":
        return cls(np.zeros((rows, runs, 4)), np.zeros((rows, runs), np.int32), width)

    def __len__(self) -> int:
        return len(self.starts)

    def padded(self, values: np.ndarray, axes: int = 1) -> np.ndarray:
        """A copy that kernels can read or write whole runs of. Its last `axes` have an entry for each column."""
        out = np.zeros(values.shape[:-axes] + (self.width + _OVERHANG,) * axes)
        out[tuple(map(slice, values.shape))] = values
        return out

    def take(self, rows: np.ndarray | slice) -> "RowMatrix":
        """A slice of adjacent rows is a view; row numbers give a copy."""
        if isinstance(rows, slice):
            return RowMatrix(self.values[rows], self.starts[rows], self.width)
        return RowMatrix(self.values.take(rows, axis=0), self.starts.take(rows, axis=0), self.width)

    def dense(self) -> np.ndarray:
        return self.sums(np.ones(len(self)), np.arange(len(self), dtype=np.int32), len(self))

    def times(self, coefficients: np.ndarray, groups: np.ndarray = _ONE_GROUP) -> np.ndarray:
        """D b. With int32 `groups`, each row takes its own group's row of `coefficients`."""
        out, matrix = np.empty(len(self)), self.padded(np.reshape(coefficients, (-1, self.width)))
        over_rows(len(self), lambda at: _times(self.values[at], self.starts[at], matrix, groups[at], out[at]))
        return out

    def transpose_times(self, scores: np.ndarray) -> np.ndarray:
        return reduce(np.add, over_rows(len(self), lambda at: self.take(at).sums(scores[at], _ONE_GROUP, 1)[0]))

    def times_columns(self, matrix: np.ndarray) -> np.ndarray:
        """D B, for a B with a few columns."""
        return self.whole_times_columns(matrix)[:, : matrix.shape[1]]

    def whole_times_columns(self, matrix: np.ndarray) -> np.ndarray:
        """Likewise, but contiguous, with columns of zeros up to a multiple of four."""
        out = np.empty((len(self), -(-matrix.shape[1] // 4) * 4))
        wide = np.zeros((self.width + _OVERHANG, out.shape[1]))
        wide[: self.width, : matrix.shape[1]] = matrix
        _times_columns(self.values, self.starts, wide, out)
        return out

    def stepped_sums(self, scores: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """S' diag(weights) D. It is quick if each row of S changes at few of its columns."""
        out = np.zeros((scores.shape[1], self.width + _OVERHANG))
        _step_sums(self.values, self.starts, doubles(scores), doubles(weights), out)
        return out[:, : self.width].cumsum(axis=0)

    def sums(self, scores: np.ndarray, groups: np.ndarray, count: int) -> np.ndarray:
        """D's within each of `count` groups, as a (count, width) matrix."""
        out = np.zeros((count, self.width + _OVERHANG))
        _sums(self.values, self.starts, doubles(scores), groups, out)
        return out[:, : self.width]

    def gram(self, weights: np.ndarray) -> np.ndarray:
        """D' diag(weights) D"""

        def part(at: slice) -> np.ndarray:
            out = np.zeros((self.width + _OVERHANG,) * 2)
            _half_gram(self.values[at], self.starts[at], doubles(weights[at]), out)
            return out

        half = reduce(np.add, over_rows(len(self), part))[: self.width, : self.width]
        return half + half.T

    def grams(self, weights: np.ndarray) -> np.ndarray:
        """D' diag(w) D for each column w of `weights`. Rows of weight zero cost next to nothing."""
        out = np.zeros((weights.shape[1], self.width + _OVERHANG, self.width + _OVERHANG))
        for column, half in zip(np.ascontiguousarray(weights.T), out, strict=True):
            _half_gram(self.values, self.starts, column, half)
        return (out + out.swapaxes(1, 2))[:, : self.width, : self.width]

    def row_variances(self, covariance: np.ndarray) -> np.ndarray:
        """The diagonal of D V D', for a symmetric V."""
        out, matrix = np.empty(len(self)), self.padded(covariance, axes=2)
        over_rows(len(self), lambda at: _row_variances(self.values[at], self.starts[at], matrix, out[at]))
        return out


@inline
def row_dot(values: np.ndarray, starts: np.ndarray, row: int, vector: np.ndarray, offset: int) -> float:
    runs = starts.shape[1]
    result = splat(0.0)
    for run in range(runs):
        result = madd(load(values, 4 * (row * runs + run)), load(vector, offset + starts[row, run]), result)
    return total(result)


@inline
def add_row(values: np.ndarray, starts: np.ndarray, row: int, factor: float, vector: np.ndarray, offset: int) -> None:
    runs = starts.shape[1]
    for run in range(runs):
        at = offset + starts[row, run]
        store(vector, at, madd(splat(factor), load(values, 4 * (row * runs + run)), load(vector, at)))


@kernel
def _times(values: np.ndarray, starts: np.ndarray, matrix: np.ndarray, groups: np.ndarray, out: np.ndarray) -> None:
    for row in range(len(starts)):
        out[row] = row_dot(values, starts, row, matrix, groups[row] * matrix.shape[1] if len(groups) else 0)


@kernel
def _times_columns(values: np.ndarray, starts: np.ndarray, matrix: np.ndarray, out: np.ndarray) -> None:
    width = matrix.shape[1]
    for row in range(len(starts)):
        for column in range(0, width, 8):
            # Two quads at once share each value. The last may be done twice.
            other = min(4, width - column - 4)
            a = b = c = d = splat(0.0)
            for run in range(starts.shape[1]):
                at = starts[row, run] * width + column
                for lane in range(0, 4, 2):
                    even, odd = splat(values[row, run, lane]), splat(values[row, run, lane + 1])
                    a, b = madd(even, load(matrix, at), a), madd(odd, load(matrix, at + width), b)
                    c, d = madd(even, load(matrix, at + other), c), madd(odd, load(matrix, at + width + other), d)
                    at += 2 * width
            store(out, row * width + column, madd(a, splat(1.0), b))
            store(out, row * width + column + other, madd(c, splat(1.0), d))


@kernel
def _step_sums(
    values: np.ndarray, starts: np.ndarray, scores: np.ndarray, weights: np.ndarray, out: np.ndarray
) -> None:
    for row in range(len(starts)):
        last = 0.0
        for column in range(scores.shape[1]):
            if scores[row, column] != last:
                add_row(values, starts, row, weights[row] * (scores[row, column] - last), out, column * out.shape[1])
                last = scores[row, column]


@kernel
def _sums(values: np.ndarray, starts: np.ndarray, scores: np.ndarray, groups: np.ndarray, out: np.ndarray) -> None:
    for row in range(len(starts)):
        add_row(values, starts, row, scores[row], out, groups[row] * out.shape[1] if len(groups) else 0)


@kernel
def _half_gram(values: np.ndarray, starts: np.ndarray, weights: np.ndarray, out: np.ndarray) -> None:
    rows, runs = starts.shape
    width = out.shape[1]
    zero = splat(0.0)
    for row in range(rows):
        weight = weights[row]
        if weight == 0.0:
            continue
        for a in range(runs):
            top = starts[row, a] * width
            v0, v1 = splat(values[row, a, 0]), splat(values[row, a, 1])
            v2, v3 = splat(values[row, a, 2]), splat(values[row, a, 3])
            factor = splat(0.5 * weight)  # a run meets itself once, and every other run twice
            for b in range(a, runs):
                other = madd(factor, load(values, 4 * (row * runs + b)), zero)
                at = top + starts[row, b]
                store(out, at, madd(v0, other, load(out, at)))
                store(out, at + width, madd(v1, other, load(out, at + width)))
                store(out, at + 2 * width, madd(v2, other, load(out, at + 2 * width)))
                store(out, at + 3 * width, madd(v3, other, load(out, at + 3 * width)))
                factor = splat(weight)


@kernel
def _row_variances(values: np.ndarray, starts: np.ndarray, covariance: np.ndarray, out: np.ndarray) -> None:
    rows, runs = starts.shape
    width = covariance.shape[1]
    zero = splat(0.0)
    for row in range(rows):
        result = zero
        for a in range(runs):
            top = starts[row, a] * width
            v0, v1 = splat(values[row, a, 0]), splat(values[row, a, 1])
            v2, v3 = splat(values[row, a, 2]), splat(values[row, a, 3])
            factor = splat(1.0)
            for b in range(a, runs):
                at = top + starts[row, b]
                mixed = madd(v1, load(covariance, at + width), madd(v0, load(covariance, at), zero))
                mixed = madd(v3, load(covariance, at + 3 * width), madd(v2, load(covariance, at + 2 * width), mixed))
                result = madd(mixed, madd(factor, load(values, 4 * (row * runs + b)), zero), result)
                factor = splat(2.0)
        out[row] = total(result)
