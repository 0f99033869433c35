"""Error rates of checks, effects and forecasts under a family: `python benchmarks/family_answers.py STUDY`."""

import argparse
import warnings

import numpy as np
import pandas as pd
from common import heading, row
from family_coverage import CURVES, FORMULA, SCENARIOS, SLOPES, data_set
from scipy.special import expit

import semibayes as sb
from semibayes.families import family_named

OPTIONS = {"trials": {"trials": "n"}, "weights": {"weights": "w"}, "clusters": {"cluster": "g"}}
LAWS = {"negbin": {"dispersion": 1 / 1.5}, "gamma": {"dispersion": 0.5}, "tweedie": {"dispersion": 2.0, "power": 1.5}}


def fitted(scenario, rows, formula=FORMULA):
    family, _, twist = SCENARIOS[scenario]
    return sb.fit_mean(formula + " + (1 | g)" * (twist == "groups"), rows, family=family, **OPTIONS.get(twist, {}))


def checks(scenario, seed):
    rows, twist = data_set(scenario, seed), SCENARIOS[scenario][2]
    fit = fitted(scenario, rows)
    problems = set(fit.check().problems["check"])
    return {
        "Any alarm": bool(problems),
        "Of the law": "quantile residuals" in problems,
        "On new rows": np.nan if twist == "groups" else not fit.check(data_set(scenario, seed + 10**6)).ok,
        "Finds a sine fitted as a line": not fitted(scenario, rows, "y ~ x + b + u + s(v)").check().ok,
    }


def intervals(scenario, seed):
    """The truths leave out any clusters' or groups' effects, so those scenarios have only their bands measured."""
    (family, _, twist), rows, new = SCENARIOS[scenario], data_set(scenario, seed), data_set(scenario, seed + 10**6)[:60]
    fit, found = fitted(scenario, rows), {}
    band = fit.band(new, 0.9, new_groups=True)
    found["90% band holds"] = new["y"].between(band["lower"], band["upper"]).mean()
    if twist in ("clusters", "groups", "overdispersed"):
        return found
    law, inverse = family_named(family, **LAWS.get(family, {})), expit if family == "binomial" else np.exp

    def mean(at):
        return inverse(-0.5 + at[["x", "b"]].to_numpy() @ SLOPES + CURVES["u"](at["u"]) + CURVES["v"](at["v"]))

    def covers(table, truth):
        return np.mean((table["lower"].to_numpy() <= truth) & (truth <= table["upper"].to_numpy()))

    weights, trials = rows["w"] if twist == "weights" else None, new["n"].to_numpy() if twist == "trials" else 1.0
    slope = np.average(mean(rows.assign(x=rows["x"] + 1e-6)) - mean(rows), weights=weights) / 1e-6
    contrast = np.average(mean(rows.assign(b=1)) - mean(rows.assign(b=0)), weights=weights)
    found |= {"Slope": covers(fit.effects("x"), slope), "Contrast": covers(fit.effects("b"), contrast)}
    means = mean(new).to_numpy()
    for tail in (0.5, 0.02):
        at = np.minimum(law.quantile(1 - tail, means, trials), trials - 1 if law.binary else np.inf)
        found[f"Exceedance near {tail}"] = covers(fit.exceedance(new, at), 1 - law.cdf(at, means, trials))
    return found


def main():
    studies, parser = {"checks": checks, "intervals": intervals}, argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", choices=studies)
    parser.add_argument("names", nargs="*", default=list(SCENARIOS))
    parser.add_argument("--sets", type=int, default=200)
    given, columns = parser.parse_args(), None
    warnings.simplefilter("ignore", sb.FitWarning)
    for name in given.names:
        shares = pd.DataFrame(studies[given.study](name, seed) for seed in range(given.sets)).mean()
        if columns is None:
            heading("Scenario", *(columns := shares.index))
        row(name, *("" if np.isnan(share) else f"{share:.3f}" for share in shares.reindex(columns)))


if __name__ == "__main__":
    main()
