"""The covariance of each group's random effects, by maximum likelihood given a first fit's curves."""

import numpy as np

from semibayes.linalg.groups import Groups, block_inverses, block_times
from semibayes.linalg.matrix import DesignMatrix


def principal_axes(design: DesignMatrix, groups: Groups, errors: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Orthonormal columns, along which the effects are independent. `errors` are the effects' part and the noise.

    The linear terms are estimated afresh, as one that varies between groups moves far with the correlation. As for
    each delta, the mode is taken in the logarithm of the scale, which keeps a correlation short of one.
    """
    from scipy.optimize import minimize

    count = len(groups.columns)
    free = (np.arange(design.size) < design.linear) | ~design.penalties[:, : design.size].any(axis=0)
    basis = design.basis[:, free] / np.sqrt(design.mean_squares()[free])
    # The sums of products of those columns and of the errors, which come last: overall, and with each group's columns.
    mixed, squares = design.rows.transpose_times(weights * errors) @ basis, float(weights @ errors**2)
    gram = np.block([[basis.T @ design.rows.gram(weights) @ basis, mixed[:, None]], [mixed, squares]])
    cross = np.column_stack([groups.cross(design.rows, weights) @ basis, groups.transpose_times(weights * errors)])
    blocks, lower = groups.blocks(weights), np.tril_indices(count)

    def root_of(theta: np.ndarray) -> np.ndarray:
        root = np.zeros((count, count))
        root[lower] = theta
        np.fill_diagonal(root, np.exp(root.diagonal()))
        return root

    def deviance(theta: np.ndarray) -> tuple[float, np.ndarray]:
        root = root_of(theta)
        half = (blocks.reshape(-1, count) @ root).reshape(blocks.shape)
        inner = half.transpose(0, 2, 1).reshape(-1, count) @ root
        inverse, log_determinant = block_inverses(inner.reshape(blocks.shape) + np.eye(count))
        pulls = block_times(np.broadcast_to(root.T, blocks.shape), cross)
        solved = block_times(inverse, pulls)
        reduced = gram - pulls.T @ solved
        change = np.append(-np.linalg.lstsq(reduced[:-1, :-1], reduced[:-1, -1])[0], 1)
        totals, effects, left = cross @ change, solved @ change, max(reduced[-1] @ change, 1e-12 * squares)
        value = log_determinant / 2 + len(errors) * np.log(left) / 2 - np.log(root.diagonal()).sum()
        slope = np.tensordot(half, inverse, ((0, 2), (0, 1)))
        unexplained = (totals - block_times(half, effects)).reshape(-1, count)
        slope -= len(errors) / left * unexplained.T @ effects.reshape(-1, count)
        np.fill_diagonal(slope, slope.diagonal() * root.diagonal() - 1)
        return value / groups.count, slope[lower] / groups.count

    limits = [(-12, 12) if row == column else (None, None) for row, column in zip(*lower, strict=True)]
    root = root_of(minimize(deviance, np.zeros(len(limits)), jac=True, method="L-BFGS-B", bounds=limits).x)
    axes = np.linalg.svd(root)[0]
    return axes * np.sign(axes[np.abs(axes).argmax(axis=0), np.arange(count)])
