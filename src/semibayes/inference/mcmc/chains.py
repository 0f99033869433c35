"""Running chains on threads, a short stretch at a time, until they have converged."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from semibayes.errors import InputError
from semibayes.inference.mcmc.diagnostics import ess_and_rhat
from semibayes.linalg.workers import Workers
from semibayes.settings import Sampling

LEAST_ESS = 400
MOST_RHAT = 1.05
MOST_STORED = 2**30  # numbers: 8 GB
_WORK_A_STRETCH = 50_000_000  # about a tenth of a second
_LONGEST_EXTENSION = 20
_STUCK = 0.01  # effective draws a draw


@dataclass(frozen=True)
class Segment:
    """Draws along the first axis, or chains and then draws."""

    coordinates: np.ndarray
    delta2: np.ndarray
    sigma: np.ndarray | None

    @classmethod
    def joined(cls, parts: Sequence["Segment"], join: Callable[[list], np.ndarray] = np.concatenate) -> "Segment":
        sigma = None if parts[0].sigma is None else join([part.sigma for part in parts])
        return cls(join([part.coordinates for part in parts]), join([part.delta2 for part in parts]), sigma)


class Chain(Protocol):
    def advance(self, iterations: int) -> Segment: ...


class Sampler(Protocol):
    warmup: int  # the defaults, for each of four chains
    draws: int
    may_stick: bool  # if so, a stuck run is not extended, as another sampler will take over
    work: int  # roughly the vector operations in an iteration

    def chain(self, seed: np.random.SeedSequence, warmup: int) -> Chain: ...


@dataclass(frozen=True)
class Run:
    draws: Segment
    ess: float
    rhat: float

    @property
    def stuck(self) -> bool:
        return self.ess < _STUCK * self.draws.delta2.shape[0] * self.draws.delta2.shape[1]


def checked_draws(settings: Sampling, default: int, stored: int) -> int:
    """The draws that each chain makes at first, if `stored` numbers for each are within the limit."""
    draws = settings.draws or max(default * 4 // settings.chains, default // 2)
    if (numbers := draws * settings.chains * stored) > MOST_STORED:
        raise InputError(f"These draws would hold at least {numbers:,} numbers; the limit is {MOST_STORED:,}.")
    return draws


def run_chains(
    samplers: Sequence[Sampler],
    basis: np.ndarray,
    stored: int,
    settings: Sampling,
    seed: np.random.SeedSequence,
    workers: Workers,
) -> list[Run]:
    """Each sampler's chains, all equally long. A draw is kept as `stored` numbers.

    Convergence is judged on delta^2, sigma, and `basis` times the first coordinates.
    """
    warmup = samplers[0].warmup if settings.warmup is None else settings.warmup
    first = checked_draws(settings, samplers[0].draws, len(samplers) * stored)
    stored_a_draw = len(samplers) * settings.chains * stored
    owners = [sampler for sampler in samplers for _ in range(settings.chains)]
    chains = [sampler.chain(child, warmup) for sampler, child in zip(owners, seed.spawn(len(owners)), strict=True)]
    kept: list[list[Segment]] = [[] for _ in chains]

    def advance(index: int, discard: int, keep: int) -> None:
        stretch = max(1, _WORK_A_STRETCH // owners[index].work)
        for count, parts in ((discard, []), (keep, kept[index])):
            for start in range(0, count, stretch):
                parts.append(chains[index].advance(min(stretch, count - start)))
                workers.report(len(parts[-1].delta2))

    def judge(index: int) -> Run:
        mine = kept[index * settings.chains : (index + 1) * settings.chains]
        return _judged(Segment.joined([Segment.joined(parts) for parts in mine], np.stack), basis)

    made, more, longest = (
        0,
        first,
        first if settings.draws else min(_LONGEST_EXTENSION * first, MOST_STORED // stored_a_draw),
    )
    while True:
        workers.begin("Sampling further" if made else "Sampling", len(chains) * (warmup + more))
        workers.map(advance, range(len(chains)), [warmup] * len(chains), [more] * len(chains))
        runs, made, warmup = workers.map(judge, range(len(samplers))), made + more, 0
        moving = [run for run in runs if not (samplers[0].may_stick and run.stuck)]
        shortfall = max((max(LEAST_ESS / run.ess, 1.5 * (not run.rhat <= MOST_RHAT)) for run in moving), default=0)
        if shortfall <= 1 or made >= longest:
            return runs
        more = min(int(made * min(1.2 * shortfall - 1, 3)) + 1, longest - made)


def equally_long(runs: Sequence[Run], basis: np.ndarray) -> list[Run]:
    """The longer ones are thinned to the length of the shortest, and judged again."""
    lengths = [run.draws.delta2.shape[1] for run in runs]

    def thinned(draws: Segment, length: int) -> Run:
        kept = np.arange(min(lengths)) * length // min(lengths)
        sigma = None if draws.sigma is None else draws.sigma[:, kept]
        return _judged(Segment(draws.coordinates[:, kept], draws.delta2[:, kept], sigma), basis)

    return [run if n == min(lengths) else thinned(run.draws, n) for run, n in zip(runs, lengths, strict=True)]


def _judged(draws: Segment, basis: np.ndarray) -> Run:
    watched = [draws.coordinates[..., : basis.shape[1]] @ basis[basis.any(axis=1)].T, draws.delta2]
    ess, rhat = ess_and_rhat(
        np.concatenate(watched + ([] if draws.sigma is None else [draws.sigma[..., None]]), axis=2)
    )
    return Run(draws, float(ess.min()), float(rhat.max()))
