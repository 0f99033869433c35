"""A model with more columns, which stand in for `local()` terms where a matrix is needed."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from semibayes.design.splines import Spline
from semibayes.mean.local import Covariate
from semibayes.numerics.model import Model
from semibayes.numerics.rows import RowMatrix


def extend(model: Model, splines: Sequence[tuple[Covariate, Spline, np.ndarray]], columns: np.ndarray) -> Model:
    """Add coordinates for each (covariate, spline, basis of its coefficients), and then one for each row of `columns`.

    Only what the products need is kept up: `penalties`, `gram` and `terms` still describe the old coordinates.
    """
    old_runs, dense_runs = model.rows.starts.shape[1], -(-len(columns) // 4)
    bases = [model.basis, *(basis for _, _, basis in splines), np.eye(4 * dense_runs, len(columns))]
    # Three spare columns after a spline keep a run that starts at its last function inside.
    firsts = np.cumsum([len(model.basis), *(len(basis) + 3 for basis in bases[1:])])
    joined = np.zeros((firsts[-1], sum(basis.shape[1] for basis in bases)))
    for first, place, basis in zip([0, *firsts], blocks(0, [b.shape[1] for b in bases]), bases, strict=False):
        joined[first : first + len(basis), place] = basis
    rows = RowMatrix.zeros(len(model), old_runs + len(splines) + dense_runs, int(firsts[-1]))
    rows.values[:, :old_runs], rows.starts[:, :old_runs] = model.rows.values, model.rows.starts
    for index, (covariate, spline, _) in enumerate(splines):
        spline.fill(covariate.unsorted(), rows, old_runs + index, firsts[index : index + 1], np.ones(1))
    run = old_runs + len(splines)
    rows.values.reshape(len(model), -1)[:, 4 * run : 4 * run + len(columns)] = columns.T
    rows.starts[:, run:] = firsts[-2] + 4 * np.arange(dense_runs)
    return replace(model, rows=rows, basis=joined)


def widen(values: np.ndarray, size: int, added: int) -> np.ndarray:
    """Zeros for the added coordinates, between the `size` dense ones and the groups on the last axis."""
    return np.concatenate([values[..., :size], np.zeros((*values.shape[:-1], added)), values[..., size:]], axis=-1)


def blocks(first: int, sizes: Sequence[int]) -> list[slice]:
    edges = np.cumsum([first, *sizes]).tolist()
    return [slice(start, stop) for start, stop in zip(edges, edges[1:], strict=False)]
