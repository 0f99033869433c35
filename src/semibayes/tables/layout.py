"""Where the table lies in a grid of cells: its header, and the rows and columns that hold something."""

from collections import Counter
from collections.abc import Sequence
from itertools import takewhile

import pandas as pd

from semibayes.errors import InputError, warn
from semibayes.tables import spelling

SAMPLE_ROWS = 100
_TOTALS = ("total", "totals", "grand total", "sum", "合计", "总计")


def find_header(rows: Sequence[Sequence[str]], header_row: int | None) -> int:
    """The position of the first row that names the table's columns, of which one may lack a name."""
    filled = [{position for position, cell in enumerate(row) if cell} for row in rows]
    if header_row is not None:
        if header_row > len(rows) or not filled[header_row - 1]:
            raise InputError(f"Row {header_row} is empty, so it cannot be the header.")
        return header_row - 1
    used = [position for position, cells in enumerate(filled) if cells]
    if not used:
        raise InputError("There is no table in it: it is empty.")
    lower = used[len(used) // 2 :]  # clear of any title
    counts = Counter(column for position in lower for column in filled[position])
    usual = {column for column, count in counts.items() if 10 * count >= len(lower)} or set(counts)
    wide = [p for p in used if len(usual - filled[p]) <= 1 and (len(filled[p]) > 2 or max(usual) in filled[p])]
    header = (wide or used)[0]
    if not _only_words(rows[header]):
        # That may be a row of data with more cells than the real header has names, which is an error later.
        fewest = 1 if all(map(spelling.NUMBER_LIKE.fullmatch, rows[header])) else 2
        for position in takewhile(filled.__getitem__, reversed(range(header))):
            if len(filled[position]) >= fewest and _heads_numbers(rows, position):
                return position
    # Notes such as "Exported, 2024", a title with commas or a row of group names may be as wide as a narrow table.
    for position in wide[1:]:
        alone = position == wide[1] and usual <= filled[position]
        apart = not filled[position - 1] and (len(filled[header]) <= 2 or alone)
        fuller = position == header + 1 and len(filled[position]) > len(filled[header])
        if (apart or fuller) and _heads_numbers(rows, position) and rows[position] != rows[header]:
            return position
    return header


def _only_words(row: Sequence[str]) -> bool:
    return not any(spelling.NUMBER_LIKE.fullmatch(cell) or cell in spelling.MISSING for cell in row)


def _heads_numbers(rows: Sequence[Sequence[str]], position: int) -> bool:
    return _only_words(rows[position]) and position + 1 < len(rows) and not _only_words(rows[position + 1])


def assemble(names: Sequence[str], columns: Sequence[pd.Series]) -> pd.DataFrame:
    """A frame of the columns that have a name or a value. A repeated name stays, as only its use is an error."""
    kept = {
        position: name or f"column{position + 1}"
        for position, (name, column) in enumerate(zip(names, columns, strict=True))
        if name or column.notna().any()
    }
    frame = pd.DataFrame({position: columns[position] for position in kept}, copy=False)
    if len(frame) > 1:
        first = frame.iloc[-1, 0]
        if isinstance(first, str) and first.casefold() in _TOTALS and (frame.iloc[:, 0] == first).sum() == 1:
            warn(f"The last row starts with {first!r} and is read as data. If it holds totals, delete it.")
    return frame.set_axis(list(kept.values()), axis="columns")
