"""A formula's text as a tree, with R's precedence. What the operators mean is settled later."""

from functools import cache
from typing import Any, NamedTuple, cast

from lark import Lark, Token, Transformer, UnexpectedInput

from semibayes.errors import InputError

MAX_LENGTH = 50_000
MAX_DEPTH = 50

# Chains of one precedence stay flat, so that a long sum is not a deep tree.
_GRAMMAR = r"""
formula: sum "~" sum
equations: equation (("," | ";") equation)*
equation: sum (("=" | "==") sum)*
?sum: product ((PLUS | MINUS) product)*
?product: interaction (TIMES interaction)*
?interaction: signed (COLON signed)*
?signed: power | (PLUS | MINUS) signed -> sign
?power: atom (POWER signed)?
?atom: NAME -> name
    | QUOTED -> quoted
    | NUMBER -> number
    | STRING -> string
    | NAME "(" _arguments? ")" -> call
    | "(" _arguments ")" -> brackets
    | "[" _arguments "]" -> brackets
    | "(" sum "|" sum ")" -> bar
_arguments: argument ("," argument)*
?argument: sum | NAME "=" sum -> setting

PLUS: "+"
MINUS: "-"
COLON: ":"
TIMES: /\*(?!\*)|\//
POWER: /\^|\*\*/
NAME: /(?:[A-Za-z_]|\.(?![0-9])|[^\x00-\x7f\s])(?:[\w.]|[^\x00-\x7f\s])*/
QUOTED: /`[^`]+`/
NUMBER: /(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?/
STRING: /"[^"]*"|'[^']*'/
%ignore /\s+/
"""
_SPELLINGS = {"+": " + ", "-": " - ", "*": " * "}


class Node(NamedTuple):
    """`kind` is the grammar's rule, and `value` its name, number or sign. A chain has `operators` between children."""

    kind: str
    label: str
    value: str = ""
    children: tuple["Node", ...] = ()
    operators: tuple[str, ...] = ()
    depth: int = 0


def read_sides(text: str) -> tuple[Node, Node]:
    """The trees on the left and the right of `~`."""
    if len(text) > MAX_LENGTH:
        raise InputError(f"The formula has {len(text):,} characters; the limit is {MAX_LENGTH:,}.")
    if "~" not in text or text.lstrip().startswith("~"):
        raise InputError("A formula needs a response, then '~', then the terms, as in 'y ~ x + s(z)'.")
    try:
        return cast(tuple[Node, Node], _parser("formula").parse(text))
    except UnexpectedInput as error:
        raise InputError(_describe(error, text)) from None


def read_tokens(text: str) -> list[Token]:
    """Of a text that `read_sides` accepts."""
    return list(_parser("formula").lex(text))


def read_equations(text: str) -> list[list[Node]] | None:
    """The sides of each equation in `a = b = c, d = e`, or None if the text is not such a list."""
    try:
        return cast(list[list[Node]], _parser("equations").parse(text))
    except UnexpectedInput:
        return None


def _describe(error: UnexpectedInput, text: str) -> str:
    token = getattr(error, "token", None)
    if token is not None and token.type == "$END":
        cause = "a bracket is not closed" if text.count("(") > text.count(")") else "a term is missing"
        return f"The formula ends too soon, after {text.rstrip()[-30:]!r}: {cause}."
    position = error.pos_in_stream or 0
    if text[position] in "<>=!":
        advice = "Formulas have no comparisons: make a column that holds the result."
    elif text[position] in "`'\"":
        advice = "Close each quote, and put a column's name in backticks, as in `birth weight`."
    else:
        advice = "Join terms with '+', and put a name with spaces or signs in backticks, as in `birth weight`."
    return f"The formula cannot be read from character {position + 1}, at {text[position : position + 30]!r}. {advice}"


def _branch(kind: str, label: str, children: list[Node], value: str = "", operators: tuple[str, ...] = ()) -> Node:
    depth = 1 + max((child.depth for child in children), default=0)
    if depth > MAX_DEPTH:
        raise InputError(f"The formula is nested too deeply; the limit is {MAX_DEPTH} levels.")
    return Node(kind, label, value, tuple(children), operators, depth)


def _chain(kind: str, parts: list[Any]) -> Node:
    children = parts[::2]
    operators = tuple("^" if token == "**" else str(token) for token in parts[1::2])
    rest = (_SPELLINGS.get(sign, sign) + child.label for sign, child in zip(operators, children[1:], strict=True))
    return _branch(kind, children[0].label + "".join(rest), children, operators=operators)


def _joined(nodes: list[Node]) -> str:
    return ", ".join(node.label for node in nodes)


class _Builder(Transformer):
    """Called as each rule is reduced, so that no recursion comes before the limit on depth."""

    def formula(self, sides: list[Node]) -> tuple[Node, ...]:
        return tuple(sides)

    equations = equation = list

    def sum(self, parts: list[Any]) -> Node:
        return _chain("sum", parts)

    def product(self, parts: list[Any]) -> Node:
        return _chain("product", parts)

    def interaction(self, parts: list[Any]) -> Node:
        return _chain("interaction", parts)

    def power(self, parts: list[Any]) -> Node:
        return _chain("power", parts)

    def sign(self, parts: list[Any]) -> Node:
        return _branch("sign", f"{parts[0]}{parts[1].label}", parts[1:], str(parts[0]))

    def name(self, tokens: list[Token]) -> Node:
        return Node("name", str(tokens[0]), str(tokens[0]))

    def quoted(self, tokens: list[Token]) -> Node:
        return Node("quoted", tokens[0][1:-1], tokens[0][1:-1])

    def number(self, tokens: list[Token]) -> Node:
        return Node("number", str(tokens[0]), str(tokens[0]))

    def string(self, tokens: list[Token]) -> Node:
        return Node("string", str(tokens[0]), tokens[0][1:-1])

    def call(self, parts: list[Any]) -> Node:
        return _branch("call", f"{parts[0]}({_joined(parts[1:])})", parts[1:], str(parts[0]))

    def brackets(self, nodes: list[Node]) -> Node:
        return _branch("brackets" if len(nodes) == 1 else "tuple", f"({_joined(nodes)})", nodes)

    def bar(self, nodes: list[Node]) -> Node:
        return _branch("bar", f"({nodes[0].label} | {nodes[1].label})", nodes)

    def setting(self, parts: list[Any]) -> Node:
        return _branch("setting", f"{parts[0]}={parts[1].label}", parts[1:], str(parts[0]))


@cache
def _parser(start: str) -> Lark:
    return Lark(_GRAMMAR, start=start, parser="lalr", lexer="basic", transformer=_Builder())
