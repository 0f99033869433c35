"""Cyclic curves, surfaces, groups, monotone curves and censoring in the quantile model."""

import json
import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import semibayes as sb

DATA = Path(__file__).parent / "data"
FROM_R = json.loads((DATA / "quantile_terms.json").read_text())
RELAPSE = "Surv(log(TIME), CENSOR) ~ AGE + BECK + NDT + TREAT + SITE"


def read(name):
    return pd.read_csv(DATA / f"{name}.csv")


def assert_agrees(table, name, within):
    """The estimators differ, so the gap is measured in R's standard errors, as a root mean square."""
    estimate, sd = np.array(FROM_R[name]["estimate"]), np.array(FROM_R[name]["sd"])
    assert np.sqrt(np.mean(((table.estimate - estimate) / sd) ** 2)) < within
    assert (table.sd / sd).between(0.5, 2).all()


@pytest.mark.parametrize(
    ("name", "terms", "tau"),
    [
        ("cyclic", 'Wind + s(Month, bs="cc", domain=(0, 12))', 0.5),
        ("surface", "te(Wind, Temp)", 0.5),
        ("surface_upper", "te(Wind, Temp)", 0.8),
    ],
)
def test_ozone_agrees_with_qgam(name, terms, tau):
    ozone = read("ozone").dropna(subset="Ozone")
    assert_agrees(sb.fit_quantile(f"log(Ozone) ~ {terms}", ozone, tau, seed=1).predict(ozone[::10]), name, 1)


@pytest.mark.parametrize(
    ("name", "terms"), [("groups", "age + I(age^2)"), ("monotone", 's(age, monotone="increasing")')]
)
def test_each_boys_height_agrees_with_qgam_and_mgcv(name, terms):
    boys = read("boys")
    assert_agrees(sb.fit_quantile(f"height ~ {terms} + (1 | Subject)", boys, seed=1).predict(boys[::10]), name, 1)


APART = pytest.mark.xfail(strict=True, reason="pooled across quantiles, it lies 0.45 standard errors from crq")


@pytest.mark.parametrize("tau", [0.25, 0.5, pytest.param(0.7, marks=APART)])
def test_relapse_agrees_with_crq(tau):
    assert_agrees(sb.fit_quantile(RELAPSE, read("relapse"), tau, seed=1).coef(), f"censored_{tau}", 0.4)


def test_a_quantile_among_censored_rows_is_not_biased():
    """Exponential times, censored at the same rate: the 0.7 quantile is -log(0.3), and twice the censored times'."""
    time, limit = np.random.default_rng(0).exponential(size=(2, 4000))
    data = {"time": np.minimum(time, limit), "event": time <= limit}
    estimate = sb.fit_quantile("Surv(time, event) ~ 1", data, 0.7, seed=1).coef().estimate.item()
    assert estimate == pytest.approx(-np.log(0.3), abs=3 * np.sqrt((0.3**-2 - 1) / 2 / 4000))  # Greenwood's error


def test_a_quantile_beyond_the_last_event_is_refused():
    # The relapse of 19% of these people was never seen, and all were followed for at least 500 days.
    with pytest.raises(sb.InputError, match=r"tau=0.9 cannot be estimated.*no further than about tau=0\.(7|8)"):
        sb.fit_quantile(RELAPSE, read("relapse"), [0.5, 0.9], method="fast")
    with pytest.raises(sb.InputError, match="Every time is censored"):
        sb.fit_quantile(RELAPSE, read("relapse").assign(CENSOR=0))


def test_a_quantile_beyond_the_last_event_for_some_rows_draws_a_warning():
    with pytest.warns(sb.FitWarning, match=r"tau=0.75 cannot be estimated for \d+% of the rows"):
        sb.fit_quantile(RELAPSE, read("relapse"), 0.75, method="fast")


@pytest.mark.parametrize(
    ("fit", "terms", "options", "message"),
    [
        (sb.fit_mean, "", {}, "do not determine a mean"),
        (sb.fit_quantile, "", {"posterior": "ald"}, "biased by censoring"),
        (sb.fit_quantile, "", {"posterior": "composite"}, "biased by censoring"),
        (sb.fit_quantile, " + (1 | RACE)", {}, "use cluster='RACE'"),
    ],
)
def test_censoring_is_refused_where_it_has_no_sound_estimator(fit, terms, options, message):
    with pytest.raises(sb.InputError, match=message):
        fit(RELAPSE + terms, read("relapse"), **options)


@pytest.fixture(scope="module")
def timed():
    rng = np.random.default_rng(0)
    days = rng.integers(365 * 24 * 60, size=500) / (24 * 60)
    when = pd.Timestamp("2023-01-01") + pd.to_timedelta(days, "D").round("min")
    y = np.sin(2 * np.pi * days) + np.cos(2 * np.pi * days / 365) + rng.normal(size=500)
    return pd.DataFrame({"y": y, "when": when, "days": days, "hours": 24 * (days % 1)})


@pytest.mark.parametrize(
    ("terms", "dates", "numbers"),
    [
        ("s({})", "when", "days"),
        ("te({}, hours)", "when", "days"),
        ('s({}, bs="cc", domain=(0, 24))', "hour(when)", "hours"),
    ],
)
def test_dates_fit_as_the_numbers_they_stand_for(timed, terms, dates, numbers):
    fits = [sb.fit_quantile(f"y ~ {terms.format(name)}", timed, 0.9, method="fast") for name in (dates, numbers)]
    assert_allclose(fits[0].predict(timed), fits[1].predict(timed), atol=1e-4)


def test_a_cyclic_curve_joins_smoothly_and_repeats(timed):
    fit = sb.fit_quantile('y ~ s(hours, bs="cc", domain=(0, 24))', timed, 0.9, seed=1)
    for method in (fit.curve, fit.slope):
        assert_allclose(*method("s(hours)", at=[0, 24 - 1e-9]).estimate, atol=1e-6)
    assert_allclose(fit.predict({"hours": [3, 20]}), fit.predict({"hours": [27, -4]}))


@pytest.mark.parametrize("posterior", ["calibrated", "ald", "composite"])
@pytest.mark.parametrize(("direction", "sign"), [("increasing", 1), ("decreasing", -1)])
def test_every_draw_is_monotone_though_the_truth_is_not(timed, posterior, direction, sign):
    fit = sb.fit_quantile(f'y ~ s(days, monotone="{direction}")', timed, [0.1, 0.5], posterior=posterior, seed=1)
    assert (sign * np.diff(fit.draws()["s(days)"]) >= -1e-12).all()
    assert (sign * fit.curve("s(days)").groupby("tau").estimate.diff().dropna() >= -1e-12).all()


@pytest.mark.parametrize("posterior", ["calibrated", "composite"])
def test_a_seen_groups_interval_does_not_depend_on_how_far_apart_the_groups_lie(posterior):
    rng, g = np.random.default_rng(0), np.arange(400) % 40
    effects, x, errors = rng.normal(size=40)[g], *rng.normal(size=(2, 400))
    for apart in (3, 300):
        data = {"y": x + apart * effects + errors, "x": x, "g": g}
        sds = sb.fit_quantile("y ~ x + (1 | g)", data, [0.5, 0.9], posterior=posterior, seed=1).predict(data).sd
        assert (sds * np.sqrt(10)).between(0.8, 1.5).all()  # a mean of ten errors


@pytest.mark.parametrize("options", [{}, {"posterior": "composite"}, {"posterior": "ald", "method": "fast"}])
def test_5000_groups_form_no_matrix_of_groups_by_groups(options):
    rng, groups = np.random.default_rng(0), 5000
    g, x = np.arange(3 * groups) % groups, rng.random(3 * groups)
    effects = rng.normal(size=groups)
    data = pd.DataFrame({"y": x + effects[g] + rng.normal(size=len(g)) / 2, "x": x, "g": g})
    sb.fit_quantile("y ~ s(x) + (1 | g)", data[data.g < 200], seed=1, **options).predict(data[:1])  # loads the kernels
    tracemalloc.start()
    try:
        fit = sb.fit_quantile("y ~ s(x) + (1 | g)", data, seed=1, **options)
        fit.predict(data), fit.summary()
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 2 * groups**2  # bytes: such a matrix would take four times as many
    assert np.corrcoef(fit.random_effects().estimate, effects)[0, 1] > 0.9
