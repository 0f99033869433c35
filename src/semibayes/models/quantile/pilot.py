"""The pilot: a location and a scale for every row, and the law of the errors in those units.

It says how dense the rows are about each quantile. That sets how far a term is shrunk and how wide its interval is,
and never what is estimated.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import ndtr

from semibayes.inference.gaussian import penalised_least_squares
from semibayes.inference.population import with_population
from semibayes.inference.posterior import Spread
from semibayes.inference.robust import centre_and_spread, kaplan_meier, quantiles, thinned
from semibayes.inference.scale import LEVELS, ScaleModel
from semibayes.linalg.precision import Precision
from semibayes.models.quantile.problem import Problem
from semibayes.models.quantile.start import CLIP, INFORMATION, LEAST_SPREAD, robust_loss, rough_location
from semibayes.models.quantile.variational import Approximation, Target, approximate

_MOST_ROUNDS, _SETTLED = 25, 0.01  # of refitting the location; the mean move that ends it, in spreads
_HIGH_LEVERAGE = 0.2  # below it, the corrections for leverage are not worth their passes over the rows
_LEAST_KEPT = 0.02  # of an error's variance, in its residual
_FARTHEST = 10.0  # spreads: an error counts for no more in completing the others
_STEEPEST = 30.0  # times the usual slope nearby: a steeper one is the gap before a few gross outliers
_UNMIXING_ROUNDS = 4  # each about halves what a row's neighbours add to its scale
_MOST_ERRORS = 1_000_000  # enough to see the farthest level of the grid
_PLACES_IN_A_HEAP = (np.arange(16) - 7.5) / 8
_MASS_REACH = 1.25  # SDs to each side, at which a mass as heavy as the other rows is as dense as their peak
_MOST_REACH = 0.5  # SDs: a wider mass would overlap the other rows, and pull at their quantiles
_LEAST_SLOPE = 0.02  # of the errors against their normal scores, so that a point mass has a finite density
_BANDWIDTH = 1.3  # times the rows near a level, to the power -1/5


@dataclass(frozen=True)
class Pilot:
    location: Approximation
    scales: np.ndarray
    spread: Spread
    law: np.ndarray  # as `spread.errors`, but with no point masses
    mass_sds: np.ndarray  # for a row in a point mass, the SD that a fit would have there were it not; else zero
    rows: float  # the effective number
    highest: float  # the share of the errors' law that censoring leaves in view

    def errors_at(self, scores: np.ndarray) -> np.ndarray:
        """The standardised errors' quantiles, at normal scores."""
        return np.interp(ndtr(scores), LEVELS, self.law)

    def bandwidths(self, scores: np.ndarray) -> np.ndarray:
        """How far to either side of these normal scores one must look to see the density: the n^(-1/5) rule."""
        return _BANDWIDTH * (self.rows * np.exp(-(scores**2) / 2)) ** -0.2

    def slopes(self, scores: np.ndarray) -> np.ndarray:
        """Of the errors against their normal scores: the normal density there over theirs."""
        steps = np.linspace(-2, 2, 21)
        near = scores[:, None] + steps * self.bandwidths(scores)[:, None]
        errors = self.errors_at(near)
        slopes = (errors[:, 4:] - errors[:, :-4]) / (near[:, 4:] - near[:, :-4])
        # Beyond the last row the errors' quantiles are flat, which says nothing of the density.
        edge = 0.5 / len(self.scales)
        seen = (ndtr(near[:, :-4]) > edge) & (ndtr(near[:, 4:]) < self.highest - edge)
        slopes = np.minimum(slopes, _STEEPEST * np.maximum(np.median(slopes, axis=1, keepdims=True), 1.0))
        kernel = np.exp(-(steps[2:-2] ** 2) / 2) * np.where(seen, 1, 1e-9)
        # A slope's logarithm is nearly straight in the score, and a mean of logarithms is not dragged by one far gap.
        return np.exp((kernel * np.log(np.maximum(slopes, _LEAST_SLOPE))).sum(axis=1) / kernel.sum(axis=1))


def fit_pilot(problem: Problem, one_scale: bool = False) -> Pilot:
    design, weights, ties = problem.design, None if problem.weights is None else problem.mass, problem.ties
    tamed = replace(problem, response=ties.tamed(problem.response))
    location, errors, leverages = _locate(tamed)
    sizes = np.abs(errors) if problem.observed is None else _completed(problem, errors, np.abs(errors))
    sizes = np.hypot(sizes, ties.half_widths / np.sqrt(3) + 1e-3 * LEAST_SPREAD)
    if one_scale:
        design = replace(design, basis=design.basis[:, :1], penalties=design.penalties[:0, :1], terms=design.terms[:1])
    share = np.count_nonzero(ties.sides) / len(errors)
    # A row that the location must pass through says nothing of the spread.
    if leverages.max() > _HIGH_LEVERAGE and not problem.design.groups:
        weights = problem.mass * np.maximum(1 - leverages, _LEAST_KEPT)
    model = ScaleModel(design, weights, share)
    scale = model.fit(sizes)
    if problem.design.groups and not one_scale:
        mixed = errors, sizes
        for _ in range(_UNMIXING_ROUNDS):
            errors, sizes = mixed / _mixing(problem, location, scale.rows)
            scale = model.fit(sizes)
    law, highest = _law(problem, errors, scale.rows, ties.half_widths)
    spread = model.spread(scale, law)
    mass_sds = np.broadcast_to(0.0, len(errors))
    if share:  # a mass would lend its density to quantiles that lie clear of it, so it is laid out beyond its bound
        rest = centre_and_spread((errors / scale.rows)[ties.sides == 0])[1] if share < 1 else 1.0
        mass_sds = np.abs(ties.sides) * rest * scale.rows * np.sqrt(leverages / problem.mass)
        reach = ties.sides * scale.rows * rest * min(_MASS_REACH * share / max(1 - share, 0.01), _MOST_REACH)
        law = _law(problem, errors + reach, scale.rows, ties.half_widths + np.abs(reach))[0]
    if problem.design.groups:
        effects = location.mean[problem.design.size :], location.precision.variances[problem.design.size :]
        spread = with_population(spread, design, problem.design.groups, problem.mass, location.residuals, effects)
    return Pilot(location, scale.rows, spread, law, mass_sds, float(problem.mass.sum()), highest)


def _locate(problem: Problem) -> tuple[Approximation, np.ndarray, np.ndarray]:
    """A robust location, its residuals made as large as the errors, and each row's leverage."""
    location, spread = rough_location(problem)
    information = problem.mass * (INFORMATION / spread**2)
    if problem.design.groups:
        location, information = _with_variance_components(problem, location, spread)
    elif (location.variances * information).max() > _HIGH_LEVERAGE:
        # The loss curves most at a row that it fits exactly, and would make that row's fit seem sure.
        even = Precision(problem.design.curvature(information), problem.prior.precision(location.log_delta))
        location = replace(location, variances=problem.design.predictor_variances(even))
    fitted = problem.response - location.residuals
    for _ in range(_MOST_ROUNDS):  # censored rows are completed, as by Buckley & James, until the fit settles
        kept = np.sqrt(np.maximum(1 - location.variances * information, _LEAST_KEPT))
        errors = (problem.response - fitted) / kept
        if problem.observed is None:
            break
        filled = _completed(problem, errors, errors)
        spread, completed = (
            max(centre_and_spread(filled)[1], LEAST_SPREAD),
            replace(problem, response=fitted + kept * filled),
        )
        location = approximate(Target(problem.design, robust_loss(completed, spread), problem.prior), location, 3, 0.05)
        fitted, before, information = (
            completed.response - location.residuals,
            fitted,
            problem.mass * (INFORMATION / spread**2),
        )
        if np.abs(fitted - before).mean() < _SETTLED * spread:
            break
    return location, errors, location.variances * information


def _with_variance_components(
    problem: Problem, rough: Approximation, spread: float
) -> tuple[Approximation, np.ndarray]:
    """The mixed model's fit to a clipped response, and each row's information in it.

    Where most groups have one row, only the marginal likelihood can tell their variance from the errors'.
    """
    design, prior, weights = problem.design, problem.prior, problem.mass / problem.mass.mean()
    known = design.times(prior.mean)
    clipped = problem.response - known - rough.residuals + np.clip(rough.residuals, -CLIP * spread, CLIP * spread)
    centred = replace(prior, mean=np.zeros_like(prior.mean))
    found, likelihood = penalised_least_squares(design, design.curvature(weights), clipped, weights, centred)
    mean = found.mean + prior.mean
    location = Approximation(
        mean,
        found.log_delta,
        found.curvature,
        precision=found.precision,
        residuals=problem.response - design.times(mean),
        variances=design.predictor_variances(found.precision),
        settled=found.settled,
    )
    return location, weights / likelihood.noise


def _mixing(problem: Problem, location: Approximation, scales: np.ndarray) -> np.ndarray:
    """How much larger than its error a row's corrected residual is, for holding its group's other errors too."""
    groups, inverse = problem.design.groups, location.precision.groups.inverse
    information = problem.mass * (
        location.curvature.blocks[:, 0, 0].sum() / np.sum(problem.mass * groups.columns[0] ** 2)
    )
    leverages = information * groups.row_variances(inverse)
    common = np.average(scales**2, weights=problem.mass)
    excess = inverse @ groups.blocks(information**2 * (scales**2 - common)) @ inverse
    # Beside a model with one variance, a row's own excess counts 1 - 2h times; its group's enters by the effect.
    variances = common * (1 - leverages) + (scales**2 - common) * (1 - 2 * leverages) + groups.row_variances(excess)
    return np.sqrt(
        np.maximum(variances, _LEAST_KEPT * scales**2) / (scales**2 * np.maximum(1 - leverages, _LEAST_KEPT))
    )


def _completed(problem: Problem, errors: np.ndarray, values: np.ndarray) -> np.ndarray:
    """`values`, with each censored row's replaced by their mean over the errors beyond its own."""
    assert problem.observed is not None
    order, shares = kaplan_meier(errors, problem.observed, problem.mass)
    values = np.clip(values, *np.array([-1, 1]) * _FARTHEST * centre_and_spread(errors)[1])
    shares[-1] += max(1 - shares.sum(), 1e-12)
    beyond = np.empty(len(errors))
    beyond[order] = (np.cumsum((shares * values[order])[::-1]) / np.cumsum(shares[::-1]))[::-1]
    return np.where(problem.observed, values, beyond)


def _law(problem: Problem, errors: np.ndarray, scales: np.ndarray, half_widths: np.ndarray) -> tuple[np.ndarray, float]:
    """The standardised errors' quantiles at LEVELS, with each heap spread over its interval, and how high they go."""
    places = _PLACES_IN_A_HEAP if half_widths.any() else np.zeros(1)
    some = thinned(len(errors), _MOST_ERRORS // len(places))
    values = ((errors[some] + np.outer(places, half_widths[some])) / scales[some]).ravel()
    mass = np.tile(problem.mass[some], len(places))
    if problem.observed is None:
        return quantiles(values, LEVELS, None if problem.weights is None else mass), 1.0
    order, shares = kaplan_meier(values, np.tile(problem.observed[some], len(places)), mass)
    highest = float(shares.sum())
    return quantiles(values[order][shares > 0], LEVELS / highest, shares[shares > 0]), highest
