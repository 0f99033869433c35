"""The terms with arguments of their own: s(), te(), local(), (1 | g) and Surv()."""

import math
from dataclasses import replace
from typing import Literal, TypeVar

from semibayes.errors import InputError, listing, suggestion
from semibayes.formula.syntax import Node
from semibayes.formula.terms import Local, RandomIntercept, Smooth, Variable
from semibayes.formula.variables import constant, numeric_variable, variable

MAX_K = 500
MAX_SURFACE_K = 1600
MAX_DEGREE = 5
MAX_ORDER = 4

_Choice = TypeVar("_Choice")
_FLAGS = {
    "True": True,
    "TRUE": True,
    "T": True,
    "true": True,
    "False": False,
    "FALSE": False,
    "F": False,
    "false": False,
}
_DIRECTIONS: dict[str, Literal["increasing", "decreasing"]] = {"increasing": "increasing", "decreasing": "decreasing"}
_CYCLIC = {"ps": False, "cc": True}


class _Arguments:
    """A call's arguments, each checked as it is read. A setting that was left out reads as None."""

    def __init__(self, call: Node, allowed: tuple[str, ...]) -> None:
        self.call = call
        self.positional = [child for child in call.children if child.kind != "setting"]
        self.settings: dict[str, Node] = {}
        for child in call.children:
            if child.kind != "setting":
                continue
            if child.value not in allowed:
                raise self.error(f"there is no setting {child.value!r}. {suggestion(child.value, allowed)}")
            if child.value in self.settings:
                raise self.error(f"{child.value} is given twice.")
            self.settings[child.value] = child.children[0]

    def error(self, cause: str) -> InputError:
        return InputError(f"In {self.call.label}, {cause}")

    def covariates(self, count: int, usage: str) -> tuple[Variable, ...]:
        if len(self.positional) != count:
            raise self.error(f"the arguments should be {usage}.")
        return tuple(numeric_variable(node, f"A covariate of {self.call.value}()") for node in self.positional)

    def numbers(self, name: str) -> tuple[float, ...] | None:
        if (node := self.settings.get(name)) is None:
            return None
        several = node.kind == "tuple" or (node.kind == "call" and node.value == "c")
        return tuple(map(constant, node.children if several else [node]))

    def whole_numbers(self, name: str, least: int, most: int, count: int = 1) -> tuple[int, ...] | None:
        """`count` of them, where one number may stand for all."""
        if (values := self.numbers(name)) is None:
            return None
        if len(values) not in (1, count) or not all(least <= value <= most and value.is_integer() for value in values):
            each = ", or one for each covariate" if count > 1 else ""
            raise self.error(f"{name} must be a whole number from {least} to {most}{each}.")
        return tuple(map(int, values)) * (count // len(values))

    def choice(self, name: str, choices: dict[str, _Choice], wanted: str = "") -> _Choice | None:
        if (node := self.settings.get(name)) is None:
            return None
        if node.kind not in ("name", "string") or node.value not in choices:
            raise self.error(f"{name} must be {wanted or 'one of ' + listing(list(choices))}.")
        return choices[node.value]


def curve(call: Node) -> Smooth:
    arguments = _Arguments(call, ("by", "k", "degree", "order", "domain", "fx", "bs", "monotone"))
    if "bs" in arguments.settings and arguments.settings["bs"].value == "re":
        raise arguments.error("a random intercept is written (1 | g).")
    covariates = arguments.covariates(1, "one covariate and named settings, as in s(x, k=10); a surface is te(x, z)")
    smooth = replace(
        _spline(arguments, covariates),
        domain=_domain(arguments),
        unpenalised=bool(arguments.choice("fx", _FLAGS, "True or False")),
        cyclic=bool(arguments.choice("bs", _CYCLIC)),
        monotone=arguments.choice("monotone", _DIRECTIONS),
    )
    if smooth.cyclic and smooth.domain is None:
        raise arguments.error("a cyclic curve needs its period, as in domain=(0, 24).")
    if smooth.cyclic and smooth.monotone:
        raise arguments.error("a cyclic curve cannot be monotone.")
    return smooth


def surface(call: Node) -> Smooth:
    arguments = _Arguments(call, ("by", "k"))
    first, second = arguments.covariates(2, "two covariates and named settings, as in te(x, z, k=5)")
    if first.expression == second.expression:
        raise arguments.error("the two covariates must differ.")
    smooth = _spline(arguments, (first, second))
    if smooth.k and math.prod(smooth.k) > MAX_SURFACE_K:
        raise arguments.error(f"k gives {math.prod(smooth.k):,} basis functions; the limit is {MAX_SURFACE_K:,}.")
    return smooth


def _spline(arguments: _Arguments, covariates: tuple[Variable, ...]) -> Smooth:
    by = variable(arguments.settings["by"]) if "by" in arguments.settings else None
    k = arguments.whole_numbers("k", 3, MAX_K, len(covariates))
    fewest = min(k or [MAX_K])
    # k=3, which is common in mgcv, is too few for a cubic.
    (degree,) = arguments.whole_numbers("degree", 1, MAX_DEGREE) or [min(Smooth.degree, fewest - 1)]
    (order,) = arguments.whole_numbers("order", 1, MAX_ORDER) or [Smooth.order]
    if fewest <= max(degree, order):
        raise arguments.error(f"k must exceed both the degree ({degree}) and the order ({order}).")
    if order > degree + 1:
        raise arguments.error(f"the order can be at most {degree + 1}, one more than the degree.")
    parts = [covariate.label for covariate in covariates] + ([f"by={by.label}"] if by else [])
    return Smooth(f"{arguments.call.value}({', '.join(parts)})", covariates, by, k, degree, order)


def _domain(arguments: _Arguments) -> tuple[float, float] | None:
    if (ends := arguments.numbers("domain")) is None:
        return None
    if len(ends) != 2 or not 0 < ends[1] - ends[0] < math.inf:
        raise arguments.error("domain must be two numbers, the lower first, as in domain=(0, 1).")
    return ends[0], ends[1]


def local(call: Node) -> Local:
    arguments = _Arguments(call, ("bandwidth",))
    (covariate,) = arguments.covariates(1, "one covariate and a named setting, as in local(z, bandwidth=0.2)")
    bandwidth = arguments.numbers("bandwidth")
    if bandwidth is not None and (len(bandwidth) != 1 or not 0 < bandwidth[0] < math.inf):
        raise arguments.error("bandwidth must be a positive number.")
    return Local(f"local({covariate.label})", covariate, bandwidth[0] if bandwidth else None)


def random_intercept(bar: Node) -> RandomIntercept:
    effect, group = bar.children
    if (effect.kind, effect.value) != ("number", "1"):
        raise InputError(f"In {bar.label}, only an intercept can be random: write (1 | {group.label}).")
    if group.kind not in ("name", "quoted", "call"):
        raise InputError(
            f"In {bar.label}, the group must be one column. For nested groups, make a column of the pairs."
        )
    return RandomIntercept(bar.label, replace(variable(group), as_factor=True))


def survival(call: Node) -> tuple[Variable, Variable]:
    """The time and the event of Surv()."""
    arguments = _Arguments(call, ("time", "event"))
    unnamed = [name for name in ("time", "event") if name not in arguments.settings]
    if len(unnamed) != len(arguments.positional):
        raise arguments.error("the arguments should be a time and an event, as in Surv(time, died).")
    nodes = arguments.settings | dict(zip(unnamed, arguments.positional, strict=True))
    return numeric_variable(nodes["time"], "The time"), numeric_variable(nodes["event"], "The event")
