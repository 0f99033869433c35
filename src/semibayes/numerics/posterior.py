"""What an engine hands back. Coefficients are the raw ones, a column of the rows each; axis 0 is the quantile."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Draws:
    coefficients: np.ndarray  # (tau, chain, draw, width)
    delta2: np.ndarray | None = None  # (tau, chain, draw, penalty), in the engine's units
    sigma: np.ndarray | None = None  # (tau, chain, draw)


@dataclass(frozen=True)
class GroupEffects:
    """The random intercept that has no columns. Axis 0 has length 1 where the quantiles share the effects."""

    mean: np.ndarray  # (tau, group)
    variance: np.ndarray  # (tau, group)
    covariance: np.ndarray  # (tau, group, width), with the coefficients


@dataclass(frozen=True)
class Joint:
    """How the errors at different quantiles go together, up to each one's own size.

    Between quantiles s and t the covariance is `correlation[s, t] * own[s] @ own[t].T + shared[s] @ shared[t].T`.
    """

    correlation: np.ndarray  # (tau, tau)
    own: np.ndarray  # (tau, width, any)
    shared: np.ndarray  # (tau, width, any)


@dataclass(frozen=True)
class Spread:
    """A row's distance from its location is `exp(row @ log_scale)`, kept within `limits`, times a common error."""

    log_scale: np.ndarray  # (width,)
    limits: tuple[float, float]  # of the log scale
    levels: np.ndarray  # probabilities, rising
    errors: np.ndarray  # the common error's quantiles at those
    group_shape: np.ndarray | None = None  # likewise for the random intercepts, with mean 0 and variance 1


@dataclass(frozen=True)
class Convergence:
    """The worst figures over all sampled quantities, for each quantile."""

    ess: np.ndarray  # the lesser of bulk and tail
    rhat: np.ndarray


@dataclass(frozen=True)
class Posterior:
    """Tables take their intervals from `draws` where there are any, and else from the normal or t law."""

    mean: np.ndarray  # (tau, width)
    covariance: np.ndarray  # (tau, width, width)
    delta2: np.ndarray  # (tau, penalty), in the engine's units
    freedom: np.ndarray  # (tau, coordinate): each dense coordinate's share of the effective degrees of freedom
    draws: Draws | None = None
    groups: GroupEffects | None = None
    joint: Joint | None = None
    spread: Spread | None = None
    convergence: Convergence | None = None
    t_freedom: float | None = None  # intervals use Student's t with this many degrees of freedom
    exact_draws: bool = False  # predictions, too, take their intervals from the draws, at a cost in time


def draws_of(posterior: Posterior) -> Draws:
    """Its own draws, or else some from its normal approximation."""
    if posterior.draws is not None:
        return posterior.draws
    moments = enumerate(zip(posterior.mean, posterior.covariance, strict=True))
    draws = np.array([normal_draws(mean, covariance, 4000, seed) for seed, (mean, covariance) in moments])
    # Mirrored pairs go to different chains, so that each chain is an independent sample.
    return Draws(draws.reshape(len(draws), 1000, 4, -1).swapaxes(1, 2))


def normal_draws(mean: np.ndarray, covariance: np.ndarray, count: int, seed: int = 0) -> np.ndarray:
    """(count, width) draws in mirrored pairs, so that their mean is exact; so is their covariance, if they are many."""
    sds = np.sqrt(np.maximum(covariance.diagonal(), 1e-300))
    sizes, directions = np.linalg.eigh(covariance / sds / sds[:, None])
    # The symmetric root does not depend on the arbitrary signs of eigenvectors.
    root = (directions * np.sqrt(np.maximum(sizes, 0))) @ directions.T * sds
    noise = np.random.default_rng(seed).standard_normal((count // 2, len(mean)))
    if len(noise) > 2 * len(mean):
        noise = noise @ np.linalg.inv(np.linalg.cholesky(noise.T @ noise / len(noise))).T
    half = noise @ root
    return mean + np.stack([half, -half], axis=1).reshape(-1, len(mean))
