"""The parts of a summary that both models share."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from semibayes.design import Curve
from semibayes.results.estimates import combine
from semibayes.results.printout import to_precision

if TYPE_CHECKING:
    from semibayes.results.fit import Fit


def data_facts(fit: "Fit") -> list[tuple[str, str]]:
    origin = fit.origin
    rows = f"{origin.rows:,} used"
    rows += f", {origin.incomplete:,} dropped as incomplete" if origin.incomplete else ""
    rows += f", {origin.censored:,} censored" if origin.censored else ""
    facts = [("Formula", fit.formula), ("Rows", rows)]
    if origin.weights is not None:
        facts.append(("Weights", origin.weights))
    if origin.cluster is not None:
        facts.append(("Clusters", f"{origin.cluster_count:,} in {origin.cluster}"))
    return facts


def estimate_tables(fit: "Fit", level: float) -> list[tuple[str, pd.DataFrame]]:
    tables = []
    if fit.spec.linear_names:
        coef = fit.coef(level)
        order = np.arange(len(coef)).reshape(-1, len(fit.spec.linear_names)).T.ravel()
        tables.append((f"Linear terms, with {100 * level:g}% intervals", coef.iloc[order]))
    tables += [_curve_table(fit, curve, level) for curve in fit.spec.curves]
    if fit.spec.layout.random:
        rows = [
            {"term": block.name, **({"tau": fit.taus[index]} if fit.taus else {}), "groups": len(block.levels)}
            | {"SD between groups": np.sqrt(delta2[fit.spec.penalty_names.index(block.name)])}
            for block in fit.spec.layout.random
            for index, delta2 in enumerate(fit.posterior.delta2)
        ]
        tables.append(("Random intercepts", pd.DataFrame(rows)))
    return tables


def curve_notes(fit: "Fit") -> list[str]:
    notes: dict[str, None] = {}
    for curve in fit.spec.curves:
        block = curve.block
        if curve.centred and block.by is not None:
            notes[f"{block.name} is centred, as the model already has the constant effect of {block.by}."] = None
        if curve.detrended:
            notes[f"{curve.name} leaves out a straight-line part that other terms already hold."] = None
    return list(notes)


def _curve_table(fit: "Fit", curve: Curve, level: float) -> tuple[str, pd.DataFrame]:
    """The curve at a few round values of its covariate, a row for each quantile."""
    block, layout = curve.block, fit.spec.layout
    shares = [0.1, 0.3, 0.5, 0.7, 0.9] if len(block.splines) == 1 else [0.15, 0.85]
    axes = np.meshgrid(*(_round_points(spline.breaks, shares) for spline in block.splines), indexing="ij")
    values = {label: axis.ravel() for label, axis in zip(block.covariates, axes, strict=True)}
    estimate, sd = combine(fit.posterior, curve.matrix(values, layout.full_width), level).values[:2]
    table: dict[str, list] = {"tau": list(fit.taus)} if fit.taus else {"": ["mean"]}
    shown = zip(*(layout.shown(label, points) for label, points in values.items()), strict=True)
    for index, point in enumerate(shown):
        heading = ", ".join(
            f"{x:.10g}" if isinstance(x, float) else f"{x:%Y-%m-%d %H:%M}".removesuffix(" 00:00") for x in point
        )
        pairs = zip(estimate[:, index], sd[:, index], strict=True)
        table[heading] = [f"{to_precision(value, error)} ({to_precision(error, error)})" for value, error in pairs]
    if curve.coordinates[1]:
        table["edf"] = [f"{edf:.1f}" for edf in fit.posterior.freedom[:, slice(*curve.coordinates)].sum(axis=1)]
    return f"{curve.name}: estimate (sd) at values of {', '.join(block.covariates)}", pd.DataFrame(table)


def _round_points(breaks: np.ndarray, shares: list[float]) -> np.ndarray:
    points = np.interp(shares, np.linspace(0, 1, len(breaks)), breaks)
    return np.round(points, -int(np.floor(np.log10(np.diff(points).min() / 2))))
