"""Which of a design's columns add something to those before them."""

import numpy as np
from scipy.linalg import lapack

from semibayes.errors import InputError, listing

# Shares of a column's squared length that the earlier columns leave unexplained.
_DEPENDENT_COLUMN = 1e-12
_DEPENDENT_DIRECTION = 1e-9


def check_independent(gram: np.ndarray, names: list[str], advice: str) -> None:
    """Name the first column of this Gram matrix that is a combination of earlier ones."""
    lengths = np.sqrt(np.maximum(gram.diagonal(), 1e-300))
    scaled = gram / lengths / lengths[:, None]
    lower, failed = lapack.dpotrf(scaled, lower=1)
    small = np.flatnonzero(lower.diagonal()[: failed - 1 if failed else None] ** 2 < _DEPENDENT_COLUMN)
    if not failed and not len(small):
        return
    column = small[0] if len(small) else failed - 1
    shares = np.linalg.solve(scaled[:column, :column], scaled[:column, column])
    others = list(dict.fromkeys(name for name, share in zip(names, shares, strict=False) if abs(share) > 1e-5))
    cause = f"is a combination of {listing(others)}" if set(others) - {"Intercept"} else "is constant"
    if ":" in names[column]:
        advice += " In an interaction, some levels may never meet, or a covariate far from zero may need centring."
    raise InputError(f"The columns are linearly dependent: {names[column]!r} {cause} in the rows used. {advice}")


def independent_of(gram: np.ndarray, settled: int) -> np.ndarray:
    """Which of the columns after the first `settled` add something to those before them."""
    rest = gram[settled:, settled:].copy()
    if settled and len(rest):
        rest -= gram[settled:, :settled] @ lapack.dposv(gram[:settled, :settled], gram[:settled, settled:])[1]
    kept = np.zeros(len(rest), bool)
    for index, length in enumerate(gram.diagonal()[settled:]):
        kept[index] = rest[index, index] > _DEPENDENT_DIRECTION * length > 0
        if kept[index]:
            rest -= rest[:, index, None] * (rest[index] / rest[index, index])
    return kept
