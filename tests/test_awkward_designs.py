"""Designs whose plain handling would give a wrong answer with no sign of it."""

import numpy as np
import pandas as pd
import pytest
from known import MODELS, quick_fit, simulated
from scipy import stats

import semibayes as sb


@pytest.mark.parametrize("model", MODELS)
def test_a_column_can_be_a_slope_and_a_group(model):
    rows = simulated(800).assign(y=lambda d: 0.5 * d.unit + d.effect + d.e)
    fit = quick_fit(model, "y ~ unit + (1 | unit)", rows, taus=0.5)
    slope = fit.coef().set_index("term").loc["unit"]
    assert abs(slope.estimate - 0.5) < 3 * slope.sd < 0.06
    assert fit.predict({"unit": [3, 99]}).estimate.notna().all()


@pytest.mark.parametrize("model", MODELS)
def test_weights_that_a_random_intercept_would_absorb_are_refused(model):
    rows = simulated(400).assign(w=lambda d: 1 + 8 * (d.unit < 10))
    with pytest.raises(sb.InputError, match=r"weights differ between the groups of \(1 \| unit\)"):
        quick_fit(model, "y ~ x + (1 | unit)", rows, weights="w")


def test_clusters_that_cross_the_groups_leave_independent_rows_intervals_alone():
    rows = simulated(1200).assign(y=lambda d: d.x + 3 * d.effect + d.e, period=np.arange(1200) % 30)
    plain, crossed = (quick_fit("quantile", "y ~ x + (1 | unit)", rows, cluster=name) for name in (None, "period"))
    np.testing.assert_allclose(crossed.coef().sd, plain.coef().sd, rtol=0.5)  # 30 clusters know an SD to about 15%


def test_the_original_scale_is_refused_where_it_would_be_undone_by_half():
    rows = simulated(200)
    with pytest.raises(sb.InputError, match="of one column"):
        quick_fit("quantile", "log(y + 10) ~ x", rows).predict(rows, scale="original")


def test_a_far_quantile_of_many_rows_has_its_theoretical_sd():
    rng, count, tau = np.random.default_rng(0), 200_000, 0.9999
    samples = ({"x": rng.normal(size=count), "y": rng.normal(size=count)} for _ in range(5))
    sds = [quick_fit("quantile", "y ~ x", rows, taus=tau, borrow=False).coef().sd[1] for rows in samples]
    theory = np.sqrt(tau * (1 - tau) / count) / stats.norm.pdf(stats.norm.ppf(tau))
    assert np.mean(sds) == pytest.approx(theory, rel=0.4)  # each rests on 20 rows


@pytest.mark.parametrize("groups", [55, 89])
def test_spreading_heaps_invents_no_effect_of_the_rows_order(groups):
    noise = np.random.default_rng(0).normal(0, 0.5, 20 * groups)
    rows = pd.DataFrame({"y": noise.round(), "g": np.arange(20 * groups) % groups})
    assert quick_fit("quantile", "y ~ (1 | g)", rows, taus=0.5).random_effects().estimate.std() < 0.06


def test_one_huge_time_does_not_move_a_censored_fit():
    rows = simulated(500).assign(seen=lambda d: d.v < 0.8)
    far = rows.assign(y=rows.y.mask(rows.y == rows.y.max(), 1e9))
    plain, spoilt = (quick_fit("quantile", "Surv(y, seen) ~ x + s(u)", d, taus=0.1).coef() for d in (rows, far))
    assert (abs(spoilt.estimate - plain.estimate) < 0.3 * plain.sd).all()


@pytest.mark.parametrize("posterior", ["calibrated", "ald"])
def test_a_rare_level_that_lies_far_off_is_reached(posterior):
    rows = simulated(1000).assign(rare=np.arange(1000) % 20 == 0, y=lambda d: 1e6 * d.rare + d.e)
    coef = quick_fit("quantile", "y ~ rare", rows, posterior=posterior).coef().query("term != 'Intercept'")
    np.testing.assert_allclose(coef.estimate, 1e6, atol=1)


def test_a_cyclic_curve_does_not_hide_that_another_is_extrapolated():
    rows = simulated(300)
    fit = quick_fit("mean", 'y ~ s(u) + s(u, by=z, bs="cc", domain=(0, 1))', rows)
    with pytest.warns(sb.FitWarning, match="'u' is outside the training range"):
        fit.predict({"u": [3.0], "z": [1.0]})
