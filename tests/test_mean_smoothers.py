"""The running sums, the backfitting and the coarse model, against the n by n matrices that they avoid."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.interpolate import BSpline

import semibayes as sb
from semibayes.models.mean.local.windows import Windows


def local_linear(targets, half_widths, points, weights):
    rows = []
    for target, half_width in zip(targets, np.broadcast_to(half_widths, len(targets)), strict=True):
        d = (points - target) / half_width
        kernel, design = weights * np.maximum(1 - d**2, 0), np.column_stack([np.ones(len(d)), d])
        rows.append(np.linalg.solve(design.T * kernel @ design, design.T * kernel)[0])
    return np.array(rows)


def backfitted(smoothers):
    """Each term's matrix, from the stacked equations."""
    count = len(smoothers[0])
    stacked = np.block([[np.eye(count) if own is other else own for other in smoothers] for own in smoothers])
    return np.split(np.linalg.solve(stacked, np.vstack(smoothers)), len(smoothers))


def profile(smoother, x, weights):
    """The matrices that take y to beta and to the residuals."""
    rest = np.eye(len(x)) - smoother
    leftover = rest @ x
    influence = np.linalg.solve(leftover.T * weights @ leftover, leftover.T * weights @ rest)
    return influence, rest - leftover @ influence


def simulate(rows, spread=1.0, seed=0):
    rng = np.random.default_rng(seed)
    z1 = rng.random(rows)
    data = pd.DataFrame({"z1": z1, "z2": (1 - spread) * z1 + spread * rng.random(rows), "w": rng.random(rows) + 0.2})
    data["x1"], data["x2"] = z1**2 + rng.normal(size=rows), rng.normal(2, 1, rows)
    return data.assign(y=data.x1 - data.x2 + np.sin(5 * z1) + data.z2**2 + (0.3 + z1 / 2) * rng.normal(size=rows))


@pytest.mark.parametrize("shape", ["even", "far from zero", "skewed", "tied"])
def test_running_sums_and_their_transpose(shape):
    rng = np.random.default_rng(1)
    even = rng.random(600)
    points = {"even": even, "far from zero": even + 1e7, "skewed": np.exp(12 * even), "tied": np.round(even, 2)}[shape]
    points, weights, columns = np.sort(points), rng.random(600) + 0.1, rng.normal(size=(3, 600))
    half_widths = 0.4 * points if shape == "skewed" else np.full(600, 0.025)
    windows, matrix = (
        Windows.around(points, half_widths, points, weights),
        local_linear(points, half_widths, points, weights),
    )
    assert_allclose(windows.smooth(columns), columns @ matrix.T, atol=1e-9)
    assert_allclose(windows.spread(columns) * weights, columns @ matrix, atol=1e-9)


@pytest.mark.parametrize(
    ("rows", "spread", "weighted"), [(150, 1, True), (500, 1, False), (500, 1, True), (500, 0.2, False)]
)
def test_local_fit_equals_the_dense_one(rows, spread, weighted):
    data = simulate(rows, spread)
    weights = (data.w / data.w.mean()).to_numpy() if weighted else np.ones(rows)
    formula = "y ~ x1 + x2 + local(z1, bandwidth=0.12) + local(z2, bandwidth=0.2)"
    fit = sb.fit_mean(formula, data, weights="w" if weighted else None)
    mean = np.tile(weights / rows, (rows, 1))
    z1, z2, x, y = data.z1.to_numpy(), data.z2.to_numpy(), data[["x1", "x2"]].to_numpy(), data.y.to_numpy()
    smoothers = [local_linear(z, h, z, weights) for z, h in ((z1, 0.12), (z2, 0.2))]
    parts = backfitted([mean, *(smoother - mean @ smoother for smoother in smoothers)])
    influence, to_residuals = profile(sum(parts), x, weights)
    kept = (to_residuals**2).sum(axis=1)
    assert_allclose(fit.coef().estimate[1:], influence @ y, rtol=1e-8)
    assert_allclose(fit.covariance("constant").iloc[1:, 1:] / fit.sigma**2, influence @ influence.T, rtol=1e-7)
    assert fit.state.noise.residual_df == pytest.approx(weights @ kept, abs=1e-8 if rows < 400 else 1)
    variances = (to_residuals @ y) ** 2 / kept
    assert_allclose(np.diag(fit.covariance())[1:], influence**2 @ variances, rtol=0.01)
    assert_allclose(fit.predict(data).estimate, y - to_residuals @ y, atol=2e-3)

    # Between the observed values too, and with an sd that is the curve's own plus an allowance for bias.
    grid, to_partial = (
        np.linspace(0.02, 0.98, 49),
        (np.eye(rows) - parts[0] - parts[2]) @ (np.eye(rows) - x @ influence),
    )
    to_curve = (local_linear(grid, 0.12, z1, weights) - mean[0] @ smoothers[0]) @ to_partial
    curve = fit.curve("local(z1)", at=grid)
    assert_allclose(curve.estimate, to_curve @ y, atol=2e-3)
    ratio = curve.sd / np.sqrt(to_curve**2 @ variances)
    assert ratio.min() > 0.9 and 1 < ratio.median() < (1.25 if spread == 1 else 2)


@pytest.mark.parametrize("with_local", [False, True])
def test_a_varying_coefficient_is_profiled_with_the_intercept(with_local):
    data = simulate(160)
    formula = "y ~ x1 + s(z1, by=x2, k=6, domain=(0, 1), fx=True)" + " + local(z2, bandwidth=0.3)" * with_local
    fit, ones, z2 = sb.fit_mean(formula, data), np.ones(160), data.z2.to_numpy()
    splines = BSpline.design_matrix(data.z1, np.arange(-3, 7) / 3, 3).toarray()
    columns = np.column_stack([ones, splines * data[["x2"]].to_numpy()])
    local = local_linear(z2, 0.3, z2, ones)
    smoothers = [columns @ np.linalg.pinv(columns), local - local.mean(axis=0)][: 1 + with_local]
    influence, to_residuals = profile(sum(backfitted(smoothers)), data[["x1"]].to_numpy(), ones)
    variance = ((to_residuals @ data.y) ** 2).sum() / (to_residuals**2).sum()
    assert_allclose(fit.coef().estimate[1:], influence @ data.y, rtol=1e-8)
    assert_allclose(fit.covariance("constant").iloc[1:, 1:], variance * influence @ influence.T, rtol=1e-7)


def test_the_chosen_bandwidth_is_near_the_asymptotically_best():
    rng, rows = np.random.default_rng(2), 20_000
    z = rng.random(rows)
    fit = sb.fit_mean("y ~ local(z)", {"z": z, "y": np.sin(2 * np.pi * z) + rng.normal(size=rows)})
    best = (15 / (rows * (2 * np.pi) ** 4 / 2)) ** 0.2  # Fan & Gijbels (1996), for Epanechnikov's kernel
    assert fit.bandwidths["local(z)"] == pytest.approx(best, rel=0.15)


def test_a_far_point_does_not_flatten_a_local_curve():
    data = simulate(500)
    near = sb.fit_mean("y ~ x1 + x2 + local(z1)", data).predict(data[1:]).estimate
    data.loc[0, "z1"] = 1e4
    assert abs(sb.fit_mean("y ~ x1 + x2 + local(z1)", data).predict(data[1:]).estimate - near).mean() < 0.02


def waves(count, rows):
    rng = np.random.default_rng(3)
    z = rng.random(rows)
    truth = np.sin(2 * np.pi * count * z)
    return pd.DataFrame({"z": z, "other": rng.random(rows), "truth": truth, "y": truth + rng.normal(0, 0.3, rows)})


@pytest.mark.parametrize(("count", "rows"), [(8, 500), (15, 2000)])
def test_the_chosen_bandwidth_follows_many_waves(count, rows):
    data = waves(count, rows)
    fit = sb.fit_mean("y ~ local(z) + local(other)", data)
    best = (15 * 0.3**2 / (rows * (2 * np.pi * count) ** 4 / 2)) ** 0.2
    assert fit.bandwidths["local(z)"] == pytest.approx(best, rel=0.15)
    assert fit.bandwidths["local(other)"] > 0.1
    # At the best bandwidth, the squared bias is a quarter of the variance. Some 50 windows settle the error to 10%.
    least = np.sqrt(1.25 * 0.6 * 0.3**2 / (rows * best))
    assert np.sqrt(np.mean((fit.predict(data).estimate - data.truth) ** 2)) == pytest.approx(least, rel=0.3)


def test_a_chosen_bandwidth_is_never_refused_as_too_small():
    rng = np.random.default_rng(0)
    z = rng.normal(size=50_000)
    fit = sb.fit_mean("y ~ local(z)", {"z": z, "y": np.sin(12 * z) + rng.normal(0, 0.1, len(z))})
    at = np.linspace(-2, 2, 50)
    assert_allclose(fit.predict({"z": at}).estimate, np.sin(12 * at), atol=0.06)


def test_a_given_bandwidth_keeps_the_first_pilot(monkeypatch):
    data, formula = waves(15, 600), "y ~ local(z, bandwidth=0.05)"
    found = sb.fit_mean(formula, data).predict(data)
    monkeypatch.setattr("semibayes.models.mean.local.pilot._MOST_FUNCTIONS", 0)
    assert_allclose(found, sb.fit_mean(formula, data).predict(data))
