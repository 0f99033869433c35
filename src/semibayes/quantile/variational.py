"""The normal approximation to a check-loss posterior: the fast method, the pilot's solver and the sampler's map."""

from dataclasses import dataclass

import numpy as np

from semibayes.numerics.model import Curvature, Model
from semibayes.numerics.precision import Precision
from semibayes.numerics.smoothing import Shrinkage
from semibayes.numerics.workers import checkpoint
from semibayes.quantile.loss import CheckLoss


@dataclass(frozen=True)
class Target:
    """The posterior exp(-loss / sigma) x prior. Sigma is 1, unless it has an inverse gamma (shape, scale) prior."""

    model: Model
    loss: CheckLoss
    prior: Shrinkage
    sigma_prior: tuple[float, float] | None = None

    def sigma_given(self, loss: float) -> tuple[float, float]:
        """The inverse gamma law of sigma at this total loss."""
        assert self.sigma_prior is not None
        return self.sigma_prior[0] + len(self.model), self.sigma_prior[1] + loss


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
    """Newton steps on the expected loss, with updates of the smoothing between them.

    It stops when a step moves the mean by `tolerance` posterior SDs a degree of freedom, and the smoothing has settled.
    """
    model, loss, prior = target.model, target.loss, target.prior
    mean, log_delta, curvature, sigma = start.mean, start.log_delta, start.curvature, start.sigma
    residuals = loss.response - model.times(mean)
    precision = Precision(curvature, prior.precision(log_delta))
    for index in range(passes):
        checkpoint()
        variances = precision.row_variances(model)
        total, scores, curvatures = loss.expected(residuals, variances)
        if target.sigma_prior is not None:
            shape, scale = target.sigma_given(total)
            sigma = scale / shape
        # Memory of earlier passes keeps the matrix invertible and, as it lengthens, ends any oscillation.
        curvature = curvature.blend(model.curvature(curvatures).scaled(1 / sigma), 1 - min(0.1 + 0.04 * index, 0.7))
        prior_precision = prior.precision(log_delta)
        precision = Precision(curvature, prior_precision)
        gradient = model.transpose_times(scores) / sigma - prior_precision * (mean - prior.mean)
        step = precision.solve(gradient)
        del scores, curvatures  # at ten million rows, every vector held counts
        gain, change = float(gradient @ step), model.times(step)
        length = 1.0
        while gain * length > 0.5:  # shorter steps than this are within the quadratic's reach
            moved = mean + length * step - prior.mean
            rise = (loss.expected(residuals - length * change, variances)[0] - total) / sigma
            if rise + prior_precision @ (moved**2 - (mean - prior.mean) ** 2) / 2 < -0.1 * length * gain:
                break
            length /= 2
        mean = mean + length * step
        residuals -= length * change
        del change
        move = prior.step(log_delta, mean, precision)
        freedom = len(mean) - prior_precision @ precision.variances
        done = gain < tolerance**2 * 25 * max(freedom, 1) and np.abs(move).max(initial=0) < 4 * tolerance
        if done or index == passes - 1:
            break
        log_delta = log_delta + move
    return Approximation(
        mean,
        log_delta,
        curvature,
        sigma,
        precision=precision,
        residuals=residuals,
        variances=variances,
        settled=gain < 0.1 * max(freedom, 1),
    )
