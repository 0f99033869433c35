"""Levels with few rows, and places with none."""

import warnings

import numpy as np
import pandas as pd
import pytest
from known import MODELS, quick_fit

import semibayes as sb

both = pytest.mark.parametrize("model", MODELS)


def noise(count, seed):
    return np.random.default_rng([41, seed]).normal(size=count)


@both
@pytest.mark.parametrize("column", [["a"] * 299 + ["b"], np.r_[noise(299, 0), 1e4]], ids=["level", "lone x"])
def test_a_prediction_that_rests_on_one_row_is_as_unsure_as_that_row(model, column):
    with warnings.catch_warnings(action="ignore", category=sb.FitWarning):
        fit = quick_fit(model, "y ~ x", {"x": column, "y": noise(300, 1)})
    assert fit.predict({"x": column[-1:]}).sd.between(0.7, 3).all()


@both
@pytest.mark.parametrize(("rows", "slopes"), [(40, 30), (60, 20)])
def test_nearly_as_many_slopes_as_rows_are_covered(model, rows, slopes):
    held = []
    for seed in range(25):
        data = pd.DataFrame(noise((rows, slopes + 1), seed), columns=["y", *(f"x{j}" for j in range(slopes))])
        table = quick_fit(model, "y ~ " + " + ".join(data.columns[1:]), data, 0.5).coef()
        held.append(np.mean((table.lower < 0) & (table.upper > 0)))
    assert 0.95 - 3 * np.std(held) / 5 < np.mean(held) < 0.99


@both
def test_a_cluster_s_own_fixed_effect_is_no_surer_for_the_clustering(model):
    g = np.arange(600) % 24
    data = {"g": g, "y": noise(24, 2)[g] + noise(600, 3)}
    with warnings.catch_warnings(action="ignore", category=sb.FitWarning):
        sds = quick_fit(model, "y ~ factor(g)", data, 0.5, cluster="g").coef().sd[1:]
    assert 0.8 < sds.median() / np.sqrt(2 / 25) < 1.5


@pytest.fixture(scope="module")
def uneven():
    """One curve for both groups, of which the second has rows up to 4 only."""
    rng = np.random.default_rng(42)
    x = np.r_[rng.uniform(0, 10, 400), rng.uniform(0, 4, 400)]
    return pd.DataFrame({"x": x, "g": np.repeat(["a", "b"], 400), "y": np.cos(x) + rng.normal(0, 0.3, 800)})


@both
def test_each_level_has_its_own_support(model, uneven, tmp_path):
    quick_fit(model, "y ~ s(x, by=g)", uneven, 0.5).save(tmp_path / "f.fit")
    fit = sb.load(tmp_path / "f.fit")
    assert fit.curve_tests().query("hypothesis != 'zero' and hypothesis != 'linear'").p_value.notna().any()
    assert fit.group_difference("s(x, by=g)", "a", "b").x.max() < 4.2
    fit.predict({"x": [9.0, 3.0], "g": ["a", "b"]})
    with pytest.warns(sb.FitWarning, match=r"s\(x, by=g\) is extrapolated in 1 of the rows"):
        fit.predict({"x": [9.0, 9.0], "g": ["a", "b"]})


@both
@pytest.mark.parametrize(
    ("terms", "seen", "unseen"),
    [('s(u, bs="cc", domain=(0, 3))', (0.5, 0.5), (2.0, 0.5)), ("te(u, v)", (0.5, 0.5), (0.05, 0.95))],
)
def test_the_unseen_part_of_a_cycle_or_surface_draws_a_warning(model, terms, seen, unseen):
    u = np.random.default_rng(43).random(500)
    fit = quick_fit(model, f"y ~ {terms}", {"u": u, "v": u + 0.05 * noise(500, 4), "y": u + noise(500, 5)}, 0.5)
    fit.predict(pd.DataFrame([seen], columns=["u", "v"]))
    with pytest.warns(sb.FitWarning, match="extrapolated"):
        fit.predict(pd.DataFrame([unseen], columns=["u", "v"]))


@both
def test_groups_are_compared_at_covariates_that_occur(model):
    rng = np.random.default_rng(44)
    x, z, g = rng.random(900), rng.uniform(10, 12, 900), rng.choice(["a", "b"], 900)
    data = {"x": x, "z": z, "g": g, "y": x**2 + 0.5 * z * (g == "b") + rng.normal(0, 0.3, 900)}
    gap = quick_fit(model, "y ~ s(x, by=g) + g * z", data, 0.5).group_difference("s(x, by=g)", "a", "b", at=[0.5])
    assert gap.estimate.item() == pytest.approx(0.5 * z.mean(), abs=0.1)


def test_a_quantile_beyond_one_arm_s_follow_up_has_no_upper_limit():
    rng = np.random.default_rng(45)
    arm = np.arange(800) % 2
    time, end = rng.exponential(np.where(arm, 30, 4)), np.where(arm, 8, 50.0)
    data = {"arm": arm, "t": np.minimum(time, end), "event": time <= end}
    with pytest.warns(sb.FitWarning, match="cannot be estimated for"):
        fit = sb.fit_quantile("Surv(t, event) ~ arm", data, [0.1, 0.5])
    table = fit.predict({"arm": [0, 1]})
    truth = -np.log1p(-table.tau) * np.where(table.index == 1, 30, 4)
    assert ((table.lower < truth) & (truth < table.upper)).all()
    assert np.isinf(table.upper).tolist() == ((table.index == 1) & (table.tau == 0.5)).tolist()
    assert "arm" in str(fit.summary()) and fit.plot() is not None
