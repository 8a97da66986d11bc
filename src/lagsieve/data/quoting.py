"""Quoting of user-supplied names and cells for messages."""

from collections.abc import Iterable


def quote_cell(cell: object) -> str:
    """Return `cell` quoted, truncated to 60 characters, with control characters escaped."""
    text = f"{cell:.15g}" if isinstance(cell, float) else str(cell)
    return repr(text if len(text) <= 60 else text[:57] + "...")


def format_names(names: Iterable[object], max_count: int = 30) -> str:
    """Return the first `max_count` of `names`, quoted and comma-separated, and count the rest."""
    names = list(names)
    suffix = f" and {len(names) - max_count:,} more" if len(names) > max_count else ""
    return (", ".join(map(repr, names[:max_count])) or "none") + suffix
