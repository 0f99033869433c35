"""What text counts as a date, a time of day or a duration."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

from semibayes.errors import InputError

EPOCH = np.datetime64(0, "s")
DAY = np.timedelta64(1, "D")

_MONTH = r"(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}"
_YEAR_FIRST = r"\d{4}[-/.]\d\d?[-/.]\d\d?"
DATE_LIKE = re.compile(
    rf"(?:{_YEAR_FIRST}|\d{{4}}年\d\d?月\d\d?日|\d\d?[-/]\d\d?[-/]\d\d(?:\d\d)?|\d\d?\.\d\d?\.\d{{4}}|\d\d\.\d\d\.\d\d"
    rf"|\d\d?[- ]?{_MONTH}[- ]?\d\d(?:\d\d)?|{_MONTH} \d\d?,? \d{{4}})(?:[T ]\d.*)?"
)
CLOCK_LIKE = re.compile(r"(?:-?\d+ days?,? \+?|-)?\d+:[0-5]\d(?::[0-5]\d)?(?:\.\d+)?(?: [AP]M)?")
OFFSET = re.compile(r":\d\d(?:\.\d+)? ?(Z|UTC|[+-]\d\d(?::?\d\d)?)$")
_END_OF_DAY = re.compile(r"(?<![^T ])24(?=:00(?::00(?:\.0+)?)?(?![:.\d]))")
# Digits alone with a two-digit year are left out: the year could be first or last.
_DAYS = (
    *("%d/%m/%Y", "%m/%d/%Y", "%d-%m-%Y", "%m-%d-%Y", "%d.%m.%Y", "%Y/%m/%d", "%Y-%m-%d", "%Y年%m月%d日"),
    *("%d %b %Y", "%d %B %Y", "%d-%b-%Y", "%d-%b-%y", "%d%b%Y", "%b %d, %Y", "%B %d, %Y", "%b %d %Y", "%B %d %Y"),
)
_HOURS = {  # by the number of colons
    0: ("",),
    1: (" %H:%M", " %I:%M %p"),
    2: (" %H:%M:%S", " %I:%M:%S %p", " %H:%M:%S.%f"),
}


def read_times(labels: Sequence[str], last_year: int | None = None) -> pd.Index | None:
    """Dates or durations, if the usual formats read all the labels, and in one way only."""
    if not labels:
        return None
    if all(map(CLOCK_LIKE.fullmatch, labels)):
        return _clock_readings(labels)
    if not all(map(DATE_LIKE.fullmatch, labels)):
        return None
    if (standard := in_format(labels, "ISO8601")) is not None:
        return standard
    formats = (day + hour for day in _DAYS for hour in _HOURS.get(labels[0].count(":"), ()))
    readings = [dates for form in formats if (dates := in_format(labels, form, last_year)) is not None]
    return readings[0] if readings and all(map(readings[0].equals, readings)) else None


def in_format(labels: Sequence[str], date_format: str, last_year: int | None = None) -> pd.Index | None:
    """Where the offset from UTC varies, no one dtype holds them, so they are Timestamps that each keep their own."""
    by_offset: dict[str, list[int]] = {}
    for position, label in enumerate(labels if OFFSET.search(labels[0]) else ()):
        if not (offset := OFFSET.search(label)):
            return None
        by_offset.setdefault(offset[1], []).append(position)
    try:
        if len(by_offset) < 2:
            return _on_one_clock(labels, date_format, last_year)
        parts = [_on_one_clock([labels[p] for p in some], date_format, last_year) for some in by_offset.values()]
    except InputError:
        raise
    except ValueError:
        return None
    return parts[0].append(parts[1:])[np.argsort(np.concatenate(list(by_offset.values())))]


def _on_one_clock(labels: Sequence[str], date_format: str, last_year: int | None) -> pd.DatetimeIndex:
    if date_format == "ISO8601" and labels[0].endswith("UTC"):
        labels = [label.replace("UTC", "Z") for label in labels]
    ends = [position for position, label in enumerate(labels) if "24:00" in label and _END_OF_DAY.search(label)]
    texts, days = list(labels), np.zeros(len(labels), int)
    for position in ends:
        texts[position], days[position] = _END_OF_DAY.sub("00", labels[position]), 1
    dates = pd.DatetimeIndex(pd.to_datetime(texts, format=date_format))
    if re.search("%[yx]", date_format):
        dates = _in_their_century(dates, labels, last_year)
    return dates + days * DAY


def _in_their_century(dates: pd.DatetimeIndex, labels: Sequence[str], last_year: int | None) -> pd.DatetimeIndex:
    if last_year is not None:
        years = last_year - (last_year - dates.year) % 100
        return pd.DatetimeIndex([date.replace(year=year) for date, year in zip(dates, years, strict=True)])
    ahead = dates.tz_localize(None) > pd.Timestamp.now() + DAY
    if ahead.any():
        raise InputError(
            f"The two-digit year of {labels[ahead.argmax()]!r} may be {(year := dates.year[ahead][0]) - 100} or "
            f"{year}. Write it in full, or give the latest year that can occur with --last-year or read_table's "
            "last_year=."
        )
    return dates


def _clock_readings(labels: Sequence[str]) -> pd.Index | None:
    """Times of day, up to 24:00, fall on 1970-01-01. If any reading lies beyond, all are durations."""
    if any(label.endswith("M") for label in labels):
        return read_times([f"1970-01-01 {label}" for label in labels])
    labels = [re.sub(r"^(-?)(?=\d+:\d\d\.)", r"\g<1>0:", label) for label in labels]  # 1:09.58 is minutes and seconds
    short = [label for label in labels if label.count(":") == 1]
    if len(short) == len(labels) and all(label[1] == ":" for label in labels):  # ratios, such as 1:10 and 1:20
        return None
    try:
        spans = pd.to_timedelta([f"{label}:00" if label.count(":") == 1 else label for label in labels])
    except (ValueError, OverflowError):
        return None
    if spans.min() >= 0 * DAY and spans.max() <= DAY and not any("day" in label for label in labels):
        return spans + EPOCH
    return None if short else spans  # 59:30 may be hours and minutes, minutes and seconds, or a ratio
