"""The quantile model's error, and how often its 95% intervals hold the truth.

Arguments: [--sets N] [--variants] [SCENARIO ...]. The variants are harder cases.
"""

import argparse
import warnings
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from common import heading, row
from mean_coverage import POINTS, bowl, covariates, ramp, wave
from scipy.special import gammaincinv, ndtr, ndtri, stdtrit

import semibayes as sb

SLOPES = {"x1": 1.0, "v": 1.0}
THREE = (0.1, 0.5, 0.9)
IN_TAIL = "s(z1, by=z)"
NEW_ROWS = 200
MIDNIGHT = np.datetime64("2024-01-01T00:00:00")


# A law turns standard normal scores into errors, in the same order.
def normal(scores):
    return scores


def skewed(scores):
    return (gammaincinv(2, ndtr(scores)) - 2) / np.sqrt(2)


def heavy(scores):
    return stdtrit(3, ndtr(scores))


def widening(errors):
    return 1 + errors


def upper_tail(size):
    """Zero up to the 0.7 quantile of normal errors, and `size` at the 0.9 quantile."""
    return lambda errors: size * np.maximum(errors - ndtri(0.7), 0) / (ndtri(0.9) - ndtri(0.7))


def hump(z):
    return np.sin(np.pi * z) ** 2


@dataclass(frozen=True)
class Scenario:
    """`curves` gives, by term name, the true curve and its covariates; a term's `by` multiplies it.

    A term in `changing` is multiplied by that function of the row's error, so its truth differs between quantiles.
    """

    terms: str = "s(z1)"
    curves: dict[str, tuple] = field(default_factory=lambda: {"s(z1)": (wave, "z1")})
    changing: dict[str, Callable] = field(default_factory=lambda: {"v": widening})
    slopes: dict[str, float] = field(default_factory=lambda: SLOPES)
    rows: int = 400
    taus: tuple[float, ...] = (0.5, 0.9)
    law: Callable = normal
    groups: int = 40
    effects: Callable | None = None  # the law of the random intercepts
    oversampling: float = 0.0  # the sampled rows' mean normal score, which the weights undo
    censoring: Callable | None = None
    differences: bool = False
    options: dict[str, object] = field(default_factory=dict)

    def term(self, name, data):
        if name in self.slopes:
            return self.slopes[name] * data[name]
        curve, *columns = self.curves[name]
        return curve(*(data[column] for column in columns))

    def factor(self, name, errors):
        return self.changing.get(name, np.ones_like)(errors)

    def response(self, data, errors):
        """It rises with the error, so the errors' quantile gives the response's."""
        total = 1 + errors + data["effect"]
        for name in self.slopes | self.curves:
            total = total + self.term(name, data) * self.factor(name, errors) * (data["z"] if "by=" in name else 1)
        return total


def simulate(scenario, rng, rows, groups):
    """The mean model's covariates, and v, on which the spread may depend. `level` and `site` vary by group alone."""
    data = {name: column.to_numpy() for name, column in covariates(rng, rows).items()}
    g = rng.permutation(rows) % groups
    data |= {"g": g, "level": rng.normal(size=groups)[g], "site": rng.random(groups)[g]}
    data |= {"v": rng.random(rows) - 0.5, "z": 2 * rng.random(rows) if IN_TAIL in scenario.changing else data["z"]}
    data["when"] = MIDNIGHT + ((rng.integers(365, size=rows) + data["z1"]) * 86400).astype("timedelta64[s]")
    data["effect"] = scenario.effects(rng.normal(size=groups))[g] if scenario.effects else np.zeros(rows)
    scores = rng.normal(scenario.oversampling, 1, rows)
    if "cluster" in scenario.options:
        scores = (scores + rng.normal(size=groups)[g]) / np.sqrt(2)
    if scenario.oversampling:
        data["w"] = np.exp(-scenario.oversampling * scores)
    data["y"] = scenario.response(data, scenario.law(scores))
    if scenario.censoring:
        limit = scenario.censoring(rng, data)
        data |= {"event": data["y"] <= limit, "y": np.minimum(data["y"], limit)}
    return data


# Each censors about 30% of the rows.
def at_random(rng, data):
    return rng.normal(2.3, 1.7, len(data["y"]))


def by_covariate(rng, data):
    """From about 5% of the rows at one end of v to 60% at the other, on both sides of each row's quantiles."""
    return rng.normal(2.05 + data["x1"] - 3.5 * data["v"], 1)


def cyclic(covariate, period, **settings):
    terms = f's({covariate}, bs="cc", domain=(0, {period}))'
    return Scenario(terms, {f"s({covariate})": (wave, "z1")}, **settings)


def surface(by="", **settings):
    name = f"te(z1, z2{by})"
    return Scenario(name, {name: (lambda a, b: 2 * b * wave(a), "z1", "z2")}, **settings)


def grouped(effects=normal, **settings):
    return Scenario("s(z1) + (1 | g)", slopes=SLOPES | {"level": 0.5}, effects=effects, **settings)


def monotone(curve, **settings):
    return Scenario('s(z1, monotone="increasing")', {"s(z1)": (curve, "z1")}, **settings)


def composite(**settings):
    return Scenario(changing={}, taus=THREE, options={"posterior": "composite"}, **settings)


def clustered(**settings):
    return Scenario(slopes=SLOPES | {"level": 0.5}, options={"cluster": "g"}, **settings)


def tail(rows, size, **settings):
    curves = {"s(z1)": (bowl, "z1"), IN_TAIL: (hump, "z1")}
    return Scenario(" + ".join(curves), curves, {IN_TAIL: upper_tail(size)}, rows=rows, **settings)


SCENARIOS = {
    "cyclic": cyclic("z1", 1),
    "cyclic, hour of a date-time, skewed": cyclic("hour(when)", 24, law=skewed, taus=(0.1, 0.5)),
    "surface": surface(),
    "surface, by": surface(", by=z"),
    "groups of 10": grouped(),
    "monotone": monotone(ramp),
    "censored at random": Scenario(censoring=at_random),
    "censored by covariate": Scenario(censoring=by_covariate, taus=(0.1, 0.5)),
    "composite": composite(),
    "weights, informative": Scenario(options={"weights": "w"}, oversampling=0.6, taus=(0.1, 0.5)),
    "differences": Scenario(differences=True),
    "clusters": clustered(),
    "tail, 2000 rows, size 2": tail(2000, 2),
}
VARIANTS = {
    "groups of 10, far apart": grouped(lambda scores: 20 * scores),
    "groups of 10, skewed": grouped(skewed, law=skewed, taus=THREE),
    "groups of 10, t(3)": grouped(law=heavy),
    "groups of 3": grouped(groups=133),
    "groups of 3, skewed": grouped(skewed, law=skewed, groups=133, taus=THREE),
    "groups of 50": grouped(groups=8),
    "monotone, flat": monotone(np.zeros_like),
    "censored by covariate, higher": Scenario(censoring=by_covariate, taus=(0.75, 0.9)),
    "composite, skewed": composite(law=skewed),
    "weights, unrelated": Scenario(options={"weights": "w"}),
    "differences, in a tail": tail(2000, 2, differences=True),
    "clusters, curve between them": clustered(terms="s(site)", curves={"s(site)": (wave, "site")}),
    "tail, 400 rows, size 2, no borrowing": tail(400, 2, options={"borrow": False}),
} | {
    f"tail, {rows} rows, size {size}": tail(rows, size)
    for rows, size in [(400, 0.5), (400, 2), (1000, 0.5), (1000, 2), (2000, 0.5)]
}


def truths(scenario, data, rng):
    """For each term: where to ask for it (None for a slope), and its true values before any `changing`."""
    yield from ((name, None, slope) for name, slope in scenario.slopes.items())
    for name, (curve, *columns) in scenario.curves.items():
        at = dict(zip(columns, (POINTS, rng.permutation(POINTS)), strict=False))
        centre = 0 if "by=" in name else scenario.term(name, data).mean()
        yield name, 24 * POINTS if "hour" in name else at, curve(*at.values()) - centre


def scored(table, truth):
    """For each quantile, which is a row of `truth`: the share of the points that are held, and their squared error."""
    table = table.sort_values("tau", kind="stable") if "tau" in table else table
    estimate, lower, upper = (table[name].to_numpy().reshape(len(truth), -1) for name in ("estimate", "lower", "upper"))
    return np.mean([(lower <= truth) & (truth <= upper), (estimate - truth) ** 2], axis=2).T


def estimates(scenario, fit, data, rng):
    """Yields each quantity's name and its scores. "quantile" is the prediction at some of the training rows."""
    errors, coef = scenario.law(ndtri(scenario.taus))[:, None], fit.coef()
    for name, at, values in truths(scenario, data, rng):
        table = coef[coef.term == name] if at is None else fit.curve(name, at=at)
        yield name, scored(table, values * scenario.factor(name, errors))
    some = {name: column[:40] for name, column in data.items()}
    yield "quantile", scored(fit.predict(some), scenario.response(some, errors))
    for name, shares in particulars(scenario, fit, data, rng).items():
        yield name, [(share, np.nan) for share in shares]


def differences(scenario, fit, data, rng):
    """The same for the second quantile less the first."""
    errors, coef = scenario.law(ndtri(scenario.taus))[:, None], fit.difference(*scenario.taus)
    for name, at, values in truths(scenario, data, rng):
        table = coef[coef.term == name] if at is None else fit.difference(*scenario.taus, name, at)
        yield name, scored(table, np.diff(values * scenario.factor(name, errors), axis=0))
    for name, apart in zip(coef.term[1:], (coef.lower * coef.upper > 0)[1:], strict=True):
        yield f"{name} differs", [(apart, np.nan)]


def particulars(scenario, fit, data, rng):
    """Shares that only some scenarios have, for each quantile."""
    if scenario.effects:
        new = simulate(scenario, rng, NEW_ROWS, NEW_ROWS)
        predicted = fit.predict(new | {"g": new["g"] + scenario.groups}).estimate.to_numpy().reshape(NEW_ROWS, -1)
        return {"new rows below": (new["y"][:, None] < predicted).mean(axis=0)}
    if scenario.censoring:
        return {"censored": [1 - data["event"].mean()] * len(scenario.taus)}
    if "monotone" in scenario.terms:
        return {"draws monotone": (np.diff(fit.draws()["s(z1)"]) >= -1e-12).all(axis=3).mean(axis=(1, 2))}
    if IN_TAIL in scenario.changing:
        tests = fit.curve_tests(IN_TAIL).query("hypothesis == 'zero'")
        return {"found at peak": fit.curve(IN_TAIL, at=[0.5]).lower > 0, "by test": tests.p_value < 0.05}
    return {}


def study(scenario, sets, seed=0):
    """By quantile and quantity: the `share` (for an estimate, its coverage) and the root mean squared `error`."""
    rng, seen = np.random.default_rng(seed), defaultdict(list)
    formula = f"{'Surv(y, event)' if scenario.censoring else 'y'} ~ {' + '.join(scenario.slopes)} + {scenario.terms}"
    taus = ["{1} less {0}".format(*scenario.taus)] if scenario.differences else scenario.taus
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", sb.FitWarning)
        for index in range(sets):
            data = simulate(scenario, rng, scenario.rows, scenario.groups)
            fit = sb.fit_quantile(formula, data, scenario.taus, seed=index, **scenario.options)
            for name, scores in (differences if scenario.differences else estimates)(scenario, fit, data, rng):
                for tau, score in zip(taus, scores, strict=True):
                    seen[tau, name].append(score)
    shares, squares = np.transpose([np.mean(scores, axis=0) for scores in seen.values()])
    return pd.DataFrame({"share": shares, "error": np.sqrt(squares)}, pd.MultiIndex.from_tuples(seen))


def cells(scenario, table):
    for names in (scenario.slopes, scenario.curves, ["quantile"]):
        yield ", ".join(f"{part.share:.3f} ({part.error:.2f})" for part in table.filter(names, axis=0).itertuples())
    yield ", ".join(f"{name} {share:.3f}" for name, share in table.share[table.error.isna()].items())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--sets", type=int, default=500)
    parser.add_argument("--variants", action="store_true")
    arguments = parser.parse_args()
    scenarios = VARIANTS if arguments.variants else SCENARIOS
    heading("Scenario", "τ", "Each slope", "Each curve", "Quantile", "Shares")
    for name in arguments.names or scenarios:
        for tau, table in study(scenarios[name], arguments.sets).groupby(level=0):
            row(name, tau, *cells(scenarios[name], table.droplevel(0)))


if __name__ == "__main__":
    main()
