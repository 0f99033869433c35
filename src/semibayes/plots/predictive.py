"""Where a row's new response will fall: its distribution, and its chance of passing each value."""

import warnings
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter

from semibayes.errors import FitWarning, InputError
from semibayes.plots import marks, panels
from semibayes.plots.panels import BLUE, GREY, MOST_PANELS, ORANGE, Panel
from semibayes.results import forecasts
from semibayes.results.prediction import predict
from semibayes.results.scales import response_map
from semibayes.results.state import FitState
from semibayes.tables import as_frame

_TAIL = 0.005  # the chance that is left beyond each end of the axis
_BINS = 30
_STEPS = 4  # of the exceedance's line, in each bin


def predictive_panels(
    fit: FitState,
    data: Any = None,
    band: float | None = None,
    level: float = 0.95,
    scale: str = "formula",
    new_groups: bool = False,
) -> list[Panel]:
    """`band` is the chance of the range that is marked, and `level` that of the interval about each chance."""
    if data is None:
        raise InputError("Pass the rows to predict for as data=.")
    fit, rows, rescale = fit.among(new_groups), as_frame(data), response_map(fit, scale)
    if not 1 <= len(rows) <= MOST_PANELS // 2:
        raise InputError(f"A predictive plot takes from 1 to {MOST_PANELS // 2} rows, not {len(rows):,}.")
    centres = marks.values_of(predict(fit, rows, level, "formula"))[0].reshape(len(rows), -1).mean(axis=1)
    if np.isnan(centres).any():
        raise InputError(f"The row at index {rows.index[np.isnan(centres)][0]} has a missing value.")
    with warnings.catch_warnings():
        # `predict` has spoken of the rows, and what censoring hides is marked in the picture.
        warnings.simplefilter("ignore", FitWarning)
        ends = rescale(_ends(fit, rows, centres))
        edges, steps = _edges(fit, ends.min(), ends.max())
        chances = _chances(fit, rows, np.tile(edges, (len(rows), 1)), level, scale)
    # Censoring may hide the usual range, which is refused only if it was asked for.
    ranges = None if band is None and forecasts.hidden_side(fit) else forecasts.band(fit, rows, band, scale)
    outcome, found = panels.outcome_name(fit, scale), []
    width = (edges[steps] - edges[0]).round(12)
    for index, title in enumerate(_titles(fit, rows)):
        own, marked = chances[:, index], None if ranges is None else ranges.iloc[index]
        passing = Panel("Chance of more", outcome, "chance of a higher value", partial(_draw_chances, edges, own))
        draw = partial(_draw_bins, edges[::steps], own[:, ::steps], marked)
        found.append(Panel(title, outcome, f"chance in each step of {width:g}", draw, beside=passing))
    return found


def _chances(fit: FitState, rows: pd.DataFrame, thresholds: np.ndarray, level: float, scale: str) -> np.ndarray:
    """(column, row, threshold), for thresholds as (row, any)."""
    repeated = rows.iloc[np.repeat(np.arange(len(rows)), thresholds.shape[1])].reset_index(drop=True)
    return marks.values_of(forecasts.exceedance(fit, repeated, thresholds.ravel(), level, scale), len(rows))


def _ends(fit: FitState, rows: pd.DataFrame, centres: np.ndarray) -> np.ndarray:
    """(2, row), on the formula's scale: sought over many powers of two about each centre, and then evenly."""
    ladder, each = 2.0 ** np.arange(-30, 31), np.arange(len(rows))
    trials = centres[:, None] + np.where(centres, np.abs(centres), 1)[:, None] * np.r_[-ladder[::-1], ladder]
    for _ in range(3):
        above = _chances(fit, rows, trials, 0.5, "formula")[0]
        low = trials[each, np.maximum((above >= 1 - _TAIL).sum(axis=1) - 1, 0)]
        high = trials[each, np.minimum((above > _TAIL).sum(axis=1), trials.shape[1] - 1)]
        trials = np.linspace(low, high, 50, axis=1)
    return np.array([low, high])


def _edges(fit: FitState, low: float, high: float) -> tuple[np.ndarray, int]:
    """Thresholds, and how many of them make a bin. Bins have a round width, and hold whole counts."""
    span = max(high - low, 1e-9 * abs(high), 1e-100)
    unit = 10 ** np.floor(np.log10(span / _BINS))
    width = next(size * unit for size in (1, 2, 5, 10) if size * unit * _BINS * 1.4 >= span)
    if fit.family is not None and fit.family.discrete and (fit.origin.trials is None or high > 1):
        width = max(width, 1)
        return np.arange(np.ceil(low) - 0.5, high + width, width), 1
    return np.arange(np.floor(low / width) * _STEPS, np.ceil(high / width) * _STEPS + 1) * width / _STEPS, _STEPS


def _titles(fit: FitState, rows: pd.DataFrame) -> list[str]:
    """By the columns that tell the rows apart, if those are few."""
    used = {*fit.spec.layout.select(rows).columns}
    differing = [name for name in rows if str(name) in used and rows[name].nunique() > 1]
    if not 1 <= len(differing) <= 3:
        return [f"Row {label}" for label in rows.index] if len(rows) > 1 else ["Predictive distribution"]
    return [
        ", ".join(
            f"{name} = {value:{'g' * isinstance(value, float)}}" for name, value in zip(differing, row, strict=True)
        )
        for row in rows[differing].itertuples(index=False)
    ]


def _draw_bins(edges: np.ndarray, chances: np.ndarray, marked: pd.Series | None, axes: Axes) -> None:
    above, _, lower, upper = chances
    hidden = ((lower == 0) & (above > 0) | (upper == 1) & (above < 1)) & (upper - lower > _TAIL)
    hidden, shares = hidden[1:] | hidden[:-1], -np.diff(above)
    for chosen, colour, label in ((~hidden, BLUE, None), (hidden, "#c8c8c8", "hidden by censoring: extrapolated")):
        if chosen.any():
            axes.bar(
                edges[:-1][chosen],
                shares[chosen],
                np.diff(edges)[chosen],
                align="edge",
                color=colour,
                label=label,
                edgecolor="white",
                linewidth=0.4,
            )
    if marked is not None:
        label = f"range of {100 * marked['level']:g}% of new responses"
        axes.axvspan(marked["lower"], marked["upper"], color=ORANGE, alpha=0.14, linewidth=0, zorder=0, label=label)
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.set_xlim(edges[0], edges[-1])


def _draw_chances(edges: np.ndarray, chances: np.ndarray, axes: Axes) -> None:
    marks.draw_series(axes, edges, chances[:, None], [panels.LONE])
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.grid(color=GREY, alpha=0.2, linewidth=0.5)
    axes.set(xlim=(edges[0], edges[-1]), ylim=(-0.01, 1.01))
