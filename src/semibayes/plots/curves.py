"""Each curve with its band and a rug, and each surface with its uncertainty."""

from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from semibayes.errors import InputError
from semibayes.plots import marks, panels
from semibayes.plots.grids import Grid, curves_by_term, meaning_of, rows_of, seen_rows
from semibayes.plots.maps import Maps
from semibayes.plots.panels import Panel, Series, on_axis
from semibayes.results.observed import Observed
from semibayes.results.state import FitState
from semibayes.terms import Curve
from semibayes.terms.splines import Spline

_RUG_MARKS = 600


def curve_panels(
    fit: FitState, terms: str | Iterable[str] | None = None, level: float = 0.95, tau: Any = None, data: Any = None
) -> list[Panel]:
    """A loaded fit has rugs only if it is given `data`."""
    if not (chosen := curves_by_term(fit, terms)):
        raise InputError('The formula has no curve to plot. Try "coefficients" or "fan".')
    seen = seen_rows(fit, data)
    found: list[Panel] = []
    for levels in chosen:
        make = _line_panels if len(levels[0].block.splines) == 1 else _surface_panels
        found += make(fit, levels, level, tau, seen)
    return found


def _line_panels(fit: FitState, curves: list[Curve], level: float, tau: Any, seen: Observed | None) -> Iterator[Panel]:
    layout, series = fit.spec.layout, panels.quantile_series(fit, tau)
    (label,), (spline,) = curves[0].block.covariates, curves[0].block.splines
    grid = Grid.of(layout, curves[0].block)
    values = [grid.estimates(fit, curve, level) for curve in curves]
    # The levels of one term share their scale, so that they can be compared.
    bounds = np.concatenate([own[[0, 2, 3] if one.banded else [0], one.index] for own in values for one in series])
    bounds = bounds[np.isfinite(bounds)] if np.isfinite(bounds).any() else np.zeros(1)
    limits = bounds.min() - 0.09 * np.ptp(bounds), bounds.max() + 0.04 * np.ptp(bounds)
    for curve, own in zip(curves, values, strict=True):
        rug = None if seen is None else on_axis(layout, label, _rug(rows_of(curve, seen)[0], spline))
        draw = partial(draw_line, grid.shown[0], own, series, rug, limits)
        yield Panel(curve.name, label, meaning_of(fit, curve), draw)


def draw_line(
    x: np.ndarray,
    values: np.ndarray,
    series: list[Series],
    rug: np.ndarray | None,
    limits: tuple[float, float] | None,
    axes: Axes,
) -> None:
    axes.axhline(0, **panels.REFERENCE)
    marks.draw_series(axes, x, values, series)
    if rug is not None:
        axes.vlines(rug, 0, 0.03, "black", transform=axes.get_xaxis_transform(), linewidth=0.6, alpha=0.45)
    axes.margins(x=0.02)
    if limits is not None and limits[0] < limits[1]:
        axes.set_ylim(limits)


def _surface_panels(
    fit: FitState, curves: list[Curve], level: float, tau: Any, seen: Observed | None
) -> Iterator[Panel]:
    layout, block, chosen = fit.spec.layout, curves[0].block, panels.mapped_quantiles(fit, tau)
    grid = Grid.of(layout, block, seen)
    values = np.stack([grid.estimates(fit, curve, level) for curve in curves], axis=1)
    meaning, interval = meaning_of(fit, curves[0]), panels.interval_name(level)
    maps = Maps(grid.shown, block.covariates, meaning, interval, values[:, :, chosen])
    for position, curve in enumerate(curves):
        points = []
        if seen is not None:
            columns = zip(block.covariates, rows_of(curve, seen), strict=True)
            points = [on_axis(layout, label, column[panels.some_rows(len(column))]) for label, column in columns]
        for index in chosen:
            yield maps.panel(panels.titled(curve.name, fit, index), values[:, position, index], points)


def _rug(values: np.ndarray, spline: Spline) -> np.ndarray:
    """One of the values from each stretch that is too short to show two."""
    low, span = spline.breaks[0], spline.breaks[-1] - spline.breaks[0]
    values = spline.wrapped(values) if spline.cyclic else values[(values >= low) & (values <= spline.breaks[-1])]
    marks = np.full(_RUG_MARKS + 1, np.nan)
    marks[((values - low) / span * _RUG_MARKS).astype(int)] = values
    return marks[~np.isnan(marks)]
