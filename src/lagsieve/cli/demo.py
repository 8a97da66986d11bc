"""The `lagsieve demo` command, which runs `fit` on data simulated from a known equation."""

import tempfile
from contextlib import chdir
from pathlib import Path

import numpy as np
import pandas as pd

from lagsieve.cli import console, fit
from lagsieve.cli.options import DemoOptions, FitOptions
from lagsieve.cli.output_files import check_destinations

_INTRODUCTION = """\
Two logs of 1,000 samples were generated from

  level[t] = 0.8 level[t-1] - 0.3 level[t-2] + 0.6 valve[t-2] - 0.4 level[t-1]*valve[t-1] + noise

and lagsieve receives only the data and the name of the output:

  $ lagsieve fit train.csv -y level --test test.csv
"""


def run_command(options: DemoOptions) -> int:
    """Generate a training and a test file in a temporary directory, and fit a model to them."""
    report_path = options.report and options.report.absolute()
    check_destinations({"--report": report_path}, [])
    print(_INTRODUCTION)
    training_path, test_path = Path("train.csv"), Path("test.csv")
    with tempfile.TemporaryDirectory() as directory, chdir(directory):
        _simulate_demo_system(seed=1).to_csv(training_path, index=False, float_format="%.6g")
        _simulate_demo_system(seed=2).to_csv(test_path, index=False, float_format="%.6g")
        exit_status = fit.run_command(
            FitOptions(
                files=[training_path], outputs=["level"], tests=[test_path], report=report_path
            )
        )
    print()
    console.print_blocks(["Now try a log of your own: lagsieve fit log.csv -y OUTPUT"])
    return exit_status


def _simulate_demo_system(seed: int, row_count: int = 1000) -> pd.DataFrame:
    rng = np.random.default_rng(seed)
    valve, level = rng.uniform(-1, 1, row_count), 0.02 * rng.standard_normal(row_count)
    for t in range(2, row_count):
        linear_component = 0.8 * level[t - 1] - 0.3 * level[t - 2] + 0.6 * valve[t - 2]
        level[t] += linear_component - 0.4 * level[t - 1] * valve[t - 1]
    return pd.DataFrame({"time": np.arange(row_count) / 2, "valve": valve, "level": level})
