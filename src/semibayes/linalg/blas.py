"""One BLAS thread during a fit: its matrices are small, and results must not depend on the number of cores."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import scipy.linalg  # noqa: F401  (its BLAS must be loaded before the controller looks for libraries)
from threadpoolctl import ThreadpoolController

_blas = cache(lambda: ThreadpoolController().select(user_api="blas"))
_lock = threading.Lock()
_before: list[int] = []
_users = 0


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """The limit is process-wide, so of fits that overlap, the first sets it and the last lifts it."""
    global _users
    with _lock:
        if not _users:
            _before[:] = [library.num_threads for library in _blas().lib_controllers]
            _set_threads([1] * len(_before))
        _users += 1
    try:
        yield
    finally:
        with _lock:
            _users -= 1
            if not _users:
                _set_threads(_before)


def _set_threads(counts: list[int]) -> None:
    if set(_before) == {1}:  # as in a pool's workers, which make many small fits
        return
    # threadpoolctl ignores other threads until the one that set a limit leaves a `with` block. This block is over no
    # library, so leaving it hands control back and restores nothing.
    with _blas().select(user_api=[]).limit():
        for library, count in zip(_blas().lib_controllers, counts, strict=True):
            library.set_num_threads(count)
