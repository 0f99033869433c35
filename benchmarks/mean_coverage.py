"""How often the mean model's 95% intervals hold the truth. Arguments: [--sets N] [SCENARIO ...]."""

import argparse
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

import semibayes as sb

SLOPES = {"x1": 1.0, "x2": 2.0}
POINTS = np.linspace(0.025, 0.975, 20)
GROUPS = 40


def wave(z):
    return np.sin(2 * np.pi * z)


def bowl(z):
    return 4 * (z - 0.5) ** 2


def ramp(z):
    return 2 / (1 + np.exp(-20 * (z - 0.5)))


def covariates(rng, rows):
    """z1 and z2 are correlated, x1 follows a curve of z1, x2 is correlated with x1, and two columns vary by group."""
    z1 = rng.random(rows)
    z2 = np.where(rng.random(rows) < 0.4, (z1 + 0.2 * rng.random(rows)) % 1, rng.random(rows))
    x1 = wave(z1) / 2 + rng.normal(size=rows)
    g = rng.permutation(rows) % GROUPS
    return pd.DataFrame(
        {"x1": x1, "x2": x1 / 2 + rng.normal(size=rows), "z1": z1, "z2": z2, "z": rng.normal(2, 1, rows), "g": g}
        | {"level": rng.normal(size=GROUPS)[g], "site": rng.random(GROUPS)[g], "w": np.exp(0.7 * rng.normal(size=rows))}
    )


def equal(rng, data):
    return rng.normal(size=len(data))


def unequal(rng, data):
    return (0.3 + 0.6 * np.abs(data.x1)) * (0.5 + data.z1) * rng.normal(size=len(data))


def grouped(rng, data):
    return (rng.normal(size=GROUPS)[data.g] + rng.normal(size=len(data))) / np.sqrt(2)


@dataclass(frozen=True)
class Scenario:
    """`curves` gives, by term name, the true curve and its covariates; a term's `by` multiplies it."""

    terms: str
    curves: dict[str, tuple[Callable, ...]]
    errors: Callable = equal
    rows: int = 200
    slopes: dict[str, float] = field(default_factory=lambda: SLOPES)
    options: dict[str, str] = field(default_factory=dict)


def additive(kind, extra="", **settings):
    curves = {f"{kind}(z1)": (wave, "z1"), f"{kind}(z2)": (bowl, "z2")}
    return Scenario(" + ".join(curves) + extra, curves, **settings)


def varying(kind):
    curves = {f"{kind}(z2)": (bowl, "z2"), "s(z1, by=z)": (lambda u: 1 + wave(u), "z1")}
    return Scenario(" + ".join(curves), curves)


BY_GROUP = {"errors": grouped, "rows": 400, "slopes": SLOPES | {"level": 0.5}}
SCENARIOS = {
    "s, equal variances": additive("s"),
    "s, unequal variances": additive("s", errors=unequal),
    "s, varying coefficient": varying("s"),
    "local, equal variances": additive("local"),
    "local, unequal variances": additive("local", errors=unequal),
    "local, varying coefficient": varying("local"),
    "s, weights": additive("s", options={"weights": "w"}),
    "s, clusters": additive("s", options={"cluster": "g"}, **BY_GROUP),
    "local, clusters": additive("local", options={"cluster": "g"}, **BY_GROUP),
    "s, curve between clusters": Scenario("s(site)", {"s(site)": (wave, "site")}, options={"cluster": "g"}, **BY_GROUP),
    "s, random intercept": additive("s", " + (1 | g)", **BY_GROUP),
    "local, random intercept": additive("local", " + (1 | g)", **BY_GROUP),
    "cyclic": Scenario('s(z1, bs="cc", domain=(0, 1))', {"s(z1)": (wave, "z1")}),
    "surface": Scenario("te(z1, z2)", {"te(z1, z2)": (lambda a, b: 2 * b * wave(a), "z1", "z2")}, rows=400),
    "monotone": Scenario('s(z1, monotone="increasing")', {"s(z1)": (ramp, "z1")}),
}


def one_data_set(scenario, rng):
    """Whether each slope's interval holds it, and for each curve the share of its points that are held."""
    data = covariates(rng, scenario.rows)
    data["y"] = 1 + sum(slope * data[name] for name, slope in scenario.slopes.items()) + scenario.errors(rng, data)
    for name, (curve, *columns) in scenario.curves.items():
        data["y"] += curve(*(data[column] for column in columns)) * (data.z if "by=" in name else 1)
    fit = sb.fit_mean(f"y ~ {' + '.join(scenario.slopes)} + {scenario.terms}", data, **scenario.options)
    coef = fit.coef().set_index("term")
    slopes = [coef.lower[name] <= slope <= coef.upper[name] for name, slope in scenario.slopes.items()]
    curves = []
    for name, (curve, *columns) in scenario.curves.items():
        at = dict(zip(columns, (POINTS, rng.permutation(POINTS)), strict=False))
        centre = 0 if "by=" in name else curve(*(data[column] for column in columns)).mean()
        table, truth = fit.curve(name, at=at), curve(*at.values()) - centre
        curves.append(((table.lower <= truth) & (truth <= table.upper)).mean())
    return slopes, curves


def coverage(scenario, sets, seed=0):
    rng = np.random.default_rng(seed)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*outside the training range")
        slopes, curves = zip(*(one_data_set(scenario, rng) for _ in range(sets)), strict=True)
    return np.mean(slopes, axis=0), np.mean(curves, axis=0)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(SCENARIOS))
    parser.add_argument("--sets", type=int, default=2000)
    arguments = parser.parse_args()
    print("| Scenario | Rows | Each slope | Each curve |\n| --- | --- | --- | --- |")
    for name in arguments.names:
        cells = [", ".join(f"{share:.3f}" for share in part) for part in coverage(SCENARIOS[name], arguments.sets)]
        print(f"| {name} | {SCENARIOS[name].rows} | {cells[0]} | {cells[1]} |", flush=True)


if __name__ == "__main__":
    main()
