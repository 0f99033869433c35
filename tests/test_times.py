"""Instants, durations and dates, however they are written or stored."""

import datetime
from pathlib import Path

import dateutil.tz
import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pyreadstat
import pytest
from numpy.testing import assert_allclose
from openpyxl.utils.datetime import CALENDAR_MAC_1904, CALENDAR_WINDOWS_1900

import semibayes as sb
from semibayes.tables import Times, select

DATA = Path(__file__).parent / "data"
HOURS = {"stay": [2, 27, 1476.5, 9], "clock": [6, 24, 0, 23.5], "lap": np.array([9.58, 9.99, 10.02, 70.94]) / 3600}


def hours(data, name="t"):
    return 24 * select(data, [name]).columns[name].values


def clock_fit(times, local):
    """Predicts the hour that it takes a time to be."""
    return sb.fit_mean("y ~ hour(t)", {"t": times, "y": local.hour + np.resize([1e-6, 1e-6, -2e-6], len(local))})


def written(times):
    return [time.isoformat() for time in times]


def as_file(read, times, date_format=None):
    return read(pd.DataFrame({"t": times, "n": 1}).to_csv(date_format=date_format), date_format=date_format).t


STORES = {
    "named": lambda read, times: times,
    "dateutil": lambda read, times: times.tz_convert(dateutil.tz.gettz(str(times.tz))),
    "polars": lambda read, times: pl.from_pandas(pd.Series(times)),
    "text": lambda read, times: written(times),
    "objects": lambda read, times: [datetime.datetime.fromisoformat(time) for time in written(times)],
    "file": as_file,
    "file with a format": lambda read, times: as_file(read, times, "%d/%m/%Y %H:%M%z"),
}


@pytest.mark.parametrize("zone", ["Europe/London", "America/New_York"])
@pytest.mark.parametrize("training", STORES)
def test_an_instant_is_predicted_alike_however_it_comes(read, zone, training):
    seen = pd.date_range("2023-02-01", "2023-12-01", freq="13h", tz=zone)
    fit = clock_fit(STORES[training](read, seen), seen)
    new = pd.date_range("2024-10-26", "2024-11-04", freq="h", tz="UTC")  # with hours that clocks show twice
    for other in (zone, "UTC", "Europe/Berlin", "Asia/Kolkata"):
        for store in STORES.values():
            predicted = fit.predict({"t": store(read, new.tz_convert(other))}).estimate
            assert_allclose(predicted, new.tz_convert(zone).hour, atol=1e-3)


def test_a_saved_fit_keeps_its_clock(tmp_path):
    seen = pd.date_range("2024-03-01", "2024-05-01", freq="7h", tz="Europe/Berlin")
    clock_fit(written(seen), seen).save(tmp_path / "a.fit")
    predicted = sb.load(tmp_path / "a.fit").predict({"t": ["2024-07-01T10:00Z", None, "2024-12-01T10:00Z"]})
    assert_allclose(predicted.estimate, [12, np.nan, 11], atol=1e-3)


def test_an_instant_that_cannot_be_put_on_the_clock_is_refused():
    seen = pd.date_range("2024-03-01", periods=30, freq="7h")
    with pytest.raises(sb.InputError, match="have a zone here, but had none"):
        clock_fit(seen, seen).predict({"t": ["2024-03-02T10:00+02:00"]})
    places = clock_fit([f"{time}{'+09:00' if row % 2 else '-05:00'}" for row, time in enumerate(seen)], seen)
    assert_allclose(places.predict({"t": ["2024-03-02T10:00+09:00", "2024-03-02T08:00-05:00"]}).estimate, [10, 8], 1e-3)
    with pytest.raises(sb.InputError, match="do not tell what their clock showed"):
        places.predict({"t": ["2024-03-02T10:00Z"]})
    with pytest.raises(sb.InputError, match="mixes times in UTC and UTC\\+02:00"):
        clock_fit([f"{time}{'Z' if row % 2 else '+02:00'}" for row, time in enumerate(seen)], seen)
    for mixed in (["2024-03-02T10:00Z", "2024-03-02T11:00"], ["2024-03-02T11:00", "2024-03-02T10:00Z"]):
        with pytest.raises(sb.InputError, match="'2024-03-02T11:00' .* has none"):
            hours({"t": mixed})
        with pytest.raises(sb.InputError, match="with a zone and times without"):
            hours({"t": [pd.Timestamp(time) for time in mixed]})


@pytest.mark.parametrize("epoch", [CALENDAR_WINDOWS_1900, CALENDAR_MAC_1904])
@pytest.mark.parametrize("display", ["[h]:mm:ss", "h:mm", "mm:ss.00"])
def test_durations_in_a_workbook_under_any_format(tmp_path, epoch, display):
    book = openpyxl.Workbook()
    book.epoch = epoch
    for column, (name, values) in enumerate(HOURS.items(), 1):
        book.active.cell(1, column, name)
        for row, value in enumerate(values, 2):
            book.active.cell(row, column, value / 24).number_format = display
    book.save(tmp_path / "a.xlsx")
    for name, values in HOURS.items():
        assert_allclose(hours(sb.read_table(tmp_path / "a.xlsx"), name), values)


def test_durations_in_other_files(read, tmp_path):
    seconds = pd.DataFrame(HOURS) * 3600
    pyreadstat.write_sav(
        seconds, str(tmp_path / "a.sav"), variable_format={"stay": "DTIME11", "clock": "TIME5", "lap": "TIME11.2"}
    )
    pyreadstat.write_dta(
        1000 * seconds, str(tmp_path / "a.dta"), variable_format=dict.fromkeys(HOURS, "%tcHH:MM:SS.sss")
    )
    files = [DATA / "durations.ods", DATA / "durations.xls", tmp_path / "a.sav", tmp_path / "a.dta"]
    text = "stay,clock,lap\n2:00:00,06:00,0:00:09.58\n27:00:00,24:00,00:09.99\n1476:30:00,0:00,0:00:10.02\n"
    frames = [*map(sb.read_table, files), read(text + "9:00:00,23:30,0:01:10.94\n")]
    for frame in [*frames, read(seconds.apply(pd.to_timedelta, unit="s").to_csv())]:
        for name, values in HOURS.items():
            assert_allclose(hours(frame, name), values)


def test_short_and_long_durations_are_one_kind_of_column(read, tmp_path):
    short, long = "t,y\n02:00:00,2\n09:00:00,9.001\n20:00:00,20\n", "t,y\n02:00:00,2\n27:00:00,27.001\n50:00:00,50\n"
    for training, new in [(short, long), (long, short)]:
        sb.fit_mean("y ~ t", read(training)).save(tmp_path / "a.fit")
        assert_allclose(sb.load(tmp_path / "a.fit").predict(read(new)).estimate, read(new).y, atol=0.01)
    with pytest.raises(sb.InputError, match="held no dates or times"):
        sb.fit_mean("y ~ t", {"t": [2, 9, 20], "y": [2, 9.1, 20]}).predict(read(short))


def test_a_day_may_end_at_24(read):
    for text in ("t\n2024-02-28 23:00\n2024-02-28 24:00\n", "t\n28/02/2024 23:00:00\n28/02/2024 24:00:00\n"):
        assert read(text).t.tolist() == [pd.Timestamp("2024-02-28 23:00"), pd.Timestamp("2024-02-29")]
    assert isinstance(select({"t": ["23:00", "24:00"]}, "t").columns["t"], Times)


@pytest.mark.parametrize(
    ("values", "message"), [(["59:30", "1:02:10", "58:01"], "'59:30' .* h:mm:ss"), (["08:00", "09:00", "late"], "late")]
)
def test_doubtful_times_do_not_become_a_factor(values, message):
    with pytest.raises(sb.InputError, match=message):
        hours({"t": values})


@pytest.mark.parametrize(
    ("display", "stored", "date"),
    [
        *[(display, 21975, "2020-03-01") for display in ("%td", "%tdMonth_dd,_CCYY", "%-tdD_m_Y", "%dN/D/Y")],
        *[(form, 21975 * 864e5 + 1500, "2020-03-01 00:00:01.5") for form in ("%tcDD/NN/CCYY_HH:MM", "%tcHH:MM")],
        ("%tmMon_CCYY", 722, "2020-03-01"),
        ("%tq", -1, "1959-10-01"),
        ("%th", 121, "2020-07-01"),
        ("%tw", 3121, "2020-01-08"),
        *[(display, 159746 * 86400, "2020-02-26") for display in ("ADATE10", "DATETIME20", "MOYR8", "QYR8")],
    ],
)
def test_stata_and_spss_dates_under_any_format(tmp_path, display, stored, date):
    path, write = (
        (tmp_path / "a.dta", pyreadstat.write_dta) if "%" in display else (tmp_path / "a.sav", pyreadstat.write_sav)
    )
    write(pd.DataFrame({"t": [stored, np.nan, -99]}), str(path), variable_format={"t": display})
    assert sb.read_table(path, missing=-99).t.tolist() == [pd.Timestamp(date), pd.NaT, pd.NaT]


@pytest.mark.parametrize(
    ("cells", "date_format"),
    [("05-Mar-66 30-Nov-85", None), ("05/03/66 30/11/85", "%d/%m/%y"), ("660305 851130", "%y%m%d")],
)
def test_a_two_digit_year_in_the_future_needs_a_last_year(read, cells, date_format):
    text = "t\n" + cells.replace(" ", "\n")
    with pytest.raises(sb.InputError, match="1966 or 2066.*--last-year"):
        hours(read(text, date_format=date_format))
    for last_year, years in [(2000, [1966, 1985]), (2070, [2066, 1985])]:
        assert read(text, date_format=date_format, last_year=last_year).t.dt.year.tolist() == years
