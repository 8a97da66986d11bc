"""Tests that need a subprocess: imports, signal handling and terminal output."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import numba
import pytest

from lagsieve.cli import execution_context
from tests.models import build_equation, build_fixed_estimator, f

requires_posix = pytest.mark.skipif(
    os.name != "posix", reason="needs signals and a pseudo-terminal"
)


def start_python(code, *arguments, **options):
    command = [sys.executable, "-c", f"from lagsieve.cli import main\n{code}", *arguments]
    # If pytest runs in the background, the child would inherit an ignored SIGINT.
    restore_sigint = (
        (lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)) if os.name == "posix" else None
    )
    return subprocess.Popen(
        command, text=True, stdout=subprocess.PIPE, preexec_fn=restore_sigint, **options
    )


def test_help_loads_no_numerical_library():
    code = "import atexit, sys; atexit.register(lambda: print('numpy' in sys.modules)); main()"
    stdout, _ = start_python(code, "fit", "--help").communicate()
    assert "--test FILE" in stdout
    assert stdout.endswith("False\n")


def test_version_option_and_help_without_arguments(run_cli):
    assert run_cli("--version").stdout.startswith("lagsieve 0.")
    assert "simulate" in run_cli("").stdout


def test_compile_notice_is_printed_once(capsys, monkeypatch):
    monkeypatch.setattr(execution_context._compile_listener, "is_notice_printed", False)
    with execution_context.enter_execution_context("testing"):
        assert numba.njit(lambda: 1)() + numba.njit(lambda: 2)() == 3
    _, stderr = capsys.readouterr()
    assert stderr.count("compiling") == 1


@requires_posix
def test_terminal_shows_progress_and_sigint_terminates_process(write_log):
    write_log(row_count=50_000, y=lambda frame: frame.y.abs() ** 0.5)
    reader_descriptor, terminal_descriptor = os.openpty()
    arguments = ["fit", "log.csv", "-y", "y", "-j", "2", "--save", "m.json"]
    process = start_python(
        "main()", *arguments, stderr=terminal_descriptor, env=os.environ | {"TERM": "xterm"}
    )
    os.close(terminal_descriptor)
    terminal_output = b""
    while b"searching for" not in terminal_output:
        terminal_output += os.read(reader_descriptor, 4096)
    process.send_signal(signal.SIGINT)
    stdout, _ = process.communicate()
    os.close(reader_descriptor)
    assert process.returncode == -signal.SIGINT
    assert "searching" not in stdout
    assert terminal_output.rfind(b"\x1b[?25h") > terminal_output.rfind(
        b"\x1b[?25l"
    )  # the cursor is visible
    assert [path.name for path in Path().iterdir()] == ["log.csv"]


@requires_posix
def test_sigint_during_write_preserves_existing_file(write_log):
    write_log()
    Path("m.json").write_text(original_text := '{"format": "lagsieve-model"}')
    code = "import os, signal; os.fsync = lambda _: signal.raise_signal(signal.SIGINT); main()"
    command = "fit log.csv -y y --y-lags 2 --u-lags 2 --degree 1 --search forward --save m.json"
    process = start_python(code, *command.split(), stderr=subprocess.PIPE)
    assert "Traceback" not in process.communicate()[1]
    assert process.returncode == 130
    assert sorted(path.name for path in Path().iterdir()) == ["log.csv", "m.json"]
    assert Path("m.json").read_text() == original_text


@pytest.mark.parametrize("method", ["--y-lags 2 --u-lags 2 --degree 1 --search forward", ""])
def test_fit_defers_unused_imports_until_first_use(method, write_log):
    write_log()
    code = (
        "import sys; from lagsieve.cli import run_command_line; run_command_line(sys.argv[1:])\n"
        "print(any(name.startswith(('scipy.stats', 'matplotlib')) for name in sys.modules))\n"
        "import scipy; print(scipy.stats.norm.cdf(0))"
    )
    command = f"fit log.csv -y y {method}"
    assert start_python(code, *command.split()).communicate()[0].endswith("False\n0.5\n")


@pytest.mark.parametrize("encoding", ["cp1252", "ascii"])
def test_files_and_redirected_output_are_utf8_in_any_locale(encoding):
    name = "θ (°C)"
    build_fixed_estimator(
        "u", [name], build_equation(name, (0.5, f(name, 1)), (1, f("u", 1)))
    ).save("m.json")
    locale = {"LC_ALL": "C", "PYTHONCOERCECLOCALE": "0", "PYTHONUTF8": "0"}
    code = (
        "import sys; from lagsieve.cli import run_command_line\n"
        "run_command_line([*sys.argv[1:], '--save=m.py']); main()"
    )
    environment = os.environ | locale | {"PYTHONIOENCODING": encoding}
    process = start_python(
        code, "export", "m.json", "--to", "python", env=environment, encoding="utf-8"
    )
    assert name in (stdout := process.communicate()[0])
    assert Path("m.py").read_text("utf-8") == stdout
