"""AdditiveSelector: exact recovery rate, and speed against pyGAM and mgcv."""

import shutil
import subprocess
import tempfile
import tracemalloc
from functools import partial
from pathlib import Path

import numpy as np
from scipy.signal import lfilter

import lagsieve as ls
from benchmarks.harness import build_speed_row, measure_seconds
from benchmarks.variable_problems import PROBLEMS, ROW_COUNT, build_table

#: Prints the minimum elapsed seconds of two fits, excluding data loading.
MGCV_SCRIPT = """
suppressMessages(library(mgcv))
arguments <- commandArgs(TRUE)
rows <- as.integer(arguments[2]); variables <- as.integer(arguments[3])
data <- as.data.frame(matrix(readBin(arguments[1], "double", rows * (variables + 1)), rows))
model <- reformulate(sprintf("s(V%d)", 1:variables), sprintf("V%d", variables + 1))
fit <- function() bam(model, data = data, discrete = TRUE, select = TRUE, nthreads = 1)
cat(min(replicate(2, system.time(fit())[["elapsed"]])))
"""


def generate_correlated(seed, row_count=ROW_COUNT, variable_count=10):
    """Generate Gaussian variables with correlation 0.8^|i - j|, four of which are relevant."""
    rng = np.random.default_rng(seed)
    innovations = rng.standard_normal((row_count, variable_count))
    innovations[:, 1:] *= 0.6
    X = build_table(lfilter([1], [1, -0.8], innovations, axis=1))
    y = 5 + X.x1 + np.sin(2 * X.x3) + 0.5 * X.x5**2 + np.tanh(2 * X.x7)
    return X, y + rng.normal(0, 0.5, row_count), {"x1", "x3", "x5", "x7"}


def compute_recovery_rate(generate_problem, seed_count, **settings):
    recovery_count = 0
    for X, y, true_variables in map(generate_problem, range(seed_count)):
        recovery_count += (
            set(ls.AdditiveSelector(**settings).fit(X, y).get_feature_names_out()) == true_variables
        )
    return 100 * recovery_count / seed_count


def time_pygam(X, y):
    from pygam import LinearGAM

    return measure_seconds(lambda: LinearGAM().fit(X, y))


def time_mgcv(X, y):
    with tempfile.TemporaryDirectory() as directory:
        script_path, data_path = Path(directory, "fit.R"), Path(directory, "data")
        script_path.write_text(MGCV_SCRIPT)
        np.vstack([X.T, y]).tofile(data_path)
        command = ["Rscript", script_path, data_path, *map(str, X.shape)]
        return float(subprocess.run(command, capture_output=True, check=True).stdout)


def has_mgcv():
    command = ["Rscript", "-e", "library(mgcv)"]
    return shutil.which("Rscript") and not subprocess.run(command, capture_output=True).returncode


def generate_speed_rows(options):
    jobs = [(10_000, "pyGAM, one fit with no selection", time_pygam)]
    if not options.is_quick:
        jobs.append((100_000, "mgcv bam(discrete=TRUE, select=TRUE)", time_mgcv))
    for row_count, peer_name, time_peer in jobs:
        X, y = (frame.to_numpy() for frame in generate_correlated(0, row_count, 20)[:2])
        lagsieve_seconds = measure_seconds(partial(ls.AdditiveSelector(n_jobs=1).fit, X, y))
        if options.with_peers and time_peer is time_mgcv and not has_mgcv():
            peer_name, peer_seconds = "mgcv: skipped, Rscript or the package is not installed", None
        else:
            peer_seconds = time_peer(X, y) if options.with_peers else None
        yield build_speed_row(
            "AdditiveSelector()", f"{row_count:,} x 20", lagsieve_seconds, peer_name, peer_seconds
        )


def build_memory_row():
    X, y, _ = generate_correlated(0, 1_000_000, 20)
    fit_selector = partial(ls.AdditiveSelector(n_jobs=1).fit, X, y)
    tracemalloc.start()
    fit_selector()
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    labels = {"job": "AdditiveSelector()", "size": "1,000,000 x 20"}
    return labels | {
        "lagsieve s": measure_seconds(fit_selector, repeats=1),
        "peak MB excluding the data": peak_bytes / 1e6,
    }


def generate_rows(options):
    seed_count = 10 if options.is_quick else 100
    names = ["additive", "additive, smooth input", "pure noise"]
    problems = {name: PROBLEMS[name] for name in names}
    problems |= {
        f"correlated, {d} variables": partial(generate_correlated, variable_count=d)
        for d in (10, 50)
    }
    for name, generate_problem in problems.items():
        published_method_rate = compute_recovery_rate(
            generate_problem, min(seed_count, 30), smoother="constant", bandwidth="rule"
        )
        yield {
            "problem": name,
            "exact %": compute_recovery_rate(generate_problem, seed_count),
            "as published %": published_method_rate,
        }
    yield from generate_speed_rows(options)
    if not options.is_quick:
        yield build_memory_row()
