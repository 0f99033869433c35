"""Fit every model to each fold's training rows, and score it on the others."""

import warnings
from typing import Any

import numpy as np
import pandas as pd

from semibayes.api.fits import Fit, QuantileFit
from semibayes.api.mean import fit_mean
from semibayes.api.quantile import fit_quantile
from semibayes.comparison.folds import Fold, Plan
from semibayes.comparison.tables import Losses
from semibayes.design import Sample
from semibayes.errors import FitWarning, InputError
from semibayes.results.prediction import inverse_of
from semibayes.tables import Factor
from semibayes.terms.values import evaluate


def cross_validate(
    calls: dict[str, dict[str, Any]], frame: pd.DataFrame, sample: Sample, plan: Plan, original: bool
) -> tuple[Losses, list[str]]:
    """Also the doubts to pass on. `sample` is the first model's; `original` undoes the responses' transforms."""
    scored, parts, doubts = [], [], dict[str, list[str]]()
    for fold in plan.folds:
        fits = [_fit(name, call, frame, fold) for name, call in calls.items()]
        for name, fit in zip(calls, fits, strict=True):  # every fold would say much the same
            doubts[name] = doubts.get(name) or [f"{name!r}: {doubt}" for doubt in fit.doubts]
        rows = fold.tested[np.logical_and.reduce([_known(fit, frame.iloc[fold.tested]) for fit in fits])]
        response = sample.response[rows]
        if original:
            response = inverse_of(fits[0].spec.layout.formula.response)(response)
        scored.append(rows)
        parts.append([_losses(fit, frame.iloc[rows], response, original) for fit in fits])
    rows = np.concatenate(scored)
    unscored = _unscored(sum(len(fold.tested) for fold in plan.folds), len(rows))
    weights = np.ones(len(rows)) if sample.weights is None else sample.weights[rows]
    losses = Losses(tuple(calls), fits[0].taus, np.concatenate(parts, axis=2), weights, plan.batches[rows])
    return losses, unscored + [doubt for some in doubts.values() for doubt in some]


def _fit(name: str, arguments: dict[str, Any], frame: pd.DataFrame, fold: Fold) -> Fit:
    if arguments.get("posterior") == "ald":  # it takes no clusters, though its folds keep them together
        arguments = arguments | {"cluster": None}
    try:
        with warnings.catch_warnings(action="ignore", category=FitWarning):  # the fit keeps its doubts
            return (fit_quantile if "tau" in arguments else fit_mean)(data=frame.iloc[fold.training], **arguments)
    except InputError as error:
        raise InputError(
            f"{name!r} cannot be fitted to the {len(fold.training):,} training rows of a fold. {error}"
        ) from None


def _known(fit: Fit, rows: pd.DataFrame) -> np.ndarray:
    """Which rows have only levels that the fit saw. A random intercept predicts new groups, and so knows them all."""
    layout, known = fit.spec.layout, np.ones(len(rows), bool)
    table = layout.select(rows)
    for variable in layout.formula.predictors:
        if variable.label in layout.closed_factors:
            column = evaluate(variable, table)
            assert isinstance(column, Factor)
            known &= np.isin(column.levels, layout.levels[variable.label])[column.codes]
    return known


def _losses(fit: Fit, rows: pd.DataFrame, response: np.ndarray, original: bool) -> np.ndarray:
    """(tau, row)"""
    with warnings.catch_warnings(action="ignore", category=FitWarning):  # each fold's outermost rows are extrapolated
        predicted = fit.predict(rows, scale="original" if original else "formula")["estimate"].to_numpy()
    residuals = response - predicted.reshape(len(rows), len(fit.posterior.mean)).T
    return residuals * (np.array(fit.taus)[:, None] - (residuals < 0)) if isinstance(fit, QuantileFit) else residuals**2


def _unscored(tested: int, scored: int) -> list[str]:
    cause = f"{tested - scored:,} of the {tested:,} held-out rows have a level that their fold's training rows lack"
    if scored < max(tested / 2, 2):
        raise InputError(f"{cause}, so they cannot be predicted. Write that factor as a random intercept, (1 | g).")
    return [f"{cause}. They are left out of every model's loss."] if scored < tested else []
