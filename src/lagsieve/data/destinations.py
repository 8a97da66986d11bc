"""Validation of output paths, for the library and the command line."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from lagsieve.data.file_kinds import FileKind, detect_file_kind
from lagsieve.errors import InputError


class Destination(NamedTuple):
    """A file to write. `argument` names the option or parameter that gave its `path`."""

    argument: str
    path: Path
    kind: FileKind


def check_destinations(destinations: Iterable[Destination], sources: Iterable[Path] = ()) -> None:
    """Raise `InputError` unless every destination can be written without loss of data.

    A destination must be writable, must not be one of `sources` or another destination, and may
    replace only a file of its own kind.
    """
    roles = {_get_file_identity(source): "an input file" for source in sources}
    for argument, path, kind in destinations:
        if (identity := _get_file_identity(path)) in roles:
            raise InputError(f"{argument} would overwrite {path}, which is {roles[identity]}")
        roles[identity] = f"also the file of {argument}"
        if reason := _find_write_error(path):
            raise InputError(f"{argument} cannot write {path}: {reason}")
        check_replaceable(path, kind, argument)


def check_replaceable(path: Path, kind: FileKind | None, argument: str = "path") -> None:
    """Raise `InputError` if `path` is a regular file that is neither empty nor of this `kind`."""
    if not (path.is_file() and path.stat().st_size):
        return
    with path.open("rb") as file:
        existing_kind = detect_file_kind(file)
    if existing_kind is None or existing_kind is not kind:
        raise InputError(
            f"{argument} would overwrite {path}, which is not a lagsieve "
            f"{kind.value if kind else 'output'}: give another name, or delete that file first"
        )


def _get_file_identity(path: Path) -> object:
    """Return a value that is equal for all names of one file, links included."""
    if not path.exists():
        return os.path.realpath(path)
    status = path.stat()
    return status.st_dev, status.st_ino


def _find_write_error(path: Path) -> str | None:
    directory = Path(os.path.realpath(path)).parent
    if path.is_dir():
        return "it is a directory"
    if path.exists() and not os.access(path, os.W_OK):
        return "it is read-only"
    if path.exists() and not path.is_file():  # a pipe or a device
        return None
    if not directory.is_dir():
        return "there is no such directory"
    return None if os.access(directory, os.W_OK) else "its directory is read-only"
