"""Writing and reading the archive."""

import io
import json
import os
import zipfile
from typing import Any

import numpy as np

from semibayes import __version__
from semibayes.errors import InputError
from semibayes.results.state import FitState
from semibayes.storage import schema, version1
from semibayes.tables.output import PathLike, atomic_write

FORMAT_VERSION = 2
_FORMAT = "semibayes fit"
_INDEX = "fit.json"


def save(fit: FitState, path: PathLike) -> None:
    """The same fit always gives the same bytes. An existing file is replaced only by a complete one."""
    arrays: list[np.ndarray] = []

    def plain(value: np.ndarray | np.generic) -> Any:
        if isinstance(value, np.generic):
            return value.item()
        arrays.append(value)
        return {"array": len(arrays) - 1, "shape": value.shape}

    index = {"format": _FORMAT, "version": FORMAT_VERSION, "written_by": __version__, "fit": schema.document(fit)}
    text = json.dumps(index, default=plain)
    with atomic_write(path) as draft, zipfile.ZipFile(draft, "w") as archive:
        archive.writestr(zipfile.ZipInfo(_INDEX), text)
        for position, array in enumerate(arrays):
            with archive.open(zipfile.ZipInfo(f"{position}.npy"), "w", force_zip64=True) as member:
                np.save(member, array, allow_pickle=False)


def load(path: PathLike) -> FitState:
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"load takes the path of a saved fit, not a {type(path).__name__}.")
    location = os.path.expanduser(path)
    if not os.path.isfile(location):
        raise InputError(f"Cannot read '{path}': there is no such file.")
    try:
        with zipfile.ZipFile(location) as archive:
            return _read(archive, path)
    except PermissionError as error:
        raise InputError(f"Cannot read '{path}': {error.strerror}.") from None
    except (InputError, MemoryError):
        raise
    except Exception as error:  # wrong bytes can fail in any layer, from the archive to the records
        raise InputError(
            f"'{path}' is damaged, or is not a fit saved by semibayes ({error}). Copy it again, or refit and save."
        ) from error


def _read(archive: zipfile.ZipFile, path: PathLike) -> FitState:
    index: Any = json.loads(archive.read(_INDEX)) if _INDEX in archive.namelist() else None
    if not isinstance(index, dict) or index.get("format") != _FORMAT:
        raise ValueError("it has no index of a fit")
    if index["version"] > FORMAT_VERSION:
        raise InputError(
            f"'{path}' has format version {index['version']}, from a newer semibayes ({index.get('written_by')}). "
            f"This one ({__version__}) reads up to version {FORMAT_VERSION}: upgrade it."
        )
    if index["version"] not in (1, FORMAT_VERSION):
        raise ValueError(f"there is no format version {index['version']}")

    def revived(node: Any) -> Any:
        match node:
            case list():
                return tuple(map(revived, node))
            case {"array": int(position)}:
                # Reading a member whole verifies its checksum before its header is trusted.
                array = np.lib.format.read_array(io.BytesIO(archive.read(f"{position}.npy")), allow_pickle=False)
                if array.shape != tuple(node.get("shape", array.shape)):
                    raise ValueError(f"array {position} has the shape {array.shape}, and its index says otherwise")
                return array
            case dict():
                return {key: revived(value) for key, value in node.items()}
        return node

    document = revived(index["fit"])
    return schema.state(version1.migrated(document) if index["version"] == 1 else document)
