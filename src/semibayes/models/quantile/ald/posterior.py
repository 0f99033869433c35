"""Yang & Huang's asymmetric Laplace posterior at each quantile, with nothing adjusted."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from semibayes.inference.mcmc.chains import Run, Sampler, checked_draws, equally_long, run_chains
from semibayes.inference.posterior import Convergence, Draws, GroupEffects, Posterior
from semibayes.inference.robust import quantiles
from semibayes.linalg.groups import block_products
from semibayes.linalg.matrix import DesignMatrix
from semibayes.linalg.workers import Workers
from semibayes.models.quantile.ald.gibbs import GibbsSampler
from semibayes.models.quantile.ald.hmc import HMCSampler
from semibayes.models.quantile.ald.metropolis import MetropolisSampler, Walk
from semibayes.models.quantile.loss import CheckLoss
from semibayes.models.quantile.pilot import fit_pilot
from semibayes.models.quantile.problem import Problem
from semibayes.models.quantile.start import left_out, robust_loss, rough_location
from semibayes.models.quantile.variational import Approximation, Start, Target, approximate
from semibayes.settings import Sampling

_TOLERANCE, _TOLERANCE_OF_A_MAP = 0.02, 0.04  # of the normal approximation: as the answer, and as a sampler's guide


@dataclass(frozen=True)
class Chains:
    """How to sample. `walks` are for the paper's Metropolis scheme."""

    sampling: Sampling
    seed: np.random.SeedSequence
    walks: tuple[Walk, ...] = ()


def ald_posterior(
    problem: Problem, taus: tuple[float, ...], sigma_prior: tuple[float, float], chains: Chains | None, workers: Workers
) -> tuple[Posterior, list[str]]:
    """Also any doubts. With no `chains`, it is the normal approximation."""
    design, weights = problem.design, np.ones(len(problem.design)) if problem.weights is None else problem.weights
    if chains is not None:
        stored = len(taus) * (design.rows.width + design.groups.size)
        checked_draws(chains.sampling, _kind(chains.sampling, design).draws, stored)
    location, spread = rough_location(problem)
    shifts = quantiles(left_out(robust_loss(problem, spread), location), np.array(taus))
    targets = [Target(design, CheckLoss(problem.response, weights, tau), problem.prior, sigma_prior) for tau in taus]

    def approximated(target: Target, tau: float, shift: float) -> Approximation:
        mean = location.mean + design.intercept * shift * np.eye(1, len(location.mean))[0]
        start = Start(mean, location.log_delta, location.curvature.scaled(2 * tau * (1 - tau)))
        fit = approximate(target, start, tolerance=_TOLERANCE if chains is None else _TOLERANCE_OF_A_MAP)
        workers.report(1)
        return fit

    workers.begin("Fitting quantiles", len(taus))
    fits, doubts = workers.map(approximated, targets, taus, shifts), []
    posterior = _approximate_posterior(problem, fits)
    if chains is not None:
        posterior = _with_draws(posterior, design, _sample(targets, fits, chains, workers))
    elif not all(fit.settled for fit in fits):
        doubts.append('The normal approximation did not converge, so method="fast" may be off. Use method="mcmc".')
    if design.groups:  # a new group's quantiles need the law of the errors
        return replace(posterior, spread=fit_pilot(problem).spread), doubts
    return replace(posterior, exact_draws=True), doubts


def _approximate_posterior(problem: Problem, fits: list[Approximation]) -> Posterior:
    design, prior, size, parts, effects = problem.design, problem.prior, problem.design.size, [], []
    for fit in fits:
        precision = fit.precision
        root = design.basis @ np.hstack(
            [precision.root, prior.smoothing_uncertainty(fit.log_delta, fit.mean, precision)[:size]]
        )
        edf = (1 - prior.precision(fit.log_delta) * precision.variances)[:size]
        parts.append((design.basis @ fit.mean[:size], root @ root.T, np.exp(2 * fit.log_delta), edf))
        effects.append((fit.mean[size:], precision.group_blocks, precision.group_covariance @ design.basis.T))
    mean, covariance, delta2, edf = map(np.array, zip(*parts, strict=True))
    groups = GroupEffects(*map(np.array, zip(*effects, strict=True))) if design.groups else None
    return Posterior(mean, covariance, delta2, edf, groups=groups)


def _kind(settings: Sampling, design: DesignMatrix) -> Any:
    if settings.algorithm == "metropolis":
        return MetropolisSampler
    return GibbsSampler if settings.algorithm == "gibbs" or design.groups else HMCSampler


def _sample(targets: list[Target], fits: list[Approximation], chains: Chains, workers: Workers) -> list[Run]:
    design, settings = targets[0].design, chains.sampling

    def sampler(target: Target, fit: Approximation) -> Sampler:
        own = (chains.walks, settings.step) if settings.algorithm == "metropolis" else ()
        return _kind(settings, design)(target, fit, *own)

    def run(samplers: list[Sampler]) -> list[Run]:
        return run_chains(
            samplers, design.basis, design.rows.width + design.groups.size, settings, chains.seed, workers
        )

    samplers = workers.map(sampler, targets, fits)
    runs = run(samplers)
    # There the approximation was a poor map, as with two modes. The draws give a better one, and Gibbs needs none.
    for kind in (HMCSampler, GibbsSampler) if samplers[0].may_stick else ():
        for index in [index for index, one in enumerate(runs) if one.stuck]:
            again = kind(targets[index], _about_draws(targets[index], fits[index], runs[index]))
            runs[index] = max(runs[index], *run([again]), key=lambda one: (not one.stuck, one.ess))
    return equally_long(runs, design.basis)


def _about_draws(target: Target, fit: Approximation, run: Run) -> Approximation:
    """The approximation, made again where the chains went. One pass leaves the smoothing as they had it."""
    mean, log_delta = run.draws.coordinates.mean(axis=(0, 1)), np.log(run.draws.delta2).mean(axis=(0, 1)) / 2
    return approximate(target, Start(mean, log_delta, fit.curvature, fit.sigma), passes=1)


def _with_draws(posterior: Posterior, design: DesignMatrix, runs: list[Run]) -> Posterior:
    coefficients = np.array([run.draws.coordinates[..., : design.size] @ design.basis.T for run in runs])
    delta2, sigma = np.array([run.draws.delta2 for run in runs]), np.array([run.draws.sigma for run in runs])
    mean, covariance, effects = coefficients.mean(axis=(1, 2)), [], []
    for run, raw in zip(runs, coefficients - mean[:, None, None], strict=True):
        raw, groups = np.concatenate(raw), np.concatenate(run.draws.coordinates[..., design.size :])
        covariance.append(raw.T @ raw / (len(raw) - 1))
        centred = (groups - groups.mean(axis=0)).T
        blocks = block_products(centred, centred, len(design.groups.columns)) / len(raw)
        effects.append((groups.mean(axis=0), blocks, centred @ raw / len(raw)))
    return replace(
        posterior,
        mean=mean,
        covariance=np.array(covariance),
        delta2=np.array([np.median(np.concatenate(some), axis=0) for some in delta2]),
        draws=Draws(coefficients, delta2, sigma),
        groups=GroupEffects(*map(np.array, zip(*effects, strict=True))) if design.groups else None,
        convergence=Convergence(np.array([run.ess for run in runs]), np.array([run.rhat for run in runs])),
    )
