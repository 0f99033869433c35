"""A user's prior, on the model's coordinates."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from semibayes.design import Spec
from semibayes.errors import InputError, listing, suggestion
from semibayes.inference.priors import Shrinkage
from semibayes.inference.selection import STATES, Choices
from semibayes.linalg.matrix import DesignMatrix
from semibayes.settings import Prior
from semibayes.terms.values import LARGEST

_STEEPENING = 0.25  # the k-th wave's size falls as k^-4, so this adds one power of k


@dataclass(frozen=True)
class LinearPrior:
    """A normal prior on the linear coefficients at `positions`. The others are flat."""

    positions: np.ndarray
    mean: np.ndarray
    covariance: np.ndarray


def checked_prior(prior: Any) -> Prior:
    if prior is not None and not isinstance(prior, Prior):
        raise InputError(f"prior must be a semibayes.Prior, not a {type(prior).__name__}.")
    prior = prior or Prior()
    for name in ("mean", "sd", "smoothing", "scale"):
        given = getattr(prior, name)
        if given is not None:
            for value in given.values() if isinstance(given, Mapping) else np.ravel(given):
                check_magnitude(f"The prior's {name}", value, least=0 if name == "mean" else 1 / LARGEST)
    return prior


def check_magnitude(name: str, value: float, least: float = 1 / LARGEST) -> None:
    if not least <= abs(value) <= LARGEST:
        raise InputError(f"{name} must be from {least:g} to {LARGEST:g} in size, not {value:g}.")


def linear_prior(prior: Prior, spec: Spec) -> LinearPrior:
    first = int(spec.layout.formula.intercept)
    slopes = list(spec.linear_names[first:])
    covariance = None
    if prior.cov is not None:
        covered, covariance = _covariance(prior.cov, slopes)
    else:
        covered = list(prior.sd) if isinstance(prior.sd, Mapping) else slopes * (prior.sd is not None)
    means = prior.mean if isinstance(prior.mean, Mapping) else dict.fromkeys(covered, prior.mean or 0.0)
    for name in (*covered, *means):
        if name not in slopes:
            reason = "The intercept takes no prior." if name == "Intercept" else suggestion(name, slopes)
            raise InputError(f"The prior names {name!r}, which is not a linear coefficient that it can cover. {reason}")
        if name not in covered:
            raise InputError(f"The prior has a mean for {name!r} but no sd.")
    if covariance is None:
        sds = [prior.sd[name] if isinstance(prior.sd, Mapping) else prior.sd for name in covered]
        covariance = np.diag(np.array(sds, float) ** 2)
    positions = np.array([first + slopes.index(name) for name in covered], int)
    order = positions.argsort()
    mean = np.array([means.get(name, 0.0) for name in covered], float)
    return LinearPrior(positions[order], mean[order], covariance[np.ix_(order, order)])


def with_linear_prior(
    design: DesignMatrix, shrinkage: Shrinkage, linear: LinearPrior, spread: float = 1.0
) -> tuple[DesignMatrix, Shrinkage]:
    """Copies, in coordinates where that prior is standard normal, for a response in units of `spread`."""
    root, basis = np.linalg.cholesky(linear.covariance) / spread, design.basis.copy()
    basis[:, linear.positions] = basis[:, linear.positions] @ root
    fixed, mean = shrinkage.fixed.copy(), shrinkage.mean.copy()
    fixed[linear.positions], mean[linear.positions] = 1, np.linalg.solve(root, linear.mean / spread)
    return replace(design, basis=basis), replace(shrinkage, fixed=fixed, mean=mean)


def covers_splines(prior: Prior) -> bool:
    """A number for `sd` also covers the coefficients of `fx=True` curves."""
    return prior.sd is not None and not isinstance(prior.sd, Mapping)


def smoothing_prior(prior: Prior, spec: Spec, design: DesignMatrix, spread: float) -> Shrinkage:
    """The prior on all but the linear coefficients. By default each delta is half-Cauchy, with the scale `spread`."""
    shrinkage = Shrinkage.half_cauchy(design.penalties, spread)
    if prior.smoothing is not None:
        shrinkage = Shrinkage.inverse_gamma(
            design.penalties, prior.smoothing[0], prior.smoothing[1] / spec.penalty_units
        )
    if covers_splines(prior):
        # A wider prior than this is just as flat, and would only magnify rounding errors in the intervals.
        least = 1e-20 * design.mean_squares()[design.unpenalised] / spread**2
        shrinkage.fixed[design.unpenalised] = np.maximum(np.array(prior.sd, float) ** -2, least)
    return shrinkage


def steepened(spec: Spec, design: DesignMatrix) -> DesignMatrix:
    """With each curve's quicker waves penalised more: half an order above its random walk, with the same free part.

    Most curves are smoother than a second-order random walk, and a third-order one copes badly with a kink.
    """
    penalties, gram = design.penalties.copy(), design.basis.T @ design.gram @ design.basis
    terms = design.terms.copy()
    for curve in reversed(spec.curves):
        if curve.block.by in spec.linear_names and curve.coordinates[0] < curve.coordinates[1]:
            terms[spec.linear_names.index(curve.block.by)] = design.terms[curve.coordinates[0]]
    for curve in spec.curves:
        if len(curve.penalties) == 1:
            penalty = penalties[curve.penalties[0], : design.size]
            bent = np.flatnonzero(penalty)
            # Measured beside the curve's free part, a wave has one size whichever term holds the constant.
            free = np.flatnonzero((terms == terms[bent[0]]) & ~penalties[:, : design.size].any(axis=0))
            shared = gram[np.ix_(free, bent)]
            waves = gram.diagonal()[bent] - (shared * np.linalg.solve(gram[np.ix_(free, free)], shared)).sum(axis=0)
            penalty[bent] *= np.maximum(waves / waves.max(), 1e-6) ** -_STEEPENING
    return replace(design, penalties=penalties)


def pools_of(spec: Spec, design: DesignMatrix, choices: Choices | None = None) -> np.ndarray:
    """Coordinates of one number change together across quantiles: each term's.

    The constant part of `s(u, by=z)` is apart, as it is in `z + s(u, by=z)`: were it not, a flat curve would argue that
    z's average effect is the same at every quantile. Random intercepts, which shift all quantiles alike, have -1.
    """
    if choices is not None:  # what is absent or constant is so at every quantile
        return np.where(choices.terms < 0, -1, len(STATES) * choices.terms + choices.states)
    pools, named = design.terms.copy(), np.arange(design.size) < design.linear
    for curve in spec.curves:
        named[slice(*curve.coordinates)] = True
        if curve.block.by is not None and not curve.centred:
            pools[curve.coordinates[0]] = pools.max() + 1
    return np.where(named | ~design.penalties[:, : design.size].any(axis=0), pools, -1)


def _covariance(given: Any, slopes: list[str]) -> tuple[list[str], np.ndarray]:
    """A plain matrix is in the order of the coefficients; a frame names the ones that it covers."""
    covered = slopes
    if isinstance(given, pd.DataFrame) and not isinstance(given.columns, pd.RangeIndex):
        covered = list(given.columns)
        given = given.loc[covered] if set(given.index) == set(covered) else given
    try:
        matrix = np.atleast_2d(np.array(given, float))
    except (TypeError, ValueError):
        raise InputError("The prior's cov must be a matrix of numbers.") from None
    if matrix.shape != (len(covered), len(covered)):
        raise InputError(f"The prior's cov has the shape {matrix.shape}, but it must cover {listing(covered)}.")
    with np.errstate(all="ignore"):
        correlation = matrix / np.sqrt(np.outer(matrix.diagonal(), matrix.diagonal()))
    if not np.allclose(correlation, correlation.T) or np.linalg.eigvalsh(correlation).min() <= 1e-14:
        raise InputError("The prior's cov must be symmetric and positive definite.")
    return covered, matrix
