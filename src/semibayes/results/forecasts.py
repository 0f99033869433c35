"""Where a new response will fall, and where an observed one lies."""

from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtr, ndtri

from semibayes.design.layout import NewRows
from semibayes.design.sample import events_of, response_of
from semibayes.errors import InputError, listing, warn
from semibayes.results.estimates import COLUMNS, critical_value
from semibayes.results.family_forecasts import chance_above, normal_scores
from semibayes.results.family_laws import blurred, family_law, predictive_law, response_in, trials_in
from semibayes.results.laws import FARTHEST, Law, MeanLaw, laws
from semibayes.results.observed import selected
from semibayes.results.scales import bounds_of, on_formula_scale, response_map
from semibayes.results.state import FitState, QuantileState
from semibayes.settings import THINNEST_TAIL, check_level
from semibayes.tables import select
from semibayes.terms.values import numbers

_USUAL_LEVEL = 0.95
_MEAN_REACH = 3.6  # in normal scores
_ROUNDING = 1e-9


def band(fit: FitState, data: Any, level: float | None, scale: str) -> pd.DataFrame:
    rescale, level = response_map(fit, scale), _band_level(fit, level)
    table = selected(fit, data, outcomes=False, trials=True)
    new = fit.spec.layout.replay(table)
    edge, positions = -ndtri((1 - level) / 2), np.flatnonzero(new.complete)
    out = np.full((len(COLUMNS), len(new.index)), np.nan)
    if fit.family is not None:
        own, error = family_law(fit, new, trials_in(fit, table)[positions])
        mixture = blurred(own, error)
        centre = own.mean if rescale is np.asarray else mixture.quantile(0.5)
        ends = mixture.quantile((1 - level) / 2), mixture.quantile((1 + level) / 2)
        out[[[0], [2], [3]], positions] = rescale(np.array([centre, *ends]))
    else:
        for span, law in laws(fit, new):
            limits = np.clip(law.predictive(np.array([[0], [-edge], [edge]])), *bounds_of(fit))
            if isinstance(law, MeanLaw) and rescale is np.asarray:
                limits[0] = law.mean
            out[[[0], [2], [3]], positions[span]] = rescale(limits)
    out[1] = (out[3] - out[2]) / (2 * edge)
    return pd.DataFrame({"level": level, **dict(zip(COLUMNS, out, strict=True))}, new.index, copy=False)


def centile(fit: FitState, data: Any, scale: str) -> pd.DataFrame:
    rescale, layout, bounds = response_map(fit, scale), fit.spec.layout, bounds_of(fit)
    table = selected(fit, data, outcomes=True, trials=True)
    new, response = layout.replay(table), response_of(layout.formula, table)
    positions, (z, median) = np.flatnonzero(new.complete), np.full((2, len(table)), np.nan)
    if fit.family is not None:
        mixture = predictive_law(fit, table, new)
        z[positions] = normal_scores(mixture, response_in(fit, table.take(positions)))
        median[positions] = mixture.quantile(0.5)
    else:
        for span, law in laws(fit, new):
            z[positions[span]] = _middle_scores(law, response[positions[span]], bounds)
            if law.span[0] <= 0 <= law.span[1]:
                median[positions[span]] = np.clip(law.quantiles(np.zeros((1, 1)))[0], *bounds)
    low, high = _reach(fit)
    columns = {
        "observed": rescale(response),
        "median": rescale(median),
        "centile": 100 * ndtr(z),
        "z": z,
        "beyond": (z < low - _ROUNDING) | (z > high + _ROUNDING),
    }
    if layout.formula.event is not None:
        columns["censored"] = events_of(layout.formula.event, table) == 0
    return pd.DataFrame(columns, new.index, copy=False)


def exceedance(fit: FitState, data: Any, threshold: Any, level: float, scale: str) -> pd.DataFrame:
    critical, table = critical_value(fit.posterior, level), selected(fit, data, outcomes=False, trials=True)
    new = fit.spec.layout.replay(table)
    given = _thresholds(data, threshold, len(new.index))
    values = on_formula_scale(fit, given, scale)
    if fit.family is None:
        columns = _chance_above(fit, new, values, critical)
    else:
        columns = np.full((len(COLUMNS), len(given)), np.nan)
        law, error = family_law(fit, new, trials_in(fit, table)[new.complete])
        columns[:, new.complete] = chance_above(fit, law, error, values[new.complete], critical)
    return pd.DataFrame({"threshold": given, **dict(zip(COLUMNS, columns, strict=True))}, new.index, copy=False)


def _chance_above(fit: FitState, new: NewRows, values: np.ndarray, critical: float) -> np.ndarray:
    """The interval is that of the threshold's normal score: the fitted quantile's error there, over its slope."""
    positions, (least, most) = np.flatnonzero(new.complete), bounds_of(fit)
    z, sd = np.full((2, len(new.index)), np.nan)
    for span, law in laws(fit, new):
        z[positions[span]] = scores = law.scores(np.nan_to_num(values[positions[span]], neginf=0))
        sd[positions[span]] = law.score_sds(scores)
    certain = ((values < least) | (values == -np.inf) | (values >= most)) & new.complete
    z[certain], sd[certain] = np.where(values[certain] >= most, np.inf, -np.inf), 0
    z[np.isnan(values)] = np.nan
    estimate, lower, upper = ndtr(-z), ndtr(-z - critical * sd), ndtr(-z + critical * sd)
    if hidden := hidden_side(fit):
        side, limit = hidden
        if (unseen := (side * (z - ndtri(limit)) > 0) & ~certain).any():
            (lower if side > 0 else upper)[unseen] = side < 0
            warn(
                f"In {unseen.sum():,} of the rows the threshold lies where censoring hides the distribution. "
                "Their probabilities are extrapolated, and their intervals are open on one side."
            )
    return np.array([estimate, (ndtr(sd - z) - ndtr(-sd - z)) / 2, lower, upper])


def new_rows(fit: FitState, data: Any) -> NewRows:
    return fit.spec.layout.replay(fit.spec.layout.select(data))


def hidden_side(fit: FitState) -> tuple[int, float] | None:
    """If censoring hides a tail: 1 for the upper or -1 for the lower, and the quantile at which it begins."""
    seen = fit.process.follow_up if isinstance(fit, QuantileState) and fit.process else None
    return (seen.side, seen.limit) if seen and 0 < seen.limit < 1 else None


def _thresholds(data: Any, threshold: Any, count: int) -> np.ndarray:
    name = threshold if isinstance(threshold, str) else "threshold"
    column = select(data if isinstance(threshold, str) else {name: threshold}, [name]).columns[name]
    values = numbers(column, name, "threshold")
    if len(values) not in (1, count) or (len(values) == 1 and np.isnan(values[0]) and not isinstance(threshold, str)):
        raise InputError(f"threshold must be a number, a column's name, or a number for each of the {count:,} rows.")
    return np.broadcast_to(values, count).copy()


def _middle_scores(law: Law, response: np.ndarray, bounds: tuple[float, float]) -> np.ndarray:
    """A response at a point mass takes the middle of it."""
    z = law.scores(response)
    if not isinstance(law, MeanLaw):
        below, upto = np.where(response <= bounds[0], -np.inf, law.scores(response, strict=True)), z.copy()
        upto[response >= bounds[1]] = np.inf
        tied = upto - below > _ROUNDING
        z[tied] = ndtri((ndtr(below[tied]) + ndtr(upto[tied])) / 2)
        z[response < bounds[0]], z[response > bounds[1]] = -np.inf, np.inf
    return np.clip(z, -FARTHEST, FARTHEST)


def _reach(fit: FitState) -> tuple[float, float]:
    """The scores of the outer quantiles: those shown, if they are several, and else those that the rows support."""
    if not isinstance(fit, QuantileState):
        reach = min(-ndtri(1 / (fit.origin.rows + 1)), _MEAN_REACH)
        return -reach, reach
    taus = fit.taus if len(fit.taus) > 1 or fit.process is None else fit.process.levels
    return ndtri(taus[0]), ndtri(taus[-1])


def _band_level(fit: FitState, level: float | None) -> float:
    """Left out, it is 0.95, or the most that the quantiles shown allow."""
    widest = round(1 - 2 * max(fit.taus[0], 1 - fit.taus[-1]), 12) if isinstance(fit, QuantileState) else 1.0
    if level is None:
        level = min(widest, _USUAL_LEVEL) if widest > 0 else _USUAL_LEVEL
    check_level(level)
    tail = (1 - level) / 2
    if isinstance(fit, QuantileState) and fit.process is None:
        if level > widest + _ROUNDING:
            lower = f", or ask for level={widest:g} or less" if widest > 0 else ""
            raise InputError(
                f"A band at level {level:g} needs the quantiles {tail:.10g} and {1 - tail:.10g}, but the fit has "
                f"{listing(fit.taus, 25)}. Fit with tau=[{tail:.10g}, 0.5, {1 - tail:.10g}]{lower}."
            )
    elif fit.family is None and tail * (fit.origin.rows + 1) < 1 - _ROUNDING:
        warn(
            f"{fit.origin.rows:,} rows cannot show where the outer {tail:.2g} of the errors lie, so this band assumes "
            f"{'exponential' if isinstance(fit, QuantileState) else 'normal'} tails beyond the largest residuals. "
            "Use a lower level, or more data."
        )
    if isinstance(fit, QuantileState) and fit.process is not None and fit.process.follow_up is not None:
        ends = np.clip([tail, 1 - tail], THINNEST_TAIL, 1 - THINNEST_TAIL)
        fit.at(ends.round(12))  # refuses quantiles that censoring hides, and warns of those that it hides in part
    return float(level)
