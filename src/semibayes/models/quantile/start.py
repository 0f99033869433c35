"""A robust location for every row, from which the quantile models start."""

import numpy as np

from semibayes.inference.newton import Step, solve
from semibayes.inference.robust import centre_and_spread
from semibayes.linalg.precision import Curvature
from semibayes.models.quantile.loss import CheckLoss
from semibayes.models.quantile.problem import Problem
from semibayes.models.quantile.variational import Approximation, Start, Target, approximate

LEAST_SPREAD = 1e-9  # of the errors, as a share of the response's
_FIRST_DELTA = 0.3  # likewise
CLIP = 4.0  # spreads: a residual counts for no more
_LEAST_STEPS, _MOST_STEPS = 4, 40
_MOST_LEVERAGE = 0.7  # beyond it, a first-order correction overshoots
# A median's loss, rounded off over this many spreads, is robust and nearly as precise as least squares. For normal
# errors, that weight makes its curvature equal its score's variance, and both are then that information.
_WIDTH, _WEIGHT, INFORMATION = 0.8, 3.0, 0.93


def rough_location(problem: Problem) -> tuple[Approximation, float]:
    """Least squares on a clipped response, then a few steps of a robust loss. Also the errors' spread."""
    prior, clipped = problem.prior, _ClippedSquares(problem)
    log_delta = np.full(len(prior.power), np.log(_FIRST_DELTA))
    first = solve(clipped, prior, np.zeros_like(prior.mean), log_delta, _MOST_STEPS, search=True)
    spread = clipped.spread
    loss = robust_loss(problem, spread)
    start = Start(first.mean, first.log_delta + first.move, clipped.unit.scaled(INFORMATION / spread**2))
    return approximate(Target(problem.design, loss, prior), start, passes=3, tolerance=0.1), spread


def robust_loss(problem: Problem, spread: float) -> CheckLoss:
    return CheckLoss(problem.response, problem.mass * (_WEIGHT / spread), 0.5, (_WIDTH * spread) ** 2)


def left_out(loss: CheckLoss, fit: Approximation) -> np.ndarray:
    """Each row's residual from the fit without that row, to first order."""
    _, scores, curvatures = loss.expected(fit.residuals, fit.variances)
    kept = fit.sigma - np.minimum(fit.variances * curvatures, _MOST_LEVERAGE * fit.sigma)
    return fit.residuals + fit.variances * scores / kept


class _ClippedSquares:
    """Least squares, for a response that is kept within a few spreads of the last fit. It starts at zero."""

    def __init__(self, problem: Problem) -> None:
        self._problem, self.unit = problem, problem.design.curvature(None if problem.weights is None else problem.mass)
        centre, self.spread = centre_and_spread(problem.response)
        self._fitted, self._limit, self._chasing = np.full(len(problem.design), centre), CLIP * self.spread, False

    def derivatives(self, index: int) -> tuple[np.ndarray, Curvature]:
        residuals = np.clip(self._problem.response - self._fitted, -self._limit, self._limit)
        if not index:  # the first clipping is about the median, not about the starting point
            residuals += self._fitted
        gradient = self._problem.design.transpose_times(self._problem.mass * residuals)
        return gradient / self.spread**2, self.unit.scaled(self.spread**-2)

    def advance(self, step: Step) -> np.ndarray:
        previous, self._fitted = self._fitted, self._problem.design.times(step.mean + step.direction)
        inflation = np.sqrt(len(previous) / max(len(previous) - step.edf, 1))
        self.spread = max(centre_and_spread(self._problem.response - self._fitted)[1] * inflation, LEAST_SPREAD)
        # A fit that still moves by most of the limit is chasing a whole level that lies far off, not an outlier.
        self._chasing = step.index + 1 >= _LEAST_STEPS and np.abs(self._fitted - previous).max() > 0.75 * self._limit
        self._limit = CLIP * (max(self._limit, self.spread) if self._chasing else self.spread)
        return step.direction

    def settled(self, step: Step, smoothing_change: float) -> bool:
        return step.index + 1 >= _LEAST_STEPS and not self._chasing
