"""The rows in a few groups along each covariate."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from semibayes.design.layout import Layout
from semibayes.inference.robust import thinned
from semibayes.terms import Values

_MOST_BINS = 10
_LEAST_ROWS = 25


@dataclass(frozen=True)
class Bins:
    """A factor's levels, or stretches of a covariate with about equally many rows. Each bin has some rows."""

    label: str
    cells: np.ndarray
    at: list[Any]  # each bin's level, or its mean
    ends: list[tuple[str, str]]  # a stretch's least and greatest value; empty for a factor

    def __len__(self) -> int:
        return len(self.at)

    def name(self, first: int, last: int) -> str:
        """Of the bins from `first` to `last`."""
        if not self.ends:
            return ", ".join(self.at[first : last + 1])
        low, high = self.ends[first][0], self.ends[last][1]
        return low if low == high else f"{low} to {high}"


def covariate_bins(layout: Layout, values: Values) -> list[Bins]:
    modelled = layout.closed_factors
    return [
        _level_bins(label, column, layout.levels[label])
        if label in layout.levels
        else _stretches(layout, label, column)
        for label, column in values.items()
        if label in modelled or label not in layout.levels
    ]


def equal_cells(values: np.ndarray, count: int) -> np.ndarray:
    """Each row's number among at most `count` stretches with about equally many rows. Ties stay together."""
    some = np.sort(values[thinned(len(values))])
    cuts = np.unique(some)
    if len(cuts) > count:
        # A value that fills several stretches also gets one of its own, as the next value starts another.
        starts, repeats = np.unique(some[np.arange(count) * len(some) // count], return_counts=True)
        cuts = np.union1d(starts, cuts[np.minimum(np.searchsorted(cuts, starts[repeats > 1]) + 1, len(cuts) - 1)])
    return np.searchsorted(cuts[1:], values, side="right")


def _level_bins(label: str, codes: np.ndarray, levels: tuple[str, ...]) -> Bins:
    present = np.bincount(codes, minlength=len(levels)) > 0
    return Bins(label, (np.cumsum(present) - 1)[codes], [levels[code] for code in np.flatnonzero(present)], [])


def _stretches(layout: Layout, label: str, values: np.ndarray) -> Bins:
    cells = equal_cells(values, min(max(len(values) // _LEAST_ROWS, 2), _MOST_BINS))
    means = np.bincount(cells, values) / np.bincount(cells)
    lows, highs = means + np.inf, means - np.inf
    np.minimum.at(lows, cells, values)
    np.maximum.at(highs, cells, values)
    digits = 3 + int(np.log10(1 + np.abs(means).max() / (np.ptp(values) or np.inf)))

    def text(value: Any) -> str:
        if label in layout.zones:
            return f"{value:%Y-%m-%d %H:%M}".removesuffix(" 00:00")
        return (
            np.format_float_positional(value, digits, fractional=False, trim="-")
            if 1e-4 < abs(value) < 1e9
            else f"{value:.{digits}g}"
        )

    ends = [
        (text(low), text(high)) for low, high in zip(layout.shown(label, lows), layout.shown(label, highs), strict=True)
    ]
    return Bins(label, cells, list(layout.shown(label, means)), ends)
