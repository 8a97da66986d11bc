"""Column lookup by name, number or glob pattern."""

import re
from collections.abc import Iterable, Mapping, Sequence
from fnmatch import fnmatchcase

import pandas as pd

from lagsieve.data.quoting import quote_cell
from lagsieve.errors import InputError


def match_columns(frame: pd.DataFrame, patterns: str | int | Iterable[str | int]) -> list[str]:
    """Find signals by name, number or glob pattern, as the command line does.

    Parameters
    ----------
    frame : DataFrame
        The table to search, usually from `read`.
    patterns : str, int or a list of them
        A name, ignoring case and whitespace, with or without its unit in brackets; a one-based
        column number in the file, counting the time column; or a glob such as `u*`. If the header
        has two rows of names, both match.

    Returns
    -------
    list of str
        The matching column names, in the order of `patterns`, without duplicates.

    Examples
    --------
    >>> frame = pd.DataFrame(columns=["u1", "u2", "Level (m)"])
    >>> match_columns(frame, ["level", 2, "u*"])
    ['Level (m)', 'u2', 'u1']
    """
    signals = list(map(str, frame.columns))
    file_columns = frame.attrs.get("file_columns", signals)
    selected_names: list[str] = []
    for pattern in [patterns] if isinstance(patterns, str | int) else patterns:
        matches = find_columns(file_columns, pattern, frame.attrs.get("aliases"))
        if not (signal_matches := [name for name in matches if name in signals]):
            reason = frame.attrs.get("set_aside", {}).get(matches[0], "it is not in the table")
            raise InputError(f"column {quote_cell(matches[0])} is not a signal: ", reason)
        selected_names += signal_matches
    return list(dict.fromkeys(selected_names))


def find_columns(
    names: Sequence[str], pattern: str | int, aliases: Mapping[str, str] | None = None
) -> list[str]:
    """Return the `names` that match `pattern` as a name or alias, else a number, else a glob.

    Raise `InputError` if there is no match, or if a name is ambiguous.
    """
    if pattern in names:
        return [str(pattern)]
    key = _build_lookup_key(str(pattern))
    name_matches = match_name(names, pattern) if isinstance(pattern, str) else []
    if aliases and isinstance(pattern, str) and not name_matches:
        name_matches = [aliases[alias] for alias in match_name(list(aliases), pattern)]
    if len(name_matches) > 1:
        raise InputError(
            f"{quote_cell(pattern)} is ambiguous: {' or '.join(map(quote_cell, name_matches))}"
        )
    number_matches = [name for i, name in enumerate(names, 1) if str(i) == key]
    # Brackets are more often a unit than a character class.
    glob = key.replace("[", "[[]")
    for matches in (
        name_matches,
        number_matches,
        [name for name in names if fnmatchcase(_build_lookup_key(name), glob)],
        [name for name in names if fnmatchcase(_build_lookup_key(name), key)],
    ):
        if matches:
            return matches
    listing = ", ".join(f"{i} {quote_cell(name)}" for i, name in enumerate(names[:100], 1))
    suffix = f" and {len(names) - 100} more" if len(names) > 100 else ""
    raise InputError(f"there is no column {quote_cell(pattern)}; the columns are {listing}{suffix}")


def match_name(names: Sequence[str], query: str) -> list[str]:
    """Return the `names` that equal `query` under the strictest comparison that has a match."""
    key = _build_lookup_key(query)
    return (
        [name for name in names if name == query]
        or [name for name in names if _build_lookup_key(name) == key]
        # The parser strips a leading # or % as a comment prefix.
        or [name for name in names if _build_lookup_key(name) == key.lstrip("#%")]
        or [name for name in names if strip_unit(name) == key]
    )


def strip_unit(name: str) -> str:
    """Return the lookup key of `name` without a trailing unit in brackets."""
    return re.sub(r"(?<=.)[(\[][^(\[]*[)\]]$", "", _build_lookup_key(name))


def _build_lookup_key(name: str) -> str:
    return "".join(name.split()).casefold()
