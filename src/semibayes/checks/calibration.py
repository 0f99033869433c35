"""The share of rows below each quantile, or the mean residual: overall and along each covariate."""

import numpy as np
import pandas as pd
from scipy.special import bdtrik, ndtr, ndtri

from semibayes.checks.bins import Bins
from semibayes.checks.findings import FALSE_ALARMS, Finding, brief, judged
from semibayes.checks.scores import Evidence, Scores, Totals
from semibayes.terms import LocalBlock, SmoothBlock

OVERALL = "(all rows)"
_ROUNDING = 1e-6
_GROSS = 1.0  # in SDs of the errors: limits that would let a fit be off by this much mean nothing


def calibration(evidence: Evidence, covariates: list[Bins]) -> tuple[list[Finding], pd.DataFrame]:
    """The limits hold for all bins, covariates and quantiles at once."""
    groupings = [Bins(OVERALL, np.zeros(len(evidence.observed), np.intp), [""], []), *covariates]
    risk = FALSE_ALARMS / len(groupings) / len(evidence.scores)
    tables = [_table(evidence, bins, risk / len(bins)) for bins in groupings]
    parts = [tables[0].iloc[[index]] for index in range(len(tables[0]))] + tables[1:]
    return [_finding(evidence, part) for part in parts], pd.concat(tables, ignore_index=True)


def _table(evidence: Evidence, bins: Bins, risk: float) -> pd.DataFrame:
    labels = {
        "covariate": bins.label,
        "bin": [bins.name(index, index) for index in range(len(bins))],
        "at": np.array(bins.at, object),
        "rows": np.bincount(bins.cells),
    }
    parts = []
    totals = evidence.totals(bins.cells, len(bins))
    for scores, estimate, total in zip(evidence.scores, evidence.estimates, totals, strict=True):
        if scores.tau is None:
            columns = _residuals(evidence, bins, scores, total, risk)
        else:
            columns = _shares(evidence, bins, scores.tau, estimate, total, risk)
        parts.append(pd.DataFrame(labels | columns))
    return pd.concat(parts, ignore_index=True)


def _shares(evidence: Evidence, bins: Bins, tau: float, estimate: np.ndarray, totals: Totals, risk: float) -> dict:
    """The shares as counted. The limits are binomial, for as many independent rows as would be equally precise.

    They are then moved by what the count and the scores disagree on, and widened by what the scores leave unsure.
    """
    mass = np.bincount(bins.cells, evidence.weights)
    share = np.bincount(bins.cells, evidence.weights * (evidence.observed.sample.response < estimate)) / mass
    rows = mass**2 * tau * (1 - tau) / totals.modelled
    least, least_above = (
        np.where((1 - chance) ** rows < risk / 2, bdtrik(risk / 2, rows, chance), 0) / rows for chance in (tau, 1 - tau)
    )
    moved, slack = share - tau - totals.sums / mass, totals.slack / mass + _ROUNDING
    lower, upper = np.clip([least + moved - slack, 1 - least_above + moved + slack], 0, 1)
    gross = ndtr(ndtri(tau) + _GROSS) - ndtr(ndtri(tau) - _GROSS)
    return {"tau": tau} | _judged("share", share, lower, upper, gross)


def _residuals(evidence: Evidence, bins: Bins, scores: Scores, totals: Totals, risk: float) -> dict:
    mass = np.bincount(bins.cells, evidence.weights)
    margin = ndtri(1 - risk / 2) * np.sqrt(totals.cautious) / mass
    sds = np.sqrt(np.bincount(bins.cells, evidence.weights * scores.variance) / mass)
    return _judged("residual", totals.sums / mass, -margin, margin, 2 * _GROSS * sds)


def _judged(name: str, measured: np.ndarray, lower: np.ndarray, upper: np.ndarray, gross: np.ndarray | float) -> dict:
    ok = (lower <= measured) & (measured <= upper)
    status = np.select([~ok, upper - lower > gross], ["problem", "cannot tell"], "ok")
    return {name: measured, "lower": lower, "upper": upper, "ok": ok, "status": status}


def _excess(table: pd.DataFrame) -> pd.Series:
    """Each bin's departure, as a multiple of what is allowed on that side."""
    measured, middle = table["share" if "tau" in table else "residual"], (table["lower"] + table["upper"]) / 2
    target = table["tau"].where(table["tau"].between(table["lower"], table["upper"]), middle) if "tau" in table else 0.0
    departure = measured - target
    allowed = (table["upper"] - target).where(departure > 0, target - table["lower"])
    return departure.abs() / allowed.clip(lower=1e-300) + ~table["ok"]


def _finding(evidence: Evidence, table: pd.DataFrame) -> Finding:
    """Of the worst bin. A covariate cannot tell when the bins that cannot hold most of its rows."""
    vague = table["status"] == "cannot tell"
    blind = table["ok"].all() and np.average(vague, weights=table["rows"]) > 0.5
    table = table[vague == blind]
    row = table.iloc[int(_excess(table).argmax())]
    label, quantile = row["covariate"], "tau" in row
    where = "" if label == OVERALL else f"Where {label} is {row['bin']}, "
    if quantile:
        check, measure, value = "share of rows below the quantile", f"tau={row['tau']:g}", row["share"]
        seen = f"{value:.1%} of the rows lie below the {row['tau']:g} quantile."
    else:
        check, measure, value = "mean residual", "mean", row["residual"]
        seen = f"{'t' if where else 'T'}he residuals average {brief(value)}{' SDs' * bool(evidence.fit.family)}."
    measure += "" if label == OVERALL else f", worst at {row['bin']}"
    advice = f"{where}{seen} {remedy(evidence, label)}"
    why = (
        f"Where the {check} cannot tell, a fit that was off by an SD of the errors could pass. The rows or clusters "
        f"are too few{', or too many rows are tied or censored' * quantile}."
    )
    return judged(check, label, measure, value, (row["lower"], row["upper"]), advice, why * bool(blind))


def remedy(evidence: Evidence, label: str) -> str:
    layout = evidence.layout
    if label == OVERALL:
        if not layout.formula.intercept:
            return "Give the formula an intercept."
        if not evidence.observed.training:
            return "These rows differ from the training rows: refit with them, or with what sets them apart."
        return "Look for a misfit along the covariates, or a prior that holds the fit away from the data."
    if any(label == offset.label for offset in layout.formula.offsets):
        return "An offset has a coefficient of exactly 1. Make it a term, so that the data can choose."
    if label in layout.levels:
        return f"Let the other terms differ by {label}, with by={label} in a curve or an interaction."
    if any(label in block.covariates for block in layout.of(LocalBlock)):
        return f"Lower the bandwidth of local({label}), or use s({label})."
    if any(label in block.covariates and block.by is None for block in layout.of(SmoothBlock)):
        return f"Raise k in the curve of {label}, drop a constraint on it, or add an interaction with by= or te()."
    return f"Let {label} have a curve, s({label}), or transform it."
