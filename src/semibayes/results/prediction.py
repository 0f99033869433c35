"""The fitted quantiles or mean at new rows, a bounded number of rows at a time."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from semibayes.design import Spec
from semibayes.design.layout import NewRows
from semibayes.errors import InputError
from semibayes.formula import Call, Variable
from semibayes.inference.posterior import Posterior, Spread
from semibayes.inference.process import QuantileProcess
from semibayes.inference.rearrangement import in_order
from semibayes.inference.scale import row_scales
from semibayes.linalg.groups import Groups
from semibayes.linalg.rows import RowMatrix
from semibayes.results.estimates import COLUMNS, Estimates, critical_value, interval_of_draws, undetermined
from semibayes.results.state import FitState, QuantileState
from semibayes.settings import check_choice
from semibayes.terms import RandomBlock, Values

SCALES = ("formula", "original", "response", "link")
_CHUNK = 16384
_NUDGE = 1e-4
_INVERSES: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "log": np.exp,
    "log2": np.exp2,
    "log10": lambda values: 10**values,
    "log1p": np.expm1,
    "sqrt": lambda values: np.maximum(values, 0) ** 2,
}


def predict(fit: FitState, data: Any, level: float, scale: str) -> pd.DataFrame:
    check_choice("scale", scale, SCALES)
    layout, response = fit.spec.layout, fit.spec.layout.formula.response
    if scale == "original" and not isinstance(fit, QuantileState) and not isinstance(response.expression, str):
        raise InputError("A mean does not carry over to the original scale, as a quantile does. Use fit_quantile.")
    new = layout.replay(layout.select(data))
    values, series = predictions(fit, new, level), len(fit.posterior.mean)
    if fit.family is not None and scale != "link":
        values = on_response_scale(fit, new, values)
    elif scale == "original":
        inverse = inverse_of(response)
        values[1] = (inverse(values[0] + values[1]) - inverse(values[0] - values[1])) / 2
        values[[0, 2, 3]] = inverse(values[[0, 2, 3]])
    columns = {name: np.tile(key, len(new.index)) for name, key in fit.keys.items()}
    columns |= dict(zip(COLUMNS, values.reshape(4, -1), strict=True))
    return pd.DataFrame(columns, new.index if series == 1 else new.index.repeat(series), copy=False)


def on_response_scale(fit: FitState, new: NewRows, linear: np.ndarray) -> np.ndarray:
    """From a family's `predictions`. A row of a new group gets the mean over all groups."""
    assert fit.family is not None
    link, out = fit.family.link, fit.family.link.inverse(linear)
    out[1] = linear[1] * link.derivative(linear[0])
    between = unseen_variance(fit.spec, fit.posterior, new.values)
    if (between > 0).any():
        unseen = np.flatnonzero(new.complete)[between > 0]
        linear, between = linear[:, unseen, 0], between[between > 0]
        out[:, unseen, 0] = link.average(linear, between)
        slopes = np.diff(link.average(linear[0] + np.array([[-_NUDGE], [_NUDGE]]), between), axis=0)[0] / (2 * _NUDGE)
        out[1, unseen, 0] = linear[1] * slopes
    return out


def predictions(fit: FitState, new: NewRows, level: float | None, ordered: bool = True) -> np.ndarray:
    """(COLUMNS, input row, series), missing at incomplete rows. `ordered` sorts the quantiles so that none cross.

    With no `level`, only the estimates and SDs are meant, which saves the cost of intervals from draws.
    With a family they are on the link's scale.
    """
    spec, posterior = fit.spec, fit.posterior
    critical = 0.0 if level is None else critical_value(posterior, level)
    out = np.full((4, len(new.index), len(posterior.mean)), np.nan)
    positions = np.flatnonzero(new.complete)
    for start in range(0, len(positions), _CHUNK):
        span = slice(start, start + _CHUNK)
        values = {label: column[span] for label, column in new.values.items()}
        rows = spec.layout.rows(values, len(positions[span]))
        mean, variance = _moments(posterior, rows, groups := spec.layout.groups(values))
        shift = new.offset[span] if isinstance(new.offset, np.ndarray) else new.offset
        if isinstance(fit, QuantileState) and fit.process is not None and ordered:
            estimates = rearranged(fit, fit.process, rows, groups, values) + shift
            part = Estimates.symmetric(estimates, variance, critical).values
            part[[0, 2, 3]] = np.clip(part[[0, 2, 3]], *fit.process.bounds)
            if level is not None and posterior.blind is not None and (seen := fit.process.follow_up):
                hidden = undetermined(np.array([rows.times_columns(some.T).T for some in posterior.blind]), part[1])
                part[1, hidden], part[3 if seen.side > 0 else 2, hidden] = np.inf, seen.side * np.inf
        else:
            part = Estimates.symmetric(mean, variance, critical).values
            if level is not None and posterior.exact_draws and posterior.draws is not None:
                dense = rows.dense()
                for index, draws in enumerate(posterior.draws.coefficients):
                    part[2:, index] = interval_of_draws(dense, draws.reshape(-1, rows.width), level)
            if isinstance(fit, QuantileState) and posterior.groups is not None:
                shift = shift + _population_shift(spec, posterior, fit.taus, rows, values)
            part[[0, 2, 3]] += shift
            if ordered and part.shape[1] > 1:  # separate fits can only be sorted, each column apart
                part[1] = np.take_along_axis(part[1], part[0].argsort(axis=0), axis=0)
                part[[0, 2, 3]] = np.sort(part[[0, 2, 3]], axis=1)
        out[:, positions[span]] = part.transpose(0, 2, 1)
    return out


def rearranged(
    fit: QuantileState, process: QuantileProcess, rows: RowMatrix, groups: Groups, values: Values
) -> np.ndarray:
    """(tau, row). Each row's quantiles are put in order over the whole grid, whichever of them are asked for."""
    quantiles, effects = rows.times_columns(process.level_means.T), 0.0
    if fit.posterior.groups is not None:
        middle = replace(fit.posterior, delta2=np.median(process.delta2, axis=2))
        quantiles = quantiles + _population_shift(fit.spec, middle, tuple(process.levels), rows, values).T
        effects = groups.times(fit.posterior.groups.mean[0])
    return process.weights(fit.taus) @ in_order(quantiles, process.levels).T + effects


def inverse_of(response: Variable) -> Callable[[np.ndarray], np.ndarray]:
    """What undoes the left side's transform. Quantiles carry over exactly, as the transform is increasing."""
    expression = response.expression
    if isinstance(expression, str):
        return lambda values: values
    if (
        not isinstance(expression, Call)
        or expression.function not in _INVERSES
        or not isinstance(expression.arguments[0], str)
    ):
        raise InputError(
            f"The original scale needs a response that is {', '.join(_INVERSES)} of one column, not {response.label!r}."
        )
    return _INVERSES[expression.function]


def row_stretches(spec: Spec, spread: Spread, rows: RowMatrix, values: Values) -> np.ndarray:
    """How much wider a new group's rows lie than a shift of each group would have them. It is 1 for a known group."""
    if spread.log_stretch is None:
        return np.ones(len(rows))
    new = next(block.codes(values) < 0 for block in spec.layout.of(RandomBlock) if block.eliminated)
    return np.exp(new * np.clip(rows.times(spread.log_stretch), *spread.stretch_limits))


def unseen_variance(spec: Spec, posterior: Posterior, values: Values) -> np.ndarray:
    """For each row, the variance between groups, summed over the random terms that never saw its group."""
    variances = dict(zip(spec.penalty_names, np.median(posterior.delta2, axis=0), strict=True))
    parts = [
        variances[name] * column**2 * (block.codes(values) < 0)
        for block in spec.layout.of(RandomBlock)
        for name, column in zip(block.penalty_names, block.columns(values), strict=True)
    ]
    return np.sum(parts, axis=0)


def mixed_quantiles(spread: Spread, probabilities: np.ndarray, scales: np.ndarray, between: np.ndarray) -> np.ndarray:
    """(probability, row): quantiles of `scales` times the common error plus a group effect with SD `between`."""
    assert spread.group_shape is not None
    evenly = (np.arange(200) + 0.5) / 200
    errors, groups = (np.interp(evenly, spread.levels, law) for law in (spread.errors, spread.group_shape))
    shares = between / (between + scales)
    grid = np.linspace(shares.min(), shares.max(), 17 if np.ptp(shares) else 1)
    table = np.array([np.quantile(np.add.outer((1 - share) * errors, share * groups), probabilities) for share in grid])
    return np.array([np.interp(shares, grid, column) for column in table.T]) * (between + scales)


def _moments(posterior: Posterior, rows: RowMatrix, groups: Groups) -> tuple[np.ndarray, np.ndarray]:
    mean = np.array([rows.times(coefficients) for coefficients in posterior.mean])
    variance = np.array([rows.row_variances(covariance) for covariance in posterior.covariance])
    if (effects := posterior.groups) is not None:
        mean += [groups.times(own) for own in effects.mean]
        variance += [groups.row_variances(own) for own in effects.blocks]
        present, chosen = groups.compact()
        variance += [2 * present.row_covariances(rows, effects.cross(index, chosen)) for index in range(len(mean))]
    return mean, variance


def _population_shift(
    spec: Spec, posterior: Posterior, taus: tuple[float, ...], rows: RowMatrix, values: Values
) -> np.ndarray:
    """From the quantile within a typical group to the quantile over all groups, at rows whose group is new."""
    between = np.sqrt(unseen_variance(spec, posterior, values))
    shift, unseen = np.zeros((len(taus), len(rows))), between > 0
    if unseen.any():
        spread = posterior.spread
        assert spread is not None
        scales = row_scales(spread, rows)[unseen]
        within = np.interp(taus, spread.levels, spread.errors)[:, None] * scales
        mixed = mixed_quantiles(spread, np.array(taus), scales, between[unseen])
        shift[:, unseen] = mixed * row_stretches(spec, spread, rows, values)[unseen] - within
    return shift
