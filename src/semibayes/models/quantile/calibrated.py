"""The default posterior: a pilot, each quantile's fit around it, and the covariance of the two together."""

from dataclasses import replace

import numpy as np

from semibayes.inference.posterior import Posterior
from semibayes.models.quantile.ald.sampling import Inference, assemble
from semibayes.models.quantile.borrowing import Borrowing
from semibayes.models.quantile.errors import joint_of
from semibayes.models.quantile.groups import with_groups
from semibayes.models.quantile.pilot import fit_pilot
from semibayes.models.quantile.problem import Problem
from semibayes.models.quantile.sandwich import Sandwich


def calibrated_posterior(problem: Problem, inference: Inference, borrow: bool) -> Posterior:
    inference.workers.begin("Fitting the pilot", 1)
    pilot = fit_pilot(problem)
    borrowing = Borrowing(problem, pilot, borrow)
    pairs = [borrowing.target(tau) for tau in problem.taus]
    targets, fits = [target for target, _ in pairs], inference.approximate(pairs)
    errors = inference.workers.map(Sandwich(borrowing).errors, problem.taus, targets, fits)
    posterior = assemble(borrowing.design, inference.calibrate(targets, fits, errors))
    if borrowing.borrowed.any():
        posterior = _with_pilots_share(posterior, borrowing)
    return with_groups(replace(posterior, joint=joint_of(borrowing.design, errors)), problem, pilot, inference.seed)


def _with_pilots_share(posterior: Posterior, borrowing: Borrowing) -> Posterior:
    """A borrowed curve's roughness and freedom are the pilot's and the departure's together."""
    location, draws = borrowing.pilot.location, posterior.draws
    inherited = np.exp(2 * location.log_delta[: posterior.delta2.shape[1]])
    if draws is not None and draws.delta2 is not None:
        draws = replace(draws, delta2=draws.delta2 + inherited)
    edf = 1 - (1 - posterior.edf) * np.where(borrowing.borrowed, borrowing.unused, 1)
    return replace(posterior, delta2=posterior.delta2 + inherited, draws=draws, edf=edf)
