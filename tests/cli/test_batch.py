from pathlib import Path

import pytest

FAST_OPTIONS = "-y y --y-lags 2 --u-lags 2 --degree 2 --search forward"


@pytest.mark.parametrize("chunk_size", [1, 10**9])
def test_batch_fits_valid_files_and_reports_invalid_files(
    run_cli, write_log, monkeypatch, chunk_size
):
    monkeypatch.setattr("lagsieve.cli.batch._MAX_CHUNK_VALUE_COUNT", chunk_size)
    write_log("a.csv")
    write_log("b.csv", seed=1)
    write_log("short.csv", row_count=3)
    Path("word.csv").write_text("u,y\n1,2\n2,oops\n3,4\n5,6\n")
    command = f"batch a.csv word.csv short.csv missing.csv b.csv --save models -j 2 {FAST_OPTIONS}"
    result = run_cli(command)
    assert result.exit_status == 1
    _, *rows, _, totals = result.stdout.splitlines()
    assert ["error:" in row for row in rows] == [False, True, True, True, False]
    assert "'oops'" in rows[1]
    assert totals.startswith("Fitted 2 of 5 files")

    assert sorted(path.name for path in Path("models").iterdir()) == ["a.json", "b.json"]
    single_fit = run_cli(f"fit b.csv --save b.json --json {FAST_OPTIONS}").json
    assert Path("models/b.json").read_text() == Path("b.json").read_text()
    last_entry = run_cli(command, "--json").json["files"][-1]
    assert (
        last_entry["training"]["outputs"]["y"]["rmse"]
        == single_fit["training"]["outputs"]["y"]["rmse"]
    )


def test_files_with_same_name_get_distinct_model_files(run_cli, write_log):
    write_log("north/log.csv")
    write_log("south/log.csv", seed=1)
    assert run_cli(f"batch north/log.csv south/log.csv --save . {FAST_OPTIONS}").exit_status == 0
    assert sorted(map(str, Path().glob("*.json"))) == ["north_log.csv.json", "south_log.csv.json"]


def test_invalid_option_is_reported_once(run_cli_expecting_error, write_log):
    write_log("a.json")
    assert "unknown name 'best'" in run_cli_expecting_error("batch a.json -y y --search best")
    assert "--y-lags takes" in run_cli_expecting_error("batch a.json -y y --y-lags many")
    assert "must be a directory" in run_cli_expecting_error("batch a.json -y y --save a.json")
    assert "an input file" in run_cli_expecting_error("batch a.json -y y --save .")


def test_warning_includes_file_name(run_cli, write_log):
    for name in ("a.csv", "b.csv"):
        write_log(name, u=lambda frame: frame.u + 1000)
    write_log("c.csv")
    warning_lines = run_cli(f"batch a.csv b.csv c.csv -j 2 {FAST_OPTIONS}").stderr_lines
    assert sorted(line.split(": ")[1] for line in warning_lines) == ["a.csv", "b.csv"]
