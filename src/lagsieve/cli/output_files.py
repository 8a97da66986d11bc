"""Validation of output paths before a command runs, and cleanup of interrupted writes."""

import signal
import threading
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from lagsieve import InputError
from lagsieve.data import destinations
from lagsieve.data.file_kinds import FileKind


def check_destinations(
    paths: Mapping[str, Path | None], sources: Iterable[Path], save_kind: FileKind = FileKind.MODEL
) -> None:
    """Check that `paths`, keyed by option, can be written and overwrite none of `sources`.

    Entries of None are skipped. All options except --report write a file of `save_kind`.
    """
    output_destinations = [
        destinations.Destination(
            option, path, FileKind.REPORT if option == "--report" else save_kind
        )
        for option, path in paths.items()
        if path is not None
    ]
    destinations.check_destinations(output_destinations, sources)


def check_csv_destination(path: Path | None, sources: Iterable[Path]) -> None:
    """Check the --save path of a CSV result, and reject the extensions of other formats."""
    check_destinations({"--save": path}, sources, FileKind.TABLE)
    if path and path.suffix.lower() in (".xlsx", ".xls", ".mat", ".npy", ".parquet"):
        raise InputError(f"--save writes CSV, so it cannot write a {path.suffix} file")


@contextmanager
def guard_file_write() -> Iterator[None]:
    """Make SIGINT raise `KeyboardInterrupt`, so that a write can remove its temporary file."""
    has_default_handler = signal.getsignal(signal.SIGINT) is signal.SIG_DFL
    if not (has_default_handler and threading.current_thread() is threading.main_thread()):
        yield
        return
    signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
