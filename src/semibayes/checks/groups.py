"""Whether random intercepts follow a covariate: its slope between groups against that within them (Mundlak's test)."""

import numpy as np
from scipy.special import ndtri

from semibayes.checks.findings import FALSE_ALARMS, Finding, brief, judged
from semibayes.checks.scores import Evidence
from semibayes.inference.robust import thinned
from semibayes.results.groups import components
from semibayes.terms import CurveBlock, LinearBlock, RandomBlock

_MOST_GROUPS, _MOST_ROWS = 5000, 100_000  # more would only show differences too small to matter
_NOTHING = 1e-6  # of a column's length: what is left of it is rounding
_GROSS = 0.75  # a correlation with the groups' mean residuals: limits that allow it mean nothing
_TOO_FEW = (
    "The groups are too few, or a covariate varies too little within them, to tell whether their effects follow it."
)


def group_effects(evidence: Evidence) -> list[Finding]:
    """It tests how the fit was made, so new rows have nothing to add."""
    blocks = [block for block in evidence.layout.of(RandomBlock) if evidence.observed.training and block.intercept]
    return [finding for block in blocks for finding in _findings(evidence, block, FALSE_ALARMS / len(blocks))]


def _findings(evidence: Evidence, block: RandomBlock, risk: float) -> list[Finding]:
    """Each covariate's group means are added in turn to a mixed model of what the fit leaves to the groups."""
    series = int(np.abs(np.array(evidence.fit.keys.get("tau", [0.5])) - 0.5).argmin())
    codes, count = block.codes(evidence.values), len(block.levels)
    rows = np.flatnonzero(np.isin(codes, np.arange(count)[thinned(count, _MOST_GROUPS)]))
    rows = rows[thinned(len(rows), _MOST_ROWS)]
    residuals, weights = evidence.working(series)
    effects = block.components(evidence.values).times(components(evidence.fit.posterior, block)[0][series].ravel())
    codes, weights = np.unique(codes[rows], return_inverse=True)[1], weights[rows]
    names, columns = _columns(evidence, series, rows)
    response, mass = (residuals + effects)[rows], np.bincount(codes, weights)

    def means(values: np.ndarray, by: np.ndarray) -> np.ndarray:
        return (
            np.column_stack([np.bincount(codes, by * column) for column in values.T]) / np.bincount(codes, by)[:, None]
        )

    both = np.column_stack([columns, response])
    # A family's weights follow the groups' effects, so the means that are tested must not use them.
    centres, plain = means(both, weights), means(columns[:, : len(names)], evidence.weights[rows])
    varying = np.linalg.norm(both - centres[codes], axis=0) > _NOTHING * np.linalg.norm(both, axis=0)
    within = weights @ (response - centres[codes, -1]) ** 2 / max(len(rows) - len(mass), 1)
    between = max(centres[:, -1].var() - within * np.mean(1 / mass), 0)
    # Taking this share of each group's mean from its rows leaves them independent, with one variance.
    kept = np.maximum(np.sqrt(within / (within + mass * between + 1e-300)), _NOTHING)[codes, None]
    whitened = np.sqrt(weights)[:, None] * (both - (1 - kept) * centres[codes])
    added = np.column_stack([np.sqrt(weights)[:, None] * kept * plain[codes], whitened[:, -1]])
    lengths = np.linalg.norm(whitened[:, :-1], axis=0).clip(1e-300)
    absorbed, _, rank, _ = np.linalg.lstsq(whitened[:, :-1] / lengths, added, rcond=1e-9)
    left = added - whitened[:, :-1] / lengths @ absorbed
    residuals, sizes = left[:, -1], np.linalg.norm(left, axis=0)
    # There is nothing to compare for a covariate that is the same throughout each group, or in every group's mean.
    tested = [index for index in range(len(names)) if varying[index] and sizes[index] > _NOTHING * lengths[index]]
    units = [codes] if evidence.clusters is None else [codes, evidence.clusters[rows]]
    findings = []
    for index in tested:
        scores, information = left[:, index] * residuals, sizes[index] ** 2
        modelled = information * sizes[-1] ** 2 / max(len(rows) - rank, 1)
        variance = max(modelled, *(np.sum(np.bincount(unit, scores) ** 2) for unit in units))
        gap, limit = scores.sum() / information, ndtri(1 - risk / len(tested) / 2) * np.sqrt(variance) / information
        change = -gap * absorbed[index, index] / lengths[index]
        advice = (
            f"The effects of {block.name} follow {names[index]}, though the model takes them to be unrelated. So its "
            f"estimate mixes two slopes, and that within groups is about {brief(abs(change))} "
            f"{'higher' if change > 0 else 'lower'}. Add each group's mean of {names[index]} as a term."
        )
        blind = limit * centres[:, index].std() > _GROSS * centres[:, -1].std()
        measure = f"slope between less within, {block.name}"
        findings.append(
            judged("group effects", names[index], measure, gap, (-limit, limit), advice, _TOO_FEW * bool(blind))
        )
    return findings


def _columns(evidence: Evidence, series: int, rows: np.ndarray) -> tuple[list[str], np.ndarray]:
    """The covariates to test, which have names, and after them what else to hold equal.

    That is a constant, the errors' scale (by which a quantile lies off the mean), and the fitted curves.
    """
    layout, design = evidence.layout, evidence.design.take(rows)
    positions, coefficients = np.arange(layout.width), evidence.fit.posterior.mean[series]
    named = {
        name: design.times((positions == block.first + index).astype(float))
        for block in layout.of(LinearBlock)
        for index, name in enumerate(block.names)
    }
    others = [evidence.scales[rows]]
    for block in layout.of(CurveBlock):
        named |= {label: evidence.values[label][rows] for label in block.covariates if label not in named}
        others.append(design.times(coefficients * np.isin(positions, block.first + np.arange(block.size))))
    lines = np.column_stack([*(column - column.mean() for column in named.values()), np.ones(len(rows))])
    # Only what the covariates cannot stand in for is added, so that each keeps the whole of its slope.
    shapes, unit = np.column_stack(others), lines / np.linalg.norm(lines, axis=0).clip(1e-300)
    bends = shapes - unit @ np.linalg.lstsq(unit, shapes)[0]
    real = np.linalg.norm(bends, axis=0) > _NOTHING * np.linalg.norm(shapes, axis=0)
    return list(named), np.column_stack([lines, bends[:, real]])
