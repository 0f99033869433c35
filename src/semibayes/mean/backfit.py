"""Backfitting: the curves f_k that solve f_k = T_k (y - the other curves), for any smoothers T_k."""

from collections.abc import Callable, Sequence

import numpy as np

Smoother = Callable[[np.ndarray], np.ndarray]  # acts on each row of a (columns, observations) array

_TOLERANCE = 1e-11
_MOST_SWEEPS = 600
_BATCH_VALUES = 100_000  # columns are solved together while they stay in the cache
_KRYLOV_VALUES = 20_000_000


class NoConvergence(Exception):
    """The backfitting equations are singular, or as good as singular."""


def batches(columns: int, observations: int, most: int = 64) -> list[slice]:
    step = min(max(_BATCH_VALUES // observations, 1), most)
    return [slice(start, min(start + step, columns)) for start in range(0, columns, step)]


def backfit(smoothers: Sequence[Smoother], columns: np.ndarray) -> list[np.ndarray]:
    """Each smoother's part of the fit to each row of `columns`.

    Plain sweeps crawl when the covariates are correlated, so GMRES looks for their fixed point instead.
    """
    from scipy.sparse.linalg import LinearOperator, gmres

    first, *others = smoothers
    if not others:
        return [first(columns)]
    scale = np.abs(columns).max(axis=1, keepdims=True)
    scale[scale == 0] = 1.0
    shape = (len(others), *columns.shape)

    def sweep(target: np.ndarray | float, curves: np.ndarray) -> np.ndarray:
        curves = curves.reshape(shape).copy()
        residual = target - curves.sum(axis=0)
        residual -= first(residual)
        for smoother, curve in zip(others, curves, strict=True):
            residual += curve
            curve[:] = smoother(residual)
            residual -= curve
        return curves.ravel()

    size = len(others) * columns.size
    restart = min(max(_KRYLOV_VALUES // size, 6), 60)
    solution, failed = gmres(
        LinearOperator((size, size), matvec=lambda curves: curves - sweep(0.0, curves), dtype=float),
        sweep(columns / scale, np.zeros(size)),
        rtol=_TOLERANCE,
        atol=_TOLERANCE,
        restart=restart,
        maxiter=_MOST_SWEEPS // restart,
    )
    if failed:
        raise NoConvergence
    curves = solution.reshape(shape)
    curves *= scale
    return [first(columns - curves.sum(axis=0)), *curves]
