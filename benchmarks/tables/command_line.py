"""Elapsed time of CLI commands, including process start-up."""

import os
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import pandas as pd

from benchmarks.harness import measure_seconds
from benchmarks.systems import SYSTEMS

EXPLICIT_OPTIONS = "--y-lags 2 --u-lags 2 --degree 2 --search forward"
BATCH_FILES = [f"log{number}.csv" for number in range(8)]
JOBS = {
    "`--help`": "--help",
    "`fit`, start-up: one search on 500 rows": (
        f"fit log0.csv -y y {EXPLICIT_OPTIONS} --save m.json"
    ),
    "`fit`, automatic, 500 rows": "fit log0.csv -y y",
    "`fit --report`, 500 rows": f"fit log0.csv -y y {EXPLICIT_OPTIONS} --report page.html",
    "`select`, 500 rows, 20 variables": "select log0.csv -y y",
    "`simulate`, 500 rows": "simulate m.json log1.csv --save out.csv",
    "`simulate`, 200,000 rows": "simulate m.json long.csv --save out.csv",
    "`export --to c`": "export m.json --to c",
    "`batch`, 8 automatic fits": f"batch {' '.join(BATCH_FILES)} -y y",
    "`demo`": "demo",
}


def run_cli(arguments, directory, **environment):
    command = [sys.executable, "-m", "lagsieve", *arguments.split()]
    subprocess.run(
        command, cwd=directory, env=os.environ | environment, capture_output=True, check=True
    )


def generate_rows(options):
    with tempfile.TemporaryDirectory() as directory:
        for seed, (name, row_count) in enumerate(
            [*((name, 500) for name in BATCH_FILES), ("long.csv", 200_000)]
        ):
            u, y = SYSTEMS["S1"].generate_record(row_count, seed)
            pd.DataFrame({"u": u, "y": y}).round(6).to_csv(Path(directory, name), index=False)
        for job, arguments in JOBS.items():
            run_command = partial(run_cli, arguments, directory)
            run_command()  # triggers JIT compilation
            yield {
                "command": job,
                "seconds": measure_seconds(run_command, repeats=2, budget_seconds=2),
            }
        if not options.is_quick:
            start = time.perf_counter()
            run_cli("demo", directory, NUMBA_CACHE_DIR=str(Path(directory, "empty cache")))
            yield {"command": "`demo`, empty JIT cache", "seconds": time.perf_counter() - start}
