"""CSV, TSV and other delimited text."""

import csv
import gzip
import re
import threading
from itertools import islice
from pathlib import Path
from typing import IO

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from semibayes.errors import InputError
from semibayes.tables.cells import Conventions, tidy_name, typed_columns
from semibayes.tables.layout import SAMPLE_ROWS, assemble, find_header
from semibayes.tables.quotes import refuse_swallowed_rows

_SEPARATORS = ",;\t|"
_SAMPLE_CHARACTERS = 20_000
_LONGEST_CELL = 2**31 - 1
_csv_limit = threading.Lock()
ENCODING_ADVICE = (
    "Name its encoding with --encoding or encoding=: usually cp1252 from Western Windows, gb18030 from Chinese "
    "Windows, or utf-16 for Excel's Unicode text."
)
_UNCLOSED = "A quote is never closed"
_SEPARATOR_ADVICE = (
    "Put quotes around a cell that holds the separator, or give the separator with --separator or separator=, "
    "or the header's row with --header-row or header_row=."
)


def read_delimited(
    path: Path, encoding: str | None, separator: str | None, header_row: int | None, conventions: Conventions
) -> pd.DataFrame:
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    try:
        with opener(path, "rt", encoding=encoding or "utf-8") as stream:
            separator = separator or _separator(_from_start(stream).read(_SAMPLE_CHARACTERS))
            sample = _records(_from_start(stream), separator, header_row or SAMPLE_ROWS)
            header = find_header(sample, header_row)
            names = [tidy_name(cell) for cell in sample[header]]
            if any("\0" in name for name in names):
                raise UnicodeError
            _records(_from_start(stream), separator, header)  # pandas would miscount a title's quoted lines
            columns = _split(stream, separator, header, len(names))
    except UnicodeError:
        raise InputError(f"It is not {encoding or 'UTF-8'} text. {ENCODING_ADVICE}") from None
    refuse_swallowed_rows(sample, header, columns, separator)
    return assemble(names, typed_columns(names, columns, conventions, separator))


def _from_start(stream: IO[str]) -> IO[str]:
    """Rewound, to just after any byte-order mark."""
    stream.seek(0)
    if stream.read(1) != "\ufeff":
        stream.seek(0)
    return stream


def _records(stream: IO[str], separator: str, count: int) -> list[list[str]]:
    """The next rows, which may be of any width."""
    with _csv_limit:  # the limit is the whole process's
        before = csv.field_size_limit(_LONGEST_CELL)
        try:
            records = csv.reader(iter(stream.readline, ""), delimiter=separator, skipinitialspace=True)
            return [[cell.strip() for cell in row] for row in islice(records, count)]
        finally:
            csv.field_size_limit(before)


def _separator(sample: str) -> str:
    present = [separator for separator in _SEPARATORS if separator in sample]
    if len(present) < 2:
        return present[0] if present else ","
    import clevercsv  # slow to import, and most files leave it nothing to choose

    dialect = clevercsv.Detector().detect(sample.rpartition("\n")[0] or sample, delimiters=present)
    if dialect is None:
        raise InputError("Its separator is not certain: give it with --separator or separator=.")
    return dialect.delimiter or ","


def _split(stream: IO[str], separator: str, header: int, width: int) -> list[pa.ChunkedArray]:
    """From a stream at its header, the trimmed cells below, without empty rows."""
    try:
        grid = pd.read_csv(
            stream,
            sep=separator,
            names=range(width + 1),  # a spare column catches rows that are too long
            dtype=pd.ArrowDtype(pa.string()),
            na_filter=False,
            skipinitialspace=True,
        )
    except pd.errors.ParserError as error:
        line = re.search(r"fields in line (\d+)", str(error))
        cause = f"Line {header + int(line[1])} has more cells than the header's {width}" if line else _UNCLOSED
        raise InputError(f"{cause}. {_SEPARATOR_ADVICE}") from None
    columns = [pa.chunked_array(pa.array(column)) for _, column in grid.items()]
    del grid  # so that each column is freed as it is trimmed
    for position, column in enumerate(columns):
        columns[position] = pc.utf8_trim_whitespace(column[1:].fill_null(""))
    spare = pc.index(pc.not_equal(columns.pop(), ""), True).as_py()
    if spare >= 0:
        raise InputError(f"Row {spare + 1} of the data has more cells than the header's {width}. {_SEPARATOR_ADVICE}")
    if width == 1:  # blank lines are already gone, and "" is a missing value
        return columns
    used = pc.not_equal(columns[0], "")
    for column in columns[1:]:
        if not pc.all(used).as_py():
            used = pc.or_(used, pc.not_equal(column, ""))
    return columns if pc.all(used).as_py() else [column.filter(used) for column in columns]
