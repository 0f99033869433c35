"""Where compiled kernels are kept between runs."""

import hashlib
import pickle
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from numba.core import caching, config
from numba.core.runtime import rtsys

_PACKAGE = Path(__file__).parent.parent


def kernel_sources() -> dict[Path, bytes]:
    """The files that hold kernels, what kernels inline, or how they are compiled."""
    sources = {path: path.read_bytes() for path in sorted(_PACKAGE.rglob("*.py"))}
    return {path: text for path, text in sources.items() if b"linalg.jit" in text or b"from numba" in text}


# Taken on import, so that a process which outlives an upgrade cannot file its code under the new sources.
_DIGEST = hashlib.sha256(b"".join(kernel_sources().values())).hexdigest()[:16]


def _folder(place: Any) -> Any:
    """Numba's cache in one of its usual places, whether or not that can be written."""

    class Locator(place):
        @classmethod
        def from_function(cls, function: Callable[..., object], file: str) -> "Locator":
            return cls(function, file)

        def get_source_stamp(self) -> str:
            return _DIGEST

        # In the file's name too: Numba writes the index first, and after a failed write that would name old code.
        def get_disambiguator(self) -> str:
            return _DIGEST

    class Implementation(caching.CompileResultCacheImpl):
        _locator_classes = [Locator]

    class Folder(caching.FunctionCache):
        _impl_class = Implementation

    return Folder


_NAMED = _folder(caching.UserProvidedCacheLocator)
_USUAL = [_folder(caching.InTreeCacheLocator), _folder(caching.UserWideCacheLocator)]


class KernelCache(caching.NullCache):
    """One kernel's compiled code, keyed on the sources of all: Numba's own key leaves out the files that it inlines.

    It is written to the first folder that allows it, and read from that one or from a read-only one before it.
    """

    def __init__(self, function: Callable[..., object], on_failure: Callable[[OSError], None]) -> None:
        self._function, self._on_failure = function, on_failure

    def _folders(self) -> tuple[list[Any], OSError | None]:
        """Up to the first that can be written; and if none can, why not."""
        folders, failure = [], OSError("the package's sources are not in a folder")
        for kind in ([_NAMED] * bool(config.CACHE_DIR) + _USUAL) if _PACKAGE.is_dir() else ():  # type: ignore[attr-defined]
            folders.append(kind(self._function))
            try:
                folders[-1]._impl.locator.ensure_cache_path()
            except OSError as error:
                failure = error
            else:
                return folders, None
        return folders, failure

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        # Numba's own method would first import all that compiling needs. Compiled code needs only the runtime.
        rtsys.initialize(target_context)
        for folder in self._folders()[0]:
            try:
                if (compiled := folder._load_overload(sig, target_context)) is not None:
                    return compiled
            except (OSError, EOFError, pickle.UnpicklingError):  # unreadable, or cut short
                with suppress(OSError):
                    folder.flush()
        return None

    def save_overload(self, sig: Any, cres: Any) -> None:
        folders, failure = self._folders()
        try:
            if failure is not None:
                raise failure
            name = folders[-1]._impl.filename_base.partition("-")[0]
            for path in Path(folders[-1].cache_path).glob(f"{name}-*.nb[ic]"):
                if _DIGEST not in path.name:  # of other sources
                    path.unlink(missing_ok=True)
            folders[-1].save_overload(sig, cres)
        except OSError as error:
            self._on_failure(error)
