"""Where the separate fits of neighbouring quantiles cross. Predictions are sorted there."""

from itertools import groupby

import numpy as np
import pandas as pd

from semibayes.checks.bins import Bins
from semibayes.checks.findings import Finding
from semibayes.checks.scores import Evidence
from semibayes.results.scales import bounds_of

_MOST_SDS = 3.0
_MOST_OF_THEM = 0.8
_COLUMNS = ["tau", "next_tau", "rows", "share", "gap", "gap_sds", "worst_row", "where"]


def crossings(evidence: Evidence, covariates: list[Bins]) -> tuple[list[Finding], pd.DataFrame]:
    """The table has a row for each pair that crosses."""
    taus, anywhere = evidence.fit.keys.get("tau", ()), np.zeros(len(evidence.observed), bool)
    pairs: list[tuple] = []
    if len(taus) < 2:
        return [], pd.DataFrame(pairs, columns=_COLUMNS)
    estimates, sds = evidence.fitted(ordered=False)
    estimates = np.clip(estimates, *bounds_of(evidence.fit))  # quantiles inside one point mass are equal
    for index in range(len(taus) - 1):
        gaps = estimates[index] - estimates[index + 1]
        crossed = np.flatnonzero(gaps > 0)
        if len(crossed):
            anywhere[crossed] = True
            sizes = gaps[crossed] / np.hypot(*sds[index : index + 2, crossed]).clip(1e-300)
            worst = evidence.observed.rows.index[crossed[sizes.argmax()]]
            extent = len(crossed), len(crossed) / len(gaps), gaps.max(), sizes.max()
            pairs.append((*taus[index : index + 2], *extent, worst, _where(crossed, covariates)))
    table = pd.DataFrame(pairs, columns=_COLUMNS)
    found = ("crossing", "separate fits", f"largest gap in SDs ({anywhere.sum():,} rows cross)")
    if not pairs:
        return [Finding(*found, 0.0, upper=_MOST_SDS)], table
    worst = table.iloc[int(table["gap_sds"].argmax())]
    seen = (
        f"The separate fits cross at {anywhere.sum():,} of the {len(anywhere):,} rows, mostly "
        f"{_where(np.flatnonzero(anywhere), covariates)}; furthest for tau={worst['tau']:g} and {worst['next_tau']:g}, "
        f"at the row with index {worst['worst_row']}. Predictions there are sorted, so they do not cross. "
    )
    if worst["gap_sds"] <= _MOST_SDS:
        return [
            Finding(
                *found,
                worst["gap_sds"],
                upper=_MOST_SDS,
                status="note",
                advice=seen + "The gaps are within the fits' uncertainty.",
            )
        ], table
    advice = (
        seen + "The gap is more than chance explains: add a curve or an interaction there, or transform the response."
    )
    return [Finding(*found, worst["gap_sds"], upper=_MOST_SDS, status="problem", advice=advice)], table


def _where(rows: np.ndarray, covariates: list[Bins]) -> str:
    """The bins that hold most of these rows, along the covariate where those bins hold the fewest others."""
    best, description = 0.9, "at no particular place"
    for bins in covariates:
        counts, sizes = np.bincount(bins.cells[rows], minlength=len(bins)), np.bincount(bins.cells)
        densest = np.argsort(-counts / sizes, kind="stable")
        chosen = np.sort(densest[: np.searchsorted(counts[densest].cumsum(), _MOST_OF_THEM * len(rows)) + 1])
        if sizes[chosen].sum() / sizes.sum() < best:
            runs = [[cell for _, cell in run] for _, run in groupby(enumerate(chosen), lambda pair: pair[1] - pair[0])]
            best = sizes[chosen].sum() / sizes.sum()
            description = f"where {bins.label} is {' or '.join(bins.name(run[0], run[-1]) for run in runs)}"
    return description
