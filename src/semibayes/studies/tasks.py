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
from semibayes.numerics.blas import one_blas_thread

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
    """The function that every task calls, packed for other processes. Each task unpacks a copy of its own."""

    packed: bytes
    version: str

    @classmethod
    def of(cls, function: Callable[..., Any]) -> "Job":
        packed = io.BytesIO()
        try:
            _Packer(packed).dump(function)
        except (pickle.PicklingError, TypeError) as error:
            raise sb.InputError(
                f"The functions use something that cannot be sent to another process ({error}). "
                "Open files, connections and locks inside the function that needs them."
            ) from None
        return cls(packed.getvalue(), sb.__version__)


class _Packer(cloudpickle.Pickler):
    """SciPy's distributions hold NumPy's global generator. A copy of it would give every task the same numbers."""

    def reducer_override(self, value: Any) -> Any:
        for index, generator in enumerate(GLOBAL_GENERATORS):
            if value is generator:
                return _global_generator, (index,)
        return super().reducer_override(value)


def _global_generator(index: int) -> Any:
    return GLOBAL_GENERATORS[index]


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
            if job.version != sb.__version__:
                raise sb.InputError(f"This worker has semibayes {sb.__version__}, not {job.version}.")
            value = cloudpickle.loads(job.packed)(task.seed, *task.arguments)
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
