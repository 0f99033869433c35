"""Each quantile's target in the default posterior: weighted by the pilot's density, and centred on its curves."""

from dataclasses import replace

import numpy as np

from semibayes.inference.priors import Shrinkage
from semibayes.linalg.precision import Curvature
from semibayes.models.quantile.groups import without_groups
from semibayes.models.quantile.loss import CheckLoss
from semibayes.models.quantile.pilot import Pilot
from semibayes.models.quantile.problem import Problem
from semibayes.models.quantile.variational import Start, Target

# A departure's variance is inverse gamma. With so small a shape, the data can take it to any size.
_DEPARTURE_SHAPE = 0.2
# Its usual size is this share of the least that the quantile's rows could detect, ...
_OF_DETECTABLE = 0.5
# ... and this share of the term's effect through the spread: what changes the spread may well change the shape.
_OF_SPREAD_EFFECT = 0.7


class Borrowing:
    def __init__(self, problem: Problem, pilot: Pilot, borrow: bool) -> None:
        self.problem, self.pilot = problem, pilot
        self._dense = without_groups(problem, pilot)
        self.design = design = self._dense.design
        #: Curves are borrowed whole. Linear terms and unpenalised splines stay free at each quantile.
        self.borrowed = np.isin(design.terms, design.terms[design.penalties.any(axis=0)]) & borrow
        self._penalties = design.shrinking(self.borrowed)
        #: The share of each coordinate that the pilot's prior, not its rows, decided.
        self.unused = (problem.prior.precision(pilot.location.log_delta) * pilot.location.precision.variances)[
            : design.size
        ]
        # A quantile's own degrees of freedom, roughly: what it does not borrow, and half of one for each departure.
        self._freedom = (1 - self.unused)[~self.borrowed].sum() + self.borrowed.any() * len(self._penalties) / 2
        self._total = (problem.mass / pilot.scale.rows**2).sum()
        parts, weighted = (self._penalties > 0) * pilot.scale_in_span[: design.size], pilot.weighted.dense
        squares = ((parts @ weighted) * parts).sum(axis=1) - design.intercept * (parts @ weighted[0]) ** 2 / self._total
        self._spread_effects = np.sqrt(np.maximum(squares, 0) / self._total)
        self._response = self._dense.response
        if self.borrowed.any():  # the pilot's curves were pulled towards the rows, which would draw the tails in
            self._response = problem.response - pilot.location.residuals + pilot.residuals
            if problem.design.groups:
                self._response -= pilot.location.mean[design.size :][problem.design.groups.codes]

    def target(self, tau: float) -> tuple[Target, Start]:
        pilot, prior = self.pilot, self._dense.prior
        weight, information = pilot.density(tau) / (tau * (1 - tau)), pilot.information_at(tau)
        centre = (pilot.location.mean + pilot.quantile(tau) * pilot.scale_in_span)[: self.design.size]
        log_delta = pilot.location.log_delta[: len(prior.power)]
        if self.borrowed.any():
            detectable = (information * self._total) ** -0.5
            through_spread = (abs(pilot.quantile(tau)) + 0.5) * self._spread_effects
            usual = np.hypot(_OF_DETECTABLE * detectable, _OF_SPREAD_EFFECT * through_spread)
            log_delta = np.log(usual + 5 * detectable)  # from above, as there may be a second mode near zero
            prior = self._departures(usual, centre)
        # A posterior mean is the quantile of errors blurred by the fit's own variance, which lies too far out.
        variance = self._freedom / (information * pilot.rows)
        level = pilot.unblurred_level(tau, variance)
        loss = CheckLoss(self._response, self.problem.mass * (weight / pilot.scale.rows), level)
        return Target(self.design, loss, prior), Start(
            centre, log_delta, Curvature.of(information * pilot.weighted.dense)
        )

    def _departures(self, usual: np.ndarray, centre: np.ndarray) -> Shrinkage:
        """Each curve's distance from the pilot's is a smooth curve too, of a size that is learnt term by term."""
        own = self._dense.prior
        prior = Shrinkage.inverse_gamma(self._penalties, _DEPARTURE_SHAPE, _DEPARTURE_SHAPE * usual**2)
        cauchy_scale = np.maximum(1, 10 * usual)  # or the delta of a term that the data cannot see could run off
        return replace(
            prior, cauchy_scale=cauchy_scale, fixed=own.fixed, mean=np.where(self.borrowed, centre, own.mean)
        )
