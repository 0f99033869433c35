"""Typed columns from the tables that users hold in memory."""

import datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

from semibayes import FitWarning, InputError
from semibayes.tables import Factor, Times, as_frame, select

COLUMNS = {
    "x": [1.5, None, 3.0],
    "n": [10, 2, None],
    "g": ["b", None, "a"],
    "flag": [True, False, None],
    "day": [datetime.date(1970, 1, 3), None, datetime.date(1969, 12, 31)],
}
MAKERS = [
    dict,
    pd.DataFrame,
    pl.DataFrame,
    pl.LazyFrame,
    pa.table,
    lambda columns: pd.DataFrame(columns).convert_dtypes(),
    lambda columns: pa.table(columns).to_pandas(types_mapper=pd.ArrowDtype),
]


def typed(values, as_factor=False):
    return select({"v": values}, ["v"], ["v"] if as_factor else ()).columns["v"]


def labels(factor):
    return [factor.levels[code] if code >= 0 else None for code in factor.codes]


@pytest.mark.parametrize("make", MAKERS)
def test_every_kind_of_table_gives_the_same_columns(make):
    table = select(make(COLUMNS), COLUMNS, factors=["n"])
    x, n, g, flag, day = table.columns.values()
    assert_array_equal(x.values, [1.5, np.nan, 3])
    assert (n.levels, labels(n)) == (("2", "10"), ["10", "2", None])
    assert (g.levels, labels(g)) == (("a", "b"), ["b", None, "a"])
    assert (flag.levels, labels(flag)) == (("False", "True"), ["True", "False", None])
    assert isinstance(day, Times)
    assert_array_equal(day.values, [2, np.nan, -1])
    assert list(table.index) == [0, 1, 2]
    assert len(select(make(COLUMNS), [])) == 3
    assert list(as_frame(make(COLUMNS))) == list(COLUMNS)


@pytest.mark.parametrize("make", MAKERS)
def test_no_rows_and_no_values_come_through(make):
    assert len(select(make({"x": [], "g": []}), ["x", "g"], ["g"])) == 0
    table = select(make({"x": [None, None], "g": [None, None]}), ["x", "g"], ["g"])
    assert [column.missing.tolist() for column in table.columns.values()] == [[True, True]] * 2


def test_the_index_is_kept_and_floats_are_not_copied():
    frame = pd.DataFrame({"x": [1.0, 2.0], 7: [3, 4], "unused": [[1], [2]]}, index=["p", "q"])
    table = select(frame, ["x", "7"])
    assert list(table.index) == ["p", "q"]
    assert np.shares_memory(table.columns["x"].values, frame["x"].to_numpy())


def test_a_dict_is_matched_by_position_and_may_hold_single_values():
    table = select({"a": pd.Series([1.0, 2.0], index=[5, 0]), "b": np.ma.array([3, 4], mask=[0, 1]), "c": 9}, "abc")
    assert_array_equal([column.values for column in table.columns.values()], [[1, 2], [3, np.nan], [9, 9]])


@pytest.mark.parametrize(
    "values",
    [
        [1, 10, 2],
        [1.0, 10.0, 2.0],
        ["1", "10", "2"],
        [1, "10", 2.0],
        pd.Categorical([1.0, 10, 2]),
        [Decimal(1), Decimal("10.0"), Decimal(2)],
    ],
)
def test_a_level_is_the_same_however_it_is_stored(values):
    factor = typed(values, as_factor=True)
    assert (factor.levels, factor.codes.tolist()) == (("1", "2", "10"), [0, 2, 1])


def test_only_a_declared_order_of_levels_is_kept():
    assert typed(pd.Categorical(["low", "high"], ["low", "high"])).levels == ("low", "high")
    for dtype, levels in [(pl.Categorical, ("high", "low")), (pl.Enum(["low", "high"]), ("low", "high"))]:
        assert select(pl.DataFrame({"v": ["low", "high"]}, {"v": dtype}), "v").columns["v"].levels == levels


def test_times_are_on_their_own_clock():
    times = typed(pd.to_datetime(["1970-01-02 06:00"]).tz_localize("Asia/Tokyo"))
    assert (times.values.tolist(), str(times.zone)) == ([1.25], "Asia/Tokyo")
    assert_array_equal(typed(["1970-01-02T06:00+01:00", "", "1970-01-03T12:00+02:00"]).values, [1.25, np.nan, 2.5])
    assert_array_equal(typed([datetime.time(6), None]).values, [0.25, np.nan])


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ([1.0, np.inf], "'v' has an infinite value, inf, in row 2"),
        ([*range(30), "oops", 5], "'v' holds numbers, but has 'oops' in row 31"),
        (["0", "1"] * 20 + ["l"], "'l' in row 41"),
        (["1,5", "2,5"] * 20, "'1,5' in row 1 .*decimal"),
        ([f"{i}.5" for i in range(30)], "numbers as text"),
        (["01/02/2024", "03/04/2024"], "date_format"),
        (["2024-01-31", "2024-02-30", "2024-03-01"], "'2024-02-30' in row 2"),
        ([[1], [2]], "not a collection"),
        (np.ones((2, 2)), "one-dimensional"),
        ([1j], "complex"),
    ],
)
def test_misreads_are_refused(values, message):
    with pytest.raises(InputError, match=message):
        typed(values)


@pytest.mark.parametrize(
    "levels", [["0", "1", "2", "3+"], ["1", "2", "3"], ["18-24", "25-34"], ["1:10", "1:20"], ["50:50", "70:30"]]
)
def test_labels_that_look_like_numbers_stay_factors(levels):
    assert typed(levels * 10).levels == tuple(levels)


def test_a_declared_factor_may_hold_stray_words():
    assert isinstance(typed([*range(30), "oops"], as_factor=True), Factor)


def test_near_twins_draw_a_warning_but_accents_are_unified():
    with pytest.warns(FitWarning, match="'North', 'north '"):
        assert len(typed(["North", "north ", "south"]).levels) == 3
    assert typed(["Zu\u0308rich", "Z\u00fcrich"]).levels == ("Z\u00fcrich",)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ({"Wages": [1], "x": [1]}, "no column 'wage'. Did you mean 'Wages'"),
        (pl.DataFrame({"wages": [1], "x": [1]}), "Did you mean 'wages'"),
        (pd.DataFrame([[1, 2, 3]], columns=["wage", "wage", "x"]), "'wage' is repeated"),
        ({"wage": [1, 2], "x": [1]}, "differ in length"),
        ("wages.csv", "read_table"),
        (np.ones((3, 2)), "not a ndarray"),
        (None, "pandas, polars or Arrow"),
    ],
)
def test_unusable_tables(data, message):
    with pytest.raises(InputError, match=message):
        select(data, ["wage", "x"])
