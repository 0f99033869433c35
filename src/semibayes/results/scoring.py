"""How well a fit predicts rows whose response is known."""

from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtr, ndtri

from semibayes.design.layout import NewRows
from semibayes.design.sample import events_of, response_of
from semibayes.errors import InputError
from semibayes.results.given import Given, mean_and_se
from semibayes.results.laws import Law, has_law, law_of, laws
from semibayes.results.observed import moments, pieces
from semibayes.results.scales import Map, bounds_of, response_map
from semibayes.results.state import FitState, QuantileState
from semibayes.settings import checked_taus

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
    squared = not isinstance(fit, QuantileState) and rescale is np.asarray
    measures += [("squared", np.nan)] * squared + [("crps", np.nan)] * has_law(fit)
    response, values = rescale(response_of(formula, given.table)), np.empty((len(measures), len(given)))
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
    estimate, se = mean_and_se(values, given.weights, given.clusters)
    return pd.DataFrame(measures, columns=["measure", "tau"]).assign(estimate=estimate, se=se)


def pinball(residuals: np.ndarray, taus: np.ndarray) -> np.ndarray:
    return taus * residuals - np.minimum(residuals, 0)


def crps(fit: FitState, new: NewRows, response: np.ndarray, scale: str) -> np.ndarray:
    """Of each complete row, for a `response` on this scale."""
    rescale = response_map(fit, scale)
    return np.concatenate([np.empty(0), *(_crps(fit, law, response[span], rescale) for span, law in laws(fit, new))])


def _crps(fit: FitState, law: Law, response: np.ndarray, rescale: Map) -> np.ndarray:
    """Twice the pinball loss, averaged over all quantiles."""
    residuals = response - rescale(np.clip(law.quantiles(_NODES), *bounds_of(fit)))
    return 2 * ((_MASSES * ndtr(_NODES[:, 0])) @ residuals - _MASSES @ np.minimum(residuals, 0))
