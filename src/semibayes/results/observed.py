"""Rows whose response is known, in a fit's own coding."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from semibayes.design import Sample
from semibayes.design.layout import NewRows
from semibayes.errors import InputError
from semibayes.results.outcomes import coded, given_trials
from semibayes.results.prediction import on_response_scale, predictions
from semibayes.results.state import FitState
from semibayes.tables import Table
from semibayes.terms import Values
from semibayes.terms.training import values_of
from semibayes.terms.values import numbers

_PIECE = 16384


@dataclass(frozen=True)
class Observed:
    sample: Sample
    rows: NewRows
    training: bool  # the fit has seen these very rows, so its residuals are a little too good

    @classmethod
    def of(cls, fit: FitState, data: Any = None) -> "Observed":
        sample, layout = fit.rows(data), fit.spec.layout
        if data is None:
            return cls(
                sample,
                NewRows(sample.table.index, np.ones(len(sample), bool), values_of(sample.variables), sample.offset),
                True,
            )
        table = layout.select(data)
        rows = layout.replay(table if sample.positions is None else table.take(sample.positions))
        return cls(sample, rows, fit.origin.describes(sample))

    def __len__(self) -> int:
        return len(self.sample)

    @property
    def weights(self) -> np.ndarray:
        return np.ones(len(self)) if self.sample.weights is None else self.sample.weights


def selected(fit: FitState, data: Any, outcomes: bool, trials: bool) -> Table:
    """The formula's columns, with a response's labels as 0 and 1. A row that lacks any `trials` is incomplete."""
    layout, name = fit.spec.layout, fit.origin.trials
    table = layout.select(coded(layout.formula, data, fit.origin.labels) if outcomes else data, outcomes)
    return Table(table.columns | {name: given_trials(data, name)}, table.index) if trials and name else table


def times_of(table: Table, name: str) -> np.ndarray:
    """A column of dates, times or numbers that puts the rows in order."""
    column = table.columns[name]
    if column.missing.any():
        raise InputError(f"The time column {name!r} is missing at index {table.index[column.missing][0]}.")
    return numbers(column, name, "time")


def values_at(values: Values, rows: np.ndarray | slice) -> Values:
    return {label: column[rows] for label, column in values.items()}


def subset(new: NewRows, rows: np.ndarray | slice) -> NewRows:
    """Some of the complete rows, which are counted among themselves."""
    count = len(rows) if isinstance(rows, np.ndarray) else len(range(np.count_nonzero(new.complete))[rows])
    offset = new.offset[rows] if isinstance(new.offset, np.ndarray) else new.offset
    return NewRows(pd.RangeIndex(count), np.ones(count, bool), values_at(new.values, rows), offset)


def pieces(new: NewRows) -> Iterator[tuple[slice, NewRows]]:
    """The complete rows a few at a time, so that memory does not grow with rows times quantiles."""
    for start in range(0, np.count_nonzero(new.complete), _PIECE):
        span = slice(start, start + _PIECE)
        yield span, subset(new, span)


def moments(fit: FitState, new: NewRows, ordered: bool = True) -> np.ndarray:
    """(2, tau, row): the estimates and their SDs on the response's scale, without the cost of intervals from draws."""
    values = predictions(fit, new, None, ordered)
    return (values if fit.family is None else on_response_scale(fit, new, values))[:2].transpose(0, 2, 1)
