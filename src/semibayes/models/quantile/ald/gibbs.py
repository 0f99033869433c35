"""Plain block Gibbs on the normal-exponential mixture. It mixes slowly in the tails, but needs no approximation."""

import numpy as np

from semibayes.inference.mcmc.chains import Segment
from semibayes.linalg.precision import Precision
from semibayes.models.quantile.ald.conditionals import arrays_of, draw_inverses, draw_smoothing
from semibayes.models.quantile.variational import Approximation, Target


class GibbsSampler:
    warmup, draws, may_stick = 200, 1000, False

    def __init__(self, target: Target, fit: Approximation) -> None:
        self.target, self.fit = target, fit
        self.work = 20_000 + target.design.rows.starts.size * 8 + target.design.size**3 // 50

    def chain(self, seed: np.random.SeedSequence, warmup: int) -> "GibbsChain":
        rng, fit = np.random.default_rng(seed), self.fit
        return GibbsChain(self.target, fit.mean + fit.precision.draw(rng), fit.log_delta.copy(), rng)


class GibbsChain:
    def __init__(
        self, target: Target, coefficients: np.ndarray, log_delta: np.ndarray, rng: np.random.Generator
    ) -> None:
        self.target, self.coefficients, self.log_delta, self.sigma = target, coefficients, log_delta, 1.0
        self._prior, self._rng = arrays_of(target.prior), rng

    def advance(self, iterations: int) -> Segment:
        coefficients, log_delta, sigma = (
            np.array(draws) for draws in zip(*(self._sweep() for _ in range(iterations)), strict=True)
        )
        return Segment(coefficients, np.exp(2 * log_delta), None if self.target.sigma_prior is None else sigma)

    def _sweep(self) -> tuple[np.ndarray, np.ndarray, float]:
        """Sigma with the mixing variables integrated out, then those, then all the coefficients at once, then delta."""
        design, loss, prior, rng = self.target.design, self.target.loss, self.target.prior, self._rng
        residuals = loss.response - design.times(self.coefficients)
        if self.target.sigma_prior is not None:
            shape, scale = self.target.sigma_given(loss.scores(residuals) @ residuals)
            self.sigma = scale / rng.standard_gamma(shape)
        precisions = loss.weights * draw_inverses(residuals, loss.weights, self.sigma, rng) / (2 * self.sigma)
        scores = precisions * residuals + loss.weights * (loss.level - 0.5) / self.sigma
        lam = prior.precision(self.log_delta)
        precision = Precision(design.curvature(precisions), lam)
        gradient = design.transpose_times(scores) - lam * (self.coefficients - prior.mean)
        self.coefficients = self.coefficients + precision.solve(gradient) + precision.draw(rng)
        draw_smoothing(self._prior, self.coefficients, self.log_delta, rng)
        return self.coefficients, self.log_delta.copy(), self.sigma
