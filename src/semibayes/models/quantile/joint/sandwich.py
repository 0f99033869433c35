"""The covariance of theta's score, where it is not the one that weighted the equations."""

import numpy as np

from semibayes.inference.newton import Solution
from semibayes.inference.sandwich import cluster_leverages, cluster_sums, corrected_residuals, satterthwaite
from semibayes.models.quantile.joint.densities import MOST_ENTRIES, density_corrections, evident_share, squared_sizes
from semibayes.models.quantile.joint.indicators import summed
from semibayes.models.quantile.joint.likelihood import JointLikelihood

_OWN_INTERCEPT = 0.1  # a cluster that keeps less of its mean error has as good as an intercept of its own
_ROWS_AT_ONCE = 16384


def sandwich(
    likelihood: JointLikelihood, found: Solution, unsure: np.ndarray, parallel: bool
) -> tuple[np.ndarray, float | None]:
    """Theta's covariance, and its degrees of freedom if they are few. `unsure` is a root of what the deltas add to it.

    `parallel` quantiles have no densities but the pilot's.
    """
    problem, coordinates, working = likelihood.problem, likelihood.coordinates, found.precision.covariance
    plain = problem.observed is None and not likelihood.groups and not parallel
    corrected = plain and len(likelihood.grid) * problem.design.size**2 <= MOST_ENTRIES
    if problem.clusters is None:
        meat, df = _independent(likelihood, corrected), None
    else:
        meat, df = _clustered(likelihood, problem.clusters, working)
    covariance = working + unsure @ unsure.T
    if meat is not None:
        covariance += working @ (meat - found.curvature.dense) @ working
    if corrected:
        corrections = density_corrections(likelihood.at, likelihood.pilot, likelihood.grid, likelihood.jacobian)
        scores = np.vstack([likelihood.weighting.instruments(contrast) for contrast in likelihood.contrasts.T])
        moved = (corrections @ coordinates.directions)[..., coordinates.index] * coordinates.shapes[:, None]
        bread = np.linalg.inv(np.eye(len(working)) + working @ (scores.T @ np.vstack(moved)))
        covariance = bread @ covariance @ bread.T
    return covariance, df


def _independent(likelihood: JointLikelihood, corrected: bool) -> np.ndarray | None:
    """A row's score depends on which two levels it lies between. So all that is needed is each such bin's G.

    Weights may follow the errors, and under an approximate formula the covariates do.
    """
    problem, design, grid = likelihood.problem, likelihood.problem.design, likelihood.grid
    shares, share = np.diff(grid.levels, prepend=0, append=1), 0.0
    weighted = problem.weights is not None and problem.observed is None

    def part(rows: slice) -> tuple[np.ndarray, np.ndarray | float]:
        below = np.maximum.accumulate(likelihood.at.below(rows), axis=1)
        weights = np.diff(below, prepend=0, append=1) * problem.mass[rows, None] ** 2
        return weights.sum(axis=0), design.rows.take(rows).grams(weights) if corrected else 0.0

    if weighted or corrected:
        totals, raw = summed(len(design), part)
        shares = totals / totals.sum() if weighted else shares
    if corrected:
        gaps = design.basis.T @ raw @ design.basis - (totals / totals.sum())[:, None, None] * likelihood.gram
        location = likelihood.pilot.location
        sizes = squared_sizes(gaps.cumsum(axis=0)[:-1], location.precision.covariance) / grid.bridge.diagonal()
        noise = np.sum(problem.mass**4 * location.variances**2)
        share = float(evident_share(np.average(sizes, weights=np.gradient(grid.levels)), noise))
    if not (share or weighted or likelihood.apart):
        return None
    gram = likelihood.groups.covariance if likelihood.groups and likelihood.apart else likelihood.gram
    meat = np.zeros_like(likelihood.weighting.information)
    for position, scores in enumerate(grid.levels - np.triu(np.ones((len(shares), len(grid))))):
        instruments = likelihood.weighting.instruments(likelihood.contrasts @ scores)
        meat += instruments.T @ (shares[position] * gram + (share * gaps[position] if share else 0)) @ instruments
    return meat


def _clustered(likelihood: JointLikelihood, clusters: np.ndarray, covariance: np.ndarray) -> tuple[np.ndarray, float]:
    problem, design, groups = likelihood.problem, likelihood.problem.design, likelihood.groups
    location = likelihood.coordinates.loadings(likelihood.location)
    weights = groups.weights if groups else likelihood.slope**2 * problem.mass / likelihood.pilot.scales**2
    hat = location @ covariance @ location.T
    kept = 1 - cluster_leverages(design, weights, clusters, groups.elimination if groups else None, hat)[1]
    alone, crossed = kept < _OWN_INTERCEPT, bool(groups) and not design.groups.within(clusters)
    kept[alone] = np.inf
    grid, count = likelihood.grid, len(kept)
    instruments = [likelihood.weighting.instruments(contrast) for contrast in likelihood.contrasts.T]  # by level
    shift = np.tensordot(grid.densities / likelihood.slope, instruments, 1)  # of a unit location score
    meat, influences = np.zeros_like(covariance), np.empty(count)
    order, ends = clusters.argsort(kind="stable"), np.append(0, np.bincount(clusters).cumsum())
    edges = np.unique([*np.searchsorted(ends, np.arange(0, len(order), _ROWS_AT_ONCE)), count])
    for first, last in zip(edges, edges[1:], strict=False):
        rows = order[ends[first] : ends[last]]
        some, codes, mass = design.take(rows), clusters[rows] - np.int32(first), problem.mass[rows]
        residuals = (grid.levels - likelihood.at.below(rows)).T
        scores = mass * np.array([corrected_residuals(own, mass, codes, kept[first:last], count) for own in residuals])
        sums = sum(cluster_sums(some, own, codes) @ matrix for own, matrix in zip(scores, instruments, strict=True))
        located = likelihood.locator @ scores
        if groups and crossed:
            sums -= some.groups.cluster_products(located, codes, groups.elimination.regression) @ shift
        meat += np.transpose(sums) @ sums
        influences[first:last] = np.bincount(codes, located)
    if groups and crossed:
        meat += shift.T @ (groups.scatter.T @ groups.scatter) @ shift
    if alone.any():  # their residuals say nothing of their mean errors, so those are taken as of independent rows
        sums = cluster_sums(design, problem.mass**2, clusters)[alone]
        gram = (sums.T / np.bincount(clusters, problem.mass**2)[alone]) @ sums
        for mixture in np.linalg.cholesky(grid.bridge).T:
            matrix = np.tensordot(mixture, instruments, 1)
            meat += matrix.T @ gram @ matrix
    return meat, satterthwaite(influences, count - 1)
