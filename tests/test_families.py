"""`fit_mean` with a family: against statsmodels, mgcv and lme4 on real data, in simulations, and in the bad cases."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from family_coverage import FORMULA, SCENARIOS, SLOPES, data_set, measure, responses
from known import RESPONSES
from matplotlib.figure import Figure
from peers import CURVES, simulate
from scipy import optimize
from scipy.special import expit
from sklearn.model_selection import cross_val_predict

import semibayes as sb
from semibayes.models.mean.generalised.likelihood import FamilyLikelihood
from semibayes.sklearn import MeanRegressor

pytestmark = pytest.mark.filterwarnings("error::semibayes.FitWarning")

DATA = Path(__file__).parent / "data"
CARDS = pd.read_csv(DATA / "cards.csv").query("age >= 18")
GLM, GAM = (json.loads((DATA / f"families_{peer}.json").read_text()) for peer in ("statsmodels", "mgcv"))
EACH = pytest.mark.parametrize("family", RESPONSES)


@EACH
def test_linear_fits_are_those_of_statsmodels(family):
    fit, known = sb.fit_mean(f"{RESPONSES[family]} ~ age + dependents + months", CARDS, family=family), GLM[family]
    coef = fit.coef()
    # statsmodels was given the power 1.55, and ours is estimated.
    assert np.abs((coef.estimate - known["coef"]) / coef.sd).max() < (0.01 if family == "tweedie" else 1e-5)
    if family == "binomial":
        np.testing.assert_allclose(coef.sd, known["sds"], rtol=1e-6)
    else:  # its sandwich has no correction for leverage
        assert (coef.sd / known["robust_sds"]).between(1, 1.05).all()
    if family in ("negbin", "gamma"):
        assert fit.state.family.dispersion == pytest.approx(known["scale"], rel=1e-4)


@EACH
def test_additive_fits_are_near_those_of_mgcv(family):
    fit = sb.fit_mean(f"{RESPONSES[family]} ~ selfemp + dependents + s(age) + s(months)", CARDS, family=family)
    known, link, law = GAM[family], fit.predict(CARDS.iloc[::20], scale="link"), fit.state.family
    assert np.abs((fit.coef().estimate[1:] - known["slopes"]) / known["sds"]).max() < 0.1
    assert np.abs((link.estimate - known["link"]) / known["link_sds"]).max() < 1
    assert np.median(link.sd / known["link_sds"]) == pytest.approx(1, abs=0.25)
    assert law.dispersion == pytest.approx(1 / known["theta"][0] if family == "negbin" else known["scale"][0], rel=0.05)
    if family == "tweedie":
        assert law.power == pytest.approx(known["theta"][0], abs=0.005)


def test_successes_and_trials():
    herds = pd.read_csv(DATA / "herds.csv")
    fit = sb.fit_mean("incidence ~ C(period)", herds, family="binomial", trials="size")
    np.testing.assert_allclose(fit.coef().estimate, GLM["trials"]["coef"], atol=1e-6)
    assert (fit.coef().sd / GLM["trials"]["robust_sds"]).between(1, 1.08).all()
    totals = herds.groupby("period").sum()
    np.testing.assert_allclose(fit.predict({"period": totals.index}).estimate, totals.incidence / totals["size"], 1e-6)


def test_small_groups_agree_with_quadrature():
    fit, known = (
        sb.fit_mean("y ~ trt + week + (1 | ID)", pd.read_csv(DATA / "bacteria.csv"), family="binomial"),
        GAM["glmer"],
    )
    assert np.abs((fit.coef().estimate - known["coef"]) / known["sds"]).max() < 0.1
    np.testing.assert_allclose(fit.coef().sd, known["sds"], rtol=0.05)
    assert np.sqrt(fit.posterior.delta2[0, 0]) == pytest.approx(known["between"][0], rel=0.1)


@pytest.mark.parametrize("scenario", ["binomial, groups", "poisson, groups"])
def test_many_small_groups_leave_the_slopes_unbiased_and_new_ones_get_the_population_s_mean(scenario):
    rows = data_set(scenario, 1, 40_000)
    fit = sb.fit_mean(FORMULA + " + (1 | g)", rows, family=SCENARIOS[scenario][0])
    assert np.abs((fit.coef().estimate[1:] - SLOPES) / fit.coef().sd[1:]).max() < 3.5
    assert np.sqrt(fit.posterior.delta2[0, -1]) == pytest.approx(1, abs=0.07)
    error = rows.groupby("g").y.mean().sem()
    assert fit.predict(rows.assign(g=-1)).estimate.mean() == pytest.approx(rows.y.mean(), abs=3.5 * error)


@pytest.mark.parametrize("scenario", ["poisson, overdispersed", "poisson, clusters", "binomial, weights"])
def test_intervals_cover(scenario):
    found = np.mean([measure(scenario, seed) for seed in range(1000, 1150)], axis=0)
    assert found[:2].mean() == pytest.approx(0.95, abs=3 * np.sqrt(0.95 * 0.05 / 300))
    assert found[2:4].mean() == pytest.approx(0.95, abs=0.035)


@pytest.mark.xfail(strict=True, reason="500 binary rows show too little of a narrow peak, so it is smoothed away")
def test_a_narrow_peak_is_covered_with_few_binary_rows():
    grid, covered = np.linspace(0.025, 0.975, 20), []
    for seed in range(60):
        rng = np.random.default_rng(seed)
        peak = 1.2 * np.exp(-(((np.append(grid, u := rng.random(500)) - 0.5) / 0.12) ** 2))
        fit = sb.fit_mean("y ~ s(u)", {"u": u, "y": rng.binomial(1, expit(peak[20:]))}, family="binomial")
        curve, truth = fit.curve("s(u)", np.clip(grid, u.min(), u.max())), peak[:20] - peak[20:].mean()
        covered.append(((curve.lower < truth) & (truth < curve.upper)).mean())
    assert np.mean(covered) == pytest.approx(0.95, abs=0.03)


def test_weights_an_offset_and_a_correlated_prior_give_the_posterior_s_mode():
    rng, rows = np.random.default_rng(3), data_set("binomial", 3, 200)
    rows["w"], mean, cov = rng.integers(1, 4, 200), np.array([0.3, -0.1]), np.array([[0.04, 0.02], [0.02, 0.09]])
    prior = sb.Prior(mean=dict(zip("xb", mean, strict=True)), cov=cov)
    fit = sb.fit_mean("y ~ x + b + offset(v)", rows, family="binomial", weights="w", prior=prior)
    X, weights = np.column_stack([np.ones(200), rows.x, rows.b]), rows.w * rows.w.sum() / (rows.w @ rows.w)

    def slope(b):
        return X.T @ (weights * (rows.y - expit(X @ b + rows.v))) - np.append(0, np.linalg.solve(cov, b[1:] - mean))

    np.testing.assert_allclose(fit.coef().estimate, optimize.root(slope, np.zeros(3)).x, atol=1e-5)
    with pytest.warns(sb.FitWarning, match="contradict the prior.*'x'"):
        sb.fit_mean("y ~ x + b", rows, family="binomial", prior=sb.Prior(mean={"x": -2}, sd={"x": 0.1}))


@EACH
def test_every_kind_of_term_is_fitted_saved_and_drawn(family, tmp_path):
    rng, count = np.random.default_rng(2), 4000
    rows = pd.DataFrame(rng.random((count, 6)), columns=list("abcdez")).assign(g=rng.integers(30, size=count))
    truth = np.sin(2 * np.pi * rows.a) + rows.b**2 + 2 * rows.c * rows.d + rows.z * np.cos(3 * rows.e) - 1
    truth += rng.normal(0, 0.4, 30)[rows.g]
    rows["y"] = responses(rng, family, truth.to_numpy())
    terms = 's(a, bs="cc", domain=(0, 1)) + s(b, monotone="increasing") + te(c, d) + s(e, by=z) + (1 | g)'
    sb.fit_mean(f"y ~ {terms}", rows, family=family).save(tmp_path / "fit")
    fit = sb.load(tmp_path / "fit")
    link, mean = fit.predict(rows, scale="link"), fit.predict(rows)
    assert np.sqrt(np.mean(((link.estimate - truth) / link.sd) ** 2)) == pytest.approx(0.9, abs=0.35)
    ends, inverse = ["estimate", "lower", "upper"], expit if family == "binomial" else np.exp
    np.testing.assert_allclose(mean[ends], inverse(link[ends]))
    assert np.diff(fit.curve("s(b)").estimate).min() >= 0
    fan = fit.plot("fan", along="a", data=rows, figure=Figure()).axes[0].lines[-1].get_ydata()
    assert mean.estimate.min() < fan.min() < mean.estimate.median() < fan.max() < mean.estimate.max()


@pytest.mark.parametrize("family", ["gamma", "tweedie"])
def test_the_response_s_units_move_only_the_intercept(family):
    rows = data_set(family, 4)
    first, second = (sb.fit_mean(FORMULA, rows.assign(y=rows.y * unit), family=family).coef() for unit in (1, 1e9))
    np.testing.assert_allclose(second.estimate - first.estimate, [np.log(1e9), 0, 0], atol=1e-3)
    np.testing.assert_allclose(second.sd, first.sd, rtol=1e-2)


def test_labels_are_kept_and_the_summary_has_odds_ratios(tmp_path):
    rows = CARDS.assign(owner=CARDS.owner.where(CARDS.age < 60))
    sb.fit_mean("owner ~ selfemp", rows, family="binomial").save(tmp_path / "fit")
    fit, counts = sb.load(tmp_path / "fit"), pd.crosstab(rows.selfemp, rows.owner).to_numpy()
    ratio = counts[0, 0] * counts[1, 1] / (counts[0, 1] * counts[1, 0])
    assert fit.summary().tables[1][1]["odds ratio"].item() == pytest.approx(ratio)
    assert "yes, against no" in repr(fit.summary())
    assert fit.state.rows(rows).response.sum() == counts[:, 1].sum()
    with pytest.raises(sb.InputError, match="at index 0 it is 'maybe'"):
        fit.state.rows(rows.replace({"owner": {"yes": "maybe"}}))
    for owner in (CARDS.owner == "no", pd.Categorical(CARDS.owner, ["yes", "unused", "no"])):
        turned = sb.fit_mean("owner ~ selfemp", rows.assign(owner=owner)[rows.owner.notna()], family="binomial")
        np.testing.assert_allclose(turned.coef().estimate, -fit.coef().estimate)


def test_the_report_and_scikit_learn(tmp_path):
    sb.fit_mean("reports ~ owner + s(age)", CARDS, family="poisson").report(tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text("utf-8")
    assert "Rate ratios" in page and "overdispersed" in page and "The fit over the data" in page
    model, folds = MeanRegressor("s(age)", family="binomial"), [(np.arange(900), np.arange(900, len(CARDS)))]
    folds.append(folds[0][::-1])
    with pytest.warns(sb.FitWarning, match="outside the training range"):
        found = cross_val_predict(model, CARDS[["age"]], CARDS.owner == "yes", cv=folds)
        direct = sb.fit_mean("owner ~ s(age)", CARDS[:900], family="binomial").predict(CARDS[900:])
    np.testing.assert_allclose(found[900:], direct.estimate)


@pytest.mark.parametrize("family", ["binomial", "poisson", "negbin", "tweedie"])
def test_a_level_with_no_events_is_finite_and_leaves_the_rest_alone(family):
    rows = data_set(family, 5).assign(none=lambda rows: 1 * (rows.u < 0.15))
    rows["y"] *= 1 - rows.none
    with pytest.warns(sb.FitWarning, match=f"separation: 'none' .* in {rows.none.sum()} of the rows"):
        coef = sb.fit_mean("y ~ x + none", rows, family=family).coef()
    rest = sb.fit_mean("y ~ x", rows[rows.none == 0], family=family).coef()
    assert np.abs((coef.estimate[:2] - rest.estimate) / rest.sd).max() < 0.2
    assert -15 < coef.lower[2] < coef.upper[2] < 0 and coef.sd[2] > 0.7


def separated(formula):
    rows = data_set("binomial", 6).eval("line = x > 0.5\nband = 0.3 < u < 0.7")
    with pytest.warns(sb.FitWarning, match="separation"):
        return sb.fit_mean(formula, rows, family="binomial").predict(rows, scale="link"), rows[formula[:4]]


@pytest.mark.parametrize("formula", ["line ~ x + b", "line ~ s(x)", "band ~ s(u)"])
def test_complete_separation_is_finite_and_said(formula):
    found, response = separated(formula)
    assert np.isfinite(found).all(axis=None)
    assert ((found.estimate > 0) == response).mean() > 0.97


@pytest.mark.parametrize("formula", ["line ~ x + b", "line ~ s(x)", "band ~ s(u)"])
def test_complete_separation_stays_within_bounds(formula):
    assert np.abs(separated(formula)[0]).max(axis=None) < 500


@pytest.mark.parametrize(
    ("family", "value"),
    [("binomial", 2), ("binomial", 0.5), ("poisson", -1), ("negbin", 1.5), ("gamma", 0), ("tweedie", -0.1)],
)
def test_a_response_out_of_range_names_its_row(family, value):
    rows = data_set(family, 7).astype({"y": float}).rename(index="row{}".format)
    rows.loc["row3", "x"], rows.loc["row17", "y"] = np.nan, value
    with pytest.raises(sb.InputError, match=f"'y' is {value} in the row with the index row17"):
        sb.fit_mean("y ~ x", rows, family=family)


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("reports ~ age", {"family": "poison"}, "'poisson'"),
        ("reports ~ age", {"family": "poisson", "sigma": 1}, "sigma cannot.*Gaussian errors"),
        ("reports ~ age", {"family": "poisson", "liu": 0.5}, "liu cannot.*least squares"),
        ("reports ~ age", {"family": "poisson", "restrict": "age = 0"}, "restrict cannot.*Wu's"),
        ("reports ~ local(age)", {"family": "poisson"}, r"local\(\) cannot.*Use s\(\)"),
        ("reports ~ age", {"family": "poisson", "trials": "months"}, "trials needs"),
        ("reports ~ age", {"family": "binomial", "trials": "dependents"}, "from 1 up.*index 3 has 0"),
        ("months ~ age", {"family": "binomial", "trials": "ten"}, "54 of 10 trials.*index 0"),
        ("owner ~ age", {"family": "binomial", "trials": "ten"}, "holds labels"),
        ("pair ~ age", {"family": "binomial"}, "two labels, but 'pair' has 4"),
        ("I(0 * reports) ~ offset(age)", {"family": "poisson"}, "one end of its range"),
        ("owner ~ age", {}, 'give family="binomial"'),
        ('Surv(income, card, type="left") ~ age', {}, "lower tail is unseen"),
        ("Surv(income, card) ~ age", {"family": "gamma"}, "upper tail is unseen"),
    ],
)
def test_refusals(formula, options, message):
    with pytest.raises(sb.InputError, match=message):
        sb.fit_mean(formula, CARDS.assign(ten=10, pair=CARDS.owner + CARDS.card), **options)


def test_wu_s_results_are_refused():
    fit = sb.fit_mean("reports ~ age", CARDS, family="poisson", prior=sb.Prior(sd=1))
    for question in (lambda: fit.sigma, lambda: fit.covariance("paper"), fit.bayes_comparison, fit.restriction_test):
        with pytest.raises(sb.InputError, match="belongs to least squares"):
            question()


def test_zeros_and_ones_with_no_family_draw_a_warning():
    rows = data_set("binomial", 8)
    with pytest.warns(sb.FitWarning, match='family="binomial"'):
        unnamed = sb.fit_mean("y ~ x", rows)
    pd.testing.assert_frame_equal(sb.fit_mean("y ~ x", rows, family="gaussian").coef(), unnamed.coef())


@pytest.mark.parametrize("seed", range(12))
def test_separation_is_found_beside_a_curve_with_functions_that_no_row_bears_on(seed):
    rng = np.random.default_rng(seed)
    rows = pd.DataFrame({"c": rng.lognormal(0, 1.5, 400), "none": 1 * (np.arange(400) < 20)})
    rows["y"] = rng.poisson(np.exp(np.tanh(rows.c))) * (1 - rows.none)
    with pytest.warns(sb.FitWarning, match="separation: 'none'"):
        sb.fit_mean("y ~ none + s(c)", rows, family="poisson")


@pytest.mark.parametrize("family", ["binomial", "poisson", "gamma"])
def test_steps_on_the_working_model_save_visits_to_the_rows_and_change_nothing(family, monkeypatch):
    rows, visits, derivatives = simulate(20_000, family), [], FamilyLikelihood.derivatives
    monkeypatch.setattr(FamilyLikelihood, "derivatives", lambda *given: visits.append(1) or derivatives(*given))
    quick, few = sb.fit_mean(f"y ~ {CURVES}", rows, family=family).predict(rows), len(visits)
    monkeypatch.setattr("semibayes.models.mean.generalised.working._MOST_STEPS", 0)
    plain = sb.fit_mean(f"y ~ {CURVES}", rows, family=family).predict(rows)
    assert few < len(visits) - few
    assert np.abs((quick.estimate - plain.estimate) / plain.sd).max() < 0.05
    np.testing.assert_allclose(quick.sd, plain.sd, rtol=0.02)


@pytest.mark.parametrize("seed", [2, 82, 92])
def test_a_level_with_no_events_is_found_while_a_delta_still_creeps(seed):
    rng = np.random.default_rng(seed)
    rows = pd.DataFrame({"a": rng.random(3000), "c": rng.lognormal(size=3000), "none": 1 * (np.arange(3000) < 300)})
    rows["y"] = rng.binomial(1, expit(np.sin(20 * rows.a) / 5 + np.tanh(rows.c))) * (1 - rows.none)
    with pytest.warns(sb.FitWarning, match="separation: 'none' can"):
        sb.fit_mean("y ~ none + s(a) + s(c)", rows, family="binomial")


@pytest.mark.parametrize("seed", range(3))
def test_a_stretch_with_no_events_stays_within_bounds(seed):
    rng = np.random.default_rng(seed)
    rows = pd.DataFrame({"a": rng.random(3000)}).assign(y=lambda d: rng.poisson(1, 3000) * (d.a > 0.3))
    with pytest.warns(sb.FitWarning, match=r"separation: 's\(a\)'"):
        fit = sb.fit_mean("y ~ s(a)", rows, family="poisson")
    none, some = fit.predict({"a": [0.1, 0.7]}, scale="link").estimate
    assert -20 < none < np.log(3 / 900) and some == pytest.approx(0, abs=0.3)
