import io
import json
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest

import lagsieve as ls
from lagsieve.cli import run_command_line
from lagsieve.report.charts import Chart
from tests.systems import simulate_bilinear_system


class CliResult(NamedTuple):
    exit_status: int
    stdout: str
    stderr_lines: list[str]

    @property
    def json(self):
        return json.loads(self.stdout, parse_constant=pytest.fail)

    @property
    def table(self):
        return pd.read_csv(io.StringIO(self.stdout))


@pytest.fixture(autouse=True)
def _use_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def run_cli(capsys):
    """Return a function that runs a space-separated command, plus arguments that are not split."""

    def run_command(command, *extra_arguments):
        exit_status = run_command_line([*command.split(), *extra_arguments])
        stdout, stderr = capsys.readouterr()
        return CliResult(
            exit_status,
            stdout,
            [line for line in stderr.splitlines() if not line.startswith("compiling")],
        )

    return run_command


@pytest.fixture
def run_cli_expecting_error(run_cli):
    """Return a function that runs a command, asserts exit status 2, and returns the error line."""

    def run_command(command, *extra_arguments):
        result = run_cli(command, *extra_arguments)
        assert result.exit_status == 2
        (message,) = result.stderr_lines
        assert message.startswith("error: ")
        return message

    return run_command


@pytest.fixture
def write_log():
    """Return a function that writes system S and extra `columns` to CSV, and returns the frame."""

    def write_csv(name="log.csv", seed=0, row_count=300, names=("u", "y"), **columns):
        frame = pd.DataFrame(
            dict(zip(names, simulate_bilinear_system(row_count, seed=seed), strict=True))
        )
        frame = frame.assign(**columns).round(8)
        Path(name).parent.mkdir(exist_ok=True)
        frame.to_csv(name, index=False)
        return frame

    return write_csv


@pytest.fixture
def skip_chart_rendering(monkeypatch):
    """Skip chart rendering, which dominates the time to write a report."""
    monkeypatch.setattr(
        "lagsieve.report.contents.render_chart", lambda text, *_, **__: Chart("", text)
    )


@pytest.fixture
def timestamps():
    return np.arange(300) / 2


@pytest.fixture
def model(write_log, timestamps):
    """Return a model that is fitted to log.csv and saved as m.json."""
    write_log(time=timestamps)
    frame = ls.read("log.csv")
    estimator = ls.NARX(2, 2, ls.Polynomial(2), ls.Forward(), n_jobs=1).fit(frame.u, frame.y)
    estimator.save("m.json")
    return estimator
