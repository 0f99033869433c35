"""One pandas column as numbers, times or a factor."""

import unicodedata
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd

from semibayes.errors import InputError, listing, warn
from semibayes.tables import spelling
from semibayes.tables.misreads import refuse_misread, row_name
from semibayes.tables.table import Column, Factor, Numbers, Times

_NUMERIC_OBJECTS = ("integer", "floating", "mixed-integer-float", "decimal")


def typed_column(name: str, series: pd.Series, as_factor: bool) -> Column:
    dtype = series.dtype
    if isinstance(dtype, pd.CategoricalDtype):
        return _factor(name, series.array.codes, _labels(dtype.categories), sort=False)  # type: ignore[attr-defined]
    if dtype.kind == "c":
        raise InputError(f"Column {name!r} holds complex numbers.")
    if not as_factor:
        if dtype.kind in "fiu":
            return _numbers(name, series)
        if dtype.kind == "M":
            return _times(series)
        if dtype.kind == "m":
            return Numbers(pd.TimedeltaIndex(series).to_numpy() / np.timedelta64(1, "D"))
        if isinstance(dtype, pd.PeriodDtype):
            return _times(pd.PeriodIndex(series).to_timestamp())
    if not as_factor and str(dtype) == "null[pyarrow]":  # pandas 2 would factorize its missing values as a level
        return Numbers(np.full(len(series), np.nan))
    try:
        codes, distinct = series.array.factorize()
    except (TypeError, NotImplementedError):
        raise InputError(
            f"Column {name!r} must hold one number, date or label in each row, not a collection."
        ) from None
    values = np.asarray(distinct)
    if as_factor or dtype.kind == "b":
        return _factor(name, codes, _labels(values))
    return _from_objects(name, series, codes, values)


def _from_objects(name: str, series: pd.Series, codes: np.ndarray, distinct: np.ndarray) -> Column:
    kind = pd.api.types.infer_dtype(distinct)
    if kind == "empty" or kind in _NUMERIC_OBJECTS:
        return _numbers(name, pd.Series(np.append(distinct.astype(np.float64), np.nan)[codes], series.index))
    if kind == "time":
        hours = [time.hour + time.minute / 60 + (time.second + time.microsecond / 1e6) / 3600 for time in distinct]
        return Times(np.append(hours, np.nan)[codes] / 24)
    if kind in ("date", "datetime") and (dates := spelling.dates_in_format(distinct, "ISO8601")) is not None:
        return _times(dates.array.take(codes, allow_fill=True))
    labels = _labels(distinct)
    written = np.array([bool(label.strip()) for label in labels])
    readings = spelling.date_readings([label.strip() for label in labels if label.strip()])
    if len(readings) == 1:
        positions = np.append(np.where(written, written.cumsum() - 1, -1), -1)
        return _times(readings[0].array.take(positions[codes], allow_fill=True))
    if not written.any():
        return Numbers(np.full(len(codes), np.nan))
    refuse_misread(name, series.index, codes, labels)
    return _factor(name, codes, labels)


def _numbers(name: str, series: pd.Series) -> Numbers:
    plain = isinstance(series.dtype, np.dtype)
    values = series.to_numpy(np.float64) if plain else series.to_numpy(np.float64, na_value=np.nan)
    infinite = np.isinf(values)
    if infinite.any():
        position = int(infinite.argmax())
        raise InputError(
            f"Column {name!r} has an infinite value, {values[position]}, in {row_name(series.index, position)}. "
            "Correct it, or make it missing."
        )
    return Numbers(values)


def _times(values: Any) -> Times:
    times = pd.DatetimeIndex(values)
    clock = (times if times.tz is None else times.tz_localize(None)).to_numpy()
    days = (clock - np.datetime64(0, "s")) / np.timedelta64(1, "D")
    return Times(days, None if times.tz is None else _zone_name(str(times.tz)))


def _zone_name(name: str) -> str | None:
    """Some libraries' zones print as no name that pandas can read back."""
    try:
        pd.Timestamp(0, tz=name)
    except (KeyError, ValueError):
        return None
    return name


def _labels(values: Any) -> list[str]:
    return [unicodedata.normalize("NFC", value if type(value) is str else label_of(value)) for value in values]


def label_of(value: Any) -> str:
    """One text for a value however it is stored: 1, 1.0 and "1" are the same level."""
    if isinstance(value, Decimal):
        return format(value.normalize(), "f")
    if isinstance(value, float | np.floating) and float(value).is_integer():
        return str(int(value))
    if isinstance(value, np.datetime64 | pd.Timestamp):
        return str(pd.Timestamp(value)).removesuffix(" 00:00:00")
    return value.decode(errors="backslashreplace") if isinstance(value, bytes) else str(value)


def _factor(name: str, codes: np.ndarray, labels: list[str], sort: bool = True) -> Factor:
    levels = [label for label in dict.fromkeys(labels) if label.strip()]
    if sort:
        levels.sort()
        if all(map(spelling.PLAIN_NUMBER.fullmatch, levels)):
            levels.sort(key=float)
    _warn_of_twins(name, levels)
    positions = {level: position for position, level in enumerate(levels)}
    recoding = np.array([*(positions.get(label, -1) for label in labels), -1], dtype=np.int32)
    return Factor(recoding[codes], tuple(levels))


def _warn_of_twins(name: str, levels: list[str]) -> None:
    groups: dict[str, list[str]] = {}
    for level in levels:
        plain = "".join(unicodedata.normalize("NFKC", level).casefold().split()).rstrip(".\0")
        groups.setdefault(plain, []).append(level)
    if len(groups) < len(levels):
        twins = [level for group in groups.values() if len(group) > 1 for level in group]
        warn(f"Column {name!r} has levels that differ only in case, spacing or a final stop: {listing(twins)}.")
