"""The posterior precision of a model's coordinates. Groups are eliminated by their Schur complement."""

from functools import cached_property

import numpy as np
from scipy.linalg import lapack

from semibayes.errors import InputError
from semibayes.numerics.model import Curvature, Model


class Precision:
    """curvature + diag(prior), factorised."""

    def __init__(self, curvature: Curvature, prior: np.ndarray) -> None:
        self.size = size = len(curvature.dense)
        self.group_precision = curvature.diagonal + prior[size:]
        #: Given the dense coordinates b, the groups' mean moves by `-regression @ b`.
        self.regression = curvature.cross / self.group_precision[:, None]
        schur = curvature.dense - curvature.cross.T @ self.regression if len(prior) > size else curvature.dense.copy()
        schur.reshape(-1)[:: size + 1] += prior[:size]
        self._lower, failed = lapack.dpotrf(schur.T, lower=1, overwrite_a=1)
        if failed:
            raise InputError(
                "The data do not determine the coefficients: the terms are too nearly dependent, or too few rows "
                "inform one of them. Remove a term, merge rare levels or lower k."
            )

    @cached_property
    def root(self) -> np.ndarray:
        """Upper triangular, with `root @ root.T` the covariance of the dense coordinates."""
        return lapack.dtrtri(self._lower, lower=1)[0].T

    @property
    def inverse_root(self) -> np.ndarray:
        return self._lower.T

    @cached_property
    def covariance(self) -> np.ndarray:
        """Of the dense coordinates, with the groups integrated out."""
        return self.root @ self.root.T

    @cached_property
    def group_covariance(self) -> np.ndarray:
        """Of each group with the dense coordinates."""
        return -self.regression @ self.covariance

    @cached_property
    def variances(self) -> np.ndarray:
        """Of every coordinate, dense and then group."""
        if not len(self.group_precision):
            return self.covariance.diagonal()
        groups = 1 / self.group_precision - np.einsum("gp,gp->g", self.group_covariance, self.regression)
        return np.concatenate([self.covariance.diagonal(), groups])

    def solve(self, right: np.ndarray) -> np.ndarray:
        """For a vector, or for each column of a matrix."""
        if not len(self.group_precision):
            return lapack.dpotrs(self._lower, right, lower=1)[0]
        dense, groups = right[: self.size], right[self.size :]
        solved = lapack.dpotrs(self._lower, dense - self.regression.T @ groups, lower=1)[0]
        return np.concatenate([solved, (groups.T / self.group_precision).T - self.regression @ solved])

    def draw(self, rng: np.random.Generator) -> np.ndarray:
        """One normal vector with mean zero and this precision."""
        noise = rng.standard_normal(self.size + len(self.group_precision))
        dense = lapack.dtrtrs(self._lower, noise[: self.size], lower=1, trans=1)[0]
        return np.concatenate([dense, noise[self.size :] / np.sqrt(self.group_precision) - self.regression @ dense])

    def row_variances(self, model: Model) -> np.ndarray:
        """The variance of the predictor at each of the model's rows."""
        raw_root = model.basis @ self.root
        variances = model.rows.row_variances(raw_root @ raw_root.T)
        if model.groups is not None:
            variances += 2 * model.rows.times(self.group_covariance @ model.basis.T, model.groups)
            variances += self.variances[self.size :][model.groups]
        return np.maximum(variances, 0, out=variances)
