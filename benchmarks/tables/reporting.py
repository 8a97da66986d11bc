"""Elapsed time of plots, bands, reports and an export, and the report file size."""

import io
import tempfile
import warnings
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import lagsieve as ls
from benchmarks.harness import measure_seconds
from benchmarks.systems import B


def render_plot(plot, *arguments):
    figure = Figure((7, 4), layout="tight")
    plot(*arguments, ax=figure.add_subplot())
    figure.savefig(io.BytesIO(), format="png")


def build_row(job, row_count, function):
    with warnings.catch_warnings(action="ignore"):
        return {
            "job": job,
            "rows": row_count,
            "s": measure_seconds(function, repeats=1),
            "MB": None,
        }


def build_report_row(job, model, tests):
    row_count = len(model.fit_result_.record) + sum(len(y) for _, y in tests.values())
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "report.html")
        timing_row = build_row(job, row_count, lambda: model.report(path, tests=tests, init=50))
        return timing_row | {"MB": path.stat().st_size / 1e6}


def generate_rows(options):
    training_record = B.generate_record(10_000)
    model = ls.NARX(4, 4, ls.Polynomial(3), ls.Exchange(), n_jobs=1).fit(*training_record)
    u, y = np.tile(training_record, 10 if options.is_quick else 100)
    yield build_row("export to C", None, lambda: model.export("c"))
    yield build_row("band", len(training_record[1]), lambda: model.band(training_record[0], y[:4]))
    yield build_row("predict_band, 10 steps", len(y), lambda: model.predict_band(u, y, 10))
    yield build_row(
        "simulation plot", len(y), lambda: render_plot(ls.plots.simulation, model, u, y)
    )
    yield build_row("residual plot", len(y), lambda: render_plot(ls.plots.residuals, model, u, y))
    yield build_report_row("report", model, {"test": (u, y)})
    if options.records_directory:
        names = ("train", "test_1", "test_2")
        logs = {
            name: ls.read(options.records_directory / f"silverbox_{name}.csv") for name in names
        }
        tests = {name: (log["u"], log["y"]) for name, log in logs.items()}
        yield build_report_row("report on Silverbox", ls.NARX().fit(*tests.pop("train")), tests)
