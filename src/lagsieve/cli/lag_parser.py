"""Parsing of lag options: `3`, `1,2,12`, `0-3` or `[5]`, optionally prefixed with `NAME=`."""

import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from lagsieve import InputError
from lagsieve.data.io.columns import find_columns
from lagsieve.data.lags import MAX_LAG
from lagsieve.data.quoting import format_names

_RANGE_PATTERN = re.compile(r"\s*(\d{1,9})\s*(?:(?:-|\.\.)\s*(\d{1,9})\s*)?")


def parse_lags(texts: list[str] | None, option: str, signals: Sequence[str], default: Any) -> Any:
    """Parse the values of `option` into a count, a list of lags, or a dict of those by signal.

    A value without `NAME=` applies to all `signals` that no other value names.
    """
    if not texts or texts == [default]:
        return default
    common_lags: int | list[int] = 0
    lags_by_signal: dict[str, int | list[int]] = {}
    for pattern, _, lag_text in (text.rpartition("=") for text in texts):
        if pattern:
            lags_by_signal |= dict.fromkeys(
                _match_signals(pattern, signals, option), _parse_lag_list(lag_text, option)
            )
        else:
            common_lags = _parse_lag_list(lag_text, option)
    return dict.fromkeys(signals, common_lags) | lags_by_signal if lags_by_signal else common_lags


def check_lag_syntax(texts: list[str] | None, option: str) -> None:
    """Validate the lags in `texts` without resolving signal names."""
    parse_lags([text.rpartition("=")[2] for text in texts or ()], option, (), "auto")


def _match_signals(pattern: str, signals: Sequence[str], option: str) -> list[str]:
    """Return the signals that match the name or glob `pattern`.

    Numbers are rejected, because they could index either the file's columns or `signals`.
    """
    if pattern in signals or not pattern.strip().isdecimal():
        with suppress(InputError):
            return find_columns(signals, pattern)
    raise InputError(f"{option} names {pattern!r}, but its signals are: {format_names(signals)}")


def _parse_lag_list(text: str, option: str) -> int | list[int]:
    """Parse `text` into a lag count if it is a single integer, or else into a list of lags."""
    lags: list[int] = []
    for item in text.strip().strip("[]").removesuffix(",").split(","):
        range_match = _RANGE_PATTERN.fullmatch(item)
        if not range_match or int(range_match[1]) > int(range_match[2] or range_match[1]):
            raise InputError(f"{option} takes lags like 3, 1,2,12, 0-3 or NAME=3, not {text!r}")
        first_lag, last_lag = int(range_match[1]), int(range_match[2] or range_match[1])
        if last_lag > MAX_LAG:
            raise InputError(f"{option} contains lag {last_lag}, but the maximum is {MAX_LAG:,}")
        lags += range(first_lag, last_lag + 1)
    return lags[0] if text.strip().isdecimal() else lags
