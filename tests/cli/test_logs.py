"""Reading of files with different time axes and sample times."""

import io

import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter

EXPLICIT_OPTIONS = "-y y --y-lags 1 --u-lags 1 --degree 1 --search forward --no-linear"
U = np.random.default_rng(0).uniform(-1, 1, 60).repeat(5)
DAYS = pd.date_range("2020", periods=300, name="date")
LOG = pd.DataFrame({"u": U, "y": lfilter([0, 0.8], [1, -0.5], U)}, DAYS)


def test_join_applies_to_fit_test_select_and_simulate(run_cli):
    LOG.u.to_csv("u.csv")
    LOG.y[20:].to_csv("y.csv")
    (-LOG.u).to_csv("v.csv")
    (-LOG.y).to_csv("z.csv")
    result = run_cli(
        f"fit u.csv y.csv --join --test v.csv --test z.csv {EXPLICIT_OPTIONS} --save m.json"
    )
    assert "test v.csv + z.csv" in result.stdout
    assert "Read u.csv + y.csv: 300 rows, sample time 1 day" in result.stdout
    assert "warm-up 1 sample, sample time 1 day" in result.stdout
    document = run_cli("simulate m.json u.csv y.csv --join --json").json
    assert document["outputs"]["y"]["rmse"] < 1e-9
    assert (
        run_cli("select u.csv y.csv --join -y y --y-lags 1 --u-lags 1 --json").json["rows"] == 279
    )


def test_sample_time_option_applies_to_all_files(run_cli):
    LOG.to_csv("daily.csv")
    LOG[::2].to_csv("slow.csv")
    document = run_cli(f"fit daily.csv slow.csv --sample-time 2days {EXPLICIT_OPTIONS} --json").json
    assert [file["sample_time"] for file in document["files"]] == [2 * 86400] * 2
    document = run_cli(
        f"batch daily.csv --sample-time 3d {EXPLICIT_OPTIONS.removesuffix('--no-linear')} --json"
    ).json
    assert document["files"][0]["rows"] == 101


def test_file_is_resampled_to_model_sample_time(run_cli):
    LOG.to_csv("daily.csv")
    LOG[::5].to_csv("slow.csv")
    (-LOG).resample("6h").ffill().to_csv("fast.csv")
    options = EXPLICIT_OPTIONS.replace("--u-lags 1", "--u-lags 2")
    document = run_cli(f"fit daily.csv --test fast.csv {options} --save m.json --json").json
    assert document["tests"][0]["rows"] == 300
    assert "fast.csv has a sample time of 6 h, but the model has 1 day" in document["warnings"][0]
    result = run_cli("simulate m.json slow.csv --init 3")
    assert "resampling to the model's sample time" in result.stderr_lines[0]
    assert pd.read_csv(io.StringIO(result.stdout)).y[50:].tolist() == pytest.approx(
        list(LOG.y[50:296])
    )


def test_irregular_sampling_holds_inputs_but_not_outputs(run_cli):
    times = np.cumsum(np.random.default_rng(0).uniform(0.4, 1.6, 300))
    LOG.set_axis(pd.Index(times, name="time")).to_csv("log.csv")
    document = run_cli(f"fit log.csv {EXPLICIT_OPTIONS} --json").json
    assert not document["training"]["missing"].get("u")
    assert document["training"]["missing"]["y"] > 20
    assert "log.csv: held 'u'" in document["warnings"][0]


def test_additional_file_may_omit_unit_but_not_change_it(run_cli, run_cli_expecting_error):
    for name, column in {"a": "u (V)", "b": "u", "c": "u (A)"}.items():
        (LOG if name == "a" else -LOG).rename(columns={"u": column}).to_csv(f"{name}.csv")
    assert run_cli(f"fit a.csv --test b.csv {EXPLICIT_OPTIONS}").exit_status == 0
    assert "no column 'u (V)'" in run_cli_expecting_error(
        f"fit a.csv --test c.csv {EXPLICIT_OPTIONS}"
    )


def test_missing_option_masks_sentinel_value(run_cli):
    LOG.assign(y=LOG.y.mask(DAYS.day == 31, -99)).to_csv("log.csv")
    assert "give --missing -99" in run_cli(f"fit log.csv {EXPLICIT_OPTIONS}").stdout
    document = run_cli(f"fit log.csv --missing -99 {EXPLICIT_OPTIONS} --json").json
    assert document["training"]["outputs"]["y"]["rmse"] < 1e-9
