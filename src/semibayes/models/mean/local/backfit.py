"""Backfitting: the curves f_k that solve f_k = T_k (y - the other curves), for any smoothers T_k."""

from collections.abc import Callable, Sequence

import numpy as np

Smoother = Callable[[np.ndarray], np.ndarray]  # acts on each row of a (columns, observations) array

_TOLERANCE = 2e-11  # for columns of length 1
_CRAWLING = 0.5  # one sweep's move, as a share of the last one's
_MOST_SWEEPS = 480
_BATCH_VALUES = 100_000  # columns are solved together while they stay in the cache
_KRYLOV_VALUES = 20_000_000


class NoConvergence(Exception):
    """The backfitting equations are singular, or as good as singular."""


def batches(columns: int, observations: int, most: int = 64) -> list[slice]:
    step = min(max(_BATCH_VALUES // observations, 1), most)
    return [slice(start, min(start + step, columns)) for start in range(0, columns, step)]


def backfit(smoothers: Sequence[Smoother], columns: np.ndarray) -> list[np.ndarray]:
    """Each smoother's part of the fit to each row of `columns`. The first smoother should be the cheapest."""
    first, *others = smoothers
    scale = np.sqrt(np.einsum("cn,cn->c", columns, columns))[:, None]
    scale[scale == 0] = 1.0
    target, curves = columns / scale, np.zeros((len(others), *columns.shape))

    def sweep(target: np.ndarray | float, curves: np.ndarray) -> float:
        """Update the curves in place, and return how far they moved."""
        residual, moved = target - curves.sum(axis=0), 0.0
        residual -= first(residual)
        for smoother, curve in zip(others, curves, strict=True):
            step = smoother(residual + curve)
            step -= curve
            curve += step
            residual -= step
            moved += np.vdot(step, step)
        return float(np.sqrt(moved))

    moved, rate = sweep(target, curves), _CRAWLING / 2
    while moved * rate > _TOLERANCE and rate < _CRAWLING:
        moved, previous = sweep(target, curves), moved
        rate = moved / previous
    if moved * min(rate, 1) > _TOLERANCE:
        curves = _fixed_point(sweep, target, curves)
    curves *= scale
    return [first(columns - curves.sum(axis=0)), *curves]


def _fixed_point(sweep: Callable[..., float], target: np.ndarray, start: np.ndarray) -> np.ndarray:
    """Sweeps crawl when the covariates are strongly correlated; GMRES finds where they would end."""
    from scipy.sparse.linalg import LinearOperator, gmres

    def swept(target: np.ndarray | float, curves: np.ndarray) -> np.ndarray:
        curves = curves.reshape(start.shape).copy()
        sweep(target, curves)
        return curves.ravel()

    restart = min(max(_KRYLOV_VALUES // start.size, 6), 60)
    solution, failed = gmres(
        LinearOperator((start.size, start.size), matvec=lambda curves: curves - swept(0.0, curves), dtype=float),
        swept(target, np.zeros(start.size)),
        start.ravel(),
        rtol=0,
        atol=_TOLERANCE,
        restart=restart,
        maxiter=_MOST_SWEEPS // restart,
    )
    if failed:
        raise NoConvergence
    return solution.reshape(start.shape)
