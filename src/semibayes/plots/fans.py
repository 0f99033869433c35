"""The fitted quantiles, or the mean, over the data: along one covariate, with the others held at typical values."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from semibayes.design.layout import Layout, NewRows
from semibayes.design.sample import offset_of
from semibayes.errors import InputError
from semibayes.formula import CALENDAR, Call, Expression, Variable, columns_of
from semibayes.plots import marks, panels
from semibayes.plots.panels import MOST_LINES, Panel, Series, on_axis
from semibayes.results.forecasts import hidden_side
from semibayes.results.observed import Observed, values_at
from semibayes.results.outcomes import trials_of
from semibayes.results.prediction import inverse_of, on_response_scale, predictions
from semibayes.results.state import FitState, QuantileState
from semibayes.settings import check_choice, check_level
from semibayes.tables import Numbers, Table
from semibayes.terms import CurveBlock, Values
from semibayes.terms.values import evaluate, numbers

_GRID_POINTS = 201
_CENTILES = (0.03, 0.1, 0.25, 0.5, 0.75, 0.9, 0.97)


@dataclass(frozen=True)
class _Points:
    values: Values  # of the variables, and of the numeric columns that they are made of
    response: np.ndarray
    censored: np.ndarray

    def take(self, rows: np.ndarray) -> "_Points":
        return _Points(values_at(self.values, rows), self.response[rows], self.censored[rows])


def fan_axes(layout: Layout) -> list[str]:
    """What a fan can run along: the curves' covariates, and then the other numbers on the right side."""
    formula = layout.formula
    curved = {label for block in layout.of(CurveBlock) for label in block.covariates}
    numeric = [v for v in formula.predictors if v.label not in layout.levels and v not in formula.offsets]
    return list(dict.fromkeys(map(_axis_of, sorted(numeric, key=lambda variable: variable.label not in curved))))


def fan_panels(
    fit: FitState,
    along: str | Iterable[str] | None = None,
    by: str | None = None,
    level: float = 0.95,
    tau: Any = None,
    scale: str = "formula",
    data: Any = None,
) -> list[Panel]:
    """`by` is a factor or a column of two values, each of which gets a panel with its own rows."""
    series = panels.quantile_series(fit, tau)
    if labelled := len(series) > 5:
        series = [replace(one, dashes="-", bold=one.banded, label=panels.tau_label(fit, one.index)) for one in series]
    return _panels(fit, along, by, level, scale, data, series, labelled)


def centile_panels(
    fit: FitState,
    along: str | Iterable[str] | None = None,
    by: str | None = None,
    tau: Any = None,
    scale: str = "formula",
    data: Any = None,
) -> list[Panel]:
    """A fan of the usual centiles, each named at its end, with no intervals."""
    if not isinstance(fit, QuantileState):
        raise InputError('A centile chart needs quantiles, and this is a mean fit. Try "fan".')
    usual = fit.process is not None and hidden_side(fit) is None and not 3 < len(fit.taus) <= MOST_LINES
    fit = fit.at(_CENTILES if tau is None and usual else tau)
    if tau is not None and len(fit.taus) > MOST_LINES:
        raise InputError(f"A centile chart can name at most {MOST_LINES} lines, not {len(fit.taus)}.")
    series = [
        replace(one, dashes="-", label=_ordinal(fit.taus[one.index]), banded=False, bold=fit.taus[one.index] == 0.5)
        for one in panels.quantile_series(fit, None)
    ]
    return _panels(fit, along, by, 0.95, scale, data, series, labelled=True)


def _ordinal(tau: float) -> str:
    number = f"{100 * tau:g}"
    endings = {} if "." in number or number in ("11", "12", "13") else {"1": "st", "2": "nd", "3": "rd"}
    return number + endings.get(number[-1], "th")


def _panels(
    fit: FitState,
    along: str | Iterable[str] | None,
    by: str | None,
    level: float,
    scale: str,
    data: Any,
    series: list[Series],
    labelled: bool,
) -> list[Panel]:
    layout, choices = fit.spec.layout, fan_axes(fit.spec.layout)
    if not choices:
        raise InputError('A fan needs a numeric covariate to run along. Try "coefficients".')
    names = ([name for name in choices if name != by] or choices) if along is None else panels.names_of(along)
    for name in names:
        check_choice("along", name, choices)
    check_choice("scale", scale, ("formula", "original") if isinstance(fit, QuantileState) else ("formula",))
    check_level(level)
    response, rows = layout.formula.response, _rows(fit, data)
    outcome, inverse = panels.outcome_name(fit, scale), inverse_of(response) if scale == "original" else None
    parts = {"": rows}
    if by is not None:
        pairs = [name for name in choices if _two_valued(layout, name, rows.values[name])]
        check_choice("by", by, [label for label in layout.levels if label not in layout.groupings] + pairs)
        for code in np.unique(codes := rows.values[by]):
            parts[f"{by} = {f'{code:g}' if by in pairs else layout.levels[by][code]}"] = rows.take(codes == code)
        del parts[""]
    varying = set(map(_axis_of, layout.formula.predictors)) - {by, *layout.groupings}
    outcome += ", adjusted" if len(varying) > 1 and not (fit.family and fit.family.binary) else ""
    outcome += "" if fit.origin.trials is None else f" / {fit.origin.trials}"
    finish = marks.label_ends if labelled else None
    return [
        Panel(
            title or f"Along {x}",
            x,
            outcome,
            partial(_draw_fan, fit, part, x, series, level, inverse),
            same_scales=position > 0,
            finish=finish,
        )
        for x in names
        for position, (title, part) in enumerate(parts.items())
    ]


def _two_valued(layout: Layout, label: str, values: np.ndarray) -> bool:
    return label not in layout.zones and len(np.unique(values)) == 2


def _rows(fit: FitState, data: Any) -> _Points:
    observed = Observed.of(fit, data)
    sample = observed.sample
    values = {name: column.values for name, column in sample.table.columns.items() if isinstance(column, Numbers)}
    values |= observed.rows.values
    response = sample.response / trials_of(sample, fit.origin.trials)
    return _Points(values, response, np.zeros(len(sample), bool) if sample.observed is None else ~sample.observed)


def _draw_fan(
    fit: FitState, rows: _Points, along: str, series: list[Series], level: float, inverse: Callable | None, axes: Axes
) -> None:
    layout = fit.spec.layout
    apart = _two_valued(layout, along, rows.values[along])
    grid = np.linspace(rows.values[along].min(), rows.values[along].max(), 2 if apart else _GRID_POINTS)
    shown = rows.take(panels.some_rows(len(rows.response)))
    x = shown.values[along]
    fan = _predicted(fit, _typical(layout, rows.values, along, grid), level)
    # Each point moves as the middle quantile does when the point's other covariates take their typical values.
    moved, own = (_predicted(fit, v, level)[0] for v in (_typical(layout, rows.values, along, x), shown.values))
    if fit.family is None:
        y = shown.response + (moved - own)[len(own) // 2]
    else:  # a share cannot be moved and stay within its range
        y = shown.response if fit.family.binary else shown.response * (moved / own)[0]
    if inverse is not None:
        fan, y = inverse(fan), inverse(y)
    if apart:  # or the rows would lie on top of each other
        x = x + np.random.default_rng(0).uniform(-0.15, 0.15, len(x)) * np.ptp(grid)
    x, censored = on_axis(layout, along, x), shown.censored
    panels.draw_points(axes, x[~censored], y[~censored])
    if censored.any():
        panels.draw_points(axes, x[censored], y[censored], marker="^", color=panels.ORANGE, label="censored")
    (marks.draw_apart if apart else marks.draw_series)(axes, on_axis(layout, along, grid), fan, series)
    axes.margins(x=0.02)


def _predicted(fit: FitState, values: Values, level: float) -> np.ndarray:
    """(column, tau, row), for the population and not for any one group."""
    layout, count = fit.spec.layout, len(next(iter(values.values())))
    values = values | {label: np.full(count, -1, np.int32) for label in layout.groupings}
    offset = offset_of(layout.formula, {label: Numbers(column) for label, column in values.items()})
    new = NewRows(pd.RangeIndex(count), np.ones(count, bool), values, offset)
    found = predictions(fit, new, level)
    return (found if fit.family is None else on_response_scale(fit, new, found)).swapaxes(1, 2)


def _typical(layout: Layout, seen: Values, along: str, x: np.ndarray) -> Values:
    """The variables where `along` is x, other numbers are at their medians, and factors at their commonest levels."""
    values = {}
    for variable in layout.formula.predictors:
        label, axis = variable.label, _axis_of(variable)
        if label in layout.levels:
            codes, counts = np.unique(seen[label], return_counts=True)
            values[label] = np.full(len(x), codes[counts.argmax()])
            continue
        held = x if axis == along else np.full(len(x), np.quantile(seen[axis], 0.5, method="lower"))
        table = Table({axis: Numbers(held)}, pd.RangeIndex(len(x)))
        values[label] = held if axis == label else numbers(evaluate(variable, table), label, "A fan")
    return values


def _axis_of(variable: Variable) -> str:
    """`x` for `log(x)` and `I(x^2)`, which move together. `hour(t)` and `I(a / b)` are axes of their own."""
    columns = set(columns_of(variable.expression))
    return columns.pop() if len(columns) == 1 and not _uses_calendar(variable.expression) else variable.label


def _uses_calendar(expression: Expression) -> bool:
    return isinstance(expression, Call) and (
        expression.function in CALENDAR or any(map(_uses_calendar, expression.arguments))
    )
