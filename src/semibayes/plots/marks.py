"""Estimates with their intervals: as lines with bands, as points with bars, and as labels at the lines' ends."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from scipy.optimize import isotonic_regression

from semibayes.plots.panels import BLUE, REFERENCE, Series, wrapped
from semibayes.results.estimates import COLUMNS

_NAMES_IN_A_PANEL = 15
_LABEL_HEIGHT = 0.05  # of the axes


def values_of(table: pd.DataFrame, series: int = 1) -> np.ndarray:
    """A long table as (estimate, sd, lower and upper; tau; item)."""
    return table[list(COLUMNS)].to_numpy(float).T.reshape(len(COLUMNS), series, -1)


@contextmanager
def _open_ended(axes: Axes, values: np.ndarray, along: str = "intervaly") -> Iterator[np.ndarray]:
    """The limits of `values`, to draw. An infinite one runs off the axes, where matplotlib would leave a gap."""
    finite = values[[0, 2, 3]]
    finite, before = finite[np.isfinite(finite)], getattr(axes.dataLim, along).copy()
    if not np.isinf(values[2:]).any() or not len(finite):
        yield values[2:]
        return
    reach = np.r_[finite, before[np.isfinite(before)]]
    far = 100 * (np.abs(reach).max() or 1)
    yield np.clip(values[2:], -far, far)
    setattr(axes.dataLim, along, (reach.min(), reach.max()))


def draw_band(axes: Axes, x: np.ndarray, values: np.ndarray, colour: Any = BLUE) -> None:
    with _open_ended(axes, values) as limits:
        axes.fill_between(x, *limits, color=colour, alpha=0.22, linewidth=0, zorder=2)


def _draw_bars(axes: Axes, x: np.ndarray, values: np.ndarray, colour: Any = BLUE) -> None:
    with _open_ended(axes, values) as (lower, upper):
        axes.vlines(x, lower, upper, color=colour, linewidth=1.4)


def draw_series(axes: Axes, x: np.ndarray, values: np.ndarray, series: Sequence[Series]) -> None:
    """`values` is (estimate, sd, lower and upper; tau; x)."""
    for one in series:
        if one.banded:
            draw_band(axes, x, values[:, one.index], one.colour)
        width, height = (1.7, 3 if one.dashes == "-" else 4) if one.bold else (0.7, 2.5)
        style: Any = {"color": one.colour, "linestyle": one.dashes, "linewidth": width, "zorder": height}
        axes.plot(x, values[0, one.index], label=one.label, **style)


def draw_apart(axes: Axes, x: np.ndarray, values: np.ndarray, series: Sequence[Series]) -> None:
    """`draw_series` at two values with nothing between them."""
    reach = 0.2 * np.ptp(x)
    for one in series:
        style: Any = {"color": one.colour, "linewidth": 1.7 if one.bold else 0.7, "linestyle": one.dashes, "zorder": 3}
        for at, own in zip(x, values[:, one.index].T, strict=True):
            ends = np.array([at - reach, at + reach])
            if one.banded:
                draw_band(axes, ends, np.column_stack([own, own]), one.colour)
            axes.plot(ends, own[[0, 0]], label=one.label, **style)
    axes.set_xticks(x, [f"{at:g}" for at in x])


def draw_against_tau(table: pd.DataFrame, axes: Axes, zero: bool = True) -> None:
    taus, values = table["tau"].to_numpy(), values_of(table)[:, 0]
    if zero:
        axes.axhline(0, **REFERENCE)
    (draw_band if len(taus) > 5 else _draw_bars)(axes, taus, values)
    axes.plot(taus, values[0], "o-" if len(taus) < 20 else "-", color=BLUE, markersize=4, linewidth=1)
    axes.set_xlim(0, 1)


def in_parts(table: pd.DataFrame) -> list[pd.DataFrame]:
    """Each of as many rows as `draw_intervals` can name."""
    return [table.iloc[rows] for rows in np.array_split(np.arange(len(table)), -(-len(table) // _NAMES_IN_A_PANEL))]


def draw_intervals(table: pd.DataFrame, axes: Axes) -> None:
    """One for each row, named by the index."""
    heights = np.arange(len(table))
    axes.axvline(0, **REFERENCE)
    with _open_ended(axes, values_of(table)[:, 0], "intervalx") as (lower, upper):
        axes.hlines(heights, lower, upper, BLUE, linewidth=1.4)
    axes.plot(table["estimate"], heights, "o", color=BLUE, markersize=4)
    axes.set_yticks(heights, [wrapped(name, 24, lines=3 if len(table) < 7 else 1) for name in table.index])
    axes.set_ylim(len(table) - 0.4, -0.6)


def label_ends(axes: Axes) -> None:
    """Move the labelled lines' names from the legend to their right ends, pushed apart as little as will do."""
    lines = {str(line.get_label()): line for line in axes.lines if not str(line.get_label()).startswith("_")}
    ends = np.array([np.asarray(line.get_xydata())[-1] for line in lines.values()])
    low, high = axes.get_ylim()
    steps = _LABEL_HEIGHT * np.arange(len(lines))
    heights = np.clip(isotonic_regression((ends[:, 1] - low) / (high - low) - steps).x, 0.02, 0.98 - steps[-1]) + steps
    for (name, line), end, height in zip(lines.items(), ends, heights, strict=True):
        leader = {"arrowstyle": "-", "color": line.get_color(), "linewidth": 0.4, "relpos": (0, 0.5), "shrinkB": 1}
        style: Any = {"size": 8, "va": "center", "arrowprops": leader, "annotation_clip": False}
        axes.annotate(name, tuple(end), (1.04, height), textcoords="axes fraction", **style)
    for line in axes.lines:
        line.set_label("_")
