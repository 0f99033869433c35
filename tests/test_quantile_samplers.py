"""Every sampler draws from Yang & Huang's posterior, as independent answers have it."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from arviz_stats.base import array_stats
from scipy import sparse, stats
from scipy.optimize import linprog

import semibayes as sb
from semibayes.inference.mcmc.diagnostics import ess_and_rhat
from semibayes.models.quantile.ald.conditionals import draw_inverses

DATA = Path(__file__).parent / "data"
EXPECTED = json.loads((DATA / "quantile_expected.json").read_text())
ROWS = pd.read_csv(DATA / "quantile_n200.csv")
PRIOR = sb.Prior(sd=10, smoothing=(1, 0.005), scale=(0.01, 0.01))
AXES = {"chain_axis": 0, "draw_axis": 1}


def paper_fit(rows, tau, sampling, fx=False, start="0 +"):
    knots = f"k=18, degree=2, order=2, domain=(0, 1), fx={fx}"
    formula = f"y ~ {start} x1 + x2 + s(u, by=z1, {knots}) + s(u, by=z2, {knots})"
    return sb.fit_quantile(formula, rows, tau, posterior="ald", prior=PRIOR, sampling=sampling, seed=1)


def quantities(fit):
    draws, settings = {name: values[0] for name, values in fit.draws().items()}, EXPECTED["settings"]
    found = {"beta1": draws["x1"], "beta2": draws["x2"], "sigma": draws["sigma"]}
    for j in (1, 2):
        curve = f"s(u, by=z{j})"
        for u, basis in zip(settings["u_grid"], settings["basis_at_u_grid"], strict=True):
            found[f"alpha{j}({u})"] = draws[curve] @ basis
        if f"delta2[{curve}]" in draws:
            found[f"log_delta2_{j}"] = np.log(draws[f"delta2[{curve}]"])
    return found


def moments(draws):
    """The mean and the SD, each with its Monte Carlo standard error."""
    errors = {kind: float(array_stats.mcse(draws, method=kind, **AXES)) for kind in ("mean", "sd")}
    return {"mean": draws.mean(), "sd": draws.std(), "mcse_mean": errors["mean"], "mcse_sd": errors["sd"]}


def assert_agree(ours, theirs, name):
    for kind in ("mean", "sd"):
        error = np.hypot(ours[f"mcse_{kind}"], theirs[f"mcse_{kind}"])
        assert error < 0.2 * theirs["sd"], f"too few draws to test {name}"
        assert abs(ours[kind] - theirs[kind]) < 4 * error, f"the {kind} of {name}"


def simulated(count, seed):
    rng = np.random.default_rng(seed)
    rows = pd.DataFrame(rng.normal(size=(count, 5)), columns=["x1", "x2", "z1", "z2", "e"]).assign(u=rng.random(count))
    curves = 2 * np.sin(2 * np.pi * rows.u) * rows.z1 + (1 - 2 * rows.u) ** 2 * rows.z2
    return rows.assign(y=rows.x1 + 2 * rows.x2 + curves + rows.e)


@pytest.mark.filterwarnings("ignore:The MCMC for")
@pytest.mark.parametrize(
    ("case", "algorithm", "draws"),
    [
        *((case, "auto", 10_000) for case in EXPECTED["fits"]),
        *((case, "gibbs", 3000) for case in EXPECTED["fits"]),
        ("pspline_tau0.1", "metropolis", 150_000),
    ],
)
def test_the_posterior_matches_the_reference(case, algorithm, draws):
    reference = EXPECTED["fits"][case]
    sampling = sb.Sampling(draws=draws, algorithm=algorithm)
    found = quantities(paper_fit(ROWS, reference["tau"], sampling, fx=reference["prior"] == "bspline"))
    assert set(found) == set(reference["gibbs"]["posterior"])
    for name, expected in reference["gibbs"]["posterior"].items():
        assert_agree(moments(found[name][:, :: 1 + draws // 20_000]), expected, name)


def test_the_tuned_sampler_agrees_with_plain_gibbs_where_most_rows_are_screened():
    rows = simulated(20_000, 2)
    tuned, plain = (
        quantities(paper_fit(rows, 0.25, sb.Sampling(draws=1500, algorithm=algorithm), start=""))
        for algorithm in ("auto", "gibbs")
    )
    for name in tuned:
        assert_agree(moments(tuned[name]), moments(plain[name]), name)


@pytest.mark.parametrize(
    ("formula", "posterior"),
    [("y ~ x2 + s(x1, k=6) + s(u, by=z1, k=8, order=1)", "ald"), ("y ~ x2 + te(u, x1, k=4)", "calibrated")],
)
def test_the_samplers_agree_under_the_default_priors(formula, posterior):
    tuned, plain = (
        sb.fit_quantile(formula, ROWS, 0.4, posterior=posterior, sampling=sampling, seed=3).draws()
        for sampling in (sb.Sampling(draws=5000), sb.Sampling(draws=5000, algorithm="gibbs"))
    )
    for name in ["x2", *(name for name in tuned if name.startswith("delta2"))]:
        assert_agree(moments(np.log(tuned[name][0])), moments(np.log(plain[name][0])), name)


@pytest.mark.parametrize("method", ["mcmc", "fast"])
@pytest.mark.parametrize("tau", [0.1, 0.5, 0.8])
def test_with_no_curves_the_estimates_are_linear_quantile_regression(tau, method):
    rows = simulated(2000, 4)
    design, identity = np.column_stack([np.ones(len(rows)), rows.x1, rows.x2]), sparse.eye(len(rows))
    costs = np.concatenate([np.zeros(3), np.repeat([tau, 1 - tau], len(rows))])
    bounds = [(None, None)] * 3 + [(0, None)] * (2 * len(rows))
    exact = linprog(costs, A_eq=sparse.hstack([design, identity, -identity]), b_eq=rows.y, bounds=bounds).x[:3]
    coef = sb.fit_quantile("y ~ x1 + x2", rows, tau, posterior="ald", method=method, seed=1).coef()
    # A posterior mean and a mode differ by a part of the SD that shrinks as the fourth root of the rows.
    assert (abs(coef.estimate - exact) < 0.5 * coef.sd).all()


def test_the_fast_method_is_close_to_mcmc():
    rows, formula = simulated(2000, 5), "y ~ x1 + x2 + s(u, by=z1) + s(u, by=z2)"
    fast, exact = (
        sb.fit_quantile(formula, rows, 0.3, posterior="ald", method=method, seed=1).predict(rows[:200])
        for method in ("fast", "mcmc")
    )
    assert (abs(fast.estimate - exact.estimate) / exact.sd).mean() < 0.1
    assert 0.9 < (fast.sd / exact.sd).mean() < 1.05


@pytest.mark.parametrize("count", [300, 60_000])
def test_one_seed_gives_the_same_draws_on_any_number_of_threads(count):
    rows = simulated(count, 6)
    one, three, other = (
        sb.fit_quantile("y ~ x1 + s(u, by=z1)", rows, [0.2, 0.7], sampling=sb.Sampling(threads=threads), seed=seed)
        for threads, seed in ((1, 7), (3, 7), (3, 8))
    )
    for name, draws in one.draws().items():
        np.testing.assert_array_equal(draws, three.draws()[name])
    assert one.draws()["x1"][0, 0, 0] != other.draws()["x1"][0, 0, 0]


@pytest.mark.filterwarnings("ignore:The MCMC for")
@pytest.mark.parametrize(("step", "least", "most"), [(None, 0.15, 0.35), (1e-5, 0.95, 1), (10.0, 0, 0.01)])
def test_the_papers_proposal_has_the_sd_asked_for_or_is_tuned(step, least, most):
    fit = paper_fit(ROWS, 0.5, sb.Sampling(chains=1, draws=2000, algorithm="metropolis", step=step))
    moves = np.diff(fit.draws()["s(u, by=z1)"][0, 0], axis=0)
    accepted = abs(moves).max(axis=1) > 1e-12
    assert least <= accepted.mean() <= most
    if step == 1e-5:
        assert moves[accepted].std() == pytest.approx(step, rel=0.03)


@pytest.mark.parametrize("residual", [0.0, -0.3, 4.0])
def test_the_mixing_variables_have_their_law_even_at_a_residual_of_zero(residual):
    draws = draw_inverses(np.full(5000, residual), np.full(5000, 3.0), 2.0, np.random.default_rng(1))
    shape = 3.0 / 2.0 / 2
    law = stats.invgauss(1 / abs(residual) / shape, scale=shape) if residual else stats.levy(scale=shape)
    assert stats.kstest(draws, law.cdf).pvalue > 0.001


@pytest.mark.parametrize(("chains", "length"), [(4, 300), (2, 1000), (1, 400)])
def test_ess_and_rhat_are_arvizs(chains, length):
    rng = np.random.default_rng(chains)
    draws = rng.standard_t(3, (chains, length, 5))
    for step in range(1, length):
        draws[:, step] += [-0.5, 0, 0.5, 0.9, 0.98] * draws[:, step - 1]
        draws[:, step] = np.where(rng.random((chains, 1)) < 0.2, draws[:, step - 1], draws[:, step])  # rejections
    ess, rhat = ess_and_rhat(draws)
    tail = array_stats.ess(draws, method="tail", prob=(0.05, 0.95), **AXES)
    np.testing.assert_allclose(ess, np.minimum(array_stats.ess(draws, method="bulk", **AXES), tail), rtol=0.01)
    if chains > 1:  # ArviZ has no R-hat for one chain
        np.testing.assert_allclose(rhat, array_stats.rhat(draws, **AXES), rtol=1e-6)
