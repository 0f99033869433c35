"""The default fit's error and coverage beside qgam's: six error laws, other designs, and real data.

`qgam_six_laws.csv` holds qgam 2.0.0's means on the very data sets that `six_laws` draws, with its defaults and the
right spread formula. For the other designs qgam is run here, so Rscript must be on PATH.
"""

import io
import re
import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from common import FORMULA, heading, row, run_r
from scipy import stats

import semibayes as sb

HERE = Path(__file__).parent
TAUS = (0.1, 0.5, 0.9)
normal = stats.norm.ppf


def standard_gamma(shape, tau):
    return (stats.gamma.ppf(tau, shape) - shape) / np.sqrt(shape)


def upper_effect(tau):
    return 5 * np.maximum(tau - 0.6, 0)


#: What each law adds to Yang & Huang's mean function. In `tail`, x1 is a treatment that does more for the upper 40%.
LAWS = {
    "normal": lambda d, tau: normal(tau),
    "t3": lambda d, tau: stats.t.ppf(tau, 3),
    "chi2": lambda d, tau: stats.chi2.ppf(tau, 2),
    "hetero": lambda d, tau: (0.3 + 1.7 * d.u) * normal(tau),
    "shape": lambda d, tau: (1.5 - d.u) * standard_gamma(1 + 7 * d.u, tau),
    "tail": lambda d, tau: normal(tau) + upper_effect(tau) * d.x1,
}
#: The formula, the spread formula that qgam alone is given, and the true quantile.
DESIGNS = {
    "kink and step": (
        "y ~ x + s(u) + s(z)",
        "",
        lambda d, tau: d.x + 3 * abs(d.u - 0.4) + 1.5 / (1 + np.exp(11 - 14 * d.z)) + 0.6 * normal(tau),
    ),
    "quick wave, logistic errors": (
        "y ~ x + s(u)",
        "",
        lambda d, tau: d.x + 2 * d.u * np.sin(18 * d.u) + stats.logistic.ppf(tau) / 2,
    ),
    "uniform errors": ("y ~ s(u) + s(u, by=x)", "", lambda d, tau: np.sqrt(d.u) + d.x * d.u**2 + 3 * tau),
    "log-normal, skewed covariate": (
        "y ~ s(w) + s(u)",
        "~ s(w) + s(u)",
        lambda d, tau: (1 + np.log1p(d.w) + d.u**2) * np.exp(normal(tau) / 2),
    ),
    "hundredfold spread": (
        "y ~ x + s(u)",
        "~ s(u)",
        lambda d, tau: d.x + np.sin(4 * d.u) + 0.03 * 100**d.u * normal(tau),
    ),
    "coefficient in one tail": (
        "y ~ x + s(u) + s(u, by=z)",
        "~ z + s(u)",
        lambda d, tau: d.x + np.cos(3 * d.u) + normal(tau) + d.z * (1 + np.sin(6 * d.u)) * 5 * np.maximum(tau - 0.7, 0),
    ),
}
R_FITS = """
    suppressMessages(library(qgam)); given <- commandArgs(TRUE)
    sets <- read.csv(given[1]); points <- read.csv(given[2]); form <- lapply(given[-(1:2)], as.formula)
    for (d in split(sets, sets$set)) for (tau in c(0.1, 0.5, 0.9)) {
      fitted <- tryCatch({
        setTimeLimit(elapsed = 10, transient = TRUE)
        capture.output(fit <- suppressWarnings(qgam(if (length(form) > 1) form else form[[1]], data = d, qu = tau)))
        predict(fit, points, se.fit = TRUE)
      }, error = function(e) list(fit = rep(NaN, nrow(points)), se.fit = NaN))
      setTimeLimit()
      cat(sprintf("%g,%g", fitted$fit, fitted$se.fit), sep = intToUtf8(10)); cat(intToUtf8(10))
    }
"""


def scores(truth, estimate, lower, upper):
    return {
        "error": np.mean((estimate - truth) ** 2),
        "width": np.mean(upper - lower),
        "coverage": np.mean((lower <= truth) & (truth <= upper)),
    }


def our_scores(fit, points, truth):
    fitted = fit.predict(points)
    return scores(truth, fitted.estimate, fitted.lower, fitted.upper)


def geometric_mean(values):
    return np.exp(np.log(values).mean())


def law_rows(law, count, rng):
    d = pd.DataFrame(rng.normal(size=(count, 4)), columns=["x1", "x2", "z1", "z2"]).assign(u=rng.uniform(size=count))
    return d.assign(x1=1.0 * (d.x1 > 0)) if law == "tail" else d


def law_quantile(law, d, tau):
    return d.x1 + 2 * d.x2 + 2 * d.z1 * np.sin(2 * np.pi * d.u) + d.z2 * (2 * d.u - 1) ** 2 + LAWS[law](d, tau)


def law_records(number, law, count, sets):
    points = law_rows(law, 300, np.random.default_rng(0))
    points["u"] = 0.02 + 0.96 * points.u
    for seed in range(sets):
        data = law_rows(law, count, rng := np.random.default_rng([count, number, seed]))
        data["y"] = law_quantile(law, data, rng.uniform(size=count))
        for tau in TAUS:
            fit = sb.fit_quantile(FORMULA, data, tau, seed=seed)
            slopes, truth = fit.coef()[1:], [1 + (law == "tail") * upper_effect(tau), 2]
            covered = dict(zip(slopes.term, (slopes.lower <= truth) & (slopes.upper >= truth), strict=True))
            yield {
                "rows": count,
                "design": law,
                "tau": tau,
                **our_scores(fit, points, law_quantile(law, points, tau)),
                **covered,
            }


def report(ours, theirs):
    """Both have a row of means for each (design, rows, tau)."""
    cells = ours.assign(error=ours.error / theirs.error, width=ours.width / theirs.width, theirs=theirs.coverage)
    heading("Design", "Rows", "Error ratio at τ = 0.1, 0.5, 0.9", "Coverage", "qgam's coverage")
    for (design, count), cell in cells.groupby(["design", "rows"], sort=False):
        row(
            design,
            f"{count:,}",
            *(", ".join(f"{x:.2f}" for x in cell[name]) for name in ("error", "coverage", "theirs")),
        )
    tails = cells.query("tau != 0.5")
    error, covered = cells.error, cells.coverage
    overall, in_tails = geometric_mean(error), geometric_mean(tails.error)
    print(f"\nError ratio {overall:.3f} (tails {in_tails:.3f}, worst {error.max():.2f}).")
    print(f"Width ratio {geometric_mean(cells.width):.2f}. qgam's coverage {cells.theirs.mean():.3f}.")
    print(f"Our coverage {covered.mean():.3f} ({covered.min():.3f} to {covered.max():.3f}).")


def six_laws():
    keys, sizes = ["design", "rows", "tau"], ((200, 100), (1000, 40))
    records = [r for number, law in enumerate(LAWS) for size in sizes for r in law_records(number, law, *size)]
    cells = pd.DataFrame(records).groupby(keys, sort=False).mean()
    report(cells, pd.read_csv(HERE / "qgam_six_laws.csv").set_index(keys))
    slopes = cells.groupby(["design", "tau"])[["x1", "x2"]].mean().stack()
    print(f"Slopes cover {slopes.mean():.3f} on average; the lowest are {slopes.nsmallest(3).round(3).to_dict()}.")


def design_rows(count, rng):
    return pd.DataFrame(
        {
            "x": rng.normal(size=count),
            "u": rng.random(count),
            "z": 2 * rng.random(count),
            "w": 6 * rng.random(count) ** 3,
        }
    )


def other_designs(count=500, sets=20):
    ours, theirs, rng = [], [], np.random.default_rng(2027)
    points = design_rows(400, rng).query("0.02 < u < 0.98 and 0.04 < z < 1.96 and 0.01 < w < 5.5")
    for design, (formula, spread, quantile) in DESIGNS.items():
        samples = [design_rows(count, rng).assign(set=seed) for seed in range(sets)]
        samples = [data.assign(y=quantile(data, rng.random(count))) for data in samples]
        with tempfile.TemporaryDirectory() as folder:
            pd.concat(samples).to_csv(f"{folder}/sets.csv")
            points.to_csv(f"{folder}/points.csv")
            printed = run_r(R_FITS, f"{folder}/sets.csv", f"{folder}/points.csv", formula, *[spread] * bool(spread))
        peers = np.loadtxt(io.StringIO(printed), delimiter=",").reshape(sets, len(TAUS), -1, 2).swapaxes(2, 3)
        for seed, data in enumerate(samples):
            for tau, (estimate, sd) in zip(TAUS, peers[seed], strict=True):
                if np.isnan(estimate).any():
                    print(f"Left out, as qgam failed or took over 10 s: {design}, set {seed}, τ = {tau}.")
                    continue
                cell, truth = {"design": design, "rows": count, "tau": tau}, quantile(points, tau)
                ours.append(cell | our_scores(sb.fit_quantile(formula, data, tau, seed=seed), points, truth))
                theirs.append(cell | scores(truth, estimate, estimate - 1.96 * sd, estimate + 1.96 * sd))
    report(*(pd.DataFrame(records).groupby(["design", "rows", "tau"], sort=False).mean() for records in (ours, theirs)))


def pinball_ratios(cases, **options):
    """Our five-fold loss over qgam's, for one data set's rows of `qgam_pinball.csv`. Row i is in fold i mod 5."""
    file, formula, taus = cases.file.iloc[0], cases.formula.iloc[0], cases.tau.to_numpy()
    path = HERE.parent / "tests" / "data" / file
    data = sb.read_table(path) if path.exists() else sb.example(path.stem)
    data = data.dropna(subset=list(set(re.findall(r"[\w.]+", formula)) & set(data))).reset_index(drop=True)
    response, loss = np.log(data.wage) if "wage" in data else data[formula.split()[0]], 0
    for fold in range(5):
        held = data.index % 5 == fold
        fitted = [sb.fit_quantile(formula, data[~held], tau, seed=fold, **options).predict(data[held]) for tau in taus]
        residuals = np.column_stack([response[held] - table.estimate for table in fitted])
        loss += (residuals * (taus - (residuals < 0))).sum(axis=0) / len(data)
    return len(data), loss / cases.qgam_pinball.to_numpy()


def real_data():
    heading("Data", "Rows", "Loss ratio at τ = 0.1, 0.5, 0.9", "With `borrow=False`")
    found = []
    for file, cases in pd.read_csv(HERE.parent / "tests" / "data" / "qgam_pinball.csv").groupby("file", sort=False):
        (count, borrowed), (_, alone) = (pinball_ratios(cases, borrow=borrow) for borrow in (True, False))
        found.append([borrowed, alone])
        row(Path(file).stem, f"{count:,}", *(", ".join(f"{x:.3f}" for x in ratios) for ratios in found[-1]))
    row("Geometric mean", "", *(f"{geometric_mean(ratios):.3f}" for ratios in np.swapaxes(found, 0, 1)))


def main(parts=()):
    warnings.filterwarnings("ignore", ".*outside the training range")
    for part in (six_laws, other_designs, real_data):
        if not parts or part.__name__ in parts:
            part()


if __name__ == "__main__":
    main(sys.argv[1:])
