"""The share of rows below each quantile, or the mean residual: overall and along each covariate."""

import numpy as np
import pandas as pd
from scipy.special import bdtrik, ndtri

from semibayes.checks.bins import Bins
from semibayes.checks.findings import FALSE_ALARMS, Finding, brief, judged
from semibayes.checks.scores import Evidence, Totals
from semibayes.terms import LocalBlock, SmoothBlock

OVERALL = "(all rows)"
_ROUNDING = 1e-6


def calibration(evidence: Evidence, covariates: list[Bins]) -> tuple[list[Finding], pd.DataFrame]:
    """The limits hold for all bins, covariates and quantiles at once."""
    groupings = [Bins(OVERALL, np.zeros(len(evidence.observed), np.intp), [""], []), *covariates]
    risk = FALSE_ALARMS / len(groupings) / len(evidence.scores)
    tables = [_table(evidence, bins, risk / len(bins)) for bins in groupings]
    worst = [row for _, row in tables[0].iterrows()] + [
        table.iloc[int(_excess(table).argmax())] for table in tables[1:]
    ]
    return [_finding(evidence, row) for row in worst], pd.concat(tables, ignore_index=True)


def _table(evidence: Evidence, bins: Bins, risk: float) -> pd.DataFrame:
    mass = np.bincount(bins.cells, evidence.weights)
    labels = {
        "covariate": bins.label,
        "bin": [bins.name(index, index) for index in range(len(bins))],
        "at": np.array(bins.at, object),
        "rows": np.bincount(bins.cells),
    }
    parts = [
        pd.DataFrame(
            labels | (_residuals(totals, mass, risk) if scores.tau is None else _shares(scores.tau, totals, mass, risk))
        )
        for scores, totals in zip(evidence.scores, evidence.totals(bins.cells, len(bins)), strict=True)
    ]
    table = pd.concat(parts, ignore_index=True)
    return table.assign(ok=table.iloc[:, -3].between(table["lower"], table["upper"]))


def _shares(tau: float, totals: Totals, mass: np.ndarray, risk: float) -> dict:
    """Binomial limits, for as many independent rows as would be equally precise."""
    rows = mass**2 * tau * (1 - tau) / totals.modelled
    lower, upper = (
        np.where((1 - chance) ** rows < risk / 2, bdtrik(risk / 2, rows, chance), 0) / rows for chance in (tau, 1 - tau)
    )
    share = tau + totals.sums / mass
    share = np.where(share < _ROUNDING, 0, np.where(share > 1 - _ROUNDING, 1, share))
    return {"tau": tau, "share": share, "lower": lower, "upper": 1 - upper}


def _residuals(totals: Totals, mass: np.ndarray, risk: float) -> dict:
    margin = ndtri(1 - risk / 2) * np.sqrt(totals.cautious) / mass
    return {"residual": totals.sums / mass, "lower": -margin, "upper": margin}


def _excess(table: pd.DataFrame) -> pd.Series:
    """Each bin's departure, as a multiple of what is allowed on that side."""
    measured, target = (table["share"], table["tau"]) if "tau" in table else (table["residual"], 0.0)
    departure = measured - target
    allowed = (table["upper"] - target).where(departure > 0, target - table["lower"])
    return departure.abs() / allowed.clip(lower=1e-300) + ~table["ok"]


def _finding(evidence: Evidence, row: pd.Series) -> Finding:
    label, quantile = row["covariate"], "tau" in row
    where = "" if label == OVERALL else f"Where {label} is {row['bin']}, "
    if quantile:
        check, measure, value = "share of rows below the quantile", f"tau={row['tau']:g}", row["share"]
        seen = f"{value:.1%} of the rows lie below the {row['tau']:g} quantile."
    else:
        check, measure, value = "mean residual", "mean", row["residual"]
        seen = f"{'t' if where else 'T'}he residuals average {brief(value)}."
    measure += "" if label == OVERALL else f", worst at {row['bin']}"
    advice = f"{where}{seen} {_remedy(evidence, label)}"
    return judged(check, label, measure, value, (row["lower"], row["upper"]), advice)


def _remedy(evidence: Evidence, label: str) -> str:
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
