"""How the size of the residuals changes with the covariates: a shrunken additive model for its logarithm."""

from dataclasses import dataclass, field, replace

import numpy as np

from semibayes.inference.newton import Step, solve
from semibayes.inference.posterior import Spread
from semibayes.inference.priors import Shrinkage
from semibayes.inference.robust import quantiles, thinned
from semibayes.linalg.matrix import DesignMatrix
from semibayes.linalg.precision import Curvature
from semibayes.linalg.rows import RowMatrix

_OUTLIER = 4.0  # a residual counts as at most this many of its row's scales
_FLOOR = 0.005  # of the typical residual, so that a stretch of exact fits does not get a scale of zero
_MOST_STEPS = 12
_FIRST_DELTA = 8.0  # standard errors: the search starts above the prior's mode near zero
_SETTLED_GAIN, _SETTLED_SMOOTHING = 0.2, 0.15  # loose, as a scale only sets the width of bands
LEVELS = 1 / (1 + np.exp(-np.linspace(-15, 15, 601)))


@dataclass(frozen=True)
class Scale:
    coefficients: np.ndarray
    rows: np.ndarray  # each row's scale: about its mean absolute residual


class ScaleModel:
    """The model's own terms and a constant. Every term is shrunk, so that a constant spread costs little."""

    def __init__(self, design: DesignMatrix, weights: np.ndarray | None, tied_share: float = 0.0) -> None:
        # Rows that lie on a point mass are fitted exactly, which says nothing of how far their neighbours may fall.
        self._floor, self._tied = max(_FLOOR, tied_share / 2), tied_share
        design = design.without_groups()
        if not design.intercept:
            basis = np.column_stack([np.eye(design.rows.width, 1), design.basis])
            penalties, terms = np.pad(design.penalties, ((0, 0), (1, 0))), np.append(-1, design.terms)
            design = replace(design, basis=basis, penalties=penalties, terms=terms, intercept=True)
        self.design, self._weights = design, weights
        self._curvature = design.curvature(weights)
        # A prior that falls with delta has a mode near zero, which a term leaves only on clear evidence.
        penalties = design.shrinking(np.arange(design.size) > 0)
        self._prior = Shrinkage.inverse_gamma(penalties, 0.5, 1e-3 / len(design))

    def fit(self, residuals: np.ndarray) -> Scale:
        """Fisher scoring of a gamma regression for the absolute residuals, whose weights never change."""
        design, prior, sizes = self.design, self._prior, np.abs(residuals)
        typical = np.minimum(
            sizes, quantiles(sizes[thinned(len(sizes))], np.array([1 - (1 - self._tied) / 20]))[0] or np.inf
        ).mean()
        sizes = np.maximum(sizes, self._floor * typical)
        coefficients = np.log(typical) * np.eye(1, design.size)[0]
        log_delta = np.full(len(prior.power), np.log(_FIRST_DELTA / np.sqrt(len(design))))
        likelihood = _GammaLikelihood(design, self._curvature, self._weights, sizes, self._floor * typical)
        likelihood.move_to(coefficients)
        found = solve(likelihood, prior, coefficients, log_delta, _MOST_STEPS)
        return Scale(found.mean, likelihood.scales)

    def spread(self, scale: Scale, errors: np.ndarray) -> Spread:
        """`errors` are the standardised errors' quantiles at LEVELS."""
        limits = float(np.log(scale.rows.min())), float(np.log(scale.rows.max()))
        return Spread(self.design.basis @ scale.coefficients, limits, LEVELS, errors)


@dataclass
class _GammaLikelihood:
    """Of absolute residuals, with a log link. Its expected curvature is the same at every point."""

    design: DesignMatrix
    curvature: Curvature
    weights: np.ndarray | None
    sizes: np.ndarray
    least: float
    scales: np.ndarray = field(init=False)

    def move_to(self, coefficients: np.ndarray) -> None:
        self.scales = np.exp(np.clip(self.design.times(coefficients), np.log(self.least), np.log(self.sizes.max())))

    def derivatives(self, index: int) -> tuple[np.ndarray, Curvature]:
        scores, information = _scores(self.sizes / self.scales)
        gradient = self.design.transpose_times(scores if self.weights is None else scores * self.weights)
        return gradient, self.curvature.scaled(information)

    def advance(self, step: Step) -> np.ndarray:
        self.move_to(step.mean + step.direction)
        return step.direction

    def settled(self, step: Step, smoothing_change: float) -> bool:
        return step.gain < _SETTLED_GAIN and smoothing_change < _SETTLED_SMOOTHING


def row_scales(spread: Spread, rows: RowMatrix) -> np.ndarray:
    return np.exp(np.clip(rows.times(spread.log_scale), *spread.limits))


def _scores(sizes: np.ndarray) -> tuple[np.ndarray, float]:
    """The log scale's scores at standardised absolute residuals, and the information in one row."""
    clipped = np.minimum(sizes, _OUTLIER)
    mean = clipped.mean()
    slope = max(mean - _OUTLIER * np.count_nonzero(sizes > _OUTLIER) / len(sizes), 0.5)
    variance = max(clipped @ clipped / len(sizes) - mean**2, 0.1)
    return (clipped - 1) * (slope / variance), slope**2 / variance
