"""The columns of a grouping with many levels, which are never stored as a matrix."""

from dataclasses import dataclass, replace
from math import prod
from typing import Any

import numpy as np

from semibayes.linalg.jit import doubles, kernel
from semibayes.linalg.rows import RowMatrix


@dataclass(frozen=True)
class Groups:
    """A matrix Z in which each row has `columns` in its own group's block, and zeros in all the other blocks.

    A column is one number or a number for each row: (1.0,) is an intercept for each group, and (1.0, x) adds a slope.
    Effects run group by group. With no columns, every product is empty or zero.
    """

    codes: np.ndarray  # int32
    count: int
    columns: tuple[np.ndarray | float, ...]

    def __bool__(self) -> bool:
        return bool(self.columns)

    @property
    def size(self) -> int:
        return self.count * len(self.columns)

    def take(self, rows: np.ndarray | slice) -> "Groups":
        if not self:
            return self
        columns = tuple(column[rows] if isinstance(column, np.ndarray) else column for column in self.columns)
        return replace(self, codes=self.codes[rows], columns=columns)

    def compact(self) -> tuple["Groups", np.ndarray]:
        """With only the groups that have rows, and the positions of their effects among all."""
        present, codes = np.unique(self.codes, return_inverse=True)
        effects = (len(self.columns) * present[:, None] + np.arange(len(self.columns))).ravel()
        return Groups(codes.astype(np.int32), len(present), self.columns), effects

    def times(self, effects: np.ndarray) -> Any:
        """Z u"""
        return sum(column * part[self.codes] for column, part in self._by_column(effects))

    def transpose_times(self, scores: np.ndarray) -> np.ndarray:
        """Z's"""
        return np.ravel([self._totals(scores * column) for column in self.columns], order="F")

    def cross(self, rows: RowMatrix, weights: np.ndarray) -> np.ndarray:
        """Z' diag(weights) D"""
        out = np.empty((self.size, rows.width))
        for column, part in self._by_column(out):
            part[:] = rows.sums(weights * column, self.codes, self.count)
        return out

    def blocks(self, weights: np.ndarray) -> np.ndarray:
        """The diagonal blocks of Z' diag(weights) Z, as (group, column, column)."""
        totals = [self._totals(weights * first * second) for first in self.columns for second in self.columns]
        return np.reshape(np.transpose(totals), (self.count, len(self.columns), len(self.columns)))

    def row_variances(self, blocks: np.ndarray) -> Any:
        """The diagonal of Z V Z', from the diagonal blocks of V."""
        return sum(column * self.times(blocks[:, index].ravel()) for index, column in enumerate(self.columns))

    def row_covariances(self, rows: RowMatrix, covariance: np.ndarray) -> Any:
        """The diagonal of Z V D', where V has a row for each effect."""
        return sum(column * rows.times(part, self.codes) for column, part in self._by_column(covariance))

    def cluster_products(self, scores: np.ndarray, clusters: np.ndarray, matrix: np.ndarray) -> Any:
        """Each cluster's own Z's, times a matrix with a row for each effect."""
        from scipy.sparse import csr_array

        shape = int(clusters.max()) + 1, self.count
        return sum(
            csr_array((scores * column, (clusters, self.codes)), shape) @ part
            for column, part in self._by_column(matrix)
        )

    def within(self, clusters: np.ndarray) -> bool:
        """Whether there are groups, and each lies in one cluster."""
        if not self:
            return False
        home = np.empty(self.count, clusters.dtype)
        home[self.codes] = clusters
        return bool((home[self.codes] == clusters).all())

    def _totals(self, values: np.ndarray) -> np.ndarray:
        return np.bincount(self.codes, values, self.count)

    def _by_column(self, effects: np.ndarray) -> list[tuple[np.ndarray | float, np.ndarray]]:
        return [(column, effects[index :: len(self.columns)]) for index, column in enumerate(self.columns)]


NO_GROUPS = Groups(np.empty(0, np.int32), 0, ())


def block_times(blocks: np.ndarray, right: np.ndarray) -> np.ndarray:
    """A block diagonal matrix, given as (group, column, column), times a vector or a matrix."""
    shape = *blocks.shape[:2], prod(right.shape[1:])
    if blocks.shape[1] <= 1:
        return (blocks * right.reshape(shape) if blocks.size else np.zeros(shape)).reshape(right.shape)
    _block_times(doubles(blocks), doubles(right).reshape(shape), out := np.zeros(shape))
    return out.reshape(right.shape)


def block_products(left: np.ndarray, right: np.ndarray, columns: int) -> np.ndarray:
    """The diagonal blocks of `left @ right.T`, where both have a row for each effect."""
    shape = len(left) // max(columns, 1), columns, left.shape[1]
    out = np.empty((shape[0], columns, columns))
    if out.size:
        _block_products(doubles(left).reshape(shape), doubles(right).reshape(shape), out)
    return out


def block_inverses(blocks: np.ndarray) -> tuple[np.ndarray, float]:
    """Of positive definite blocks, and the log determinant of them all. LAPACK is slow on so many small ones."""
    out, pivots = np.array(blocks, float, order="C"), np.empty(blocks.shape[:2])
    _invert(out, pivots)
    return out, float(np.log(np.abs(pivots)).sum())


def diagonal_blocks(values: np.ndarray, columns: int) -> np.ndarray:
    """diag(values), as blocks."""
    out = np.zeros((len(values) // max(columns, 1), columns**2))
    out[:, :: columns + 1] = values.reshape(len(out), columns)
    return out.reshape(len(out), columns, columns)


@kernel
def _block_times(blocks: np.ndarray, right: np.ndarray, out: np.ndarray) -> None:
    for group in range(len(blocks)):
        for row in range(blocks.shape[1]):
            for inner in range(blocks.shape[1]):
                factor = blocks[group, row, inner]
                for column in range(right.shape[2]):
                    out[group, row, column] += factor * right[group, inner, column]


@kernel
def _block_products(left: np.ndarray, right: np.ndarray, out: np.ndarray) -> None:
    for group in range(len(out)):
        for row in range(out.shape[1]):
            for column in range(out.shape[1]):
                total = 0.0
                for inner in range(left.shape[2]):
                    total += left[group, row, inner] * right[group, column, inner]
                out[group, row, column] = total


@kernel
def _invert(blocks: np.ndarray, pivots: np.ndarray) -> None:
    """In place, by Gauss-Jordan elimination."""
    size = blocks.shape[1]
    for group in range(len(blocks)):
        for at in range(size):
            pivots[group, at], blocks[group, at, at] = blocks[group, at, at], 1.0
            for column in range(size):
                blocks[group, at, column] /= pivots[group, at]
            for row in range(size):
                if row != at:
                    factor, blocks[group, row, at] = blocks[group, row, at], 0.0
                    for column in range(size):
                        blocks[group, row, column] -= factor * blocks[group, at, column]
