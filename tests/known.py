"""Rows with a known truth, and quick fits of either model, for the tests of checks, questions and forecasts."""

import numpy as np
import pandas as pd

import semibayes as sb

MODELS = ("mean", "quantile")
#: For each family, a column of data/cards.csv that suits it.
RESPONSES = {
    "binomial": "owner",
    "poisson": "reports",
    "negbin": "reports",
    "gamma": "income",
    "tweedie": "expenditure",
}


def wave(u):
    return np.sin(2 * np.pi * u)


def simulated(count, seed=0):
    """`e` is standard normal noise, and `effect` a standard normal for each of 40 units."""
    rng = np.random.default_rng(seed)
    rows = pd.DataFrame(
        {name: rng.random(count) for name in "uv"}
        | {name: rng.normal(size=count) for name in "xe"}
        | {"z": rng.normal(2, 1, count), "g": rng.choice(["a", "b", "c"], count), "unit": rng.permutation(count) % 40}
    )
    return rows.assign(effect=rng.normal(size=40)[rows.unit], y=rows.x + wave(rows.u) + rows.e)


def quick_fit(model, formula, rows, taus=(0.1, 0.5, 0.9), **options):
    if model == "mean":
        return sb.fit_mean(formula, rows, **options)
    return sb.fit_quantile(formula, rows, taus, method="fast", **options)
