"""A covariance that is dense in its first coordinates, and diagonal in the rest."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Covariance:
    dense: np.ndarray
    variances: np.ndarray

    def diagonal(self) -> np.ndarray:
        return np.append(self.dense.diagonal(), self.variances)

    def times(self, rows: np.ndarray) -> np.ndarray:
        """rows @ V"""
        size = len(self.dense)
        return np.concatenate([rows[..., :size] @ self.dense, rows[..., size:] * self.variances], axis=-1)

    def of(self, rows: np.ndarray) -> np.ndarray:
        """rows @ V @ rows.T"""
        return self.times(rows) @ rows.T
