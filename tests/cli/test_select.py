from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import lagsieve as ls

LAG_OPTIONS = "--y-lags 3 --u-lags 3 -j 1"


@pytest.fixture
def static_table():
    a, b, c = np.random.default_rng(0).uniform(-1, 1, (3, 300))
    frame = pd.DataFrame({"a": a, "b": b, "c": c, "square": a**2})
    frame = frame.assign(y=3 * a + np.sin(2 * b) + 0.05 * np.random.default_rng(1).normal(size=300))
    frame.loc[7, "c"] = np.nan
    frame.to_csv("table.csv", index=False)


def test_kernel_method_selects_lags_and_prints_stop_reason(run_cli, write_log):
    write_log()
    result = run_cli(f"select log.csv -y y {LAG_OPTIONS}")
    assert (result.exit_status, result.stderr_lines) == (0, [])
    assert "Selected: y[t-1], u[t-1], u[t-2]" in result.stdout
    assert all(word in result.stdout for word in ("gain", "Stopped:", "Borderline:"))


def test_lagged_rows_do_not_span_files_or_gaps(run_cli, write_log):
    write_log("a.csv", row_count=100)
    write_log("b.csv", row_count=100, time=np.arange(100) + 5 * (np.arange(100) >= 50))
    document = run_cli(f"select a.csv b.csv -y y --method additive --json {LAG_OPTIONS}").json
    assert document["rows"] == 200 - 3 * 3


def test_method_parameters_are_passed_to_selector(run_cli, write_log):
    frame = write_log()
    method = "kernel(2,smoother=constant,bandwidth=0.5,include=[y[t-3]])"
    document = run_cli(f"select log.csv -y y --json --method {method} {LAG_OPTIONS}").json[
        "outputs"
    ]["y"]
    expected = ls.KernelSelector(2, smoother="constant", bandwidth=0.5, include=["y[t-3]"])
    expected.fit(*ls.lag_table(frame.u, frame.y, 3, 3))
    assert document["selected"] == list(expected.get_feature_names_out())
    assert [row["rss"] for row in document["ranking"]] == pytest.approx(list(expected.ranking_.rss))


@pytest.mark.usefixtures("static_table")
@pytest.mark.parametrize("method", ["kernel", "additive", "local"])
def test_static_option_selects_columns_without_lags(run_cli, method):
    command = f"select table.csv -y y --static --method {method} -j 1"
    stdout = run_cli(command).stdout
    assert "4 variables on 299 rows" in stdout
    assert "Selected: a, b\n" in stdout
    assert ("functions of the selected variables: square" in stdout) == (method == "kernel")
    assert run_cli(command, "--json").json["outputs"]["y"]["selected"] == ["a", "b"]


@pytest.mark.usefixtures("static_table")
def test_operating_point_has_gradient_or_is_unsupported(run_cli):
    command = "select table.csv -y y -u a -u b --static --at a=0.1,b=0 --at a=50 -j 1"
    supported_point, unsupported_point = run_cli(command, "--json").json["outputs"]["y"]["points"]
    assert supported_point["gradient"] == pytest.approx({"a": 3, "b": 2}, rel=0.3)
    assert (
        unsupported_point["supported"],
        unsupported_point["value"],
        unsupported_point["active"],
    ) == (False, None, [])
    assert "At a=50: unsupported" in run_cli(command).stdout


def test_signal_name_in_operating_point_sets_all_lags(run_cli, write_log):
    write_log()
    document = run_cli(
        "select log.csv -y y --y-lags 1 --u-lags 2 --json --at u=0.5,u[t-1]=-1e-1"
    ).json
    assert document["outputs"]["y"]["points"][0]["at"] == {"u[t-1]": -0.1, "u[t-2]": 0.5}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--method magic", "choose from kernel, additive, local"),
        ("--method additive --at u=1", "--at requires"),
        ("--at u", "NAME=VALUE"),
        ("--at u=1..2", "NAME=VALUE"),
        ("--at v=1", "--at names 'v'"),
        ("--static --y-lags 2", "builds no lags"),
        ("--y-lags 0 --no-input", "no variable"),
        ("--method kernel(bandwidth=0)", "bandwidth"),
        ("--report log.csv", "an input file"),
    ],
)
def test_invalid_select_input_is_rejected(run_cli_expecting_error, write_log, arguments, message):
    write_log()
    assert message in run_cli_expecting_error(f"select log.csv -y y {arguments}")


@pytest.mark.usefixtures("static_table")
def test_report_contains_command(run_cli):
    command = "select table.csv -y y --static --at a=0.125 --report page.html -j 1"
    assert run_cli(command).exit_status == 0
    assert f"lagsieve {command}" in Path("page.html").read_text(encoding="utf-8")


@pytest.mark.usefixtures("static_table")
@pytest.mark.parametrize("column", ["y", "a"])
def test_static_selection_is_independent_of_row_order(run_cli, column):
    pd.read_csv("table.csv", dtype=str).sort_values(
        column, key=lambda cells: cells.astype(float)
    ).to_csv("sorted.csv", index=False)
    original_result, sorted_result = (
        run_cli(f"select {name} -y y --static --json -j 1").json["outputs"]
        for name in ("table.csv", "sorted.csv")
    )
    assert original_result == sorted_result
    assert [row["reason"] for row in original_result["y"]["dropped"]] == ["not significant"] * 2


@pytest.mark.parametrize("method", ["kernel", "additive", "local"])
def test_text_column_is_one_categorical_variable(run_cli, method):
    rng = np.random.default_rng(0)
    codes, load = rng.integers(0, 4, 400), rng.uniform(-1, 1, 400)
    frame = pd.DataFrame({"load": load, "grade": np.array(["hard", "soft", "wet", ""])[codes]})
    frame["lot"] = [f"lot {number}" for number in rng.integers(0, 90, 400)]
    frame["y"] = load + np.array([1, -1, 2, -2])[codes] + rng.normal(0, 0.1, 400)
    frame[:200].to_csv("a.csv", index=False)
    frame[200:].to_csv("b.csv", index=False)
    command = f"select a.csv b.csv -y y --method {method} --json -j 1"
    document = run_cli(f"{command} --static").json
    assert (document["rows"], document["outputs"]["y"]["selected"]) == (400, ["load", "grade"])
    document = run_cli(f"{command} --y-lags 0 --u-lags 0-1").json
    assert document["outputs"]["y"]["selected"] == ["load[t]", "grade[t]"]
