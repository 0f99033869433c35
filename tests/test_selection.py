"""`select=True`, against a closed form and a known truth."""

import numpy as np
import pytest
import selection as study
from known import MODELS, quick_fit, simulated, wave
from scipy import integrate, stats

import semibayes as sb

both = pytest.mark.parametrize("model", MODELS)


def verdicts(fit):
    return fit.selection().set_index("term").idxmax(axis=1).to_dict()


@pytest.mark.parametrize("slope", [0.0, 0.06, 0.09])
def test_one_slope_s_probability_is_its_bayes_factor_s(slope):
    rows = simulated(2000, 71)
    rows["y"] = rows.e - rows.x * np.polyfit(rows.x, rows.e, 1)[0] + slope * rows.x
    estimate, se = slope * rows.x.std(ddof=0), rows.e.std() / np.sqrt(2000)

    def slab(delta):
        return stats.norm.pdf(estimate, 0, np.hypot(se, delta)) * stats.halfcauchy.pdf(delta, 0, rows.y.std())

    factor = (integrate.quad(slab, 0, 1)[0] + integrate.quad(slab, 1, np.inf)[0]) / stats.norm.pdf(estimate, 0, se)
    found = sb.fit_mean("y ~ x", rows, select=True).selection()
    assert found.constant.item() == pytest.approx(factor / (1 + factor), abs=0.01) and found.varying.item() == 0


@pytest.mark.parametrize("fit", [sb.fit_mean, sb.fit_quantile])
def test_varying_coefficients_are_sorted_and_the_error_falls(fit):
    means = study.study(fit, sets=3, seed=7, rows=800, candidates=10).mean()
    assert means["sorted"] > 0.95 and 0.85 < means.covered < 0.995
    assert means.selected / means.plain < 0.7


@both
@pytest.mark.parametrize("extra", [{}, {"cluster": "unit"}, {"weights": "z"}], ids=str)
def test_every_kind_of_term_is_sorted(model, extra, tmp_path):
    rows = simulated(1500, 72)
    rows = rows.assign(y=rows.y + 2 * rows.v, z=np.abs(rows.z), w=np.random.default_rng(73).random(1500))
    quick_fit(model, "y ~ x + g + s(u) + s(v) + s(w)", rows, select=True, **extra).save(tmp_path / "f.fit")
    fit = sb.load(tmp_path / "f.fit")
    assert verdicts(fit) == {"x": "constant", "g": "absent", "s(u)": "varying", "s(v)": "constant", "s(w)": "absent"}
    assert fit.curve("s(w)").estimate.abs().max() < 0.05 and "absent" in str(fit.summary())


@both
def test_units_and_groups_change_no_verdict(model):
    rows = simulated(1500, 74)
    rows = rows.assign(y=1e6 * (rows.y + rows.effect), x=rows.x / 1e4, z=1e3 * rows.z + 1e7)
    fit = quick_fit(model, "y ~ x + z + s(u) + (1 | unit)", rows, select=True)
    assert verdicts(fit) == {"x": "constant", "z": "absent", "s(u)": "varying"}


def test_a_term_that_changes_only_the_spread_is_not_absent():
    rows = simulated(1500, 75)
    fit = sb.fit_quantile("y ~ x + v", rows.assign(y=(0.5 + rows.v) * rows.e), select=True)
    assert verdicts(fit) == {"x": "absent", "v": "constant"}


def test_a_binary_response_s_terms_are_sorted():
    rows = simulated(4000, 76)
    rows["y"] = np.random.default_rng(77).logistic(size=4000) < rows.x + wave(rows.u)
    fit = sb.fit_mean("y ~ x + z + s(u) + s(v)", rows, family="binomial", select=True)
    assert verdicts(fit) == {"x": "constant", "z": "absent", "s(u)": "varying", "s(v)": "absent"}


@pytest.mark.parametrize(
    ("fit", "terms", "options", "cause"),
    [
        (sb.fit_mean, "local(u)", {}, "has no penalty"),
        (sb.fit_mean, "0 + x", {}, "keep its intercept"),
        (sb.fit_mean, "1", {}, "formula has none"),
        (sb.fit_mean, "x", {"liu": 0.5}, "its own estimator"),
        (sb.fit_mean, "x", {"prior": sb.Prior(sd=1)}, "itself a prior"),
        (sb.fit_quantile, "x", {"borrow": False}, "pooled posterior"),
        (sb.fit_quantile, "x", {"method": "mcmc"}, "pooled posterior"),
    ],
)
def test_what_cannot_be_selected_is_named(fit, terms, options, cause):
    with pytest.raises(sb.InputError, match=cause):
        fit(f"y ~ {terms}", simulated(100), select=True, **options)


@pytest.mark.parametrize("name", ["MeanRegressor", "QuantileRegressor"])
def test_the_estimators_select_too(name):
    rows = simulated(800, 78)
    model = getattr(pytest.importorskip("semibayes.sklearn"), name)("x + z + s(u)", select=True)
    model.fit(rows.drop(columns="y"), rows.y)
    assert verdicts(model.fit_) == {"x": "constant", "z": "absent", "s(u)": "varying"}
