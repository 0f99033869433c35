"""A digest of functions and the data that they use, which is the same in every run of the same program.

A pickle will not do: it names a function from a module without its code, and records line numbers and notebook cells.
"""

import copyreg
import hashlib
import io
import logging
import os
import random
import site
import sys
import sysconfig
from collections.abc import Mapping
from contextlib import suppress
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any

import cloudpickle
import numpy as np
import pandas as pd

import semibayes
from semibayes.errors import InputError
from semibayes.studies.tasks import GLOBAL_GENERATORS

_INSTALLED = tuple(
    os.path.join(folder, "")
    for folder in (
        sysconfig.get_path("stdlib"),
        site.getusersitepackages(),
        *site.getsitepackages(),
        *semibayes.__path__,
    )
)
_GENERATORS = (np.random.Generator, np.random.RandomState, random.Random)
_STATELESS = (logging.Logger, io.IOBase)  # what they hold differs from run to run, and says nothing of the study


def fingerprint(value: Any) -> str:
    """Also refuses a random generator that the functions share, as it is met on the way."""
    return _Walk().digest(value)


class _Walk:
    def __init__(self) -> None:
        self._ancestors: list[Any] = []

    def digest(self, value: Any) -> str:
        if value is None or isinstance(value, int | float | complex | str | bytes | np.generic):
            return repr(value)
        for depth, ancestor in enumerate(self._ancestors):
            if ancestor is value:
                return f"cycle {depth}"
        self._ancestors.append(value)
        parts = [type(value).__name__, *map(self.digest, self._parts(value))]
        self._ancestors.pop()
        return hashlib.sha256(repr(parts).encode()).hexdigest()

    def _parts(self, value: Any) -> list[Any]:
        if isinstance(value, list | tuple):
            return list(value)
        if isinstance(value, Mapping):
            return list(value.items())
        if isinstance(value, set | frozenset):
            return sorted(map(self.digest, value))
        if isinstance(value, np.ndarray) and not isinstance(value, np.ma.MaskedArray):
            cells = value.tolist() if value.dtype.hasobject else hashlib.sha256(value.tobytes()).digest()
            return [str(value.dtype), value.shape, cells]
        if isinstance(value, pd.DataFrame):
            return [value.index, *value.items()]
        if isinstance(value, pd.Series | pd.Index):
            return _column_parts(value)
        if isinstance(value, CodeType):
            return [value.co_code, value.co_consts, value.co_names, value.co_varnames]
        if isinstance(value, ModuleType):
            return [value.__name__]
        if isinstance(value, FunctionType):
            return _function_parts(value)
        if isinstance(value, type):
            return _class_parts(value)
        if isinstance(value, _GENERATORS) and not any(value is shared for shared in GLOBAL_GENERATORS):
            functions = [one.__name__ for one in self._ancestors if isinstance(one, FunctionType)]
            raise InputError(
                f"{functions[-1] if functions else 'A function'} uses a random generator made outside it. "
                "Every task would get a copy, and so the same numbers. Use the rng or the seed that it is given."
            )
        return [] if isinstance(value, _GENERATORS + _STATELESS) else _object_parts(value)


def _is_users(module: str | None) -> bool:
    """Whether code is the user's own, which may change between runs, and not an installed library's."""
    if module in (None, "__main__") or module not in sys.modules:
        return True
    path = getattr(sys.modules[module], "__file__", None)
    return path is not None and not path.startswith(_INSTALLED)


def _column_parts(column: pd.Series | pd.Index) -> list[Any]:
    if column.dtype == object:
        return column.tolist()
    levels = column.dtype.categories if isinstance(column.dtype, pd.CategoricalDtype) else None
    return [str(column.dtype), levels, pd.util.hash_pandas_object(column, index=False).to_numpy()]


def _function_parts(function: FunctionType) -> list[Any]:
    if "<locals>" not in function.__qualname__ and not _is_users(function.__module__):
        return [function.__module__, function.__qualname__]
    code, used = function.__code__, {}
    if _is_users(function.__globals__.get("__name__")):
        used = {name: function.__globals__[name] for name in _globals_used(function)}
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # a variable that has no value yet
            used[name] = cell.cell_contents
    # Of the user's own modules, whatever the function has a name for: `helpers.draw`, or `helpers.settings.SD`.
    modules, names = [value for value in used.values() if isinstance(value, ModuleType)], _names_in(code)
    for module in modules:
        found = {name: vars(module)[name] for name in names if name in vars(module) and _is_users(module.__name__)}
        used |= {f"{module.__name__}.{name}": value for name, value in found.items()}
        modules += [value for value in found.values() if isinstance(value, ModuleType) and value not in modules]
    return [code, function.__defaults__, function.__kwdefaults__, used]


def _globals_used(function: FunctionType) -> list[str]:
    """Those that cloudpickle would send to a worker with it. A copy whose globals are all None shows which they are."""
    names = [name for name in _names_in(function.__code__) if name in function.__globals__]
    cells = tuple(CellType() for _ in function.__code__.co_freevars)
    copy = FunctionType(function.__code__, dict.fromkeys(names) | {"__name__": "__main__"}, closure=cells)
    sent = cloudpickle.loads(cloudpickle.dumps(copy))
    return [name for name in names if name in sent.__globals__]


def _names_in(code: CodeType) -> list[str]:
    """Of globals and attributes, also in the functions within."""
    inner = [name for constant in code.co_consts if isinstance(constant, CodeType) for name in _names_in(constant)]
    return [*code.co_names, *inner]


def _class_parts(kind: type) -> list[Any]:
    if not _is_users(kind.__module__):
        return [kind.__module__, kind.__qualname__]
    members = {
        name: member.fget if isinstance(member, property) else getattr(member, "__func__", member)
        for name, member in sorted(vars(kind).items())
        if not name.startswith(("__", "_abc_")) or name in ("__init__", "__post_init__", "__call__")
    }
    return [kind.__qualname__, kind.__bases__, members]


def _object_parts(value: Any) -> list[Any]:
    """What it wraps, as for a compiled or cached function, or else what a pickle of it would hold."""
    if "__wrapped__" in getattr(value, "__dict__", ()):
        return [value.__wrapped__]
    reducer = copyreg.dispatch_table.get(type(value))
    try:
        parts = reducer(value) if reducer else value.__reduce_ex__(4)
    except TypeError:  # a lock or an open file, which has no value to compare
        return []
    return [parts] if isinstance(parts, str) else [*parts[:3], *(list(items or ()) for items in parts[3:5])]
