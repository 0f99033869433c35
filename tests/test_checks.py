import re

import numpy as np
import pandas as pd
import pytest
from known import MODELS, quick_fit, simulated, wave
from scipy import signal, stats

import semibayes as sb

both = pytest.mark.parametrize("model", MODELS)
new_rows = pytest.mark.filterwarnings("ignore:.*outside the training range")
MISFIT = {"mean": "mean residual", "quantile": "share of rows below the quantile"}


def problems(check):
    return set(zip(check.problems["check"], check.problems["subject"], strict=True))


def correlated(noise, rho=0.6):
    return signal.lfilter([np.sqrt(1 - rho**2)], [1, -rho], noise)


def sound_cases(seed):
    d, rng = simulated(600, seed), np.random.default_rng(100 + seed)
    yield "y ~ x + s(u)", d.sort_values("u"), {}
    yield "y ~ x + s(u)", d.assign(y=d.y - d.e + np.exp(2 * d.u) * rng.exponential(size=len(d))), {}
    yield "y ~ s(u)", d.assign(y=rng.poisson(np.exp(1 + wave(d.u)))).sort_values("u"), {}
    yield "y ~ x + s(u)", d.assign(w=np.exp(rng.normal(size=len(d)))), {"weights": "w"}
    yield "y ~ x + s(u)", d.assign(y=d.y + d.effect).sort_values("unit"), {"cluster": "unit"}
    yield "y ~ x + s(u) + (1 | unit)", d.assign(y=d.y + d.effect).sort_values("unit"), {}
    yield "y ~ x + s(x) + s(u) + s(u, by=g) + s(u, by=z) + s(v, by=z)", d.assign(y=d.y + 3 * d.z), {}


@both
def test_sound_fits_seldom_draw_a_problem(model):
    cases = [case for seed in range(5) for case in sound_cases(seed)]
    alarms = sum(not quick_fit(model, formula, rows, **options).check().ok for formula, rows, options in cases)
    assert alarms <= stats.binom.ppf(0.99, len(cases), 0.03)


def test_shares_and_limits_are_the_weighted_counts_and_the_binomial_law():
    d = simulated(900).assign(w=lambda d: 1 + (d.e > 1))
    fit = quick_fit("quantile", "y ~ x + g + s(u)", d, 0.25, weights="w")
    shares = fit.check().shares.query("covariate == 'g'").set_index("bin")
    below = (d.y < fit.predict(d).estimate) * d.w
    np.testing.assert_allclose(shares.share, below.groupby(d.g).sum() / d.w.groupby(d.g).sum(), atol=1e-6)
    plain = quick_fit("quantile", "y ~ 1", d, 0.25).check().shares.iloc[0]
    np.testing.assert_allclose([plain.lower * 900, plain.upper * 900], stats.binom.interval(0.99, 900, 0.25), atol=1)


@both
def test_a_missing_curve_is_found_along_its_own_covariate(model):
    check = quick_fit(model, "y ~ x + u", simulated(1500)).check()
    assert problems(check) == {(MISFIT[model], "u")}
    assert "s(u)" in check.problems.advice.iloc[0] and "PROBLEM" in repr(check)
    table = check.residuals if model == "mean" else check.shares
    assert set(table.covariate[~table.ok]) == {"u"}


def test_ties_do_not_hide_a_missing_curve():
    d = simulated(2000)
    d["y"] = np.random.default_rng(1).poisson(np.exp(1.5 + wave(d.u)))
    assert (MISFIT["quantile"], "u") in problems(quick_fit("quantile", "y ~ u", d).check())


def test_censoring_neither_raises_a_false_alarm_nor_hides_a_missing_curve():
    d = simulated(3000).sort_values("v")  # in order of entry, so that neighbours are censored alike
    stop = d.x + 5 * d.v - 1.5
    d = d.assign(seen=d.y < stop, y=np.minimum(d.y, stop))
    assert quick_fit("quantile", "Surv(y, seen) ~ x + s(u)", d, [0.25, 0.5]).check().ok
    assert (MISFIT["quantile"], "u") in problems(quick_fit("quantile", "Surv(y, seen) ~ x + u", d, 0.5).check())


@both
@pytest.mark.parametrize(
    ("term", "truth", "name"),
    [
        ("s(u, k={})", lambda d: wave(4 * d.u), "s(u)"),
        ("s(u, by=x, k={})", lambda d: d.x * wave(4 * d.u), "s(u, by=x)"),
        ("s(u, by=g, k={})", lambda d: (d.g == "b") * wave(4 * d.u), "s(u, by=g)[b]"),
        ("s(u, bs='cc', domain=(0, 1), k={})", lambda d: wave(4 * d.u), "s(u)"),
    ],
)
def test_too_small_a_k_is_found_and_a_larger_one_settles_it(model, term, truth, name):
    d = simulated(1200)
    d["y"] = truth(d) + d.e / 2
    found = problems(quick_fit(model, "y ~ " + term.format(6), d, 0.5).check())
    assert {subject for check, subject in found if check == "basis size"} == {name}
    assert quick_fit(model, "y ~ " + term.format(24), d, 0.5).check().ok


def test_too_coarse_a_surface_is_found():
    d = simulated(2000).assign(y=lambda d: wave(2.5 * d.u) * wave(2 * d.v) + d.e / 2)
    check = sb.fit_mean("y ~ te(u, v, k=4)", d).check()
    assert ("basis size", "te(u, v)") in problems(check) and "k=(8, 8)" in repr(check)


@pytest.mark.parametrize(("model", "curve"), [("mean", "s"), ("mean", "local"), ("quantile", "s")])
def test_a_curve_that_is_nearly_a_function_of_another_is_named(model, curve):
    d = simulated(800).assign(v=lambda d: (d.u - 0.5) ** 2 + 0.05 * d.v)
    d["y"] += 5 * d.v
    fit = quick_fit(model, f"y ~ x + s(u) + {curve}(v) + s(z)", d, 0.5)
    found = fit.check().problems.query("check == 'dependence'").set_index("subject")
    assert "above all s(u)" in found.advice[f"{curve}(v)"] and "s(z)" not in found.index


@both
def test_serial_correlation_is_found_and_its_advice_settles_it(model):
    d = simulated(2000).assign(y=lambda d: d.y - d.e + correlated(d.e))
    check = quick_fit(model, "y ~ x + s(u)", d).check()
    assert problems(check) == {("serial correlation", "row order")}
    if model == "mean":
        assert check.problems.measured.iloc[0] == pytest.approx(0.6, abs=0.06)
    length = int(re.search(r"// (\d+)", check.problems.advice.iloc[0])[1])
    assert quick_fit(model, "y ~ x + s(u)", d.assign(block=np.arange(2000) // length), cluster="block").check().ok
    short = quick_fit(model, "y ~ x + s(u)", d.assign(block=np.arange(2000) // 3), cluster="block").check()
    assert problems(short) == {("serial correlation", "row order")}


def test_time_order_is_followed_in_a_shuffled_table():
    d = simulated(800).assign(y=lambda d: d.x + correlated(d.e), day=pd.date_range("2020-01-01", periods=800))
    d = d.sample(frac=1, random_state=0)
    d.loc[5, "x"] = np.nan
    wanted, fit = {("serial correlation", "order of day")}, sb.fit_mean("y ~ x", d)
    assert problems(sb.fit_mean("y ~ x + day", d).check()) == wanted
    assert fit.check().ok and problems(fit.check(d, time="day")) == wanted
    with pytest.raises(sb.InputError, match="data="):
        fit.check(time="day")
    with pytest.raises(sb.InputError, match="Did you mean 'day'"):
        fit.check(d, time="dya")


def test_sorting_by_the_response_is_not_taken_for_correlation():
    assert sb.fit_mean("y ~ x + s(u)", simulated(500).sort_values("y")).check().ok


def test_crossing_says_where_the_separate_fits_disagree():
    d = simulated(1500).assign(u=lambda d: d.u**3)
    d["y"] = np.exp(-8 * d.u) * d.e  # straight quantiles must cross where the spread has died away
    fit = quick_fit("quantile", "y ~ v + u", d, [0.1, 0.9], posterior="ald")
    separate = np.column_stack([np.ones(len(d)), d.v, d.u]) @ fit.coef().estimate.to_numpy().reshape(2, 3).T
    crossed, (pair,) = separate[:, 0] > separate[:, 1], fit.check().crossings.itertuples()
    assert pair.rows == crossed.sum() > 0 and crossed[pair.worst_row]
    assert pair.gap == pytest.approx((separate[:, 0] - separate[:, 1]).max())
    low, high = map(float, re.fullmatch(r"where u is (\S+) to (\S+)", pair.where).groups())
    assert low > 0.5 and high == pytest.approx(1, abs=0.01)
    assert quick_fit("quantile", "y ~ x + s(u)", simulated(500)).check().crossings.empty


def test_short_chains_are_a_problem():
    with pytest.warns(sb.FitWarning, match="not converged"):
        fit = sb.fit_quantile("y ~ x + s(u)", simulated(200), sampling=sb.Sampling(chains=2, draws=30), seed=1)
    ess = fit.check().problems.set_index("measure").loc["least ESS"]
    assert ess.measured < ess.lower == 400 and "draws" in ess.advice


@both
def test_a_loaded_fit_checks_the_same_given_its_rows(model, tmp_path):
    d = simulated(400).assign(g=lambda d: d.g.replace("a", "<b>"))
    fit = quick_fit(model, "y ~ x + g + s(u)", d)
    fit.save(tmp_path / "fit")
    loaded = sb.load(tmp_path / "fit")
    with pytest.raises(sb.InputError, match="data="):
        loaded.check()
    recoded = d.assign(g=pd.Categorical(d.g, ["c", "b", "<b>"]))
    pd.testing.assert_frame_equal(loaded.check(recoded).findings, fit.check().findings)
    assert "400 training rows" in repr(loaded.check(d))
    assert "&lt;b&gt;" in loaded.check(d[d.g == "<b>"])._repr_html_()


@both
@new_rows
def test_new_rows_allow_for_the_fits_own_error_and_show_a_drift(model):
    fit, new = quick_fit(model, "y ~ x + s(u)", simulated(300)), simulated(6000, 1)
    assert fit.check(new).ok and "6,000 new rows" in repr(fit.check(new))
    assert (MISFIT[model], "(all rows)") in problems(fit.check(new.assign(y=new.y + 0.7)))


def left_censored(d):
    limit = d.x + 3 * d.v - 2.5
    return d.assign(seen=d.y > limit, y=np.maximum(d.y, limit))


def in_groups(count, seed=0, follows=0.0):
    """Groups of five rows. x varies between them, and `follows` their effects."""
    d, rng = simulated(count, seed).assign(unit=np.arange(count) // 5), np.random.default_rng(200 + seed)
    effect, centre = rng.normal(size=(2, count // 5))[:, d.unit]
    x = d.x + centre + follows * effect
    return d.assign(x=x, y=x + effect + d.e, effect=effect)


@pytest.mark.parametrize(
    ("formula", "rows"),
    [
        ("y ~ x + g + s(u)", lambda d: d.assign(y=d.y.round())),
        ("y ~ g + s(u)", lambda d: d.assign(y=np.maximum(d.y - d.x, 0))),
        ("y ~ x + g + s(u) + (1 | unit)", lambda d: d.assign(y=d.y + d.effect)),
        ("Surv(y, seen, type='left') ~ x + g + s(u)", left_censored),
    ],
    ids=["rounded", "zeros", "groups", "left-censored"],
)
def test_shares_are_as_counted_and_the_limits_make_the_allowances(formula, rows):
    d = rows(simulated(1500).sort_values("v"))
    fit = quick_fit("quantile", formula, d, [0.3, 0.5, 0.9])
    below = d.y.to_numpy()[:, None] < fit.predict(d).estimate.to_numpy().reshape(-1, 3)
    check = fit.check()
    counted = pd.DataFrame(below).groupby(d.g.to_numpy()).mean()
    np.testing.assert_allclose(check.shares.query("covariate == 'g'").share, counted.T.to_numpy().ravel())
    assert check.ok


@pytest.mark.parametrize(
    ("response", "rows"),
    [("Surv(y, seen, type='left')", left_censored), ("y", lambda d: d.assign(y=np.maximum(d.y - d.x, 0)))],
    ids=["left-censored", "zeros"],
)
def test_left_censoring_and_zeros_do_not_hide_a_missing_curve(response, rows):
    fit = quick_fit("quantile", f"{response} ~ x + u", rows(simulated(2000)), 0.5)
    assert (MISFIT["quantile"], "u") in problems(fit.check())


def test_finely_rounded_rows_are_not_all_taken_for_ties():
    d = in_groups(2000).assign(y=lambda d: (d.effect + 0.5 * wave(d.u) + 0.5 * d.e).round(1))
    shares = quick_fit("quantile", "y ~ u + (1 | unit)", d, 0.5).check().shares.query("covariate == 'u'")
    assert (shares.upper - shares.lower).max() < 0.4 and not shares.ok.all()


@both
def test_too_few_rows_cannot_tell(model):
    few, many = (quick_fit(model, "y ~ x", simulated(count), 0.5).check() for count in (14, 1000))
    assert few.findings.set_index("subject").status["x"] == "cannot tell"
    assert few.ok and "cannot tell" in few.title
    assert set(many.findings.status) == {"ok"} and many.title == "Checks: no problem found"


@both
def test_group_effects_that_follow_a_covariate_are_found_and_the_advice_settles_it(model):
    d = in_groups(1500, follows=1.0)
    fit = quick_fit(model, "y ~ x + v + (1 | unit)", d, 0.5)
    (found,) = fit.check().problems.query("check == 'group effects'").itertuples()
    # The effects' regression on the group means of x, whose variance is 1 + 1 + 1/5. Its SE is about 0.04.
    assert found.subject == "x" and found.measured == pytest.approx(1 / 2.2, abs=0.12)
    d["x_mean"] = d.groupby("unit").x.transform("mean")
    mended = quick_fit(model, "y ~ x + x_mean + v + (1 | unit)", d, 0.5)
    slopes = [one.coef().set_index("term").estimate["x"] for one in (fit, mended)]
    assert float(re.search(r"about (\S+) lower", found.advice)[1]) == pytest.approx(slopes[0] - slopes[1], abs=0.03)
    assert mended.check().ok


def test_the_limits_for_group_effects_have_the_width_that_chance_calls_for():
    found = pd.concat(
        sb.fit_mean("y ~ x + (1 | unit)", in_groups(500, seed)).check().findings.query("check == 'group effects'")
        for seed in range(60)
    )
    scores = found.measured / found.upper * stats.norm.isf(0.005)
    assert np.sqrt(np.mean(scores**2)) == pytest.approx(1, abs=3 / np.sqrt(2 * 60))


def test_few_groups_cannot_tell_whether_their_effects_follow_a_covariate():
    findings = sb.fit_mean("y ~ x + (1 | unit)", in_groups(30)).check().findings
    assert findings.query("check == 'group effects'").status.tolist() == ["cannot tell"]


@both
def test_rows_sorted_by_their_cluster_raise_no_serial_alarm(model):
    d = in_groups(1500)
    d["y"] += 2 * np.random.default_rng(1).normal(size=30)[d.unit // 10]  # neighbours share a school
    check = quick_fit(model, "y ~ x", d, cluster="unit").check()
    (found,) = check.findings.query("check == 'serial correlation'").itertuples()
    assert found.measured > found.upper and found.status == "note" and "larger units" in found.advice


def test_correlation_within_groups_is_settled_by_clustering_on_them():
    d = simulated(1500).assign(unit=np.arange(1500) // 30, y=lambda d: d.x + correlated(d.e))
    assert "name unit as the cluster" in sb.fit_mean("y ~ x + (1 | unit)", d).check().problems.advice.item()
    assert sb.fit_mean("y ~ x + (1 | unit)", d, cluster="unit").check().ok
