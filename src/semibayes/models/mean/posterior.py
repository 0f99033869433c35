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
    edf = profile.edf[: design.size]
    return raw_posterior(
        design, coefficients, root, profile.group_blocks, profile.delta2, edf, profile.noise.t_df, grids, width
    )


def raw_posterior(
    design: DesignMatrix,
    coefficients: np.ndarray,
    root: np.ndarray,
    group_blocks: np.ndarray,
    delta2: np.ndarray,
    edf: np.ndarray,
    t_df: float | None,
    grids: Sequence[slice] = (),
    width: int | None = None,
) -> Posterior:
    """The coordinates' covariance is `root @ root.T`, plus `group_blocks` in the groups."""
    both, dense = np.column_stack([coefficients, root]), len(coefficients) - design.groups.size
    raw = np.zeros((width or design.rows.width, both.shape[1]))
    raw[: design.rows.width] = design.basis @ both[: design.size]
    raw[[column for grid in grids for column in range(grid.start, grid.stop)]] = both[design.size : dense]
    raw_root, groups = np.ascontiguousarray(raw[:, 1:]), None
    if design.groups:
        blocks = group_blocks + block_products(root[dense:], root[dense:], len(design.groups.columns))
        groups = GroupEffects(coefficients[None, dense:], blocks[None], (root[dense:] @ raw_root.T)[None])
    return Posterior(
        mean=raw[None, :, 0].copy(),
        covariance=(raw_root @ raw_root.T)[None],
        delta2=delta2[None],
        edf=edf[None],
        groups=groups,
        t_df=t_df,
    )


def constant_covariance(profile: Profile, slopes: Slopes, rows: np.ndarray) -> np.ndarray:
    """Under equal variances, of the combinations `rows` of the model's dense coordinates."""
    through_beta = rows @ profile.direction[: rows.shape[1]]
    loadings, bias = rows.copy(), through_beta @ slopes.bias_root
    loadings[:, profile.slopes] = through_beta @ slopes.estimator.gain
    return loadings @ profile.constant @ loadings.T + bias @ bias.T
