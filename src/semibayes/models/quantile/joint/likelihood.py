"""The quasi-likelihood of the estimating equations, as the solver takes it."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from semibayes.inference.convex import minimise
from semibayes.inference.newton import Step
from semibayes.linalg.groups import block_products
from semibayes.linalg.precision import Curvature, Precision
from semibayes.models.quantile.joint.clusters import Exchangeable
from semibayes.models.quantile.joint.coordinates import Coordinates
from semibayes.models.quantile.joint.densities import MOST_ENTRIES, stretches
from semibayes.models.quantile.joint.groups import GroupEquations, location_first
from semibayes.models.quantile.joint.indicators import Blur, Indicators, summed
from semibayes.models.quantile.joint.levels import Grid
from semibayes.models.quantile.joint.moments import Weighting
from semibayes.models.quantile.pilot import Pilot
from semibayes.models.quantile.problem import Problem

_BLUR_STEPS = (1, 2, 4)  # before these the blur is taken from the posterior; then it stays, so that all can settle
_FEWEST_POINTS, _MOST_POINTS = 3, 10  # at which the equations are linearised
_NEAR_GAIN = 0.05  # for each degree of freedom: the posterior's mean is so near that the linearisation will do
_CORRECTED_GAIN, _MOST_PASSES = 0.05, 12  # a correction ends at that share of its step's gain, or after so many passes
# Where the density is steep, as beside a point mass, no linearisation holds and the check loss itself is minimised.
_STEEP_MASS = 0.05  # the share of rows in point masses from which that is so from the start
_TRIAL_POINTS, _CIRCLING = 6, 10.0  # otherwise it is so if, at this point, the mean is still so far away
_STEEP_GAIN = 0.02  # for each degree of freedom: where that search ends
_FAINT = 1e-3  # of the prior: enough to choose among coordinates that give the same quantiles
_PROXIMAL = 0.1  # of the loss's curvature, holds a correction back where no rows would, as beyond a far level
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
    """With `apart`, each level's equations are weighted as if they were the only ones."""

    def __init__(
        self, problem: Problem, pilot: Pilot, grid: Grid, coordinates: Coordinates, apart: bool, parallel: bool
    ) -> None:
        design = problem.design
        self.problem, self.pilot, self.grid, self.coordinates, self.apart = problem, pilot, grid, coordinates, apart
        whiten = np.linalg.inv(np.linalg.cholesky(grid.bridge))
        efficient = location_first(whiten, grid.densities)
        #: A row's score for a shift of all its quantiles, with unit variance, and its derivative in the error.
        self.locator, self.slope = efficient[0], float(efficient[0] @ grid.densities)
        #: The combination of the shapes that such a shift is seen by.
        self.location = (self.locator * grid.densities / self.slope) @ coordinates.shapes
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
        #: Whether the rows' densities are checked against the pilot's, which `parallel` quantiles take for granted.
        self.checked = not (parallel or self.groups) and problem.observed is None
        self.checked &= len(grid) * design.size**2 <= MOST_ENTRIES
        #: What clusters leave of the weight that the location's equations would have, were the rows independent.
        self.discount = np.eye(design.size)
        self.stretches: np.ndarray | None = None
        #: From the last point of linearisation to the mean: in squared SDs, for each degree of freedom.
        self.distance, self._final = np.inf, False

    def begin(self, prior_precision: np.ndarray) -> np.ndarray:
        """Start at the coordinates that come nearest to the pilot's quantiles, and return them."""
        problem, pilot, grid, coordinates = self.problem, self.pilot, self.grid, self.coordinates
        design, directions = problem.design.without_groups(), coordinates.directions
        # Each level's check loss is weighted by its information, and by the normal scores that it stands for.
        spans = 1.0 if self.apart else np.gradient(grid.scores)[:, None] / 2
        self._loss_shapes = coordinates.shapes * (grid.densities / grid.bridge.diagonal())[:, None] * spans
        self._loss_shapes *= np.mean(1 / pilot.scales)
        across = (self._loss_shapes.T * grid.densities) @ coordinates.shapes
        self._loss_curvature = coordinates.expand(directions.T @ self.jacobian @ directions) * across
        totals = self.jacobian @ (pilot.location.mean[: design.size] - coordinates.offset)
        totals = totals + np.outer(np.interp(grid.levels, pilot.spread.levels, pilot.spread.errors), self._totals)
        if (far := problem.response - problem.ties.tamed(problem.response)).any():  # which the pilot left out
            shifts = np.quantile(far, grid.levels, weights=problem.mass, method="inverted_cdf")
            totals += np.outer(shifts, design.transpose_times(problem.mass / pilot.scales))
        totals = (totals @ directions)[:, coordinates.index] * self._loss_shapes
        ridge = prior_precision / 100 + 1e-10 * self._loss_curvature.diagonal()
        theta = Precision(Curvature.of(self._loss_curvature), ridge).solve(grid.densities @ totals)
        none = np.broadcast_to(0.0, len(design))
        response = problem.response
        if problem.ties.sides.any():
            response = response + _MASS_OFFSET * problem.ties.sides * pilot.mass_sds
        factors = np.ones(len(grid)) if self.groups else grid.bridge.diagonal() / grid.densities**2
        blur = self._with_masses(Blur(pilot.location.variances, factors / factors[grid.middle], none))
        at = Indicators(problem, response, grid.levels, blur, np.empty(0), pilot.location.mean[design.size :])
        self._point, self._mean, self._score = self._evaluate(at, theta), theta, prior_precision * theta
        self._steep = np.count_nonzero(problem.ties.sides) > _STEEP_MASS * len(design)
        self._weigh()
        return theta

    @property
    def at(self) -> Indicators:
        return self._point.at

    def derivatives(self, index: int) -> tuple[np.ndarray, Curvature]:
        if not self._final:
            if index in _BLUR_STEPS:
                self._point = self._evaluate(replace(self.at, blur=self._blur()), self._point.theta)
            self._final = index + 1 >= _MOST_POINTS or (index + 1 >= _FEWEST_POINTS and self.distance < _NEAR_GAIN)
            if index and (self.problem.observed is not None or self.exchangeable):
                self._weigh()
            sums = self._point.sums
            if self._final and self.checked:
                self.stretches = stretches(self.at, self.pilot, self.grid, self.jacobian)
                sums = self.contrasts @ np.einsum("kij,kj->ki", self.stretches, np.linalg.solve(self.contrasts, sums))
            if not self._steep:
                self._score = self.weighting.score(sums) - self.weighting.information @ (self._mean - self._point.theta)
        return self._score, Curvature.of(self.weighting.information)

    def advance(self, step: Step) -> np.ndarray:
        self._precision, information = step.precision, self.weighting.information
        if self._final:
            self._score = self._score - information @ step.direction
            return step.direction
        self._steep |= step.index >= _TRIAL_POINTS and self.distance > _CIRCLING
        self._correct(step)
        self._mean = self._point.theta
        if self._steep:  # several thetas give the same quantiles, and the prior must choose among them
            faint = Precision(Curvature.of(information), _FAINT * step.prior_precision)
            self._mean = faint.solve(information @ self._point.theta)
        self._score, move = step.prior_precision * self._mean, self._mean - step.mean
        away = move if self._steep else step.direction
        self.distance = away @ information @ away / max(step.edf, 1)
        return move

    def settled(self, step: Step, smoothing_change: float) -> bool:
        small = step.gain < _SETTLED_GAIN * max(step.edf, 1) and smoothing_change < _SETTLED_SMOOTHING
        return small and self._final

    @cached_property
    def instruments(self) -> np.ndarray:
        """(level, design coordinate, theta): theta's score for each unit of a level's sums, once it is solved."""
        instruments = self.weighting.instruments(self.contrasts)
        return instruments if self.stretches is None else self.stretches.swapaxes(1, 2) @ instruments

    def effects(self, theta: np.ndarray) -> np.ndarray:
        """The groups' effects that go with these coordinates."""
        point = self._point
        if not self.groups:
            return point.at.effects
        change = self.coordinates.loadings(self.location) @ (theta - point.theta)
        return point.at.effects + self.groups.step(point.group_residuals, change)

    def _correct(self, step: Step) -> None:
        """Move to where the equations take the values that the step foresaw for them, as far as the prior allows.

        Where the rows' densities are not the pilot's, plain steps can circle for ever. This is the minimum of a
        weighted sum of check losses, which is convex. Where the density is steep, the aim is that minimum itself.
        """
        coordinates, start, curvature = self.coordinates, self._point, self._loss_curvature
        aim, shapes = step.mean + step.direction, np.linalg.solve(self.contrasts.T, self._loss_shapes)
        # In a direction that no row informs, both are rounding errors, of either sign.
        own, known = (np.maximum(d, 1e-14 * d.max()) for d in map(np.diagonal, (curvature, self.weighting.information)))
        stiffness = step.prior_precision * own / np.maximum(known, 1e-300)

        def force(sums: np.ndarray) -> np.ndarray:
            return ((sums @ coordinates.directions)[:, coordinates.index] * shapes).sum(axis=0)

        if self._steep:
            aim = start.theta
            tilt, tolerance = stiffness * aim, _STEEP_GAIN * step.edf
        else:
            tilt = force(start.sums - self.weighting.fall(aim - start.theta))
            tolerance = _CORRECTED_GAIN * step.gain
        effects, location = self.effects(aim), coordinates.loadings(self.location)

        def descent(theta: np.ndarray) -> np.ndarray:
            away = theta - aim
            moved = self.groups.elimination.regression @ (location @ away) if self.groups else 0.0
            self._point = self._evaluate(replace(start.at, effects=effects - moved), theta)
            return force(self._point.sums) - tilt - stiffness * away - _PROXIMAL * (curvature @ away)

        guess = Precision(Curvature.of(curvature), stiffness + 1e-10 * curvature.diagonal() + 1e-100)
        minimise(descent, aim, guess, tolerance, _MOST_PASSES * (2 if self._steep else 1))

    def _evaluate(self, at: Indicators, theta: np.ndarray) -> _Point:
        design, mass, levels = self.problem.design, self.problem.mass, self.grid.levels
        at, located = (
            replace(at, raw=design.basis @ self.coordinates.coefficients(theta)),
            np.empty(len(design) if self.groups or self.exchangeable else 0),
        )

        def part(rows: slice) -> tuple[np.ndarray]:
            below = at.below(rows)
            if len(located):
                located[rows] = levels @ self.locator - below @ self.locator
            return (design.rows.take(rows).stepped_sums(below, mass[rows]),)

        sums, residuals = np.outer(levels, self._totals) - summed(len(design), part)[0] @ design.basis, np.zeros(0)
        if self.groups:
            residuals = self.groups.residuals(located, at.effects)
            sums -= np.outer(self.grid.densities / self.slope, self.groups.absorbed_sums(residuals))
        return _Point(theta, at, self.contrasts @ sums, residuals, located)

    def _weigh(self) -> None:
        grid, coordinates, every = self.grid, self.coordinates, np.arange(len(self.grid))
        gains = (self.contrasts * grid.densities) @ coordinates.shapes
        self.weighting = weighting = Weighting(coordinates, gains, self.gram.diagonal())
        covariance = weighting.factorised(self.gram)
        if self.problem.observed is not None:
            for contrast, (jacobian, gram) in enumerate(zip(*self._at_risk(), strict=True)):
                weighting.add(every[[contrast]], jacobian, covariance if self.apart else weighting.factorised(gram))
        elif self.groups:
            first = every if self.apart else every[:1]
            weighting.add(first, self.jacobian - self.groups.absorbed, weighting.factorised(self.groups.covariance))
            weighting.add(every[len(first) :], self.jacobian, weighting.factorised(self.gram / self.groups.kept))
        elif self.exchangeable:
            correlation = self.exchangeable.correlation(self._point.located)
            # For normal errors, scores for the spread are correlated by the square of that, and the rest by less.
            location, rest = (
                weighting.factorised(self.gram + correlation**k * self.exchangeable.pairs) for k in (1, 2)
            )
            weighting.add(every[:1], self.jacobian, location)
            weighting.add(every[1:], self.jacobian, rest)
            self.discount = location.solve(self.gram).T
        else:
            weighting.add(every, self.jacobian, covariance)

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

        jacobians, grams = summed(len(design), part)
        return design.basis.T @ jacobians @ design.basis, design.basis.T @ grams @ design.basis

    def _blur(self) -> Blur:
        """From the last posterior: each row's variance at the middle level, and its average growth at the others."""
        design, coordinates, shapes = self.problem.design, self.coordinates, self.coordinates.shapes
        gram = self.groups.covariance if self.groups else self.gram
        products = self._precision.covariance * coordinates.expand(
            coordinates.directions.T @ gram @ coordinates.directions
        )
        totals = np.maximum(((shapes @ products) * shapes).sum(axis=1), 1e-300)
        root = coordinates.loadings(shapes[self.grid.middle]) @ self._precision.root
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
