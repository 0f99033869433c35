"""The Gaussian likelihood. It visits the rows once, and then works from their sums."""

import numpy as np

from semibayes.inference.newton import Solution, Step, solve
from semibayes.inference.priors import Shrinkage
from semibayes.linalg.matrix import DesignMatrix
from semibayes.linalg.precision import Curvature, Precision

_MOST_STEPS = 100
_SETTLED = 0.01  # in log delta, and in the log of the errors' variance
_LEAST_VARIANCE = 1e-12  # of the errors, as a share of the response's: data without noise still need a penalty


def penalised_least_squares(
    design: DesignMatrix, curvature: Curvature, y: np.ndarray, weights: np.ndarray, prior: Shrinkage
) -> tuple[Solution, "GaussianLikelihood"]:
    """With the smoothing and the errors' variance at the mode of their marginal posterior. `weights` have mean 1."""
    spread = float(weights @ (y - weights @ y / len(y)) ** 2) / len(y)
    log_delta = np.full(len(prior.penalties), 0.5 * np.log(spread) - 1)
    # Later fits are departures from this one, so that their sums of squares do not cancel.
    start = Precision(curvature, spread * prior.precision(log_delta)).solve(design.transpose_times(weights * y))
    likelihood = GaussianLikelihood(design, curvature, y - design.times(start), weights, spread)
    return solve(likelihood, prior, start, log_delta, _MOST_STEPS, search=True), likelihood


class GaussianLikelihood:
    """It starts where the `residuals` are, with the errors' `variance` at `spread`, which is the response's."""

    def __init__(
        self, design: DesignMatrix, curvature: Curvature, residuals: np.ndarray, weights: np.ndarray, spread: float
    ) -> None:
        self._curvature, self._count = curvature, len(residuals)
        #: Unequal sampling weights carry this many times less information than equal ones.
        self.design_effect = float(weights @ weights) / len(weights)
        self._score, self._rss = design.transpose_times(weights * residuals), float(weights @ residuals**2)
        self._spread = self.variance = self.noise = spread

    def derivatives(self, index: int) -> tuple[np.ndarray, Curvature]:
        self.noise = self.design_effect * self.variance
        return self._score / self.noise, self._curvature.scaled(1 / self.noise)

    def advance(self, step: Step) -> np.ndarray:
        # At the minimum the score balances the prior, which saves a product with the curvature.
        score = self.noise * step.prior_precision * (step.mean + step.direction - step.prior_mean)
        self._rss, self._score = self._rss - step.direction @ (self._score + score), score
        # A half-Cauchy prior on sigma keeps a fit to very few rows from passing through them all.
        df = self._count - step.edf + 2 * self.variance / (self.variance + self._spread)
        self.variance = max((self._rss + self.variance) / df, _LEAST_VARIANCE * self._spread)
        return step.direction

    def settled(self, step: Step, smoothing_change: float) -> bool:
        return max(smoothing_change, abs(np.log(self.design_effect * self.variance / self.noise))) < _SETTLED
