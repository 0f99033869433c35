"""Questions about one curve: its slope, its difference between groups, and its tests."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from semibayes.design import Spec
from semibayes.errors import InputError, listing, suggestion
from semibayes.results.anova import at_each
from semibayes.results.curves import CurvePoints, find_curves, given_points, overlap, points_of, whole_effect
from semibayes.results.hypotheses import of_curve
from semibayes.results.simultaneous import furthest
from semibayes.results.state import FitState
from semibayes.settings import check_choice
from semibayes.tables import Factor, select

_STEP = 1e-6  # of a covariate's range


def slope_matrix(points: CurvePoints, along: str | None) -> np.ndarray:
    block = points.curves[0].block
    if along is None and len(block.covariates) > 1:
        raise InputError(f"{block.name} has a slope in each direction. Choose along= from {listing(block.covariates)}.")
    if along is not None:
        check_choice("along", along, block.covariates)
    if along in (None, block.covariates[-1]):
        return points.matrix(derivative=True)
    # The design differentiates a surface along its last covariate only.
    label, step = block.covariates[0], _STEP * np.ptp(block.splines[0].breaks)
    ends = points.values[label] - step, points.values[label] + step
    before, after = (replace(points, values=points.values | {label: end}).matrix() for end in ends)
    return (after - before) / np.tile(ends[1] - ends[0], len(points.curves))[:, None]


def group_difference(
    spec: Spec, name: str, first: Any, second: Any, at: Any, constant: bool
) -> tuple[np.ndarray, dict[str, Any]]:
    """The matrix for `second`'s curve less `first`'s, and the labels of its rows."""
    block = find_curves(spec, name)[0].block
    if not block.levels:
        raise InputError(
            f"{block.name} has one curve only. Groups have curves of their own in s(x, by=g), for a factor g."
        )
    curves = find_curves(spec, block.name)
    pair = tuple(curves[level_code(block.levels, level, str(block.by))] for level in (first, second))
    if pair[0] is pair[1]:
        raise InputError("A difference needs two different groups.")
    values = overlap(pair) if at is None else given_points(spec, pair[0], at)
    if at is None and not len(values[block.covariates[0]]):
        raise InputError(f"{first!r} and {second!r} have rows at no common {' and '.join(block.covariates)}.")
    points = points_of(spec, pair, values)
    before, after = (whole_effect(spec, curve, points.values, constant) for curve in pair)
    return after - before, {label: column[: len(after)] for label, column in list(points.labels.items())[1:]}


def curve_tests(fit: FitState, name: str | None) -> pd.DataFrame:
    rows = []
    for curve in fit.spec.curves if name is None else find_curves(fit.spec, name):
        for hypothesis in of_curve(fit.spec, curve):
            p_values = at_each(fit, hypothesis)
            distances = p_values if np.isnan(p_values).all() else furthest(fit.posterior, hypothesis.matrix)
            results = zip(*fit.keys.values(), distances, p_values, strict=True)
            rows += [(hypothesis.term, hypothesis.name, *row) for row in results]
    return pd.DataFrame(rows, columns=["term", "hypothesis", *fit.keys, "statistic", "p_value"])


def level_code(levels: tuple[str, ...], level: Any, factor: str) -> int:
    """A level may be given as the data have it: 1, 1.0 or True."""
    column = select({factor: [level]}, [factor], [factor]).columns[factor] if pd.api.types.is_scalar(level) else None
    for text in (str(level), *(column.levels if isinstance(column, Factor) else ())):
        if text in levels:
            return levels.index(text)
    raise InputError(f"{factor!r} has no level {level!r}. {suggestion(level, levels)}")
