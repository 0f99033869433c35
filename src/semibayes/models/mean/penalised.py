"""Penalised least squares with the smoothing chosen by marginal likelihood, from one pass over the rows."""

from dataclasses import dataclass, replace

import numpy as np

from semibayes.inference.gaussian import penalised_least_squares
from semibayes.inference.integration import Selected, with_selection
from semibayes.inference.priors import Shrinkage
from semibayes.linalg.groups import Groups
from semibayes.linalg.matrix import DesignMatrix
from semibayes.linalg.precision import Curvature, Precision
from semibayes.models.mean.system import Observations

_LEAST_CLUSTER_SIZE = 2  # on average; smaller clusters hardly matter to the smoothing


@dataclass(frozen=True)
class Penalised:
    """`ridge` is each coordinate's prior precision times the variance of the noise that it sees.

    That is the errors' `variance` times the dense coordinate's `inflation`, which weights or clusters bring.
    """

    coefficients: np.ndarray
    prior: np.ndarray  # each coordinate's precision
    ridge: np.ndarray
    log_delta: np.ndarray
    variance: float
    inflation: np.ndarray
    posterior: Precision
    selected: Selected | None = None


def choose_smoothing(design: DesignMatrix, curvature: Curvature, rows: Observations, shrinkage: Shrinkage) -> Penalised:
    """Clusters get random intercepts while the smoothing is chosen, or a curve would chase their shared errors."""
    widened = None if rows.clusters is None else cluster_intercepts(design, rows.clusters, shrinkage, rows.y.std())
    if widened is None:
        return _marginal_mode(design, curvature, rows, shrinkage)
    working, both = widened
    curvature = working.curvature(rows.weights)
    fit = _marginal_mode(working, curvature, rows, both)
    between, shared = np.exp(2 * fit.log_delta[-1]), shared_information(curvature)
    noise, variance = fit.variance * fit.inflation + between * shared, fit.variance + between
    ridge = noise * fit.prior[: design.size]
    return Penalised(
        fit.coefficients[: design.size],
        fit.prior[: design.size],
        ridge,
        fit.log_delta[:-1],
        variance,
        noise / variance,
        fit.posterior,
        fit.selected,
    )


def cluster_intercepts(
    design: DesignMatrix, clusters: np.ndarray, shrinkage: Shrinkage, spread: float
) -> tuple[DesignMatrix, Shrinkage] | None:
    """The design and the prior with a random intercept for each cluster, if that would matter."""
    count = int(clusters.max()) + 1
    if design.groups or count > len(design) / _LEAST_CLUSTER_SIZE:
        return None
    own = Shrinkage.half_cauchy(np.repeat([[0.0, 1.0]], [design.size, count], axis=1), spread)
    return replace(design, groups=Groups(clusters, count, (1.0,))), joined(shrinkage, design.size, own)


def shared_information(curvature: Curvature) -> np.ndarray:
    """What a unit of variance between the groups adds to the noise that each dense coordinate sees."""
    return np.einsum("cp,cp->p", curvature.cross, curvature.cross) / np.maximum(curvature.dense.diagonal(), 1e-300)


def widen(values: np.ndarray, size: int, added: int) -> np.ndarray:
    """Zeros for the added coordinates, between the `size` dense ones and the groups on the last axis."""
    return np.concatenate([values[..., :size], np.zeros((*values.shape[:-1], added)), values[..., size:]], axis=-1)


def joined(first: Shrinkage, size: int, second: Shrinkage) -> Shrinkage:
    """Two priors centred on zero. The second has more coordinates, which come after the first's `size` dense ones."""
    added = len(second.fixed) - len(first.fixed)
    return Shrinkage(
        np.vstack([widen(first.penalties, size, added), second.penalties]),
        widen(first.fixed, size, added) + second.fixed,
        second.mean,
        np.concatenate([first.power, second.power]),
        np.concatenate([first.rate, second.rate]),
        np.concatenate([first.cauchy_scale, second.cauchy_scale]),
        first.choices,
    )


def _marginal_mode(design: DesignMatrix, curvature: Curvature, rows: Observations, shrinkage: Shrinkage) -> Penalised:
    found, likelihood = penalised_least_squares(design, curvature, rows.y, rows.weights, shrinkage)
    found, selected = with_selection(likelihood, shrinkage, found)
    prior, inflation = found.step.prior_precision, np.full(design.size, rows.design_effect)
    ridge = likelihood.noise * prior
    return Penalised(
        found.mean, prior, ridge, found.log_delta, likelihood.variance, inflation, found.precision, selected
    )
