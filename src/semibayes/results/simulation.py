"""Draws at given rows: of the fitted quantiles or mean, and of new responses."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from semibayes.design.layout import NewRows
from semibayes.errors import InputError, warn
from semibayes.inference.population import error_variance
from semibayes.inference.scale import row_scales
from semibayes.results.family_laws import trials_in
from semibayes.results.forecasts import hidden_side, new_rows
from semibayes.results.laws import check_has_law, law_of
from semibayes.results.observed import selected, subset
from semibayes.results.prediction import predictions, unseen_variance
from semibayes.results.predictors import ErrorDraws, Predictor
from semibayes.results.scales import bounds_of, predictor_map, response_map
from semibayes.results.spread import spread_of
from semibayes.results.state import FitState, QuantileState
from semibayes.results.unseen import unseen_effects
from semibayes.settings import MOST_ITERATIONS, check_count

_MOST_NUMBERS = 2**30
_AT_ONCE = 2**19  # numbers
_MOST_ROWS = 16384
_LARGEST_MEAN = 1e14  # of a count


def predict_draws(fit: FitState, data: Any, draws: int | None, scale: str) -> np.ndarray:
    predictor_map(fit, scale)  # refuses a wrong scale before any work
    new, errors = new_rows(fit, data), ErrorDraws(fit, draws)
    series = len(fit.posterior.mean)
    out = _missing(series, errors.count, len(new.index))
    for _, positions, rows in _pieces(new, series * errors.count):
        drawn = _predictors(fit, rows)[:, None] + errors.at(Predictor.of(fit, rows))
        out[..., positions] = predictor_map(fit, scale, rows)(np.sort(drawn, axis=0) if series > 1 else drawn)
    return out if isinstance(fit, QuantileState) else out[0]


def simulate(fit: FitState, data: Any, draws: int, seed: int | None, scale: str) -> np.ndarray:
    """The rows of one draw share an error in the fitted centre, so that their sums and maxima vary as they should."""
    check_count("draws", draws, 1, MOST_ITERATIONS)
    if seed is not None:
        check_count("seed", seed, 0, 2**128)
    check_has_law(fit)
    rescale, table = response_map(fit, scale), selected(fit, data, outcomes=False, trials=True)
    new, rng = fit.spec.layout.replay(table), np.random.default_rng(seed)
    out = _missing(draws, len(new.index))
    if hidden := hidden_side(fit):
        warn(f"Censoring hides the quantiles beyond tau={hidden[1]:.2f}, so responses there are extrapolated.")
    errors = ErrorDraws(_centre(fit), draws, rng)
    effects, trials = unseen_effects(fit, table, new, draws, rng), trials_in(fit, table)
    for span, positions, rows in _pieces(new, draws):
        error = errors.at(Predictor.of(fit, rows))[0]
        if (family := fit.family) is None:
            drawn = law_of(fit, rows, blurred=False).quantiles(_normal_scores(fit, rows, effects[:, span], rng)) + error
        else:
            means = family.link.inverse(_predictors(fit, rows) + error + effects[:, span])
            if family.discrete and means.max() > _LARGEST_MEAN:
                raise InputError("Some rows' means are too large or too unsure to draw counts from. See predict().")
            drawn = family.draw(rng, means, trials[positions])
        out[:, positions] = rescale(np.clip(drawn, *bounds_of(fit)))
    return out


def _predictors(fit: FitState, rows: NewRows) -> np.ndarray:
    """(series, row), on the scale of any link."""
    return predictions(fit, rows, None, ordered=False)[0].T


def _normal_scores(fit: FitState, rows: NewRows, effects: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Each is standard normal, so each row keeps its law. Those of one unseen group go together as its effects do."""
    scores, between = rng.standard_normal(effects.shape), unseen_variance(fit.spec, fit.posterior, rows.values)
    if not between.any():
        return scores
    spread = spread_of(fit)
    within = row_scales(spread, fit.spec.layout.rows(rows.values, len(rows.index))) ** 2 * error_variance(spread)
    return (np.sqrt(within) * scores + effects) / np.sqrt(within + between)


def _centre(fit: FitState) -> FitState:
    """At the fitted level nearest to the median."""
    if not isinstance(fit, QuantileState):
        return fit
    levels = np.array(fit.taus if fit.process is None else fit.process.levels)
    return fit.at(float(levels[np.abs(levels - 0.5).argmin()]))


def _missing(*shape: int) -> np.ndarray:
    if (size := np.prod(shape, dtype=float)) > _MOST_NUMBERS:
        raise InputError(
            f"The answer would hold {size:,.0f} numbers; the limit is {_MOST_NUMBERS:,}. "
            "Lower draws, or pass the rows a part at a time."
        )
    return np.full(shape, np.nan)


def _pieces(new: NewRows, numbers: int) -> Iterator[tuple[slice, np.ndarray, NewRows]]:
    """The complete rows and their positions, in pieces of a bounded size when each row has so many `numbers`."""
    positions, step = np.flatnonzero(new.complete), min(max(_AT_ONCE // numbers, 1), _MOST_ROWS)
    for start in range(0, len(positions), step):
        span = slice(start, start + step)
        yield span, positions[span], subset(new, span)
