"""What the mean model's estimators report beside their posterior."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Noise:
    """`variance` is rss / residual_df; `variance_used` is that too, unless sigma is known.

    The two degrees of freedom are those of the variance used and of the default covariance; None is infinite.
    """

    rss: float
    residual_df: float
    variance: float
    variance_used: float
    sigma_df: float | None
    t_df: float | None


@dataclass(frozen=True)
class LeastSquares:
    """What only a Gaussian fit has. `gram` (Wu's G) and `paper` leave out the intercept, which `constant` includes."""

    noise: Noise
    gram: np.ndarray
    constant: np.ndarray  # the linear coefficients' covariance under equal variances
    paper: np.ndarray  # and as Wu has it


@dataclass(frozen=True)
class Belief:
    """A prior mean and covariance for the coefficients at `positions`; nothing is assumed of the others."""

    positions: np.ndarray
    mean: np.ndarray
    covariance: np.ndarray


@dataclass(frozen=True)
class Risk:
    """MSE matrices, averaged over the prior, under one covariance of the profile estimate."""

    profile: np.ndarray
    bayes: np.ndarray


@dataclass(frozen=True)
class BayesRecord:
    """`conflict` is the p-value of the profile estimate's distance from the prior mean; `worst` is furthest out."""

    belief: Belief
    profile: np.ndarray
    estimate: np.ndarray
    theorem: Risk
    estimated: Risk
    conflict: float
    worst: int


@dataclass(frozen=True)
class TestRecord:
    """Each array has an entry for the default covariance, the equal-variance one, and sigma² G^-1."""

    count: int
    rss: float
    wald: np.ndarray
    chi_square_p: np.ndarray
    f_p: np.ndarray


@dataclass(frozen=True)
class LocalRecord:
    """A `local()` term's bandwidth, and whether it was `chosen` from the data."""

    name: str
    bandwidth: float
    chosen: bool
    edf: float
