"""The rows that a fit uses, and the values of the formula's variables on them."""

from copy import deepcopy
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from semibayes.errors import InputError, listing, suggestion
from semibayes.formula import Variable
from semibayes.formula.dot import has_dot, spelt_out
from semibayes.tables import Column, Factor, Numbers, Table, as_frame, select
from semibayes.terms import Formula, parse
from semibayes.terms.values import evaluate, missing_rows, numbers, select_for, varies

_FLAGS = {"false": 0.0, "true": 1.0}


@dataclass(frozen=True)
class Sample:
    table: Table  # the formula's columns, on the rows used
    positions: np.ndarray | None  # of those rows in the user's table, unless all are used
    variables: dict[str, Column]  # the right side's, by label
    response: np.ndarray
    offset: np.ndarray | float
    observed: np.ndarray | None  # False where the response is censored
    weights: np.ndarray | None  # positive, with mean 1
    clusters: np.ndarray | None  # int32, numbered from 0 with no gaps
    incomplete: int

    def __len__(self) -> int:
        return len(self.response)

    @property
    def target(self) -> np.ndarray:
        """The response less any offsets."""
        return self.response - self.offset

    @property
    def cluster_count(self) -> int:
        return 0 if self.clusters is None else int(self.clusters.max()) + 1

    def detached(self) -> "Sample":
        """For a fit to keep: these may be views of the user's arrays. Call it after the peak in memory."""
        if self.positions is not None:
            return self
        columns = (*self.table.columns.values(), *self.variables.values())
        labels = (self.table.index, *(column.levels for column in columns if isinstance(column, Factor)))
        return deepcopy(
            self, {id(same): same for same in labels if isinstance(same, tuple | pd.RangeIndex)}
        )  # immutable


def read_formula(text: str, data: Any, *reserved: str | None) -> Formula:
    """The formula, with any `.` spelt out as the data's columns. The `reserved` ones, such as weights, are left out."""
    if isinstance(text, str) and has_dot(text):
        text = spelt_out(text, [name for name in map(str, as_frame(data).columns) if name not in reserved])
    formula = parse(text)
    if formula.baselines:
        _check_baselines(formula, data)
    return formula


def _check_baselines(formula: Formula, data: Any) -> None:
    """Only a fit needs them: rows that are checked or scored later may lack any level."""
    table = select_for(data, (*formula.outcomes, *formula.predictors))
    complete = ~missing_rows(table)
    _check_some_rows(table, complete, complete)
    table = table.take(np.flatnonzero(complete))
    for variable, level in formula.baselines:
        if variable not in formula.predictors:
            continue
        column, label = _without_unused(evaluate(variable, table)), variable.label
        if not isinstance(column, Factor):
            raise InputError(f"relevel() needs a factor, but {label!r} holds numbers. Write factor({label}, ref=...).")
        if level not in column.levels:
            raise InputError(
                f"The baseline {level!r} is not a level of {label!r} in the complete rows. "
                f"{suggestion(level, column.levels)}"
            )


def training_sample(formula: Formula, data: Any, weights: str | None = None, cluster: str | None = None) -> Sample:
    """Drop the rows that are incomplete in the formula's columns, or have no weight."""
    table = select_for(data, (*formula.outcomes, *formula.predictors))
    complete = ~missing_rows(table)
    row_weights = None if weights is None else weights_of(data, weights, complete)
    used = complete if row_weights is None else complete & (row_weights > 0)
    _check_some_rows(table, complete, used)
    positions = None if used.all() else np.flatnonzero(used)
    table = table if positions is None else table.take(positions)
    if row_weights is not None:
        row_weights = row_weights[used] / row_weights[used].max()
        row_weights /= row_weights.mean()
    baselines = {variable.expression: level for variable, level in formula.baselines}
    variables = {v.label: _led_by(_predictor(v, table), baselines.get(v.expression)) for v in formula.predictors}
    sample = Sample(
        table=table,
        positions=positions,
        variables=variables,
        response=response_of(formula, table),
        offset=offset_of(formula, variables),
        observed=None if formula.event is None else events_of(formula.event, table) == 1,
        weights=row_weights,
        clusters=None if cluster is None else clusters_of(data, cluster, used),
        incomplete=len(complete) - int(np.count_nonzero(complete)),
    )
    if not varies(formula.response.label, sample.target):
        raise InputError(f"The response {formula.response.label!r} is constant over the {len(sample):,} rows used.")
    return sample


def response_of(formula: Formula, table: Table) -> np.ndarray:
    return numbers(evaluate(formula.response, table), formula.response.label, "The response")


def offset_of(formula: Formula, variables: dict[str, Column]) -> np.ndarray | float:
    return sum((numbers(variables[offset.label], offset.label, "An offset") for offset in formula.offsets), 0.0)


def events_of(event: Variable, table: Table) -> np.ndarray:
    """1 where the event was seen, 0 where the time is censored."""
    column = evaluate(event, table)
    if isinstance(column, Factor) and all(level.casefold() in _FLAGS for level in column.levels):
        return np.array([*(_FLAGS[level.casefold()] for level in column.levels), np.nan])[column.codes]
    values = numbers(column, event.label, "Surv()'s event")
    others = np.unique(values[(values != 0) & (values != 1) & ~np.isnan(values)])
    if len(others):
        raise InputError(
            f"The event {event.label!r} must be 1 where it was seen and 0 where the time is censored, "
            f"but it holds {listing([f'{value:g}' for value in others], 5)}."
        )
    return values


def _predictor(variable: Variable, table: Table) -> Column:
    column = evaluate(variable, table)
    if isinstance(column, Numbers) and not varies(variable.label, column.values):
        return replace(column, values=np.full(len(table), column.values[0]))  # or its rounding errors would be fitted
    return _without_unused(column)


def _led_by(column: Column, baseline: str | None) -> Column:
    if not isinstance(column, Factor) or baseline not in column.levels:
        return column
    order = np.argsort([level != baseline for level in column.levels], kind="stable")
    return replace(
        column, codes=order.argsort().astype(np.int32)[column.codes], levels=tuple(column.levels[i] for i in order)
    )


def _without_unused(column: Column) -> Column:
    if not isinstance(column, Factor):
        return column
    seen = np.bincount(column.codes, minlength=len(column.levels)) > 0
    if seen.all():
        return column
    levels = tuple(level for level, kept in zip(column.levels, seen, strict=True) if kept)
    return Factor((np.cumsum(seen, dtype=np.int32) - np.int32(1))[column.codes], levels)


def _check_some_rows(table: Table, complete: np.ndarray, used: np.ndarray) -> None:
    if not len(table):
        raise InputError("The data have no rows.")
    if not complete.any():
        gaps = {name: column.missing.sum() for name, column in table.columns.items()}
        counts = ", ".join(f"{name!r} lacks {count:,}" for name, count in gaps.items() if count)
        raise InputError(f"None of the {len(table):,} rows is complete in the formula's columns: {counts}.")
    if not used.any():
        raise InputError("The weights are zero in every complete row.")


def _named_column(data: Any, argument: str, name: str, needed: np.ndarray, as_factor: bool) -> Column:
    if not isinstance(name, str):
        raise InputError(f"{argument} must be the name of a column, not a {type(name).__name__}.")
    table = select(data, [name], [name] if as_factor else [])
    if len(table) != len(needed):
        raise InputError(f"The {argument} column {name!r} has {len(table):,} rows, and the others {len(needed):,}.")
    absent = table.columns[name].missing & needed
    if absent.any():
        raise InputError(f"The {argument} column {name!r} is missing at index {table.index[absent.argmax()]}.")
    return table.columns[name]


def weights_of(data: Any, name: Any, needed: np.ndarray) -> np.ndarray:
    values = numbers(_named_column(data, "weights", name, needed, as_factor=False), name, "weights")
    if (values < 0).any():
        raise InputError(f"The weights in {name!r} must not be negative, but one is {np.nanmin(values):g}.")
    return values


def clusters_of(data: Any, name: Any, used: np.ndarray) -> np.ndarray:
    column = _without_unused(_named_column(data, "cluster", name, used, as_factor=True).take(used))
    assert isinstance(column, Factor)
    if len(column.levels) < 2:
        raise InputError(f"The cluster column {name!r} has one value only; clustered intervals need many clusters.")
    return column.codes
