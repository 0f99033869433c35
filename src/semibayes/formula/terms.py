"""What a formula says, with no reference to any data."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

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


@dataclass(frozen=True)
class Linear:
    """A main effect, or the product of several variables."""

    variables: tuple[Variable, ...]

    @property
    def name(self) -> str:
        return ":".join(variable.label for variable in self.variables)


@dataclass(frozen=True)
class Smooth:
    """`s()` of one covariate or `te()` of two. `k` has an entry for each covariate, or is left to the design."""

    name: str
    covariates: tuple[Variable, ...]
    by: Variable | None = None
    k: tuple[int, ...] | None = None
    degree: int = 3
    order: int = 2
    domain: tuple[float, float] | None = None
    unpenalised: bool = False
    cyclic: bool = False
    monotone: Literal["increasing", "decreasing"] | None = None


@dataclass(frozen=True)
class Local:
    name: str
    covariate: Variable
    bandwidth: float | None = None


@dataclass(frozen=True)
class RandomIntercept:
    name: str
    group: Variable


@dataclass(frozen=True)
class Formula:
    """`event` is set by `Surv(time, event)`, whose time is the response. Linear terms come lowest order first."""

    text: str
    response: Variable
    event: Variable | None = None
    intercept: bool = True
    linear: tuple[Linear, ...] = ()
    smooths: tuple[Smooth, ...] = ()
    locals: tuple[Local, ...] = ()
    random: tuple[RandomIntercept, ...] = ()
    offsets: tuple[Variable, ...] = ()

    @property
    def predictors(self) -> tuple[Variable, ...]:
        """Each variable of the right side, once."""
        found = [variable for term in self.linear for variable in term.variables]
        found += [v for term in self.smooths for v in (*term.covariates, term.by) if v is not None]
        found += [term.covariate for term in self.locals] + [term.group for term in self.random]
        return tuple(dict.fromkeys([*found, *self.offsets]))

    @property
    def outcomes(self) -> tuple[Variable, ...]:
        return (self.response,) if self.event is None else (self.response, self.event)
