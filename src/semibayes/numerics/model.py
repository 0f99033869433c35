"""A design as the engines see it: rows, and coordinates in which every penalty is diagonal."""

from dataclasses import dataclass, replace

import numpy as np

from semibayes.numerics.rows import RowMatrix


@dataclass(frozen=True)
class Curvature:
    """X'WX in blocks: the dense coordinates, the groups against them, and the groups' own diagonal."""

    dense: np.ndarray
    cross: np.ndarray
    diagonal: np.ndarray

    @classmethod
    def of(cls, dense: np.ndarray) -> "Curvature":
        """For a model with no groups."""
        return cls(dense, np.empty((0, len(dense))), np.empty(0))

    def scaled(self, factor: float) -> "Curvature":
        return Curvature(factor * self.dense, factor * self.cross, factor * self.diagonal)

    def blend(self, other: "Curvature", share: float) -> "Curvature":
        """This one, moved that share of the way to the other."""
        pairs = ((self.dense, other.dense), (self.cross, other.cross), (self.diagonal, other.diagonal))
        return Curvature(*(mine + share * (theirs - mine) for mine, theirs in pairs))


@dataclass(frozen=True)
class Model:
    """The predictor is `rows @ basis @ b[:size] + b[size:][groups]`.

    `basis @ b[:size]` are the raw coefficients, one for each column of `rows`; column 0 is all ones, whether or not
    the model has an intercept. The first `linear` coordinates are the linear coefficients in the data's units, except
    that an intercept is coordinate 0 and belongs to the centred columns.

    The prior precision of b is diagonal: the sum over j of `penalties[j] / delta[j]**2`, where delta = 1 gives the
    term a typical variance of 1 over the rows. The largest random intercept has no columns: it is the last
    `group_count` coordinates, with the last penalty.
    """

    rows: RowMatrix
    basis: np.ndarray  # (rows.width, size)
    penalties: np.ndarray  # (count, size + group_count)
    gram: np.ndarray  # rows'rows, unweighted
    terms: np.ndarray  # (size,) which term each dense coordinate belongs to
    linear: int
    intercept: bool
    groups: np.ndarray | None = None  # int32
    group_count: int = 0

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def size(self) -> int:
        return self.basis.shape[1]

    def take(self, rows: np.ndarray | slice) -> "Model":
        """The same coordinates on some of the rows. `gram` is only scaled to their number."""
        taken, groups = self.rows.take(rows), None if self.groups is None else self.groups[rows]
        return replace(self, rows=taken, groups=groups, gram=self.gram * (len(taken) / len(self)))

    def without_groups(self) -> "Model":
        if self.groups is None:
            return self
        return replace(self, penalties=self.penalties[:-1, : self.size], groups=None, group_count=0)

    def groups_within(self, clusters: np.ndarray) -> bool:
        """Whether there are groups, and each lies in one cluster."""
        if self.groups is None:
            return False
        home = np.empty(self.group_count, clusters.dtype)
        home[self.groups] = clusters
        return bool((home[self.groups] == clusters).all())

    def times(self, coefficients: np.ndarray) -> np.ndarray:
        fitted = self.rows.times(self.basis @ coefficients[: self.size])
        if self.groups is not None:
            fitted += coefficients[self.size :][self.groups]
        return fitted

    def transpose_times(self, scores: np.ndarray) -> np.ndarray:
        dense = self.rows.transpose_times(scores) @ self.basis
        if self.groups is None:
            return dense
        return np.concatenate([dense, np.bincount(self.groups, scores, self.group_count)])

    def curvature(self, weights: np.ndarray) -> Curvature:
        dense = self.basis.T @ self.rows.gram(weights) @ self.basis
        if self.groups is None:
            return Curvature.of(dense)
        cross = self.rows.sums(weights, self.groups, self.group_count) @ self.basis
        return Curvature(dense, cross, np.bincount(self.groups, weights, self.group_count))

    def plain_curvature(self) -> Curvature:
        """With every weight 1."""
        if self.groups is not None:
            return self.curvature(np.ones(len(self)))
        return Curvature.of(self.basis.T @ self.gram @ self.basis)

    def mean_squares(self) -> np.ndarray:
        """Of each dense coordinate's column."""
        return (self.basis * (self.gram @ self.basis)).sum(axis=0) / self.gram[0, 0]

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
