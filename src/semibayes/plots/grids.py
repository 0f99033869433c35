"""The points at which a term is drawn, and which of them have rows."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.spatial import KDTree

from semibayes.design.layout import Layout
from semibayes.plots.panels import names_of, on_axis
from semibayes.results.curves import find_curves
from semibayes.results.observed import Observed
from semibayes.results.simultaneous import banded
from semibayes.results.state import FitState
from semibayes.terms import Curve, CurveBlock, Values

_POINTS = {1: 241, 2: 61}  # along each covariate, by their number
_REACH = 0.05  # of a map's side: so far from any row it is blank


@dataclass(frozen=True)
class Grid:
    layout: Layout
    values: Values  # flat, with the first covariate running fastest
    shape: tuple[int, ...]
    seen: Observed | None

    @classmethod
    def of(cls, layout: Layout, block: CurveBlock, seen: Observed | None = None) -> "Grid":
        mesh = np.meshgrid(
            *(np.linspace(s.breaks[0], s.breaks[-1], _POINTS[len(block.splines)]) for s in block.splines)
        )
        values = {label: axis.ravel() for label, axis in zip(block.covariates, mesh, strict=True)}
        return cls(layout, values, mesh[0].shape, seen)

    @property
    def is_surface(self) -> bool:
        return len(self.shape) > 1

    @property
    def shown(self) -> list[np.ndarray]:
        return [on_axis(self.layout, label, axis).reshape(self.shape) for label, axis in self.values.items()]

    def held(self, curves: Sequence[Curve]) -> np.ndarray:
        """Where all these curves have rows. A lone line runs a little beyond its own."""
        near = len(curves) == 1 and not self.is_surface
        return np.logical_and.reduce([c.has_rows(self.values, near) & self._outside_holes(c) for c in curves])

    def _outside_holes(self, curve: Curve) -> np.ndarray | bool:
        """A fit keeps only the outline of a surface's rows. The rows themselves show the holes within it."""
        if not self.is_surface or self.seen is None or not self.seen.training:
            return True
        points, rows = np.column_stack(list(self.values.values())), np.column_stack(rows_of(curve, self.seen))
        sides = np.ptp(points, axis=0)
        reach = max(_REACH, np.sqrt(2 / len(rows)))  # few rows leave gaps by chance
        return np.isfinite(KDTree(rows / sides).query(points / sides, distance_upper_bound=reach)[0])

    def at(self, held: np.ndarray) -> Values:
        """Some of the points, as a user would give them."""
        return {label: axis.ravel()[held] for label, axis in zip(self.values, self.shown, strict=True)}

    def filled(self, held: np.ndarray, values: np.ndarray) -> np.ndarray:
        """From (column, tau, held point) to (column, tau, *shape), missing elsewhere."""
        out = np.full((*values.shape[:2], len(held)), np.nan)
        out[..., held] = values
        return out.reshape(*values.shape[:2], *self.shape)

    def estimates(self, fit: FitState, curve: Curve, level: float, simultaneous: bool = False) -> np.ndarray:
        held = self.held([curve])
        matrix = curve.matrix(self.values, self.layout.width)[held]
        return self.filled(held, banded(fit.posterior, matrix, level, simultaneous).values)


def seen_rows(fit: FitState, data: Any) -> Observed | None:
    return None if data is None and fit.sample is None else Observed.of(fit, data)


def rows_of(curve: Curve, seen: Observed) -> list[np.ndarray]:
    """The covariates, in the rows that bear on this curve."""
    block, values = curve.block, seen.rows.values
    rows = values[block.by] == curve.level if block.by and block.levels else slice(None)
    return [values[label][rows] for label in block.covariates]


def curves_by_term(fit: FitState, terms: str | Iterable[str] | None) -> list[list[Curve]]:
    """The named curves, or else all of them, with those of one term together."""
    curves = fit.spec.curves
    if terms is not None:
        curves = tuple(curve for name in names_of(terms) for curve in find_curves(fit.spec, name))
    names = dict.fromkeys(curve.block.name for curve in curves)
    return [[curve for curve in curves if curve.block.name == name] for name in names]


def meaning_of(fit: FitState, curve: Curve) -> str:
    if curve.block.by is None or curve.block.levels:
        response = fit.spec.layout.formula.response.label
        return f"effect on {response}" if fit.family is None else f"effect on {fit.family.link.name} of mean {response}"
    return f"coefficient of {curve.block.by}" + (", centred" if curve.centred else "")
