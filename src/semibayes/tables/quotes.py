"""A stray quote joins every line up to the next quote into one cell, and the file is still well formed."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from semibayes.errors import InputError
from semibayes.tables import spelling
from semibayes.tables.cells import contains
from semibayes.tables.dates import DATE_LIKE

_BLANKS = {*spelling.MISSING, *spelling.MISSING_AMONG_VALUES}


def refuse_swallowed_rows(
    sample: Sequence[Sequence[str]], header: int, columns: list[pa.ChunkedArray], separator: str
) -> None:
    """A cell may span lines, unless two lines of its row would each pass for a whole row."""
    spanning: set[int] = set()
    for column in columns:
        if contains(column, "\n"):
            spanning.update(np.flatnonzero(pc.match_substring(column, "\n").to_numpy()).tolist())
    records = [*sample[: header + 1], *([column[row].as_py() for column in columns] for row in sorted(spanning))]
    width = max(position for position, name in enumerate(sample[header], 1) if name)
    whole = [row for row in sample[header + 1 :] if len(row) >= width]
    numeric = [p for p in range(width) if 2 * sum(_is_value(row[p]) for row in whole) > len(whole)]
    for record in records:
        lines = separator.join(record).split("\n")
        if sum(_is_row(line.split(separator), width, numeric) for line in lines) > 1:
            raise InputError(
                f"A quote in the row that starts {lines[0][:60]!r} joins {len(lines):,} lines that look like rows. "
                "Remove it or close it. If they really are one cell, save the table as a workbook or as Parquet."
            )


def _is_row(cells: list[str], width: int, numeric: list[int]) -> bool:
    """`numeric` are the positions of the columns that hold numbers or dates."""
    if len(cells) < width:
        return False
    filled = [cell for position in numeric if (cell := cells[position].strip())]
    return bool(filled or not numeric) and all(_is_value(cell) or cell in _BLANKS for cell in filled)


def _is_value(cell: str) -> bool:
    return bool(spelling.NUMBER_LIKE.fullmatch(cell) or DATE_LIKE.fullmatch(cell))
