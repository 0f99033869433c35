"""The law of a mean fit's errors: a scale for each row, times a common error of any shape."""

from dataclasses import replace
from typing import TypeVar

import numpy as np
from scipy.special import stdtrit

from semibayes.design import build
from semibayes.errors import InputError
from semibayes.inference.population import with_population
from semibayes.inference.posterior import Spread
from semibayes.inference.robust import quantiles, thinned
from semibayes.inference.scale import LEVELS, ScaleModel, row_scales
from semibayes.linalg.matrix import DesignMatrix
from semibayes.results.observed import Observed, moments, subset
from semibayes.results.state import FitState, MeanState
from semibayes.terms import LocalBlock, Values

_MOST_ROWS = 50_000
_FOLDS = 5
_WAVES = 10

State = TypeVar("State", bound=FitState)


def spread_of(fit: FitState) -> Spread:
    """The errors' law. A mean fit learns it when first asked, as most uses never need it."""
    if fit.family is not None:
        raise InputError(f'This needs errors that add to the mean, which family="{fit.family.name}" does not have.')
    if fit.posterior.spread is None and "spread" not in fit.cache:
        assert isinstance(fit, MeanState)
        fit.cache["spread"] = _residual_spread(fit)
    return fit.posterior.spread or fit.cache["spread"]


def without_rows(fit: State) -> State:
    """The fit as it may be shared: with no training rows, but with all that it still had to learn from them."""
    if isinstance(fit, MeanState) and fit.family is None:
        return replace(fit, sample=None, posterior=replace(fit.posterior, spread=spread_of(fit)))
    return replace(fit, sample=None)


def _residual_spread(fit: MeanState) -> Spread:
    """From the training rows. Each error is standardised by a scale fitted without it, as a new one will be."""
    observed, residual_df = Observed.of(fit), fit.noise.residual_df
    chosen = thinned(len(observed), _MOST_ROWS)
    rows = subset(observed.rows, chosen)
    # Residuals are smaller than the errors, as the fit was pulled towards them. Exact fits get rounding error.
    plain = observed.sample.response[chosen] - moments(fit, rows)[0, 0]
    residuals = plain * np.sqrt(len(observed) / max(residual_df, 1))
    residuals[residuals == 0] = np.spacing(observed.sample.target.std())
    weights = observed.weights[chosen]
    weights = weights * (weights.sum() / (weights @ weights))
    design = _scale_design(fit, rows.values, len(residuals))

    def fitted(kept: np.ndarray) -> Spread:
        scales = ScaleModel(design.take(kept), weights[kept])
        return scales.spread(scales.fit(residuals[kept]), np.zeros_like(LEVELS))  # the errors' law comes last

    # Folds by rank do not depend on the rows' order, and each has its share of the large residuals.
    folds, errors = np.abs(residuals).argsort().argsort() % _FOLDS, residuals.copy()
    for fold in np.unique(folds):
        held = np.flatnonzero(folds == fold)
        errors[held] /= row_scales(fitted(np.flatnonzero(folds != fold)), design.rows.take(held))
    spread = fitted(np.arange(len(residuals)))
    spread = replace(spread, errors=_next_error(errors, weights, spread.levels, residual_df))
    if (groups := fit.posterior.groups) is None:
        return spread
    return with_population(
        spread, design, fit.spec.layout.groups(rows.values), weights, plain, (groups.mean[0], groups.variance[0])
    )


def _next_error(errors: np.ndarray, weights: np.ndarray, levels: np.ndarray, residual_df: float) -> np.ndarray:
    """Quantiles of one more error. It falls below the i-th of n with chance i / (n + 1); beyond them, tails are t."""
    count = weights.sum()
    inside = np.clip(levels, 1 / (count + 1), count / (count + 1))
    seen = quantiles(errors, (inside * (count + 1) - 0.5) / count, weights)
    df = max(residual_df, 1)
    return seen + errors.std() * (stdtrit(df, levels) - stdtrit(df, inside))


def _scale_design(fit: FitState, values: Values, count: int) -> DesignMatrix:
    """The model's own terms on these rows. A `local()` term has no coordinates, so it gets a few damped waves."""
    layout = fit.spec.layout
    design = build(layout.formula, fit.rows(), splines_have_prior=True)[1].without_groups()
    basis = np.pad(design.basis, ((0, layout.width - design.rows.width), (0, 0)))
    penalties, terms = design.penalties, design.terms
    for block in layout.of(LocalBlock):
        grid, order = block.splines[0].breaks, np.arange(1, _WAVES + 1)
        ranks = np.interp(grid, np.sort(values[block.covariates[0]]), np.linspace(0, 1, count))
        waves = np.zeros((layout.width, _WAVES))
        waves[block.first : block.first + len(grid)] = np.cos(np.pi * np.outer(ranks, order)) / order**1.5
        basis, penalties = np.hstack([basis, waves]), np.pad(penalties, ((0, 1), (0, _WAVES)))
        penalties[-1, -_WAVES:] = 1
        terms = np.append(terms, np.full(_WAVES, terms.max(initial=-1) + 1))
    rows = layout.rows(values, count)
    return replace(design, rows=rows, basis=basis, penalties=penalties, gram=rows.gram(np.ones(count)), terms=terms)
