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
        sheets = _visible_sheets(book) if sheet is None else [_sheet_name(book.sheet_names, str(sheet))]
        grid = _only_table({name: _grid(book, name, merges=path.suffix.lower() != ".ods") for name in sheets})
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


def _grid(book: CalamineWorkbook, name: str, merges: bool) -> _Grid:
    """A cell merged down several rows, as a group's label often is, stands in each of them."""
    sheet = book.get_sheet_by_name(name, load_merged_cells=merges)
    grid: _Grid = sheet.to_python(skip_empty_area=False)
    for (top, left), (bottom, right) in sheet.merged_cell_ranges if merges else ():
        for row in grid[top + 1 : bottom + 1]:
            if left == right < len(row):
                row[left] = grid[top][left]
    return grid


def _sheet_name(names: list[str], wanted: str) -> str:
    known = {str(number): name for number, name in enumerate(names, 1)} | {name: name for name in names}
    if wanted not in known:
        raise InputError(f"It has no sheet {wanted!r}. {suggestion(wanted, names)}")
    return known[wanted]


def _visible_sheets(book: CalamineWorkbook) -> list[str]:
    wanted = (SheetVisibleEnum.Visible, SheetTypeEnum.WorkSheet)
    return [sheet.name for sheet in book.sheets_metadata if (sheet.visible, sheet.typ) == wanted]


def _only_table(grids: dict[str, _Grid]) -> _Grid:
    """Sheets of notes, which hold no number, are passed over."""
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
