"""Draws at given rows: of the fitted quantiles or mean, and of new responses."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from semibayes.design.layout import NewRows
from semibayes.errors import InputError, warn
from semibayes.results.forecasts import hidden_side, new_rows
from semibayes.results.laws import check_has_law, law_of
from semibayes.results.observed import moments, subset
from semibayes.results.predictors import ErrorDraws, Predictor
from semibayes.results.scales import bounds_of, predictor_map, response_map
from semibayes.results.state import FitState, QuantileState
from semibayes.settings import MOST_ITERATIONS, check_count

_MOST_NUMBERS = 2**30
_AT_ONCE = 2**19  # numbers
_MOST_ROWS = 16384


def predict_draws(fit: FitState, data: Any, draws: int | None, scale: str) -> np.ndarray:
    to_scale, new, errors = predictor_map(fit, scale), new_rows(fit, data), ErrorDraws(fit)
    if draws is not None:
        check_count("draws", draws, 1, errors.count)
        errors = ErrorDraws(fit, draws)
    series = len(fit.posterior.mean)
    out = _missing(series, errors.count, len(new.index))
    for positions, rows in _pieces(new, series * errors.count):
        drawn = moments(fit, rows, ordered=False)[0, :, None] + errors.at(Predictor.of(fit, rows))
        out[..., positions] = to_scale(np.sort(drawn, axis=0) if series > 1 else drawn)
    return out if isinstance(fit, QuantileState) else out[0]


def simulate(fit: FitState, data: Any, draws: int, seed: int | None, scale: str) -> np.ndarray:
    """The rows of one draw share an error in the fitted centre, so that their sums and maxima vary as they should."""
    check_count("draws", draws, 1, MOST_ITERATIONS)
    if seed is not None:
        check_count("seed", seed, 0, 2**128)
    check_has_law(fit)
    rescale, new, rng = response_map(fit, scale), new_rows(fit, data), np.random.default_rng(seed)
    out = _missing(draws, len(new.index))
    if hidden := hidden_side(fit):
        warn(f"Censoring hides the quantiles beyond tau={hidden[1]:.2f}, so responses there are extrapolated.")
    errors = ErrorDraws(_centre(fit), draws, rng)
    for positions, rows in _pieces(new, draws):
        drawn = law_of(fit, rows, blurred=False).quantiles(rng.standard_normal((draws, len(positions))))
        out[:, positions] = rescale(np.clip(drawn + errors.at(Predictor.of(fit, rows))[0], *bounds_of(fit)))
    return out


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


def _pieces(new: NewRows, numbers: int) -> Iterator[tuple[np.ndarray, NewRows]]:
    """The complete rows and their positions, in pieces of a bounded size when each row has so many `numbers`."""
    positions, step = np.flatnonzero(new.complete), min(max(_AT_ONCE // numbers, 1), _MOST_ROWS)
    for start in range(0, len(positions), step):
        yield positions[start : start + step], subset(new, slice(start, start + step))
