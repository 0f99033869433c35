"""The normal approximation to a check-loss posterior: the fast method, the pilot's solver and the sampler's map."""

from dataclasses import dataclass

import numpy as np

from semibayes.inference.newton import Step, solve
from semibayes.inference.priors import Shrinkage
from semibayes.linalg.matrix import DesignMatrix
from semibayes.linalg.precision import Curvature, Precision
from semibayes.models.quantile.loss import CheckLoss

_FIRST_MEMORY, _MEMORY_A_PASS, _MOST_MEMORY = 0.1, 0.04, 0.7  # the share of the curvature that earlier passes give
_QUADRATIC_GAIN = 0.5  # over a step that gains less, the loss is as good as quadratic, and needs no line search
_ARMIJO = 0.1  # the share of its promised gain that a step must bring
_SMALL_GAIN = 0.1  # for each degree of freedom: a third of an SD


@dataclass(frozen=True)
class Target:
    """The posterior exp(-loss / sigma) x prior. Sigma is 1, unless it has an inverse gamma (shape, scale) prior."""

    design: DesignMatrix
    loss: CheckLoss
    prior: Shrinkage
    sigma_prior: tuple[float, float] | None = None

    def sigma_given(self, loss: float) -> tuple[float, float]:
        """The inverse gamma law of sigma at this total loss."""
        assert self.sigma_prior is not None
        return self.sigma_prior[0] + len(self.design), self.sigma_prior[1] + loss


@dataclass(frozen=True)
class Start:
    mean: np.ndarray
    log_delta: np.ndarray
    curvature: Curvature
    sigma: float = 1.0


@dataclass(frozen=True, kw_only=True)
class Approximation(Start):
    precision: Precision
    residuals: np.ndarray
    variances: np.ndarray  # of each row's predictor, as the last pass used them
    settled: bool  # its last step was a small part of an SD


def approximate(target: Target, start: Start, passes: int = 60, tolerance: float = 0.02) -> Approximation:
    """Minimise the loss that is expected under the approximation itself.

    It stops when a step moves the mean by `tolerance` posterior SDs a degree of freedom, and the smoothing has settled.
    """
    likelihood = _ExpectedLoss(target, start, tolerance)
    found = solve(likelihood, target.prior, start.mean, start.log_delta, passes)
    return Approximation(
        found.mean,
        found.log_delta,
        found.curvature,
        likelihood.sigma,
        precision=found.precision,
        residuals=likelihood.residuals,
        variances=likelihood.variances,
        settled=found.step.gain < _SMALL_GAIN * max(found.step.edf, 1),
    )


class _ExpectedLoss:
    """The check loss, averaged over the normal approximation that the last step left."""

    def __init__(self, target: Target, start: Start, tolerance: float) -> None:
        self._target, self._tolerance, self._curvature, self.sigma = target, tolerance, start.curvature, start.sigma
        self._precision = Precision(start.curvature, target.prior.precision(start.log_delta))
        self.residuals = target.loss.response - target.design.times(start.mean)

    def derivatives(self, index: int) -> tuple[np.ndarray, Curvature]:
        design = self._target.design
        self.variances = design.predictor_variances(self._precision)
        self._total, scores, curvatures = self._target.loss.expected(self.residuals, self.variances)
        if self._target.sigma_prior is not None:
            shape, scale = self._target.sigma_given(self._total)
            self.sigma = scale / shape
        # Memory of earlier passes keeps the matrix invertible and, as it lengthens, ends any oscillation.
        memory = min(_FIRST_MEMORY + _MEMORY_A_PASS * index, _MOST_MEMORY)
        self._curvature = self._curvature.blend(design.curvature(curvatures).scaled(1 / self.sigma), 1 - memory)
        return design.transpose_times(scores) / self.sigma, self._curvature

    def advance(self, step: Step) -> np.ndarray:
        change, length = self._target.design.times(step.direction), 1.0
        while step.gain * length > _QUADRATIC_GAIN:
            total = self._target.loss.expected(self.residuals - length * change, self.variances)[0]
            if (total - self._total) / self.sigma + step.prior_loss(length) < -_ARMIJO * length * step.gain:
                break
            length /= 2
        self.residuals -= length * change
        self._precision = step.precision
        return length * step.direction

    def settled(self, step: Step, smoothing_change: float) -> bool:
        return step.gain < (5 * self._tolerance) ** 2 * max(step.edf, 1) and smoothing_change < 4 * self._tolerance
