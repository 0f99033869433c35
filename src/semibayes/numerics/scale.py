"""How the size of the residuals changes with the covariates: a shrunken additive model for its logarithm."""

from dataclasses import dataclass, replace

import numpy as np

from semibayes.numerics.model import Model
from semibayes.numerics.posterior import Spread
from semibayes.numerics.precision import Precision
from semibayes.numerics.robust import quantiles, thinned
from semibayes.numerics.smoothing import Shrinkage

_OUTLIER = 4.0  # a residual counts as at most this many of its row's scales
_FLOOR = 0.005  # of the typical residual, so that a stretch of exact fits does not get a scale of zero
LEVELS = 1 / (1 + np.exp(-np.linspace(-15, 15, 601)))


@dataclass(frozen=True)
class Scale:
    coefficients: np.ndarray
    log_delta: np.ndarray
    lam: np.ndarray  # the prior precision of each coordinate
    rows: np.ndarray  # each row's scale: about its mean absolute residual


class ScaleModel:
    """The model's own terms and a constant. Every term is shrunk, so that a constant spread costs little."""

    def __init__(self, model: Model, weights: np.ndarray | None, tied_share: float = 0.0) -> None:
        # Rows that lie on a point mass are fitted exactly, which says nothing of how far their neighbours may fall.
        self._floor, self._tied = max(_FLOOR, tied_share / 2), tied_share
        model = model.without_groups()
        if not model.intercept:
            basis = np.column_stack([np.eye(model.rows.width, 1), model.basis])
            penalties, terms = np.pad(model.penalties, ((0, 0), (1, 0))), np.append(-1, model.terms)
            model = replace(model, basis=basis, penalties=penalties, terms=terms, intercept=True)
        self.model, self._weights = model, weights
        self._curvature = model.plain_curvature() if weights is None else model.curvature(weights)
        # A prior that falls with delta has a mode near zero, which a term leaves only on clear evidence.
        penalties = model.shrinking(np.arange(model.size) > 0)
        self._prior = Shrinkage.inverse_gamma(penalties, 0.5, 1e-3 / len(model))

    def fit(self, residuals: np.ndarray, start: Scale | None = None, passes: int = 12) -> Scale:
        """Fisher scoring of a gamma regression for the absolute residuals, whose weights never change."""
        model, prior, sizes = self.model, self._prior, np.abs(residuals)
        typical = np.minimum(
            sizes, quantiles(sizes[thinned(len(sizes))], np.array([1 - (1 - self._tied) / 20]))[0] or np.inf
        ).mean()
        sizes = np.maximum(sizes, self._floor * typical)
        if start is None:
            coefficients = np.log(typical) * np.eye(1, model.size)[0]
            log_delta, scales = np.full(len(prior.power), np.log(8 / np.sqrt(len(model)))), np.full(len(model), typical)
        else:
            coefficients, log_delta, scales = start.coefficients, start.log_delta, start.rows
        for _ in range(passes):
            scores, information = scale_scores(sizes / scales)
            lam = prior.precision(log_delta)
            precision = Precision(self._curvature.scaled(information), lam)
            gradient = model.transpose_times(scores if self._weights is None else scores * self._weights)
            gradient -= lam * coefficients
            step = precision.solve(gradient)
            coefficients = coefficients + step
            scales = np.exp(np.clip(model.times(coefficients), np.log(self._floor * typical), np.log(sizes.max())))
            move = prior.step(log_delta, coefficients, precision)
            log_delta = log_delta + move
            if gradient @ step < 0.2 and np.abs(move).max(initial=0) < 0.15:
                break
        return Scale(coefficients, log_delta, lam, scales)

    def spread(self, scale: Scale, residuals: np.ndarray, least_rows: int = 0) -> Spread:
        rows = thinned(len(residuals), max(least_rows, 200_000))
        errors = quantiles(
            residuals[rows] / scale.rows[rows], LEVELS, None if self._weights is None else self._weights[rows]
        )
        limits = float(np.log(scale.rows.min())), float(np.log(scale.rows.max()))
        return Spread(self.model.basis @ scale.coefficients, limits, LEVELS, errors)


def scale_scores(sizes: np.ndarray) -> tuple[np.ndarray, float]:
    """The log scale's scores at standardised absolute residuals, and the information in one row."""
    clipped = np.minimum(sizes, _OUTLIER)
    mean = clipped.mean()
    slope = max(mean - _OUTLIER * np.count_nonzero(sizes > _OUTLIER) / len(sizes), 0.5)
    variance = max(clipped @ clipped / len(sizes) - mean**2, 0.1)
    return (clipped - 1) * (slope / variance), slope**2 / variance


def standard_shape(mean: np.ndarray, variance: np.ndarray) -> np.ndarray:
    """The law of the groups' effects, at LEVELS: their estimates', blurred by their uncertainty, standardised."""
    noise = np.random.default_rng(0).standard_normal((-(-20_000 // len(mean)), len(mean)))
    effects = (mean + np.sqrt(variance) * noise).ravel()
    return quantiles((effects - effects.mean()) / effects.std(), LEVELS)
