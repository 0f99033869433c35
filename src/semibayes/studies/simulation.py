"""`run_study`: generate data sets, fit each in several ways, and score the fits."""

import itertools
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from semibayes.errors import InputError, listing
from semibayes.settings import check_count
from semibayes.studies.callables import Step
from semibayes.studies.execution import execute, problems
from semibayes.studies.fingerprint import fingerprint
from semibayes.studies.journal import Journal
from semibayes.studies.pools import check_place
from semibayes.studies.scores import StudyResult, plain_scores, plain_value, score_table
from semibayes.studies.tasks import Task, seed_for, seed_global_generators, task_key
from semibayes.tables.output import PathLike

MOST_TASKS = 2_000_000
_RESERVED = ("replicate", "method", "seed")

Function = Callable[..., Any]
Settings = Mapping[str, Any] | Sequence[Mapping[str, Any]] | None


def run_study(
    generate: Function,
    fits: Mapping[str, Function],
    score: Function,
    settings: Settings = None,
    *,
    replicates: int = 100,
    seed: int = 0,
    output: PathLike | None = None,
    workers: int | None = None,
    scheduler: Any = None,
) -> StudyResult:
    """Run a simulation study: every method on the same data sets, for each setting.

    Each of the functions may also take any of the settings by name.

    Parameters
    ----------
    generate : callable
        ``generate(rng)`` makes one data set.
    fits : dict of callable
        ``fits[method](data, seed)`` fits it.
    score : callable
        ``score(fit, data)`` gives a dict of numbers, or a table.
    settings : dict of lists, or list of dicts, optional
        A dict's lists are crossed.
    replicates : int, default 100
        The data sets for each setting.
    seed : int, default 0
    output : str or path-like, optional
        A folder that keeps finished tasks, so that the work can be resumed.
    workers : int, optional
        The number of local processes. Left out, one for each core.
    scheduler : str or dask.distributed.Client, optional
        A Dask cluster to run on instead.

    Returns
    -------
    StudyResult
    """
    study = Study.of(generate, fits, score, settings)
    return study.run(replicates, seed, output, workers, scheduler)


@dataclass(frozen=True)
class Study:
    generate: Step
    fits: dict[str, Step]
    score: Step
    cells: list[dict[str, Any]]
    name: str = "run_study"
    applies: Callable[[dict[str, Any], str], bool] = lambda cell, method: True

    @classmethod
    def of(
        cls,
        generate: Function,
        fits: Mapping[str, Function],
        score: Function,
        settings: Settings,
        name: str = "run_study",
    ) -> "Study":
        cells = _cells(settings)
        names = list(cells[0])
        if not isinstance(fits, Mapping) or not fits or not all(isinstance(method, str) for method in fits):
            raise InputError('fits must be a dict of functions by name, such as {"default": lambda data, seed: ...}.')
        methods = {key: Step.of(f"fits[{key!r}]", fit, "data, seed=seed", names) for key, fit in fits.items()}
        first, last = Step.of("generate", generate, "rng", names), Step.of("score", score, "fit, data", names)
        taken = {name for step in (first, last, *methods.values()) for name in step.settings}
        if unused := [name for name in names if name not in taken]:
            raise InputError(f"No function has an argument for the setting {listing(unused)}, so it would do nothing.")
        return cls(first, methods, last, cells, name)

    def run(
        self,
        replicates: int,
        seed: int,
        output: PathLike | None,
        workers: int | None,
        scheduler: Any,
        table: str = "the result's {}",
    ) -> StudyResult:
        """Failures and warnings are announced, as to be found in `table`, unless that is empty."""
        check_count("replicates", replicates, 1, MOST_TASKS // (len(self.cells) * len(self.fits)))
        check_count("seed", seed, 0, 2**128)
        check_place(workers, scheduler)
        identity = self._identity(int(seed))
        journal = None if output is None else Journal(output, identity)
        # Whole replicates come first, so that an interrupted study has a smaller one in it.
        pairs = [(cell, method) for cell in self.cells for method in self.fits if self.applies(cell, method)]
        plan = [(replicate, *pair) for replicate in range(replicates) for pair in pairs]
        tasks = [
            Task(task_key(cell, replicate, method), int(seed), (cell, replicate, method))
            for replicate, cell, method in plan
        ]
        outcomes = execute(self._perform, tasks, journal, workers, scheduler)
        labels = pd.DataFrame([{**cell, "replicate": replicate, "method": method} for replicate, cell, method in plan])
        return StudyResult(score_table(labels, outcomes), *problems(labels, outcomes, table), labels)

    def _identity(self, seed: int) -> dict[str, Any]:
        functions = {"generate": self.generate, "fits": sorted(self.fits.items()), "score": self.score}
        digests = {f"{role} (the code, or a value that it uses)": fingerprint(step) for role, step in functions.items()}
        return {"study": self.name, "seed": seed, "settings": self.cells, "methods": sorted(self.fits), **digests}

    def _perform(self, seed: int, cell: dict[str, Any], replicate: int, method: str) -> dict[str, list[Any]]:
        seed_global_generators(seed_for(seed, cell, replicate, "global", bits=64))
        data = self.generate(cell, np.random.default_rng(seed_for(seed, cell, replicate, bits=128)))
        fit = self.fits[method](cell, data, seed=seed_for(seed, cell, replicate, "fit", method))
        return plain_scores(self.score(cell, fit, data), [*cell, "replicate", "method"])


def _cells(settings: Settings) -> list[dict[str, Any]]:
    if settings is None or isinstance(settings, Mapping):
        choices = {name: _choices(values) for name, values in (settings or {}).items()}
        if empty := [name for name, values in choices.items() if not values]:
            raise InputError(f"The setting {listing(empty)} has no values.")
        check_count("The number of settings", math.prod(map(len, choices.values())), 1, MOST_TASKS)
        settings = [dict(zip(choices, values, strict=True)) for values in itertools.product(*choices.values())]
    if not isinstance(settings, Sequence) or not settings or not all(isinstance(cell, Mapping) for cell in settings):
        raise InputError('settings must be a dict of lists, such as {"n": [100, 200]}, or a list of dicts.')
    if any(cell.keys() != settings[0].keys() for cell in settings):
        raise InputError("Every dict in settings must have the same names.")
    for name in settings[0]:
        if not isinstance(name, str) or name in _RESERVED:
            raise InputError(f"A setting cannot be named {name!r}: use text other than {listing(_RESERVED)}.")
    cells = [{name: plain_value(f"The setting {name!r}", cell[name]) for name in settings[0]} for cell in settings]
    if len({task_key(cell) for cell in cells}) < len(cells):
        raise InputError("The same settings are given twice, and would give the same data sets twice.")
    return cells


def _choices(values: Any) -> list[Any]:
    return list(values) if isinstance(values, Iterable) and not isinstance(values, str) else [values]
