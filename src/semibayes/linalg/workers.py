"""Threads for a fit's rows, quantiles and chains, with progress for long fits and a prompt stop on Ctrl-C."""

import os
import sys
import threading
import time
from collections.abc import Callable, Iterable
from concurrent.futures import CancelledError, ThreadPoolExecutor, wait
from contextlib import suppress
from typing import Any, TypeVar

Result = TypeVar("Result")

_QUIET_SECONDS = 2.0
_SECONDS_BETWEEN_LINES = 10.0
_ROWS_WORTH_SPLITTING = 50_000
_ROWS_A_SPAN = 100_000
_current = threading.local()


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def tell(text: str) -> None:
    """A note on standard error, which must not stop a fit by being full or closed."""
    if sys.stderr is not None:
        with suppress(OSError):
            print(text, end="", file=sys.stderr, flush=True)


def checkpoint() -> None:
    """Long work calls this now and then, to show that it is alive and to end soon after its fit is interrupted."""
    workers = getattr(_current, "workers", None)
    if workers is not None:
        workers.report(0)


def over_rows(count: int, function: Callable[[slice], Result]) -> list[Result]:
    """The function on adjacent spans of rows, on the fit's idle threads. The spans depend on `count` alone."""
    if count < _ROWS_WORTH_SPLITTING:
        return [function(slice(0, count))]
    parts = 2 * -(-count // (2 * _ROWS_A_SPAN))
    spans = [slice(count * part // parts, count * (part + 1) // parts) for part in range(parts)]

    def checked(span: slice) -> Result:
        checkpoint()
        return function(span)

    workers = getattr(_current, "workers", None)
    return [function(span) for span in spans] if workers is None else workers.map(checked, spans)


def _next_of(waiting: list[Result]) -> Result | None:
    try:
        return waiting.pop()  # atomic, where a test for emptiness and then a pop would not be
    except IndexError:
        return None


class Workers:
    def __init__(self, threads: int | None) -> None:
        self._stopped = self._busy = False
        self._threads = threads or usable_cores()
        self._pool = ThreadPoolExecutor(self._threads, initializer=setattr, initargs=(_current, "workers", self))
        self._lock = threading.Lock()
        self._stage, self._done, self._total = "Fitting", 0, 1
        self._clock, self._wait = time.monotonic(), _QUIET_SECONDS
        self._line_open = False

    def __enter__(self) -> "Workers":
        _current.workers = self
        return self

    def __exit__(self, *_: object) -> None:
        self._stopped, _current.workers = True, None
        self._pool.shutdown(cancel_futures=True)
        if self._line_open:
            tell(f"\r{'':40}\r")

    def map(self, function: Callable[..., Result], *arguments: Iterable[Any]) -> list[Result]:
        """The calling thread takes its share. A map within a map stays on its own thread."""
        calls = list(zip(*arguments, strict=True))
        helpers = min(self._threads, len(calls)) - 1
        if helpers < 1 or self._busy:
            return [function(*call) for call in calls]
        waiting, results = list(enumerate(calls))[::-1], {}

        def drain() -> None:
            try:
                while (taken := _next_of(waiting)) is not None:
                    results[taken[0]] = function(*taken[1])
            finally:
                waiting.clear()  # after a failure, start nothing more

        self._busy = True
        futures = [self._pool.submit(drain) for _ in range(helpers)]
        drain()
        while wait(futures, 0.2).not_done:  # short waits let Ctrl-C through on every platform
            pass
        self._busy = False
        for future in futures:
            future.result()
        return [results[index] for index in range(len(calls))]

    def begin(self, stage: str, total: int) -> None:
        self._stage, self._done, self._total = stage, 0, total
        self.report(0)

    def report(self, amount: int) -> None:
        """A terminal or notebook gets one line that is rewritten; a log gets a new line now and then."""
        if self._stopped:
            raise CancelledError
        with self._lock:
            self._done += amount
            now = time.monotonic()
            # One long gap is a kernel being compiled, which has its own notice.
            self._clock, self._wait = now, self._wait - min(now - self._clock, 0.5)
            if self._wait > 0 or sys.stderr is None:
                return
            self._line_open = sys.stderr.isatty() or "ipykernel" in sys.modules
            self._wait = 0.2 if self._line_open else _SECONDS_BETWEEN_LINES
            line = f"{self._stage}: {self._done / self._total:.0%}" if self._total > 1 else f"{self._stage}..."
            tell(f"\r{line:40}" if self._line_open else f"{line}\n")
