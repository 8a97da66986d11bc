"""Validation of the arguments that several workflow steps share."""

import math
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from sklearn.utils import check_random_state

from lagsieve.data.quoting import format_names
from lagsieve.errors import InputError, Option


def parse_limits(limits: Any, name: str, *, allow_open: bool = False) -> tuple[float, float]:
    """Return the `bounds` of signal `name` as (low, high). With `allow_open`, None is infinite."""
    with suppress(TypeError, ValueError):
        low, high = list(limits) * (not isinstance(limits, str))
        low, high = (
            float(-math.inf if low is None else low),
            float(math.inf if high is None else high),
        )
        if low <= high and (allow_open or math.isfinite(high - low)):
            return low, high
    raise InputError(
        Option("bounds"),
        f" of {name!r} must be two {'' if allow_open else 'finite '}numbers, the lower limit "
        f"first, not {limits!r}",
    )


def select_signal(names: Sequence[str], name: str | None, parameter_name: str) -> str:
    """Return `name`, which must be one of `names`. It may be None if there is only one."""
    if name is None and len(names) == 1:
        return names[0]
    if not isinstance(name, str) or name not in names:
        suffix = "" if name is None else f", not {name!r}"
        raise InputError(Option(parameter_name), f" must be one of {format_names(names)}{suffix}")
    return name


def create_generator(random_state: Any) -> np.random.Generator:
    """Return a generator that is seeded from a scikit-learn `random_state`."""
    try:
        return np.random.default_rng(check_random_state(random_state).randint(2**31))
    except ValueError:
        raise InputError(
            f"the random seed must be a whole number from 0 to 2**32 - 1, not {random_state!r}"
        ) from None
