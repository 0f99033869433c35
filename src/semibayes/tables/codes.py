"""The user's codes for a missing value, in columns that are already typed."""

from collections.abc import Collection
from decimal import Decimal

import numpy as np
import pandas as pd

from semibayes.tables import spelling


def without_codes(frame: pd.DataFrame, words: Collection[str]) -> pd.DataFrame:
    for position, (_, column) in enumerate(list(frame.items()) if words else ()):
        if (coded := _coded(column, words)).any():
            if column.dtype.kind in "iu" and not -(2**53) < column.min() <= column.max() < 2**53:
                column = column.convert_dtypes()  # as floats, long identifiers would run together
            frame.isetitem(position, column.mask(coded).array)
    return frame


def _coded(column: pd.Series, words: Collection[str]) -> np.ndarray:
    """Numbers match by value, at the column's own precision: -999 covers -999.0, and -99.9 its nearest float32."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        return np.append(_coded(column.cat.categories.to_series(), words), False)[column.cat.codes]
    numbers = [Decimal(word) for word in words if spelling.PLAIN_NUMBER.fullmatch(word) or word in ("inf", "-inf")]
    kind, stored = column.dtype.kind, getattr(column.dtype, "numpy_dtype", column.dtype)
    if kind == "f":
        with np.errstate(over="ignore"):
            codes = np.array(numbers, float).astype(stored)
        return np.isin(
            column.to_numpy(stored, na_value=np.nan), codes[np.isinf(codes) == [n.is_infinite() for n in numbers]]
        )
    if kind in "iu":
        limits = np.iinfo(stored)
        whole = [int(number) for number in numbers if limits.min <= number <= limits.max and number % 1 == 0]
        return np.isin(column.to_numpy(stored, na_value=0), np.array(whole, stored)) & column.notna().to_numpy()
    if kind in "bMm":
        return np.zeros(len(column), bool)
    if isinstance(column.dtype, pd.StringDtype):
        return column.isin(words).to_numpy()
    wanted = {*words, *numbers, *map(float, numbers)}
    return np.array(
        [isinstance(cell, str | int | float | Decimal) and cell in wanted for cell in column.tolist()], bool
    )
