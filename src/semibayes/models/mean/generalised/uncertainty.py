"""The covariance about a mode: the Gaussian model's sandwich, on the working linear model there."""

from dataclasses import dataclass

import numpy as np

from semibayes.families import Family
from semibayes.inference.posterior import Posterior
from semibayes.linalg.precision import Precision
from semibayes.linalg.roots import covariance_root
from semibayes.models.mean.generalised.mode import Mode
from semibayes.models.mean.posterior import raw_posterior
from semibayes.models.mean.sandwich import clustered_scores, row_variances, slope_dfs
from semibayes.models.mean.system import Observations, System

_LEAST_WEIGHT = 1e-100  # its square must not vanish


@dataclass(frozen=True)
class Assessment:
    posterior: Posterior
    family: Family
    slope_dfs: np.ndarray
    surprise: np.ndarray  # each dense coordinate's SD about its prior mean, were the prior true


def assess(mode: Mode, clusters: np.ndarray | None, random: np.ndarray, slopes: np.ndarray) -> Assessment:
    """`random` marks the dense coordinates of random intercepts, and `slopes` (slope, coordinate) gives the slopes."""
    likelihood, model = mode.likelihood, mode.likelihood.model
    design, sampling, size = model.design, model.rows.weights, model.design.size
    weights = np.maximum(likelihood.weights, _LEAST_WEIGHT)
    residuals = likelihood.scores / weights
    system = System.build(design, Observations(residuals, weights, True, clusters), mode.curvature, mode.ridge, random)
    precision, residual_df = Precision(mode.curvature, mode.ridge), max(len(design) - likelihood.edf, 1.0)
    inverse, effective_df = precision.covariance, max(residual_df * len(design) / (sampling @ sampling), 1.0)
    # Separated rows have no residuals to speak of, so the model's own variance stands in for theirs.
    unseen = design.curvature(weights * mode.separated).dense if mode.separated.any() else 0.0
    t_df: float | None
    if clusters is not None:
        scores, t_df = clustered_scores(system, inverse, residuals, 1.0) + unseen, float(clusters.max())
    elif model.bernoulli and not np.ptp(sampling):
        scores, t_df = system.gram + system.random_scatter(), None
    else:
        variances = row_variances(residuals, 1 - weights * design.predictor_variances(precision), 1 / weights)
        scores, t_df = system.score_covariance(np.where(mode.separated, 1 / weights, variances), 1.0), effective_df
    dfs = np.full(len(slopes), np.inf) if t_df is None else slope_dfs(system, inverse @ slopes.T, residuals, t_df)

    # Smoothing bias is the spread that the prior gives it.
    own = mode.prior[:size]
    prior_sds = 1 / np.sqrt(np.where(own > 0, own, np.inf))
    from_noise, from_prior = inverse @ scores @ inverse, inverse * (system.ridge * prior_sds * ~random)
    if mode.selected is None:
        doubt = mode.smoothing.smoothing_uncertainty(mode.log_delta, mode.coefficients, precision)[:size]
    else:
        doubt = mode.selected.uncertainty[:size]
    root = system.with_groups(covariance_root(from_noise + from_prior @ from_prior.T + doubt @ doubt.T))
    edf = np.einsum("ij,ji->i", inverse, system.gram)
    posterior = raw_posterior(
        design, mode.coefficients, root, system.groups.inverse, np.exp(2 * mode.log_delta), edf, t_df
    )
    surprise = np.sqrt(np.maximum(from_noise.diagonal(), 0) + ((inverse @ system.gram * prior_sds) ** 2).sum(axis=1))
    return Assessment(
        posterior,
        likelihood.family.finished(_pearson(mode) / max(len(design) - float(edf.sum()), 1), effective_df),
        dfs,
        surprise,
    )


def _pearson(mode: Mode) -> float:
    """Pearson's statistic. Its average over the groups' effects needs no degrees of freedom for them."""
    family, rows = mode.likelihood.family, mode.likelihood.model.rows

    def statistic(predictor: np.ndarray) -> np.ndarray:
        mean = family.link.inverse(predictor)
        return rows.weights @ ((rows.y - rows.trials * mean) ** 2 / (family.variance(mean, rows.trials) + 1e-100))

    return float(mode.likelihood.average(statistic))
