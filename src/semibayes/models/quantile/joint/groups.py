"""Random effects in the joint model. They shift all of a group's quantiles alike, and so enter one contrast only.

That contrast is the errors' efficient score for location. Solving each group's own equation for its effect, and
putting the answer into the rest, gives the mixed model's equations for the coefficients.
"""

import numpy as np

from semibayes.linalg.groups import block_times, diagonal_blocks
from semibayes.linalg.precision import Elimination
from semibayes.models.quantile.pilot import Pilot
from semibayes.models.quantile.problem import Problem

_LEAST_KEPT = 0.01  # with next to no repeats, the prior decides
_LEAST_LOST = 0.1  # of the effect's own variance, so that the group's equation stays smooth


def location_first(contrasts: np.ndarray, densities: np.ndarray) -> np.ndarray:
    """The contrasts, turned so that only the first of them moves when all the quantiles shift together."""
    slopes = contrasts @ densities
    turn = np.linalg.qr(slopes[:, None], mode="complete")[0].T
    return turn * np.sign(turn[0] @ slopes) @ contrasts


class GroupEquations:
    """`slope` is the first contrast's derivative in a standardised error. With no groups, all is empty."""

    def __init__(self, problem: Problem, pilot: Pilot, slope: float) -> None:
        design, groups, mass = problem.design, problem.design.groups, problem.mass
        self._groups, self._mass = groups, mass
        self.prior = problem.prior.precision(pilot.location.log_delta)[design.size :]
        # One weight for all of a group's rows, so that its effect absorbs exactly what they have in common.
        typical = np.bincount(groups.codes, mass / pilot.scales) / np.bincount(groups.codes, mass)
        self._gains = np.repeat(slope * typical, len(groups.columns))
        #: Each row's information about its group's effect.
        self.weights = slope**2 * typical[groups.codes] * mass / pilot.scales
        curvature, squared = design.curvature(self.weights), design.curvature(mass**2)
        self.elimination = elimination = Elimination(curvature, self.prior)
        regression, self._pulls = elimination.regression, elimination.regression / self._gains[:, None]
        #: What the effects take from the first contrast's H, and what they leave of its G.
        self.absorbed = curvature.cross.T @ self._pulls / slope
        mixed = squared.cross.T @ regression
        self.scatter = self._pulls * np.sqrt(self.prior)[:, None]
        self.covariance = squared.dense - mixed - mixed.T + regression.T @ block_times(squared.blocks, regression)
        self.covariance += self.scatter.T @ self.scatter
        noise = squared.blocks * (slope * typical[:, None, None]) ** 2 + diagonal_blocks(
            self.prior, len(groups.columns)
        )
        #: The covariance of each group's effects, given the coefficients.
        self.blocks = elimination.inverse @ noise @ elimination.inverse
        variances = groups.row_variances(elimination.inverse)
        leverages = self.weights * variances
        #: The share of a row's information on its spread that its residual keeps, as in restricted maximum likelihood.
        self.kept = max(float(np.average((1 - leverages) ** 2, weights=mass)), _LEAST_KEPT)
        shared = 2 * mass * pilot.scales * typical[groups.codes] * variances
        own = groups.row_variances(self.blocks)
        #: The variance that each row's residual lacks, as its own error went into its group's effect.
        self.lost = np.maximum(shared - own, _LEAST_LOST * own)

    def residuals(self, scores: np.ndarray, effects: np.ndarray) -> np.ndarray:
        """Of the groups' own equations, from each row's first contrast."""
        return self._gains * self._groups.transpose_times(self._mass * scores) - self.prior * effects

    def absorbed_sums(self, residuals: np.ndarray) -> np.ndarray:
        """What solving those equations would take from the first contrast's sums."""
        return residuals @ self._pulls

    def step(self, residuals: np.ndarray, location_change: np.ndarray) -> np.ndarray:
        return block_times(self.elimination.inverse, residuals) - self.elimination.regression @ location_change
