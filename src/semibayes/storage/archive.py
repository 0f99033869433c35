"""Writing and reading the archive."""

import io
import json
import os
import zipfile
from typing import Any

import numpy as np

from semibayes import __version__
from semibayes.errors import InputError
from semibayes.results.fit import Fit
from semibayes.storage.consistency import is_consistent
from semibayes.storage.encoding import decode, encode
from semibayes.tables.output import PathLike, atomic_write

FORMAT_VERSION = 1
_FORMAT = "semibayes fit"
_INDEX = "fit.json"


def save(fit: Fit, path: PathLike) -> None:
    """The same fit always gives the same bytes. An existing file is replaced only by a complete one."""
    arrays: list[np.ndarray] = []
    tree = encode(fit, arrays)
    index = {
        "format": _FORMAT,
        "version": FORMAT_VERSION,
        "written_by": __version__,
        "arrays": len(arrays),
        "fit": tree,
    }
    with atomic_write(path) as draft, zipfile.ZipFile(draft, "w") as archive:
        archive.writestr(zipfile.ZipInfo(_INDEX), json.dumps(index))
        for position, array in enumerate(arrays):
            with archive.open(zipfile.ZipInfo(f"{position}.npy"), "w", force_zip64=True) as member:
                np.save(member, array, allow_pickle=False)


def load(path: PathLike) -> Fit:
    """A fit that was written by `fit.save`. It has no training rows: methods that need them take `data=`."""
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


def _read(archive: zipfile.ZipFile, path: PathLike) -> Fit:
    index: Any = json.loads(archive.read(_INDEX)) if _INDEX in archive.namelist() else None
    if not isinstance(index, dict) or index.get("format") != _FORMAT:
        raise ValueError("it has no index of a fit")
    if index["version"] > FORMAT_VERSION:
        raise InputError(
            f"'{path}' has format version {index['version']}, from a newer semibayes ({index.get('written_by')}). "
            f"This one ({__version__}) reads version {FORMAT_VERSION}: upgrade it."
        )
    if index["version"] != FORMAT_VERSION:
        raise ValueError(f"there is no format version {index['version']}")
    # Reading a member whole verifies its checksum before its header is trusted.
    members = (io.BytesIO(archive.read(f"{position}.npy")) for position in range(index["arrays"]))
    fit = decode(index["fit"], [np.lib.format.read_array(member, allow_pickle=False) for member in members])
    if not isinstance(fit, Fit) or not is_consistent(fit):
        raise ValueError("its parts do not belong together")
    return fit
