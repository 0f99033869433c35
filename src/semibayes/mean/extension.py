"""A model with more columns, which stand in for `local()` terms where a matrix is needed."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from semibayes.design.splines import Spline
from semibayes.mean.local import Covariate
from semibayes.numerics.model import Model
from semibayes.numerics.rows import RowMatrix


def extend(model: Model, splines: Sequence[tuple[Covariate, Spline]], columns: np.ndarray) -> Model:
    """Add a coordinate for each function of each spline, and then one for each row of `columns`.

    Only what the products need is kept up: `penalties`, `gram` and `terms` still describe the old coordinates.
    """
    old_runs, dense_runs = model.rows.starts.shape[1], -(-len(columns) // 4)
    sizes = [*(spline.size for _, spline in splines), len(columns)]
    # Three spare columns after each block keep a run that starts in its last column inside.
    firsts = np.cumsum([model.rows.width, *(size + 3 for size in sizes)])
    added = np.concatenate([first + np.arange(size) for first, size in zip(firsts, sizes, strict=False)])
    basis = np.zeros((firsts[-1], model.size + len(added)))
    basis[: model.rows.width, : model.size] = model.basis
    basis[added, model.size + np.arange(len(added))] = 1
    rows = RowMatrix.zeros(len(model), old_runs + len(splines) + dense_runs, int(firsts[-1]))
    rows.values[:, :old_runs], rows.starts[:, :old_runs] = model.rows.values, model.rows.starts
    for index, (covariate, spline) in enumerate(splines):
        spline.fill(covariate.unsorted(), rows, old_runs + index, firsts[index : index + 1], np.ones(1))
    run = old_runs + len(splines)
    rows.values.reshape(len(model), -1)[:, 4 * run : 4 * run + len(columns)] = columns.T
    rows.starts[:, run:] = firsts[-2] + 4 * np.arange(dense_runs)
    return replace(model, rows=rows, basis=basis)


def widen(values: np.ndarray, size: int, added: int) -> np.ndarray:
    """Zeros for the added coordinates, between the `size` dense ones and the groups on the last axis."""
    return np.concatenate([values[..., :size], np.zeros((*values.shape[:-1], added)), values[..., size:]], axis=-1)


def blocks(first: int, sizes: Sequence[int]) -> list[slice]:
    edges = np.cumsum([first, *sizes]).tolist()
    return [slice(start, stop) for start, stop in zip(edges, edges[1:], strict=False)]
