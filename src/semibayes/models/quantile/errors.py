"""A fit's sampling error in factored form, and the pieces of a sandwich estimate of it."""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri, stdtrit

from semibayes.inference.posterior import Joint
from semibayes.linalg.matrix import DesignMatrix
from semibayes.linalg.precision import Curvature, Precision

_ROWS_OF_TRUST = 20  # near the quantile: with this many, a kernel estimate of the curvature gets half the weight


@dataclass(frozen=True)
class Errors:
    """One quantile's error as `own` and `shared` times standard normals; all quantiles have the same `shared` ones."""

    own: np.ndarray
    shared: np.ndarray
    scores: np.ndarray  # of some rows: their correlation between quantiles is that of the `own` normals

    @property
    def covariance(self) -> np.ndarray:
        return self.own @ self.own.T + self.shared @ self.shared.T


def joint_of(design: DesignMatrix, errors: list[Errors]) -> Joint | None:
    if len(errors) == 1:
        return None
    scores = np.array([error.scores for error in errors])
    scores /= np.linalg.norm(scores, axis=1, keepdims=True) + 1e-300
    shared = np.array([error.shared for error in errors])
    stacked = shared.reshape(len(errors) * design.size, -1)
    if stacked.shape[1] > len(stacked):  # with many clusters, fewer columns have the same products
        shared = np.transpose(np.linalg.qr(stacked.T, mode="r")).reshape(len(errors), design.size, -1)
    return Joint(scores @ scores.T, design.basis @ np.array([error.own for error in errors]), design.basis @ shared)


def root_of(matrix: np.ndarray) -> np.ndarray:
    """L with L L' equal to a positive semi-definite matrix, to within rounding."""
    return np.linalg.cholesky(matrix + (1e-13 * np.trace(matrix) + 1e-300) * np.eye(len(matrix)))


def inverse_of(curvature: np.ndarray, lam: np.ndarray) -> np.ndarray:
    return Precision(Curvature.of(curvature), lam).covariance


def blended(expected: np.ndarray, seen: np.ndarray, nearby: float) -> np.ndarray:
    """The loss's curvature as a model expects it, moved towards a kernel estimate as far as its `nearby` rows allow."""
    share = nearby / (nearby + _ROWS_OF_TRUST)
    return (1 - share) * expected + share * seen


def left_out_sums(
    design: DesignMatrix,
    clusters: np.ndarray,
    scores: np.ndarray,
    curvatures: np.ndarray,
    inverse: np.ndarray,
    order: int = 4,
) -> np.ndarray:
    """(coordinate, cluster): sums of scores, as they would be had each cluster been left out.

    That is a power series in the cluster's leverage, taken to this `order`. The first is enough for single rows, but
    one cluster can hold most of what is known about its stretch of a curve.
    """
    rows, count = design.rows, int(clusters.max()) + 1
    raw_inverse = design.basis @ inverse @ design.basis.T
    sums = left_out = rows.sums(scores, clusters, count)
    for _ in range(order):
        left_out = sums + rows.sums(curvatures * rows.times(left_out @ raw_inverse, clusters), clusters, count)
    return (left_out @ design.basis).T


def student_factor(edf: float) -> float:
    """Makes normal 95% intervals as wide as Student's t would."""
    return float(stdtrit(edf, 0.975) / ndtri(0.975))


def few_clusters_factor(clusters: np.ndarray, scores: np.ndarray) -> float:
    """With Satterthwaite's degrees of freedom, which are few when a few clusters hold most of a tail's rows."""
    squares = np.bincount(clusters, scores) ** 2
    edf = 2 * squares.sum() * squares.mean() / (squares.var() + 1e-300)
    return student_factor(min(max(edf, 1), len(squares) - 1))
