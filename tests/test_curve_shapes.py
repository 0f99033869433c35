"""Curves that must be monotone, that bend fast in one place, or along which groups fan out."""

import numpy as np
import pytest
from known import MODELS, quick_fit

import semibayes as sb

both = pytest.mark.parametrize("model", MODELS)
AT = np.linspace(0.002, 0.998, 200)


def rmse(first, second):
    return np.sqrt(np.mean((np.asarray(first) - second) ** 2))


@both
def test_other_terms_make_up_for_a_monotone_curve(model):
    rng = np.random.default_rng(51)
    u, z = rng.random(1200), rng.uniform(500, 510, 1200)
    truth = 2 * u + 0.05 * z * (1 + 0.01 * u)
    data = {"u": u, "z": z, "y": truth + rng.normal(0, 0.3, 1200)}
    free, held = (
        rmse(quick_fit(model, f"y ~ s(u{setting}) + s(u, by=z)", data, 0.5).predict(data).estimate, truth)
        for setting in ("", ', monotone="increasing"')
    )
    assert held < 1.5 * free


@both
def test_two_monotone_curves_of_related_covariates_both_hold(model):
    rng = np.random.default_rng(52)
    u = rng.random(600)
    v = u + rng.normal(0, 0.15, 600)
    data = {"u": u, "v": v, "y": np.maximum(u, 0.5) + rng.normal(0, 0.2, 600)}
    fit = quick_fit(model, 'y ~ s(u, monotone="increasing") + s(v, monotone="decreasing")', data, 0.5)
    assert (np.diff(fit.draws()["s(u)"]) > -1e-9).all() and (np.diff(fit.draws()["s(v)"]) < 1e-9).all()
    assert rmse(fit.predict(data).estimate, np.maximum(u, 0.5)) < 0.04


@both
def test_a_contradicted_constraint_is_a_doubt(model):
    u = np.random.default_rng(53).random(400)
    data = {"u": u, "y": -u + np.random.default_rng(54).normal(0, 0.3, 400)}
    with pytest.warns(sb.FitWarning, match=r"contradict the constraint that s\(u\) is increasing"):
        fit = quick_fit(model, 'y ~ s(u, monotone="increasing")', data)
    assert "contradict" in str(fit.summary())


SHAPES = {
    "steep start": (lambda u: np.log(u + 0.002), 0.15),
    "spike": (lambda u: u + 2 * np.exp(-(((u - 0.3) / 0.015) ** 2)), 0.3),
    "12 waves": (lambda u: np.sin(24 * np.pi * u), 0.3),
}


@both
@pytest.mark.parametrize("name", SHAPES)
def test_knots_follow_a_curve_that_bends_fast(model, name):
    (curve, sd), held, errors = SHAPES[name], [], []
    for seed in range(8):
        rng = np.random.default_rng([55, seed])
        u = np.r_[0, 1, rng.random(1998)]
        data = {"u": u, "y": curve(u) + rng.normal(0, sd, 2000)}
        found, even = (quick_fit(model, f"y ~ s(u{k})", data, 0.5).predict({"u": AT}) for k in ("", ", k=20"))
        held.append(np.mean((found.lower < curve(AT)) & (curve(AT) < found.upper)))
        errors.append([rmse(table.estimate, curve(AT)) for table in (found, even)])
    assert 0.92 - 3 * np.std(held) / np.sqrt(8) < np.mean(held) < 0.995
    assert np.divide(*np.mean(errors, axis=0)) < 0.7


@both
@pytest.mark.parametrize("by", ["g", "z"])
def test_knots_follow_the_curves_of_a_by(model, by, tmp_path):
    rng = np.random.default_rng(56)
    u, z = rng.random(3000), rng.choice([1.0, 2.0], 3000)
    truth = z * SHAPES["spike"][0](u)
    data = {"u": u, "z": z, "g": z.astype(str), "y": truth + rng.normal(0, 0.3, 3000)}
    quick_fit(model, f"y ~ s(u, by={by})", data, 0.5).save(tmp_path / "f.fit")
    assert rmse(sb.load(tmp_path / "f.fit").predict(data).estimate, truth) < 0.07  # even knots give 0.3


@both
def test_a_smooth_curve_seldom_gets_new_knots(model):
    changed = 0
    for seed in range(60):
        rng = np.random.default_rng([57, seed])
        u = rng.random(500)
        data = {"u": u, "y": np.sin(5 * u) + (0.2 + u) * rng.standard_t(4, 500)}
        found, even = (quick_fit(model, f"y ~ s(u{k})", data, 0.5).curve("s(u)").estimate for k in ("", ", k=20"))
        changed += not np.allclose(found, even)
    assert changed <= 3


@both
def test_a_new_group_s_spread_follows_the_covariate(model):
    rng = np.random.default_rng(58)
    g, u = np.repeat(np.arange(400), 5), rng.random(2000)
    y = (1 + 6 * u) * (1 + 0.15 * rng.normal(size=400)[g] + 0.03 * rng.normal(size=2000))
    fit = quick_fit(model, "y ~ s(u) + (1 | g)", {"g": g, "u": u, "y": y}, (0.05, 0.95))
    at = np.array([0.05, 0.5, 0.95])
    band = fit.band({"u": at, "g": [-1] * 3}, level=0.9)
    assert ((band.upper - band.lower) / ((1 + 6 * at) * 0.153 * 3.29)).between(0.75, 1.35).all()


def test_groups_of_one_row_leave_the_spread_within_groups_alone():
    rng = np.random.default_rng(59)
    g = np.r_[np.arange(1500), np.arange(300)]
    data = {"g": g, "y": 4 * rng.normal(size=1500)[g] + rng.normal(size=1800)}
    gap = sb.fit_quantile("y ~ 1 + (1 | g)", data, [0.25, 0.75]).difference(0.25, 0.75)
    assert gap.estimate.item() == pytest.approx(1.349, abs=0.25)


def test_a_family_s_knots_follow_a_spike_and_not_its_skewed_errors():
    changed, u = 0, np.random.default_rng(60).random(1500)
    for seed in range(40):
        rng = np.random.default_rng([60, seed])
        data = {"u": u, "y": rng.poisson(rng.gamma(0.3, np.exp(np.sin(5 * u)) / 0.3))}
        found, even = (sb.fit_mean(f"y ~ s(u{k})", data, family="negbin").coef().estimate for k in ("", ", k=20"))
        changed += not np.allclose(found, even)
    assert changed <= 2
    truth = 1 + SHAPES["spike"][0](u)
    fit = sb.fit_mean("y ~ s(u)", {"u": u, "y": rng.poisson(np.exp(truth))}, family="poisson")
    assert rmse(fit.predict({"u": u}, scale="link").estimate, truth) < 0.1
