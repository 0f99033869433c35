"""Each family's likelihood and predictive law, against SciPy's and against its own draws."""

import numpy as np
import pytest
from scipy import integrate, stats
from scipy.special import expit

from semibayes.families import family_named

MEANS = np.array([0.05, 0.7, 9.0, 400.0])
CHANCES, TRIALS = np.array([0.02, 0.5, 0.8, 0.3]), np.array([1.0, 1, 12, 900])
LAWS = {
    "binomial": (family_named("binomial"), CHANCES, TRIALS, stats.binom(TRIALS.astype(int), CHANCES)),
    "poisson": (family_named("poisson"), MEANS, 1.0, stats.poisson(MEANS)),
    "overdispersed": (family_named("poisson", dispersion=3.0), MEANS, 1.0, stats.nbinom(MEANS / 2, 1 / 3)),
    "negbin": (family_named("negbin", dispersion=0.4), MEANS, 1.0, stats.nbinom(2.5, 2.5 / (2.5 + MEANS))),
    "gamma": (family_named("gamma", dispersion=0.4), MEANS, 1.0, stats.gamma(2.5, scale=MEANS / 2.5)),
}
TWEEDIES = [family_named("tweedie", dispersion=d, power=p) for d, p in [(2.0, 1.5), (0.3, 1.1), (0.05, 1.9)]]
PROBABILITIES = np.array([0.013, 0.31, 0.77, 0.995])[:, None]


@pytest.mark.parametrize("name", LAWS)
def test_laws_are_scipy_s(name):
    family, mean, trials, law = LAWS[name]
    y = np.vstack([law.ppf(PROBABILITIES), law.ppf(PROBABILITIES) + 0.5, [-1] * 4, [0] * 4, [5000] * 4])
    np.testing.assert_allclose(family.cdf(y, mean, trials), law.cdf(y), atol=1e-10)
    np.testing.assert_allclose(family.below(y, mean, trials), law.cdf(y - 1e-11), atol=1e-8)
    np.testing.assert_allclose(family.quantile(PROBABILITIES, mean, trials), law.ppf(PROBABILITIES))
    np.testing.assert_allclose(family.variance(mean, trials), law.var())


@pytest.mark.parametrize("case", [*(law[:3] for law in LAWS.values()), *((one, MEANS, 1.0) for one in TWEEDIES)])
def test_draws_have_the_law_s_mean_and_uniform_quantile_residuals(case):
    (family, mean, trials), rng, count = case, np.random.default_rng(0), 3000
    y = family.draw(rng, np.tile(mean, (count, 1)), trials)
    assert np.abs((y.mean(axis=0) - trials * mean) / np.sqrt(family.variance(mean, trials) / count)).max() < 4
    residuals = rng.uniform(family.below(y, mean, trials), family.cdf(y, mean, trials) + 1e-15)
    assert stats.kstest(residuals, "uniform").pvalue.min() > 1e-4


@pytest.mark.parametrize("family", TWEEDIES)
def test_the_tweedie_s_law_is_the_full_sum_over_counts(family):
    power, y = family.power, family.quantile(PROBABILITIES, MEANS)
    rate, counts = MEANS ** (2 - power) / (family.dispersion * (2 - power)), np.arange(1, 2000)[:, None, None]
    shape = (2 - power) / (power - 1)
    amounts = stats.gamma(counts * shape, scale=MEANS / (rate * shape))
    full = np.exp(-rate) + (stats.poisson.pmf(counts, rate) * amounts.cdf(y)).sum(axis=0)
    np.testing.assert_allclose(full, np.maximum(PROBABILITIES, np.exp(-rate)), atol=1e-5)
    np.testing.assert_allclose(family.variance(MEANS), MEANS**2 / rate * (1 + 1 / shape))


@pytest.mark.parametrize("case", [*(law[:3] for law in LAWS.values()), (TWEEDIES[1], MEANS, 1.0)])
def test_derivatives_are_those_of_a_deviance_that_is_zero_at_the_response(case):
    (family, mean, trials), nudge = case, 1e-4
    y, at = np.array([1.0, 1, 7, 300]), family.link.of(mean)
    below, here, above = (family.deviance(y, at + shift, trials) / 2 for shift in (-nudge, 0, nudge))
    expected = [(below - above) / (2 * nudge), (below + above - 2 * here) / nudge**2]
    np.testing.assert_allclose(family.derivatives(y, at, trials), expected, rtol=1e-3)
    exact = family.link.of((y / trials)[2:])
    np.testing.assert_allclose(family.deviance(y[2:], exact, np.broadcast_to(trials, 4)[2:]), 0, atol=1e-9)
    slope = (family.link.inverse(at + nudge) - family.link.inverse(at - nudge)) / (2 * nudge)
    np.testing.assert_allclose(family.link.derivative(at), slope, rtol=1e-6)


def test_the_average_chance_over_groups_is_the_integral():
    exact = integrate.quad(lambda z: expit(-2 + 3 * z) * stats.norm.pdf(z), -10, 10)[0]
    assert family_named("binomial").link.average(np.array(-2.0), np.array(9.0)) == pytest.approx(exact, rel=1e-6)
