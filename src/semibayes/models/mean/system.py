"""The weighted normal equations, with the largest random intercept absorbed.

A random intercept is part of the error, not a curve to be profiled out. Absorbing it replaces each row d by
d - regression[group], and every product here is of those rows.
"""

from dataclasses import dataclass

import numpy as np

from semibayes.linalg.groups import block_products, block_times, diagonal_blocks
from semibayes.linalg.matrix import DesignMatrix
from semibayes.linalg.precision import Curvature, Elimination


@dataclass(frozen=True)
class Observations:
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

    design: DesignMatrix
    rows: Observations
    curvature: Curvature
    ridge: np.ndarray
    random: np.ndarray
    group_ridge: np.ndarray
    groups: Elimination

    @classmethod
    def build(
        cls, design: DesignMatrix, rows: Observations, curvature: Curvature, ridge: np.ndarray, random: np.ndarray
    ) -> "System":
        dense, groups = ridge[: design.size], ridge[design.size :]
        return cls(design, rows, curvature, dense, random, groups, Elimination(curvature, groups))

    @property
    def gram(self) -> np.ndarray:
        return self.groups.reduced

    @property
    def has_random(self) -> bool:
        return bool(self.design.groups or self.random.any())

    def solve(self, operator: np.ndarray, y: np.ndarray) -> np.ndarray:
        """`operator @ D'wy`, followed by the groups' effects that go with it."""
        totals = self.design.transpose_times(self.rows.weights * y)
        return self.groups.complete(operator @ self.groups.reduce(totals), totals)

    def with_groups(self, change: np.ndarray) -> np.ndarray:
        """Columns of changes to the dense coordinates, extended by the change that each brings to the groups."""
        return np.vstack([change, -self.groups.regression @ change])

    def score_covariance(self, variances: np.ndarray, error_variance: float) -> np.ndarray:
        """Of D'wy about its mean, for independent errors of these variances and for the random intercepts."""
        parts, regression = self.design.curvature(self.rows.weights**2 * variances), self.groups.regression
        mixed = parts.cross.T @ regression
        within = parts.dense - mixed - mixed.T + regression.T @ block_times(parts.blocks, regression)
        return within + error_variance * (self.group_scatter() + self.random_scatter())

    def unit_score_covariance(self) -> np.ndarray:
        if self.rows.weighted:
            return self.score_covariance(np.ones(len(self.design)), 1.0)
        return self.gram + self.random_scatter()

    def group_scatter(self) -> np.ndarray:
        return (self.groups.regression.T * self.group_ridge) @ self.groups.regression

    def random_scatter(self) -> np.ndarray:
        return np.diag(self.ridge * self.random)

    def quadratic(self, matrix: np.ndarray) -> np.ndarray:
        """d' matrix d for each row, where the matrix is symmetric."""
        mixed = self.groups.regression @ matrix
        blocks = block_products(mixed, self.groups.regression, self.groups.columns)
        return self.design.row_variances(matrix, -mixed, blocks)

    def group_blocks(self, variances: np.ndarray | float, error_variance: float) -> np.ndarray:
        """The covariance of each group's estimated effects about its true ones, given the dense coordinates."""
        if not self.design.groups:
            return self.groups.inverse
        noise = self.design.groups.blocks(self.rows.weights**2 * variances)
        noise += diagonal_blocks(error_variance * self.group_ridge, self.groups.columns)
        return self.groups.inverse @ noise @ self.groups.inverse
