"""Each curve with its band and a rug, and each surface with its uncertainty."""

from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from semibayes.errors import InputError
from semibayes.plots import panels
from semibayes.plots.panels import Panel, Series, on_axis
from semibayes.results.curves import find_curves
from semibayes.results.estimates import combine
from semibayes.results.observed import Observed
from semibayes.results.state import FitState
from semibayes.terms import Curve, Values
from semibayes.terms.splines import Spline

_CURVE_POINTS = 241
_SURFACE_POINTS = 41
_RUG_MARKS = 600


def curve_panels(
    fit: FitState, terms: str | Iterable[str] | None = None, level: float = 0.95, tau: Any = None, data: Any = None
) -> list[Panel]:
    """A loaded fit has rugs only if it is given `data`."""
    curves = fit.spec.curves
    if terms is not None:
        curves = tuple(curve for name in panels.names_of(terms) for curve in find_curves(fit.spec, name))
    if not curves:
        raise InputError('The formula has no curve to plot. Try "coefficients" or "fan".')
    seen = None if data is None and fit.sample is None else Observed.of(fit, data).rows.values
    found: list[Panel] = []
    for name in dict.fromkeys(curve.block.name for curve in curves):
        levels = [curve for curve in curves if curve.block.name == name]
        make = _line_panels if len(levels[0].block.splines) == 1 else _surface_panels
        found += make(fit, levels, level, tau, seen)
    return found


def _line_panels(fit: FitState, curves: list[Curve], level: float, tau: Any, seen: Values | None) -> Iterator[Panel]:
    layout, series = fit.spec.layout, panels.quantile_series(fit, tau)
    (label,), (spline,) = curves[0].block.covariates, curves[0].block.splines
    grid = np.linspace(spline.breaks[0], spline.breaks[-1], _CURVE_POINTS)
    values = [combine(fit.posterior, curve.matrix({label: grid}, layout.width), level).values for curve in curves]
    values = [np.where(curve.has_rows({label: grid}), own, np.nan) for curve, own in zip(curves, values, strict=True)]
    # The levels of one term share their scale, so that they can be compared.
    bounds = np.array(values)[:, 2:, [one.index for one in series]]
    bounds = bounds[np.isfinite(bounds)] if np.isfinite(bounds).any() else np.zeros(1)
    limits = bounds.min() - 0.09 * np.ptp(bounds), bounds.max() + 0.04 * np.ptp(bounds)
    for curve, own in zip(curves, values, strict=True):
        rug = None if seen is None else on_axis(layout, label, _rug(_covariates(curve, seen)[0], spline))
        draw = partial(_draw_line, on_axis(layout, label, grid), own, series, rug, limits)
        yield Panel(curve.name, label, _meaning(fit, curve), draw)


def _draw_line(
    x: np.ndarray,
    values: np.ndarray,
    series: list[Series],
    rug: np.ndarray | None,
    limits: tuple[float, float],
    axes: Axes,
) -> None:
    axes.axhline(0, **panels.REFERENCE)
    panels.draw_series(axes, x, values, series)
    if rug is not None:
        axes.vlines(rug, 0, 0.03, "black", transform=axes.get_xaxis_transform(), linewidth=0.6, alpha=0.45)
    axes.margins(x=0.02)
    if limits[0] < limits[1]:
        axes.set_ylim(limits)


def _surface_panels(fit: FitState, curves: list[Curve], level: float, tau: Any, seen: Values | None) -> Iterator[Panel]:
    layout, block, chosen = fit.spec.layout, curves[0].block, panels.chosen_quantiles(fit, tau)
    chosen = panels.ends_and_middle(chosen) if tau is None else chosen
    mesh = np.meshgrid(*(np.linspace(s.breaks[0], s.breaks[-1], _SURFACE_POINTS) for s in block.splines))
    grid = {label: axis.ravel() for label, axis in zip(block.covariates, mesh, strict=True)}
    shown = [on_axis(layout, label, axis) for label, axis in zip(block.covariates, mesh, strict=True)]
    values = np.array([combine(fit.posterior, c.matrix(grid, layout.width), level).values[:2] for c in curves])
    held = np.array([curve.has_rows(grid) for curve in curves])[:, None, None]
    values = np.ma.masked_invalid(np.where(held, values, np.nan))
    reach, widest = np.abs(values[:, :, chosen]).max(axis=(0, 2, 3))
    for curve, (estimates, sds) in zip(curves, values, strict=True):
        points = []
        if seen is not None:
            columns = zip(block.covariates, _covariates(curve, seen), strict=True)
            points = [on_axis(layout, label, column[panels.some_rows(len(column))]) for label, column in columns]
        for index in chosen:
            title, x, y = panels.titled(curve.name, fit, index), *block.covariates
            draw = partial(_draw_surface, shown, estimates[index], (-reach, reach), "RdBu_r", _meaning(fit, curve), [])
            yield Panel(title, x, y, draw)
            draw = partial(_draw_surface, shown, sds[index], (0, widest), "Purples", "standard deviation", points)
            yield Panel(f"{title}: uncertainty", x, y, draw)


def _draw_surface(
    mesh: list[np.ndarray],
    heights: np.ndarray,
    limits: tuple[float, float],
    colours: str,
    meaning: str,
    points: list[np.ndarray],
    axes: Axes,
) -> None:
    steps = MaxNLocator(14, symmetric=limits[0] < 0, steps=[1, 2, 2.5, 5, 10]).tick_values(*limits)
    filled = axes.contourf(*mesh, heights.reshape(mesh[0].shape), steps, cmap=colours)
    filled.set_edgecolor("face")  # or a vector file shows seams
    axes.figure.colorbar(filled, label=panels.wrapped(meaning, 34)).outline.set_visible(False)  # type: ignore[operator]
    if points:
        axes.autoscale(False)
        panels.draw_points(axes, *points, color="black", s=3)


def _meaning(fit: FitState, curve: Curve) -> str:
    if curve.block.by is None or curve.block.levels:
        response = fit.spec.layout.formula.response.label
        return f"effect on {response}" if fit.family is None else f"effect on {fit.family.link.name} of mean {response}"
    return f"coefficient of {curve.block.by}" + (", centred" if curve.centred else "")


def _covariates(curve: Curve, seen: Values) -> list[np.ndarray]:
    """In the rows that bear on this curve."""
    block = curve.block
    rows = seen[block.by] == curve.level if block.by and block.levels else slice(None)
    return [seen[label][rows] for label in block.covariates]


def _rug(values: np.ndarray, spline: Spline) -> np.ndarray:
    """One of the values from each stretch that is too short to show two."""
    low, span = spline.breaks[0], spline.breaks[-1] - spline.breaks[0]
    values = spline.wrapped(values) if spline.cyclic else values[(values >= low) & (values <= spline.breaks[-1])]
    marks = np.full(_RUG_MARKS + 1, np.nan)
    marks[((values - low) / span * _RUG_MARKS).astype(int)] = values
    return marks[~np.isnan(marks)]
