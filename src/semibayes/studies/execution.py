"""Running a list of tasks to the end, whatever fails, and keeping each as it finishes."""

import sys
import time
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from typing import Any

import pandas as pd

from semibayes.errors import warn
from semibayes.results.estimates import unclashed
from semibayes.studies.journal import Journal
from semibayes.studies.pools import Pool, open_pool
from semibayes.studies.tasks import Outcome, Task

_DIED = "The process that ran this task died, and again when it ran alone. It may have crashed or run out of memory."


def execute(
    function: Callable[..., Any], tasks: Sequence[Task], journal: Journal | None, workers: int | None, scheduler: Any
) -> list[Outcome]:
    """An outcome for every task, in order. Failures are not saved, so a resumed run tries them again.

    A task calls function(task.seed, *task.arguments).
    """
    outcomes = journal.finished() if journal else {}
    waiting = [task for task in tasks if task.key not in outcomes]
    if journal and len(waiting) < len(tasks):
        print(f"Resuming: {len(tasks) - len(waiting):,} of {len(tasks):,} tasks are already done.", file=sys.stderr)
    progress = _Progress(len(waiting))

    def keep(task: Task, outcome: Outcome) -> None:
        if journal and outcome.error is None:
            journal.add(task.key, outcome)
        outcomes[task.key] = outcome
        progress.advance()

    if waiting:
        with progress, open_pool(function, len(waiting), workers, scheduler) as pool:
            # A death takes innocent tasks with it, so each is tried again alone before it is blamed.
            suspects = _drain(pool, waiting, pool.window, keep)
            for task in _drain(pool, suspects, 1, keep):
                keep(task, Outcome(error=_DIED))
    return [outcomes[task.key] for task in tasks]


def _drain(pool: Pool, tasks: Sequence[Task], window: int, keep: Callable[[Task, Outcome], None]) -> list[Task]:
    """Run the tasks, at most `window` at once, and return those whose worker died."""
    queue, lost = deque(tasks), []
    running: dict[Future[Outcome], Task] = {}
    try:
        while queue or running:
            pool.check()
            if queue and len(running) < window:
                task = queue.popleft()
                running[pool.submit(task)] = task
                continue
            wait(running, 0.2, FIRST_COMPLETED)  # short turns let Ctrl-C through on every platform
            for future in [future for future in running if future.done()]:
                try:
                    outcome = future.result()
                except pool.deaths:
                    lost.append(running.pop(future))
                    continue
                except Exception as error:  # the task or its value could not be carried
                    outcome = Outcome.failure(error)
                keep(running[future], outcome)
                del running[future]
    finally:
        for future, task in running.items():
            if future.done() and not future.cancelled() and future.exception() is None:
                keep(task, future.result())
    pool.check()
    return lost


def problems(labels: pd.DataFrame, outcomes: Sequence[Outcome], table: str) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The failures and the warnings, beside their tasks' labels. The user is told of both, and of the `table`."""

    def beside(rows: list[tuple[Any, ...]], *names: str) -> pd.DataFrame:
        details = pd.DataFrame([row[1:] for row in rows], columns=list(names))
        named = labels.iloc[[row[0] for row in rows]].reset_index(drop=True)
        return joined(named, details)

    failed = [(index, one.error, one.traceback) for index, one in enumerate(outcomes) if one.error is not None]
    raised = [(index, text) for index, one in enumerate(outcomes) for text in one.warnings]
    for rows, verb, name in ((failed, "failed", "failures"), (raised, "drew a warning", "warnings")):
        if rows and table:
            which = ", ".join(f"{column}={cell}" for column, cell in labels.astype(object).iloc[rows[0][0]].items())
            warn(
                f"{len({row[0] for row in rows}):,} of {len(outcomes):,} fits {verb}: see {table.format(name)}. "
                f"The first, for {which}: {rows[0][1]}"
            )
    return beside(failed, "message", "traceback"), beside(raised, "message")


def joined(labels: pd.DataFrame, table: pd.DataFrame) -> pd.DataFrame:
    """Side by side, row by row. A label that is named like one of the table's columns gets an underscore."""
    labels = labels.rename(columns=lambda name: unclashed(name, table.columns)).set_axis(table.index)
    return pd.concat([labels, table], axis=1)


class _Progress:
    """A terminal or notebook gets one line that is rewritten, and a log a new line now and then."""

    def __init__(self, total: int) -> None:
        self._total, self._done = total, 0
        self._next, self._open = time.monotonic() + 2, False

    def __enter__(self) -> None:
        pass

    def __exit__(self, *_: object) -> None:
        if self._open:
            print(f"\r{'':60}\r", end="", file=sys.stderr, flush=True)

    def advance(self) -> None:
        self._done += 1
        if (now := time.monotonic()) < self._next:
            return
        self._open = sys.stderr.isatty() or "ipykernel" in sys.modules
        self._next = now + (0.2 if self._open else 10)
        line = f"{self._done:,} of {self._total:,} tasks done"
        print(f"\r{line:60}" if self._open else f"{line}\n", end="", file=sys.stderr, flush=True)
