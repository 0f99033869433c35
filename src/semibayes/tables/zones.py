"""The clock that a column of times is on, and how other times read on it.

A clock is the name of a zone. Offsets that change with the seasons name none, so their clock is every zone that has
those offsets at those instants, with spaces between. If there is no such zone, it is the offsets themselves.
"""

import datetime
import zoneinfo
from contextlib import suppress

import numpy as np
import pandas as pd
import pyarrow as pa

from semibayes.errors import InputError
from semibayes.tables.dates import DAY, EPOCH
from semibayes.tables.table import Durations, Instants, Numbers, Times

_GLANCE = 8  # instants tried first, which rule out most zones


def days(times: np.ndarray) -> np.ndarray:
    return (times - EPOCH) / DAY


def clock_of(name: str, column: Times) -> str | None:
    """Of a column of training rows. Times without a zone have none."""
    if not isinstance(column, Instants):
        return None
    with suppress(KeyError, ValueError):  # some libraries' zones have no name that others can read
        if _follows(column, zone := pa.timestamp("s", column.zone).tz):
            return str(zone)
    few = [(_aware(column.utc[row]), column.offsets[row].item()) for row in _spread_out(len(column.utc))]
    zones = [
        zone
        for zone in sorted(zoneinfo.available_timezones())
        if "/" in zone
        and all(instant.astimezone(zoneinfo.ZoneInfo(zone)).utcoffset() == offset for instant, offset in few)
        and _follows(column, zone)
    ]
    offsets = [str(datetime.timezone(offset.item())) for offset in np.unique(column.offsets)]
    if not zones and "UTC" in offsets:
        raise InputError(
            f"Column {name!r} mixes times in {' and '.join(offsets)} as no time zone does. Write them all in one "
            "zone, or with no offsets if each is a local time."
        )
    return " ".join(zones or offsets)


def on_clock(name: str, column: Times, clock: str | None) -> Times:
    """Times without a zone are taken to be on the clock already."""
    if not isinstance(column, Instants) or column.missing.all():
        return column
    if clock is None:
        raise InputError(
            f"The times in {name!r} have a zone here, but had none when the model was fitted. Give them on the "
            "training data's clock, with no zone or offset; or fit the model to times that have one."
        )
    first, *others = clock.split()
    offsets = _offsets(column.utc, first)
    agreed, own = np.ones(len(offsets), bool), offsets == column.offsets
    for zone in others:
        theirs = _offsets(column.utc, zone)
        agreed &= theirs == offsets
        own |= theirs == column.offsets
    if (unknown := ~(agreed | own | column.missing)).any():
        raise InputError(
            f"The offsets of {name!r} in the training data do not tell what their clock showed at "
            f"{_aware(column.utc[unknown.argmax()])}. Give that local time, or fit the model to times in a named zone."
        )
    return Times(days(column.utc + np.where(agreed, offsets, column.offsets)))


def is_elapsed(column: Numbers) -> bool:
    """Whether it holds durations or times of day, which files store in each other's place."""
    if type(column) is Times:
        return not ((column.values < 0) | (column.values > 1)).any()
    return isinstance(column, Durations)


def shown(values: np.ndarray, clock: str | None) -> pd.DatetimeIndex:
    times = pd.to_datetime(np.round(values * 86400e3), unit="ms")
    if clock is None or " " in clock:
        return times
    return times.tz_localize(clock, np.ones(len(times), bool), "shift_forward")


def _spread_out(count: int) -> np.ndarray:
    return np.linspace(0, count - 1, _GLANCE).astype(int)


def _aware(utc: np.datetime64) -> datetime.datetime:
    return utc.astype("datetime64[s]").item().replace(tzinfo=datetime.UTC)


def _offsets(utc: np.ndarray, zone: str) -> np.ndarray:
    local = pd.DatetimeIndex(utc, tz="UTC").tz_convert(zone).tz_localize(None)
    return (local.to_numpy() - utc).astype("timedelta64[s]")


def _follows(column: Instants, zone: str) -> bool:
    return np.array_equal(_offsets(column.utc, zone), column.offsets)
