"""`fit_groups`: one fit for each group of a table's rows."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from semibayes.api.fits import Fit
from semibayes.errors import InputError, listing, suggestion, warn
from semibayes.settings import check_count
from semibayes.studies.callables import Step
from semibayes.studies.execution import execute, joined, problems
from semibayes.studies.fingerprint import fingerprint
from semibayes.studies.journal import FitJournal
from semibayes.studies.pools import check_place
from semibayes.studies.tasks import Task, seed_for, seed_global_generators, task_key
from semibayes.tables import as_frame
from semibayes.tables.output import PathLike


def fit_groups(
    fit: Callable[..., Fit],
    data: Any,
    by: str | Sequence[str],
    *,
    seed: int = 0,
    output: PathLike | None = None,
    workers: int | None = None,
    scheduler: Any = None,
) -> "GroupFits":
    """Fit a model to each group of a table's rows.

    Parameters
    ----------
    fit : callable
        ``fit(rows, seed)`` fits one group.
    data : table
        A pandas, polars or Arrow table, or a dict of columns.
    by : str or sequence of str
        The columns whose values make the groups.
    seed : int, default 0
        A group's seed depends on this and on its own value alone.
    output : str or path-like, optional
        A folder that keeps finished tasks, so that the work can be resumed.
    workers : int, optional
        The number of local processes. Left out, one for each core.
    scheduler : str or dask.distributed.Client, optional
        A Dask cluster to run on instead.

    Returns
    -------
    GroupFits
    """
    step, frame = Step.of("fit", fit, "rows, seed=seed"), as_frame(data)
    names = list(dict.fromkeys(by)) if isinstance(by, list | tuple) else [by]
    check_count("seed", seed, 0, 2**128)
    check_place(workers, scheduler)
    groups = _groups(frame, names, sort=True)
    if not groups:
        raise InputError(f"There are no groups: no row has a value of {listing(names)}.")
    if left_out := len(frame) - sum(map(len, groups.values())):
        warn(f"Left out {left_out:,} of {len(frame):,} rows, which have no value of {listing(names)}.")
    tasks = [Task(task_key(*key), seed_for(int(seed), *key), (frame.iloc[rows],)) for key, rows in groups.items()]
    code, journal = fingerprint(step), None
    if output is not None:
        digests = {"data": fingerprint(frame), "fit (the code, or a value that it uses)": code}
        journal = FitJournal(output, {"study": "fit_groups", "seed": int(seed), "by": list(map(str, names)), **digests})
    outcomes = execute(partial(_fit_one, step), tasks, journal, workers, scheduler)
    labels = frame[names].iloc[[rows[0] for rows in groups.values()]].reset_index(drop=True)
    fits = {key: outcome.value for key, outcome in zip(groups, outcomes, strict=True)}
    return GroupFits(fits, labels, *problems(labels, outcomes, "the result's {}"))


def _fit_one(step: Step, seed: int, rows: pd.DataFrame) -> Fit:
    seed_global_generators(seed)
    fit = step({}, rows.copy(), seed=seed)
    if not isinstance(fit, Fit):
        raise InputError(f"fit must return what fit_quantile or fit_mean does, not a {type(fit).__name__}.")
    return fit


def _groups(frame: pd.DataFrame, names: list[Any], sort: bool) -> dict[tuple[Any, ...], np.ndarray]:
    """The positions of each group's rows. Rows with a missing value are in none."""
    if not names:
        raise InputError("by must name at least one column.")
    for name in names:
        if (count := frame.columns.tolist().count(name)) != 1:
            cause = "is repeated" if count else f"is not in the data. {suggestion(name, map(str, frame.columns))}"
            raise InputError(f"by: the column {name!r} {cause}")
    keys = frame[names].reset_index(drop=True)
    grouped = keys.groupby(names, sort=sort, observed=True)
    return {
        tuple(p.item() if isinstance(p, np.generic) else p for p in key): rows.index.to_numpy() for key, rows in grouped
    }


@dataclass(frozen=True, repr=False, eq=False)
class GroupFits(Mapping[Any, Fit]):
    """The fits by group, as a dict of them; a key is a tuple if there are several `by` columns.

    `groups` has a row for every group. Those whose fit failed are in `failures`, and not in the dict.
    """

    _fits: dict[tuple[Any, ...], Fit | None]
    groups: pd.DataFrame
    failures: pd.DataFrame
    warnings: pd.DataFrame

    def __getitem__(self, key: Any) -> Fit:
        full = key if isinstance(key, tuple) else (key,)
        if (fit := self._fits.get(full)) is None:
            raise KeyError(f"The fit of {key!r} failed: see failures." if full in self._fits else key)
        return fit

    def __iter__(self) -> Iterator[Any]:
        return (key if len(key) > 1 else key[0] for key, fit in self._fits.items() if fit is not None)

    def __len__(self) -> int:
        return len(self._fits) - len(self.failures)

    def __repr__(self) -> str:
        return f"<GroupFits by {listing(list(self.groups))}: {len(self):,} fitted, {len(self.failures):,} failed>"

    def coef(self, level: float = 0.95) -> pd.DataFrame:
        """Every group's linear coefficients.

        Parameters
        ----------
        level : float, default 0.95
            The probability that each interval holds.

        Returns
        -------
        pandas.DataFrame
            As from `Fit.coef`, with the group's columns in front.
        """
        return self.collect(lambda fit: fit.coef(level))

    def curve(self, name: str, at: Any = None, level: float = 0.95) -> pd.DataFrame:
        """Every group's curve.

        Parameters
        ----------
        name : str
            A term as the summary shows it, such as ``"s(u, by=z)"``, or one level's curve, ``"s(u, by=g)[a]"``.
        at : array_like or table, optional
            Values of the covariate, or for a surface a table of both. Left out, a grid over the training range.
        level : float, default 0.95
            The probability that each interval holds.

        Returns
        -------
        pandas.DataFrame
            As from `Fit.curve`, with the group's columns in front.
        """
        return self.collect(lambda fit: fit.curve(name, at, level))

    def collect(self, table: Callable[[Fit], pd.DataFrame]) -> pd.DataFrame:
        """Stack a table from each fit.

        Parameters
        ----------
        table : callable
            From a fit to a data frame.

        Returns
        -------
        pandas.DataFrame
            With the group's columns in front.
        """
        self._any_fit()
        tables = {index: table(fit) for index, fit in enumerate(self._fits.values()) if fit is not None}
        owners = np.repeat(list(tables), [len(part) for part in tables.values()])
        return joined(self.groups.iloc[owners], pd.concat(tables.values(), ignore_index=True))

    def predict(self, data: Any, level: float = 0.95, *, scale: str = "formula") -> pd.DataFrame:
        """Predict each row from its own group's fit.

        Parameters
        ----------
        data : table
            A pandas, polars or Arrow table, or a dict of columns.
        level : float, default 0.95
            The probability that each interval holds.
        scale : {"formula", "original"}, default "formula"
            "original" undoes a log or a square root on the formula's left side.

        Returns
        -------
        pandas.DataFrame
            As from `Fit.predict`, in the input's order. A row of a failed group, or of none, is missing.
        """
        frame, names, some = as_frame(data), self.groups.columns.tolist(), self._any_fit()
        groups, numbered = _groups(frame, names, sort=False), frame.reset_index(drop=True)
        if unseen := [", ".join(map(str, key)) for key in groups if key not in self._fits]:
            known = [", ".join(map(str, key)) for key in self._fits]
            raise InputError(f"There is no fit for the group {listing(unseen)}. The groups are {listing(known)}.")
        tables, unanswered = [], np.ones(len(frame), bool)
        for key, rows in groups.items():
            if (fit := self._fits[key]) is None:
                continue
            try:
                tables.append(fit.predict(numbered.iloc[rows], level, scale=scale))
            except InputError as error:
                raise InputError(f"In the group {', '.join(map(str, key))!r}: {error}") from None
            unanswered[rows] = False
        if failed := [", ".join(map(str, key)) for key in groups if self._fits[key] is None]:
            warn(f"The fit of {listing(failed)} failed, so its predictions are missing.")
        if unanswered.any() or not tables:
            blank = pd.DataFrame(index=np.repeat(np.flatnonzero(unanswered), len(some.posterior.mean)))
            blank = blank.assign(**{name: np.tile(key, unanswered.sum()) for name, key in some.state.keys.items()})
            tables.append(blank.assign(estimate=np.nan, sd=np.nan, lower=np.nan, upper=np.nan))
        table = pd.concat(tables).sort_index(kind="stable")
        return joined(frame[names].iloc[table.index], table).set_axis(frame.index[table.index])

    def _any_fit(self) -> Fit:
        if not self:
            raise InputError(f"Every group's fit failed. The first: {self.failures['message'].iloc[0]}")
        return next(iter(self.values()))
