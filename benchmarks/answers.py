"""Coverage of effects, exceedances, decompositions and bands, and the sizes of tests, on data with a known truth.

python benchmarks/answers.py STUDY [--sets N] [--rows N ...] [--models ...] [--design NAME]
"""

import argparse
import warnings
from functools import cache

import numpy as np
import pandas as pd
from scipy import optimize, stats

import semibayes as sb

TAUS = np.array([0.1, 0.5, 0.9])
POINTS = np.linspace(0.05, 0.95, 19)
DESIGNS = {"plain": {}, "weights": {"weights": "w"}, "clusters": {"cluster": "unit"}, "apart": {"borrow": False}}
UNITS = 50


def sample(rng, rows, design):
    """`e` is standard normal. In clusters, a third of its variance is shared."""
    d = pd.DataFrame({name: rng.random(rows) for name in "uv"} | {name: rng.normal(size=rows) for name in "exzq"})
    d = d.assign(g=rng.choice(["a", "b", "c"], rows), unit=np.arange(rows) % UNITS, w=np.exp(rng.normal(0, 0.5, rows)))
    if design == "clusters":
        d["e"] = (np.sqrt(2) * d.e + rng.normal(size=UNITS)[d.unit]) / np.sqrt(3)
    return d


def fitted(model, formula, data, design):
    options = DESIGNS[design]
    return sb.fit_mean(formula, data, **options) if model == "mean" else sb.fit_quantile(formula, data, TAUS, **options)


def holds(table, truth):
    return ((table.lower <= truth) & (truth <= table.upper)).to_numpy()


def each(model, name, values):
    return zip([name] * 3, ["mean"] if model == "mean" else [f"tau={tau}" for tau in TAUS], values, strict=False)


def intervals(rng, rows, model, design):
    """The log of y has a wave, a varying coefficient, a gap between groups, and an SD that doubles along v."""
    d = sample(rng, rows, design)

    def law(at):
        return np.sin(5 * at.u) / 2 + at.x * at.u**2 / 2 + (at.g == "b") * 0.3, 0.3 + 0.3 * at.v

    centre, spread = law(d)
    d["y"] = np.exp(centre + spread * d.e)
    fit = fitted(model, "log(y) ~ v + g + s(u) + s(u, by=x)", d, design)
    scores, w = np.zeros(1) if model == "mean" else stats.norm.ppf(TAUS), d.w if design == "weights" else None
    truths = {"u": 2.5 * np.cos(5 * d.u) + d.x * d.u, "x": d.u**2 / 2}
    for name, slopes in truths.items():
        yield from each(model, f"effect of {name}", holds(fit.effects(name), np.average(slopes, weights=w)))
    yield from each(model, "effect of v", holds(fit.effects("v"), 0.3 * scores))
    yield from each(model, "contrast", holds(fit.effects("g").query("contrast == 'b - a'"), 0.3))
    if model != "mean":
        truth = [np.average(np.exp(centre + spread * z) * truths["x"], weights=w) for z in scores]
        yield from each(model, "effect of x, original scale", holds(fit.effects("x", scale="original"), truth))
    new = sample(rng, 20, "plain")
    centre, spread = law(new)
    for chance in (0.5, 0.1, 0.02):
        table = fit.exceedance(new, np.exp(centre + spread * stats.norm.isf(chance)), scale="original")
        yield f"exceedance of {chance}", "mean" if model == "mean" else "tau=0.5", holds(table, chance).mean()


def tests(rng, rows, model, design):
    """Whether each 5% test rejects. Only the coefficient of q varies, and no term differs across quantiles."""
    d = sample(rng, rows, design)
    d["y"] = d.v + d.z + d.q * np.cos(np.pi * d.u) * np.sqrt(25 / rows) + d.e
    fit = fitted(model, "y ~ g + s(v, k=10) + s(u, by=z) + s(u, by=x) + s(u, by=q, k=10)", d, design)
    table = fit.anova().set_index(["term", "hypothesis"]).p_value
    for term, hypothesis in table.index:
        if (term, hypothesis) not in (("s(v)", "zero"), ("s(u, by=z)", "zero")):
            false = term == "s(u, by=q)" and hypothesis != "parallel"
            yield f"{'power' if false else 'size'}: {term}, {hypothesis}", model, table[term, hypothesis] < 0.05
    yield from each(model, "size: coef", fit.coef().query("term == 'g[b]'").p_value < 0.05)
    for hypothesis, some in fit.curve_tests("s(u, by=x)").groupby("hypothesis"):
        yield from each(model, f"size: curve_tests, {hypothesis}", some.p_value < 0.05)


def bands(rng, rows, model, design):
    """Whether a simultaneous band holds. The bends are parabolas, measured from an end to the middle."""
    d, size = sample(rng, rows, design), 10 / np.sqrt(rows)
    bend, spread = lambda u: 4 * size * (u - 0.5) ** 2, 1 + 0.6 * d.v * (d.g == "b")
    d = d.assign(g=np.where(d.g == "b", "b", "a"), y=(d.x / 2 + d.z + 2 * d.q) * bend(d.u) + spread * d.e)
    fit = fitted(model, "y ~ s(u, by=x) + s(u, by=z) + s(u, by=q) + s(v, by=g, k=10)", d, design)
    for name, times in (("x", 0.5), ("z", 1), ("q", 2)):
        band = fit.curve(f"s(u, by={name})", POINTS, simultaneous=True)
        inside = holds(band, np.resize(times * bend(POINTS), len(band))).reshape(-1, len(POINTS))
        yield from each(model, f"a bend of {times * 10:g} / sqrt(rows)", inside.all(axis=1))
    if model != "mean":
        gap = fit.difference(0.1, 0.9, "s(v, by=g)", POINTS, simultaneous=True, groups=("a", "b"))
        yield "the gap's difference", "tau=0.9", holds(gap, 2 * stats.norm.ppf(0.9) * 0.6 * POINTS).all()
        flat = fit.difference(0.1, 0.9, "s(u, by=z)", POINTS, simultaneous=True)
        yield "no difference", "tau=0.9", holds(flat, 0).all()


@cache
def _population_quantile(tau, power, slope):
    """Of slope * u^2 + (0.5 + 0.5 u) e, where u is a uniform to this power."""
    u = ((np.arange(2000) + 0.5) / 2000) ** power
    return optimize.brentq(lambda y: stats.norm.cdf(y, slope * u**2, 0.5 + 0.5 * u).mean() - tau, -10, 10)


def decompositions(rng, rows, model, design):
    """Group b has larger u, and a steeper curve. Clusters lie within the groups."""
    if model == "mean":
        return
    d = sample(rng, rows, design).assign(g=lambda d: np.where(d.unit % 2, "b", "a"))
    d["u"] **= np.where(d.g == "b", 0.6, 1)
    d["y"] = np.where(d.g == "b", 3, 2) * d.u**2 + (0.5 + 0.5 * d.u) * d.e
    a, crossed, b = (np.array([_population_quantile(t, *law) for t in TAUS]) for law in ((1, 2), (0.6, 2), (0.6, 3)))
    table = sb.decompose("y ~ s(u, k=10)", d, "g", TAUS, **DESIGNS[design])
    for part, truth in {"total": b - a, "composition": crossed - a, "structure": b - crossed}.items():
        yield from each(model, part, holds(table[table.part == part], truth))


def rates(study, sets, rows, models=("mean", "quantile"), design="plain"):
    results = [
        (count, *result)
        for count in rows
        for model in models
        for seed in range(sets)
        for result in study(np.random.default_rng([count, seed]), count, model, design)
    ]
    table = pd.DataFrame(results, columns=["rows", "case", "fit", "rate"]).astype({"rate": float})
    return table.pivot_table("rate", "case", ["rows", "fit"], sort=False)


def main():
    studies = {study.__name__: study for study in (intervals, tests, bands, decompositions)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", choices=studies)
    parser.add_argument("--sets", type=int, default=500)
    parser.add_argument("--rows", type=int, nargs="+", default=[400])
    parser.add_argument("--models", nargs="+", choices=["mean", "quantile"], default=["mean", "quantile"])
    parser.add_argument("--design", choices=DESIGNS, default="plain")
    options = parser.parse_args()
    warnings.simplefilter("ignore", sb.FitWarning)
    table = rates(studies[options.study], options.sets, options.rows, options.models, options.design)
    print(table.round(3).to_string(na_rep=""))


if __name__ == "__main__":
    main()
