"""The frozen specification: a layout, and how to read named quantities from its raw coefficients."""

from dataclasses import dataclass

import numpy as np

from semibayes.design.blocks import CurveBlock, Values
from semibayes.design.layout import Layout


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
        return f"{self.block.name}[{self.block.levels[self.level]}]" if self.block.levels else self.block.name

    @property
    def columns(self) -> slice:
        first = self.block.first + self.level * self.block.functions
        return slice(first, first + self.block.functions)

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
