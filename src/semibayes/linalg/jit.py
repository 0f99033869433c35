"""How every kernel is compiled."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba.core import event

from semibayes.linalg.cache import KernelCache
from semibayes.linalg.workers import tell

Function = TypeVar("Function", bound=Callable[..., object])

# Sums may be reordered so that they vectorise; NaN and infinity keep their meaning.
_FAST_MATH = {"reassoc", "contract", "arcp", "nsz"}


class _Announcer(event.Listener):
    """Explains the wait, the first time in a process that a kernel is not found on disk."""

    announced = False
    kept = True

    def on_start(self, started: event.Event) -> None:
        if not self.announced and started.data["dispatcher"].__module__.startswith("semibayes."):
            self.announced = True
            tell("semibayes is compiling its numerical code, for up to half a minute.\n")

    def on_lost(self, error: OSError) -> None:
        if self.kept:
            self.kept = False
            tell(
                f"Later runs cannot reuse it ({error.strerror or error}). Set NUMBA_CACHE_DIR to a folder with room.\n"
            )

    def on_end(self, ended: event.Event) -> None:
        pass


_announcer = _Announcer()
event.register("numba:compile", _announcer)


def kernel(function: Function) -> Function:
    """Compile on first use, keep the result on disk, and release the GIL so that threads run at once."""
    # Unless a kernel's callees are inlined, a fresh run and a cached one call copies that round differently.
    compiled: Any = numba.njit(nogil=True, forceinline=True, fastmath=_FAST_MATH, error_model="numpy")(function)
    compiled._cache = KernelCache(function, _announcer.on_lost)  # in place of enable_caching()'s
    return cast(Function, compiled)


def inline(function: Function) -> Function:
    """For the body of a kernel's inner loop, where a call would cost more than the work."""
    return cast(Function, numba.njit(inline="always", fastmath=_FAST_MATH, error_model="numpy")(function))


def doubles(values: np.ndarray) -> np.ndarray:
    """The one array type that kernels are compiled for: a read-only or strided array would compile them again."""
    flags = values.flags
    return (
        values
        if flags.c_contiguous and flags.writeable and values.dtype == float
        else np.array(values, float, order="C")
    )
