"""Model-free detection of sentinel values, which a logger writes for a missing measurement."""

from itertools import product

import numpy as np

from lagsieve.runtime.arrays import Floats, Mask

#: Maximum number of distinct sentinel values on each side of the measurements.
MAX_SENTINEL_COUNT = 3
#: Distances from the measurements, in multiples of their range. A sentinel exceeds the first, and
#: no valid measurement exceeds the second.
MIN_SENTINEL_GAP, CERTAIN_SENTINEL_GAP = 3.0, 100.0
#: A signal with fewer distinct values is a discrete setting, whose range does not bound other
#: values.
MIN_LEVEL_COUNT = 5
#: A value held for a larger fraction of the record is an operating state, such as "off".
MAX_DROPOUT_FRACTION = 0.05


def find_sentinel_samples(values: Floats) -> Mask:
    """Return the mask of infinite samples, sentinel values such as -9999, and dropouts to 0.

    A sentinel is one exact value, separated from all measurements by several times their range.
    Heavy-tailed signals, such as river flow or rainfall, have no such gap, and an on/off signal has
    no range to compare with. NaN is never flagged.
    """
    infinite_mask = np.isinf(values)
    if _can_exclude_sentinels(values):
        return infinite_mask
    levels = np.unique(values[np.isfinite(values)])
    # Test the largest sets first, because one sentinel masks another by widening the range.
    for lower_count, upper_count in sorted(
        product(range(MAX_SENTINEL_COUNT + 1), repeat=2), key=sum, reverse=True
    ):
        regular_levels = levels[lower_count : max(len(levels) - upper_count, 0)]
        candidates = [*levels[:lower_count], *levels[len(levels) - upper_count :]]
        if len(regular_levels) > 1 and all(
            _is_sentinel(level, regular_levels, values) for level in candidates
        ):
            return infinite_mask | np.isin(values, candidates)
    return infinite_mask


def _can_exclude_sentinels(values: Floats) -> bool:
    """Return whether the range of a subsample rules out sentinels, which avoids a full sort."""
    subsample = values[:: len(values) // 64 + 1]
    levels = np.unique(subsample[np.isfinite(subsample)])
    inner_levels = levels[MAX_SENTINEL_COUNT:-MAX_SENTINEL_COUNT]
    if len(inner_levels) < 2:
        return False
    gap = max(inner_levels[0] - np.fmin.reduce(values), np.fmax.reduce(values) - inner_levels[-1])
    return bool(gap <= MIN_SENTINEL_GAP * (inner_levels[-1] - inner_levels[0]))


def _is_sentinel(level: float, regular_levels: Floats, values: Floats) -> bool:
    """Classify `level` by its distance from `regular_levels` and its duration in `values`."""
    minimum, maximum = regular_levels[0], regular_levels[-1]
    gap = max(minimum - level, level - maximum) / (maximum - minimum)
    if gap <= MIN_SENTINEL_GAP:
        return False
    level_mask = values[~np.isnan(values)] == level
    if level == 0 and level_mask.mean() > MAX_DROPOUT_FRACTION and level_mask.sum() > 1:
        return False
    if (
        level != 0
        and gap > CERTAIN_SENTINEL_GAP
        and (len(regular_levels) >= MIN_LEVEL_COUNT or level_mask.mean() < 0.5)
    ):
        return True
    edges = np.flatnonzero(np.diff(level_mask, prepend=False, append=False))
    starts, stops = edges.reshape(-1, 2).T
    lengths = stops - starts
    # A measured peak is neither repeated nor an integer.
    is_repeated_or_integer = lengths.sum() > 1 or level == round(level)
    is_step = len(lengths) == 1 and lengths[0] > 1 and (level_mask[0] or level_mask[-1])
    is_short = lengths.max() <= max(MAX_DROPOUT_FRACTION * len(level_mask), 1)
    return bool(
        len(regular_levels) >= MIN_LEVEL_COUNT
        and is_repeated_or_integer
        and is_short
        and not is_step
    )
