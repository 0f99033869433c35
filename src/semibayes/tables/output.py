"""Writing files: checked before the work, replaced in one step, and safe to open in a spreadsheet."""

import os
import shutil
import signal
import tempfile
import threading
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from semibayes.errors import InputError

PathLike = str | os.PathLike[str]
_FORMULA_STARTS = ("=", "+", "-", "@", "＝", "＋", "－", "＠")
_ENDINGS = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]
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
    safe = frame.rename(columns=defused)
    text = [str(name) for name in safe.columns]
    for position, dtype in enumerate(frame.dtypes):
        if dtype == "float64":
            safe.isetitem(position, _spelt(frame.iloc[:, position]))
        elif dtype.kind not in "fiubMm":
            cells = frame.iloc[:, position].astype(object).map(defused)
            safe.isetitem(position, cells.array)
            text += map(str, cells.unique())
    # A cell is quoted if it holds a character of the line end, and a bare CR would otherwise start a new row.
    line_end = "\r\n" if any("\r" in cell for cell in text) else "\n"
    if not isinstance(target, str | os.PathLike):
        safe.to_csv(target, index=False, lineterminator=line_end)
        return
    # Excel reads UTF-8 only after a byte-order mark.
    encoding = "utf-8" if all(map(str.isascii, text)) else "utf-8-sig"
    with atomic_write(target) as draft:
        safe.to_csv(draft, index=False, lineterminator=line_end, encoding=encoding)


def _spelt(numbers: pd.Series) -> pd.arrays.ArrowExtensionArray:
    """In the fewest digits that give them back, which Arrow finds several times as fast as pandas' writer."""
    text = pa.array(numbers.to_numpy(), from_pandas=True).cast(pa.large_string())
    # A whole one keeps its point, or it would be read back as an integer.
    return pd.arrays.ArrowExtensionArray(
        pc.if_else(pc.ascii_is_decimal(pc.ascii_ltrim(text, "-")), pc.binary_replace_slice(text, 99, 99, ".0"), text)
    )


def defused(cell: object) -> object:
    return f"'{cell}" if isinstance(cell, str) and cell.lstrip().startswith(_FORMULA_STARTS) else cell
