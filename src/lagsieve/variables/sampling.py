"""Deterministic stratified sampling of rows."""

import numpy as np

from lagsieve.runtime.arrays import Indices


def sample_rows(row_count: int, max_count: int) -> Indices:
    """Return at most `max_count` sorted indices of `row_count` rows, one per equal-sized stratum.

    The offset within a stratum is pseudorandom, because a fixed stride would alias a periodic
    signal.
    """
    if row_count <= max_count:
        return np.arange(row_count)
    bounds = np.arange(max_count + 1) * row_count // max_count
    return np.random.default_rng(0).integers(bounds[:-1], bounds[1:])
