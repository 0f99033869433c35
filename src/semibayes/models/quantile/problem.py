"""What the quantile engines are given."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from semibayes.inference.priors import Shrinkage
from semibayes.linalg.matrix import DesignMatrix
from semibayes.models.quantile.ties import Ties


@dataclass(frozen=True)
class Problem:
    """The response has unit spread, and is centred if there is an intercept; the priors are in those units."""

    design: DesignMatrix
    response: np.ndarray
    prior: Shrinkage
    ties: Ties
    weights: np.ndarray | None = None  # sampling weights, with mean 1
    clusters: np.ndarray | None = None
    observed: np.ndarray | None = None  # False where the response is censored; None if it never is

    @cached_property
    def mass(self) -> np.ndarray:
        """The weights, scaled to sum to the effective number of rows."""
        if self.weights is None:
            return np.broadcast_to(1.0, len(self.response))
        return self.weights * (self.weights.sum() / (self.weights @ self.weights))
