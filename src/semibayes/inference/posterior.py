"""What an engine hands back. Coefficients are the raw ones, a column of the rows each; axis 0 is the quantile."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from semibayes.linalg.roots import normal_draws


@dataclass(frozen=True)
class Draws:
    coefficients: np.ndarray  # (tau, chain, draw, width)
    delta2: np.ndarray | None = None  # (tau, chain, draw, penalty), in the engine's units
    sigma: np.ndarray | None = None  # (tau, chain, draw)


@dataclass(frozen=True)
class GroupEffects:
    """The effects that have no columns, group by group."""

    mean: np.ndarray  # (tau, effect)
    blocks: np.ndarray  # (tau, group, column, column): the covariance of each group's effects
    covariance: np.ndarray  # (tau, effect, width), with the coefficients
    #: If given, `covariance` has one entry for all the quantiles, and is to be multiplied by each one's of these.
    links: np.ndarray | None = None  # (tau, width, width)

    def cross(self, index: int, effects: np.ndarray) -> np.ndarray:
        """The covariance of some of the effects with one quantile's coefficients."""
        return (
            self.covariance[index, effects] if self.links is None else self.covariance[0, effects] @ self.links[index]
        )

    @property
    def variance(self) -> np.ndarray:
        return np.einsum("tgii->tgi", self.blocks).reshape(self.mean.shape)


@dataclass(frozen=True)
class Joint:
    """How the errors of separate fits go together, up to each one's own size. Only fits saved in format 1 have it.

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
    #: (width,): a new group's rows lie `exp(row @ log_stretch)` times as wide as the errors and the effects imply.
    log_stretch: np.ndarray | None = None
    stretch_limits: tuple[float, float] = (0.0, 0.0)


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
    edf: np.ndarray  # (tau, coordinate): each dense coordinate's share of the effective degrees of freedom
    draws: Draws | None = None
    groups: GroupEffects | None = None
    joint: Joint | None = None
    spread: Spread | None = None
    convergence: Convergence | None = None
    t_df: float | None = None  # intervals use Student's t with this many degrees of freedom
    exact_draws: bool = False  # predictions, too, take their intervals from the draws, at a cost in time
    blind: np.ndarray | None = None  # (tau, any, width): changes to the coefficients that censoring would hide

    def take(self, chosen: list[int]) -> "Posterior":
        """At some of its quantiles."""

        def taken(record: Any) -> Any:
            arrays = {name: value[chosen] for name, value in vars(record).items() if isinstance(value, np.ndarray)}
            return replace(record, **arrays)

        parts = {
            name: taken(part) for name in ("draws", "groups", "joint", "convergence") if (part := getattr(self, name))
        }
        if self.joint is not None:
            parts["joint"] = replace(parts["joint"], correlation=parts["joint"].correlation[:, chosen])
        return replace(taken(self), **parts)


def draws_of(posterior: Posterior) -> Draws:
    """Its own draws, or else some from its normal approximation."""
    if posterior.draws is not None:
        return posterior.draws
    moments = enumerate(zip(posterior.mean, posterior.covariance, strict=True))
    draws = np.array([normal_draws(mean, covariance, 4000, seed) for seed, (mean, covariance) in moments])
    return Draws(np.array([in_chains(some) for some in draws]))


def in_chains(draws: np.ndarray) -> np.ndarray:
    """Four chains. Mirrored pairs go to different ones, so that each is an independent sample."""
    return draws.reshape(-1, 4, draws.shape[1]).swapaxes(0, 1)
