"""The root of a covariance matrix, and normal draws from it."""

import numpy as np
from scipy.linalg import lapack

_NONE = np.empty(0)


def covariance_root(covariance: np.ndarray) -> np.ndarray:
    """L with L L' the covariance, which may be singular: a pivoted Cholesky factor, with a column for each rank."""
    sds = _sds(covariance)
    factor, pivots, rank, _ = lapack.dpstrf(covariance / sds / sds[:, None], lower=1)
    root = np.empty((len(sds), max(rank, 1)))
    root[pivots - 1] = np.tril(factor)[:, : root.shape[1]]
    return root * sds[:, None]


def normal_draws(
    mean: np.ndarray, covariance: np.ndarray, count: int, seed: int = 0, variances: np.ndarray = _NONE
) -> np.ndarray:
    """(count, width) draws in mirrored pairs, so that their mean is exact; so is their covariance, if they are many.

    Any last coordinates that `covariance` leaves out are independent, with these `variances`.
    """
    sds = _sds(covariance)
    directions, sizes, _ = np.linalg.svd(covariance_root(covariance) / sds[:, None], full_matrices=False)
    # Made symmetric, the root does not depend on the order of the pivots, which rounding can change.
    root = (directions * sizes) @ directions.T * sds
    noise = np.random.default_rng(seed).standard_normal((count // 2, len(mean)))
    if len(noise) > 2 * len(mean):
        noise = noise @ lapack.dtrtri(np.linalg.cholesky(noise.T @ noise / len(noise)), lower=1)[0].T
    half = np.hstack([noise[:, : len(root)] @ root, noise[:, len(root) :] * np.sqrt(variances)])
    return mean + np.stack([half, -half], axis=1).reshape(-1, len(mean))


def _sds(covariance: np.ndarray) -> np.ndarray:
    return np.sqrt(np.maximum(covariance.diagonal(), 1e-300))
