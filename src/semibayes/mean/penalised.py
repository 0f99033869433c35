"""Penalised least squares with the smoothing chosen by marginal likelihood, from one pass over the rows."""

from dataclasses import dataclass

import numpy as np

from semibayes.mean.system import Rows
from semibayes.numerics.model import Curvature, Model
from semibayes.numerics.precision import Precision
from semibayes.numerics.smoothing import Shrinkage

_MOST_STEPS = 100
_SETTLED = 0.01  # in log delta
_LEAST_VARIANCE = 1e-12  # of the errors, as a share of the response's: data without noise still need a penalty


@dataclass(frozen=True)
class Penalised:
    """`ridge` is each coordinate's prior precision times the errors' variance."""

    coefficients: np.ndarray
    ridge: np.ndarray
    log_delta: np.ndarray
    variance: float
    posterior: Precision


def choose_smoothing(model: Model, curvature: Curvature, rows: Rows, shrinkage: Shrinkage) -> Penalised:
    y, weights = rows.y, rows.weights
    spread = float(weights @ (y - weights @ y / len(y)) ** 2) / len(y)
    variance, log_delta = spread, np.full(len(shrinkage.penalties), 0.5 * np.log(spread) - 1)
    ridge = variance * shrinkage.precision(log_delta)
    # Later fits are departures from this one, so that their sums of squares do not cancel.
    start = Precision(curvature, ridge).solve(model.transpose_times(weights * y))
    residual = y - model.times(start)
    score, start_rss = model.transpose_times(weights * residual), float(weights @ residual**2)
    design_effect = rows.design_effect
    for _ in range(_MOST_STEPS):
        noise = design_effect * variance
        prior = shrinkage.precision(log_delta)
        ridge = noise * prior
        posterior = Precision(
            Curvature(curvature.dense / noise, curvature.cross / noise, curvature.diagonal / noise), prior
        )
        pull = score - ridge * start
        departure = posterior.solve(pull / noise)
        coefficients = start + departure
        rss = start_rss - departure @ (2 * score - pull + ridge * departure)
        freedom = len(prior) - prior @ posterior.variances
        # A half-Cauchy prior on sigma keeps a fit to very few rows from passing through them all.
        previous, fall = variance, len(y) - freedom + 2 * variance / (variance + spread)
        variance = max((rss + variance) / fall, _LEAST_VARIANCE * spread)
        move = shrinkage.step(log_delta, coefficients, posterior)
        if np.abs(move).max(initial=abs(np.log(variance / previous))) < _SETTLED:
            break
        log_delta = log_delta + move
    return Penalised(coefficients, ridge, log_delta, variance, posterior)
