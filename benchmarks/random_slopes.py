"""Random slopes in each model: coverage over simulated growth studies, and the curve's error against mgcv's."""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from common import heading, row, run_r
from scipy.special import ndtri

import semibayes as sb

FORMULA = "y ~ x + t + treated + s(u) + (1 + t | g)"
SLOPES = {"x": 1.0, "t": 0.5, "treated": -0.5}
COVARIANCE = [[1.0, 0.1], [0.1, 0.04]]
POINTS = (np.arange(20) + 0.5) / 20
TAUS = (0.1, 0.5, 0.9)
R_CURVES = """
    suppressMessages(library(mgcv))
    all <- transform(read.csv(commandArgs(TRUE)[1]), g = factor(g))
    for (d in split(all, all$set)) {
      fit <- gam(y ~ x + t + treated + s(u) + s(g, bs = "re") + s(g, t, bs = "re"), data = d, method = "REML")
      cat(predict(fit, transform(d[rep(1, 20), ], u = (1:20 - 0.5) / 20), type = "terms")[, "s(u)"], "\\n")
    }
"""


def wave(u):
    return np.sin(2 * np.pi * u)


def simulate(rng, groups=60, visits=6):
    """Each group has an intercept and a slope in time, which are correlated by a half."""
    g, rows = np.repeat(np.arange(groups), visits), groups * visits
    data = pd.DataFrame({"g": g, "t": rng.uniform(0, 10, rows), "treated": g % 2})
    data = data.assign(x=rng.normal(size=rows), u=rng.random(rows))
    effects = rng.multivariate_normal([0, 0], COVARIANCE, groups)[g]
    mean = data[list(SLOPES)] @ pd.Series(SLOPES) + wave(data.u)
    return data.assign(y=mean + effects[:, 0] + effects[:, 1] * data.t + rng.normal(0, 0.7, rows))


def curve_truth(data):
    return wave(POINTS) - wave(data.u).mean()


def scores(fit, data, tau):
    """Whether each slope is covered, the share of the curve that is, and its squared error."""
    coef, curve, truth = fit.coef(tau=tau).set_index("term"), fit.curve("s(u)", at=POINTS, tau=tau), curve_truth(data)
    held = {name: coef.lower[name] < slope < coef.upper[name] for name, slope in SLOPES.items()}
    inside = (curve.lower < truth) & (truth < curve.upper)
    return held | {"curve": inside.mean(), "squared error": np.mean((curve.estimate - truth) ** 2)}


def population_quantile(data, tau):
    """Of a new group's row."""
    times = np.column_stack([np.ones(len(data)), data.t])
    sds = np.sqrt(((times @ COVARIANCE) * times).sum(axis=1) + 0.7**2)
    return data[list(SLOPES)] @ pd.Series(SLOPES) + wave(data.u) + ndtri(tau) * sds


def study(sets, seed):
    """A row of `scores` for each data set and model, and the data sets."""
    found, every = {}, [simulate(np.random.default_rng([seed, index])) for index in range(sets)]
    for index, data in enumerate(every):
        found["mean", index] = scores(sb.fit_mean(FORMULA, data), data, None)
        fit = sb.fit_quantile(FORMULA, data)
        found |= {(f"τ = {tau}", index): scores(fit, data, tau) for tau in TAUS}
    return pd.DataFrame(found).T.astype(float), every


def peer_error(every):
    with tempfile.TemporaryDirectory() as folder:
        pd.concat(data.assign(set=index) for index, data in enumerate(every)).to_csv(path := Path(folder) / "sets.csv")
        curves = np.reshape(np.array(run_r(R_CURVES, path).split(), float), (len(every), -1))
    return np.mean((curves - [curve_truth(data) for data in every]) ** 2)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sets", type=int, default=500)
    table, every = study(parser.parse_args().sets, seed=17)
    peer = peer_error(every)
    heading("Model", *SLOPES, "Curve", "Its RMSE over mgcv's")
    for model, means in table.groupby(level=0).mean().iterrows():
        row(model, *(f"{share:.3f}" for share in means.iloc[:-1]), f"{np.sqrt(means['squared error'] / peer):.2f}")


if __name__ == "__main__":
    main()
