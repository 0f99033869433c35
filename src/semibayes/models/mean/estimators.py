"""What Wu (2017) and others build on the profile estimate: the linear Bayes, Liu and restricted estimators.

Each is an affine map of the profile estimate, so one record describes them all, and they compose.
"""

from dataclasses import dataclass

import numpy as np

from semibayes.inference.records import Belief


@dataclass(frozen=True)
class Affine:
    """The estimator `gain @ profile + shift`."""

    gain: np.ndarray
    shift: np.ndarray

    def estimate(self, profile: np.ndarray) -> np.ndarray:
        return self.gain @ profile + self.shift

    def mse(self, profile_covariance: np.ndarray, bias_root: np.ndarray) -> np.ndarray:
        return self.gain @ profile_covariance @ self.gain.T + bias_root @ bias_root.T

    def after(self, first: "Affine") -> "Affine":
        return Affine(self.gain @ first.gain, self.estimate(first.shift))


def solve_scaled(matrix: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Solve after scaling to a unit diagonal, since the coefficients' units may differ by many powers of ten."""
    if not len(matrix):
        return right
    scale = np.sqrt(np.abs(np.diag(matrix)))
    scale = np.where(scale > 0, scale, 1.0)
    return (np.linalg.solve(matrix / np.outer(scale, scale), (right.T / scale).T).T / scale).T


def _condition(
    covariance: np.ndarray, rows: np.ndarray, values: np.ndarray, doubt: np.ndarray | float
) -> tuple[Affine, np.ndarray]:
    """Update an estimate of this covariance on the news that `rows @ beta` is `values`, up to a covariance `doubt`."""
    weight = solve_scaled(rows @ covariance @ rows.T + doubt, rows @ covariance).T
    return Affine(np.eye(len(covariance)) - weight @ rows, weight @ values), weight


def linear_bayes(covariance: np.ndarray, belief: Belief) -> tuple[Affine, np.ndarray]:
    """mu + A (profile - mu) with A = T (T + V)^-1, and a root of its mean squared bias, (I - A) T (I - A)'.

    With V = sigma² G^-1 this is Wu's (G + sigma² T^-1)^-1 (X'y + sigma² T^-1 mu).
    """
    rows = np.eye(len(covariance))[belief.positions]
    estimator, weight = _condition(covariance, rows, belief.mean, belief.covariance)
    return estimator, weight @ np.linalg.cholesky(belief.covariance)


def restricted(covariance: np.ndarray, rows: np.ndarray, values: np.ndarray) -> Affine:
    """The nearest coefficients with `rows @ beta = values`, in the metric of the inverse covariance."""
    return _condition(covariance, rows, values, 0.0)[0]


def liu(gram: np.ndarray, d: float) -> Affine:
    """(G + I)^-1 (G + d I) profile."""
    identity = np.eye(len(gram))
    return Affine(solve_scaled(gram + identity, gram + d * identity), np.zeros(len(gram)))


def wald(gap: np.ndarray, covariance: np.ndarray) -> float:
    return float(gap @ solve_scaled(covariance, gap))
