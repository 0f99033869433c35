"""Typed columns: what every later stage sees in place of a user's table."""

from dataclasses import dataclass

import numpy as np
import pandas as pd


@dataclass(frozen=True)
class Numbers:
    values: np.ndarray  # float64, NaN where missing

    @property
    def missing(self) -> np.ndarray:
        return np.isnan(self.values)

    def take(self, rows: np.ndarray | slice) -> "Numbers":
        return Numbers(self.values[rows])


@dataclass(frozen=True)
class Times(Numbers):
    """Days since 1970-01-01 on the column's own clock; `zone` names that clock, where the column had one."""

    zone: str | None = None

    def take(self, rows: np.ndarray | slice) -> "Times":
        return Times(self.values[rows], self.zone)


@dataclass(frozen=True)
class Factor:
    codes: np.ndarray  # int32 positions in `levels`, -1 where missing
    levels: tuple[str, ...]

    @property
    def missing(self) -> np.ndarray:
        return self.codes < 0

    def take(self, rows: np.ndarray | slice) -> "Factor":
        return Factor(self.codes[rows], self.levels)


Column = Numbers | Factor


@dataclass(frozen=True)
class Table:
    columns: dict[str, Column]
    index: pd.Index

    def __len__(self) -> int:
        return len(self.index)

    def take(self, rows: np.ndarray | slice) -> "Table":
        return Table({name: column.take(rows) for name, column in self.columns.items()}, self.index[rows])
