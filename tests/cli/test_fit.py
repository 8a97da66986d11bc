import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import lagsieve as ls
from tests.systems import BILINEAR_COEFFICIENTS, simulate_bilinear_system

FAST_OPTIONS = "--y-lags 2 --u-lags 2 --degree 2 --search exchange -j 1"


def get_coefficients(result):
    return {row["term"]: row["coefficient"] for row in result.json["terms"]}


def test_fit_prints_file_summary_equation_and_errors(run_cli, write_log):
    write_log(time=np.arange(300) / 4)
    test_frame = write_log("new.csv", seed=1)
    result = run_cli("fit log.csv -y y --test new.csv --init 20 --save m.json -j 1")
    assert (result.exit_status, result.stderr_lines) == (0, [])
    assert "Read log.csv: 300 rows, sample time 0.25" in result.stdout
    assert all(f"* {term} " in result.stdout for term in BILINEAR_COEFFICIENTS)
    simulation = ls.load("m.json").simulate(test_frame.u, test_frame.y[:20])
    row = next(line for line in result.stdout.splitlines() if "test new.csv" in line).split()
    assert row[2:4] == ["280", f"{ls.rmse(test_frame.y[20:], simulation[20:]):.4g}"]
    assert float(row[-1]) > 1.5 * float(row[3])  # the linear model


@pytest.mark.parametrize(
    ("options", "settings"),
    [
        ("--degree 2 --terms 2", {"search": ls.Forward(n_terms=2)}),
        ("--degree 2 --search forward(criterion=gic)", {"search": ls.Forward("gic")}),
        (
            "--degree 2 --search adaptive-lasso(choose=1se,refit=false)",
            {"search": ls.AdaptiveLasso("1se", refit=False)},
        ),
        (
            "--degree 2 --search subsampling(forward(aic),n_windows=4)",
            {"search": ls.Subsampling(ls.Forward("aic"), n_windows=4)},
        ),
        (
            "--basis polynomial(1)+hinge(3) --search forward",
            {"basis": ls.Polynomial(1) + ls.Hinge(3)},
        ),
        ("--degree 2 --search forward --refine", {"refine": True}),
        ("--degree 2 --search forward --weights abs", {"weights": np.abs}),
        ("--degree 2 --search forward --center", {"center": True}),
        ("--degree 2 --search forward --screen kernel(1)", {"screen": ls.KernelSelector(1)}),
    ],
)
def test_options_match_library_parameters(run_cli, write_log, options, settings):
    frame = write_log(y=lambda frame: frame.y + 2)
    result = run_cli(f"fit log.csv -y y --y-lags 2 --u-lags 0-2 --json --details -j 1 {options}")
    defaults = {"basis": ls.Polynomial(2), "search": ls.Forward(), "n_jobs": 1}
    expected = ls.NARX(2, [0, 1, 2], **defaults | settings).fit(frame.u, frame.y).terms_
    assert get_coefficients(result) == pytest.approx(
        dict(zip(expected.term, expected.coefficient, strict=True))
    )


def test_weight_column_is_not_input_and_zero_weights_exclude_rows(run_cli, write_log):
    corrupt_mask = np.arange(300) >= 250
    write_log(y=lambda frame: frame.y + 30 * corrupt_mask, w=1.0 - corrupt_mask)
    write_log("new.csv", seed=1)
    result = run_cli(f"fit log.csv -y y --weight-column w --test new.csv --json {FAST_OPTIONS}")
    assert get_coefficients(result) == pytest.approx(BILINEAR_COEFFICIENTS, abs=0.03)
    assert result.json["training"]["outputs"]["y"]["rmse"] < 0.1


def test_files_are_experiments_and_columns_are_matched_by_name(run_cli, write_log):
    first_frame, second_frame = write_log("a.csv"), write_log("b.csv", seed=1)
    second_frame[["y", "u"]].rename(columns={"y": " Y "}).to_csv("b.csv", index=False)
    expected = ls.NARX(2, 2, ls.Polynomial(2), ls.Exchange(), n_jobs=1)
    expected.fit([first_frame.u, second_frame.u], [first_frame.y, second_frame.y])
    coefficients = get_coefficients(run_cli(f"fit a.csv b.csv -y 2 --json {FAST_OPTIONS}"))
    assert list(coefficients.values()) == pytest.approx(list(expected.terms_.coefficient))


def test_column_numbers_apply_to_file_without_matching_names(run_cli, write_log):
    write_log()
    write_log("named.csv", seed=1).to_csv("headerless.csv", index=False, header=False)
    headerless_result, named_result = run_cli(
        f"fit log.csv -y 2 --test headerless.csv named.csv --json {FAST_OPTIONS}"
    ).json["tests"]
    assert headerless_result["outputs"] == named_result["outputs"]


def test_several_candidate_inputs_require_input_option(run_cli, run_cli_expecting_error, write_log):
    write_log(
        names=("u1", "y"), u2=simulate_bilinear_system(300, seed=5)[0], y2=lambda frame: frame.y**2
    )
    assert "'u1', 'u2', 'y2'" in run_cli_expecting_error("fit log.csv -y y")
    assert run_cli(f"fit log.csv -y y -u u* --json {FAST_OPTIONS}").json["inputs"] == ["u1", "u2"]
    assert run_cli(f"fit log.csv -y y -y y2 -u * --json {FAST_OPTIONS}").json["inputs"] == [
        "u1",
        "u2",
    ]
    assert run_cli(f"fit log.csv -y y --no-input --json {FAST_OPTIONS}").json["inputs"] == []


def test_pick_selects_smaller_model_from_pareto_front(run_cli, write_log):
    write_log()
    document = run_cli("fit log.csv -y y --pick 2 --json --no-linear -j 1").json
    assert [row["n_terms"] for row in document["details"]["front"] if row["chosen"]] == [2]
    assert len(document["terms"]) == 2
    assert document["linear"] is None


@pytest.mark.parametrize("command", ["fit", "batch"])
def test_pick_below_smallest_model_warns(run_cli, write_log, command):
    write_log()
    required_terms = "--include y[t-1] --include u[t-2]"
    result = run_cli(f"{command} log.csv -y y {required_terms} --pick 1 --json -j 1")
    expected_warning = "no model on the Pareto front has at most 1 term; using the smallest"
    assert result.exit_status == 0
    assert sum(expected_warning in line for line in result.stderr_lines) == 1
    assert any(expected_warning in warning for warning in result.json["warnings"])


def test_divergence_on_test_file_fails_but_saves_model(run_cli, write_log):
    write_log()
    write_log("out_of_range.csv", u=30.0 + np.arange(300) % 2)
    write_log("new.csv", seed=1)
    result = run_cli(
        f"fit log.csv -y y --test out_of_range.csv --test new.csv --save m.json {FAST_OPTIONS}"
    )
    assert result.exit_status == 1
    assert "out_of_range.csv: 'u' reaches 31" in result.stderr_lines[0]
    assert result.stderr_lines[1].startswith(
        "error: test out_of_range.csv: the model diverged at sample"
    )
    assert "u[t-1]*y[t-1]" in result.stdout
    assert "diverged at" in result.stdout
    assert len(ls.load("m.json").terms_) == 3


def test_too_few_initial_values_still_saves_model(run_cli, write_log):
    write_log()
    result = run_cli(f"fit log.csv -y y --init 1 --save m.json {FAST_OPTIONS}")
    assert result.exit_status == 2
    assert "needs 2 initial output values, but --init gives 1" in result.stderr_lines[0]
    assert "u[t-2]" in result.stdout
    assert Path("m.json").exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("missing.csv -y y", "missing.csv: No such file"),
        ("log.csv", "specify the output with -y"),
        ("log.csv -y y --init many", "--init"),
        ("log.csv -y y --frobnicate", "--frobnicate"),
        ("log.csv -y z", "the columns are 1 'u', 2 'y', 3 'time'"),
        ("log.csv -y y -u y", "cannot be an input"),
        ("log.csv -y y -u time", "it is a time"),
        ("log.csv -y y --test missing.csv", "missing.csv"),
        ("log.csv -y y --test renamed.csv", "renamed.csv has no column 'u'; it has 'v', 'y'"),
        ("log.csv slow.csv -y y", "slow.csv has a sample time of 2, but log.csv has 1"),
        ("log.csv -y y --sample-time soon", "--sample-time must be"),
        ("log.csv -y y --init 300", "no rows remain"),
        ("log.csv -y y --init -1", "--init must be"),
        ("log.csv -y y --save log.csv", "an input file"),
        ("log.csv -y y --save link.csv", "an input file"),
        ("log.csv -y y --test slow.csv --report ./slow.csv", "an input file"),
        ("log.csv -y y --save a --report a", "also the file of --save"),
        ("log.csv -y y --save no/m.json", "no such directory"),
        ("log.csv -y y --save .", "it is a directory"),
        ("log.csv -y y --u-lags v=2", "--u-lags names 'v', but its signals are: 'u'"),
        ("log.csv -y y --degree 2 --basis rbf", "not both"),
        ("log.csv -y y --terms 2 --search exchange", "--terms requires"),
        ("log.csv -y y --structure wienner", "'wiener'"),
        ("log.csv -y y --weights cube", "'abs'"),
        (f"log.csv -y y --pick 2 {FAST_OPTIONS}", "--pick requires an automatic fit"),
    ],
)
def test_invalid_input_is_rejected_before_fit(
    run_cli_expecting_error, write_log, monkeypatch, arguments, message
):
    monkeypatch.setattr(ls.NARX, "fit", lambda *_: pytest.fail("the fit started"))
    write_log(time=np.arange(300))
    write_log("slow.csv", time=2 * np.arange(300))
    write_log("renamed.csv", names=("v", "y"))
    os.link("log.csv", "link.csv")
    assert message in run_cli_expecting_error(f"fit {arguments}")


def test_reader_errors_name_options_as_flags(run_cli, run_cli_expecting_error, write_log):
    write_log(time=np.random.default_rng(0).uniform(size=300))
    assert "--time none treats the rows" in run_cli_expecting_error("fit log.csv -y y")
    assert run_cli(f"fit log.csv -y y -u u --time none {FAST_OPTIONS}").exit_status == 0


@pytest.mark.parametrize("name", ["[bold]x[/]", "<script>", "=1+1", "température", "a\x1b[2Jb"])
def test_special_characters_in_names_are_not_interpreted(run_cli, write_log, name):
    write_log(names=("u", name))
    escaped_name = name.replace("\x1b", "\\x1b")
    assert (
        f"{escaped_name}[t-1]" in run_cli(f"fit log.csv -y 2 --save m.json {FAST_OPTIONS}").stdout
    )
    run_cli("simulate m.json log.csv --save out.csv")
    assert list(pd.read_csv("out.csv")) == ["'=1+1" if name[0] == "=" else escaped_name]


def test_holdout_equals_explicit_train_test_split(run_cli, write_log):
    write_log()
    frame = pd.read_csv("log.csv")
    frame[:225].to_csv("start.csv", index=False)
    frame[225:].to_csv("end.csv", index=False)
    holdout_document = run_cli(f"fit log.csv -y y --holdout 0.25 --json {FAST_OPTIONS}").json
    split_document = run_cli(f"fit start.csv -y y --test end.csv --json {FAST_OPTIONS}").json
    assert holdout_document["terms"] == split_document["terms"]
    assert holdout_document["tests"][0]["outputs"] == split_document["tests"][0]["outputs"]
    error_result = run_cli(f"fit log.csv -y y --holdout 25 {FAST_OPTIONS}")
    assert error_result.exit_status == 2
    assert "such as 0.25" in error_result.stderr_lines[0]


def test_cautions_precede_model_and_appear_in_all_formats(run_cli, write_log):
    write_log()
    frame = pd.read_csv("log.csv")
    frame.loc[100, "y"] = -5555
    frame.to_csv("log.csv", index=False)
    stdout = run_cli("fit log.csv -y y --save model.json --report page.html").stdout
    assert stdout.index("Caution (outliers): y reads -5555") < stdout.index("Model of y")
    assert "y reads -5555" in Path("page.html").read_text(encoding="utf-8")
    assert ls.load("model.json").cautions_.kind.tolist() == ["outliers"]
    assert run_cli("fit log.csv -y y --json").json["cautions"][0]["signal"] == "y"
    assert "outliers" in run_cli("batch log.csv -y y").stdout


def test_demo_identifies_system_and_leaves_no_files(run_cli):
    result = run_cli("demo")
    assert (result.exit_status, result.stderr_lines) == (0, [])
    assert "4 terms" in result.stdout
    assert "* level[t-1]*valve[t-1]" in result.stdout
    assert not list(Path().iterdir())


def test_report_contains_test_records_and_command(run_cli, write_log):
    write_log()
    write_log("new.csv", seed=1)
    command = f"fit log.csv -y y --test new.csv --report page.html {FAST_OPTIONS}"
    assert run_cli(command).exit_status == 0
    page = Path("page.html").read_text(encoding="utf-8")
    assert f"lagsieve {command}" in page
    assert page.count("new.csv") > 2


def test_text_cell_in_unused_column_is_only_noted(run_cli, run_cli_expecting_error, write_log):
    write_log("clean.csv")
    write_log(spare=["odd" if row == 7 else row % 5 for row in range(300)])
    result = run_cli(f"fit log.csv -y y -u u --json {FAST_OPTIONS}")
    assert get_coefficients(result) == get_coefficients(
        run_cli(f"fit clean.csv -y y --json {FAST_OPTIONS}")
    )
    assert "line 9 is 'odd'" in result.json["files"][0]["notes"][0]
    for inputs in ("", "-u *"):
        assert "'spare' at line 9" in run_cli_expecting_error(f"fit log.csv -y y {inputs}")


def test_text_only_input_warns_before_time_series_fit(run_cli, write_log):
    write_log(u="open")
    assert "found only text in 'u'" in run_cli(f"fit log.csv -y y {FAST_OPTIONS}").stderr_lines[0]
    assert run_cli(f"fit log.csv -y y --no-input {FAST_OPTIONS}").stderr_lines == []


@pytest.mark.parametrize(
    "exception", [MemoryError(), OSError(12, "no"), ImportError("advice\nfailed to map segment")]
)
def test_out_of_memory_prints_one_error_line(
    run_cli_expecting_error, write_log, monkeypatch, exception
):
    def raise_exception(*_):
        raise exception

    write_log()
    monkeypatch.setattr(ls.NARX, "fit", raise_exception)
    assert "memory" in run_cli_expecting_error("fit log.csv -y y")
