"""The estimating equations as independent moments, and the normal likelihood that they give the coordinates.

Level k's equations are the sum over the rows of d (tau_k - [y < d'b_k]). Contrasts across the levels make them
independent. Each contrast then has a covariance G, and moves with the coefficients through a matrix H.
"""

from dataclasses import dataclass
from functools import reduce
from operator import iadd

import numpy as np

from semibayes.linalg.precision import Curvature, Precision
from semibayes.models.quantile.joint.coordinates import Coordinates

_RIDGE = 1e-10  # G is singular where a curve has no rows, and there H is too


@dataclass(frozen=True)
class Moments:
    """Some of the contrasts. Contrast j's sums s give theta the score `(s @ instruments)[index] * gains[j]`.

    They fall by `moved[:, index] @ (gains[j] * change)` when theta changes.
    """

    contrasts: np.ndarray
    moved: np.ndarray
    instruments: np.ndarray
    gains: np.ndarray


class Weighting:
    """From the contrasts' sums to theta's score, and the `information` in that score. It is built up by `add`."""

    def __init__(self, coordinates: Coordinates, gains: np.ndarray, sizes: np.ndarray) -> None:
        """`gains` are the contrasts of the shapes times the densities, and `sizes` the diagonal of a typical G."""
        self._coordinates, self._gains, self._ridge = coordinates, gains, _RIDGE * (sizes + 1e-6 * sizes.max())
        self._moments: list[Moments] = []
        self.information = np.zeros((len(coordinates), len(coordinates)))

    def factorised(self, covariance: np.ndarray) -> Precision:
        return Precision(Curvature.of(covariance), self._ridge)

    def add(self, contrasts: np.ndarray, jacobian: np.ndarray, covariance: Precision) -> None:
        """Contrasts that share G and H. Their information is a Kronecker product, however many they are."""
        moved, gains = jacobian @ self._coordinates.directions, self._gains[contrasts]
        instruments = covariance.solve(moved)
        self.information += self._coordinates.expand(moved.T @ instruments) * (gains.T @ gains)
        self._moments.append(Moments(contrasts, moved, instruments, gains))

    def score(self, sums: np.ndarray) -> np.ndarray:
        """`sums` are (contrast, design coordinate)."""
        parts = (
            ((sums[m.contrasts] @ m.instruments)[:, self._coordinates.index] * m.gains).sum(axis=0)
            for m in self._moments
        )
        return np.sum(list(parts), axis=0)

    def fall(self, change: np.ndarray) -> np.ndarray:
        """(contrast, design coordinate): of the sums, to first order, for this change in theta."""
        out = np.empty((len(self._gains), len(self._ridge)))
        for m in self._moments:
            for contrast, gains in zip(m.contrasts, m.gains, strict=True):
                out[contrast] = m.moved @ np.bincount(self._coordinates.index, gains * change, m.moved.shape[1])
        return out

    def instruments(self, contrasts: np.ndarray) -> np.ndarray:
        """(level, design coordinate, theta): the score for each unit of a level's sums."""
        parts = [(m.instruments[:, self._coordinates.index], contrasts[m.contrasts].T @ m.gains) for m in self._moments]
        return reduce(iadd, (instruments * gains[:, None] for instruments, gains in parts))
