"""The commands inspect, compare, tune, design and monitor."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import lagsieve as ls
from tests.workflow.plants import simulate_record

OUTPUT = "<b>$y"
COMMANDS = {
    "inspect": "inspect new.csv -y 3",
    "compare": "compare m.json new.csv",
    "tune": "tune m.json",
    "design": "design m.json --samples 60",
    "monitor": "monitor m.json new.csv",
}


@pytest.fixture
def estimator():
    """Return a model that is saved as m.json. The log new.csv has a bias from row 200 on."""
    u, y = simulate_record([0, 0.2], [1, -0.8], 600)
    y[500:] += 0.5
    index = pd.date_range("2026", periods=600, freq="10s", name="time")
    frame = pd.DataFrame({"u": u, OUTPUT: y}, index)
    frame[300:].to_csv("new.csv")
    estimator = ls.NARX(1, 1, ls.Polynomial(1), ls.Forward(), refine=True)
    estimator.fit(frame.u[:300], frame[OUTPUT][:300]).save("m.json")
    return estimator


def test_json_results_match_library(estimator, run_cli):
    results = {name: run_cli(f"{command} --json").json for name, command in COMMANDS.items()}
    log = ls.read("new.csv")
    u, y = log.u, log[OUTPUT]
    assert results["inspect"]["delays"] == ls.inspect_record(u, y).delays.to_dict("records")
    errors = [row["rmse"] for row in results["compare"]["models"]]
    assert errors == pytest.approx(ls.compare_models([estimator], u, y).rmse.tolist())
    assert results["tune"]["ti"] == pytest.approx(estimator.tune_pid().ti)
    assert results["design"]["values"]["u"] == estimator.design_experiment(60).u.tolist()
    (alarm,) = results["monitor"]["alarms"]
    assert pd.Timestamp(alarm["start"]) == estimator.detect_faults(u, y).start[0]


@pytest.mark.usefixtures("estimator")
@pytest.mark.parametrize("name", COMMANDS)
def test_report_escapes_names_and_overwrites_no_input(name, run_cli, run_cli_expecting_error):
    command = COMMANDS[name] + " --model m.json" * (name == "inspect")
    assert run_cli(f"{command} --report page.html").exit_status == 0
    page = Path("page.html").read_text("utf-8")
    assert "<img" in page
    assert "<b>" not in page
    for path in map(Path, ("m.json", "new.csv")):
        content = path.read_bytes()
        assert "would overwrite" in run_cli_expecting_error(f"{command} --report {path}")
        assert path.read_bytes() == content


def test_design_writes_standard_signals_without_a_model(run_cli):
    table = run_cli("design --signal prbs --samples 40 --hold 2 --bound a=0:5").table
    np.testing.assert_array_equal(table.a, ls.generate_prbs(40, (0, 5), hold=2))
    command = "design --signal multisine --samples 40 --bound a=0:5 --band 0.1:0.3 --save u.csv"
    assert [run_cli(command).exit_status for _ in range(2)] == [0, 0]
    expected = ls.generate_multisine(40, (0, 5), band=(0.1, 0.3))
    np.testing.assert_allclose(pd.read_csv("u.csv").a, expected, atol=1e-12)


@pytest.mark.usefixtures("estimator")
@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("compare m.json", "model files and test data"),
        ("tune m.json --max-sensitivity 9", "--max-sensitivity must be"),
        ("tune m.json --bound z=0:1", "--bound must name only"),
        ("design --samples 50", "specify a model file"),
        ("design m.json --samples 1", "--samples must be"),
        ("design m.json --samples 50 --save new.csv", "would overwrite"),
        ("design m.json --samples 50 --save a --report a", "also the file of"),
        ("monitor m.json new.csv --false-alarm-rate 2", "--false-alarm-rate must be"),
    ],
)
def test_invalid_command_names_its_cause(command, message, run_cli_expecting_error):
    assert message in run_cli_expecting_error(command)
