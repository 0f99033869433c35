"""Pictures that test a fit: the chains, the shares of rows below the quantiles, and a mean's residuals."""

from collections.abc import Iterable
from functools import partial
from itertools import cycle
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from scipy.special import ndtri

from semibayes.checks import OVERALL, Check
from semibayes.checks import check as check_fit
from semibayes.errors import InputError
from semibayes.plots import panels
from semibayes.plots.panels import Panel
from semibayes.results.draws import named_draws
from semibayes.results.family_forecasts import normal_scores
from semibayes.results.family_laws import observed_laws
from semibayes.results.observed import Observed, moments, subset
from semibayes.results.state import FitState, QuantileState
from semibayes.settings import check_choice

_DRAWS_SHOWN = 600


def trace_panels(fit: FitState, terms: str | Iterable[str] | None = None, tau: Any = None) -> list[Panel]:
    """Of the quantile with the least ESS, unless `tau` names others. A curve shows its middle coefficient.

    A quantile fit without chains shows its independent draws, at its middle quantile.
    """
    convergence = fit.posterior.convergence
    if not isinstance(fit, QuantileState):
        raise InputError("This fit used no MCMC, so it has no traces.")
    usual = len(fit.posterior.mean) // 2 if convergence is None else int(convergence.ess.argmin())
    draws = named_draws(fit)
    names = list(draws) if terms is None else panels.names_of(terms)
    found, variances = [], {f"delta2[{name}]" for name in fit.spec.penalty_names} - set(fit.spec.linear_names)
    for index in [usual] if tau is None else panels.chosen_quantiles(fit, tau):
        for name in names:
            check_choice("terms", name, list(draws))
            values = draws[name][index]
            chains, meaning = values.reshape(*values.shape[:2], -1), "value"
            if values.ndim > 2:
                meaning = f"coefficient {chains.shape[2] // 2 + 1} of {chains.shape[2]}"
            chains = chains[:, :, chains.shape[2] // 2]
            if name in variances:
                chains, meaning = np.log(chains), "log of the value"
            found.append(Panel(panels.titled(name, fit, index), "draw", meaning, partial(_draw_trace, chains)))
    return found


def _draw_trace(chains: np.ndarray, axes: Axes) -> None:
    shown = np.arange(0, chains.shape[1], -(-chains.shape[1] // _DRAWS_SHOWN))
    for number, (chain, colour) in enumerate(zip(chains, cycle(panels.COLOURS)), 1):
        label = f"chain {number}" if len(chains) <= len(panels.COLOURS) else None
        axes.plot(shown + 1, chain[shown], color=colour, linewidth=0.5, alpha=0.75, label=label)
    axes.margins(x=0)


def calibration_panels(fit: FitState, data: Any = None) -> list[Panel]:
    """The share of rows below each quantile, or the mean residual, with the limits that `check` allows.

    A point is hollow where they are too wide to tell anything.
    """
    found = check_panels(fit, check_fit(fit, data))
    if not found:
        raise InputError("The formula has no covariate along which to plot the residuals.")
    return found


def check_panels(fit: FitState, check: Check) -> list[Panel]:
    table, found = check.shares if isinstance(fit, QuantileState) else check.residuals, []
    meaning = "share of rows below, less τ" if isinstance(fit, QuantileState) else "mean residual"
    meaning += ", in SDs" * (fit.family is not None)
    for label, bins in table.groupby("covariate", sort=False):
        if label != OVERALL:
            found.append(Panel(f"Along {label}", str(label), meaning, partial(_draw_bins, fit, str(label), bins)))
        elif isinstance(fit, QuantileState):
            found.append(Panel("All rows", "quantile τ", meaning, partial(_draw_overall, bins)))
    return found


def _draw_overall(table: pd.DataFrame, axes: Axes) -> None:
    axes.axhline(0, **panels.REFERENCE)
    _draw_judged(axes, table["tau"].to_numpy(), table, panels.BLUE, None)
    axes.set_xlim(0, 1)


def _draw_bins(fit: FitState, label: str, table: pd.DataFrame, axes: Axes) -> None:
    """At most three quantiles, side by side in each bin."""
    is_factor, chosen = label in fit.spec.layout.levels, panels.ends_and_middle(panels.chosen_quantiles(fit, None))
    taus = [fit.taus[index] for index in chosen] if isinstance(fit, QuantileState) else None
    axes.axhline(0, **panels.REFERENCE)
    for position, one in enumerate(panels.quantile_series(fit, taus)):
        bins = table[table["tau"] == taus[position]] if taus else table
        at = pd.Index(range(len(bins)) if is_factor else bins["at"].tolist())
        x = np.asarray(at.tz_localize(None) if isinstance(at, pd.DatetimeIndex) else at)
        step = 0.2 * min(1, len(x) / 8) if is_factor else 0.018 * np.ptp(x)
        _draw_judged(axes, x + step * (position - (len(chosen) - 1) / 2), bins, one.colour, one.label)
    if is_factor:
        names = [panels.wrapped(name, 14, lines=1) for name in bins["bin"]]
        shown = range(0, len(names), -(-len(names) // 20))
        axes.set_xticks(
            shown, [names[index] for index in shown], rotation=90 * (len(names) * max(map(len, names)) > 36)
        )
        axes.set_xlim(-0.6, len(names) - 0.4)


def _draw_judged(axes: Axes, x: np.ndarray, table: pd.DataFrame, colour: Any, label: str | None) -> None:
    measure, target = ("share", table["tau"].to_numpy()) if "tau" in table else ("residual", 0)
    measured, lower, upper = table[[measure, "lower", "upper"]].to_numpy().T - target
    axes.vlines(x, lower, upper, [colour], linewidth=3.5, alpha=0.25)
    axes.plot(x, measured, "o", color=colour, markersize=3.5, label=label)
    if (vague := (table["status"] == "cannot tell").to_numpy()).any():
        axes.plot(x[vague], measured[vague], "o", color="white", markersize=1.8)
    failed = ~table["ok"].to_numpy()
    if failed.any():
        axes.plot(x[failed], measured[failed], "s", color=panels.ORANGE, ms=9, fillstyle="none", label="beyond chance")


def residual_panels(fit: FitState, data: Any = None) -> list[Panel]:
    if isinstance(fit, QuantileState):
        raise InputError('Residuals are for a mean fit. For quantiles, plot "calibration".')
    observed = Observed.of(fit, data)
    shown = panels.some_rows(len(observed))
    response, seen, kind = fit.spec.layout.formula.response.label, observed.sample.response[shown], "residual"
    if fit.family is None:
        fitted = moments(fit, subset(observed.rows, shown))[0, 0]
        residuals = seen - fitted
    else:
        law, predictive = (law.take(shown) for law in observed_laws(fit, observed))
        fitted, kind = law.mean, "quantile residual"
        residuals = normal_scores(predictive, seen, np.random.default_rng(0).random(len(seen)))
    return [
        Panel("Residuals against the fit", f"fitted {response}", kind, partial(_draw_spread, fitted, residuals)),
        Panel("Residuals against a normal law", "normal quantile", kind, partial(_draw_normal, residuals)),
    ]


def _draw_spread(fitted: np.ndarray, residuals: np.ndarray, axes: Axes) -> None:
    axes.axhline(0, **panels.REFERENCE)
    panels.draw_points(axes, fitted, residuals, color=panels.BLUE)


def _draw_normal(residuals: np.ndarray, axes: Axes) -> None:
    scores = ndtri((np.arange(len(residuals)) + 0.5) / len(residuals))
    low, high = np.quantile(residuals, [0.25, 0.75])
    axes.axline((ndtri(0.25), low), (ndtri(0.75), high), **panels.REFERENCE)
    panels.draw_points(axes, scores, np.sort(residuals), color=panels.BLUE, alpha=0.7)
