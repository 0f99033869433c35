"""Comparing models on the same rows by their loss out of sample."""

import warnings
from collections.abc import Iterable, Mapping, Sequence
from inspect import signature
from typing import Any

import numpy as np
import pandas as pd

from semibayes.comparison.folds import Fold, fold_plan
from semibayes.comparison.tables import Comparison, Losses
from semibayes.design import training_sample
from semibayes.design.variables import evaluate
from semibayes.errors import FitWarning, InputError, listing, suggestion, warn
from semibayes.fitting.mean import fit_mean
from semibayes.fitting.quantile import fit_quantile
from semibayes.formula import Call, Formula, parse
from semibayes.results.fit import Fit
from semibayes.results.prediction import inverse_of
from semibayes.settings import check_count
from semibayes.tables import Factor, as_frame

__all__ = ["Comparison", "compare"]

Model = str | Mapping[str, Any]
_SHARED = ("data", "tau", "weights", "cluster")
_MOST_FOLDS = 1000


def compare(
    models: Sequence[Model] | Mapping[str, Model],
    data: Any,
    tau: float | Iterable[float] | None = None,
    *,
    folds: int = 5,
    weights: str | None = None,
    cluster: str | None = None,
    time: str | None = None,
    seed: int = 0,
    **options: Any,
) -> Comparison:
    """Cross-validate models: by pinball loss at `tau`, or else as mean models, by squared loss.

    models: a list, or a dict by name. Each is a formula, or a dict of its fit's arguments with a "formula".
    cluster: a column whose groups of rows stay in one fold.
    time: a column to run forward along, so that each fold is predicted from earlier rows only.
    options: arguments for every fit. Quantile fits use method="fast" unless told otherwise.
    """
    check_count("folds", folds, 2 if time is None else 1, _MOST_FOLDS)
    check_count("seed", seed, 0, 2**128)
    tau = tuple(tau) if isinstance(tau, Iterable) and not isinstance(tau, str | np.ndarray) else tau
    defaults = {} if tau is None else {"method": "fast", "seed": seed}
    calls = {name: _arguments(name, model, defaults | options, tau is None) for name, model in _named(models).items()}
    formulas = [parse(call["formula"]) for call in calls.values()]
    whole = as_frame(data)
    frame = whole.iloc[_common_rows(formulas, whole, weights, cluster)]
    sample = training_sample(formulas[0], frame, weights, cluster)
    original = _needs_original_scale(formulas, tau is None)
    response = inverse_of(formulas[0].response)(sample.response) if original else sample.response
    plan = fold_plan(frame, sample.clusters, time, folds, seed)
    shared = {"weights": weights, "cluster": cluster} | ({} if tau is None else {"tau": tau})
    parts, notes = [], list[str]()
    for fold in plan.folds:
        fits = {name: _fit(name, shared | call, frame, fold) for name, call in calls.items()}
        notes += [f"{name!r}: {doubt}" for name, fit in fits.items() for doubt in fit.doubts]
        rows = fold.tested[np.logical_and.reduce([_known(fit, frame.iloc[fold.tested]) for fit in fits.values()])]
        parts.append(
            (rows, np.array([_losses(fit, frame.iloc[rows], response[rows], original) for fit in fits.values()]))
        )
    scored = np.concatenate([rows for rows, _ in parts])
    doubts = [*_unscored(sum(len(fold.tested) for fold in plan.folds), len(scored)), *dict.fromkeys(notes)]
    for doubt in doubts:
        warn(doubt)
    losses = Losses(
        tuple(calls),
        next(iter(fits.values())).taus,
        np.concatenate([values for _, values in parts], axis=2),
        np.ones(len(scored)) if sample.weights is None else sample.weights[scored],
        plan.batches[scored],
    )
    target = str(formulas[0].response.label) if not original else f"{_inner(formulas[0])}, on its original scale"
    rows_fact = f"{len(scored):,} scored" + (
        f", {len(whole) - len(frame):,} left out of every model" * (len(whole) > len(frame))
    )
    facts = (("Response", target), ("Rows", rows_fact), ("Folds", plan.description))
    return Comparison.of(losses, pd.Series(plan.numbers, frame.index, name="fold"), facts, doubts)


def _named(models: Any) -> dict[str, Any]:
    if isinstance(models, Mapping) and "formula" not in models:
        named = {str(name): model for name, model in models.items()}
    elif isinstance(models, list | tuple):
        named = {
            model if isinstance(model, str) else f"model {number}": model for number, model in enumerate(models, 1)
        }
    else:
        raise InputError("models must be a list of formulas, or a dict of them by name.")
    if not named or len(named) < len(models):
        raise InputError("models holds the same model twice." if named else "models is empty.")
    return named


def _arguments(name: str, model: Any, options: dict[str, Any], mean: bool) -> dict[str, Any]:
    call = {"formula": model} if isinstance(model, str) else model
    if not isinstance(call, Mapping) or "formula" not in call:
        hint = " Each fold needs a new fit, so pass fit.formula and its settings." if isinstance(model, Fit) else ""
        raise InputError(f'{name!r} must be a formula, or a dict of arguments with a "formula".{hint}')
    function = fit_mean if mean else fit_quantile
    known = [argument for argument in signature(function).parameters if argument not in _SHARED]
    for argument in (*options, *call):
        if argument in _SHARED:
            raise InputError(f"{argument} must be the same for every model: give it to compare, not to {name!r}.")
        if argument not in known:
            hint = (
                "Give tau to compare quantile models."
                if argument in signature(fit_quantile).parameters
                else suggestion(argument, known)
            )
            raise InputError(f"{function.__name__} has no argument {argument!r}. {hint}")
    return options | dict(call)


def _common_rows(formulas: list[Formula], frame: pd.DataFrame, weights: str | None, cluster: str | None) -> np.ndarray:
    uses = np.zeros(len(frame), int)
    for formula in formulas:
        if formula.event is not None:
            raise InputError("A censored time has no pinball loss, so Surv() models cannot be compared. Use check().")
        positions = training_sample(formula, frame, weights, cluster).positions
        uses[slice(None) if positions is None else positions] += 1
    if uses.max() < len(formulas):
        raise InputError("No row is complete in the columns of every model.")
    return np.flatnonzero(uses == len(formulas))


def _inner(formula: Formula) -> Any:
    expression = formula.response.expression
    return expression.arguments[0] if isinstance(expression, Call) and len(expression.arguments) == 1 else expression


def _needs_original_scale(formulas: list[Formula], mean: bool) -> bool:
    """Quantile models of y and of log(y) predict the same thing. No other differing responses do."""
    if len({formula.response.expression for formula in formulas}) == 1:
        return False
    labels = listing(list(dict.fromkeys(formula.response.label for formula in formulas)))
    if len(set(map(_inner, formulas))) > 1:
        raise InputError(f"The models must have the same response, but they have {labels}.")
    if mean:
        raise InputError(
            f"The means of {labels} are different things. Compare medians, with tau=0.5, or use one response."
        )
    for formula in formulas:
        inverse_of(formula.response)
    return True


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
        if any(variable.label in block.factors for block in layout.linear):
            column = evaluate(variable, table)
            assert isinstance(column, Factor)
            known &= np.isin(column.levels, layout.levels[variable.label])[column.codes]
    return known


def _losses(fit: Fit, rows: pd.DataFrame, response: np.ndarray, original: bool) -> np.ndarray:
    """(tau, row)"""
    with warnings.catch_warnings(action="ignore", category=FitWarning):  # each fold's outermost rows are extrapolated
        predicted = fit.predict(rows, scale="original" if original else "formula")["estimate"].to_numpy()
    residuals = response - predicted.reshape(len(rows), len(fit.posterior.mean)).T
    return residuals**2 if fit.taus is None else residuals * (np.array(fit.taus)[:, None] - (residuals < 0))


def _unscored(tested: int, scored: int) -> list[str]:
    cause = f"{tested - scored:,} of the {tested:,} held-out rows have a level that their fold's training rows lack"
    if scored < max(tested / 2, 2):
        raise InputError(f"{cause}, so they cannot be predicted. Write that factor as a random intercept, (1 | g).")
    return [f"{cause}. They are left out of every model's loss."] if scored < tested else []
