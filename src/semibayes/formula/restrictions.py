"""Linear restrictions such as "x1 + 2*x2 = 3", read by the formulas' grammar and never run as Python."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from semibayes.errors import InputError, suggestion
from semibayes.formula.syntax import Node, read_equations

_NUMBER = r"(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?"
_SIGN = r"[-+*/=,;()]"
_EXAMPLE = 'Write it as "x1 + 2*x2 = 3", with a comma between several.'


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
    if (chains := read_equations(_quoted(text, names))) is None:
        raise _not_linear(text)
    for chain in chains:
        if len(chain) < 2:
            raise InputError(f"The restriction {text!r} needs an equals sign. {_EXAMPLE}")
        with np.errstate(all="ignore"):
            equations += list(-np.diff([_linear_form(side, len(names), text) for side in chain], axis=0))
    rows, values = np.array(equations)[:, :-1], -np.array(equations)[:, -1]
    if not np.isfinite(equations).all():
        raise InputError(f"The restriction {text!r} holds a number that is not finite.")
    lengths = np.abs(rows).max(axis=1, initial=0, keepdims=True)
    if not lengths.all():
        raise InputError(f"An equation in {text!r} restricts no coefficient.")
    if np.linalg.matrix_rank(rows / lengths) < len(rows):
        raise InputError(f"The restrictions {text!r} repeat or contradict one another.")
    return Restrictions(text, rows, values)


def _quoted(text: str, names: Sequence[str]) -> str:
    """With each coefficient written as its position in backticks, since a name may hold signs, as `blood[A+]` does."""
    positions = {name.replace(" ", ""): index for index, name in enumerate(names)}
    positions |= {name: index for index, name in enumerate(names)}
    known = "|".join(map(re.escape, sorted(positions, key=len, reverse=True))) or "(?!)"  # the longest that fits
    pattern = (
        rf"\s*(?:(?!{_NUMBER}\s*(?:{_SIGN}|$))`?(?P<name>{known})`?(?![\w.\[(:])"
        rf"|{_NUMBER}|{_SIGN}|(?P<other>[^-+*/=,;]+))"
    )

    def spelt(match: re.Match) -> str:
        if match["other"]:
            raise _unknown(match["other"].strip(), text, names)
        return f"`{positions[match['name']]}`" if match["name"] else match[0]

    # Backticks may quote a part of a name, as in `birth weight`:x. Only those around a number need to stay.
    quoted = re.sub(pattern, spelt, re.sub(rf"(`{_NUMBER}`)|`", r"\1", text).strip())
    return re.sub(r"(?<=[\d.])(?=`\d+`)", "*", quoted)  # 2x is 2*x


def _unknown(word: str, text: str, names: Sequence[str]) -> InputError:
    if word == "Intercept":
        return InputError("The intercept cannot be restricted. To remove it, start the formula's right side with 0 +.")
    if re.search("[<>]", word):
        return InputError(f"The restriction {text!r} must be an equality. {_EXAMPLE}")
    return InputError(f"The restriction names {word!r}, which is not a linear coefficient. {suggestion(word, names)}")


def _not_linear(text: str) -> InputError:
    return InputError(f"The restriction {text!r} is not a linear equation in the coefficients. {_EXAMPLE}")


def _linear_form(node: Node, size: int, text: str) -> np.ndarray:
    """Each coefficient's multiplier, and then the constant."""
    if node.kind in ("quoted", "number"):
        form = np.zeros(size + 1)
        form[int(node.value) if node.kind == "quoted" else size] = 1 if node.kind == "quoted" else float(node.value)
        return form
    if node.kind not in ("sum", "product", "sign", "brackets"):
        raise _not_linear(text)
    form, *others = (_linear_form(child, size, text) for child in node.children)
    for sign, other in zip(node.operators, others, strict=True):
        if sign in "+-":
            form = form + other if sign == "+" else form - other
        elif other[:size].any():
            if sign == "/" or form[:size].any():
                raise _not_linear(text)
            form = form[size] * other
        elif sign == "/" and not other[size]:
            raise InputError(f"The restriction {text!r} divides by zero.")
        else:
            form = form * other[size] if sign == "*" else form / other[size]
    return -form if node.value == "-" else form
