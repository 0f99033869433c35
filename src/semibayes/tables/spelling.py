"""What text counts as missing, as a number or as a date."""

import re
from collections.abc import Sequence
from typing import Any

import pandas as pd

MISSING = ("NA", "N/A", "n/a", "NaN", "nan", "NULL", "null", "#N/A", "#NULL!", "<NA>", "NaT", "\\N", ".")
# These may be labels, so they are missing only in a column of numbers, dates or truth values.
MISSING_AMONG_VALUES = (
    *("na", "Na", "n.a.", "N.A.", "NAN", "-nan", "Null", "None", "missing", "Missing", "MISSING"),
    *("-", "--", "–", "—", "..", "?", "#DIV/0!", "#VALUE!", "#NUM!", "#REF!", "#NAME?"),
)
CURRENCIES = "$€£¥￥"
GROUPING = " '’\u00a0\u202f"


def number_pattern(decimal: str) -> str:
    """Numbers with this decimal mark. The other mark, a space or an apostrophe may group thousands."""
    other = "," if decimal == "." else "."
    whole = rf"(?:[0-9]+|[1-9][0-9]{{0,2}}(?:[{other}{GROUPING}][0-9]{{3}})+)"
    return rf"[+-]?(?:(?:{whole}(?:[{decimal}][0-9]*)?|[{decimal}][0-9]+)(?:[eE][+-]?[0-9]+)?|(?i:inf|infinity))"


PLAIN_NUMBER = re.compile(r"[+-]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?")
POINT_OR_THOUSANDS = re.compile(r"[+-]?[1-9][0-9]{0,2}\.[0-9]{3}")
NUMBER_LIKE = re.compile(
    rf"[+\-−(]?(?:[{CURRENCIES}] ?-?)?[.,]?[0-9][0-9.,{GROUPING}]*(?:[eE][+-]?[0-9]+)?[%{CURRENCIES}]?[)-]?"
)
_MONTH = r"(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}"
_YEAR_FIRST = r"\d{4}[-/.]\d\d?[-/.]\d\d?"
_CLOCK = r"\d\d?:[0-5]\d(?::[0-5]\d)?(?: [AP]M)?"
DATE_LIKE = re.compile(
    rf"(?:{_YEAR_FIRST}|\d{{4}}年\d\d?月\d\d?日|\d\d?[-/]\d\d?[-/]\d\d(?:\d\d)?|\d\d?\.\d\d?\.\d{{4}}|\d\d\.\d\d\.\d\d"
    rf"|\d\d?[- ]?{_MONTH}[- ]?\d\d(?:\d\d)?|{_MONTH} \d\d?,? \d{{4}})(?:[T ]\d.*)?"
)
_OFFSET = r"(?<=\d) ?(?:Z|UTC|[+-]\d\d(?::?\d\d)?)$"
# Digits alone with a two-digit year are left out: the year could be first or last.
_DAYS = (
    *("%d/%m/%Y", "%m/%d/%Y", "%d-%m-%Y", "%m-%d-%Y", "%d.%m.%Y", "%Y/%m/%d", "%Y-%m-%d", "%Y年%m月%d日"),
    *("%d %b %Y", "%d %B %Y", "%d-%b-%Y", "%d-%b-%y", "%d%b%Y", "%b %d, %Y", "%B %d, %Y", "%b %d %Y", "%B %d %Y"),
)
_HOURS = {0: ("",), 1: (" %H:%M", " %I:%M %p"), 2: (" %H:%M:%S", " %I:%M:%S %p")}  # by the number of colons


def all_dates(labels: Sequence[str]) -> bool:
    return bool(labels) and all(map(DATE_LIKE.fullmatch, labels))


def all_clock_times(labels: Sequence[str]) -> bool:
    """Ratios such as 1:10 and 1:20 are not, so some hour must have two digits."""
    return all(re.fullmatch(_CLOCK, label) for label in labels) and any(label[2] == ":" for label in labels)


def dates_in_format(values: Any, date_format: str) -> pd.DatetimeIndex | None:
    try:
        return pd.DatetimeIndex(pd.to_datetime(values, format=date_format))
    except ValueError:
        return None


def date_readings(labels: Sequence[str]) -> list[pd.DatetimeIndex]:
    """Each different way in which one usual format reads all of these. Dates are certain if there is just one."""
    if labels and all_clock_times(labels):
        labels = [f"1970-01-01 {label}" for label in labels]
    if not all_dates(labels):
        return []
    if (standard := _standard_dates(labels)) is not None:
        return [standard]
    readings: list[pd.DatetimeIndex] = []
    for date_format in (day + hour for day in _DAYS for hour in _HOURS.get(labels[0].count(":"), ())):
        dates = dates_in_format(labels, date_format)
        if dates is not None and not any(map(dates.equals, readings)):
            readings.append(dates)
    return readings


def _standard_dates(labels: Sequence[str]) -> pd.DatetimeIndex | None:
    if ":" in labels[0] and re.search(_OFFSET, labels[0]):
        # Offsets that change with the season name no one zone. The clock's own readings are what a model uses.
        clock = [re.sub(_OFFSET, "", label) for label in labels]
        if len({label[len(start) :] for label, start in zip(labels, clock, strict=True)}) > 1:
            labels = clock
        else:
            labels = [label.replace("UTC", "Z") for label in labels]
    return dates_in_format(labels, "ISO8601")
