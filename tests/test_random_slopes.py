"""Random slopes and nested groups, against lme4 and a known truth."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import random_slopes as study
from known import MODELS, quick_fit
from numpy.testing import assert_allclose

import semibayes as sb

DATA = Path(__file__).parent / "data"
CASES = json.loads((DATA / "random_slopes.json").read_text())["cases"]
both = pytest.mark.parametrize("model", MODELS)


@pytest.fixture(scope="module")
def rows():
    return study.simulate(np.random.default_rng(61), groups=400)


@both
@pytest.mark.parametrize("case", [case for case in CASES if case["data"] != "chicks"], ids=lambda case: case["formula"])
def test_it_agrees_with_lme4(model, case):
    data = pd.read_csv(DATA / f"{case['data']}.csv")
    fit = quick_fit(model, case["formula"], data, 0.5)
    coef, parts, near = fit.coef(), fit.variance_components(), 0.06 if model == "mean" else 1.0
    assert (np.abs(coef.estimate - case["estimate"]) < near / 3 * np.array(case["se"])).all()
    assert_allclose(coef.sd, case["se"], rtol=0.1)
    assert_allclose(fit.predict(data).estimate, case["fitted"], atol=near * case["sigma"])
    # Our SDs are a posterior's mode in the logarithm, which with ten groups or fewer lies well above REML's.
    assert (np.abs(np.log(parts.sd / case["sds"])) < 2.5 / parts.groups).all()
    assert_allclose(parts.filter(like="correlation").T.stack().dropna(), case["correlations"], atol=0.1)


def test_a_strong_correlation_moves_the_effects_between_groups_as_in_lme4():
    """The chicks' spread grows with age, so our standard errors and medians rightly differ from lme4's."""
    (case,) = (case for case in CASES if case["data"] == "chicks")
    fit = sb.fit_mean(case["formula"], pd.read_csv(DATA / "chicks.csv"))
    assert (np.abs(fit.coef().estimate - case["estimate"]) < 0.1 * np.array(case["se"])).all()
    assert_allclose(fit.variance_components().sd, case["sds"], rtol=0.05)


def test_slopes_and_curves_are_covered():
    means = study.study(sets := 50, seed=7)[0].groupby(level=0).mean()
    error = np.sqrt(0.95 * 0.05 / sets)
    assert means[list(study.SLOPES)].mean(axis=1).between(0.95 - 2 * error, 0.995).all()
    assert means.curve.between(0.92 - error, 0.995).all()


@both
def test_the_covariance_is_recovered_whatever_the_slope_s_origin_and_units(model, rows):
    fit, moved = (quick_fit(model, study.FORMULA, data, 0.5) for data in (rows, rows.assign(t=12 * rows.t + 24_000)))
    parts = fit.variance_components()
    assert_allclose(parts.sd, [1, 0.2], rtol=0.15)
    assert parts["correlation with Intercept"][1] == pytest.approx(0.5, abs=0.2)
    assert moved.variance_components().sd[1] * 12 == pytest.approx(parts.sd[1], rel=1e-3)
    assert moved.coef().sd[2] * 12 == pytest.approx(fit.coef().sd[2], rel=1e-3)


@both
def test_a_group_s_effects_give_its_prediction(model, rows, tmp_path):
    quick_fit(model, study.FORMULA, rows, 0.5).save(tmp_path / "f.fit")
    fit, some = sb.load(tmp_path / "f.fit"), rows[rows.g == 7]
    own = fit.random_effects().query("group == '7'").set_index("effect").estimate
    gap = fit.predict(some).estimate - fit.predict(some.drop(columns="g"), new_groups=True).estimate
    assert_allclose(gap, own.Intercept + own.t * some.t, atol=1e-9 if model == "mean" else 0.2)


def test_the_population_s_quantiles_allow_for_the_slopes(rows):
    new = pd.DataFrame({"x": 0.0, "t": [0.5, 5.0, 9.5], "treated": 1, "u": 0.5})
    low, high = (study.population_quantile(new, tau) for tau in (0.1, 0.9))
    found = sb.fit_quantile(study.FORMULA, rows, [0.1, 0.9]).predict(new, new_groups=True).estimate
    assert_allclose(np.diff(found.to_numpy().reshape(3, 2)).ravel(), high - low, rtol=0.12)
    band = sb.fit_mean(study.FORMULA, rows).band(new, level=0.8, new_groups=True)
    assert_allclose(band.upper - band.lower, high - low, rtol=0.12)


@both
def test_an_effect_with_random_slopes_is_the_population_s(model):
    fit = quick_fit(model, "Reaction ~ Days + (Days | Subject)", pd.read_csv(DATA / "sleepstudy.csv"), 0.5)
    assert fit.effects("Days").sd.item() == pytest.approx(CASES[0]["se"][1], rel=0.05)
    own = fit.random_effects().query("effect == 'Days'").estimate.to_numpy() + fit.coef().estimate[1]
    assert_allclose(fit.effects("Days", by="Subject").estimate, own, rtol=1e-5)


def test_a_new_cask_of_a_known_batch_keeps_the_batch_s_effect():
    fit = sb.fit_mean("strength ~ (1 | batch/cask)", pd.read_csv(DATA / "pastes.csv"))
    found = fit.predict({"batch": ["A", "A", "new"], "cask": ["a", "new", "a"]}).estimate
    effects = fit.random_effects().set_index("group").estimate
    assert_allclose(found - found[2], [effects["A"] + effects["A:a"], effects["A"], 0], atol=1e-9)


def test_a_count_s_random_slopes_are_recovered():
    rng = np.random.default_rng(62)
    g, t = np.repeat(np.arange(500), 8), rng.uniform(0, 2, 4000)
    effects = rng.multivariate_normal([1.5, 0.3], [[0.25, -0.09], [-0.09, 0.09]], 500)[g]
    data = {"g": g, "t": t, "y": rng.poisson(np.exp(effects[:, 0] + effects[:, 1] * t))}
    fit = sb.fit_mean("y ~ t + (t | g)", data, family="poisson")
    assert (np.abs(fit.coef().estimate - [1.5, 0.3]) < 3 * fit.coef().sd).all()
    assert_allclose(fit.variance_components().sd, [0.5, 0.3], rtol=0.15)
    assert fit.variance_components()["correlation with Intercept"][1] == pytest.approx(-0.6, abs=0.12)


@both
def test_a_factor_s_slopes_and_crossed_slopes_can_be_checked_and_reported(model, rows, tmp_path):
    data = rows.assign(arm=np.where(rows.x > 0, "b", "a"), site=rows.index % 13)
    fit = quick_fit(model, "y ~ x + t + treated + s(u) + (t + arm | g) + (1 + t | site)", data)
    assert fit.random_effects().effect.unique().tolist() == ["Intercept", "t", "arm[b]"]
    assert fit.check().ok
    fit.report(tmp_path / "r.html")
    assert "Random effects" in (tmp_path / "r.html").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("term", "options", "cause"),
    [
        ("(t + I(2 * t) | g)", {}, r"'I\(2 \* t\)' is constant or a combination"),
        ("(t:x | g)", {}, "the effects must be 1 or columns"),
        ("(0 | g)", {}, "the effects must be 1 or columns"),
        ("(factor(g) | treated)", {}, "400 effects; the limit is 8"),
        ("(t | g + x)", {}, "the group must be a column"),
        ("(t | g)", {"posterior": "ald"}, "random intercepts only"),
    ],
)
def test_what_cannot_be_fitted_is_named(rows, term, options, cause):
    with pytest.raises(sb.InputError, match=cause):
        sb.fit_quantile(f"y ~ x + {term}", rows, **options)
