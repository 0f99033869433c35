"""A simulation of Wu's (2017) theorem: the data, and the errors and formulas recorded for each data set."""

import itertools
from typing import Any

import numpy as np
import pandas as pd

import semibayes as sb
from semibayes.studies.simulation import Study

ROWS = 100
PRIOR_MEAN = {"x1": 1.0, "x2": 2.0, "x3": -1.0}
FORMULA = "y ~ x1 + x2 + x3 + local(z1, bandwidth=0.2) + local(z2, bandwidth=0.2)"
RHOS = (0.5, 2.0, 10.0, 50.0)
CORRELATIONS = (0.0, 0.9, 0.99)
WRONG_RHO, WRONG_CORRELATIONS, SHIFTS = 10.0, (0.0, 0.9), (1.0, 2.0, 3.0, 4.0, 6.0)
ESTIMATORS = ("profile", "bayes")
_ENTRIES = np.triu_indices(len(PRIOR_MEAN))


def study() -> Study:
    right = itertools.product(RHOS, CORRELATIONS, [0.0])
    wrong = itertools.product([WRONG_RHO], WRONG_CORRELATIONS, SHIFTS)
    cells = [dict(zip(("rho", "correlation", "shift"), cell, strict=True)) for cell in (*right, *wrong)]
    return Study.of(generate, {"bayes": _fit}, score, cells, "wu")


def _offset(rho: float, shift: float) -> np.ndarray:
    """From the prior's mean to the true one: `shift` prior SDs, in the first coefficient. The errors' SD is 1."""
    return np.array([shift, 0, 0]) / np.sqrt(rho)


def generate(rng: np.random.Generator, rho: float, correlation: float, shift: float) -> tuple[pd.DataFrame, np.ndarray]:
    """The rows, and the coefficients that were drawn for them."""
    beta = np.array([*PRIOR_MEAN.values()]) + _offset(rho, shift) + rng.standard_normal(3) / np.sqrt(rho)
    x = np.sqrt(correlation) * rng.standard_normal(ROWS) + np.sqrt(1 - correlation) * rng.standard_normal((3, ROWS))
    z1, z2 = rng.uniform(size=(2, ROWS))
    y = beta @ x + np.sin(2 * np.pi * z1) + (1 - 2 * z2) ** 2 - 1 / 3 + rng.standard_normal(ROWS)
    return pd.DataFrame({"y": y, **dict(zip(PRIOR_MEAN, x, strict=True)), "z1": z1, "z2": z2}), beta


def _fit(data: tuple[pd.DataFrame, np.ndarray], seed: int, rho: float) -> Any:
    return sb.fit_mean(FORMULA, data[0], prior=sb.Prior(mean=PRIOR_MEAN, sd=rho**-0.5), sigma=1)


def score(fit: Any, data: tuple[pd.DataFrame, np.ndarray], rho: float, shift: float) -> dict[str, Any]:
    """For each estimator and entry of its MSE matrix: the product of the errors, and what two formulas expect of it.

    `theorem` is Wu's. `exact` has the profile estimate's true covariance, and the bias from a wrong prior mean.
    """
    comparison = fit.bayes_comparison()
    mse = {key: matrix.to_numpy() for key, matrix in comparison.mse.items()}
    kept = mse["theorem", "bayes"] @ np.linalg.inv(mse["theorem", "profile"])  # (G + rho I)^-1 G
    bias = {"profile": np.zeros(3), "bayes": (np.eye(3) - kept) @ _offset(rho, shift)}
    errors = {name: comparison.estimates[name].to_numpy() - data[1] for name in ESTIMATORS}
    matrices = {
        "simulated": [np.outer(errors[name], errors[name]) for name in ESTIMATORS],
        "theorem": [mse["theorem", name] for name in ESTIMATORS],
        "exact": [mse["estimated", name] + np.outer(bias[name], bias[name]) for name in ESTIMATORS],
    }
    return {
        "estimator": np.repeat(ESTIMATORS, len(_ENTRIES[0])),
        "row": np.tile(_ENTRIES[0] + 1, 2),
        "column": np.tile(_ENTRIES[1] + 1, 2),
        **{name: np.concatenate([matrix[_ENTRIES] for matrix in pair]) for name, pair in matrices.items()},
        "warned": any("contradict the prior" in doubt for doubt in fit.doubts),
    }
