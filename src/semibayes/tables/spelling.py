"""What text counts as missing or as a number."""

import re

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
