"""The Gaussian likelihood. It visits the rows once, and then works from their sums."""

import numpy as np

from semibayes.inference.newton import Step
from semibayes.linalg.matrix import DesignMatrix
from semibayes.linalg.precision import Curvature
from semibayes.models.mean.system import Observations

_SETTLED = 0.01  # in log delta, and in the log of the errors' variance
_LEAST_VARIANCE = 1e-12  # of the errors, as a share of the response's: data without noise still need a penalty


class GaussianLikelihood:
    """`spread` is the response's variance, at which the errors' `variance` starts."""

    def __init__(
        self, design: DesignMatrix, curvature: Curvature, rows: Observations, start: np.ndarray, spread: float
    ) -> None:
        residuals = rows.y - design.times(start)
        self._curvature, self._count, self._design_effect = curvature, len(residuals), rows.design_effect
        self._score, self._rss = design.transpose_times(rows.weights * residuals), float(rows.weights @ residuals**2)
        self._spread = self.variance = self.noise = spread

    def derivatives(self, index: int) -> tuple[np.ndarray, Curvature]:
        self.noise = self._design_effect * self.variance
        return self._score / self.noise, self._curvature.scaled(1 / self.noise)

    def advance(self, step: Step) -> float:
        # At the minimum the score balances the prior, which saves a product with the curvature.
        score = self.noise * step.prior_precision * (step.mean + step.direction - step.prior_mean)
        self._rss, self._score = self._rss - step.direction @ (self._score + score), score
        # A half-Cauchy prior on sigma keeps a fit to very few rows from passing through them all.
        df = self._count - step.edf + 2 * self.variance / (self.variance + self._spread)
        self.variance = max((self._rss + self.variance) / df, _LEAST_VARIANCE * self._spread)
        return 1.0

    def settled(self, step: Step, smoothing_change: float) -> bool:
        return max(smoothing_change, abs(np.log(self._design_effect * self.variance / self.noise))) < _SETTLED
