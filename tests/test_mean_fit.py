"""What `fit_mean` does with its arguments, with each kind of term, and with bad input."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import semibayes as sb

SMOOTHERS = ["s", "local"]
COLUMNS = ["estimate", "sd", "lower", "upper"]

pytestmark = pytest.mark.filterwarnings("error::semibayes.FitWarning")


@pytest.fixture
def data():
    rng, rows = np.random.default_rng(3), 450
    data = pd.DataFrame({name: rng.random(rows) for name in ("z", "u", "w")})
    data = data.assign(
        x1=rng.normal(size=rows), x2=rng.normal(size=rows), g=np.arange(rows) % 30, k=np.arange(rows) % 5
    )
    return data.assign(y=1 + 2 * data.x1 + data.x2 + np.sin(6 * data.z) + rng.normal(0, 0.5, rows))


@pytest.mark.parametrize("smoother", SMOOTHERS)
def test_units_change_nothing_else(data, smoother):
    formula = f"y ~ x1 + x2 + {smoother}(z) + {smoother}(u)"
    moved = data.assign(y=1e-6 * data.y + 1, x1=1e5 * data.x1 - 3e6, z=1e3 * data.z + 1e6)
    plain, other = sb.fit_mean(formula, data), sb.fit_mean(formula, moved)
    assert_allclose(other.coef()[COLUMNS].to_numpy()[1:] * [[1e11], [1e6]], plain.coef()[COLUMNS][1:], rtol=1e-5)
    assert_allclose(other.predict(moved).sd * 1e6, plain.predict(data).sd, rtol=1e-4)


@pytest.mark.parametrize("smoother", SMOOTHERS)
def test_weights_have_no_scale_and_zero_drops_a_row(data, smoother):
    formula, data["w"] = f"y ~ x1 + {smoother}(z)", data.w * (data.index >= 50)
    whole = sb.fit_mean(formula, data, weights="w")
    part = sb.fit_mean(formula, data[50:].assign(w=1000 * data.w), weights="w")
    assert_allclose(whole.coef()[COLUMNS], part.coef()[COLUMNS], rtol=1e-7)


def test_clusters_of_copies_add_no_information(data):
    once = data.assign(row=data.index)
    copies = sb.fit_mean("y ~ x1 + x2", pd.concat([once] * 3), cluster="row")
    assert_allclose(copies.covariance(), sb.fit_mean("y ~ x1 + x2", once).covariance(), rtol=1e-8)


def test_with_clusters_the_prior_is_weighed_against_the_sandwich(data):
    formula, mean, spread = "y ~ x1 + x2 + s(z)", np.array([2.05, 0.95]), 0.03**2 * np.eye(2)
    plain = sb.fit_mean(formula, data, cluster="g")
    fit = sb.fit_mean(formula, data, cluster="g", prior=sb.Prior(mean={"x1": 2.05, "x2": 0.95}, sd=0.03))
    gain = spread @ np.linalg.inv(spread + plain.covariance().to_numpy()[1:, 1:])
    assert_allclose(fit.coef().estimate[1:], mean + gain @ (plain.coef().estimate[1:] - mean), rtol=1e-9)


def test_a_prior_on_one_coefficient_is_the_limit_of_a_vague_one_on_the_rest(data):
    priors = [sb.Prior(mean={"x2": 1}, sd={"x2": 0.02} | rest) for rest in ({}, {"x1": 1e4})]
    partial, vague = (sb.fit_mean("y ~ x1 + x2 + s(z)", data, prior=prior).coef()[COLUMNS] for prior in priors)
    assert_allclose(partial, vague, rtol=1e-7)


@pytest.mark.parametrize("smoother", SMOOTHERS)
def test_the_curves_follow_a_restricted_estimate(data, smoother):
    term, data["x1"] = {"s": "s(z, fx=True, k=7)", "local": "local(z, bandwidth=0.1)"}[smoother], data.x1 + data.z
    with pytest.warns(sb.FitWarning, match="contradict the restriction"):
        fixed = sb.fit_mean(f"y ~ x1 + x2 + {term}", data, restrict="x1 = 1")
    offset = sb.fit_mean(f"y ~ offset(x1) + x2 + {term}", data)
    assert_allclose(fixed.predict(data).estimate, offset.predict(data).estimate, atol=1e-8)
    assert fixed.coef().sd[1] < 1e-12


def test_a_wrong_prior_draws_a_warning_that_the_summary_repeats(data):
    with pytest.warns(sb.FitWarning, match="contradict the prior.*'x2'"):
        fit = sb.fit_mean("y ~ x1 + x2 + s(z)", data, prior=sb.Prior(mean={"x1": 2, "x2": 0}, sd=0.1))
    assert "contradict the prior" in str(fit.summary())
    assert "MSE matrix: bayes estimator, theorem covariance" in str(fit.bayes_comparison())


@pytest.mark.parametrize(
    "terms",
    ["1", "s(z)", "z + s(z) + te(z, u)", "local(z)", "0 + C(k) + local(z)", "local(z) + s(u) + (1 | g) + (1 | k)"],
)
def test_every_mix_of_terms_fits_the_mean(data, terms):
    fit = sb.fit_mean(f"y ~ {terms}", data)
    assert fit.predict(data).estimate.mean() == pytest.approx(data.y.mean(), abs=1e-3)
    assert "Mean regression" in str(fit.summary())


def test_data_without_noise_are_fitted(data):
    fit = sb.fit_mean("y ~ x1 + s(z)", data.assign(y=2 * data.x1 + data.z), restrict="x1 = 2", sigma=1e-6)
    assert fit.coef().estimate[1] == pytest.approx(2) and fit.state.noise.variance < 1e-20


def test_a_rare_level_gets_a_wider_interval_than_its_sd_implies(data):
    coef = sb.fit_mean("y ~ x1 + rare", data.assign(rare=data.index < 3)).coef()
    multiples = (coef.upper - coef.estimate) / coef.sd
    assert multiples[1] < 2.05 and multiples[2] > 2.3


@pytest.mark.parametrize(("way", "sign"), [("increasing", 1), ("decreasing", -1)])
def test_every_draw_of_a_monotone_curve_is_monotone(data, way, sign):
    with pytest.warns(sb.FitWarning, match="contradict the constraint"):
        fit = sb.fit_mean(f'y ~ x1 + x2 + s(z, monotone="{way}")', data)
    assert (sign * np.diff(fit.draws()["s(z)"]) >= 0).all()
    assert (sign * np.diff(fit.curve("s(z)").estimate) > -1e-12).all()
    assert fit.curve("s(z)", at=data.z).estimate.mean() == pytest.approx(0, abs=1e-9)


@pytest.mark.parametrize(
    ("terms", "message"),
    [
        ("local(k, bandwidth=1)", r"window of local\(k\) around 0 has too few points.*Raise the bandwidth"),
        ("local(z) + local(I(2 * z))", r"'local\(z\)', 'local\(I\(2 \* z\)\)' are so dependent.*Remove one"),
        ("local(u) + local(z) + s(z)", r"curves 'local\(z\)', 's\(z\)' are so dependent"),
        ("x1 + z + local(z)", "The curves reproduce 'z'"),
    ],
)
def test_curves_that_cannot_be_fitted_are_named(data, terms, message):
    with pytest.raises(sb.InputError, match=message):
        sb.fit_mean(f"y ~ {terms}", data)


@pytest.mark.parametrize(
    ("terms", "message"),
    [
        ("local(z, bandwidth=0.15) + local(I(z + u / 20), bandwidth=0.15)", "are nearly dependent"),
        ("s(z) + s(I(2 * z))", "linear function of other terms"),
        ("I(z^2) + s(z)", "nearly reproduce 'I"),
    ],
)
def test_doubtful_curves_draw_a_warning(data, terms, message):
    with pytest.warns(sb.FitWarning, match=message):
        assert sb.fit_mean(f"y ~ {terms}", data).doubts


def test_a_thin_window_draws_a_warning(data):
    data.loc[[0, 1], "z"] = 2.0, 2.05
    with pytest.warns(sb.FitWarning, match=r"local\(z\) around 2 has only 2 points"):
        sb.fit_mean("y ~ local(z, bandwidth=0.1)", data)


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("y ~ x1", {"sigma": 0}, "sigma must be a positive number"),
        ("y ~ x1", {"liu": 2}, "between 0 and 1"),
        ("y ~ s(z)", {"liu": 0.5}, "the formula has none"),
        ("y ~ x1", {"liu": 0.5, "prior": sb.Prior(sd=1)}, "either a prior or liu"),
        ("y ~ x1", {"prior": sb.Prior(scale=(1, 1))}, "no prior on sigma"),
        ("y ~ x1", {"restrict": "x11 = 0"}, "Did you mean 'x1'"),
        ("y ~ C(g)", {"restrict": " = ".join(f"C(g)[{g}]" for g in range(1, 9)), "cluster": "k"}, "too few to test"),
        ("Surv(y, k) ~ x1", {}, "fit_quantile"),
    ],
)
def test_bad_arguments(data, formula, options, message):
    with pytest.raises(sb.InputError, match=message):
        sb.fit_mean(formula, data, **options)
