"""One task, run so that its outcome does not depend on the process, nor on what ran there before."""

import hashlib
import io
import json
import pickle
import random
import threading
import traceback
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, cast

import cloudpickle
import numpy as np

import semibayes as sb
from semibayes.linalg.blas import one_blas_thread

GLOBAL_GENERATORS = tuple(cast(Any, draw).__self__ for draw in (np.random.normal, random.random))
# Warning filters and the global random generators belong to the process, so its tasks take turns.
_turn = threading.RLock()


@dataclass(frozen=True)
class Task:
    key: str  # what the task is, whatever its place in the list
    seed: int
    arguments: tuple[Any, ...]


@dataclass(frozen=True)
class Outcome:
    value: Any = None
    warnings: tuple[str, ...] = ()
    error: str | None = None
    traceback: str = ""

    @classmethod
    def failure(cls, error: BaseException, raised: tuple[str, ...] = ()) -> "Outcome":
        return cls(None, raised, f"{type(error).__name__}: {error}", "".join(traceback.format_exception(error)))


@dataclass(frozen=True)
class Job:
    """The function that every task calls, packed. Each task unpacks a copy of its own."""

    packed: bytes
    version: str
    classes: tuple[type, ...] = ()  # those left out of `packed`

    @classmethod
    def of(cls, function: Callable[..., Any], travels: bool) -> "Job":
        packed = io.BytesIO()
        packer = _Packer(packed, travels)
        try:
            packer.dump(function)
        except (pickle.PicklingError, TypeError) as error:
            raise sb.InputError(
                f"The functions use something that cannot be sent to another process ({error}). "
                "Open files, connections and locks inside the function that needs them."
            ) from None
        return cls(packed.getvalue(), sb.__version__, tuple(packer.kept[len(GLOBAL_GENERATORS) :]))

    def function(self) -> Callable[..., Any]:
        if self.version != sb.__version__:
            raise sb.InputError(f"This worker has semibayes {sb.__version__}, not {self.version}.")
        kept = (*GLOBAL_GENERATORS, *self.classes)

        class Unpacker(pickle.Unpickler):
            def persistent_load(self, index: int) -> Any:
                return kept[index]

        return Unpacker(io.BytesIO(self.packed)).load()


class _Packer(cloudpickle.Pickler):
    """Two things are referred to, and not copied.

    A copy of a global generator, which SciPy's distributions hold, would give every task the same numbers. And
    unpacking a notebook's class in its own process would cut the original's methods off from the notebook's variables.
    """

    def __init__(self, file: io.BytesIO, travels: bool) -> None:
        super().__init__(file)
        self.kept: list[Any] = list(GLOBAL_GENERATORS)
        self._travels = travels

    def persistent_id(self, value: Any) -> int | None:
        for index, kept in enumerate(self.kept):
            if value is kept:
                return index
        if self._travels or not isinstance(value, type):
            return None
        self.kept.append(value)
        return len(self.kept) - 1


def task_key(*names: Any) -> str:
    return json.dumps(names, sort_keys=True, default=str)


def seed_for(*names: Any, bits: int = 32) -> int:
    """A seed that depends on the names alone. Every library takes one of 32 bits."""
    return int.from_bytes(hashlib.sha256(task_key(*names).encode()).digest()[: bits // 8])


def perform(job: Job, task: Task) -> Outcome:
    with _turn, warnings.catch_warnings(record=True) as caught, one_blas_thread(), _global_generators_restored():
        warnings.simplefilter("always")
        for category in (DeprecationWarning, ImportWarning, PendingDeprecationWarning, ResourceWarning):
            warnings.simplefilter("ignore", category)  # as Python does by default
        value, failure = None, None
        try:
            value = job.function()(task.seed, *task.arguments)
        except (Exception, SystemExit) as error:
            failure = error
    raised = tuple(dict.fromkeys(str(warning.message) for warning in caught))
    return Outcome(value, raised) if failure is None else Outcome.failure(failure, raised)


def seed_global_generators(seed: int) -> None:
    """For code that draws from `np.random` or `random` without being given a generator."""
    np.random.seed([seed % 2**32, seed >> 32 & 2**32 - 1])
    random.seed(seed)


@contextmanager
def _global_generators_restored() -> Iterator[None]:
    numpys, pythons = np.random.get_state(), random.getstate()
    try:
        yield
    finally:
        np.random.set_state(numpys)
        random.setstate(pythons)
