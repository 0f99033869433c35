"""The scales that answers are given on."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from semibayes.design.layout import NewRows
from semibayes.errors import InputError
from semibayes.results.prediction import SCALES, inverse_of, unseen_variance
from semibayes.results.state import FitState, QuantileState
from semibayes.settings import check_choice
from semibayes.tables import Numbers, Table
from semibayes.terms.values import evaluate

Map = Callable[[np.ndarray], np.ndarray]


def bounds_of(fit: FitState) -> tuple[float, float]:
    """The response's point masses at its ends, on the formula's scale."""
    return fit.process.bounds if isinstance(fit, QuantileState) and fit.process else (-np.inf, np.inf)


def predictor_map(fit: FitState, scale: str, rows: NewRows | None = None, doubt: np.ndarray | float = 0.0) -> Map:
    """From the linear predictor to the fitted quantile or mean on this scale. It never falls.

    With a family, any of the `rows` whose group is new gets the mean over all groups, as in `predict`. It is also
    averaged over any further `doubt`, a variance in each row's predictor.
    """
    check_choice("scale", scale, SCALES)
    undo, bounds = response_map(fit, "original" if scale == "original" else "formula"), bounds_of(fit)
    if undo is not np.asarray and not isinstance(fit, QuantileState):
        raise InputError("A mean does not carry over to the original scale, as a quantile does. Use fit_quantile.")
    if fit.family is not None and scale != "link":
        link = fit.family.link
        between = doubt if rows is None else doubt + unseen_variance(fit.spec, fit.posterior, rows.values)
        return (lambda values: link.average(values, np.asarray(between))) if np.any(between) else link.inverse
    return (lambda values: undo(np.clip(values, *bounds))) if np.isfinite(bounds).any() else undo


def response_map(fit: FitState, scale: str) -> Map:
    """From a response as the formula writes it to this scale. It is `np.asarray` where they are the same."""
    if scale != "response":  # which `predict` takes, and which is the formula's
        check_choice("scale", scale, ("formula", "original"))
    response = fit.spec.layout.formula.response
    return np.asarray if scale != "original" or isinstance(response.expression, str) else inverse_of(response)


def on_formula_scale(fit: FitState, values: np.ndarray, scale: str) -> np.ndarray:
    """Undo `response_map`. A value that every response must exceed becomes minus infinity."""
    if (undo := response_map(fit, scale)) is np.asarray:
        return values
    response, least = fit.spec.layout.formula.response, undo(np.array(-np.inf))
    possible = ~(values < least if undo(np.array(0.0)) == least else values <= least)  # a root can be of its least
    (name,) = response.expression.arguments  # type: ignore[union-attr]
    table = Table({str(name): Numbers(np.where(possible, values, 1.0))}, pd.RangeIndex(len(values)))
    return np.where(possible, evaluate(response, table).values, -np.inf)  # type: ignore[union-attr]


def derivative(function: Map, values: np.ndarray, size: float) -> np.ndarray:
    """Averaged over about the values' own error, `size`, so that a bound's kink has a finite curvature."""
    if function is np.asarray:
        return np.ones_like(values)
    after, before = values + (step := np.maximum(size, 1e-10 * np.abs(values) + 1e-100)), values - step
    return (function(after) - function(before)) / (after - before)
