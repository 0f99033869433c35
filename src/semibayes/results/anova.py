"""Tests of terms: at each quantile, and over all quantiles at once."""

import numpy as np
import pandas as pd

from semibayes.inference.process import QuantileProcess
from semibayes.linalg.blas import one_blas_thread
from semibayes.results.hypotheses import Hypothesis, of_terms
from semibayes.results.simultaneous import all_zero
from semibayes.results.state import FitState, MeanState, QuantileState
from semibayes.results.wald import either, independent_rows, p_value, simes, whitener
from semibayes.terms import LocalBlock

_TAUS = (0.025, 0.1, 0.25, 0.5, 0.75, 0.9, 0.975)
# Combinations of those. Most effects show in the first two, and any other in the last.
_CENTRE = np.array([[0, 0.2, 0.2, 0.2, 0.2, 0.2, 0]])
_SPREAD = np.array([[0, -1.0, 0, 0, 0, 1, 0]])
_SHAPE = np.diff(np.eye(len(_TAUS)), axis=0)


@one_blas_thread()
def anova(fit: FitState) -> pd.DataFrame:
    process = fit.process if isinstance(fit, QuantileState) else None
    found: dict[str, dict[str, float]] = {}
    for hypothesis in of_terms(fit.spec):
        if process is None:
            whole, parallel = simes(at_each(fit, hypothesis)), np.nan
        else:
            weights = process.weights(np.clip(_TAUS, process.levels[0], process.levels[-1]).tolist())
            centre, spread, shape = _across(process, hypothesis, [c @ weights for c in (_CENTRE, _SPREAD, _SHAPE)])
            whole = either(centre, parallel := either(spread, shape))
        tests = found.setdefault(hypothesis.term, {})
        tests[hypothesis.name] = whole
        if isinstance(fit, QuantileState):  # that of the whole term, which comes first, is shown last
            tests["parallel"] = tests.pop("parallel", parallel)
    rows = [(term, *test) for term, tests in found.items() for test in tests.items()]
    return pd.DataFrame(rows, columns=["term", "hypothesis", "p_value"])


@one_blas_thread()
def at_each(fit: FitState, hypothesis: Hypothesis) -> np.ndarray:
    """The p-value for each series."""
    posterior, blocks = fit.posterior, hypothesis.blocks
    # A monotone curve's estimate leans away from flat even when the truth is flat, so no such test holds.
    if not hypothesis.matrix.any() or any(block.monotone for block in blocks):
        return np.full(len(posterior.mean), np.nan)
    if isinstance(fit, QuantileState) and fit.process is not None:
        return _across(fit.process, hypothesis, list(fit.process.weights(fit.taus)[:, None]))
    if not isinstance(fit, MeanState) or any(isinstance(block, LocalBlock) for block in blocks):
        return all_zero(posterior, hypothesis.matrix)  # these do not say how far each direction was shrunk
    covariance, df = posterior.covariance[0], posterior.t_df
    matrix = independent_rows(hypothesis.matrix, np.sqrt(np.abs(covariance.diagonal())))
    matrix = whitener(matrix @ covariance @ matrix.T) @ matrix
    if df is not None and not blocks:  # slopes have their own, as in `coef`
        df = float(fit.slope_dfs[hypothesis.linear - int(fit.spec.layout.formula.intercept)].min())
    statistic, shares = np.square(matrix @ posterior.mean[0]).sum(), hypothesis.shares(posterior.edf[0], len(matrix))
    # The mean's smoothing is a mode, which follows the noise. As in mgcv, 2h - h^2 in place of h allows for that.
    return np.array([p_value(statistic, shares * (2 - shares), df)])


def _across(process: QuantileProcess, hypothesis: Hypothesis, combinations: list[np.ndarray]) -> np.ndarray:
    """The p-value at each set of combinations of the levels, from before any monotone constraint."""
    loadings, sds = process.directions[:, process.index], np.sqrt(process.covariance.diagonal())
    matrix = independent_rows(hypothesis.matrix, np.linalg.norm(loadings * sds, axis=1))
    loadings, offset, out = matrix @ loadings, matrix @ process.offset, []
    for weights in combinations:
        shapes = weights @ process.shapes
        shapes[np.abs(shapes) < 1e-12] = 0
        rows = (shapes[:, None] * loadings).reshape(-1, len(sds))
        estimate = rows @ process.mean + np.outer(weights.sum(axis=1), offset).ravel()
        turn = whitener(process.covariance.of(rows))
        if process.noise is not None:
            shares = np.maximum(np.linalg.eigvalsh(process.noise.of(turn @ rows)), 0)
        else:  # the location's shares are larger than those of the departures from it, and so are safe
            shares = hypothesis.shares(process.edf[np.abs(process.levels - 0.5).argmin()], len(matrix))
            shares = np.sort(np.tile(shares, len(weights)))[::-1][: len(turn)]
        out.append(p_value(np.square(turn @ estimate).sum(), shares, process.t_df))
    return np.array(out)
