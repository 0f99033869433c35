"""A factor's labels: their text, their order, and which of a fit's levels a new one is."""

import decimal
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from semibayes.errors import InputError, listing, warn
from semibayes.tables import dates, spelling
from semibayes.tables.cells import Conventions, typed_columns
from semibayes.tables.table import Factor

_EXACT = decimal.Context(prec=decimal.MAX_PREC)
_WHOLE = re.compile(r"\+?(-?)0*([0-9]+)(?:\.0*)?")


def label_of(value: Any) -> str:
    """One text for a value however it is stored: 1, 1.0 and "1" are the same level."""
    if isinstance(value, decimal.Decimal):
        return format(value.normalize(_EXACT), "f")
    if isinstance(value, float | np.floating) and float(value).is_integer():
        return str(int(value))
    if isinstance(value, np.datetime64 | pd.Timestamp):
        return str(pd.Timestamp(value)).removesuffix(" 00:00:00")
    return value.decode(errors="backslashreplace") if isinstance(value, bytes) else str(value)


def in_order(labels: Sequence[str]) -> list[str]:
    """By value if all are numbers."""
    ordered = sorted(labels)
    return sorted(ordered, key=float) if all(map(spelling.PLAIN_NUMBER.fullmatch, ordered)) else ordered


def warn_of_twins(name: str, levels: Sequence[str], known: Sequence[str] = ()) -> None:
    """Among the levels, or between them and those already known."""
    groups: dict[str, list[str]] = {}
    for level in (*known, *levels):
        plain = "".join(unicodedata.normalize("NFKC", level).casefold().split()).rstrip(".\0")
        groups.setdefault(plain, []).append(level)
    new = set(levels)
    if twins := [level for group in groups.values() if len(group) > 1 and group[-1] in new for level in group]:
        warn(f"Column {name!r} has levels that differ only in case, spacing or a final stop: {listing(twins)}.")


def respelled(levels: Sequence[str]) -> bool:
    """Whether reading a file could change how some of these are written, as it turns 007 into 7."""
    return any(typed not in (None, level) for level, typed in zip(levels, _as_typed(levels), strict=True))


def codes_among(name: str, column: Factor, known: Sequence[str]) -> np.ndarray:
    """Each row's position among the known levels, or -1. A label that a file's reader typed is found by its value."""
    exact = {level: code for code, level in enumerate(known)}
    codes = np.array([exact.get(level, -1) for level in column.levels], np.int32)
    used = np.bincount(column.codes, minlength=len(codes)) > 0
    if len(doubtful := np.flatnonzero(used & (codes < 0) if column.text else used)):
        labels = [column.levels[position] for position in doubtful]
        matches = _by_value(name, labels, column.text, known)
        codes[doubtful] = [-1 if match is None else exact[match] for match in matches]
    if unseen := [column.levels[position] for position in np.flatnonzero(used & (codes < 0))]:
        warn_of_twins(name, unseen, known)
    return codes[column.codes]


def _by_value(name: str, labels: list[str], text: bool, known: Sequence[str]) -> Iterator[str | None]:
    """Where both sides are text, or two levels have one value, equal values do not show that they are one level."""
    typed, by_value = _as_typed(known), defaultdict(list)
    for level, value in zip(known, typed, strict=True):
        by_value[_in_utc(value) if value else level].append(level)
    were_typed = typed == list(known)
    for label, value in zip(labels, _as_typed(labels), strict=True):
        equal = by_value.get(_in_utc(value) if value else label, [])
        if len(equal) > 1 or (equal and text and not were_typed):
            raise InputError(
                f"{name!r} has {label!r}, which may be the fit's level {listing(equal, 5)} or another. Write it as in "
                "the training data, and keep it as text, with --text or read_table's text=."
            )
        if were_typed and not value and (dates.DATE_LIKE.fullmatch(label) or spelling.NUMBER_LIKE.fullmatch(label)):
            raise InputError(
                f"{name!r} has {label!r}, whose value is not certain, where the fit has levels such as {known[0]!r}. "
                "Write it as those are, or give the date format or the decimal mark."
            )
        yield equal[0] if equal else None


def _in_utc(typed: str) -> str:
    return str(pd.Timestamp(typed).tz_convert("UTC")) if ":" in typed and dates.OFFSET.search(typed) else typed


def _as_typed(labels: Sequence[str]) -> list[str | None]:
    """The label that each would have once read as a number, a truth value or a date; None for other text."""
    typed: list[str | None] = []
    kinds: dict[re.Pattern[str], list[int]] = {dates.DATE_LIKE: [], dates.CLOCK_LIKE: [], spelling.NUMBER_LIKE: []}
    for position, label in enumerate(labels):
        if whole := _WHOLE.fullmatch(label):  # of any length, which a float would round
            typed.append(whole[1] + whole[2])
        elif spelling.PLAIN_NUMBER.fullmatch(label):
            typed.append(label_of(float(label)))
        else:
            typed.append(label.title() if label.lower() in ("true", "false") else None)
            next((some for kind, some in kinds.items() if kind.fullmatch(label)), []).append(position)
    for kind, some in kinds.items():
        cells, values = [labels[position] for position in some], None
        if kind is not spelling.NUMBER_LIKE:
            with suppress(InputError):
                values = dates.read_times(cells)
        elif cells:
            (column,) = typed_columns([""], [pa.chunked_array([cells])], Conventions())
            values = None if column.dtype.kind == "O" else column
        for position, value in zip(some, () if values is None else values, strict=False):
            typed[position] = label_of(value)
    return typed
