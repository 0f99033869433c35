"""Reading a file of any supported kind."""

import os
from collections.abc import Iterable
from pathlib import Path

import pandas as pd

from semibayes.errors import InputError, suggestion
from semibayes.settings import check_count
from semibayes.tables.arrow import read_parquet
from semibayes.tables.cells import Conventions
from semibayes.tables.codes import without_codes
from semibayes.tables.delimited import read_delimited
from semibayes.tables.labels import label_of

_WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_PARQUET = (".parquet", ".pq")
_LABELLED = (".dta", ".sav", ".zsav")
_Words = str | float | Iterable[str | float]


def read_table(
    path: str | os.PathLike[str],
    *,
    encoding: str | None = None,
    sheet: str | int | None = None,
    separator: str | None = None,
    decimal: str | None = None,
    header_row: int | None = None,
    date_format: str | None = None,
    missing: _Words = (),
    not_missing: _Words = (),
    last_year: int | None = None,
    text: str | Iterable[str] = (),
) -> pd.DataFrame:
    """Read a CSV, TSV, Excel, Parquet, Stata or SPSS file.

    The options are needed only where a file is ambiguous, and the error then names the one to give.

    Parameters
    ----------
    path : str or path-like
    encoding : str, optional
        Of the text, if not UTF-8: "cp1252", "gb18030", "utf-16" and so on.
    sheet : str or int, optional
        A workbook's sheet, by name or by number from 1.
    separator : str, optional
        The character between cells.
    decimal : {".", ","}, optional
        The decimal mark.
    header_row : int, optional
        The row of column names, counted from 1.
    date_format : str, optional
        As for `strptime`, such as "%d/%m/%Y".
    missing : sequence, optional
        Further words or codes that mean a missing value, such as -999.
    not_missing : sequence, optional
        Words that are labels here, such as "NA" for North America.
    last_year : int, optional
        The latest year that a two-digit year can mean.
    text : sequence of str, optional
        Columns to leave as they are written, such as codes in which 1.1 and 1.10 differ.

    Returns
    -------
    pandas.DataFrame
    """
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"read_table needs the path of a file, not a {type(path).__name__}.")
    separator = "\t" if separator in ("tab", "\\t") else separator
    _check_options(encoding, separator, decimal, header_row, date_format)
    if last_year is not None:
        check_count("last_year", last_year, 1800, 2200)
    conventions = Conventions(decimal, date_format, _words(missing), _words(not_missing), last_year, _words(text))
    file = Path(os.path.expanduser(path))
    kind = file.suffix.lower()
    try:
        _check_file(file)
        if sheet is not None and kind not in _WORKBOOKS:
            raise InputError("It is not a workbook, so it has no sheets.")
        if kind in _WORKBOOKS:
            from semibayes.tables.workbooks import read_workbook

            frame = read_workbook(file, sheet, header_row, conventions)
        elif kind in _PARQUET:
            frame = read_parquet(file)
        elif kind in _LABELLED:
            from semibayes.tables.labelled import read_labelled

            frame = read_labelled(file, encoding, conventions.missing)
        else:
            frame = read_delimited(file, encoding, separator, header_row, conventions)
    except InputError as error:
        raise InputError(f"Cannot read '{path}'. {error}") from None
    except MemoryError:
        raise
    except Exception as error:  # each library has exceptions of its own for a damaged file
        cause = getattr(error, "strerror", None) or f"It may be damaged, or of another kind than its name says: {error}"
        raise InputError(f"Cannot read '{path}'. {cause}") from error
    for name in conventions.text:
        if name not in frame.columns:
            raise InputError(f"'{path}' has no column {name!r}. {suggestion(name, map(str, frame.columns))}")
    # A labelled file's codes are matched as it is read, before they become labels or dates.
    return frame if kind in _LABELLED else without_codes(frame, conventions.missing)


def _check_options(
    encoding: str | None, separator: str | None, decimal: str | None, header_row: int | None, date_format: str | None
) -> None:
    if separator is not None and (
        not isinstance(separator, str) or len(separator.encode()) != 1 or separator in '"\r\n'
    ):
        raise InputError(f"The separator must be one character, such as ';', or the word 'tab', not {separator!r}.")
    if decimal not in (None, ".", ","):
        raise InputError(f"The decimal mark must be '.' or ',', not {decimal!r}.")
    if header_row is not None and (not isinstance(header_row, int) or header_row < 1):
        raise InputError(f"The header row is counted from 1, so it cannot be {header_row!r}.")
    try:
        "".encode(encoding or "utf-8")
    except (LookupError, TypeError, UnicodeError):
        raise InputError(f"There is no encoding {encoding!r}. Usual ones are cp1252, gb18030 and utf-16.") from None
    if date_format is not None:
        try:
            usable = "%" in date_format
            pd.to_datetime(["?"], format=date_format, errors="coerce")
        except Exception:  # a ValueError, or the regular expression's own error
            usable = False
        if not usable:
            raise InputError(f"The date format must be like '%d/%m/%Y', not {date_format!r}.")


def _check_file(file: Path) -> None:
    if not file.exists():
        raise InputError("There is no such file.")
    if not file.is_file():
        raise InputError("It is a folder or a pipe, not a file.")
    if not file.stat().st_size:
        raise InputError("The file is empty.")


def _words(words: _Words) -> tuple[str, ...]:
    given = list(words) if isinstance(words, Iterable) and not isinstance(words, str) else [words]
    return tuple(dict.fromkeys([*map(str, given), *map(label_of, given)]))  # -9.0 is also written -9
