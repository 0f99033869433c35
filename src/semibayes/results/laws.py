"""Each row's predictive distribution, as a map between responses and normal scores."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

import numpy as np
from scipy.special import log_ndtr, ndtr, ndtri, ndtri_exp

from semibayes.design.layout import NewRows
from semibayes.errors import InputError
from semibayes.inference.process import QuantileProcess
from semibayes.inference.scale import row_scales
from semibayes.results.observed import moments, pieces, subset
from semibayes.results.prediction import mixed_quantiles, rearranged, row_stretches, unseen_variance
from semibayes.results.spread import spread_of
from semibayes.results.state import FitState, QuantileState
from semibayes.settings import THINNEST_TAIL
from semibayes.terms import RandomBlock

EDGE = float(-ndtri(THINNEST_TAIL))  # the last knot: as far out as `predict` goes
FARTHEST = 8.0  # beyond this score a probability is within rounding of 1
_POWER = 3.0  # of the tails beyond the last knot
_SPAN = 0.5  # in normal scores: a slope between quantiles that are closer than this is mostly noise
_STEPS = 16  # in which the path between two levels is tabulated
_MEAN_SCORES = np.concatenate([[-EDGE], np.linspace(-4.6, 4.6, 93), [EDGE]])
_SD_SCORES = np.array([-EDGE, -3.5, -2.5, -1.9, -1.3, -0.7, 0, 0.7, 1.3, 1.9, 2.5, 3.5, EDGE])


def law_of(fit: FitState, rows: NewRows, blurred: bool = True) -> "Law":
    """`rows` are complete, and few enough to hold at every knot. A mean's law is `blurred` by the mean's own error."""
    if not isinstance(fit, QuantileState):
        return MeanLaw(fit, rows, blurred)
    return SeparateLaw(fit, rows) if fit.process is None else JointLaw(fit, fit.process, rows)


def laws(fit: FitState, new: NewRows) -> Iterator[tuple[slice, "Law"]]:
    """For the complete rows, a few at a time."""
    check_has_law(fit)
    return ((span, law_of(fit, piece)) for span, piece in pieces(new))


def has_law(fit: FitState) -> bool:
    return not isinstance(fit, QuantileState) or fit.process is not None or len(fit.taus) > 1


def check_has_law(fit: FitState) -> None:
    if not has_law(fit):
        raise InputError(
            "This fit has one quantile and no joint posterior, so it has no distribution. Fit with "
            'posterior="calibrated", or with, say, tau=[0.03, 0.1, 0.25, 0.5, 0.75, 0.9, 0.97].'
        )


class Law(ABC):
    """Quantiles at knots that run from -EDGE to EDGE, joined by a path that all rows share, and power tails beyond.

    Scores are (any, 1) if they are common to the rows, and else (any, row). Point masses at bounds are not applied.
    """

    path: np.ndarray  # (2, any): normal scores, and their positions among the knots
    span = (-EDGE, EDGE)  # the scores that slopes are measured within

    @abstractmethod
    def knots(self, positions: np.ndarray) -> np.ndarray:
        """Each row's quantiles at these whole positions."""

    @abstractmethod
    def score_sds(self, scores: np.ndarray) -> np.ndarray:
        """The posterior SD of the score of each row's value, both as (row,)."""

    @abstractmethod
    def predictive(self, scores: np.ndarray) -> np.ndarray:
        """`quantiles` at common scores, allowing for their own error."""

    def quantiles(self, scores: np.ndarray) -> np.ndarray:
        left, shares = self._between(scores)
        found = self.knots(left)
        if shares.any():
            found += shares * (self.knots(left + 1) - found)
        if (np.abs(scores) > EDGE).any():
            growth = np.expm1(np.maximum(log_ndtr(-EDGE) - log_ndtr(-np.abs(scores)), 0) / _POWER)
            found += np.where(scores < 0, -self._tails[0], self._tails[1]) * growth
        return found

    def scores(self, values: np.ndarray, strict: bool = False) -> np.ndarray:
        """Of the chance of a response at or below each row's value, or if `strict`, below it."""
        values, left = values[None], np.zeros((1, len(values)), np.intp)
        for step in 2 ** np.arange((self._last - 1).bit_length())[::-1]:
            trial = np.minimum(left + step, self._last - 1)
            left = np.where(self.knots(trial) < values if strict else self.knots(trial) <= values, trial, left)
        low, high = self.knots(left), self.knots(left + 1)
        with np.errstate(over="ignore"):
            z = np.interp(left + (values - low) / np.maximum(high - low, 1e-300), *self.path[::-1])
            for side, beyond in enumerate((low - values, values - high)):
                if (far := beyond > 0).any():
                    logs = log_ndtr(-EDGE) - _POWER * np.log1p(beyond[far] / self._tails[side][far[0]])
                    z[far] = (1 - 2 * side) * np.maximum(ndtri_exp(logs), -FARTHEST)
        return z[0]

    def slopes(self, scores: np.ndarray) -> np.ndarray:
        """Of the quantiles against their scores, near these: the SD of a normal law with that density."""
        low, high = (np.clip(np.clip(scores, *self.span) + step, *self.span) for step in (-_SPAN, _SPAN))
        return np.maximum((self.quantiles(high) - self.quantiles(low)) / (high - low), 1e-150)

    def _between(self, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The knot before each score, and its share of the way to the next."""
        positions = np.interp(scores, *self.path)
        left = np.minimum(positions.astype(np.intp), self._last - 1)
        return left, positions - left

    @property
    def _last(self) -> int:
        return round(self.path[1, -1])

    @cached_property
    def _tails(self) -> np.ndarray:
        """(2, row): the power tails' scales, which continue the density at the last knots."""
        ends = self.quantiles(np.array([[-EDGE], [_SPAN - EDGE], [EDGE - _SPAN], [EDGE]]))
        return np.maximum(ends[1::2] - ends[::2], 1e-150) * (_POWER / _SPAN / EDGE)


class _TabledLaw(Law):
    table: np.ndarray  # (knot, row)

    def knots(self, positions: np.ndarray) -> np.ndarray:
        return _picked(self.table, positions)

    @abstractmethod
    def sds(self, scores: np.ndarray) -> np.ndarray:
        """The SD of each row's fitted quantile at its own score, both as (row,)."""

    def score_sds(self, scores: np.ndarray) -> np.ndarray:
        return self.sds(scores) / self.slopes(scores[None])[0]

    def predictive(self, scores: np.ndarray) -> np.ndarray:
        """More than its share of new rows falls beyond a noisy quantile, so its error counts as spread in the rows."""
        slopes = self.slopes(scores)
        sds = np.array([self.sds(np.full(slopes.shape[1], score)) if score else 0 * slopes[0] for (score,) in scores])
        return self.quantiles(scores) + scores * (np.hypot(slopes, sds) - slopes)


class JointLaw(_TabledLaw):
    """The quantile function that `predict` gives at any tau."""

    def __init__(self, fit: QuantileState, process: QuantileProcess, rows: NewRows) -> None:
        self._fit, self._process, self._rows = fit, process, rows
        if "knots" not in fit.cache:
            fit.cache["knots"] = _joint_knots(process, fit.taus)
        self._mixture, self.path = fit.cache["knots"]
        layout = fit.spec.layout
        self._design = layout.rows(rows.values, len(rows.index))
        at_levels = replace(fit, taus=tuple(process.levels))
        ordered = rearranged(at_levels, process, self._design, layout.groups(rows.values), rows.values)
        ordered += rows.offset
        for side, bound in zip((1, -1), process.bounds, strict=True):
            if np.isfinite(bound):
                _continue_into_mass(ordered[::side], ndtri(process.levels)[::side], bound, side)
        self.table = np.vstack([self._mixture[0] @ ordered, ordered, self._mixture[-1] @ ordered])

    def sds(self, scores: np.ndarray) -> np.ndarray:
        positions, out = np.interp(scores, _SD_SCORES, np.arange(len(_SD_SCORES))), np.zeros(len(scores))
        for position, score in enumerate(_SD_SCORES):  # each row needs only the two that it lies between
            if len(near := np.flatnonzero(np.abs(positions - position) < 1)):
                state = self._at(score)
                if state.posterior.groups is None:
                    sds = np.sqrt(np.maximum(self._design.take(near).row_variances(state.posterior.covariance[0]), 0))
                else:
                    sds = moments(state, subset(self._rows, near), ordered=False)[1, 0]
                out[near] += (1 - np.abs(positions[near] - position)) * sds
        return out

    def score_sds(self, scores: np.ndarray) -> np.ndarray:
        """Beside a point mass, its edge may be anywhere between two levels."""
        sds, (least, most) = super().score_sds(scores), self._process.bounds
        if not np.isfinite([least, most]).any():
            return sds
        left = self._between(scores[None])[0]
        beside = (self.knots(left) <= least) | (self.knots(left + 1) >= most)
        gaps = np.interp(left + 1, *self.path[::-1]) - np.interp(left, *self.path[::-1])
        return np.hypot(sds, (beside * gaps)[0] / np.sqrt(12))

    def gradient(self, scores: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """(level, column): of the weighted sum of each row's quantile at its own score, in the raw coefficients."""
        left, shares = self._between(scores)
        left, count = left.astype(np.int32), len(self._mixture)
        sums = self._design.sums(weights * (1 - shares), left, count)
        return self._mixture.T @ (sums + self._design.sums(weights * shares, left + np.int32(1), count))

    def _at(self, score: float) -> QuantileState:
        """With no regard to censoring, which callers answer for."""
        taus, cache = (float(ndtr(score)),), self._fit.cache
        if (key := f"at {taus}") not in cache:
            cache[key] = replace(self._fit, taus=taus, posterior=self._process.at(taus))
        return cache[key]


class SeparateLaw(_TabledLaw):
    """From separately fitted quantiles: straight in normal scores, between and beyond them."""

    def __init__(self, fit: QuantileState, rows: NewRows) -> None:
        self._scores = scores = ndtri(fit.taus)
        fitted, self._sds = moments(fit, rows)
        self.table, self.path, self.span = fitted, _straight(scores), (scores[0], scores[-1])
        # Quantiles that happen to coincide show no spread, but it cannot be taken for less than their own error.
        slopes = np.maximum(self.slopes(scores[[0, -1], None]), self._sds[[0, -1]])
        ends = fitted[[0, -1]] + slopes * np.array([[-EDGE - scores[0]], [EDGE - scores[-1]]])
        self.table, self.path = np.vstack([ends[0], fitted, ends[1]]), _straight(np.r_[-EDGE, scores, EDGE])

    def sds(self, scores: np.ndarray) -> np.ndarray:
        inside = np.clip(scores, *self.span)
        weights = np.array([np.interp(inside, self._scores, unit) for unit in np.eye(len(self._scores))])
        return (weights * self._sds).sum(axis=0) * (1 + np.abs(scores - inside))


class MeanLaw(Law):
    """The mean, plus a scale for each row times an error of any shape, plus an unseen group's effect."""

    path = np.array([_MEAN_SCORES, np.arange(len(_MEAN_SCORES))])

    def __init__(self, fit: FitState, rows: NewRows, blurred: bool) -> None:
        spread, probabilities = spread_of(fit), ndtr(_MEAN_SCORES)
        self.mean, self._sd = moments(fit, rows)[:, 0]
        self._blur, self._count = self._sd * blurred, fit.origin.rows
        design = fit.spec.layout.rows(rows.values, len(self.mean))
        self._scales = scales = row_scales(spread, design)
        errors = np.interp(probabilities, spread.levels, spread.errors)[:, None]
        if fit.spec.layout.of(RandomBlock):
            between = np.sqrt(unseen_variance(fit.spec, fit.posterior, rows.values))
            if (unseen := between > 0).any():
                errors = errors * scales
                errors[:, unseen] = mixed_quantiles(spread, probabilities, scales[unseen], between[unseen])
                self._scales = row_stretches(fit.spec, spread, design, rows.values)
        median = errors[len(errors) // 2]
        self._median, self._errors = self.mean + median * self._scales, errors - median

    def knots(self, positions: np.ndarray) -> np.ndarray:
        scores = _MEAN_SCORES[positions]
        errors = self._errors[positions, 0] if self._errors.shape[1] == 1 else _picked(self._errors, positions)
        distances = np.square(errors * self._scales)
        distances += np.square(scores * self._blur)
        return self._median + np.copysign(np.sqrt(distances, out=distances), scores, out=distances)

    def score_sds(self, scores: np.ndarray) -> np.ndarray:
        """A row's scale is about as well known as its mean. The errors' shape adds the rest of a sample quantile's."""
        scores = np.clip(scores, -EDGE, EDGE)
        normal, below = 1 + scores**2 / 2, ndtr(scores)
        shape = np.maximum(below * (1 - below) * 2 * np.pi * np.exp(scores**2) - normal, 0) / self._count
        return np.sqrt(normal * (self._sd / self.slopes(scores[None])[0]) ** 2 + shape)

    def predictive(self, scores: np.ndarray) -> np.ndarray:
        return self.quantiles(scores)


def _picked(table: np.ndarray, positions: np.ndarray) -> np.ndarray:
    if positions.shape[1] == 1:
        return table[positions[:, 0]]
    return table.ravel().take(positions * table.shape[1] + np.arange(table.shape[1]))


def _continue_into_mass(quantiles: np.ndarray, scores: np.ndarray, bound: float, side: int) -> None:
    """In place, and from the bound inwards. A quantile function has a corner where it leaves a point mass.

    A path from the last level in the mass would cut that corner, and so understate the mass. The levels within it
    continue the slope of the two that are next outside it.
    """
    heights, rows = side * (quantiles - bound), np.arange(quantiles.shape[1])
    first = np.minimum((heights <= 0).sum(axis=0), len(scores) - 2)
    slopes = (heights[first + 1, rows] - heights[first, rows]) / (scores[first + 1] - scores[first])
    continued = heights[first, rows] + slopes * (scores[:, None] - scores[first])
    lowered = (heights <= 0) & (continued < heights) & (np.arange(len(scores))[:, None] < first)
    quantiles[lowered] = bound + side * continued[lowered]


def _straight(scores: np.ndarray) -> np.ndarray:
    return np.array([scores, np.arange(len(scores))])


def _joint_knots(process: QuantileProcess, shown: tuple[float, ...]) -> tuple[np.ndarray, np.ndarray]:
    """The knots as combinations of the levels, and the path between them, which is exact at the `shown` quantiles."""
    knots = np.r_[THINNEST_TAIL, process.levels, 1 - THINNEST_TAIL]
    steps = np.arange(_STEPS * (len(knots) - 1) + 1) / _STEPS
    scores = np.union1d(np.interp(steps, np.arange(len(knots)), ndtri(knots)), ndtri(shown))
    mixture, ranks = process.weights(knots.tolist()), np.arange(len(process.levels))
    return mixture, np.array([scores, np.interp(process.weights(ndtr(scores)) @ ranks, *_straight(mixture @ ranks))])
