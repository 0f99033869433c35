"""Linear terms: numbers, factors under treatment contrasts, and their interactions."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product
from math import prod
from typing import Any, Self

import numpy as np

from semibayes.errors import InputError
from semibayes.formula import Variable
from semibayes.linalg.rows import RowMatrix
from semibayes.terms.base import Block, Part, Term, check_columns
from semibayes.terms.training import Levels, Training, Values
from semibayes.terms.values import check_size

_NARROW = 4  # columns: up to one run's worth, a block is no larger stored whole than sparse
_ONE = np.ones(1)


@dataclass(frozen=True, kw_only=True)
class LinearBlock(Block):
    """The product of `numeric` variables, in the one column that the levels of `factors` pick.

    A block with `centres` is narrow: its columns are stored whole, less their centres.
    """

    kind = "linear"
    names: tuple[str, ...]
    numeric: tuple[str, ...]
    factors: tuple[str, ...]
    cells: np.ndarray  # an axis for each factor: that cell's column, or -1 at a baseline
    centres: np.ndarray | None = None
    #: In an interaction, each numeric variable's mean, and then the shares of each factor's levels.
    averages: tuple[np.ndarray, ...] = ()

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

    def averaged(self, values: Values, count: int) -> np.ndarray:
        """(row, column), not centred. The variables that `values` lacks are at their training averages."""
        out, labels = np.zeros((count, self.size)), self.numeric + self.factors
        if not self.averages and not values.keys() >= set(labels):
            return out
        usual = dict(zip(labels, self.averages, strict=False))
        others = [label for label in self.factors if label not in values]
        for cell in np.ndindex(*(len(usual[label]) for label in others)):
            chosen = {label: np.array([code]) for label, code in zip(others, cell, strict=True)}
            column, height = (np.broadcast_to(part, count) for part in self.entries(usual | chosen | values))
            out[np.arange(count), column] += height * (column >= 0) * prod(usual[f][c] for f, c in chosen.items())
        return out

    def fill(self, values: Values, out: RowMatrix, run: int) -> None:
        column, product = self.entries(values)
        if self.centres is None:
            out.starts[:, run] = self.first + np.maximum(column, 0)
            out.values[:, run, 0] = product * (column >= 0)
            return
        for index, centre in enumerate(self.centres):
            whole = product * (column == index) if self.factors else product
            np.subtract(whole, centre, out=out.values[:, (self.first + index) // 4, (self.first + index) % 4])

    def closed_factors(self) -> tuple[str, ...]:
        return self.factors

    def record(self) -> dict[str, Any]:
        return {key: getattr(self, key) for key in ("names", "numeric", "factors", "cells", "centres", "averages")}

    @classmethod
    def restore(cls, record: dict[str, Any], levels: Levels) -> Self:
        block = cls(**record)
        if block.cells.shape != tuple(len(levels[label]) for label in block.factors) or block.cells.max() >= block.size:
            raise ValueError(f"the cells of {block.name} do not match its levels")
        if block.centres is not None and block.centres.shape != (block.size,):
            raise ValueError(f"the centres of {block.name} do not match its columns")
        if block.averages and [np.shape(a) for a in block.averages] != [
            (size,) for size in (1,) * len(block.numeric) + block.cells.shape
        ]:
            raise ValueError(f"the averages of {block.name} do not match its variables")
        return block


@dataclass(frozen=True)
class Linear(Term):
    """A main effect, or the product of several variables."""

    stage, block_type = 0, LinearBlock
    name: str
    multiplied: tuple[Variable, ...]

    @classmethod
    def of(cls, variables: tuple[Variable, ...]) -> "Linear":
        return cls(":".join(variable.label for variable in variables), variables)

    @property
    def variables(self) -> tuple[Variable, ...]:
        return self.multiplied

    @property
    def rank(self) -> tuple[int, ...]:
        return self.stage, len(self.multiplied)

    def block(self, training: Training, terms: Sequence[Term], earlier: Sequence[Block]) -> LinearBlock:
        labels, levels = [variable.label for variable in self.variables], training.levels
        for label in labels:
            _check_levels(label, levels.get(label), training.rows)
        cells = prod(len(levels[label]) for label in labels if label in levels)
        check_columns(self.name, sum(block.size for block in earlier) + cells)  # before any are listed
        spanned: set[frozenset[str]] = {frozenset()} if training.intercept else set()
        for other in earlier:
            if isinstance(other, LinearBlock):
                spanned |= {frozenset(other.numeric + other.factors), frozenset(other.numeric)}
        block = _contrasts(labels, levels, spanned)
        with np.errstate(all="ignore"):
            column, value = block.entries(training.values)
        if len(block.numeric) > 1:
            check_size(self.name, value)
        if len(labels) > 1:
            block = replace(block, averages=tuple(_average(training, label) for label in block.numeric + block.factors))
        if block.size > _NARROW:
            return block
        centres = [np.mean(value * (column == j) if block.factors else value) for j in range(block.size)]
        return replace(block, centres=np.array(centres))

    def parts(self, block: LinearBlock, training: Training, gram: np.ndarray) -> list[Part]:
        part = Part(
            name=self.name,
            columns=slice(block.first, block.first + block.size),
            free=np.eye(block.size),
            penalised=np.empty((block.size, 0)),
            penalties=np.empty((0, 0)),
            coefficients=block.names,
            removed=0.0 if block.centres is None else block.centres,
        )
        return [part]


def _average(training: Training, label: str) -> np.ndarray:
    if label in training.levels:
        return np.bincount(training.values[label], training.weights) / training.rows
    return np.average(training.values[label], weights=training.weights, keepdims=True)


def _check_levels(label: str, levels: tuple[str, ...] | None, rows: int) -> None:
    if levels is not None and len(levels) == 1:
        raise InputError(
            f"The factor {label!r} has only the level {levels[0]!r} in the rows used, so it has no effect."
        )
    if levels is not None and len(levels) == rows:
        raise InputError(f"The factor {label!r} has a level for each of the {rows:,} rows. Is it an identifier?")


def _contrasts(labels: list[str], levels: Levels, spanned: set[frozenset[str]]) -> LinearBlock:
    """As in R, a factor loses its first level if the term without that factor is in the model."""
    factors = tuple(label for label in labels if label in levels)
    numeric = tuple(label for label in labels if label not in levels)
    baselines = [int(frozenset(labels) - {label} in spanned) for label in factors]
    kept = list(product(*(range(skip, len(levels[label])) for skip, label in zip(baselines, factors, strict=True))))
    if factors and not any(baselines) and frozenset(numeric) in spanned:
        kept = kept[1:]
    cells = np.full([len(levels[label]) for label in factors], -1)
    names = []
    for column, cell in enumerate(kept):
        cells[cell] = column
        shown = {label: f"{label}[{levels[label][code]}]" for label, code in zip(factors, cell, strict=True)}
        names.append(":".join(shown.get(label, label) for label in labels))
    return LinearBlock(name=":".join(labels), names=tuple(names), numeric=numeric, factors=factors, cells=cells)
