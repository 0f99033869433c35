"""Yang & Huang's asymmetric Laplace posterior, with nothing adjusted."""

from dataclasses import replace

import numpy as np

from semibayes.inference.mcmc.chains import Run
from semibayes.inference.posterior import GroupEffects, Posterior
from semibayes.inference.robust import quantiles
from semibayes.linalg.groups import block_products
from semibayes.linalg.matrix import DesignMatrix
from semibayes.models.quantile.ald.sampling import Inference, Marginal, assemble
from semibayes.models.quantile.groups import approximate_effects, spread_with_groups
from semibayes.models.quantile.loss import CheckLoss
from semibayes.models.quantile.pilot import fit_pilot
from semibayes.models.quantile.problem import Problem
from semibayes.models.quantile.start import rough_location
from semibayes.models.quantile.variational import Start, Target


def ald_posterior(problem: Problem, inference: Inference) -> Posterior:
    design, weights = problem.design, np.ones(len(problem.design)) if problem.weights is None else problem.weights
    location, held_out = rough_location(problem)
    pairs = []
    for tau, shift in zip(problem.taus, quantiles(held_out, np.array(problem.taus)), strict=True):
        mean = location.mean + design.intercept * shift * np.eye(1, len(location.mean))[0]
        start = Start(mean, location.log_delta, location.curvature.scaled(2 * tau * (1 - tau)))
        pairs.append(
            (Target(design, CheckLoss(problem.response, weights, tau), problem.prior, problem.sigma_prior), start)
        )
    targets, fits = [target for target, _ in pairs], inference.approximate(pairs)
    runs = inference.sample(targets, fits)
    posterior = assemble(design, [Marginal.of(*parts) for parts in zip(targets, fits, runs, strict=True)])
    if not design.groups:
        return replace(posterior, exact_draws=True)
    effects = [
        approximate_effects(design, fit) if run is None else _sampled_effects(design, run)
        for fit, run in zip(fits, runs, strict=True)
    ]
    groups = GroupEffects(*map(np.array, zip(*effects, strict=True)))
    return replace(posterior, groups=groups, spread=spread_with_groups(design, fit_pilot(problem)))


def _sampled_effects(design: DesignMatrix, run: Run) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    draws = run.draws.coordinates.reshape(-1, design.size + design.groups.size)
    dense, groups = draws[:, : design.size], draws[:, design.size :]
    centred = (groups - groups.mean(axis=0)).T
    blocks = block_products(centred, centred, len(design.groups.columns)) / len(draws)
    return groups.mean(axis=0), blocks, groups.T @ (dense - dense.mean(axis=0)) @ design.basis.T / len(draws)
