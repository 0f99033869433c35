"""Each term's block of columns, and how it writes them for any rows.

Blocks take `values`: each variable's numbers, or its level codes, by label and with nothing missing.
"""

from dataclasses import dataclass
from math import prod

import numpy as np

from semibayes.design.splines import Spline
from semibayes.numerics.rows import RowMatrix

Values = dict[str, np.ndarray]
_ONE = np.ones(1)


@dataclass(frozen=True)
class LinearBlock:
    """The product of `numeric` variables, in the one column that the levels of `factors` pick.

    A block with `centres` is narrow: its columns are stored whole, less their centres, at the head of each row.
    """

    names: tuple[str, ...]
    first: int
    numeric: tuple[str, ...]
    factors: tuple[str, ...]
    cells: np.ndarray  # an axis for each factor: that cell's column, or -1 at a baseline
    centres: np.ndarray | None

    @property
    def size(self) -> int:
        return len(self.names)

    @property
    def runs(self) -> int:
        return int(self.centres is None)

    def entries(self, values: Values) -> tuple[np.ndarray, np.ndarray]:
        """Each row's column (or -1) and its value there; either may be one entry that stands for all."""
        product = values[self.numeric[0]] if self.numeric else _ONE
        for label in self.numeric[1:]:
            product = product * values[label]
        return self.cells[tuple(values[label] for label in self.factors)], product

    def fill(self, values: Values, out: RowMatrix, run: int) -> None:
        column, product = self.entries(values)
        if self.centres is None:
            out.starts[:, run] = self.first + np.maximum(column, 0)
            out.values[:, run, 0] = product * (column >= 0)
            return
        for index, centre in enumerate(self.centres):
            whole = product * (column == index) if self.factors else product
            np.subtract(whole, centre, out=out.values[:, (self.first + index) // 4, (self.first + index) % 4])


@dataclass(frozen=True)
class CurveBlock:
    """One spline or the product of two: times `by - by_centre`, or once for each of the `levels` of `by`."""

    name: str
    first: int
    covariates: tuple[str, ...]
    splines: tuple[Spline, ...]
    by: str | None = None
    levels: tuple[str, ...] = ()
    by_centre: float = 0.0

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
        margin = RowMatrix.zeros(len(out), outer.runs, outer.size + 4)
        outer.fill(values[self.covariates[0]], margin, 0, np.zeros(1, int), _ONE)
        for index in range(outer.degree + 1):
            columns = first + (margin.starts[:, 0] + index) * inner.size
            heights = factor * margin.values[:, index // 4, index % 4]
            inner.fill(along, out, run + index * inner.runs, columns, heights, derivative)


@dataclass(frozen=True)
class RandomBlock:
    """An intercept for each level. The largest such term has no columns (`first` is None): see `Model`."""

    name: str
    first: int | None
    group: str
    levels: tuple[str, ...]

    @property
    def size(self) -> int:
        return 0 if self.first is None else len(self.levels)

    @property
    def runs(self) -> int:
        return int(self.first is not None)

    def fill(self, values: Values, out: RowMatrix, run: int) -> None:
        if self.first is not None:
            codes = values[self.group]
            out.starts[:, run] = self.first + np.maximum(codes, 0)
            out.values[:, run, 0] = codes >= 0  # an unseen group adds nothing here


Block = LinearBlock | CurveBlock | RandomBlock
