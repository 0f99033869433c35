"""A curve over its covariate and tau together."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from semibayes.errors import InputError
from semibayes.plots.grids import Grid, curves_by_term, meaning_of
from semibayes.plots.maps import Maps
from semibayes.plots.panels import Panel, interval_name
from semibayes.results.forecasts import hidden_side
from semibayes.results.state import FitState, QuantileState, marginals

_LEVELS = 21
_USUAL_SPAN = (0.1, 0.9)


def varying_coefficients(fit: FitState) -> list[str]:
    blocks = (curve.block for curve in fit.spec.curves)
    return [block.name for block in blocks if block.by is not None and not block.levels and len(block.splines) == 1]


def quantile_map_panels(
    fit: FitState,
    terms: str | Iterable[str] | None = None,
    level: float = 0.95,
    tau: Any = None,
    simultaneous: bool = False,
) -> list[Panel]:
    """The varying coefficients or, if there are none, every curve of one covariate."""
    if not isinstance(fit, QuantileState):
        raise InputError('A quantile map needs quantiles, and this is a mean fit. Try "curves".')
    if terms is None:
        terms = varying_coefficients(fit) or [c.name for c in fit.spec.curves if len(c.block.splines) == 1]
        if not terms:
            raise InputError('The formula has no curve of one covariate to map. Try "coefficients".')
    fit, found = _over_span(fit, tau), []
    for curves in curves_by_term(fit, terms):
        block = curves[0].block
        if (grid := Grid.of(fit.spec.layout, block)).is_surface:
            raise InputError(f"{block.name} has two covariates, which leaves no axis for the quantile.")
        values = np.stack([grid.estimates(fit, curve, level, simultaneous) for curve in curves], axis=1)
        mesh, labels = np.meshgrid(grid.shown[0], fit.taus), (*block.covariates, "quantile τ")
        maps = Maps(mesh, labels, meaning_of(fit, curves[0]), interval_name(level, simultaneous), values)
        found += [maps.panel(curve.name, values[:, index]) for index, curve in enumerate(curves)]
    return found


def _over_span(fit: QuantileState, tau: Any) -> QuantileState:
    """At evenly spaced quantiles from the lowest to the highest, if the fit has those between."""
    if tau is None and len(fit.taus) == 1 and fit.process is not None:
        side, limit = hidden_side(fit) or (0, 0)
        tau = sorted({*fit.taus, *(end for end in _USUAL_SPAN if side * (end - limit) <= 0)})
    fit = fit.at(tau)
    if len(fit.taus) < 2:
        raise InputError("A quantile map needs at least two quantiles, as in tau=[0.1, 0.9].")
    if fit.process is None:
        return fit
    # Censoring is at its worst at an end, and `at` has spoken of those.
    taus = tuple(np.linspace(fit.taus[0], fit.taus[-1], _LEVELS).tolist())
    return replace(fit, taus=taus, posterior=marginals(fit.process, taus))
