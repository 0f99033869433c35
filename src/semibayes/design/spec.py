"""The frozen specification: a layout, and how to read named quantities from its raw coefficients."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from semibayes.design.blocks import CurveBlock, Values
from semibayes.design.layout import Layout
from semibayes.design.splines import Spline


@dataclass(frozen=True)
class Curve:
    """One curve as the user wrote it: a term, or one level of a term with a factor `by`."""

    block: CurveBlock
    level: int
    centred: bool  # it sums to zero over its training rows
    detrended: bool  # its straight-line part belongs to other terms
    coordinates: tuple[int, int]  # where it lies among the model's
    penalties: tuple[int, ...]
    companions: tuple[CurveBlock, ...] = ()  # varying coefficients at whose mean `by` the block was fitted
    constant: np.ndarray | None = None  # what recentres it once they are taken off, by raw column

    @property
    def name(self) -> str:
        return self.block.name_at(self.level)

    @property
    def columns(self) -> slice:
        return self.block.columns_at(self.level)

    def matrix(self, values: Values, width: int, derivative: bool = False) -> np.ndarray:
        """The dense matrix that takes raw coefficients to the curve, or its slope, at these values."""
        matrix = self.block.shape_rows(values, width, self.level, derivative).dense()
        for other in self.companions:
            matrix -= other.by_centre * other.shape_rows(values, width, 0, derivative).dense()
        return matrix if derivative or self.constant is None else matrix + self.constant

    def coefficient_map(self, width: int) -> np.ndarray:
        """From raw coefficients to the curve's own. A companion on other knots is projected on this one's."""
        if not self.companions:
            return np.eye(width)[self.columns]
        axes = [
            np.interp(np.linspace(0, 1, 4 * s.size), np.linspace(0, 1, len(s.breaks)), s.breaks)
            for s in self.block.splines
        ]
        grid = {label: axis.ravel() for label, axis in zip(self.block.covariates, np.meshgrid(*axes), strict=True)}
        own = self.block.shape_rows(grid, width).dense()[:, self.columns]
        return np.linalg.lstsq(own, self.matrix(grid, width))[0]


@dataclass(frozen=True)
class Spec:
    layout: Layout
    linear_names: tuple[str, ...]
    linear_map: np.ndarray  # (names, layout.full_width): from raw coefficients to the linear ones
    curves: tuple[Curve, ...]  # `local()` curves last, with no coordinates
    penalty_names: tuple[str, ...]
    penalty_units: np.ndarray  # the user's delta^2 for each unit of the engine's
    unpenalised: np.ndarray  # the coordinates of `fx=True` curves, orthonormal in their spline coefficients

    @property
    def monotone(self) -> list[tuple[slice, int]]:
        """Each monotone curve's raw columns, and 1 if it rises or -1 if it falls."""
        ways = {term.name: term.monotone for term in self.layout.formula.smooths if term.monotone}
        return [
            (c.columns, 1 if ways[c.block.name] == "increasing" else -1) for c in self.curves if c.block.name in ways
        ]

    def with_local_grids(self, grids: Sequence[np.ndarray]) -> "Spec":
        """Keep each `local()` curve as its values on a grid, whose fineness has to follow the bandwidth."""
        width, blocks = self.layout.width, []
        for block, grid in zip(self.layout.locals, grids, strict=True):
            blocks.append(replace(block, first=width, splines=(Spline(grid, 1),)))
            width += len(grid) + 2

        def widened(values: np.ndarray) -> np.ndarray:
            out = np.zeros((*values.shape[:-1], width))
            out[..., : self.layout.width] = values[..., : self.layout.width]
            return out

        others = len(self.curves) - len(blocks)
        curves = [c if c.constant is None else replace(c, constant=widened(c.constant)) for c in self.curves[:others]]
        curves += [replace(curve, block=block) for curve, block in zip(self.curves[others:], blocks, strict=True)]
        layout = replace(self.layout, locals=tuple(blocks), full_width=width)
        return replace(self, layout=layout, linear_map=widened(self.linear_map), curves=tuple(curves))
