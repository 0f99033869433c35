"""A first fit with a P-spline in place of each `local()` term.

It settles the bandwidths and the smoothing of the other terms, and stands in for the truth when bias is gauged.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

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
    """`ridge`, `inflation` and `log_delta` are for the original model; `variances` are the rows' own."""

    ridge: np.ndarray
    inflation: np.ndarray
    log_delta: np.ndarray
    curves: list[PilotCurve]
    variances: np.ndarray


def fit_pilot(design: DesignMatrix, rows: Observations, shrinkage: Shrinkage, covariates: Sequence[Covariate]) -> Pilot:
    functions = int(np.clip(4 * len(design) ** 0.25, 12, 60))
    splines = [Spline.following(covariate.distinct, functions, degree=3) for covariate in covariates]
    wider = extend(design, list(zip(covariates, splines, strict=True)), np.empty((0, len(design))))
    raw = wider.curvature(rows.weights)
    spaces = [
        curve_part("", [spline.random_walk(order=2)], place, raw.dense[place, place].sum(axis=0), raw.dense)
        for spline, place in zip(splines, blocks(design.size, [functions] * len(splines)), strict=True)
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
    squares = (rows.y - wider.times(fit.coefficients)) ** 2
    variances = squares * (fit.variance / max(rows.weights @ squares / len(design), 1e-300))
    ridge = np.delete(fit.ridge, np.s_[design.size : wider.size])
    return Pilot(ridge, fit.inflation[: design.size], fit.log_delta[: len(shrinkage.penalties)], curves, variances)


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
