"""Spreadsheets, whose cells may be numbers, dates or text."""

import datetime
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from python_calamine import CalamineError, CalamineWorkbook, PasswordError, SheetTypeEnum, SheetVisibleEnum

from semibayes.errors import InputError, listing, suggestion
from semibayes.tables import spelling
from semibayes.tables.cells import Conventions, tidy_name, typed_columns
from semibayes.tables.labels import label_of
from semibayes.tables.layout import SAMPLE_ROWS, assemble, find_header

_ODS_DURATION = re.compile(r"(-?)PT(\d+)H(\d\d)M(\d\d(?:\.\d+)?)S")
_MARCH_1900 = pd.Timestamp(1900, 3, 1)  # Excel counts a 29 February before it


@dataclass(frozen=True)
class _Sheet:
    grid: list[list[Any]]
    merges: list[tuple[tuple[int, int], tuple[int, int]]]  # the first and last (row, column) of each


def read_workbook(
    path: Path, sheet: str | int | None, header_row: int | None, conventions: Conventions
) -> pd.DataFrame:
    book = _open(path)
    sheets = _visible_sheets(book) if sheet is None else [_sheet_name(book.sheet_names, str(sheet))]
    table = _only_table({name: _sheet(book, name, merges=path.suffix.lower() != ".ods") for name in sheets})
    names, first = _header(table, header_row)
    rows = [row for row in table.grid[first:] if any(map(_text, row))]
    cells = [_without_false_dates([row[position] for row in rows]) for position in range(len(names))]
    # Cells that are stored as numbers say nothing of the decimal mark in those stored as text.
    columns = {position: _stored_numbers(column) for position, column in enumerate(cells) if _all_numbers(column)}
    others = [position for position in range(len(names)) if position not in columns]
    texts = [pa.chunked_array([list(map(_text, cells[position]))], pa.string()) for position in others]
    columns.update(zip(others, typed_columns([names[p] for p in others], texts, conventions), strict=True))
    return assemble(names, [columns[position] for position in range(len(names))])


def _open(path: Path) -> CalamineWorkbook:
    try:
        try:
            with path.open("rb") as stream:
                return CalamineWorkbook.from_filelike(stream)  # by its contents, as an .xls is often an .xlsx
        except CalamineError:
            return CalamineWorkbook.from_path(path)  # by its name, which tells why it cannot be read
    except PasswordError:
        raise InputError("It is protected by a password. Save a copy without one.") from None


def _sheet(book: CalamineWorkbook, name: str, merges: bool) -> _Sheet:
    """A cell merged down several rows, as a group's label often is, stands in each of them."""
    stored = book.get_sheet_by_name(name, load_merged_cells=merges)
    sheet = _Sheet(stored.to_python(skip_empty_area=False), stored.merged_cell_ranges if merges else [])
    for (top, left), (bottom, right) in sheet.merges:
        for row in sheet.grid[top + 1 : bottom + 1]:
            if left == right < len(row):
                row[left] = sheet.grid[top][left]
    return sheet


def _header(sheet: _Sheet, header_row: int | None) -> tuple[list[str], int]:
    """The names, and the first row of data. The header reaches as far down as any column's name is merged."""
    grid = sheet.grid
    header = find_header([list(map(_text, row)) for row in grid[: header_row or SAMPLE_ROWS]], header_row)
    names, first = list(map(_text, grid[header])), header + 1
    for (top, left), (bottom, _) in sheet.merges:
        # A merged cell with nothing below it is a note beside the table.
        if top <= header <= bottom and left < len(names) and any(_text(row[left]) for row in grid[bottom + 1 :]):
            first = max(first, bottom + 1)
    groups = {left for (top, left), (_, right) in sheet.merges if top == header and left < right}
    for row in grid[header + 1 : first]:
        names = [_text(row[p]) or name if p in groups or not name else name for p, name in enumerate(names)]
    return list(map(tidy_name, names)), first


def _sheet_name(names: list[str], wanted: str) -> str:
    known = {str(number): name for number, name in enumerate(names, 1)} | {name: name for name in names}
    if wanted not in known:
        raise InputError(f"It has no sheet {wanted!r}. {suggestion(wanted, names)}")
    return known[wanted]


def _visible_sheets(book: CalamineWorkbook) -> list[str]:
    wanted = (SheetVisibleEnum.Visible, SheetTypeEnum.WorkSheet)
    return [sheet.name for sheet in book.sheets_metadata if (sheet.visible, sheet.typ) == wanted]


def _only_table(sheets: dict[str, _Sheet]) -> _Sheet:
    """Sheets of notes, which hold no number, are passed over."""
    filled = [name for name, sheet in sheets.items() if sheet.grid]
    tables = [name for name in filled if any(map(_has_number, sheets[name].grid))] or filled
    if len(tables) > 1:
        raise InputError(f"It has several sheets of data, {listing(tables)}: choose one with --sheet or sheet=.")
    return sheets[tables[0]] if tables else _Sheet([], [])


def _has_number(row: list[Any]) -> bool:
    return any(spelling.NUMBER_LIKE.fullmatch(_text(cell)) for cell in row)


def _all_numbers(cells: list[Any]) -> bool:
    return all(type(cell) in (int, float) or cell == "" for cell in cells)


def _stored_numbers(cells: list[Any]) -> pd.Series:
    values = np.array([np.nan if cell == "" else cell for cell in cells], dtype=np.float64)
    whole = bool(np.all((values == np.round(values)) & (np.abs(values) < 2**53)))
    return pd.Series(values.astype(np.int64) if whole else values)


def _without_false_dates(cells: list[Any]) -> list[Any]:
    """Under a format such as h:mm, 24 hours or more come as a date just after Excel's day 0, in 1900 or 1904."""
    years = {cell.year for cell in cells if isinstance(cell, datetime.date)}
    if years not in ({1900}, {1904}):
        return cells
    dates = {p: pd.Timestamp(cell) for p, cell in enumerate(cells) if isinstance(cell, datetime.date)}
    if max(dates.values()) >= _MARCH_1900 and not any(isinstance(cell, datetime.time) for cell in cells):
        return cells
    cells = list(cells)
    for position, date in dates.items():
        start = "1904-01-01" if date.year == 1904 else "1899-12-31" if date < _MARCH_1900 else "1899-12-30"
        cells[position] = f"{(date - pd.Timestamp(start)).days * 24 + date.hour}:{date:%M:%S.%f}"
    return cells


def _text(cell: Any) -> str:
    if isinstance(cell, str):
        duration = _ODS_DURATION.fullmatch(cell)  # calamine leaves those of 24 hours or more as they are stored
        return duration.expand(r"\1\2:\3:\4") if duration else cell.strip()
    if isinstance(cell, datetime.timedelta):
        return str(pd.Timedelta(cell))
    text = label_of(cell)
    # A further zero keeps the number 1.234 from being read as thousands.
    return f"{text}0" if spelling.POINT_OR_THOUSANDS.fullmatch(text) else text
