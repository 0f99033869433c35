"""The law of a new group's rows: the shape of the effects, and how the spread between groups follows the covariates."""

from dataclasses import replace

import numpy as np
from scipy.special import ndtri

from semibayes.inference.posterior import Spread
from semibayes.inference.robust import quantiles
from semibayes.inference.scale import LEVELS, ScaleModel, row_scales
from semibayes.linalg.groups import Groups
from semibayes.linalg.matrix import DesignMatrix

_POINTS = 20_000  # that stand for the effects' law
_GOLDEN = (np.sqrt(5) - 1) / 2


def with_population(
    spread: Spread,
    design: DesignMatrix,
    groups: Groups,
    weights: np.ndarray,
    residuals: np.ndarray,
    effects: tuple[np.ndarray, np.ndarray],
) -> Spread:
    """`residuals` are within the `groups`, and `effects` has their estimates and their variances.

    Where groups fan out, as children's weights do with age, one shift for each would be too wide at one end and too
    narrow at the other. So the scale model is fitted once more, to each row's distance from the population's location.
    """
    mean, variance = effects
    scales = row_scales(spread, design.rows)
    between = (mean**2 + variance).reshape(groups.count, -1).mean(axis=0)
    implied = sum(own * column**2 for own, column in zip(between, groups.columns, strict=True))
    implied += scales**2 * error_variance(spread)
    sizes = np.abs(residuals + groups.times(mean)) / np.sqrt(implied)
    ranks = sizes.argsort().argsort() - (len(sizes) - 1) / 2
    alike = max(np.sum(np.bincount(groups.codes, ranks) ** 2) / (ranks @ ranks), 1)  # rows that count as one
    model = ScaleModel(design, weights / alike)
    found = model.fit(sizes)
    # The overall spread stays that of the variance components.
    level = 0.5 * np.log(np.average(found.rows**2, weights=weights * implied))
    stretch = model.spread(replace(found, rows=found.rows / np.exp(level)), spread.errors)
    stretch.log_scale[0] -= level
    largest = slice(between.argmax(), None, len(between))
    shape = _standard_shape(mean[largest], variance[largest])
    return replace(spread, group_shape=shape, log_stretch=stretch.log_scale, stretch_limits=stretch.limits)


def error_variance(spread: Spread) -> float:
    """Of the common error, without the outermost of its tails."""
    return float(np.interp((np.arange(200) + 0.5) / 200, spread.levels, spread.errors).var())


def _standard_shape(mean: np.ndarray, variance: np.ndarray) -> np.ndarray:
    """The law of the groups' effects, at LEVELS: their estimates', blurred by their uncertainty, standardised."""
    order = np.repeat(mean.argsort(), -(-_POINTS // len(mean)))
    effects = mean[order] + np.sqrt(variance[order]) * ndtri((0.5 + _GOLDEN * np.arange(len(order))) % 1)
    return quantiles((effects - effects.mean()) / effects.std(), LEVELS)
