"""What the quantile engines are given."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from semibayes.inference.priors import Shrinkage
from semibayes.inference.robust import thinned
from semibayes.linalg.matrix import DesignMatrix


@dataclass(frozen=True)
class Problem:
    """The response has unit spread, and is centred if there is an intercept; the priors are in those units."""

    design: DesignMatrix
    response: np.ndarray
    taus: tuple[float, ...]
    prior: Shrinkage
    sigma_prior: tuple[float, float]
    weights: np.ndarray | None = None  # sampling weights, with mean 1
    clusters: np.ndarray | None = None
    observed: np.ndarray | None = None  # False where the response is censored

    @property
    def enough_rows(self) -> int:
        """For a subsample to have some hundreds of rows beyond the farthest quantile."""
        return max(20_000, int(200 / min(self.taus[0], 1 - self.taus[-1])))

    @cached_property
    def tied_share(self) -> float:
        """The share of the rows that have the commonest response."""
        some = self.response[thinned(len(self.response), 2000)]
        return float((np.unique(some, return_counts=True)[1].max() - 1) / len(some))

    @cached_property
    def mass(self) -> np.ndarray:
        """The weights, scaled to sum to the effective number of rows."""
        if self.weights is None:
            return np.broadcast_to(1.0, len(self.response))
        return self.weights * (self.weights.sum() / (self.weights @ self.weights))
