"""Stata and SPSS files, whose columns are stored codes with labels and a display format."""

import codecs
import re
from collections.abc import Collection
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyreadstat

from semibayes.errors import InputError
from semibayes.tables import spelling
from semibayes.tables.codes import without_codes
from semibayes.tables.dates import DAY, EPOCH
from semibayes.tables.delimited import ENCODING_ADVICE

_ICONV_NAMES = {"mac-roman": "macintosh", "utf-8-sig": "utf-8"}
_SPSS_DATE = re.compile(r"([AEJS]?DATE|DATETIME|YMDHMS|QYR|MOYR|WKYR)[\d.]*")
_SPSS_DURATION = re.compile(r"[DM]?TIME[\d.]*")
_SPSS_START = np.datetime64("1582-10-14")
# A yearly date, %ty, is stored as the year itself, and stays that number.
_STATA_DATE = re.compile(r"%-?(?:t([cCdwmqh])|d)(.*)")
_STATA_CLOCK = re.compile(r"(?:HH|Hh|hH|hh|MM|mm|SS|ss|\.s+|[aApP]\.?[mM]\.?|[:._+]|!.)+")
_STATA_START = np.datetime64("1960-01")
_MONTHS = {"m": 1, "q": 3, "h": 6}


def read_labelled(file: Path, encoding: str | None, missing: Collection[str]) -> pd.DataFrame:
    """A column is a factor if each of its values has a label; otherwise the labels are only notes."""
    frame, metadata = _stored(file, encoding)
    for name, kind in metadata.readstat_variable_types.items():
        if kind != "string":
            frame[name] = frame[name].astype(np.float32) if kind == "float" else pd.to_numeric(frame[name])
    frame = without_codes(frame, missing)
    words = {word for word in missing if not spelling.PLAIN_NUMBER.fullmatch(word)}
    for name, display in metadata.original_variable_types.items():
        column, labels = frame[name], metadata.variable_value_labels.get(name, {})
        column = column.mask(column.isin([code for code, label in labels.items() if label in words]))
        codes = sorted(code for code in column.dropna().unique() if code != "") if labels else []
        if codes and all(code in labels for code in codes):
            frame[name] = pd.Categorical(column.map(labels), list(dict.fromkeys(labels[code] for code in codes)))
        elif column.dtype.kind in "fi" and (times := _times(column.to_numpy(float), display or "")) is not None:
            frame[name] = times
        else:
            frame[name] = column
    return frame


def _stored(file: Path, encoding: str | None) -> tuple[pd.DataFrame, Any]:
    """pyreadstat would convert dates under some display formats only, and durations to a time of day."""
    read = pyreadstat.read_dta if file.suffix.lower() == ".dta" else pyreadstat.read_sav
    name = encoding and codecs.lookup(encoding).name
    try:
        return read(
            str(file),
            encoding=name and _ICONV_NAMES.get(name, name.replace("_", "-")),
            disable_datetime_conversion=True,
        )
    except (UnicodeError, pyreadstat.ReadstatError) as error:
        if isinstance(error, UnicodeError) or re.search("encoding|character set", str(error)):
            raise InputError(f"Its text cannot be read as {encoding or 'the file says'}. {ENCODING_ADVICE}") from None
        raise


def _times(values: np.ndarray, display: str) -> Any:
    if _SPSS_DATE.fullmatch(display):
        return _SPSS_START + _spans(values)
    if _SPSS_DURATION.fullmatch(display):
        return _elapsed(_spans(values))
    if not (stata := _STATA_DATE.fullmatch(display)):
        return None
    unit = stata[1] or "d"
    if unit in "cC":
        spans = _spans(values / 1000)
        dateless = _STATA_CLOCK.fullmatch(stata[2]) and not (abs(spans) > 365 * DAY).any()
        return _elapsed(spans) if dateless else _STATA_START + spans
    if unit == "d":
        return _STATA_START + _spans(np.floor(values) * 86400)
    # A year has 52 weeks, of which the last is longer.
    months, days = (values // 52 * 12, values % 52 * 7) if unit == "w" else (values // 1 * _MONTHS[unit], 0 * values)
    return _STATA_START + months.astype("timedelta64[M]") + _spans(days * 86400)


def _spans(seconds: np.ndarray) -> np.ndarray:
    return np.round(seconds * 1e6).astype("timedelta64[us]")


def _elapsed(spans: np.ndarray) -> Any:
    """Times of day if they all can be, and otherwise durations."""
    return spans if ((spans < 0 * DAY) | (spans >= DAY)).any() else pd.DatetimeIndex(EPOCH + spans).time
