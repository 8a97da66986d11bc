"""The Typer application: command dispatch, and conversion of exceptions to exit statuses."""

import inspect
from collections.abc import Callable, Sequence
from typing import Annotated, Any
lazy from importlib.metadata import version

import typer

from lagsieve.cli import console, options, workflow_options
from lagsieve.cli.file_options import FileOptionCommand
from lagsieve.cli.imports import import_command

# Typer does not export its usage error class, only this subclass of it.
_UsageError: Any = typer.BadParameter.__base__

app = typer.Typer(
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)


def run_command_line(arguments: Sequence[str]) -> int:
    """Execute the command in `arguments`, and return its exit status. Errors print one line."""
    console.command_arguments[:] = arguments
    try:
        return app(list(arguments) or ["--help"], prog_name="lagsieve", standalone_mode=False)
    except _UsageError as error:
        console.print_error(error.format_message())
        return console.EXIT_INVALID_INPUT
    except Exception as error:
        console.print_error(console.describe_error(error))
        return console.get_exit_status(error)


def _print_version(is_requested: bool) -> None:
    if is_requested:
        print(f"lagsieve {version('lagsieve')}")
        raise typer.Exit


@app.callback()
def _declare_global_options(
    version: Annotated[
        bool,
        typer.Option("--version", help="Show the version.", callback=_print_version, is_eager=True),
    ] = False,
    traceback: Annotated[
        bool, typer.Option("--traceback", help="Print the traceback of an error.")
    ] = False,
) -> None:
    """Nonlinear system identification: the variables, lags and terms that matter, with no tuning.

    Start with `lagsieve demo`, then `lagsieve fit log.csv -y OUTPUT`.
    """


def _build_command(options_class: type) -> Callable[..., int]:
    """Build the Typer callback of a command, with the fields of `options_class` as parameters."""

    def execute_command(**values: Any) -> int:
        writes_files = bool(values.get("save") or values.get("report"))
        with console.capture_warnings(), console.defer_stdout(writes_files):
            return import_command(name).run_command(options_class(**values))

    signature = inspect.signature(options_class)
    name = options_class.__name__.removesuffix("Options").lower()
    execute_command.__name__, execute_command.__doc__ = name, options_class.__doc__
    execute_command.__annotations__ = {
        key: parameter.annotation for key, parameter in signature.parameters.items()
    }
    execute_command.__signature__ = signature  # type: ignore[attr-defined]
    return execute_command


for _options_class in (*options.COMMANDS, *workflow_options.COMMANDS):
    app.command(cls=FileOptionCommand)(_build_command(_options_class))
