"""Whether neighbouring rows, in the table or in time, have similar residuals."""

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


def serial_correlation(evidence: Evidence, times: dict[str, np.ndarray]) -> list[Finding]:
    steps = np.diff(evidence.observed.sample.response)
    orders: dict[str, np.ndarray | slice] = {}
    for name, time in times.items():
        orders[f"order of {name}"] = slice(None) if (np.diff(time) >= 0).all() else time.argsort(kind="stable")
    # In a table that is sorted by the response, neighbours are alike for that reason alone.
    if (steps < 0).any() and (steps > 0).any() and not any(isinstance(order, slice) for order in orders.values()):
        orders["row order"] = slice(None)
    scores, findings = _pooled_scores(evidence), []
    for name, order in orders.items():
        series = scores[order]
        if evidence.clusters is not None:  # only correlation from one cluster to the next is not allowed for
            series = np.add.reduceat(series, np.flatnonzero(np.diff(evidence.clusters[order], prepend=-1)))
        series = series - series.mean()
        if len(series) <= _LEAST_NEIGHBOURS or not series.any():
            continue
        products, blocked = series[1:] * series[:-1], len(series) < len(scores) / 2
        chance = ndtri(1 - FALSE_ALARMS / len(orders)) * np.linalg.norm(products) / (series @ series)
        limit = max(chance, _HARMLESS_BETWEEN_BLOCKS if blocked else _HARMLESS)
        correlation, unit = products.sum() / (series @ series), "clusters" if blocked else "rows"
        advice = _advice(name, correlation, len(scores), len(scores) / len(series))
        findings.append(
            judged("serial correlation", name, f"between neighbouring {unit}", correlation, (-np.inf, limit), advice)
        )
    return findings


def _pooled_scores(evidence: Evidence) -> np.ndarray:
    sample, pooled = evidence.observed.sample, np.zeros(len(evidence.observed))
    for scores, estimate in zip(evidence.scores, evidence.estimates, strict=True):
        values = scores.values
        if sample.observed is not None and scores.tau is not None:
            values = _censored_scores(sample.response - estimate, sample.observed, scores.tau)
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


def _advice(order: str, correlation: float, rows: int, run: float) -> str:
    # A block should be many times as long as the residuals' memory, and yet leave enough blocks.
    wanted = run * 20 * (1 + correlation) / max(1 - correlation, 0.01)
    length = int(float(f"{max(min(wanted, rows / _LEAST_BLOCKS), 2):.2g}"))
    return (
        f"Residuals are correlated in the {order}, so the intervals are too narrow. Unless a trend or a season is "
        f"missing from the formula, cluster by blocks: with the rows in that order, set data['block'] = "
        f"np.arange(len(data)) // {length} and refit with cluster='block'. "
        "If they are repeated measures, cluster by subject."
    )
