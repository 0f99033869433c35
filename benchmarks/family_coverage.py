"""Each family's coverage, and its curves' error against mgcv's: `python benchmarks/family_coverage.py`.

`--sets` and `--peer-sets` say how many data sets we fit, and how many of them mgcv fits too. Names choose scenarios.
"""

import argparse
import io
import tempfile
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from common import heading, row, run_r
from scipy.special import expit

import semibayes as sb

SLOPES = np.array([0.5, -0.4])
GRID = np.linspace(0.025, 0.975, 20)
CURVES = {"u": lambda u: 0.8 * np.sin(2 * np.pi * u), "v": lambda v: 3 * (v - 0.3) ** 2}
FORMULA = "y ~ x + b + s(u) + s(v)"
#: Each scenario's family, its name in mgcv if mgcv is to fit it, and how its rows depart from the plain design.
SCENARIOS = {
    "binomial": ("binomial", "binomial()", ""),
    "poisson": ("poisson", "poisson()", ""),
    "negbin": ("negbin", "nb()", ""),
    "gamma": ("gamma", 'Gamma("log")', ""),
    "tweedie": ("tweedie", "tw()", ""),
    "binomial, trials": ("binomial", None, "trials"),
    "poisson, overdispersed": ("poisson", None, "overdispersed"),
    "binomial, weights": ("binomial", None, "weights"),
    "poisson, clusters": ("poisson", None, "clusters"),
    "binomial, groups": ("binomial", None, "groups"),
    "poisson, groups": ("poisson", None, "groups"),
    "gamma, groups": ("gamma", None, "groups"),
}


def responses(rng, family, predictor, trials=1):
    mean = np.exp(predictor)
    if family == "binomial":
        return rng.binomial(trials, expit(predictor))
    if family == "tweedie":  # power 1.5 and dispersion 2
        return rng.gamma(rng.poisson(np.sqrt(mean)), np.sqrt(mean))
    if family == "gamma":
        return rng.gamma(2, mean / 2)
    return rng.poisson(mean * rng.gamma(1.5, 1 / 1.5, len(mean)) if family == "negbin" else mean)


def data_set(scenario, seed, count=500):
    """`x` follows a curve's covariate. There are 50 clusters or 125 groups, and then `b` varies between them alone."""
    (family, _, twist), rng = SCENARIOS[scenario], np.random.default_rng([seed, list(SCENARIOS).index(scenario)])
    u, v = rng.random((2, count))
    rows = pd.DataFrame({"u": u, "v": v, "x": rng.normal(size=count) + u, "b": rng.integers(2, size=count)})
    predictor = np.full(count, -0.5)
    if twist in ("clusters", "groups"):
        rows["g"] = groups = np.arange(count) // (10 if twist == "clusters" else 4)
        rows["b"] = groups % 2
        predictor += rng.normal(0, 0.5 if twist == "clusters" else 1, count)[groups]
    predictor += rows[["x", "b"]].to_numpy() @ SLOPES + CURVES["u"](u) + CURVES["v"](v)
    rows["n"], rows["w"] = rng.integers(1, 12, count), rng.lognormal(0, 0.6, count)
    law = "negbin" if twist == "overdispersed" else family
    return rows.assign(y=responses(rng, law, predictor, rows["n"] if twist == "trials" else 1))


def truths(rows):
    return np.array([curve(GRID) - curve(rows[name]).mean() for name, curve in CURVES.items()])


def measure(scenario, seed):
    """Whether each slope is covered, the share of each curve that is, and each curve's mean squared error."""
    (family, _, twist), rows = SCENARIOS[scenario], data_set(scenario, seed)
    options = {"trials": {"trials": "n"}, "weights": {"weights": "w"}, "clusters": {"cluster": "g"}}.get(twist, {})
    with warnings.catch_warnings(action="ignore", category=sb.FitWarning):
        fit = sb.fit_mean(FORMULA + " + (1 | g)" * (twist == "groups"), rows, family=family, **options)
        curves = [fit.curve(f"s({name})", GRID) for name in CURVES]
    slopes, pairs = fit.coef().iloc[1:], list(zip(curves, truths(rows), strict=True))
    covered = [((curve.lower <= truth) & (truth <= curve.upper)).mean() for curve, truth in pairs]
    errors = [((curve.estimate - truth) ** 2).mean() for curve, truth in pairs]
    return [*((slopes.lower <= SLOPES) & (slopes.upper >= SLOPES)), *covered, *errors]


def peer_errors(scenario, sets):
    """(set, curve)"""
    script = f"""
        suppressMessages(library(mgcv))
        grid <- seq({GRID[0]}, {GRID[-1]}, length.out = {len(GRID)})
        for (d in split(all <- read.csv(commandArgs(TRUE)[1]), all$set)) {{
            fit <- gam({FORMULA}, data = d, family = {SCENARIOS[scenario][1]}, method = "REML")
            cat(predict(fit, data.frame(x = 0, b = 0, u = grid, v = grid), type = "terms")[, 3:4], "\\n")
        }}
    """
    data = [data_set(scenario, seed).assign(set=seed) for seed in range(sets)]
    with tempfile.TemporaryDirectory() as folder:
        pd.concat(data).to_csv(path := Path(folder) / "sets.csv")
        curves = np.loadtxt(io.StringIO(run_r(script, path))).reshape(sets, len(CURVES), -1)
    return ((curves - np.array([truths(rows) for rows in data])) ** 2).mean(axis=2)


def error_ratio(ours, theirs):
    """Of the root mean squared errors of both curves, with its Monte Carlo error."""
    ours, theirs = ours.sum(axis=1), theirs.sum(axis=1)
    ratio = np.sqrt(ours.mean() / theirs.mean())
    return f"{ratio:.3f} ± {ratio / 2 * np.std(ours / ours.mean() - theirs / theirs.mean()) / np.sqrt(len(ours)):.3f}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(SCENARIOS))
    parser.add_argument("--sets", type=int, default=500)
    parser.add_argument("--peer-sets", type=int, default=500)
    given = parser.parse_args()
    heading("Scenario", "Each slope", "Each curve", "Curves' error, over mgcv's")
    for scenario in given.names:
        found, ratio = np.array([measure(scenario, seed) for seed in range(given.sets)]), ""
        if SCENARIOS[scenario][1] and (shared := min(given.peer_sets, given.sets)):
            ratio = error_ratio(found[:shared, 4:], peer_errors(scenario, shared))
        shares = [f"{share:.3f}" for share in found[:, :4].mean(axis=0)]
        row(scenario, ", ".join(shares[:2]), ", ".join(shares[2:]), ratio)


if __name__ == "__main__":
    main()
