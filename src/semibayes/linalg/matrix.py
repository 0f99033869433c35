"""The design matrix: sparse rows, groups, and coordinates in which every penalty is diagonal."""

from dataclasses import dataclass, field, replace

import numpy as np

from semibayes.linalg.groups import NO_GROUPS, Groups
from semibayes.linalg.precision import Curvature, Precision
from semibayes.linalg.rows import RowMatrix


@dataclass(frozen=True)
class DesignMatrix:
    """The predictor is `rows @ basis @ b[:size] + groups @ b[size:]`.

    `basis @ b[:size]` are the raw coefficients, one for each column of `rows`; column 0 is all ones, whether or not
    the model has an intercept. The first `linear` coordinates are the linear coefficients in the data's units, except
    that an intercept is coordinate 0 and belongs to the centred columns.

    The prior precision of b is diagonal: the sum over j of `penalties[j] / delta[j]**2`, where delta = 1 gives the
    term a typical variance of 1 over the rows.
    """

    rows: RowMatrix
    basis: np.ndarray  # (rows.width, size)
    penalties: np.ndarray  # (count, size + groups.size)
    gram: np.ndarray  # rows'rows, unweighted
    terms: np.ndarray  # (size,) which term each dense coordinate belongs to
    linear: int
    intercept: bool
    groups: Groups = NO_GROUPS
    #: The coordinates of `fx=True` curves, which are orthonormal in their spline coefficients.
    unpenalised: np.ndarray = field(default_factory=lambda: np.empty(0, int))

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def size(self) -> int:
        return self.basis.shape[1]

    @property
    def on_groups(self) -> np.ndarray:
        """Which penalties are those of the groups' effects."""
        return np.any(self.penalties[:, self.size :], axis=1)

    def take(self, rows: np.ndarray | slice) -> "DesignMatrix":
        """The same coordinates on some of the rows. `gram` is only scaled to their number."""
        taken = self.rows.take(rows)
        return replace(self, rows=taken, groups=self.groups.take(rows), gram=self.gram * (len(taken) / len(self)))

    def without_groups(self) -> "DesignMatrix":
        return replace(self, penalties=self.penalties[~self.on_groups, : self.size], groups=NO_GROUPS)

    def times(self, coefficients: np.ndarray) -> np.ndarray:
        fitted = self.rows.times(self.basis @ coefficients[: self.size])
        if self.groups:
            fitted += self.groups.times(coefficients[self.size :])
        return fitted

    def transpose_times(self, scores: np.ndarray) -> np.ndarray:
        return np.concatenate([self.rows.transpose_times(scores) @ self.basis, self.groups.transpose_times(scores)])

    def curvature(self, weights: np.ndarray | None = None) -> Curvature:
        """X' diag(weights) X"""
        dense = self.basis.T @ (self.gram if weights is None else self.rows.gram(weights)) @ self.basis
        if not self.groups:
            return Curvature.of(dense)
        weights = np.ones(len(self)) if weights is None else weights
        return Curvature(dense, self.groups.cross(self.rows, weights) @ self.basis, self.groups.blocks(weights))

    def row_variances(self, dense: np.ndarray, cross: np.ndarray, blocks: np.ndarray) -> np.ndarray:
        """The diagonal of X V X', from the parts of V as `Curvature` has them."""
        variances = self.rows.row_variances(self.basis @ dense @ self.basis.T)
        if self.groups:
            variances += 2 * self.groups.row_covariances(self.rows, cross @ self.basis.T)
            variances += self.groups.row_variances(blocks)
        return variances

    def predictor_variances(self, precision: Precision) -> np.ndarray:
        """At each row, for coordinates of this precision."""
        variances = self.row_variances(precision.covariance, precision.group_covariance, precision.group_blocks)
        return np.maximum(variances, 0, out=variances)

    def mean_squares(self) -> np.ndarray:
        """Of each dense coordinate's column. Where no row bears on one, rounding must not take it below zero."""
        return np.maximum((self.basis * (self.gram @ self.basis)).sum(axis=0) / self.gram[0, 0], 0)

    def shrinking(self, chosen: np.ndarray) -> np.ndarray:
        """The dense penalties, made to cover the `chosen` coordinates that they leave free.

        These join their own term's penalties, or else get a new one after the others.
        """
        penalties = list(self.without_groups().penalties.copy())
        loose = chosen & ~self.penalties[:, : self.size].any(axis=0)
        sizes = self.mean_squares()
        for term in np.unique(self.terms[loose]):
            inside = self.terms == term
            extra = np.where(loose & inside, sizes, 0)
            own = [penalty for penalty in penalties if penalty[inside].any()]
            for penalty in own:
                penalty += extra / len(own)
            if not own:
                penalties.append(extra)
        return np.reshape(penalties, (len(penalties), self.size))
