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


def test_centiles_meet_the_predicted_quantiles_at_any_level(chart):
    fit = chart[1]
    quantiles = fit.predict({"u": [0.4]}).estimate.to_numpy()
    on = fit.centile({"u": 0.4, "y": np.exp(quantiles)})
    np.testing.assert_allclose(on.centile, 100 * np.array(TAUS))
    assert not on.beyond.any()
    others = np.array([1e-5, 0.003, 0.33, 0.87, 0.9999])
    between = fit.centile({"u": 0.4, "y": fit.predict({"u": [0.4]}, scale="original", tau=others).estimate})
    np.testing.assert_allclose(between.z, stats.norm.ppf(others), atol=2e-3)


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
    with pytest.raises(sb.InputError, match="between 0 and 1"):
        fit.band(d, 90)


def test_separate_fits_reach_no_further_than_their_quantiles(chart):
    d = chart[0][:300]
    with pytest.raises(sb.InputError, match=r"tau=\[0.025, 0.5, 0.975\].*level=0.9"):
        quick_fit("quantile", "y ~ u", d, TAUS, posterior="ald").band(d, 0.95)
    median = quick_fit("quantile", "y ~ u", d, 0.5, posterior="ald")
    for method in (median.band, median.centile, median.simulate, lambda rows: median.exceedance(rows, 1)):
        with pytest.raises(sb.InputError, match="tau="):
            method(d)
    assert median.score(d).measure.tolist() == ["pinball", "below"]


def test_the_quantiles_shown_change_no_band_or_centile(chart):
    d, fit = chart
    median = quick_fit("quantile", "log(y) ~ s(u)", d, 0.5)
    np.testing.assert_allclose(median.centile(d).z, fit.centile(d).z, atol=1e-3)
    np.testing.assert_allclose(median.band(d, 0.99), fit.band(d, 0.99), atol=1e-3)
    new = simulated(20_000, 1).assign(y=lambda d: d.u + (0.1 + 0.2 * d.u) * d.e)
    np.testing.assert_allclose(sides(median, new, 0.98).mean(), 0.01, atol=0.006)  # three SDs of a fitted centile


@both
def test_far_responses_keep_their_order_and_get_moderate_scores(model):
    fit = quick_fit(model, "y ~ x", simulated(500).assign(y=lambda d: d.e))
    z = fit.centile({"x": 0, "y": [-1e50, -32, -10, -6, 6, 10, 32, 1e50]}).z.to_numpy()
    assert (np.diff(z) > 0).all() and np.abs(z).max() == 8 and 4.5 < z[-2] < 7
    with pytest.warns(sb.FitWarning, match="tails beyond"):
        upper = fit.band({"x": [0]}, 1 - 2e-9).upper
    if model == "mean":
        assert fit.centile({"x": 0, "y": upper}).z[0] == pytest.approx(stats.norm.isf(1e-9), abs=1e-4)


@both
def test_exceedances_are_near_the_truth_on_either_scale(model, chart):
    fit, u = quick_fit(model, "log(y) ~ s(u)", chart[0]), np.linspace(0.1, 0.9, 9)
    limits = np.exp(u + 1.2816 * (0.1 + 0.2 * u))
    table = fit.exceedance({"u": u, "limit": limits}, "limit", scale="original")
    assert 0.1 < np.abs((table.estimate - 0.1) / table.sd).max() < 3.5 and table.sd.max() < 0.025
    np.testing.assert_allclose(fit.exceedance({"u": u}, np.log(limits)).estimate, table.estimate)
    np.testing.assert_allclose(1 - fit.centile({"u": u, "y": limits}).centile / 100, table.estimate)
    edges = fit.exceedance({"u": [0.5, 0.5, np.nan, 0.5]}, [0, -1, 1, np.nan], scale="original")
    np.testing.assert_array_equal(edges.lower, [1, 1, np.nan, np.nan])
    for bad in ([1, 2], None, "absent", np.nan):
        with pytest.raises(sb.InputError):
            fit.exceedance({"u": u}, bad)


@pytest.mark.parametrize(
    "terms",
    ["C(u)", pytest.param("u", marks=pytest.mark.xfail(strict=True, reason="a straight quantile cannot turn at zero"))],
)
def test_a_point_mass_keeps_its_share(terms):
    d = simulated(4000).assign(u=lambda d: d.u if terms == "u" else d.g.map({"a": 0.3, "b": 0.5, "c": 0.8}))
    d["y"] = np.maximum(2 * d.u + d.e - 0.3, 0)
    fit, at = quick_fit("quantile", f"y ~ {terms}", d), pd.DataFrame({"u": [0.3, 0.5, 0.8]})
    positive = stats.norm.cdf(2 * at.u - 0.3)
    np.testing.assert_allclose(fit.exceedance(at, 0).estimate, positive, atol=0.04)  # about three SDs
    np.testing.assert_allclose((fit.simulate(at, 20_000, 1) > 0).mean(axis=0), positive, atol=0.04)
    np.testing.assert_allclose(fit.centile(at.assign(y=0)).centile, 50 * (1 - positive), atol=2)
    assert fit.exceedance(at, -0.1).lower.tolist() == [1] * 3
    assert fit.band(at, 0.95).lower.tolist() == [0] * 3 and fit.predict_draws(at).min() == 0


def test_censoring_limits_the_distribution():
    d = simulated(1500).assign(y=lambda d: np.minimum(d.e, 0.5), seen=lambda d: d.e < 0.5)
    fit, at = quick_fit("quantile", "Surv(y, seen) ~ x", d, 0.3), {"x": [0, 0]}
    with pytest.warns(sb.FitWarning, match="In 1 of the rows"):
        table = fit.exceedance(at, [-0.5, 1.5])
    assert table.estimate[0] == pytest.approx(stats.norm.cdf(0.5), abs=0.04) and table.lower[1] == 0
    with pytest.warns(sb.FitWarning, match="extrapolated"):
        fit.simulate(at, 2)
    for question in (lambda: fit.band(at, 0.9), lambda: fit.score(d)):
        with pytest.raises(sb.InputError, match="censor"):
            question()


@both
def test_simulated_responses_follow_the_law_and_share_the_fits_error(model):
    fit = quick_fit(model, "y ~ x", simulated(400).assign(y=lambda d: d.x + d.e))
    at = pd.DataFrame({"x": np.zeros(400)})
    drawn = fit.simulate(at, 1000, seed=1)
    assert (drawn > 1).mean() == pytest.approx(fit.exceedance(at[:1], 1).estimate[0], abs=0.004)
    centre = fit.predict(at[:1], tau=None if model == "mean" else 0.5).sd.iloc[0]
    assert drawn.mean(axis=1).std() == pytest.approx(np.hypot(centre, drawn.std() / 20), rel=0.08)
    np.testing.assert_array_equal(fit.simulate(at[:3], 5, seed=2), fit.simulate(at[:3], 5, seed=2))
    assert np.isnan(fit.simulate({"x": [0, np.nan]}, 3)).tolist() == [[False, True]] * 3
    with pytest.raises(sb.InputError, match="Lower draws"):
        fit.simulate(at, 10**7)


@both
def test_scores_match_their_closed_forms(model):
    d = simulated(24_000).assign(y=lambda d: d.x + 2 * d.e)
    table = quick_fit(model, "y ~ x", d[:4000]).score(d[4000:], tau=[0.1, 0.5]).set_index("measure")
    truths = {"pinball": 2 * stats.norm.pdf(stats.norm.ppf([0.1, 0.5])), "crps": 2 / np.sqrt(np.pi)}
    for measure, truth in truths.items():
        assert np.all(np.abs(table.estimate[measure] - truth) < 3.5 * table.se[measure])
    np.testing.assert_allclose(table.estimate["below"], [0.1, 0.5], atol=0.03)
    np.testing.assert_allclose(table.se["below"], np.sqrt([0.09 / 20_000, 0.25 / 20_000]), rtol=0.1)


def test_scores_use_the_weights_and_the_clusters(chart):
    d = chart[0].assign(w=lambda d: d.v + 0.1)
    fit = quick_fit("quantile", "log(y) ~ u", d, 0.8, weights="w", cluster="unit")
    residuals = d.y - fit.predict(d, scale="original").estimate
    losses, shares = residuals * (0.8 - (residuals < 0)), d.w / d.w.sum()
    sums = (shares * (losses - shares @ losses)).groupby(d.unit).sum()
    found = fit.score(d, scale="original").iloc[0]
    np.testing.assert_allclose([found.estimate, found.se], [shares @ losses, np.sqrt(sums @ sums * 40 / 39)])
    assert fit.score(d[["u", "y"]], scale="original").estimate[0] == pytest.approx(losses.mean())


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
