"""`lagsieve fit --equations`."""

from pathlib import Path

import pytest

from benchmarks.physical_plants import PLANTS, generate_records

EQUATIONS = """
[states]
h = "(flow - k*sqrt(h))/area"
[outputs]
level = "h"
[parameters]
k = 2
area = [1, 0, inf]
"""


@pytest.fixture(autouse=True)
def _write_files(_use_temporary_directory):
    ((u, y),) = generate_records(PLANTS["tank"], [0], 100)
    u.join(y).assign(unused=1.5).to_csv("log.csv")
    Path("tank.toml").write_text(EQUATIONS, "utf-8")


def test_fit_saves_model_that_other_commands_use(run_cli):
    result = run_cli("fit log.csv --equations tank.toml --holdout 0.2 --save m.json --json")
    values = {row["name"]: row["value"] for row in result.json["parameters"]}
    assert values == pytest.approx(PLANTS["tank"].parameters, rel=0.05)
    for command in ("show m.json", "refit m.json log.csv"):
        assert "dh/dt = (flow - k*sqrt(h))/area" in run_cli(command).stdout
    assert run_cli("simulate m.json log.csv").exit_status == 0


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (EQUATIONS.replace("flow", "flw"), "", "tank.toml: states['h']: at position 2"),
        (EQUATIONS.replace("[outputs]", "[output]"), "", "the key 'output'"),
        (EQUATIONS.replace("k = 2", "k ="), "", "line 7"),
        (EQUATIONS, "--degree 2", "omit --degree"),
        (EQUATIONS, "-y unused", "the outputs are ['level']"),
    ],
    ids=range(5),
)
def test_invalid_input_writes_nothing(run_cli_expecting_error, text, options, message):
    Path("tank.toml").write_text(text, "utf-8")
    assert message in run_cli_expecting_error(
        f"fit log.csv --equations tank.toml --save m.json {options}"
    )
    assert not Path("m.json").exists()
