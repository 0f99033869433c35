"""Rows in clusters: a working covariance for their equations, in which any two rows of a cluster are equally alike.

It sets how far terms are shrunk. Without it, a curve between clusters would follow each cluster's own error.
"""

import numpy as np

from semibayes.inference.sandwich import cluster_sums
from semibayes.models.quantile.problem import Problem

_MOST_CORRELATION = 0.95  # so that the covariance keeps its rank


class Exchangeable:
    def __init__(self, problem: Problem, gram: np.ndarray) -> None:
        """`gram` is G for independent rows."""
        assert problem.clusters is not None
        self._clusters, self._mass = problem.clusters, problem.mass
        sums = cluster_sums(problem.design, problem.mass, problem.clusters)
        #: What the pairs of rows within clusters add to G, for a correlation of 1.
        self.pairs = sums.T @ sums - gram

    def correlation(self, scores: np.ndarray) -> float:
        """Within clusters, of scores with mean zero."""
        pairs = self._over_pairs(self._mass) * np.average(scores**2, weights=self._mass)
        return float(np.clip(self._over_pairs(self._mass * scores) / pairs, 0, _MOST_CORRELATION)) if pairs > 0 else 0.0

    def _over_pairs(self, values: np.ndarray) -> float:
        return float(np.sum(np.bincount(self._clusters, values) ** 2 - np.bincount(self._clusters, values**2)))
