"""The quantiles of a whole population: its rows' conditional distributions, mixed."""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr, ndtri

from semibayes.inference.robust import quantiles, thinned
from semibayes.results.forecasts import hidden_side
from semibayes.results.given import Given
from semibayes.results.laws import JointLaw
from semibayes.results.observed import pieces, subset
from semibayes.results.state import QuantileState

_START_ROWS = 10_000
_START_POINTS = 200_000
_GOLDEN = (np.sqrt(5) - 1) / 2


@dataclass(frozen=True)
class Marginal:
    """Each array has the quantiles on its first axis. Point masses at bounds are not applied."""

    values: np.ndarray
    densities: np.ndarray
    gradients: np.ndarray  # in the fit's theta
    influences: np.ndarray  # of each of the rows, were they a sample
    hidden: np.ndarray  # the share of the rows for which it lies where censoring hides their distribution


def marginal(fit: QuantileState, given: Given, taus: np.ndarray) -> Marginal:
    """A close start from some of the rows, and then one Newton step with all of them."""
    process, shares, start = fit.process, given.weights / given.weights.sum(), _start(fit, given, taus)
    assert process is not None
    below, densities = np.empty((len(taus), len(given))), np.zeros(len(taus))
    pulls = np.zeros((len(taus), len(process.levels), len(process.offset)))
    for span, rows in pieces(given.rows):
        law = JointLaw(fit, process, rows)
        for index, value in enumerate(start):
            z = law.scores(np.full(len(rows.index), value))
            density = shares[span] * np.exp(-(z**2) / 2) / np.sqrt(2 * np.pi) / law.slopes(z[None])[0]
            below[index, span], densities[index] = ndtr(z), densities[index] + density.sum()
            pulls[index] += law.gradient(z, density)
    reached, densities = below @ shares, np.maximum(densities, 1e-300)
    gradients = ((pulls @ process.directions)[..., process.index] * process.shapes).sum(axis=1) / densities[:, None]
    side, limit = hidden_side(fit) or (0, 0.0)
    return Marginal(
        start + (taus - reached) / densities,
        densities,
        gradients,
        (reached[:, None] - below) * shares / densities[:, None],
        (side * (below - limit) > 0) @ shares,
    )


def _start(fit: QuantileState, given: Given, taus: np.ndarray) -> np.ndarray:
    assert fit.process is not None
    chosen = thinned(len(given), _START_ROWS)
    weights = given.weights[chosen]
    count = _START_POINTS // len(weights)
    levels = (np.arange(count)[:, None] + (0.5 + _GOLDEN * np.arange(len(weights))) % 1) / count
    points = JointLaw(fit, fit.process, subset(given.rows, chosen)).quantiles(ndtri(levels))
    return quantiles(points.ravel(), taus, np.tile(weights, count))
