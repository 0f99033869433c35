"""How every kernel is compiled."""

import sys
from collections.abc import Callable
from typing import TypeVar, cast

import numba
import numpy as np
from numba.core import event

Function = TypeVar("Function", bound=Callable[..., object])

# Sums may be reordered so that they vectorise; NaN and infinity keep their meaning.
_FAST_MATH = {"reassoc", "contract", "arcp", "nsz"}


class _Announcer(event.Listener):
    """Explains the wait, the first time in a process that a kernel is not found on disk."""

    announced = False
    kept = True

    def on_start(self, started: event.Event) -> None:
        if self.announced or sys.stderr is None or not started.data["dispatcher"].__module__.startswith("semibayes."):
            return
        self.announced = True
        future = (
            "Later runs reuse it."
            if self.kept
            else "No folder can be written to keep it for later runs: set NUMBA_CACHE_DIR to one."
        )
        print(f"semibayes is compiling its numerical code, for up to half a minute. {future}", file=sys.stderr)

    def on_end(self, ended: event.Event) -> None:
        pass


_announcer = _Announcer()
event.register("numba:compile", _announcer)


def kernel(function: Function) -> Function:
    """Compile on first use, keep the result on disk, and release the GIL so that threads run at once.

    Numba keeps it in NUMBA_CACHE_DIR, or else beside the source, or else in the user's cache folder.
    """
    # Unless a kernel's callees are inlined, a fresh run and a cached one call copies that round differently.
    compiled = numba.njit(nogil=True, forceinline=True, fastmath=_FAST_MATH, error_model="numpy")(function)
    if not numba.config.DISABLE_JIT:  # type: ignore[attr-defined]
        try:
            compiled.enable_caching()
        except RuntimeError:  # none of those can be written
            _announcer.kept = False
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
