"""How coefficients and curves differ between two quantiles, or curves between two groups."""

from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

import numpy as np

from semibayes.errors import InputError
from semibayes.plots import marks, panels
from semibayes.plots.curves import draw_line
from semibayes.plots.grids import Grid, curves_by_term, meaning_of, seen_rows
from semibayes.plots.maps import Maps
from semibayes.plots.panels import Panel, Series
from semibayes.results.curves import find_curves
from semibayes.results.differences import difference
from semibayes.results.observed import Observed
from semibayes.results.questions import group_difference, level_code
from semibayes.results.simultaneous import banded
from semibayes.results.state import FitState, QuantileState
from semibayes.terms import Curve, CurveBlock


def difference_panels(
    fit: FitState,
    terms: str | Iterable[str] | None = None,
    quantiles: Any = None,
    groups: Any = None,
    level: float = 0.95,
    simultaneous: bool = False,
    tau: Any = None,
    data: Any = None,
) -> list[Panel]:
    """Each pair is the second less the first. With neither, it is the highest quantile less the lowest."""
    quantiles, groups = _pair("quantiles", quantiles), _pair("groups", groups)
    if quantiles is not None or groups is None:
        if not isinstance(fit, QuantileState):
            raise InputError('A mean fit has no quantiles to compare. For s(x, by=g), pass groups=("a", "b").')
        if tau is not None:
            raise InputError(
                "tau chooses the lines of a gap between groups. To compare two, pass quantiles=(0.1, 0.9)."
            )
        if quantiles is None and len(fit.taus) == 1:
            raise InputError("The fit shows one quantile. Name two to compare, as in quantiles=(0.1, 0.9).")
        quantiles = quantiles or (fit.taus[0], fit.taus[-1])
    if groups is not None:
        return list(_between_groups(fit, terms, quantiles, groups, level, simultaneous, tau, seen_rows(fit, data)))
    assert isinstance(fit, QuantileState)
    return list(_between_quantiles(fit, terms, quantiles, level, simultaneous, seen_rows(fit, data)))


def _between_quantiles(
    fit: QuantileState,
    terms: str | Iterable[str] | None,
    quantiles: Any,
    level: float,
    simultaneous: bool,
    seen: Observed | None,
) -> Iterator[Panel]:
    (first, second), spec, interval = quantiles, fit.spec, panels.interval_name(level, simultaneous)
    table, known = difference(fit, first, second, None, None, level, simultaneous, None), spec.linear_names
    names = [*known[spec.layout.formula.intercept :], *(curve.name for curve in spec.curves)] or list(known)
    names = names if terms is None else panels.names_of(terms)
    between, curved = _between(quantiles), [name for name in names if name not in known]
    for curve in (curve for curves in (curves_by_term(fit, curved) if curved else ()) for curve in curves):
        grid = Grid.of(spec.layout, curve.block, seen)
        held = grid.held([curve])
        own = difference(fit, first, second, curve.name, grid.at(held), level, simultaneous, None)
        values, meaning = grid.filled(held, marks.values_of(own)), f"difference in {meaning_of(fit, curve)}"
        yield _panel(f"{curve.name}\n{between}", meaning, interval, grid, values, [panels.LONE])
    if linear := [name for name in names if name in known]:
        for part in marks.in_parts(table.set_index("term").loc[linear]):
            draw = partial(marks.draw_intervals, part)
            yield Panel(f"Linear terms\n{between}", f"difference, with {interval}", "", draw)


def _between_groups(
    fit: FitState,
    terms: str | Iterable[str] | None,
    quantiles: Any,
    groups: Any,
    level: float,
    simultaneous: bool,
    tau: Any,
    seen: Observed | None,
) -> Iterator[Panel]:
    spec, interval = fit.spec, panels.interval_name(level, simultaneous)
    blocks = [curves[0].block for curves in curves_by_term(fit, terms) if terms is not None or curves[0].block.levels]
    if not blocks:
        raise InputError('Groups have curves of their own only in s(x, by=g), for a factor g. Try "effects".')
    if terms is None and len({block.by for block in blocks}) > 1:
        raise InputError(f"Curves vary by several factors. Name the term, as in terms={blocks[0].name!r}.")
    for block in blocks:
        grid, title = Grid.of(spec.layout, block, seen), f"{block.name}\n{groups[1]} less {groups[0]}"
        pair = _curves_of(fit, block, groups)
        held, meaning = grid.held(pair), meaning_of(fit, pair[0]).replace("effect on", "gap in", 1)
        at = grid.at(held) if held.any() else None  # which is then refused, with the reason
        if quantiles is not None:
            assert isinstance(fit, QuantileState)
            table = difference(fit, quantiles[0], quantiles[1], block.name, at, level, simultaneous, groups)
            values, title = grid.filled(held, marks.values_of(table)), f"{title}\n{_between(quantiles)}"
            yield _panel(title, f"difference in {meaning}", interval, grid, values, [panels.LONE])
            continue
        matrix = group_difference(spec, block.name, groups[0], groups[1], at, constant=True)[0]
        values = grid.filled(held, banded(fit.posterior, matrix, level, simultaneous).values)
        if grid.is_surface:
            chosen = panels.mapped_quantiles(fit, tau)
            maps = Maps(grid.shown, block.covariates, meaning, interval, values[:, chosen])
            yield from (maps.panel(panels.titled(title, fit, index), values[:, index]) for index in chosen)
        else:
            yield _panel(title, meaning, interval, grid, values, panels.quantile_series(fit, tau))


def _curves_of(fit: FitState, block: CurveBlock, groups: Any) -> list[Curve]:
    if not block.levels:
        raise InputError(f"{block.name} has one curve only, so it cannot differ between groups.")
    curves = find_curves(fit.spec, block.name)
    return [curves[level_code(block.levels, group, str(block.by))] for group in groups]


def _panel(title: str, meaning: str, interval: str, grid: Grid, values: np.ndarray, series: list[Series]) -> Panel:
    labels = list(grid.values)
    if grid.is_surface:
        return Maps(grid.shown, labels, meaning, interval, values).panel(title, values[:, 0])
    return Panel(title, labels[0], meaning, partial(draw_line, grid.shown[0], values, series, None, None))


def _between(quantiles: Any) -> str:
    return f"τ = {quantiles[1]:g} less τ = {quantiles[0]:g}"


def _pair(name: str, pair: Any) -> Any:
    if pair is not None and (not isinstance(pair, tuple | list) or len(pair) != 2):
        raise InputError(f"{name} must be a pair, (first, second), not {pair!r}.")
    return pair
