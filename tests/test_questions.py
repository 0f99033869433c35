import numpy as np
import pandas as pd
import pytest
from known import MODELS, quick_fit, simulated, wave
from scipy import stats

import semibayes as sb

both = pytest.mark.parametrize("model", MODELS)
POINTS = np.linspace(0.05, 0.95, 19)


@pytest.fixture(scope="module")
def groups():
    d = simulated(900).assign(y=lambda d: d.y + (d.g == "b") * (1 + d.u**2))
    return d, sb.fit_mean("y ~ x + s(u, by=g)", d)


def test_a_lines_simultaneous_band_has_hotellings_exact_level():
    fit = sb.fit_mean("y ~ 0 + s(u, by=x)", simulated(300).round({"u": 0}), sigma=1)  # two values make a line
    band, ends = fit.curve("s(u, by=x)", simultaneous=True), fit.draws()["s(u, by=x)"].reshape(-1, 2)
    critical = ((band.upper - band.estimate) / band.sd).iloc[0]
    # A normal pair leaves the band through the arcs that the line's directions cover, or past the ends' tangents.
    arc = np.arccos(np.corrcoef(ends.T)[0, 1])
    beyond = np.linspace(0, (np.pi - arc) / 2, 500)
    missed = (
        arc * np.exp(-(critical**2) / 2) + (np.pi - arc) * np.exp(-((critical / np.cos(beyond)) ** 2) / 2).mean()
    ) / np.pi
    assert missed == pytest.approx(0.05, abs=0.009)


def test_a_simultaneous_band_holds_that_share_of_the_mcmc_curves():
    fit = sb.fit_quantile("y ~ x + s(u, k=6, degree=1, order=1, domain=(0, 1))", simulated(300), method="mcmc", seed=1)
    knots = np.linspace(0, 1, 6)  # where such a curve equals its coefficients
    draws, band = fit.draws()["s(u)"].reshape(-1, 6), fit.curve("s(u)", knots, 0.9, simultaneous=True)
    assert ((band.lower.to_numpy() <= draws) & (draws <= band.upper.to_numpy())).all(axis=1).mean() == pytest.approx(
        0.9, abs=0.005
    )


@both
def test_error_rates_hold_in_simulation(model):
    sets, covered, rejected = 60, [], []
    for seed in range(sets):
        d = simulated(300, seed).assign(y=lambda d: d.x * wave(d.u) + d.z + d.e)
        fit = quick_fit(model, "y ~ z + s(u, by=x, k=10) + s(v, by=z, k=10)", d, 0.5)
        band = fit.curve("s(u, by=x)", POINTS, 0.8, simultaneous=True)
        covered.append(((band.lower <= wave(POINTS)) & (wave(POINTS) <= band.upper)).all())
        rejected.append(fit.curve_tests("s(v, by=z)").p_value < 0.2)
    constant, zero = np.sum(rejected, axis=0)
    assert sum(covered) >= stats.binom.ppf(0.005, sets, 0.8)
    assert 0 < constant <= stats.binom.ppf(0.995, sets, 0.2) and zero == sets


@pytest.mark.parametrize(
    ("formula", "name"),
    [
        ("y ~ s(u) + s(u, by=z)", "s(u)"),
        ("y ~ s(u, by=g)", "s(u, by=g)"),
        ("y ~ s(u, bs='cc', domain=(0, 1))", "s(u)"),
        ("y ~ s(u, monotone='decreasing')", "s(u)"),
        ("y ~ local(u)", "local(u)"),
    ],
)
def test_a_slope_is_the_curves_derivative(formula, name):
    fit = sb.fit_mean(formula, simulated(400))
    after, before = (fit.curve(name, POINTS + step).estimate for step in (1e-7, -1e-7))
    np.testing.assert_allclose(fit.slope(name, POINTS).estimate, (after - before) / 2e-7, atol=1e-5)


def test_a_surface_has_a_slope_in_each_direction():
    fit = sb.fit_mean("y ~ te(u, v)", simulated(500).assign(y=lambda d: 3 * d.u + d.u * d.v + d.e / 1000))
    at = {"u": POINTS, "v": POINTS[::-1]}
    np.testing.assert_allclose(fit.slope("te(u, v)", at, along="u").estimate, 3 + at["v"], atol=0.02)
    np.testing.assert_allclose(fit.slope("te(u, v)", at, along="v").estimate, at["u"], atol=0.02)
    with pytest.raises(sb.InputError, match="along="):
        fit.slope("te(u, v)")


def test_a_slope_in_time_is_per_day():
    d = simulated(200).assign(when=pd.date_range("2021-01-01", periods=200, freq="6h"))
    slope = sb.fit_mean("y ~ s(when)", d.assign(y=np.arange(200) + d.e / 100)).slope("s(when)")
    np.testing.assert_allclose(slope.estimate, 4, atol=0.02)
    assert slope.when.iloc[0] == d.when.iloc[0]


@both
@pytest.mark.parametrize("terms", ["s(u, by=g)", "s(u) + s(u, by=g)", "0 + g * u + s(u, by=g)"])
def test_a_group_difference_is_the_difference_of_predictions(model, terms, groups):
    fit = quick_fit(model, f"y ~ x + {terms}", groups[0], 0.5)
    c, b = (fit.predict({"x": 0, "u": POINTS, "g": level}).estimate for level in "cb")
    difference = fit.group_difference("s(u, by=g)", "c", "b", POINTS)
    np.testing.assert_allclose(difference.estimate, b - c, atol=1e-9)
    np.testing.assert_array_equal(difference.u, POINTS)


def test_separately_fitted_groups_variances_add_up():
    d = simulated(600).assign(g=lambda d: d.g == "a")
    fit = sb.fit_mean("y ~ s(u, by=g, k=5, fx=True)", d)
    sds = [fit.predict({"u": POINTS, "g": [level] * len(POINTS)}).sd for level in (False, True)]
    np.testing.assert_allclose(fit.group_difference("s(u, by=g)", False, True, POINTS).sd, np.hypot(*sds))


def test_the_constant_difference_can_be_left_out(groups):
    fit = groups[1]
    whole, shape = (fit.group_difference("s(u, by=g)", "a", "b", constant=keep).estimate for keep in (True, False))
    np.testing.assert_allclose(whole - shape, fit.coef().set_index("term").estimate["g[b]"])
    tests = fit.curve_tests().set_index(["term", "hypothesis"]).p_value
    assert tests["s(u, by=g)[b] - [a]", "zero"] < 1e-6 < 0.01 < tests["s(u, by=g)[c] - [a]", "zero"]


@both
def test_the_whole_coefficient_is_tested_however_it_is_written(model):
    d = simulated(500).assign(y=lambda d: 0.1 * d.x + d.e)
    whole, *split = (
        quick_fit(model, f"y ~ {linear} + s(u, by=x)", d, 0.5).curve_tests().statistic
        for linear in ("1", "x", "x + x:u")
    )
    for statistics in split:  # the quantile model borrows a curve's straight part, but never a linear term
        np.testing.assert_allclose(statistics, whole, atol=0.01 if model == "mean" else 0.6)


def test_a_coefficient_that_varies_in_one_tail_only():
    d = simulated(4000).assign(z=lambda d: d.v)
    d["y"] = d.e + 3 * d.z * (1 + wave(d.u)) * np.maximum(d.e - 0.5, 0)
    tests = (
        quick_fit("quantile", "y ~ s(u, by=z)", d, [0.25, 0.9]).curve_tests().set_index(["tau", "hypothesis"]).p_value
    )
    assert tests[0.9].max() < 1e-3 and tests[0.25].min() > 0.01


def test_a_monotone_curve_gets_no_p_value():
    tests = sb.fit_mean("y ~ s(u) + s(x, monotone='increasing')", simulated(300)).curve_tests()
    assert tests.p_value.isna().tolist() == [False, True]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("a", "a"), "two different"),
        (("a", "d"), "no level 'd'"),
        (("a", ["b"]), "no level"),
        (("a", None), "no level"),
    ],
)
def test_bad_groups_are_named(groups, arguments, message):
    with pytest.raises(sb.InputError, match=message):
        groups[1].group_difference("s(u, by=g)", *arguments)
