"""A sampler for a normal likelihood under a shrinkage prior: all the coordinates at once, and then each delta."""

import numpy as np

from semibayes.inference.integration import IntegratedShrinkage
from semibayes.inference.mcmc.chains import Segment
from semibayes.inference.priors import Shrinkage
from semibayes.linalg.jit import doubles, kernel
from semibayes.linalg.precision import Curvature, Precision

_TRIES = 6  # for each delta in a sweep: they cost little beside the coordinates' Cholesky factor
_STRIDE = 2.4  # posterior SDs: the best for a random walk in one dimension


class NormalSampler:
    """The log likelihood is `pull @ b - b @ information @ b / 2`, and the prior has mean zero.

    `fitted` only guides the moves of delta, each of which carries its coordinates along. A Metropolis test keeps them
    exact.
    """

    warmup, draws, may_stick = 30, 250, False

    def __init__(
        self, information: np.ndarray, pull: np.ndarray, prior: Shrinkage, fitted: IntegratedShrinkage
    ) -> None:
        self.information, self.pull, self.prior, self.fitted = doubles(information), pull, prior, fitted
        self.work = 50_000 + len(pull) ** 3 // 100

    def chain(self, seed: np.random.SeedSequence, warmup: int) -> "_Chain":
        return _Chain(self, np.random.default_rng(seed))


class _Chain:
    def __init__(self, sampler: NormalSampler, rng: np.random.Generator) -> None:
        self._sampler, self._rng = sampler, rng
        self._log_delta = rng.normal(sampler.fitted.centres, sampler.fitted.widths)

    def advance(self, iterations: int) -> Segment:
        sampler, prior, fitted, rng = self._sampler, self._sampler.prior, self._sampler.fitted, self._rng
        coordinates, log_delta = np.empty((iterations, len(prior.mean))), np.empty((iterations, len(prior.power)))
        smoothing = np.array([prior.power, prior.rate, prior.cauchy_scale, _STRIDE * fitted.widths])
        guide = np.array([prior.fixed, fitted.information, fitted.pulls])
        for index, values in enumerate(coordinates):
            precision = Precision(Curvature.of(sampler.information), prior.precision(self._log_delta))
            values[:] = precision.solve(sampler.pull) + precision.draw(rng)
            gradient = sampler.pull - sampler.information @ values
            shape = (len(self._log_delta), _TRIES)
            noise = np.array([rng.standard_normal(shape), rng.standard_exponential(shape)])
            _move_deltas(
                sampler.information, prior.penalties, smoothing, guide, noise, values, gradient, self._log_delta
            )
            log_delta[index] = self._log_delta
        return Segment(coordinates, np.exp(2 * log_delta), None)


@kernel
def _move_deltas(
    information: np.ndarray,
    penalties: np.ndarray,
    smoothing: np.ndarray,
    guide: np.ndarray,
    noise: np.ndarray,
    values: np.ndarray,
    gradient: np.ndarray,
    log_delta: np.ndarray,
) -> None:
    """Random-walk steps in each log delta, which keep its coordinates as many SDs from their guessed mean."""
    count, size = penalties.shape
    used, work = np.empty(size, np.int64), np.empty((2, size))
    others, change = work[0], work[1]
    for j in range(count):
        length = 0
        for k in range(size):
            if penalties[j, k]:
                used[length], others[length] = k, guide[0, k]
                for other in range(count):
                    if other != j and penalties[other, k]:
                        others[length] += penalties[other, k] * np.exp(-2 * log_delta[other])
                length += 1
        for attempt in range(noise.shape[2]):
            move = smoothing[3, j] * noise[0, j, attempt]
            old, new, scale = np.exp(2 * log_delta[j]), np.exp(2 * (log_delta[j] + move)), smoothing[2, j] ** 2
            gain = smoothing[0, j] * move - smoothing[1, j] * (1 / new - 1 / old)
            gain -= np.log((1 + new / scale) / (1 + old / scale))
            for a in range(length):
                k = used[a]
                before, after = others[a] + penalties[j, k] / old, others[a] + penalties[j, k] / new
                was, now = 1 / (guide[1, k] + before), 1 / (guide[1, k] + after)
                moved = now * guide[2, k] + np.sqrt(now / was) * (values[k] - was * guide[2, k])
                change[a] = moved - values[k]
                gain += (np.log(after * now / (before * was)) + before * values[k] ** 2 - after * moved**2) / 2
                gain += change[a] * (gradient[k] - information[k, k] * change[a] / 2)
                for b in range(a):
                    gain -= change[a] * information[k, used[b]] * change[b]
            if gain > -noise[1, j, attempt]:
                log_delta[j] += move
                for a in range(length):
                    values[used[a]] += change[a]
                    for k in range(size):
                        gradient[k] -= information[used[a], k] * change[a]
