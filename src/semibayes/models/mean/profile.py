"""Profile least squares, as linear maps from the totals D'wy to the coefficients."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.linalg import eigh, lapack

from semibayes.errors import InputError, listing
from semibayes.linalg.precision import Curvature, Precision
from semibayes.models.mean.estimators import solve_scaled
from semibayes.models.mean.system import System

# Shares of a linear column's variance that the curves leave.
_NOTHING_LEFT = 1e-10
_LITTLE_LEFT = 1e-3

GramCheck = Callable[[System, np.ndarray], None]  # sees G before it is inverted


@dataclass(frozen=True)
class Maps:
    """The estimate of beta is `influence.T @ totals`, and that of everything is `curves @ totals + direction @ beta`.

    In Wu's terms W is D `curves` D'w, the residual columns (I - W) X are D `direction`, and G is `gram`.
    """

    curves: np.ndarray
    direction: np.ndarray
    influence: np.ndarray
    gram: np.ndarray

    @property
    def whole(self) -> np.ndarray:
        return self.curves + self.direction @ self.influence.T


def slope_positions(system: System) -> np.ndarray:
    """Beta is the linear coefficients but the intercept, which goes with the curves."""
    return np.arange(int(system.design.intercept), system.design.linear)


def curve_positions(system: System, size: int) -> np.ndarray:
    return np.r_[0 : int(system.design.intercept), system.design.linear : size]


def penalised_inverse(gram: np.ndarray, ridge: np.ndarray, kept: np.ndarray) -> np.ndarray:
    """The inverse of gram + diag(ridge) over the `kept` coordinates, and zero elsewhere."""
    inverse, block = np.zeros_like(gram), np.ix_(kept, kept)
    if len(kept):
        inverse[block] = Precision(Curvature.of(gram[block]), ridge[kept]).covariance
    return inverse


def penalised_curves(system: System) -> np.ndarray:
    """`Maps.curves` when W is the penalised least squares smoother."""
    return penalised_inverse(system.gram, system.ridge, curve_positions(system, system.design.size))


def residual_direction(system: System, curves: np.ndarray) -> np.ndarray:
    slopes = slope_positions(system)
    direction = -curves @ system.gram[:, slopes]
    direction[slopes, np.arange(len(slopes))] = 1
    return direction


def profile_maps(system: System, curves: np.ndarray, check: GramCheck) -> Maps:
    direction = residual_direction(system, curves)
    # Random intercepts belong to the error, so they are taken out of one side of G alone, as in GLS.
    instrument = direction * ~system.random[:, None]
    moments = system.gram @ instrument
    gram = moments.T @ direction
    check(system, gram)
    return Maps(curves, direction, solve_scaled(gram, (instrument - curves.T @ moments).T).T, gram)


def check_slopes(system: System, gram: np.ndarray, names: Sequence[str]) -> list[str]:
    """Refuse linear terms that the curves reproduce, and return any doubts. `names` are by coordinate."""
    slopes = slope_positions(system)
    if not len(slopes):
        return []
    before = system.gram[np.ix_(slopes, slopes)]
    if system.design.intercept:
        before -= np.outer(system.gram[0, slopes], system.gram[0, slopes]) / system.gram[0, 0]
    scale = np.sqrt(np.outer(np.diag(before), np.diag(before)))
    before, after = before / scale, (gram + gram.T) / 2 / scale
    if not lapack.dpotrf(after - _LITTLE_LEFT * before)[1]:
        return []
    shares, vectors = eigh(after, before)
    loadings = np.abs(vectors[:, 0])
    culprits = listing([names[position] for position in slopes[loadings > 0.1 * loadings.max()]])
    remedy = "Remove that linear term, or the curve that holds it already."
    if shares[0] < _NOTHING_LEFT:
        raise InputError(f"The curves reproduce {culprits}, so the coefficient is not determined. {remedy}")
    return [f"The curves nearly reproduce {culprits}, so the coefficient depends on their smoothness. {remedy}"]
