"""Fits side by side as text, for a paper."""

from collections.abc import Mapping

import numpy as np

from semibayes.errors import InputError
from semibayes.results.coefficients import coefficients
from semibayes.results.digits import Digits
from semibayes.results.estimates import COLUMNS
from semibayes.results.state import FitState
from semibayes.results.wide import baselines, group_spreads, series_headings
from semibayes.tables.text import TextFrame
from semibayes.terms import LinearBlock, RandomBlock

_LINEAR, _CURVES, _GROUPS, _COUNTS = range(4)
Row = tuple[int, str]  # its part of the table and its label, as a term may be named like a count


def side_by_side(
    fits: Mapping[str, FitState], level: float, intervals: bool, ratios: bool, decimals: int | None
) -> TextFrame:
    columns: list[tuple[str, dict[Row, str]]] = []
    for name, fit in fits.items():
        headings = series_headings(fit)
        cells = _linear(fit, level, intervals, ratios, decimals) | _others(fit, headings)
        if len({other.spec.layout.formula.response.label for other in fits.values()}) > 1:
            cells[_COUNTS, "Response"] = [fit.spec.layout.formula.response.label] * len(headings)
        if fit.family is not None:
            headings = [fit.family.ratio if ratios else f"{fit.family.link.name} scale"]
        for index, heading in enumerate(headings):
            title = name if name and heading == "mean" else f"{name} {heading}".strip()
            columns.append((title, {row: texts[index] for row, texts in cells.items()}))
    rows = sorted(_merged([list(cells) for _, cells in columns]), key=lambda row: row[0])
    body = [[cells.get(row, "") for _, cells in columns] for row in rows]
    return TextFrame(body, [label for _, label in rows], [title for title, _ in columns])


def _merged(lists: list[list[Row]]) -> list[Row]:
    """Each row once. A new one goes before its own list's next, so that a factor's levels stay together."""
    merged: list[Row] = []
    for rows in lists:
        position = len(merged)
        for row in reversed(rows):
            if row in merged:
                position = merged.index(row)
            else:
                merged.insert(position, row)
    return merged


def _linear(fit: FitState, level: float, intervals: bool, ratios: bool, decimals: int | None) -> dict[Row, list[str]]:
    names, series = fit.spec.linear_names, len(fit.posterior.mean)
    values = coefficients(fit, level)[list(COLUMNS)].to_numpy().T.reshape(len(COLUMNS), series, len(names))
    if ratios:
        if fit.family is None:
            raise InputError(f"ratios=True is for fits with a family, such as the binomial, and not {fit.formula!r}.")
        with np.errstate(over="ignore"):
            values = np.exp(values)
        values[1] = (values[3] - values[2]) / 4
        values[:, :, : fit.spec.layout.formula.intercept] = np.nan  # a baseline's odds or rate is no ratio
    digits = Digits.of_estimates(*values[:2]) if decimals is None else Digits(decimals)
    found, cells = baselines(fit.spec), {}
    firsts = {block.names[0]: block.name for block in fit.spec.layout.of(LinearBlock) if block.name in found}
    for name, (estimates, *rest) in zip(names, values.transpose(2, 0, 1), strict=True):
        if factor := firsts.get(name):
            cells[_LINEAR, f"{factor}[{found[factor]}]"] = ["baseline"] * series
        if not np.isnan(estimates).all():
            cells[_LINEAR, name] = [
                f"{digits(estimate)} {digits.interval(*limits)}" if intervals else digits.with_sd(estimate, sd)
                for estimate, sd, *limits in zip(estimates, *rest, strict=True)
            ]
    return cells


def _others(fit: FitState, headings: list[str]) -> dict[Row, list[str]]:
    cells = {}
    for curve in fit.spec.curves:
        edfs = fit.posterior.edf[:, slice(*curve.coordinates)].sum(axis=1)
        cells[_CURVES, curve.name] = [f"edf {edf:.1f}" if curve.coordinates[1] else "curve" for edf in edfs]
    if fit.spec.layout.of(RandomBlock):
        spreads = group_spreads(fit, headings)
        digits = Digits.of(spreads[headings], 3)
        for term, groups, measure, *values in spreads.itertuples(index=False):
            cells[_GROUPS, f"{term}: {measure}"] = [digits(value) for value in values]
            cells[_COUNTS, f"Groups in {term}"] = [f"{groups:,}"] * len(headings)
    counts = {"Clusters": fit.origin.cluster_count, "Censored": fit.origin.censored, "Rows": fit.origin.rows}
    return cells | {(_COUNTS, name): [f"{count:,}"] * len(headings) for name, count in counts.items() if count}
