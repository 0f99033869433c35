"""Where tasks run: in this process, on local cores, or on a Dask cluster."""

import signal
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import BrokenExecutor, CancelledError, Future
from contextlib import ExitStack, contextmanager
from typing import Any, Protocol

import loky

from semibayes.errors import InputError
from semibayes.settings import check_count
from semibayes.studies.tasks import Job, Outcome, Task, perform

_IDLE_SECONDS = 30  # after which a worker ends, so that none outlives a parent that was killed
_CONNECT_SECONDS = 10
_resident: Job | None = None  # in a local worker


class Pool(Protocol):
    window: int  # how many tasks may be under way
    deaths: tuple[type[BaseException], ...]  # what a future raises when its worker has died

    def submit(self, task: Task) -> "Future[Outcome]": ...

    def check(self) -> None:
        """Raise if no more work can be done."""


def check_place(workers: int | None, scheduler: Any) -> None:
    if workers is not None:
        check_count("workers", workers, 1, 1024)
    if scheduler is None:
        return
    if workers is not None:
        raise InputError("Give either workers, a number of local processes, or a Dask scheduler, not both.")
    try:
        from distributed import Client
    except ImportError:
        raise InputError('A scheduler needs Dask. Install it with: pip install "dask[distributed]"') from None
    if not isinstance(scheduler, Client) and not (isinstance(scheduler, str) and scheduler.strip()):
        raise InputError(
            f"scheduler must be an address, such as 'tcp://HOST:8786', or a Dask Client, not {scheduler!r}."
        )


@contextmanager
def open_pool(function: Callable[..., Any], task_count: int, workers: int | None, scheduler: Any) -> Iterator[Pool]:
    with ExitStack() as cleanup:
        if scheduler is not None:
            yield _Cluster(Job.of(function, travels=True), scheduler, cleanup)
        elif (processes := workers or loky.cpu_count()) > 1:
            yield _Processes(Job.of(function, travels=True), min(processes, task_count), cleanup)
        else:
            yield _Here(Job.of(function, travels=False))


class _Here:
    window = 1
    deaths: tuple[type[BaseException], ...] = ()

    def __init__(self, job: Job) -> None:
        self._job = job

    def submit(self, task: Task) -> "Future[Outcome]":
        future: Future[Outcome] = Future()
        future.set_result(perform(self._job, task))
        return future

    def check(self) -> None:
        pass


class _Processes:
    """Loky's, as the standard pool would run the user's script again in each worker."""

    deaths: tuple[type[BaseException], ...] = (BrokenExecutor,)

    def __init__(self, job: Job, count: int, cleanup: ExitStack) -> None:
        self.window = 2 * count
        self._start = lambda: loky.ProcessPoolExecutor(
            count, timeout=_IDLE_SECONDS, initializer=_settle, initargs=(job,)
        )
        self._executor = self._start()
        cleanup.callback(lambda: self._executor.shutdown(kill_workers=True))

    def submit(self, task: Task) -> "Future[Outcome]":
        try:
            return self._executor.submit(_perform_resident, task)
        except BrokenExecutor:
            self._executor.shutdown()
            self._executor = self._start()
            return self._executor.submit(_perform_resident, task)

    def check(self) -> None:
        pass


def _settle(job: Job) -> None:
    global _resident
    _resident = job
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the parent, which saves and then stops the workers


def _perform_resident(task: Task) -> Outcome:
    assert _resident is not None
    return perform(_resident, task)


class _Cluster:
    window = 1000

    def __init__(self, job: Job, scheduler: Any, cleanup: ExitStack) -> None:
        from distributed import Client, KilledWorker

        self.deaths: tuple[type[BaseException], ...] = (KilledWorker, CancelledError)
        self._client = scheduler
        if isinstance(scheduler, str):
            try:
                self._client = cleanup.enter_context(Client(scheduler, timeout=_CONNECT_SECONDS, set_as_default=False))
            except (OSError, ValueError) as error:
                raise InputError(f"Cannot reach a Dask scheduler at {scheduler!r}: {error}") from None
        self.check()
        if not self._client.nthreads():
            print("Waiting for a worker to join the Dask scheduler.", file=sys.stderr)
        # Sent once, as a task: scattered data would be lost with the worker that held it.
        self._job = self._client.submit(Job, job.packed, job.version, pure=False)
        self._executor = self._client.get_executor(pure=False)
        cleanup.callback(self._cancel)

    def submit(self, task: Task) -> "Future[Outcome]":
        return self._executor.submit(perform, self._job, task)

    def check(self) -> None:
        if self._client.status != "running":
            raise InputError(
                "The connection to the Dask scheduler is closed. Tasks saved in the output folder are kept."
            )

    def _cancel(self) -> None:
        if self._client.status == "running":
            self._executor.shutdown(wait=False)
