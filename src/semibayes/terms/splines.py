"""B-spline bases along one covariate: their knots, values and random-walk penalties."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from semibayes.linalg.jit import doubles, kernel
from semibayes.linalg.rows import RowMatrix
from semibayes.linalg.simd import load, madd, splat, store

# Knots follow the data mostly and the range a little, so that sparse stretches still get some.
_EVEN_SHARE = 0.3


@dataclass(frozen=True)
class Spline:
    """B-splines on `breaks`. Beyond them a curve continues linearly or, if cyclic, repeats."""

    breaks: np.ndarray
    degree: int
    cyclic: bool = False
    #: For a cubic's second-order walk, the relative variance of its step at each break. Without them, all are equal.
    steps: np.ndarray | None = None

    @classmethod
    def even(cls, low: float, high: float, functions: int, degree: int, cyclic: bool = False) -> "Spline":
        return cls(np.linspace(low, high, (functions if cyclic else functions - degree) + 1), degree, cyclic)

    @classmethod
    def following(cls, distinct: np.ndarray, functions: int, degree: int) -> "Spline":
        """Knots that are close where the sorted `distinct` values are."""
        ranks = np.linspace(0, 1, min(len(distinct), 2049))
        values = distinct[np.rint(ranks * (len(distinct) - 1)).astype(int)]
        position = (1 - _EVEN_SHARE) * ranks + _EVEN_SHARE * (values - values[0]) / (values[-1] - values[0])
        breaks = np.interp(np.linspace(0, 1, functions - degree + 1), position, values)
        breaks[-1] = values[-1]
        return cls(breaks, degree)

    @property
    def size(self) -> int:
        """Columns; a cyclic spline's last `degree` repeat its first."""
        return len(self.breaks) - 1 + self.degree

    @property
    def runs(self) -> int:
        return self.degree // 4 + 1

    def wrapped(self, x: np.ndarray) -> np.ndarray:
        """Into one period, if it is cyclic."""
        return self.breaks[0] + (x - self.breaks[0]) % (self.breaks[-1] - self.breaks[0]) if self.cyclic else x

    def fill(
        self,
        x: np.ndarray,
        out: RowMatrix,
        run: int,
        first_column: np.ndarray,
        factor: np.ndarray,
        derivative: bool = False,
    ) -> None:
        """Write `factor` times the functions at x into `out`. `first_column` and `factor` have one entry, or all."""
        x = self.wrapped(x)
        table = self._slopes if derivative else self._polynomials
        columns = first_column.astype(np.int64, copy=False)
        _evaluate(doubles(x), doubles(self.breaks), table, doubles(factor), columns, out.values, out.starts, run)

    def random_walk(self, order: int) -> tuple[np.ndarray, np.ndarray]:
        """Orthonormal directions of the coefficients, the free ones first by degree, and the penalty on each.

        On equally spaced knots the penalty is the sum of squared differences. Elsewhere the differences are divided,
        so that a polynomial below that order is still free.
        """
        count = self.size - self.degree * self.cyclic
        differences, free = np.eye(count), np.ones((count, 1))
        if self.cyclic:
            for _ in range(order):
                differences = np.roll(differences, -1, axis=0) - differences
        else:
            order = min(order, count)
            spans = [self._spans(level) for level in range(1, order)]
            for span in spans:
                differences = (differences[1:] - differences[:-1]) / span[:, None]
            differences = differences[1:] - differences[:-1]
            if self.steps is not None:
                differences /= np.sqrt(self.steps)[:, None]
            free = np.ones((count - order + 1, 1))
            for span in reversed(spans):
                rising = np.vstack([np.zeros(free.shape[1]), np.cumsum(free * span[:, None], axis=0)])
                free = np.column_stack([np.ones(len(rising)), rising])
        rank = count - free.shape[1]
        _, singular, penalised = np.linalg.svd(differences, full_matrices=False)
        directions = np.hstack([np.linalg.qr(free)[0], penalised[:rank].T])
        return directions[np.arange(self.size) % count], np.concatenate([np.zeros(count - rank), singular[:rank] ** 2])

    @cached_property
    def _knots(self) -> np.ndarray:
        """The breaks and `degree` more on each side, in units of the mean spacing."""
        breaks = (self.breaks - self.breaks[0]) * ((len(self.breaks) - 1) / (self.breaks[-1] - self.breaks[0]))
        gaps, steps = np.diff(breaks), np.arange(1, self.degree + 1)
        # Short steps beside a long end interval leave a far point to one function, with no cancellation among several.
        before, after = np.minimum(gaps[[0, -1]], 20 * gaps.min())
        return np.concatenate([-before * steps[::-1], breaks, breaks[-1] + after * steps])

    def _spans(self, level: int) -> np.ndarray:
        """What the coefficients' differences are divided by to give those of derivative `level`."""
        width = max(self.degree + 1 - level, 1)
        first = np.arange(self.size - level) + min(level, self.degree)
        return (self._knots[first + width] - self._knots[first]) / width

    @cached_property
    def _polynomials(self) -> np.ndarray:
        """(piece, power, function): each piece's functions as polynomials in the share of its interval covered.

        The first and last pieces are the straight continuations.
        """
        intervals, degree = len(self.breaks) - 1, self.degree
        left = (np.arange(intervals) + degree)[:, None]
        origin, width = self._knots[left], self._knots[left + 1] - self._knots[left]
        table = np.zeros((intervals + 2, max(degree, 1) + 1, 4 * self.runs))
        inner = table[1:-1]
        inner[:, 0, 0] = 1
        for level in range(1, degree + 1):  # the Cox-de Boor recursion
            low = self._knots[left + np.arange(1 - level, 1)]
            span = self._knots[left + np.arange(1, level + 1)] - low
            passed_up = inner[:, :, :level] * ((origin - low) / span)[:, None]
            passed_up[:, 1:] += inner[:, :-1, :level] * (width / span)[:, None]
            inner[:, :, :level] -= passed_up
            inner[:, :, 1 : level + 1] += passed_up
        table[0, :2] = inner[0, :2]
        table[-1, 1] = np.arange(table.shape[1]) @ inner[-1]
        table[-1, 0] = inner[-1].sum(axis=0) - table[-1, 1]
        return table

    @cached_property
    def _slopes(self) -> np.ndarray:
        table, widths = self._polynomials, np.pad(np.diff(self.breaks), 1, mode="edge")
        return table[:, 1:] * np.arange(1, table.shape[1])[:, None] / widths[:, None, None]


@kernel
def _evaluate(
    x: np.ndarray,
    breaks: np.ndarray,
    table: np.ndarray,
    factor: np.ndarray,
    first_column: np.ndarray,
    values: np.ndarray,
    starts: np.ndarray,
    first_run: int,
) -> None:
    intervals = len(breaks) - 1
    powers, functions = table.shape[1:]
    runs = functions // 4
    # Searching for all rows at once, one halving at a time, has no branch to mispredict and no chain of waits.
    found = np.zeros(len(x), np.uint32)
    remaining = intervals
    while remaining > 1:
        half = np.uint32(remaining >> 1)
        for row in range(len(x)):
            found[row] += half * np.uint32(x[row] >= breaks[found[row] + half])
        remaining -= remaining >> 1
    each_factor, each_column = len(factor) > 1, len(first_column) > 1
    for row in range(len(x)):
        interval = np.int64(found[row])
        share = splat((x[row] - breaks[interval]) / (breaks[interval + 1] - breaks[interval]))
        piece = interval + 1 + (x[row] > breaks[intervals]) - (x[row] < breaks[0])
        scale = splat(factor[row * each_factor])
        for run in range(runs):
            result = splat(0.0)
            for power in range(powers - 1, -1, -1):
                result = madd(result, share, load(table, (piece * powers + power) * functions + 4 * run))
            store(values, 4 * (row * starts.shape[1] + first_run + run), madd(result, scale, splat(0.0)))
            starts[row, first_run + run] = first_column[row * each_column] + interval + 4 * run
