"""Classification of errors as input or internal errors, and the option names in their messages."""

import copy
import pickle
from pathlib import Path

import pytest

import lagsieve as ls
from lagsieve.cli import batch, fit

AMBIGUOUS_DATES_CSV = "date,u,y\n01/02/2024,1,2\n01/03/2024,3,1\n01/04/2024,2,5\n"


@pytest.mark.parametrize("copy_error", [copy.deepcopy, lambda e: pickle.loads(pickle.dumps(e))])
def test_ambiguous_file_error_keeps_options_when_copied(copy_error):
    Path("log.csv").write_text(AMBIGUOUS_DATES_CSV)
    with pytest.raises(
        ls.AmbiguousFileError, match="day_first=True or day_first=False"
    ) as exception_info:
        ls.read("log.csv")
    error = copy_error(exception_info.value)
    assert (type(error), str(error)) == (ls.AmbiguousFileError, str(exception_info.value))
    assert error.options == error.message.options == [("day_first", True), ("day_first", False)]
    months = [ls.read("log.csv", **{name: value}).index[0].month for name, value in error.options]
    assert months == [2, 1]


def test_errors_and_notes_name_options_as_flags(run_cli, run_cli_expecting_error, write_log):
    Path("dates.csv").write_text(AMBIGUOUS_DATES_CSV)
    assert run_cli_expecting_error("fit dates.csv -y y").endswith(
        "give --day-first or --month-first"
    )
    assert "give --day-first or" in run_cli("batch dates.csv -y y").stdout
    write_log(spare=["odd", *range(299)])
    stdout = run_cli("select log.csv -y y -u u --y-lags 1 --u-lags 1").stdout
    assert "give --missing)" in stdout
    write_log()
    assert "--structure 'wiener' selects" in (
        message := run_cli_expecting_error("fit log.csv -y y --structure wiener --no-refine")
    )
    assert message.endswith("with --no-refine")


def test_column_named_like_option_is_not_converted_to_flag(run_cli_expecting_error, write_log):
    write_log(names=("mean n_jobs", "log sample_time"))
    assert "1 'mean n_jobs', 2 'log sample_time'" in run_cli_expecting_error("fit log.csv -y level")


@pytest.mark.parametrize(("module", "function"), [(fit, "pick_model"), (batch, "pick_model")])
def test_unexpected_value_error_is_internal_error(
    run_cli, write_log, monkeypatch, module, function
):
    monkeypatch.setattr(module, function, lambda *_: int("x"))
    write_log()
    command = module.__name__.rpartition(".")[2]
    command_line = f"{command} log.csv -y y --y-lags 1 --u-lags 1 --degree 1 --search forward"
    result = run_cli(command_line)
    (message,) = [
        line for line in result.stdout.splitlines() + result.stderr_lines if "ValueError" in line
    ]
    assert result.exit_status == 3
    assert "internal error in lagsieve" in message
    assert (
        "Traceback (most recent call last):" in run_cli(f"--traceback {command_line}").stderr_lines
    )


def test_common_usage_errors_suggest_fix(run_cli_expecting_error, write_log):
    frame = write_log(v=lambda frame: frame.u**2)
    assert run_cli_expecting_error("fit log.csv").endswith("with -y, from 'u', 'y', 'v'")
    assert run_cli_expecting_error("fit log.csv -y y -u u,v").endswith("repeat the option")
    assert "repeat the option" not in run_cli_expecting_error("fit log.csv -y y -u w")
    frame.y.to_csv("y.csv", index=False)
    frame.u.to_csv("u.csv", index=False)
    assert run_cli_expecting_error("fit y.csv u.csv -y y").endswith("specify --join")
    frame[:3].to_csv("short.csv", index=False)
    assert "too few" in run_cli_expecting_error("select short.csv -y y --y-lags 2 --u-lags 2")


def test_fit_messages_name_parameters_as_flags(run_cli, run_cli_expecting_error, write_log):
    write_log(y=lambda frame: frame.y + 1000)
    command = "fit log.csv -y y --y-lags 2 --u-lags 2 --degree 2 --search forward"
    assert any(line.endswith("with --center") for line in run_cli(command).stderr_lines)
    assert "--jobs must be" in run_cli_expecting_error(f"{command} --jobs 0")
    assert "--gain and --u-lags" in run_cli_expecting_error(
        "fit log.csv -y y --u-lags 0 --gain u=1"
    )
    assert "interactions must be" in run_cli_expecting_error(
        command.replace("--degree 2", "--basis hinge(3,x)")
    )
