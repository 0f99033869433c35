"""A weighted sum of the levels' check losses. It is convex, and so can safely say where to linearise the equations."""

from collections.abc import Callable

import numpy as np

from semibayes.inference.convex import minimise
from semibayes.linalg.kronecker import Kronecker
from semibayes.models.quantile.joint.coordinates import Coordinates
from semibayes.models.quantile.joint.levels import Grid
from semibayes.models.quantile.pilot import Pilot
from semibayes.models.quantile.problem import Problem

_FAINT = (0.5, 2.0)  # as in `Kronecker`: a factor that only steers a search can leave out much
_PROXIMAL = 0.1  # of the loss's curvature, holds a search back where no rows would, as beyond a far level
_MOST_PASSES = 12


class Search:
    """It is given the sums of `contrasts` of the levels' equations. `jacobian` is the pilot's H over the density."""

    def __init__(
        self,
        pilot: Pilot,
        grid: Grid,
        coordinates: Coordinates,
        jacobian: np.ndarray,
        contrasts: np.ndarray,
        apart: bool,
    ) -> None:
        self._pilot, self._grid, self._coordinates, self._jacobian = pilot, grid, coordinates, jacobian
        # Each level's loss is weighted by its information, and by the normal scores that it stands for.
        spans = 1.0 if apart else np.gradient(grid.scores) / 2
        weights = (grid.densities / grid.bridge.diagonal() * spans * np.mean(1 / pilot.scales))[:, None]
        self._forms = np.linalg.solve(contrasts.T, weights * coordinates.forms)
        self._curvatures = weights * grid.densities[:, None]
        within = coordinates.directions.T @ jacobian @ coordinates.directions
        term = within, np.sqrt(self._curvatures) * coordinates.forms
        self._curvature = Kronecker((term,), coordinates.index, coordinates.kinds, _FAINT)

    def start(self, problem: Problem, prior_precision: np.ndarray) -> np.ndarray:
        """The coordinates that come nearest to the pilot's quantiles."""
        pilot, levels, coordinates = self._pilot, self._grid.levels, self._coordinates
        design, errors = problem.design.without_groups(), np.interp(levels, pilot.spread.levels, pilot.spread.errors)
        totals = self._jacobian @ (pilot.location.mean[: design.size] - coordinates.offset)
        totals = totals + np.outer(errors, design.transpose_times(problem.mass))
        if (far := problem.response - problem.ties.tamed(problem.response)).any():  # which the pilot left out
            shifts = np.quantile(far, levels, weights=problem.mass, method="inverted_cdf")
            totals += np.outer(shifts, design.transpose_times(problem.mass / pilot.scales))
        precision = self._curvature.factorised(prior_precision / 100 + 1e-10 * self._curvature.diagonal)
        return precision.solve(coordinates.pulled(totals, self._curvatures * coordinates.forms))

    def stiffness(self, prior_precision: np.ndarray, information: Kronecker) -> np.ndarray:
        """The penalty that weighs as much against this loss as the prior does against the information."""
        # In a direction that no row informs, both are rounding errors, of either sign.
        own, known = (np.maximum(d, 1e-14 * d.max()) for d in (self._curvature.diagonal, information.diagonal))
        return prior_precision * own / np.maximum(known, 1e-300)

    def correct(
        self,
        sums_at: Callable[[np.ndarray], np.ndarray],
        aim: np.ndarray,
        stride: np.ndarray,
        foreseen: np.ndarray,
        stiffness: np.ndarray,
        tolerance: float,
    ) -> None:
        """From the end of a step, go to where the sums are as it foresaw, as far as the prior allows.

        Where the rows' densities are not the pilot's, plain steps can circle for ever.
        """
        tilt, reach = self._coordinates.pulled(foreseen, self._forms), stride @ self._curvature.times(stride) / 2
        self._minimise(sums_at, aim, tilt, stiffness, tolerance, reach, _MOST_PASSES)

    def descend(
        self, sums_at: Callable[[np.ndarray], np.ndarray], start: np.ndarray, stiffness: np.ndarray, tolerance: float
    ) -> None:
        """Go to the minimum of the penalised loss itself."""
        self._minimise(sums_at, start, stiffness * start, stiffness, tolerance, np.inf, 2 * _MOST_PASSES)

    def _minimise(
        self,
        sums_at: Callable[[np.ndarray], np.ndarray],
        start: np.ndarray,
        tilt: np.ndarray,
        stiffness: np.ndarray,
        tolerance: float,
        reach: float,
        passes: int,
    ) -> None:
        """The answer is where `sums_at` was last called."""
        curvature = self._curvature

        def descent(theta: np.ndarray) -> np.ndarray:
            force, away = self._coordinates.pulled(sums_at(theta), self._forms), theta - start
            return force - tilt - stiffness * away - _PROXIMAL * curvature.times(away)

        guess = curvature.factorised(stiffness + 1e-10 * curvature.diagonal + 1e-100)
        minimise(descent, start, guess.rough, tolerance, reach, passes)
