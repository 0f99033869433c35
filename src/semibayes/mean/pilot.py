"""A first fit with a P-spline in place of each `local()` term.

It settles the bandwidths and the smoothing of the other terms, and stands in for the truth when bias is gauged.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from semibayes.design.splines import Spline
from semibayes.mean.extension import blocks, extend, widen
from semibayes.mean.local import Covariate
from semibayes.mean.penalised import choose_smoothing
from semibayes.mean.sandwich import covariance_root
from semibayes.mean.system import Rows
from semibayes.numerics.model import Model
from semibayes.numerics.rows import RowMatrix
from semibayes.numerics.smoothing import Shrinkage

_LINE_PRECISION = 1e-6  # for a response of variance 1: no shrinkage, but dependent lines are solved, and named later


@dataclass(frozen=True)
class PilotCurve:
    """`coefficients` has the estimate in its first column, and a root of its covariance in the others."""

    spline: Spline
    coefficients: np.ndarray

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
    """`ridge` and `log_delta` are for the original model; `variances` are the rows' own."""

    ridge: np.ndarray
    log_delta: np.ndarray
    curves: list[PilotCurve]
    variances: np.ndarray


def fit_pilot(model: Model, rows: Rows, shrinkage: Shrinkage, covariates: Sequence[Covariate]) -> Pilot:
    functions = int(np.clip(4 * len(model) ** 0.25, 12, 60))
    splines, penalties = [], []
    for covariate in covariates:
        spline = Spline.following(covariate.distinct, functions, degree=3)
        directions, penalty = spline.random_walk(order=2)
        splines.append((covariate, spline, directions[:, 1:]))  # the constant is the intercept's
        penalties.append(penalty[1:] * np.sum(1 / penalty[2:]) / functions)
    wider = extend(model, splines, np.empty((0, len(model))))
    added = wider.size - model.size
    places = blocks(model.size, [len(penalty) for penalty in penalties])
    own = np.zeros((len(covariates), wider.size + model.group_count))
    for row, place, penalty in zip(own, places, penalties, strict=True):
        row[place] = penalty
    spread = float(rows.y.std())
    default = Shrinkage.half_cauchy(own, spread)
    default.fixed[[place.start for place in places]] = _LINE_PRECISION / spread**2
    joint = Shrinkage(
        np.vstack([widen(shrinkage.penalties, model.size, added), own]),
        widen(shrinkage.fixed, model.size, added) + default.fixed,
        default.mean,
        np.concatenate([shrinkage.power, default.power]),
        np.concatenate([shrinkage.rate, default.rate]),
        np.concatenate([shrinkage.reach, default.reach]),
    )
    fit = choose_smoothing(wider, wider.curvature(rows.weights), rows, joint)
    curves = []
    for (_, spline, basis), place in zip(splines, places, strict=True):
        both = np.column_stack([fit.coefficients[place], covariance_root(fit.posterior.covariance[place, place])])
        curves.append(PilotCurve(spline, np.vstack([basis @ both, np.zeros((3, both.shape[1]))])))
    squares = (rows.y - wider.times(fit.coefficients)) ** 2
    variances = squares * (fit.variance / max(np.average(squares, weights=rows.weights), 1e-300))
    ridge = np.delete(fit.ridge, np.s_[model.size : wider.size])
    return Pilot(ridge, fit.log_delta[: len(shrinkage.penalties)], curves, variances)
