"""Composite quantile regression (Zou & Yuan 2008): one set of slopes and curves, and an intercept for each quantile."""

from dataclasses import replace

import numpy as np
from scipy.linalg import block_diag

from semibayes.errors import InputError
from semibayes.inference.posterior import Posterior
from semibayes.inference.robust import quantiles
from semibayes.linalg.matrix import DesignMatrix
from semibayes.linalg.rows import RowMatrix
from semibayes.models.quantile.ald.sampling import Inference, Marginal, assemble
from semibayes.models.quantile.errors import inverse_of, root_of
from semibayes.models.quantile.groups import with_groups, without_groups
from semibayes.models.quantile.loss import CheckLoss
from semibayes.models.quantile.pilot import fit_pilot
from semibayes.models.quantile.problem import Problem
from semibayes.models.quantile.stacked import Stack
from semibayes.models.quantile.variational import Start, Target, approximate

_MOST_STACKED = 2**30  # numbers: 8 GB


def composite_posterior(problem: Problem, inference: Inference) -> Posterior:
    taus, size = np.array(problem.taus), problem.design.size
    if problem.design.rows.values.size * len(taus) > _MOST_STACKED:
        raise InputError(
            f"A composite fit repeats each row for each quantile, which here takes more than "
            f"{_MOST_STACKED:,} numbers. Use fewer quantiles."
        )
    pilot = fit_pilot(problem)
    dense, location, extra = without_groups(problem, pilot), pilot.location, (0, len(taus) - 1)
    owners, parts = np.divmod(np.arange(len(dense.design) * len(taus), dtype=np.int32), np.int32(len(taus)))
    design, stack = _stacked(dense.design, owners, parts), Stack(problem, owners, parts)
    prior = replace(
        dense.prior,
        penalties=design.penalties,
        fixed=np.pad(dense.prior.fixed, extra),
        mean=np.pad(dense.prior.mean, extra),
    )
    # The weights that would calibrate the loss if the errors had the pilot's law and one scale.
    densities = np.array([pilot.density(tau) for tau in taus]) * np.mean(1 / pilot.scale.rows)
    weights = problem.mass[owners] * (densities.sum() / (np.minimum.outer(taus, taus) - np.outer(taus, taus)).sum())
    shifts = quantiles(pilot.residuals, taus)
    mean = np.concatenate([location.mean[:size] + shifts[0] * np.eye(1, size)[0], shifts[1:] - shifts[0]])
    target = Target(design, CheckLoss(dense.response[owners], weights, taus[parts]), prior)
    rough = approximate(
        target, Start(mean, location.log_delta[: len(prior.power)], design.curvature(weights * densities[parts])), 6
    )
    target = stack.tempered(target, rough)
    (fit,) = inference.approximate([(target, rough)])
    errors = stack.errors(target, fit)
    if problem.design.groups:  # the groups' effects were estimated, not known
        known = inverse_of(location.curvature.dense, problem.prior.precision(location.log_delta)[:size])
        unknown = np.pad(root_of(location.precision.covariance - (1 - 1e-6) * known), (extra, (0, 0)))
        errors = replace(errors, own=np.hstack([errors.own, unknown]))
    (marginal,) = inference.calibrate([target], [fit], [errors])
    posterior = assemble(dense.design, [_at(marginal, size, part) for part in range(len(taus))])
    return with_groups(posterior, problem, pilot, inference.seed)


def _stacked(design: DesignMatrix, owners: np.ndarray, parts: np.ndarray) -> DesignMatrix:
    """Each row once for each quantile, with a column for each quantile's distance from the first."""
    extra, width = int(parts.max()), design.rows.width
    rows = RowMatrix.zeros(len(owners), design.rows.starts.shape[1] + 1, width + extra + 1)
    rows.values[:, :-1], rows.starts[:, :-1] = design.rows.values[owners], design.rows.starts[owners]
    rows.values[:, -1, 0], rows.starts[:, -1] = 1, width + parts
    return replace(
        design,
        rows=rows,
        basis=block_diag(design.basis, np.eye(extra + 1, extra, -1)),
        penalties=np.pad(design.penalties, ((0, 0), (0, extra))),
        gram=rows.gram(np.ones(len(rows))),
        terms=np.pad(design.terms, (0, extra)),
    )


def _at(marginal: Marginal, size: int, part: int) -> Marginal:
    """One quantile's coefficients: the common ones, with its distance added to the intercept."""
    pick = np.eye(size, len(marginal.mean))
    if part:
        pick[0, size + part - 1] = 1
    run = marginal.run
    if run is not None:
        run = replace(run, draws=replace(run.draws, coordinates=run.draws.coordinates @ pick.T))
    return replace(
        marginal,
        mean=pick @ marginal.mean,
        covariance=pick @ marginal.covariance @ pick.T,
        edf=marginal.edf[:size],
        run=run,
    )
