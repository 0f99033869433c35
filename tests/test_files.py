"""Files as people save them, and the files that we write."""

import csv
import gzip
import io
import os
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pyreadstat
import pytest
from numpy.testing import assert_array_equal

import semibayes as sb
from semibayes.tables import Factor, atomic_write, check_output, select, write_csv

CLEAN = "wage,地区,day,n\n1234.5,north,2024-01-31,1\n-0.25,south east,2024-05-01,20\n,north,2024-12-03,3000\n"
SEMICOLONS = CLEAN.replace(",", ";")
FRAME = pd.DataFrame(
    {
        "wage": [1234.5, -0.25, np.nan],
        "地区": ["north", "south east", "north"],
        "day": pd.to_datetime(["2024-01-31", "2024-05-01", "2024-12-03"]),
        "n": [1, 20, 3000],
    }
)


def contents(frame, names=tuple(FRAME)):
    return [
        (column.levels, column.codes.tolist()) if isinstance(column, Factor) else (type(column), str(column.values))
        for column in select(frame, names).columns.values()
    ]


def with_dates(date_format):
    return FRAME.to_csv(index=False, date_format=date_format)


def workbook(**sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(stream := io.BytesIO())
    return stream.getvalue()


SPELLINGS = {
    "clean": CLEAN,
    "mark and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "tabs": CLEAN.replace(",", "\t"),
    "decimal commas": SEMICOLONS.replace(".", ","),
    "thousands points": SEMICOLONS.replace(".", ",").replace("1234", "1.234").replace("3000", "3.000"),
    "thousands commas": CLEAN.replace("1234.5", '"1,234.5"').replace("3000", '"3,000"'),
    "currency": CLEAN.replace("1234.5", '"$1,234.50"').replace("-0.25", "−$0.25"),
    "title": "Wages, by region\n\n" + CLEAN,
    "padded title": '"Wages\nby region";;;\n;;;\n' + SEMICOLONS,
    "wrapped title": ',"Wages\nby region",,\n' + CLEAN,
    "indented wrapped title": ' "Wages\n\nby region"\n' + CLEAN,
    "title as wide as the table": "Wages, hours, prices, and\nrents, 2024\n\n" + CLEAN,
    "separator line": "sep=;\n" + SEMICOLONS,
    "group names": "Pay,,Other,More\n" + CLEAN,
    "empty rows": CLEAN.replace("\n", "\n\n  \n,,,\n"),
    "spaces": CLEAN.replace(",", " , ").replace("south east ", '"south east"'),
    "trailing separators": CLEAN.replace("\n", ",\n").replace("n,\n", "n\n"),
    "row names": FRAME.to_csv(quoting=csv.QUOTE_ALL),
    **{f"missing {word}": CLEAN.replace("\n,", f"\n{word},") for word in ("NA", "n/a", ".", "-", "#DIV/0!", "NULL")},
    **{
        f"dates {form}": with_dates(form)
        for form in ("%d/%m/%Y", "%m/%d/%Y %I:%M %p", "%d.%m.%Y", "%Y/%m/%d", "%d-%b-%y", "%B %d, %Y", "%Y年%m月%d日")
    },
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_each_spelling_reads_as_the_clean_table(read, spelling):
    assert contents(read(SPELLINGS[spelling])) == contents(FRAME)


@pytest.mark.parametrize(
    ("content", "message", "options"),
    [
        (CLEAN.encode("gb18030"), "--encoding", {"encoding": "gb18030"}),
        (CLEAN.encode("utf-16"), "--encoding", {"encoding": "utf-16"}),
        (with_dates("%d/%m/%y"), "--date-format", {"date_format": "%d/%m/%y"}),
        (CLEAN.replace("\n,", "\nrefused,"), "'wage' .* 'refused' in row 3 .*--missing", {"missing": "refused"}),
        ("a,b,c,d\n" + CLEAN, "no column 'wage'", {"header_row": 2}),
    ],
)
def test_a_doubtful_file_names_the_option_that_settles_it(read, content, message, options):
    with pytest.raises(sb.InputError, match=message):
        contents(read(content))
    assert contents(read(content, **options)) == contents(FRAME)


@pytest.mark.parametrize(
    ("text", "point", "comma"), [('x,n\n"1,234",1\n', 1234, 1.234), ("x;n\n1.234;1\n", 1.234, 1234)]
)
def test_thousands_are_never_guessed(read, text, point, comma):
    with pytest.raises(sb.InputError, match="--decimal"):
        select(read(text), ["x"])
    assert [read(text, decimal=mark).x[0] for mark in ".,"] == [point, comma]


def test_a_doubtful_column_matters_only_when_used(read):
    frame = read("y,x,day,x2,x2\n" + "".join(f"{i},{i or 'oops'},01/02/2024,1,2\n" for i in range(30)))
    assert_array_equal(select(frame, ["y"]).columns["y"].values, range(30))
    for name, message in [("x", "'oops' in row 1"), ("day", "date-format"), ("x2", "repeated")]:
        with pytest.raises(sb.InputError, match=message):
            select(frame, [name])


def test_values_survive_exactly(read):
    values = np.random.default_rng(1).normal(size=300) * 10.0 ** np.arange(-150, 150)
    assert_array_equal(read(pd.DataFrame({"x": values}).to_csv(index=False)).x, values)
    frame = read("id,drug,share,ok,at\n9007199254740993,None,5%,TRUE,06:00\n,-,12.5%,false,9:00\n")
    assert frame.id[0] == 9007199254740993
    assert (list(frame.drug), list(frame.share), list(frame.ok)) == (["None", "-"], [0.05, 0.125], [True, False])
    assert_array_equal(select(frame, ["at"]).columns["at"].values, [0.25, 0.375])


def test_missing_codes_can_be_added_and_withdrawn(read):
    frame = read("x,area\n-999.0,NA\n1.5,EU\n", missing=[-999], not_missing="NA")
    assert_array_equal(frame.x, [np.nan, 1.5])
    assert list(frame.area) == ["NA", "EU"]


def test_narrow_tables(read):
    assert read("Source,survey\nYear,2024\n\nx,y\n1,2\n3,4\n").to_dict("list") == {"x": [1, 3], "y": [2, 4]}
    assert read("g,y\na,1\n\nb,NA\nc,3\n").shape == (3, 2)
    assert_array_equal(read('x\n1\n""\n3\n').x, [1, np.nan, 3])
    assert read("Title\nx,y\n1,2\n3,\n4,5\n6,\n7,\n").shape == (5, 2)
    assert read("x,y\n").shape == (0, 2)


def test_a_row_of_totals_draws_a_warning(read):
    with pytest.warns(sb.FitWarning, match="totals"):
        read("g,y\na,1\nb,2\nTotal,3\n")


def test_other_formats(read, tmp_path):
    assert contents(read(gzip.compress(CLEAN.encode()), "data.csv.gz")) == contents(FRAME)
    FRAME.set_index("day").to_parquet(tmp_path / "data.parquet")
    FRAME.to_excel(tmp_path / "data.xlsx", index=False, startrow=2, startcol=1, engine="openpyxl")
    coded = FRAME.assign(地区=[1, 2, 1])
    labels = {"地区": {1: "north", 2: "south east"}, "n": {3000: "top-coded"}}
    pyreadstat.write_sav(coded, str(tmp_path / "data.sav"), variable_value_labels=labels)
    coded.to_stata(tmp_path / "data.dta", version=118, value_labels=labels, convert_dates={"day": "td"})
    for suffix in ("parquet", "xlsx", "sav", "dta"):
        assert contents(sb.read_table(tmp_path / f"data.{suffix}")) == contents(FRAME), suffix


def test_a_merged_label_stands_in_each_of_its_rows(tmp_path):
    frame = pd.DataFrame({"g": ["a", "a", "b", "b"], "n": [1, 2, 1, 2], "y": [5, 6, 7, 8]})
    frame.set_index(["g", "n"]).to_excel(tmp_path / "a.xlsx", merge_cells=True, engine="openpyxl")
    assert sb.read_table(tmp_path / "a.xlsx").to_dict("list") == frame.to_dict("list")


@pytest.mark.parametrize(
    ("top", "merges"),
    [
        ([["g", "x", "y"], [], []], "A1:A3 B1:B3 C1:C3"),
        ([["g", "Scores"], [None, "x", "y"]], "A1:A2 B1:C1"),
        ([["g", "x", "y"], [None, "(cm)", "(kg)"]], "A1:A2"),
        ([["Scores\nby group"], [], ["g", "x", "y"], []], "A1:C2 A3:A4 B3:B4 C3:C4"),
        ([["g", "x", "y", None, "A note"]], "E1:E4"),
    ],
)
def test_a_merged_header_stays_out_of_the_data(tmp_path, top, merges):
    book, rows = openpyxl.Workbook(), [["a", 1, 2], ["b", 3, 4], ["c", 5, 6], ["d", 7, 8]]
    for row in top + rows:
        book.active.append(row)
    for cells in merges.split():
        book.active.merge_cells(cells)
    book.save(tmp_path / "a.xlsx")
    assert sb.read_table(tmp_path / "a.xlsx")[["g", "x", "y"]].to_numpy().tolist() == rows


@pytest.mark.parametrize(
    "text",
    [
        'pipe,y\n"thin,1\nthick,2\n3" bore,3\nwide,4\n',
        'y,pipe\n1,"thin\n2,3"\n3,wide\n',
        'x;note;y\n1;same;2,5\n3;";4,5\n5;";6,5\n',
        '"Pipes\npipe,y\nthin,1\n3",2\nwide,4\nnarrow,5\n',
        "pipe,y\n" + "thin,1\n" * 500 + '"thick,NA\nwide,3\n3",4\n',
    ],
    ids=range(5),
)
def test_a_stray_quote_swallows_no_rows(read, text):
    with pytest.raises(sb.InputError, match="A quote in the row that starts"):
        read(text)


@pytest.mark.parametrize(
    "cell",
    ["12 High St, Flat 3\nLeeds, UK", "High St,\nLeeds", 'a 3" bore', "a\n\nb", "so; and, so on " * 20_000],
    ids=len,
)
@pytest.mark.parametrize("columns", [["note", "y"], ["y", "note"], ["x", "note", "y"]], ids="".join)
def test_a_cell_may_be_long_or_span_lines(read, cell, columns):
    frame, limit = (
        pd.DataFrame({"x": [1, 2, 3], "note": [cell.strip()] * 3, "y": 4})[columns],
        csv.field_size_limit(),
    )
    assert read(frame.to_csv(index=False)).to_dict("list") == frame.to_dict("list")
    assert csv.field_size_limit() == limit


def test_a_locked_workbook_is_called_locked():
    with pytest.raises(sb.InputError, match="protected by a password"):
        sb.read_table(Path(__file__).parent / "data" / "locked.xlsx")


@pytest.mark.parametrize("encoding", ["latin-1", "L1", "windows_1252", "mac_roman", "euc_kr"])
def test_a_stata_file_takes_python_s_names_of_encodings(tmp_path, encoding):
    word = "서울" if encoding == "euc_kr" else "Zürich"
    pd.DataFrame({"town": [word.encode(encoding).decode("latin-1")]}).to_stata(tmp_path / "a.dta")
    assert sb.read_table(tmp_path / "a.dta", encoding=encoding).town[0] == word
    with pytest.raises(sb.InputError, match="cannot be read as ascii.*--encoding"):
        sb.read_table(tmp_path / "a.dta", encoding="ascii")


def test_sheets(read):
    first, second = [["x", "y"], [1.234, "2,5"], ["NA", "1,125"]], [["x"], [7]]
    frame = read(workbook(notes=[["Read me"]], first=first), "a.xlsx")
    assert_array_equal(frame, [[1.234, 2.5], [np.nan, 1.125]])
    both = workbook(first=first, second=second)
    with pytest.raises(sb.InputError, match="'first', 'second'.*--sheet"):
        read(both, "a.xlsx")
    assert [read(both, "a.xlsx", sheet=sheet).x[0] for sheet in ("second", 2)] == [7, 7]


@pytest.mark.parametrize(
    ("content", "name", "options", "message"),
    [
        ("", "a.csv", {}, "empty"),
        ("\n \n", "a.csv", {}, "empty"),
        ("x,y\n1,2\n1,234,5\n3,4\n5,6\n", "a.csv", {}, "Row 2 of the data has more cells"),
        ("x,y\n1,2,3,4\n1,2\n3,4\n5,6\n", "a.csv", {}, "Line 2 has more cells"),
        ("x,y\n1,5,2,5\n3,5,4,5\n", "a.csv", {}, "more cells"),
        ("x\n1,5\n2,5\n", "a.csv", {}, "more cells.*--separator"),
        ('x,y\n1,2\n3,"4\n5,6\n', "a.csv", {}, "quote"),
        *[(CLEAN, f"a.{suffix}", {}, "damaged") for suffix in ("xlsx", "parquet", "dta", "sav")],
        (CLEAN, "a.csv", {"sheet": 1}, "no sheets"),
        (CLEAN, "a.csv", {"encoding": "klingon"}, "no encoding"),
        (CLEAN, "a.csv", {"separator": ";;"}, "one character"),
        (CLEAN, "a.csv", {"decimal": ";"}, "decimal mark"),
        (CLEAN, "a.csv", {"header_row": 99}, "Row 99"),
        (CLEAN, "a.csv", {"date_format": "dd/mm/yyyy"}, "date format"),
        (CLEAN, "a.csv", {"date_format": "%Q"}, "date format"),
    ],
)
def test_unreadable_files(read, content, name, options, message):
    with pytest.raises(sb.InputError, match=message):
        read(content, name, **options)


def test_examples():
    assert [len(sb.example(name)) for name in ("wages", "births", "ozone")] == [28_155, 1000, 153]
    assert sb.example("ozone").Ozone.mean() == pytest.approx(42.12931)  # R: mean(airquality$Ozone, na.rm = TRUE)
    with pytest.raises(sb.InputError, match="Did you mean 'wages'"):
        sb.example("wage")


def test_written_text_stays_text(tmp_path):
    texts = ["=1+1", " @SUM(A1)", "-x", "a\r=2", "A+", "收入"]
    write_csv(pd.DataFrame({"=name": texts, "kind": pd.Categorical(texts), "x": -1.5}), tmp_path / "out.csv")
    assert (tmp_path / "out.csv").read_bytes().startswith(b"\xef\xbb\xbf")
    with open(tmp_path / "out.csv", encoding="utf-8-sig", newline="") as stream:
        header, *rows = csv.reader(stream)
    assert header == ["'=name", "kind", "x"]
    assert rows == [[text, text, "-1.5"] for text in ["'=1+1", "' @SUM(A1)", "'-x", "a\r=2", "A+", "收入"]]


def test_outputs_are_checked(tmp_path):
    (source := tmp_path / "in.csv").write_text("x")
    os.link(source, tmp_path / "alias.csv")
    for name, message in [("alias.csv", "overwrite"), ("in.csv", "overwrite"), ("no/a", "not exist"), (".", "folder")]:
        with pytest.raises(sb.InputError, match=message):
            check_output(tmp_path / name, [source])
    check_output(tmp_path / "new.csv", [source])
    assert sorted(os.listdir(tmp_path)) == ["alias.csv", "in.csv"]


def test_a_write_is_all_or_nothing_and_keeps_permissions(tmp_path):
    (target := tmp_path / "out").write_text("old")
    target.chmod(0o600)
    mode = target.stat().st_mode
    with pytest.raises(KeyboardInterrupt), atomic_write(target) as draft:
        draft.write_text("half")
        raise KeyboardInterrupt
    assert (target.read_text(), os.listdir(tmp_path)) == ("old", ["out"])
    with atomic_write(target) as draft:
        draft.write_text("new")
    assert (target.read_text(), target.stat().st_mode, os.listdir(tmp_path)) == ("new", mode, ["out"])


def test_written_values_are_read_back_as_they_were():
    numbers = np.append(np.random.default_rng(0).normal(size=30_000), [np.nan, np.inf, 1e-5, 1e22, 123456789012.5])
    frame = pd.DataFrame({"x": numbers, "whole": -2.0, "id": 2**62 + 1, 'a, "b"': 'c,"d"\ne', "flag": True})
    for part in (frame, frame[["x"]]):
        write_csv(part, stream := io.StringIO())
        header, *rows = csv.reader(io.StringIO(stream.getvalue()))
        assert header == list(part)
        np.testing.assert_array_equal([float(row[0] or "nan") for row in rows], numbers)
        assert rows[-1][1:] == ["-2.0", str(2**62 + 1), 'c,"d"\ne', "True"][: len(header) - 1]
