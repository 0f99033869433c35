"""Finding a fit's curves by name, and the points at which to show them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from semibayes.design import Spec
from semibayes.errors import InputError, listing, suggestion, warn
from semibayes.results.estimates import COLUMNS, unclashed
from semibayes.tables import select
from semibayes.terms import Curve, CurveBlock, LinearBlock, Values
from semibayes.terms.values import check_size, numbers

_CURVE_POINTS = 101
_SURFACE_POINTS = 31


@dataclass(frozen=True)
class CurvePoints:
    curves: tuple[Curve, ...]  # one, or one for each level of a factor `by`
    values: Values
    labels: dict[str, Any]  # table columns, with an entry for each curve and then each point
    width: int

    def matrix(self, derivative: bool = False) -> np.ndarray:
        return np.vstack([curve.matrix(self.values, self.width, derivative) for curve in self.curves])


def find_curves(spec: Spec, name: str) -> tuple[Curve, ...]:
    """A term's curves, or the one for a level, as in `s(x, by=g)[a]`."""
    for tidy in (str, lambda text: "".join(str(text).replace("`", "").split())):
        found = tuple(curve for curve in spec.curves if tidy(name) in (tidy(curve.name), tidy(curve.block.name)))
        if found:
            return found
    raise InputError(f"The fit has no curve {name!r}. {suggestion(name, [curve.block.name for curve in spec.curves])}")


def grid_of(block: CurveBlock) -> Values:
    count = _CURVE_POINTS if len(block.splines) == 1 else _SURFACE_POINTS
    axes = np.meshgrid(*(np.linspace(s.breaks[0], s.breaks[-1], count) for s in block.splines), indexing="ij")
    return {label: axis.ravel() for label, axis in zip(block.covariates, axes, strict=True)}


def overlap(curves: Sequence[Curve]) -> Values:
    """A grid over the places where all these curves of one term have rows. It may be empty."""
    grid = grid_of(block := curves[0].block)
    held = np.logical_and.reduce([curve.has_rows(grid, near=False) for curve in curves])
    values = {label: axis[held] for label, axis in grid.items()}
    if len(block.splines) > 1 or block.splines[0].cyclic or not held.any():
        return values
    return {label: np.linspace(axis[0], axis[-1], _CURVE_POINTS) for label, axis in values.items()}


def curve_points(spec: Spec, name: str, at: Any = None) -> CurvePoints:
    """`at` is values of the covariate, or a table with a column for each covariate; left out, it is a grid."""
    curves = find_curves(spec, name)
    return points_of(spec, curves, grid_of(curves[0].block) if at is None else given_points(spec, curves[0], at))


def points_of(spec: Spec, curves: tuple[Curve, ...], values: Values) -> CurvePoints:
    """With a warning if any of the curves has no rows near some of them."""
    layout, block = spec.layout, curves[0].block
    beyond = layout.warn_beyond((block,), values)
    if bare := [curve.name for curve in curves if not (curve.has_rows(values) | beyond).all()]:
        warn(f"At some of these points {listing(bare)} had no training rows nearby, and is extrapolated.")
    count = len(values[block.covariates[0]])
    shown = {label: layout.shown(label, np.tile(column, len(curves))) for label, column in values.items()}
    if block.by is not None and block.levels:
        shown = {block.by: np.repeat(np.array([block.levels[c.level] for c in curves], object), count), **shown}
    labels: dict[str, Any] = {}
    for label, column in shown.items():
        labels[unclashed(label, (*COLUMNS, "tau", *labels))] = column
    return CurvePoints(curves, values, labels, layout.width)


def given_points(spec: Spec, curve: Curve, at: Any) -> Values:
    covariates = curve.block.covariates
    if not isinstance(at, dict) and not hasattr(at, "columns"):
        if len(covariates) > 1:
            raise InputError(f"For {curve.block.name}, at must be a table with the columns {' and '.join(covariates)}.")
        at = {covariates[0]: at}
    values = {}
    for label, column in select(at, covariates).columns.items():
        values[label] = numbers(spec.layout.on_clock(label, column), label, "at")
        check_size(label, values[label])
        if np.isnan(values[label]).any():
            raise InputError(f"at has a missing value of {label!r}.")
    return values


def whole_effect(spec: Spec, curve: Curve, values: Values, constant: bool) -> np.ndarray:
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
