"""Curves that the other terms could nearly stand in for (concurvity)."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import lapack, solve_triangular

from semibayes.checks.findings import Finding, judged
from semibayes.checks.scores import Evidence
from semibayes.inference.robust import thinned
from semibayes.results.observed import values_at
from semibayes.terms import CurveBlock, LinearBlock, LocalBlock
from semibayes.terms.splines import Spline

_MOST_EXPLAINED = 0.9
_LEAST_DF = 20  # with fewer rows to spare, the other terms explain anything
_LOCAL_KNOTS = 12


@dataclass(frozen=True)
class _Regression:
    """Of fitted curves, one for each quantile, on some of the design's columns."""

    gram: np.ndarray
    products: np.ndarray  # (width, tau)
    squares: np.ndarray  # (tau,)
    rows: int

    def explained(self, blocks: list[CurveBlock | LinearBlock]) -> float:
        """The largest adjusted R^2, or NaN where the rows are too few to tell."""
        columns = np.concatenate([[0], *(block.first + np.arange(block.size) for block in blocks)])
        lengths = np.sqrt(self.gram.diagonal()[columns].clip(1e-300))
        root, pivots, rank, _ = lapack.dpstrf(
            self.gram[np.ix_(columns, columns)] / np.outer(lengths, lengths), 1e-9, lower=1
        )
        if self.rows - rank < _LEAST_DF:
            return np.nan
        parts = solve_triangular(
            root[:rank, :rank], (self.products[columns] / lengths[:, None])[pivots[:rank] - 1], lower=True
        )
        left = 1 - (parts**2).sum(axis=0) / self.squares.clip(1e-300)
        return float(np.clip(1 - left.min() * (self.rows - 1) / (self.rows - rank), 0, 1))


def dependence(evidence: Evidence) -> list[Finding]:
    layout, chosen = evidence.layout, thinned(len(evidence.observed))
    values, count = values_at(evidence.values, chosen), len(evidence.weights[chosen])
    coarse = replace(layout, blocks=tuple(_coarsened(b) if isinstance(b, LocalBlock) else b for b in layout.blocks))
    own_rows, rows = layout.rows(values, count), coarse.rows(values, count)
    gram, findings = rows.gram(np.ones(count)), []
    terms: list[CurveBlock | LinearBlock] = [*coarse.of(LinearBlock), *coarse.of(CurveBlock)]
    for block in layout.of(CurveBlock):
        others = [other for other in terms if not _overlap_by_design(block, other)]
        if not others:
            continue
        inside = np.isin(np.arange(layout.width), block.first + np.arange(block.size))
        fitted = np.array([own_rows.times(mean * inside) for mean in evidence.fit.posterior.mean])
        # A constant effect of `by` is no part of the curve's shape, and other terms may hold it by design.
        constants = [np.ones(count), *([values[block.by]] if block.by is not None and not block.levels else [])]
        fitted -= np.linalg.lstsq(np.transpose(constants), fitted.T)[0].T @ constants
        products = np.column_stack([rows.transpose_times(curve) for curve in fitted])
        regression = _Regression(gram, products, (fitted**2).sum(axis=1), count)
        share = regression.explained(others)
        if np.isnan(share):
            continue
        nearest = max(others, key=lambda other: regression.explained([other])) if share > _MOST_EXPLAINED else others[0]
        advice = (
            f"The other terms, above all {nearest.name}, can mimic {share:.0%} of {block.name}, so the data hardly "
            "tell their effects apart. Predictions within the data are sound. To interpret the terms, drop one of them."
        )
        findings.append(
            judged(
                "dependence", block.name, "share that other terms explain", share, (-np.inf, _MOST_EXPLAINED), advice
            )
        )
    return findings


def _overlap_by_design(block: CurveBlock, other: CurveBlock | LinearBlock) -> bool:
    """As in `x + s(x)` or `s(x) + s(x, by=g)`, where the design itself settles which term holds what."""
    if isinstance(other, LinearBlock):
        return bool(set(other.numeric) & set(block.covariates))
    rival_coefficients = (
        all(term.by is not None and not term.levels for term in (block, other)) and block.by != other.by
    )
    return bool(set(other.covariates) & set(block.covariates)) and not rival_coefficients


def _coarsened(block: CurveBlock) -> CurveBlock:
    """A `local()` curve's fine grid could mimic far more than its smoother can."""
    grid = block.splines[0].breaks
    knots = grid[np.linspace(0, len(grid) - 1, min(_LOCAL_KNOTS, len(grid))).astype(int)]
    return replace(block, splines=(Spline(knots, 1),))
