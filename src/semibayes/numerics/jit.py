"""How every kernel is compiled."""

from collections.abc import Callable
from typing import TypeVar, cast

import numba
import numpy as np

Function = TypeVar("Function", bound=Callable[..., object])

# Sums may be reordered so that they vectorise; NaN and infinity keep their meaning.
_FAST_MATH = {"reassoc", "contract", "arcp", "nsz"}


def kernel(function: Function) -> Function:
    """Compile on first use, keep the result on disk, and release the GIL so that threads run at once."""
    return cast(Function, numba.njit(cache=True, nogil=True, fastmath=_FAST_MATH, error_model="numpy")(function))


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
