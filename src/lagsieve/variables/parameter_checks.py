"""Parameter and size validation common to the selectors."""

from numbers import Real
from typing import Any

import numpy as np

from lagsieve.errors import InputError
from lagsieve.runtime.arrays import Floats

#: Bandwidth limits, in standard deviations. Beyond them, a kernel is a delta function or constant
#: to machine precision.
MIN_BANDWIDTH, MAX_BANDWIDTH = 1e-12, 1e12


def parse_bandwidths(bandwidth: Any, variable_count: int) -> Floats | None:
    """Validate `bandwidth` and return one value per variable, or None for "auto"."""
    if isinstance(bandwidth, str) and bandwidth == "auto":
        return None
    values = np.atleast_1d(np.array(bandwidth, object))
    if values.ndim > 1 or not all(isinstance(v, Real) and float(v) > 0 for v in values):
        raise InputError(f"bandwidth must be 'auto' or positive numbers, not {bandwidth!r}")
    if len(values) not in (1, variable_count):
        raise InputError(
            f"bandwidth has {len(values)} values: pass 1, or {variable_count} (1 per variable)"
        )
    return np.resize(values.astype(float), variable_count)


def parse_clipped_bandwidths(bandwidth: Any, variable_count: int) -> Floats | None:
    """Return the result of `parse_bandwidths`, clipped to [MIN_BANDWIDTH, MAX_BANDWIDTH]."""
    values = parse_bandwidths(bandwidth, variable_count)
    return None if values is None else np.clip(values, MIN_BANDWIDTH, MAX_BANDWIDTH)


def parse_penalty(penalty: Any) -> float | None:
    """Validate `penalty` and return it as a float, or None for "auto"."""
    if isinstance(penalty, str) and penalty == "auto":
        return None
    if not (isinstance(penalty, Real) and 0 <= float(penalty) < np.inf):
        raise InputError(f"penalty must be 'auto' or a nonnegative number, not {penalty!r}")
    return float(penalty)


def check_variable_count(variable_count: int, limit: int, context: str) -> None:
    if variable_count > limit:
        raise InputError(
            f"X has {variable_count:,} variables, which exceeds the limit of {limit:,} "
            f"for {context}: use fewer lags"
        )
