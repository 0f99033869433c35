"""The precision matrix of a design's coordinates. Groups are eliminated by their Schur complement."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg import lapack

from semibayes.errors import InputError
from semibayes.linalg.groups import block_inverses, block_products, block_times, diagonal_blocks


@dataclass(frozen=True)
class Curvature:
    """X'WX in parts: the dense coordinates, the groups' effects against them, and each group's own block."""

    dense: np.ndarray
    cross: np.ndarray  # (effect, dense)
    blocks: np.ndarray  # (group, column, column)

    @classmethod
    def of(cls, dense: np.ndarray) -> "Curvature":
        """For a design with no groups."""
        return cls(dense, np.empty((0, len(dense))), np.empty((0, 0, 0)))

    def factorised(self, prior: np.ndarray) -> "Precision":
        return Precision(self, prior)

    def scaled(self, factor: float) -> "Curvature":
        return Curvature(factor * self.dense, factor * self.cross, factor * self.blocks)

    def blend(self, other: "Curvature", share: float) -> "Curvature":
        """This one, moved that share of the way to the other."""
        pairs = ((self.dense, other.dense), (self.cross, other.cross), (self.blocks, other.blocks))
        return Curvature(*(mine + share * (theirs - mine) for mine, theirs in pairs))


class Elimination:
    """The groups' effects solved for, given the dense coordinates b. `prior` is the effects' own precision."""

    def __init__(self, curvature: Curvature, prior: np.ndarray) -> None:
        self.size, self.columns = len(curvature.dense), curvature.blocks.shape[1]
        #: The effects' covariance given b, in blocks; their mean moves by `-regression @ b`.
        self.inverse, self.regression = curvature.blocks, curvature.cross
        #: The curvature that is left for b: the Schur complement.
        self.reduced = curvature.dense
        if self.columns:
            blocks = curvature.blocks + diagonal_blocks(prior, self.columns)
            self.inverse = block_inverses(blocks)[0]
            self.regression = block_times(self.inverse, curvature.cross)
            self.reduced = curvature.dense - curvature.cross.T @ self.regression

    def reduce(self, right: np.ndarray) -> np.ndarray:
        """The right side of the equations for b alone."""
        return right[: self.size] - self.regression.T @ right[self.size :] if self.columns else right

    def complete(self, dense: np.ndarray, right: np.ndarray) -> np.ndarray:
        """A solution for b, followed by the effects that go with it."""
        if not self.columns:
            return dense
        return np.concatenate([dense, block_times(self.inverse, right[self.size :]) - self.regression @ dense])


class Precision:
    """curvature + diag(prior), factorised."""

    def __init__(self, curvature: Curvature, prior: np.ndarray) -> None:
        self.size = size = len(curvature.dense)
        self.groups = Elimination(curvature, prior[size:])
        # Where the data fit exactly, a penalty can be lost in the curvature's rounding. It is then raised to that.
        for floor in (0.0, 1e-12):
            matrix = self.groups.reduced.copy()
            diagonal = matrix.reshape(-1)[:: size + 1]
            diagonal += prior[:size] + (floor and floor * diagonal.max() * (prior[:size] > 0))
            self._lower, failed = lapack.dpotrf(matrix.T, lower=1, overwrite_a=1)
            if not failed:
                break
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
        """Of each effect with the dense coordinates."""
        return self.groups.regression @ -self.covariance

    @cached_property
    def group_blocks(self) -> np.ndarray:
        """The covariance of each group's effects."""
        return self.groups.inverse - block_products(self.group_covariance, self.groups.regression, self.groups.columns)

    @cached_property
    def variances(self) -> np.ndarray:
        """Of every coordinate: the dense ones, and then the effects."""
        dense = np.einsum("ij,ij->i", self.root, self.root)
        return np.append(dense, np.einsum("gii->gi", self.group_blocks)) if self.groups.columns else dense

    def solve(self, right: np.ndarray) -> np.ndarray:
        """For a vector, or for each column of a matrix."""
        return self.groups.complete(lapack.dpotrs(self._lower, self.groups.reduce(right), lower=1)[0], right)

    def draw(self, rng: np.random.Generator) -> np.ndarray:
        """One normal vector with mean zero and this precision."""
        noise = rng.standard_normal(self.size + len(self.groups.regression))
        dense = lapack.dtrtrs(self._lower, noise[: self.size], lower=1, trans=1)[0]
        if not self.groups.columns:
            return dense
        own = block_times(np.linalg.cholesky(self.groups.inverse), noise[self.size :])
        return np.concatenate([dense, own - self.groups.regression @ dense])
