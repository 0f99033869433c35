"""From a problem to the posterior of its whole quantile function."""

from dataclasses import replace
from typing import Literal

import numpy as np
from scipy.special import ndtri

from semibayes.errors import InputError
from semibayes.inference.integration import IntegratedShrinkage
from semibayes.inference.mcmc.chains import Run, checked_draws, run_chains
from semibayes.inference.mcmc.normal import NormalSampler
from semibayes.inference.newton import Solution, solve
from semibayes.inference.posterior import Convergence
from semibayes.inference.priors import Shrinkage
from semibayes.inference.process import DELTA_LEVELS, Chains, QuantileProcess, SharedEffects
from semibayes.inference.selection import Selection
from semibayes.linalg.covariance import Covariance
from semibayes.linalg.roots import covariance_root
from semibayes.linalg.workers import Workers
from semibayes.models.quantile.joint.coordinates import Coordinates, pooled, separate
from semibayes.models.quantile.joint.follow_up import follow_up
from semibayes.models.quantile.joint.levels import Grid, choose_levels
from semibayes.models.quantile.joint.likelihood import JointLikelihood
from semibayes.models.quantile.joint.sandwich import blurred_away, score_covariance
from semibayes.models.quantile.pilot import Pilot
from semibayes.models.quantile.problem import Problem
from semibayes.settings import Sampling

Pooling = Literal["none", "learnt", "full"]

_MOST_STEPS = 60
_MOST_SEPARATE = 3000  # coordinates, with no pooling: a larger design gets fewer levels
_FIRST_DELTA, _FIRST_ERRORS = 0.3, 5.0  # of a departure, as a share of its prior's scale: at most so many over root n
_TOO_FAR = 1.0  # for each degree of freedom: the equations were linearised a whole SD from the answer


def joint_posterior(
    problem: Problem,
    pilot: Pilot,
    pooling: Pooling,
    pools: np.ndarray,
    sampling: Sampling | None,
    seed: int | None,
    workers: Workers,
) -> tuple[QuantileProcess, Selection | None, list[str]]:
    """Also any doubts. `pools` says which coordinates depart from their location together, and is -1 where none do."""
    design = problem.design
    workers.begin("Fitting", 1)
    levels, highest = _levels(problem, pooling)
    grid = Grid.of(levels, pilot)
    if pooling == "none":
        coordinates = separate(problem.prior, design, grid)
    else:
        coordinates = pooled(problem.prior, design, grid, pools if pooling == "learnt" else None, pilot)
    if sampling is not None:
        checked_draws(sampling, NormalSampler.draws, len(coordinates))
    # Beside a point mass the departures are large, and a search from small ones would stop short.
    first = _FIRST_DELTA if problem.ties.sides.any() else min(_FIRST_DELTA, _FIRST_ERRORS / np.sqrt(pilot.rows))
    log_delta = np.log(first * coordinates.prior.cauchy_scale)
    log_delta[coordinates.sources] = pilot.location.log_delta[~design.on_groups]
    prior = IntegratedShrinkage(coordinates.prior, log_delta)
    likelihood = JointLikelihood(
        problem, pilot, grid, coordinates, pooling == "none", pooling == "full", sampling is None
    )
    found = solve(likelihood, prior, likelihood.begin(prior.precision(prior.start)), prior.start, _MOST_STEPS)

    order = np.append(likelihood.precision.dense, likelihood.precision.faint)
    unadjusted, covariance, noise, df = _covariances(likelihood, prior, found.step.prior_precision)
    mean, chains = found.mean[order], None
    delta2 = np.exp(2 * prior.log_delta_quantiles(DELTA_LEVELS))
    if sampling is not None:
        run = _run(found, coordinates, prior, design.basis, sampling, seed, workers)
        draws = _stretched(run.draws.coordinates, unadjusted, covariance.dense)
        flat = draws.reshape(-1, len(mean))
        mean, covariance = flat.mean(axis=0), replace(covariance, dense=np.atleast_2d(np.cov(flat.T)))
        delta2 = np.quantile(run.draws.delta2, DELTA_LEVELS, axis=(0, 1)).T
        convergence = Convergence(np.array([run.ess]), np.array([run.rhat]))
        chains = Chains(draws, np.moveaxis(run.draws.delta2[..., coordinates.sources], 2, 0), convergence)
    process = QuantileProcess(
        levels=levels,
        errors=grid.errors,
        offset=design.basis @ coordinates.offset,
        directions=design.basis @ coordinates.directions,
        index=coordinates.index[order],
        shapes=coordinates.shapes[:, order],
        mean=mean,
        covariance=covariance,
        noise=noise,
        delta2=delta2[coordinates.sources],
        edf=_edf(found, coordinates, design.size),
        t_df=df,
        chains=chains,
        follow_up=follow_up(likelihood.at, highest),
    )
    if likelihood.groups:
        process = _with_groups(process, order, likelihood, pilot, problem.prior)
    return process, prior.selection, _doubts(likelihood)


def check_feasible(problem: Problem, pooling: Pooling, sampling: Sampling | None) -> None:
    """Refuse, before any fitting, times that are all censored, and draws too many even for the fewest coordinates."""
    if problem.observed is not None and not problem.observed.any():
        raise InputError(
            "Every time is censored, so no quantile can be estimated. The event must be 1 where it was seen."
        )
    if sampling is not None:
        copies = len(_levels(problem, pooling)[0]) if pooling == "none" else 1
        checked_draws(sampling, NormalSampler.draws, copies * problem.design.size)


def _levels(problem: Problem, pooling: Pooling) -> tuple[np.ndarray, float]:
    return choose_levels(problem, _MOST_SEPARATE / problem.design.size if pooling == "none" else np.inf)


def _covariances(
    likelihood: JointLikelihood, prior: IntegratedShrinkage, prior_precision: np.ndarray
) -> tuple[np.ndarray, Covariance, Covariance | None, float | None]:
    """Theta's, before the sandwich and after it; that of its mean over samples; and the degrees of freedom, if few."""
    precision = likelihood.precision
    working, variances = precision.covariance, precision.variances[precision.faint]
    unsure = precision.rough(prior.pushes(precision))[precision.dense]
    from_prior = working * np.sqrt(prior_precision[precision.dense])
    smoothing, bias = unsure @ unsure.T, from_prior @ from_prior.T
    meat, df = score_covariance(likelihood, working)
    sampled, noise = working - bias if meat is None else working @ meat @ working, None
    if not likelihood.problem.ties.sides.any():  # beside a point mass the mean is not linear in the score
        seen = variances * (1 - prior_precision[precision.faint] * variances)
        noise = Covariance(sampled - blurred_away(likelihood, working), seen)
    return working + smoothing, Covariance(sampled + bias + smoothing, variances), noise, df


def _run(
    found: Solution,
    coordinates: Coordinates,
    fitted: IntegratedShrinkage,
    basis: np.ndarray,
    sampling: Sampling,
    seed: int | None,
    workers: Workers,
) -> Run:
    step, every, count = found.step, np.arange(len(coordinates)), len(coordinates.forms)
    information = found.curvature.block(every, every)
    pull = step.gradient + step.prior_precision * step.mean + information @ step.mean
    watched = np.vstack([basis @ coordinates.loadings(coordinates.forms[k], every) for k in (0, count // 2, count - 1)])
    sampler = NormalSampler(information, pull, coordinates.prior, fitted)
    return run_chains([sampler], watched, len(coordinates), sampling, np.random.SeedSequence(seed), workers)[0]


def _stretched(draws: np.ndarray, before: np.ndarray, after: np.ndarray) -> np.ndarray:
    """The open-faced sandwich: the least linear map about their mean that takes one covariance to the other."""
    root, centre = covariance_root(before), draws.mean(axis=(0, 1))
    sds = np.sqrt(before.diagonal())
    whiten = np.linalg.pinv(root / sds[:, None]) / sds
    ratios, directions = np.linalg.eigh(whiten @ after @ whiten.T)
    return centre + (draws - centre) @ (
        whiten.T @ (directions * np.sqrt(np.maximum(ratios, 0))) @ directions.T @ root.T
    )


def _edf(found: Solution, coordinates: Coordinates, size: int) -> np.ndarray:
    """(level, design coordinate): that of each coordinate, at the levels that it bears on.

    Several shapes bear on one coefficient, which at any one level is still only one number.
    """
    shares = (1 - found.step.prior_precision * found.precision.variances) * (np.abs(coordinates.shapes) > 1e-12)
    return np.minimum([np.bincount(coordinates.owners, some, size) for some in shares], 1)


def _with_groups(
    process: QuantileProcess, order: np.ndarray, likelihood: JointLikelihood, pilot: Pilot, prior: Shrinkage
) -> QuantileProcess:
    """The groups' variance is the pilot's, with the normal approximation to its logarithm."""
    design, groups, location = likelihood.problem.design, likelihood.groups, pilot.location
    assert groups is not None
    regression = groups.elimination.regression
    # The regression is on the design's coordinates. On the raw coefficients, it must give the same for any of them.
    raw = regression @ np.linalg.lstsq(design.basis.T, np.eye(design.size))[0].T
    sds = np.sqrt(prior.log_delta_variances(location.log_delta, location.precision))
    delta2 = np.empty((len(process.delta2), len(design.penalties), len(DELTA_LEVELS)))
    delta2[:] = np.exp(2 * (location.log_delta[:, None] + sds[:, None] * ndtri(DELTA_LEVELS)))
    delta2[:, ~design.on_groups] = process.delta2
    shape = likelihood.location[likelihood.coordinates.kinds[order]]
    effects = SharedEffects(likelihood.effects(process.mean[order.argsort()]), groups.blocks, raw, shape)
    return replace(process, delta2=delta2, groups=effects, spread=pilot.spread)


def _doubts(likelihood: JointLikelihood) -> list[str]:
    doubts = []
    if likelihood.distance > _TOO_FAR:
        doubts.append(
            "The quantiles' equations were not solved closely, so the estimates may be off by a part of their SD. "
            "Many tied responses, or levels with very few rows, can cause this."
        )
    if likelihood.coordinates.cut:
        doubts.append(
            "The model is too large for every term to take any shape across the quantiles. The finest differences "
            "between quantiles are smoothed over, though the rows could show them. Use fewer terms, or lower k."
        )
    return doubts
