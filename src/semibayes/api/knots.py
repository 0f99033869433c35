"""Curves whose knots and penalty follow how fast they bend, where a first fit shows that even ones will not do."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from semibayes.api.first_fit import FirstFit
from semibayes.design import Sample, Spec
from semibayes.inference.robust import thinned
from semibayes.inference.roughness import Binned, local_edfs, roughness
from semibayes.terms import CurveBlock, Values
from semibayes.terms.base import Term
from semibayes.terms.smooth import Smooth
from semibayes.terms.splines import Spline
from semibayes.terms.training import values_of

_MOST_ROWS = 100_000  # that are looked at
_BINS = 12  # between two knots
_FAR, _PRIOR_ROWS = 10.0, 10  # a stretch's spread ignores residuals so many times the usual, and leans on that usual
_CLIP = 2.0  # SDs: a residual counts for no more, so that an outlier is no bend
_KNOTS_AN_EDF = 2.0
_MOST_FUNCTIONS, _MOST_COLUMNS = 60, 240  # of a curve, and of all its levels together
_OLD_SHARE = 0.3  # of the knots stay as they were, for the quantiles and the spread, which may bend elsewhere


def adapted(spec: Spec, sample: Sample, first: FirstFit, weights: np.ndarray) -> list[Term]:
    """The curves that a first fit could not follow, each with a new spline."""
    formula = spec.layout.formula
    blocks = {block.name: block for block in spec.layout.of(CurveBlock)}
    terms = [term for term in formula.of(Smooth) if term.adapts(blocks[term.name])]
    if not terms or not first.residuals.any():
        return []
    some = thinned(len(sample), _MOST_ROWS)
    values = {label: column[some] for label, column in values_of(sample.variables).items()}
    information, clusters = (None if part is None else part[some] for part in (first.information, sample.clusters))
    rows = _Rows(values, first.residuals[some], information, weights[some], clusters)
    splines = {
        term: _following(blocks[term.name], rows.binned(blocks[term.name], first.coefficients)) for term in terms
    }
    return [replace(term, spline=spline) for term, spline in splines.items() if spline is not None]


@dataclass(frozen=True)
class _Rows:
    values: Values
    residuals: np.ndarray
    information: np.ndarray | None
    weights: np.ndarray
    clusters: np.ndarray | None

    def binned(self, block: CurveBlock, coefficients: np.ndarray) -> Binned:
        x, breaks = self.values[block.covariates[0]], block.splines[0].breaks
        series, count = max(len(block.levels), 1), _BINS * (len(breaks) - 1)
        cells = np.minimum(np.interp(x, breaks, np.arange(len(breaks)) * _BINS).astype(np.intp), count - 1)
        cells += count * self.values[block.by or ""] if block.levels else 0
        errors, gains = self._standardised(cells // _BINS)
        if block.by is not None and not block.levels:
            gains *= self.values[block.by] - block.by_centre
        scores, information = self.weights * gains * errors, self.weights * gains**2

        def sums(values: np.ndarray) -> np.ndarray:
            return np.bincount(cells, values, series * count).reshape(series, count)

        totals = np.maximum(sums(information), 1e-300)
        variances = np.maximum(sums(information * self.weights), 1e-300) * np.mean(errors**2)
        if self.clusters is not None:
            together = np.bincount(
                pd.factorize(self.clusters * np.int64(count * series) + cells // (4 * _BINS))[0], scores
            )
            variances *= max(together @ together / (scores @ scores + 1e-300), 1)
        centres, fitted = sums(information * (x - breaks[0])) / totals, []
        for level, at in enumerate(centres):
            shape = block.shape_rows({block.covariates[0]: breaks[0] + at}, len(coefficients), level)
            fitted.append(shape.times(coefficients))
        precisions = np.where(totals > 1e-12 * totals.max(), totals / variances * totals, 0)
        squares = sums(scores**2) * (precisions / totals) ** 2 * (self.information is not None)
        return Binned(centres / np.ptp(breaks), np.array(fitted), sums(scores) / totals, precisions, squares)

    def _standardised(self, spans: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Huber's pseudo-residuals, in units of the SD between each row's two knots. Also one over that SD."""
        if self.information is not None:
            return self.residuals * np.sqrt(self.information), np.sqrt(self.information)
        sizes = np.abs(self.residuals)
        sizes = np.minimum(sizes, _FAR * sizes.mean())
        means = (np.bincount(spans, sizes) + _PRIOR_ROWS * sizes.mean()) / (np.bincount(spans) + _PRIOR_ROWS)
        gains = (np.sqrt(2 / np.pi) / means)[spans]
        errors = np.clip(self.residuals * gains, -_CLIP, _CLIP)
        return (errors - self.weights @ errors / self.weights.sum()) / np.mean(np.abs(errors) < _CLIP), gains


def _following(block: CurveBlock, bins: Binned) -> Spline | None:
    """Knots in proportion to the smoother's local degrees of freedom, if the curve needs new ones."""
    spline = block.splines[0]
    nodes = (spline.breaks - spline.breaks[0]) / np.ptp(spline.breaks)
    if (logs := roughness(bins, nodes)) is None:
        return None
    edges = np.interp(np.arange(bins.x.shape[1] + 1) / _BINS, np.arange(len(nodes)), nodes)
    edfs = local_edfs(bins, nodes, logs)
    most = max(min(_MOST_FUNCTIONS, _MOST_COLUMNS // len(bins.x)), spline.size)
    functions = int(np.clip(_KNOTS_AN_EDF * edfs.sum() + spline.degree, spline.size, most))
    position = np.append(0, np.cumsum((1 - _OLD_SHARE) * edfs / edfs.sum() + _OLD_SHARE / len(edfs)))
    knots = np.interp(np.linspace(0, 1, functions - spline.degree + 1), position, edges)
    breaks = spline.breaks[0] + knots * np.ptp(spline.breaks)
    breaks[-1] = spline.breaks[-1]
    steps = np.exp(np.interp(knots, nodes, logs)) * np.gradient(knots)
    return Spline(breaks, spline.degree, steps=steps / np.exp(np.log(steps).mean()))
