"""The analyst's questions of a fit with a family, against closed forms, scipy's laws and the fit's own predictions."""

from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from family_coverage import data_set, responses
from known import RESPONSES
from scipy import stats
from scipy.special import expit, ndtri, xlogy

import semibayes as sb
from semibayes.families import family_named
from semibayes.families.mixture import Mixture
from semibayes.results.effects import effects

NAMED = pd.read_csv(Path(__file__).parent / "data" / "cards.csv").query("age >= 18")
CARDS = NAMED.assign(owner=(NAMED["owner"] == "yes").astype(int))
EACH = pytest.mark.parametrize("family", RESPONSES)
SOME = CARDS.iloc[::100]


@cache
def cards(family):
    return sb.fit_mean(f"{RESPONSES[family]} ~ age + dependents + months", CARDS, family=family)


@cache
def trials():
    rows = data_set("binomial, trials", 0)
    return sb.fit_mean("y ~ x + b + s(u) + s(v)", rows, family="binomial", trials="n"), rows


@cache
def sloped(family):
    """60 groups in 20 regions, with their own intercepts and slopes."""
    rng, groups = np.random.default_rng(1), np.arange(900) // 15
    rows = pd.DataFrame({"x": rng.normal(size=900), "g": groups, "region": groups // 3})
    predictor = rng.normal(0, 0.6, 60)[groups] + rng.normal(0.4, 0.4, 60)[groups] * rows["x"].to_numpy()
    predictor += rng.normal(0, 0.5, 20)[groups // 3]
    rows["y"] = predictor + rng.normal(size=900) if family == "gaussian" else responses(rng, family, predictor)
    return sb.fit_mean("y ~ x + (1 + x | g) + (1 | region)", rows, family=family), rows


def scipy_law(fit, mean):
    """An overdispersed Poisson is a negative binomial whose variance is in step with its mean."""
    dispersion = fit.dispersion
    if fit.family == "gamma":
        return stats.gamma(1 / dispersion, scale=dispersion * mean)
    if fit.family == "binomial":
        return stats.bernoulli(mean)
    size = 1 / dispersion if fit.family == "negbin" else mean / (dispersion - 1)
    return stats.nbinom(size, size / (size + mean))


@EACH
def test_effects_are_the_closed_forms(family):
    fit, design = cards(family), CARDS[["age", "dependents", "months"]].to_numpy(float)
    design, beta = np.column_stack([np.ones(len(design)), design]), fit.coef()["estimate"].to_numpy()
    mean = (expit if family == "binomial" else np.exp)(design @ beta)
    first, second = (mean * (1 - mean), mean * (1 - mean) * (1 - 2 * mean)) if family == "binomial" else (mean, mean)
    gradient = beta[1] * second @ design / len(design) + first.mean() * np.eye(4)[1]
    expected = beta[1] * first.mean(), np.sqrt(gradient @ fit.covariance().to_numpy() @ gradient)
    np.testing.assert_allclose(fit.effects("age")[["estimate", "sd"]].iloc[0], expected, rtol=1e-3)
    link = fit.effects("age", scale="link")[["estimate", "sd"]].iloc[0]
    np.testing.assert_allclose(link, fit.coef()[["estimate", "sd"]].iloc[1], rtol=1e-6)


def test_an_effect_passes_through_an_offset():
    fit = sb.fit_mean("reports ~ age + offset(log(income))", CARDS, family="poisson")
    expected = (fit.predict(CARDS)["estimate"] / CARDS["income"]).mean()
    assert fit.effects("income")["estimate"][0] == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize(
    ("family", "shift"), [("gaussian", 0), ("gaussian", 1000), ("binomial", 1000), ("poisson", 1000)]
)
def test_an_effect_is_the_slope_of_predict_through_random_slopes(family, shift):
    fit, rows = sloped(family)
    rows = rows.assign(g=rows["g"] + shift)[:60]
    low, high = (fit.predict(rows.assign(x=rows["x"] + step))["estimate"] for step in (-1e-4, 1e-4))
    found = fit.effects("x", rows, by="g")["estimate"]
    np.testing.assert_allclose(found, ((high - low) / 2e-4).groupby(rows["g"]).mean(), rtol=1e-5)
    assert shift or np.ptp(found) > 0.02


@pytest.mark.parametrize("family", ["binomial", "poisson"])
def test_a_known_groups_effect_is_the_mean_of_its_draws(family):
    fit, rows = sloped(family)
    low, high = (fit.predict_draws(rows[:60].assign(x=rows["x"][:60] + step)) for step in (-1e-4, 1e-4))
    slopes, found = ((high - low) / 2e-4).reshape(-1, 4, 15).mean(axis=2), fit.effects("x", rows[:60], by="g")
    assert (np.abs(found["estimate"] - slopes.mean(axis=0)) < 0.1 * found["sd"]).all()
    np.testing.assert_allclose(found["sd"], slopes.std(axis=0), rtol=0.15)


def test_shrunken_groups_do_not_bias_an_average_effect():
    rng, groups = np.random.default_rng(0), np.arange(40_000) // 4
    x = rng.normal(size=len(groups))
    means = np.exp(0.4 * x - 0.5 + rng.normal(size=10_000)[groups])
    fit = sb.fit_mean("y ~ x + (1 | g)", {"x": x, "g": groups, "y": rng.poisson(means)}, family="poisson")
    found = fit.effects("x").iloc[0]
    assert abs(found["estimate"] - 0.4 * means.mean()) < 2.5 * found["sd"]


def test_the_populations_effect_is_the_fixed_slope():
    fit, _ = sloped("gaussian")
    found = effects(fit.state.among(True), "x", None, None, 0.95, "formula")[["estimate", "sd"]].iloc[0]
    np.testing.assert_allclose(found, fit.coef()[["estimate", "sd"]].iloc[1], rtol=1e-6)


@pytest.mark.parametrize("new_groups", [False, True])
@pytest.mark.parametrize("scale", ["response", "link"])
def test_draws_have_the_interval_of_predict(new_groups, scale):
    fit, rows = sloped("poisson")
    table = fit.predict(rows[::90], 0.8, scale=scale, new_groups=new_groups)
    drawn = np.quantile(fit.predict_draws(rows[::90], scale=scale, new_groups=new_groups), [0.1, 0.5, 0.9], axis=0)
    assert (np.abs(drawn - table[["lower", "estimate", "upper"]].T.to_numpy()) < 0.2 * table["sd"].to_numpy()).all()


@pytest.mark.parametrize("family", ["binomial", "poisson", "negbin", "gamma"])
def test_forecasts_follow_scipys_laws(family):
    fit, y = cards(family), SOME[RESPONSES[family]]
    mean, threshold = fit.predict(SOME), 3.5 if family == "gamma" else 0
    law, above = scipy_law(fit, mean["estimate"]), fit.exceedance(SOME, threshold)
    np.testing.assert_allclose(above["estimate"], law.sf(threshold), rtol=1e-8)
    assert (above["lower"] <= scipy_law(fit, mean["lower"]).sf(threshold) + 1e-9).all()
    assert (above["upper"] >= scipy_law(fit, mean["upper"]).sf(threshold) - 1e-9).all()
    middle = law.cdf(y) - (0 if family == "gamma" else law.pmf(y) / 2)
    np.testing.assert_allclose(fit.centile(SOME)["centile"], 100 * middle, atol=0.6)
    band = fit.band(SOME, 0.8)
    np.testing.assert_allclose(band[["lower", "upper"]].T, law.ppf([[0.1], [0.9]]), rtol=0.01)
    np.testing.assert_allclose(band["estimate"], mean["estimate"])


@pytest.mark.parametrize("sd", [0, 0.1, 0.6, 1.5])
@pytest.mark.parametrize(
    ("name", "parameters", "predictor", "count"),
    [
        ("poisson", {}, 7, 1),
        ("poisson", {}, -1, 1),
        ("binomial", {}, -1, 200),
        ("negbin", {"dispersion": 0.7}, 3, 1),
        ("gamma", {"dispersion": 3.0}, 1, 1),
        ("tweedie", {"dispersion": 2.0}, 1, 1),
    ],
)
def test_a_mixture_is_its_integral_and_its_crps_that_of_its_draws(name, parameters, predictor, count, sd):
    family, size = family_named(name, **parameters), 100_000
    law = Mixture(family, *(np.full(2, float(value)) for value in (predictor, sd, count)))
    means = family.link.inverse(predictor + sd * ndtri((np.arange(size) + 0.5) / size))
    drawn = np.sort(family.draw(np.random.default_rng(0), means, count))
    y = drawn[[size // 20, -size // 20]]
    np.testing.assert_allclose(law.cdf(y), family.cdf(y[:, None], means[12::25], count).mean(axis=1), atol=3e-4)
    crps = np.abs(drawn - y[:, None]).mean(axis=1) - drawn @ (2 * np.arange(size) + 1 - size) / size**2
    np.testing.assert_allclose(law.crps(y), crps, rtol=0.025)


@EACH
def test_simulated_responses_agree_with_exceedance(family):
    fit, threshold = cards(family), {"gamma": 3, "tweedie": 200}.get(family, 0)
    drawn = fit.simulate(SOME, 10_000, seed=1)
    np.testing.assert_allclose((drawn > threshold).mean(axis=0), fit.exceedance(SOME, threshold)["estimate"], atol=0.02)
    assert drawn.min() >= 0
    assert (drawn == np.rint(drawn)).all() == (family not in ("gamma", "tweedie"))


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_rows_of_one_unseen_group_share_its_effects(family):
    fit, _ = sloped(family)
    rows = pd.DataFrame({"x": 0.0, "g": [100, 100, 101, 102], "region": [50, 50, 50, 51]})
    drawn, sds = fit.simulate(rows, 20_000, seed=2), fit.variance_components().query("effect == 'Intercept'")
    group, region = sds.set_index("term")["sd"][["(1 + x | g)", "(1 | region)"]] ** 2
    shared, mean = np.array([group + region, region, 0]) + fit.coef()["sd"][0] ** 2, fit.predict(rows)["estimate"][0]
    expected = shared if family == "gaussian" else mean**2 * np.expm1(shared)
    np.testing.assert_allclose(np.cov(drawn.T)[0, 1:], expected, rtol=0.15, atol=0.05)
    assert (drawn > 1).mean() == pytest.approx(fit.exceedance(rows, 1)["estimate"][0], abs=0.015)


def test_trials_reach_every_answer_of_a_loaded_fit(tmp_path):
    fit, rows = trials()
    fit.save(tmp_path / "fit")
    fit = sb.load(tmp_path / "fit")
    chance, y, n = fit.predict(rows)["estimate"], rows["y"], rows["n"]
    np.testing.assert_allclose(fit.exceedance(rows, 3)["estimate"], stats.binom.sf(3, n, chance), atol=1e-10)
    np.testing.assert_allclose(fit.band(rows)["estimate"], n * chance)
    drawn = fit.simulate(rows, 400, seed=1)
    assert (drawn <= n.to_numpy()).all()
    assert drawn.mean() == pytest.approx((n * chance).mean(), rel=0.01)
    score = fit.score(rows).set_index("measure")["estimate"]
    deviance = 2 * (xlogy(y, y / (n * chance)) + xlogy(n - y, (n - y) / (n - n * chance)))
    np.testing.assert_allclose(score[["squared", "deviance"]], [((y - n * chance) ** 2).mean(), deviance.mean()])
    residuals = fit.plot("residuals", data=rows).axes[0].collections[0].get_offsets()[:, 1]
    assert (residuals.mean(), residuals.std()) == pytest.approx((0, 1), abs=0.1)
    assert fit.check(rows).ok
    assert fit.band(rows[:2].assign(n=[np.nan, 4]))["upper"].isna().tolist() == [True, False]


@pytest.mark.parametrize(
    ("ask", "message"),
    [
        (lambda fit, rows: fit.band(rows.drop(columns="n")), "need their trials"),
        (lambda fit, rows: fit.simulate(rows.assign(n=0)), "whole numbers from 1"),
        (lambda fit, rows: fit.centile(rows.assign(y=20)), "is 20 of"),
        (lambda fit, rows: fit.score(rows.assign(y=-1)), "is -1 of"),
        (lambda fit, rows: fit.band(rows, scale="link"), "scale"),
        (lambda fit, rows: sb.decompose("y ~ x", rows, "b", family="poisson"), "no family"),
        (lambda fit, rows: sb.compare(["y ~ x"], rows, 0.5, loss="deviance"), "for means"),
    ],
)
def test_bad_questions_are_refused(ask, message):
    with pytest.raises(sb.InputError, match=message):
        ask(*trials())


def test_labels_are_scored_and_compared_as_their_codes():
    fit, coded = sb.fit_mean(cards("binomial").formula, NAMED, family="binomial"), cards("binomial")
    owners = (CARDS["owner"] == 1).to_numpy()
    pd.testing.assert_frame_equal(fit.centile(NAMED[owners]), coded.centile(CARDS[owners]))
    pd.testing.assert_frame_equal(score := fit.score(NAMED), coded.score())
    assert score["estimate"][2] == pytest.approx(score["estimate"][0], rel=1e-3)  # the CRPS is then Brier's score
    first, second = (sb.compare(["owner ~ age", "owner ~ 1"], rows, family="binomial") for rows in (NAMED, CARDS))
    pd.testing.assert_frame_equal(first.table, second.table)
    held = first.predictions.query("model == 'owner ~ age'")
    assert first.table["loss"][0] == pytest.approx(-2 * stats.bernoulli.logpmf(held.observed, held.estimate).mean())


def test_compare_counts_the_trials():
    rows = trials()[1]
    result = sb.compare(["y ~ x + s(u)", "y ~ b"], rows, family="binomial", trials="n")
    held = result.predictions.query("model == 'y ~ x + s(u)'")
    y, n = held["observed"], rows["n"][held.index]
    deviance = 2 * (stats.binom.logpmf(y, n, y / n) - stats.binom.logpmf(y, n, held["estimate"] / n))
    assert result.table["loss"][0] == pytest.approx(deviance.mean())
    assert "Mean deviance" in str(result)


def test_different_families_are_compared_by_crps():
    rng, x = np.random.default_rng(0), np.linspace(0, 3, 600)
    rows = {"x": x, "y": responses(rng, "negbin", 2 * x)}
    models = {name: {"formula": "y ~ x", "family": name} for name in ("gaussian", "negbin")}
    result = sb.compare(models, rows)
    assert (result.best, "crps" in result.predictions) == ("negbin", True)
    with pytest.raises(sb.InputError, match="different things"):
        sb.compare(models, rows, loss="deviance")


@pytest.mark.parametrize("scenario", ["binomial", "poisson", "negbin", "gamma", "tweedie", "gamma, groups"])
def test_check_passes_a_sound_fit_and_finds_a_missing_curve(scenario):
    rows, family, groups = data_set(scenario, 0, 2000), scenario.split(",")[0], " + (1 | g)" * ("," in scenario)
    assert sb.fit_mean(f"y ~ x + b + s(u) + s(v){groups}", rows, family=family).check().ok
    assert "u" in set(sb.fit_mean(f"y ~ x + b + u + s(v){groups}", rows, family=family).check().problems["subject"])


def test_check_tells_a_wrong_law_from_a_wrong_mean():
    rng, x = np.random.default_rng(0), np.random.default_rng(1).normal(size=600)
    rows = {"x": x, "y": rng.binomial(20, expit(x + rng.normal(size=600))), "n": np.full(600, 20)}
    fit = sb.fit_mean("y ~ s(x)", rows, family="binomial", trials="n")
    assert set(fit.check().problems["check"]) == {"quantile residuals"}


@pytest.mark.parametrize("family", ["binomial", "poisson"])
def test_check_finds_group_effects_that_follow_a_covariate(family):
    rng, groups = np.random.default_rng(0), np.arange(1200) // 6
    effects = rng.normal(0, 0.8, 200)[groups]
    rows = {"g": groups, "x": effects + rng.normal(size=1200), "y": responses(rng, family, effects)}
    assert "group effects" in set(sb.fit_mean("y ~ x + (1 | g)", rows, family=family).check().problems["check"])


@EACH
def test_anova_of_one_coefficient_is_its_own_test(family):
    fit = cards(family)
    np.testing.assert_allclose(fit.anova()["p_value"], fit.coef()["p_value"][1:], rtol=1e-6)
