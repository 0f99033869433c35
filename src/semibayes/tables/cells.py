"""Columns of text cells, typed. A doubtful column stays text, and is refused only if a formula uses it."""

import unicodedata
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from semibayes.errors import InputError
from semibayes.tables import dates, spelling

_GLANCE = 200  # cells tried first, so that a pattern which fails costs next to nothing
_MARKS = {".", ","}


@dataclass(frozen=True)
class Conventions:
    """How the user says that a file is written."""

    decimal: str | None = None
    date_format: str | None = None
    missing: Collection[str] = ()
    not_missing: Collection[str] = ()
    last_year: int | None = None
    text: Collection[str] = ()  # the names of columns to leave as they are written


@dataclass(frozen=True)
class _Numerals:
    """A column's cells without their units, and the decimal marks under which all of them are numbers."""

    cells: pa.ChunkedArray
    marks: set[str]
    percent: bool = False
    floats: pa.ChunkedArray | None = None  # where the cells are numbers just as they stand


def typed_columns(
    names: Sequence[str], columns: list[pa.ChunkedArray], conventions: Conventions, separator: str = ""
) -> list[pd.Series]:
    """The columns of one file together, as they share a decimal mark. Cells come with their ends trimmed."""
    labels = [_blanked(column, (*spelling.MISSING, *conventions.missing), conventions) for column in columns]
    values = [_blanked(column, spelling.MISSING_AMONG_VALUES, conventions) for column in labels]
    numerals = [_numerals(column) for column in values]
    shown = {mark for column in numerals if len(column.marks) == 1 for mark in column.marks}
    if conventions.decimal or (separator == "," and "." in shown):
        shown = {conventions.decimal or "."}
    typed = []
    for name, text, cells, digits in zip(names, labels, values, numerals, strict=True):
        column = None
        if name not in conventions.text and (cells.null_count < len(cells) or text.null_count == len(text)):
            column = _times(cells, conventions.date_format, conventions.last_year) if conventions.date_format else None
            if column is None:
                column = _numbers(digits, shown, separator) if digits.marks else _truths_or_times(cells, conventions)
        typed.append(text.to_pandas() if column is None else column)
    return typed


def tidy_name(cell: str) -> str:
    return unicodedata.normalize("NFC", cell.strip())


def _blanked(cells: pa.ChunkedArray, words: Collection[str], conventions: Conventions) -> pa.ChunkedArray:
    blank = pc.is_in(cells, pa.array(["", *(word for word in words if word not in conventions.not_missing)]))
    return pc.if_else(blank, None, cells) if pc.any(blank).as_py() else cells


def _all_match(cells: pa.ChunkedArray, pattern: str) -> bool:
    parts = (cells[:_GLANCE], cells)
    return all(pc.all(pc.match_substring_regex(part, f"^(?:{pattern})$"), min_count=0).as_py() for part in parts)


def contains(cells: pa.ChunkedArray, text: str) -> bool:
    # A search of the bytes is many times quicker than one of each cell, but they may include cells that were cut off.
    stored = (chunk.buffers()[2] for chunk in cells.chunks)
    if not any(buffer is not None and text.encode() in buffer.to_pybytes() for buffer in stored):
        return False
    return any(pc.any(pc.match_substring(part, text)).as_py() for part in (cells[:_GLANCE], cells))


def _numerals(cells: pa.ChunkedArray) -> _Numerals:
    first = cells[pc.index(cells.is_valid(), True).as_py()].as_py() if cells.null_count < len(cells) else "0"
    if not spelling.NUMBER_LIKE.fullmatch(first) and "inf" not in first.lower():
        return _Numerals(cells, set())
    with suppress(pa.ArrowInvalid):  # the usual case, at a fraction of a pattern's cost
        cells[:_GLANCE].cast(pa.float64())
        floats = cells.cast(pa.float64())
        either = _all_match(cells, spelling.number_pattern(",")) if contains(cells, ".") else True
        return _Numerals(cells, _MARKS if either else {"."}, floats=floats)
    unit = next((sign for sign in f"%{spelling.CURRENCIES}" if sign in first), None)
    if unit and _all_match(cells, f"[^{unit}]*[{unit}][^{unit}]*"):
        cells = pc.utf8_trim_whitespace(pc.replace_substring(cells, unit, ""))
    if not pc.all(pc.string_is_ascii(cells), min_count=0).as_py():
        cells = pc.replace_substring(cells, "−", "-")
    return _Numerals(cells, {mark for mark in _MARKS if _all_match(cells, spelling.number_pattern(mark))}, unit == "%")


def _numbers(column: _Numerals, shown: set[str], separator: str) -> pd.Series | None:
    """`shown` holds the decimal marks that the file's columns prove, which settle cells such as 1,234."""
    cells, marks = column.cells, column.marks & (shown or _MARKS)
    if len(marks) == 2:
        if contains(cells, ",") or (contains(cells, ".") and (separator == ";" or shown)):
            return None
        marks = {"."}
    if not marks:
        return None
    if marks == {"."} and column.floats is not None and contains(cells, "."):
        return column.floats.to_pandas()
    if marks == {","}:
        cells = pc.replace_substring(pc.replace_substring(cells, ".", ""), ",", ".")
    if not _all_match(cells, "[0-9.eE-]*"):
        cells = pc.replace_substring_regex(cells, f"^[+]|[,{spelling.GROUPING}]", "")
    if column.percent:
        return cells.cast(pa.float64()).to_pandas() / 100
    if not _all_match(cells, "-?[0-9]+") or (cells.null_count and _all_match(cells, "-?[0-9]{1,15}")):
        return cells.cast(pa.float64()).to_pandas()
    # Long identifiers would run together as floats.
    if not _all_match(cells, "-?[0-9]{1,18}"):
        return None
    return cells.cast(pa.int64()).to_pandas(
        types_mapper={pa.int64(): pd.Int64Dtype()}.get if cells.null_count else None
    )


def _truths_or_times(cells: pa.ChunkedArray, conventions: Conventions) -> pd.Series | None:
    if _all_match(cells, "(?i:true|false)"):
        truths = pc.equal(pc.utf8_lower(cells), "true").to_pandas()
        return truths.astype("boolean") if cells.null_count else truths
    with suppress(InputError):  # it is raised again if a formula uses the column
        return _times(cells, None, conventions.last_year) if _all_match(cells, ".*[0-9].*") else None
    return None


def _times(cells: pa.ChunkedArray, date_format: str | None, last_year: int | None) -> pd.Series | None:
    distinct = pc.unique(cells).drop_null()
    if not (labels := distinct.to_pylist()):
        return None
    times = dates.in_format(labels, date_format, last_year) if date_format else dates.read_times(labels, last_year)
    if times is None:
        return None
    if times.dtype == object:  # only text keeps offsets that vary
        times = pd.Index([str(time) for time in times])
    return pd.Series(times.array.take(pc.index_in(cells, distinct).fill_null(-1).to_numpy(), allow_fill=True))
