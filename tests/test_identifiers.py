"""Codes stay what they are: missing ones, identifiers, and the order of a factor's levels."""

import uuid
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pyreadstat
import pytest

import semibayes as sb
from semibayes.tables import select

LONG = [2**60 + 1, None, 2**60 + 2, 2**60 + 3]


@pytest.fixture
def parquet(tmp_path):
    def parquet(table, **options):
        pq.write_table(pa.table(table) if isinstance(table, dict) else table, tmp_path / "a.parquet")
        return sb.read_table(tmp_path / "a.parquet", **options)

    return parquet


def factor(data, declared=True):
    return select(data, ["v"], ["v"] * declared).columns["v"]


def grouped(labels, formula="y ~ (1 | g)"):
    """A fit in which the k-th label's mean is 10 k."""
    y = np.repeat(10.0 * np.arange(len(labels)), 4) + np.tile([-0.1, 0.1], 2 * len(labels))
    return sb.fit_mean(formula, {"g": [label for label in labels for _ in range(4)], "y": y})


def groups_of(fit, data):
    return (fit.predict(data).estimate / 10).round(1).tolist()


@pytest.mark.parametrize(("name", "write"), [("a.dta", pyreadstat.write_dta), ("a.sav", pyreadstat.write_sav)])
def test_missing_codes_are_matched_before_labels(tmp_path, name, write):
    stored = pd.DataFrame({"mood": [2, 9, 1, 8], "rooms": [1, 2, 1, 2], "age": [30, 9, 41, 52], "seen": [1, 2, 3, 4]})
    labels = {
        "mood": {1: "low", 2: "high", 8: "Unsure", 9: "Refused"},
        "rooms": {1: "9", 2: "10"},
        "age": {9: "Refused"},
    }
    write(stored, str(tmp_path / name), variable_value_labels=labels)
    frame = sb.read_table(tmp_path / name, missing=[9, "Unsure"])
    assert (list(frame.mood.cat.categories), frame.mood.cat.codes.tolist()) == (["low", "high"], [1, -1, 0, -1])
    assert frame.rooms.tolist() == ["9", "10", "9", "10"]
    np.testing.assert_array_equal(frame.age, [30, np.nan, 41, 52])


def test_missing_codes_are_matched_at_the_column_s_precision(parquet, tmp_path):
    columns = {
        "single": pa.array([-99.9, 1.5], pa.float32()),
        "double": pa.array([-99.9, -99.90000152587891]),
        "decimal": pa.array([Decimal("-99.90"), Decimal("1.00")]),
        "long": pa.array([2**60, 2**60 + 1]),
        "byte": pa.array([99, 100], pa.uint8()),
        "category": pa.array(["99", "a"]).dictionary_encode(),
        "view": pa.array(["99", "a"], pa.string_view()),
    }
    frame = parquet(columns, missing=[-99.9, 2**60, 99.0, 1e99])
    assert frame.isna().to_dict("list") == dict.fromkeys(columns, [True, False])
    assert int(frame["long"][1]) == 2**60 + 1
    pd.DataFrame({"x": np.float32([-99.9, 1.1])}).to_stata(tmp_path / "a.dta", write_index=False)
    assert sb.read_table(tmp_path / "a.dta", missing=-99.9).x.isna().tolist() == [True, False]


@pytest.mark.parametrize(
    "data",
    [
        {"v": LONG},
        {"v": pa.array(LONG)},
        {"v": pl.Series(LONG)},
        {"v": np.ma.masked_equal([value or 0 for value in LONG], 0)},
        [{"v": value} for value in LONG],
        pa.table({"v": pa.array(LONG, pa.uint64())}),
        pa.table({"v": pa.array(LONG).dictionary_encode()}),
        pa.table({"v": LONG}).to_pandas(types_mapper=pd.ArrowDtype),
        pd.DataFrame({"v": pd.array(LONG)}),
        pl.DataFrame({"v": LONG}),
        pl.LazyFrame({"v": LONG}),
        pl.DataFrame({"v": LONG}, {"v": pl.Int128}),
    ],
)
def test_long_integers_beside_a_null_stay_exact(data):
    column = factor(data)
    assert (column.levels, column.codes.tolist()) == (tuple(map(str, filter(None, LONG))), [0, -1, 1, 2])


def test_long_identifiers_stay_exact_in_files(read, parquet):
    expected, wide = factor({"v": LONG}).levels, [10**30 + 1, 10**30 + 2]
    assert factor(parquet({"v": LONG})).levels == expected
    assert factor(parquet({"v": [value or -1 for value in LONG]}, missing=-1)).levels == expected
    assert factor(read("v,y\n" + "".join(f"{value or ''},1\n" for value in LONG))).levels == expected
    assert factor(parquet({"v": pa.array(wide, pa.decimal128(38, 0))})).levels == tuple(map(str, wide))


@pytest.mark.parametrize("values", [np.array([2.0**60, 2.0**61]), np.float32([2**25, 2**26])])
def test_identifiers_that_floats_have_rounded_are_refused(values):
    with pytest.raises(sb.InputError, match="'v' holds labels .* floating-point"):
        factor({"v": values})


def test_polars_objects_are_labels():
    ids = [uuid.UUID(int=1), uuid.UUID(int=2)]
    assert factor(pl.DataFrame({"v": pl.Series(ids, dtype=pl.Object)})).levels == tuple(map(str, ids))


@pytest.mark.parametrize("formula", ["y ~ (1 | g)", "y ~ factor(g)"])
@pytest.mark.parametrize(
    "codes",
    [["007", "012"], ["1.10", "2.20"], ["1e3", "+5"], ["5%", "10%"], ["TRUE", "FALSE"], ["31/01/2024", "01/02/2024"]],
)
def test_labels_are_found_after_a_reader_has_typed_them(read, formula, codes):
    new = read("g,y\n" + "".join(f"{code},0\n" for code in codes))
    assert new.g.dtype.kind != "O"
    assert groups_of(grouped(["other", *codes], formula), new) == [1, 2]


def test_numbers_are_found_among_text(read):
    fit = grouped(read("g,y\n007,0\n012,0\n030,0\n040,0\n").g)
    assert groups_of(fit, read("g,y\n012,0\nX9,0\n007,0\n")) == [1, 1.5, 0]


def test_codes_of_one_value_are_told_apart_or_refused(read):
    fit, new = grouped(["1.1", "1.10", "1.20", "other"]), "g,y\n1.10,0\n1.1,0\n1.3,0\n"
    with pytest.raises(sb.InputError, match="'1.1', '1.10'.*--text"):
        fit.predict(read(new))
    assert groups_of(fit, read(new, text="g")) == [1, 0, 1.5]
    with pytest.raises(sb.InputError, match="'1.2', which may be the fit's level '1.20'"):
        fit.predict({"g": ["1.2"]})
    with pytest.raises(sb.InputError, match="no column 'h'"):
        read(new, text="h")


def test_a_known_group_does_not_quietly_become_a_new_one(read):
    days = pd.date_range("2024-02-01", periods=4)
    with pytest.raises(sb.InputError, match="'01/02/2024', whose value is not certain"):
        grouped(days).predict(read("g,y\n01/02/2024,0\n"))
    assert groups_of(grouped(days.tz_localize("Asia/Tokyo")), {"g": days.tz_localize("UTC") - pd.Timedelta("9h")}) == [
        *range(4)
    ]
    with pytest.warns(sb.FitWarning, match="'Oslo', 'oslo '"):
        grouped(["Oslo", "Rome", "Bern"]).predict({"g": ["oslo "]})


@pytest.mark.parametrize(
    ("values", "ordered", "levels"),
    [(["m", "z", "a"], False, "a m z"), (["10", "9", "100"], False, "9 10 100"), (["m", "z", "a"], True, "m z a")],
)
def test_levels_have_one_order_by_every_route(parquet, tmp_path, values, ordered, levels):
    polars = pl.DataFrame({"v": values}, {"v": pl.Enum(values) if ordered else pl.Categorical})
    polars.write_parquet(tmp_path / "polars.parquet")
    routes = [polars, polars.lazy(), {"v": polars["v"]}, sb.read_table(tmp_path / "polars.parquet")]
    for text in (pa.string_view(), pa.string()):
        array = pa.DictionaryArray.from_arrays([0, 1, 2], pa.array(values, text), ordered=ordered)
        table = pa.table({"v": array})
        routes += [table, {"v": array}, {"v": table["v"]}, table.to_pandas(types_mapper=pd.ArrowDtype)]
    assert {factor(data, declared=False).levels for data in [*routes, parquet(table)]} == {tuple(levels.split())}


def test_a_pandas_categorical_survives_arrow_and_parquet(parquet):
    table = pa.Table.from_pandas(pd.DataFrame({"v": pd.Categorical(["a", "z"], ["z", "a"])}))
    assert factor(table).levels == factor(parquet(table)).levels == ("z", "a")
    numbers = pa.Table.from_pandas(pd.DataFrame({"v": pd.Categorical([10, 2])}))
    assert factor(parquet(numbers), declared=False).levels == ("2", "10")


def test_string_views_work_like_strings(parquet):
    rows = sb.example("births")[["weight", "habit"]][:200]
    table = pa.table({"weight": rows.weight, "habit": pa.array(rows.habit).cast(pa.string_view())})
    expected = sb.compare(["weight ~ habit"], rows).folds
    for data in (table, table.to_pandas(types_mapper=pd.ArrowDtype), parquet(table), {n: table[n] for n in rows}):
        pd.testing.assert_frame_equal(
            sb.fit_mean("weight ~ habit", data).coef(), sb.fit_mean("weight ~ habit", rows).coef()
        )
        pd.testing.assert_series_equal(sb.compare(["weight ~ habit"], data).folds, expected)
