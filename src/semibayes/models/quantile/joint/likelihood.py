"""The quasi-likelihood of the estimating equations, as the solver takes it."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from semibayes.inference.newton import Step
from semibayes.linalg.groups import block_products
from semibayes.linalg.kronecker import Kronecker, SplitPrecision
from semibayes.linalg.roots import covariance_root
from semibayes.models.quantile.joint.clusters import Exchangeable
from semibayes.models.quantile.joint.coordinates import Coordinates
from semibayes.models.quantile.joint.densities import MOST_ENTRIES, Stretches, stretches
from semibayes.models.quantile.joint.groups import GroupEquations, location_first
from semibayes.models.quantile.joint.indicators import Blur, Indicators, summed
from semibayes.models.quantile.joint.levels import Grid
from semibayes.models.quantile.joint.moments import Instruments, Moments, Weighting
from semibayes.models.quantile.joint.search import Search
from semibayes.models.quantile.pilot import Pilot
from semibayes.models.quantile.problem import Problem

_BLUR_POINTS = (2, 3, 5)  # at these the blur is taken from the posterior; then it stays, so that all can settle
_FEWEST_POINTS, _MOST_POINTS = 3, 25  # at which the equations are linearised
_NEAR_GAIN = 0.05  # for each degree of freedom: the posterior's mean is so near that the linearisation will do
_CORRECTED_GAIN = 0.05  # a correction ends at that share of its step's gain
_LEAST_GAIN = 0.3  # for each degree of freedom: a shorter step is corrected no more closely
# Where the density is steep, as beside a point mass, no linearisation holds and the check loss itself is minimised.
_STEEP_MASS = 0.05  # the share of rows in point masses from which that is so from the start
_TRIAL_POINTS, _CIRCLING = 6, 10.0  # otherwise it is so if, at this point, the mean is still so far away
_STEEP_GAIN = 0.02  # for each degree of freedom: where that search ends
_SLIGHT = 1e-3  # of the prior: enough to choose among coordinates that give the same quantiles
_FAINT = (0.1, 0.4)  # of a coordinate's prior, as in `Kronecker`: intervals then change by about 1%
_SETTLED_GAIN = 1e-3  # for each degree of freedom: a step of a thirtieth of an SD
_SETTLED_SMOOTHING = 0.1
_MASS_OFFSET = 2.5  # SDs of its blur: a mass is blurred outwards only, so that no quantile clear of it is moved


@dataclass(frozen=True)
class _Point:
    theta: np.ndarray
    at: Indicators
    sums: np.ndarray  # (contrast, design coordinate)
    group_residuals: np.ndarray
    located: np.ndarray  # each row's score for location, if groups or clusters need it


class JointLikelihood:
    """With `apart`, each level's equations are weighted as if they were the only ones.

    With `split`, the coordinates on which the data hardly bear are left out of the dense algebra.
    """

    def __init__(
        self,
        problem: Problem,
        pilot: Pilot,
        grid: Grid,
        coordinates: Coordinates,
        apart: bool,
        parallel: bool,
        split: bool,
    ) -> None:
        design = problem.design
        self.problem, self.pilot, self.grid, self.coordinates, self.apart = problem, pilot, grid, coordinates, apart
        self._faint = _FAINT if split else (0.0, 0.0)
        whiten = np.linalg.inv(np.linalg.cholesky(grid.bridge))
        efficient = location_first(whiten, grid.densities)
        #: A row's score for a shift of all its quantiles, with unit variance, and its derivative in the error.
        self.locator, self.slope = efficient[0], float(efficient[0] @ grid.densities)
        #: The combination of the forms that such a shift is seen by.
        self.location = (self.locator * grid.densities / self.slope) @ coordinates.forms
        self.groups = GroupEquations(problem, pilot, self.slope) if design.groups else None
        dense = design.without_groups()
        self.gram = dense.curvature(None if problem.weights is None else problem.mass**2).dense
        plain = not (apart or self.groups) and problem.observed is None
        self.exchangeable = Exchangeable(problem, self.gram) if problem.clusters is not None and plain else None
        # Unturned, each contrast is the count between two levels less what the rows beyond the first should give.
        self.contrasts = efficient if self.groups or self.exchangeable else np.triu(whiten, -1)
        if apart:
            self.contrasts = np.diag(grid.bridge.diagonal() ** -0.5)
        self._totals = dense.transpose_times(problem.mass)
        self.jacobian = dense.curvature(problem.mass / pilot.scales).dense
        self._search = Search(pilot, grid, coordinates, self.jacobian, self.contrasts, apart)
        #: Whether the rows' densities are checked against the pilot's, which `parallel` quantiles take for granted.
        self.checked = not (parallel or self.groups) and problem.observed is None
        self.checked &= len(grid) * design.size**2 <= MOST_ENTRIES
        #: What clusters leave of the weight that the location's equations would have, were the rows independent.
        self.discount = np.eye(design.size)
        self.stretches: Stretches | None = None
        #: From the last point of linearisation to the mean: in squared SDs, for each degree of freedom.
        self.distance = np.inf
        self._points, self._fresh, self._final = 1, True, False

    def begin(self, prior_precision: np.ndarray) -> np.ndarray:
        """Start at the coordinates that come nearest to the pilot's quantiles, and return them."""
        problem, pilot, grid, design = self.problem, self.pilot, self.grid, self.problem.design
        theta = self._search.start(problem, prior_precision)
        none = np.broadcast_to(0.0, len(design))
        response = problem.response
        if problem.ties.sides.any():
            response = response + _MASS_OFFSET * problem.ties.sides * pilot.mass_sds
        # Blurred as if it stood alone, a far level of a heavy tail would reach the bulk of the rows.
        blur = self._with_masses(Blur(pilot.location.variances, np.ones(len(grid)), none))
        at = Indicators(problem, response, grid.levels, blur, np.empty(0), pilot.location.mean[design.size :])
        self._point, self._mean, self._score = self._evaluate(at, theta), theta, prior_precision * theta
        self._steep = np.count_nonzero(problem.ties.sides) > _STEEP_MASS * len(design)
        self._weigh()
        return theta

    @property
    def at(self) -> Indicators:
        return self._point.at

    def derivatives(self, index: int) -> tuple[np.ndarray, Kronecker]:
        if self._fresh:
            self._fresh, near = False, self._points >= _FEWEST_POINTS and self.distance < _NEAR_GAIN
            self._final = near or self._points >= _MOST_POINTS
            if index and (self.problem.observed is not None or self.exchangeable):
                self._weigh()
            sums = self._point.sums
            if self._final and self.checked:
                self.stretches = stretches(self.at, self.pilot, self.grid, self.jacobian)
                sums = self.contrasts @ self.stretches.times(np.linalg.solve(self.contrasts, sums))
            if not self._steep:
                away = self._mean - self._point.theta
                self._score = self.weighting.score(sums) - self.weighting.information.times(away)
        return self._score, self.weighting.information

    def advance(self, step: Step) -> np.ndarray:
        assert isinstance(step.precision, SplitPrecision)
        self.precision, information = step.precision, self.weighting.information
        # The first step only shows the deltas their sizes, so the rows need not see where it leads.
        if self._final or not (step.index or self._steep):
            if self._final and self.distance >= _NEAR_GAIN:  # the points ran out, so this step is unchecked too
                self.distance = max(self.distance, step.gain / max(step.edf, 1))
            self._score = self._score - information.times(step.direction)
            return step.direction
        self._steep |= self._points > _TRIAL_POINTS and self.distance > _CIRCLING
        self._points, self._fresh, stride = self._points + 1, True, step.mean + step.direction - self._point.theta
        self._move(step, stride)
        self._mean = self._point.theta
        if self._steep:  # several thetas give the same quantiles, and the prior must choose among them
            slight = _SLIGHT * step.prior_precision
            self._mean = self._mean - information.factorised(slight).solve(slight * self._mean)
        self._score, move = step.prior_precision * self._mean, self._mean - step.mean
        away = move if self._steep else stride
        self.distance = away @ information.times(away) / max(step.edf, 1)
        return move

    def settled(self, step: Step, smoothing_change: float) -> bool:
        small = step.gain < _SETTLED_GAIN * max(step.edf, 1) and smoothing_change < _SETTLED_SMOOTHING
        return small and self._final

    @cached_property
    def instruments(self) -> Instruments:
        """Of the dense coordinates, once they are solved."""
        instruments = self.weighting.instruments(self.contrasts, self.precision.dense)
        return instruments if self.stretches is None else self.stretches.of(instruments)

    @cached_property
    def whitened(self) -> Instruments:
        """Likewise, for sums that are independent across the design's coordinates."""
        return self.instruments.times(covariance_root(self.groups.covariance if self.groups else self.gram))

    def effects(self, theta: np.ndarray) -> np.ndarray:
        """The groups' effects that go with these coordinates."""
        point = self._point
        if not self.groups:
            return point.at.effects
        change = self.coordinates.changes(theta - point.theta, self.location)
        return point.at.effects + self.groups.step(point.group_residuals, change)

    def _move(self, step: Step, stride: np.ndarray) -> None:
        """To the next point of linearisation, which lies about a `stride` from the last."""
        start, information = self._point, self.weighting.information
        aim = start.theta if self._steep else start.theta + stride
        effects, blur = self.effects(aim), self._blur() if self._points in _BLUR_POINTS else start.at.blur

        def sums_at(theta: np.ndarray) -> np.ndarray:
            moved = 0.0
            if self.groups:
                moved = self.groups.elimination.regression @ self.coordinates.changes(theta - aim, self.location)
            self._point = self._evaluate(replace(start.at, blur=blur, effects=effects - moved), theta)
            return self._point.sums

        stiffness = self._search.stiffness(step.prior_precision, information)
        if self._steep:
            self._search.descend(sums_at, aim, stiffness, _STEEP_GAIN * step.edf)
        else:
            gain = max(step.gain, stride @ information.times(stride), _LEAST_GAIN * step.edf)
            foreseen = start.sums - self.weighting.fall(stride)
            self._search.correct(sums_at, aim, stride, foreseen, stiffness, _CORRECTED_GAIN * gain)

    def _evaluate(self, at: Indicators, theta: np.ndarray) -> _Point:
        design, levels = self.problem.design, self.grid.levels
        coefficients = self.coordinates.offset[:, None] + self.coordinates.changes(theta, self.coordinates.forms)
        at = replace(at, raw=design.basis @ coefficients)
        below, combined = at.sums(self.locator if self.groups or self.exchangeable else np.empty(0))
        located = levels @ self.locator - combined
        sums, residuals = np.outer(levels, self._totals) - below @ design.basis, np.zeros(0)
        if self.groups:
            residuals = self.groups.residuals(located, at.effects)
            sums -= np.outer(self.grid.densities / self.slope, self.groups.absorbed_sums(residuals))
        return _Point(theta, at, self.contrasts @ sums, residuals, located)

    def _weigh(self) -> None:
        every = np.arange(len(self.grid))
        if self.problem.observed is not None:
            parts = [
                (every[[contrast]], jacobian, self.gram if self.apart else gram)
                for contrast, (jacobian, gram) in enumerate(zip(*self._at_risk(), strict=True))
            ]
        elif self.groups:
            first = every if self.apart else every[:1]
            parts = [
                (first, self.jacobian - self.groups.absorbed, self.groups.covariance),
                (every[len(first) :], self.jacobian, self.gram / self.groups.kept),
            ]
        elif self.exchangeable:
            correlation, pairs = self.exchangeable.correlation(self._point.located), self.exchangeable.pairs
            # For normal errors, scores for the spread are correlated by the square of that, and the rest by less.
            parts = [
                (every[:1], self.jacobian, self.gram + correlation * pairs),
                (every[1:], self.jacobian, self.gram + correlation**2 * pairs),
            ]
        else:
            parts = [(every, self.jacobian, self.gram)]
        moments = [Moments.of(*part, self.gram.diagonal()) for part in parts if len(part[0])]
        if self.exchangeable:
            self.discount = moments[0].covariance.solve(self.gram).T
        gains = (self.contrasts * self.grid.densities) @ self.coordinates.forms
        self.weighting = Weighting(self.coordinates, gains, moments, self._faint)

    def _at_risk(self) -> tuple[np.ndarray, np.ndarray]:
        """Each contrast's H and G under censoring, from the rows that are still followed between its two levels."""
        problem, design, edges = self.problem, self.problem.design, np.append(0, self.grid.levels)
        observed = problem.observed
        assert observed is not None

        def part(rows: slice) -> tuple[np.ndarray, np.ndarray]:
            left = 1 - np.pad(self.at.below(rows), ((0, 0), (1, 0)))
            # Once a row is censored, what is left of it falls by just the hazard of each level.
            lost = (1 - left[:, 1:] / np.maximum(left[:, :-1], 1e-12)) * ((1 - edges[:-1]) / np.diff(edges))
            followed = left[:, :-1] * np.where(observed[rows, None], 1, np.clip(1 - lost, 0, 1)) / (1 - edges[:-1])
            some, mass = design.rows.take(rows), problem.mass[rows, None]
            return some.grams(followed * mass / self.pilot.scales[rows, None]), some.grams(followed * mass**2)

        jacobians, grams = summed(design.rows, part)
        return design.basis.T @ jacobians @ design.basis, design.basis.T @ grams @ design.basis

    def _blur(self) -> Blur:
        """From the last posterior: each row's variance at the middle level, and its average growth at the others."""
        design, coordinates, dense = self.problem.design, self.coordinates, self.precision.dense
        gram = self.groups.covariance if self.groups else self.gram
        directions, shapes = coordinates.directions[:, coordinates.index[dense]], coordinates.shapes[:, dense]
        products = self.precision.covariance * (directions.T @ gram @ directions)
        totals = np.maximum(((shapes @ products) * shapes).sum(axis=1), 1e-300)
        root = (directions * shapes[self.grid.middle]) @ self.precision.root
        covariance, own = root @ root.T, np.broadcast_to(0.0, len(design))
        cross, blocks = np.empty(0), np.empty(0)
        if self.groups:
            regression, own = self.groups.elimination.regression, self.groups.lost
            cross = -regression @ covariance
            blocks = -block_products(cross, regression, len(design.groups.columns))
        shared = np.maximum(design.row_variances(covariance, cross, blocks), 0)
        return self._with_masses(Blur(shared, totals / totals[self.grid.middle], own))

    def _with_masses(self, blur: Blur) -> Blur:
        """A mass has a blur that stays. Its own would shrink without end, as the quantiles in it grew ever surer."""
        if not (masses := self.problem.ties.sides != 0).any():
            return blur
        return Blur(np.where(masses, 0, blur.shared), blur.factors, np.where(masses, self.pilot.mass_sds**2, blur.own))
