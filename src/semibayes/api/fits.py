"""The fits that users hold. Each method is a thin call to a function of the fit's state."""

from os import PathLike
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from semibayes.design import Spec
from semibayes.inference.posterior import Posterior
from semibayes.results import coefficients, forecasts, groups, prediction, questions, simulation
from semibayes.results.anova import anova
from semibayes.results.curves import curve_points
from semibayes.results.differences import difference
from semibayes.results.draws import named_draws
from semibayes.results.effects import effects
from semibayes.results.mean_tables import COVARIANCE_KINDS, BayesComparison, RestrictionTest
from semibayes.results.printout import Printout
from semibayes.results.scoring import score
from semibayes.results.selection import selection
from semibayes.results.simultaneous import banded
from semibayes.results.spread import without_rows
from semibayes.results.state import FitState, MeanState, Origin, QuantileState
from semibayes.results.summary import summary
from semibayes.settings import Taus, check_choice

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from semibayes.checks import Check


class Fit:
    """What every fit can do, whichever model it is of. Fits come from `fit_quantile`, `fit_mean` and `load`.

    Tables are long: for a quantile fit they have a column `tau`, and a set of rows for each quantile.

    Attributes
    ----------
    state : FitState
        All that the fit knows, as plain data. Its form, and that of `spec`, `posterior` and `origin`, may change.
    """

    def __init__(self, state: FitState) -> None:
        self.state = state

    @property
    def formula(self) -> str:
        """The formula, as it was written."""
        return self.state.formula

    @property
    def taus(self) -> tuple[float, ...] | None:
        """The quantiles that the fit shows, in rising order. None for a mean fit."""
        return self.state.keys.get("tau")

    @property
    def doubts(self) -> tuple[str, ...]:
        """The warnings that fitting drew."""
        return self.state.doubts

    @property
    def spec(self) -> Spec:
        """The design, as it was learnt from the training rows."""
        return self.state.spec

    @property
    def posterior(self) -> Posterior:
        """The posterior of the design's raw coefficients."""
        return self.state.posterior

    @property
    def origin(self) -> Origin:
        """The counts of the training rows and clusters."""
        return self.state.origin

    def coef(self, level: float = 0.95, *, tau: Taus | None = None) -> pd.DataFrame:
        """The linear coefficients.

        Parameters
        ----------
        level : float, default 0.95
            The probability that each interval holds.
        tau : float or sequence of float, optional
            The quantiles to show, in place of the fit's own.

        Returns
        -------
        pandas.DataFrame
            `term`, `estimate`, `sd`, `lower`, `upper`, and the two-sided `p_value` of the coefficient being zero.
        """
        return coefficients.tested_coefficients(self.state.at(tau), level)

    def curve(
        self, name: str, at: Any = None, level: float = 0.95, *, simultaneous: bool = False, tau: Taus | None = None
    ) -> pd.DataFrame:
        """One term's curve or surface.

        Parameters
        ----------
        name : str
            A term as the summary shows it, such as ``"s(u, by=z)"``, or one level's curve, ``"s(u, by=g)[a]"``.
        at : array_like or table, optional
            Values of the covariate, or for a surface a table of both. Left out, a grid over the training range.
        level : float, default 0.95
            The probability that each interval holds.
        simultaneous : bool, default False
            Whether the band is to hold at all of a curve's points at once, and not just at each.
        tau : float or sequence of float, optional
            The quantiles to show, in place of the fit's own.

        Returns
        -------
        pandas.DataFrame
            The covariates, `estimate`, `sd`, `lower` and `upper`.
        """
        state, points = self.state.at(tau), curve_points(self.spec, name, at)
        estimates = banded(state.posterior, points.matrix(), level, simultaneous, len(points.curves))
        return estimates.table(state.keys, points.labels)

    def slope(
        self,
        name: str,
        at: Any = None,
        level: float = 0.95,
        *,
        simultaneous: bool = False,
        along: str | None = None,
        tau: Taus | None = None,
    ) -> pd.DataFrame:
        """The derivative of `curve(name)`. For dates and times it is per day.

        Parameters
        ----------
        name : str
            A term as the summary shows it, such as ``"s(u, by=z)"``, or one level's curve, ``"s(u, by=g)[a]"``.
        at : array_like or table, optional
            Values of the covariate, or for a surface a table of both. Left out, a grid over the training range.
        level : float, default 0.95
            The probability that each interval holds.
        simultaneous : bool, default False
            Whether the band is to hold at all of a curve's points at once, and not just at each.
        along : str, optional
            For a surface, the covariate to differentiate along.
        tau : float or sequence of float, optional
            The quantiles to show, in place of the fit's own.

        Returns
        -------
        pandas.DataFrame
            As from `curve`.
        """
        state, points = self.state.at(tau), curve_points(self.spec, name, at)
        matrix = questions.slope_matrix(points, along)
        return banded(state.posterior, matrix, level, simultaneous, len(points.curves)).table(state.keys, points.labels)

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
        tau: Taus | None = None,
    ) -> pd.DataFrame:
        """For `s(x, by=g)` with a factor `g`: one group's curve less another's.

        Parameters
        ----------
        name : str
            The term.
        first, second : object
            Levels of the factor. The result is `second` less `first`.
        at : array_like or table, optional
            Values of the covariate, or for a surface a table of both. Left out, a grid over the training range.
        level : float, default 0.95
            The probability that each interval holds.
        simultaneous : bool, default False
            Whether the band is to hold at all of a curve's points at once, and not just at each.
        constant : bool, default True
            Whether to include the groups' constant difference.
        tau : float or sequence of float, optional
            The quantiles to show, in place of the fit's own.

        Returns
        -------
        pandas.DataFrame
            As from `curve`.
        """
        state = self.state.at(tau)
        matrix, labels = questions.group_difference(self.spec, name, first, second, at, constant)
        return banded(state.posterior, matrix, level, simultaneous).table(state.keys, labels)

    def curve_tests(self, name: str | None = None, *, tau: Taus | None = None) -> pd.DataFrame:
        """Test whether each curve is constant and, for `s(u, by=z)`, whether z's whole coefficient is zero.

        Parameters
        ----------
        name : str, optional
            One term, in place of all.
        tau : float or sequence of float, optional
            The quantiles to show, in place of the fit's own.

        Returns
        -------
        pandas.DataFrame
            `term`, `hypothesis`, `statistic` and `p_value`.
        """
        return questions.curve_tests(self.state.at(tau), name)

    def anova(self) -> pd.DataFrame:
        """Test each term, a factor as one, over all quantiles at once.

        Returns
        -------
        pandas.DataFrame
            `term`, `hypothesis` and `p_value`. The hypotheses are that its effect is "zero", that a curve's is
            "constant" along its covariate, and for quantiles that it is "parallel": the same at all of them.
        """
        return anova(self.state)

    def effects(
        self,
        variable: str,
        data: Any = None,
        by: str | None = None,
        level: float = 0.95,
        *,
        scale: str = "formula",
        new_groups: bool | None = None,
        tau: Taus | None = None,
    ) -> pd.DataFrame:
        """A variable's average marginal effect, through every term that holds it.

        Parameters
        ----------
        variable : str
            A column, or a variable as the formula writes it, such as ``"log(x)"``. A number has a slope. A factor or a
            column of 0 and 1 has contrasts with its first level.
        data : table, optional
            The rows to average over, weighted if they have the fit's column of weights. Left out, the training rows.
        by : str, optional
            A column to average within.
        level : float, default 0.95
            The probability that each interval holds.
        scale : {"formula", "original", "response", "link"}, default "formula"
            "original" undoes a log or a square root on the formula's left side. With a family the answer is on the
            response's scale, unless this is "link".
        new_groups : bool, optional
            Whether the average is for the population, and not for the fit's own groups. Left out, it is so if the
            formula has random slopes, unless `by` names their groups.
        tau : float or sequence of float, optional
            The quantiles to show, in place of the fit's own.

        Returns
        -------
        pandas.DataFrame
            `term`, any `contrast`, any `by` column, `estimate`, `sd`, `lower` and `upper`.
        """
        return effects(self.state.at(tau), variable, data, by, level, scale, new_groups)

    def random_effects(self, level: float = 0.95) -> pd.DataFrame:
        """Each group's intercept and slopes, for every term such as `(1 + x | g)`.

        Parameters
        ----------
        level : float, default 0.95
            The probability that each interval holds.

        Returns
        -------
        pandas.DataFrame
            `term`, `group`, `effect` if some are slopes, `estimate`, `sd`, `lower` and `upper`.
        """
        return groups.random_effects(self.state, level)

    def variance_components(self) -> pd.DataFrame:
        """How the random effects vary between groups.

        Returns
        -------
        pandas.DataFrame
            `term`, `groups`, `effect`, its `sd`, and its correlation with each earlier effect of the term.
        """
        return groups.variance_components(self.state)

    def selection(self) -> pd.DataFrame:
        """What a fit with `select=True` makes of each term.

        Returns
        -------
        pandas.DataFrame
            `term`, and the probabilities that it is `absent`, `constant` and `varying`.
        """
        return selection(self.state)

    def predict(
        self,
        data: Any,
        level: float = 0.95,
        *,
        scale: str = "formula",
        new_groups: bool = False,
        tau: Taus | None = None,
    ) -> pd.DataFrame:
        """The quantiles or the mean at each row, with an interval for that quantity itself. Quantiles never cross.

        Parameters
        ----------
        data : table
            A pandas, polars or Arrow table, or a dict of columns.
        level : float, default 0.95
            The probability that each interval holds.
        scale : {"formula", "original", "response", "link"}, default "formula"
            "original" undoes a log or a square root on the formula's left side. With a family the answer is on the
            response's scale, unless this is "link".
        new_groups : bool, default False
            Whether the rows are of the population at large. The groups' columns are then not needed.
        tau : float or sequence of float, optional
            The quantiles to show, in place of the fit's own.

        Returns
        -------
        pandas.DataFrame
            `estimate`, `sd`, `lower` and `upper`, under the index of `data`. They are missing for an incomplete row.
        """
        return prediction.predict(self.state.among(new_groups).at(tau), data, level, scale)

    def predict_draws(
        self,
        data: Any,
        draws: int | None = None,
        *,
        scale: str = "formula",
        new_groups: bool = False,
        tau: Taus | None = None,
    ) -> np.ndarray:
        """Posterior draws of the quantiles or the mean at each row. Draw j is the same curve in every call.

        Parameters
        ----------
        data : table
            A pandas, polars or Arrow table, or a dict of columns.
        draws : int, optional
            How many. Left out, all that `draws()` has.
        scale : {"formula", "original", "response", "link"}, default "formula"
            "original" undoes a log or a square root on the formula's left side. With a family the answer is on the
            response's scale, unless this is "link".
        new_groups : bool, default False
            Whether the rows are of the population at large. The groups' columns are then not needed.
        tau : float or sequence of float, optional
            The quantiles to show, in place of the fit's own.

        Returns
        -------
        numpy.ndarray
            With the axes (tau, draw, row), or for a mean (draw, row). They are missing for an incomplete row.
        """
        return simulation.predict_draws(self.state.among(new_groups).at(tau), data, draws, scale)

    def band(
        self, data: Any, level: float | None = None, *, scale: str = "formula", new_groups: bool = False
    ) -> pd.DataFrame:
        """For each row, the central range that a new response falls in.

        Parameters
        ----------
        data : table
            A pandas, polars or Arrow table, or a dict of columns.
        level : float, optional
            The chance that it does. Left out, it is 0.95, or the most that the quantiles shown allow.
        scale : {"formula", "original"}, default "formula"
            "original" undoes a log or a square root on the formula's left side.
        new_groups : bool, default False
            Whether the rows are of the population at large. The groups' columns are then not needed.

        Returns
        -------
        pandas.DataFrame
            `level`, `estimate`, `sd`, `lower` and `upper`, under the index of `data`.
        """
        return forecasts.band(self.state.among(new_groups), data, level, scale)

    def centile(self, data: Any, *, scale: str = "formula", new_groups: bool = False) -> pd.DataFrame:
        """Where each row's observed response lies in its fitted distribution.

        Parameters
        ----------
        data : table
            A pandas, polars or Arrow table, or a dict of columns.
        scale : {"formula", "original"}, default "formula"
            "original" undoes a log or a square root on the formula's left side.
        new_groups : bool, default False
            Whether the rows are of the population at large. The groups' columns are then not needed.

        Returns
        -------
        pandas.DataFrame
            `observed`, `median`, `centile` (0 to 100), `z`, and `beyond`, for one outside the quantiles shown.
        """
        return forecasts.centile(self.state.among(new_groups), data, scale)

    def exceedance(
        self, data: Any, threshold: Any, level: float = 0.95, *, scale: str = "formula", new_groups: bool = False
    ) -> pd.DataFrame:
        """The probability that each row's response is above a threshold.

        Parameters
        ----------
        data : table
            A pandas, polars or Arrow table, or a dict of columns.
        threshold : float, array_like or str
            One number, one for each row, or the name of a column of them.
        level : float, default 0.95
            The probability that each interval holds.
        scale : {"formula", "original"}, default "formula"
            That of the threshold. "original" is before a log or a square root on the formula's left side.
        new_groups : bool, default False
            Whether the rows are of the population at large. The groups' columns are then not needed.

        Returns
        -------
        pandas.DataFrame
            `threshold`, `estimate`, `sd`, `lower` and `upper`, under the index of `data`.
        """
        return forecasts.exceedance(self.state.among(new_groups), data, threshold, level, scale)

    def simulate(
        self, data: Any, draws: int = 1000, seed: int | None = None, *, scale: str = "formula", new_groups: bool = False
    ) -> np.ndarray:
        """Draw new responses for each row, from its whole predictive distribution.

        Parameters
        ----------
        data : table
            A pandas, polars or Arrow table, or a dict of columns.
        draws : int, default 1000
        seed : int, optional
            Makes the draws repeatable.
        scale : {"formula", "original"}, default "formula"
            "original" undoes a log or a square root on the formula's left side.
        new_groups : bool, default False
            Whether the rows are of the population at large. The groups' columns are then not needed.

        Returns
        -------
        numpy.ndarray
            With the axes (draw, row). They are missing for an incomplete row.
        """
        return simulation.simulate(self.state.among(new_groups), data, draws, seed, scale)

    def score(self, data: Any = None, *, scale: str = "formula", tau: Taus | None = None) -> pd.DataFrame:
        """How well the fit predicts rows whose response is known.

        Parameters
        ----------
        data : table, optional
            Held-out rows. The fit's weights and clusters apply if they have those columns. Left out, the training rows,
            which flatter the fit.
        scale : {"formula", "original"}, default "formula"
            "original" undoes a log or a square root on the formula's left side.
        tau : float or sequence of float, optional
            The quantiles to score, in place of the fit's own. A mean fit's are those of its predictive distribution.

        Returns
        -------
        pandas.DataFrame
            `measure`, `tau`, `estimate` and `se`. The measures are the "pinball" loss and the share at or "below" each
            quantile, a mean's "squared" error or "deviance", and the whole distribution's "crps".
        """
        return score(self.state, data, scale, tau)

    def covariance(self, kind: str = "default", *, tau: Taus | None = None) -> pd.DataFrame:
        """The linear coefficients' covariance.

        Parameters
        ----------
        kind : {"default"}
            A mean fit has others.
        tau : float or sequence of float, optional
            The quantiles to show, in place of the fit's own.

        Returns
        -------
        pandas.DataFrame
            By term. For several quantiles, its rows are by (tau, term).
        """
        check_choice("kind", kind, ("default",))
        return coefficients.covariance(self.state.at(tau))

    def draws(self, *, tau: Taus | None = None) -> dict[str, np.ndarray]:
        """Posterior draws, in the data's units. A fit without MCMC gives draws from its normal approximation.

        Parameters
        ----------
        tau : float or sequence of float, optional
            The quantiles to show, in place of the fit's own.

        Returns
        -------
        dict of numpy.ndarray
            With the axes (tau, chain, draw, ...): each linear term, each curve's spline coefficients, and, where the
            fit has them, `delta2[NAME]` for each penalty and `sigma`.
        """
        return named_draws(self.state.at(tau))

    def summary(self, level: float = 0.95) -> Printout:
        """The model, its estimates and any doubts.

        Parameters
        ----------
        level : float, default 0.95
            The probability that each interval holds.

        Returns
        -------
        Printout
            It prints as text, and shows as HTML in a notebook.
        """
        return summary(self.state, level)

    # The modules behind these five are slow to import, so they load on first use.

    def check(self, data: Any = None, *, time: str | None = None) -> "Check":
        """Look for misfit, crossing, too few basis functions, dependence and unconverged chains.

        Parameters
        ----------
        data : table, optional
            Left out, the training rows, which a loaded fit does not have.
        time : str, optional
            A column to order the rows by, when looking for serial correlation.

        Returns
        -------
        Check
            What was found, and what to do next. `ok` says whether there was no problem.
        """
        from semibayes.checks import check

        return check(self.state, data, time)

    def plot(self, what: str | None = None, **options: Any) -> "Figure":
        """Draw the fit.

        Parameters
        ----------
        what : str, optional
            A curve's name, or one of these. Left out, it is the curves or, if there are none, the coefficients.

            - The estimates: "curves", "quantile_map", "coefficients", "difference", "effects" and "groups".
            - The response: "fan", "centiles" and "predictive".
            - The checks: "trace", "calibration" and "residuals".
        **options
            Such as `level`, `tau`, `data` and `figure`. Which ones apply depends on `what`.

        Returns
        -------
        matplotlib.figure.Figure
        """
        from semibayes.plots import plot

        return plot(self.state, what, **options)

    def report(self, path: str | PathLike[str], data: Any = None) -> None:
        """Write one self-contained HTML file of the estimates, pictures and checks.

        Parameters
        ----------
        path : str or path-like
            An existing file is replaced only by a complete one.
        data : table, optional
            Rows in place of the training rows. Without them, a loaded fit leaves out the parts that need rows.
        """
        from semibayes.report import write_report

        write_report(self.state, path, data)

    def save(self, path: str | PathLike[str]) -> None:
        """Write the fit, without its training rows, for `semibayes.load`.

        Parameters
        ----------
        path : str or path-like
            An existing file is replaced only by a complete one.
        """
        from semibayes import storage

        storage.save(without_rows(self.state), path)

    def to_arviz(self) -> Any:
        """The draws, as ArviZ's functions take them.

        Returns
        -------
        arviz.InferenceData or xarray.DataTree
            Whichever the installed ArviZ uses.
        """
        from semibayes.arviz import to_arviz

        return to_arviz(self.state)

    def __repr__(self) -> str:
        keys = "".join(f", {name}={list(key)}" for name, key in self.state.keys.items())
        return f"<{type(self).__name__} {self.formula!r}{keys}, {self.origin.rows:,} rows>"


class QuantileFit(Fit):
    """A fit of conditional quantiles, from `fit_quantile`."""

    state: QuantileState

    def difference(
        self,
        first: float,
        second: float,
        curve: str | None = None,
        at: Any = None,
        level: float = 0.95,
        *,
        simultaneous: bool = False,
        groups: tuple[Any, Any] | None = None,
    ) -> pd.DataFrame:
        """How the linear coefficients, or a curve, differ between two quantiles.

        The interval allows for both being estimated from the same rows.

        Parameters
        ----------
        first, second : float
            The quantiles. The result is `second` less `first`.
        curve : str, optional
            A term, in place of the linear coefficients.
        at : array_like or table, optional
            Values of the covariate, or for a surface a table of both. Left out, a grid over the training range.
        level : float, default 0.95
            The probability that each interval holds.
        simultaneous : bool, default False
            Whether the band is to hold at all of a curve's points, or for all the coefficients, at once.
        groups : pair, optional
            For `s(x, by=g)`, two levels of `g`. The curve is then the gap between them, as in `group_difference`.

        Returns
        -------
        pandas.DataFrame
            As from `coef` or `curve`, with no `tau`.
        """
        return difference(self.state, first, second, curve, at, level, simultaneous, groups)


class MeanFit(Fit):
    """A fit of the conditional mean, from `fit_mean`."""

    state: MeanState

    @property
    def family(self) -> str:
        """The family's name."""
        return "gaussian" if self.state.family is None else self.state.family.name

    @property
    def dispersion(self) -> float:
        """The family's estimated dispersion. For the Gaussian it is the errors' variance."""
        return self.sigma**2 if self.state.family is None else self.state.family.dispersion

    @property
    def power(self) -> float | None:
        """The Tweedie's estimated power, and None for any other family."""
        return self.state.family.power if self.state.family and self.family == "tweedie" else None

    @property
    def sigma(self) -> float:
        """The errors' SD: the one given, or else the estimate."""
        return float(np.sqrt(self.state.noise.variance_used))

    @property
    def bandwidths(self) -> dict[str, float]:
        """The half-width of each `local()` term."""
        return {term.name: term.bandwidth for term in self.state.locals}

    def covariance(self, kind: str = "default", *, tau: Taus | None = None) -> pd.DataFrame:
        """The linear coefficients' covariance; for the Bayes and Liu estimators, which are biased, their MSE matrix.

        Parameters
        ----------
        kind : {"default", "constant", "paper"}
            "constant" assumes equal variances. "paper" is built on Wu's sigma² G^-1, and has no intercept.
        tau : None
            A mean fit has no quantiles.

        Returns
        -------
        pandas.DataFrame
            By term.
        """
        check_choice("kind", kind, COVARIANCE_KINDS)
        state = self.state.at(tau)
        if kind == "default":
            return super().covariance()
        matrix, names = (
            (state.paper, state.slope_names) if kind == "paper" else (state.constant, self.spec.linear_names)
        )
        return pd.DataFrame(matrix, list(names), list(names), copy=True)

    def bayes_comparison(self) -> BayesComparison:
        """Set the Bayes estimate, before any restriction, beside the profile one.

        Returns
        -------
        BayesComparison
            Both `estimates`, their `mse` matrices, and the `traces` of those with the share that the prior saves.
        """
        return BayesComparison.of(self.state)

    def restriction_test(self) -> RestrictionTest:
        """Test whether the profile estimate is compatible with the restrictions.

        Returns
        -------
        RestrictionTest
            Its `p_value`, and a `table` with a row for each kind of covariance.
        """
        return RestrictionTest.of(self.state)


def load(path: str | PathLike[str]) -> Fit:
    """Read a fit that `Fit.save` wrote, in this release or an earlier one.

    Parameters
    ----------
    path : str or path-like

    Returns
    -------
    QuantileFit or MeanFit
        It has no training rows: methods that need them take `data`.

    Raises
    ------
    InputError
        If the file is damaged, is no fit, or comes from a newer format.
    """
    from semibayes import storage

    state = storage.load(path)
    return QuantileFit(state) if isinstance(state, QuantileState) else MeanFit(state)
