"""A fit's summary."""

import re
from collections.abc import Iterable
from functools import singledispatch

import numpy as np
import pandas as pd

from semibayes.families import Family
from semibayes.results.coefficients import coefficients
from semibayes.results.digits import Digits
from semibayes.results.estimates import COLUMNS, combine
from semibayes.results.mean_tables import BayesComparison, RestrictionTest
from semibayes.results.printout import Printout
from semibayes.results.selection import selection
from semibayes.results.state import FitState, MeanState, QuantileState
from semibayes.results.wide import baselines, group_spreads, shown_series
from semibayes.terms import Curve, RandomBlock

_POSTERIORS = {
    "calibrated": "quasi-posterior of the quantiles' estimating equations",
    "ald": "asymmetric Laplace (Yang & Huang 2025), not calibrated",
    "composite": "composite: slopes and curves common to all quantiles",
}


def summary(fit: FitState, level: float) -> Printout:
    own = _of_model(fit)
    return Printout(
        own.title,
        (*_data_facts(fit), *own.facts),
        (*_estimate_tables(fit, level), *own.tables),
        (*_curve_notes(fit), *condensed(fit.doubts)),
    )


def condensed(doubts: Iterable[str]) -> list[str]:
    """Of many doubts about quantiles that differ only in their figures, the first and the last."""
    alike: dict[str, list[str]] = {}
    for doubt in doubts:
        alike.setdefault(re.sub(r"\d[\d.,e-]*", "", doubt) if "tau=" in doubt else doubt, []).append(doubt)
    return [
        doubt
        for some in alike.values()
        for doubt in (some if len(some) < 4 else [some[0], f"{some[-1]} So too for {len(some) - 2} other quantiles."])
    ]


@singledispatch
def _of_model(fit: FitState) -> Printout:
    """The title, and the facts and tables that are particular to the model."""
    raise NotImplementedError


@_of_model.register
def _of_quantiles(fit: QuantileState) -> Printout:
    draws, convergence = fit.posterior.draws, fit.posterior.convergence
    method = "normal approximation, no MCMC"
    if draws is not None and convergence is not None:
        chains, length = draws.coefficients.shape[1:3]
        method = (
            f"MCMC, {chains} x {length:,} draws; least ESS {convergence.ess.min():,.0f}, "
            f"largest R-hat {convergence.rhat.max():.3f}"
        )
    quantiles = ", ".join(f"{tau:g}" for tau in fit.taus)
    if (shown := len(shown_series(fit))) < len(fit.taus):
        quantiles = f"{len(fit.taus)} from {fit.taus[0]:g} to {fit.taus[-1]:g}, of which the tables show {shown}"
    facts = [("Quantiles", quantiles), ("Posterior", _POSTERIORS[fit.kind]), ("Method", method)]
    if fit.process is not None and (masses := [f"{bound:g}" for bound in fit.process.bounds if np.isfinite(bound)]):
        facts.append(("Point mass", f"at {' and '.join(masses)}, beyond which no quantile is predicted"))
    return Printout("Bayesian quantile regression", tuple(facts))


@_of_model.register
def _of_mean(fit: MeanState) -> Printout:
    if fit.family is not None:
        return _of_family(fit, fit.family)
    estimator = "profile least squares" if fit.spec.curves else "least squares"
    if fit.bayes is not None:
        estimator = "linear Bayes estimator"
    elif fit.liu is not None:
        estimator = f"Liu estimator with d = {fit.liu:g}"
    known, noise = fit.noise.sigma_df is None, fit.noise
    source = "given" if known else f"on {noise.residual_df:,.1f} degrees of freedom"
    intervals = "assume the given error SD" if known else "allow for unequal variances"
    facts = [
        ("Error SD", f"{np.sqrt(noise.variance_used):.4g}, {source}"),
        ("Intervals", "allow for correlation within clusters" if fit.origin.cluster is not None else intervals),
    ]
    if fit.restrictions is not None:
        facts.append(("Restricted to", fit.restrictions))
    for term in fit.locals:
        source = "chosen from the data" if term.chosen else "given"
        facts.append((term.name, f"bandwidth {term.bandwidth:.4g}, {source}; edf {term.edf:.1f}"))
    comparison = () if fit.bayes is None else BayesComparison.of(fit).headline()
    test = () if fit.test is None else RestrictionTest.of(fit).headline()
    return Printout(f"Mean regression: {estimator}", tuple(facts), (*comparison, *test))


def _of_family(fit: MeanState, family: Family) -> Printout:
    origin = fit.origin
    facts = [("Family", ", ".join(filter(None, [family.name, f"{family.link.name} link", family.describe()])))]
    if origin.labels:
        facts.append(("Success", f"{origin.labels[1]}, against {origin.labels[0]}"))
    if origin.trials is not None:
        facts.append(("Trials", origin.trials))
    intervals = "from the likelihood" if fit.posterior.t_df is None else "allow for variances that are not the family's"
    facts.append(("Intervals", intervals if origin.cluster is None else "allow for correlation within clusters"))
    return Printout(f"Mean regression: {family.name} family", tuple(facts))


def _data_facts(fit: FitState) -> list[tuple[str, str]]:
    origin = fit.origin
    rows = f"{origin.rows:,} used"
    rows += f", {origin.incomplete:,} dropped as incomplete" if origin.incomplete else ""
    rows += f", {origin.censored:,} censored" if origin.censored else ""
    facts = [("Formula", fit.formula), ("Rows", rows)]
    if origin.weights is not None:
        facts.append(("Weights", origin.weights))
    if origin.cluster is not None:
        facts.append(("Clusters", f"{origin.cluster_count:,} in {origin.cluster}"))
    if found := baselines(fit.spec):
        facts.append(("Baselines", ", ".join(f"{label}[{level}]" for label, level in found.items())))
    return facts


def _estimate_tables(fit: FitState, level: float) -> list[tuple[str, pd.DataFrame]]:
    tables = []
    if fit.spec.linear_names:
        coef = coefficients(fit, level)
        tables.append(_linear_table(fit, coef, level))
        if fit.family is not None and fit.spec.layout.formula.intercept and len(coef) > 1:
            tables.append(_ratio_table(coef.iloc[1:], fit.family))
    tables += [_curve_table(fit, curve, level) for curve in fit.spec.curves]
    if fit.spec.layout.of(RandomBlock):
        spreads = group_spreads(fit, list(shown_series(fit))).rename(columns={"mean": "estimate"})
        tables.append(("Random effects, between groups", spreads))
    if fit.selection is not None:
        tables.append(("Probability that each term is", selection(fit).round(3)))
    return tables


def _linear_table(fit: FitState, coef: pd.DataFrame, level: float) -> tuple[str, pd.DataFrame]:
    names, shown = fit.spec.linear_names, shown_series(fit)
    if len(shown) == 1:
        return f"Linear terms, with {100 * level:g}% intervals", coef[["term", *COLUMNS]]
    values = coef[list(COLUMNS)].to_numpy().reshape(-1, len(names), len(COLUMNS))[list(shown.values())]
    digits = Digits.of_estimates(values[..., 0], values[..., 1])
    table = {"term": [line for name in names for line in (name, "")]}
    for heading, rows in zip(shown, values, strict=True):
        table[heading] = [line for row in rows for line in (digits.with_sd(*row[:2]), digits.interval(*row[2:]))]
    return f"Linear terms: estimate (sd) and [{100 * level:g}% interval]", pd.DataFrame(table)


def _ratio_table(slopes: pd.DataFrame, family: Family) -> tuple[str, pd.DataFrame]:
    with np.errstate(over="ignore"):
        ratios = np.exp(slopes[["estimate", "lower", "upper"]].to_numpy())
    table = pd.DataFrame(ratios, slopes["term"], [family.ratio, "lower", "upper"]).reset_index()
    return f"{family.ratio.capitalize()}s, for one more unit or against the baseline", table


def _curve_notes(fit: FitState) -> list[str]:
    notes: dict[str, None] = {}
    for curve in fit.spec.curves:
        block = curve.block
        if curve.centred and block.by is not None:
            notes[f"{block.name} is centred, as the model already has the constant effect of {block.by}."] = None
        if curve.detrended:
            notes[f"{curve.name} leaves out a straight-line part that other terms already hold."] = None
    return list(notes)


def _curve_table(fit: FitState, curve: Curve, level: float) -> tuple[str, pd.DataFrame]:
    """The curve at a few round values of its covariate: down the page for several quantiles, and else across it."""
    block, layout = curve.block, fit.spec.layout
    shares = [0.1, 0.3, 0.5, 0.7, 0.9] if len(block.splines) == 1 else [0.15, 0.85]
    axes = np.meshgrid(*(round_points(spline.breaks, shares) for spline in block.splines), indexing="ij")
    values = {label: axis.ravel() for label, axis in zip(block.covariates, axes, strict=True)}
    shown, held = shown_series(fit), curve.has_rows(values)
    series, covariates = list(shown.values()), ", ".join(block.covariates)
    estimate, sd = combine(fit.posterior, curve.matrix(values, layout.width), level).values[:2, series]
    digits = Digits.of_estimates(estimate[:, held], sd[:, held])
    rows = {
        point_text(fit, dict(zip(values, point, strict=True))): [
            digits.with_sd(*pair) if held[index] else "no rows"
            for pair in zip(estimate[:, index], sd[:, index], strict=True)
        ]
        for index, point in enumerate(zip(*values.values(), strict=True))
    }
    if curve.coordinates[1]:
        rows["edf"] = [f"{edf:.1f}" for edf in fit.posterior.edf[series, slice(*curve.coordinates)].sum(axis=1)]
    table = pd.DataFrame(rows, list(shown))
    table = table.T.reset_index(names=covariates) if len(shown) > 1 else table.reset_index(names="")
    return f"{curve.name}: estimate (sd) at values of {covariates}", table


def point_text(fit: FitState, point: dict[str, float]) -> str:
    """Values of covariates, with times as times."""
    known = (fit.spec.layout.shown(label, [value])[0] for label, value in point.items())
    return ", ".join(
        f"{x:z.10g}" if isinstance(x, float) else f"{x:%Y-%m-%d %H:%M}".removesuffix(" 00:00") for x in known
    )


def round_points(breaks: np.ndarray, shares: list[float]) -> np.ndarray:
    points = np.interp(shares, np.linspace(0, 1, len(breaks)), breaks)
    return np.round(points, -int(np.floor(np.log10(np.diff(points).min() / 2))))
