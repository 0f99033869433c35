"""The covariance of the totals D'wy, from residuals corrected for leverage."""

import numpy as np
from scipy.linalg import lapack

from semibayes.mean.system import System

_NO_RESIDUAL = 1e-6  # a row that keeps less of its variance is fitted exactly, and its residual says nothing
_MOST_INFLUENCES = 2e7  # rows times slopes; beyond it the slopes share the residual degrees of freedom


def kept_shares(system: System, whole: np.ndarray) -> np.ndarray:
    """The diagonal of R R': the share of the errors' variance that each residual keeps. `whole` is `Maps.whole`."""
    weights, groups = system.rows.weights, system.model.groups
    returned = whole @ system.unit_score_covariance() @ whole.T
    if system.rows.weighted:
        kept = 1 - weights * system.quadratic(whole + whole.T) + system.quadratic(returned)
    else:
        kept = 1 - system.quadratic(whole + whole.T - returned)
    if groups is not None:
        kept += system.group_variances(1.0, 1.0)[groups] - 2 * weights / system.group_precision[groups]
    return np.maximum(kept, 0, out=kept)


def row_variances(residuals: np.ndarray, kept: np.ndarray, variance: float) -> np.ndarray:
    """Each row's own estimate of its error's variance; the common `variance` stands in where it has none."""
    return np.where(kept > _NO_RESIDUAL, residuals**2 / np.maximum(kept, _NO_RESIDUAL), variance)


def clustered_scores(system: System, whole: np.ndarray, residuals: np.ndarray, variance: float) -> np.ndarray:
    """The covariance of the totals when errors are correlated within clusters.

    The fit absorbs part of a cluster's mean error, the more so the more the covariates vary between clusters alone.
    Each mean residual is corrected by its own leverage, as in Bell & McCaffrey's estimator, and the rest by 1/count.
    """
    model, weights, clusters = system.model, system.rows.weights, system.rows.clusters
    assert clusters is not None
    mass = np.bincount(clusters, weights)
    count, free_mass = len(mass), mass
    nested = model.groups_within(clusters)
    if model.groups is not None:
        free_mass = np.bincount(clusters, weights * (system.group_ridge / system.group_precision)[model.groups])
    totals = system.cluster_sums(weights, clusters)
    leverage = np.einsum("cp,cp->c", totals @ whole, totals) / (free_mass if nested else mass)
    means = np.bincount(clusters, weights * residuals) / mass
    corrected = means / np.sqrt(np.maximum(1 - leverage, _NO_RESIDUAL))
    scores = weights * ((residuals - means[clusters]) * np.sqrt(count / (count - 1)) + corrected[clusters])
    if nested:  # the residuals' sums then show the spread of the groups as well, with no help from their model
        sums, scatter = model.rows.sums(scores, clusters, count) @ model.basis, system.random_scatter()
    else:
        sums, scatter = system.cluster_sums(scores, clusters), system.random_scatter() + system.group_scatter()
    # A cluster with an intercept of its own has no mean residual, so the common variance stands in.
    fitted_exactly = totals[1 - leverage < _NO_RESIDUAL] / np.sqrt(mass[1 - leverage < _NO_RESIDUAL, None])
    return sums.T @ sums + variance * (scatter + fitted_exactly.T @ fitted_exactly)


def slope_freedoms(system: System, influence: np.ndarray, residuals: np.ndarray, most: float) -> np.ndarray:
    """Satterthwaite's degrees of freedom for each slope's variance, which are few when a few rows make most of it."""
    model, rows = system.model, system.rows
    freedoms = np.full(influence.shape[1], most)
    if len(model) * len(freedoms) > _MOST_INFLUENCES:
        return freedoms
    weighted = rows.weights * residuals
    for index, column in enumerate(system.with_groups(influence).T):
        scores = model.times(column) * weighted
        squares = (scores if rows.clusters is None else np.bincount(rows.clusters, scores)) ** 2
        if squares.any():
            squares /= squares.sum()
            freedoms[index] = np.clip(3 / (squares @ squares) - 2, 1, most)  # a normal error's fourth moment is 3
    return freedoms


def covariance_root(covariance: np.ndarray) -> np.ndarray:
    """L with L L' the covariance, which may be singular."""
    scale = np.sqrt(np.maximum(np.diag(covariance), 0))
    divisor = np.where(scale > 0, scale, 1.0)
    factor, pivots, rank, _ = lapack.dpstrf(covariance / np.outer(divisor, divisor), lower=1)
    root = np.empty((len(scale), max(rank, 1)))
    root[pivots - 1] = np.tril(factor)[:, : root.shape[1]]
    return root * scale[:, None]
