"""One data set in the formats that data loggers, process historians and spreadsheets write."""

from datetime import timedelta

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from openpyxl import Workbook
from scipy.io import savemat

import lagsieve as ls

K = np.arange(60)
TIMES = pd.date_range("2023-06-30 23:55", periods=60, freq="10s", name="time")
SIGNALS = pd.DataFrame({"pump": K // 7 % 2, "level": 950 + K * 37 % 120}, TIMES)
WIDE_TABLE = SIGNALS.reset_index()
LONG_TABLE = WIDE_TABLE.melt("time", var_name="tag")
INTERLEAVED_TABLE = LONG_TABLE.sort_values("time", kind="stable")


def format_csv(frame, **options):
    return frame.to_csv(index=False, **options)


def build_local_time_table(start):
    times = pd.date_range(start, periods=60, freq="10s", tz="UTC").tz_convert("Europe/Berlin")
    return WIDE_TABLE.assign(time=times.strftime("%Y-%m-%d %H:%M:%S %Z"))


DATE_COMPONENTS = {
    component: getattr(TIMES, component)
    for component in ["year", "month", "day", "hour", "minute", "second"]
}
EQUIVALENT_FILES = {
    "DST start": format_csv(build_local_time_table("2024-03-31 00:55")),
    "DST end": format_csv(build_local_time_table("2024-10-27 00:55")),
    "ctime": format_csv(WIDE_TABLE.assign(time=TIMES.strftime("%a %b %d %H:%M:%S %Y"))),
    "serial days": format_csv(
        WIDE_TABLE.assign(time=(TIMES.to_julian_date() - 2415018.5).round(7))
    ),
    "hhmmss": format_csv(WIDE_TABLE.assign(time=TIMES.strftime("%H%M%S"))),
    "compact date and clock": format_csv(
        WIDE_TABLE.assign(time=TIMES.strftime("%H%M%S"), date=TIMES.strftime("%Y%m%d"))
    ),
    "dots in the clock": format_csv(
        WIDE_TABLE.assign(time=TIMES.strftime("%H.%M.%S"), day=TIMES.strftime("%d/%m/%Y"))
    ),
    "date components": format_csv(SIGNALS.assign(**DATE_COMPONENTS)),
    "non-English time name": format_csv(WIDE_TABLE.assign(time=10 * K)).replace(
        "time", "Tijdstip [s]"
    ),
    "units row": format_csv(WIDE_TABLE.assign(time=10 * K), header=False).join(
        ["x,pump,level\ns,-,m\n", ""]
    ),
    "duplicate row": format_csv(WIDE_TABLE.iloc[[*K[:20], *K[19:]]]),
    "overlapping exports": format_csv(WIDE_TABLE[:40]) + format_csv(WIDE_TABLE[25:]),
    "swapped rows": format_csv(WIDE_TABLE.iloc[[*K[:20], 21, 20, *K[22:]]]),
    "delayed timestamp": format_csv(
        WIDE_TABLE.assign(time=TIMES + pd.to_timedelta(4 * (K == 9), unit="s"))
    ),
    "states": format_csv(WIDE_TABLE.assign(pump=WIDE_TABLE.pump.map({0: "Closed", 1: "Open"}))),
    "thousands dots": format_csv(
        WIDE_TABLE.assign(level=WIDE_TABLE.level.map("{:,}".format)), sep=";"
    ).replace(",", "."),
    "thousands commas": format_csv(WIDE_TABLE.assign(level=WIDE_TABLE.level.map("{:,}".format))),
    "grouped tags": format_csv(LONG_TABLE),
    "interleaved tags": format_csv(INTERLEAVED_TABLE.set_axis(["time", "what", "x"], axis=1)),
    "tags, newest first": format_csv(INTERLEAVED_TABLE[::-1]),
    "per-tag timestamps": format_csv(
        INTERLEAVED_TABLE.assign(
            time=lambda f: f.time + pd.to_timedelta(1 * f.tag.eq("level"), unit="s")
        )
    ),
    "mixed-case tag": format_csv(LONG_TABLE).replace("pump", "Pump", 1),
    "per-signal time columns": format_csv(
        pd.concat(
            [WIDE_TABLE[["time", "pump"]], WIDE_TABLE[["time", "level"]][::-1].set_axis(K)], axis=1
        )
    ),
    "tags with states": format_csv(
        LONG_TABLE.assign(value=[*SIGNALS.pump.map({0: "off", 1: "on"}), *SIGNALS.level])
    ),
    "one value per row": format_csv(
        pd.concat([WIDE_TABLE[["time", "pump"]], WIDE_TABLE[["time", "level"]]]).sort_values("time")
    ),
}


@pytest.mark.parametrize("text", EQUIVALENT_FILES.values(), ids=EQUIVALENT_FILES)
def test_equivalent_formats_give_equal_frames(read_content, text):
    frame = read_content(text)
    assert sorted(frame) == ["level", "pump"]
    assert_array_equal(frame[list(SIGNALS)], SIGNALS)
    assert (frame.attrs["sample_time"], frame.attrs["time_unit"]) == (10, "s")


@pytest.mark.parametrize("suffix", ["gz", "bz2", "xz", "zip"])
def test_compressed_files_are_read(tmp_path, read_content, suffix):
    SIGNALS.to_csv(path := tmp_path / f"log.csv.{suffix}")
    assert_array_equal(ls.read(path), SIGNALS)
    with pytest.raises(ls.InputError, match="cannot be read as"):
        read_content(path.read_bytes()[:-30], path.name)


def test_floats_are_read_exactly(read_content):
    values = np.random.default_rng(0).normal(size=(300, 2)) * [1e-7, 1e7]
    assert_array_equal(read_content(format_csv(pd.DataFrame(values, columns=["u", "y"]))), values)


def test_other_code_pages_require_encoding_option(read_content):
    text = format_csv(
        WIDE_TABLE.assign(time=10 * K), sep=";", header=["Секунды, мс", "Подача", "Давление"]
    )
    assert "encoding=" in read_content(text.encode("cp1251")).attrs["notes"][0]
    frame = read_content(text.encode("cp1251"), encoding="cp1251")
    assert (list(frame), frame.attrs["time_unit"]) == (["Подача", "Давление"], "ms")


def test_ambiguous_thousands_dot_raises(read_content):
    text = "u;y\n1;1.234\n2;2.345\n0;1.001\n"
    with pytest.raises(ls.InputError, match=r"line 2 is '1\.234'.*ambiguous"):
        read_content(text)
    assert read_content(text, decimal=",").y[0] == 1234
    assert (
        read_content(text + "1;0.125\n").y[0] == read_content(text.replace(";", "\t")).y[0] == 1.234
    )


@pytest.mark.parametrize("cell", ["", "Bad", "I/O Timeout", "#NAME?", "-nan(ind)", "-1.#IND"])
def test_row_of_empty_or_error_cells_is_missing_sample(read_content, cell):
    frame = read_content(f"u,y\n1,2\n{cell},{cell}\n\n3,4\n5,7\n,\n")
    assert_array_equal(frame, [[1, 2], [np.nan] * 2, [3, 4], [5, 7]])


def test_sentinel_values_are_masked(read_content):
    table = pd.DataFrame({"a": K % 17, "b": K % 13, "step": K % 2 * 200 - 200.0})
    sentinel_table = table.assign(a=table.a.mask(K == 5, -200), b=table.b.mask(K == 9, -200))
    assert read_content(format_csv(sentinel_table)).isna().sum().tolist() == [1, 1, 0]
    assert_array_equal(read_content(format_csv(sentinel_table), missing=[]), sentinel_table)
    assert (
        "missing=-200" in read_content(format_csv(sentinel_table[["a", "step"]])).attrs["notes"][0]
    )
    assert read_content("u,y\n1,dud\n99,2\n3,4\n", missing=["dud", 99]).isna().sum().tolist() == [
        1,
        1,
    ]


def test_plausible_value_equal_to_sentinel_is_kept(read_content):
    table = pd.DataFrame({"a": K % 17, "b": K % 13, "force": (K * 7 % 20 - 10) * 17})
    table.loc[5] = -200
    frame = read_content(format_csv(table))
    assert frame.isna().sum().tolist() == [1, 1, 0]
    assert "missing sample in 'a', 'b' (2 cells)" in frame.attrs["notes"][0]
    assert "kept as valid in 'force'" in frame.attrs["notes"][1]
    assert_array_equal(read_content(format_csv(table), missing="NA"), table)

    staircase = np.repeat([*range(0, 100, 5), -200], 4)
    commands = pd.DataFrame({"left": staircase, "right": staircase[::-1]})
    assert_array_equal(read_content(format_csv(commands)), commands)


@pytest.mark.parametrize(
    ("good_flag", "bad_flag"), [("Good", "Bad"), (192, 24), ("Good", "Sensor lost")]
)
def test_quality_column_masks_its_signal(read_content, good_flag, bad_flag):
    quality = np.where(K == 9, bad_flag, good_flag)
    expected = SIGNALS.assign(level=SIGNALS.level.mask(K == 9))
    assert_array_equal(read_content(format_csv(WIDE_TABLE.assign(level_quality=quality))), expected)
    assert_array_equal(
        read_content(format_csv(LONG_TABLE.assign(quality=[good_flag] * 60 + list(quality)))),
        expected,
    )


def test_numeric_quality_and_required_states_are_signals(read_content):
    assert list(read_content(format_csv(WIDE_TABLE.assign(quality=K % 7)))) == [
        "pump",
        "level",
        "quality",
    ]
    text = format_csv(WIDE_TABLE.assign(pump=WIDE_TABLE.pump.map({0: "cool", 1: "heat"})))
    assert list(read_content(text)) == ["level"]
    frame = read_content(text, needed=["pump", "level"])
    assert_array_equal(frame, SIGNALS)
    assert "'heat' is 1" in frame.attrs["notes"][0]


@pytest.mark.parametrize("ids", [["north", "south"], [1, 2]])
def test_devices_with_equal_timestamps_are_separated(read_content, ids):
    table = pd.concat(
        [
            WIDE_TABLE.assign(device=ids[0]),
            WIDE_TABLE.assign(device=ids[1], level=-WIDE_TABLE.level),
        ]
    )
    frame = read_content(format_csv(table.sort_values("time", kind="stable")))
    assert_array_equal(frame, np.c_[SIGNALS, SIGNALS.pump, -SIGNALS.level])


def test_untagged_interleaved_sources_raise(read_content):
    table = pd.concat([WIDE_TABLE.assign(rig=1), WIDE_TABLE.assign(rig=2)]).sort_values(
        "time", kind="stable"
    )
    with pytest.raises(ls.InputError, match="from 2 sources"):
        read_content(format_csv(table))


def test_time_zone_resolves_dst_end(read_content):
    local_times = pd.date_range("2024-10-26 22:00", periods=60, freq="10min", tz="Europe/Berlin")
    text = format_csv(WIDE_TABLE.assign(time=local_times.tz_localize(None)))
    with pytest.raises(ls.InputError, match=r"line 32 .* time_zone="):
        read_content(text)
    for content in text, format_csv(WIDE_TABLE.assign(time=local_times)):
        frame = read_content(content, time_zone="Europe/Berlin")
        assert_array_equal(frame, SIGNALS)
        assert frame.index[0] == pd.Timestamp("2024-10-26 20:00")
    with pytest.raises(ls.InputError, match="not a known time zone"):
        read_content(text, time_zone="Atlantis")


@pytest.mark.parametrize("times", [100 * K, K, 45000 + K / 100, 30 * K])
def test_numeric_times_are_not_parsed_as_dates(read_content, times):
    assert_array_equal(read_content(format_csv(WIDE_TABLE.assign(time=times))).index, times)


def test_both_header_rows_match_columns(read_content):
    frame = read_content("when,Feed pump,Tank level (m)\n" + format_csv(WIDE_TABLE))
    assert ls.match_columns(frame, ["tank level", "pump"]) == list(frame)[::-1]


def test_files_are_joined_before_resampling(tmp_path):
    paths, sparse_rows = [tmp_path / "pump.csv", tmp_path / "level.csv"], [0, 7, 19, 22, 40, 57]
    SIGNALS.pump.rename("value").to_csv(paths[0])
    SIGNALS.level.rename("value").iloc[sparse_rows].to_csv(paths[1])
    frame = ls.read(*paths)
    assert list(frame) == ["pump", "level"]
    assert_array_equal(frame, SIGNALS.assign(level=SIGNALS.level.where(np.isin(K, sparse_rows))))
    paths[1].write_text(format_csv(SIGNALS))
    with pytest.raises(ls.InputError, match=r"level\.csv has no time"):
        ls.read(*paths)


def test_sample_time_option_sets_step_or_resamples(read_content):
    assert read_content(format_csv(SIGNALS), sample_time="5min").attrs["sample_time"] == 5
    assert_array_equal(
        read_content(format_csv(WIDE_TABLE), sample_time="30s").level[1:2],
        SIGNALS.level[2:5].mean(),
    )
    assert len(read_content(format_csv(SIGNALS.assign(Ts=[2, *[None] * 59])), sample_time=6)) == 21


def test_workbook_midnight_rollover_and_error_rows(tmp_path):
    workbook = Workbook()
    workbook.active.append(["time", "y"])
    for k in K:
        workbook.active.append([(timedelta(hours=23.9, seconds=10 * int(k))) / timedelta(1), k % 7])
        workbook.active.cell(k + 2, 1).number_format = "hh:mm:ss"
    workbook.save(path := tmp_path / "log.xlsx")
    assert_array_equal((frame := ls.read(path)).y, K % 7)
    assert frame.attrs["sample_time"] == 10
    workbook = Workbook()
    for row in [["u", "y"], [1, 2], ["#N/A", "#DIV/0!"], [None, None], [3, 5], [2, 2]]:
        workbook.active.append(row)
    workbook.save(path)
    assert_array_equal(ls.read(path).y, [2, np.nan, np.nan, 5, 2])


def test_simulink_structure_with_time_is_read(tmp_path):
    signals = np.array(
        [(SIGNALS[name].to_numpy(), 1, name) for name in SIGNALS],
        [("values", "O"), ("dimensions", "O"), ("label", "O")],
    )
    savemat(tmp_path / "out.mat", {"out": {"time": K / 4, "signals": signals, "blockName": "rig"}})
    frame = ls.read(tmp_path / "out.mat")
    assert (list(frame), frame.attrs["sample_time"]) == (["pump", "level"], 0.25)
    assert_array_equal(frame, SIGNALS)


@pytest.mark.parametrize("rows", [slice(None, None, 2), list(K[::2])])
def test_decimated_frame_index_is_not_signal(tmp_path, rows):
    SIGNALS.reset_index(drop=True).iloc[rows].to_parquet(tmp_path / "log.parquet")
    assert_array_equal(ls.read(tmp_path / "log.parquet"), SIGNALS[::2])
