"""The sampling covariance of the default posterior.

To first order the error at a quantile is linear in three sums of scores over the rows: the quantile's own, and the
pilot's for location and for scale. The priors add the errors that smoothing makes.
"""

import numpy as np
from scipy.special import ndtri

from semibayes.inference.robust import thinned
from semibayes.inference.scale import scale_scores
from semibayes.linalg.precision import Precision
from semibayes.models.quantile.borrowing import Borrowing
from semibayes.models.quantile.errors import Errors, blended, few_clusters_factor, inverse_of, left_out_sums, root_of
from semibayes.models.quantile.groups import MOST_LEVERAGE, effects_freedom
from semibayes.models.quantile.loss import blurred
from semibayes.models.quantile.pilot import bandwidth, left_out, normal_density
from semibayes.models.quantile.variational import Approximation, Target

# Most departures are either absent or larger than they look, so the width that their prior gives is mostly moved to
# where the data hint at one: that is, to the fit's sensitivity to the departure's size. Set by simulation.
_DEPARTURE_VARIANCE = 0.3
_DEPARTURE_SENSITIVITY = 2.7
# Likewise, a smooth curve's bias is less than its random-walk prior expects.
_PILOT_BIAS_VARIANCE = 0.55


class Sandwich:
    def __init__(self, borrowing: Borrowing) -> None:
        self._borrowing = borrowing
        problem, pilot, design = borrowing.problem, borrowing.pilot, borrowing.design
        location, scales, weighted = pilot.location, pilot.scale.rows, pilot.weighted
        self._unit = problem.mass / scales  # a standardised score times this is the row's own
        self._rows = thinned(len(design), problem.enough_rows)
        lam = problem.prior.precision(location.log_delta)
        located = Precision(weighted.scaled(pilot.information), lam)
        self._location = located.covariance
        # A curve that the pilot straightened may still bend a little, so its bias is judged at delta^2's mean.
        unsure = problem.prior.log_delta_variances(location.log_delta, location.precision)
        lenient = np.maximum(problem.prior.precision(location.log_delta + unsure), 1e-300)
        self._location_bias = self._location * (lam * np.sqrt(_PILOT_BIAS_VARIANCE / lenient))[: design.size]
        # What the groups' effects absorb of the scores, for each unit of information.
        self._absorbed = weighted.cross.T @ located.groups.regression
        scale_score, information = scale_scores(np.abs(pilot.residuals) / scales)
        scale_lam = pilot.scale.lam[-design.size :] / np.exp(2 * np.log(scales[self._rows]).mean())
        self._scale = inverse_of(weighted.dense * information, scale_lam)
        if problem.clusters is None:
            self._sums = self._sums_by_row(scale_score)
        else:
            self._sums = self._sums_by_cluster(located, lam, scale_score)

    def errors(self, tau: float, target: Target, fit: Approximation) -> Errors:
        borrowing, pilot, prior = self._borrowing, self._borrowing.pilot, target.prior
        lam, held_out = prior.precision(fit.log_delta), left_out(target.loss, fit)
        inverse = inverse_of(self._bread(tau, target, held_out), lam)
        by_centre = inverse * (lam * borrowing.borrowed)
        by_location = by_centre if not borrowing.problem.design.groups else self._through_groups(tau, lam)
        by_scale = by_centre * pilot.quantile(tau)
        own = [
            inverse * np.sqrt(np.where(borrowing.borrowed, _DEPARTURE_VARIANCE, 1) * lam),
            prior.smoothing_uncertainty(fit.log_delta, fit.mean, fit.precision)
            * (_DEPARTURE_SENSITIVITY if borrowing.borrowed.any() else 1),
        ]
        clustered = borrowing.problem.clusters is not None
        residuals = fit.residuals if clustered else (fit.residuals + held_out) / 2
        _, scores, curvatures = target.loss.expected(residuals, fit.variances)
        standardised = scores[self._rows] / self._unit[self._rows]
        if clustered:
            # In a tail, the clusters with the largest scores also have the most rows near the quantile: more leverage.
            sums = self._by_cluster(scores, curvatures, inverse_of(target.design.curvature(curvatures).dense, lam))
            sums = self._with_groups(sums, pilot.information_at(tau) / pilot.information)
        else:
            standardised = standardised * self._emphasis
            loadings = self._standard @ standardised / len(standardised)
            sums, standardised = self._by_loadings(loadings), standardised - loadings @ self._standard
            own.append(inverse @ self._roots[1] * np.sqrt(np.mean(standardised**2)))
        through_scores = (
            inverse @ sums + by_location @ self._location @ self._sums[0] + by_scale @ self._scale @ self._sums[1]
        )
        return Errors(np.hstack(own), np.hstack([through_scores, by_location @ self._location_bias]), standardised)

    def _sums_by_cluster(self, located: Precision, lam: np.ndarray, scale_score: np.ndarray) -> list[np.ndarray]:
        """Roots of the covariance of the pilot's two sums of scores, from each cluster's own."""
        problem, pilot, design = self._borrowing.problem, self._borrowing.pilot, self._borrowing.design
        location, scales, weighted = pilot.location, pilot.scale.rows, pilot.weighted
        assert problem.clusters is not None
        inverse = inverse_of(weighted.dense * pilot.information, lam[: design.size])
        curvatures = pilot.information * self._unit / scales
        location_score = pilot.loss.expected(location.residuals, location.variances)[1]
        sums = [self._by_cluster(s, curvatures, inverse) for s in (location_score, scale_score * self._unit)]
        self._by_groups = np.zeros_like(sums[0])
        if problem.design.groups and not problem.design.groups.within(problem.clusters):
            # The groups' effects take up part of each cluster's scores, and are a source of error themselves.
            by_row = (location_score * column[problem.design.groups.codes] for column in located.groups.regression.T)
            taken = np.array([np.bincount(problem.clusters, values) for values in by_row], float)
            taken *= few_clusters_factor(problem.clusters, location_score)
            effects = located.groups.regression.T * np.sqrt(lam[design.size :])
            self._by_groups = np.hstack([-taken, root_of(effects @ effects.T)])
        return [self._with_groups(sums[0], 1.0), self._with_groups(sums[1], 0.0)]

    def _sums_by_row(self, scale_score: np.ndarray) -> list[np.ndarray]:
        """The same for independent rows, from the scores' moments."""
        problem, pilot, design = self._borrowing.problem, self._borrowing.pilot, self._borrowing.design
        location, weighted = pilot.location, pilot.weighted
        meat = weighted.dense if problem.weights is None else design.curvature(self._unit**2).dense
        own_root = root_of(meat)
        self._roots = [own_root, own_root]
        if problem.design.groups:
            whiten = np.linalg.inv(root_of(weighted.dense))
            self._roots[0] = own_root @ root_of(np.eye(design.size) - (1 - 1e-9) * whiten @ self._absorbed @ whiten.T)
            # Residuals tell of the spread only through the share of each error that its group's effect leaves.
            self._roots[1] = own_root / (1 - min(effects_freedom(pilot).sum() / len(design), MOST_LEVERAGE))
        # Held out, because a narrow loss rests on few rows, whose own residuals it pulls in.
        location_score = pilot.loss.expected(left_out(pilot.loss, location), location.variances)[1] / self._unit
        # Weights may depend on the errors, so a row counts in the scores' moments as it does in their sums.
        self._emphasis = problem.mass[self._rows] / np.sqrt(np.mean(problem.mass[self._rows] ** 2))
        pair = np.array([location_score[self._rows], scale_score[self._rows]]) * self._emphasis
        lower = root_of(pair @ pair.T / pair.shape[1])
        self._standard = np.linalg.solve(lower, pair)
        return [self._by_loadings(row) for row in lower]

    def _through_groups(self, tau: float, lam: np.ndarray) -> np.ndarray:
        """How the pilot's error moves the fit, through the groups' effects and the borrowed curves.

        That error can be far larger between groups than within, so the noise of a kernel's curvature must not mix them.
        """
        pilot, information = self._borrowing.pilot, self._borrowing.pilot.information_at(tau)
        pull = information * self._absorbed + np.diag(lam * self._borrowing.borrowed)
        return inverse_of(information * pilot.weighted.dense, lam) @ pull

    def _by_loadings(self, loadings: np.ndarray) -> np.ndarray:
        """A root of the covariance of a sum of scores, from its loadings on the pilot's two."""
        return np.hstack([loading * root for loading, root in zip(loadings, self._roots, strict=True)])

    def _by_cluster(self, scores: np.ndarray, curvatures: np.ndarray, inverse: np.ndarray) -> np.ndarray:
        clusters = self._borrowing.problem.clusters
        assert clusters is not None
        sums = left_out_sums(self._borrowing.design, clusters, scores, curvatures, inverse)
        return sums * few_clusters_factor(clusters, scores)

    def _with_groups(self, sums: np.ndarray, share: float) -> np.ndarray:
        """Clusters' sums that move with the pilot's location scores by this share, once crossed groups are fitted."""
        return np.pad(sums, ((0, 0), (0, self._by_groups.shape[1] - sums.shape[1]))) + share * self._by_groups

    def _bread(self, tau: float, target: Target, held_out: np.ndarray) -> np.ndarray:
        """The pilot knows the density's level better than a kernel does, so the kernel only says how it varies."""
        pilot = self._borrowing.pilot
        share = bandwidth(tau, pilot.rows) * normal_density(ndtri(tau))
        widths = share / pilot.density(tau) * pilot.scale.rows
        curvatures = blurred(held_out, widths**2, target.loss.weights, tau)[2]
        curvatures *= pilot.rows / (curvatures @ pilot.scale.rows**2 + 1e-300)
        seen = target.design.curvature(curvatures).dense
        return pilot.information_at(tau) * blended(pilot.weighted.dense, seen, 3.5 * share * pilot.rows)
