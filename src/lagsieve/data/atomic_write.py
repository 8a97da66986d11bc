"""Atomic file writes: a failure or an interruption leaves the previous file intact."""

import io
import os
import shutil
import uuid
from pathlib import Path

from lagsieve.data.destinations import check_replaceable
from lagsieve.data.file_kinds import detect_file_kind


def write_text(path: str | os.PathLike[str], text: str) -> None:
    write_bytes(path, text.encode())


def write_bytes(path: str | os.PathLike[str], content: bytes) -> None:
    """Write `content` to `path`. Raise `InputError` if that is a file of another kind."""
    check_replaceable(Path(path), detect_file_kind(io.BytesIO(content)))
    target = Path(path).resolve()  # write through a link instead of replacing it
    if target.exists() and not (target.is_file() or target.is_dir()):  # a pipe or a device
        target.write_bytes(content)
        return
    temporary_path = target.with_name(f".{target.name}.{uuid.uuid4().hex[:8]}.tmp")
    try:
        with temporary_path.open("xb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        if target.is_file():
            shutil.copymode(target, temporary_path)
        temporary_path.replace(target)
    except OSError as error:
        raise OSError(error.errno, error.strerror, os.fspath(path)) from error
    finally:
        temporary_path.unlink(missing_ok=True)
