"""The smoothing, moved several steps on the working linear model between two visits to the rows."""

from dataclasses import dataclass

import numpy as np

from semibayes.inference.newton import Step, solve
from semibayes.inference.priors import Shrinkage
from semibayes.linalg.matrix import DesignMatrix
from semibayes.linalg.precision import Curvature, Precision
from semibayes.models.mean.generalised.likelihood import SETTLED, FamilyLikelihood

_MOST_STEPS = 20
_OVERHEAD = 2e6  # of a step, in multiplications


class WorkingSmoothing:
    """`prior` for the solver, with the same fixed point. Its moves cost about as much as a visit to the rows."""

    def __init__(self, prior: Shrinkage, likelihood: FamilyLikelihood) -> None:
        self._prior, self._likelihood, self.mean = prior, likelihood, prior.mean
        self._steps, self._searched = _affordable(likelihood.model.design), False

    def precision(self, log_delta: np.ndarray) -> np.ndarray:
        return self._prior.precision(log_delta)

    def update(self, log_delta: np.ndarray, coefficients: np.ndarray, posterior: Precision, search: bool) -> np.ndarray:
        move = self._prior.update(log_delta, coefficients, posterior, search)
        self._searched |= search  # sooner, the steps would settle on a smooth fit, from which a search sees less
        # While rows run far, the working model is poor, and the solver must see for itself whether they separate.
        if not (self._steps and self._searched) or self._likelihood.running or np.abs(move).max(initial=0) < SETTLED:
            return move
        # A step so short was a whole one, after which the working model's gradient balances the prior's.
        working = _Quadratic(self.precision(log_delta) * (coefficients - self.mean), self._likelihood.curvature)
        found = solve(working, self._prior, coefficients, log_delta + move, self._steps)
        return found.log_delta + found.move - log_delta


@dataclass
class _Quadratic:
    gradient: np.ndarray
    curvature: Curvature

    def derivatives(self, index: int) -> tuple[np.ndarray, Curvature]:
        return self.gradient, self.curvature

    def advance(self, step: Step) -> np.ndarray:
        self.gradient = step.prior_precision * (step.mean + step.direction - step.prior_mean)
        return step.direction

    def settled(self, step: Step, smoothing_change: float) -> bool:
        return smoothing_change < SETTLED


def _affordable(design: DesignMatrix) -> int:
    """How many steps on the working model take about as long as two on the rows."""
    runs, groups = design.rows.starts.shape[1], design.groups
    visit = len(design) * (1000 + 50 * runs**2) * (3 if groups else 1)
    step = _OVERHEAD + 2 * design.size**3 + groups.size * (1000 + 4 * design.size**2)
    return min(int(2 * visit / step), _MOST_STEPS)
