"""Curves whose knots and penalty follow how fast they bend, where a first fit shows that even ones will not do."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from semibayes.api.first_fit import FirstFit
from semibayes.design import Sample, Spec
from semibayes.inference.robust import thinned
from semibayes.inference.roughness import Binned, local_edfs, roughness
from semibayes.linalg.jit import doubles, kernel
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
    rows = _Rows(values, first.residuals[some], information, doubles(weights[some]), clusters)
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
        cells = block.splines[0].cells(x, count)
        if block.levels:
            cells += count * self.values[block.by or ""]
        errors, gains = self._standardised(cells)
        if block.by is not None and not block.levels:
            gains = gains * (self.values[block.by] - block.by_centre)
        sums = np.zeros((5, series, count))
        _bin_sums(cells, doubles(x), breaks[0], errors, gains, self.weights, sums.reshape(5, -1))
        totals, variances = np.maximum(sums[:2], 1e-300)
        variances *= errors @ errors / len(errors)
        if self.clusters is not None:
            scores = self.weights * gains * errors
            together = np.bincount(
                pd.factorize(self.clusters * np.int64(count * series) + cells // (4 * _BINS))[0], scores
            )
            variances *= max(together @ together / (scores @ scores + 1e-300), 1)
        centres, fitted = sums[2] / totals, []
        for level, at in enumerate(centres):
            shape = block.shape_rows({block.covariates[0]: breaks[0] + at}, len(coefficients), level)
            fitted.append(shape.times(coefficients))
        precisions = np.where(totals > 1e-12 * totals.max(), totals / variances * totals, 0)
        squares = sums[4] * (precisions / totals) ** 2 * (self.information is not None)
        return Binned(centres / (breaks[-1] - breaks[0]), np.array(fitted), sums[3] / totals, precisions, squares)

    def _standardised(self, cells: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Huber's pseudo-residuals, in units of the SD between each row's two knots. Also one over that SD."""
        if self.information is not None:
            return self._pearson
        (sizes, usual), spans = self._sizes, cells // _BINS
        means = (np.bincount(spans, sizes) + _PRIOR_ROWS * usual) / (np.bincount(spans) + _PRIOR_ROWS)
        gains = (np.sqrt(2 / np.pi) / means)[spans]
        errors = (self.residuals * gains).clip(-_CLIP, _CLIP)
        unclipped = np.count_nonzero(np.abs(errors) < _CLIP) / len(errors)
        return (errors - self.weights @ errors / self.weights.sum()) / unclipped, gains

    @cached_property
    def _pearson(self) -> tuple[np.ndarray, np.ndarray]:
        assert self.information is not None
        return self.residuals * (gains := np.sqrt(self.information)), gains

    @cached_property
    def _sizes(self) -> tuple[np.ndarray, float]:
        """Of the residuals, and their mean."""
        sizes = np.abs(self.residuals)
        return (sizes := np.minimum(sizes, _FAR * sizes.mean())), sizes.mean()


@kernel
def _bin_sums(
    cells: np.ndarray,
    x: np.ndarray,
    origin: float,
    errors: np.ndarray,
    gains: np.ndarray,
    weights: np.ndarray,
    out: np.ndarray,
) -> None:
    """Of the information, that times the weight, that times x, the scores, and their squares."""
    for row in range(len(cells)):
        cell, gain = cells[row], weights[row] * gains[row]
        information, score = gain * gains[row], gain * errors[row]
        out[0, cell] += information
        out[1, cell] += information * weights[row]
        out[2, cell] += information * (x[row] - origin)
        out[3, cell] += score
        out[4, cell] += score * score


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
