"""Spreadsheets, whose cells may be numbers, dates or text."""

import datetime
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from python_calamine import CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from semibayes.errors import InputError, listing, suggestion
from semibayes.tables import spelling
from semibayes.tables.cells import Conventions, tidy_name, typed_columns
from semibayes.tables.columns import label_of
from semibayes.tables.layout import SAMPLE_ROWS, assemble, find_header

_Grid = list[list[Any]]


def read_workbook(
    path: Path, sheet: str | int | None, header_row: int | None, conventions: Conventions
) -> pd.DataFrame:
    with path.open("rb") as stream:
        book = CalamineWorkbook.from_filelike(stream)
        grid = _only_table(book) if sheet is None else _grid(book, _sheet_name(book.sheet_names, str(sheet)))
    header = find_header([list(map(_text, row)) for row in grid[: header_row or SAMPLE_ROWS]], header_row)
    names = [tidy_name(_text(cell)) for cell in grid[header]]
    rows = [row for row in grid[header + 1 :] if any(map(_text, row))]
    cells = [[row[position] for row in rows] for position in range(len(names))]
    # Cells that are stored as numbers say nothing of the decimal mark in those stored as text.
    columns = {position: _stored_numbers(column) for position, column in enumerate(cells) if _all_numbers(column)}
    texts = {
        p: pa.chunked_array([list(map(_text, cells[p]))], pa.string()) for p in range(len(cells)) if p not in columns
    }
    columns.update(zip(texts, typed_columns(list(texts.values()), conventions), strict=True))
    return assemble(names, [columns[position] for position in range(len(names))])


def _grid(book: CalamineWorkbook, name: str) -> _Grid:
    return book.get_sheet_by_name(name).to_python(skip_empty_area=False)


def _sheet_name(names: list[str], wanted: str) -> str:
    known = {str(number): name for number, name in enumerate(names, 1)} | {name: name for name in names}
    if wanted not in known:
        raise InputError(f"It has no sheet {wanted!r}. {suggestion(wanted, names)}")
    return known[wanted]


def _only_table(book: CalamineWorkbook) -> _Grid:
    """Hidden sheets and sheets of notes are passed over."""
    grids = {
        sheet.name: _grid(book, sheet.name)
        for sheet in book.sheets_metadata
        if sheet.visible == SheetVisibleEnum.Visible and sheet.typ == SheetTypeEnum.WorkSheet
    }
    filled = [name for name, grid in grids.items() if grid]
    tables = [name for name in filled if any(map(_has_number, grids[name]))] or filled
    if len(tables) > 1:
        raise InputError(f"It has several sheets of data, {listing(tables)}: choose one with --sheet or sheet=.")
    return grids[tables[0]] if tables else []


def _has_number(row: list[Any]) -> bool:
    return any(spelling.NUMBER_LIKE.fullmatch(_text(cell)) for cell in row)


def _all_numbers(cells: list[Any]) -> bool:
    return all(type(cell) in (int, float) or cell == "" for cell in cells)


def _stored_numbers(cells: list[Any]) -> pd.Series:
    values = np.array([np.nan if cell == "" else cell for cell in cells], dtype=np.float64)
    whole = bool(np.all((values == np.round(values)) & (np.abs(values) < 2**53)))
    return pd.Series(values.astype(np.int64) if whole else values)


def _text(cell: Any) -> str:
    if isinstance(cell, str):
        return cell.strip()
    if isinstance(cell, datetime.timedelta):
        cell = cell / datetime.timedelta(days=1)
    if isinstance(cell, datetime.time):
        return cell.isoformat("seconds")
    text = label_of(cell)
    # A further zero keeps the number 1.234 from being read as thousands.
    return f"{text}0" if spelling.POINT_OR_THOUSANDS.fullmatch(text) else text
