import tracemalloc

import numpy as np
import pandas as pd
import pytest
from known import MODELS, quick_fit, simulated
from scipy import stats

import semibayes as sb

pytestmark = pytest.mark.filterwarnings("ignore:.*extrapolated")
both = pytest.mark.parametrize("model", MODELS)
D = simulated(600).assign(
    flag=lambda d: (d.v > 0.6).astype(int), w=lambda d: 0.2 + d.u, positive=lambda d: np.exp(d.y / 3)
)


def test_a_linear_models_effects_and_tests_are_those_of_least_squares_with_hc2_errors():
    def design(**values):
        r = D.assign(**values)
        b, c, log = r.g == "b", r.g == "c", np.log(r.w)
        return np.column_stack([r.x**0, b, c, r.x * b, r.x * c, r.x, r.u, r.u**2, r.flag, log, r.flag * log])

    fit, inverse = sb.fit_mean("y ~ x * g + u + I(u^2) + flag * log(w)", D), np.linalg.pinv(design())
    beta, df = inverse @ D.y, len(D) - len(inverse)
    covariance = inverse * np.asarray((D.y - design() @ beta) ** 2 / (1 - np.diag(design() @ inverse))) @ inverse.T
    rows = {name: [(design(**{name: D[name] + 1e-6}) - design(**{name: D[name] - 1e-6})) / 2e-6] for name in "xuw"}
    rows |= {"g": [design(g=level) - design(g="a") for level in "bc"], "flag": [design(flag=1) - design(flag=0)]}
    for name, differences in rows.items():
        contrasts = np.mean(differences, axis=1)
        estimate, sd = contrasts @ beta, np.sqrt(np.diag(contrasts @ covariance @ contrasts.T))
        expected = np.transpose([estimate, sd, *stats.t.interval(0.95, df, estimate, sd)])
        np.testing.assert_allclose(fit.effects(name)[["estimate", "sd", "lower", "upper"]], expected, rtol=1e-4)
    assert fit.effects("g").contrast.tolist() == ["b - a", "c - a"] and fit.effects("flag").contrast[0] == "1 - 0"
    for term, span in {"g": slice(1, 3), "x:g": slice(3, 5)}.items():
        expected = stats.f.sf(beta[span] @ np.linalg.solve(covariance[span, span], beta[span]) / 2, 2, df)
        # Satterthwaite's degrees of freedom are fewer than the residuals', which raises a p-value a little.
        assert fit.anova().set_index("term").p_value[term] == pytest.approx(expected, abs=0.008)


@both
def test_a_p_value_is_the_level_at_which_the_interval_meets_zero(model):
    fit = quick_fit(model, "y ~ x + g", D, 0.7, cluster="unit")
    row = fit.coef(1 - fit.coef().p_value[2]).iloc[2]
    assert min(abs(row.lower), abs(row.upper)) < 1e-8


@both
@pytest.mark.parametrize(
    "terms",
    ["s(u) + s(u, by=x) + offset(2 * u)", "te(u, v) + (1 | unit)", "s(log(u), by=g)", "s(u, monotone='decreasing')"],
)
def test_an_effect_is_the_weighted_mean_slope_of_the_predictions(model, terms, tmp_path):
    d = D.assign(w=np.random.default_rng(1).uniform(0.2, 2, len(D)))
    fit = quick_fit(model, f"y ~ {terms}", d, 0.5, weights="w")
    after, before = (fit.predict(d.assign(u=d.u * (1 + step))).estimate for step in (1e-6, -1e-6))
    slopes = (after - before) / (2e-6 * d.u)
    assert fit.effects("u").estimate[0] == pytest.approx(np.average(slopes, weights=d.w), abs=1e-3)
    fit.save(tmp_path / "fit")
    found = sb.load(tmp_path / "fit").effects("u", d, by="flag")
    np.testing.assert_allclose(
        found.estimate, (slopes * d.w).groupby(d.flag).sum() / d.w.groupby(d.flag).sum(), atol=2e-3
    )
    assert found.flag.tolist() == [0, 1]


@pytest.mark.parametrize(
    ("formula", "scale"), [("log(positive) ~ flag + x + (1 | unit)", "original"), ("floored ~ flag + x", "formula")]
)
def test_a_curved_scales_interval_is_that_of_the_draws(formula, scale):
    d = D.assign(positive=D.positive * np.exp(D.effect / 3), floored=np.maximum(D.y, 0))
    fit = quick_fit("quantile", formula, d, [0.5, 0.8])
    for name, (low, high), distance in (("flag", (0, 1), 1), ("x", (d.x - 0.01, d.x + 0.01), 0.02)):
        before, after = (fit.predict_draws(d.assign(**{name: value}), 1000, scale=scale) for value in (low, high))
        draws, table = (after - before).mean(axis=2) / distance, fit.effects(name, scale=scale)
        assert (np.abs(table.estimate - draws.mean(axis=1)) < 0.3 * table.sd).all()
        np.testing.assert_allclose(table.sd, draws.std(axis=1), rtol=0.15)


@both
def test_draws_at_rows_have_the_predictions_mean_and_sd(model):
    fit = quick_fit(model, "y ~ offset(x) + s(u) + (1 | unit)", D.assign(y=D.y + D.effect))
    rows = D[:6].assign(unit=[0, 1, 2, 3, 4, -1], u=[0.2, np.nan, 0.5, 0.5, 0.7, 0.8])
    draws, table = fit.predict_draws(rows), fit.predict(rows)
    assert draws.shape == ((4000, 6) if model == "mean" else (3, 4000, 6))
    np.testing.assert_allclose(draws.mean(axis=-2).T.ravel(), table.estimate, atol=0.02)
    np.testing.assert_allclose(draws.std(axis=-2).T.ravel(), table.sd, rtol=0.04)
    np.testing.assert_allclose(fit.predict_draws(rows[3:4]), draws[..., 3:4])


def test_draws_at_rows_are_joint_across_quantiles():
    fit = quick_fit("quantile", "y ~ x", D, [0.3, 0.7])
    slopes = np.diff(fit.predict_draws({"x": [0, 1]}))[..., 0]
    np.testing.assert_allclose(slopes, fit.draws()["x"].reshape(2, -1), atol=1e-9)


def test_times_have_a_slope_per_day_and_their_parts_have_their_own():
    d = D.assign(when=pd.date_range("2021-01-01", periods=600, freq="7h", tz="Europe/Paris"))
    d["y"] = np.arange(600) * 7 / 12 + d.when.dt.hour / 10 + d.e / 100
    assert sb.fit_mean("y ~ s(when)", d).effects("when", d[300:301]).estimate[0] == pytest.approx(2, abs=0.01)
    fit = sb.fit_mean("y ~ when + hour(when)", d)
    assert fit.effects("hour(when)").estimate[0] == pytest.approx(0.1, abs=0.002)
    with pytest.raises(sb.InputError, match=r"'hour\(when\)' itself"):
        fit.effects("when")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"variable": "X"}, "Did you mean 'x'"),
        ({"variable": ["x"]}, "no variable"),
        ({"variable": "unit"}, "random_effects"),
        ({"variable": "x", "by": "g"}, "data="),
        ({"variable": "x", "by": ["g"], "data": D}, "name of a column"),
        ({"variable": "x", "data": D[:0]}, "None of the 0 rows"),
        ({"variable": "x", "scale": "original"}, "does not carry over"),
    ],
)
def test_a_bad_question_is_named(arguments, message):
    with pytest.raises(sb.InputError, match=message):
        sb.fit_mean("log(positive) ~ x + (1 | unit)", D).effects(**arguments)


def test_memory_does_not_grow_with_rows_times_draws():
    fit, rows = quick_fit("quantile", "y ~ x + s(u)", D), simulated(200_000)
    tracemalloc.start()
    fit.effects("u", rows), fit.exceedance(rows, 1), fit.score(rows)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * 30 * len(rows)  # bytes: 30 numbers a row


@pytest.fixture(scope="module")
def two_groups():
    """In group 1, x is 1 higher, and has twice the slope."""
    d = simulated(6000).assign(b=lambda d: d.unit % 2)
    return d.assign(x=d.x + d.b, y=(1 + d.b) * (d.x + d.b) + d.e)


def test_a_decomposition_matches_the_normal_laws_closed_form(two_groups):
    taus = [0.1, 0.5, 0.9]
    first, second = np.sqrt(2) * stats.norm.ppf(taus), 2 + np.sqrt(5) * stats.norm.ppf(taus)
    for reference, composition in ((None, np.ones(3)), (1, np.full(3, 2))):
        table = sb.decompose("y ~ x", two_groups, "b", taus, reference=reference)
        truth = np.ravel([second - first, composition, second - first - composition], order="F")
        assert 0.1 < np.abs((table.estimate - truth) / table.sd).max() < 3.5
        assert table.part.tolist()[:3] == ["total", "composition", "structure"] and table.contrast[0] == "1 - 0"
    assert table.sd[3] == pytest.approx(np.sqrt(np.pi / 2 * 7 / 3000), rel=0.1)  # that of two sample medians


def test_a_decomposition_follows_the_weights_and_the_scale(two_groups):
    d = two_groups.assign(y=np.exp(two_groups.y / 4), w=np.exp(two_groups.x / 3))
    total = sb.decompose("log(y) ~ x", d, "b", 0.7, scale="original", weights="w").iloc[0]
    own = [np.quantile(rows.y, 0.7, weights=rows.w, method="inverted_cdf") for _, rows in d.groupby("b")]
    assert abs(total.estimate - (own[1] - own[0])) < 0.2 * total.sd < 0.02


@pytest.mark.parametrize(
    ("formula", "group", "options", "message"),
    [
        ("y ~ x", "g", {}, "two groups"),
        ("y ~ x + b", "b", {}, "leave out 'b'"),
        ("y ~ x", "b", {"reference": 2}, "no level 2"),
        ("y ~ x", "b", {"posterior": "ald"}, "every quantile"),
        ("y ~ x + (1 | g)", "b", {}, "cluster='g'"),
        ("y ~ C(unit)", "b", {}, "cannot predict the rows of '1'"),
    ],
)
def test_a_bad_decomposition_is_named(two_groups, formula, group, options, message):
    with pytest.raises(sb.InputError, match=message):
        sb.decompose(formula, two_groups[:500], group, **options)
