"""Right-censored responses, by redistributing their mass (Portnoy 2003; Wang & Wang 2009).

A row censored at its own quantile F, below tau, keeps the share (tau - F) / (1 - F) of its weight where it is, and the
rest moves above all the data. Each F comes from fits of the model itself, at quantiles that rise from near zero.
"""

from dataclasses import replace

import numpy as np

from semibayes.errors import InputError
from semibayes.inference.posterior import Posterior
from semibayes.inference.robust import centre_and_spread, quantiles
from semibayes.models.quantile.ald.sampling import Inference, assemble
from semibayes.models.quantile.errors import joint_of
from semibayes.models.quantile.loss import CheckLoss
from semibayes.models.quantile.pilot import rough_location
from semibayes.models.quantile.problem import Problem
from semibayes.models.quantile.stacked import Stack
from semibayes.models.quantile.variational import Start, Target, approximate

_LEVEL_STEP = 0.025
_ABOVE_ALL = 5.0  # spreads of the response
_FEW_UNSEEN = 0.05


def censored_posterior(problem: Problem, inference: Inference) -> tuple[Posterior, tuple[str, ...]]:
    """Also the doubts about quantiles that lie, for some rows, beyond the last event."""
    assert problem.observed is not None
    if not problem.observed.any():
        raise InputError(
            "Every time is censored, so no quantile can be estimated. The event must be 1 where it was seen."
        )
    owners = np.repeat(np.arange(len(problem.design), dtype=np.int32), 2 - problem.observed)
    stack = Stack(problem, owners)
    pairs, doubts = _climb(problem, stack, inference)
    targets, fits = [target for target, _ in pairs], inference.approximate(pairs)
    errors = inference.workers.map(stack.errors, targets, fits)
    posterior = assemble(problem.design, inference.calibrate(targets, fits, errors))
    return replace(posterior, joint=joint_of(problem.design, errors)), doubts


def _climb(problem: Problem, stack: Stack, inference: Inference) -> tuple[list[tuple[Target, Start]], tuple[str, ...]]:
    """Each wanted quantile's target, from a climb through all the lower ones."""
    assert problem.observed is not None
    owners, design = stack.owners, problem.design.take(stack.owners)
    moved = np.flatnonzero(np.diff(owners) == 0) + 1  # each censored row's second copy
    response, mass = problem.response[owners], problem.mass[owners]
    response[moved] = problem.response.max() + _ABOVE_ALL
    last_event = problem.response[problem.observed].max()
    step = max(_LEVEL_STEP, min(0.1, 10 / len(problem.design)))
    grid = np.arange(step, problem.taus[-1], step)
    levels = np.union1d(grid[np.abs(grid[:, None] - problem.taus).min(axis=1) > step / 3], problem.taus)
    location, held_out = rough_location(problem)
    shift = problem.design.intercept * quantiles(held_out, levels[:1]) * np.eye(1, design.size)[0]
    start, temper = (
        Start(location.mean + shift, location.log_delta, location.curvature.scaled(0.2)),
        2 / centre_and_spread(held_out)[1],
    )
    crossed, gaps, previous = np.full(len(moved), np.nan), np.full(len(moved), np.nan), 0.0
    pairs: list[tuple[Target, Start]] = []
    doubts: list[str] = []
    inference.workers.begin("Redistributing censored rows", len(levels))
    for level in levels:
        # A row that the fit has yet to reach can only be passed within this step.
        reached = np.where(np.isnan(crossed), (previous + level) / 2, crossed)
        weights = mass * temper
        weights[moved - 1] *= (level - reached) / (1 - reached)
        weights[moved] *= (1 - level) / (1 - reached)
        target = Target(design, CheckLoss(response, weights, float(level)), problem.prior)
        start = fit = approximate(target, start, 8, 0.05)
        target = stack.tempered(target, fit)
        temper *= target.loss.weights[0] / weights[0]
        now = fit.residuals[moved - 1]
        within = np.where(np.isnan(gaps), 0.5, gaps / np.maximum(gaps - now, 1e-300))
        crossed = np.where(np.isnan(crossed) & (now < 0), previous + (level - previous) * within, crossed)
        unseen = np.average(response - fit.residuals > last_event, weights=weights)
        if unseen > 0.5:
            raise InputError(_beyond_reach(next(tau for tau in problem.taus if tau >= level), previous))
        if level in problem.taus:
            pairs.append((target, start))
            doubts += [_partly_beyond(level, unseen)] * bool(unseen > _FEW_UNSEEN)
        gaps, previous = np.maximum(now, 0), level
        inference.workers.report(1)
    return pairs, tuple(doubts)


def _beyond_reach(tau: float, highest: float) -> str:
    advice = f"The data reach no further than about tau={highest:.2f}." if highest else "There are too few events."
    return (
        f"The quantile tau={tau:g} cannot be estimated: with this much censoring it lies beyond the last event for "
        f"most rows. {advice}"
    )


def _partly_beyond(tau: float, share: float) -> str:
    return (
        f"Because of censoring, the quantile tau={tau:g} cannot be estimated for {share:.0%} of the rows: there it "
        "lies beyond the last event, and the fit is an extrapolation. Use a lower tau."
    )
