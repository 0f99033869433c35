"""Typed columns: what every later stage sees in place of a user's table."""

import datetime
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd


@dataclass(frozen=True)
class Numbers:
    values: np.ndarray  # float64, NaN where missing

    @property
    def missing(self) -> np.ndarray:
        return np.isnan(self.values)

    def take(self, rows: np.ndarray | slice) -> Self:
        return replace(self, values=self.values[rows])


class Durations(Numbers):
    """In days."""


class Times(Numbers):
    """Days since 1970-01-01 on the column's own clock."""


@dataclass(frozen=True)
class Instants(Times):
    """Times that say how their clock stands to UTC."""

    utc: np.ndarray  # datetime64
    offsets: np.ndarray  # timedelta64[s]
    zone: datetime.tzinfo  # the first row's, which the others need not follow

    def take(self, rows: np.ndarray | slice) -> Self:
        return replace(self, values=self.values[rows], utc=self.utc[rows], offsets=self.offsets[rows])


@dataclass(frozen=True)
class Factor:
    codes: np.ndarray  # int32 positions in `levels`, -1 where missing
    levels: tuple[str, ...]
    text: bool = True  # if not, the values were numbers or the like, whose spelling is lost

    @property
    def missing(self) -> np.ndarray:
        return self.codes < 0

    def take(self, rows: np.ndarray | slice) -> "Factor":
        return replace(self, codes=self.codes[rows])


Column = Numbers | Factor


@dataclass(frozen=True)
class Table:
    columns: dict[str, Column]
    index: pd.Index

    def __len__(self) -> int:
        return len(self.index)

    def take(self, rows: np.ndarray | slice) -> "Table":
        numbered = isinstance(self.index, pd.RangeIndex) and (self.index.start, self.index.step) == (0, 1)
        if numbered and isinstance(rows, np.ndarray) and rows.dtype.kind == "i":
            index = pd.Index(rows, name=self.index.name, copy=False)  # the positions are the labels, so store them once
        else:
            index = self.index[rows]
        return Table({name: column.take(rows) for name, column in self.columns.items()}, index)
