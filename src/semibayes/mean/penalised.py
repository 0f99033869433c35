"""Penalised least squares with the smoothing chosen by marginal likelihood, from one pass over the rows."""

from dataclasses import dataclass, replace

import numpy as np

from semibayes.mean.extension import widen
from semibayes.mean.system import Rows
from semibayes.numerics.model import Curvature, Model
from semibayes.numerics.precision import Precision
from semibayes.numerics.smoothing import Shrinkage

_LEAST_CLUSTER_SIZE = 2  # on average; smaller clusters hardly matter to the smoothing
_MOST_STEPS = 100
_SETTLED = 0.01  # in log delta
_LEAST_VARIANCE = 1e-12  # of the errors, as a share of the response's: data without noise still need a penalty


@dataclass(frozen=True)
class Penalised:
    """`ridge` is each coordinate's prior precision times the variance of the noise that it sees.

    That is the errors' `variance` times the dense coordinate's `inflation`, which weights or clusters bring.
    """

    coefficients: np.ndarray
    ridge: np.ndarray
    log_delta: np.ndarray
    variance: float
    inflation: np.ndarray
    posterior: Precision


def choose_smoothing(model: Model, curvature: Curvature, rows: Rows, shrinkage: Shrinkage) -> Penalised:
    """Clusters get random intercepts while the smoothing is chosen, or a curve would chase their shared errors."""
    count = 0 if rows.clusters is None else int(rows.clusters.max()) + 1
    if model.groups is not None or not 0 < count <= len(model) / _LEAST_CLUSTER_SIZE:
        return _marginal_mode(model, curvature, rows, shrinkage)
    working = replace(model, groups=rows.clusters, group_count=count)
    own = Shrinkage.half_cauchy(np.repeat([[0.0, 1.0]], [model.size, count], axis=1), float(rows.y.std()))
    curvature = working.curvature(rows.weights)
    fit = _marginal_mode(working, curvature, rows, joined(shrinkage, model.size, own))
    between, information = np.exp(2 * fit.log_delta[-1]), curvature.dense.diagonal()
    shared = np.einsum("cp,cp->p", curvature.cross, curvature.cross) / np.maximum(information, 1e-300)
    noise, variance = fit.variance * fit.inflation + between * shared, fit.variance + between
    ridge = noise * shrinkage.precision(fit.log_delta[:-1])
    return Penalised(
        fit.coefficients[: model.size], ridge, fit.log_delta[:-1], variance, noise / variance, fit.posterior
    )


def joined(first: Shrinkage, size: int, second: Shrinkage) -> Shrinkage:
    """Two priors centred on zero. The second has more coordinates, which come after the first's `size` dense ones."""
    added = len(second.fixed) - len(first.fixed)
    return Shrinkage(
        np.vstack([widen(first.penalties, size, added), second.penalties]),
        widen(first.fixed, size, added) + second.fixed,
        second.mean,
        np.concatenate([first.power, second.power]),
        np.concatenate([first.rate, second.rate]),
        np.concatenate([first.reach, second.reach]),
    )


def _marginal_mode(model: Model, curvature: Curvature, rows: Rows, shrinkage: Shrinkage) -> Penalised:
    y, weights = rows.y, rows.weights
    spread = float(weights @ (y - weights @ y / len(y)) ** 2) / len(y)
    variance, log_delta = spread, np.full(len(shrinkage.penalties), 0.5 * np.log(spread) - 1)
    ridge = variance * shrinkage.precision(log_delta)
    # Later fits are departures from this one, so that their sums of squares do not cancel.
    start = Precision(curvature, ridge).solve(model.transpose_times(weights * y))
    residual = y - model.times(start)
    score, start_rss = model.transpose_times(weights * residual), float(weights @ residual**2)
    design_effect = rows.design_effect
    for index in range(_MOST_STEPS):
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
        move = (shrinkage.leap if index == 1 else shrinkage.step)(log_delta, coefficients, posterior)
        if np.abs(move).max(initial=abs(np.log(variance / previous))) < _SETTLED:
            break
        log_delta = log_delta + move
    return Penalised(coefficients, ridge, log_delta, variance, np.full(model.size, design_effect), posterior)
