"""The conditional draws that block Gibbs and the paper's Metropolis scheme share.

With w the row's weight over sigma, exp(-w |r| / 2) is a mixture of normals of precision `w * inverse / 2`. That is the
paper's normal-exponential mixture, whose e is `tau (1 - tau) / inverse`.
"""

import numpy as np

from semibayes.inference.priors import Shrinkage
from semibayes.linalg.jit import kernel

PriorArrays = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, np.ndarray, np.ndarray]


def arrays_of(prior: Shrinkage) -> PriorArrays:
    return np.ascontiguousarray(prior.penalties), prior.fixed, prior.mean, prior.power, prior.rate, prior.cauchy_scale


@kernel
def draw_inverses(residuals: np.ndarray, weights: np.ndarray, sigma: float, rng: np.random.Generator) -> np.ndarray:
    """Inverse Gaussian with mean 1 / |r| and shape w / 2 (Michael, Schucany & Haas), in a form that holds at r = 0."""
    out = np.empty(len(residuals))
    for row in range(len(out)):
        size, square = abs(residuals[row]), rng.standard_normal() ** 2 * sigma / weights[row]
        larger = size + square + np.sqrt(square * (square + 2 * size))
        out[row] = 1 / larger if rng.random() * (larger + size) <= larger else larger / size**2
    return out


@kernel
def draw_smoothing(
    prior: PriorArrays, coefficients: np.ndarray, log_delta: np.ndarray, rng: np.random.Generator
) -> None:
    """Each delta^2 in place: inverse gamma, after a latent variable that makes a half-Cauchy conjugate."""
    penalties, fixed, mean, power, rate, cauchy_scale = prior
    for j in range(len(penalties)):
        variance, used = np.exp(2 * log_delta[j]), np.flatnonzero(penalties[j])
        shape, scale, others = -power[j] / 2, rate[j], fixed[used]
        for index, k in enumerate(used):
            scale += penalties[j, k] * (coefficients[k] - mean[k]) ** 2 / 2
            for other in range(len(penalties)):
                if other != j and penalties[other, k]:
                    others[index] += penalties[other, k] * np.exp(-2 * log_delta[other])
        if cauchy_scale[j] < np.inf:
            shape, scale = shape + 1, scale + rng.standard_exponential() / (1 / variance + cauchy_scale[j] ** -2)
        if not others.any():
            variance = scale / rng.standard_gamma(shape + len(used) / 2)
        else:  # a surface's penalties share their coordinates, so nothing is conjugate: take Metropolis steps
            for _ in range(5):
                trial = variance * np.exp(4 * rng.standard_normal() / np.sqrt(len(used)))
                gain = shape * np.log(variance / trial) + scale / variance - scale / trial
                for index, k in enumerate(used):
                    gain += (
                        np.log((others[index] + penalties[j, k] / trial) / (others[index] + penalties[j, k] / variance))
                        / 2
                    )
                if -rng.standard_exponential() < gain:
                    variance = trial
        log_delta[j] = np.log(variance) / 2
