"""Priors and sampler settings, checked when they are made."""

from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass
from math import isfinite
from numbers import Integral, Real
from typing import Any

import numpy as np

from semibayes.errors import InputError, suggestion

Taus = float | Iterable[float]

MOST_QUANTILES = 999
THINNEST_TAIL = 1e-6
MOST_CHAINS = 256
MOST_ITERATIONS = 10_000_000


def check_number(name: str, value: Any, *, positive: bool = False) -> None:
    if isinstance(value, bool) or not isinstance(value, Real) or not isfinite(value) or (positive and value <= 0):
        raise InputError(f"{name} must be a {'positive' if positive else 'finite'} number, not {value!r}.")


def check_count(name: str, value: Any, least: int, most: int) -> None:
    if isinstance(value, bool) or not isinstance(value, Integral) or not least <= int(value) <= most:
        raise InputError(f"{name} must be a whole number from {least:,} to {most:,}, not {value!r}.")


def check_choice(name: str, value: Any, choices: Sequence[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise InputError(f"{name} cannot be {value!r}. {suggestion(value, choices)}")


def check_level(level: Any) -> None:
    if not isinstance(level, Real) or not 0 < float(level) < 1:
        raise InputError(f"level must lie between 0 and 1, as 0.95 does, not {level!r}.")


def checked_taus(tau: Any) -> tuple[float, ...]:
    """One quantile or several, in rising order."""
    values = np.ravel(np.array(list(tau) if isinstance(tau, Set | Iterator) else tau, object)).tolist()
    if not 1 <= len(values) <= MOST_QUANTILES:
        raise InputError(f"tau must hold from 1 to {MOST_QUANTILES} quantiles, not {len(values):,}.")
    for value in values:
        if not isinstance(value, Real) or not 0 < float(value) < 1:
            percent = isinstance(value, Real) and 1 < float(value) < 100
            hint = f" For that percentile, write {float(value) / 100:g}." if percent else ""
            raise InputError(f"tau must lie strictly between 0 and 1, not {value!r}.{hint}")
        if not THINNEST_TAIL <= float(value) <= 1 - THINNEST_TAIL:
            raise InputError(f"tau must be at least {THINNEST_TAIL:g} away from 0 and 1, and {value!r} is not.")
    if len(set(values)) < len(values):
        raise InputError(f"tau holds the same quantile twice: {values}.")
    return tuple(sorted(map(float, values)))


@dataclass(frozen=True)
class Prior:
    """Priors, in the data's own units. Whatever is left out keeps a default that depends on no units.

    Parameters
    ----------
    mean, sd : float or dict, optional
        A normal prior on the linear coefficients other than the intercept: one number, or one by term name. A number
        for `sd` also covers the coefficients of an `fx=True` spline.
    cov : array_like or pandas.DataFrame, optional
        Their covariance matrix, in place of `sd`.
    smoothing : (float, float), optional
        The shape and scale of an inverse gamma prior on each delta^2.
    scale : (float, float), optional
        The same for sigma, which only ``posterior="ald"`` has.
    """

    mean: float | Mapping[str, float] | None = None
    sd: float | Mapping[str, float] | None = None
    cov: Any = None
    smoothing: tuple[float, float] | None = None
    scale: tuple[float, float] | None = None

    def __post_init__(self) -> None:
        for name, given in (("mean", self.mean), ("sd", self.sd)):
            if isinstance(given, Mapping):
                for term, value in given.items():
                    check_number(f"The prior's {name} for {term!r}", value, positive=name == "sd")
            elif given is not None:
                check_number(f"The prior's {name} (unless it is a dict by term name)", given, positive=name == "sd")
        if self.sd is not None and self.cov is not None:
            raise InputError("Give the prior either sd or cov, not both.")
        if self.mean is not None and self.sd is None and self.cov is None:
            raise InputError("A prior mean needs an sd or a cov, to say how firmly it is held.")
        for name, pair in (("smoothing", self.smoothing), ("scale", self.scale)):
            if pair is None:
                continue
            if not isinstance(pair, tuple | list) or len(pair) != 2:
                raise InputError(f"The prior's {name} must be a pair (shape, scale), not {pair!r}.")
            for value in pair:
                check_number(f"Each half of the prior's {name}", value, positive=True)


@dataclass(frozen=True)
class Sampling:
    """How MCMC runs.

    Parameters
    ----------
    chains : int, default 4
    draws : int, optional
        For each chain, after warm-up. Left out, the chains run until they have converged.
    warmup : int, optional
        The iterations to discard from each chain.
    algorithm : {"auto", "gibbs", "metropolis"}, default "auto"
        "gibbs" is block Gibbs, and "metropolis" is Yang & Huang's scheme.
    threads : int, optional
        Left out, one for each core. It never changes the draws.
    step : float, optional
        The proposal SD of "metropolis". Left out, it is tuned in warm-up.
    """

    chains: int = 4
    draws: int | None = None
    warmup: int | None = None
    algorithm: str = "auto"
    threads: int | None = None
    step: float | None = None

    def __post_init__(self) -> None:
        check_count("chains", self.chains, 1, MOST_CHAINS)
        check_choice("algorithm", self.algorithm, ("auto", "gibbs", "metropolis"))
        if self.draws is not None:
            check_count("draws", self.draws, 8, MOST_ITERATIONS)
        if self.warmup is not None:
            check_count("warmup", self.warmup, 0, MOST_ITERATIONS)
        if self.threads is not None:
            check_count("threads", self.threads, 1, 1024)
        if self.step is not None:
            check_number("step", self.step, positive=True)
            if self.algorithm != "metropolis":
                raise InputError('step is the proposal SD of algorithm="metropolis"; no other algorithm takes it.')
