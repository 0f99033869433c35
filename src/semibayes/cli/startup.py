"""What shortens a run of the command, most of which is importing libraries. A library may not do this to its host."""

import atexit
import gc
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import LazyLoader

# SciPy and Numba import these, and use them for nothing that we ask.
_SELDOM_USED = {"numpy.f2py", "numpy.testing", "yaml"}


class _OnFirstUse:
    """Finds those modules, but runs each only when something in it is wanted."""

    @staticmethod
    def find_spec(name: str, path: Sequence[str] | None = None, target: object = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name in _SELDOM_USED else None
        if spec is not None and spec.loader is not None:
            spec.loader = LazyLoader(spec.loader)
        return spec


def hasten() -> None:
    gc.set_threshold(1_000_000)  # importing the libraries makes many objects and no garbage
    atexit.register(gc.freeze)  # collecting them at exit takes a fifth of a short run
    if _OnFirstUse not in sys.meta_path:
        sys.meta_path.insert(0, _OnFirstUse)
