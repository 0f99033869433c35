"""The gap between two groups' quantiles, split into what their covariates explain and what they do not."""

import warnings
from typing import Any

import numpy as np
import pandas as pd

from semibayes.api.quantile import fit_quantile
from semibayes.design.sample import Sample, read_formula, training_sample
from semibayes.errors import FitWarning, InputError, listing, suggestion, warn
from semibayes.formula import columns_of
from semibayes.inference.robust import quantiles
from semibayes.results.estimates import Estimates, critical_value
from semibayes.results.given import Given
from semibayes.results.marginal import Marginal, marginal
from semibayes.results.scales import derivative, predictor_map
from semibayes.results.state import QuantileState
from semibayes.settings import Taus, check_choice, check_level, checked_taus
from semibayes.tables import Factor, as_frame, select
from semibayes.tables.labels import label_of
from semibayes.terms import RandomBlock

_FEW_HIDDEN = 0.05
# From the quantiles of the reference group, the counterfactual and the other group.
_PARTS = {"total": (-1, 0, 1), "composition": (-1, 1, 0), "structure": (0, -1, 1)}


def decompose(
    formula: str,
    data: Any,
    group: str,
    tau: Taus = 0.5,
    level: float = 0.95,
    *,
    reference: Any = None,
    scale: str = "formula",
    weights: str | None = None,
    cluster: str | None = None,
    **options: Any,
) -> pd.DataFrame:
    """Split the gap between two groups' own quantiles, the second's less the first's, into two parts.

    The counterfactual is the other group's rows under the reference group's coefficients. From the reference group to
    it is the "composition", and the rest of the gap between the sample quantiles is the "structure".

    Parameters
    ----------
    formula : str
        It is fitted to each group apart, and so leaves out `group`.
    data : table
        A pandas, polars or Arrow table, or a dict of columns.
    group : str
        A column with two values.
    tau : float or sequence of float, default 0.5
        The quantiles of the response over all of a group's rows.
    level : float, default 0.95
        The probability that each interval holds.
    reference : object, optional
        The group whose coefficients price the difference in covariates. Left out, the first.
    scale : {"formula", "original"}, default "formula"
        "original" undoes a log or a square root on the formula's left side.
    weights : str, optional
        The column of sampling weights.
    cluster : str, optional
        A column whose groups of rows may be dependent.
    **options
        Arguments for both calls of `fit_quantile`.

    Returns
    -------
    pandas.DataFrame
        `contrast`, `part` ("total", "composition" and "structure"), `tau`, `estimate`, `sd`, `lower` and `upper`.
    """
    taus, frame = np.array(checked_taus(tau)), as_frame(data)
    check_level(level)
    check_choice("scale", scale, ("formula", "original"))
    if options.get("posterior") == "ald":
        raise InputError('A decomposition needs every quantile, which posterior="ald" does not give. Leave it out.')
    if "family" in options or "trials" in options:
        raise InputError("A decomposition is of quantiles, which are fitted with no family. Leave it out.")
    if not isinstance(group, str):
        raise InputError(f"group must be the name of a column, not a {type(group).__name__}.")
    parsed = read_formula(formula, frame, group, weights, cluster)
    if any(group in columns_of(variable.expression) for variable in parsed.predictors):
        raise InputError(f"Each group gets a fit of its own, so the formula must leave out {group!r}.")
    positions = training_sample(parsed, frame, weights, cluster).positions
    rows = _groups(frame if positions is None else frame.iloc[positions], group)
    first, second = rows
    if reference is not None and label_of(reference) not in rows:
        raise InputError(f"{group!r} has no level {reference!r}. {suggestion(reference, rows)}")
    order = [first, second] if reference is None or label_of(reference) == first else [second, first]
    fits = [_fit(name, parsed.text, rows[name], weights=weights, cluster=cluster, **options) for name in order]
    try:
        crossed = Given.of(fits[0], rows[order[1]])
    except InputError as error:
        raise InputError(f"The fit to {order[0]!r} cannot predict the rows of {order[1]!r}. {error}") from None
    own = [Given.of(fit, None) for fit in fits]
    found = [marginal(*pair, taus) for pair in ((fits[0], own[0]), (fits[0], crossed), (fits[1], own[1]))]
    for hidden, quantile in zip(np.max([some.hidden for some in found], axis=0), taus, strict=True):
        if hidden > _FEW_HIDDEN:
            warn(f"Censoring hides the level of tau={quantile:g} for {hidden:.0%} of the rows: it is extrapolated.")
    estimate, variance = _parts(fits, found, taus, scale)
    critical = max(critical_value(fit.posterior, level) for fit in fits)
    labels = {"contrast": np.full(len(_PARTS), f"{second} - {first}", object), "part": np.array(list(_PARTS), object)}
    sign = 1 if order[0] == first else -1
    return Estimates.symmetric(sign * estimate, variance, critical).table({"tau": taus}, labels)


def _groups(frame: pd.DataFrame, group: str) -> dict[str, pd.DataFrame]:
    column = select(frame, [group], [group]).columns[group]
    assert isinstance(column, Factor)
    codes = np.unique(column.codes[column.codes >= 0])
    if len(codes) != 2:
        raise InputError(
            f"A decomposition needs two groups, but in the complete rows {group!r} has {len(codes):,}: "
            f"{listing([column.levels[code] for code in codes], 5)}."
        )
    return {column.levels[code]: frame[column.codes == code] for code in codes}


def _fit(name: str, formula: str, rows: pd.DataFrame, **options: Any) -> QuantileState:
    try:
        with warnings.catch_warnings(action="ignore", category=FitWarning):  # the fit keeps its doubts
            fit = fit_quantile(formula, rows, **options).state
    except InputError as error:
        raise InputError(f"The {len(rows):,} rows of {name!r} cannot be fitted. {error}") from None
    if random := fit.spec.layout.of(RandomBlock):
        raise InputError(f"A decomposition is of populations. Replace {random[0].name} by cluster={random[0].group!r}.")
    for doubt in fit.doubts:
        warn(f"{name!r}: {doubt}")
    return fit


def _parts(fits: list[QuantileState], found: list[Marginal], taus: np.ndarray, scale: str) -> np.ndarray:
    """(2, tau, part): the estimates and their variances. `found` are the three quantiles of `_PARTS`."""
    signs, to_scale = np.array(list(_PARTS.values()), float), [predictor_map(fit, scale) for fit in (fits[0], *fits)]
    size = float(np.sqrt(fits[0].posterior.covariance[0, 0, 0]))
    values = np.array([own(some.values) for own, some in zip(to_scale, found, strict=True)])
    slopes = np.array([derivative(own, some.values, size) for own, some in zip(to_scale, found, strict=True)])
    factors, estimate = signs[:, :, None] * slopes, (signs @ values).T
    variance, of_gap = np.zeros_like(estimate), signs[:, 2]  # the total and the structure
    for fit, own, sign, priced, sampled in zip(fits, (0, 2), (-1, 1), ((0, 1), (2,)), ((0,), (1, 2)), strict=True):
        sample = fit.rows()
        for part, factor in enumerate(factors):
            gradients = np.sum([factor[j, :, None] * found[j].gradients for j in priced], axis=0)
            influences = np.sum([factor[j, :, None] * found[j].influences for j in sampled], axis=0)
            variance[:, part] += _fit_variance(fit, gradients) + _sampling_variance(sample, influences)
        if not fit.origin.censored:  # the gap itself need not rest on the formula
            seen, extra = _observed(fit, found[own], taus)
            estimate += np.outer(sign * (to_scale[own](seen) - values[own]), of_gap)
            variance += np.outer(extra * slopes[own] ** 2, of_gap)
    return np.array([estimate, variance])


def _observed(fit: QuantileState, modelled: Marginal, taus: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A group's sample quantiles, and their variance beyond the model's. As in Hausman's test, that part is apart."""
    sample = fit.rows()
    seen = quantiles(sample.response, taus, sample.weights)
    shares = (1 if sample.weights is None else sample.weights) / len(sample)
    below = sample.response <= seen[:, None]
    influences = (below - (below * shares).sum(axis=1, keepdims=True)) * shares / modelled.densities[:, None]
    of_model = _fit_variance(fit, modelled.gradients) + _sampling_variance(sample, modelled.influences)
    return seen, np.maximum(_sampling_variance(sample, influences) - of_model, 0)


def _fit_variance(fit: QuantileState, gradients: np.ndarray) -> np.ndarray:
    assert fit.process is not None
    return (fit.process.covariance.times(gradients) * gradients).sum(axis=1)


def _sampling_variance(sample: Sample, influences: np.ndarray) -> np.ndarray:
    if sample.clusters is not None:
        influences = np.array([np.bincount(sample.clusters, row) for row in influences])
    return np.square(influences).sum(axis=1)
