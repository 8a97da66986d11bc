"""Protection against overwritten data files, training on test data, and closed pipes."""

import io
import os
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import lagsieve as ls
from lagsieve.cli import run_command_line
from lagsieve.cli.documents import format_csv
from lagsieve.data.file_kinds import FileKind, detect_file_kind

FAST_OPTIONS = "-y y --y-lags 2 --u-lags 2 --degree 1 --search forward --no-linear"
WRITING_COMMANDS = [
    f"fit log.csv {FAST_OPTIONS} --save",
    f"fit log.csv {FAST_OPTIONS} --report",
    "refit m.json log.csv --save",
    "simulate m.json log.csv --save",
    "forecast m.json log.csv --samples 3 --save",
    *(f"export m.json --to {language} --save" for language in ("python", "c", "latex", "fmu")),
]


def test_files_after_test_option_are_test_files(run_cli, run_cli_expecting_error, write_log):
    for seed, name in enumerate("abcd"):
        write_log(f"{name}.csv", seed)
    for arguments, test_count in [
        ("a.csv --test b.csv c.csv d.csv", 3),
        ("--test b.csv c.csv -j 1 a.csv", 2),
        ("--test b.csv a.csv", 1),
    ]:
        document = run_cli(f"fit {arguments} {FAST_OPTIONS} --json").json
        assert [file["file"] for file in document["files"]] == ["a.csv"]
        assert len(document["tests"]) == test_count
    assert "training files before --test" in run_cli_expecting_error(
        f"fit --test b.csv c.csv a.csv {FAST_OPTIONS}"
    )


def test_single_file_option_rejects_several_files(run_cli_expecting_error):
    assert "--future takes one" in run_cli_expecting_error(
        "forecast m.json log.csv --join --future a.csv b.csv"
    )
    assert "--start takes one" in run_cli_expecting_error(
        "export m.json --to c --start a.csv b.csv"
    )


def test_overlapping_test_file_is_rejected_before_any_write(run_cli_expecting_error, write_log):
    frame = write_log()
    np.save("copy.npy", frame.to_numpy(np.float32))
    pd.concat([frame[250:], write_log("new.csv", seed=1)]).round(4).to_csv("part.csv", index=False)
    for arguments in ("--test log.csv", "--test copy.npy", "--test part.csv"):
        message = run_cli_expecting_error(f"fit log.csv -y 2 --save m.json {arguments}")
        assert "overlaps the training data" in message
    assert "the end of log.csv overlaps" in run_cli_expecting_error(
        "fit log.csv part.csv -y y --holdout 0.2"
    )
    assert not Path("m.json").exists()


@pytest.mark.parametrize("command", [*WRITING_COMMANDS, "select log.csv -y y --report"])
def test_log_is_never_overwritten(run_cli_expecting_error, model, command):
    ls.read("log.csv").y.to_csv("other.csv")  # the columns of a result table
    original = Path("other.csv").read_bytes()
    assert "would overwrite other.csv" in run_cli_expecting_error(f"{command} other.csv")
    assert Path("other.csv").read_bytes() == original


@pytest.mark.usefixtures("skip_chart_rendering")
@pytest.mark.parametrize("command", WRITING_COMMANDS)
def test_command_overwrites_only_same_file_kind(run_cli, run_cli_expecting_error, model, command):
    Path("output").touch()
    assert [run_cli(f"{command} output").exit_status for _ in range(2)] == [0, 0]
    other_command = WRITING_COMMANDS[1 if "--save" in command else 0]
    assert "would overwrite output" in run_cli_expecting_error(f"{other_command} output")


def test_batch_does_not_overwrite_other_json(run_cli_expecting_error, write_log):
    write_log()
    Path("log.json").write_text('{"u": [1, 2]}')
    assert "not a lagsieve model file" in run_cli_expecting_error("batch log.csv -y y --save .")


def test_library_checks_destinations_and_overlap(model):
    for write in (model.save, model.report, lambda path: model.export("c", path)):
        with pytest.raises(ls.InputError, match=r"would overwrite log\.csv"):
            write("log.csv")
    frame = ls.read("log.csv")[200:]
    with pytest.raises(ls.InputError, match="'end' overlaps the training data"):
        model.report("page.html", tests={"end": (frame.u, frame.y)})
    assert not Path("page.html").exists()


@pytest.mark.parametrize("last_values", [[0.25], [-1.5e-7], [3e200, np.nan, np.inf]])
def test_table_marker_preserves_values(last_values):
    table = pd.DataFrame({"y": [1.0, *last_values]}).rename_axis("row")
    text = format_csv(table)
    assert detect_file_kind(io.BytesIO(text.encode())) is FileKind.TABLE
    assert detect_file_kind(io.BytesIO(f"{text}9,0.5\n".encode())) is None
    np.testing.assert_array_equal(pd.read_csv(io.StringIO(text)).y, table.y)


@pytest.mark.usefixtures("skip_chart_rendering")
def test_files_are_written_despite_closed_pipe(write_log, monkeypatch):
    write_log()
    write_log("new.csv", seed=1, u=lambda frame: 2 * frame.u)  # causes a warning
    read_descriptor, write_descriptor = os.pipe()
    os.close(read_descriptor)
    with os.fdopen(write_descriptor, "w") as pipe, monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", pipe)
        patch.setattr(sys, "stderr", pipe)
        assert (
            run_command_line(
                f"fit log.csv {FAST_OPTIONS} --test new.csv --save m.json --report r.html".split()
            )
            == 0
        )
    assert Path("m.json").exists()
    assert Path("r.html").exists()
