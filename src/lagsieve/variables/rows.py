"""Time indices for the rows of a selector's table."""

from typing import Any

import numpy as np
import pandas as pd

from lagsieve.errors import InputError
from lagsieve.runtime.arrays import Floats, Indices

#: Time offset between experiments, in samples, so that no gap or lag spans two of them.
EXPERIMENT_SPACING = 2**40
#: Time offset between the rows of a static table. It is smaller because rows can be numerous.
ROW_SPACING = 2**31


def compute_row_times(X: Any, groups: Any, columns: Floats, target: Floats) -> Indices:
    """Return the time index of each row. Consecutive samples differ by 1.

    A table is static if each row is a separate group, or if it is sorted by `target`. Its rows get
    widely spaced times, in an order that depends only on their values.
    """
    row_count = len(target)
    index = X.index if isinstance(X, pd.DataFrame) else pd.RangeIndex(row_count)
    is_lag_table = list(index.names) == ["experiment", "t"]
    if groups is None and not is_lag_table:
        differences = np.diff(target)
        is_sorted = (differences >= 0).all() != (differences <= 0).all()
        return _compute_static_times(columns, target) if is_sorted else np.arange(row_count)
    labels = np.asarray(index.get_level_values("experiment") if groups is None else groups)
    if labels.shape != (row_count,):
        raise InputError(
            f"groups must hold one label for each of {row_count} rows, not {labels.shape}"
        )
    experiment_indices, experiment_labels = pd.factorize(labels, use_na_sentinel=False)
    if len(experiment_labels) == row_count:
        return _compute_static_times(columns, target)
    has_integer_times = is_lag_table and index.get_level_values("t").dtype.kind in "iu"
    sample_indices = (
        index.get_level_values("t").to_numpy(np.int64)
        if has_integer_times
        else np.arange(row_count)
    )
    return experiment_indices * EXPERIMENT_SPACING + sample_indices


def _compute_static_times(columns: Floats, target: Floats) -> Indices:
    """Return widely spaced times in a pseudorandom order that is independent of the row order."""
    tie_breaker = (columns * np.sqrt(2 + np.arange(len(columns)))[:, None]).sum(axis=0)
    times = np.empty(len(target), np.int64)
    times[np.lexsort((tie_breaker, target))] = np.random.default_rng(0).permutation(len(target))
    return times * ROW_SPACING
