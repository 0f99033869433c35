"""Least effective draws a second on the paper's model, against PyMC with nutpie, on one core each.

The figure is the least of ArviZ's bulk and tail ESS over beta, gamma, sigma and delta^2, divided by the time with
warm-up and without compilation. Ours is the whole call to `fit_quantile`; the peer's is its sampling alone.
"""

import time
import warnings

import numpy as np
from arviz_stats.base import array_stats
from common import heading, paper_data, row
from scipy.interpolate import BSpline

import semibayes as sb

KNOTS = "k=18, degree=2, order=2, domain=(0, 1)"
FORMULA = f"y ~ x1 + x2 + s(u, by=z1, {KNOTS}) + s(u, by=z2, {KNOTS})"
PRIOR = sb.Prior(sd=10, smoothing=(1, 0.005), scale=(0.01, 0.01))
CHAINS = 2
DRAWS = {200: 4000, 2_000: 2000, 20_000: 1000}
#: Whether the random walk is centred, and nutpie's adaptation. The largest size tries the two best at the one before.
VARIANTS = [(centred, adaptation) for centred in (True, False) for adaptation in ("diag", "low_rank")]


def least_ess(arrays):
    """Each array has the axes (chain, draw, ...)."""
    draws = np.concatenate([values.reshape(*values.shape[:2], -1) for values in arrays], axis=2)
    options = {"chain_axis": 0, "draw_axis": 1}
    bulk = array_stats.ess(draws, method="bulk", **options)
    return float(min(bulk.min(), array_stats.ess(draws, method="tail", prob=(0.05, 0.95), **options).min()))


def ours(data, tau, seed):
    sampling = sb.Sampling(chains=CHAINS, draws=DRAWS[len(data)], threads=1)
    start = time.perf_counter()
    fit = sb.fit_quantile(FORMULA, data, tau, posterior="ald", prior=PRIOR, sampling=sampling, seed=seed)
    seconds = time.perf_counter() - start
    return least_ess([values[0] for values in fit.draws().values()]) / seconds


def compiled_peer(data, tau, centred):
    import nutpie
    import pymc as pm

    basis = BSpline.design_matrix(data.u, np.arange(-2, 19) / 16, 2).toarray()
    design = np.column_stack(
        [np.ones(len(data)), data.x1, data.x2, *(basis * data[[z]].to_numpy() for z in ("z1", "z2"))]
    )
    differences = np.diff(np.eye(18), 2, axis=0)
    line = np.linalg.qr(np.vander(np.arange(18.0), 2))[0]
    with pm.Model() as model:
        parts = [pm.Flat("intercept", shape=1), pm.Normal("beta", 0, 10, shape=2)]
        for j in range(2):
            delta = pm.math.sqrt(pm.InverseGamma(f"delta2_{j}", 1, 0.005))
            steps = (
                pm.Normal(f"steps_{j}", 0, delta, shape=16) if centred else delta * pm.Normal(f"steps_{j}", shape=16)
            )
            gamma = line @ pm.Flat(f"line_{j}", shape=2) + np.linalg.pinv(differences) @ steps
            parts.append(pm.Deterministic(f"gamma_{j}", gamma))
        sigma = pm.InverseGamma("sigma", 0.01, 0.01, initval=1.0)
        residuals = data.y.to_numpy() - design @ pm.math.concatenate(parts)
        loss = pm.math.sum(pm.math.abs(residuals) / 2 + (tau - 0.5) * residuals)
        pm.Potential("ald", -len(data) * pm.math.log(sigma) - loss / sigma)
    return nutpie.compile_pymc_model(model)


def peer(compiled, draws, adaptation, seed):
    import nutpie

    start = time.perf_counter()
    trace = nutpie.sample(
        compiled, draws=draws, chains=CHAINS, cores=1, seed=seed, progress_bar=False, adaptation=adaptation
    )
    seconds = time.perf_counter() - start
    names = ("intercept", "beta", "gamma_0", "gamma_1", "delta2_0", "delta2_1", "sigma")
    return least_ess([trace.posterior[name].to_numpy() for name in names]) / seconds


def main():
    warnings.simplefilter("ignore")
    ours(paper_data(200), 0.5, 0)
    heading("Rows", "τ", "semibayes", "PyMC + nutpie", "Its best setting", "Ratio")
    for tau in (0.5, 0.1):
        variants = VARIANTS
        for rows, draws in DRAWS.items():
            data = paper_data(rows)
            models = {centred: compiled_peer(data, tau, centred) for centred in {centred for centred, _ in variants}}
            seeds = range(3 if rows == 200 else 1)  # its ESS varies most at the smallest size, so it gets three tries
            rates = {v: max(peer(models[v[0]], draws, v[1], seed) for seed in seeds) for v in variants}
            ranked = sorted(rates, key=rates.get, reverse=True)
            best, mine = rates[ranked[0]], np.median([ours(data, tau, seed) for seed in range(5)])
            setting = f"{'centred' if ranked[0][0] else 'non-centred'}, {ranked[0][1]}"
            row(f"{rows:,}", tau, f"{mine:,.0f}", f"{best:,.0f}", setting, f"{mine / best:.0f}x")
            variants = ranked[:2] if rows == 2_000 else VARIANTS


if __name__ == "__main__":
    main()
