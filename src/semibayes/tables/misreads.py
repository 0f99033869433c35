"""Text that was meant as numbers or dates must not quietly become a factor."""

import re

import numpy as np
import pandas as pd

from semibayes.errors import InputError
from semibayes.tables import spelling
from semibayes.tables.dates import CLOCK_LIKE, DATE_LIKE, OFFSET

MAX_NUMERIC_LEVELS = 20
_MOST_ROWS = 0.9
_LIMIT = re.compile(r".=?\s*(-?[0-9.,]+(e-?[0-9]+)?|LO[DQ]|[ML]?DL)", re.IGNORECASE)


def row_name(index: pd.Index, position: int) -> str:
    return f"row {position + 1} of the data (index {index[position]})"


def refuse_misread(name: str, index: pd.Index, codes: np.ndarray, labels: list[str]) -> None:
    """`labels` are a text column's distinct values, and `codes` their positions, or -1, in each row."""
    cells = [label.strip() for label in labels]
    written = np.array(list(map(bool, cells)))
    dates = np.array([bool(DATE_LIKE.fullmatch(cell)) for cell in cells])
    numbers = np.array([bool(spelling.NUMBER_LIKE.fullmatch(cell)) for cell in cells]) & ~dates
    clocks = np.array([bool(CLOCK_LIKE.fullmatch(cell)) for cell in cells])
    meant, alike = max(("numbers", numbers), ("dates", dates), ("times", clocks), key=lambda kind: kind[1].sum())
    if not alike.any():
        return
    stray = written & ~alike
    counts = np.bincount(codes + 1, minlength=len(cells) + 1)[1:]
    rows = counts[written].sum()
    many = alike.sum() > max(min(MAX_NUMERIC_LEVELS, rows / 2), stray.sum())
    if meant == "times" and not many:  # a few may well be ratios
        return
    limits = stray & np.array([cell[:1] in "<≤>≥" and bool(_LIMIT.fullmatch(cell)) for cell in cells])
    if meant == "numbers" and limits.any() and (many or counts[alike].sum() >= _MOST_ROWS * rows):
        culprits, side = limits, ', type="left"' * (cells[limits.argmax()][0] in "<≤")
        cause = (
            "holds numbers, but has {}, which is a limit. To drop such rows would bias the fit. Put the limit itself "
            "in the cell, add a column `seen` that is 0 there and 1 elsewhere, and fit quantiles of "
            f"Surv(y, seen{side})"
        )
    elif stray.any():
        culprits = stray & (many or counts[alike].sum() >= _MOST_ROWS * rows)
        cause = f"holds {meant}, but has {{}}. Correct that cell, or name it with --missing or read_table's missing="
    elif meant == "dates":
        culprits, cause = _doubtful_dates(cells, alike)
    elif meant == "times":
        culprits = alike & np.array([cell.count(":") == 1 for cell in cells])
        culprits, cause = (
            culprits if culprits.any() else alike,
            "has {}, which is no certain time. Write all as h:mm:ss",
        )
    else:
        culprits, cause = _doubtful_numbers(cells, alike, many)
    if culprits.any():
        position = int(np.append(culprits, False)[codes].argmax())
        cell = f"{labels[codes[position]]!r} in {row_name(index, position)}"
        column = name if name.replace(".", "_").isidentifier() else f"`{name}`"
        raise InputError(f"Column {name!r} {cause.format(cell)}. If these are categories, write factor({column}).")


def _doubtful_dates(cells: list[str], written: np.ndarray) -> tuple[np.ndarray, str]:
    local = written & np.array([not OFFSET.search(cell) for cell in cells])
    if 0 < local.sum() < written.sum():
        return local, "holds times with an offset from UTC, but has {}, which has none"
    unread = written & pd.isna(pd.to_datetime(cells, format="ISO8601", errors="coerce", utc=True))
    if 0 < unread.sum() < written.sum():
        return unread, "holds dates, but has {}, which is impossible or written unlike the rest"
    return written, (
        "holds dates such as {}, and no single order of day, month and year is certain for all of them. "
        "Give the format with --date-format or read_table's date_format=, such as '%d/%m/%Y'"
    )


def _doubtful_numbers(cells: list[str], written: np.ndarray, many: bool) -> tuple[np.ndarray, str]:
    advice = "Give the decimal mark with --decimal or read_table's decimal="
    odd = written & np.array([not spelling.PLAIN_NUMBER.fullmatch(cell) for cell in cells])
    if odd.any():
        if any(sign in cell for cell in cells for sign in f"()%{spelling.CURRENCIES}") or "-" in {
            c[-1:] for c in cells
        }:
            advice = "Write them with no unit or brackets, and any minus sign first"
        return odd, f"holds numbers whose spelling is mixed or not certain, such as {{}}. {advice}"
    grouped = np.array([bool(spelling.POINT_OR_THOUSANDS.fullmatch(cell)) for cell in cells])
    if grouped.any() and all(grouped[i] for i, cell in enumerate(cells) if "." in cell):
        return grouped, f"has {{}}, whose point could mark decimals or thousands. {advice}"
    return written & many, "holds numbers as text, such as {}. Convert them to numbers, or check the decimal mark"
