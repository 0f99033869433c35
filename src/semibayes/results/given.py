"""The rows that an average is taken over, with their weights."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from semibayes.design.layout import NewRows
from semibayes.design.sample import clusters_of, weights_of
from semibayes.errors import InputError
from semibayes.results.observed import Observed, selected
from semibayes.results.state import FitState
from semibayes.tables import Table, as_frame
from semibayes.terms.values import missing_rows


@dataclass(frozen=True)
class Given:
    """The complete rows that have some weight. `used` says which of the user's they are."""

    table: Table
    rows: NewRows
    used: np.ndarray
    weights: np.ndarray
    clusters: np.ndarray | None

    @classmethod
    def of(cls, fit: FitState, data: Any, outcomes: bool = False) -> "Given":
        """Left out, `data` are the training rows. The fit's weights and clusters apply if `data` has their columns."""
        if data is None:
            seen = Observed.of(fit)
            layout = fit.spec.layout
            rows = layout.replay(seen.sample.table) if layout.new_groups else seen.rows
            return cls(seen.sample.table, rows, rows.complete, seen.weights, seen.sample.clusters)
        table, names = selected(fit, data, outcomes, trials=outcomes), set(map(str, as_frame(data).columns))
        used, origin = ~missing_rows(table), fit.origin
        weights = weights_of(data, origin.weights, used) if origin.weights in names else np.ones(len(table))
        used &= weights > 0
        if not used.any():
            raise InputError(f"None of the {len(table):,} rows is complete in the formula's columns, with some weight.")
        table = table if used.all() else table.take(np.flatnonzero(used))
        clusters = clusters_of(data, origin.cluster, used) if outcomes and origin.cluster in names else None
        return cls(table, fit.spec.layout.replay(table), used, weights[used] / weights[used].max(), clusters)

    def __len__(self) -> int:
        return len(self.weights)


def mean_and_se(values: np.ndarray, weights: np.ndarray, batches: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
    """Of each of (item, row). Rows of different batches count as independent."""
    shares = weights / weights.sum()
    mean, codes = values @ shares, None if batches is None else pd.factorize(batches)[0]
    count = len(shares) if codes is None else codes.max() + 1
    parts = (shares * (row - centre) for row, centre in zip(values, mean, strict=True))
    squares = np.array([np.square(part if codes is None else np.bincount(codes, part)).sum() for part in parts])
    return mean, np.sqrt(squares * (count / (count - 1) if count > 1 else np.nan))
