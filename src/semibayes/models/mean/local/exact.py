"""Profile least squares over the exact backfitted smoothers: W on p + 1 columns, and its transpose on p."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from semibayes.models.mean.estimators import solve_scaled
from semibayes.models.mean.local.backfit import Smoother, backfit, batches
from semibayes.models.mean.local.smoother import LocalSmoother, LocalTerm
from semibayes.models.mean.profile import GramCheck, penalised_curves, slope_positions
from semibayes.models.mean.system import System

_MOST_ROWS_FOR_EXACT_TRACE = 400


@dataclass(frozen=True)
class Backfitted:
    """Coordinates run: the model's dense ones, each term's grid, the groups.

    `influence` has a row for each slope, whose weighted product with y is its estimate once the groups are absorbed.
    `kept` is the diagonal of R R', where that is cheap.
    """

    coefficients: np.ndarray
    direction: np.ndarray
    gram: np.ndarray
    residuals: np.ndarray
    influence: np.ndarray
    kept: np.ndarray | None


class _Smoothers:
    """The penalised terms and the intercept are one smoother, and each `local()` term is another."""

    def __init__(self, system: System, terms: Sequence[LocalTerm]) -> None:
        self.system, self.operator = system, penalised_curves(system)
        self.locals = [LocalSmoother(term) for term in terms]
        self.plain = system.design.size == system.design.linear and not system.design.groups

    def penalised(self, columns: np.ndarray) -> np.ndarray:
        design, weights = self.system.design, self.system.rows.weights
        if self.plain:
            return np.broadcast_to((columns @ weights * (design.intercept / len(design)))[:, None], columns.shape)
        return np.array([design.times(self.system.solve(self.operator, column)) for column in columns])

    def fit(self, columns: np.ndarray, adjoint: bool = False) -> tuple[np.ndarray, list[np.ndarray]]:
        """The residuals, and each smoother's part. W' is the backfit of the transposed smoothers."""
        each: list[Smoother] = [local.adjoint if adjoint else local.smooth for local in self.locals]
        parts = backfit([self.penalised, *each], columns)
        return columns - sum(parts), parts

    def coordinates(self, residuals: np.ndarray, part: np.ndarray) -> np.ndarray:
        return np.array([self.system.solve(self.operator, column) for column in residuals + part])


def backfit_profile(system: System, terms: Sequence[LocalTerm], check: GramCheck) -> Backfitted:
    design, weights, smoothers = system.design, system.rows.weights, _Smoothers(system, terms)
    slopes = slope_positions(system)
    residuals, coordinates, random_parts = _smooth_columns(smoothers, slopes)
    leftover, response = residuals[:-1], residuals[-1]
    # Random intercepts belong to the error, so they are taken out of one side of G alone, as in GLS.
    instrument = leftover if random_parts is None else leftover + random_parts[:-1]
    moments = np.array([residuals @ (weights * column) for column in instrument]).reshape(len(slopes), len(slopes) + 1)
    gram = moments[:, :-1]
    check(system, gram)
    beta = solve_scaled(gram, moments[:, -1])
    direction = -coordinates[:-1].T
    direction[slopes, np.arange(len(slopes))] = 1

    influence = solve_scaled(gram, np.eye(len(slopes))) @ instrument
    for batch in batches(len(slopes), len(design)):
        influence[batch], parts = smoothers.fit(influence[batch], adjoint=True)
        if design.groups:
            effects = smoothers.coordinates(influence[batch], parts[0])[:, design.size :]
            influence[batch] += [design.groups.times(own) for own in effects]
    small = len(design) <= _MOST_ROWS_FOR_EXACT_TRACE and random_parts is None
    kept = _kept_shares(smoothers, leftover, influence * weights) if small else None
    return Backfitted(coordinates[-1] + direction @ beta, direction, gram, response - beta @ leftover, influence, kept)


def _smooth_columns(smoothers: _Smoothers, slopes: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray | None]:
    """For each linear column and then y: its residuals, its fit's coordinates, and the random intercepts' part."""
    system, design = smoothers.system, smoothers.system.design
    residuals = np.empty((len(slopes) + 1, len(design)))
    for column, position in zip(residuals, slopes, strict=False):
        column[:] = design.rows.times(design.basis[:, position])
    residuals[-1] = system.rows.y
    random = np.append(system.random, np.ones(design.groups.size))
    random_parts, coordinates = np.empty_like(residuals) if system.has_random else None, []
    for batch in batches(len(residuals), len(design)):
        residuals[batch], parts = smoothers.fit(residuals[batch])
        own = smoothers.coordinates(residuals[batch], parts[0])
        grids = [local.curves(residuals[batch] + part) for local, part in zip(smoothers.locals, parts[1:], strict=True)]
        coordinates.append(np.hstack([own[:, : design.size], *grids, own[:, design.size :]]))
        if random_parts is not None:
            random_parts[batch] = [design.times(row * random) for row in own]
    return residuals, np.vstack(coordinates), random_parts


def _kept_shares(smoothers: _Smoothers, leftover: np.ndarray, influence: np.ndarray) -> np.ndarray:
    """Pass the unit vectors through the fit, a few at a time."""
    count = leftover.shape[1]
    kept = np.zeros(count)
    for batch in batches(count, count):
        residuals, _ = smoothers.fit(np.eye(batch.stop - batch.start, count, batch.start))
        kept += ((residuals - influence[:, batch].T @ leftover) ** 2).sum(axis=0)
    return kept
