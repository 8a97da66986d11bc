import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import lagsieve as ls
from lagsieve.data.signals import build_record

K = np.arange(200)
U, Y, NOISE = np.random.default_rng(0).uniform(-1, 1, (3, 200)).round(4)


def make_csv(name, first_column, header=True):
    row_count = len(first_column)
    return pd.DataFrame({name: first_column, "u": U[:row_count], "y": Y[:row_count]}).to_csv(
        index=False, header=header
    )


@pytest.mark.parametrize("name", ["t", "T", "Time (s)", "time_ms", "Zeit", "seconds", "x [s]"])
def test_time_column_becomes_index(read_content, name):
    frame = read_content(make_csv(name, K / 4))
    assert list(frame) == ["u", "y"]
    assert frame.index.name == name
    assert_array_equal(frame.index, K / 4)
    assert build_record(frame.u, frame.y).sample_time == frame.attrs["sample_time"] == 0.25


@pytest.mark.parametrize("name", ["", "k", "Sample No.", "index", "#"])
def test_row_numbers_give_no_sample_time(read_content, name):
    frame = read_content(make_csv(name, np.delete(K, 50)))
    assert list(frame) == ["u", "y"]
    assert frame.y.isna().to_numpy().nonzero()[0].tolist() == [50]
    assert "sample_time" not in frame.attrs
    assert build_record(frame.u, frame.y).sample_time is None


def test_shuffled_row_numbers_do_not_reorder_rows(read_content):
    assert_array_equal(read_content(make_csv("", NOISE.argsort())), np.c_[U, Y])


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("ramp", K),
        ("x", K / 10),
        ("speed_m_s", K / 10),
        ("speed (m/s)", K / 10),
        ("T", 20 + K / 10),
        ("T", np.cumsum(NOISE + 1)),
        ("t", 20 + NOISE),
        ("step", K // 100),
        ("n", 10 * K),
        ("dead time", NOISE),
        ("hour", K % 24),
        ("d", K / 10),
        ("tank_h", 50 - 30 * np.exp(-K / 40)),
    ],
)
def test_signals_are_not_classified_as_time(read_content, name, values):
    assert list(read_content(make_csv(name, values))) == [name, "u", "y"]


def test_ramp_is_signal_when_time_column_exists(read_content):
    frame = read_content(
        pd.DataFrame({"T": K / 2, "time": K, "row": K + 1, "y": Y}).to_csv(index=False)
    )
    assert list(frame) == ["T", "y"]


def test_time_detection_in_headerless_first_column(read_content):
    assert list(read_content(make_csv("", K / 10, header=False))) == ["col2", "col3"]
    position = K + 3 * np.sin(K / 40)
    assert list(read_content(make_csv("", position, header=False))) == ["col1", "col2", "col3"]
    ramp = pd.DataFrame([K / 10, Y]).T.to_csv(index=False, header=False)
    with pytest.raises(ls.InputError, match=r"time=1 .* time=None"):
        read_content(ramp)
    assert list(read_content(ramp, time=None)) == ["col1", "col2"]
    assert read_content(ramp, time=1).attrs["sample_time"] == 0.1


def test_time_option_selects_or_disables_index(read_content):
    assert read_content(make_csv("clock", K * 2), time="Clock").attrs["sample_time"] == 2
    assert_array_equal(read_content(make_csv("time", NOISE), time=None), np.c_[NOISE, U, Y])


@pytest.mark.parametrize(
    ("times", "step"),
    [
        (K + 0.2 * NOISE, 1),
        (np.cumsum(1 + 0.1 * NOISE), 1),
        ((K / 60).round(2), 1 / 60),
        ((K / 3).round(1), 1 / 3),
        (1.7e9 + K / 1000, 0.001),
        (np.float32(1000 + K / 100), 0.01),
    ],
)
def test_jittered_and_rounded_times_are_uniform(read_content, times, step):
    frame = read_content(make_csv("time", times))
    assert_array_equal(frame.y, Y)
    assert frame.attrs["sample_time"] == pytest.approx(step, rel=0.01)
    assert build_record(frame.u, frame.y).sample_time == pytest.approx(step, rel=0.01)


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize(
    "times",
    [K / 10, K + 0.1 * NOISE, (K / 3).round(1), pd.date_range("2024", periods=200, freq="250ms")],
)
def test_time_gaps_become_nan_in_either_sort_order(read_content, times, order):
    missing_mask = np.isin(K, [7, *range(100, 130)])
    frame = read_content(
        pd.DataFrame({"time": times, "y": Y})[~missing_mask][::order].to_csv(index=False)
    )
    assert_array_equal(frame.y, np.where(missing_mask, np.nan, Y))
    assert build_record(None, frame.y).sample_time == pytest.approx(
        frame.attrs["sample_time"], 0.01
    )


@pytest.mark.parametrize(
    ("times", "message"),
    [
        (np.where(K == 50, 10, K), "line 52 is '10': the time goes back"),
        (0 * K, "line 3 is '0' again, .* too few distinct times"),
        (K % 120, "line 122 is '0': .* a new run"),
        (K % 120 + 0.3 * (K >= 120), "line 122 .* a new run"),
        (np.where(K < 50, K, K + 1e12), "line 52 .* too long .* for 200 rows"),
        (np.where(K == 50, np.nan, K), "line 52 is empty"),
    ],
)
def test_invalid_time_error_reports_line(read_content, times, message):
    with pytest.raises(ls.InputError, match=message):
        read_content(make_csv("time", times))


@pytest.mark.parametrize(
    "date_format",
    [
        "%Y-%m-%dT%H:%M:%SZ",
        "%Y/%m/%d %H:%M",
        "%d/%m/%Y %H:%M:%S.%f",
        "%m/%d/%y %I:%M:%S %p",
        "%d.%m.%Y %H:%M:%S,%f",
        "%d-%b-%Y %H:%M:%S",
        "%d-%b-%y %H:%M:%S",
        "%b %d, %Y %H:%M",
        "%Y%m%d%H%M%S",
        "%H:%M:%S",
        "%I:%M %p",
        "%Y%m%dT%H%M%S",
        "%Y%m%d %H:%M:%S",
        "%Y-%m-%d_%H:%M:%S",
        "%Y-%m-%d %H:%M:%S CET",
        "%H:%M:%S:000",
        "%a %b %d %H:%M:%S %Y",
        "%a, %d %b %Y %H:%M:%S GMT",
    ],
)
def test_timestamp_formats_parse_across_midnight(read_content, date_format):
    frame = read_content(
        make_csv(
            "time", pd.date_range("2024-01-31 23:00", periods=200, freq="min").strftime(date_format)
        )
    )
    assert_array_equal(frame.y, Y)
    assert frame.attrs["sample_time"] == 60


@pytest.mark.parametrize("header", ["Date Time y", "time y"])
def test_date_and_time_columns_are_merged(read_content, header):
    frame = read_content(
        f"{header}\n2024-01-31 23:59:58 1\n2024-02-01 00:00:00 3\n2024-02-01 00:00:02 2\n"
    )
    assert list(frame.index) == list(pd.date_range("2024-01-31 23:59:58", periods=3, freq="2s"))
    assert list(frame) == ["y"]


def test_dst_transition_creates_no_gap(read_content):
    frame = read_content(
        make_csv("when", pd.date_range("2024-03-30", periods=200, freq="h", tz="Europe/Paris"))
    )
    assert_array_equal(frame.y, Y)


def test_ambiguous_date_order_requires_day_first(read_content):
    text = make_csv("date", ["01/02/2024", "02/02/2024", "03/02/2024"])
    with pytest.raises(ls.InputError, match=r"line 2 is '01/02/2024'.*day_first"):
        read_content(text)
    assert read_content(text, day_first=True).attrs["sample_time"] == 86400
    assert read_content(text, day_first=False).index[1].month == 2


@pytest.mark.parametrize("date_format", ["%d/%m/%Y %H:%M", "%m/%d/%Y %H:%M", "%d/%m/%Y,%H:%M"])
@pytest.mark.parametrize("start", ["10:00", "23:00"])
def test_date_order_is_inferred_for_short_spans(read_content, date_format, start):
    timestamps = pd.date_range(f"2024-03-05 {start}", periods=200, freq="min").strftime(date_format)
    name = "date,time" if "," in date_format else "time"
    frame = read_content(make_csv(name, timestamps).replace('"', ""))
    assert_array_equal(frame, np.c_[U, Y])
    assert frame.attrs["sample_time"] == 60


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize(("date_format", "step"), [("%H:%M", 14400), ("%M:%S.0", 30)])
def test_wrapping_times_are_unwrapped(read_content, date_format, step, order):
    timestamps = pd.date_range("2024", periods=200, freq=f"{step}s").strftime(date_format)
    frame = read_content(make_csv("clock", timestamps[::order]))
    assert (frame.index.name, frame.attrs["sample_time"]) == ("clock", step)
    assert_array_equal(frame.y, Y[::order])


@pytest.mark.parametrize(
    "dates", [[f"2024-03-{13 + k // 50}" for k in K], ["2024-03-13", *[""] * 199]]
)
def test_time_column_is_preferred_to_coarse_or_sparse_date(read_content, dates):
    frame = read_content(pd.DataFrame({"day": dates, "t": K / 2, "y": Y}).to_csv(index=False))
    assert (list(frame), frame.attrs["sample_time"]) == (["y"], 0.5)


def test_unrecognized_time_format_adds_note(read_content):
    assert (
        "gaps cannot be detected"
        in read_content(make_csv("time", [f"week {k}" for k in K])).attrs["notes"][0]
    )


def format_two_fields(counts):
    return [f"{count // 60:02}:{count % 60:02}" for count in counts]


@pytest.mark.parametrize(
    ("name", "cells", "step", "has_note"),
    [
        ("Time (mm:ss)", format_two_fields(5 * K), 5, False),
        ("elapsed [min:s]", format_two_fields(5 * K), 5, False),
        ("Time (hh:mm)", format_two_fields(5 * K), 300, False),
        ("time", format_two_fields((3000 + 5 * K) % 3600), 5, False),
        ("time", format_two_fields((1000 + 5 * K) % 1440), 300, False),
        ("time", [*format_two_fields(3590 + 5 * K[:2]), "1:00:00", "1:00:05"], 5, False),
        ("time", ["00:00", "00:00.5", "00:01", "00:01.5"], 0.5, False),
        ("time", ["10:29:30", "10:30", "10:30:30", "10:31"], 30, False),
        ("time", format_two_fields(10 * K), 10, True),
        ("time", format_two_fields(480 + K), 60, True),
        ("time", format_two_fields(10 * K[:144]), 600, True),
    ],
)
def test_clock_format_is_inferred(read_content, name, cells, step, has_note):
    frame = read_content(make_csv(name, cells))
    assert (frame.attrs["sample_time"], len(frame)) == (step, len(cells))
    assert any("clock_format=" in note for note in frame.attrs["notes"]) == has_note


def test_ambiguous_clock_format_raises(read_content):
    text = make_csv("time", format_two_fields(5 * K))
    with pytest.raises(ls.AmbiguousFileError, match=r"line 3 .* hh:mm .*5 min.* mm:ss \(5 s\)"):
        read_content(text)
    assert read_content(text, clock_format="mm:ss").attrs["sample_time"] == 5
    assert read_content(text, clock_format="hh:mm").attrs["sample_time"] == 300
    assert read_content(text.replace("y\n", "y\nmm:ss,V,m\n")).attrs["sample_time"] == 5
    with pytest.raises(ls.InputError, match="clock_format must be"):
        read_content(text, clock_format="ss")


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("row", [1, 2, 120, 199])
@pytest.mark.parametrize("kind", ["numbers", "dates", "clock"])
def test_extra_row_with_backward_timestamp_is_averaged(read_content, kind, row, order):
    times = np.insert(5.0 * K[:199], row, 5 * (row - 1) - 0.004)
    if kind != "numbers":  # row 119 is at midnight
        times = pd.Timestamp("2024-01-31 23:50:05") + pd.to_timedelta(times, unit="s")
        times = times.strftime("%H:%M:%S.%f") if kind == "clock" else times
    frame = read_content(pd.DataFrame({"time": times, "y": Y})[::order].to_csv(index=False))
    expected = np.r_[Y[: row - 1], Y[row - 1 : row + 1].mean(), Y[row + 1 :]]
    assert frame.y.to_numpy() == pytest.approx(expected)
    assert frame.attrs["sample_time"] == 5


@pytest.mark.parametrize("name", ["time", "seconds"])
@pytest.mark.parametrize("shift", [-1.01, 1.01])
def test_displaced_timestamps_keep_their_samples(read_content, name, shift):
    frame = read_content(make_csv(name, K + shift * np.isin(K, [1, 70, 198])))
    assert_array_equal(frame, np.c_[U, Y])
    assert frame.index.to_numpy() == pytest.approx(K, abs=0.02)
    assert frame.attrs["sample_time"] == 1


@pytest.mark.parametrize("row_count", [6, 200])
@pytest.mark.parametrize("is_dated", [False, True])
def test_backward_timestamp_in_dataframe_warns(is_dated, row_count):
    times = np.insert(2.0 * K[: row_count - 1], 3, 3.996)
    index = pd.to_datetime(times, unit="s") if is_dated else times
    frame = pd.DataFrame({"u": U[:row_count], "y": Y[:row_count]}, index)
    with pytest.warns(UserWarning, match="1 backward timestamp"):
        assert build_record(frame.u, frame.y).sample_time == 2
