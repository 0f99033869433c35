"""Tests of terms: at each quantile, and over all quantiles at once."""

import numpy as np
import pandas as pd

from semibayes.inference.process import QuantileProcess
from semibayes.linalg.blas import one_blas_thread
from semibayes.results.hypotheses import Hypothesis, of_terms
from semibayes.results.simultaneous import all_zero
from semibayes.results.state import FitState, MeanState, QuantileState
from semibayes.results.wald import independent_rows, p_value, simes, wald
from semibayes.terms import LocalBlock

_OUTER = 0.4  # with no pooling, each side is tested at the one level nearest to this far from the median


@one_blas_thread()
def anova(fit: FitState) -> pd.DataFrame:
    process, found, parallel = _process_of(fit), dict[str, dict[str, float]](), dict[str, float]()
    for hypothesis in of_terms(fit.spec):
        if process is None or not hypothesis.matrix.any():
            whole = simes(at_each(fit, hypothesis)[1])
        else:
            centre, departures = _over_levels(process, hypothesis)
            whole = simes(np.array([centre, departures]))
            parallel.setdefault(hypothesis.term, departures)
        found.setdefault(hypothesis.term, {})[hypothesis.name] = whole
    if isinstance(fit, QuantileState):
        for term, tests in found.items():
            tests["parallel"] = parallel.get(term, np.nan)
    rows = [(term, *test) for term, tests in found.items() for test in tests.items()]
    return pd.DataFrame(rows, columns=["term", "hypothesis", "p_value"])


def _process_of(fit: FitState) -> QuantileProcess | None:
    return fit.process if isinstance(fit, QuantileState) else None


@one_blas_thread()
def at_each(fit: FitState, hypothesis: Hypothesis) -> np.ndarray:
    """(2, series): the statistic and the p-value."""
    posterior, process, blocks = fit.posterior, _process_of(fit), hypothesis.blocks
    # A monotone curve's estimate leans away from flat even when the truth is flat, so no such test holds.
    if not hypothesis.matrix.any() or any(block.monotone for block in blocks):
        return np.full((2, len(posterior.mean)), np.nan)
    separate = isinstance(fit, QuantileState) and process is None
    if separate or any(isinstance(block, LocalBlock) for block in blocks):  # these have no shares to go by
        return all_zero(posterior, hypothesis.matrix)
    out = np.empty((2, len(posterior.mean)))
    for index, (mean, covariance) in enumerate(zip(posterior.mean, posterior.covariance, strict=True)):
        matrix = independent_rows(hypothesis.matrix, np.sqrt(np.maximum(covariance.diagonal(), 0)))
        statistic, rank = wald(matrix @ mean, matrix @ covariance @ matrix.T)
        edf = process.edf[_middle(process)] if process and _pooled(process) else posterior.edf[index]
        out[:, index] = statistic, p_value(statistic, _filled(hypothesis.shares(edf), rank), _df(fit, hypothesis))
    return out


def _df(fit: FitState, hypothesis: Hypothesis) -> float | None:
    """A mean's slopes have their own, as in `coef`."""
    if isinstance(fit, MeanState) and fit.posterior.t_df is not None and not hypothesis.curves:
        return float(fit.slope_dfs[hypothesis.linear - int(fit.spec.layout.formula.intercept)].min())
    return fit.posterior.t_df


def _over_levels(process: QuantileProcess, hypothesis: Hypothesis) -> tuple[float, float]:
    """The p-values of the hypothesis at the middle level, and of there being no change from there to the others.

    They come from the posterior before any monotone constraint, and so hold for such curves too.
    """
    middle, shapes = _middle(process), process.shapes
    loadings = process.directions[:, process.index]
    located = loadings * shapes[middle]
    sds = np.sqrt(np.maximum(((located @ process.covariance) * located).sum(axis=1), 0))
    matrix = independent_rows(hypothesis.matrix, sds)
    loadings = matrix @ loadings

    def tested(contrasts: np.ndarray, offset: np.ndarray | float) -> tuple[float, int]:
        rows = (contrasts[:, None] * loadings).reshape(-1, len(process.mean))
        rows = rows if len(contrasts) == 1 else independent_rows(rows, np.sqrt(process.covariance.diagonal()))
        return wald(rows @ process.mean + offset, rows @ process.covariance @ rows.T)

    def shares(level: int) -> np.ndarray:
        return _filled(hypothesis.shares(process.edf[level]), len(matrix))

    centre = p_value(tested(shapes[[middle]], matrix @ process.offset)[0], shares(middle), process.t_df)
    sides = []
    for levels in (np.arange(middle)[::-1], np.arange(middle + 1, len(shapes))):
        if not len(levels):
            continue
        if _pooled(process):  # the outer level's degrees of freedom are the location's and all that side's departures'
            sums = hypothesis.shares(process.edf[levels[-1]] - process.edf[middle])
            kept = np.clip(sums[:, None] - np.arange(len(levels)), 0, 1).ravel()
        else:
            levels = levels[[np.abs(np.abs(process.levels[levels] - 0.5) - _OUTER).argmin()]]
            kept = (shares(middle) + shares(levels[0])) / 2
        sides.append(p_value(tested(shapes[levels] - shapes[middle], 0)[0], kept, process.t_df))
    return centre, simes(np.array(sides))


def _filled(shares: np.ndarray, rank: int) -> np.ndarray:
    """The hypothesis leaves a curve's least penalised directions free, or adds linear terms, which keep all."""
    return np.append(shares[:rank], np.ones(max(rank - len(shares), 0)))


def _middle(process: QuantileProcess) -> int:
    return int(np.abs(process.levels - 0.5).argmin())


def _pooled(process: QuantileProcess) -> bool:
    return bool(process.shapes.all(axis=0).any())
