"""The linear coefficients, against tau where there are several quantiles, and the random intercepts."""

from collections.abc import Iterable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from semibayes.errors import InputError
from semibayes.plots import marks, panels
from semibayes.plots.panels import BLUE, Panel
from semibayes.results.coefficients import coefficients
from semibayes.results.groups import random_effects
from semibayes.results.state import FitState, QuantileState
from semibayes.settings import check_choice
from semibayes.terms import RandomBlock


def coefficient_panels(fit: FitState, terms: str | Iterable[str] | None = None, level: float = 0.95) -> list[Panel]:
    """The intercept is left out, unless it is named or alone."""
    known = fit.spec.linear_names
    if not known:
        raise InputError("The formula has no linear coefficient to plot.")
    names = list(known[fit.spec.layout.formula.intercept :] or known) if terms is None else panels.names_of(terms)
    for name in names:
        check_choice("terms", name, known)
    table, interval = coefficients(fit, level).set_index("term"), f"coefficient, with {panels.interval_name(level)}"
    if isinstance(fit, QuantileState) and len(fit.taus) > 1:
        return [
            Panel(
                name,
                "quantile τ",
                interval,
                partial(marks.draw_against_tau, table.loc[[name]], zero=name != "Intercept"),
            )
            for name in names
        ]
    title = panels.titled("Linear terms", fit, 0)
    return [
        Panel(title, interval, "", partial(marks.draw_intervals, part)) for part in marks.in_parts(table.loc[names])
    ]


def group_panels(fit: FitState, level: float = 0.95, tau: Any = None) -> list[Panel]:
    """At the middle quantile, unless `tau` names others."""
    table, chosen = random_effects(fit, level), panels.chosen_quantiles(fit, tau)
    found = []
    for block, effect in ((one, name) for one in fit.spec.layout.of(RandomBlock) for name in one.effects):
        meaning = (
            f"{'intercept' if effect == 'Intercept' else f'slope of {effect}'}, with {panels.interval_name(level)}"
        )
        for index in [chosen[len(chosen) // 2]] if tau is None else chosen:
            own = table[(table["term"] == block.name) & (table.get("effect", effect) == effect)]
            own = own if not isinstance(fit, QuantileState) else own[own["tau"] == fit.taus[index]]
            own, title = own.set_index("group").sort_values("estimate"), panels.titled(block.name, fit, index)
            if len(marks.in_parts(own)) == 1:
                found.append(Panel(title, meaning, block.group, partial(marks.draw_intervals, own[::-1])))
            else:
                found.append(Panel(title, f"{block.group}, by rank", meaning, partial(_draw_ranked, own)))
    return found


def _draw_ranked(table: pd.DataFrame, axes: Axes) -> None:
    ranks, many = np.arange(1, len(table) + 1), len(table) > 200
    axes.axhline(0, **panels.REFERENCE)
    width = float(np.clip(100 / len(table), 0.2, 1.4))
    axes.vlines(ranks, table["lower"], table["upper"], BLUE, linewidth=width, alpha=0.4, rasterized=many)
    axes.plot(ranks, table["estimate"], "-" if many else "o", color=BLUE, markersize=3)
