"""The values of a formula's variables on a table."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from semibayes.errors import InputError, listing
from semibayes.formula import Call, Variable
from semibayes.formula.expressions import ARITHMETIC, Expression, columns_of
from semibayes.tables import Column, Durations, Factor, Numbers, Table, Times, select

# A coefficient's variance goes as (response / covariate)^2, which must stay within floating point's range.
LARGEST = 1e60

_FUNCTIONS: dict[str, Callable[..., np.ndarray]] = {
    "+": np.add,
    "-": np.subtract,
    "*": np.multiply,
    "/": np.divide,
    "^": np.power,
    "neg": np.negative,
    **{name: getattr(np, name) for name in ARITHMETIC},
}


def _day_of_year(days: np.ndarray) -> np.ndarray:
    dates = np.floor(np.nan_to_num(days)).astype(np.int64).astype("datetime64[D]")
    return np.where(np.isnan(days), np.nan, (dates - dates.astype("datetime64[Y]")).astype(float) + 1)


_CALENDAR: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "hour": lambda days: np.round(days * 86400e3) % 86400e3 / 3600e3,
    "weekday": lambda days: (np.floor(days) + 3) % 7,  # 1970-01-01 was a Thursday
    "yday": _day_of_year,
}


def select_for(data: Any, variables: Iterable[Variable], factors: Iterable[str] = ()) -> Table:
    """The columns that the variables use. `factors` are labels to read as factors, whatever they hold."""
    factors = set(factors)
    names: dict[str, bool] = {}
    for variable in variables:
        as_factor = isinstance(variable.expression, str) and (variable.as_factor or variable.label in factors)
        for name in columns_of(variable.expression):
            names[name] = names.get(name, True) and as_factor
    return select(data, list(names), {name for name, as_factor in names.items() if as_factor})


def missing_rows(table: Table) -> np.ndarray:
    missing = np.zeros(len(table), bool)
    for column in table.columns.values():
        missing |= column.missing
    return missing


def evaluate(variable: Variable, table: Table) -> Column:
    """Missing values carry through. Any other value that is not finite is an error."""
    if isinstance(variable.expression, str):
        column = table.columns[variable.expression]
    else:
        with np.errstate(all="ignore"):
            values = _compute(variable.expression, table, variable.label)
        column = Numbers(np.full(len(table), values) if np.ndim(values) == 0 else values)
        _check_finite(variable, column.values, table)
    if variable.as_factor and not isinstance(column, Factor):
        return select({variable.label: column.values}, [variable.label], [variable.label]).columns[variable.label]
    if isinstance(column, Numbers):
        check_size(variable.label, column.values)
    return column


def check_size(label: str, values: np.ndarray) -> None:
    for extreme in (np.fmin.reduce(values, initial=0), np.fmax.reduce(values, initial=0)):
        if abs(extreme) > LARGEST:
            raise InputError(
                f"{label!r} reaches {extreme:g}; the limit is {LARGEST:g}. If that is a code for a missing value, "
                "remove it; if it is real, use other units or the logarithm."
            )


def varies(label: str, values: np.ndarray) -> bool:
    """Whether the values differ by more than rounding, which is all that parts 0.3 from 0.1 + 0.2."""
    low, high = values.min(), values.max()
    if high - low <= 4 * np.spacing(max(-low, high)):
        return False
    if high - low < 1 / LARGEST:
        raise InputError(f"{label!r} spans only {high - low:g}; the least is {1 / LARGEST:g}. Use other units.")
    return True


def numbers(column: Column, label: str, use: str) -> np.ndarray:
    if isinstance(column, Numbers):
        return column.values
    if not column.levels:
        return np.full(len(column.codes), np.nan)
    raise InputError(f"{use} needs numbers, but {label!r} is a factor with the levels {listing(column.levels, 5)}.")


def _compute(expression: Expression, table: Table, label: str) -> Any:
    if isinstance(expression, str):
        return numbers(table.columns[expression], expression, label)
    if not isinstance(expression, Call):
        return expression
    if expression.function in _FUNCTIONS:
        return _FUNCTIONS[expression.function](*(_compute(argument, table, label) for argument in expression.arguments))
    (name,) = expression.arguments
    column = table.columns[name] if isinstance(name, str) else None
    if column is None or not (isinstance(column, Times | Durations) or column.missing.all()):
        raise InputError(f"{expression.function}() in {label} needs a column of dates or times.")
    return _CALENDAR[expression.function](numbers(column, str(name), label))


def _check_finite(variable: Variable, values: np.ndarray, table: Table) -> None:
    bad = ~np.isfinite(values)
    if not bad.any():
        return
    inputs = {name: table.columns[name] for name in columns_of(variable.expression)}
    bad &= ~missing_rows(Table(inputs, table.index))
    if bad.any():
        row = int(bad.argmax())
        cause = ", ".join(f"{name!r} is {numbers(column, name, name)[row]:g}" for name, column in inputs.items())
        raise InputError(
            f"{variable.label} is not a finite number in {bad.sum():,} of the rows. "
            f"The first has the index {table.index[row]}" + (f", where {cause}." if cause else ".")
        )
