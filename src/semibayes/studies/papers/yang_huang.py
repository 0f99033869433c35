"""Yang & Huang's (2025) simulation: the data, the three methods, and what is recorded of each fit."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

import semibayes as sb
from semibayes.studies.simulation import Study

SIZES = (100, 200)
ERRORS = {"normal": "N(0, 1)", "t3": "t(3)", "chisq2": "χ²(2)"}
METHODS = {"pspline": "P-spline", "bspline": "B-spline", "default": "default"}
TAUS = (0.1, 0.3, 0.5, 0.7, 0.9)
COMPARED_TAUS = (0.3, 0.5, 0.7)  # those of Table 2
COMPARED_SIZE = 200  # Table 2 gives none
SLOPES = {"beta1": ("x1", 1.0), "beta2": ("x2", 2.0)}
CURVES = {"alpha1": "s(u, by=z1)", "alpha2": "s(u, by=z2)"}
WARMUP, DRAWS = 1000, 5000
_SCORED_POINTS = 20


def true_curve(name: str, u: Any) -> Any:
    return 2 * np.sin(2 * np.pi * u) if name == "alpha1" else (1 - 2 * u) ** 2


def study(normal_u: bool, full_grid: bool) -> Study:
    fits = {method: partial(_fit, method, None) for method in METHODS}
    settings = {"n": SIZES, "error": list(ERRORS), "u": _law_of_u(normal_u), "grid": "full" if full_grid else "paper"}
    whole = Study.of(generate, fits, score, settings, "yang-huang")
    return replace(whole, applies=lambda cell, method: bool(quantiles(method, cell["n"], cell["error"], cell["grid"])))


def illustration(like: Study) -> Study:
    """The median, fitted to the study's own data sets, with the traces and curves that the figures show."""
    fits = {method: partial(_fit, method, (0.5,)) for method in METHODS}
    return Study.of(generate, fits, _illustrate, like.cells)


def quantiles(method: str, n: int, error: str, grid: str) -> tuple[float, ...]:
    """The paper's grid has the outer quantiles for normal errors alone, and the B-spline in Table 2 alone."""
    if grid == "full":
        return TAUS
    if method == "bspline":
        return COMPARED_TAUS if n == COMPARED_SIZE else ()
    return TAUS if error == "normal" else COMPARED_TAUS


def _law_of_u(normal_u: bool) -> str:
    return "normal" if normal_u else "uniform"


def generate(rng: np.random.Generator, n: int, error: str, u: str) -> pd.DataFrame:
    x1, x2, z1, z2 = rng.standard_normal((4, n))
    index = rng.standard_normal(n) if u == "normal" else rng.uniform(size=n)
    noise: Any = {"normal": rng.standard_normal, "t3": partial(rng.standard_t, 3), "chisq2": partial(rng.chisquare, 2)}
    linear = SLOPES["beta1"][1] * x1 + SLOPES["beta2"][1] * x2
    y = linear + true_curve("alpha1", index) * z1 + true_curve("alpha2", index) * z2 + noise[error](n)
    return pd.DataFrame({"y": y, "x1": x1, "x2": x2, "z1": z1, "z2": z2, "u": index})


def _fit(
    method: str, taus: tuple[float, ...] | None, data: pd.DataFrame, seed: int, n: int, error: str, u: str, grid: str
) -> Any:
    taus = taus or quantiles(method, n, error, grid)
    if method == "default":
        formula = "y ~ x1 + x2 + s(u, by=z1) + s(u, by=z2)"
        return sb.fit_quantile(formula, data, taus, sampling=sb.Sampling(threads=1), seed=seed)
    domain = (0, 1) if u == "uniform" else (float(data["u"].min()), float(data["u"].max()))
    knots = f"k=18, degree=2, order=2, domain={domain}, fx={method == 'bspline'}"
    return sb.fit_quantile(
        f"y ~ x1 + x2 + s(u, by=z1, {knots}) + s(u, by=z2, {knots})",
        data,
        taus,
        posterior="ald",
        prior=sb.Prior(sd=10, smoothing=(1, 0.005), scale=(0.01, 0.01)),
        sampling=sb.Sampling(chains=1, draws=DRAWS, warmup=WARMUP, threads=1),
        seed=seed,
    )


def score(fit: Any, data: pd.DataFrame) -> pd.DataFrame:
    """A row for each quantile and parameter. A curve's is an average over evenly spaced quantiles of the sample's u."""
    points = np.quantile(data["u"], (np.arange(_SCORED_POINTS) + 0.5) / _SCORED_POINTS)
    coef, parts = fit.coef(), []
    for name, (term, truth) in SLOPES.items():
        parts.append(coef[coef["term"] == term].assign(parameter=name, truth=truth))
    for name, term in CURVES.items():
        curve = fit.curve(term, at=points)
        parts.append(curve.assign(parameter=name, truth=true_curve(name, curve["u"])))
    rows = pd.concat(parts, ignore_index=True)
    if not np.isfinite(rows[["estimate", "sd", "lower", "upper"]].to_numpy()).all():
        raise FloatingPointError("an estimate or its interval is not finite")
    rows = rows.assign(
        squared_error=(rows["estimate"] - rows["truth"]) ** 2,
        coverage=rows["truth"].between(rows["lower"], rows["upper"]),
        width=rows["upper"] - rows["lower"],
        estimate=rows["estimate"].where(rows["parameter"].isin(SLOPES)),
        posterior_sd=rows["sd"],
    )
    columns = ["estimate", "posterior_sd", "squared_error", "coverage", "width"]
    return rows.groupby(["tau", "parameter"], sort=False)[columns].mean()


def _illustrate(fit: Any, data: pd.DataFrame) -> pd.DataFrame:
    """`at` is the iteration for a slope, and u for a curve."""
    draws, parts = fit.draws(), []
    for name, (term, truth) in SLOPES.items():
        trace = draws[term][0, 0]
        at = WARMUP + 1 + np.arange(len(trace))
        parts.append(pd.DataFrame({"parameter": name, "at": at, "truth": truth, "estimate": trace}))
    points = np.linspace(data["u"].min(), data["u"].max(), 151)
    for name, term in CURVES.items():
        curve = fit.curve(term, at=points)[["estimate", "lower", "upper"]]
        parts.append(curve.assign(parameter=name, at=points, truth=true_curve(name, points)))
    return pd.concat(parts, ignore_index=True)
