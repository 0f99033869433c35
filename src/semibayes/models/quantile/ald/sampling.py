"""The steps that every posterior shares: the approximation at each quantile, MCMC if asked, and the result."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import lapack

from semibayes.errors import warn
from semibayes.inference.mcmc.chains import Run, Sampler, run_chains
from semibayes.inference.posterior import Convergence, Draws, Posterior
from semibayes.linalg.matrix import DesignMatrix
from semibayes.linalg.workers import Workers
from semibayes.models.quantile.ald.gibbs import GibbsSampler
from semibayes.models.quantile.ald.hmc import HMCSampler
from semibayes.models.quantile.ald.metropolis import MetropolisSampler, Walk
from semibayes.models.quantile.errors import Errors
from semibayes.models.quantile.variational import Approximation, Start, Target, approximate
from semibayes.settings import Sampling


@dataclass(frozen=True)
class Inference:
    """How to get from an approximation to the answer. With no `sampling`, the approximation is the answer."""

    sampling: Sampling | None
    seed: np.random.SeedSequence
    workers: Workers
    walks: tuple[Walk, ...] = ()

    def approximate(self, pairs: list[tuple[Target, Start]]) -> list[Approximation]:
        def one(target: Target, start: Start) -> Approximation:
            fit = approximate(target, start, tolerance=0.02 if self.sampling is None else 0.04)
            self.workers.report(1)
            return fit

        self.workers.begin("Fitting quantiles", len(pairs))
        fits = self.workers.map(one, *zip(*pairs, strict=True))
        if self.sampling is None and not all(fit.settled for fit in fits):
            warn('The normal approximation did not converge, so method="fast" may be off. Use method="mcmc".')
        return fits

    def sample(self, targets: list[Target], fits: list[Approximation]) -> list[Run] | list[None]:
        if self.sampling is None:
            return [None] * len(fits)
        samplers = self.workers.map(self._sampler, targets, fits)
        runs = run_chains(samplers, targets[0].design, self.sampling, self.seed, self.workers)
        if samplers[0].may_stick and any(run.stuck for run in runs):
            # The approximation was a poor map, as with two modes. Gibbs is slower, but needs none.
            safe = [GibbsSampler(target, fit) for target, fit in zip(targets, fits, strict=True)]
            again = run_chains(safe, targets[0].design, self.sampling, self.seed, self.workers)
            return max(runs, again, key=lambda attempt: min(run.ess for run in attempt))
        return runs

    def calibrate(self, targets: list[Target], fits: list[Approximation], errors: list[Errors]) -> list["Marginal"]:
        """Each quantile's posterior, with the covariance of its errors."""

        def one(
            target: Target, fit: Approximation, run: Run | None, error: Errors, seed: np.random.SeedSequence
        ) -> Marginal:
            return Marginal.of(target, fit, run).recalibrated(error.covariance, seed)

        return self.workers.map(one, targets, fits, self.sample(targets, fits), errors, self.seed.spawn(len(fits)))

    def _sampler(self, target: Target, fit: Approximation) -> Sampler:
        assert self.sampling is not None
        if self.sampling.algorithm == "metropolis":
            return MetropolisSampler(target, fit, self.walks, self.sampling.step)
        if self.sampling.algorithm == "gibbs" or target.design.groups:
            return GibbsSampler(target, fit)
        return HMCSampler(target, fit)


@dataclass(frozen=True)
class Marginal:
    """One quantile's posterior, in the model's dense coordinates."""

    mean: np.ndarray
    covariance: np.ndarray
    approximate_covariance: np.ndarray
    delta2: np.ndarray
    edf: np.ndarray
    run: Run | None

    @classmethod
    def of(cls, target: Target, fit: Approximation, run: Run | None) -> "Marginal":
        size = target.design.size
        edf = (1 - target.prior.precision(fit.log_delta) * fit.precision.variances)[:size]
        if run is None:
            unsure = target.prior.smoothing_uncertainty(fit.log_delta, fit.mean, fit.precision)[:size]
            return cls(
                fit.mean[:size],
                fit.precision.covariance + unsure @ unsure.T,
                fit.precision.covariance,
                np.exp(2 * fit.log_delta),
                edf,
                run,
            )
        draws = run.draws.coordinates[..., :size].reshape(-1, size)
        mean = draws.mean(axis=0)
        return cls(
            mean,
            _covariance(draws - mean),
            fit.precision.covariance,
            np.median(np.concatenate(run.draws.delta2), axis=0),
            edf,
            run,
        )

    def recalibrated(self, covariance: np.ndarray, seed: np.random.SeedSequence) -> "Marginal":
        """With this covariance. Draws keep their mean and, as far as can be, their shape."""
        if self.run is None:
            return replace(self, covariance=covariance)
        shape = self.run.draws.coordinates.shape
        centred = self.run.draws.coordinates.reshape(-1, shape[2]) - self.mean
        # Few draws do not know their own covariance, so the approximation's counts as some more of them.
        trust = self.run.ess / (self.run.ess + shape[2] / 2)
        root = np.linalg.cholesky(trust * self.covariance + (1 - trust) * self.approximate_covariance)
        whiten = lapack.dtrtri(root, lower=1)[0]
        ratios, directions = np.linalg.eigh(whiten @ covariance @ whiten.T)
        # Where they are too wide they are narrowed. Where too narrow they get noise: stretching could magnify a spike.
        back, ratios = directions.T @ root.T, np.maximum(ratios, 0)
        narrow = (whiten.T @ directions * np.sqrt(np.minimum(ratios, 1))) @ back
        widen = (directions * np.sqrt(np.maximum(ratios - 1, 0))) @ back
        noise = np.random.default_rng(seed).standard_normal(centred.shape)
        moved = centred @ narrow + (noise - noise.mean(axis=0)) @ widen
        draws = replace(self.run.draws, coordinates=(self.mean + moved).reshape(shape))
        return replace(self, covariance=_covariance(moved), run=replace(self.run, draws=draws))


def _covariance(centred: np.ndarray) -> np.ndarray:
    return centred.T @ centred / (len(centred) - 1)


def assemble(design: DesignMatrix, marginals: list[Marginal]) -> Posterior:
    basis, runs = design.basis, [marginal.run for marginal in marginals if marginal.run is not None]
    posterior = Posterior(
        mean=np.array([basis @ marginal.mean for marginal in marginals]),
        covariance=np.array([basis @ marginal.covariance @ basis.T for marginal in marginals]),
        delta2=np.array([marginal.delta2 for marginal in marginals]),
        edf=np.array([marginal.edf for marginal in marginals]),
    )
    if not runs:
        return posterior
    draws = Draws(
        np.array([run.draws.coordinates[..., : design.size] @ basis.T for run in runs]),
        np.array([run.draws.delta2 for run in runs]),
        None if runs[0].draws.sigma is None else np.array([run.draws.sigma for run in runs]),
    )
    convergence = Convergence(np.array([run.ess for run in runs]), np.array([run.rhat for run in runs]))
    return replace(posterior, draws=draws, convergence=convergence)
