"""The profile fit, moved to the chosen estimate of beta, in the raw coefficients that results are read from."""

from collections.abc import Sequence

import numpy as np

from semibayes.inference.posterior import GroupEffects, Posterior
from semibayes.linalg.groups import block_products
from semibayes.linalg.matrix import DesignMatrix
from semibayes.models.mean.engine import Profile
from semibayes.models.mean.slopes import Slopes


def to_posterior(
    design: DesignMatrix, profile: Profile, slopes: Slopes, grids: Sequence[slice], width: int
) -> Posterior:
    """`grids` are the raw columns of each `local()` curve, among `width` in all."""
    coefficients = profile.coefficients + profile.direction @ (slopes.estimator.estimate(profile.beta) - profile.beta)
    root = profile.direction @ np.hstack([slopes.estimator.gain @ profile.slope_root, slopes.bias_root])
    root[:, : profile.curve_root.shape[1]] += profile.curve_root
    both, dense = np.column_stack([coefficients, root]), len(coefficients) - design.groups.size
    raw = np.zeros((width, both.shape[1]))
    raw[: design.rows.width] = design.basis @ both[: design.size]
    raw[[column for grid in grids for column in range(grid.start, grid.stop)]] = both[design.size : dense]
    raw_root, groups = np.ascontiguousarray(raw[:, 1:]), None
    if design.groups:
        blocks = profile.group_blocks + block_products(root[dense:], root[dense:], len(design.groups.columns))
        groups = GroupEffects(coefficients[None, dense:], blocks[None], (root[dense:] @ raw_root.T)[None])
    return Posterior(
        mean=raw[None, :, 0].copy(),
        covariance=(raw_root @ raw_root.T)[None],
        delta2=profile.delta2[None],
        edf=profile.edf[None, : design.size],
        groups=groups,
        t_df=profile.noise.t_df,
    )


def constant_covariance(profile: Profile, slopes: Slopes, rows: np.ndarray) -> np.ndarray:
    """Under equal variances, of the combinations `rows` of the model's dense coordinates."""
    through_beta = rows @ profile.direction[: rows.shape[1]]
    loadings, bias = rows.copy(), through_beta @ slopes.bias_root
    loadings[:, profile.slopes] = through_beta @ slopes.estimator.gain
    return loadings @ profile.constant @ loadings.T + bias @ bias.T
