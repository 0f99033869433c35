"""Error rates of checks, curve questions, bands and comparisons, on data with a known truth.

python benchmarks/error_rates.py STUDY [--sets N] [--rows N ...] [--mcmc] [--only TEXT]
"""

import argparse
import warnings

import numpy as np
import pandas as pd
from scipy import signal, stats

import semibayes as sb

TAUS = [0.1, 0.5, 0.9]
GROUPS = 40
POINTS = np.linspace(0.02, 0.98, 49)
LAWS = {"normal": stats.norm(), "skewed": stats.expon(-1), "heavy": stats.t(3, scale=3**-0.5)}


def wave(u):
    return np.sin(2 * np.pi * u)


def covariates(rng, rows):
    return pd.DataFrame(
        {name: rng.random(rows) for name in "uv"}
        | {"x": rng.normal(size=rows), "z": rng.normal(2, 1, rows), "z2": rng.normal(size=rows)}
        | {"g": rng.choice(["a", "b", "c"], rows), "unit": rng.permutation(rows) % GROUPS}
        | {"block": np.arange(rows) * 20 // rows, "w": np.exp(0.7 * rng.normal(size=rows))}
    )


def fitted(model, formula, data, mcmc, taus=TAUS, **options):
    if model == "mean":
        return sb.fit_mean(formula, data, **options)
    return sb.fit_quantile(formula, data, taus, method="mcmc" if mcmc else "fast", seed=1, **options)


def serial(noise, rho):
    return signal.lfilter([np.sqrt(1 - rho**2)], [1, -rho], noise)


def cut_short(data, times, stops):
    return data.assign(y=np.minimum(times, stops), seen=times < stops)


def check_cases(rng, rows):
    """By name: the formula, the data, the fit's options, and the check that should fail, if any."""
    d = covariates(rng, rows)
    e, effects, usual = rng.normal(size=rows), rng.normal(size=GROUPS)[d.unit], "y ~ x + s(u)"
    base, stop = d.x + wave(d.u), d.x + rng.uniform(-1, 4, rows)
    censored = cut_short(d, base + e, stop)
    twin = d.assign(v=d.u + 0.03 * rng.normal(size=rows), y=base + e)
    return {
        "normal errors": (usual, d.assign(y=base + e), {}, None),
        "skewed, unequal spread": (usual, d.assign(y=base + np.exp(2 * d.u) * rng.exponential(size=rows)), {}, None),
        "heavy tails, sorted by u": (usual, d.assign(y=base + rng.standard_t(3, rows)).sort_values("u"), {}, None),
        "counts": ("y ~ s(u)", d.assign(y=rng.poisson(np.exp(1 + wave(d.u)))).sort_values("u"), {}, None),
        "point mass at zero": ("y ~ s(u)", d.assign(y=np.maximum(wave(d.u) + e, 0)), {}, None),
        "weights": (usual, d.assign(y=base + e), {"weights": "w"}, None),
        "clusters": (usual, d.assign(y=base + effects + e).sort_values("unit"), {"cluster": "unit"}, None),
        "random intercepts": (usual + " + (1 | unit)", d.assign(y=base + effects + e).sort_values("unit"), {}, None),
        "serial, in blocks": (usual, d.assign(y=base + serial(e, 0.5)), {"cluster": "block"}, None),
        "by and te": ("y ~ s(u, by=g) + s(u, by=z) + te(v, x)", d.assign(y=d.z * wave(d.u) + d.v * d.x + e), {}, None),
        "censored": ("Surv(y, seen) ~ x + s(u)", censored, {}, None),
        "censored, unequal spread": (
            "Surv(y, seen) ~ x + s(u)",
            cut_short(d, base + np.exp(2 * d.u - 1) * e, stop),
            {},
            None,
        ),
        "FAULT: a missing curve": ("y ~ x + u", d.assign(y=base + e / 2), {}, "calibration"),
        "FAULT: censored, a missing curve": ("Surv(y, seen) ~ x + u", censored, {}, "calibration"),
        "FAULT: k=6 for 4 waves": ("y ~ s(u, k=6)", d.assign(y=wave(4 * d.u) + e / 2), {}, "basis size"),
        "FAULT: k=20 for 15 waves": ("y ~ s(u, k=20)", d.assign(y=wave(15 * d.u) + e / 2), {}, "basis size"),
        "FAULT: twin covariates": (usual + " + s(v)", twin, {}, "dependence"),
        "FAULT: serial, rho 0.5": (usual, d.assign(y=base + serial(e, 0.5)), {}, "serial correlation"),
    }


def checks(rng, rows, model, mcmc, only):
    """For a sound fit, whether there is any problem; for a planted fault, whether its own check finds it."""
    for name, (formula, data, options, fault) in check_cases(rng, rows).items():
        if only in name and (model != "mean" or "Surv" not in formula):
            found = set(fitted(model, formula, data, mcmc, **options).check().problems["check"])
            wanted = {"share of rows below the quantile", "mean residual"} if fault == "calibration" else {fault}
            yield name, model, bool(found & wanted if fault else found)


def curves(rng, rows, model, mcmc, only):
    """Whether each 95% simultaneous band holds the whole truth, and whether each test rejects at 5%."""
    d, law = covariates(rng, rows), LAWS[only or "normal"]
    noise = law.rvs(rows, random_state=rng)
    gap = 1 + 4 * (d.v - 0.5) ** 2
    d["y"] = wave(d.u) + d.z + (d.g == "b") * gap + d.x * np.cos(np.pi * d.u) / 2 + noise
    fit = fitted(model, "y ~ z + s(u) + s(u, by=z) + s(u, by=z2) + s(u, by=x) + s(v, by=g)", d, mcmc, [0.5, 0.9])
    bands = {
        "band: curve": (fit.curve("s(u)", POINTS, simultaneous=True), wave(POINTS) - wave(d.u).mean()),
        "band: coefficient": (fit.curve("s(u, by=x)", POINTS, simultaneous=True), np.cos(np.pi * POINTS) / 2),
        "band: slope": (fit.slope("s(u)", POINTS, simultaneous=True), 2 * np.pi * np.cos(2 * np.pi * POINTS)),
        "band: group difference": (
            fit.group_difference("s(v, by=g)", "a", "b", POINTS, simultaneous=True),
            1 + 4 * (POINTS - 0.5) ** 2,
        ),
        "pointwise: slope": (fit.slope("s(u)", POINTS), 2 * np.pi * np.cos(2 * np.pi * POINTS)),
    }
    columns = ["mean"] if model == "mean" else ["tau=0.5", "tau=0.9"]
    for name, (table, truth) in bands.items():
        lower, upper = (table[end].to_numpy().reshape(len(columns), -1) for end in ("lower", "upper"))
        for column, inside in zip(columns, (lower <= truth) & (truth <= upper), strict=True):
            yield name, column, inside.all() if name.startswith("band") else inside.mean()
    tests = fit.curve_tests().set_index(["term", "hypothesis"]).sort_index()["p_value"]
    for name, key in {
        "size: constant": ("s(u, by=z)", "constant"),
        "size: zero": ("s(u, by=z2)", "zero"),
        "size: groups are parallel": ("s(v, by=g)[c] - [a]", "constant"),
        "size: groups are equal": ("s(v, by=g)[c] - [a]", "zero"),
        "power: constant": ("s(u, by=x)", "constant"),
    }.items():
        for column, p_value in zip(columns, tests.loc[[key]], strict=True):
            yield name, column, p_value < 0.05


def terms(rng, rows, model, mcmc, only):
    """For other terms and errors: whether a band holds a true curve, and whether a flat one is rejected at 5%."""
    d, e = covariates(rng, rows), rng.normal(size=rows)
    effects, lines = rng.normal(size=GROUPS)[d.unit], rng.normal(size=GROUPS)[d.unit] * (d.v - 0.5)
    cyclic = "s({}, bs='cc', domain=(0, 1))"
    for name, term, noise, extra, options in (
        ("skewed, SD rising 7-fold", "s({})", np.exp(2 * d.u - 1) * (rng.gamma(4, size=rows) - 3.672) / 2, "", {}),
        ("weights", "s({})", e, "", {"weights": "w"}),
        ("clusters", "s({})", e + effects + lines, "", {"cluster": "unit"}),
        ("random intercepts", "s({})", e + effects, " + (1 | unit)", {}),
        ("cyclic", cyclic, e, "", {}),
        ("local", "local({})", e, "", {}),
        ("flat surface", "s({})", e, " + te(x, z)", {}),
    ):
        if only not in name or (name == "local" and model != "mean"):
            continue
        formula = f"y ~ {term.format('u')} + {term.format('v')}{extra}"
        fit = fitted(model, formula, d.assign(y=wave(d.u) + noise), mcmc, 0.5, **options)
        curve, *_, flat = (curve.name for curve in fit.spec.curves)
        band, truth = fit.curve(curve, POINTS, simultaneous=True), wave(POINTS) - wave(d.u).mean()
        if name.startswith("skewed") and model == "mean":  # the errors have median zero, and so a mean above it
            truth += 0.164 * (np.exp(2 * POINTS - 1) - np.exp(2 * d.u - 1).mean())
        yield name, f"{model}: band", ((band.lower <= truth) & (truth <= band.upper)).all()
        yield name, f"{model}: size", fit.curve_tests(flat).p_value[0] < 0.05


def bands(rng, rows, model, mcmc, only):
    """The share of new rows inside a 90% band: overall, and in the quietest and the noisiest fifth of the rows."""
    d, effects = covariates(rng, rows + 1000), rng.normal(size=GROUPS + 1000)
    new = np.arange(len(d)) >= rows
    for name, law, growth, group in (
        ("normal", "normal", 0, None),
        ("heavy tails", "heavy", 0, None),
        ("skewed, SD rising 7-fold", "skewed", 2, None),
        ("seen groups", "normal", 0, d.unit),
        ("unseen groups", "skewed", 0, d.unit.where(~new, GROUPS + np.cumsum(new) - 1)),
    ):
        if only not in name or (group is not None and rows <= 2 * GROUPS):
            continue
        data = d.assign(y=d.x + wave(d.u) + np.exp(growth * d.u) * LAWS[law].rvs(len(d), random_state=rng))
        if group is not None:
            data = data.assign(unit=group, y=data.y + effects[group])
        formula = "y ~ x + s(u)" + " + (1 | unit)" * (group is not None)
        band = fitted(model, formula, data[~new], mcmc, [0.05, 0.5, 0.95]).band(data[new], 0.9)
        inside, u = data.y[new].between(band.lower, band.upper), data.u[new]
        yield name, model, inside.mean()
        if growth:
            yield f"{name}: quietest fifth", model, inside[u < 0.2].mean()
            yield f"{name}: noisiest fifth", model, inside[u > 0.8].mean()


def comparisons(rng, rows, model, mcmc, only):
    """How often two equally good models are told apart at 5%, and how often the larger of two models wins."""
    d, tau = covariates(rng, rows), None if model == "mean" else 0.5
    e, shared = rng.normal(size=rows), rng.normal(size=(3, GROUPS))[:, d.unit]
    clustered = d.assign(x=shared[0], z=shared[1], y=shared.sum(axis=0) + e)
    for name, data, formulas, options in (
        ("equal models", d.assign(y=d.x + d.z + e), ["y ~ x", "y ~ z"], {}),
        ("equal models, clusters", clustered, ["y ~ x", "y ~ z"], {"cluster": "unit"}),
        ("equal models, forward", d.assign(y=d.x + d.z + serial(e, 0.5)), ["y ~ x", "y ~ z"], {"time": "t"}),
        ("an idle extra term wins", d.assign(y=d.x + e), ["y ~ x", "y ~ x + z"], {}),
        ("a true curve wins", d.assign(y=wave(d.u) + e), ["y ~ u", "y ~ s(u)"], {}),
    ):
        if only in name:
            result = sb.compare(formulas, data.assign(t=np.arange(rows)), tau, **options)
            decided = "more than chance" in result.notes[0]
            yield name, model, decided and (name.startswith("equal") or result.best == formulas[1])


def main():
    studies = {study.__name__: study for study in (checks, curves, terms, bands, comparisons)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", choices=studies)
    parser.add_argument("--sets", type=int, default=200)
    parser.add_argument("--rows", type=int, nargs="+", default=[200, 2000])
    parser.add_argument("--models", nargs="+", choices=["mean", "quantile"], default=["mean", "quantile"])
    parser.add_argument("--mcmc", action="store_true")
    parser.add_argument("--only", default="", help=f"part of a case's name; for curves, one of {', '.join(LAWS)}")
    options = parser.parse_args()
    warnings.simplefilter("ignore", sb.FitWarning)
    results = [
        (rows, *result)
        for rows in options.rows
        for model in options.models
        for seed in range(options.sets)
        for result in studies[options.study](
            np.random.default_rng([rows, seed]), rows, model, options.mcmc, options.only
        )
    ]
    table = pd.DataFrame(results, columns=["rows", "case", "fit", "rate"]).astype({"rate": float})
    print(table.pivot_table("rate", "case", ["rows", "fit"], sort=False).round(3).to_string())


if __name__ == "__main__":
    main()
