"""Writing and reading the entries that a schema names, with their types and shapes checked."""

from typing import Any

import numpy as np


class Reader:
    """Remembers the length of each named axis, so that all the arrays of one file must agree."""

    def __init__(self) -> None:
        self.expected: dict[str, int] = {}
        self._seen: dict[str, int] = {}

    def expect(self, **lengths: int) -> None:
        self.expected |= lengths
        self._seen |= lengths

    def array(self, value: Any, axes: str, name: str) -> Any:
        """`axes` are names, after a "?" if the array may be absent."""
        if value is None and axes.startswith("?"):
            return None
        wanted = axes.removeprefix("?").split()
        if not isinstance(value, np.ndarray) or value.dtype.kind not in "fi" or value.ndim != len(wanted):
            raise ValueError(f"{name} is not an array of numbers with {len(wanted)} axes")
        for axis, length in zip(wanted, value.shape, strict=True):
            if self._seen.setdefault(axis, length) != length:
                raise ValueError(f"{name} has the shape {value.shape}, but its {axis} axis needs {self._seen[axis]}")
        return value


class Section:
    """The entries that a file keeps of a `record`. Each is a type, an array's axes, a Section, or a list of one."""

    def __init__(self, record: Any, /, **entries: Any) -> None:
        self.record, self.entries = record, entries

    def write(self, record: Any) -> dict[str, Any] | None:
        if record is None:
            return None
        out = {name: getattr(record, name) for name in self.entries}
        for name, entry in self.entries.items():
            if isinstance(entry, Section):
                out[name] = entry.write(out[name])
            elif isinstance(entry, list):
                out[name] = [entry[0].write(item) for item in out[name]]
        return out

    def read(self, values: dict[str, Any] | None, reader: Reader, path: str, **others: Any) -> Any:
        """A section may be null. `others` are the record's fields that are kept elsewhere."""
        if values is None:
            return None
        for name, entry in self.entries.items():
            value, where = values[name], f"{path}.{name}"
            if isinstance(entry, Section):
                value = entry.read(value, reader, where)
            elif isinstance(entry, list):
                value = tuple(entry[0].read(item, reader, where) for item in value)
            elif isinstance(entry, str):
                value = reader.array(value, entry, where)
            elif not isinstance(value, entry):
                raise ValueError(f"{where} cannot be {value!r}")
            others[name] = value
        return self.record(**others)
