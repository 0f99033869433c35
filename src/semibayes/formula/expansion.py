"""The algebra of terms: sums, removals, interactions and crossings, expanded as R does."""

from collections import Counter
from dataclasses import replace
from functools import lru_cache

from semibayes.errors import InputError
from semibayes.formula import special
from semibayes.formula.syntax import Node, read_sides
from semibayes.formula.terms import Formula, Linear, Local, RandomIntercept, Smooth, Variable, columns_of
from semibayes.formula.variables import numeric_variable, only_argument, variable

MAX_TERMS = 2000

_Term = Linear | Smooth | Local | RandomIntercept | Variable  # a bare Variable is an offset
_Terms = dict[object, _Term]  # keyed so that a:b and b:a are one term


def parse(text: str) -> Formula:
    """The terms of a formula such as `log(y) ~ a * b + s(u, by=z)`."""
    if not isinstance(text, str):
        raise InputError(f"The formula must be text such as 'y ~ x + s(z)', not a {type(text).__name__}.")
    return _parse(text)


@lru_cache(maxsize=64)
def _parse(text: str) -> Formula:
    left, right = read_sides(text)
    censored = left.kind == "call" and left.value == "Surv"
    response, event = special.survival(left) if censored else (numeric_variable(left, "The response"), None)
    found, intercept = _sum(right)
    terms = found.values()
    formula = Formula(
        text=text.strip(),
        response=response,
        event=event,
        intercept=intercept is not False,
        linear=tuple(sorted((t for t in terms if isinstance(t, Linear)), key=lambda term: len(term.variables))),
        smooths=tuple(t for t in terms if isinstance(t, Smooth)),
        locals=tuple(t for t in terms if isinstance(t, Local)),
        random=tuple(t for t in terms if isinstance(t, RandomIntercept)),
        offsets=tuple(t for t in terms if isinstance(t, Variable)),
    )
    _check_names([term.name for term in terms if not isinstance(term, Variable)], formula.intercept)
    _check_sides(formula)
    return _with_groups_apart(formula)


def _with_groups_apart(formula: Formula) -> Formula:
    """In `year + (1 | year)` the column is a number in one term and a factor in the other, so it needs two labels."""
    plain = {variable.label for variable in formula.predictors if not variable.as_factor}
    random = [
        replace(term, group=replace(term.group, label=f"factor({term.group.label})"))
        if term.group.label in plain
        else term
        for term in formula.random
    ]
    return replace(formula, random=tuple(random))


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


def _sum(node: Node) -> tuple[_Terms, bool | None]:
    """The terms, and the last word on the intercept if there is one."""
    terms: _Terms = {}
    intercept = None
    parts = zip(("+", *node.operators), node.children, strict=True) if node.kind == "sum" else [("+", node)]
    for sign, part in parts:
        adding = sign == "+"
        while part.kind == "sign":
            adding, part = adding == (part.value == "+"), part.children[0]
        if part.kind == "number" and part.value in ("0", "1"):
            intercept = adding == (part.value == "1")
            continue
        found, inner = _sum(part.children[0]) if part.kind == "brackets" else (_expand(part), None)
        if inner is not None:
            intercept = adding == inner
        if adding:
            _add(terms, found)
        elif found.keys() & terms.keys():
            terms = {key: term for key, term in terms.items() if key not in found}
        elif found:
            raise InputError(
                f"'- {part.label}' removes a term that does not come before it. For a difference, write I(a - b)."
            )
    return terms, intercept


def _add(terms: _Terms, more: _Terms) -> None:
    for key, term in more.items():
        terms.setdefault(key, term)
    _check_count(len(terms))


def _check_count(count: int) -> None:
    if count > MAX_TERMS:
        raise InputError(f"The formula expands to too many terms; the limit is {MAX_TERMS:,}.")


def _expand(node: Node) -> _Terms:
    if node.kind == "power":
        return _power(node)
    if node.kind not in ("product", "interaction"):
        term = _single(node)
        return {frozenset(term.variables) if isinstance(term, Linear) else term: term}
    if "/" in node.operators:
        raise InputError(f"For the ratio {node.label}, write I({node.label}). For b nested in a, write a + a:b.")
    terms = _operand(node.children[0])
    for child in node.children[1:]:
        other = _operand(child)
        products = _products(terms, other, node)
        if node.kind == "product":
            _add(terms, other)
            _add(terms, products)
        else:
            terms = products
    return terms


def _power(node: Node) -> _Terms:
    """`(a + b + c)^2`: the terms and their interactions up to that order."""
    base, exponent = node.children
    factors = _operand(base)
    if len(factors) < 2:
        raise InputError(f"For the power {node.label}, write I({node.label}).")
    if exponent.kind != "number" or exponent.value not in list("123456789"):
        raise InputError(f"In {node.label}, the order of the interactions must be a whole number from 1 to 9.")
    terms = dict(factors)
    for _ in range(int(exponent.value) - 1):
        _add(terms, _products(terms, factors, node))
    return terms


def _operand(node: Node) -> _Terms:
    terms, intercept = _sum(node)
    if intercept is not None:
        raise InputError(f"A number cannot be part of an interaction, as {node.label!r} is. Put arithmetic inside I().")
    return terms


def _products(left: _Terms, right: _Terms, node: Node) -> _Terms:
    products: _Terms = {}
    _check_count(len(left) * len(right) // 4)  # before the work, and allowing for repeats
    for first in left.values():
        for second in right.values():
            if not (isinstance(first, Linear) and isinstance(second, Linear)):
                raise InputError(
                    f"In {node.label}, only linear terms can interact. For a varying curve, write s(u, by=z)."
                )
            variables = tuple(dict.fromkeys(first.variables + second.variables))
            products.setdefault(frozenset(variables), Linear(variables))
    _check_count(len(products))
    return products


def _single(node: Node) -> _Term:
    match node.kind, node.value:
        case "bar", _:
            return special.random_intercept(node)
        case "call", "s":
            return special.curve(node)
        case "call", "te":
            return special.surface(node)
        case "call", "local":
            return special.local(node)
        case "call", "offset":
            return replace(numeric_variable(only_argument(node), "An offset"), label=node.label)
    return Linear((variable(node),))
