"""The algebra of terms: sums, removals, interactions and crossings, expanded as R does."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from typing import Any

from semibayes.errors import InputError
from semibayes.formula.expressions import Variable
from semibayes.formula.syntax import Node
from semibayes.formula.variables import numeric_variable, only_argument, variable

MAX_TERMS = 2000

Reader = Callable[[Node], Hashable | None]  # makes a term of a call or a bar that it knows
_Terms = dict[object, Any]  # keyed so that a:b and b:a are one term


@dataclass(frozen=True)
class Product:
    """One variable, or the interaction of several."""

    variables: tuple[Variable, ...]


def expand(node: Node, read: Reader) -> tuple[list[Any], bool]:
    """A right side's terms, and whether it has an intercept. Each is a Product, an offset's Variable, or `read`'s."""
    terms, intercept = _sum(node, read)
    return list(terms.values()), intercept is not False


def _sum(node: Node, read: Reader) -> tuple[_Terms, bool | None]:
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
        found, inner = _sum(part.children[0], read) if part.kind == "brackets" else (_expand(part, read), None)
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


def _expand(node: Node, read: Reader) -> _Terms:
    if node.kind == "power":
        return _power(node, read)
    if node.kind not in ("product", "interaction"):
        term = _single(node, read)
        return {frozenset(term.variables) if isinstance(term, Product) else term: term}
    if "/" in node.operators:
        raise InputError(f"For the ratio {node.label}, write I({node.label}). For b nested in a, write a + a:b.")
    terms = _operand(node.children[0], read)
    for child in node.children[1:]:
        other = _operand(child, read)
        products = _products(terms, other, node)
        if node.kind == "product":
            _add(terms, other)
            _add(terms, products)
        else:
            terms = products
    return terms


def _power(node: Node, read: Reader) -> _Terms:
    """`(a + b + c)^2`: the terms and their interactions up to that order."""
    base, exponent = node.children
    factors = _operand(base, read)
    if len(factors) < 2:
        raise InputError(f"For the power {node.label}, write I({node.label}).")
    if exponent.kind != "number" or exponent.value not in list("123456789"):
        raise InputError(f"In {node.label}, the order of the interactions must be a whole number from 1 to 9.")
    terms = dict(factors)
    for _ in range(int(exponent.value) - 1):
        _add(terms, _products(terms, factors, node))
    return terms


def _operand(node: Node, read: Reader) -> _Terms:
    terms, intercept = _sum(node, read)
    if intercept is not None:
        raise InputError(f"A number cannot be part of an interaction, as {node.label!r} is. Put arithmetic inside I().")
    return terms


def _products(left: _Terms, right: _Terms, node: Node) -> _Terms:
    products: _Terms = {}
    _check_count(len(left) * len(right) // 4)  # before the work, and allowing for repeats
    for first in left.values():
        for second in right.values():
            if not (isinstance(first, Product) and isinstance(second, Product)):
                raise InputError(
                    f"In {node.label}, only linear terms can interact. For a varying curve, write s(u, by=z)."
                )
            variables = tuple(dict.fromkeys(first.variables + second.variables))
            products.setdefault(frozenset(variables), Product(variables))
    _check_count(len(products))
    return products


def _single(node: Node, read: Reader) -> Hashable:
    if (node.kind, node.value) == ("call", "offset"):
        return replace(numeric_variable(only_argument(node), "An offset"), label=node.label)
    return read(node) or Product((variable(node),))
