from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import lagsieve as ls


def test_simulate_writes_csv_to_stdout_and_rmse_to_stderr(run_cli, write_log, model):
    frame = write_log("new.csv", seed=1, time=np.arange(300) / 2)
    result = run_cli("simulate m.json new.csv --init 10")
    expected = model.simulate(frame.u, frame.y[:10])
    assert list(result.table) == ["time", "y"]
    np.testing.assert_allclose(result.table.y, expected, atol=1e-14)
    assert f"RMSE {ls.rmse(frame.y[10:], expected[10:]):.4g}" in result.stderr_lines[0]

    save_result = run_cli("simulate m.json new.csv --init 10 --save out.csv --json")
    assert Path("out.csv").read_text() == result.stdout
    assert save_result.json["outputs"]["y"]["rows"] == 290


def test_horizon_option_matches_predict(run_cli, write_log, model):
    frame = write_log("new.csv", seed=1)
    predictions = run_cli("simulate m.json new.csv --horizon 3").table.y
    np.testing.assert_allclose(predictions, model.predict(frame.u, frame.y, 3), atol=1e-14)


def test_simulate_requires_initial_values(run_cli, run_cli_expecting_error, write_log, model):
    u = write_log().u
    u.rename("valve").to_csv("u.csv", index=False)
    assert "has no column 'u'" in run_cli_expecting_error("simulate m.json u.csv")
    assert "2 initial values with --y-init" in run_cli_expecting_error(
        "simulate m.json u.csv -u valve"
    )
    assert "--y-init gives 1" in run_cli_expecting_error(
        "simulate m.json u.csv -u valve --y-init 0"
    )
    result = run_cli("simulate m.json u.csv -u valve --y-init -1,2")
    np.testing.assert_allclose(result.table.y, model.simulate(u, [-1, 2]), atol=1e-14)
    assert result.stderr_lines == []


def test_simulation_restarts_after_missing_input(run_cli, write_log, model):
    frame = write_log("gap.csv", u=lambda frame: frame.u.mask(frame.index == 100))
    result = run_cli("simulate m.json gap.csv")
    assert "restarts" in result.stderr_lines[0]
    expected = model.simulate(frame.u[101:], frame.y[101:103])
    np.testing.assert_allclose(result.table.y[103:], expected[2:], atol=1e-14)


def test_samples_option_sets_time_series_length(run_cli):
    y = pd.Series(0.9 ** np.arange(30), name="y")
    y.to_csv("y.csv", index=False)
    run_cli("fit y.csv -y y --y-lags 1 --degree 1 --search forward --save m.json")
    simulation = run_cli("simulate m.json y.csv --samples 50").table.y
    np.testing.assert_allclose(simulation, 0.9 ** np.arange(50))


def test_divergence_writes_no_file(run_cli, write_log, model):
    write_log("out_of_range.csv", u=30.0 + np.arange(300) % 2)
    result = run_cli("simulate m.json out_of_range.csv --save out.csv")
    assert result.exit_status == 1
    assert "out_of_range.csv: the model diverged at sample" in result.stderr_lines[-1]
    assert not Path("out.csv").exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("m.json log.csv log.csv", "--join"),
        ("log.csv log.csv", "not a model file"),
        ("m.json log.csv --save m.json", "an input file"),
        ("m.json log.csv --init 1", "--init gives 1"),
        ("m.json log.csv --init 999", "after 999 initial values"),
        ("m.json log.csv --horizon 0", "--horizon"),
        ("m.json log.csv --band 90", "such as 0.9"),
        ("m.json log.csv --y-init a,b", "numbers like"),
        ("m.json log.csv --samples 5", "time series"),
        ("m.json log.csv -u u -u y", "-u matches 2 columns"),
    ],
)
def test_invalid_simulate_input_is_rejected(
    run_cli_expecting_error, write_log, model, arguments, message
):
    assert message in run_cli_expecting_error(f"simulate {arguments}")


def test_band_option_matches_library_bands(run_cli, write_log, model):
    frame = write_log("new.csv", seed=1)
    free_run_table = run_cli("simulate m.json new.csv --band 0.8").table
    np.testing.assert_allclose(
        [free_run_table.y_lower, free_run_table.y_upper], model.band(frame.u, frame.y[:2], 0.8)
    )
    prediction_table = run_cli("simulate m.json new.csv --band 0.8 --horizon 2").table
    np.testing.assert_allclose(
        prediction_table.y_upper, model.predict_band(frame.u, frame.y, 2, 0.8)[1]
    )


@pytest.mark.parametrize("language", ["python", "c", "latex"])
def test_export_matches_library_export(run_cli, run_cli_expecting_error, model, language):
    assert run_cli(f"export m.json --to {language}").stdout == ls.load("m.json").export(language)
    run_cli(f"export m.json --to {language} --name rig --start log.csv --init 5 --save code")
    frame = ls.read("log.csv")
    expected = ls.load("m.json").export(language, u=frame.u, y_init=frame.y.iloc[:5], name="rig")
    assert Path("code").read_text() == expected
    assert "an input file" in run_cli_expecting_error(
        f"export m.json --to {language} --save m.json"
    )
    assert "'python', 'c', 'fmu', 'latex'" in run_cli_expecting_error("export m.json --to cobol")


def test_show_prints_and_linearizes_model(run_cli, run_cli_expecting_error, model):
    assert run_cli("show m.json").stdout == ls.load("m.json").summary() + "\n"
    assert "static gain from u to y" in run_cli("show m.json --linearize").stdout
    (linearization,) = run_cli("show m.json --at u=0.5 --json").json["linearizations"]
    assert linearization["poles"] == [{"real": pytest.approx(0.5 + 0.3 * 0.5, abs=0.02), "imag": 0}]
    assert "each input ('u')" in run_cli_expecting_error("show m.json --at v=1")


def test_simulation_and_band_start_after_missing_samples(run_cli, write_log, model):
    frame = write_log(
        "gap.csv", u=lambda f: f.u.mask(f.index == 100), y=lambda f: f.y.mask(f.index < 3)
    )
    table = run_cli("simulate m.json gap.csv --band 0.9").table
    np.testing.assert_allclose(table.y[4:100], model.simulate(frame.u[2:100], [0, frame.y[3]])[2:])
    coverage_mask = frame.y.between(table.y_lower, table.y_upper)
    assert 0.8 < coverage_mask[103:].mean() < 0.97
    write_log("late.csv", y=lambda f: f.y.mask(f.index < 3))
    assert run_cli("simulate m.json late.csv").table.y[5:].notna().all()


def test_save_rejects_non_csv_extension(run_cli_expecting_error, model):
    assert "writes CSV" in run_cli_expecting_error("simulate m.json log.csv --save run.xlsx")


@pytest.mark.parametrize("timestamps", [pd.date_range("2024", periods=300).astype(str)])
def test_zero_dead_time_uses_record_time_unit(run_cli, write_log, timestamps):
    write_log(time=timestamps, y=lambda frame: frame.u.ewm(alpha=0.2).mean())
    stdout = run_cli("fit log.csv -y y --y-lags 1 --u-lags 0, --degree 1 --search forward").stdout
    assert " 0 days\n" in stdout
