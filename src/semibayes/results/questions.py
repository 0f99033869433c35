"""Slopes, differences between groups and tests, each as combinations of the raw coefficients."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from semibayes.design import Spec
from semibayes.errors import InputError, listing, suggestion
from semibayes.results.curves import CurvePoints, find_curves, given_points, overlap, points_of
from semibayes.results.simultaneous import all_zero
from semibayes.results.state import FitState
from semibayes.settings import check_choice
from semibayes.tables import Factor, select
from semibayes.terms import Curve, LinearBlock, Values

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
    pair = tuple(curves[_level_code(block.levels, level, str(block.by))] for level in (first, second))
    if pair[0] is pair[1]:
        raise InputError("A difference needs two different groups.")
    values = overlap(pair) if at is None else given_points(spec, pair[0], at)
    if at is None and not len(values[block.covariates[0]]):
        raise InputError(f"{first!r} and {second!r} have rows at no common {' and '.join(block.covariates)}.")
    points = points_of(spec, pair, values)
    before, after = (_whole_effect(spec, curve, points.values, constant) for curve in pair)
    return after - before, {label: column[: len(after)] for label, column in list(points.labels.items())[1:]}


def curve_tests(fit: FitState, name: str | None) -> pd.DataFrame:
    spec, posterior = fit.spec, fit.posterior
    curves = spec.curves if name is None else find_curves(spec, name)
    rows = []
    for curve in curves:
        for term, hypothesis, matrix in _hypotheses(spec, curve):
            # A monotone curve's estimate leans away from flat even when the truth is flat, so no such test holds.
            testable = len(matrix) and not curve.block.monotone
            results = all_zero(posterior, matrix) if testable else np.full((2, len(posterior.mean)), np.nan)
            rows += [(term, hypothesis, *row) for row in zip(*fit.keys.values(), *results, strict=True)]
    return pd.DataFrame(rows, columns=["term", "hypothesis", *fit.keys, "statistic", "p_value"])


def _hypotheses(spec: Spec, curve: Curve) -> Iterator[tuple[str, str, np.ndarray]]:
    block, term = curve.block, curve.name
    effect = _on_grid(spec, curve)
    if block.levels:  # a factor's coefficient is a level's difference from the first
        if curve.level == 0:
            return
        baseline = find_curves(spec, block.name)[0]
        effect = _on_grid(spec, curve, baseline) - _on_grid(spec, baseline, curve)
        term += f" - [{block.levels[0]}]"
    yield term, "constant", effect - effect.sum(axis=0) / max(len(effect), 1)
    if block.levels:
        yield term, "zero", effect
    elif block.by is not None:  # several curves of one `by` share its constant effect, and are zero only together
        yield term, "zero", np.vstack([_on_grid(spec, other) for other in spec.curves if other.block.by == block.by])


def _on_grid(spec: Spec, curve: Curve, *others: Curve) -> np.ndarray:
    """Where it has rows, and the others do too."""
    return _whole_effect(spec, curve, overlap((curve, *others)), constant=True)


def _whole_effect(spec: Spec, curve: Curve, values: Values, constant: bool) -> np.ndarray:
    """The curve, with what linear terms hold of it: the effect of its `by`, and its straight-line part.

    Where `by` interacts with other variables, its effect is that at their averages.
    """
    block = curve.block
    matrix = curve.matrix(values, spec.layout.width)
    by = set() if block.by is None else {block.by}
    if block.by is not None:
        values = values | {block.by: np.full(len(matrix), curve.level if block.levels else 1.0)}
    for linear in spec.layout.of(LinearBlock):
        variables = {*linear.numeric, *linear.factors}
        held = variables & {*block.covariates}
        if (by <= variables if by else variables == held) and (constant or held):
            matrix[:, linear.first : linear.first + linear.size] += linear.averaged(values, len(matrix))
    return matrix


def _level_code(levels: tuple[str, ...], level: Any, factor: str) -> int:
    """A level may be given as the data have it: 1, 1.0 or True."""
    column = select({factor: [level]}, [factor], [factor]).columns[factor] if pd.api.types.is_scalar(level) else None
    for text in (str(level), *(column.levels if isinstance(column, Factor) else ())):
        if text in levels:
            return levels.index(text)
    raise InputError(f"{factor!r} has no level {level!r}. {suggestion(level, levels)}")
