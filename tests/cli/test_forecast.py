import zipfile

import numpy as np
import pandas as pd
import pytest

import lagsieve as ls
from tests.models import build_equation, build_fixed_estimator, f

DATES = pd.date_range("2024-01-01", periods=300, freq="h")


@pytest.fixture
def timestamps():
    return DATES.astype(str)


def test_future_inputs_come_from_log_or_future_file(run_cli, write_log, model):
    frame = write_log(
        "open.csv", time=DATES.astype(str), y=lambda frame: frame.y.where(frame.index < 280)
    )
    result = run_cli("forecast m.json open.csv")
    assert pd.to_datetime(result.table.time).tolist() == DATES[280:].tolist()
    np.testing.assert_allclose(result.table.y, model.forecast(frame.u, frame.y[:280]), atol=1e-14)

    frame[:280].to_csv("past.csv", index=False)
    frame[270:][["time", "u"]].to_csv("dated.csv", index=False)
    frame[280:][["u"]].to_csv("untimed.csv", index=False)
    for future_file in ("dated.csv", "untimed.csv"):
        assert run_cli("forecast m.json past.csv --future", future_file).stdout == result.stdout
    rows = run_cli("forecast m.json open.csv --samples 2 --json").json["forecast"]
    assert [row["time"] for row in rows] == list(map(str, DATES[280:282]))


def test_inputs_are_held_without_future_rows(run_cli, run_cli_expecting_error, write_log, model):
    assert "--future or --samples" in run_cli_expecting_error("forecast m.json log.csv")
    assert "no rows after the last output" in run_cli_expecting_error(
        "forecast m.json log.csv --future log.csv"
    )
    frame, result = write_log(), run_cli("forecast m.json log.csv --samples 4")
    expected = model.forecast(np.pad(frame.u, (0, 4), "edge"), frame.y.to_numpy())
    np.testing.assert_allclose(result.table.y, expected, atol=1e-14)
    assert "held at their last values" in result.stderr_lines[0]


def test_time_series_forecast_has_dates(run_cli, write_log):
    last_output = write_log(time=DATES.astype(str)).y.iloc[-1]
    build_fixed_estimator("", "y", build_equation("y", (0.5, f("y", 1)))).save("series.json")
    table = run_cli("forecast series.json log.csv --samples 2").table
    assert table.time.tolist() == ["2024-01-13 12:00:00", "2024-01-13 13:00:00"]
    assert table.y.tolist() == pytest.approx([last_output / 2, last_output / 4])


@pytest.mark.parametrize("options", ["", "--forgetting 0.98"])
def test_refit_tracks_changed_plant_and_overwrites_model(run_cli, write_log, model, options):
    write_log("new.csv", seed=1, u=lambda frame: frame.u / 2)
    document = run_cli(f"refit m.json new.csv --save m.json --json {options}").json
    assert (
        document["after"]["outputs"]["y"]["rmse"] < 0.5 * document["before"]["outputs"]["y"]["rmse"]
    )
    saved_terms = ls.load("m.json").terms_
    assert saved_terms.term.tolist() == model.terms_.term.tolist()
    assert saved_terms.coefficient.tolist() == [row["coefficient"] for row in document["terms"]]
    assert "before" in run_cli("refit m.json new.csv").stdout


def test_missing_output_column_is_rejected(run_cli_expecting_error, write_log, model):
    write_log("other.csv", names=("u", "z"))
    for command in ("forecast", "refit"):
        assert "name the output with -y" in run_cli_expecting_error(f"{command} m.json other.csv")


def test_export_writes_fmu_and_show_prints_dynamics(run_cli, run_cli_expecting_error, model):
    assert "--save" in run_cli_expecting_error("export m.json --to fmu")
    assert run_cli("export m.json --to fmu --save plant.fmu --start log.csv").exit_status == 0
    assert b'stepSize="3600.0"' in zipfile.ZipFile("plant.fmu").read("modelDescription.xml")
    (row,) = run_cli("show m.json --json").json["dynamics"]
    assert row["gain"] == model.dynamics().gain[0]
    assert "time constant" in run_cli("show m.json --linearize").stdout.split("poles:")[1]


def test_joined_forecast_ends_with_shortest_input(run_cli, write_log):
    frame = write_log(time=DATES.astype(str), v=lambda frame: frame.u**2)
    for name, row_count in {"y": 280, "u": 290, "v": 300}.items():
        frame[["time", name]][:row_count].to_csv(f"{name}.csv", index=False)
    build_fixed_estimator("uv", "y", build_equation("y", (1, f("u", 1)), (1, f("v", 1)))).save(
        "m.json"
    )
    table = run_cli("forecast m.json y.csv u.csv v.csv --join").table
    np.testing.assert_allclose(table.y, (frame.u + frame.v)[279:289])
