"""What the terms that draw curves share: a block of B-splines, and the curve as users read it."""

from dataclasses import dataclass
from math import prod
from typing import Any, Self

import numpy as np

from semibayes.linalg.rows import RowMatrix
from semibayes.terms.base import Block
from semibayes.terms.splines import Spline
from semibayes.terms.support import Support
from semibayes.terms.training import Levels, Values

_ONE = np.ones(1)


@dataclass(frozen=True, kw_only=True)
class CurveBlock(Block):
    """One spline or the product of two: times `by - by_centre`, or once for each of the `levels` of `by`."""

    covariates: tuple[str, ...]
    splines: tuple[Spline, ...]
    by: str | None = None
    levels: tuple[str, ...] = ()
    by_centre: float = 0.0
    monotone: int = 0  # 1 if it must rise, and -1 if it must fall
    support: Support | None = None  # without it, there were rows throughout the knots' range

    @property
    def functions(self) -> int:
        return prod(spline.size for spline in self.splines)

    @property
    def size(self) -> int:
        return self.functions * max(len(self.levels), 1)

    @property
    def runs(self) -> int:
        return self.splines[-1].runs * prod(spline.degree + 1 for spline in self.splines[:-1])

    def name_at(self, level: int) -> str:
        return f"{self.name}[{self.levels[level]}]" if self.levels else self.name

    def columns_at(self, level: int) -> slice:
        first = self.first + level * self.functions
        return slice(first, first + self.functions)

    def fill(self, values: Values, out: RowMatrix, run: int) -> None:
        first, factor = np.array([self.first]), _ONE
        if self.by is not None and self.levels:
            first = self.first + self.functions * values[self.by].astype(np.int64)
        elif self.by is not None:
            factor = values[self.by] - self.by_centre
        self._write(values, out, run, first, factor, derivative=False)

    def shape_rows(self, values: Values, width: int, level: int = 0, derivative: bool = False) -> RowMatrix:
        """The curve itself, with no `by`. A surface's derivative is along its last covariate."""
        out = RowMatrix.zeros(len(values[self.covariates[0]]), self.runs, width)
        self._write(values, out, 0, np.array([self.columns_at(level).start]), _ONE, derivative)
        return out

    def _write(
        self, values: Values, out: RowMatrix, run: int, first: np.ndarray, factor: np.ndarray, derivative: bool
    ) -> None:
        inner, along = self.splines[-1], values[self.covariates[-1]]
        if len(self.splines) == 1:
            inner.fill(along, out, run, first, factor, derivative)
            return
        outer = self.splines[0]
        margin = RowMatrix.zeros(len(out), outer.runs, outer.size)
        outer.fill(values[self.covariates[0]], margin, 0, np.zeros(1, int), _ONE)
        for index in range(outer.degree + 1):
            columns = first + (margin.starts[:, 0] + index) * inner.size
            heights = factor * margin.values[:, index // 4, index % 4]
            inner.fill(along, out, run + index * inner.runs, columns, heights, derivative)

    def ranges(self) -> dict[str, tuple[float, float]]:
        pairs = zip(self.covariates, self.splines, strict=True)
        return {label: (spline.breaks[0], spline.breaks[-1]) for label, spline in pairs if not spline.cyclic}

    def unsupported(self, values: Values) -> np.ndarray | bool:
        if self.support is None:
            return False
        arms = np.array(-1)
        if self.by is not None and self.levels:
            arms = values[self.by]
        elif self.by is not None and len(self.support.numbers):
            arms = np.select([values[self.by] == number for number in self.support.numbers], [0, 1], -1)
        return ~self.holds(values, arms, near=True)

    def holds(self, values: Values, arms: np.ndarray, near: bool) -> np.ndarray:
        points = [values[label] for label in self.covariates]
        if self.support is None:
            return np.ones(len(points[0]), bool)
        return self.support.holds(self.splines, points, arms, near)

    def record(self) -> dict[str, Any]:
        splines = [{"breaks": s.breaks, "degree": s.degree, "cyclic": s.cyclic} for s in self.splines]
        plain = {key: getattr(self, key) for key in ("covariates", "by", "by_centre", "monotone")}
        return plain | {"splines": splines, "support": self.support and vars(self.support)}

    @classmethod
    def restore(cls, record: dict[str, Any], levels: Levels) -> Self:
        splines = tuple(Spline(**spline) for spline in record["splines"])
        sound = (
            s.degree >= 0 and s.breaks.ndim == 1 and len(s.breaks) > 1 and all(np.diff(s.breaks) > 0) for s in splines
        )
        if not 0 < len(splines) == len(record["covariates"]) <= 2 or not all(sound):
            raise ValueError(f"the knots of {record['name']} make no spline")
        record |= {"splines": splines, "levels": levels.get(record["by"], ())}
        if record["support"] is not None:
            record["support"] = Support(**record["support"])
            record["support"].check(splines, len(record["levels"]))
        return cls(**record)


@dataclass(frozen=True)
class Curve:
    """One curve as the user wrote it: a term, or one level of a term with a factor `by`."""

    block: CurveBlock
    level: int
    centred: bool  # it sums to zero over its training rows
    detrended: bool  # its straight-line part belongs to other terms
    coordinates: tuple[int, int]  # where it lies among the design's
    penalties: tuple[int, ...]
    companions: tuple[CurveBlock, ...] = ()  # varying coefficients at whose mean `by` the block was fitted
    constant: np.ndarray | None = None  # what recentres it once they are taken off, by raw column
    means: np.ndarray | None = None  # of its functions over the training rows; known only while fitting

    @property
    def name(self) -> str:
        return self.block.name_at(self.level)

    @property
    def columns(self) -> slice:
        return self.block.columns_at(self.level)

    def has_rows(self, values: Values, near: bool = True) -> np.ndarray:
        """At each point. The coefficient of a column with two values needs rows of both."""
        return self.block.holds(values, np.array(self.level if self.block.levels else -1), near)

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
