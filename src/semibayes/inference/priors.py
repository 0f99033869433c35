"""The prior on a model's coordinates, and the update of its smoothing parameters."""

import math
from dataclasses import dataclass, replace

import numpy as np

from semibayes.inference.selection import Choices
from semibayes.linalg.jit import doubles, kernel
from semibayes.linalg.precision import Precision

_LONGEST_STEP = 1.5  # in log delta: the update is a local one, and overshoots from afar


@dataclass(frozen=True)
class Shrinkage:
    """b ~ N(mean, 1 / (fixed + sum of penalties[j] / delta[j]^2)), flat where that precision is zero.

    Each log delta has the log density `power * log delta - rate / delta^2 - log(1 + (delta / cauchy_scale)^2)`. That
    holds both the half-Cauchy (power 1, rate 0) and the inverse gamma on delta^2 (power -2a, rate b, infinite scale).
    """

    penalties: np.ndarray
    fixed: np.ndarray
    mean: np.ndarray
    power: np.ndarray
    rate: np.ndarray
    cauchy_scale: np.ndarray
    choices: Choices | None = None  # of the coordinates whose deltas may also be zero

    @classmethod
    def half_cauchy(cls, penalties: np.ndarray, cauchy_scale: float | np.ndarray) -> "Shrinkage":
        count, size = penalties.shape
        return cls(
            penalties, np.zeros(size), np.zeros(size), np.ones(count), np.zeros(count), np.full(count, cauchy_scale)
        )

    @classmethod
    def inverse_gamma(cls, penalties: np.ndarray, shape: float, scale: float | np.ndarray) -> "Shrinkage":
        """On each delta^2."""
        count = len(penalties)
        return replace(
            cls.half_cauchy(penalties, np.inf), power=np.full(count, -2.0 * shape), rate=np.full(count, scale)
        )

    def precision(self, log_delta: np.ndarray) -> np.ndarray:
        return self.fixed + np.exp(-2 * log_delta) @ self.penalties

    def log_density(self, log_delta: np.ndarray) -> np.ndarray:
        """Of each log delta, up to a constant."""
        variance = np.exp(2 * log_delta)
        return self.power * log_delta - self.rate / variance - np.log1p(variance / self.cauchy_scale**2)

    def step(self, log_delta: np.ndarray, coefficients: np.ndarray, posterior: Precision) -> np.ndarray:
        """A Fellner-Schall move of each log delta towards the mode of its marginal posterior."""
        moves, settings = (
            np.empty(len(log_delta)),
            np.array([log_delta, self.power, self.rate, self.cauchy_scale], float),
        )
        lam, away = self.precision(log_delta), coefficients - self.mean
        _fellner_schall(doubles(self.penalties), settings, lam, doubles(posterior.variances), away, moves)
        return moves

    def jump(self, log_delta: np.ndarray, coefficients: np.ndarray, posterior: Precision) -> np.ndarray:
        """`step`, or a move up to a higher mode where there is one: from a smooth fit, steps miss a quick wave."""
        lam, rises = self.precision(log_delta), np.arange(9.0)[:, None]
        information = np.maximum(1 / posterior.variances - lam, 0)
        pulls = ((coefficients - self.mean) / posterior.variances) ** 2
        densities = self.log_density(log_delta + rises)
        for j, part in enumerate(self.penalties * np.exp(-2 * log_delta)[:, None]):
            used = part > 0  # taken as independent, each a normal observation of its coordinate
            trial = np.maximum(lam[used] - part[used], 0) + part[used] * np.exp(-2 * rises)
            total = trial + information[used]
            densities[:, j] += (np.log(trial / total) + pulls[used] / total).sum(axis=1) / 2
        best = rises[densities.argmax(axis=0), 0]
        return np.where(best > 0, best, self.step(log_delta, coefficients, posterior))

    def update(self, log_delta: np.ndarray, coefficients: np.ndarray, posterior: Precision, search: bool) -> np.ndarray:
        return (self.jump if search else self.step)(log_delta, coefficients, posterior)

    def log_delta_variances(self, log_delta: np.ndarray, posterior: Precision) -> np.ndarray:
        """Roughly, each log delta's posterior variance at its mode."""
        lam = self.precision(log_delta)
        shares = self.penalties * np.exp(-2 * log_delta)[:, None] / np.maximum(lam, 1e-300)
        edf = np.maximum(1 - lam * posterior.variances, 0)
        return 1 / (2 * shares**2 @ edf**2 + 4 * self.rate * np.exp(-2 * log_delta) + 1)

    def smoothing_uncertainty(
        self, log_delta: np.ndarray, coefficients: np.ndarray, posterior: Precision
    ) -> np.ndarray:
        """A matrix F such that F F' is what not knowing delta adds to the covariance, to first order."""
        weights = 2 * np.exp(-2 * log_delta) * np.sqrt(self.log_delta_variances(log_delta, posterior))
        return posterior.solve((self.penalties * (coefficients - self.mean)).T * weights)


@kernel
def _fellner_schall(
    penalties: np.ndarray,
    settings: np.ndarray,
    lam: np.ndarray,
    variances: np.ndarray,
    away: np.ndarray,
    out: np.ndarray,
) -> None:
    for j in range(len(out)):
        variance, power, rate, scale = math.exp(2 * settings[0, j]), settings[1, j], settings[2, j], settings[3, j]
        squares = used = partial = 0.0
        for at in range(len(lam)):
            if penalties[j, at]:
                share, edf = penalties[j, at] / variance / max(lam[at], 1e-300), max(1 - lam[at] * variances[at], 0.0)
                squares += penalties[j, at] * away[at] * away[at]
                used += share * edf
                partial += share * edf * (1 - edf)
        rise = (squares + 2 * rate) / variance + max(power, 0.0)
        fall = used + 2 * variance / (variance + scale * scale) + max(-power, 0.0)
        # The plain move assumes that the data settle each coordinate or say nothing of it, and so falls short.
        move = 0.5 * (1 + partial / (fall + 1)) * math.log((rise + 1e-12) / (fall + 1e-12))
        out[j] = min(max(move, -_LONGEST_STEP), _LONGEST_STEP)
