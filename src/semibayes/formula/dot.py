"""The `.` that stands for every other column."""

import re
from collections.abc import Iterator, Sequence

from semibayes.errors import InputError
from semibayes.formula.syntax import Node, read_sides, read_tokens


def has_dot(text: str) -> bool:
    return "." in text and any(_is_dot(node) for node in _nodes(read_sides(text)[1]))


def spelt_out(text: str, columns: Sequence[str]) -> str:
    """The text with a sum of columns for each `.`: all but those of the left side, offsets and random terms' groups."""
    left, right = read_sides(text)
    apart = [left]
    for node in _nodes(right):
        if node.kind in ("call", "bar") and any(map(_is_dot, _nodes(node))):
            raise InputError(f"In {node.label}, '.' cannot stand for all the other columns: name each one.")
        if node.kind == "bar" or (node.kind, node.value) == ("call", "offset"):
            apart += node.children[-1:]
    taken = {node.value for part in apart for node in _nodes(part) if node.kind in ("name", "quoted")}
    others = [_written(name) for name in columns if name not in taken]
    if not others:
        raise InputError("The formula's '.' stands for the other columns, but the data have none.")
    whole = " + ".join(others) if _is_dot(right) else f"({' + '.join(others)})"
    for token in reversed(read_tokens(text)):
        if token == "~":
            break
        if token == ".":
            text = text[: token.start_pos] + whole + text[token.end_pos :]
    return text


def _is_dot(node: Node) -> bool:
    return (node.kind, node.value) == ("name", ".")


def _nodes(node: Node) -> Iterator[Node]:
    yield node
    for child in node.children:
        yield from _nodes(child)


def _written(name: str) -> str:
    if not name or "`" in name:
        raise InputError(f"A formula cannot name the column {name!r}, which its '.' includes. Rename or drop it.")
    return name if re.fullmatch(r"[A-Za-z_][A-Za-z0-9_.]*", name) else f"`{name}`"
