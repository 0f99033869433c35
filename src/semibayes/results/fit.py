"""What every fit can do, whichever model it is of and however many quantiles it has."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from os import PathLike
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from semibayes.design import Sample, Spec, training_sample
from semibayes.errors import InputError, listing
from semibayes.numerics.posterior import Draws, Posterior, Spread, draws_of
from semibayes.results import questions, summary
from semibayes.results.curves import curve_points
from semibayes.results.estimates import Estimates, combine, critical_value, unclashed
from semibayes.results.prediction import inverse_of, prediction_table, predictions
from semibayes.results.printout import Printout
from semibayes.results.simultaneous import banded
from semibayes.settings import check_choice

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from semibayes.results.checks import Check


@dataclass(frozen=True)
class Origin:
    """The rows that a fit came from, in counts and column names."""

    rows: int
    incomplete: int
    censored: int
    weights: str | None
    cluster: str | None
    cluster_count: int
    response_mean: float  # with `rows`, it tells the training rows from others

    @classmethod
    def of(cls, sample: Sample, weights: str | None, cluster: str | None) -> "Origin":
        censored = 0 if sample.observed is None else int((~sample.observed).sum())
        mean = float(sample.response.mean())
        return cls(len(sample), sample.incomplete, censored, weights, cluster, sample.cluster_count, mean)

    def describes(self, sample: Sample) -> bool:
        gap = abs(sample.response.mean() - self.response_mean)
        return len(sample) == self.rows and gap <= 1e-9 * sample.response.std() + 1e-14 * abs(self.response_mean)


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class Fit:
    spec: Spec
    posterior: Posterior
    origin: Origin
    taus: tuple[float, ...] | None = None  # rising; None for a mean fit
    doubts: tuple[str, ...] = ()  # the warnings that fitting drew
    sample: Sample | None = field(default=None, metadata={"saved": False})  # the training rows, in memory only

    @property
    def formula(self) -> str:
        return self.spec.layout.formula.text

    @cached_property
    def spread(self) -> Spread:
        """The errors' law. A mean fit learns it when first asked, as most uses never need it."""
        from semibayes.results.spread import residual_spread

        return self.posterior.spread or residual_spread(self)

    def coef(self, level: float = 0.95) -> pd.DataFrame:
        """The linear coefficients."""
        estimates = combine(self.posterior, self.spec.linear_map, level)
        return estimates.table(self.taus, {"term": np.array(self.spec.linear_names, object)})

    def curve(self, name: str, at: Any = None, level: float = 0.95, *, simultaneous: bool = False) -> pd.DataFrame:
        """One term's curve on a grid, or at the values given. A surface takes a table of both covariates.

        A `simultaneous` band holds at all of a curve's points at once, and not just at each.
        """
        points = curve_points(self.spec, name, at)
        estimates = banded(self.posterior, points.matrix(), level, simultaneous, len(points.curves))
        return estimates.table(self.taus, points.labels)

    def slope(
        self, name: str, at: Any = None, level: float = 0.95, *, simultaneous: bool = False, along: str | None = None
    ) -> pd.DataFrame:
        """The derivative of `curve(name)`: for dates and times, per day. A surface needs a covariate to go `along`."""
        points = curve_points(self.spec, name, at)
        estimates = banded(
            self.posterior, questions.slope_matrix(points, along), level, simultaneous, len(points.curves)
        )
        return estimates.table(self.taus, points.labels)

    def group_difference(
        self,
        name: str,
        first: Any,
        second: Any,
        at: Any = None,
        level: float = 0.95,
        *,
        simultaneous: bool = False,
        constant: bool = True,
    ) -> pd.DataFrame:
        """For `s(x, by=g)`: the curve of group `second` less that of `first`, with their `constant` difference."""
        matrix, labels = questions.group_difference(self.spec, name, first, second, at, constant)
        return banded(self.posterior, matrix, level, simultaneous).table(self.taus, labels)

    def curve_tests(self, name: str | None = None) -> pd.DataFrame:
        """P-values for each curve being constant and, for `s(u, by=z)`, for z's whole coefficient being zero."""
        return questions.curve_tests(self.spec, self.posterior, self.taus, name)

    def random_effects(self, level: float = 0.95) -> pd.DataFrame:
        """Each group's intercept, for every `(1 | g)`."""
        blocks, posterior = self.spec.layout.random, self.posterior
        if not blocks or posterior.groups is None:
            raise InputError("The formula has no random intercept, such as (1 | g).")
        variances, moments = posterior.covariance.diagonal(axis1=1, axis2=2), []
        for block in blocks:
            if block.first is None:
                shape = (len(posterior.mean), len(block.levels))
                moments.append(
                    [np.broadcast_to(part, shape) for part in (posterior.groups.mean, posterior.groups.variance)]
                )
            else:
                moments.append(
                    [part[:, block.first : block.first + block.size] for part in (posterior.mean, variances)]
                )
        mean, variance = np.concatenate(moments, axis=2)
        terms, groups = np.array([(block.name, group) for block in blocks for group in block.levels], object).T
        estimates = Estimates.symmetric(mean, variance, critical_value(posterior, level))
        return estimates.table(self.taus, {"term": terms, "group": groups})

    def predict(self, data: Any, level: float = 0.95, *, scale: str = "formula") -> pd.DataFrame:
        """The quantiles or the mean at each row, with an interval for that quantity itself. Quantiles never cross.

        `scale="original"` undoes a log or square root on the formula's left side, for quantiles.
        """
        check_choice("scale", scale, ("formula", "original"))
        layout = self.spec.layout
        if scale == "original" and self.taus is None and not isinstance(layout.formula.response.expression, str):
            raise InputError("A mean does not carry over to the original scale, as a quantile does. Use fit_quantile.")
        new = layout.replay(layout.select(data))
        values = predictions(self.spec, self.posterior, self.taus, new, level)
        if scale == "original":
            inverse = inverse_of(layout.formula.response)
            values[1] = (inverse(values[0] + values[1]) - inverse(values[0] - values[1])) / 2
            values[[0, 2, 3]] = inverse(values[[0, 2, 3]])
        return prediction_table(values, self.taus, new.index)

    def band(self, data: Any, level: float | None = None, *, scale: str = "formula") -> pd.DataFrame:
        """For each row, the central range that holds a new response with chance `level`.

        Left out, `level` is 0.95, or the most that the fitted quantiles allow.
        """
        from semibayes.results.forecasts import band

        return band(self, data, level, scale)

    def centile(self, data: Any, *, scale: str = "formula") -> pd.DataFrame:
        """Each row's observed response as a centile (0 to 100) and a z-score. `beyond` flags extrapolated ones."""
        from semibayes.results.forecasts import centile

        return centile(self, data, scale)

    def covariance(self, kind: str = "default", *, tau: float | None = None) -> pd.DataFrame:
        """The linear coefficients' covariance. For several quantiles and no `tau`, the rows are by (tau, term)."""
        check_choice("kind", kind, ("default",))
        names, linear = list(self.spec.linear_names), self.spec.linear_map
        tables = [
            pd.DataFrame(linear @ covariance @ linear.T, names, names) for covariance in self.posterior.covariance
        ]
        if tau is None and len(tables) > 1:
            return pd.concat(tables, keys=self.taus, names=["tau", "term"])
        return tables[0 if tau is None else self.tau_index(tau)]

    def draws(self) -> dict[str, np.ndarray]:
        """Arrays with axes (tau, chain, draw, ...), in the data's units. They are not joint across tau.

        A fit without MCMC gives draws from its normal approximation.
        """
        spec, draws = self.spec, self.raw_draws()
        named = dict(zip(spec.linear_names, np.moveaxis(draws.coefficients @ spec.linear_map.T, -1, 0), strict=True))
        for block in (*spec.layout.curves, *spec.layout.locals):
            maps = [
                curve.coefficient_map(spec.layout.full_width) for curve in spec.curves if curve.block.name == block.name
            ]
            levels = [draws.coefficients @ matrix.T for matrix in maps]
            named[unclashed(block.name, named)] = np.stack(levels, axis=3) if block.levels else levels[0]
        if draws.delta2 is not None:
            for index, name in enumerate(spec.penalty_names):
                named[unclashed(f"delta2[{name}]", named)] = draws.delta2[..., index] * spec.penalty_units[index]
        if draws.sigma is not None:
            named[unclashed("sigma", named)] = draws.sigma.copy()
        return named

    def summary(self, level: float = 0.95) -> Printout:
        title, facts, notes = self.description()
        return Printout(
            title,
            (*summary.data_facts(self), *facts),
            tuple(summary.estimate_tables(self, level)),
            (*summary.curve_notes(self), *notes, *self.doubts),
        )

    def check(self, data: Any = None, *, time: str | None = None) -> "Check":
        """Convergence, misfit, crossing, basis size, dependent curves and serial correlation, with what to do next.

        `data` may be the training rows, which a loaded fit needs, or new ones. `time` names a column to order them by.
        """
        from semibayes.results.checks import check

        return check(self, data, time)

    # These four belong to later stages, which are slow to import, so they load on first use.

    def plot(self, what: str | None = None, **options: Any) -> "Figure":
        """A matplotlib figure of every curve, or of `what`: see `semibayes.plots.plot`."""
        from semibayes.plots import plot

        return plot(self, what, **options)

    def report(self, path: str | PathLike[str], data: Any = None) -> None:
        """Write one self-contained HTML file. A loaded fit needs `data` for the parts that use rows."""
        from semibayes.report import write_report

        write_report(self, path, data)

    def save(self, path: str | PathLike[str]) -> None:
        """Write the fit, without its training rows, for `semibayes.load`."""
        from semibayes.storage import save

        save(replace(self, posterior=replace(self.posterior, spread=self.spread)) if self.taus is None else self, path)

    def to_arviz(self) -> Any:
        """The draws as ArviZ's functions take them."""
        from semibayes.arviz import to_arviz

        return to_arviz(self)

    def description(self) -> tuple[str, list[tuple[str, str]], list[str]]:
        """The summary's title, and the facts and notes that are particular to the model."""
        raise NotImplementedError

    def raw_draws(self) -> Draws:
        return draws_of(self.posterior)

    def tau_index(self, tau: float) -> int:
        for index, fitted in enumerate(self.taus or ()):
            if isinstance(tau, int | float | np.number) and abs(fitted - tau) < 1e-9:
                return index
        raise InputError(
            f"tau={tau!r} was not fitted. "
            + (f"The quantiles are {listing(self.taus, 25)}." if self.taus else "This is a mean fit.")
        )

    def rows(self, data: Any = None) -> Sample:
        """The complete rows of `data`, or else the training rows, which a loaded fit does not have."""
        if data is not None:
            return training_sample(self.spec.layout.formula, data, self.origin.weights, self.origin.cluster)
        if self.sample is None:
            raise InputError("A saved fit holds no training rows. Pass them as data=.")
        return self.sample

    def __repr__(self) -> str:
        quantiles = "" if self.taus is None else f", tau={list(self.taus)}"
        return f"<{type(self).__name__} {self.formula!r}{quantiles}, {self.origin.rows:,} rows>"
