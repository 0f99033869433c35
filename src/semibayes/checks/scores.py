"""Each row's score, which has mean zero wherever the fit is right, and what chance allows of its sums."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from semibayes.inference.population import error_variance
from semibayes.linalg.rows import RowMatrix
from semibayes.results.observed import Observed, moments, pieces
from semibayes.results.prediction import row_scales, unseen_variance
from semibayes.results.spread import spread_of
from semibayes.results.state import FitState, QuantileState
from semibayes.terms import RandomBlock

_HEAP = 0.002  # a response that this share of the rows have, and at least three, is a heap


@dataclass(frozen=True)
class Scores:
    """For a mean, the residuals. For a quantile, 1 - tau below it and -tau above, give or take `slack` where unsure."""

    tau: float | None
    values: np.ndarray
    variance: np.ndarray | float
    slack: np.ndarray | None = None


@dataclass(frozen=True)
class Totals:
    """Weighted sums of scores within cells, moved towards zero as far as ties and censoring allow."""

    sums: np.ndarray
    modelled: np.ndarray  # their variance, as the model has it, and allowing for clusters
    cautious: np.ndarray  # at least the scores' own squares too, so that a normal law fits skewed sums


class Evidence:
    """A fit beside some rows."""

    def __init__(self, fit: FitState, observed: Observed) -> None:
        self.fit, self.observed, self.layout = fit, observed, fit.spec.layout
        self.values, self.weights, self.clusters = observed.rows.values, observed.weights, observed.sample.clusters
        self.grouping = next((block.group for block in self.layout.of(RandomBlock) if block.eliminated), None)
        if self.clusters is None and self.grouping is not None and not observed.training:
            # New rows of one group share the error in its intercept.
            self.clusters = observed.sample.variables[self.grouping].codes  # type: ignore[union-attr]
        self.estimates, self.sds = np.empty((2, len(fit.posterior.mean), len(observed)))
        for span, piece in pieces(observed.rows):
            self.estimates[:, span], self.sds[:, span] = moments(fit, piece, ordered=False)

    @cached_property
    def scores(self) -> list[Scores]:
        return (
            list(self._quantile_scores(self.fit.taus)) if isinstance(self.fit, QuantileState) else [self._mean_scores()]
        )

    def totals(self, cells: np.ndarray, count: int, factor: np.ndarray | None = None) -> list[Totals]:
        """For each quantile. `factor` multiplies each row's score."""
        weights = self.weights if factor is None else self.weights * factor
        sizes, squared = np.abs(weights), weights**2
        if self.clusters is not None:
            members, keys = pd.factorize(self.clusters.astype(np.int64) * count + cells)
        unit, out = np.bincount(cells, squared, count), []
        for scores in self.scores:
            weighted = weights * scores.values
            sums, own = np.bincount(cells, weighted, count), np.bincount(cells, weighted**2, count)
            if scores.slack is not None:
                slack = np.bincount(cells, sizes * scores.slack, count)
                sums -= np.clip(sums, -slack, slack)
            constant = isinstance(scores.variance, float)
            modelled = unit * scores.variance if constant else np.bincount(cells, squared * scores.variance, count)
            if self.clusters is not None:
                modelled = np.maximum(modelled, np.bincount(keys % count, np.bincount(members, weighted) ** 2, count))
            both = np.array([modelled, np.maximum(modelled, own)])
            # The fit has an error of its own. It offsets that of the training rows, and adds to that of others.
            if scores.tau is None:
                design = self._design.sums(weights, cells.astype(np.int32), count)
                error = ((design @ self.fit.posterior.covariance[0]) * design).sum(axis=1)
                both = np.maximum(both, error) if self.observed.training else both + error
            elif not self.observed.training:
                both = both * (1 + len(cells) / self.fit.origin.rows)
            out.append(Totals(sums, *both))
        return out

    @cached_property
    def _design(self) -> RowMatrix:
        return self.layout.rows(self.values, len(self.observed))

    @cached_property
    def _scales(self) -> np.ndarray:
        return row_scales(spread_of(self.fit), self._design)

    def _mean_scores(self) -> Scores:
        variance = self._scales**2 * error_variance(spread_of(self.fit))
        if self.layout.of(RandomBlock):
            variance += unseen_variance(self.fit.spec, self.fit.posterior, self.values)
        return Scores(None, self.observed.sample.response - self.estimates[0], variance)

    def _quantile_scores(self, taus: tuple[float, ...]) -> Iterator[Scores]:
        sample, heaps = self.observed.sample, _heaps(self.observed.sample.response)
        for tau, estimate, sd in zip(taus, np.sort(self.estimates, axis=0), self.sds, strict=True):
            moved = self._group_pull(tau)
            residuals = sample.response - estimate - moved
            below = (residuals < 0).astype(np.float32)
            tied = np.abs(residuals) < np.abs(moved) / 2
            if heaps is not None:
                reach = np.where(residuals > 0, heaps[0], heaps[1])
                tied |= (reach > 0) & (np.abs(residuals) <= np.maximum(reach, 2 * sd))
            below[tied], slack = 0.5, tied * np.float32(0.5)
            if sample.observed is not None:
                # Wherever it was censored, a row short of its quantile has a chance from 0 to tau of ending before it.
                unknown = ~sample.observed & (residuals <= 0)
                below[unknown] = slack[unknown] = tau / 2
            yield Scores(tau, below - np.float32(tau), tau * (1 - tau), slack if slack.any() else None)

    def _group_pull(self, tau: float) -> np.ndarray | float:
        """How far a quantile moves when rows are measured from their group's estimated intercept, not its true one.

        Training rows lie closer to the estimate than to the truth, and new rows further away.
        """
        groups, grouping = self.fit.posterior.groups, self.grouping
        if groups is None or grouping is None:
            return 0.0
        spread, codes = spread_of(self.fit), self.values[grouping]
        leverage = groups.variance.mean(axis=0)[codes] * (codes >= 0) / (self._scales**2 * error_variance(spread))
        stretch = np.sqrt(1 - np.minimum(leverage, 0.9) if self.observed.training else 1 + leverage)
        quantile, median = np.interp([tau, 0.5], spread.levels, spread.errors)
        return (stretch - 1) * self._scales * (quantile - median)


def _heaps(response: np.ndarray) -> np.ndarray | None:
    """(2, row): how far below and above itself a heaped response stands for; zero for other responses."""
    distinct, counts = np.unique(response, return_counts=True)
    heaped = counts >= max(3, _HEAP * len(response))
    if not heaped.any():
        return None
    gaps = np.pad(np.diff(distinct), 1, mode="edge") / 2
    return (np.array([gaps[:-1], gaps[1:]]) * heaped)[:, np.searchsorted(distinct, response)]
