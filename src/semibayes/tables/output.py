"""Writing files: checked before the work, replaced in one step, and safe to open in a spreadsheet."""

import os
import re
import shutil
import signal
import tempfile
import threading
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import TextIO

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from semibayes.errors import InputError

PathLike = str | os.PathLike[str]
_FORMULA_STARTS = ("=", "+", "-", "@", "＝", "＋", "－", "＠")
_ENDINGS = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]
_NEEDS_QUOTES = re.compile(r'[",\r\n]')
_ROWS_AT_ONCE = 20_000
_draft_folders: set[Path] = set()


def check_output(path: PathLike, others: Iterable[PathLike] = ()) -> Path:
    """Refuse a path that cannot be written, or that is one of `others`: the job's inputs and its other outputs."""
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"The path to write to must be text or a Path, not a {type(path).__name__}.")
    target = Path(os.path.realpath(os.path.expanduser(path)))
    with _as_input_error(path):
        for other in map(os.path.expanduser, others):
            both_exist = target.exists() and os.path.exists(other)
            if target.samefile(other) if both_exist else str(target) == os.path.realpath(other):
                raise InputError(
                    f"Writing to '{path}' would overwrite '{other}', which is in use: choose another name."
                )
        if target.exists() and not target.is_file():
            raise InputError(f"Cannot write to '{path}': it is a folder or a device, not a file.")
        if target.exists() and not os.access(target, os.W_OK):
            raise InputError(f"Cannot write to '{path}': the file is read-only.")
        if not target.parent.is_dir():
            raise InputError(f"Cannot write to '{path}': the folder '{target.parent}' does not exist.")
        tempfile.TemporaryFile(dir=target.parent).close()
    return target


@contextmanager
def atomic_write(path: PathLike) -> Iterator[Path]:
    """A draft path with the same name, whose file replaces `path` only if the block ends without an error."""
    target = check_output(path)
    with _as_input_error(path), _draft_folder(target.parent) as folder:
        draft = folder / target.name
        yield draft
        with draft.open("r+b") as written:
            os.fsync(written.fileno())
        if target.exists():
            shutil.copymode(target, draft)
        draft.replace(target)


@contextmanager
def _draft_folder(parent: Path) -> Iterator[Path]:
    """Removed however the block ends, even by a signal that would otherwise end the process on the spot."""
    folder = parent / f".semibayes-{uuid.uuid4().hex[:12]}"
    in_main = threading.current_thread() is threading.main_thread()  # no other may set a handler
    fatal = [number for number in _ENDINGS if in_main and signal.getsignal(number) is signal.SIG_DFL]
    _draft_folders.add(folder)
    try:
        for number in fatal:
            signal.signal(number, _end_tidily)
        folder.mkdir(0o700)
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)
        _draft_folders.discard(folder)
        for number in fatal:
            signal.signal(number, signal.SIG_DFL)


def _end_tidily(number: int, _: object) -> None:
    for folder in list(_draft_folders):
        shutil.rmtree(folder, ignore_errors=True)
    signal.signal(number, signal.SIG_DFL)
    signal.raise_signal(number)
    raise SystemExit(128 + number)  # a container's first process outlives the signal


@contextmanager
def _as_input_error(path: PathLike) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"Cannot write to '{path}': {error.strerror or error}.") from None


def write_csv(frame: pd.DataFrame, target: PathLike | TextIO) -> None:
    """Write the columns, without the index. Text that a spreadsheet would run as a formula gets a leading `'`."""
    header = [_quoted(name) for name in frame.columns]
    columns = [_cells(column) for _, column in frame.items()]
    texts = (column.unique().to_pylist() for column in columns if pa.types.is_string(column.type))
    text = "".join(chain(header, *texts))
    # A reader may take a bare CR for the line end, unless the file shows that it has another.
    lines = _lines(header, columns, "\r\n" if "\r" in text else "\n")
    if not isinstance(target, str | os.PathLike):
        target.writelines(lines)
        return
    # Excel reads UTF-8 only after a byte-order mark.
    encoding = "utf-8" if text.isascii() else "utf-8-sig"
    with atomic_write(target) as draft, draft.open("w", encoding=encoding, newline="") as stream:
        stream.writelines(lines)


def _cells(column: pd.Series) -> pa.Array:
    """Numbers stay numbers until their rows are written."""
    if isinstance(column.dtype, np.dtype) and column.dtype.kind in "fiu":
        return pa.array(column.to_numpy(), from_pandas=True)
    values = column.astype(str if column.dtype.kind in "Mm" else object)
    pairs = zip(values.tolist(), column.isna().tolist(), strict=True)
    return pa.array(["" if missing else _quoted(value) for value, missing in pairs], pa.string())


def _quoted(cell: object) -> str:
    text = str(defused(cell))
    return '"' + text.replace('"', '""') + '"' if _NEEDS_QUOTES.search(text) else text


def _lines(header: list[str], columns: list[pa.Array], end: str) -> Iterator[str]:
    yield ",".join(header) + end
    for start in range(0, len(columns[0]) if columns else 0, _ROWS_AT_ONCE):
        rows = pc.binary_join_element_wise(*(_as_text(column.slice(start, _ROWS_AT_ONCE)) for column in columns), ",")
        yield end.join(row or '""' for row in rows.to_pylist()) + end  # a reader would skip an empty line


def _as_text(cells: pa.Array) -> pa.Array:
    """Numbers get the fewest digits that give them back, several times as fast as pandas' writer finds them."""
    text = cells.cast(pa.string())
    if pa.types.is_floating(cells.type):  # which must not be read back as integers
        whole = pc.ascii_is_decimal(pc.ascii_ltrim(text, "-"))
        text = pc.if_else(whole, pc.binary_join_element_wise(text, ".0", ""), text)
    return text.fill_null("")


def defused(cell: object) -> object:
    return f"'{cell}" if isinstance(cell, str) and cell.lstrip().startswith(_FORMULA_STARTS) else cell
