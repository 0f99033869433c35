"""Simulation-based calibration (Talts et al. 2018): the truth's rank among a right sampler's draws is uniform."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from semibayes.inference.priors import Shrinkage
from semibayes.linalg.matrix import DesignMatrix
from semibayes.linalg.rows import RowMatrix
from semibayes.models.quantile.ald import gibbs
from semibayes.models.quantile.ald.hmc import HMCSampler
from semibayes.models.quantile.ald.metropolis import MetropolisSampler, Walk
from semibayes.models.quantile.loss import CheckLoss
from semibayes.models.quantile.variational import Start, Target, approximate

ROWS, SETS, KEPT, TAU = 12, 300, 15, 0.25
SIGMA_PRIOR, DELTA_PRIOR = (4.0, 1.5), (3.0, 2.0)
PENALTIES = np.array([[0, 0, 1.0, 4.0, 0.5]])
PRIOR = replace(
    Shrinkage.inverse_gamma(PENALTIES, *DELTA_PRIOR),
    fixed=np.array([1.0, 0.25, 0, 0, 0]),
    mean=np.array([1, -2, 0, 0.5, 0]),
)
#: How to make each sampler, and how many of its draws make one that is nearly independent.
SAMPLERS = {
    "tuned": (HMCSampler, 5),
    "gibbs": (gibbs.GibbsSampler, 8),
    "metropolis": (lambda target, fit: MetropolisSampler(target, fit, (Walk(slice(2, 5), np.eye(3)),), None), 150),
}


def ranks(make, thinning):
    """For each data set drawn from the prior: the ranks of the true coefficients, delta^2 and sigma."""
    rng = np.random.default_rng(0)
    columns = np.column_stack([np.ones(ROWS), rng.normal(size=(ROWS, 4)), np.zeros((ROWS, 3))])
    rows = RowMatrix(columns.reshape(ROWS, 2, 4), np.tile(np.int32([0, 4]), (ROWS, 1)), 8)
    model = DesignMatrix(rows, np.eye(8, 5), PENALTIES, rows.gram(np.ones(ROWS)), np.array([0, 1, 2, 2, 2]), 2, True)
    found = []
    for seed in np.random.SeedSequence(1).spawn(SETS):
        sigma, delta2 = (scale / rng.gamma(shape) for shape, scale in (SIGMA_PRIOR, DELTA_PRIOR))
        truth = PRIOR.mean + rng.normal(size=5) / np.sqrt(PRIOR.fixed + PENALTIES[0] / delta2)
        errors = sigma * (rng.exponential(size=ROWS) / TAU - rng.exponential(size=ROWS) / (1 - TAU))
        target = Target(model, CheckLoss(model.times(truth) + errors, np.ones(ROWS), TAU), PRIOR, SIGMA_PRIOR)
        fit = approximate(target, Start(PRIOR.mean, np.zeros(1), model.curvature()))
        chain = make(target, fit).chain(seed, 5 * thinning)
        chain.advance(5 * thinning)
        draws = chain.advance(KEPT * thinning)
        kept = np.column_stack([draws.coordinates, draws.delta2, draws.sigma])[::thinning]
        found.append((kept < [*truth, delta2, sigma]).sum(axis=0))
    return np.array(found)


def least_p_value(found):
    """Of each quantity's histogram of ranks, and of its mean rank, which sees a shift sooner."""
    histograms = [stats.chisquare(np.bincount(column // 2, minlength=8)).pvalue for column in found.T]
    shifts = (found.mean(axis=0) - KEPT / 2) / np.sqrt(((KEPT + 1) ** 2 - 1) / 12 / SETS)
    return min(*histograms, *(2 * stats.norm.sf(abs(shifts))))


@pytest.mark.parametrize("name", SAMPLERS)
def test_each_sampler_is_calibrated(name):
    assert least_p_value(ranks(*SAMPLERS[name])) > 0.01 / 14


@pytest.mark.parametrize("name", ["tuned", "metropolis"])
def test_a_wrong_shape_for_sigma_is_caught(name, monkeypatch):
    right = Target.sigma_given
    monkeypatch.setattr(
        Target, "sigma_given", lambda self, loss: (right(self, loss)[0] + ROWS / 4, right(self, loss)[1])
    )
    assert least_p_value(ranks(*SAMPLERS[name])) < 1e-6


def test_a_wrong_conditional_for_delta_is_caught(monkeypatch):
    # As if the unpenalised coordinates were counted in the random walk's rank.
    right = gibbs.arrays_of
    monkeypatch.setattr(gibbs, "arrays_of", lambda prior: right(replace(prior, power=prior.power - 2)))
    assert least_p_value(ranks(*SAMPLERS["gibbs"])) < 1e-6
