"""Both models as scikit-learn regressors."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.metrics import d2_pinball_score, r2_score
from sklearn.utils import Tags, check_array, check_consistent_length, column_or_1d
from sklearn.utils.validation import check_is_fitted, validate_data

import semibayes as sb
from semibayes.api.fits import Fit
from semibayes.errors import InputError
from semibayes.results.estimates import unclashed
from semibayes.results.spread import without_rows
from semibayes.tables import Factor, as_frame, select


class _Regressor(RegressorMixin, BaseEstimator):
    """Every parameter but `formula` goes to the fit function, whose result is kept as `fit_`."""

    formula: str | None
    cluster: str | None

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit the model, and keep it as `fit_`.

        Parameters
        ----------
        X : table or array_like
            An array's columns are called x0, x1, and so on.
        y : array_like
        sample_weight : array_like, optional
            Sampling weights.

        Returns
        -------
        self
        """
        self.__dict__.pop("fit_", None)  # if this fit fails, an earlier one must not answer for it
        if y is None:
            raise InputError(f"{type(self).__name__} requires y to be passed, but the target y is None.")
        frame, settings = self._frame(X, fitting=True), self.get_params(deep=False)
        terms = _right_side(settings.pop("formula"), frame, self.cluster)
        name = getattr(y, "name", None)
        response = unclashed(name if isinstance(name, str) and name and "`" not in name else "y", frame.columns)
        added, weights = {response: _vector(y, "y")}, None
        if sample_weight is not None:
            weights = unclashed("sample_weight", [*frame.columns, response])
            added[weights] = _vector(sample_weight, "sample_weight")
        with _as_input_error():
            check_consistent_length(frame, *added.values())
        if len(frame) == 1:
            raise InputError("X has only one sample, and a model needs several rows.")
        data = pd.concat([frame, pd.DataFrame(added, frame.index)], axis=1)
        self.fit_ = self._fit(f"`{response}` ~ {terms}", data, weights=weights, **settings)
        return self

    def predict(self, X: Any) -> np.ndarray:
        """Predict each row.

        Parameters
        ----------
        X : table or array_like
            An array's columns are called x0, x1, and so on.

        Returns
        -------
        numpy.ndarray
            A value for each row; for a sequence `tau`, a column for each quantile, in the order of `tau`.
        """
        return self.predict_table(X)["estimate"].to_numpy(copy=True)

    def predict_table(self, X: Any, level: float = 0.95) -> pd.DataFrame:
        """Predict each row, with intervals.

        Parameters
        ----------
        X : table or array_like
            An array's columns are called x0, x1, and so on.
        level : float, default 0.95
            The probability that each interval holds.

        Returns
        -------
        pandas.DataFrame
            As from `Fit.predict`.
        """
        check_is_fitted(self)
        return self.fit_.predict(self._frame(X, fitting=False), level)

    def _fit(self, formula: str, data: pd.DataFrame, **settings: Any) -> Fit:
        raise NotImplementedError

    def _frame(self, X: Any, fitting: bool) -> pd.DataFrame:
        """Named columns are matched by name, in any order, and all others by position."""
        if type(X) is dict or hasattr(X, "columns"):  # a sparse matrix may be a subclass of dict
            frame = as_frame(X)
        else:
            with _as_input_error():
                array = check_array(X, dtype=None, ensure_all_finite="allow-nan", estimator=self)
            frame = pd.DataFrame(array, copy=False)
        named = all(isinstance(name, str) for name in frame.columns)
        if fitting or not (named and hasattr(self, "feature_names_in_")):
            with _as_input_error():
                validate_data(self, frame, reset=fitting, skip_check_array=True)
            names = getattr(self, "feature_names_in_", [f"x{index}" for index in range(self.n_features_in_)])
            frame = frame.set_axis(list(names), axis=1)
        return frame

    def _predict_all(self, X: Any) -> np.ndarray:
        # Leaving rows out of a score would let formulas with different columns be compared on different rows.
        predictions = self.predict(X)
        if np.isnan(predictions).any():
            raise InputError("A score needs a prediction for every row, but X has missing values. Drop or impute them.")
        return predictions

    def __getstate__(self) -> dict[str, Any]:
        """A pickle, like a saved fit, leaves the training rows behind."""
        state = dict(super().__getstate__())
        if "fit_" in state:
            state["fit_"] = type(self.fit_)(without_rows(self.fit_.state))
        return state

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "fit_")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        return tags


class QuantileRegressor(_Regressor):
    """`semibayes.fit_quantile` as an estimator.

    Parameters
    ----------
    formula : str, optional
        A right-hand side. Left out, it has a term for each column.
    tau, posterior, method, prior, sampling, cluster, seed, borrow, select
        As for `semibayes.fit_quantile`.
    """

    def __init__(
        self,
        formula: str | None = None,
        tau: float | Sequence[float] = 0.5,
        *,
        posterior: str = "calibrated",
        method: str | None = None,
        prior: "sb.Prior | None" = None,
        sampling: "sb.Sampling | None" = None,
        cluster: str | None = None,
        seed: int | None = None,
        borrow: bool = True,
        select: bool = False,
    ) -> None:
        self.formula = formula
        self.tau = tau
        self.posterior = posterior
        self.method = method
        self.prior = prior
        self.sampling = sampling
        self.cluster = cluster
        self.seed = seed
        self.borrow = borrow
        self.select = select

    def predict(self, X: Any) -> np.ndarray:
        return super().predict(X).reshape(-1, self._columns.size)[:, self._columns]

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The share of a constant's pinball loss that the model saves, averaged over the quantiles.

        Parameters
        ----------
        X : table or array_like
            An array's columns are called x0, x1, and so on.
        y : array_like
        sample_weight : array_like, optional
            Sampling weights.

        Returns
        -------
        float
            1 is best.
        """
        columns = np.atleast_2d(self._predict_all(X).T)
        taus = np.ravel(np.array(self.fit_.taus)[self._columns])
        pairs = zip(taus, columns, strict=True)
        return float(np.mean([d2_pinball_score(y, q, sample_weight=sample_weight, alpha=tau) for tau, q in pairs]))

    def _fit(self, formula: str, data: pd.DataFrame, **settings: Any) -> Fit:
        fit = sb.fit_quantile(formula, data, **settings)
        self._columns = np.asarray(np.searchsorted(fit.taus or (), self.tau))  # a fit sorts its quantiles
        return fit


class MeanRegressor(_Regressor):
    """`semibayes.fit_mean` as an estimator.

    Parameters
    ----------
    formula : str, optional
        A right-hand side. Left out, it has a term for each column.
    family, prior, sigma, restrict, liu, cluster, select
        As for `semibayes.fit_mean`. For the binomial, `y` holds 0 and 1, and the predictions are probabilities.
    """

    def __init__(
        self,
        formula: str | None = None,
        *,
        family: str | None = None,
        prior: "sb.Prior | None" = None,
        sigma: float | None = None,
        restrict: str | Sequence[str] | None = None,
        liu: float | None = None,
        cluster: str | None = None,
        select: bool = False,
    ) -> None:
        self.formula = formula
        self.family = family
        self.prior = prior
        self.sigma = sigma
        self.restrict = restrict
        self.liu = liu
        self.cluster = cluster
        self.select = select

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The share of the response's variance that the model explains.

        Parameters
        ----------
        X : table or array_like
            An array's columns are called x0, x1, and so on.
        y : array_like
        sample_weight : array_like, optional
            Sampling weights.

        Returns
        -------
        float
            R squared.
        """
        return float(r2_score(y, self._predict_all(X), sample_weight=sample_weight))

    def _fit(self, formula: str, data: pd.DataFrame, **settings: Any) -> Fit:
        return sb.fit_mean(formula, data, **settings)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.positive_only = self.family not in (None, "gaussian")
        return tags


@contextmanager
def _as_input_error(preface: str = "") -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise InputError(f"{preface}{error}") from None


def _vector(values: Any, name: str) -> np.ndarray:
    with _as_input_error(f"{name} must hold numbers, one for each row. "):
        return column_or_1d(check_array(values, ensure_2d=False, dtype=float, input_name=name), warn=True)


def _right_side(formula: str | None, frame: pd.DataFrame, cluster: str | None) -> str:
    if formula is None:
        columns = select(frame, [name for name in frame.columns if name != cluster]).columns
        terms = []
        for name, column in columns.items():
            present = (column.codes if isinstance(column, Factor) else column.values)[~column.missing]
            if len(present) and np.ptp(present):
                terms.append(f"`{name}`" if isinstance(column, Factor) else f"s(`{name}`)")
        return " + ".join(terms) or "1"
    if not isinstance(formula, str) or "~" in re.sub(r"`[^`]*`|^\s*~", "", formula):
        raise InputError(f"formula must be a right-hand side such as 'x0 + s(x1)', as y is passed to fit: {formula!r}.")
    return formula.strip().removeprefix("~").strip()
