"""The tables that users hold in memory: pandas, polars, Arrow, or a dict of arrays."""

import os
from collections.abc import Collection, Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from semibayes.errors import InputError, suggestion
from semibayes.tables.arrow import frame_of, series_of, unwrapped, workable
from semibayes.tables.columns import typed_column
from semibayes.tables.table import Table


def select(data: Any, names: Iterable[str], factors: Collection[str] = ()) -> Table:
    """The named columns, typed, with missing values kept. Those in `factors` are factors whatever they hold."""
    wanted = list(dict.fromkeys(names))
    frame = data if isinstance(data, pd.DataFrame) else as_frame(data, wanted)
    keys = _find(frame.columns.tolist(), wanted)
    columns = {
        name: typed_column(name, workable(frame[key]), name in factors) for name, key in zip(wanted, keys, strict=True)
    }
    return Table(columns, frame.index)


def as_frame(data: Any, names: list[str] | None = None) -> pd.DataFrame:
    """Any supported table as a pandas frame. With `names`, the other columns need not be converted."""
    if isinstance(data, pd.DataFrame):
        return unwrapped(data)
    if isinstance(data, Mapping):
        return unwrapped(_from_arrays(data, list(data) if not names else _find(list(data), names)))
    if isinstance(data, np.ndarray) and data.dtype.names and data.ndim == 1:
        return pd.DataFrame(data)
    if isinstance(data, list) and data and all(isinstance(row, dict) for row in data):
        keys = dict.fromkeys(key for row in data for key in row)
        return as_frame({key: [row.get(key) for row in data] for key in keys}, names)
    if isinstance(data, str | os.PathLike):
        raise InputError("The data must be a table, not text or a path: read a file with read_table(path).")
    return _from_other_library(data, names)


def _find(keys: list[Any], names: list[str]) -> list[Any]:
    """The key of each name, as a frame's keys need not be text."""
    known = [str(key) for key in keys]
    for name in names:
        if name not in known:
            raise InputError(f"The data have no column {name!r}. {suggestion(name, known)}")
        if known.count(name) > 1:
            raise InputError(f"The column name {name!r} is repeated in the data: rename all but one.")
    return [keys[known.index(name)] for name in names]


def _from_arrays(data: Mapping[Any, Any], keys: list[Any]) -> pd.DataFrame:
    """Rows are matched by position. A single value stands for every row."""
    arrays = {key: _array(key, data[key]) for key in keys if not pd.api.types.is_scalar(data[key])}
    lengths = {len(array): key for key, array in arrays.items()}
    if len(lengths) > 1:
        found = ", ".join(f"{key!r} has {length:,}" for length, key in lengths.items())
        raise InputError(f"The columns differ in length: {found}.")
    unused = (len(value) for value in data.values() if pd.api.types.is_list_like(value) and np.ndim(value))
    index = pd.RangeIndex(next(iter(lengths or unused), 1 if data else 0))
    return pd.DataFrame({key: arrays.get(key, data[key]) for key in keys}, index=index, copy=False)


def _array(key: Any, values: Any) -> Any:
    if isinstance(values, pd.Series):
        return values.array
    if type(values) is np.ndarray and values.ndim == 1 and values.dtype == np.float64:
        return values
    if isinstance(values, pa.Array | pa.ChunkedArray):
        return series_of(values).array
    if hasattr(values, "to_arrow") and hasattr(values, "to_frame"):
        return _from_other_library(values.to_frame(), None).iloc[:, 0].array
    if hasattr(values, "to_pandas"):
        values = values.to_pandas()
    if isinstance(values, np.ma.MaskedArray) and values.dtype.kind in "iu":
        values = values.tolist()
    try:
        series = pd.Series(values)
    except (TypeError, ValueError):
        raise InputError(f"Column {key!r} must be a one-dimensional array, with one value for each row.") from None
    # Beside a missing value, pandas makes floats of integers.
    rounded = isinstance(values, list | tuple) and series.dtype == float and series.abs().max() >= 2**53
    return (pd.Series(values, dtype=object) if rounded else series).array


def _from_other_library(data: Any, names: list[str] | None) -> pd.DataFrame:
    import narwhals

    try:
        table = narwhals.from_native(data)
    except TypeError:
        raise InputError(
            f"The data must be a pandas, polars or Arrow table, or a dict of arrays, not a {type(data).__name__}."
        ) from None
    except ValueError as error:
        raise InputError(f"The table cannot be used: {error}") from None
    if names:
        table = table.select(*_find(table.collect_schema().names(), names))
    table = table.collect() if isinstance(table, narwhals.LazyFrame) else table
    beyond_arrow = [name for name, dtype in table.schema.items() if dtype in (narwhals.Object, narwhals.Int128)]
    frame = frame_of(table.with_columns(*(narwhals.col(name).is_null() for name in beyond_arrow)).to_arrow())
    for name in beyond_arrow:
        frame[name] = pd.Series(table[name].to_list(), dtype=object)
    return frame
