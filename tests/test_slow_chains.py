"""A quantile whose chains are slow or stuck costs the other quantiles nothing."""

from dataclasses import dataclass, replace

import numpy as np
import pytest
from known import simulated
from scipy.signal import lfilter

import semibayes as sb
from semibayes.inference.mcmc.chains import LEAST_ESS, Segment, run_chains
from semibayes.linalg.workers import Workers
from semibayes.models.quantile.ald import posterior as ald


@dataclass
class Autoregression:
    """A sampler of one standard normal, which counts its iterations."""

    memory: float
    made: int = 0
    warmup, draws, may_stick, work = 100, 300, False, 1

    def chain(self, seed, warmup):
        return AutoregressiveChain(self, np.random.default_rng(seed), np.zeros(1))


@dataclass
class AutoregressiveChain:
    sampler: Autoregression
    rng: np.random.Generator
    state: np.ndarray

    def advance(self, count):
        memory = self.sampler.memory
        self.sampler.made += count
        values, self.state = lfilter([np.sqrt(1 - memory**2)], [1, -memory], self.rng.normal(size=count), zi=self.state)
        return Segment(values[:, None], np.empty((count, 0)), None)


def test_only_the_slow_chains_run_on_and_they_converge_as_thinned():
    quick, slow = Autoregression(0.0), Autoregression(0.9)
    with Workers(1) as workers:
        runs = run_chains([quick, slow], np.eye(1), 1, sb.Sampling(), np.random.SeedSequence(1), workers)
    assert quick.made == 4 * (100 + 300)
    assert 0.7 < slow.made / (LEAST_ESS * 1.9 / 0.1) < 3  # an effective draw takes (1 + 0.9) / (1 - 0.9) iterations
    for run in runs:
        assert run.draws.coordinates.shape == (4, 300, 1) and run.ess >= LEAST_ESS
        assert run.draws.coordinates.var() == pytest.approx(1, abs=3 * np.sqrt(2 / LEAST_ESS))


@pytest.mark.filterwarnings("error::semibayes.FitWarning")
@pytest.mark.parametrize(("bad_maps", "last"), [(1, "HMCSampler"), (2, "GibbsSampler")])
def test_a_quantile_with_a_poor_map_is_sampled_again_alone(bad_maps, last, monkeypatch):
    def medians():
        fit = sb.fit_quantile("y ~ x + s(u, k=8)", simulated(300), [0.25, 0.5, 0.75], posterior="ald", seed=1)
        return fit.predict(simulated(300)[:20], tau=0.5)

    class HMCSampler(ald.HMCSampler):
        def __init__(self, target, fit):
            misled = target.loss.level == 0.5 and len(runs) < bad_maps
            super().__init__(target, replace(fit, curvature=fit.curvature.scaled(1e8)) if misled else fit)

    def recorded(samplers, *given):
        runs.append([(type(one).__name__, one.target.loss.level) for one in samplers])
        return run_chains(samplers, *given)

    plain, runs = medians(), []
    monkeypatch.setattr(ald, "HMCSampler", HMCSampler)
    monkeypatch.setattr(ald, "run_chains", recorded)
    again = medians()
    assert [len(run) for run in runs] == [3] + [1] * bad_maps and runs[-1] == [(last, 0.5)]
    error = np.sqrt(2 / LEAST_ESS)
    assert np.abs((again.estimate - plain.estimate) / plain.sd).max() < 4 * error
    np.testing.assert_allclose(again.sd, plain.sd, rtol=3 * error)
