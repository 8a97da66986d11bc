"""Parameter validation for KernelSelector."""

from collections.abc import Iterable
from numbers import Integral, Real
from typing import Any

import numpy as np

from lagsieve.diagnostics.lagged_products import MAX_TEST_LAGS
from lagsieve.errors import InputError
from lagsieve.variables.kernel.smoother import KERNEL_POWERS

#: Maximum subset size. The cost of local linear regression per pair of rows is quadratic in it.
MAX_VARIABLES = 100

CHOICES: dict[str, list] = {
    "smoother": ["linear", "constant"],
    "kernel": ["auto", *KERNEL_POWERS],
    "size": ["auto", "test", "elbow", "whiteness"],
    "search": ["stepwise", "branch_and_bound", "exact"],
    "leave_out": [True, False],
    "standardize": [True, False],
    "pairs": [True, False],
}
#: Minimum, maximum and permitted non-integer values of each integer parameter.
INTEGER_RANGES: dict[str, tuple[int, int, list]] = {
    "n_variables": (0, MAX_VARIABLES, [None]),
    "max_variables": (1, MAX_VARIABLES, []),
    "gap": (0, 10**9, ["auto"]),
    "max_rows": (10, 10**9, ["auto", None]),
    "max_neighbors": (10, 10**9, ["auto", None]),
    "max_subsets": (1, 10**9, []),
    "whiteness_lags": (1, MAX_TEST_LAGS, ["paper"]),
}


def check_parameters(parameters: dict[str, Any]) -> None:
    """Raise InputError, naming the parameter, for an invalid value or combination."""
    for name, choices in CHOICES.items():
        if not _is_valid_choice(parameters[name], choices):
            raise InputError(
                f"{name} must be one of {_format_choices(choices)}, not {parameters[name]!r}"
            )
    for name, (minimum, maximum, special_values) in INTEGER_RANGES.items():
        value = parameters[name]
        is_integer = isinstance(value, Integral) and not isinstance(value, bool)
        if not (
            minimum <= value <= maximum if is_integer else _is_valid_choice(value, special_values)
        ):
            suffix = f" or {_format_choices(special_values)}" if special_values else ""
            raise InputError(
                f"{name} must be an integer from {minimum} to {maximum:,}{suffix}, not {value!r}"
            )
    if not (isinstance(gain := parameters["min_gain"], Real) and 0 <= float(gain) < 1):
        raise InputError(f"min_gain must be at least 0 and under 1, such as 0.01, not {gain!r}")
    if not parameters["leave_out"]:
        reason = "requires leave_out=True, because in-sample errors always favor"
        if _is_valid_choice(parameters["bandwidth"], ["auto"]):
            raise InputError(f"bandwidth='auto' {reason} a narrower kernel: pass a number")
        if parameters["size"] == "test":
            raise InputError(f"size='test' {reason} more variables")


def check_subset_size(variable_count: int, context: str) -> None:
    if variable_count > MAX_VARIABLES:
        raise InputError(
            f"{context} requires a subset of {variable_count} variables; the limit is "
            f"{MAX_VARIABLES}"
        )


def _is_valid_choice(value: Any, choices: list) -> bool:
    return (value is None or np.isscalar(value)) and value in choices


def _format_choices(choices: Iterable) -> str:
    return ", ".join(map(repr, choices))
