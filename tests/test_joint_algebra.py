"""The shortcuts of the joint posterior, each against the long way round."""

import numpy as np
import pytest
from known import simulated, wave
from scipy import stats
from test_numerics import random_rows

import semibayes as sb
from semibayes.inference import integration
from semibayes.inference.rearrangement import in_order
from semibayes.linalg.covariance import Covariance
from semibayes.linalg.kronecker import Kronecker
from semibayes.linalg.matrix import DesignMatrix
from semibayes.linalg.roots import normal_draws
from semibayes.models.quantile.joint import densities, likelihood
from semibayes.models.quantile.joint.indicators import Blur, Indicators
from semibayes.models.quantile.problem import Problem
from semibayes.models.quantile.ties import Ties

TAUS = (0.02, 0.1, 0.35, 0.5, 0.9, 0.98)


def kronecker(rng, faint):
    """Some cells of a 9 by 7 table, and the same matrix in dense form."""
    terms = tuple((np.cov(rng.normal(size=(9, 20))), rng.normal(size=(count, 7))) for count in (1, 5))
    cells = rng.permutation(63)[:50]
    dense = sum(np.kron(a, b.T @ b) for a, b in terms)[np.ix_(cells, cells)]
    return Kronecker(terms, cells // 7, cells % 7, (faint, faint)), dense


@pytest.mark.parametrize("faint", [0.0, 0.1, 1e9])
def test_a_kronecker_curvature_is_solved_whatever_is_left_out_of_its_factor(faint):
    rng = np.random.default_rng(0)
    (curvature, dense), vector = kronecker(rng, faint), rng.normal(size=50)
    prior = dense.diagonal() * np.logspace(-1, 3, 50)
    np.testing.assert_allclose(curvature.times(vector), dense @ vector)
    np.testing.assert_allclose(curvature.block(np.arange(5), np.arange(3, 50)), dense[:5, 3:])
    precision, whole = curvature.factorised(prior), dense + np.diag(prior)
    assert len(precision.faint) == {0.0: 0, 0.1: 25, 1e9: 49}[faint]
    exact = np.linalg.solve(whole, vector)
    error = precision.solve(vector) - exact
    assert error @ whole @ error < 1e-4 * exact @ vector
    if faint < 1:
        np.testing.assert_allclose(precision.variances, np.linalg.inv(whole).diagonal(), rtol=faint / 2 + 1e-9)


def test_a_covariance_in_two_parts_is_the_whole_matrix():
    rng = np.random.default_rng(1)
    parts, rows = Covariance(np.cov(rng.normal(size=(4, 9))), rng.random(3)), rng.normal(size=(2, 7))
    whole = np.diag(np.append(np.zeros(4), parts.variances))
    whole[:4, :4] = parts.dense
    np.testing.assert_allclose(parts.of(rows), rows @ whole @ rows.T)
    draws = normal_draws(np.zeros(7), parts.dense, 200, variances=parts.variances)
    np.testing.assert_allclose(draws.T @ draws / 200, whole, atol=1e-12)


@pytest.mark.parametrize("count", [3, 13, 16, 33])
@pytest.mark.parametrize("sd", [1e-3, 0.3, 30])
def test_the_indicators_are_those_of_a_blurred_heap_also_where_quantiles_cross(count, sd):
    rng = np.random.default_rng(count)
    (rows, dense), levels = random_rows(300, rng), np.arange(1, count + 1) / (count + 1)
    raw, response, weights = rng.normal(size=(11, count)), 4 * rng.normal(size=300), rng.random(300)
    halves, combination = np.where(rng.random(300) < 0.5, 0, rng.random(300) + 0.5), rng.normal(size=count)
    blur = Blur(sd**2 * rng.random(300), rng.random(count) + 0.1, np.full(300, sd**2 / 10))
    design = DesignMatrix(rows, np.eye(11), np.empty((0, 11)), dense.T @ dense, np.zeros(11, int), 0, False)
    problem = Problem(design, response, None, Ties(halves, np.zeros(300, np.int8)), weights)
    at = Indicators(problem, response, levels, blur, raw, np.empty(0))
    sds, above = np.sqrt(np.outer(blur.shared, blur.factors) + blur.own[:, None]), dense @ raw - response[:, None]
    ends = [(above + side * np.maximum(halves[:, None], 1e-4 * sds)) / sds for side in (-1, 1)]
    low, high = (end * stats.norm.cdf(end) + stats.norm.pdf(end) for end in ends)
    below = (high - low) / (ends[1] - ends[0])
    np.testing.assert_allclose(at.below(slice(None)), below, atol=1e-4)
    sums, combined = at.sums(combination)
    np.testing.assert_allclose(sums, (below.T * problem.mass) @ dense, atol=1e-2)
    np.testing.assert_allclose(combined, below @ combination, atol=1e-3)


def answers(rows):
    table = sb.fit_quantile("y ~ x + g + s(v) + s(u) + s(u, by=z)", rows, TAUS).predict(rows[:200])
    return table.estimate.to_numpy(), (table.upper - table.lower).to_numpy() / 3.92


RESPONSES = {
    "parallel": lambda rows: rows.y,
    "spread": lambda rows: rows.x + np.exp(wave(rows.u) / 2) * rows.e,
    "one tail": lambda rows: rows.y + 2 * rows.v * np.maximum(rows.e, 0) ** 2,
}
LONG_WAYS = {"faint coordinates": (likelihood, "_FAINT", (0.0, 0.0)), "anchors": (densities, "_STRAIGHT", 1e-6)}


@pytest.mark.parametrize("shortcut", LONG_WAYS)
@pytest.mark.parametrize("response", RESPONSES)
def test_a_shortcut_moves_the_answers_by_a_small_part_of_their_sd(shortcut, response, monkeypatch):
    rows = simulated(6000).assign(y=RESPONSES[response])
    quick, quick_sds = answers(rows)
    monkeypatch.setattr(*LONG_WAYS[shortcut])
    exact, sds = answers(rows)
    assert 0 < np.sqrt(np.mean(((quick - exact) / sds) ** 2)) < 0.05
    assert np.sqrt(np.mean((quick_sds / sds - 1) ** 2)) < 0.02


@pytest.mark.filterwarnings("ignore:The quantiles' equations")
@pytest.mark.parametrize("damped", [True, False])
def test_the_deltas_of_a_surface_settle_only_because_they_are_damped(damped, monkeypatch):
    if not damped:
        monkeypatch.setattr(integration, "_SWING", 1e9)
    solve, found = likelihood.JointLikelihood.settled, []
    monkeypatch.setattr(likelihood.JointLikelihood, "settled", lambda *given: found.append(solve(*given)) or found[-1])
    for seed in range(4):
        rows = simulated(3000, seed)
        sb.fit_quantile("y ~ te(u, v)", rows.assign(y=rows.e + 2 * wave(rows.u) * rows.z))
    assert sum(found) == (4 if damped else 0)


def test_crossed_quantiles_become_those_of_their_own_law():
    rng, levels = np.random.default_rng(2), np.array([0.001, 0.01, 0.1, 0.3, 0.5, 0.75, 0.9, 0.999])
    quantiles = stats.norm.ppf(levels) + rng.normal(size=(60, 8)) * np.logspace(-2, 1, 60)[:, None]
    quantiles[::3] = quantiles[::3].round()  # with ties
    uniform = (np.arange(100_000) + 0.5) / 100_000
    exact = [np.quantile(np.interp(uniform, levels, row), levels, method="inverted_cdf") for row in quantiles]
    found = in_order(quantiles, levels)
    assert (np.diff(found) >= 0).all()
    np.testing.assert_allclose(found, exact, atol=0.02, rtol=0.01)
    stray = in_order(np.append(levels[:-1], -1e6)[None], levels)[0]
    assert stray[4] == pytest.approx(0.5 - 0.1, abs=1e-5)  # a sort would give 0.3
