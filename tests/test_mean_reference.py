"""The mean model against answers computed elsewhere: dense matrices, closed forms and mgcv."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import semibayes as sb

DATA = Path(__file__).parent / "data"
CASES = json.loads((DATA / "additive_expected.json").read_text())["cases"]
SLOPES = ["x1", "x2", "x3"]

pytestmark = pytest.mark.filterwarnings("ignore:The data contradict the prior")


def agree(actual, expected, tolerance=1e-8):
    assert_allclose(np.asarray(actual, float), expected, rtol=tolerance, atol=tolerance)


def slopes_of(fit):
    return fit.coef().set_index("term").estimate[SLOPES]


@pytest.fixture(params=CASES)
def case(request):
    expected, data = CASES[request.param], pd.read_csv(DATA / request.param)
    pairs = zip(expected["settings"]["smooth"], expected["settings"]["bandwidths"], strict=True)
    formula = "y ~ x1 + x2 + x3 + " + " + ".join(f"local({z}, bandwidth={h})" for z, h in pairs)
    return expected, data, lambda **options: sb.fit_mean(formula, data, **options)


def test_profile_least_squares(case):
    expected, data, fit_with = case
    fit = fit_with()
    agree(fit.coef().estimate, [expected["intercept"], *expected["beta_pls"]])
    agree(fit.state.gram, expected["G"])
    agree(
        [fit.state.noise.rss, fit.state.noise.residual_df, fit.sigma**2],
        [expected[key] for key in ("rss", "df_resid", "sigma2")],
    )
    agree(fit.covariance("constant").loc[SLOPES, SLOPES], expected["cov_true"])
    agree(fit.covariance("paper"), expected["cov_paper"])
    assert_allclose(fit.predict(data.head()).estimate, expected["fitted_first5"], atol=1e-3)
    for z, component in zip(expected["settings"]["smooth"], expected["components_first5"], strict=True):
        assert_allclose(fit.curve(f"local({z})", at=data[z].head()).estimate, component, atol=1e-3)


@pytest.mark.parametrize("name", ["zero_mean", "nonzero_mean", "known_sigma2", "full_covariance"])
def test_linear_bayes(case, name):
    expected, _, fit_with = case
    bayes = expected["bayes"][name]
    spread = {"cov": bayes["prior_cov"]} if bayes["tau2"] is None else {"sd": bayes["tau2"] ** 0.5}
    prior = sb.Prior(mean=dict(zip(SLOPES, bayes["mu"], strict=True)), **spread)
    fit = fit_with(prior=prior, sigma=bayes["sigma2_used"] ** 0.5 if bayes["sigma2_known"] else None)
    comparison = fit.bayes_comparison()
    agree(slopes_of(fit), bayes["beta_bayes"])
    agree(comparison.estimates.profile, expected["beta_pls"])
    agree(comparison.mse["theorem", "profile"], bayes["msem_pls"])
    agree(comparison.mse["theorem", "bayes"], bayes["msem_bayes"])
    agree(comparison.traces.gain[0], 1 - np.trace(bayes["msem_bayes"]) / np.trace(bayes["msem_pls"]))

    gram, spread = np.array(expected["G"]), np.array(bayes["prior_cov"])
    gain = np.linalg.solve(gram + bayes["sigma2_used"] * np.linalg.inv(spread), gram)
    bias = (np.eye(3) - gain) @ spread @ (np.eye(3) - gain).T
    constant = np.array(expected["cov_true"]) * bayes["sigma2_used"] / expected["sigma2"]
    agree(fit.covariance("constant").loc[SLOPES, SLOPES], gain @ constant @ gain.T + bias)
    agree(
        comparison.mse["estimated", "bayes"], gain @ comparison.mse["estimated", "profile"].to_numpy() @ gain.T + bias
    )
    agree(fit.covariance().loc[SLOPES, SLOPES], comparison.mse["estimated", "bayes"])


def test_restricted_estimate_and_its_test(case):
    expected, _, fit_with = case
    restricted, fit = expected["restricted"], fit_with(restrict="x1 + x2 = 3")
    test = fit.restriction_test()
    agree(slopes_of(fit), restricted["beta"])
    agree(test.rss, restricted["rss"])
    for kind, suffix in (("constant", "true"), ("paper", "paper")):
        row = test.table.set_index("covariance").loc[kind]
        agree(row, [restricted[f"{column}_{suffix}"] for column in row.index])


def test_liu(case):
    expected, _, fit_with = case
    agree(slopes_of(fit_with(liu=expected["liu"]["d"])), expected["liu"]["beta"])


def test_without_curves_it_is_least_squares_with_the_hc2_covariance():
    data = pd.read_csv(DATA / "additive_q2.csv")
    design, fit = np.column_stack([np.ones(len(data)), data[SLOPES]]), sb.fit_mean("y ~ x1 + x2 + x3", data)
    influence = np.linalg.pinv(design)
    residuals, leverages = data.y.to_numpy() - design @ influence @ data.y, np.diag(design @ influence)
    agree(fit.coef().estimate, influence @ data.y)
    agree(fit.covariance("constant"), influence @ influence.T * (residuals @ residuals) / (len(data) - 4))
    agree(fit.covariance(), influence * (residuals**2 / (1 - leverages)) @ influence.T)


# From mgcv 1.9-4: gam(log(Ozone) ~ Solar.R + terms, method = "REML"); the cyclic curve had k = 5 and knots 0 and 12.
OZONE_ROWS = {"Solar.R": [100, 200, 250], "Wind": [14, 10, 6], "Temp": [65, 78, 88], "Month": [5, 7, 9]}
ADDITIVE = (0.0025433, 0.0005419, [2.3397, 3.3629, 4.3939], [0.1021, 0.0665, 0.0869], 0.4935)
MGCV = {
    "s(Wind) + s(Temp)": ADDITIVE,
    "local(Wind) + local(Temp)": ADDITIVE,
    "te(Wind, Temp)": (0.0022791, 0.0004961, [2.6360, 3.2259, 4.4358], [0.1862, 0.1074, 0.1305], 0.4280),
    's(Month, bs="cc", domain=(0, 12))': (
        0.0040371,
        0.0007233,
        [2.4831, 3.8274, 3.6266],
        [0.1436, 0.1104, 0.1322],
        0.6816,
    ),
}


@pytest.mark.parametrize("terms", MGCV)
def test_ozone_agrees_with_mgcv_though_the_bases_differ(terms):
    slope, slope_error, fitted, fitted_errors, sigma = MGCV[terms]
    fit = sb.fit_mean(f"log(Ozone) ~ Solar.R + {terms}", pd.read_csv(DATA / "ozone.csv"))
    assert abs(fit.coef().estimate[1] - slope) < slope_error / 2
    assert (abs(fit.predict(OZONE_ROWS).estimate - fitted) < 1.5 * np.array(fitted_errors)).all()
    assert fit.sigma == pytest.approx(sigma, rel=0.03)


def test_random_intercepts_agree_with_mgcv():
    # From mgcv 1.9-4: gam(height ~ age + I(age^2) + s(Subject, bs = "re"), method = "REML").
    fit = sb.fit_mean("height ~ age + I(age^2) + (1 | Subject)", pd.read_csv(DATA / "boys.csv"))
    assert_allclose(fit.coef().estimate, [149.0617, 6.515247, 0.7411738], rtol=1e-4)
    assert_allclose(np.sqrt(np.diag(fit.covariance("constant"))), [1.593073, 0.1295452, 0.2263895], rtol=0.01)
    assert_allclose(fit.random_effects().estimate[:3], [-1.233553, -6.518856, 6.223488], rtol=1e-3)
    assert fit.sigma == pytest.approx(1.281017, rel=1e-3)
