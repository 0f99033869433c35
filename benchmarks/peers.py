"""Time against mgcv-rust, mgcv::bam and lme4::lmer; and that of the questions on a million rows, against `predict`."""

import tempfile
import tracemalloc
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import random_slopes
from common import duration, heading, median_seconds, r_seconds, row
from threadpoolctl import threadpool_limits

import semibayes as sb

CURVES = "s(z1) + s(z2) + s(z3)"
#: Each family's name in mgcv-rust and in bam, and a response with that linear predictor.
FAMILIES = {
    "gaussian": ("gaussian", None, lambda rng, eta: rng.normal(eta)),
    "binomial": ("binomial", "binomial", lambda rng, eta: 1.0 * (rng.logistic(size=len(eta)) < eta)),
    "poisson": ("poisson", "poisson", lambda rng, eta: 1.0 * rng.poisson(np.exp(eta))),
    "negbin": ("nb", "nb()", lambda rng, eta: 1.0 * rng.poisson(rng.gamma(2, np.exp(eta) / 2))),
    "gamma": ("gamma", None, lambda rng, eta: rng.gamma(2, np.exp(eta) / 2)),
    "tweedie": ("tweedie", None, lambda rng, eta: rng.gamma(rng.poisson(np.exp(eta / 2)), np.exp(eta / 2))),
}


def simulate(rows, family):
    rng = np.random.default_rng(19)
    data = pd.DataFrame(rng.random((rows, 3)), columns=["z1", "z2", "z3"])
    eta = np.sin(2 * np.pi * data.z1) + 4 * (data.z2 - 0.5) ** 2 - data.z3 / 2
    return data.assign(y=FAMILIES[family][2](rng, eta.to_numpy()))


def warm_seconds(work, repeats=3):
    work()
    return median_seconds(lambda _: work(), repeats)


def against(ours, theirs):
    return f"{duration(theirs)} ({theirs / ours:.1f}x)"


def family_row(family, rows, path):
    from mgcv_rust import Gam

    data, (rust, in_r, _) = simulate(rows, family), FAMILIES[family]
    ours, cells = warm_seconds(lambda: sb.fit_mean(f"y ~ {CURVES}", data, family=family)), ["", ""]
    if rows <= 20_000:
        model = {"family": rust, "k_default": 20, "link": "log" if family == "gamma" else None}
        cells[0] = against(ours, warm_seconds(lambda: Gam(**model).fit(data.drop(columns="y"), data.y), 1))
    if in_r:
        data.to_csv(path, index=False)
        cells[1] = against(ours, r_seconds("mgcv", f"bam(y ~ {CURVES}, {in_r}, d, discrete = TRUE)", path, 1))
    row(family, f"{rows:,}", duration(ours), *cells)


def median_row(rows):
    from mgcv_rust import fit_quantile

    data, one = simulate(rows, "gaussian"), sb.Sampling(threads=1)
    ours = warm_seconds(lambda: sb.fit_quantile(f"y ~ {CURVES}", data, method="fast", sampling=one))
    theirs = warm_seconds(lambda: fit_quantile(data.to_numpy()[:, :3].copy(), data.y.to_numpy(), 0.5, [20] * 3))
    row("a median", f"{rows:,}", duration(ours), against(ours, theirs), "")


def slopes_row(groups, path):
    data = random_slopes.simulate(np.random.default_rng(19), groups)
    data.to_csv(path, index=False)
    formula = "y ~ x + t + treated + (1 + t | g)"
    ours = warm_seconds(lambda: sb.fit_mean(formula, data), 1)
    row(f"{groups:,}", duration(ours), against(ours, r_seconds("lme4", f"lmer({formula}, d)", path, 1)))


def questions_row(name, fit, data):
    plain, cells = warm_seconds(lambda: fit.predict(data), 1), []
    for question in (lambda: fit.effects("z1", data), lambda: fit.exceedance(data, 1.0), lambda: fit.score(data)):
        tracemalloc.start()
        question()
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        cells.append(f"{median_seconds(lambda _, work=question: work(), 1) / plain:.1f}x, {peak / 1e6:.0f} MB")
    row(name, duration(plain), *cells)


def main():
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as folder, threadpool_limits(1):
        path = Path(folder) / "data.csv"
        heading("Model", "Rows", "semibayes", "mgcv-rust", "bam")
        for family, (_, in_r, _) in FAMILIES.items():
            for rows in (2_000, 20_000, 200_000)[: 3 if in_r else 2]:
                family_row(family, rows, path)
        for rows in (2_000, 20_000):
            median_row(rows)
        heading("Groups of 6, with random slopes", "semibayes", "lmer")
        for groups in (1_000, 10_000, 100_000):
            slopes_row(groups, path)
        heading("A million rows", "`predict`", "`effects`", "`exceedance`", "`score`")
        some, many = simulate(5_000, "gaussian"), simulate(1_000_000, "gaussian")
        questions_row("mean", sb.fit_mean(f"y ~ {CURVES}", some), many)
        questions_row("three quantiles", sb.fit_quantile(f"y ~ {CURVES}", some, [0.1, 0.5, 0.9]), many)


if __name__ == "__main__":
    main()
