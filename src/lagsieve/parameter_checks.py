"""Validation of scalar parameters."""

import math
from collections.abc import Collection, Hashable
from numbers import Integral, Real
from typing import Any

from lagsieve.errors import InputError, Option

#: Maximum coverage level. Above it, the Gaussian tail of the noise is an unverified assumption, and
#: Monte Carlo simulation takes too long.
MAX_LEVEL = 0.999


def check_count(
    name: str | Option,
    value: Any,
    minimum: int = 1,
    maximum: float = math.inf,
    optional: bool = False,
) -> None:
    """Raise `InputError` unless `value` is an integer in [`minimum`, `maximum`].

    None is accepted if `optional` is true. `name` identifies the parameter in the message.
    """
    if value is None and optional:
        return
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < minimum:
        raise InputError(name, f" must be a whole number of at least {minimum}, not {value!r}")
    if int(value) > maximum:
        raise InputError(name, f" is {value}, and the limit is {maximum}")


def check_positive(name: str, value: Any) -> None:
    if not (isinstance(value, Real) and 0 < float(value) < math.inf):
        raise InputError(f"{name} must be a positive number, not {value!r}")


def check_choice(name: str, value: Any, choices: Collection[Any]) -> None:
    if not isinstance(value, Hashable) or value not in list(choices):
        raise InputError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}")


def check_level(level: Any) -> None:
    if isinstance(level, bool) or not (isinstance(level, Real) and 0 < float(level) <= MAX_LEVEL):
        raise InputError(f"level must be above 0 and at most {MAX_LEVEL}, not {level!r}")


def check_n_jobs(n_jobs: object) -> None:
    if n_jobs is not None and (not isinstance(n_jobs, Integral) or n_jobs == 0):
        message = f" must be a number of threads, or -1 for all cores, not {n_jobs!r}"
        raise InputError(Option("n_jobs"), message)
