"""The covariance of each group's random effects, by maximum likelihood given the rest of a fit."""

import numpy as np

from semibayes.linalg.groups import Groups


def principal_axes(groups: Groups, errors: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Orthonormal columns, along which the effects are independent. `errors` are the effects' part and the noise.

    As for each delta, the mode is taken in the logarithm of the scale, which keeps a correlation short of one.
    """
    from scipy.optimize import minimize

    count = len(groups.columns)
    blocks, totals = groups.blocks(weights), groups.transpose_times(weights * errors).reshape(-1, count)
    squares, lower = float(weights @ errors**2), np.tril_indices(count)

    def root_of(theta: np.ndarray) -> np.ndarray:
        root = np.zeros((count, count))
        root[lower] = theta
        np.fill_diagonal(root, np.exp(root.diagonal()))
        return root

    def deviance(theta: np.ndarray) -> tuple[float, np.ndarray]:
        root = root_of(theta)
        half = (blocks.reshape(-1, count) @ root).reshape(blocks.shape)
        inner = np.einsum("ji,gjk->gik", root, half) + np.eye(count)
        inverse, pulls = np.linalg.inv(inner), totals @ root
        effects = np.einsum("gij,gj->gi", inverse, pulls)
        left = max(squares - np.vdot(effects, pulls), 1e-12 * squares)
        value = np.linalg.slogdet(inner)[1].sum() / 2 + len(errors) * np.log(left) / 2 - np.log(root.diagonal()).sum()
        slope = np.tensordot(half, inverse, ((0, 2), (0, 1)))
        slope -= len(errors) / left * (totals - np.einsum("gij,gj->gi", half, effects)).T @ effects
        np.fill_diagonal(slope, slope.diagonal() * root.diagonal() - 1)
        return value / groups.count, slope[lower] / groups.count

    limits = [(-12, 12) if row == column else (None, None) for row, column in zip(*lower, strict=True)]
    root = root_of(minimize(deviance, np.zeros(len(limits)), jac=True, method="L-BFGS-B", bounds=limits).x)
    axes = np.linalg.svd(root)[0]
    return axes * np.sign(axes[np.abs(axes).argmax(axis=0), np.arange(count)])
