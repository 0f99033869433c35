"""Each row's score, which has mean zero wherever the fit is right, and what chance allows of its sums."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from semibayes.inference.population import error_variance
from semibayes.inference.scale import row_scales
from semibayes.linalg.rows import RowMatrix
from semibayes.models.quantile.ties import Ties
from semibayes.results.observed import Observed, moments, pieces
from semibayes.results.prediction import unseen_variance
from semibayes.results.predictors import Errors
from semibayes.results.scales import bounds_of
from semibayes.results.spread import spread_of
from semibayes.results.state import FitState, QuantileState
from semibayes.terms import RandomBlock
from semibayes.terms.training import values_of

_WILD = 0.01  # the share of residuals at each end that is pulled in, so that an outlier cannot blind a test
_MASS_SDS = 2.0  # a quantile this near to a point mass may well lie in it
_LEAST_MASS, _PEAK = 0.01, 5  # a point mass has this share of the rows, and this many times those of its neighbours


@dataclass(frozen=True)
class Scores:
    """For a mean, the residuals. For a quantile, 1 - tau below it and -tau above, give or take `slack` where unsure."""

    tau: float | None
    values: np.ndarray
    variance: np.ndarray | float
    slack: np.ndarray | None = None


@dataclass(frozen=True)
class Totals:
    """Weighted sums of scores within cells. Ties and censoring leave each unsure by `slack`, either way."""

    sums: np.ndarray
    slack: np.ndarray
    modelled: np.ndarray  # their variance, as the model has it, and allowing for clusters
    cautious: np.ndarray  # at least the scores' own squares too, so that a normal law fits skewed sums

    @property
    def certain(self) -> np.ndarray:
        """What is left of the sums when every doubt is settled in the fit's favour."""
        return self.sums - np.clip(self.sums, -self.slack, self.slack)


class Evidence:
    """A fit beside some rows. `estimates` are those of `predict`: in order, and within the response's bounds."""

    def __init__(self, fit: FitState, observed: Observed) -> None:
        self.fit, self.observed, self.layout = fit, observed, fit.spec.layout
        self.values, self.weights, self.clusters = observed.rows.values, observed.weights, observed.sample.clusters
        self.grouping = next((block for block in self.layout.of(RandomBlock) if block.eliminated), None)
        if self.clusters is None and self.grouping is not None and not observed.training:
            # New rows of one group share the error in its intercept.
            self.clusters = _numbered([values_of(observed.sample.variables)[label] for label in self.grouping.factors])
        self.estimates, self.sds = self.fitted(ordered=True)

    def fitted(self, ordered: bool) -> np.ndarray:
        """(2, series, row): the estimates and their SDs."""
        out = np.empty((2, len(self.fit.posterior.mean), len(self.observed)))
        for span, piece in pieces(self.observed.rows):
            out[..., span] = moments(self.fit, piece, ordered)
        return out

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
            slack = np.zeros(count) if scores.slack is None else np.bincount(cells, sizes * scores.slack, count)
            constant = isinstance(scores.variance, float)
            modelled = unit * scores.variance if constant else np.bincount(cells, squared * scores.variance, count)
            if self.clusters is not None:
                modelled = np.maximum(modelled, np.bincount(keys % count, np.bincount(members, weighted) ** 2, count))
            both = np.array([modelled, np.maximum(modelled, own)])
            # The fit has an error of its own. It offsets that of the training rows, and adds to that of others.
            if scores.tau is None:
                error = self._error_of_sums(weights, cells, count)
                both = np.maximum(both, error) if self.observed.training else both + error
            elif not self.observed.training:
                both = both * (1 + len(cells) / self.fit.origin.rows)
            out.append(Totals(sums, slack, *both))
        return out

    @cached_property
    def design(self) -> RowMatrix:
        return self.layout.rows(self.values, len(self.observed))

    @cached_property
    def scales(self) -> np.ndarray:
        return row_scales(spread_of(self.fit), self.design)

    def working(self, series: int) -> tuple[np.ndarray, np.ndarray]:
        """Residuals on the predictor's scale, with the wildest pulled in, and their weights."""
        errors = (self.observed.sample.response - self.estimates[series]) / self.scales
        return np.clip(errors, *np.quantile(errors, [_WILD, 1 - _WILD])) * self.scales, self.weights

    @cached_property
    def _regression(self) -> np.ndarray:
        return Errors(self.fit.posterior, 0).regression

    def _error_of_sums(self, weights: np.ndarray, cells: np.ndarray, count: int) -> np.ndarray:
        """The variance that the coefficients' error gives to each cell's sum of fitted means."""
        posterior, design = self.fit.posterior, self.design.sums(weights, cells.astype(np.int32), count)
        if posterior.groups is not None and self.grouping is not None:
            # The groups' intercepts make up for much of that error, and for all of the overall intercept's.
            made_up = self.grouping.groups(self.values).cluster_products(weights, np.asarray(cells), self._regression)
            design = design + np.pad(made_up, ((0, count - len(made_up)), (0, 0)))
        return ((design @ posterior.covariance[0]) * design).sum(axis=1)

    def _mean_scores(self) -> Scores:
        variance = self.scales**2 * error_variance(spread_of(self.fit))
        if self.layout.of(RandomBlock):
            variance += unseen_variance(self.fit.spec, self.fit.posterior, self.values)
        return Scores(None, self.observed.sample.response - self.estimates[0], variance)

    def _quantile_scores(self, taus: tuple[float, ...]) -> Iterator[Scores]:
        sample, side = self.observed.sample, self.layout.formula.censoring
        ties = Ties.of(sample.response, None)
        masses = _point_masses(sample.response, ties) & (True if sample.observed is None else sample.observed)
        for tau, estimate, sd in zip(taus, self.estimates, self.sds, strict=True):
            moved = self._group_pull(tau)
            residuals = sample.response - np.clip(estimate + moved, *bounds_of(self.fit))
            reach = np.maximum(ties.half_widths, np.abs(moved) / 2)
            tied = np.abs(residuals) <= np.where(masses, np.maximum(reach, _MASS_SDS * sd), reach)
            # The least and the most that each row may count for, as one below the quantile.
            least, most = (((residuals < 0) & ~tied).astype(np.float32), ((residuals < 0) | tied).astype(np.float32))
            if sample.observed is not None:
                # Censored short of its quantile, a row ends short of it with at most the chance that any row has.
                unknown = ~sample.observed & ((side * residuals <= 0) | tied)
                least[unknown], most[unknown] = (0, tau) if side > 0 else (tau, 1)
            slack = (most - least) / 2
            yield Scores(tau, least + slack - np.float32(tau), tau * (1 - tau), slack if slack.any() else None)

    def _group_pull(self, tau: float) -> np.ndarray | float:
        """How far a quantile moves when rows are measured from their group's estimated intercept, not its true one.

        Training rows lie closer to the estimate than to the truth, and new rows further away.
        """
        groups, grouping = self.fit.posterior.groups, self.grouping
        if groups is None or grouping is None:
            return 0.0
        spread, variances = spread_of(self.fit), grouping.groups(self.values).row_variances(groups.blocks.mean(axis=0))
        leverage = variances / (self.scales**2 * error_variance(spread))
        stretch = np.sqrt(1 - np.minimum(leverage, 0.9) if self.observed.training else 1 + leverage)
        quantile, median = np.interp([tau, 0.5], spread.levels, spread.errors)
        return (stretch - 1) * self.scales * (quantile - median)


def _point_masses(response: np.ndarray, ties: Ties) -> np.ndarray:
    """The rows at a value that is more than one step of a grid: at a bound, or far more common than those beside it."""
    distinct, counts = np.unique(response, return_counts=True)
    beside = np.pad(counts, 1)
    peaks = (counts >= _LEAST_MASS * len(response)) & (counts >= _PEAK * np.maximum(beside[:-2], beside[2:]))
    return (ties.sides != 0) | np.isin(response, distinct[peaks])


def _numbered(codes: list[np.ndarray]) -> np.ndarray:
    """Each row's combination of these."""
    return np.unique(codes, axis=1, return_inverse=True)[1].ravel()
