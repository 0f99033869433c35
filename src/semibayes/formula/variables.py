"""Trees read as arithmetic: a value for each row, or a constant."""

import math
import operator
from collections.abc import Callable, Iterator

from semibayes.errors import InputError, suggestion
from semibayes.formula.expressions import ARITHMETIC, CALENDAR, Call, Expression, Variable, columns_of
from semibayes.formula.syntax import Node

MAX_OPERATIONS = 200
FACTORS = ("factor", "C", "as.factor")
_WHOLE_TERMS = ("s", "te", "local", "offset", "Surv", "relevel", *FACTORS)
_CHAINS = ("sum", "product", "power")
_OPERATIONS: dict[str, Callable[..., float]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
    "^": math.pow,
    "neg": operator.neg,
}
_INSTEAD = {
    "poly": "Write x + I(x^2), or s(x) for a curve.",
    "lo": "Write local(x).",
    "ti": "Write te(x, z).",
    "ln": "Write log(x).",
    **dict.fromkeys(("bs", "ns", "cr"), "Write s(x), with fx=True for an unpenalised spline."),
}


def variable(node: Node) -> Variable:
    """A column, arithmetic on columns, or a factor made from either."""
    as_factor = node.kind == "call" and node.value in FACTORS
    if node.kind == "call" and node.value == "relevel":
        return variable(_factor_parts(node)[0])
    inner = _factor_parts(node)[0] if as_factor else node
    if _count_operations(inner) > MAX_OPERATIONS:
        raise InputError(f"'{node.label[:40]}…' is too long; the limit is {MAX_OPERATIONS} operations in one term.")
    expression = _arithmetic(inner, knows_pi=False)
    if next(columns_of(expression), None) is None:
        raise InputError(f"{node.label!r} names no column. A name that starts with a digit goes in backticks.")
    return Variable(f"{node.value}({inner.label})" if as_factor else node.label, expression, as_factor)


def chosen_baselines(node: Node) -> Iterator[tuple[Variable, str | float]]:
    """Each factor within the tree that names its baseline, and that level."""
    if node.kind == "call" and node.value in ("relevel", *FACTORS) and (level := _factor_parts(node)[1]):
        yield variable(node), level.value if level.kind in ("string", "name", "quoted") else constant(level)
    for child in node.children:
        yield from chosen_baselines(child)


def _factor_parts(call: Node) -> tuple[Node, Node | None]:
    """The column and any baseline. As in R, relevel() may give that by position."""
    column, *rest = call.children or (None,)
    relevel = call.value == "relevel"
    if column is not None and column.kind != "setting":
        if not rest and not relevel:
            return column, None
        if len(rest) == 1 and (rest[0].value == "ref" if rest[0].kind == "setting" else relevel):
            level = rest[0].children[0] if rest[0].kind == "setting" else rest[0]
            if level.kind in ("string", "name", "quoted") or math.isfinite(constant(level)):
                return column, level
    raise InputError(
        f"{call.value}() takes one argument and {'its' if relevel else 'any'} baseline, as in "
        f'{call.value}(region, ref="south"), unlike {call.label!r}.'
    )


def numeric_variable(node: Node, role: str) -> Variable:
    found = variable(node)
    if found.as_factor:
        raise InputError(f"{role} must be numeric, and {node.label!r} is a factor.")
    return found


def only_argument(call: Node) -> Node:
    if len(call.children) != 1 or call.children[0].kind == "setting":
        raise InputError(f"{call.value}() takes one argument and no settings, unlike {call.label!r}.")
    return call.children[0]


def constant(node: Node) -> float:
    """The value of a setting such as `-1` or `2 * pi`, or NaN if it is not a number."""
    try:
        return _fold(_arithmetic(node, knows_pi=True)) if _count_operations(node) <= MAX_OPERATIONS else math.nan
    except (ArithmeticError, ValueError):
        return math.nan


def _fold(expression: Expression) -> float:
    if isinstance(expression, Call) and expression.function in _OPERATIONS:
        return _OPERATIONS[expression.function](*map(_fold, expression.arguments))
    return expression if isinstance(expression, float) else math.nan


def _count_operations(node: Node) -> int:
    return len(node.operators) + sum(map(_count_operations, node.children))


def _arithmetic(node: Node, knows_pi: bool) -> Expression:
    if node.kind == "name" and node.value == ".":
        raise InputError("Here '.' cannot stand for all the other columns: name each one.")
    if node.kind == "name" and node.value == "pi" and knows_pi:
        return math.pi
    if node.kind in ("name", "quoted"):
        return node.value
    if node.kind == "number":
        if math.isinf(float(node.value)):
            raise InputError(f"The number {node.label} in the formula is too large.")
        return float(node.value)
    if node.kind == "call":
        return _function(node, knows_pi)
    if node.kind == "string":
        raise InputError(f"{node.label} is quoted text. A column's name goes in backticks, as in `{node.value}`.")
    if node.kind not in ("brackets", "sign", *_CHAINS):
        raise InputError(f"{node.label!r} is not a column or arithmetic on columns, which is needed here.")
    result = _arithmetic(node.children[0], knows_pi)
    for sign, child in zip(node.operators, node.children[1:], strict=True):
        result = Call(sign, (result, _arithmetic(child, knows_pi)))
    return Call("neg", (result,)) if node.value == "-" else result


def _function(call: Node, knows_pi: bool) -> Expression:
    name = call.value
    if name in _WHOLE_TERMS:
        place = "be the whole left side" if name == "Surv" else "stand as a term on the right side"
        raise InputError(f"{call.label!r} is out of place: {name}() must {place}.")
    if name not in ("I", *ARITHMETIC, *CALENDAR):
        advice = _INSTEAD.get(name) or suggestion(name, ("s", "te", "I", *ARITHMETIC, *CALENDAR, *_WHOLE_TERMS))
        raise InputError(f"Formulas have no function {name!r}, and are never run as Python. {advice}")
    # Elsewhere pi may well be a column, such as inflation.
    argument = _arithmetic(only_argument(call), knows_pi or name in ("sin", "cos"))
    if name in CALENDAR and not isinstance(argument, str):
        raise InputError(f"{name}() takes a column of dates or times, unlike {call.label!r}.")
    return argument if name == "I" else Call(name, (argument,))
