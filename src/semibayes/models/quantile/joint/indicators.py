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
        out, blur, observed = self.residuals(rows), self.blur, self.problem.observed
        seen = np.ones(len(out), bool) if observed is None else observed[rows].copy()
        half_widths = doubles(self.problem.ties.half_widths[rows])
        _below(out, half_widths, doubles(blur.shared[rows]), blur.factors, doubles(blur.own[rows]), seen, self.levels)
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
    residuals: np.ndarray,
    half_widths: np.ndarray,
    shared: np.ndarray,
    factors: np.ndarray,
    own: np.ndarray,
    observed: np.ndarray,
    levels: np.ndarray,
) -> None:
    """In place."""
    count, largest = residuals.shape[1], factors.max()
    for row in range(len(residuals)):
        half, values, common, apart = half_widths[row], residuals[row], shared[row], own[row] + 1e-300
        if not observed[row]:  # it outlived the whole of its heap's interval
            level = _censored_level(values, half, levels)
            for k in range(count):
                values[k] = max(levels[k] - level, 0.0) / (1 - level)
        elif half * half < _NARROW * (common * largest + apart):
            for k in range(count):
                tail = normal_tail(values[k] / math.sqrt(common * factors[k] + apart))[1]
                values[k] = tail if values[k] > 0 else 1 - tail
        else:
            for k in range(count):
                sd, residual = math.sqrt(common * factors[k] + apart), values[k]
                smoothed = _excess((half - residual) / sd) - _excess((half + residual) / sd)
                values[k] = (min(max(half - residual, 0.0), 2 * half) + sd * smoothed) / (2 * half)
