"""Where a new response will fall and where an observed one lies, under a family's law."""

from dataclasses import replace

import numpy as np
from scipy.special import ndtr, ndtri

from semibayes.families.mixture import Mixture
from semibayes.results.laws import FARTHEST
from semibayes.results.state import FitState

_NEAREST = float(ndtr(-FARTHEST))


def normal_scores(law: Mixture, response: np.ndarray, shares: np.ndarray | float = 0.5) -> np.ndarray:
    """Quantile residuals. A response at a point mass is put this share of the way through it."""
    below = law.below(response)
    return _scores(below + shares * (law.cdf(response) - below))


def chance_above(fit: FitState, law: Mixture, error: np.ndarray, values: np.ndarray, critical: float) -> np.ndarray:
    """(COLUMNS, row). The errors that the predictor and the dispersion give to the normal score add in quadrature."""
    unsure = ~np.isnan(values)
    values = np.clip(np.nan_to_num(values), -1, 1e100)
    below = law.cdf(values)
    z, doubtful = _scores(below), law.family.doubtful(fit.origin.response_mean, fit.origin.rows)
    shape = 0.0 if doubtful is law.family else _scores(replace(law, family=doubtful).cdf(values)) - z

    def moved(times: float) -> np.ndarray:
        step = _scores(replace(law, predictor=law.predictor + times * error).cdf(values)) - z
        return ndtr(np.sign(times) * np.hypot(step, times * shape) - z)

    out = np.array([1 - below, (moved(1) - moved(-1)) / 2, moved(-critical), moved(critical)])
    out[2:] = np.minimum(out[2], out[0]), np.maximum(out[3], out[0])
    out[:, values < 0] = [[1], [0], [1], [1]]
    out[:, law.family.binary & (values >= law.trials)] = 0
    return np.where(unsure, out, np.nan)


def _scores(probabilities: np.ndarray) -> np.ndarray:
    return np.clip(ndtri(np.clip(probabilities, _NEAREST, 1)), -FARTHEST, FARTHEST)
