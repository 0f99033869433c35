"""Whether `k` is too small: do the scores hold a pattern that the curve's functions cannot follow?"""

import numpy as np
from scipy.special import chdtri

from semibayes.checks.bins import equal_cells
from semibayes.checks.findings import FALSE_ALARMS, Finding, judged
from semibayes.checks.scores import Evidence
from semibayes.terms import Curve, CurveBlock, SmoothBlock

# Cells for each function, by the number of covariates: few see a near miss best, and many see fast wiggles.
_FINENESS = {1: (2, 8), 2: (2, 4)}
_LEAST_ROWS = 2
_MOST_CELLS = 4000


def basis_sizes(evidence: Evidence) -> list[Finding]:
    blocks, findings = evidence.layout.of(SmoothBlock), []
    for block in blocks:
        curves = [curve for curve in evidence.fit.spec.curves if curve.block.name == block.name]
        fineness = _FINENESS[len(block.splines)]
        risk = FALSE_ALARMS / (len(blocks) * len(curves) * len(fineness) * len(evidence.scores))
        squares, df = np.concatenate([_misfits(evidence, block, cells) for cells in fineness], axis=2)
        for curve in curves:
            tested = df[curve.level] > 0  # else the curve can already pass through every distinct value
            if tested.any():
                counts = df[curve.level, tested]
                ratios, limits = squares[curve.level, tested] / counts, chdtri(counts, risk) / counts
                worst = np.argmax(ratios / limits)
                findings.append(_finding(evidence, curve, ratios[worst], limits[worst]))
    return findings


def _misfits(evidence: Evidence, block: CurveBlock, fineness: int) -> np.ndarray:
    """(2, level, tau): the chi-square of the cells' scores beyond the curve's own functions, and its df."""
    values, levels = evidence.values, max(len(block.levels), 1)
    most = min(len(evidence.observed) / levels / _LEAST_ROWS, _MOST_CELLS) ** (1 / len(block.splines))
    cells, count = np.zeros(len(evidence.observed), np.intp), 1
    for label, spline in zip(block.covariates, block.splines, strict=True):
        along = spline.wrapped(values[label])
        steps = equal_cells(along, max(min(fineness * spline.size, int(most)), 1))
        cells, count = cells * (steps.max() + 1) + steps, count * (steps.max() + 1)
        values = values | {label: along}
    factor = None
    if block.by is not None and block.levels:
        cells += count * values[block.by].astype(np.intp)
    elif block.by is not None:
        factor = values[block.by] - block.by_centre
    mass = evidence.weights if factor is None else evidence.weights * factor**2
    sizes, totals = np.bincount(cells, mass, levels * count), evidence.totals(cells, levels * count, factor)
    centres = {label: np.bincount(cells, mass * values[label], len(sizes)) for label in block.covariates}
    out = np.zeros((2, levels, len(totals)))
    for level in range(levels):
        used = level * count + np.flatnonzero(sizes[level * count : (level + 1) * count])
        points = {label: centre[used] / sizes[used] for label, centre in centres.items()}
        functions = block.shape_rows(points, evidence.layout.width).dense()[
            :, block.first : block.first + block.functions
        ]
        for index, total in enumerate(totals if len(used) else ()):
            sds = np.sqrt(total.cautious[used])
            shapes, standardised = functions * (sizes[used] / sds)[:, None], total.certain[used] / sds
            followed, _, rank, _ = np.linalg.lstsq(shapes, standardised, rcond=1e-7)
            out[:, level, index] = np.sum((standardised - shapes @ followed) ** 2), len(used) - rank
    return out


def _finding(evidence: Evidence, curve: Curve, ratio: float, limit: float) -> Finding:
    block = curve.block
    sizes = [spline.size - spline.degree * spline.cyclic for spline in block.splines]
    now, twice = (
        str(sizes[0] * times) if len(sizes) == 1 else str(tuple(size * times for size in sizes)) for times in (1, 2)
    )
    edf = evidence.fit.posterior.edf[:, slice(*curve.coordinates)].sum(axis=1).max()
    advice = (
        f"The residuals have a pattern along {' and '.join(block.covariates)} that {block.name} cannot follow with "
        f"k={now}. Refit with k={twice} or more. If it stays, look for a jump, a missing term or correlated rows."
    )
    return judged("basis size", curve.name, f"pattern left (k={now}, edf {edf:.1f})", ratio, (-np.inf, limit), advice)
