"""Comparing models on the same rows by their loss out of sample."""

from collections.abc import Iterable, Mapping, Sequence
from inspect import signature
from typing import Any

import numpy as np
import pandas as pd

from semibayes.api.fits import Fit
from semibayes.api.mean import fit_mean
from semibayes.api.quantile import fit_quantile
from semibayes.comparison.folds import fold_plan
from semibayes.comparison.scoring import cross_validate
from semibayes.comparison.tables import Comparison
from semibayes.design.sample import read_formula, training_sample
from semibayes.errors import InputError, listing, suggestion, warn
from semibayes.formula import Call
from semibayes.results.outcomes import coded, two_labels
from semibayes.results.prediction import inverse_of
from semibayes.settings import check_choice, check_count
from semibayes.tables import as_frame
from semibayes.terms import Formula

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
    loss: str | None = None,
    **options: Any,
) -> Comparison:
    """Cross-validate models: by pinball loss at `tau`, or else as mean models, by squared loss or deviance; or by CRPS.

    Parameters
    ----------
    models : list or dict
        Each is a formula, or a dict of its fit's arguments with a "formula". The keys of a dict name them.
    data : table
        A pandas, polars or Arrow table, or a dict of columns.
    tau : float or sequence of float, optional
        The quantiles to score.
    folds : int, default 5
    weights : str, optional
        The column of sampling weights.
    cluster : str, optional
        A column whose groups of rows stay in one fold.
    time : str, optional
        A column to run forward along, so that each fold is predicted from earlier rows only.
    seed : int, default 0
        Decides the folds.
    loss : {"pinball", "squared", "deviance", "crps"}, optional
        "crps" scores each model's whole predictive distribution. Left out, it is "pinball" with `tau`, "deviance" for
        models of one family, "crps" for models of several, and else "squared".
    **options
        Arguments for every fit. Quantile fits use ``method="fast"`` unless told otherwise.

    Returns
    -------
    Comparison
        The ranking, and every model's held-out `predictions`.
    """
    check_count("folds", folds, 2 if time is None else 1, _MOST_FOLDS)
    check_count("seed", seed, 0, 2**128)
    tau = tuple(tau) if isinstance(tau, Iterable) and not isinstance(tau, str | np.ndarray) else tau
    defaults = {} if tau is None else {"method": "fast", "seed": seed}
    calls = {name: _arguments(name, model, defaults | options, tau is None) for name, model in _named(models).items()}
    loss, whole = _loss(loss, tau is None, list(calls.values())), as_frame(data)
    trials = [call.get("trials") for call in calls.values()]
    formulas = [read_formula(call["formula"], whole, weights, cluster, time, *trials) for call in calls.values()]
    for call, formula in zip(calls.values(), formulas, strict=True):
        call["formula"] = formula.text
    for call, formula in zip(calls.values(), formulas, strict=True):
        if call.get("family") == "binomial" and call.get("trials") is None:
            whole = coded(formula, whole, two_labels(formula, whole, None))
    frame = whole.iloc[_common_rows(formulas, whole, weights, cluster)]
    sample = training_sample(formulas[0], frame, weights, cluster)
    plan = fold_plan(frame, sample.clusters, time, folds, seed)
    shared = {"weights": weights, "cluster": cluster} | ({} if tau is None else {"tau": tau})
    original = _needs_original_scale(formulas, tau is None and loss != "crps")
    losses, predictions, doubts = cross_validate(
        {name: shared | call for name, call in calls.items()}, frame, sample, plan, original, loss
    )
    for doubt in doubts:
        warn(doubt)
    response = f"{_inner(formulas[0])}, on its original scale" if original else formulas[0].response.label
    left_out = f", {len(whole) - len(frame):,} left out of every model" if len(whole) > len(frame) else ""
    facts = (("Response", response), ("Rows", f"{len(losses.weights):,} scored{left_out}"), ("Folds", plan.description))
    return Comparison.of(losses, predictions, pd.Series(plan.numbers, frame.index, name="fold"), facts, doubts)


def _loss(loss: str | None, mean: bool, calls: list[dict[str, Any]]) -> str:
    families = list(dict.fromkeys(str(call.get("family") or "gaussian") for call in calls))
    if loss is None:
        if not mean or families == ["gaussian"]:
            return "squared" if mean else "pinball"
        return "deviance" if len(families) == 1 else "crps"
    check_choice("loss", loss, ("pinball", "squared", "deviance", "crps"))
    if loss != "crps" and (loss == "pinball") == mean:
        raise InputError(f'loss="{loss}" is for {"quantiles: give" if mean else "means: leave out"} tau.')
    if loss == "deviance" and len(families) > 1:
        raise InputError(f'The deviances of {listing(families)} are different things. Use loss="crps" or "squared".')
    return "squared" if loss == "deviance" and families == ["gaussian"] else loss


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
            f"The means of {labels} are different things. Compare medians, with tau=0.5, or use one response, "
            'or loss="crps".'
        )
    for formula in formulas:
        inverse_of(formula.response)
    return True
