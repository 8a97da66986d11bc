"""Regimes: groups of rows that have the same set of active variables."""

import numpy as np
import pandas as pd

from lagsieve.runtime.arrays import Floats, Indices, Mask
from lagsieve.variables.base import Scaling
from lagsieve.variables.encoding import Encoding
from lagsieve.variables.local.partition import Split

#: The label of a row that is unsupported, or whose active set is rare.
NO_REGIME = -1
#: A region with a smaller fraction of a regime's rows is omitted from the regime's description.
MIN_REGION_FRACTION = 0.05


def find_frequent_sets(active_mask: Mask, supported_mask: Mask, min_fraction: float) -> Mask:
    """Return the active sets of at least `min_fraction` of the rows, the most frequent first."""
    active_sets, counts = np.unique(active_mask[supported_mask], axis=0, return_counts=True)
    order = np.argsort(-counts, kind="stable")
    return active_sets[order[counts[order] >= min_fraction * len(active_mask)]]


def assign_regimes(active_sets: Mask, active_mask: Mask, supported_mask: Mask) -> Indices:
    """Return the index of each row's active set in `active_sets`, or NO_REGIME."""
    labels = np.full(len(active_mask), NO_REGIME)
    for index, variables in enumerate(active_sets):
        labels[supported_mask & (active_mask == variables).all(axis=1)] = index
    return labels


def format_regime_bounds(
    regions: Indices,
    splits: list[tuple[Split, ...]],
    names: list[str],
    scaling: Scaling,
    encodings: dict[int, Encoding],
) -> str:
    """Format the bounding box of the regions that contain most of a regime's rows."""
    counts = np.bincount(regions)
    main_regions = np.flatnonzero(
        counts >= min(MIN_REGION_FRACTION * len(regions), int(counts.max()))
    )
    lower_bounds = np.full((len(main_regions), len(names)), -np.inf)
    upper_bounds = np.full((len(main_regions), len(names)), np.inf)
    for i, region in enumerate(main_regions):
        for split in splits[region]:  # a later split on the same side is always tighter
            (lower_bounds if split.is_upper else upper_bounds)[i, split.variable] = split.threshold
    bounds = (
        scaling.inverse_transform(lower_bounds.min(axis=0)),
        scaling.inverse_transform(upper_bounds.max(axis=0)),
    )
    conditions = list(map(_format_condition, names, *bounds, scaling.scale, strict=False))
    for j, encoding in encodings.items():
        level_mask = (bounds[0][j] < encoding.values) & (encoding.values <= bounds[1][j])
        labels = ", ".join(sorted(map(str, encoding.levels.labels[level_mask])))
        conditions[j] = "" if level_mask.all() else f"{names[j]} in {{{labels}}}"
    return " and ".join(filter(None, conditions))


def compute_regime_ranges(rows: Floats, labels: Indices, names: list[str]) -> pd.DataFrame:
    """Return the 5th, 50th and 95th percentile of each variable in each regime."""
    regimes = range(labels.max() + 1)
    percentiles = [np.percentile(rows[labels == i], [5, 50, 95], axis=0).T for i in regimes]
    index = pd.MultiIndex.from_product([regimes, names], names=["regime", "variable"])
    return pd.DataFrame(np.reshape(percentiles, (-1, 3)), index, ["low", "median", "high"])


def _format_condition(name: str, lower_bound: float, upper_bound: float, scale: float) -> str:
    # resolution of about 1% of the standard deviation
    digits = 2 - round(np.log10(scale))
    lower_text, upper_text = (
        f"{round(bound, digits) + 0.0:.12g}" for bound in (lower_bound, upper_bound)
    )
    if lower_bound == -np.inf:
        return "" if upper_bound == np.inf else f"{name} <= {upper_text}"
    return (
        f"{name} > {lower_text}"
        if upper_bound == np.inf
        else f"{lower_text} < {name} <= {upper_text}"
    )
