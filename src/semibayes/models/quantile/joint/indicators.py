"""Each row's chance of lying below each fitted quantile, a few thousand rows at a time."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np

from semibayes.linalg.jit import doubles, inline, kernel
from semibayes.linalg.workers import over_rows
from semibayes.models.quantile.loss import normal_tail
from semibayes.models.quantile.problem import Problem

_ROWS_IN_CACHE = 2048
_CLEAR = 5.0  # SDs of the blur: with many rows nearly every indicator is further off, and so is 0 or 1
_NARROW = 1e-5  # a heap's squared half-width over the blur's variance, below which it is as good as a point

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

    def residuals(self, rows: Rows) -> np.ndarray:
        """(row, level)"""
        design = self.problem.design
        response = self.response[rows] - design.groups.take(rows).times(self.effects)
        return response[:, None] - design.rows.take(rows).times_columns(self.raw)

    def below(self, rows: Rows) -> np.ndarray:
        """(row, level). A censored row counts by its chance of ending below, as in Portnoy's redistribution."""
        design, blur, observed = self.problem.design, self.blur, self.problem.observed
        fitted = design.rows.take(rows).whole_times_columns(self.raw)
        response, out = (
            self.response[rows] - design.groups.take(rows).times(self.effects),
            np.empty((len(fitted), len(self.levels))),
        )
        seen = np.ones(len(out), bool) if observed is None else observed[rows].copy()
        half_widths, shared, own = (
            doubles(part[rows]) for part in (self.problem.ties.half_widths, blur.shared, blur.own)
        )
        _below(response, fitted, half_widths, shared, blur.factors, own, seen, self.levels, out)
        return out


def summed(count: int, function: Callable[[slice], tuple[Any, ...]]) -> tuple[Any, ...]:
    """The function's results, added up over short spans of the rows."""

    def add(first: tuple[Any, ...], second: tuple[Any, ...]) -> tuple[Any, ...]:
        return tuple(one + other for one, other in zip(first, second, strict=True))

    def part(rows: slice) -> tuple[Any, ...]:
        starts = range(rows.start, rows.stop, _ROWS_IN_CACHE)
        return reduce(add, (function(slice(start, min(start + _ROWS_IN_CACHE, rows.stop))) for start in starts))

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


@kernel
def _below(
    response: np.ndarray,
    fitted: np.ndarray,
    half_widths: np.ndarray,
    shared: np.ndarray,
    factors: np.ndarray,
    own: np.ndarray,
    observed: np.ndarray,
    levels: np.ndarray,
    out: np.ndarray,
) -> None:
    count, largest = len(levels), factors.max()
    for row in range(len(out)):
        y, half, common, apart = response[row], half_widths[row], shared[row], own[row] + 1e-300
        if not observed[row]:  # it outlived the whole of its heap's interval
            for k in range(count):
                out[row, k] = y - fitted[row, k]
            level = _censored_level(out[row], half, levels)
            for k in range(count):
                out[row, k] = max(levels[k] - level, 0.0) / (1 - level)
            continue
        narrow = half * half < _NARROW * (common * largest + apart)
        for k in range(count):
            residual, variance = y - fitted[row, k], common * factors[k] + apart
            clear = max(abs(residual) - half, 0.0)
            if clear * clear > _CLEAR * _CLEAR * variance:
                out[row, k] = residual < 0
            elif narrow:
                tail = normal_tail(residual / math.sqrt(variance))[1]
                out[row, k] = tail if residual > 0 else 1 - tail
            else:
                sd = math.sqrt(variance)
                smoothed = _excess((half - residual) / sd) - _excess((half + residual) / sd)
                out[row, k] = (min(max(half - residual, 0.0), 2 * half) + sd * smoothed) / (2 * half)
