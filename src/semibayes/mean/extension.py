"""A model with more columns, which stand in for `local()` terms where a matrix is needed."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.linalg import block_diag

from semibayes.design.splines import Spline
from semibayes.mean.local import Covariate
from semibayes.numerics.model import Model
from semibayes.numerics.rows import RowMatrix


def extend(model: Model, splines: Sequence[tuple[Covariate, Spline, np.ndarray]], columns: np.ndarray) -> Model:
    """Add coordinates for each (covariate, spline, basis of its coefficients), and then one for each row of `columns`.

    Only what the products need is kept up: `penalties`, `gram` and `terms` still describe the old coordinates.
    """
    old_runs, dense_runs = model.rows.starts.shape[1], -(-len(columns) // 4)
    bases = [model.basis, *(np.pad(basis, ((0, 3), (0, 0))) for _, _, basis in splines)]
    bases.append(np.eye(4 * dense_runs, len(columns)))
    firsts = np.cumsum([len(basis) for basis in bases])
    rows = RowMatrix.zeros(len(model), old_runs + len(splines) + dense_runs, int(firsts[-1]))
    rows.values[:, :old_runs], rows.starts[:, :old_runs] = model.rows.values, model.rows.starts
    for index, (covariate, spline, _) in enumerate(splines):
        spline.fill(covariate.unsorted(), rows, old_runs + index, firsts[index : index + 1], np.ones(1))
    run = old_runs + len(splines)
    rows.values.reshape(len(model), -1)[:, 4 * run : 4 * run + len(columns)] = columns.T
    rows.starts[:, run:] = firsts[-2] + 4 * np.arange(dense_runs)
    return replace(model, rows=rows, basis=block_diag(*bases))


def widen(values: np.ndarray, size: int, added: int) -> np.ndarray:
    """Zeros for the added coordinates, between the `size` dense ones and the groups on the last axis."""
    return np.concatenate([values[..., :size], np.zeros((*values.shape[:-1], added)), values[..., size:]], axis=-1)


def blocks(first: int, sizes: Sequence[int]) -> list[slice]:
    edges = np.cumsum([first, *sizes]).tolist()
    return [slice(start, stop) for start, stop in zip(edges, edges[1:], strict=False)]
