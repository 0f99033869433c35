"""One pandas column as numbers, times or a factor."""

from typing import Any

import numpy as np
import pandas as pd

from semibayes.errors import InputError, listing, warn
from semibayes.tables import spelling
from semibayes.tables.table import Column, Factor, Numbers, Times

MAX_NUMERIC_LEVELS = 20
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
            return _times(pd.DatetimeIndex(series))
        if dtype.kind == "m":
            return Numbers((series / pd.Timedelta(days=1)).to_numpy(np.float64, na_value=np.nan))
        if isinstance(dtype, pd.PeriodDtype):
            return _times(pd.PeriodIndex(series).to_timestamp())
    try:
        codes, distinct = pd.factorize(series.array)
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
    labels = _labels(distinct)
    if kind in ("date", "datetime") or spelling.all_dates(labels):
        written = distinct if kind in ("date", "datetime") else labels
        times = spelling.standard_dates(written)
        if times is None:
            raise InputError(spelling.date_problem(name, labels))
        return _times(times.take(codes, fill_value=pd.NaT))
    _refuse_misread(name, series.index, codes, labels)
    return _factor(name, codes, labels)


def _row(index: pd.Index, position: int) -> str:
    return f"row {position + 1} (index {index[position]})"


def _numbers(name: str, series: pd.Series) -> Numbers:
    plain = isinstance(series.dtype, np.dtype)
    values = series.to_numpy(np.float64) if plain else series.to_numpy(np.float64, na_value=np.nan)
    infinite = np.isinf(values)
    if infinite.any():
        position = int(infinite.argmax())
        raise InputError(
            f"Column {name!r} has an infinite value, {values[position]}, in {_row(series.index, position)}. "
            "Correct it, or make it missing."
        )
    return Numbers(values)


def _times(times: pd.DatetimeIndex) -> Times:
    clock = (times if times.tz is None else times.tz_localize(None)).to_numpy()
    days = (clock - np.datetime64(0, "s")) / np.timedelta64(1, "D")
    return Times(days, None if times.tz is None else str(times.tz))


def _labels(values: Any) -> list[str]:
    return [value if type(value) is str else _label(value) for value in values]


def _label(value: Any) -> str:
    """One text for a value however it is stored: 1, 1.0 and "1" are the same level."""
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
        groups.setdefault("".join(level.casefold().split()), []).append(level)
    if len(groups) < len(levels):
        twins = [level for group in groups.values() if len(group) > 1 for level in group]
        warn(f"Column {name!r} has levels that differ only in case or spacing, and are kept apart: {listing(twins)}.")


def _refuse_misread(name: str, index: pd.Index, codes: np.ndarray, labels: list[str]) -> None:
    """Stop text that was meant as numbers or dates from becoming a factor."""
    for meant, pattern in (("dates", spelling.DATE_LIKE), ("numbers", spelling.NUMBER_LIKE)):
        alike = np.array([bool(pattern.fullmatch(label.strip())) for label in labels])
        if not alike.any():
            continue
        stray = ~alike & np.array([bool(label.strip()) for label in labels])
        counts = np.bincount(codes + 1, minlength=len(labels) + 1)[1:]
        rows = counts[alike | stray].sum()
        many = alike.sum() > max(min(MAX_NUMERIC_LEVELS, rows / 2), stray.sum())
        if stray.any():
            culprits, refuse = stray, many or counts[alike].sum() >= 0.9 * rows
            cause = f"holds {meant}, but {{row}} has {{value}}. Correct that cell or leave it empty"
        else:
            odd = alike & np.array([not spelling.PLAIN_NUMBER.fullmatch(label.strip()) for label in labels])
            culprits, refuse = (odd, True) if odd.any() else (alike, many)
            cause = "holds numbers as text, such as {value} in {row}. " + (
                spelling.NUMBER_ADVICE if odd.any() else "Convert it to numbers"
            )
        if refuse:
            position = int(np.append(culprits, False)[codes].argmax())
            cause = cause.format(row=_row(index, position), value=repr(labels[codes[position]]))
            raise InputError(f"Column {name!r} {cause}; or, if these are categories, write factor({name}).")
