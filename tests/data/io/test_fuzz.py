"""Fuzz tests: any file content yields a valid DataFrame or an `InputError`."""

import io
import random

import numpy as np
import pandas as pd
import pytest
from scipy.io import savemat

import lagsieve as ls

CELLS = [
    *["", " ", "NA", "#N/A", "#", "%", '"', '""', "x", "t", "time", "k", "Ts", "on", "True", "é"],
    *["0", "1", "-1", "1,5", "1.234", "1e308", "-1e308", "1e-320", "1e999", "9" * 400, "\x1b[2J"],
    *["2024-01-31", "01/02/2024", "9999-12-31", "1700-01-01", "23:59", "9999:59:59", "1:00 PM"],
    *["2024-01-31T10:00+01:00", "1 Jan 24", "99999999 days 1:00", "20240131", "\n", "\t", ";"],
]
FRAME = pd.DataFrame({"t": np.arange(12.0), "u": np.sin(np.arange(12)), "y": np.arange(12) % 5})
WRITERS = {
    "csv": lambda file: FRAME.to_csv(file),
    "xlsx": lambda file: FRAME.to_excel(file),
    "parquet": lambda file: FRAME.to_parquet(file),
    "npy": lambda file: np.save(file, FRAME.to_records()),
    "4.mat": lambda file: savemat(file, FRAME.to_dict("list"), format="4"),
    "6.mat": lambda file: savemat(file, {"log": FRAME.to_dict("list"), "about": "rig"}),
    "7.mat": lambda file: savemat(file, FRAME.to_dict("list"), do_compression=True),
}


def generate_malformed_table(rng):
    dates = pd.date_range("2024-01-31", periods=12, freq="7min")
    date_format = rng.choice(["%F %T", "%d/%m/%y %R", "%T", "%d %b %Y %T"])
    frame = rng.choice([FRAME, FRAME.assign(t=dates.strftime(date_format))])[: rng.randint(1, 12)]
    rows = [list(frame), *frame.astype(str).to_numpy().tolist()][rng.randint(0, 1) :]
    for _ in range(rng.choice([1, 2, 5, 30])):
        row, index = rng.choice(rows), rng.randrange(3)
        row[index : index + rng.choice([0, 1, 1, 1, 2])] = [rng.choice(CELLS)]
    padding = [["1", "2.5", "3"]] * rng.choice([0, 0, 0, 450])  # exceeds HEAD_ROW_COUNT
    return "\n".join(map(rng.choice(",;\t ").join, rows[:1] + padding + rows[1:]))


def generate_random_options(rng):
    options = {"time": [None, 1, "u"], "decimal": ".,", "day_first": [True], "header": [1, 2, 9]}
    return {name: rng.choice(values) for name, values in options.items() if rng.random() < 0.15}


def corrupt_bytes(data, rng):
    data = bytearray(data)
    for _ in range(rng.choice([1, 2, 8])):
        data[rng.randrange(len(data))] = rng.choice([0, 1, 255, rng.randrange(256)])
    return bytes(data[: rng.choice([None, None, None, rng.randrange(len(data))])])


def assert_valid_frame_or_input_error(read_content, content, name="log.csv", **options):
    try:
        frame = read_content(content, name, **options)
    except ls.InputError as error:
        message = str(error)
    else:
        assert frame.size
        assert (frame.dtypes == np.float64).all()
        assert not np.isinf(frame.to_numpy()).any()
        assert frame.index.is_monotonic_increasing
        assert 0 < frame.attrs.get("sample_time", 1) < np.inf
        message = " ".join(frame.attrs["notes"])
    assert message.isprintable()


def test_malformed_tables_parse_or_raise_input_error(read_content):
    rng = random.Random(0)
    for _ in range(300):
        assert_valid_frame_or_input_error(
            read_content, generate_malformed_table(rng), **generate_random_options(rng)
        )


@pytest.mark.parametrize("suffix", WRITERS)
def test_corrupt_files_parse_or_raise_input_error(read_content, suffix):
    rng, file = random.Random(0), io.BytesIO()
    WRITERS[suffix](file)
    for _ in range(60):
        assert_valid_frame_or_input_error(
            read_content, corrupt_bytes(file.getvalue(), rng), f"log.{suffix}"
        )
