"""One pandas column as numbers, times or a factor."""

import unicodedata
from typing import Any

import numpy as np
import pandas as pd

from semibayes.errors import InputError
from semibayes.tables import dates
from semibayes.tables.labels import in_order, label_of, warn_of_twins
from semibayes.tables.misreads import refuse_misread, row_name
from semibayes.tables.table import Column, Durations, Factor, Instants, Numbers, Times
from semibayes.tables.zones import days

_NUMERIC_OBJECTS = ("integer", "floating", "mixed-integer-float", "decimal")


def typed_column(name: str, series: pd.Series, as_factor: bool) -> Column:
    dtype = series.dtype
    if isinstance(dtype, pd.CategoricalDtype):
        return _factor(name, series.array.codes, np.asarray(dtype.categories), sort=False)  # type: ignore[attr-defined]
    if dtype.kind == "c":
        raise InputError(f"Column {name!r} holds complex numbers.")
    if not as_factor:
        if dtype.kind in "fiu":
            return _numbers(name, series)
        if dtype.kind in "Mm":
            return _times(name, series)
        if isinstance(dtype, pd.PeriodDtype):
            return _times(name, pd.PeriodIndex(series).to_timestamp())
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
        return _factor(name, codes, values)
    return _from_objects(name, series, codes, values)


def _from_objects(name: str, series: pd.Series, codes: np.ndarray, distinct: np.ndarray) -> Column:
    kind = pd.api.types.infer_dtype(distinct)
    if kind == "empty" or kind in _NUMERIC_OBJECTS:
        return _numbers(name, pd.Series(np.append(distinct.astype(np.float64), np.nan)[codes], series.index))
    if kind == "time":
        hours = [time.hour + time.minute / 60 + (time.second + time.microsecond / 1e6) / 3600 for time in distinct]
        return Times(np.append(hours, np.nan)[codes] / 24)
    if kind in ("date", "datetime", "timedelta"):
        return _times(name, series)
    labels = _labels(distinct)
    written = np.array([bool(label.strip()) for label in labels])
    if not written.any():
        return Numbers(np.full(len(codes), np.nan))
    try:
        times = dates.read_times([label.strip() for label in labels if label.strip()])
    except InputError as error:
        raise InputError(f"Column {name!r} holds dates. {error}") from None
    if times is not None:
        positions = np.append(np.where(written, written.cumsum() - 1, -1), -1)
        return _times(name, times.array.take(positions[codes], allow_fill=True))
    refuse_misread(name, series.index, codes, labels)
    return _factor(name, codes, distinct)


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


def _times(name: str, values: Any) -> Numbers:
    kind = pd.api.types.infer_dtype(values) if values.dtype.kind == "O" else ""
    if values.dtype.kind == "m" or kind == "timedelta":
        return Durations(pd.TimedeltaIndex(values).to_numpy() / dates.DAY)
    if kind:
        return _time_objects(name, np.asarray(values))
    times = pd.DatetimeIndex(values)
    if times.tz is None:
        return Times(days(times.to_numpy()))
    clock, utc = times.tz_localize(None).to_numpy(), times.tz_convert(None).to_numpy()
    return Instants(days(clock), utc, (clock - utc).astype("timedelta64[s]"), times.tz)


def _time_objects(name: str, values: np.ndarray) -> Times:
    """Each may have a zone of its own."""
    present = ~pd.isna(values)
    zones: list[Any] = [getattr(value, "tzinfo", None) for value in values[present]]
    utc = pd.to_datetime(values, utc=True).tz_convert(None).to_numpy()
    if not any(zones):
        return Times(days(utc))
    if not all(zones):
        raise InputError(f"Column {name!r} holds times with a zone and times without one. Give all of them one.")
    offsets = np.zeros(len(values), "timedelta64[s]")
    offsets[present] = [value.utcoffset() for value in values[present]]
    return Instants(days(utc + offsets), utc, offsets, zones[0])


def _labels(values: Any) -> list[str]:
    return [unicodedata.normalize("NFC", value if type(value) is str else label_of(value)) for value in values]


def _factor(name: str, codes: np.ndarray, values: np.ndarray, sort: bool = True) -> Factor:
    if values.dtype.kind in "iu":  # their labels are all distinct and plain, and a grouping may have very many
        order = values.argsort() if sort else np.arange(len(values))
        return Factor(
            np.append(order.argsort(), -1).astype(np.int32)[codes], tuple(map(str, values[order].tolist())), False
        )
    _refuse_rounded(name, values)
    labels = _labels(values)
    levels = [label for label in dict.fromkeys(labels) if label.strip()]
    levels = in_order(levels) if sort else levels
    warn_of_twins(name, levels)
    positions = {level: position for position, level in enumerate(levels)}
    recoding = np.array([*(positions.get(label, -1) for label in labels), -1], dtype=np.int32)
    return Factor(recoding[codes], tuple(levels), any(isinstance(value, str | bytes) for value in values))


def _refuse_rounded(name: str, values: np.ndarray) -> None:
    """Once floats are more than 1 apart, the identifiers that they stand for may have run together."""
    for value in values if values.dtype.kind in "fO" else ():
        if isinstance(value, float | np.floating) and np.isfinite(value) and abs(np.spacing(value)) > 1:
            raise InputError(
                f"Column {name!r} holds labels such as {value:.0f} as floating-point numbers, which are too coarse to "
                "keep them apart. Store them as integers or text from the start."
            )
