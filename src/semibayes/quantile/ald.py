"""Yang & Huang's asymmetric Laplace posterior, with nothing adjusted."""

from dataclasses import replace

import numpy as np

from semibayes.numerics.model import Model
from semibayes.numerics.posterior import GroupEffects, Posterior
from semibayes.numerics.robust import quantiles
from semibayes.quantile.chains import Run
from semibayes.quantile.groups import approximate_effects, spread_with_groups
from semibayes.quantile.inference import Inference, Marginal, assemble
from semibayes.quantile.loss import CheckLoss
from semibayes.quantile.pilot import fit_pilot, rough_location
from semibayes.quantile.problem import Problem
from semibayes.quantile.variational import Start, Target


def ald_posterior(problem: Problem, inference: Inference) -> Posterior:
    model, weights = problem.model, np.ones(len(problem.model)) if problem.weights is None else problem.weights
    location, held_out = rough_location(problem)
    pairs = []
    for tau, shift in zip(problem.taus, quantiles(held_out, np.array(problem.taus)), strict=True):
        mean = location.mean + model.intercept * shift * np.eye(1, len(location.mean))[0]
        start = Start(mean, location.log_delta, location.curvature.scaled(2 * tau * (1 - tau)))
        pairs.append(
            (Target(model, CheckLoss(problem.response, weights, tau), problem.prior, problem.sigma_prior), start)
        )
    targets, fits = [target for target, _ in pairs], inference.approximate(pairs)
    runs = inference.sample(targets, fits)
    posterior = assemble(model, [Marginal.of(*parts) for parts in zip(targets, fits, runs, strict=True)])
    if model.groups is None:
        return replace(posterior, exact_draws=True)
    effects = [
        approximate_effects(model, fit) if run is None else _sampled_effects(model, run)
        for fit, run in zip(fits, runs, strict=True)
    ]
    groups = GroupEffects(*map(np.array, zip(*effects, strict=True)))
    return replace(posterior, groups=groups, spread=spread_with_groups(model, fit_pilot(problem)))


def _sampled_effects(model: Model, run: Run) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    draws = run.draws.coordinates.reshape(-1, model.size + model.group_count)
    dense, groups = draws[:, : model.size], draws[:, model.size :]
    return groups.mean(axis=0), groups.var(axis=0), groups.T @ (dense - dense.mean(axis=0)) @ model.basis.T / len(draws)
