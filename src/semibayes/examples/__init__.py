"""Public data sets to try the package on."""

from pathlib import Path

import pandas as pd

from semibayes.errors import InputError, suggestion
from semibayes.tables import read_table

_NAMES = ("wages", "births", "ozone")


def example(name: str) -> pd.DataFrame:
    """One of the data sets that come with the package. Some of each source's columns are left out.

    Parameters
    ----------
    name : {"wages", "births", "ozone"}
        "wages": weekly wages of 28,155 men. US Census Bureau, March 1988 Current Population Survey, as prepared by
        Bierens & Ginther (2001); `CPS1988` in the R package AER.

        "births": 1,000 births. US National Center for Health Statistics, 2014; `births14` in the R package openintro.

        "ozone": New York's air on 153 days of 1973. New York State Department of Conservation and US National Weather
        Service; `airquality` in R's datasets.

    Returns
    -------
    pandas.DataFrame
    """
    return read_table(example_path(name))


def example_path(name: str) -> Path:
    if name not in _NAMES:
        raise InputError(f"There is no example {name!r}. {suggestion(name, _NAMES)}")
    return Path(__file__).with_name(f"{name}.csv")
