"""The design's columns as learnt from the training rows, and their replay on any others."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from semibayes.design.sample import offset_of
from semibayes.errors import InputError, listing, warn
from semibayes.formula import Variable
from semibayes.linalg.groups import NO_GROUPS, Groups
from semibayes.linalg.rows import RowMatrix
from semibayes.linalg.workers import over_rows
from semibayes.tables import Column, Durations, Factor, Numbers, Table, Times, zones
from semibayes.tables.labels import codes_among
from semibayes.terms import Block, Formula, Values
from semibayes.terms.training import Levels
from semibayes.terms.values import evaluate, missing_rows, numbers, select_for

Kind = TypeVar("Kind", bound=Block)

_ROWS_IN_CACHE = 4096


@dataclass(frozen=True)
class NewRows:
    """A user's rows in a layout's terms. All but `index` and `complete` are for the complete rows alone."""

    index: pd.Index
    complete: np.ndarray
    values: Values  # a random intercept's unseen levels are -1
    offset: np.ndarray | float


@dataclass(frozen=True)
class Layout:
    """Column 0 is all ones, and the blocks have the rest."""

    formula: Formula
    levels: Levels
    zones: dict[str, str | None]  # of each column of times, by name
    blocks: tuple[Block, ...]
    width: int
    durations: tuple[str, ...] = ()  # the columns that held them
    new_groups: bool = False  # every new row is of a group that was never seen, and need not name it

    def of(self, kind: type[Kind]) -> list[Kind]:
        return [block for block in self.blocks if isinstance(block, kind)]

    @property
    def closed_factors(self) -> set[str]:
        """Those whose new levels cannot be predicted."""
        return {label for block in self.blocks for label in block.closed_factors()}

    @property
    def groupings(self) -> set[str]:
        """The factors that serve only to say which group a row is in."""
        return set(self.levels) - self.closed_factors

    def groups(self, values: Values) -> Groups:
        return next(filter(None, (block.groups(values) for block in self.blocks)), NO_GROUPS)

    def rows(self, values: Values, count: int) -> RowMatrix:
        blocks = [block for block in self.blocks if block.size]
        head = -(-(1 + sum(block.size for block in blocks if not block.runs)) // 4)
        first_runs = np.cumsum([head, *(block.runs for block in blocks)]).tolist()
        out = RowMatrix.zeros(count, first_runs[-1], self.width, head)

        def fill(rows: slice) -> None:
            for start in range(rows.start, rows.stop, _ROWS_IN_CACHE):
                span = slice(start, min(start + _ROWS_IN_CACHE, rows.stop))
                part, some = out.take(span), {label: column[span] for label, column in values.items()}
                part.values[:, 0, 0] = 1
                part.starts[:, :head] = 4 * np.arange(head)
                for block, run in zip(blocks, first_runs, strict=False):
                    block.fill(some, part, run)

        over_rows(count, fill)
        return out

    def select(self, data: Any, outcomes: bool = False) -> Table:
        """The columns that a prediction needs, typed as they were in training."""
        variables = self._needed + (self.formula.outcomes if outcomes else ())
        table = select_for(data, variables, self.levels)
        return Table({name: self.on_clock(name, column) for name, column in table.columns.items()}, table.index)

    def replay(self, table: Table) -> NewRows:
        """Code a selected table as the training rows were, and say where a curve has to be continued."""
        complete = ~missing_rows(table)
        kept = table if complete.all() else table.take(np.flatnonzero(complete))
        variables = {variable.label: evaluate(variable, kept) for variable in self._needed}
        values = {label: self._coded(label, column) for label, column in variables.items()}
        if self.new_groups:
            values |= {label: np.full(len(kept), -1, np.int32) for label in self.groupings}
        beyond = self.warn_beyond(self.blocks, values)
        for block in self.blocks:
            if count := np.count_nonzero(block.unsupported(values) & ~beyond):
                warn(
                    f"{block.name} is extrapolated in {count:,} of the rows: no training rows of their kind lie near "
                    "them. Its estimates there rest on smoothness alone."
                )
        return NewRows(table.index, complete, values, offset_of(self.formula, variables))

    def warn_beyond(self, blocks: Iterable[Block], values: Values) -> np.ndarray:
        """Returns which rows lie outside the training range."""
        beyond = np.array(False)
        ranges: dict[str, tuple[float, float]] = {}
        for block in blocks:
            for label, (first, last) in block.ranges().items():
                low, high = ranges.get(label, (first, last))
                ranges[label] = max(low, first), min(high, last)
        for label, (low, high) in ranges.items():
            slack = 1e-9 * (high - low)
            outside = (values[label] < low - slack) | (values[label] > high + slack)
            if count := np.count_nonzero(outside):
                beyond = beyond | outside
                ends = " to ".join(
                    f"{end:g}" if isinstance(end, float) else str(end) for end in self.shown(label, [low, high])
                )
                warn(
                    f"{label!r} is outside the training range ({ends}) in {count:,} of the rows. "
                    "There its curves are extrapolated: they continue as straight lines."
                )
        return beyond

    def shown(self, label: str, values: Any) -> Any:
        """A covariate's values as the user knows them: times as times."""
        return zones.shown(np.asarray(values), self.zones[label]) if label in self.zones else values

    def on_clock(self, name: str, column: Column) -> Column:
        """A column of new rows, checked to hold times if it did in training, and in the same zone."""
        if isinstance(column, Numbers) and zones.is_elapsed(column) and (name in self.zones or name in self.durations):
            return Times(column.values) if name in self.zones else Durations(column.values)
        if isinstance(column, Times) != (name in self.zones) and not column.missing.all():
            was, now = ("dates or times", "does not") if name in self.zones else ("no dates or times", "does")
            raise InputError(f"The column {name!r} held {was} when the model was fitted, but here it {now}.")
        return zones.on_clock(name, column, self.zones.get(name)) if isinstance(column, Times) else column

    @property
    def _needed(self) -> tuple[Variable, ...]:
        spared = self.groupings if self.new_groups else ()
        return tuple(variable for variable in self.formula.predictors if variable.label not in spared)

    def _coded(self, label: str, column: Column) -> np.ndarray:
        if label not in self.levels:
            return numbers(column, label, "The fitted model")
        assert isinstance(column, Factor)
        codes = codes_among(label, column, self.levels[label])
        if (codes < 0).any() and label in self.closed_factors:
            unseen = [column.levels[code] for code in np.unique(column.codes[codes < 0])]
            raise InputError(
                f"{label!r} has the level {listing(unseen, 5)}, which the fit never saw. "
                f"The known levels are {listing(self.levels[label], 50)}."
            )
        return codes
