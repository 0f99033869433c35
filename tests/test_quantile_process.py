"""The default posterior: one model for all the quantiles."""

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal
from scipy import optimize, special

import semibayes as sb

FORMULA = "y ~ x + s(u)"


def widening(count, seed):
    """x's slope at tau is 1 + the normal quantile."""
    rng = np.random.default_rng(seed)
    x, u = rng.random(count), rng.random(count)
    return pd.DataFrame({"x": x, "u": u, "y": x + np.sin(2 * np.pi * u) + (0.5 + x) * rng.normal(size=count)})


@pytest.fixture(scope="module")
def rows():
    return widening(800, 1)


@pytest.fixture(scope="module")
def fit(rows):
    return sb.fit_quantile(FORMULA, rows, [0.1, 0.5, 0.9], seed=1)


def check_loss_minimum(design, y, tau):
    """By the dual linear programme of quantile regression."""
    dual = optimize.linprog(-y, A_eq=design.T, b_eq=(1 - tau) * design.sum(axis=0), bounds=(0, 1), method="highs-ipm")
    return -dual.eqlin.marginals


@pytest.mark.parametrize("borrow", [True, False])
def test_a_line_through_a_curve_is_that_of_the_check_loss(borrow):
    rng = np.random.default_rng(2)
    x = rng.uniform(0, 2, 20_000)
    y = x**2 + (0.3 + x) * rng.normal(size=len(x))
    fit = sb.fit_quantile("y ~ x", {"x": x, "y": y}, [0.1, 0.5, 0.9], borrow=borrow)
    for tau, table in fit.coef().groupby("tau"):
        exact = check_loss_minimum(np.column_stack([np.ones(len(x)), x]), y, tau)
        assert (np.abs(table.estimate - exact) < 1.5 * table.sd).all()
        assert np.mean(y < table.estimate.iloc[0] + table.estimate.iloc[1] * x) == pytest.approx(tau, abs=0.004)


def test_a_glass_ceiling_keeps_its_size_however_it_is_written():
    rng = np.random.default_rng(3)
    u, z, error = rng.random(6000), rng.integers(2, size=6000) * 1.0, rng.normal(size=6000)
    rows = {"u": u, "z": z, "y": np.sin(3 * u) + error - 0.5 * z * np.maximum(error, 0)}
    at, averages = np.linspace(0.05, 0.95, 10), []
    for terms in ("s(u, by=z)", "z + s(u, by=z)"):
        fit = sb.fit_quantile(f"y ~ s(u) + {terms}", rows, 0.9)
        with_z, without = (fit.predict({"u": at, "z": np.full(10, value)}).estimate for value in (1.0, 0.0))
        averages.append((with_z - without).mean())
    assert averages[0] == pytest.approx(-0.5 * special.ndtri(0.9), abs=0.11)  # three standard errors
    assert averages[0] == pytest.approx(averages[1], abs=0.02)


def test_it_depends_on_neither_the_seed_nor_the_quantiles_asked_for(rows, fit):
    other = sb.fit_quantile(FORMULA, rows, [0.03, 0.333], seed=2)
    assert_frame_equal(other.coef(tau=[0.1, 0.5, 0.9]), fit.coef(), rtol=1e-10)
    assert_frame_equal(fit.predict(rows.head(), tau=[0.03, 0.333]), other.predict(rows.head()), rtol=1e-10)


def test_the_order_of_the_rows_is_irrelevant(rows, fit):
    shuffled = sb.fit_quantile(FORMULA, rows.sample(frac=1, random_state=0), [0.1, 0.5, 0.9])
    assert_frame_equal(shuffled.coef(), fit.coef(), atol=1e-3)


def test_a_saved_fit_gives_any_quantile(fit, tmp_path):
    fit.save(tmp_path / "a.fit")
    table = sb.load(tmp_path / "a.fit").coef(tau=[0.2, 0.77]).query("term == 'x'")
    assert_frame_equal(table, fit.coef(tau=[0.2, 0.77]).query("term == 'x'"))
    assert (np.abs(table.estimate - 1 - special.ndtri(table.tau)) < 3 * table.sd).all()


def test_far_tails_are_straight_in_the_logit(fit):
    taus = special.expit([8.0, 9.0, 10.0])
    steps = np.diff(fit.predict({"x": [0.5], "u": [0.5]}, tau=taus).estimate)
    assert steps[0] > 0
    assert steps[1] == pytest.approx(steps[0], rel=1e-6)


def test_draws_are_joint_across_quantiles(fit):
    draws = fit.draws()["x"].reshape(3, -1)
    gaps, table = draws[2] - draws[1], fit.difference(0.5, 0.9).set_index("term").loc["x"]
    assert gaps.std() == pytest.approx(table.sd, rel=4 / np.sqrt(2 * len(gaps)))
    assert gaps.mean() == pytest.approx(table.estimate, abs=4 * table.sd / np.sqrt(len(gaps)))
    assert np.corrcoef(draws[1], draws[2])[0, 1] > 0.25  # separate fits have 1/3, and pooling adds to it


def test_chains_agree_with_the_deterministic_fit(rows, fit):
    chains = sb.fit_quantile(FORMULA, rows, [0.1, 0.5, 0.9], method="mcmc", seed=1)
    for ours, theirs in ((fit.coef(), chains.coef()), (fit.curve("s(u)"), chains.curve("s(u)"))):
        # At least 400 effective draws: a mean's Monte Carlo error is 0.05 SDs, and an SD's is 3.5%.
        assert (np.abs(ours.estimate - theirs.estimate) / ours.sd).max() < 0.25
        np.testing.assert_allclose(theirs.sd, ours.sd, rtol=0.15)
    quartiles = [np.quantile(np.log(one.draws()["delta2[s(u)]"]), [0.25, 0.5, 0.75]) for one in (fit, chains)]
    np.testing.assert_allclose(*quartiles, atol=0.3)


def test_a_fit_without_chains_has_traces(fit):
    from matplotlib import pyplot

    figure = fit.plot("trace", terms="x")
    shown = figure.axes[0].lines[0].get_ydata()
    pyplot.close(figure)
    assert len(shown) > 100
    assert np.isin(shown, fit.draws()["x"][1]).all()


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"prior": sb.Prior(scale=(1, 1))}, "scale"),
        ({"posterior": "composite", "borrow": False}, "borrow"),
        ({"method": "fast", "sampling": sb.Sampling(draws=100)}, "fast"),
    ],
)
def test_a_setting_that_would_do_nothing_is_refused(rows, options, cause):
    with pytest.raises(sb.InputError, match=cause):
        sb.fit_quantile(FORMULA, rows, **options)


def test_a_curve_has_no_more_degrees_of_freedom_than_functions():
    fit = sb.fit_quantile("log(wage) ~ s(experience, k=8)", sb.example("wages"), [0.1, 0.5, 0.9])
    assert 5 < fit.posterior.edf.sum(axis=1).min() <= fit.posterior.edf.sum(axis=1).max() <= 8
