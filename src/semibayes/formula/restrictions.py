"""Linear restrictions such as "x1 + 2*x2 = 3", read by matching the coefficients' names and never evaluated."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from semibayes.errors import InputError, suggestion

_NUMBER = r"(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?"
_SIGNS = r"==|[-+*/=,;]"
_EXAMPLE = 'Write it as "x1 + 2*x2 = 3", with a comma between several.'

Token = float | int | str  # a number, a coefficient's position, or a sign


@dataclass(frozen=True)
class Restrictions:
    """`rows @ beta = values`, with independent rows."""

    text: str
    rows: np.ndarray
    values: np.ndarray


def parse_restrictions(given: str | Sequence[str], names: Sequence[str]) -> Restrictions:
    """One string or several. Each holds equations, which may be chained: "x1 = x2 = 0, x3 = 1"."""
    texts = [given] if isinstance(given, str) else given
    if not isinstance(texts, list | tuple) or not texts or not all(isinstance(text, str) for text in texts):
        raise InputError(f"restrict must be an equation, or a list of them, not {given!r}. {_EXAMPLE}")
    text = ", ".join(texts)
    equations: list[np.ndarray] = []
    for chain in _split(list(_tokens(text, names)), {",", ";"}):
        sides = [_side(tokens, len(names), text) for tokens in _split(chain, {"=", "=="})]
        if len(sides) < 2:
            raise InputError(f"The restriction {text!r} needs an equals sign. {_EXAMPLE}")
        equations += [left - right for left, right in pairwise(sides)]
    rows, values = np.array(equations)[:, :-1], -np.array(equations)[:, -1]
    if not np.isfinite(equations).all():
        raise InputError(f"The restriction {text!r} holds a number that is not finite.")
    lengths = np.abs(rows).max(axis=1, initial=0, keepdims=True)
    if not lengths.all():
        raise InputError(f"An equation in {text!r} restricts no coefficient.")
    if np.linalg.matrix_rank(rows / lengths) < len(rows):
        raise InputError(f"The restrictions {text!r} repeat or contradict one another.")
    return Restrictions(text, rows, values)


def _tokens(text: str, names: Sequence[str]) -> Iterator[Token]:
    # A name may hold signs and spaces, as `blood[A+]` and `log(x + 1)` do, so the longest one that fits is taken.
    spellings = sorted({*names, *(name.replace(" ", "") for name in names)}, key=len, reverse=True)
    positions = {name.replace(" ", ""): index for index, name in enumerate(names)}
    positions |= {name: index for index, name in enumerate(names)}
    known = "|".join(map(re.escape, spellings)) or "(?!)"
    pattern = re.compile(
        rf"\s*(?:(?!{_NUMBER}\s*(?:{_SIGNS}|$))`?(?P<name>{known})`?(?![\w.\[(:])"
        rf"|(?P<number>{_NUMBER})|(?P<sign>{_SIGNS})|(?P<other>[^-+*/=,;]+))"
    )
    # Backticks may quote a part of a name, as in `birth weight`:x. Only those around a number need to stay.
    for match in pattern.finditer(re.sub(rf"(`{_NUMBER}`)|`", r"\1", text).strip()):
        if match["name"]:
            yield positions[match["name"]]
        elif match["other"]:
            raise _unknown(match["other"].strip(), text, names)
        else:
            yield match["sign"] or float(match["number"])


def _unknown(word: str, text: str, names: Sequence[str]) -> InputError:
    if word == "Intercept":
        return InputError("The intercept cannot be restricted. To remove it, start the formula's right side with 0 +.")
    if re.search("[<>]", word) or word.startswith("("):
        return InputError(f"The restriction {text!r} must be an equality with no brackets. {_EXAMPLE}")
    return InputError(f"The restriction names {word!r}, which is not a linear coefficient. {suggestion(word, names)}")


def _split(tokens: list[Token], separators: set[str]) -> list[list[Token]]:
    pieces: list[list[Token]] = [[]]
    for token in tokens:
        if token in separators:
            pieces.append([])
        else:
            pieces[-1].append(token)
    return pieces


def _side(tokens: list[Token], size: int, text: str) -> np.ndarray:
    """Each coefficient's multiplier, and then the constant."""
    shape = "".join(token if isinstance(token, str) else "n" if isinstance(token, float) else "x" for token in tokens)
    product = r"(?:n(?:[*/]n)*(?:\*?x(?:[*/]n)*)?|x(?:[*/]n)*)"
    if not re.fullmatch(rf"[+-]?{product}(?:[+-]{{1,2}}{product})*", shape):
        raise InputError(f"The restriction {text!r} is not a linear equation in the coefficients. {_EXAMPLE}")
    side = np.zeros(size + 1)
    for match in re.finditer(rf"[+-]*{product}", shape):
        multiplier, position = (-1.0) ** match[0].count("-"), size
        for before, token in pairwise(["", *tokens[match.start() : match.end()]]):
            if isinstance(token, int):
                position = token
            elif before == "/" and token == 0:
                raise InputError(f"The restriction {text!r} divides by zero.")
            elif isinstance(token, float):
                multiplier = multiplier / token if before == "/" else multiplier * token
        side[position] += multiplier
    return side
