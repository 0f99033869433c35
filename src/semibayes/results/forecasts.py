"""Where a new response will fall, and where an observed one lies. Both interpolate quantiles in normal scores."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtr, ndtri

from semibayes.design.layout import NewRows
from semibayes.design.sample import events_of, response_of
from semibayes.errors import InputError, listing, warn
from semibayes.results.estimates import COLUMNS
from semibayes.results.observed import moments, pieces
from semibayes.results.prediction import inverse_of, mixed_quantiles, row_scales, row_stretches, unseen_variance
from semibayes.results.spread import spread_of
from semibayes.results.state import FitState, QuantileState
from semibayes.settings import check_choice, check_level
from semibayes.terms import RandomBlock

_USUAL_LEVEL = 0.95
_MEAN_SCORES = np.linspace(-3.6, 3.6, 73)
_SPAN = 0.5  # in normal scores: a slope between quantiles that are closer than this is mostly noise
_ROUNDING = 1e-9


def band(fit: FitState, data: Any, level: float | None, scale: str) -> pd.DataFrame:
    rescale, level = _rescaler(fit, scale), _band_level(fit, level)
    new = fit.spec.layout.replay(fit.spec.layout.select(data))
    edge, positions = ndtri((1 + level) / 2), np.flatnonzero(new.complete)
    scores, out = np.array([0, -edge, edge]), np.full((len(COLUMNS), len(new.index)), np.nan)
    for span, piece in pieces(new):
        estimates, sds = moments(fit, piece)
        if not isinstance(fit, QuantileState):
            weights = _weights(_MEAN_SCORES, scores)  # as `centile` interpolates, so that the two agree exactly
            near = weights.any(axis=0)
            limits = weights[:, near] @ _about_mean(fit, piece, estimates[0], sds[0], _MEAN_SCORES[near])
            if scale == "formula" or isinstance(fit.spec.layout.formula.response.expression, str):
                limits[0] = estimates[0]
        else:
            limits = _widened(ndtri(fit.taus), estimates, sds, scores)
        out[[[0], [2], [3]], positions[span]] = rescale(limits)
    out[1] = (out[3] - out[2]) / (2 * edge)
    return pd.DataFrame({"level": level, **dict(zip(COLUMNS, out, strict=True))}, new.index, copy=False)


def centile(fit: FitState, data: Any, scale: str) -> pd.DataFrame:
    rescale, layout = _rescaler(fit, scale), fit.spec.layout
    if isinstance(fit, QuantileState) and len(fit.taus) < 2:
        raise InputError("Centiles need several quantiles. Fit, say, tau=[0.03, 0.1, 0.25, 0.5, 0.75, 0.9, 0.97].")
    table = layout.select(data, outcomes=True)
    new, response = layout.replay(table), response_of(layout.formula, table)
    knots, positions = (
        _MEAN_SCORES if not isinstance(fit, QuantileState) else ndtri(fit.taus),
        np.flatnonzero(new.complete),
    )
    z, median = np.full((2, len(table)), np.nan)
    for span, piece in pieces(new):
        quantiles, sds = moments(fit, piece)
        if not isinstance(fit, QuantileState):
            quantiles = _about_mean(fit, piece, quantiles[0], sds[0], knots)
        z[positions[span]] = _score_of(response[positions[span]], knots, quantiles, sds)
        if knots[0] <= 0 <= knots[-1]:
            median[positions[span]] = _weights(knots, np.zeros(1))[0] @ quantiles
    reach = np.inf if isinstance(fit, QuantileState) else -ndtri(1 / (fit.origin.rows + 1))
    beyond = (z < max(knots[0], -reach) - _ROUNDING) | (z > min(knots[-1], reach) + _ROUNDING)
    columns = {
        "observed": rescale(response),
        "median": rescale(median),
        "centile": 100 * ndtr(z),
        "z": z,
        "beyond": beyond,
    }
    if layout.formula.event is not None:
        columns["censored"] = events_of(layout.formula.event, table) == 0
    return pd.DataFrame(columns, new.index, copy=False)


def _rescaler(fit: FitState, scale: str) -> Callable[[np.ndarray], np.ndarray]:
    check_choice("scale", scale, ("formula", "original"))
    return inverse_of(fit.spec.layout.formula.response) if scale == "original" else np.asarray


def _band_level(fit: FitState, level: float | None) -> float:
    """Left out, it is 0.95, or the most that the fitted quantiles allow."""
    widest = (
        2 * ndtr(_MEAN_SCORES[-1]) - 1
        if not isinstance(fit, QuantileState)
        else round(1 - 2 * max(fit.taus[0], 1 - fit.taus[-1]), 12)
    )
    if level is None:
        level = min(widest, _USUAL_LEVEL) if widest > 0 else _USUAL_LEVEL
    check_level(level)
    tail = (1 - level) / 2
    if level > widest + _ROUNDING:
        if not isinstance(fit, QuantileState):
            raise InputError(f"A band's level can be at most {widest:.4f}, not {level!r}.")
        lower = f", or ask for level={widest:g} or less" if widest > 0 else ""
        raise InputError(
            f"A band at level {level:g} needs the quantiles {tail:.10g} and {1 - tail:.10g}, but the fit has "
            f"{listing(fit.taus, 25)}. Fit with tau=[{tail:.10g}, 0.5, {1 - tail:.10g}]{lower}."
        )
    if not isinstance(fit, QuantileState) and tail * (fit.origin.rows + 1) < 1 - _ROUNDING:
        warn(
            f"{fit.origin.rows:,} rows cannot show where the outer {tail:.2g} of the errors lie, so this band assumes "
            "normal tails beyond the largest residuals. Use a lower level, or more data."
        )
    return float(level)


def _weights(knots: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """(score, knot), for linear interpolation."""
    return np.column_stack([np.interp(scores, knots, unit) for unit in np.eye(len(knots))])


def _slope(knots: np.ndarray, quantiles: np.ndarray, score: float) -> np.ndarray:
    """Of the quantiles against their normal scores, near this one: the SD of a normal law with that density."""
    ends = np.clip([score - _SPAN, score + _SPAN], knots[0], knots[-1])
    low, high = _weights(knots, ends) @ quantiles
    return (high - low) / (ends[1] - ends[0])


def _widened(knots: np.ndarray, quantiles: np.ndarray, sds: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """More than its share of new rows falls beyond a noisy quantile. Treat its error as extra spread in the rows."""
    weights = _weights(knots, scores)
    slopes = np.array([_slope(knots, quantiles, score) for score in scores])
    return weights @ quantiles + scores[:, None] * (np.hypot(slopes, weights @ sds) - slopes)


def _about_mean(fit: FitState, rows: NewRows, mean: np.ndarray, sd: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """(score, row): quantiles of a new response, from its error, an unseen group's effect and the mean's own error."""
    spread, probabilities = spread_of(fit), ndtr(np.append(scores, 0))
    design = fit.spec.layout.rows(rows.values, len(mean))
    scales = row_scales(spread, design)
    errors = np.outer(np.interp(probabilities, spread.levels, spread.errors), scales)
    if fit.spec.layout.of(RandomBlock):
        between = np.sqrt(unseen_variance(fit.spec, fit.posterior, rows.values))
        if (unseen := between > 0).any():
            errors[:, unseen] = mixed_quantiles(spread, probabilities, scales[unseen], between[unseen])
            errors *= row_stretches(fit.spec, spread, design, rows.values)
    distances = np.sqrt((errors[:-1] - errors[-1]) ** 2 + np.outer(scores, sd) ** 2)
    return mean + errors[-1] + np.sign(scores)[:, None] * distances


def _score_of(response: np.ndarray, knots: np.ndarray, quantiles: np.ndarray, sds: np.ndarray) -> np.ndarray:
    """Beyond the outer quantiles the scores continue in a straight line. A tie with several takes their middle."""
    rows, least = np.arange(len(response)), np.maximum(1e-12 * np.abs(quantiles).max(axis=0), 1e-150)
    below, reached = (quantiles < response).sum(axis=0), (quantiles <= response).sum(axis=0)
    left = np.clip(below - 1, 0, len(knots) - 2)
    low, high = quantiles[left, rows], quantiles[left + 1, rows]
    z = knots[left] + np.diff(knots)[left] * (response - low) / np.maximum(high - low, least)
    for end, outside in ((0, reached == 0), (-1, below == len(knots))):
        # Quantiles that happen to coincide show no spread, but it cannot be taken for less than their own error.
        slope = np.maximum(_slope(knots, quantiles[:, outside], knots[end]), (sds[end] + least)[outside])
        z[outside] = knots[end] + (response[outside] - quantiles[end, outside]) / slope
    tied = reached > below
    z[tied] = (knots[below[tied]] + knots[reached[tied] - 1]) / 2
    return z
