"""A formula as its response and terms, and the register of the kinds of term."""

from collections import Counter
from dataclasses import dataclass
from functools import lru_cache
from typing import TypeVar

from semibayes.errors import InputError
from semibayes.formula import Variable, columns_of
from semibayes.formula.arguments import Arguments
from semibayes.formula.expansion import Product, expand
from semibayes.formula.syntax import Node, read_sides
from semibayes.formula.variables import chosen_baselines, numeric_variable
from semibayes.tables.labels import label_of
from semibayes.terms.base import Term
from semibayes.terms.linear import Linear
from semibayes.terms.local import Local
from semibayes.terms.random import Random
from semibayes.terms.smooth import Smooth

KINDS: list[type[Term]] = [Linear, Smooth, Random, Local]

Kind = TypeVar("Kind", bound=Term)


@dataclass(frozen=True)
class Formula:
    """`event` is set by `Surv(time, event)`, whose time is the response. `terms` are in order of `rank`.

    `censoring` is 1 if a censored response lies above its value, and -1 if below.
    """

    text: str
    response: Variable
    event: Variable | None
    intercept: bool
    terms: tuple[Term, ...]
    offsets: tuple[Variable, ...]
    censoring: int = 1
    baselines: tuple[tuple[Variable, str], ...] = ()  # a level that is to come first, wherever its column is a factor

    @property
    def predictors(self) -> tuple[Variable, ...]:
        """Each variable of the right side, once."""
        return tuple(dict.fromkeys([*(variable for term in self.terms for variable in term.variables), *self.offsets]))

    @property
    def outcomes(self) -> tuple[Variable, ...]:
        return (self.response,) if self.event is None else (self.response, self.event)

    def of(self, kind: type[Kind]) -> list[Kind]:
        return [term for term in self.terms if isinstance(term, kind)]


def parse(text: str) -> Formula:
    """The terms of a formula such as `log(y) ~ a * b + s(u, by=z)`."""
    if not isinstance(text, str):
        raise InputError(f"The formula must be text such as 'y ~ x + s(z)', not a {type(text).__name__}.")
    return _parse(text)


@lru_cache(maxsize=64)
def _parse(text: str) -> Formula:
    left, right = read_sides(text)
    censored = left.kind == "call" and left.value == "Surv"
    response, event, side = _survival(left) if censored else (numeric_variable(left, "The response"), None, 1)
    found, intercept = expand(right, _read)
    offsets = tuple(item for item in found if isinstance(item, Variable))
    terms = [Linear.of(item.variables) if isinstance(item, Product) else item for item in found if item not in offsets]
    _check_names([term.name for term in terms], intercept)
    ordered = sorted((term.beside(terms) for term in terms), key=lambda term: term.rank)
    formula = Formula(text.strip(), response, event, intercept, tuple(ordered), offsets, side, _baselines(right))
    _check_sides(formula)
    return formula


def _baselines(right: Node) -> tuple[tuple[Variable, str], ...]:
    found = [(variable, label_of(level)) for variable, level in chosen_baselines(right)]
    levels = {variable.expression: level for variable, level in found}
    for variable, level in found:
        if (other := levels[variable.expression]) != level:
            raise InputError(f"The formula gives {variable.label!r} two baselines, {level!r} and {other!r}: keep one.")
    return tuple(found)


def _read(node: Node) -> Term | None:
    written = {"call": node.value, "bar": "|"}.get(node.kind)
    return next((kind.read(node) for kind in KINDS if written in kind.written), None)


def _survival(call: Node) -> tuple[Variable, Variable, int]:
    """The time, the event and the side of Surv()."""
    arguments = Arguments(call, ("time", "event", "type"))
    unnamed = [name for name in ("time", "event") if name not in arguments.settings]
    if len(unnamed) != len(arguments.positional):
        raise arguments.error("the arguments should be a time and an event, as in Surv(time, died).")
    nodes = arguments.settings | dict(zip(unnamed, arguments.positional, strict=True))
    side = arguments.choice("type", {"right": 1, "left": -1}) or 1
    return numeric_variable(nodes["time"], "The time"), numeric_variable(nodes["event"], "The event"), side


def _check_names(names: list[str], intercept: bool) -> None:
    if not names and not intercept:
        raise InputError("The formula has nothing to estimate: keep the intercept, or add a term.")
    if intercept and "Intercept" in names:
        raise InputError("The model already has an intercept named 'Intercept': rename that column, or write '0 +'.")
    for name, count in Counter(names).items():
        if count > 1:
            raise InputError(f"The formula has {count} different terms named {name!r}: keep one.")


def _check_sides(formula: Formula) -> None:
    """The sides may share some columns, as in `after - before ~ before`, but not all that make the response."""
    predicting = {name for predictor in formula.predictors for name in columns_of(predictor.expression)}
    for outcome in formula.outcomes:
        if predicting.issuperset(columns_of(outcome.expression)):
            raise InputError(f"The response {outcome.label!r} is also used on the right side of the formula.")
