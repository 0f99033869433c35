"""Which rows each fit is trained and tested on."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from semibayes.errors import InputError
from semibayes.results.observed import times_of
from semibayes.tables import select

_TIME_BATCHES = 20


@dataclass(frozen=True)
class Fold:
    training: np.ndarray
    tested: np.ndarray


@dataclass(frozen=True)
class Plan:
    folds: list[Fold]
    numbers: np.ndarray  # each row's fold, from 1; 0 for the earliest rows, which are never tested
    batches: np.ndarray  # rows of different batches count as independent in the standard errors
    description: str


def fold_plan(frame: pd.DataFrame, clusters: np.ndarray | None, time: str | None, count: int, seed: int) -> Plan:
    units = np.arange(len(frame)) if clusters is None else clusters
    unit, whole = ("rows", "") if clusters is None else ("clusters", ", of whole clusters")
    if time is not None:
        return _forward(frame, units, clusters is not None, time, count)
    if units.max() + 1 < count:
        raise InputError(f"{count} folds need at least {count} {unit}, but there are {units.max() + 1}. Lower folds.")
    fold_of = (np.random.default_rng(seed).permutation(units.max() + 1) % count + 1)[units]
    folds = [Fold(np.flatnonzero(fold_of != fold), np.flatnonzero(fold_of == fold)) for fold in range(1, count + 1)]
    return Plan(folds, fold_of, units, f"{count} at random{whole}")


def _forward(frame: pd.DataFrame, units: np.ndarray, clustered: bool, time: str, count: int) -> Plan:
    """The distinct times make count + 1 periods. A cluster belongs to the period in which it begins."""
    if not isinstance(time, str):
        raise InputError(f"time must be the name of a column, not a {type(time).__name__}.")
    times = times_of(select(frame, [time]), time)
    begins = np.full(units.max() + 1, np.inf)
    np.minimum.at(begins, units, times)
    distinct, ranks = np.unique(begins[units], return_inverse=True)
    if len(distinct) <= count:
        what = "times at which a cluster begins" if clustered else "distinct times"
        hint = " To forecast later rows of the same clusters, leave out cluster." if clustered else " Lower folds."
        raise InputError(
            f"{count} folds forward in time need {count + 1} {what}, but {time!r} has {len(distinct)}.{hint}"
        )
    fold_of, folds = ranks * (count + 1) // len(distinct), []
    for fold in range(1, count + 1):
        tested = np.flatnonzero(fold_of == fold)
        folds.append(Fold(np.flatnonzero(times < times[tested].min()), tested))
    # Losses that are close in time are correlated, so the standard errors rest on a few long stretches.
    first = ranks[fold_of > 0].min()
    batches = (ranks - first) * _TIME_BATCHES // (len(distinct) - first)
    return Plan(folds, fold_of, batches, f"{count} forward along {time}" + ", of whole clusters" * clustered)
