"""Each row's chance of lying below each fitted quantile, a few thousand rows at a time."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

import numpy as np

from semibayes.linalg.jit import doubles, inline, kernel
from semibayes.linalg.rows import RowMatrix, add_row, row_times_columns
from semibayes.linalg.simd import less, load, lowest_bit, madd, splat, store
from semibayes.linalg.workers import over_rows
from semibayes.models.quantile.loss import normal_tail
from semibayes.models.quantile.problem import Problem

_ROWS_IN_CACHE = 4096
_CLEAR = 5.0  # SDs of the blur: with many rows nearly every indicator is further off, and so is 0 or 1
_NARROW = 1e-5  # a heap's squared half-width over the blur's variance, below which it is as good as a point

_NO_MATRIX, _NO_VECTOR = np.empty((0, 0)), np.empty(0)

Rows = slice | np.ndarray


@dataclass(frozen=True)
class Blur:
    """The posterior variance of row i's fitted quantile at level k is `shared[i] * factors[k] + own[i]`."""

    shared: np.ndarray
    factors: np.ndarray
    own: np.ndarray


@dataclass(frozen=True)
class Indicators:
    """At given coefficients. An indicator is averaged over the blur and the row's heap, and so is smooth in them."""

    problem: Problem
    response: np.ndarray
    levels: np.ndarray
    blur: Blur
    raw: np.ndarray  # (column, level)
    effects: np.ndarray

    def take(self, some: np.ndarray) -> "Indicators":
        """At some of the levels, for rows that are not censored."""
        blur = replace(self.blur, factors=self.blur.factors[some])
        return replace(self, levels=self.levels[some], blur=blur, raw=self.raw[:, some])

    def residuals(self, rows: Rows) -> np.ndarray:
        """(row, level)"""
        design = self.problem.design
        response = self.response[rows] - design.groups.take(rows).times(self.effects)
        return response[:, None] - design.rows.take(rows).times_columns(self.raw)

    def below(self, rows: Rows) -> np.ndarray:
        """(row, level). A censored row counts by its chance of ending below, as in Portnoy's redistribution."""
        out = np.empty((len(self.response[rows]), len(self.levels)))
        self._visit(rows, out, _NO_MATRIX, _NO_VECTOR, _NO_VECTOR)
        return out

    def sums(self, combination: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """(level, column): of mass times `below` times the row. Also `below @ combination`, unless that is empty."""
        matrix, tails = self.problem.design.rows, combination[::-1].cumsum()[::-1].copy()
        combined = np.empty(len(matrix) if len(tails) else 0)

        def part(rows: slice) -> np.ndarray:
            steps = matrix.padded(np.zeros((len(self.levels), 0)))
            self._visit(rows, _NO_MATRIX, steps, tails, combined[rows])
            return steps

        return reduce(np.add, over_rows(len(matrix), part))[:, : matrix.width].cumsum(axis=0), combined

    def _visit(self, rows: Rows, *outputs: np.ndarray) -> None:
        problem, blur, some = self.problem, self.blur, self.problem.design.rows.take(rows)
        raw, response = (
            some.in_quads(self.raw),
            self.response[rows] - problem.design.groups.take(rows).times(self.effects),
        )
        factors = np.append(blur.factors, np.zeros(raw.shape[1] - len(self.levels)))
        seen = np.ones(len(some), bool) if problem.observed is None else problem.observed[rows].copy()
        own = (doubles(part[rows]) for part in (problem.mass, problem.ties.half_widths, blur.shared, blur.own))
        _visit(some.values, some.starts, raw, response, seen, tuple(own), factors, self.levels, outputs)


def summed(matrix: RowMatrix, function: Callable[[slice], tuple[Any, ...]]) -> tuple[Any, ...]:
    """The function's results, added up over spans of the rows: short ones, unless Gram matrices would outweigh them."""
    count, span = len(matrix), max(_ROWS_IN_CACHE, matrix.width**2 // 4)

    def add(first: tuple[Any, ...], second: tuple[Any, ...]) -> tuple[Any, ...]:
        return tuple(one + other for one, other in zip(first, second, strict=True))

    def part(rows: slice) -> tuple[Any, ...]:
        starts = range(rows.start, rows.stop, span)
        return reduce(add, (function(slice(start, min(start + span, rows.stop))) for start in starts))

    return reduce(add, over_rows(count, part))


@inline
def _excess(t: float) -> float:
    """What blurring adds to max(t, 0)."""
    density, tail = normal_tail(t)
    return density - abs(t) * tail


@inline
def _censored_level(residuals: np.ndarray, shift: float, levels: np.ndarray) -> float:
    """Where a censoring time lies among its row's fitted quantiles."""
    if residuals[0] + shift < 0:
        gap = max(residuals[0] - residuals[1], 1e-12)
        return levels[0] * (levels[1] / levels[0]) ** ((residuals[0] + shift) / gap)
    for k in range(1, len(levels)):
        if residuals[k] + shift < 0:
            share = (residuals[k - 1] + shift) / (residuals[k - 1] - residuals[k])
            return levels[k - 1] + share * (levels[k] - levels[k - 1])
    return levels[-1]


@inline
def _share(residual: float, half: float, variance: float) -> float:
    """Of a heap with that half-width which lies below zero, once it is blurred."""
    sd = math.sqrt(variance)
    if half * half < _NARROW * variance:
        tail = normal_tail(residual / sd)[1]
        return tail if residual > 0 else 1 - tail
    smoothed = _excess((half - residual) / sd) - _excess((half + residual) / sd)
    return (min(max(half - residual, 0.0), 2 * half) + sd * smoothed) / (2 * half)


@kernel
def _visit(
    values: np.ndarray,
    starts: np.ndarray,
    raw: np.ndarray,
    response: np.ndarray,
    observed: np.ndarray,
    by_row: tuple[np.ndarray, ...],
    factors: np.ndarray,
    levels: np.ndarray,
    outputs: tuple[np.ndarray, ...],
) -> None:
    """Fills whichever outputs are not empty. A row's indicator changes at few levels, which are found as bits."""
    (mass, half_widths, shared, own), (below, steps, tails, combined) = by_row, outputs
    count, residuals, zero = len(levels), np.empty(raw.shape[1]), splat(0.0)
    for row in range(len(starts)):
        row_times_columns(values, starts, row, raw, residuals, 0)
        half, common, apart = half_widths[row], shared[row], own[row] + 1e-300
        # A bound on the square of the half-width plus so many SDs.
        reach = _CLEAR * _CLEAR * (2 if half else 1)
        growth, least, negative, near = splat(reach * common), splat(reach * apart + 2 * half * half), 0, 0
        for k in range(0, len(residuals), 4):
            quad = madd(splat(-1.0), load(residuals, k), splat(response[row]))
            store(residuals, k, quad)
            negative |= less(quad, zero) << k
            near |= less(madd(quad, quad, zero), madd(growth, load(factors, k), least)) << k
        changes, level = near | near << 1 | negative ^ negative << 1, 0.0
        if not observed[row]:  # it outlived the whole of its heap's interval
            changes, level = -1, _censored_level(residuals, half, levels)
        changes, last, done, total = changes & (1 << count) - 1, 0.0, 0, 0.0
        while changes:
            k, changes = lowest_bit(changes), changes & changes - 1
            if not observed[row]:
                value = max(levels[k] - level, 0.0) / (1 - level)
            else:
                value = _share(residuals[k], half, common * factors[k] + apart)
            if len(steps):
                add_row(values, starts, row, mass[row] * (value - last), steps, k * steps.shape[1])
            if len(tails):
                total += tails[k] * (value - last)
            if len(below):
                for other in range(done, k):
                    below[row, other] = last
            last, done = value, k
        if len(tails):
            combined[row] = total
        if len(below):
            for other in range(done, count):
                below[row, other] = last
