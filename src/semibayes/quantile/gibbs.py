"""Samplers on the normal-exponential mixture: plain block Gibbs, and Yang & Huang's scheme with Metropolis steps."""

from dataclasses import dataclass

import numpy as np

from semibayes.numerics.precision import Precision
from semibayes.numerics.smoothing import Shrinkage
from semibayes.quantile.chains import Segment
from semibayes.quantile.loss import CheckLoss
from semibayes.quantile.variational import Approximation, Target

_WALK_ACCEPTANCE = 0.25


@dataclass
class State:
    coefficients: np.ndarray
    log_delta: np.ndarray
    sigma: float


@dataclass(frozen=True)
class Walk:
    """A curve's coordinates, and how a unit step in each of its spline coefficients moves them."""

    coordinates: slice
    directions: np.ndarray


class GibbsSampler:
    """With `walks`, those curves move by random-walk Metropolis, with the SD `step` or one tuned in warm-up."""

    warmup, draws, may_stick = 200, 1000, False

    def __init__(
        self, target: Target, fit: Approximation, walks: tuple[Walk, ...] | None = None, step: float | None = None
    ) -> None:
        self.target, self.fit, self.walks, self.step = target, fit, walks, step
        self.work = 20_000 + target.model.rows.starts.size * 8 + target.model.size**3 // 50
        if walks is not None:
            self.warmup, self.draws = 1000, 5000

    def chain(self, seed: np.random.SeedSequence, warmup: int) -> "_Chain":
        return _Chain(self, seed, warmup)


class _Chain:
    def __init__(self, sampler: GibbsSampler, seed: np.random.SeedSequence, warmup: int) -> None:
        self._sampler, self._rng, self._warmup, self._made = sampler, np.random.default_rng(seed), warmup, 0
        fit = sampler.fit
        self.state = State(fit.mean + fit.precision.draw(self._rng), fit.log_delta.copy(), fit.sigma)
        curvature = fit.curvature.dense + np.diag(sampler.target.prior.precision(fit.log_delta)[: fit.precision.size])
        self._steps = np.array(
            [
                sampler.step
                or 2.4 / np.sqrt(np.trace(w.directions.T @ curvature[w.coordinates, w.coordinates] @ w.directions))
                for w in sampler.walks or ()
            ]
        )

    def advance(self, iterations: int) -> Segment:
        target, state = self._sampler.target, self.state
        coefficients, delta2 = (
            np.empty((iterations, len(state.coefficients))),
            np.empty((iterations, len(state.log_delta))),
        )
        sigma = np.empty(iterations)
        for index in range(iterations):
            if self._sampler.walks is None:
                block_sweep(target, state, self._rng)
            else:
                self._walk(self._sampler.walks)
            coefficients[index], delta2[index], sigma[index] = (
                state.coefficients,
                np.exp(2 * state.log_delta),
                state.sigma,
            )
        return Segment(coefficients, delta2, None if target.sigma_prior is None else sigma)

    def _walk(self, walks: tuple[Walk, ...]) -> None:
        chances = metropolis_sweep(self._sampler.target, self.state, walks, self._steps, self._rng)
        self._made += 1
        if self._made <= self._warmup and self._sampler.step is None:
            self._steps *= np.exp((chances - _WALK_ACCEPTANCE) / (self._made + 10) ** 0.6)


def block_sweep(target: Target, state: State, rng: np.random.Generator) -> None:
    """Sigma with the mixing variables integrated out, then those, then all the coefficients at once, then delta."""
    model, loss, prior = target.model, target.loss, target.prior
    residuals = loss.response - model.times(state.coefficients)
    if target.sigma_prior is not None:
        shape, scale = target.sigma_given(loss.scores(residuals) @ residuals)
        state.sigma = scale / rng.standard_gamma(shape)
    weights, scores = _normal_rows(
        loss, residuals, mixing_precisions(residuals, loss.weights / state.sigma, rng), state.sigma
    )
    lam = prior.precision(state.log_delta)
    precision = Precision(model.curvature(weights), lam)
    gradient = model.transpose_times(scores) - lam * (state.coefficients - prior.mean)
    state.coefficients = state.coefficients + precision.solve(gradient) + precision.draw(rng)
    draw_smoothing(prior, state, rng)


def metropolis_sweep(
    target: Target, state: State, walks: tuple[Walk, ...], steps: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """The paper's updates, each given all the others. Returns each curve's chance of acceptance."""
    model, loss, prior = target.model, target.loss, target.prior
    residuals = loss.response - model.times(state.coefficients)
    inverse = mixing_precisions(residuals, loss.weights / state.sigma, rng)
    # The paper's sum of (r - theta1 e)^2 / (2 theta2 e) + e, with its e = tau (1 - tau) / inverse.
    shape, scale = target.sigma_given(
        loss.weights @ (residuals**2 * inverse / 4 + (loss.level - 0.5) * residuals + 1 / (4 * inverse))
    )
    state.sigma = scale / rng.standard_gamma(shape + len(model) / 2)
    draw_smoothing(prior, state, rng)
    weights, scores = _normal_rows(loss, residuals, inverse, state.sigma)
    lam = prior.precision(state.log_delta)
    hessian = model.curvature(weights).dense + np.diag(lam)
    coefficients = state.coefficients.copy()
    gradient = model.transpose_times(scores) - lam * (coefficients - prior.mean)
    chances, linear = np.empty(len(walks)), np.ones(model.size, bool)
    for index, (walk, step) in enumerate(zip(walks, steps, strict=True)):
        span = walk.coordinates
        linear[span] = False
        move = step * walk.directions @ rng.standard_normal(walk.directions.shape[1])
        pushed = hessian[:, span] @ move
        chances[index] = np.exp(min(0.0, move @ (gradient[span] - pushed[span] / 2)))
        if rng.random() < chances[index]:
            coefficients[span] += move
            gradient -= pushed
    block = hessian[linear][:, linear]
    coefficients[linear] += np.linalg.solve(
        block, gradient[linear] + np.linalg.cholesky(block) @ rng.standard_normal(len(block))
    )
    state.coefficients = coefficients
    return chances


def mixing_precisions(residuals: np.ndarray, weights: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Inverse Gaussian with mean 1 / |r| and shape weight / 2, in a form that holds at r = 0."""
    size = np.abs(residuals)
    square = rng.standard_normal(len(size)) ** 2 / weights
    larger = size + square + np.sqrt(square * (square + 2 * size))
    return np.where(rng.random(len(size)) * (larger + size) <= larger, 1 / larger, larger / np.maximum(size**2, 1e-300))


def _normal_rows(
    loss: CheckLoss, residuals: np.ndarray, inverse: np.ndarray, sigma: float
) -> tuple[np.ndarray, np.ndarray]:
    """Each row's precision and score, given the mixing variables."""
    weights = loss.weights * inverse / (2 * sigma)
    return weights, weights * residuals + loss.weights * (loss.level - 0.5) / sigma


def draw_smoothing(prior: Shrinkage, state: State, rng: np.random.Generator) -> None:
    """Each delta given the coefficients: inverse gamma, after a latent variable that makes a half-Cauchy conjugate."""
    squares = (state.coefficients - prior.mean) ** 2
    for j, penalty in enumerate(prior.penalties):
        variance, used = np.exp(2 * state.log_delta[j]), penalty > 0
        shape, scale = -prior.power[j] / 2, prior.rate[j] + penalty @ squares / 2
        if np.isfinite(prior.reach[j]):
            shape, scale = shape + 1, scale + rng.standard_exponential() / (1 / variance + prior.reach[j] ** -2)
        others = np.where(np.arange(len(prior.penalties)) == j, np.inf, state.log_delta)
        rest = prior.precision(others)[used]
        if not rest.any():
            state.log_delta[j] = np.log(scale / rng.standard_gamma(shape + used.sum() / 2)) / 2
            continue
        # A surface's penalties share their coordinates, so nothing is conjugate: take Metropolis steps in log delta^2.
        for _ in range(3):
            pair = variance * np.array([1, np.exp(4 * rng.standard_normal() / np.sqrt(used.sum()))])
            density = np.log(rest + penalty[used] / pair[:, None]).sum(axis=1) / 2 - shape * np.log(pair) - scale / pair
            variance = pair[int(-rng.standard_exponential() < density[1] - density[0])]
        state.log_delta[j] = np.log(variance) / 2
