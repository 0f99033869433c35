"""What text counts as a number or a date."""

import re
from typing import Any

import pandas as pd

PLAIN_NUMBER = re.compile(r"[+-]?(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?")
NUMBER_LIKE = re.compile(r"[+\-−(]?[$€£¥]?\s?-?[.,]?\d[\d.,'’\s]*(?:[eE][+-]?\d+)?[%$€£¥]?\)?")
DATE_LIKE = re.compile(r"(?:\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?([-/])\d\d?\1\d\d(?:\d\d)?|\d\d?\.\d\d?\.\d{4})(?:[T ].*)?")
NUMBER_ADVICE = "Say which sign is the decimal mark, with decimal= in read_table or --decimal"


def all_dates(labels: list[str]) -> bool:
    return any(map(str.strip, labels)) and all(DATE_LIKE.fullmatch(label.strip()) for label in labels if label.strip())


def standard_dates(values: Any) -> pd.DatetimeIndex | None:
    try:
        return pd.DatetimeIndex(pd.to_datetime(values, format="ISO8601"))
    except ValueError:
        return None


def date_problem(name: str, labels: list[str]) -> str:
    return f"Column {name!r} holds dates such as {labels[0]!r}, whose format is not certain."
