"""Glob expansion of file arguments such as `logs/*.csv`, which Windows shells do not expand."""

import glob
import os
from pathlib import Path

from lagsieve import InputError


def expand_patterns(patterns: list[Path] | None) -> list[Path]:
    return [path for pattern in patterns or () for path in _expand_pattern(pattern)]


def expand_single_pattern(pattern: Path | None) -> Path | None:
    """Return the file that matches `pattern`. Raise `InputError` if several files match."""
    if pattern is None:
        return None
    first_path, *extra_paths = _expand_pattern(pattern)
    if extra_paths:
        raise InputError(f"{pattern} matches {1 + len(extra_paths):,} files, but one is expected")
    return first_path


def _expand_pattern(pattern: Path) -> list[Path]:
    """Return the sorted paths that match `pattern`.

    An existing path is not expanded. Brackets are matched literally first, and then as a character
    class.
    """
    if os.path.lexists(text := str(pattern)):
        return [pattern]
    for glob_pattern in (text.replace("[", "[[]"), text):
        if matches := glob.glob(glob_pattern, recursive=True):  # noqa: PTH207, as it may be absolute
            return list(map(Path, sorted(matches)))
    if "*" in text or "?" in text:
        raise InputError(f"no file matches {pattern}")
    return [pattern]
