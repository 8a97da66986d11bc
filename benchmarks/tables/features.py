"""Seconds and peak memory of each feature on one thread, at 1 and 10 times a typical size.

Each measurement uses a new process. The library time is one call on in-memory tables, after a
warm-up. The command time includes start-up and, for `fit`, fitting the best linear model.
"""

import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

import lagsieve as ls
from benchmarks.harness import measure_command, run_in_subprocess
from benchmarks.plants import simulate_valve
from benchmarks.systems import P

FIT_COMMAND, FORECAST_HORIZON = "fit log.csv -y y -j 1", 24


def build_table(u, y):
    return pd.DataFrame({"u": u, "y": y}, pd.Index(np.arange(len(u), dtype=float), name="time"))


def generate_sparse_system_log(row_count):
    return {"log": build_table(*P.generate_record(row_count))}


def generate_tank_log(row_count):
    """Simulate a tank that no model family fits exactly, so every search stage runs."""
    rng = np.random.default_rng(0)
    u, y = simulate_valve(rng, row_count)
    return {"log": build_table(u, y + 0.03 * y.std() * rng.standard_normal(row_count))}


def generate_sparse_output_log(row_count):
    log = generate_tank_log(row_count)["log"]
    return {"log": log.assign(y=log.y.where(np.random.default_rng(1).random(row_count) < 0.15))}


def generate_outlier_log(row_count):
    """Add spikes to 1% of the rows, and the sentinel value -9999 to 0.4%."""
    log = generate_tank_log(row_count)["log"]
    log.iloc[50::100, 1] += 10 * log.y.std()
    log.iloc[125::250, 1] = -9999
    return {"log": log}


def generate_multirate_logs(row_count):
    """Return the output as a separate table, at half the sample rate with irregular timestamps."""
    log = generate_tank_log(row_count)["log"]
    lab = log[["y"]].iloc[::2]
    delays = np.random.default_rng(1).uniform(0, 0.3, len(lab)).round(3)
    return {"log": log[["u"]], "lab": lab.set_axis(pd.Index(lab.index + delays, name="time"))}


def generate_forecast_log(row_count):
    log = generate_tank_log(row_count)["log"]
    log.iloc[-FORECAST_HORIZON:, 1] = np.nan
    return {"log": log}


def fit_model(log, **settings):
    return ls.NARX(n_jobs=1, **settings).fit(log[["u"]], log.y)


class Feature(NamedTuple):
    build_tables: Callable  # maps a row count to {name: table}
    call_library: Callable  # takes those tables and a fitted tank `model` as keyword arguments
    command: str | None
    row_count: int = 500


def build_setting_feature(flags, **settings):
    return Feature(
        generate_tank_log, lambda log, **_: fit_model(log, **settings), f"{FIT_COMMAND} {flags}"
    )


def build_automatic_feature(build_tables):
    return Feature(build_tables, lambda log, **_: fit_model(log), FIT_COMMAND)


FEATURES = {
    "automatic fit, a sparse system": build_automatic_feature(generate_sparse_system_log),
    "automatic fit, a tank that no family fits exactly": build_automatic_feature(generate_tank_log),
    **{
        f'`structure="{name}"`': build_setting_feature(f"--structure {name}", structure=name)
        for name in ("linear", "process", "state-space", "neural-state-space")
    },
    "`average=True`": build_setting_feature("--average", average=True),
    "`horizon=10`": build_setting_feature("--horizon 10", horizon=10),
    "`gains`": build_setting_feature("--gain u=0:", gains={"u": (0, None)}),
    "an output measured in 15% of the rows": build_automatic_feature(generate_sparse_output_log),
    "outliers": build_automatic_feature(generate_outlier_log),
    "`align` only, two sample rates": Feature(
        generate_multirate_logs, lambda log, lab, **_: ls.align(log, lab), None, 20_000
    ),
    "`align` and fit, `--join`": Feature(
        generate_multirate_logs,
        lambda log, lab, **_: fit_model(ls.align(log, lab)),
        f"{FIT_COMMAND} lab.csv --join",
    ),
    "`align` and fit, `--sample-time 2`": Feature(
        generate_tank_log,
        lambda log, **_: fit_model(ls.align(log, sample_time=2)),
        f"{FIT_COMMAND} --sample-time 2",
    ),
    "`refit`": Feature(
        generate_tank_log,
        lambda log, model: model.refit(log[["u"]], log.y),
        "refit model.json log.csv",
    ),
    f"`forecast`, {FORECAST_HORIZON} rows": Feature(
        generate_forecast_log,
        lambda log, model: model.forecast(log[["u"]], log.y.iloc[:-FORECAST_HORIZON]),
        "forecast model.json log.csv",
    ),
}


def time_library_call(name, row_count, directory):
    feature, model = FEATURES[name], ls.load(Path(directory, "model.json"))
    with warnings.catch_warnings(action="ignore"):
        feature.call_library(**feature.build_tables(300), model=model)
        tables = feature.build_tables(row_count)
        start = time.perf_counter()
        feature.call_library(**tables, model=model)
        return time.perf_counter() - start


def measure_cli(arguments, tables, directory):
    for name, frame in tables.items():
        frame.to_csv(Path(directory, f"{name}.csv"))
    return measure_command([sys.executable, "-m", "lagsieve", *arguments.split()], directory)


def generate_rows(options):
    with tempfile.TemporaryDirectory() as directory:
        measure_cli(
            f"{FIT_COMMAND} --save model.json", generate_tank_log(1000), directory
        )  # also triggers JIT compilation
        for name, feature in FEATURES.items():
            row = {"feature": name, "rows": f"{feature.row_count:,}"}
            for prefix, scale in [("", 1), ("10x: ", 10)][: 1 if options.is_quick else 2]:
                row_count = scale * feature.row_count
                measurements = run_in_subprocess(time_library_call, name, row_count, directory)
                arguments = feature.command
                measurements += (
                    measure_cli(arguments, feature.build_tables(row_count), directory)
                    if arguments
                    else (None, None)
                )
                labels = "library s", "library GB", "command s", "command GB"
                row |= {
                    prefix + label: value for label, value in zip(labels, measurements, strict=True)
                }
            yield row
