"""Consistency of metrics and test results across the terminal output, JSON result and report."""

from pathlib import Path

import numpy as np
import pytest

from lagsieve.diagnostics import assessment
from lagsieve.formatting import format_number

pytestmark = pytest.mark.usefixtures("skip_chart_rendering")
FAST_OPTIONS = "-y y --y-lags 2 --u-lags 2 --degree 2 --search forward"


def test_lower_rate_test_file_is_scored(run_cli, write_log):
    time = np.arange(300.0)
    for name, seed in ("log.csv", 0), ("slow.csv", 1):
        rng = np.random.default_rng(seed)
        u, y = np.repeat(rng.uniform(-1, 1, 10), 30), np.zeros(300)
        for t in range(2, 300):
            y[t] = 1.5 * y[t - 1] - 0.6 * y[t - 2] + 0.1 * u[t - 1] + 0.001 * rng.normal()
        frame = write_log(name, time=time, u=u, y=y)
    frame[::3].to_csv("slow.csv", index=False)
    document = run_cli(f"fit log.csv --test slow.csv {FAST_OPTIONS} --json").json
    for result in document, document["linear"]:
        errors = result["tests"][0]["outputs"]["y"]
        # 100 measurements, of which 2 initialize the simulation
        assert errors["rows"] == 98
        assert errors["fit_percent"] > 95


def test_baseline_is_evaluated_once_on_model_rows(run_cli, write_log, monkeypatch):
    write_log()
    write_log("new.csv", seed=1)
    command = f"fit log.csv --test new.csv {FAST_OPTIONS} --y-lags 3 --u-lags 4"
    document = run_cli(f"{command} --json").json
    calls = []
    for name in ("simulate_record", "predict"):
        function = getattr(assessment, name)
        monkeypatch.setattr(assessment, name, lambda *a, f=function: calls.append(f) or f(*a))
    stdout = run_cli(f"{command} --report r.html").stdout
    assert len(calls) == 4 + 2  # 2 models x 2 records simulated, and 2 predictions
    page, linear = Path("r.html").read_text("utf-8"), document["linear"]
    for result in linear["training"], linear["tests"][0]:
        error = format_number(result["outputs"]["y"]["rmse"])
        assert error in stdout
        assert f"<td>{error}</td>" in page


@pytest.mark.parametrize(
    ("verdict", "phrase", "options"),
    [
        ("pass", "of y pass", FAST_OPTIONS),
        ("fail", "of y fail", "-y y --y-lags 1 --u-lags 1 --degree 1 --search forward"),
        ("not tested", "of y were not", "-y y --y-lags 0 --u-lags 4 --degree 1 --search forward"),
    ],
)
def test_residual_verdict_matches_in_all_formats(run_cli, write_log, verdict, phrase, options):
    if verdict == "not tested":  # no two measurements are within the lags of the whiteness test
        u, noise = np.random.default_rng(1).normal(size=(2, 1000))
        y = np.where(np.arange(1000) % 20 == 10, np.roll(u, 1) + 0.1 * noise, np.nan)
        write_log(row_count=1000, u=u, y=y)
    else:
        write_log(seed=2)
    document = run_cli(f"fit log.csv {options} --no-linear --json --report r.html").json
    assert document["training"]["outputs"]["y"]["residual_verdict"] == verdict
    assert f"residuals of y: {verdict}\n" in run_cli(f"fit log.csv {options} --no-linear").stdout
    page = Path("r.html").read_text("utf-8")
    assert page.count("The one-step residuals") == 1
    assert phrase in page
