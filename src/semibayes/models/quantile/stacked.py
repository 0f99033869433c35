"""Calibration for losses in which a row of the data appears several times: the composite and the censored."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import ndtri

from semibayes.inference.robust import quantiles, thinned
from semibayes.models.quantile.errors import (
    Errors,
    blended,
    few_clusters_factor,
    inverse_of,
    left_out_sums,
    root_of,
    student_factor,
)
from semibayes.models.quantile.loss import blurred
from semibayes.models.quantile.pilot import bandwidth, left_out, normal_density
from semibayes.models.quantile.problem import Problem
from semibayes.models.quantile.variational import Approximation, Target

_OWNERS_AT_ONCE = 8192


@dataclass(frozen=True)
class Stack:
    problem: Problem
    owners: np.ndarray  # int32, rising: the data's row that each of the loss's rows comes from
    parts: np.ndarray | None = None  # where there are several quantiles in the loss, which one each row is at

    def tempered(self, target: Target, fit: Approximation) -> Target:
        """With the loss scaled so that its curvature matches its score's variance, as a likelihood's does."""
        held_out = left_out(target.loss, fit)
        scores = np.bincount(self.owners, target.loss.scores(held_out))
        factor = self._curvatures(target, held_out)[0].sum() / max(scores @ scores, 1e-300)
        return replace(target, loss=replace(target.loss, weights=target.loss.weights * np.clip(factor, 0.1, 10)))

    def errors(self, target: Target, fit: Approximation) -> Errors:
        design, clusters, lam = target.design, self.problem.clusters, target.prior.precision(fit.log_delta)
        held_out = left_out(target.loss, fit)
        seen, expected, nearby = self._curvatures(target, held_out)
        curvatures = blended(expected, seen, nearby)
        inverse = inverse_of(design.curvature(curvatures).dense, lam)
        residuals = (fit.residuals + held_out) / 2 if clusters is None else fit.residuals
        # The density has a relative variance of 1 / nearby, as an SD with half that many degrees of freedom does.
        scores = target.loss.expected(residuals, fit.variances)[1] * student_factor(max(nearby / 2, 2))
        own = [inverse * np.sqrt(lam), target.prior.smoothing_uncertainty(fit.log_delta, fit.mean, fit.precision)]
        totals = np.bincount(self.owners, scores)
        if clusters is not None:
            sums = left_out_sums(design, clusters[self.owners], scores, expected, inverse) * few_clusters_factor(
                clusters[self.owners], scores
            )
            return Errors(np.hstack(own), inverse @ sums, totals[thinned(len(totals))])
        meat = np.zeros_like(inverse)
        for first in range(0, len(totals), _OWNERS_AT_ONCE):
            span = slice(*np.searchsorted(self.owners, [first, first + _OWNERS_AT_ONCE]))
            sums = left_out_sums(
                design.take(span), self.owners[span] - np.int32(first), scores[span], expected[span], inverse, 1
            )
            meat += sums @ sums.T
        return Errors(np.hstack([*own, inverse @ root_of(meat)]), inverse[:, :0], totals[thinned(len(totals))])

    def _curvatures(self, target: Target, held_out: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
        """Each row's kernel curvature; its expectation, were the density the same at all rows; the rows behind them."""
        loss, rows = target.loss, self.problem.mass.sum()
        seen, expected, nearby = np.empty(len(held_out)), np.empty(len(held_out)), 0.0
        for part in range(1 if self.parts is None else len(self.problem.taus)):
            chosen = slice(None) if self.parts is None else np.flatnonzero(self.parts == part)
            tau, residuals, weights = float(np.ravel(loss.level)[part]), held_out[chosen], loss.weights[chosen]
            share = bandwidth(tau, rows) * normal_density(ndtri(tau))
            some = thinned(len(residuals))
            width = max(quantiles(np.abs(residuals[some]), np.array([share]), weights[some] + 1e-300)[0], 1e-9) * 1.5
            seen[chosen] = blurred(residuals, np.full(len(residuals), width**2), weights, tau)[2]
            expected[chosen] = weights * (seen[chosen].sum() / weights.sum())
            nearby += 2.6 * share * rows
        return seen, expected, nearby
