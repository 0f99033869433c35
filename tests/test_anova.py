import numpy as np
import pandas as pd
import pytest
from answers import decompositions
from known import MODELS, quick_fit, simulated, wave
from scipy import stats

import semibayes as sb

pytestmark = pytest.mark.filterwarnings("ignore::semibayes.FitWarning")
both = pytest.mark.parametrize("model", MODELS)


def p_values(fit):
    return fit.anova().set_index(["term", "hypothesis"]).p_value


def assert_binomial(count, trials, chance):
    low, high = stats.binom.interval(0.999, trials, chance)
    assert low <= count <= high


@both
def test_each_term_is_sorted_rightly(model, tmp_path):
    d = simulated(3000).assign(y=lambda d: d.u + d.x * wave(d.v) + d.z + np.where(d.g == "b", 2, 1) * d.e)
    fit = quick_fit(model, "y ~ g + s(u) + s(v, by=x) + s(v, by=z)", d)
    found = p_values(fit)
    false = [("s(u)", "zero"), ("s(v, by=x)", "zero"), ("s(v, by=x)", "constant"), ("s(v, by=z)", "zero")]
    false += [("g", "zero"), ("g", "parallel")] * (model == "quantile")
    assert found[false].max() < 1e-4 < 0.005 < found.drop(false).min()
    fit.save(tmp_path / "fit")
    pd.testing.assert_series_equal(p_values(sb.load(tmp_path / "fit")), found)


@both
def test_no_unit_changes_a_p_value(model):
    d, formula = simulated(400), "y ~ z + g + s(v) + s(u, by=z)"
    plain, scaled = (p_values(quick_fit(model, formula, rows)) for rows in (d, d.assign(z=d.z * 1e9, y=d.y / 1e7)))
    np.testing.assert_allclose(scaled, plain, atol=0.01)


def test_tails_that_widen_about_fixed_deciles_are_not_parallel():
    d = simulated(6000).assign(y=lambda d: d.e + 4 * d.u * (d.e - d.e.clip(-1.4, 1.4)))
    assert p_values(quick_fit("quantile", "y ~ u", d))["u", "parallel"] < 1e-3


@pytest.mark.parametrize("options", [{"posterior": "ald"}, {"posterior": "composite"}])
def test_parallel_has_no_p_value_where_the_fit_cannot_tell(options):
    found = p_values(quick_fit("quantile", "y ~ x", simulated(200), **options))
    assert found["x", "zero"] < 1e-6 and np.isnan(found["x", "parallel"])


@pytest.fixture(scope="module")
def null_p_values():
    tables = {model: [] for model in MODELS}
    for seed in range(60):
        d = simulated(400, seed).assign(y=lambda d: d.e)
        for model, some in tables.items():
            some.append(quick_fit(model, "y ~ g + s(u, by=x, k=8) + s(v, by=z, k=8)", d).anova())
    return {model: pd.concat(some) for model, some in tables.items()}


@pytest.mark.parametrize(
    ("model", "hypothesis"),
    [
        *((model, name) for model in MODELS for name in ("zero", "constant")),
        ("quantile", "parallel"),
    ],
)
def test_a_true_hypothesis_is_rejected_at_its_level(null_p_values, model, hypothesis):
    found = null_p_values[model].query("hypothesis == @hypothesis").p_value
    assert_binomial((found < 0.1).sum(), len(found), 0.1)


@both
def test_effects_and_exceedances_have_sds_of_the_right_size(model):
    errors = []
    for seed in range(50):
        d = simulated(300, seed).assign(y=lambda d: d.x * d.u**2 + (0.5 + d.v) * d.e)
        fit = quick_fit(model, "y ~ v + s(u, by=x, k=8)", d, 0.8)
        effect, chance = fit.effects("x").iloc[0], fit.exceedance({"x": [0], "u": 0.5, "v": 0.5}, 0.8).iloc[0]
        errors.append([(effect.estimate - (d.u**2).mean()) / effect.sd, (chance.estimate - 0.2119) / chance.sd])
    np.testing.assert_allclose(np.sqrt(np.mean(np.square(errors), axis=0)), 1, atol=0.3)  # three SDs


def test_a_decompositions_intervals_hold_their_share():
    found = [
        held for seed in range(30) for *_, held in decompositions(np.random.default_rng(seed), 400, "quantile", "plain")
    ]
    assert 0.87 < np.mean(found) < 0.995  # nine correlated intervals from each data set


def test_a_glass_ceiling_is_found_where_it_is():
    d = simulated(6000).assign(g=lambda d: np.where(d.z > 2, "m", "f"))
    d["y"] = wave(d.u) + (1 + (d.g == "m") * d.u) * d.e
    fit, at = quick_fit("quantile", "y ~ s(u, by=g)", d), np.linspace(0.05, 0.95, 10)
    band, plain = (fit.difference(0.1, 0.9, "s(u, by=g)", at, simultaneous=s, groups=("f", "m")) for s in (True, False))
    gaps = fit.group_difference("s(u, by=g)", "f", "m", at, tau=[0.1, 0.9]).estimate.to_numpy()
    np.testing.assert_allclose(band.estimate, gaps[10:] - gaps[:10], atol=1e-9)
    assert band.lower.lt(2.563 * at).all() and band.upper.gt(2.563 * at).all() and band.lower[5:].gt(0).all()
    assert ((band.upper - band.lower) / (plain.upper - plain.lower)).between(1.15, stats.norm.isf(0.0025) / 1.96).all()
    with pytest.raises(sb.InputError, match="pair of levels"):
        fit.difference(0.1, 0.9, groups=("f", "m"))


@pytest.mark.xfail(strict=True, reason="the band takes the mean's smoothing as known, which flattens this wave")
def test_a_band_holds_a_faint_quick_wave():
    at, held = np.linspace(0, 1, 101), 0
    for seed in range(80):
        d = simulated(500, seed).assign(y=lambda d: d.e + 0.2 * wave(2 * d.u))
        band = sb.fit_mean("y ~ s(u)", d).curve("s(u)", at, simultaneous=True)
        truth = 0.2 * (wave(2 * at) - wave(2 * d.u).mean())
        held += ((band.lower <= truth) & (truth <= band.upper)).all()
    assert_binomial(held, 80, 0.95)
