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
    made: int  # by each chain, before any thinning

    @property
    def stuck(self) -> bool:
        return self.ess < _STUCK * len(self.draws.delta2) * self.made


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
    """Each sampler's chains, run as long as they need and thinned to one length. A draw is kept as `stored` numbers.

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
        draws = Segment.joined([Segment.joined(parts) for parts in mine], np.stack)
        return _judged(draws, basis, int(made.min()), int(made[index]))

    def further(run: Run) -> int:
        shortfall = max(LEAST_ESS / run.ess, 1.5 * (not run.rhat <= MOST_RHAT))
        if shortfall <= 1 or (samplers[0].may_stick and run.stuck):
            return 0
        return max(min(int(run.made * min(1.2 * shortfall - 1, 3)) + 1, longest - run.made), 0)

    longest = first if settings.draws else min(_LONGEST_EXTENSION * first, MOST_STORED // stored_a_draw)
    made, more, runs = np.zeros(len(samplers), int), np.full(len(samplers), first), dict[int, Run]()
    while more.any():
        workers.begin("Sampling further" if runs else "Sampling", settings.chains * int((warmup + more).sum()))
        workers.map(advance, range(len(chains)), [warmup] * len(chains), more.repeat(settings.chains).tolist())
        shortest, made, warmup = made.min(), made + more, 0
        changed = np.flatnonzero((more > 0) | (made.min() > shortest)).tolist()
        runs |= zip(changed, workers.map(judge, changed), strict=True)
        more = np.array([further(run) for run in runs.values()])
    return list(runs.values())


def equally_long(runs: Sequence[Run], basis: np.ndarray) -> list[Run]:
    """The longer ones are thinned to the length of the shortest, and judged again."""
    length = min(run.draws.delta2.shape[1] for run in runs)
    return [run if run.draws.delta2.shape[1] == length else _judged(run.draws, basis, length, run.made) for run in runs]


def _judged(draws: Segment, basis: np.ndarray, length: int, made: int) -> Run:
    """Of that many draws from each chain, evenly spaced."""
    if length < (count := draws.delta2.shape[1]):
        kept = np.arange(length) * count // length
        sigma = None if draws.sigma is None else draws.sigma[:, kept]
        draws = Segment(draws.coordinates[:, kept], draws.delta2[:, kept], sigma)
    watched = [draws.coordinates[..., : basis.shape[1]] @ basis[basis.any(axis=1)].T, draws.delta2]
    ess, rhat = ess_and_rhat(
        np.concatenate(watched + ([] if draws.sigma is None else [draws.sigma[..., None]]), axis=2)
    )
    return Run(draws, float(ess.min()), float(rhat.max()), made)
