"""The linear coefficients, against tau where there are several quantiles, and the random intercepts."""

from collections.abc import Iterable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from semibayes.errors import InputError
from semibayes.plots import panels
from semibayes.plots.panels import BLUE, Panel
from semibayes.results.coefficients import coefficients
from semibayes.results.groups import random_effects
from semibayes.results.state import FitState, QuantileState
from semibayes.settings import check_choice
from semibayes.terms import RandomBlock

_NAMES_IN_A_PANEL = 15


def coefficient_panels(fit: FitState, terms: str | Iterable[str] | None = None, level: float = 0.95) -> list[Panel]:
    """The intercept is left out, unless it is named or alone."""
    known = fit.spec.linear_names
    if not known:
        raise InputError("The formula has no linear coefficient to plot.")
    names = list(known[fit.spec.layout.formula.intercept :] or known) if terms is None else panels.names_of(terms)
    for name in names:
        check_choice("terms", name, known)
    table, interval = coefficients(fit, level).set_index("term"), f"coefficient, with {100 * level:g}% interval"
    if isinstance(fit, QuantileState) and len(fit.taus) > 1:
        return [Panel(name, "quantile τ", interval, partial(_draw_against_tau, table.loc[[name]])) for name in names]
    parts = np.array_split(np.array(names, object), -(-len(names) // _NAMES_IN_A_PANEL))
    title = panels.titled("Linear terms", fit, 0)
    return [Panel(title, interval, "", partial(_draw_intervals, table.loc[part])) for part in parts]


def group_panels(fit: FitState, level: float = 0.95, tau: Any = None) -> list[Panel]:
    """At the middle quantile, unless `tau` names others."""
    table, chosen = random_effects(fit, level), panels.chosen_quantiles(fit, tau)
    found = []
    for block, effect in ((one, name) for one in fit.spec.layout.of(RandomBlock) for name in one.effects):
        meaning = f"{'intercept' if effect == 'Intercept' else f'slope of {effect}'}, with {100 * level:g}% interval"
        for index in [chosen[len(chosen) // 2]] if tau is None else chosen:
            own = table[(table["term"] == block.name) & (table.get("effect", effect) == effect)]
            own = own if not isinstance(fit, QuantileState) else own[own["tau"] == fit.taus[index]]
            own, title = own.set_index("group").sort_values("estimate"), panels.titled(block.name, fit, index)
            if len(own) <= _NAMES_IN_A_PANEL:
                found.append(Panel(title, meaning, block.group, partial(_draw_intervals, own[::-1])))
            else:
                found.append(Panel(title, f"{block.group}, by rank", meaning, partial(_draw_ranked, own)))
    return found


def _draw_against_tau(table: pd.DataFrame, axes: Axes) -> None:
    taus = table["tau"].to_numpy()
    if table.index[0] != "Intercept":
        axes.axhline(0, **panels.REFERENCE)
    if len(taus) > 5:
        axes.fill_between(taus, table["lower"], table["upper"], color=BLUE, alpha=0.22, linewidth=0)
    else:
        axes.vlines(taus, table["lower"], table["upper"], BLUE, linewidth=1.4)
    axes.plot(taus, table["estimate"], "o-", color=BLUE, markersize=4, linewidth=1)
    axes.set_xlim(0, 1)


def _draw_intervals(table: pd.DataFrame, axes: Axes) -> None:
    heights = np.arange(len(table))
    axes.axvline(0, **panels.REFERENCE)
    axes.hlines(heights, table["lower"], table["upper"], BLUE, linewidth=1.4)
    axes.plot(table["estimate"], heights, "o", color=BLUE, markersize=4)
    axes.set_yticks(heights, [panels.wrapped(name, 24, lines=3 if len(table) < 7 else 1) for name in table.index])
    axes.set_ylim(len(table) - 0.4, -0.6)


def _draw_ranked(table: pd.DataFrame, axes: Axes) -> None:
    ranks, many = np.arange(1, len(table) + 1), len(table) > 200
    axes.axhline(0, **panels.REFERENCE)
    width = float(np.clip(100 / len(table), 0.2, 1.4))
    axes.vlines(ranks, table["lower"], table["upper"], BLUE, linewidth=width, alpha=0.4, rasterized=many)
    axes.plot(ranks, table["estimate"], "-" if many else "o", color=BLUE, markersize=3)
