"""Quantiles that cross, put in order (Chernozhukov, Fernández-Val & Galichon 2010)."""

import numpy as np

from semibayes.linalg.jit import doubles, kernel


def in_order(quantiles: np.ndarray, levels: np.ndarray) -> np.ndarray:
    """(row, level): the quantiles of Q(U) for a uniform U, where Q is straight between the levels and flat beyond.

    A plain sort would do on an even grid. On this one, a stray far level would move each of the rest by a whole step.
    """
    out = np.array(quantiles, order="C")
    if len(crossed := np.flatnonzero((out[:, 1:] < out[:, :-1]).any(axis=1))):
        some = out[crossed]
        _rearrange(some, np.sort(some, axis=1), doubles(levels), np.empty((2, len(levels))))
        out[crossed] = some
    return out


@kernel
def _rearrange(quantiles: np.ndarray, ordered: np.ndarray, levels: np.ndarray, shares: np.ndarray) -> None:
    """In place. `shares` is room for the chance of lying below each of a row's ordered values, and at or below it."""
    count = len(levels)
    for row in range(len(quantiles)):
        shares[:] = 0.0
        for k in range(count + 1):
            start, end = quantiles[row, max(k - 1, 0)], quantiles[row, min(k, count - 1)]
            mass = (levels[k] if k < count else 1.0) - (levels[k - 1] if k else 0.0)
            low, slope = min(start, end), mass / max(abs(end - start), 1e-300)
            for j in range(count):
                below = min(max(ordered[row, j] - low, 0.0) * slope, mass)
                shares[0, j] += below
                shares[1, j] += mass if ordered[row, j] >= max(start, end) else below
        j = 0
        for k in range(count):
            while j < count - 1 and shares[1, j] < levels[k]:
                j += 1
            quantiles[row, k] = ordered[row, j]
            if j and levels[k] < shares[0, j]:
                short = (shares[0, j] - levels[k]) / (shares[0, j] - shares[1, j - 1])
                quantiles[row, k] = max(
                    ordered[row, j] - short * (ordered[row, j] - ordered[row, j - 1]), ordered[row, j - 1]
                )
