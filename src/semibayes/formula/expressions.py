"""A formula's variables: arithmetic on the names of columns, with no reference to any data."""

from collections.abc import Iterator
from dataclasses import dataclass

ARITHMETIC = ("log", "log2", "log10", "log1p", "exp", "sqrt", "abs", "sin", "cos")
CALENDAR = ("hour", "weekday", "yday")


@dataclass(frozen=True)
class Call:
    """One of `+ - * / ^` on two arguments, or `neg`, an ARITHMETIC or a CALENDAR function on one."""

    function: str
    arguments: tuple["Expression", ...]


Expression = str | float | Call  # a column's name, a number, or a call


def columns_of(expression: Expression) -> Iterator[str]:
    if isinstance(expression, str):
        yield expression
    elif isinstance(expression, Call):
        for argument in expression.arguments:
            yield from columns_of(argument)


@dataclass(frozen=True)
class Variable:
    """One value for each row. The label is its tidied text, without backticks: `x`, `log(x)`, `I(x^2)`, `C(g)`."""

    label: str
    expression: Expression
    as_factor: bool = False
