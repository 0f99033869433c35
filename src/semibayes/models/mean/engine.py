"""From a model and its rows to the profile estimate and its uncertainty, with either kind of smoother."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from semibayes.errors import InputError, listing
from semibayes.inference.priors import Shrinkage
from semibayes.inference.records import Noise
from semibayes.inference.selection import Selection
from semibayes.linalg.matrix import DesignMatrix
from semibayes.linalg.roots import covariance_root
from semibayes.models.mean.estimators import solve_scaled
from semibayes.models.mean.local.backfit import NoConvergence
from semibayes.models.mean.local.bandwidth import choose_bandwidth
from semibayes.models.mean.local.coarse import Coarse
from semibayes.models.mean.local.exact import Backfitted, backfit_profile
from semibayes.models.mean.local.pilot import Pilot, PilotCurve, fit_pilot
from semibayes.models.mean.local.smoother import Bandwidth, Covariate, LocalTerm, check_windows
from semibayes.models.mean.penalised import choose_smoothing
from semibayes.models.mean.profile import (
    Maps,
    check_slopes,
    penalised_curves,
    profile_maps,
    residual_direction,
    slope_positions,
)
from semibayes.models.mean.sandwich import clustered_scores, kept_shares, row_variances, slope_dfs
from semibayes.models.mean.system import Observations, System

_LEAST_RESIDUAL_DF = 0.01


@dataclass(frozen=True)
class Problem:
    """`names` (for messages) and `random` have an entry for each dense coordinate. `sigma` is a known error SD.

    Fitting adds to `doubts`.
    """

    design: DesignMatrix
    rows: Observations
    shrinkage: Shrinkage
    names: Sequence[str]
    random: np.ndarray
    sigma: float | None = None
    doubts: list[str] = field(default_factory=list)

    def check_slopes(self, system: System, gram: np.ndarray) -> None:
        self.doubts.extend(check_slopes(system, gram, self.names))


@dataclass(frozen=True)
class Profile:
    """Coordinates run: the model's dense ones, each `local()` term's grid, the groups.

    For a standard normal vector e, beta's error is `slope_root @ e`, and that of all the coordinates is
    `curve_root @ e + direction @ slope_root @ e`, plus an independent part of `group_blocks` in the groups.
    `constant` is, under equal variances, the covariance of beta and of the other dense coordinates given beta.
    `edf` has the effective degrees of freedom of each dense coordinate and then of each `local()` term.
    """

    coefficients: np.ndarray
    slopes: np.ndarray
    direction: np.ndarray
    curve_root: np.ndarray
    slope_root: np.ndarray
    slope_dfs: np.ndarray
    group_blocks: np.ndarray
    gram: np.ndarray
    constant: np.ndarray
    noise: Noise
    delta2: np.ndarray
    edf: np.ndarray
    selection: Selection | None = None

    @property
    def beta(self) -> np.ndarray:
        return self.coefficients[self.slopes]

    @property
    def covariance(self) -> np.ndarray:
        return self.slope_root @ self.slope_root.T

    @property
    def constant_covariance(self) -> np.ndarray:
        return self.constant[np.ix_(self.slopes, self.slopes)]

    @property
    def paper_covariance(self) -> np.ndarray:
        return self.noise.variance_used * solve_scaled(self.gram, np.eye(len(self.gram)))


@dataclass(frozen=True)
class Estimate:
    """The coefficients alone. `profile` adds their uncertainty, which a fit that is made again never needs."""

    problem: Problem
    coefficients: np.ndarray
    residuals: np.ndarray
    terms: list[LocalTerm]
    profile: Callable[[], Profile]


@dataclass(frozen=True)
class _Fitted:
    coefficients: np.ndarray
    residuals: np.ndarray
    log_delta: np.ndarray
    inflation: np.ndarray
    kept: np.ndarray | None = None
    squared_bias: np.ndarray | float = 0.0  # of the `local()` curves, or from not knowing which terms are in
    selection: Selection | None = None


def estimate(problem: Problem, covariates: Sequence[tuple[Covariate, float | None]]) -> Estimate:
    """`covariates` has each `local()` term's covariate, and its bandwidth if one was given."""
    design, rows = problem.design, problem.rows
    # Taking the mean out first keeps every digit of a response that is far from zero.
    level = float(np.average(rows.y, weights=rows.weights)) if design.intercept else 0.0
    problem = replace(problem, rows=replace(rows, y=rows.y - level))
    found = _fit_local(problem, covariates) if covariates else _fit_penalised(problem)
    found.coefficients[:1] += level  # in place, as the profile will have the same array
    return found


def _fit_penalised(problem: Problem) -> Estimate:
    design, rows = problem.design, problem.rows
    curvature = design.curvature(rows.weights if rows.weighted else None)
    ridge, log_delta, inflation, selected = np.zeros(design.size), np.empty(0), np.ones(design.size), None
    if len(problem.shrinkage.penalties) or problem.shrinkage.fixed.any():
        chosen = choose_smoothing(design, curvature, rows, problem.shrinkage)
        ridge, log_delta, inflation, selected = chosen.ridge, chosen.log_delta, chosen.inflation, chosen.selected
    system = System.build(design, rows, curvature, ridge, problem.random)
    maps = profile_maps(system, penalised_curves(system), problem.check_slopes)
    coefficients = system.solve(maps.whole, rows.y)
    residuals = rows.y - design.times(coefficients)
    unsure = np.empty((design.size, 0)) if selected is None else selected.uncertainty[: design.size]
    selection = None if selected is None else selected.selection
    fitted = _Fitted(coefficients, residuals, log_delta, inflation, None, unsure @ unsure.T, selection)
    return Estimate(problem, coefficients, residuals, [], lambda: _assess(problem, system, maps, fitted))


def _fit_local(problem: Problem, given: Sequence[tuple[Covariate, float | None]]) -> Estimate:
    design, rows = problem.design, problem.rows
    fixed = [covariate.name for covariate, half_width in given if half_width is not None]
    pilot = fit_pilot(design, rows, problem.shrinkage, [covariate for covariate, _ in given], fixed)
    terms = [
        _settle_term(problem, *pair, curve, pilot.variances) for pair, curve in zip(given, pilot.curves, strict=True)
    ]
    system = System.build(
        design, rows, design.curvature(rows.weights if rows.weighted else None), pilot.ridge, problem.random
    )
    try:
        exact = backfit_profile(system, terms, problem.check_slopes)
    except NoConvergence:
        Coarse.build(system, terms, np.empty((0, len(design)))).solve(problem.names)  # it may name the culprits
        raise InputError(
            f"Backfitting does not converge for {listing([term.covariate.name for term in terms])}: the curves are too "
            "nearly dependent, or share rows that lie far from the rest. Raise the bandwidths, or use s()."
        ) from None
    return Estimate(
        problem, exact.coefficients, exact.residuals, terms, lambda: _assess_local(problem, system, terms, pilot, exact)
    )


def _assess_local(problem: Problem, system: System, terms: list[LocalTerm], pilot: Pilot, exact: Backfitted) -> Profile:
    design = problem.design
    # The exact influence joins the coarse model as columns, so that beta's covariance owes nothing to the knots.
    coarse = Coarse.build(system, terms, exact.influence)
    wider, (curves, doubts) = coarse.system, coarse.solve(problem.names)
    problem.doubts.extend(doubts)
    influence = np.eye(wider.design.size)[:, coarse.places[-1].stop :]
    maps = Maps(curves, residual_direction(wider, curves), influence, exact.gram)
    bias_root = coarse.bias_root(curves, pilot.curves)
    fitted = _Fitted(
        exact.coefficients, exact.residuals, pilot.log_delta, pilot.inflation, exact.kept, bias_root @ bias_root.T
    )
    profile = _assess(problem, wider, maps, fitted)
    root = profile.curve_root
    on_grids = [term.refine(root[place]) for term, place in zip(terms, coarse.places, strict=True)]
    edf = [profile.edf[place].sum() for place in coarse.places]
    return replace(
        profile,
        direction=exact.direction,
        curve_root=np.vstack([root[: design.size], *on_grids, root[wider.design.size :]]),
        constant=profile.constant[: design.size, : design.size],
        edf=np.concatenate([profile.edf[: design.size], edf]),
    )


def _settle_term(
    problem: Problem, covariate: Covariate, half_width: float | None, curve: PilotCurve, variances: np.ndarray
) -> LocalTerm:
    if half_width is None:
        return LocalTerm.build(covariate, choose_bandwidth(covariate, curve, variances))
    bandwidth = Bandwidth(half_width, widens=False)
    problem.doubts.extend(check_windows(covariate, bandwidth))
    return LocalTerm.build(covariate, bandwidth)


def _assess(problem: Problem, system: System, maps: Maps, fitted: _Fitted) -> Profile:
    rows, whole, slopes = system.rows, maps.whole, slope_positions(system)
    kept = kept_shares(system, whole) if fitted.kept is None else fitted.kept
    # Data without noise still have rounding error, and a covariance of exactly zero could not be inverted.
    residuals = np.where(fitted.residuals == 0, np.spacing(rows.y.std()), fitted.residuals)
    noise = _noise(rows, residuals, kept, problem.sigma)
    variance, unit_scores = noise.variance_used, system.unit_score_covariance()
    variances = variance if problem.sigma is not None else row_variances(residuals, kept, variance)
    if rows.clusters is not None:
        scores = clustered_scores(system, whole, residuals, variance)
    elif isinstance(variances, float):
        scores = variance * unit_scores
    else:
        scores = system.score_covariance(variances, variance)
    dfs = np.full(len(slopes), np.inf)
    if noise.t_df is not None:
        dfs = slope_dfs(system, maps.influence, residuals, noise.t_df)

    # Smoothing bias is treated as a Bayesian would: as the spread that the penalty's own prior gives it.
    prior_sd = np.sqrt(system.ridge * ~system.random)
    from_noise, from_prior = maps.curves.copy(), maps.curves * prior_sd
    from_noise[slopes] = maps.influence.T
    from_prior[slopes] = -maps.influence.T @ system.gram / np.where(prior_sd > 0, prior_sd, np.inf)
    from_prior[:, : len(fitted.inflation)] *= np.sqrt(fitted.inflation)
    root = covariance_root(
        from_noise @ scores @ from_noise.T + variance * from_prior @ from_prior.T + fitted.squared_bias
    )
    slope_root = root[slopes]
    root[slopes] = 0
    return Profile(
        coefficients=fitted.coefficients,
        slopes=slopes,
        direction=system.with_groups(maps.direction),
        curve_root=system.with_groups(root),
        slope_root=slope_root,
        slope_dfs=dfs,
        group_blocks=system.group_blocks(variances, variance),
        gram=(maps.gram + maps.gram.T) / 2,
        constant=variance * from_noise @ unit_scores @ from_noise.T,
        noise=noise,
        delta2=np.exp(2 * fitted.log_delta),
        edf=np.einsum("ij,ji->i", whole, system.gram),
        selection=fitted.selection,
    )


def _noise(rows: Observations, residuals: np.ndarray, kept: np.ndarray, sigma: float | None) -> Noise:
    rss, residual_df = float(rows.weights @ residuals**2), float(rows.weights @ kept)
    if residual_df < _LEAST_RESIDUAL_DF and (sigma is None or rows.clusters is not None):
        raise InputError(
            f"The model fits all {len(residuals)} rows exactly, which leaves nothing to measure the errors by. "
            "Remove terms, smooth more, or give sigma."
        )
    variance = rss / max(residual_df, _LEAST_RESIDUAL_DF)
    used, df = (variance, residual_df) if sigma is None else (float(sigma) ** 2, None)
    if rows.clusters is not None:
        return Noise(rss, residual_df, variance, used, df, float(rows.clusters.max()))
    t_df = None if df is None else max(df / rows.design_effect, 1.0)
    return Noise(rss, residual_df, variance, used, df, t_df)
