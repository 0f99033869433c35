"""The posterior of a whole quantile function, and its marginals at any quantiles."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from scipy.special import logit, ndtri

from semibayes.inference.monotone import Constraint, projected
from semibayes.inference.posterior import Convergence, Draws, GroupEffects, Posterior, Spread, in_chains
from semibayes.linalg.blas import one_blas_thread
from semibayes.linalg.covariance import Covariance
from semibayes.linalg.groups import block_products
from semibayes.linalg.roots import normal_draws

DELTA_LEVELS = (np.arange(101) + 0.5) / 101
_TAIL_SPAN = 0.75  # in normal scores: a tail's slope between levels that are closer than this is mostly noise


@dataclass(frozen=True)
class Chains:
    theta: np.ndarray  # (chain, draw, coordinate)
    delta2: np.ndarray  # (level or 1, chain, draw, penalty), but for the groups' own
    convergence: Convergence


@dataclass(frozen=True)
class SharedEffects:
    """Effects common to all quantiles. Their error is their own, less `regression` times that of the location."""

    mean: np.ndarray  # (effect,)
    blocks: np.ndarray  # (group, column, column)
    regression: np.ndarray  # (effect, width)
    location: np.ndarray  # (coordinate,): its shape


@dataclass(frozen=True)
class FollowUp:
    """What censoring hides: on `side` 1 the quantiles above `limit`, and on side -1 those below it."""

    side: int
    limit: float
    unseen: np.ndarray  # at each level, the share of the training rows whose quantile lay beyond their follow-up
    blind: np.ndarray  # (direction, column): changes to the coefficients that no row would show
    levels: np.ndarray  # (direction,): the level at which each is so


@dataclass(frozen=True, kw_only=True)
class QuantileProcess:
    """At level k the raw coefficients are `offset + directions[:, index] @ (shapes[k] * theta)`."""

    levels: np.ndarray
    errors: np.ndarray  # the errors' smoothed quantiles at those, in any units
    offset: np.ndarray
    directions: np.ndarray
    index: np.ndarray
    shapes: np.ndarray
    mean: np.ndarray  # of theta
    covariance: Covariance
    noise: Covariance | None  # the covariance of `mean` over samples, with no allowance for smoothing bias
    delta2: np.ndarray  # (level or 1, penalty, DELTA_LEVELS): the quantiles of each one's posterior
    edf: np.ndarray  # (level, design coordinate)
    follow_up: FollowUp | None = None
    t_df: float | None = None
    chains: Chains | None = None
    groups: SharedEffects | None = None
    spread: Spread | None = None
    bounds: tuple[float, float] = (-np.inf, np.inf)  # point masses of the response, beyond which no quantile lies
    constraints: tuple[Constraint, ...] = ()
    _cache: dict = field(default_factory=dict, init=False, repr=False)

    def weights(self, taus: Sequence[float]) -> np.ndarray:
        """(tau, level): each quantile as a combination of two levels.

        Between levels it moves as the errors' own quantiles do. Beyond them it is straight in the logit of tau, which
        makes the tails exponential.
        """
        scores, out = ndtri(self.levels), np.zeros((len(taus), len(self.levels)))
        secants = np.diff(self.errors) / np.diff(scores)
        slopes = np.concatenate([secants[:1], 2 / (1 / secants[1:] + 1 / secants[:-1]), secants[-1:]])
        for row, tau in zip(out, taus, strict=True):
            if self.levels[0] <= tau <= self.levels[-1]:
                first = min(int(np.searchsorted(self.levels, tau + 1e-12)) - 1, len(secants) - 1)
                second, t = first + 1, (ndtri(tau) - scores[first]) / (scores[first + 1] - scores[first])
                start, end = slopes[first : first + 2] / secants[first]  # under 2, so this cubic always rises
                share = t * t * (3 - 2 * t) + t * (1 - t) * (start * (1 - t) - end * t)
            else:
                second = 0 if tau < self.levels[0] else len(scores) - 1
                distances = np.abs(scores - scores[second])
                first = int(np.where(distances > 0, np.abs(distances - _TAIL_SPAN), np.inf).argmin())
                ends = logit(self.levels[[first, second]])
                share = (logit(tau) - ends[0]) / (ends[1] - ends[0])
            share = np.round(share) if abs(share - np.round(share)) < 1e-9 else share
            row[first], row[second] = 1 - share, share
        return out

    def mirrored(self) -> "QuantileProcess":
        """That of minus the response, for a fit with no groups."""
        chains, seen = self.chains, self.follow_up
        if seen is not None:
            seen = FollowUp(
                -seen.side, 1 - seen.limit, seen.unseen[::-1], seen.blind, len(self.levels) - 1 - seen.levels
            )
        return replace(
            self,
            levels=np.round(1 - self.levels[::-1], 12),
            errors=-self.errors[::-1],
            offset=-self.offset,
            directions=-self.directions,
            shapes=self.shapes[::-1],
            delta2=self.delta2[::-1],
            edf=self.edf[::-1],
            follow_up=seen,
            chains=chains and replace(chains, delta2=chains.delta2[::-1]),
            bounds=(-self.bounds[1], -self.bounds[0]),
        )

    @cached_property
    @one_blas_thread()
    def level_means(self) -> np.ndarray:
        """(level, column)"""
        if self.constraints:
            return np.array([self._draws(level).mean(axis=(0, 1)) for level in np.eye(len(self.levels))])
        return self.offset + (self.shapes * self.mean) @ self.directions[:, self.index].T

    @one_blas_thread()
    def at(self, taus: Sequence[float]) -> Posterior:
        weights = self.weights(taus)
        near = np.clip(weights, 0, 1)  # what describes the fit is not extrapolated
        draws = self.draws(taus) if self.chains or self.constraints else None
        if draws is not None and self.constraints:
            flat = draws.coefficients.reshape(len(taus), -1, len(self.offset))
            mean, covariance = flat.mean(axis=1), np.array([np.cov(values.T) for values in flat])
        else:
            mean, covariance = weights @ self.level_means, self._covariances(weights)
        convergence = None
        if self.chains is not None:
            convergence = Convergence(
                *(np.repeat(worst, len(taus)) for worst in vars(self.chains.convergence).values())
            )
        delta2 = self._by_level(near, self.delta2[..., len(DELTA_LEVELS) // 2])
        return Posterior(
            mean,
            covariance,
            delta2,
            near @ self.edf,
            draws,
            self._effects(weights),
            None,
            self.spread,
            convergence,
            self.t_df,
            blind=self._blind(weights),
        )

    @one_blas_thread()
    def draws(self, taus: Sequence[float]) -> Draws:
        """Draw j is of one whole quantile function, whichever quantiles are asked for."""
        weights = self.weights(taus)
        coefficients = np.array([self._draws(row) for row in weights])
        return Draws(coefficients, self._by_level(np.clip(weights, 0, 1), self._delta2_draws))

    def difference(self, first: float, second: float) -> Posterior:
        """Of the coefficients at the second quantile, less those at the first."""
        pair, change = self.at([first, second]), np.diff(self.weights([first, second]), axis=0)[0]
        draws = None if pair.draws is None else Draws(np.diff(pair.draws.coefficients, axis=0))
        if draws is not None:
            covariance = np.atleast_2d(np.cov(draws.coefficients.reshape(-1, len(self.offset)).T))
        else:
            covariance = self._between(*[change @ self.shapes] * 2)
        mean, blind = np.diff(pair.mean, axis=0), self._blind(change[None])
        return Posterior(mean, covariance[None], pair.delta2[:1], pair.edf[:1], draws, t_df=self.t_df, blind=blind)

    def _blind(self, weights: np.ndarray) -> np.ndarray | None:
        if (seen := self.follow_up) is None or not (used := weights[:, seen.levels] != 0).any():
            return None
        return (used[..., None] * seen.blind)[:, used.any(axis=0)]

    @staticmethod
    def _by_level(weights: np.ndarray, values: np.ndarray) -> np.ndarray:
        """`values` has a first axis of the levels, or of length 1."""
        return np.repeat(values, len(weights), axis=0) if len(values) == 1 else np.tensordot(weights, values, 1)

    def _loadings(self, shape: np.ndarray) -> np.ndarray:
        return self.directions[:, self.index] * shape

    def _between(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """The covariance of the raw coefficients at one shape with those at another."""
        size, (dense, faint, index) = len(self.covariance.dense), self._parts
        own = np.bincount(index, (first * second)[size:] * self.covariance.variances, faint.shape[1])
        return (dense * first[:size]) @ self.covariance.dense @ (dense * second[:size]).T + (faint * own) @ faint.T

    @cached_property
    def _parts(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The dense coordinates' directions; the distinct ones of the rest; and which of those each has."""
        size = len(self.covariance.dense)
        distinct, index = np.unique(self.index[size:], return_inverse=True)
        return self.directions[:, self.index[:size]], self.directions[:, distinct], index

    def _covariances(self, weights: np.ndarray) -> np.ndarray:
        """For each combination of the levels. Many quantiles share the few pairs of levels that they lie between."""
        used, out = weights != 0, np.zeros((len(weights), len(self.offset), len(self.offset)))
        for a, b in np.argwhere(np.triu(used.T @ used)).tolist():
            if (a, b) not in self._cache:
                product = self._between(self.shapes[a], self.shapes[b])
                self._cache[a, b] = (product + product.T) / (2 if a == b else 1)
            for row in np.flatnonzero(used[:, a] & used[:, b]):
                out[row] += weights[row, a] * weights[row, b] * self._cache[a, b]
        return out

    def _effects(self, weights: np.ndarray) -> GroupEffects | None:
        if (groups := self.groups) is None:
            return None
        regression, own = groups.regression, self._between(groups.location, groups.location)
        blocks = groups.blocks + block_products(regression @ own, regression, groups.blocks.shape[1])
        links = np.array([self._between(groups.location, shape) for shape in weights @ self.shapes])
        mean, blocks = (np.broadcast_to(part, (len(weights), *part.shape)) for part in (self._effect_means, blocks))
        return GroupEffects(mean, blocks, -regression[None], links)

    @cached_property
    def _theta_draws(self) -> np.ndarray:
        return (
            self.chains.theta
            if self.chains
            else in_chains(normal_draws(self.mean, self.covariance.dense, 4000, variances=self.covariance.variances))
        )

    @cached_property
    def _effect_means(self) -> np.ndarray:
        assert self.groups is not None
        if not self.constraints:
            return self.groups.mean
        middle = np.eye(len(self.levels))[len(self.levels) // 2]
        push = self._projected(middle)[1]
        moved = self.covariance.times(push @ self._loadings(middle @ self.shapes))
        return self.groups.mean - self.groups.regression @ (self._loadings(self.groups.location) @ moved)

    def _free_draws(self, weights: np.ndarray) -> np.ndarray:
        return self.offset + self._theta_draws @ self._loadings(weights @ self.shapes).T

    def _projected(self, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return projected(self._free_draws(weights), self.constraints, self._covariances(weights[None])[0])

    def _draws(self, weights: np.ndarray) -> np.ndarray:
        """(chain, draw, column), for a combination of the levels."""
        if not self.constraints:
            return self._free_draws(weights)
        if weights.min() < 0:  # a mean of ordered coefficients is in order, but this is an extrapolation
            return self._projected(weights)[0]
        for level in np.flatnonzero(weights).tolist():
            if level not in self._cache:
                self._cache[level] = self._projected(np.eye(len(weights))[level])[0]
        return np.sum([weights[level] * self._cache[level] for level in np.flatnonzero(weights).tolist()], axis=0)

    @cached_property
    def _delta2_draws(self) -> np.ndarray:
        """(level or 1, chain, draw, penalty). What no chain drew comes from its own marginal posterior."""
        count, penalties, _ = self.delta2.shape
        shares = np.random.default_rng(1).random((count, penalties, *self._theta_draws.shape[:2]))
        for index in np.ndindex(count, penalties):
            shares[index] = np.exp(np.interp(shares[index], DELTA_LEVELS, np.log(self.delta2[index])))
        draws = np.moveaxis(shares, 1, -1)
        if self.chains is not None:
            draws[..., : self.chains.delta2.shape[-1]] = self.chains.delta2
        return draws
