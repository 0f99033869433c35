"""A first fit with a P-spline in place of each `local()` term.

It settles the bandwidths and the smoothing of the other terms, and stands in for the truth when bias is gauged.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from semibayes.design.coordinates import CurveSpace, curve_space
from semibayes.design.splines import Spline
from semibayes.mean.extension import blocks, extend
from semibayes.mean.local import Covariate
from semibayes.mean.penalised import choose_smoothing, joined
from semibayes.mean.sandwich import covariance_root
from semibayes.mean.system import Rows
from semibayes.numerics.model import Curvature, Model
from semibayes.numerics.rows import RowMatrix
from semibayes.numerics.smoothing import Shrinkage

_LINE_PRECISION = 1e-9  # for a response of variance 1: no shrinkage, but dependent lines are solved, and named later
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


def fit_pilot(model: Model, rows: Rows, shrinkage: Shrinkage, covariates: Sequence[Covariate]) -> Pilot:
    functions = int(np.clip(4 * len(model) ** 0.25, 12, 60))
    splines = [Spline.following(covariate.distinct, functions, degree=3) for covariate in covariates]
    wider = extend(model, list(zip(covariates, splines, strict=True)), np.empty((0, len(model))))
    raw = wider.curvature(rows.weights)
    spaces = [
        _space(spline, place, raw.dense, len(model))
        for spline, place in zip(splines, blocks(model.size, [functions] * len(splines)), strict=True)
    ]
    bases = [space.directions() for space in spaces]
    places = blocks(model.size, [basis.shape[1] for basis in bases])
    turn = np.eye(wider.size, places[-1].stop)
    turn[model.size :] = 0
    for space, place, basis in zip(spaces, places, bases, strict=True):
        turn[space.columns, place] = basis
    wider = replace(wider, basis=wider.basis @ turn)
    curvature = Curvature(turn.T @ raw.dense @ turn, raw.cross @ turn, raw.diagonal)
    fit = choose_smoothing(wider, curvature, rows, _joint_prior(shrinkage, spaces, places, float(rows.y.std())))
    curves = []
    for spline, basis, place in zip(splines, bases, places, strict=True):
        both = np.column_stack([fit.coefficients[place], covariance_root(fit.posterior.covariance[place, place])])
        padded = np.vstack([basis @ both, np.zeros((3, both.shape[1]))])
        curves.append(PilotCurve(spline, padded, float(fit.inflation[place][:_SMOOTHEST].mean())))
    squares = (rows.y - wider.times(fit.coefficients)) ** 2
    variances = squares * (fit.variance / max(rows.weights @ squares / len(model), 1e-300))
    ridge = np.delete(fit.ridge, np.s_[model.size : wider.size])
    return Pilot(ridge, fit.inflation[: model.size], fit.log_delta[: len(shrinkage.penalties)], curves, variances)


def _space(spline: Spline, place: slice, gram: np.ndarray, rows: int) -> CurveSpace:
    space = curve_space([spline.random_walk(order=2)], place, gram[place, place].sum(axis=0) / rows, gram, rows)
    space.kept = np.array([False, True])  # the constant is the intercept's
    return space


def _joint_prior(others: Shrinkage, spaces: Sequence[CurveSpace], places: Sequence[slice], spread: float) -> Shrinkage:
    size = len(others.fixed) + places[-1].stop - places[0].start
    penalties = []
    for space, place in zip(spaces, places, strict=True):
        for penalty in space.penalties:
            penalties.append(np.zeros(size))
            penalties[-1][place.start + 1 : place.stop] = penalty
    own = Shrinkage.half_cauchy(np.reshape(penalties, (len(penalties), size)), spread)
    own.fixed[[place.start for place in places]] = _LINE_PRECISION / spread**2
    return joined(others, places[0].start, own)
