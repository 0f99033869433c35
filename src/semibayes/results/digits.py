"""Numbers as text, with one number of decimals for all that are read together."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

_MOST_DECIMALS = 8
_LARGEST = 1e13


@dataclass(frozen=True)
class Digits:
    """Writes numbers alike. They are all `scientific` if some are too large or too small to write out."""

    decimals: int
    scientific: bool = False

    @classmethod
    def of_estimates(cls, estimates: ArrayLike, sds: ArrayLike) -> "Digits":
        """Down to the second significant digit of the least standard deviation."""
        sizes, errors = np.abs(np.asarray(estimates, float)), np.asarray(sds, float)
        real = np.isfinite(errors) & (errors > 1e-12 * sizes)  # a restriction leaves rounding error
        if not real.any():
            return cls.of(sizes)
        decimals, sizes = 1 - _power(errors[real].min()), np.fmax(sizes, errors)[real]
        if decimals <= _MOST_DECIMALS and sizes.max() < _LARGEST:
            return cls(max(decimals, 0))
        return cls(2 + _power((sizes / errors[real]).max()), True)

    @classmethod
    def of(cls, values: ArrayLike, significant: int = 4) -> "Digits":
        """That many digits of the largest and two of the least, unless fewer show them all exactly."""
        sizes = np.abs(np.asarray(values, float))
        sizes = sizes[np.isfinite(sizes) & (sizes > 0)]
        if not sizes.size:
            return cls(0)
        sizes = sizes[sizes > 1e-12 * sizes.max()]
        decimals = max(significant - 1 - _power(sizes.max()), 1 - _power(sizes.min()), 0)
        if decimals > _MOST_DECIMALS or sizes.max() >= _LARGEST:
            return cls(significant - 1, True)
        return cls(next((fewer for fewer in range(decimals) if (sizes.round(fewer) == sizes).all()), decimals))

    def __call__(self, value: float) -> str:
        return "" if np.isnan(value) else f"{value:z.{self.decimals}{'e' if self.scientific else 'f'}}"

    def with_sd(self, estimate: float, sd: float) -> str:
        return f"{self(estimate)} ({self(sd)})"

    def interval(self, lower: float, upper: float) -> str:
        return f"[{self(lower)}, {self(upper)}]"


def p_text(p: float) -> str:
    return "" if np.isnan(p) else "< 0.001" if p < 0.001 else f"{p:.3f}"


def _power(size: float) -> int:
    return int(np.floor(np.log10(size)))
