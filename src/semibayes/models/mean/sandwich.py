"""The covariance of the totals D'wy, from residuals corrected for leverage."""

import numpy as np

from semibayes.inference.sandwich import cluster_leverages, cluster_sums, corrected_residuals, satterthwaite
from semibayes.models.mean.system import System

_NO_RESIDUAL = 1e-6  # a row that keeps less of its variance is fitted exactly, and its residual says nothing
_ALONE = 0.1  # a row that keeps less would make an interval from its one squared residual
_MOST_INFLUENCES = 2e7  # rows times slopes; beyond it the slopes share the residual degrees of freedom


def kept_shares(system: System, whole: np.ndarray) -> np.ndarray:
    """The diagonal of R R': the share of the errors' variance that each residual keeps. `whole` is `Maps.whole`."""
    weights, groups = system.rows.weights, system.design.groups
    returned = whole @ system.unit_score_covariance() @ whole.T
    if system.rows.weighted:
        kept = 1 - weights * system.quadratic(whole + whole.T) + system.quadratic(returned)
    else:
        kept = 1 - system.quadratic(whole + whole.T - returned)
    if groups:
        kept += groups.row_variances(system.group_blocks(1.0, 1.0))
        kept -= 2 * weights * groups.row_variances(system.groups.inverse)
    return np.maximum(kept, 0, out=kept)


def row_variances(residuals: np.ndarray, kept: np.ndarray, variance: np.ndarray | float) -> np.ndarray:
    """Each row's own estimate of its error's variance. The common `variance` stands in where it has next to none."""
    return np.where(kept > _ALONE, residuals**2 / np.maximum(kept, _ALONE), variance)


def clustered_scores(system: System, whole: np.ndarray, residuals: np.ndarray, variance: float) -> np.ndarray:
    """The covariance of the totals when errors are correlated within clusters."""
    design, weights, clusters, groups = system.design, system.rows.weights, system.rows.clusters, system.groups
    assert clusters is not None
    mass, (totals, leverage) = (
        np.bincount(clusters, weights),
        cluster_leverages(design, weights, clusters, groups, whole),
    )
    scores = weights * corrected_residuals(
        residuals, weights, clusters, np.maximum(1 - leverage, _NO_RESIDUAL), len(mass)
    )
    if design.groups.within(
        clusters
    ):  # the residuals' sums then show the spread of the groups as well, with no help from their model
        sums, scatter = cluster_sums(design, scores, clusters), system.random_scatter()
    else:
        sums = cluster_sums(design, scores, clusters, groups.regression)
        scatter = system.random_scatter() + system.group_scatter()
    # A cluster with an intercept of its own has no mean residual, so the common variance stands in.
    fitted_exactly = totals[1 - leverage < _NO_RESIDUAL] / np.sqrt(mass[1 - leverage < _NO_RESIDUAL, None])
    return sums.T @ sums + variance * (scatter + fitted_exactly.T @ fitted_exactly)


def slope_dfs(system: System, influence: np.ndarray, residuals: np.ndarray, most: float) -> np.ndarray:
    """Satterthwaite's degrees of freedom for each slope's variance, which are few when a few rows make most of it."""
    design, rows = system.design, system.rows
    dfs = np.full(influence.shape[1], most)
    if len(design) * len(dfs) > _MOST_INFLUENCES:
        return dfs
    weighted = rows.weights * residuals
    for index, column in enumerate(system.with_groups(influence).T):
        scores = design.times(column) * weighted
        dfs[index] = satterthwaite(scores if rows.clusters is None else np.bincount(rows.clusters, scores), most)
    return dfs
