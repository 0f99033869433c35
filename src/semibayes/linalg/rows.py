"""The row-sparse design matrix and its products."""

from dataclasses import dataclass
from functools import reduce

import numpy as np

from semibayes.linalg.jit import doubles, inline, kernel
from semibayes.linalg.simd import load, madd, splat, store, total
from semibayes.linalg.workers import over_rows

_ONE_GROUP = np.empty(0, np.int32)
_RUNS_FOR_BLAS, _ROWS_FOR_BLAS = (
    6,
    2048,
)  # from so many dense runs, their own products go to BLAS, so many rows at a time
_OVERHANG = 3  # a run that starts in the last column ends this far beyond it, in zeros


@dataclass(frozen=True)
class RowMatrix:
    """Row i has `values[i, q]` in the four columns from `starts[i, q]`, for each q. Runs that overlap add up."""

    values: np.ndarray  # (rows, runs, 4) float64
    starts: np.ndarray  # (rows, runs) int32, below width
    width: int
    head: int = 0  # so many first runs lie side by side from column 0, in every row

    @classmethod
    def zeros(cls, rows: int, runs: int, width: int, head: int = 0) -> "RowMatrix":
        return cls(np.zeros((rows, runs, 4)), np.zeros((rows, runs), np.int32), width, head)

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
            return RowMatrix(self.values[rows], self.starts[rows], self.width, self.head)
        return RowMatrix(self.values.take(rows, axis=0), self.starts.take(rows, axis=0), self.width, self.head)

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
        wide = self.in_quads(matrix)
        out = np.empty((len(self), wide.shape[1]))
        _times_columns(self.values, self.starts, wide, out)
        return out[:, : matrix.shape[1]]

    def in_quads(self, matrix: np.ndarray) -> np.ndarray:
        """A copy of B for `row_times_columns`, with columns of zeros up to a multiple of four."""
        wide = np.zeros((self.width + _OVERHANG, -(-matrix.shape[1] // 4) * 4))
        wide[: self.width, : matrix.shape[1]] = matrix
        return wide

    def sums(self, scores: np.ndarray, groups: np.ndarray, count: int) -> np.ndarray:
        """D's within each of `count` groups, as a (count, width) matrix."""
        out = np.zeros((count, self.width + _OVERHANG))
        _sums(self.values, self.starts, doubles(scores), groups, out)
        return out[:, : self.width]

    def gram(self, weights: np.ndarray) -> np.ndarray:
        """D' diag(weights) D"""

        def part(at: slice) -> np.ndarray:
            out = np.zeros((self.width + _OVERHANG,) * 2)
            self.take(at)._add_half_gram(doubles(weights[at]), out)
            return out

        half = reduce(np.add, over_rows(len(self), part))[: self.width, : self.width]
        return half + half.T

    def grams(self, weights: np.ndarray) -> np.ndarray:
        """D' diag(w) D for each column w of `weights`. Rows of weight zero cost next to nothing."""
        out = np.zeros((weights.shape[1], self.width + _OVERHANG, self.width + _OVERHANG))
        for column, half in zip(np.ascontiguousarray(weights.T), out, strict=True):
            self._add_half_gram(column, half)
        return (out + out.swapaxes(1, 2))[:, : self.width, : self.width]

    def _add_half_gram(self, weights: np.ndarray, out: np.ndarray) -> None:
        head = self.head if self.head >= _RUNS_FOR_BLAS else 0
        _half_gram(self.values, self.starts, weights, head, out)
        for sign in (1, -1) if head else ():
            used = np.flatnonzero(sign * weights > 0)
            for start in range(0, len(used), _ROWS_FOR_BLAS):
                rows = used[start : start + _ROWS_FOR_BLAS]
                dense = self.values[rows, :head].reshape(len(rows), -1)
                dense *= np.sqrt(np.abs(weights[rows, None]) / 2)
                out[: 4 * head, : 4 * head] += sign * (dense.T @ dense)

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


@inline
def row_times_columns(
    values: np.ndarray, starts: np.ndarray, row: int, matrix: np.ndarray, out: np.ndarray, offset: int
) -> None:
    width, runs = matrix.shape[1], starts.shape[1]
    for first in range(0, width, 16):
        # Four quads at once share each value. The last may be done more than once.
        second, third, fourth = min(first + 4, width - 4), min(first + 8, width - 4), min(first + 12, width - 4)
        a = b = c = d = splat(0.0)
        for run in range(runs):
            at = starts[row, run] * width
            for lane in range(4):
                value = splat(values[row, run, lane])
                a, b = madd(value, load(matrix, at + first), a), madd(value, load(matrix, at + second), b)
                c, d = madd(value, load(matrix, at + third), c), madd(value, load(matrix, at + fourth), d)
                at += width
        store(out, offset + first, a)
        store(out, offset + second, b)
        store(out, offset + third, c)
        store(out, offset + fourth, d)


@kernel
def _times(values: np.ndarray, starts: np.ndarray, matrix: np.ndarray, groups: np.ndarray, out: np.ndarray) -> None:
    for row in range(len(starts)):
        out[row] = row_dot(values, starts, row, matrix, groups[row] * matrix.shape[1] if len(groups) else 0)


@kernel
def _times_columns(values: np.ndarray, starts: np.ndarray, matrix: np.ndarray, out: np.ndarray) -> None:
    for row in range(len(starts)):
        row_times_columns(values, starts, row, matrix, out, row * matrix.shape[1])


@kernel
def _sums(values: np.ndarray, starts: np.ndarray, scores: np.ndarray, groups: np.ndarray, out: np.ndarray) -> None:
    for row in range(len(starts)):
        add_row(values, starts, row, scores[row], out, groups[row] * out.shape[1] if len(groups) else 0)


@kernel
def _half_gram(values: np.ndarray, starts: np.ndarray, weights: np.ndarray, skipped: int, out: np.ndarray) -> None:
    """Without the products of the first `skipped` runs among themselves."""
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
            factor = splat(weight if a < skipped else weight / 2)  # a run meets itself once, and every other twice
            for b in range(max(a, skipped), runs):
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
