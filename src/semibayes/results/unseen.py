"""Draws of the effects of groups that a fit never saw."""

import numpy as np

from semibayes.design.layout import NewRows
from semibayes.results.state import FitState
from semibayes.tables import Table
from semibayes.terms import RandomBlock
from semibayes.terms.values import evaluate


def unseen_effects(fit: FitState, table: Table, new: NewRows, draws: int, rng: np.random.Generator) -> np.ndarray:
    """(draw, complete row), shared by the rows of a group. With `new_groups`, each row is a group of its own."""
    layout, count = fit.spec.layout, int(new.complete.sum())
    blocks = [block for block in layout.of(RandomBlock) if (block.codes(new.values) < 0).any()]
    if not blocks:
        return np.broadcast_to(0.0, (draws, count))
    variances = dict(zip(fit.spec.penalty_names, np.median(fit.posterior.delta2, axis=0), strict=True))
    variables = {variable.label: variable for variable in layout.formula.predictors}
    out, table = np.zeros((draws, count)), table.take(np.flatnonzero(new.complete))
    for block in blocks:
        unseen, groups = block.codes(new.values) < 0, np.arange(count)
        if not layout.new_groups:
            codes = [evaluate(variables[label], table).codes for label in block.factors]  # type: ignore[union-attr]
            groups = np.unique(codes, axis=1, return_inverse=True)[1].ravel()
        for name, column in zip(block.penalty_names, block.columns(new.values), strict=True):
            effects = rng.standard_normal((draws, groups.max() + 1))[:, groups]
            effects *= np.sqrt(variances[name]) * column * unseen
            out += effects
    return out
