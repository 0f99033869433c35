"""How well a fit predicts rows whose response is known."""

from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtr, ndtri

from semibayes.design.sample import events_of, response_of
from semibayes.errors import InputError
from semibayes.families.mixture import Mixture
from semibayes.results.family_laws import blurred, family_law, predictive_law, response_in, trials_in
from semibayes.results.given import Given, mean_and_se
from semibayes.results.laws import Law, has_law, law_of, laws
from semibayes.results.observed import moments, pieces, selected
from semibayes.results.scales import Map, bounds_of, response_map
from semibayes.results.state import FitState, QuantileState
from semibayes.settings import checked_taus

_PIECE = 8192
_NODES = np.linspace(-3.6, 3.6, 25)[:, None]  # normal scores
_MASSES = np.exp(-(_NODES[:, 0] ** 2) / 2) / np.exp(-(_NODES**2) / 2).sum()


def score(fit: FitState, data: Any, scale: str, tau: Any) -> pd.DataFrame:
    rescale, given, formula = response_map(fit, scale), Given.of(fit, data, outcomes=True), fit.spec.layout.formula
    if formula.event is not None and (censored := np.count_nonzero(events_of(formula.event, given.table) == 0)):
        raise InputError(f"{censored:,} of the rows are censored, and so have no pinball loss or CRPS. Use check().")
    if isinstance(fit, QuantileState):
        fit = fit.at(tau)
        taus = fit.taus
    else:
        taus = () if tau is None else checked_taus(tau)
    measures = [(name, level) for name in ("pinball", "below") for level in taus]
    names, values = (_values if fit.family is None else _family_values)(fit, given, taus, rescale)
    estimate, se = mean_and_se(values, given.weights, given.clusters)
    table = pd.DataFrame(measures + [(name, np.nan) for name in names], columns=["measure", "tau"])
    return table.assign(estimate=estimate, se=se)


def _values(fit: FitState, given: Given, taus: tuple[float, ...], rescale: Map) -> tuple[list[str], np.ndarray]:
    """The names of the measures that have no tau, and (measure, row) with those last."""
    squared = not isinstance(fit, QuantileState) and rescale is np.asarray
    names = ["squared"] * squared + ["crps"] * has_law(fit)
    response = rescale(response_of(fit.spec.layout.formula, given.table))
    values = np.empty((2 * len(taus) + len(names), len(given)))
    for span, rows in pieces(given.rows):
        law, observed = law_of(fit, rows) if has_law(fit) else None, response[span]
        if law is None:
            quantiles = rescale(moments(fit, rows)[0])
        else:
            quantiles = rescale(np.clip(law.quantiles(ndtri(np.array(taus))[:, None]), *bounds_of(fit)))
        parts = [pinball(observed - quantiles, np.array(taus)[:, None]), observed <= quantiles]
        if squared:
            parts.append((observed - law.mean) ** 2)  # type: ignore[union-attr]
        values[:, span] = np.vstack(parts if law is None else [*parts, _crps(fit, law, observed, rescale)])
    return names, values


def _family_values(fit: FitState, given: Given, taus: tuple[float, ...], rescale: Map) -> tuple[list[str], np.ndarray]:
    response = response_in(fit, given.table)
    law, error = family_law(fit, given.rows, trials_in(fit, given.table))
    mixture = blurred(law, error)
    whole = _family_crps(mixture, response, rescale)
    quantiles = np.reshape([mixture.quantile(tau) for tau in taus], (len(taus), len(response)))
    parts = [pinball(response - quantiles, np.array(taus)[:, None]), response <= quantiles, (response - law.mean) ** 2]
    deviance = law.family.deviance(response, law.pooled, law.trials)
    return ["squared", "deviance", "crps"], np.vstack([*parts, deviance, whole])


def _family_crps(law: Mixture, response: np.ndarray, rescale: Map) -> np.ndarray:
    if rescale is not np.asarray:
        raise InputError("A fit with a family is scored on its formula's scale. Fit the response with no transform.")
    spans = (slice(start, start + _PIECE) for start in range(0, len(response), _PIECE))
    return np.concatenate([np.empty(0), *(law.take(span).crps(response[span]) for span in spans)])


def pinball(residuals: np.ndarray, taus: np.ndarray) -> np.ndarray:
    return taus * residuals - np.minimum(residuals, 0)


def crps(fit: FitState, data: Any, response: np.ndarray, scale: str) -> np.ndarray:
    """Of each complete row, for a `response` on this scale."""
    rescale, table = response_map(fit, scale), selected(fit, data, outcomes=False, trials=True)
    new = fit.spec.layout.replay(table)
    if fit.family is not None:
        return _family_crps(predictive_law(fit, table, new), response, rescale)
    return np.concatenate([np.empty(0), *(_crps(fit, law, response[span], rescale) for span, law in laws(fit, new))])


def _crps(fit: FitState, law: Law, response: np.ndarray, rescale: Map) -> np.ndarray:
    """Twice the pinball loss, averaged over all quantiles."""
    residuals = response - rescale(np.clip(law.quantiles(_NODES), *bounds_of(fit)))
    return 2 * ((_MASSES * ndtr(_NODES[:, 0])) @ residuals - _MASSES @ np.minimum(residuals, 0))
