"""The pilot: a location and a scale for every row, from the whole sample, and the law of what is left."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import ndtr, ndtri

from semibayes.inference.posterior import Spread
from semibayes.inference.priors import Shrinkage
from semibayes.inference.robust import centre_and_spread, quantiles, thinned
from semibayes.inference.scale import Scale, ScaleModel
from semibayes.linalg.matrix import DesignMatrix
from semibayes.linalg.precision import Curvature, Precision
from semibayes.models.quantile.loss import CheckLoss, blurred
from semibayes.models.quantile.problem import Problem
from semibayes.models.quantile.start import LEAST_SPREAD as _LEAST_SPREAD
from semibayes.models.quantile.start import left_out, rough_location
from semibayes.models.quantile.variational import Approximation, Start, Target, approximate

_EVENLY = (np.arange(200) + 0.5) / 200
_CANDIDATE_LEVELS = np.array([0.5, 0.05, 0.1, 0.2, 0.35, 0.65, 0.8, 0.9, 0.95])
_CANDIDATE_WIDTHS = np.array([2, 1, 0.5, 0.25, 0.12])  # in spreads of the errors
# The normal approximation to a group's effect needs a loss that is smooth over this many of its standard errors.
_GROUP_ERRORS = 3.0
_SMOOTHING_POWER = 0.25  # 0 would be REML, whose delta can be zero


@dataclass(frozen=True)
class Locator:
    """A smoothed check loss for standardised errors, weighted so that its curvature equals its score's variance."""

    level: float
    width: float
    weight: float
    information: float
    shift: float  # where it puts the location, among the errors that it was chosen on

    def loss(self, problem: Problem, scales: np.ndarray | float) -> CheckLoss:
        return CheckLoss(
            problem.response, problem.mass * (self.weight / scales), self.level, (self.width * scales) ** 2
        )


@dataclass(frozen=True)
class Pilot:
    location: Approximation
    loss: CheckLoss
    information: float  # of one standardised error about the location
    scale: Scale
    spread: Spread
    residuals: np.ndarray  # as large as the errors: corrected for the fit's pull towards them
    weighted: Curvature  # the rows over their squared scales
    scale_in_span: np.ndarray  # the coordinates that come nearest to each row's scale
    rows: float  # the effective number

    def quantile(self, tau: float) -> float:
        """Of the standardised errors."""
        return float(np.interp(tau, self.spread.levels, self.spread.errors))

    def information_at(self, tau: float) -> float:
        """Of one standardised error about its quantile."""
        return self.density(tau) ** 2 / (tau * (1 - tau))

    def unblurred_level(self, tau: float, variance: float) -> float:
        """The level at which the errors plus noise of this variance have the quantile that they alone have at tau."""
        low, high = ndtr(ndtri(tau) + bandwidth(tau, self.rows) * np.array([-1, 1]))
        slope = np.log(self.density(high) / self.density(low)) / (high - low) * self.density(tau) ** 2
        most = min(tau, 1 - tau) / 4
        return tau + float(np.clip(variance * slope / 2, -most, most))

    def density(self, tau: float) -> float:
        """At the quantile, from the slope of the errors against their normal scores."""
        z, steps = ndtri(tau), np.linspace(-2, 2, 21)
        offsets = steps * bandwidth(tau, self.rows)
        errors = np.interp(ndtr(z + offsets), self.spread.levels, self.spread.errors)
        # A slope's logarithm is nearly straight in z, and a mean of logarithms is not dragged by one far gap.
        slopes = (errors[4:] - errors[:-4]) / (offsets[4:] - offsets[:-4])
        # Beyond the last row the errors' quantiles are flat, which says nothing of the density.
        seen = np.maximum(abs(z + offsets[4:]), abs(z + offsets[:-4])) < -ndtri(0.5 / len(self.residuals))
        kernel = np.exp(-(steps[2:-2] ** 2) / 2) * np.where(seen, 1, 1e-9)
        slope = np.exp(kernel @ np.log(np.maximum(slopes, 0.02)) / kernel.sum())
        return float(normal_density(z) / slope)


def normal_density(z: float) -> float:
    return float(np.exp(-z * z / 2) / np.sqrt(2 * np.pi))


def bandwidth(tau: float, rows: float) -> float:
    """In normal scores: how far to either side of tau one must look to see the density there."""
    return float(1.3 * (rows * np.exp(-(ndtri(tau) ** 2) / 2)) ** -0.2)


def fit_pilot(problem: Problem) -> Pilot:
    """Alternate between the location and the scale, choosing the location's loss to suit the errors."""
    design, weights = problem.design, None if problem.weights is None else problem.mass
    prior = replace(problem.prior, power=np.where(problem.prior.rate > 0, problem.prior.power, _SMOOTHING_POWER))
    scale_model = ScaleModel(design, weights, problem.tied_share)
    location, held_out = rough_location(problem)
    scale = None
    for last in (False, False, True):
        scale = scale_model.fit(_halfway(location.residuals, held_out), scale)
        # A group's effect is part of the model: the error in estimating it must not be counted as the row's too.
        errors = held_out if not design.groups else _halfway(location.residuals, held_out)
        narrowest = max(2 * problem.tied_share, _GROUP_ERRORS * np.sqrt(design.groups.size / len(design)))
        locator = choose_locator(errors / scale.rows, weights, may_shift=design.intercept, narrowest=narrowest)
        weighted = design.curvature(problem.mass / scale.rows**2)
        scale_in_span = _nearest(design, weighted, prior, problem.mass, scale.rows)
        start = Start(
            location.mean + locator.shift * scale_in_span, location.log_delta, weighted.scaled(locator.information)
        )
        loss = locator.loss(problem, scale.rows)
        location = approximate(Target(design, loss, prior), start, *((30, 0.03) if last else (4, 0.1)))
        held_out = left_out(loss, location)
    assert scale is not None
    residuals = _halfway(location.residuals, held_out)
    spread = scale_model.spread(scale, residuals, problem.enough_rows)
    return Pilot(
        location, loss, locator.information, scale, spread, residuals, weighted, scale_in_span, problem.mass.sum()
    )


def choose_locator(errors: np.ndarray, weights: np.ndarray | None, may_shift: bool, narrowest: float) -> Locator:
    """The level and width that locate these errors most precisely.

    A rival must beat the first candidate, which is nearly least squares, by half the comparison's standard error.
    """
    rows = thinned(len(errors))
    sample = quantiles(errors[rows], _EVENLY, None if weights is None else weights[rows])
    shifts = np.interp(_CANDIDATE_LEVELS, _EVENLY, sample) if may_shift else np.zeros(1)
    widths = np.maximum(_CANDIDATE_WIDTHS * max(centre_and_spread(sample)[1], 0.05), narrowest)
    shifts, widths = np.repeat(shifts, len(widths)), np.tile(widths, len(shifts))
    moved = (sample - shifts[:, None]).ravel()
    _, scores, curvatures = blurred(moved, np.repeat(widths**2, len(sample)), np.ones(len(moved)), 0.0)
    scores, curvatures = scores.reshape(len(shifts), -1), curvatures.reshape(len(shifts), -1)
    levels, slopes = -scores.mean(axis=1), curvatures.mean(axis=1) + 1e-12
    squares = (scores + levels[:, None]) ** 2
    variances = squares.mean(axis=1) + 1e-12
    influence = 2 * curvatures / slopes[:, None] - squares / variances[:, None]
    noise = (influence - influence[0]).std(axis=1) / np.sqrt(len(errors))
    information = slopes**2 / variances
    best = np.argmax(np.log(information) - noise / 2)
    level = levels[best] if may_shift else 0.5
    return Locator(level, widths[best], slopes[best] / variances[best], information[best], shifts[best])


def _halfway(residuals: np.ndarray, held_out: np.ndarray) -> np.ndarray:
    """A fit's residuals are smaller than the errors, and held-out ones larger, by the same factor."""
    return np.sign(residuals) * np.sqrt(np.abs(residuals * held_out)) + 1e-3 * _LEAST_SPREAD


def _nearest(
    design: DesignMatrix, weighted: Curvature, prior: Shrinkage, mass: np.ndarray, scales: np.ndarray
) -> np.ndarray:
    """Weighted least squares for the scales, with no group effects and only enough penalty to be unique."""
    lam = prior.precision(np.full(len(prior.power), np.log(10 * scales.mean())))
    lam[design.size :] = 1e30
    return Precision(weighted, lam).solve(design.transpose_times(mass / scales))
