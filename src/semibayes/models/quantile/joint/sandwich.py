"""The covariance of theta's score, where it is not the one that weighted the equations."""

from functools import reduce

import numpy as np

from semibayes.inference.robust import thinned
from semibayes.inference.sandwich import cluster_leverages, cluster_sums, corrected_residuals, satterthwaite
from semibayes.linalg.roots import covariance_root
from semibayes.models.quantile.joint.densities import evident_share, squared_sizes
from semibayes.models.quantile.joint.indicators import Indicators, summed
from semibayes.models.quantile.joint.likelihood import JointLikelihood

_OWN_INTERCEPT = 0.25  # a cluster that keeps less of its mean error has as good as an intercept of its own
_CENTRAL = 0.401  # the degrees of freedom are the least at any level from 0.1 to 0.9
_ROWS_FOR_BLUR = 5000
_ROWS_AT_ONCE = 4096


def score_covariance(likelihood: JointLikelihood, covariance: np.ndarray) -> tuple[np.ndarray | None, float | None]:
    """None if it is the information. Also its degrees of freedom, if they are few. `covariance` is theta's."""
    if likelihood.problem.clusters is not None:
        return _clustered(likelihood, likelihood.problem.clusters, covariance)
    return _independent(likelihood), None


def blurred_away(likelihood: JointLikelihood, covariance: np.ndarray) -> np.ndarray | float:
    """The noise in the departures from the location that blurring the indicators averages out.

    The location keeps its own, so that its tests agree with its intervals. Clusters' sums are blurred already.
    """
    problem = likelihood.problem
    if problem.clusters is not None or problem.observed is not None:
        return 0.0
    rows = thinned(len(problem.design), _ROWS_FOR_BLUR)
    below, squares = np.maximum.accumulate(likelihood.at.below(rows), axis=1), problem.mass[rows] ** 2
    lost = np.triu((below.T * squares) @ (1 - below) / squares.sum())
    half = covariance * (np.ptp(likelihood.coordinates.shapes[:, likelihood.precision.dense], axis=0) > 0)
    return half.T @ _kronecker_meat(likelihood, lost + np.triu(lost, 1).T) @ half


def _kronecker_meat(likelihood: JointLikelihood, across: np.ndarray) -> np.ndarray:
    """The score's covariance, if the rows' indicators have this one across the levels whatever their covariates."""
    root = likelihood.whitened.mixed(covariance_root(across).T)
    root = root.reshape(len(root), -1)
    return root @ root.T


def _independent(likelihood: JointLikelihood) -> np.ndarray | None:
    """A row's score depends on which two levels it lies between. So all that is needed is each such bin's G.

    Weights may follow the errors, and under an approximate formula the covariates do. A few wide bins show whether
    the covariates do, before all are looked at.
    """
    problem, grid, share = likelihood.problem, likelihood.grid, 0.0
    weighted = problem.weights is not None and problem.observed is None and not likelihood.groups
    if not (likelihood.checked or weighted or likelihood.apart):
        return None
    if likelihood.checked and _binned_grams(likelihood, grid.nearest(0.1, 0.3, 0.5, 0.7, 0.9))[1]:
        seen, share = _binned_grams(likelihood, np.arange(len(grid)))
    shares = np.diff(grid.levels, prepend=0, append=1)
    if weighted:
        shares = summed(problem.design.rows, lambda rows: (_binned(likelihood.at, rows).sum(axis=0),))[0]
        shares /= shares.sum()
    bins = grid.levels - np.triu(np.ones((len(shares), len(grid))))
    if not share:
        return _kronecker_meat(likelihood, bins.T * shares @ bins)
    scores, basis = likelihood.instruments.mixed(bins).swapaxes(0, 1), problem.design.basis
    grams = (1 - share) * shares[:, None, None] * likelihood.gram + share * (basis.T @ seen @ basis)
    return reduce(np.add, (own @ gram @ own.T for own, gram in zip(scores, grams, strict=True)))


def _binned(at: Indicators, rows: slice) -> np.ndarray:
    """(row, bin): each row's squared mass, shared among the bins between the levels."""
    below = np.maximum.accumulate(at.below(rows).T.copy())
    return (np.diff(below, axis=0, prepend=0, append=1) * at.problem.mass[rows] ** 2).T


def _binned_grams(likelihood: JointLikelihood, some: np.ndarray) -> tuple[np.ndarray, float]:
    """The raw G of each bin between some levels. Also how far they evidently differ from shares of the whole."""
    problem, design, at = likelihood.problem, likelihood.problem.design, likelihood.at.take(some)
    (grams,) = summed(design.rows, lambda rows: (design.rows.take(rows).grams(_binned(at, rows)),))
    below, location = grams.cumsum(axis=0), likelihood.pilot.location
    gaps = below[:-1] - below[:-1, :1, :1] / below[-1, 0, 0] * below[-1]  # column 0 is all ones
    sizes = squared_sizes(gaps, design.basis @ location.precision.covariance @ design.basis.T)
    size = np.average(sizes / (at.levels * (1 - at.levels)), weights=np.gradient(at.levels))
    return grams, float(evident_share(size, np.sum(problem.mass**4 * location.variances**2)))


def _clustered(likelihood: JointLikelihood, clusters: np.ndarray, covariance: np.ndarray) -> tuple[np.ndarray, float]:
    problem, design, groups = likelihood.problem, likelihood.problem.design, likelihood.groups
    location = likelihood.coordinates.loadings(likelihood.location, likelihood.precision.dense)
    weights = groups.weights if groups else likelihood.slope**2 * problem.mass / likelihood.pilot.scales**2
    hat = location @ covariance @ location.T @ likelihood.discount
    kept = 1 - cluster_leverages(design, weights, clusters, groups.elimination if groups else None, hat)[1]
    alone, crossed = kept < _OWN_INTERCEPT, bool(groups) and not design.groups.within(clusters)
    kept = np.where(alone, np.inf, kept**2)  # each mean as it would be had its cluster been left out, as in a jackknife
    grid, count = likelihood.grid, len(kept)
    instruments = likelihood.instruments.mixed(np.eye(len(grid))).transpose(1, 2, 0).copy()
    shift = np.tensordot(grid.densities / likelihood.slope, instruments, 1)  # of a unit location score
    meat, influences = np.zeros_like(covariance), np.empty((len(grid), count))
    order, ends = clusters.argsort(kind="stable"), np.append(0, np.bincount(clusters).cumsum())
    edges = np.unique([*np.searchsorted(ends, np.arange(0, len(order), _ROWS_AT_ONCE)), count])
    for first, last in zip(edges, edges[1:], strict=False):
        rows = order[ends[first] : ends[last]]
        some, codes, mass = design.take(rows), clusters[rows] - np.int32(first), problem.mass[rows]
        residuals = (grid.levels - likelihood.at.below(rows)).T
        scores = mass * np.array([corrected_residuals(own, mass, codes, kept[first:last], count) for own in residuals])
        sums = np.hstack([cluster_sums(some, own, codes) for own in scores]) @ instruments.reshape(-1, len(meat))
        located = likelihood.locator @ scores
        if groups and crossed:
            sums -= some.groups.cluster_products(located, codes, groups.elimination.regression) @ shift
        meat += np.transpose(sums) @ sums
        influences[:, first:last] = [np.bincount(codes, own) for own in scores]
    if groups and crossed:
        meat += shift.T @ (groups.scatter.T @ groups.scatter) @ shift
    if alone.any():  # their residuals say nothing of their mean errors, so those are taken as of independent rows
        sums = cluster_sums(design, problem.mass**2, clusters)[alone]
        gram = (sums.T / np.bincount(clusters, problem.mass**2)[alone]) @ sums
        for mixture in np.linalg.cholesky(grid.bridge).T:
            matrix = np.tensordot(mixture, instruments, 1)
            meat += matrix.T @ gram @ matrix
    central = np.abs(grid.levels - 0.5) <= max(_CENTRAL, np.abs(grid.levels - 0.5).min())
    return meat, min(satterthwaite(own, count - 1) for own in influences[central])
