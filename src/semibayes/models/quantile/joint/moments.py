"""The estimating equations as independent moments, and the normal likelihood that they give the coordinates.

Level k's equations are the sum over the rows of d (tau_k - [y < d'b_k]). Contrasts across the levels make them
independent. Each contrast then has a covariance G, and moves with the coefficients through a matrix H.
"""

from dataclasses import dataclass

import numpy as np

from semibayes.linalg.kronecker import Kronecker
from semibayes.linalg.precision import Curvature, Precision
from semibayes.models.quantile.joint.coordinates import Coordinates

_RIDGE = 1e-10  # G is singular where a curve has no rows, and there H is too


@dataclass(frozen=True)
class Moments:
    """Some contrasts that share G and H. Their information is a Kronecker product, however many they are."""

    contrasts: np.ndarray
    jacobian: np.ndarray
    covariance: Precision

    @classmethod
    def of(cls, contrasts: np.ndarray, jacobian: np.ndarray, covariance: np.ndarray, sizes: np.ndarray) -> "Moments":
        """`sizes` are the diagonal of a typical G."""
        return cls(contrasts, jacobian, Precision(Curvature.of(covariance), _RIDGE * (sizes + 1e-6 * sizes.max())))


@dataclass(frozen=True)
class Instruments:
    """A unit of level k's sums gives coordinate i the score `shares[i, k] @ parts[i]`."""

    shares: np.ndarray  # (coordinate, level, part)
    parts: np.ndarray  # (coordinate, part, design coordinate)

    def mixed(self, mixtures: np.ndarray) -> np.ndarray:
        """(coordinate, mixture, design coordinate), for mixtures of the levels."""
        return (mixtures @ self.shares) @ self.parts

    def times(self, matrix: np.ndarray) -> "Instruments":
        """For s, where the sums are `matrix @ s`."""
        return Instruments(self.shares, np.tensordot(self.parts, matrix, 1))


class Weighting:
    """From the contrasts' sums to theta's score, and the `information` in that score."""

    def __init__(
        self, coordinates: Coordinates, gains: np.ndarray, moments: list[Moments], faint: tuple[float, float]
    ) -> None:
        """`gains` are the contrasts of the forms times the densities."""
        self._coordinates, self._gains, self._moments = coordinates, gains, moments
        roots = (m.covariance.root.T @ m.jacobian @ coordinates.directions for m in moments)
        terms = tuple((root.T @ root, gains[m.contrasts]) for root, m in zip(roots, moments, strict=True))
        self.information = Kronecker(terms, coordinates.index, coordinates.kinds, faint)

    def score(self, sums: np.ndarray) -> np.ndarray:
        """`sums` are (contrast, design coordinate)."""
        weighted = np.empty_like(sums)
        for m in self._moments:
            weighted[m.contrasts] = m.covariance.solve(sums[m.contrasts].T).T @ m.jacobian
        return self._coordinates.pulled(weighted, self._gains)

    def fall(self, change: np.ndarray) -> np.ndarray:
        """(contrast, design coordinate): of the sums, to first order, for this change in theta."""
        out = self._coordinates.changes(change, self._gains).T
        for m in self._moments:
            out[m.contrasts] = out[m.contrasts] @ m.jacobian.T
        return out

    def instruments(self, contrasts: np.ndarray, some: np.ndarray) -> Instruments:
        """Of some of the coordinates."""
        coordinates = self._coordinates
        directions, gains = coordinates.directions[:, coordinates.index[some]], self._gains[:, coordinates.kinds[some]]
        solved = np.array([m.covariance.solve(m.jacobian @ directions) for m in self._moments])
        shares = np.array([contrasts[m.contrasts].T @ gains[m.contrasts] for m in self._moments])
        return Instruments(shares.T.copy(), solved.transpose(2, 0, 1).copy())
