"""Results go to standard output; errors, warnings and progress go to standard error."""

import errno
import io
import logging
import os
import sys
import traceback
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, redirect_stdout
from contextvars import ContextVar
from types import EllipsisType
from typing import TextIO

lazy from rich.console import Console
lazy from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

from lagsieve import DivergenceError, InputError
from lagsieve.errors import Message, Option
from lagsieve.formatting import escape_unprintable, join_paragraphs
lazy from lagsieve.runtime.progress import logger

#: The nonzero exit statuses. `EXIT_FAILURE` means that a simulation diverged, or that a file of a
#: batch failed.
EXIT_FAILURE, EXIT_INVALID_INPUT, EXIT_INTERNAL_ERROR = 1, 2, 3

#: The flags whose names differ from those of the library's parameters.
_FLAGS_BY_PARAMETER = {
    "n_jobs": "jobs",
    "sample_weight": "weight-column",
    "gains": "gain",
    "bounds": "bound",
    "periods": "period",
    "n_samples": "samples",
}

#: The arguments of the current command and the warnings printed so far, for the JSON and HTML
#: results.
command_arguments: list[str] = []
printed_warnings: list[str] = []
_warning_prefix = ContextVar("warning_prefix", default="")


def print_blocks(*blocks: Iterable[str]) -> None:
    """Print each block of lines to standard output as a paragraph."""
    print(join_paragraphs(*blocks), flush=True)


def print_notice(message: str) -> None:
    """Print `message` to standard error, with control characters escaped."""
    _write_unless_closed(sys.stderr, escape_unprintable(message) + "\n")


def _write_unless_closed(stream: TextIO, text: str) -> None:
    """Write `text`. If the reader has closed the pipe, discard it and all later output."""
    try:
        print(text, end="", file=stream, flush=True)
    except BrokenPipeError:
        with open(os.devnull, "wb") as null_device:  # noqa: PTH123
            os.dup2(null_device.fileno(), stream.fileno())


@contextmanager
def defer_stdout(enabled: bool) -> Iterator[None]:
    """Buffer redirected standard output until exit, so that its reader cannot prevent a write."""
    if not enabled or sys.stdout is None or sys.stdout.isatty():
        yield
        return
    buffer = io.StringIO()
    try:
        with redirect_stdout(buffer):
            yield
    finally:
        _write_unless_closed(sys.stdout, buffer.getvalue())


def print_error(message: str) -> None:
    print_notice(f"error: {message}")


def print_warning(message: Warning | str, *_: object, **__: object) -> None:
    """Print `message` unless it was already printed. The signature fits `warnings.showwarning`."""
    if isinstance(message, Warning):
        message = message.args[0] if len(message.args) == 1 else str(message)
    if (text := _warning_prefix.get() + format_with_flags(message)) not in printed_warnings:
        printed_warnings.append(text)
        print_notice(f"warning: {text}")


@contextmanager
def prefix_warnings(file: object) -> Iterator[None]:
    """Prefix each warning printed within the context with the name of `file`."""
    token = _warning_prefix.set(f"{file}: ")
    try:
        yield
    finally:
        _warning_prefix.reset(token)


def format_with_flags(message: str) -> str:
    """Return `message` with the library's parameter names replaced by command-line flags."""
    return message.format_options(_format_flag) if isinstance(message, Message) else str(message)


def _format_flag(option: Option) -> str:
    """Return the command-line equivalent of the keyword argument `option`."""
    flag = _FLAGS_BY_PARAMETER.get(option.name, option.name.replace("_", "-"))
    match option:
        case "day_first", False:
            return "--month-first"
        case "refine", "terms":
            return "--refine-terms"
        case _, False:
            return f"--no-{flag}"
        case _, True | "" | EllipsisType():
            return f"--{flag}"
        case _, None:
            return f"--{flag} none"
        case _, list(values):
            return f"--{flag} {','.join(values)}"
    return f"--{flag} {option.value!r}"


def get_exit_status(exception: Exception) -> int:
    if isinstance(exception, InputError | OSError | MemoryError | ImportError):
        return EXIT_INVALID_INPUT
    return EXIT_FAILURE if isinstance(exception, DivergenceError) else EXIT_INTERNAL_ERROR


def describe_error(exception: Exception) -> str:
    """Return a one-line description of `exception`. With --traceback, also print its traceback."""
    if command_arguments[:1] == ["--traceback"]:
        traceback.print_exception(exception)
    if isinstance(exception, InputError):
        return format_with_flags(exception.message)
    if isinstance(exception, MemoryError) or getattr(exception, "errno", None) == errno.ENOMEM:
        return "out of memory: use fewer rows, fewer lags or a smaller basis"
    if isinstance(exception, OSError) and exception.filename is not None:
        return f"{exception.filename}: {exception.strerror}"
    if isinstance(exception, ImportError):
        reason = str(exception).strip().rpartition("\n")[2]
        return f"a library is missing, or there is too little memory to load it: {reason}"
    if get_exit_status(exception) != EXIT_INTERNAL_ERROR:
        return str(exception)
    return (
        f"internal error in lagsieve: {exception!r:.300}. Please report it with the "
        "output of lagsieve --traceback COMMAND ..."
    )


@contextmanager
def capture_warnings() -> Iterator[None]:
    """Route the Python warnings issued within the context to `print_warning`."""
    printed_warnings.clear()
    with warnings.catch_warnings():
        warnings.simplefilter("always", UserWarning)
        warnings.showwarning = print_warning
        yield


@contextmanager
def show_spinner(stage: str) -> Iterator[None]:
    """Display `stage`, then the library's progress messages, if standard error is a terminal."""
    if not sys.stderr.isatty():
        yield
        return
    columns = SpinnerColumn(), TextColumn("{task.description}", markup=False), TimeElapsedColumn()
    terminal = Console(stderr=True, markup=False, emoji=False, highlight=False, soft_wrap=True)
    progress = Progress(*columns, console=terminal, transient=True, redirect_stdout=False)
    task = progress.add_task(escape_unprintable(stage))

    class ProgressHandler(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            progress.update(task, description=escape_unprintable(record.getMessage()), refresh=True)

    logger.setLevel(logging.INFO)
    logger.addHandler(handler := ProgressHandler())
    try:
        with progress:
            # SIGINT terminates before the cursor could be restored
            terminal.show_cursor()
            yield
    finally:
        logger.removeHandler(handler)
