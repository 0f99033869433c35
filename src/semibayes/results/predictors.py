"""The linear predictor at some rows as a random quantity: its draws, and the error of any smooth function of it."""

from dataclasses import dataclass, replace

import numpy as np

from semibayes.design.layout import NewRows
from semibayes.inference.posterior import Posterior
from semibayes.linalg.groups import Groups, block_products
from semibayes.linalg.rows import RowMatrix
from semibayes.results.draws import draws_of_fit
from semibayes.results.estimates import combine, critical_value
from semibayes.results.state import FitState
from semibayes.settings import check_count


@dataclass(frozen=True)
class Predictor:
    rows: RowMatrix
    groups: Groups
    offset: np.ndarray | float

    @classmethod
    def of(cls, fit: FitState, new: NewRows) -> "Predictor":
        layout = fit.spec.layout
        return cls(layout.rows(new.values, len(new.index)), layout.groups(new.values), new.offset)

    def mean(self, posterior: Posterior, index: int) -> np.ndarray:
        effects = 0.0 if posterior.groups is None else self.groups.times(posterior.groups.mean[index])
        return self.rows.times(posterior.mean[index]) + effects + self.offset

    def gradient(self, weights: np.ndarray) -> np.ndarray:
        """Of the weighted sum over the rows: in the raw coefficients, and then in the groups' effects."""
        return np.concatenate([self.rows.transpose_times(weights), self.groups.transpose_times(weights)])


class Errors:
    """Of one series. The groups' errors are `regression` times the coefficients', plus an independent part, `own`."""

    def __init__(self, posterior: Posterior, index: int) -> None:
        self.posterior = replace(posterior, groups=None).take([index])
        covariance = posterior.covariance[index]
        self.regression, self.own = np.empty((0, len(covariance))), np.empty((0, 1, 1))
        if (groups := posterior.groups) is not None:
            cross, sds = groups.cross(index, np.arange(groups.mean.shape[1])), np.sqrt(covariance.diagonal() + 1e-300)
            self.regression = cross / sds @ np.linalg.pinv(covariance / sds / sds[:, None], 1e-10, True) / sds
            self.own = groups.blocks[index] - block_products(self.regression, cross, groups.blocks.shape[-1])

    def reduced(self, gradient: np.ndarray) -> np.ndarray:
        """A `Predictor.gradient` as one in the coefficients alone, and last the variance that this leaves out."""
        dense, effects = np.split(gradient, [self.regression.shape[1]])
        by_group = effects.reshape(self.own.shape[:2])
        left = np.einsum("gi,gij,gj->", by_group, self.own, by_group)
        return np.append(dense + effects @ self.regression, max(left, 0))

    def intervals(self, values: np.ndarray, reduced: np.ndarray, level: float) -> np.ndarray:
        """(COLUMNS, item), by the delta method, for functions with these values and `reduced` gradients."""
        centre, sd, lower, upper = combine(self.posterior, reduced[:, :-1], level).values[:, 0]
        more = np.sqrt(reduced[:, -1])
        below, above = np.hypot([centre - lower, upper - centre], critical_value(self.posterior, level) * more)
        return np.array([values, np.hypot(sd, more), values - below, values + above])


class ErrorDraws:
    """Draws of the error in each series' predictor. Draw j is the same at any rows, and is draw j of `Fit.draws`."""

    def __init__(self, fit: FitState, count: int | None = None, rng: np.random.Generator | None = None) -> None:
        """With `rng`, the draws are picked at random, and else evenly."""
        posterior, every = fit.posterior, draws_of_fit(fit).coefficients
        every = every.reshape(len(every), -1, every.shape[-1])
        total = every.shape[1]
        if rng is None and count is not None:
            check_count("draws", count, 1, total)
        self.count = count = total if count is None else count
        self._picks = np.arange(count) * total // count if rng is None else rng.integers(total, size=count)
        self._dense = (every - posterior.mean[:, None])[:, self._picks]
        self._errors = [] if posterior.groups is None else [Errors(posterior, index) for index in range(len(every))]
        self._seed = 0 if rng is None else int(rng.integers(2**62))

    def at(self, predictor: Predictor) -> np.ndarray:
        """(series, draw, row)"""
        out = np.array([predictor.rows.times_columns(dense.T).T for dense in self._dense])
        if self._errors:
            present, effects = predictor.groups.compact()
            size = len(present.columns)
            groups = effects[::size] // size
            # A stream for each group gives it the same draws whichever rows are asked for.
            noise = np.array([np.random.default_rng([self._seed, g]).normal(size=(size, self.count)) for g in groups])
            for series, errors, dense in zip(out, self._errors, self._dense, strict=True):
                sizes, axes = np.linalg.eigh(errors.own[groups])
                root = (axes * np.sqrt(np.maximum(sizes, 0))[:, None]) @ axes.swapaxes(1, 2)
                drawn = root @ noise + (errors.regression[effects] @ dense.T).reshape(noise.shape)
                for position, column in enumerate(present.columns):
                    series += column * drawn[present.codes, position].T
        return out
