"""Average marginal effects: the mean difference between predictions at two versions of the same rows."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from semibayes.design.layout import Layout, NewRows
from semibayes.design.sample import offset_of
from semibayes.errors import InputError, listing, suggestion
from semibayes.formula import CALENDAR, Call, Expression, Variable, columns_of
from semibayes.results.estimates import COLUMNS, Estimates, unclashed
from semibayes.results.given import Given
from semibayes.results.observed import values_at
from semibayes.results.predictors import Errors, Predictor
from semibayes.results.scales import derivative, predictor_map
from semibayes.results.state import FitState
from semibayes.settings import check_level
from semibayes.tables import Factor, Numbers, Table, as_frame, select
from semibayes.terms import RandomBlock
from semibayes.terms.values import evaluate, numbers

_PIECE = 16384
_STEP, _LEAST_STEP = 1e-5, 1e-9  # of a covariate's range
_MOST_CELLS = 10_000

Span = slice | np.ndarray
Pair = Callable[[Span], tuple[NewRows, NewRows, np.ndarray | float]]  # rows before and after, and how far apart


def effects(
    fit: FitState, variable: str, data: Any, by: str | None, level: float, scale: str, new_groups: bool | None = None
) -> pd.DataFrame:
    check_level(level)
    fit = fit.among(_for_population(fit, by) if new_groups is None else new_groups)
    predictor_map(fit, scale)  # refuses a wrong scale before any work
    given = Given.of(fit, data)
    pairs, (cells, members) = _Setter(fit, given, variable).pairs(), _cells(fit, given, data, by)
    errors = [Errors(fit.posterior, index) for index in range(len(fit.posterior.mean))]
    found = np.array([_average(fit, given, pair, rows, scale, errors) for pair in pairs.values() for rows in members])
    values = [own.intervals(found[:, i, 0], found[:, i, 1:], level) for i, own in enumerate(errors)]
    labels: dict[str, Any] = {"term": np.full(len(found), variable, object)}
    if None not in pairs:
        labels["contrast"] = np.repeat(np.array(list(pairs), object), len(members))
    if by is not None:
        labels[unclashed(by, (*COLUMNS, "tau", *labels))] = cells[np.tile(np.arange(len(members)), len(pairs))]
    return Estimates(np.stack(values, axis=1)).table(fit.keys, labels)


def _for_population(fit: FitState, by: str | None) -> bool:
    """With random slopes, the average over the groups that were seen would be far surer than the effect at large."""
    sloped = [block for block in fit.spec.layout.of(RandomBlock) if block.slopes]
    return bool(sloped) and by not in fit.spec.layout.groupings


def _average(
    fit: FitState, given: Given, pair: Pair, rows: np.ndarray | None, scale: str, errors: list[Errors]
) -> np.ndarray:
    """For each series, the effect over some rows, or over all, and then its reduced gradient."""
    posterior, count = fit.posterior, len(given) if rows is None else len(rows)
    values, gradients, total = np.zeros(len(errors)), [np.array(0.0)] * len(errors), 0.0
    size = float(np.sqrt(posterior.covariance[:, 0, 0].mean())) if fit.family is None else _STEP  # a link has no kink
    for start in range(0, count, _PIECE):
        span = slice(start, start + _PIECE) if rows is None else rows[start : start + _PIECE]
        before, after, distance = pair(span)
        total, weights = total + given.weights[span].sum(), given.weights[span] / distance
        first, second = Predictor.of(fit, before), Predictor.of(fit, after)
        # Groups' effects are shrunk, so through a link their estimates alone would bias a sum over many groups.
        from_low, from_high = (
            predictor_map(fit, scale, at, np.maximum(own.groups.row_variances(errors[0].own), 0) if fit.family else 0.0)
            for at, own in ((before, first), (after, second))
        )
        for index in range(len(errors)):
            low, high = first.mean(posterior, index), second.mean(posterior, index)
            values[index] += weights @ (from_high(high) - from_low(low))
            rise, fall = derivative(from_high, high, size), derivative(from_low, low, size)
            gradients[index] = gradients[index] + (second.gradient(weights * rise) - first.gradient(weights * fall))
    reduced = [own.reduced(gradient / total) for own, gradient in zip(errors, gradients, strict=True)]
    return np.column_stack([values / total, reduced])


class _Setter:
    """Sets one column, or one of the formula's variables, and recomputes all that depends on it."""

    def __init__(self, fit: FitState, given: Given, name: str) -> None:
        self.fit, self.given, self.name = fit, given, name
        self.layout = layout = fit.spec.layout
        holders = _holders(layout, name)
        self.factors = [variable for variable in holders if variable.label in layout.levels]
        self.numeric = [variable for variable in holders if variable.label not in layout.levels]
        self.is_column = any(name in columns_of(variable.expression) for variable in holders)

    def pairs(self) -> dict[str | None, Pair]:
        """By the name of the contrast, which for a slope is None."""
        if self.factors:
            levels = self.layout.levels[self.factors[0].label]
            return {f"{level} - {levels[0]}": self._contrast(levels[0], level) for level in levels[1:]}
        values = self._values(self.given)
        known = values if self.fit.sample is None else self._values(Given.of(self.fit, None))
        if (known.min(), known.max()) == (0, 1) and ((known == 0) | (known == 1)).all():
            return {"1 - 0": self._contrast("0", "1")}
        ranges = [np.ptp(block.ranges()[self.name]) for block in self.layout.blocks if self.name in block.ranges()]
        size = min(ranges or [np.ptp(values) or abs(values[0]) or 1.0])
        plain = not self.is_column or all(isinstance(variable.expression, str) for variable in self.numeric)

        def slope(span: Span) -> tuple[NewRows, NewRows, np.ndarray]:
            at = values[span]
            # Inside a log or a root, a step must not cross zero.
            step = _STEP * size if plain else np.clip(_STEP * np.abs(at), _LEAST_STEP * size, _STEP * size)
            before, after = np.where(plain | (at != 0), at - step, at), at + step
            return self._rows(span, before), self._rows(span, after), after - before

        return {None: slope}

    def _values(self, given: Given) -> np.ndarray:
        if self.is_column:
            return numbers(given.table.columns[self.name], self.name, "A slope")
        return given.rows.values[self.name]

    def _contrast(self, *levels: str) -> Pair:
        def contrast(span: Span) -> tuple[NewRows, NewRows, float]:
            count = len(self.given.weights[span])
            before, after = (self._rows(span, np.full(count, float(v) if self.numeric else 0.0), v) for v in levels)
            return before, after, 1.0

        return contrast

    def _rows(self, span: Span, column: np.ndarray, level: str = "") -> NewRows:
        values, count = values_at(self.given.rows.values, span), len(column)
        for variable in self.factors:
            values[variable.label] = np.full(count, self.layout.levels[variable.label].index(level), np.int32)
        for variable in self.numeric:
            values[variable.label] = column
            if self.is_column and not isinstance(variable.expression, str):
                table = self.given.table
                columns = {name: table.columns[name].take(span) for name in columns_of(variable.expression)}
                changed = Table(columns | {self.name: Numbers(column)}, table.index[span])
                values[variable.label] = numbers(evaluate(variable, changed), variable.label, "A slope")
        formula = self.layout.formula
        offset = offset_of(formula, {variable.label: Numbers(values[variable.label]) for variable in formula.offsets})
        return replace(self.given.rows, index=pd.RangeIndex(count), values=values, offset=offset)


def _holders(layout: Layout, name: str) -> list[Variable]:
    """The variables that hold this column, or else the one with this label. Random terms' groups do not count."""
    every = layout.formula.predictors
    fixed = [v for v in every if v.label not in layout.levels or v.label in layout.closed_factors]
    if isinstance(name, str) and (holders := [v for v in fixed if name in columns_of(v.expression)]):
        if stepped := [v.label for v in holders if _jumps(v.expression) or (v.as_factor and v.expression != name)]:
            raise InputError(
                f"{name!r} enters through {listing(stepped)}, which jumps, so it has no slope. "
                f"Ask for the effect of {stepped[0]!r} itself."
            )
        return holders
    if holders := [variable for variable in fixed if variable.label == name]:
        return holders
    if any(variable.expression == name for variable in every):
        raise InputError(f"{name!r} only names the groups of a random term. Their effects are in random_effects().")
    known = [column for variable in fixed for column in columns_of(variable.expression)]
    raise InputError(f"The formula's right side has no variable {name!r}. {suggestion(name, known)}")


def _jumps(expression: Expression) -> bool:
    return isinstance(expression, Call) and (expression.function in CALENDAR or any(map(_jumps, expression.arguments)))


def _cells(fit: FitState, given: Given, data: Any, by: str | None) -> tuple[Any, list[Any]]:
    """The values of `by`, and the rows of each. Rows that lack it are in none."""
    if by is None:
        return None, [None]
    if not isinstance(by, str):
        raise InputError(f"by must be the name of a column, not a {type(by).__name__}.")
    if data is None and by not in given.table.columns:
        raise InputError(f"The fit keeps only its formula's columns, and {by!r} is not one. Pass the rows as data=.")
    column = given.table.columns.get(by) or select(data, [by]).columns[by].take(given.used)
    present = np.flatnonzero(~column.missing)
    keys = (column.codes if isinstance(column, Factor) else column.values)[present]
    order = keys.argsort(kind="stable")
    starts = np.flatnonzero(np.diff(keys[order], prepend=-np.inf))
    if not 0 < len(starts) <= _MOST_CELLS:
        raise InputError(f"by needs from 1 to {_MOST_CELLS:,} values, but {by!r} has {len(starts):,}. Bin it first.")
    firsts, members = order[starts], np.split(present[order], starts[1:])
    if isinstance(column, Factor):
        return np.array(column.levels, object)[keys[firsts]], members
    if by in given.table.columns:
        return fit.spec.layout.shown(by, keys[firsts]), members
    return as_frame(data, [by]).rename(columns=str)[by].array[np.flatnonzero(given.used)[present[firsts]]], members
