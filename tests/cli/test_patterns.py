"""Glob patterns that the shell has not expanded."""

import pytest

FAST_OPTIONS = "-y y --y-lags 2 --u-lags 2 --degree 1 --search forward --json"


def test_file_patterns_expand_sorted_and_column_patterns_do_not(run_cli, write_log):
    for seed, name in enumerate(("logs/b.csv", "logs/a.csv", "logs/c.txt")):
        write_log(name, seed)
    document = run_cli(f"batch logs/*.csv -u * {FAST_OPTIONS}").json["files"]
    assert [(entry["file"][5:], entry["error"]) for entry in document] == [
        ("a.csv", None),
        ("b.csv", None),
    ]
    document = run_cli(f"fit logs/?.txt --test logs/[ab].csv {FAST_OPTIONS}").json
    assert (len(document["files"]), len(document["tests"])) == (1, 2)


@pytest.mark.parametrize("pattern", ["run[1].csv", "run[1].c*"])
def test_brackets_in_existing_name_match_literally(run_cli, write_log, pattern):
    write_log("run[1].csv")
    write_log("run1.csv")
    assert [
        entry["file"] for entry in run_cli(f"batch {pattern} {FAST_OPTIONS}").json["files"]
    ] == ["run[1].csv"]


def test_wrong_match_count_is_rejected(run_cli, run_cli_expecting_error, model):
    assert "no file matches *.dat" in run_cli_expecting_error("batch *.dat -y y")
    assert run_cli("show *.json").stdout == run_cli("show m.json").stdout
    model.save("n.json")
    assert "matches 2 files" in run_cli_expecting_error("show *.json")
