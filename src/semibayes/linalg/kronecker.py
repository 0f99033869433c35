"""A curvature made of Kronecker products, which is only ever factorised where it outweighs the prior."""

from dataclasses import dataclass
from functools import cached_property, reduce

import numpy as np
from scipy.linalg import blas

from semibayes.linalg.jit import doubles, kernel
from semibayes.linalg.precision import Curvature, Precision

_SOLVED, _MOST_ERROR = 1e-6, 1e-3  # the squared error in SDs: as a share of the solution's own, and at most
_MOST_STEPS = 50
_QUICK = 300  # so many coordinates are factorised in a few milliseconds


@dataclass(frozen=True)
class Kronecker:
    """Each coordinate is one cell of a table. For each (A, B) in `terms`, entry (i, j) holds

    `A[rows[i], rows[j]] * (B.T @ B)[columns[i], columns[j]]`.

    A coordinate is faint if its own entry is a small share of its prior precision: under `faint[0]`, or in a large
    model, under as much as `faint[1]`.
    """

    terms: tuple[tuple[np.ndarray, np.ndarray], ...]
    rows: np.ndarray
    columns: np.ndarray
    faint: tuple[float, float]

    @cached_property
    def diagonal(self) -> np.ndarray:
        return np.sum([a.diagonal()[self.rows] * (b * b).sum(axis=0)[self.columns] for a, b in self.terms], axis=0)

    def times(self, vector: np.ndarray) -> np.ndarray:
        table = np.zeros((len(self.terms[0][0]), self.terms[0][1].shape[1]))
        table[self.rows, self.columns] = vector
        return reduce(np.add, (a @ (table @ b.T) @ b for a, b in self.terms))[self.rows, self.columns]

    def block(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """The entries between two sets of coordinates."""
        out, cells = np.zeros((len(first), len(second))), np.array([self.rows, self.columns], np.uintp)
        for a, b in self.terms:
            _add_block(doubles(a), b.T @ b, cells.take(first, axis=1), cells.take(second, axis=1), out)
        return out

    def factorised(self, prior: np.ndarray) -> "SplitPrecision":
        return SplitPrecision(self, prior)


class SplitPrecision(Precision):
    """Its dense coordinates are those that are not faint. Variances neglect how the faint ones bear on the rest."""

    def __init__(self, curvature: Kronecker, prior: np.ndarray) -> None:
        shares = np.divide(curvature.diagonal, prior, out=np.full(len(prior), np.inf), where=prior > 0)
        faint = shares < np.clip(np.sort(shares)[-_QUICK:][0] * (1 - 1e-9), *curvature.faint)
        faint[shares.argmax()] = False  # LAPACK takes no empty matrix
        self.dense, self.faint = np.flatnonzero(~faint), np.flatnonzero(faint)
        self._curvature, self._prior, self._diagonal = curvature, prior, (curvature.diagonal + prior)[faint]
        super().__init__(Curvature.of(curvature.block(self.dense, self.dense)), prior[self.dense])

    @cached_property
    def variances(self) -> np.ndarray:
        cross = self._curvature.block(self.faint, self.dense).T
        cross = blas.dtrmm(1.0, self.root.T, cross, lower=1, overwrite_b=1)
        out = np.empty(len(self._prior))
        out[self.dense] = np.einsum("ij,ij->i", self.root, self.root)
        out[self.faint] = 1 / np.maximum(self._diagonal - np.einsum("ij,ij->j", cross, cross), self._prior[self.faint])
        return out

    def rough(self, right: np.ndarray) -> np.ndarray:
        """`solve`, as if each faint coordinate were independent of all others. It takes a matrix too."""
        out = np.empty_like(right)
        out[self.dense], out[self.faint] = super().solve(right[self.dense]), (right[self.faint].T / self._diagonal).T
        return out

    def solve(self, right: np.ndarray) -> np.ndarray:
        """For a vector, by conjugate gradients."""
        direction = self.rough(right)
        if not len(self.faint):
            return direction
        out, left = np.zeros_like(right), right @ direction
        enough = min(_SOLVED * left, _MOST_ERROR)
        for _ in range(_MOST_STEPS):
            if left <= enough:
                break
            change = self._curvature.times(direction) + self._prior * direction
            length = left / (direction @ change)
            out, right = out + length * direction, right - length * change
            guess, before = self.rough(right), left
            left = right @ guess
            direction = guess + left / before * direction
        return out


@kernel
def _add_block(left: np.ndarray, right: np.ndarray, first: np.ndarray, second: np.ndarray, out: np.ndarray) -> None:
    for i in range(first.shape[1]):
        row, column = first[0, i], first[1, i]
        for j in range(second.shape[1]):
            out[i, j] += left[row, second[0, j]] * right[column, second[1, j]]
