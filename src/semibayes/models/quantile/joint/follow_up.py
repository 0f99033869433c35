"""What censoring hides: the rows whose quantile lies beyond their follow-up, and the coefficients that rest on them."""

import numpy as np
from scipy.linalg import eigh

from semibayes.inference.process import FollowUp
from semibayes.models.quantile.joint.indicators import Indicators, summed

_NONE = 1e-9  # of a direction's size over all the rows
_MOSTLY = 0.5  # of the rows that should lie beyond a quantile: if more were lost, it is no chance that none is seen
_TOUCHED = 1e-4


def follow_up(at: Indicators, highest: float) -> FollowUp | None:
    """A direction of the flat coordinates is blind at a level if no row that is still followed there bears on it."""
    problem, design = at.problem, at.problem.design
    if (observed := problem.observed) is None:
        return None

    def grams(rows: slice) -> tuple[np.ndarray, np.ndarray]:
        followed, some = at.residuals(rows) >= 0, design.rows.take(rows)
        lost = (1 - at.below(rows)) * ~observed[rows, None] / (1 - at.levels)
        return some.grams(followed.astype(float)), some.grams(lost)

    basis = design.basis[:, problem.prior.precision(np.zeros(len(problem.prior.power))) == 0]
    followed, lost = (basis.T @ raw @ basis for raw in summed(design.rows, grams))
    total, blind = basis.T @ design.gram @ basis, []
    for seen, missed in zip(followed, lost, strict=True):
        sizes, directions = eigh(seen, total) if len(total) else (np.empty(0), total)
        directions = directions[:, sizes < _NONE]
        shares, turn = np.linalg.eigh(directions.T @ missed @ directions)
        blind.append((basis @ directions @ turn[:, shares > _MOSTLY]).T * np.sqrt(len(design)))
    levels = np.repeat(np.arange(len(blind)), [len(some) for some in blind])
    stacked, gaps = np.vstack(blind), at.response - problem.response[observed].max()

    def unseen(rows: slice) -> tuple[np.ndarray]:
        hidden = at.residuals(rows) < gaps[rows, None]
        if len(stacked):
            touched = np.abs(design.rows.take(rows).times_columns(stacked.T)) > _TOUCHED
            hidden |= touched @ (levels[:, None] == np.arange(len(blind)))
        return (problem.mass[rows] @ hidden,)

    return FollowUp(1, highest, summed(design.rows, unseen)[0] / problem.mass.sum(), stacked, levels)
