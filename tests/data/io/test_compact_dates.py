import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import lagsieve as ls

ROW_INDICES = np.arange(120)
Y = np.random.default_rng(0).normal(size=120).round(4)
IS_ABSENT = np.isin(ROW_INDICES, [50, 51, 52])
FREQUENCIES = {
    "%Y%m%d": "D",
    "%Y%m%d%H": "h",
    "%Y%m%d%H%M": "10min",
    "%Y%m%d%H%M%S": "5s",
    "%Y%m": "MS",
    "%Y%j": "D",
    "%y%m%d": "D",
}


def make_csv(**columns):
    table = pd.DataFrame(columns)
    return table.assign(y=Y[: len(table)]).to_csv(index=False)


@pytest.mark.parametrize(("name", "order"), [("date", 1), ("x", -1), ("day", 1)])
@pytest.mark.parametrize(("date_format", "frequency"), FREQUENCIES.items())
def test_compact_dates_become_index(read_content, date_format, frequency, name, order):
    dates = pd.date_range("2020-12-01", periods=120, freq=frequency)
    table = pd.DataFrame({"y": Y, name: dates.strftime(date_format)})[~IS_ABSENT][::order]
    frame = read_content(table.to_csv(index=False))
    assert list(frame) == ["y"]
    assert list(frame.index) == list(dates)
    assert_array_equal(frame.y, np.where(IS_ABSENT, np.nan, Y))


@pytest.mark.parametrize("dtype", [int, str])
@pytest.mark.parametrize("writer", ["to_excel", "to_parquet"])
def test_compact_dates_in_binary_files(tmp_path, writer, dtype):
    dates = pd.date_range("2021", periods=120)
    table = pd.DataFrame({"fecha": dates.strftime("%Y%m%d").astype(dtype), "y": Y})
    getattr(table, writer)(path := tmp_path / "log.xlsx", index=False)
    assert list(ls.read(path).index) == list(dates)


@pytest.mark.parametrize(("date_format", "row_count"), [("%Y%m%d", 20), ("%Y%j", 120)])
def test_dates_without_rollover_are_detected(read_content, date_format, row_count):
    dates = pd.date_range("2021", periods=row_count)
    text = make_csv(station=101, x=dates.strftime(date_format))
    assert list(read_content(text).index) == list(dates)
    assert "x" in read_content(text, time=None)


@pytest.mark.parametrize(
    "columns",
    [
        {"x": 20210101 + ROW_INDICES},
        {"x": 202101 + ROW_INDICES},
        {"x": 2021300 + ROW_INDICES},
        {"x": 1801010100 + ROW_INDICES},
        {"x": 200001 + 100 * ROW_INDICES[:50]},
        {"x": np.full(120, 20210101)},
        {"x": 20210115 + (4 * Y).round()},
        {"x": 2000100 + 50_000 * (ROW_INDICES > 60) + (9 * Y).round()},
        {"meter total": 2021001 + ROW_INDICES},
        {"u": Y, "x": 2021001 + ROW_INDICES},
        {"time": ROW_INDICES, "x": 20210101 + ROW_INDICES // 5},
    ],
)
def test_similar_signals_remain_signals(read_content, columns):
    name, values = [*columns.items()][-1]
    assert_array_equal(read_content(make_csv(**columns))[name], values)


def test_numeric_time_in_date_range_remains_numeric(read_content):
    assert read_content(make_csv(time=2021001 + ROW_INDICES)).attrs["sample_time"] == 1


def test_invalid_date_error_reports_line(read_content):
    text = make_csv(Datum=pd.date_range("2021", periods=120).strftime("%Y%m%d"))
    with pytest.raises(ls.InputError, match="line 60 is '20210229', which is not a valid date"):
        read_content(text.replace("20210228", "20210229"))


@pytest.mark.parametrize(
    ("columns", "step"),
    [
        ({"YYYYMMDD": 20210101 + ROW_INDICES // 24, "HH": 1 + ROW_INDICES % 24}, 3600),
        ({"x": 2021010101 + 100 * (ROW_INDICES // 24) + ROW_INDICES % 24}, 3600),
        (
            {
                "fecha": 20210101 + ROW_INDICES // 48,
                "hora": ROW_INDICES % 48 // 2 * 100 + ROW_INDICES % 2 * 30,
            },
            1800,
        ),
        ({"Datum": 20210101, "hour": ROW_INDICES // 6, "minute": ROW_INDICES % 6 * 10}, 600),
    ],
)
def test_hours_are_added_to_dates(read_content, columns, step):
    frame = read_content(make_csv(**columns))
    assert_array_equal(frame, Y[:, None])
    assert frame.attrs["sample_time"] == step
