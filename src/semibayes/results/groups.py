"""Random effects: each group's own, and how they vary between groups."""

import numpy as np
import pandas as pd

from semibayes.errors import InputError
from semibayes.inference.posterior import Posterior
from semibayes.results.estimates import Estimates, critical_value
from semibayes.results.state import FitState
from semibayes.terms import RandomBlock


def random_effects(fit: FitState, level: float) -> pd.DataFrame:
    """The column `effect` is there only if some are slopes."""
    blocks, posterior = _blocks(fit), fit.posterior
    mean, variance = np.concatenate([_moments(posterior, block) for block in blocks], axis=2)
    labels = [(b.name, group, effect) for b in blocks for group in b.levels for effect in b.effects]
    columns = dict(zip(("term", "group", "effect"), np.array(labels, object).T, strict=True))
    if not any(block.slopes for block in blocks):
        del columns["effect"]
    return Estimates.symmetric(mean, variance, critical_value(posterior, level)).table(fit.keys, columns)


def variance_components(fit: FitState) -> pd.DataFrame:
    """Each effect's SD between groups, and its correlation with each earlier effect of its term."""
    rows = []
    for block in _blocks(fit):
        for index, delta2 in enumerate(fit.posterior.delta2):
            own = delta2[[fit.spec.penalty_names.index(name) for name in block.penalty_names]]
            covariance = block.loadings * own @ block.loadings.T
            sds, keys = np.sqrt(covariance.diagonal()), {name: key[index] for name, key in fit.keys.items()}
            rows += [
                {"term": block.name, **keys, "groups": len(block.levels), "effect": effect, "sd": sds[row]}
                | {f"correlation with {block.effects[j]}": covariance[row, j] / sds[row] / sds[j] for j in range(row)}
                for row, effect in enumerate(block.effects)
            ]
    return pd.DataFrame(rows)


def components(posterior: Posterior, block: RandomBlock) -> tuple[np.ndarray, np.ndarray]:
    """Their means (series, group, component), and their covariance within each group."""
    shape = len(posterior.mean), len(block.levels), len(block.loadings)
    if block.eliminated:
        assert posterior.groups is not None
        return posterior.groups.mean.reshape(shape), posterior.groups.blocks
    columns = block.first + np.arange(block.size).reshape(shape[1:])
    return posterior.mean[:, columns], posterior.covariance[:, columns[:, :, None], columns[:, None]]


def _blocks(fit: FitState) -> list[RandomBlock]:
    if not (blocks := fit.spec.layout.of(RandomBlock)):
        raise InputError("The formula has no random intercept, such as (1 | g).")
    return blocks


def _moments(posterior: Posterior, block: RandomBlock) -> np.ndarray:
    mean, covariance = components(posterior, block)
    variance = np.einsum("ij,tgjk,ik->tgi", block.loadings, covariance, block.loadings)
    return np.reshape([mean @ block.loadings.T, variance], (2, len(mean), -1))
