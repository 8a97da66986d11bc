import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import lagsieve as ls
from lagsieve.data.grid import apply_zero_order_hold
from lagsieve.data.time_units import format_duration, parse_duration, parse_time_unit

K = np.arange(200)
Y, NOISE = np.random.default_rng(0).uniform(-1, 1, (2, 200))
NAN = np.nan
STEP_LISTS = st.lists(st.floats(0.2, 4), min_size=3, max_size=60)


def build_series(times, values=Y, name="y"):
    return pd.Series(values[: len(times)], times, name=name)


def build_dates(seconds):
    return pd.Timestamp("2024-03-15") + pd.to_timedelta(seconds, unit="s")


@given(STEP_LISTS, st.floats(0.5, 9))
def test_sample_is_mean_of_nearest_readings(steps, step):
    y = build_series(np.cumsum(steps))
    if abs(ls.align(y).attrs["sample_time"] / step - 1) < 0.02:
        return  # at the source rate, rows are assigned consecutively
    sample_indices = np.floor((y.index - y.index[0]) / step + 0.500001).astype(int)
    expected = y.groupby(sample_indices).mean().reindex(range(sample_indices[-1] + 1))
    actual = ls.align(y, sample_time=step)
    assert_allclose(actual.y, expected)
    assert_allclose(actual.index, y.index[0] + step * expected.index)


@given(STEP_LISTS, st.booleans())
def test_align_is_idempotent(steps, use_dates):
    times = np.cumsum(steps)
    aligned_frame = ls.align(build_series(build_dates(times) if use_dates else times))
    pd.testing.assert_frame_equal(ls.align(aligned_frame), aligned_frame)
    assert aligned_frame.y.count() <= len(times)


@given(
    st.sets(st.integers(1, 198), max_size=60),
    st.lists(st.integers(0, 199), max_size=30),
    st.booleans(),
)
def test_dropped_duplicate_and_shuffled_rows_preserve_values(
    dropped_rows, duplicate_rows, is_shuffled
):
    retained_rows = [k for k in K if k not in dropped_rows]
    rows = sorted(retained_rows + [k for k in duplicate_rows if k in retained_rows])
    rows = np.random.default_rng(0).permutation(rows) if is_shuffled else rows
    actual = ls.align(build_series(build_dates(10 * K)).iloc[rows])
    assert_array_equal(actual.y, np.where(np.isin(K, retained_rows), Y, NAN))
    assert list(actual.index) == list(build_dates(10 * K))


def test_single_note_lists_all_changes():
    times = np.where(K == 50, 50.4, K)
    (note,) = ls.align(build_series(build_dates(times)).iloc[[0, *K[:70], *K[72:]]]).attrs["notes"]
    assert note == (
        "on a grid of 1 s: dropped 1 repeated row(s), moved 1 reading(s) by up to 0.4 s, "
        "left 2 of 200 samples missing"
    )


def test_segment_offset_by_half_step_stays_contiguous():
    actual = ls.align(build_series(K + 0.05 * NOISE + 10.5 * (K >= 100))).y
    assert_array_equal(actual.dropna(), Y)
    assert np.count_nonzero(np.diff(actual.isna())) == 2


def test_drifting_clock_keeps_one_row_per_sample():
    assert_array_equal(ls.align(build_series(np.cumsum(1 + 0.2 * NOISE))).y, Y)


@pytest.mark.parametrize("pause", [0, 30])
def test_coarse_timestamps_are_spaced_uniformly(pause):
    actual = ls.align(build_series(np.floor((K + 3) / 8) + pause * (K >= 101)))
    assert actual.attrs["sample_time"] == pytest.approx(1 / 8, rel=1e-3)
    assert_array_equal(actual.y.dropna(), Y)
    assert len(actual) == 200 + 8 * pause


def test_sparse_readings_keep_dates_on_daily_grid():
    days = pd.date_range("2020", periods=3000)
    sparse_series = build_series(days[np.cumsum(np.resize([14, 17, 14, 16, 31], 150))], name="head")
    for sparse_data in sparse_series, ls.align(sparse_series):
        actual = ls.align(build_series(days, np.ones(3000), "rain"), sparse_data)
        assert actual.attrs["sample_time"] == 86400
        assert list(actual["head"].dropna().items()) == list(sparse_series.items())


def test_previously_resampled_series_adds_note():
    lab_frame = ls.align(build_series(np.cumsum(100 + 60 * NOISE[:20]), name="lab"))
    notes = ls.align(build_series(np.arange(2000.0), np.ones(2000), "u"), lab_frame).attrs["notes"]
    assert any("'lab' was already resampled" in note for note in notes)


@pytest.mark.parametrize(("frequency", "days"), [("B", 1), ("MS", 30.4375), ("QE", 91.3125)])
def test_calendar_frequencies_have_no_spurious_gaps(frequency, days):
    y = build_series(pd.date_range("1990", periods=200, freq=frequency))
    actual = ls.align(y.drop(y.index[7]))
    assert_array_equal(actual.y, np.where(K == 7, NAN, Y))
    assert list(actual.index) == list(y.index)
    assert actual.attrs["sample_time"] == days * 86400


def test_time_units_and_zones_are_converted():
    millisecond_series = build_series(pd.Index(100 * K, name="t_ms"), name="u")
    actual = ls.align(
        millisecond_series, build_series(pd.Index(K[:20], name="time (s)")), sample_time="0.1s"
    )
    assert_array_equal(actual.y[::10], Y[:20])
    utc_series = build_series(build_dates(K).tz_localize("UTC"), name="u")
    assert_array_equal(
        *ls.align(utc_series, utc_series.tz_convert("Asia/Tokyo").rename("y")).T.to_numpy()
    )


@pytest.mark.parametrize(
    ("frames", "options", "message"),
    [
        (
            [build_series(K / 2)],
            {"sample_time": 0.01},
            "9,951 samples for 200 rows, and be mostly empty",
        ),
        ([build_series(K // 4 + K % 4 / 500)], {}, "mostly empty"),
        ([build_series(K / 2)], {"sample_time": "1h"}, "no known unit"),
        ([build_series(K / 2)], {"sample_time": -1}, "positive number"),
        ([build_series(K), build_series(K)], {}, "more than one signal is called 'y'"),
        ([build_series(K), build_series(K + 500, name="u")], {}, "time ranges do not overlap"),
        (
            [build_series(K), build_series(build_dates(K), name="u")],
            {},
            "by numbers and 'u' by dates",
        ),
        (
            [
                build_series(build_dates(K).tz_localize("UTC")),
                build_series(build_dates(K), name="u"),
            ],
            {},
            "time zone",
        ),
        ([build_series(build_dates(np.where(K == 3, NAN, K)))], {}, "row 3 is 'NaT'"),
        ([build_series(K.astype(str))], {}, "indexed by dates"),
        ([build_series(K).astype(str)], {}, "must be numbers"),
        ([Y], {}, "pandas"),
    ],
)
def test_invalid_align_arguments_raise(frames, options, message):
    with pytest.raises(ls.InputError, match=message):
        ls.align(*frames, **options)


@pytest.mark.parametrize(
    ("values", "is_irregular", "expected"),
    [
        ([1, 2, NAN, 3, 4], False, [1, 2, NAN, 3, 4]),
        ([1, 2, NAN, 3, 4, NAN, NAN, NAN, 5], True, [1, 2, 2, 3, 4, NAN, NAN, NAN, 5]),
        ([NAN, 1, NAN, 2, NAN, NAN, NAN, 3, NAN], False, [NAN, 1, 1, 2, 2, NAN, NAN, 3, 3]),
    ],
)
def test_zero_order_hold_fills_short_steps_only(values, is_irregular, expected):
    assert_array_equal(apply_zero_order_hold(np.array(values, float), is_irregular), expected)


@pytest.mark.parametrize(
    ("length", "unit", "text"),
    [
        *[(86400, "s", "1 day"), (14, "day", "14 days"), (300, "s", "5 min"), (90, "s", "90 s")],
        *[(0.5, "s", "0.5 s"), (10, "ms", "10 ms"), (120, "min", "2 h"), (0.25, None, "0.25")],
    ],
)
def test_duration_formatting_round_trips(length, unit, text):
    assert format_duration(length, unit) == text
    assert format_duration(*parse_duration(text)) == text


def test_rate_unit_is_not_parsed_as_time_unit():
    names = ["tempo_ms", "Time (s)", "t/s", "Zeit in min", "v_m_s", "v (m/s)", "rain (mm/h)", "h"]
    assert list(map(parse_time_unit, names)) == ["ms", "s", "s", "min", None, None, None, None]
