"""Yang & Huang's own scheme: Gibbs draws for all but the curves, and one random-walk step for each curve in a sweep."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from semibayes.inference.mcmc.chains import Segment
from semibayes.linalg.jit import doubles, kernel
from semibayes.models.quantile.ald.conditionals import PriorArrays, arrays_of, draw_inverses, draw_smoothing
from semibayes.models.quantile.variational import Approximation, Target

_ACCEPTANCE = 0.25  # near the best rate for a random walk in several dimensions


@dataclass(frozen=True)
class Walk:
    """A curve's coordinates, and how a unit step in each of its spline coefficients moves them."""

    coordinates: slice
    directions: np.ndarray


class _Scheme(NamedTuple):
    columns: np.ndarray  # (coordinate, row); the linear coordinates come first
    linear: int
    spans: np.ndarray  # (curve, 2): where its coordinates start and stop
    directions: np.ndarray  # (coordinate, the most spline coefficients)
    response: np.ndarray
    weights: np.ndarray
    tau: float
    sigma_shape: float
    sigma_scale: float


class MetropolisSampler:
    """The proposal's SD is `step`, or else is tuned in warm-up."""

    warmup, draws, may_stick = 1000, 5000, False

    def __init__(self, target: Target, fit: Approximation, walks: tuple[Walk, ...], step: float | None) -> None:
        design, loss = target.design, target.loss
        self.target, self.fit, self.tunes, self.work = target, fit, step is None, 2000 + len(design) * design.size
        directions = np.zeros((design.size, max((walk.directions.shape[1] for walk in walks), default=0)))
        steps, precision = [], fit.precision.inverse_root
        for walk in walks:
            directions[walk.coordinates, : walk.directions.shape[1]] = walk.directions
            steps.append(step or 2.4 / np.linalg.norm(precision[:, walk.coordinates] @ walk.directions))
        self.steps = np.array(steps, float)
        spans = np.array([(w.coordinates.start, w.coordinates.stop) for w in walks], int)
        columns = np.array([design.times(unit) for unit in np.eye(design.size)])
        shape, scale = target.sigma_given(0.0)
        self.scheme = _Scheme(
            columns, design.linear, spans.reshape(-1, 2), directions, doubles(loss.response), doubles(loss.weights),
            float(loss.level), shape + len(design) / 2, float(scale),
        )  # fmt: skip

    def chain(self, seed: np.random.SeedSequence, warmup: int) -> "_Chain":
        return _Chain(self, np.random.default_rng(seed), warmup)


class _Chain:
    def __init__(self, sampler: MetropolisSampler, rng: np.random.Generator, warmup: int) -> None:
        fit = sampler.fit
        self._sampler, self._rng, self._steps = sampler, rng, sampler.steps.copy()
        self._state = np.concatenate([fit.mean + fit.precision.draw(rng), fit.log_delta, [fit.sigma]])
        self._made, self._tuned = 0, warmup * sampler.tunes

    def advance(self, iterations: int) -> Segment:
        sampler, out = self._sampler, np.empty((iterations, len(self._state)))
        numbers = np.arange(self._made, self._made + iterations)
        gains = np.where(numbers < self._tuned, (numbers + 10.0) ** -0.6, 0)
        _sweeps(sampler.scheme, arrays_of(sampler.target.prior), self._state, self._steps, gains, self._rng, out)
        self._made, size = self._made + iterations, sampler.target.design.size
        return Segment(out[:, :size], np.exp(2 * out[:, size:-1]), out[:, -1])


@kernel
def _sweeps(
    scheme: _Scheme,
    prior: PriorArrays,
    state: np.ndarray,
    steps: np.ndarray,
    gains: np.ndarray,
    rng: np.random.Generator,
    out: np.ndarray,
) -> None:
    """`state` and each row of `out` hold the coordinates, each log delta and sigma."""
    columns, linear, weights, skew = scheme.columns, scheme.linear, scheme.weights, scheme.tau - 0.5
    penalties, fixed, mean = prior[:3]
    coefficients, log_delta = state[: len(columns)], state[len(columns) : -1]
    residuals = scheme.response - coefficients @ columns
    for sweep in range(len(out)):
        inverses = draw_inverses(residuals, weights, state[-1], rng)
        # The paper's sum of (r - theta1 e)^2 / (2 theta2 e) + e.
        total = weights @ (residuals * (residuals * inverses / 4 + skew) + 0.25 / inverses)
        sigma = state[-1] = (scheme.sigma_scale + total) / rng.standard_gamma(scheme.sigma_shape)
        precisions, tilt = weights * inverses / (2 * sigma), weights * (skew / sigma)
        draw_smoothing(prior, coefficients, log_delta, rng)
        lam = fixed + np.exp(-2 * log_delta) @ penalties if len(log_delta) else fixed
        if linear:
            block = columns[:linear]
            hessian = (block * precisions) @ block.T + np.diag(lam[:linear])
            gradient = block @ (precisions * residuals + tilt) - lam[:linear] * (coefficients[:linear] - mean[:linear])
            move = np.linalg.solve(hessian, gradient + np.linalg.cholesky(hessian) @ rng.standard_normal(linear))
            coefficients[:linear] += move
            residuals -= move @ block
        for curve in range(len(steps)):
            span = slice(scheme.spans[curve, 0], scheme.spans[curve, 1])
            move = steps[curve] * (scheme.directions[span] @ rng.standard_normal(scheme.directions.shape[1]))
            change = move @ columns[span]
            gain = change @ (precisions * (residuals - change / 2) + tilt)
            chance = np.exp(min(0.0, gain - move @ (lam[span] * (coefficients[span] - mean[span] + move / 2))))
            if rng.random() < chance:
                coefficients[span] += move
                residuals -= change
            steps[curve] *= np.exp(gains[sweep] * (chance - _ACCEPTANCE))
        for index in range(len(state)):
            out[sweep, index] = state[index]
