"""The estimator of beta that the user asked for, with its comparison against the profile estimate and its test."""

from dataclasses import dataclass

import numpy as np
from scipy.special import chdtrc, fdtrc

from semibayes.inference.records import BayesRecord, Belief, Risk, TestRecord
from semibayes.models.mean import estimators
from semibayes.models.mean.engine import Profile
from semibayes.models.mean.estimators import Affine


@dataclass(frozen=True)
class Choice:
    """`sandwich` makes the Bayes estimator weigh the data by the default covariance, not by sigma² G^-1."""

    belief: Belief | None
    liu: float | None
    restriction: tuple[np.ndarray, np.ndarray] | None
    sandwich: bool


@dataclass(frozen=True)
class Slopes:
    """`bias_root @ bias_root.T` is the squared bias that the estimator accepts in return for less variance.

    `dfs` are the degrees of freedom of each slope's interval.
    """

    estimator: Affine
    bias_root: np.ndarray
    dfs: np.ndarray
    bayes: BayesRecord | None
    test: TestRecord | None


def estimate_slopes(profile: Profile, choice: Choice) -> Slopes:
    beta, size = profile.beta, len(profile.slopes)
    estimator, bias_root = Affine(np.eye(size), np.zeros(size)), np.empty((size, 0))
    metric, bayes, test = profile.paper_covariance, None, None
    if choice.belief is not None:
        metric = profile.covariance if choice.sandwich else metric
        estimator, bias_root = estimators.linear_bayes(metric, choice.belief)
        bayes = _compare(profile, choice.belief, estimator, bias_root)
        metric = estimator.gain @ metric
    elif choice.liu is not None:
        estimator = estimators.liu(profile.gram, choice.liu)
        bias_root = (estimator.estimate(beta) - beta)[:, None]
    if choice.restriction is not None:
        projection = estimators.restricted(metric, *choice.restriction)
        estimator, bias_root = projection.after(estimator), projection.gain @ bias_root
        test = _test(profile, *choice.restriction)
    # The part of the MSE that is bias is not estimated from the residuals, and so adds no doubt.
    variance, bias = ((estimator.gain @ profile.slope_root) ** 2).sum(axis=1), (bias_root**2).sum(axis=1)
    ratio = bias / np.maximum(variance, 1e-6 * bias + np.finfo(float).tiny)
    return Slopes(estimator, bias_root, profile.slope_dfs * (1 + ratio) ** 2, bayes, test)


def _compare(profile: Profile, belief: Belief, estimator: Affine, bias_root: np.ndarray) -> BayesRecord:
    paper, covariance = profile.paper_covariance, profile.covariance
    wu, wu_bias_root = estimators.linear_bayes(paper, belief)
    theorem = Risk(paper, wu.mse(paper, wu_bias_root))
    estimated = Risk(covariance, estimator.mse(covariance, bias_root))
    gap = profile.beta[belief.positions] - belief.mean
    spread = belief.covariance + covariance[np.ix_(belief.positions, belief.positions)]
    # One wrong mean among many right ones would hide in the joint test, so each is also tried alone.
    alone = gap**2 / np.diag(spread)
    least = min(chdtrc(len(gap), estimators.wald(gap, spread)), len(gap) * chdtrc(1, alone.max()))
    conflict, worst = min(float(least) * min(len(gap), 2), 1.0), int(belief.positions[alone.argmax()])
    return BayesRecord(belief, profile.beta, estimator.estimate(profile.beta), theorem, estimated, conflict, worst)


def _test(profile: Profile, rows: np.ndarray, values: np.ndarray) -> TestRecord:
    gap, count, noise = rows @ profile.beta - values, len(rows), profile.noise
    covariances = (profile.covariance, profile.constant_covariance, profile.paper_covariance)
    wald = np.array([estimators.wald(gap, rows @ covariance @ rows.T) for covariance in covariances])
    chi_square_p = chdtrc(count, wald)
    least = None if noise.t_df is None else profile.slope_dfs[rows.any(axis=0)].min()
    dfs = (least, noise.sigma_df, noise.sigma_df)
    f_p = [p if df is None else fdtrc(count, df, w / count) for w, p, df in zip(wald, chi_square_p, dfs, strict=True)]
    return TestRecord(count, float(noise.rss + noise.variance_used * wald[2]), wald, chi_square_p, np.array(f_p))
