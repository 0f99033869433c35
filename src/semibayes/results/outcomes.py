"""A family's response: labels coded as 0 and 1, the trials beside it, and every row within the family's range."""

from dataclasses import replace
from typing import Any

import numpy as np

from semibayes.design import Sample, training_sample
from semibayes.errors import InputError, listing
from semibayes.families import Family
from semibayes.families.base import Trials, not_counts
from semibayes.tables import Factor, Numbers, Table, as_frame, select
from semibayes.tables.labels import codes_among
from semibayes.terms import Formula
from semibayes.terms.values import numbers


def labels_of(formula: Formula, data: Any) -> tuple[str, ...]:
    """The labels that the response holds, in their order. It has none if it is numbers."""
    name = formula.response.expression
    if not isinstance(name, str) or not isinstance(column := select(data, [name]).columns[name], Factor):
        return ()
    return tuple(column.levels[code] for code in np.unique(column.codes) if code >= 0)


def two_labels(formula: Formula, data: Any, trials: str | None) -> tuple[str, ...]:
    labels, name = labels_of(formula, data), formula.response.label
    if labels and trials is not None:
        raise InputError(f"With trials=, the response must count the successes, but {name!r} holds labels.")
    if len(labels) not in (0, 2):
        raise InputError(
            f"A binomial response needs two labels, but {name!r} has {len(labels):,}: {listing(labels, 5)}."
        )
    return labels


def coded(formula: Formula, data: Any, labels: tuple[str, ...]) -> Any:
    """The data with 0 and 1 for the response's two labels."""
    name = formula.response.expression
    if not labels or not isinstance(name, str):
        return data
    table = select(data, [name])
    if not isinstance(column := table.columns[name], Factor):
        return data
    present = np.flatnonzero(~column.missing)
    values = np.full(len(table), np.nan)
    values[present] = codes_among(name, column.take(present), labels)
    if (other := values < 0).any():
        raise InputError(
            f"The response {name!r} has the labels {listing(labels)}, but at index {table.index[other.argmax()]} "
            f"it is {column.levels[column.codes[other.argmax()]]!r}."
        )
    frame = as_frame(data).copy(deep=False)
    frame[next(key for key in frame.columns if str(key) == name)] = values
    return frame


def family_sample(
    formula: Formula, data: Any, family: Family, weights: str | None, cluster: str | None, trials: str | None
) -> Sample:
    """Its table also has the column of `trials`. Any labels must be `coded` already."""
    sample = training_sample(formula, data, weights, cluster)
    if trials is not None:
        sample = replace(sample, table=_with_trials(sample, data, trials))
    check_range(formula, family, sample.table, sample.response, trials_of(sample, trials))
    return sample


def check_range(formula: Formula, family: Family, table: Table, response: np.ndarray, trials: Trials) -> None:
    if (outside := family.outside(response, trials)).any():
        row = int(outside.argmax())
        among = f" of {trials[row]:g} trials" if isinstance(trials, np.ndarray) else ""
        raise InputError(
            f'family="{family.name}" takes {family.allowed}, but {formula.response.label!r} is '
            f"{response[row]:.10g}{among} in the row with the index {table.index[row]}"
            + (f", and is outside that range in {outside.sum() - 1:,} more." if outside.sum() > 1 else ".")
        )


def trials_of(rows: Sample | Table, name: str | None) -> Trials:
    table = rows.table if isinstance(rows, Sample) else rows
    return 1.0 if name is None else numbers(table.columns[name], name, "trials")


def given_trials(data: Any, name: str) -> Numbers:
    """Of new rows, in which they may be missing."""
    if name not in map(str, as_frame(data).columns):
        raise InputError(f"The response counts successes, so the rows need their trials too, in a column {name!r}.")
    table = select(data, [name])
    values = numbers(table.columns[name], name, "trials")
    _check_trials(name, np.where(np.isnan(values), 1, values), table)
    return Numbers(values)


def _with_trials(sample: Sample, data: Any, name: str) -> Table:
    if not isinstance(name, str):
        raise InputError(f"trials must be the name of a column, not a {type(name).__name__}.")
    values = numbers(select(as_frame(data), [name]).columns[name], name, "trials")
    values = values if sample.positions is None else values[sample.positions]
    _check_trials(name, values, sample.table)
    return Table(sample.table.columns | {name: Numbers(values)}, sample.table.index)


def _check_trials(name: str, values: np.ndarray, table: Table) -> None:
    if (bad := not_counts(values - 1)).any():
        raise InputError(
            f"The trials in {name!r} must be whole numbers from 1 up, but the row with the index "
            f"{table.index[bad.argmax()]} has {values[bad.argmax()]:g}."
        )
