"""Average marginal effects: against tau, along a number, or side by side."""

from collections.abc import Iterable
from functools import partial
from typing import Any

import pandas as pd

from semibayes.errors import InputError
from semibayes.plots import marks, panels
from semibayes.plots.curves import draw_line
from semibayes.plots.panels import Panel
from semibayes.results.effects import effects
from semibayes.results.estimates import COLUMNS
from semibayes.results.state import FitState

_MOST_APART = 5  # values of a numeric `by`: more are joined by a line


def effect_panels(
    fit: FitState,
    variable: str | Iterable[str] | None = None,
    by: str | None = None,
    level: float = 0.95,
    scale: str = "formula",
    tau: Any = None,
    data: Any = None,
) -> list[Panel]:
    if variable is None:
        raise InputError('Name the variable whose effect to draw, as in plot("effects", variable="x").')
    fit, found = fit.at(tau), []
    for name in panels.names_of(variable):
        table = effects(fit, name, data, by, level, scale)
        outcome = panels.outcome_name(fit, scale)
        meaning = f"effect on {f'{fit.family.link.name} of mean ' if fit.family and scale == 'link' else ''}{outcome}"
        found += _variable_panels(fit, name, by, table, meaning, panels.interval_name(level))
    return found


def _variable_panels(
    fit: FitState, name: str, by: str | None, table: pd.DataFrame, meaning: str, interval: str
) -> list[Panel]:
    count = len(fit.posterior.mean)
    labels = table.drop(columns=[*fit.keys, *COLUMNS])
    titles = pd.Series(name, table.index)
    if labels.shape[1] > 1 + (by is not None):
        titles += ": " + labels["contrast"]
    if by is not None:
        cells = labels.iloc[:, -1]  # which is renamed if it clashes with another column
        if cells.dtype.kind in "iufM" and cells.nunique() > _MOST_APART:
            series, found = panels.quantile_series(fit, None), []
            for title, own in table.groupby(titles, sort=False):
                x = cells[own.index[: len(own) // count]]
                shown = (x.dt.tz_localize(None) if x.dtype.kind == "M" else x).to_numpy()
                draw = partial(draw_line, shown, marks.values_of(own, count), series, None, None)
                found.append(Panel(str(title), by, meaning, draw))
            return found
        titles += f", {by} = " + cells.map(lambda cell: f"{cell:.15g}" if isinstance(cell, float) else str(cell))
    if count == 1:
        title, parts = panels.titled("Average effect", fit, 0), marks.in_parts(table.set_index(titles))
        return [Panel(title, f"{meaning}, with {interval}", "", partial(marks.draw_intervals, part)) for part in parts]
    return [
        Panel(str(title), "quantile τ", meaning, partial(marks.draw_against_tau, own), same_scales=position > 0)
        for position, (title, own) in enumerate(table.groupby(titles, sort=False))
    ]
