"""Time units: parsing from column names and sample times, conversion, and formatting."""

import math
import re
from datetime import timedelta
from numbers import Real

import numpy as np
import pandas as pd

from lagsieve.errors import InputError, Option

#: A number in the unit of the time (seconds for dates), or a duration such as "10 min".
SampleTimeLike = float | str | timedelta | np.timedelta64

SECONDS_PER_UNIT = {
    "day": 86400.0,
    "h": 3600.0,
    "min": 60.0,
    "s": 1.0,
    "ms": 1e-3,
    "us": 1e-6,
    "ns": 1e-9,
}
_PATTERN_BY_UNIT = {
    "day": "d|days?|tagen?|jours?|d[ií]as?|сут|日|天",
    "h": "h|hrs?|hours?|std|stunden|heures?|horas?|ч|час|小时",
    "min": "mins?|minut(e[ns]?|os?)|мин|分|分钟",
    "s": "s|se[ckg]|secs|se[ckg][ou]nd(e[ns]?|o?s|o)?|с|сек|秒",  # noqa: RUF001
    "ms": "ms(ec)?|millis(ec(ond)?s?)?|мс|毫秒",
    "us": "[uµμ]s(ec)?|micros(ec(ond)?s?)?|мкс",
    "ns": "ns(ec)?|nanos(ec(ond)?s?)?",
}
_UNIT_PATTERN = "|".join(_PATTERN_BY_UNIT.values())
_TIME_NAME_PATTERN = re.compile(
    r"(elapsed|rel(ative)?|abs(olute)?|unix|epoch|utc|local|sim(ulation)?|log|date)? ?"
    r"((time)? ?stamp|time|elapsed|date|tout|zeit(stempel)?|temps|tiempo|tijd|czas|время|时间|時間)"
    rf"( ?(in )?({_UNIT_PATTERN}|utc))?|t (in )?({_UNIT_PATTERN})"
)


def normalize_name(name: object) -> str:
    """Return `name` in lowercase, with each run of non-alphanumeric characters as one space."""
    return re.sub(r"[\W_]+", " ", str(name)).strip().lower()


def is_time_name(name: object) -> bool:
    return name == "t" or bool(_TIME_NAME_PATTERN.fullmatch(normalize_name(name)))


def parse_time_unit(name: object) -> str | None:
    """Return the time unit at the end of `name`: `Time (s)`, `tempo_ms`, but not `speed_m_s`."""
    *leading_words, last_word = normalize_name(name).split() or [""]
    if re.search(
        r"(?<=[^\W_])[\W_]\(?([kmc]?m|m?l|m3|m³|k?g|rad|deg|per|1)[/_ ]\w+\W*$", str(name)
    ):
        return None
    if not leading_words and len(last_word) == 1:  # "d" or "h" may be a distance or a height
        return None
    return _match_unit(last_word)


def _match_unit(word: str) -> str | None:
    return next(
        (unit for unit, pattern in _PATTERN_BY_UNIT.items() if re.fullmatch(pattern, word)), None
    )


def format_duration(length: float, unit: str | None, step: float = 0) -> str:
    """Format `length` in a readable unit: 86400 s is "1 day". Without `unit`, only the number.

    A zero `length` is shown in the unit that suits `step`.
    """
    if unit not in SECONDS_PER_UNIT:
        return f"{length:.6g} {unit or ''}".strip()
    seconds = abs(length or step or 1) * SECONDS_PER_UNIT[unit]

    def is_suitable_unit(unit_name: str) -> bool:  # Prefer 90 s to 1.5 min, and 0.5 s to 500 ms.
        count = seconds / SECONDS_PER_UNIT[unit_name]
        if SECONDS_PER_UNIT[unit_name] > 1:
            return count >= 3 or (count > 0.9999 and abs(count - round(count)) < 1e-4)
        return count >= (0.09995 if unit_name == "s" else 0.9995)

    unit_name = next(filter(is_suitable_unit, SECONDS_PER_UNIT), "ns")
    count = f"{length * SECONDS_PER_UNIT[unit] / SECONDS_PER_UNIT[unit_name]:.4g}"
    return f"{count} {unit_name}{'s' * (unit_name == 'day' and count != '1')}"


def format_approximate_duration(length: float, sample_time: float | None, unit: str | None) -> str:
    """Format `length` to three significant digits, in samples if there is no `sample_time`."""
    length = float(f"{length:.3g}")
    if not sample_time:
        return f"{length:g} sample{'s' * (length != 1)}"
    return format_duration(length, unit, sample_time)


def convert_duration(length: float, unit: str | None, target_unit: str | None) -> float:
    """Convert `length` from `unit` to `target_unit`. If either is unknown, return it unchanged."""
    if unit in SECONDS_PER_UNIT and target_unit in SECONDS_PER_UNIT and unit != target_unit:
        return float(f"{length * SECONDS_PER_UNIT[unit] / SECONDS_PER_UNIT[target_unit]:.12g}")
    return length


def parse_duration(sample_time: SampleTimeLike) -> tuple[float, str | None]:
    """Parse a user's `sample_time` into a length and its unit, which is None for a number."""
    length, unit = math.nan, None
    if isinstance(sample_time, timedelta | np.timedelta64):
        length, unit = pd.Timedelta(sample_time) / pd.Timedelta(seconds=1), "s"
    elif isinstance(sample_time, Real) and not isinstance(sample_time, bool):
        length = float(sample_time)
    elif isinstance(sample_time, str):
        match = re.fullmatch(r"(\d*\.?\d+(?:e[-+]?\d+)?)? ?(\w*)", sample_time.strip().lower())
        if match and ((unit := _match_unit(match[2])) or (match[1] and not match[2])):
            length = float(match[1] or 1)
    if not 0 < length < math.inf:
        raise InputError(
            Option("sample_time"),
            " must be a positive number, or a duration such as '100ms', '5min' or "
            f"'1day', not {sample_time!r}",
        )
    return length, unit
