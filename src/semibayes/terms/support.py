"""Where a curve had rows: for each arm of its `by`, on a coarse grid that follows its knots."""

from dataclasses import dataclass

import numpy as np

from semibayes.terms.splines import Spline

_CELLS = {1: 100, 2: 20}  # along each covariate, by their number
_NEAR = 0.1  # of the grid's length: so far beyond its rows a curve still rests on them


@dataclass(frozen=True)
class Support:
    """An arm is a factor's level, or one of the two `numbers` of a column that has no more. Otherwise there is one."""

    cells: np.ndarray  # (arm, cell) or (arm, cell, cell): 1 where there are rows, or rows on both sides
    numbers: np.ndarray

    @classmethod
    def of(cls, splines: tuple[Spline, ...], points: list[np.ndarray], by: np.ndarray | None, levels: int) -> "Support":
        numbers, arms = np.empty(0), by if levels else 0
        if by is not None and not levels:
            ends = np.array([by.min(), by.max()])
            if ends[0] < ends[1] and ((higher := by == ends[1]) | (by == ends[0])).all():
                numbers, arms = ends, higher.astype(np.int8)
        cells = np.zeros((levels or len(numbers) or 1, *(_CELLS[len(splines)],) * len(splines)), bool)
        cells[arms, *_places(splines, points)] = True
        filled = _arcs(cells) if splines[0].cyclic else _between(cells, 1) | _between(cells, -1)
        return cls(filled.astype(np.int64), numbers)

    def check(self, splines: tuple[Spline, ...], levels: int) -> None:
        if self.cells.shape != (levels or len(self.numbers) or 1, *(_CELLS[len(splines)],) * len(splines)):
            raise ValueError("a curve's support does not match its levels")

    def holds(self, splines: tuple[Spline, ...], points: list[np.ndarray], arms: np.ndarray, near: bool) -> np.ndarray:
        """Whether each point lies among its arm's rows, or `near` them. An arm of -1 needs those of all the arms."""
        cells = self.cells
        if near:
            gaps = np.abs(np.subtract.outer(*[np.arange(cells.shape[1])] * 2))
            close = (np.minimum(gaps, len(gaps) - gaps) if splines[0].cyclic else gaps) <= _NEAR * len(gaps)
            cells = cells @ close if len(splines) == 1 else close @ cells @ close
        cells = np.concatenate([cells > 0, cells.all(axis=0, keepdims=True)])
        return np.ones(len(points[0]), bool) if cells.all() else cells[arms, *_places(splines, points)]


def _places(splines: tuple[Spline, ...], points: list[np.ndarray]) -> list[np.ndarray]:
    count = _CELLS[len(splines)]
    return [spline.cells(spline.wrapped(values), count) for spline, values in zip(splines, points, strict=True)]


def _between(cells: np.ndarray, axis: int) -> np.ndarray:
    return np.logical_or.accumulate(cells, axis) & np.flip(np.logical_or.accumulate(np.flip(cells, axis), axis), axis)


def _arcs(cells: np.ndarray) -> np.ndarray:
    """All of each arm's cycle but its longest gap."""
    out, count = np.ones_like(cells), cells.shape[1]
    for arc, seen in zip(out, map(np.flatnonzero, cells), strict=True):
        gaps = np.diff(seen, append=seen[0] + count)
        arc[(seen[gaps.argmax()] + np.arange(1, gaps.max())) % count] = False
    return out
