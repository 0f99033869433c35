"""The weighted normal equations, with the largest random intercept absorbed.

A random intercept is part of the error, not a curve to be profiled out. Absorbing it replaces each row d by
d - regression[group], and every product here is of those rows.
"""

from dataclasses import dataclass

import numpy as np

from semibayes.numerics.model import Curvature, Model


@dataclass(frozen=True)
class Rows:
    """What is known of each row besides its covariates. `weights` have mean 1; `clusters` are numbered from 0."""

    y: np.ndarray
    weights: np.ndarray
    weighted: bool
    clusters: np.ndarray | None = None

    @property
    def design_effect(self) -> float:
        """Unequal sampling weights carry this many times less information than equal ones."""
        return float(self.weights @ self.weights) / len(self.weights)


@dataclass(frozen=True)
class System:
    """`ridge` is on the dense coordinates, of which `random` marks those of the smaller random intercepts."""

    model: Model
    rows: Rows
    curvature: Curvature
    ridge: np.ndarray
    random: np.ndarray
    group_ridge: np.ndarray
    group_precision: np.ndarray
    regression: np.ndarray
    gram: np.ndarray

    @classmethod
    def build(cls, model: Model, rows: Rows, curvature: Curvature, ridge: np.ndarray, random: np.ndarray) -> "System":
        group_ridge = ridge[model.size :]
        precision = curvature.diagonal + group_ridge
        regression = curvature.cross / precision[:, None]
        gram = curvature.dense - curvature.cross.T @ regression
        return cls(model, rows, curvature, ridge[: model.size], random, group_ridge, precision, regression, gram)

    @property
    def has_random(self) -> bool:
        return self.model.groups is not None or bool(self.random.any())

    def solve(self, operator: np.ndarray, y: np.ndarray) -> np.ndarray:
        """`operator @ D'wy`, followed by the groups' intercepts that go with it."""
        totals, size = self.model.transpose_times(self.rows.weights * y), self.model.size
        dense = operator @ (totals[:size] - totals[size:] @ self.regression)
        return np.concatenate([dense, totals[size:] / self.group_precision - self.regression @ dense])

    def with_groups(self, change: np.ndarray) -> np.ndarray:
        """Columns of changes to the dense coordinates, extended by the change that each brings to the groups."""
        return np.vstack([change, -self.regression @ change])

    def score_covariance(self, variances: np.ndarray, error_variance: float) -> np.ndarray:
        """Of D'wy about its mean, for independent errors of these variances and for the random intercepts."""
        parts = self.model.curvature(self.rows.weights**2 * variances)
        mixed = parts.cross.T @ self.regression
        within = parts.dense - mixed - mixed.T + (self.regression.T * parts.diagonal) @ self.regression
        return within + error_variance * (self.group_scatter() + self.random_scatter())

    def unit_score_covariance(self) -> np.ndarray:
        if self.rows.weighted:
            return self.score_covariance(np.ones(len(self.model)), 1.0)
        return self.gram + self.random_scatter()

    def group_scatter(self) -> np.ndarray:
        return (self.regression.T * self.group_ridge) @ self.regression

    def random_scatter(self) -> np.ndarray:
        return np.diag(self.ridge * self.random)

    def quadratic(self, matrix: np.ndarray) -> np.ndarray:
        """d' matrix d for each row, where the matrix is symmetric."""
        model = self.model
        values = model.rows.row_variances(model.basis @ matrix @ model.basis.T)
        if model.groups is not None:
            mixed = self.regression @ matrix
            values -= 2 * model.rows.times(mixed @ model.basis.T, model.groups)
            values += np.einsum("gp,gp->g", mixed, self.regression)[model.groups]
        return values

    def cluster_sums(self, scores: np.ndarray, clusters: np.ndarray) -> np.ndarray:
        """The sum of score times row, within each cluster."""
        model, count = self.model, int(clusters.max()) + 1
        sums = model.rows.sums(scores, clusters, count) @ model.basis
        if model.groups is not None:
            from scipy.sparse import csr_array

            sums -= csr_array((scores, (clusters, model.groups)), shape=(count, model.group_count)) @ self.regression
        return sums

    def group_variances(self, variances: np.ndarray | float, error_variance: float) -> np.ndarray:
        """Of each group's estimated intercept about its true one, given the dense coordinates."""
        if self.model.groups is None:
            return np.empty(0)
        noise = np.bincount(self.model.groups, self.rows.weights**2 * variances, self.model.group_count)
        return (noise + error_variance * self.group_ridge) / self.group_precision**2
