"""A model with more columns, which stand in for `local()` terms where a matrix is needed."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from semibayes.linalg.matrix import DesignMatrix
from semibayes.linalg.rows import RowMatrix
from semibayes.models.mean.local.smoother import Covariate
from semibayes.terms.splines import Spline


def extend(design: DesignMatrix, splines: Sequence[tuple[Covariate, Spline]], columns: np.ndarray) -> DesignMatrix:
    """Add a coordinate for each function of each spline, and then one for each row of `columns`.

    Only what the products need is kept up: `penalties`, `gram` and `terms` still describe the old coordinates.
    """
    old_runs, dense_runs = design.rows.starts.shape[1], -(-len(columns) // 4)
    sizes = [*(spline.size for _, spline in splines), len(columns)]
    firsts = np.cumsum([design.rows.width, *sizes])
    basis = np.pad(design.basis, (0, sum(sizes)))
    basis[design.rows.width :, design.size :] = np.eye(sum(sizes))
    rows = RowMatrix.zeros(len(design), old_runs + len(splines) + dense_runs, int(firsts[-1]))
    rows.values[:, :old_runs], rows.starts[:, :old_runs] = design.rows.values, design.rows.starts
    for index, (covariate, spline) in enumerate(splines):
        spline.fill(covariate.unsorted(), rows, old_runs + index, firsts[index : index + 1], np.ones(1))
    run = old_runs + len(splines)
    rows.values.reshape(len(design), -1)[:, 4 * run : 4 * run + len(columns)] = columns.T
    rows.starts[:, run:] = firsts[-2] + 4 * np.arange(dense_runs)
    return replace(design, rows=rows, basis=basis)


def blocks(first: int, sizes: Sequence[int]) -> list[slice]:
    edges = np.cumsum([first, *sizes]).tolist()
    return [slice(start, stop) for start, stop in zip(edges, edges[1:], strict=False)]
