"""ArviZ and scikit-learn, through their own functions."""

import pickle

import arviz as az
import numpy as np
import pandas as pd
import polars as pl
import pytest
from kinds import BLOOD, mixed_rows
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import semibayes as sb
from semibayes.sklearn import MeanRegressor, QuantileRegressor

pytestmark = pytest.mark.filterwarnings("ignore::semibayes.FitWarning")

ROWS = mixed_rows()
X, Y = ROWS[["x", "u", "blood type"]], ROWS["y"]
ESTIMATORS = [MeanRegressor(), QuantileRegressor(tau=0.8, method="fast")]


def test_arviz_agrees_with_the_fit():
    sampling = sb.Sampling(chains=3, draws=200, warmup=100)
    fit = sb.fit_quantile(
        "y ~ x + s(u, by=`blood type`, k=5)", ROWS, [0.3, 0.7], posterior="ald", sampling=sampling, seed=1
    )
    data, slope = fit.to_arviz(), fit.coef().query("term == 'x'")
    assert list(data.posterior.data_vars) == list(fit.draws())
    table = az.summary(data, var_names=["x"], round_to="none")
    assert table.index.tolist() == ["x[0.3]", "x[0.7]"]
    np.testing.assert_allclose(table[["mean", "sd"]], slope[["estimate", "sd"]], rtol=1e-3)
    curve = data.posterior["s(u, by=blood type)"].sel({"s(u, by=blood type)_level": BLOOD[2], "tau": 0.7})
    np.testing.assert_array_equal(curve, fit.draws()["s(u, by=blood type)"][1, :, :, 2])
    # The fit's own figures are the worst over all quantities, in its own coordinates.
    sigma = {"var_names": ["sigma"]}
    assert (az.ess(data, **sigma)["sigma"].values >= 0.99 * fit.posterior.convergence.ess).all()
    assert (az.rhat(data, **sigma)["sigma"].values <= 1e-3 + fit.posterior.convergence.rhat).all()
    assert float(az.ess(data, **sigma)["sigma"][0]) == pytest.approx(float(az.ess(fit.draws()["sigma"][0])))


def test_arviz_takes_a_mean_fit_with_clashing_names():
    rows = ROWS.rename(columns={"x": "chain", "v": "tau", "dose": "draw"})
    fit = sb.fit_mean("y ~ chain + tau + I(draw / w) + local(u) + (1 | clinic)", rows)
    data = fit.to_arviz()
    names = ["Intercept", "chain_", "tau", "I(draw÷w)"]
    table = az.summary(data, var_names=names, round_to="none")
    np.testing.assert_allclose(table[["mean", "sd"]], fit.coef()[["estimate", "sd"]], rtol=0.01)
    assert table["r_hat"].max() < 1.01
    assert data.posterior["local(u)"].dims == ("chain", "draw", "local(u)_basis")
    assert data.posterior.attrs["source"] == "normal approximation"


def test_a_linear_mean_is_sklearns_least_squares():
    array, weights = ROWS[["x", "u"]].to_numpy(), ROWS["w"]
    ours, theirs = (model.fit(array, Y, weights) for model in (MeanRegressor("x0 + x1"), LinearRegression()))
    np.testing.assert_allclose(ours.predict(array), theirs.predict(array))
    assert ours.score(array, Y, weights) == pytest.approx(theirs.score(array, Y, weights))


def test_quantiles_come_in_the_order_given_and_score_by_pinball_loss():
    taus = np.array([0.9, 0.1, 0.5])
    model = QuantileRegressor("x + s(u)", taus, method="fast").fit(X, Y, sample_weight=ROWS["w"])
    direct = sb.fit_quantile("y ~ x + s(u)", ROWS, taus, method="fast", weights="w").predict(X)
    np.testing.assert_allclose(model.predict(X), direct.pivot(columns="tau", values="estimate")[taus])

    def loss(quantiles):
        residuals = Y.to_numpy()[:, None] - quantiles
        return (residuals * (taus - (residuals < 0))).mean(axis=0)

    assert model.score(X, Y) == pytest.approx(
        np.mean(1 - loss(model.predict(X)) / loss(np.quantile(Y, taus))), abs=1e-3
    )


@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_search_and_cross_validation(estimator):
    search = GridSearchCV(estimator, {"formula": ["1", "x + s(u)", "x"]}, cv=3, error_score="raise").fit(X, Y)
    assert search.best_params_ == {"formula": "x + s(u)"}
    assert cross_val_score(search.best_estimator_, X, Y, cv=3).mean() == pytest.approx(search.best_score_)


@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_pipelines(estimator):
    numeric = X[["x", "u"]]
    plain = clone(estimator).set_params(formula="x + s(u)").fit(numeric, Y).predict(numeric)
    arrays = make_pipeline(StandardScaler(), clone(estimator).set_params(formula="x0 + s(x1)"))
    frames = make_pipeline(StandardScaler(), clone(estimator).set_params(formula="~ x + s(u)"))
    for pipeline in (arrays, frames.set_output(transform="pandas")):
        np.testing.assert_allclose(pipeline.fit(numeric, Y).predict(numeric), plain, atol=1e-4)
    factor = X[["blood type"]]
    dummies = make_pipeline(OneHotEncoder(sparse_output=False), clone(estimator)).fit(factor, Y)
    np.testing.assert_allclose(dummies.predict(factor), clone(estimator).fit(factor, Y).predict(factor), atol=0.05)


@pytest.mark.parametrize(
    "estimator", [MeanRegressor(prior=sb.Prior(sd=2)), QuantileRegressor(tau=[0.025, 0.975], seed=1)]
)
def test_clone_and_pickle(estimator):
    model = clone(estimator).fit(X, Y)
    assert model.fit_.formula == "`y` ~ s(`x`) + s(`u`) + `blood type`"
    with pytest.raises(NotFittedError):
        clone(model).predict(X)
    pickled = pickle.dumps(model)
    assert Y.to_numpy()[7].tobytes() not in pickled
    assert model.fit_.state.sample is not None
    pd.testing.assert_frame_equal(pickle.loads(pickled).fit_.band(X), model.fit_.band(X))
    for same in (pickle.loads(pickled), clone(model).fit(pl.from_pandas(X), Y.tolist())):
        np.testing.assert_array_equal(same.predict(X[X.columns[::-1]]), model.predict(X))


def test_rows_are_matched_by_position_and_names_do_not_clash():
    frame = pd.DataFrame({"y": ROWS["x"], "sample_weight": ROWS["u"]}).set_axis([5] * len(Y))
    model = MeanRegressor("y + sample_weight").fit(frame, Y.set_axis(Y.index[::-1]), ROWS["w"])
    np.testing.assert_allclose(
        model.fit_.coef()["estimate"], sb.fit_mean("y ~ x + u", ROWS, weights="w").coef()["estimate"]
    )


def test_bad_input():
    with pytest.raises(sb.InputError, match="right-hand side"):
        MeanRegressor("y ~ x").fit(X, Y)
    with pytest.raises(sb.InputError, match="no column 'u'.*'x0', 'x1'"):
        MeanRegressor("u").fit(X.to_numpy(), Y)
    model, gappy = MeanRegressor("x").fit(X, Y), X.assign(x=X["x"].mask(X.index == 3))
    assert np.flatnonzero(np.isnan(model.predict(gappy))).tolist() == [3]
    with pytest.raises(sb.InputError, match="missing values"):
        model.score(gappy, Y)


@pytest.mark.parametrize("posterior", ["calibrated", "ald", "composite"])
@pytest.mark.parametrize("method", ["fast", "mcmc"])
def test_every_posterior_pickles(posterior, method):
    sampling = sb.Sampling(chains=2, draws=20, warmup=10) if method == "mcmc" else None
    model = QuantileRegressor("x + s(u)", [0.7, 0.3], posterior=posterior, method=method, sampling=sampling).fit(X, Y)
    pd.testing.assert_frame_equal(pickle.loads(pickle.dumps(model)).predict_table(X), model.predict_table(X))


@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_a_failed_fit_leaves_the_estimator_unfitted(estimator):
    for model in (clone(estimator), clone(estimator).fit(X, Y)):
        with pytest.raises(sb.InputError, match="constant"):
            model.fit(X, 0 * Y)
        with pytest.raises(NotFittedError):
            model.predict(X)


@pytest.mark.parametrize("estimator", [MeanRegressor(), QuantileRegressor()])
def test_sklearns_own_checks(estimator):
    # Sampling weights are not counts of repeated rows, and that check's 9 rows cannot determine its 30 columns.
    results = check_estimator(estimator, on_skip=None, on_fail=None)
    failed = [result["check_name"] for result in results if result["status"] == "failed"]
    assert failed == ["check_sample_weight_equivalence_on_dense_data"]
    assert sum(result["status"] == "passed" for result in results) > 40
