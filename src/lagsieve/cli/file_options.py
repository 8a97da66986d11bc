"""Options whose value the shell may have expanded to several files, as in `--test tests/*.csv`."""

from typing import Any

from typer.core import TyperCommand

from lagsieve import InputError

#: An output option needs no entry: it cannot replace a file of another kind.
_INPUT_FILE_OPTIONS = ("--test", "--future", "--start")


class FileOptionCommand(TyperCommand):
    """A command in which the files that follow an input file option belong to that option."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        return super().parse_args(ctx, _bind_trailing_files(args, self.get_params(ctx)))


def _bind_trailing_files(arguments: list[str], parameters: list[Any]) -> list[str]:
    """Repeat an input file option before each further file that directly follows its value.

    One such file stays positional if the command needs it, as in `fit --test new.csv log.csv`.
    """
    options = {
        name: parameter
        for parameter in parameters
        if parameter.param_type_name == "option" and not parameter.is_flag
        for name in parameter.opts
    }
    trailing_options, positional_count = _find_trailing_files(arguments, set(options))
    required_count = sum(parameter.param_type_name == "argument" for parameter in parameters)
    missing_count = required_count - positional_count
    if len(trailing_options) <= missing_count:
        return arguments
    for index, option in trailing_options.items():
        if not options[option].multiple:
            raise InputError(f"{option} takes one file, but {arguments[index]} follows its value")
        if missing_count > 0:
            raise InputError(
                f"the files after {option} may be its values or the training files: put the "
                f"training files before {option}"
            )
    return [
        token
        for index, argument in enumerate(arguments)
        for token in (
            [trailing_options[index], argument] if index in trailing_options else [argument]
        )
    ]


def _find_trailing_files(
    arguments: list[str], value_options: set[str]
) -> tuple[dict[int, str], int]:
    """Return the option of each trailing file by index, and the count of other positionals."""
    trailing_options: dict[int, str] = {}
    positional_count, option = 0, None
    indexed_arguments = enumerate(arguments)
    for index, argument in indexed_arguments:
        if argument == "--":
            return trailing_options, positional_count + len(arguments) - index - 1
        if argument.startswith("-") and argument != "-":
            option = None
            if argument in value_options:
                next(indexed_arguments, None)
                option = argument if argument in _INPUT_FILE_OPTIONS else None
        elif option:
            trailing_options[index] = option
        else:
            positional_count += 1
    return trailing_options, positional_count
