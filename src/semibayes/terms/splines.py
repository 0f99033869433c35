"""B-spline bases along one covariate: their knots, values and random-walk penalties."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg import lapack

from semibayes.linalg.jit import doubles, inline, kernel
from semibayes.linalg.rows import RowMatrix
from semibayes.linalg.simd import load, madd, splat, store
from semibayes.linalg.workers import over_rows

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
        ranks = _shares(min(len(distinct), 2049))
        values = distinct[np.rint(ranks * (len(distinct) - 1)).astype(int)]
        position = (1 - _EVEN_SHARE) * ranks + _EVEN_SHARE * (values - values[0]) / (values[-1] - values[0])
        breaks = np.interp(_shares(functions - degree + 1), position, values)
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

    def cells(self, x: np.ndarray, count: int) -> np.ndarray:
        """Which of `count` cells each x lies in or nearest to. Every interval between breaks has equally many."""
        out, breaks = np.empty(len(x), np.intp), doubles(self.breaks)
        over_rows(len(x), lambda at: _cells(doubles(x[at]), breaks, count, out[at]))
        return out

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
        directions = np.hstack([lapack.dorgqr(*lapack.dgeqrf(free)[:2])[0], penalised[:rank].T])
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
        table = np.zeros((len(self.breaks) + 1, max(self.degree, 1) + 1, 4 * self.runs))
        _cox_de_boor(self._knots, self.degree, table)
        return table

    @cached_property
    def _slopes(self) -> np.ndarray:
        table, widths = self._polynomials, np.pad(np.diff(self.breaks), 1, mode="edge")
        return table[:, 1:] * np.arange(1, table.shape[1])[:, None] / widths[:, None, None]


def _shares(count: int) -> np.ndarray:
    return np.arange(count) / max(count - 1, 1)


@kernel
def _cox_de_boor(knots: np.ndarray, degree: int, table: np.ndarray) -> None:
    last, powers = len(table) - 1, table.shape[1]
    for piece in range(1, last):
        left = piece - 1 + degree
        table[piece, 0, 0] = 1
        for level in range(1, degree + 1):
            for function in range(level - 1, -1, -1):
                low, high = knots[left + function + 1 - level], knots[left + function + 1]
                for power in range(level, -1, -1):
                    passed_up = table[piece, power, function] * (knots[left] - low)
                    if power:
                        passed_up += table[piece, power - 1, function] * (knots[left + 1] - knots[left])
                    table[piece, power, function] -= passed_up / (high - low)
                    table[piece, power, function + 1] += passed_up / (high - low)
    for function in range(degree + 1):
        table[0, 0, function], table[0, 1, function] = table[1, 0, function], table[1, 1, function]
        for power in range(powers):
            table[last, 0, function] += (1 - power) * table[last - 1, power, function]
            table[last, 1, function] += power * table[last - 1, power, function]


@inline
def _intervals(x: np.ndarray, breaks: np.ndarray) -> np.ndarray:
    # Searching for all rows at once, one halving at a time, has no branch to mispredict and no chain of waits.
    found = np.zeros(len(x), np.uint32)
    remaining = len(breaks) - 1
    while remaining > 1:
        half = np.uint32(remaining >> 1)
        for row in range(len(x)):
            found[row] += half * np.uint32(x[row] >= breaks[found[row] + half])
        remaining -= remaining >> 1
    return found


@kernel
def _cells(x: np.ndarray, breaks: np.ndarray, count: int, out: np.ndarray) -> None:
    found, each = _intervals(x, breaks), count / (len(breaks) - 1)
    for row in range(len(x)):
        interval = np.int64(found[row])
        position = each * (interval + (x[row] - breaks[interval]) / (breaks[interval + 1] - breaks[interval]))
        out[row] = int(min(position, count - 1)) if position > 0 else 0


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
    runs, found = functions // 4, _intervals(x, breaks)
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
