"""Random intercepts in the calibrated posteriors: the pilot estimates them once, for all quantiles.

A group's few rows cannot fix its own tail quantile, but they do say where the whole group lies.
"""

from dataclasses import replace

import numpy as np

from semibayes.inference.posterior import GroupEffects, Posterior, Spread
from semibayes.inference.priors import Shrinkage
from semibayes.inference.scale import standard_shape
from semibayes.linalg.matrix import DesignMatrix
from semibayes.models.quantile.errors import inverse_of
from semibayes.models.quantile.pilot import Pilot
from semibayes.models.quantile.problem import Problem
from semibayes.models.quantile.variational import Approximation

MOST_LEVERAGE = 0.9  # of a group's effect on one row


def effects_freedom(pilot: Pilot) -> np.ndarray:
    """The share of each group's effect that comes from its own rows, and not from the prior."""
    return 1 - np.exp(-2 * pilot.location.log_delta[-1]) * pilot.location.precision.groups.inverse.ravel()


def without_groups(problem: Problem, pilot: Pilot) -> Problem:
    """The response less its group's effect, with the spread that estimating those effects took away put back."""
    design, location, prior = problem.design, pilot.location, problem.prior
    if not design.groups:
        return problem
    curvatures = pilot.information * problem.mass / pilot.scale.rows**2
    leverages = np.minimum(curvatures * location.precision.groups.inverse.ravel()[design.groups.codes], MOST_LEVERAGE)
    response = (
        problem.response
        - location.mean[design.size :][design.groups.codes]
        + location.residuals * ((1 - leverages) ** -0.5 - 1)
    )
    dense, size = design.without_groups(), design.size
    prior = Shrinkage(
        dense.penalties,
        prior.fixed[:size],
        prior.mean[:size],
        prior.power[:-1],
        prior.rate[:-1],
        prior.cauchy_scale[:-1],
    )
    return replace(problem, design=dense, response=response, prior=prior)


def with_groups(posterior: Posterior, problem: Problem, pilot: Pilot, seed: np.random.SeedSequence) -> Posterior:
    """Put the pilot's groups, and their variance, into a posterior that was fitted without them."""
    design, location = problem.design, pilot.location
    if not design.groups:
        return replace(posterior, spread=pilot.spread)
    variance, draws = np.exp(2 * location.log_delta[-1]), posterior.draws
    if draws is not None and draws.delta2 is not None:
        sd = 2 * np.sqrt(problem.prior.log_delta_variances(location.log_delta, location.precision)[-1])
        between = variance * np.random.default_rng(seed.spawn(1)[0]).lognormal(0, sd, (*draws.delta2.shape[:3], 1))
        draws = replace(draws, delta2=np.concatenate([draws.delta2, between], axis=3))
    return replace(
        posterior,
        delta2=np.column_stack([posterior.delta2, np.full(len(posterior.mean), variance)]),
        draws=draws,
        groups=_effects_beside(posterior, problem, pilot),
        spread=spread_with_groups(design, pilot),
    )


def _effects_beside(posterior: Posterior, problem: Problem, pilot: Pilot) -> GroupEffects:
    """The pilot's effects, with errors that offset those of each quantile's own coefficients.

    A seen group's prediction can be far better known than either its effect or the intercept, and is then a small
    difference of large variances. They must all come from one covariance.
    """
    design, location = problem.design, pilot.location
    weights, own = problem.mass / pilot.scale.rows**2, location.precision.groups.inverse.ravel()
    shares = weights * (effects_freedom(pilot) / pilot.weighted.blocks.ravel())[design.groups.codes]
    regression = design.rows.sums(shares, design.groups.codes, design.groups.size)
    covariance = -regression @ posterior.covariance
    # What a quantile's coefficients know less than the pilot's, the effects cannot offset.
    lam = problem.prior.precision(location.log_delta)[: design.size] / pilot.information
    unit = design.basis @ inverse_of(pilot.weighted.dense, lam) @ design.basis.T
    excess = [max(1 / pilot.information_at(tau) - 1 / pilot.information, 0) for tau in problem.taus]
    variance = own - np.einsum("tgw,gw->tg", covariance, regression)
    variance += np.outer(excess, (regression @ unit * regression).sum(axis=1))
    return GroupEffects(np.tile(location.mean[design.size :], (len(excess), 1)), variance[..., None, None], covariance)


def approximate_effects(design: DesignMatrix, fit: Approximation) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    return fit.mean[design.size :], fit.precision.group_blocks, fit.precision.group_covariance @ design.basis.T


def spread_with_groups(design: DesignMatrix, pilot: Pilot) -> Spread:
    mean, blocks, _ = approximate_effects(design, pilot.location)
    return replace(pilot.spread, group_shape=standard_shape(mean, blocks.ravel()))
