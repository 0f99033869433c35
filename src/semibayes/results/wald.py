"""Wald tests of estimates that a prior has shrunk.

A posterior variance holds noise and possible smoothing bias, but under the hypothesis there is no bias. So a
direction with h effective degrees of freedom adds only h times a chi-square to the statistic.
"""

import numpy as np
from scipy.special import chdtrc, fdtrc

_DEPENDENT = 1e-7  # of the greatest singular value
_MOST = 0.9
_NO_VARIANCE = 1e-11  # of the greatest eigenvalue


def independent_rows(matrix: np.ndarray, sds: np.ndarray) -> np.ndarray:
    """The same hypothesis with no row to spare, whatever the units of the coefficients, which have these SDs."""
    used = np.flatnonzero(matrix.any(axis=0) & (sds > 0))
    out = np.zeros((min(len(matrix), len(used)), matrix.shape[1]))
    if not len(out):
        return out
    _, sizes, rows = np.linalg.svd(matrix[:, used] * sds[used], full_matrices=False)
    out[:, used] = rows / sds[used]
    return out[sizes > _DEPENDENT * sizes[0]]


def whitener(covariance: np.ndarray) -> np.ndarray:
    """Its rows make independent combinations of unit variance, as many as there are."""
    sizes, axes = np.linalg.eigh(covariance)
    kept = sizes > _NO_VARIANCE * sizes.max(initial=0)
    return (axes[:, kept] / np.sqrt(sizes[kept])).T


def p_value(statistic: float, shares: np.ndarray, df: float | None) -> float:
    """From the scaled chi-square with the mean and variance of the sum, or its F if the covariance has only `df`."""
    if not shares.sum() > 0:
        return np.nan
    count = shares.sum() ** 2 / (shares @ shares)
    if df is None:
        return float(chdtrc(count, statistic * count / shares.sum()))
    left = max(df - count + 1, 1.0)  # as in Hotelling's test
    return float(fdtrc(count, left, statistic / shares.sum() * left / (left + count - 1)))


def simes(p_values: np.ndarray) -> float:
    """For the hypothesis that all of these hold."""
    ordered = np.sort(p_values[~np.isnan(p_values)])
    return float((ordered * len(ordered) / np.arange(1, len(ordered) + 1)).min()) if len(ordered) else np.nan


def either(likely: float, other: float) -> float:
    """Bonferroni's p-value for both of two hypotheses, with most of the level spent where failure is `likely`."""
    return likely if np.isnan(other) else float(np.fmin(likely / _MOST, min(other / (1 - _MOST), 1)))
