"""The law of a new group's rows: the shape of the effects, and how the spread between groups follows the covariates."""

from dataclasses import replace

import numpy as np
from scipy.special import ndtri

from semibayes.inference.posterior import Spread
from semibayes.inference.robust import quantiles
from semibayes.inference.scale import LEVELS, ScaleModel
from semibayes.linalg.matrix import DesignMatrix

_POINTS = 20_000  # that stand for the effects' law
_GOLDEN = (np.sqrt(5) - 1) / 2


def with_population(
    spread: Spread,
    design: DesignMatrix,
    codes: np.ndarray,
    weights: np.ndarray,
    residuals: np.ndarray,
    effects: tuple[np.ndarray, np.ndarray],
) -> Spread:
    """`residuals` are within the groups of `codes`, and `effects` has the groups' estimates and their variances.

    Where groups fan out, as children's weights do with age, one shift for each would be too wide at one end and too
    narrow at the other. So the scale model is fitted once more, to each row's distance from the population's location.
    """
    mean, variance = effects
    scales = np.exp(np.clip(design.rows.times(spread.log_scale), *spread.limits))
    implied = np.mean(mean**2 + variance) + scales**2 * error_variance(spread)
    sizes = np.abs(residuals + mean[codes]) / np.sqrt(implied)
    ranks = sizes.argsort().argsort() - (len(sizes) - 1) / 2
    alike = max(np.sum(np.bincount(codes, ranks) ** 2) / (ranks @ ranks), 1)  # rows that count as one
    model = ScaleModel(design, weights / alike)
    found = model.fit(sizes)
    # The overall spread stays that of the variance components.
    level = 0.5 * np.log(np.average(found.rows**2, weights=weights * implied))
    stretch = model.spread(replace(found, rows=found.rows / np.exp(level)), spread.errors)
    stretch.log_scale[0] -= level
    shape = _standard_shape(mean, variance)
    return replace(spread, group_shape=shape, log_stretch=stretch.log_scale, stretch_limits=stretch.limits)


def error_variance(spread: Spread) -> float:
    """Of the common error, without the outermost of its tails."""
    return float(np.interp((np.arange(200) + 0.5) / 200, spread.levels, spread.errors).var())


def _standard_shape(mean: np.ndarray, variance: np.ndarray) -> np.ndarray:
    """The law of the groups' effects, at LEVELS: their estimates', blurred by their uncertainty, standardised."""
    order = np.repeat(mean.argsort(), -(-_POINTS // len(mean)))
    effects = mean[order] + np.sqrt(variance[order]) * ndtri((0.5 + _GOLDEN * np.arange(len(order))) % 1)
    return quantiles((effects - effects.mean()) / effects.std(), LEVELS)
