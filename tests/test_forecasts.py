import numpy as np
import pandas as pd
import pytest
from known import MODELS, quick_fit, simulated, wave
from scipy import stats

import semibayes as sb

pytestmark = pytest.mark.filterwarnings("ignore:.*outside the training range", "ignore:Too few rows")
both = pytest.mark.parametrize("model", MODELS)
TAUS = (0.05, 0.25, 0.5, 0.75, 0.95)


@pytest.fixture(scope="module")
def chart():
    d = simulated(3000).assign(y=lambda d: np.exp(d.u + (0.1 + 0.2 * d.u) * d.e))
    return d, quick_fit("quantile", "log(y) ~ s(u)", d, TAUS)


def sides(fit, rows, level):
    band = fit.band(rows, level)
    return pd.DataFrame({"below": rows.y < band.lower, "above": rows.y > band.upper})


@pytest.mark.parametrize(("model", "curve"), [("mean", "s"), ("mean", "local"), ("quantile", "s")])
def test_a_band_holds_each_tails_share_under_skewed_errors_and_unequal_variances(model, curve):
    d = simulated(26_000)
    d["y"] = wave(d.u) + np.exp(1.5 * d.u) * (stats.gamma(3).ppf(stats.norm.cdf(d.e)) - 3)
    new = d[6000:]
    missed = sides(quick_fit(model, f"y ~ {curve}(u)", d[:6000]), new, 0.8).groupby(new.u * 3 // 1).mean()
    np.testing.assert_allclose(missed, 0.1, atol=0.03)  # four times the error of a third's fitted quantile


@both
def test_a_band_holds_its_share_in_small_samples(model):
    shares = []
    for seed in range(60):
        d = simulated(360, seed)
        shares.append(1 - sides(quick_fit(model, "y ~ x + z + g + s(u)", d[:60]), d[60:], 0.8).mean().sum())
    assert 0.78 < np.mean(shares) < 0.86  # the mean's SD is 0.01, and a band may err on the wide side


def test_a_band_widens_the_quantiles_by_less_and_less():
    excess = []
    for count in (100, 10_000):
        fit = quick_fit("quantile", "y ~ x + z + g + s(u)", simulated(count))
        new = simulated(200, 1)
        band, quantiles = fit.band(new), fit.predict(new).estimate.to_numpy().reshape(-1, 3)
        excess.append(((band.upper - band.lower) / (quantiles[:, 2] - quantiles[:, 0])).mean() - 1)
    assert excess[0] > 0.02 > 0.005 > excess[1] > 0


@both
def test_an_unseen_group_adds_the_spread_between_groups(model):
    d, new = simulated(3000).assign(unit=np.arange(3000) // 10), simulated(8000, 1)
    d["y"] += 2 * np.random.default_rng(2).normal(size=300)[d.unit]
    fit = quick_fit(model, "y ~ x + s(u) + (1 | unit)", d)
    new = new.assign(unit=-1, y=new.y + 2 * (new.z - 2))
    np.testing.assert_allclose(sides(fit, new, 0.8).mean(), 0.1, atol=0.04)
    assert fit.band(d, 0.8).sd.mean() == pytest.approx(np.sqrt(1.1), rel=0.08)


def test_a_mean_fits_band_nears_the_normal_prediction_interval_and_matches_its_centiles():
    d = simulated(20_000).assign(y=lambda d: 1 + d.x + 2 * d.e)
    fit, at = sb.fit_mean("y ~ x", d), pd.DataFrame({"x": [-1.0, 0, 1]})
    band = fit.band(at)
    np.testing.assert_allclose(band[["lower", "upper"]], np.add.outer(1 + at.x.to_numpy(), [-3.92, 3.92]), atol=0.15)
    np.testing.assert_allclose(band.estimate, fit.predict(at).estimate)
    np.testing.assert_allclose(fit.centile(at.assign(y=band.upper)).centile, 97.5)
    assert fit.centile({"x": 0, "y": [1, 20]}).beyond.tolist() == [False, True]


def test_centiles_meet_the_fitted_quantiles_and_interpolate_in_normal_scores(chart):
    fit = chart[1]
    quantiles = fit.predict({"u": [0.4]}).estimate.to_numpy()
    on = fit.centile({"u": 0.4, "y": np.exp(quantiles)})
    np.testing.assert_allclose(on.centile, 100 * np.array(TAUS))
    assert not on.beyond.any()
    between = fit.centile({"u": 0.4, "y": [np.exp(quantiles[3:].mean())]})
    assert between.z[0] == pytest.approx(stats.norm.ppf(TAUS[3:]).mean())


def test_z_scores_recover_the_truth_and_are_flagged_beyond_the_fitted_quantiles(chart):
    d, fit = chart
    table, quantiles = fit.centile(d), fit.predict(d, scale="original").estimate.to_numpy().reshape(-1, 5)
    assert (table.z - d.e).abs().mean() < 0.08
    np.testing.assert_array_equal(table.beyond, (d.y < quantiles[:, 0]) | (d.y > quantiles[:, -1]))


@both
def test_the_original_scale_undoes_the_log(model, chart):
    d = chart[0]
    fit = quick_fit(model, "log(y) ~ s(u)", d)
    logged, original = (fit.band(d, scale=scale) for scale in ("formula", "original"))
    np.testing.assert_allclose(original[["lower", "upper"]], np.exp(logged[["lower", "upper"]]))
    table = fit.centile(d, scale="original")
    np.testing.assert_allclose(table[["observed", "median", "z"]].T, [d.y, original.estimate, fit.centile(d).z])


def test_the_level_follows_the_fitted_quantiles(chart):
    d, fit = chart
    assert fit.band(d).level.iloc[0] == 0.9
    assert quick_fit("quantile", "y ~ u", d, [0.01, 0.99]).band(d).level.iloc[0] == 0.95
    with pytest.raises(sb.InputError, match=r"tau=\[0.025, 0.5, 0.975\].*level=0.9"):
        fit.band(d, 0.95)
    with pytest.raises(sb.InputError, match="between 0 and 1"):
        fit.band(d, 90)
    median = quick_fit("quantile", "y ~ u", d, 0.5)
    for method in (median.band, median.centile):
        with pytest.raises(sb.InputError, match="tau="):
            method(d)


def test_a_mean_fit_warns_of_a_level_that_its_rows_cannot_show():
    d = simulated(30)
    with pytest.warns(sb.FitWarning, match="normal tails"):
        sb.fit_mean("y ~ x", d).band(d, 0.99)


@both
def test_missing_values_the_index_offsets_and_loading(model, tmp_path):
    d = simulated(300)
    fit = quick_fit(model, "y ~ offset(x) + g + s(u)", d)
    fit.save(tmp_path / "fit")
    new = d[:4].set_axis(list("pqqr")).assign(u=[0.5, np.nan, 0.5, 0.5], y=[0, 0, np.nan, 0])
    band, centile = fit.band(new), fit.centile(new)
    assert band.lower.isna().tolist() == [False, True, False, False] and band.index.equals(new.index)
    assert centile.z.isna().tolist() == [False, True, True, False]
    np.testing.assert_allclose(fit.band(new.assign(x=new.x + 5)).upper, band.upper + 5)
    pd.testing.assert_frame_equal(sb.load(tmp_path / "fit").band(new), band)
    pd.testing.assert_frame_equal(sb.load(tmp_path / "fit").centile(new), centile)
    assert fit.band(new[:0]).empty and fit.centile(new[:0]).empty


def test_a_censored_rows_centile_is_marked():
    d = simulated(400).assign(seen=lambda d: d.y < 2, y=lambda d: np.minimum(d.y, 2))
    table = quick_fit("quantile", "Surv(y, seen) ~ x", d, [0.2, 0.5]).centile(d)
    np.testing.assert_array_equal(table.censored, ~d.seen)
