"""`ls.read` against the underlying reader of each format, which does no validation."""

import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.io import loadmat, savemat

import lagsieve as ls
from benchmarks.harness import build_speed_row, measure_seconds


def read_and_resample(path):
    frame = pd.read_csv(path, index_col="time")
    has_numeric_time = frame.index.dtype.kind == "f"
    frame.index = (
        pd.to_timedelta(frame.index, unit="s") if has_numeric_time else pd.to_datetime(frame.index)
    )
    return frame.resample("1s").mean()


def generate_cases(row_count):
    """Yield (job name, table, file extension, writer, peer name, peer reader)."""
    rng = np.random.default_rng(0)
    numeric_table = pd.DataFrame(rng.normal(size=(row_count, 5)).round(6), columns=list("abcde"))
    time_table = numeric_table.assign(a=np.arange(row_count) / 100).rename(columns={"a": "time"})
    date_table = time_table.assign(time=pd.date_range("2024", periods=row_count, freq="s"))
    missing_value_table = time_table.assign(e=time_table.e.mask(rng.random(row_count) < 0.01))
    short_table = time_table[: row_count // 50]
    csv_peer = "pandas.read_csv", pd.read_csv
    yield "CSV", numeric_table, "csv", partial(numeric_table.to_csv, index=False), *csv_peer
    yield (
        "CSV",
        numeric_table[:1000],
        "csv",
        partial(numeric_table[:1000].to_csv, index=False),
        *csv_peer,
    )
    yield (
        "CSV, time and empty cells",
        missing_value_table,
        "csv",
        partial(missing_value_table.to_csv, index=False),
        *csv_peer,
    )
    read_with_dates = partial(pd.read_csv, parse_dates=["time"])
    yield (
        "CSV, dates",
        date_table,
        "csv",
        partial(date_table.to_csv, index=False),
        csv_peer[0],
        read_with_dates,
    )
    timestamps = np.cumsum(rng.uniform(0.5, 1.5, row_count)).round(3)
    irregular_time_table = time_table.assign(time=timestamps)
    irregular_date_table = time_table.assign(
        time=pd.Timestamp("2024") + pd.to_timedelta(timestamps, unit="s").round("ms")
    )
    for job, frame in (
        ("CSV, irregular seconds", irregular_time_table),
        ("CSV, irregular dates", irregular_date_table),
    ):
        yield (
            job,
            frame,
            "csv",
            partial(frame.to_csv, index=False),
            "read_csv, resample",
            read_and_resample,
        )
    excel_peer = "pandas.read_excel", partial(pd.read_excel, engine="calamine")
    yield "xlsx", short_table, "xlsx", partial(short_table.to_excel, index=False), *excel_peer
    yield (
        "Parquet",
        time_table,
        "parquet",
        time_table.to_parquet,
        "pandas.read_parquet",
        pd.read_parquet,
    )
    vectors = {name: column.to_numpy() for name, column in time_table.items()}
    yield (
        "MATLAB 7",
        time_table,
        "mat",
        partial(savemat, mdict=vectors, do_compression=True),
        "scipy.io.loadmat",
        loadmat,
    )
    yield (
        "NumPy",
        numeric_table,
        "npy",
        partial(np.save, arr=numeric_table.to_numpy()),
        "numpy.load",
        np.load,
    )


def generate_rows(options):
    with tempfile.TemporaryDirectory() as directory:
        for job, frame, suffix, write_file, peer_name, read_with_peer in generate_cases(
            50_000 if options.is_quick else 1_000_000
        ):
            path = Path(directory) / f"log.{suffix}"
            write_file(path)
            lagsieve_seconds = measure_seconds(partial(ls.read, path))
            peer_seconds = (
                measure_seconds(partial(read_with_peer, path)) if options.with_peers else None
            )
            yield build_speed_row(
                f"read {job}", f"{len(frame):,} x 5", lagsieve_seconds, peer_name, peer_seconds
            )
