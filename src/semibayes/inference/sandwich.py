"""What a sandwich covariance needs of clusters: residuals corrected for leverage, their sums, and their t law."""

import numpy as np

from semibayes.linalg.groups import block_times
from semibayes.linalg.matrix import DesignMatrix
from semibayes.linalg.precision import Elimination


def corrected_residuals(
    residuals: np.ndarray, weights: np.ndarray, clusters: np.ndarray, kept: np.ndarray, count: int
) -> np.ndarray:
    """Residuals as large as the errors. `kept` is the share of each cluster's mean error that the fit leaves.

    The fit absorbs part of that mean, the more so the more the covariates vary between clusters alone. Each mean is
    corrected by its own leverage, as in Bell & McCaffrey's estimator, and the rest by one over the `count` of
    all the clusters.
    """
    means = np.bincount(clusters, weights * residuals) / np.bincount(clusters, weights)
    return (residuals - means[clusters]) * np.sqrt(count / (count - 1)) + (means / np.sqrt(kept))[clusters]


def cluster_sums(
    design: DesignMatrix, scores: np.ndarray, clusters: np.ndarray, regression: np.ndarray | None = None
) -> np.ndarray:
    """(cluster, coordinate): sums of score times row, less what groups with this `regression` absorb."""
    sums = design.rows.sums(scores, clusters, int(clusters.max()) + 1) @ design.basis
    if regression is not None and design.groups:
        sums -= design.groups.cluster_products(scores, clusters, regression)
    return sums


def cluster_leverages(
    design: DesignMatrix, weights: np.ndarray, clusters: np.ndarray, groups: Elimination | None, hat: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each cluster's total of weighted rows, and the share of its mean error that a fit `hat @ D'wy` absorbs."""
    free = weights
    if groups is not None and design.groups.within(clusters):
        free = weights * (1 - design.groups.times(block_times(groups.inverse, design.groups.transpose_times(weights))))
    totals = cluster_sums(design, weights, clusters, None if groups is None else groups.regression)
    return totals, np.einsum("cp,cp->c", totals @ hat, totals) / np.bincount(clusters, free)


def satterthwaite(influences: np.ndarray, most: float) -> float:
    """The degrees of freedom of a variance that sums these squared influences. They are few if a few dominate."""
    squares = influences**2
    if not squares.any():
        return most
    squares /= squares.sum()
    return float(np.clip(3 / (squares @ squares) - 2, 1, most))  # a normal error's fourth moment is 3
