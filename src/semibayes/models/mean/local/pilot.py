"""A first fit with a P-spline in place of each `local()` term.

It settles the bandwidths and the smoothing of the other terms, and stands in for the truth when bias is gauged.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import chdtrc

from semibayes.inference.priors import Shrinkage
from semibayes.linalg.matrix import DesignMatrix
from semibayes.linalg.precision import Curvature
from semibayes.linalg.roots import covariance_root
from semibayes.linalg.rows import RowMatrix
from semibayes.models.mean.local.extension import blocks, extend
from semibayes.models.mean.local.smoother import Covariate
from semibayes.models.mean.penalised import choose_smoothing, joined
from semibayes.models.mean.system import Observations
from semibayes.terms.base import Part
from semibayes.terms.penalties import curve_part
from semibayes.terms.splines import Spline

_LINE_PRECISION = 1e-9  # for a response of variance 1: no shrinkage, but dependent lines are solved, and named later
_LINE_ALONE = np.array([False, True])  # of a curve's free directions: its constant is the intercept's
_SMOOTHEST = 5  # coordinates, which carry most of a curve
_GROWTH = 3  # of a basis that leaves a pattern: more than 2, as even a doubled one may see nothing of fast waves
_MOST_FUNCTIONS = 300  # a pilot's cost grows with their cube, and no bandwidth could follow more
_ROWS_PER_FUNCTION = 3  # with fewer, a basis could pass through the noise
_FINENESS = (2, 8)  # cells for each function: few see a near miss best, and many see fast waves
_CHANCE = 1e-3  # that noise passes for a pattern, which costs only time


@dataclass(frozen=True)
class PilotCurve:
    """`coefficients` has the estimate in its first column, and a root of its covariance in the others."""

    spline: Spline
    coefficients: np.ndarray
    inflation: float  # of the noise that this curve sees, by weights or clusters

    def estimate(self, points: np.ndarray) -> np.ndarray:
        return self._rows(points).times(self.coefficients[:, 0])

    def second_moment_root(self, points: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """L such that L L' is the expected outer product of the centred curve at these points."""
        root = self._rows(points).dense() @ self.coefficients
        return root - np.average(root, axis=0, weights=weights)

    def _rows(self, points: np.ndarray) -> RowMatrix:
        rows = RowMatrix.zeros(len(points), 1, len(self.coefficients))
        self.spline.fill(points, rows, 0, np.zeros(1, int), np.ones(1))
        return rows


@dataclass(frozen=True)
class Pilot:
    """`ridge`, `inflation` and `log_delta` are for the original model; the last two are by row."""

    ridge: np.ndarray
    inflation: np.ndarray
    log_delta: np.ndarray
    curves: list[PilotCurve]
    variances: np.ndarray
    residuals: np.ndarray


def fit_pilot(
    design: DesignMatrix,
    rows: Observations,
    shrinkage: Shrinkage,
    covariates: Sequence[Covariate],
    given: Collection[str] = (),
) -> Pilot:
    """A curve that the pilot cannot follow would pass for noise, so a basis grows while it leaves a pattern.

    The terms named in `given` have no bandwidth to choose, and keep their first basis.
    """
    sizes = [int(np.clip(4 * len(design) ** 0.25, 12, 60))] * len(covariates)
    while True:
        pilot, larger = _fit(design, rows, shrinkage, covariates, sizes), list(sizes)
        for index, (covariate, size) in enumerate(zip(covariates, sizes, strict=True)):
            most = min(_MOST_FUNCTIONS, len(covariate.distinct), len(design) // (_ROWS_PER_FUNCTION * len(covariates)))
            grows = covariate.name not in given and size < most
            if grows and _leaves_pattern(covariate, pilot.residuals, rows.clusters, size):
                larger[index] = min(_GROWTH * size, most)
        if larger == sizes:
            return pilot
        sizes = larger


def _leaves_pattern(covariate: Covariate, residuals: np.ndarray, clusters: np.ndarray | None, size: int) -> bool:
    """Whether the residuals' signs, within narrow cells, are more alike than those of independent rows or clusters."""
    signs = np.sign(residuals - np.median(residuals))[covariate.order] * covariate.weights
    places = covariate.distinct.searchsorted(covariate.values, side="right") - 1
    for fineness in _FINENESS:
        count = min(fineness * size, len(covariate.distinct), len(signs) // 2)  # one sign alone shows nothing
        cells, parts = places * count // len(covariate.distinct), signs
        if clusters is not None:
            keys, members = np.unique(clusters[covariate.order] * np.int64(count) + cells, return_inverse=True)
            cells, parts = keys % count, np.bincount(members, signs)
        squares = np.bincount(cells, parts) ** 2 / np.bincount(cells, parts**2).clip(1e-300)
        if chdtrc(count, squares.sum()) < _CHANCE:
            return True
    return False


def _fit(
    design: DesignMatrix, rows: Observations, shrinkage: Shrinkage, covariates: Sequence[Covariate], sizes: list[int]
) -> Pilot:
    splines = [Spline.following(one.distinct, size, degree=3) for one, size in zip(covariates, sizes, strict=True)]
    wider = extend(design, list(zip(covariates, splines, strict=True)), np.empty((0, len(design))))
    raw = wider.curvature(rows.weights)
    spaces = [
        curve_part("", [spline.random_walk(order=2)], place, raw.dense[place, place].sum(axis=0), raw.dense)
        for spline, place in zip(splines, blocks(design.size, sizes), strict=True)
    ]
    bases = [space.directions(_LINE_ALONE) for space in spaces]
    places = blocks(design.size, [basis.shape[1] for basis in bases])
    turn = np.eye(wider.size, places[-1].stop)
    turn[design.size :] = 0
    for space, place, basis in zip(spaces, places, bases, strict=True):
        turn[space.columns, place] = basis
    wider = replace(wider, basis=wider.basis @ turn)
    curvature = Curvature(turn.T @ raw.dense @ turn, raw.cross @ turn, raw.blocks)
    fit = choose_smoothing(wider, curvature, rows, _joint_prior(shrinkage, spaces, places, float(rows.y.std())))
    curves = []
    for spline, basis, place in zip(splines, bases, places, strict=True):
        both = np.column_stack([fit.coefficients[place], covariance_root(fit.posterior.covariance[place, place])])
        curves.append(PilotCurve(spline, basis @ both, float(fit.inflation[place][:_SMOOTHEST].mean())))
    residuals = rows.y - wider.times(fit.coefficients)
    squares = residuals**2
    variances = squares * (fit.variance / max(rows.weights @ squares / len(design), 1e-300))
    ridge = np.delete(fit.ridge, np.s_[design.size : wider.size])
    log_delta = fit.log_delta[: len(shrinkage.penalties)]
    return Pilot(ridge, fit.inflation[: design.size], log_delta, curves, variances, residuals)


def _joint_prior(others: Shrinkage, spaces: Sequence[Part], places: Sequence[slice], spread: float) -> Shrinkage:
    size = len(others.fixed) + places[-1].stop - places[0].start
    penalties = []
    for space, place in zip(spaces, places, strict=True):
        for penalty in space.penalties:
            penalties.append(np.zeros(size))
            penalties[-1][place.start + 1 : place.stop] = penalty
    own = Shrinkage.half_cauchy(np.reshape(penalties, (len(penalties), size)), spread)
    own.fixed[[place.start for place in places]] = _LINE_PRECISION / spread**2
    return joined(others, places[0].start, own)
