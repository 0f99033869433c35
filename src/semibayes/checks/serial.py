"""Whether neighbouring rows, in the table or in time, have similar residuals."""

from dataclasses import replace

import numpy as np
from scipy.special import ndtri

from semibayes.checks.bins import equal_cells
from semibayes.checks.findings import FALSE_ALARMS, Finding, judged
from semibayes.checks.scores import Evidence
from semibayes.inference.robust import kaplan_meier

_HARMLESS = 0.05
_HARMLESS_BETWEEN_BLOCKS = 0.1
_LEAST_NEIGHBOURS = 10
_LEAST_BLOCKS = 20
_GROSS = 0.5  # a correlation that trebles the variance of a mean: a limit beyond it means nothing
_ROW_ORDER = "row order"
_TOO_FEW = "There are too few rows or clusters to tell whether neighbours are correlated."
_ALIKE = (
    "Clusters that are neighbours in the table are alike, but their rows are not seen to run on as a series does. "
    "That is harmless if the clusters were sorted by their responses. If they belong to larger units, as pupils do to "
    "schools, the intervals are too narrow: cluster by those units, or else by blocks of about {} rows."
)


def serial_correlation(evidence: Evidence, times: dict[str, np.ndarray]) -> list[Finding]:
    steps = np.diff(evidence.observed.sample.response)
    orders: dict[str, np.ndarray | slice] = {}
    for name, time in times.items():
        orders[f"order of {name}"] = slice(None) if (np.diff(time) >= 0).all() else time.argsort(kind="stable")
    # In a table that is sorted by the response, neighbours are alike for that reason alone.
    if (steps < 0).any() and (steps > 0).any() and not any(isinstance(order, slice) for order in orders.values()):
        orders[_ROW_ORDER] = slice(None)
    scores, findings = _pooled_scores(evidence), []
    for name, order in orders.items():
        series, starts = scores[order], np.arange(len(scores))
        if evidence.clusters is not None:  # only correlation from one cluster to the next is not allowed for
            starts = _run_starts(evidence.clusters[order])
            series = np.add.reduceat(series, starts)
        series = series - series.mean()
        if len(series) <= _LEAST_NEIGHBOURS or not series.any():
            continue
        products, blocked = series[1:] * series[:-1], len(series) <= len(scores) / 2
        chance = ndtri(1 - FALSE_ALARMS / len(orders)) * np.linalg.norm(products) / (series @ series)
        limit = max(chance, _HARMLESS_BETWEEN_BLOCKS if blocked else _HARMLESS)
        correlation, unit = products.sum() / (series @ series), "clusters" if blocked else "rows"
        length = _block_length(correlation, len(scores), len(scores) / len(series))
        found = ("serial correlation", name, f"between neighbouring {unit}", correlation, (-np.inf, limit))
        finding = judged(*found, _advice(evidence, name, order, length), _TOO_FEW * bool(limit > _GROSS))
        if finding.status == "problem" and name == _ROW_ORDER and blocked and not _runs_on(evidence, starts):
            finding = replace(finding, status="note", advice=_ALIKE.format(length))
        findings.append(finding)
    return findings


def _run_starts(codes: np.ndarray) -> np.ndarray:
    return np.flatnonzero(np.diff(codes, prepend=codes[0] - 1))


def _runs_on(evidence: Evidence, starts: np.ndarray) -> bool:
    """In a series cut into blocks, the rows that meet at a cut are nearer than the two blocks' far ends.

    In a table that is merely sorted by cluster they are not, however alike the clusters.
    """
    ranks = (evidence.observed.sample.response - evidence.estimates.mean(axis=0)).argsort().argsort()
    first, last = ranks[starts], ranks[np.append(starts[1:], len(ranks)) - 1]
    gains = np.abs(last[1:] - first[:-1]) - np.abs(first[1:] - last[:-1])
    return bool(gains.mean() > ndtri(1 - FALSE_ALARMS) * gains.std() / np.sqrt(len(gains)))


def _pooled_scores(evidence: Evidence) -> np.ndarray:
    sample, pooled = evidence.observed.sample, np.zeros(len(evidence.observed))
    for scores, estimate in zip(evidence.scores, evidence.estimates, strict=True):
        values = scores.values
        if sample.observed is not None and scores.tau is not None:
            side = evidence.layout.formula.censoring  # left censoring is right censoring of minus the response
            tau = scores.tau if side > 0 else 1 - scores.tau
            values = side * _censored_scores(side * (sample.response - estimate), sample.observed, tau)
        values = values / np.sqrt(scores.variance)
        if scores.slack is not None:
            # With ties, the scores' mean depends on where the quantile lies between two heaps.
            cells = equal_cells(estimate, min(max(len(values) // 30, 1), 200))
            values = values - (np.bincount(cells, values) / np.bincount(cells))[cells]
        pooled += values
    return pooled


def _censored_scores(residuals: np.ndarray, observed: np.ndarray, tau: float) -> np.ndarray:
    """A censored row counts by its Kaplan-Meier chance of ending below the quantile.

    Late entrants are censored early, so any fixed value would make neighbours look alike.
    """
    (order, shares), passed = kaplan_meier(residuals, observed, np.ones(len(residuals))), np.empty(len(residuals))
    passed[order] = np.minimum(shares.cumsum(), tau)
    return (residuals < 0) * np.where(observed, 1, (tau - passed) / (1 - passed)) - tau


def _block_length(correlation: float, rows: int, run: float) -> int:
    """A block should be many times as long as the residuals' memory, and yet leave enough blocks."""
    wanted = run * 20 * (1 + correlation) / max(1 - correlation, 0.01)
    return int(float(f"{max(min(wanted, rows / _LEAST_BLOCKS), 2):.2g}"))


def _advice(evidence: Evidence, name: str, order: np.ndarray | slice, length: int) -> str:
    rows, group = len(evidence.observed), evidence.grouping
    if (
        group is not None
        and evidence.clusters is None
        and len(_run_starts(group.codes(evidence.values)[order])) <= rows / 2
    ):
        return (
            f"Within the groups of {group.group}, residuals are correlated in the {name}, which {group.name} does "
            "not allow for, so the intervals are too narrow. "
            f"Keep the term, and also name {group.factors[0]} as the cluster."
        )
    return (
        f"Residuals are correlated in the {name}, so the intervals are too narrow. Unless a trend or a season is "
        f"missing from the formula, cluster by blocks: with the rows in that order, set data['block'] = "
        f"np.arange(len(data)) // {length} and refit with cluster='block'. "
        "If they are repeated measures, cluster by subject."
    )
