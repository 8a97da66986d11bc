"""Recursive partitioning of the rows into regions that each follow one sparse quadratic model.

A ball around a point includes rows from across a switching boundary, and each irrelevant variable
enlarges it. Partitioning first restricts the neighbors to the same regime, and identifies the
variables in which to measure distance.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from lagsieve.runtime.arrays import Floats, Indices
from lagsieve.runtime.progress import log_progress
from lagsieve.variables.quadratic import (
    CONSTANT_FACTOR,
    MIN_VARIANCE,
    QuadraticModel,
    build_feature_matrix,
    compute_term_penalty,
    fit_quadratic,
)
from lagsieve.variables.resampling import limit_statistic
from lagsieve.variables.sampling import sample_rows

MAX_DEPTH = 7
MIN_REGION_ROWS = 20
#: Splits are first scanned at the quantiles of a sample of rows, then refined on all rows.
QUANTILE_COUNT, MAX_SCAN_ROWS = 16, 2500
MAX_SCAN_TERMS = 40
MAX_REFINEMENT_STEPS = 4
#: Penalty of a split in terms: one for the variable and one for the threshold.
SPLIT_PENALTY = 2


class Split(NamedTuple):
    """The condition x[variable] > threshold if `is_upper`, and its complement otherwise."""

    variable: int
    threshold: float
    is_upper: bool


@dataclass(frozen=True, eq=False)
class Region:
    splits: tuple[Split, ...]
    rows: Indices
    model: QuadraticModel


def partition_rows(columns: Floats, target: Floats) -> list[Region]:
    """Return the leaves of a regression tree with a sparse quadratic model in each leaf."""
    root = Region((), np.arange(len(target)), fit_quadratic(columns, target))
    regions = list(_generate_leaves(root, columns, target))
    return _drop_proxy_variables(regions, columns, target) if len(regions) > 1 else regions


def _drop_proxy_variables(regions: list[Region], columns: Floats, target: Floats) -> list[Region]:
    """Refit without the variables whose total gain over all regions is below the split penalty.

    Curvature that is too small to justify a split is often absorbed by a correlated variable.
    """
    gains = np.zeros(len(columns))
    for region in regions:
        for term, gain in zip(region.model.terms.tolist(), region.model.gains, strict=True):
            gains[list(set(term) - {CONSTANT_FACTOR})] += gain
    weak_mask = gains < SPLIT_PENALTY * compute_term_penalty(len(target), len(columns))
    masked_columns = columns * ~weak_mask[:, None]
    return [
        replace(region, model=fit_quadratic(masked_columns[:, region.rows], target[region.rows]))
        if weak_mask[region.model.variables].any()
        else region
        for region in regions
    ]


def _generate_leaves(region: Region, columns: Floats, target: Floats) -> Iterator[Region]:
    children = _split_region(region, columns, target) if len(region.splits) < MAX_DEPTH else []
    for child in children:
        yield from _generate_leaves(child, columns, target)
    if not children:
        yield region


def _split_region(region: Region, columns: Floats, target: Floats) -> list[Region]:
    """Return two child regions if a split significantly lowers the leave-one-out error, or []."""
    row_count, model = len(region.rows), region.model
    if row_count < 2 * MIN_REGION_ROWS or model.press <= MIN_VARIANCE * row_count:
        return []
    log_progress("local selection: finding regions")
    region_columns = columns[:, region.rows]
    features = build_feature_matrix(
        region_columns, model.path_terms[: min(row_count // 8, MAX_SCAN_TERMS)], target[region.rows]
    )
    min_row_count = max(MIN_REGION_ROWS, 2 * len(features))
    for variable, initial_threshold in _scan_splits(region_columns, features, min_row_count):
        threshold = _refine_threshold(
            region_columns[variable], features, initial_threshold, min_row_count
        )
        children, residual_change = [], model.residuals.copy()
        for is_upper in False, True:
            child_mask = (region_columns[variable] > threshold) == is_upper
            rows = region.rows[child_mask]
            splits = (*region.splits, Split(variable, threshold, is_upper))
            children.append(Region(splits, rows, fit_quadratic(columns[:, rows], target[rows])))
            residual_change[child_mask] -= children[-1].model.residuals
        gain = row_count * np.log(model.press / sum(child.model.press for child in children))
        added_term_count = sum(len(child.model.terms) for child in children) - len(model.terms)
        added_term_penalty = max(added_term_count, 0) * np.log(row_count)
        penalty = SPLIT_PENALTY * compute_term_penalty(row_count, len(columns)) + added_term_penalty
        if gain > penalty and limit_statistic(gain, residual_change, model.residuals) > penalty:
            return children
    return []


def _scan_splits(columns: Floats, features: Floats, min_row_count: int) -> list[tuple[int, float]]:
    """Return the best (variable, threshold) under separate variances, then under a pooled one.

    The first can isolate a single regime while the other side is still a mixture of regimes.
    """
    sample_indices = sample_rows(columns.shape[1], MAX_SCAN_ROWS)
    rows = np.ascontiguousarray(features[:, sample_indices].T)
    total_gram, splits, grams = rows.T @ rows, [], []
    for variable, values in enumerate(columns[:, sample_indices]):
        order = np.argsort(values)
        values, sorted_rows = values[order], rows[order]
        quantiles = values[np.arange(1, QUANTILE_COUNT) * len(values) // QUANTILE_COUNT]
        bounds = np.unique(np.searchsorted(values, quantiles, "right"))
        bounds = bounds[(min_row_count <= bounds) & (bounds <= len(values) - min_row_count)]
        lower_gram = np.zeros_like(total_gram)
        for start, stop in pairwise([0, *bounds]):
            lower_gram = lower_gram + sorted_rows[start:stop].T @ sorted_rows[start:stop]
            splits.append((variable, values[stop - 1]))
            grams.append((lower_gram, total_gram - lower_gram))
    if not splits:
        return []
    gram_pairs = np.array(grams)
    counts = gram_pairs[..., 0, 0]
    rss = np.linalg.cholesky(gram_pairs + _build_ridge_matrix(total_gram))[..., -1, -1] ** 2
    unequal_variance_scores = np.vecdot(counts, np.log(rss / (counts - len(total_gram))))
    best_indices = dict.fromkeys([unequal_variance_scores.argmin(), rss.sum(axis=1).argmin()])
    return [splits[best_index] for best_index in best_indices]


def _refine_threshold(
    values: Floats, features: Floats, threshold: float, min_row_count: int
) -> float:
    """Alternate between fitting both sides and moving `threshold` to maximize the likelihood."""
    order = np.argsort(values)
    values, features = values[order], features[:, order]
    valid_indices = np.flatnonzero(np.diff(values) > 0) + 1
    valid_indices = valid_indices[
        (min_row_count <= valid_indices) & (valid_indices <= len(values) - min_row_count)
    ]
    split_index = np.searchsorted(values, threshold, "right")
    ridge = _build_ridge_matrix(features @ features.T)
    for _ in range(MAX_REFINEMENT_STEPS):
        lower_deviances, upper_deviances = (
            _compute_row_deviances(features, side, ridge)
            for side in np.s_[:split_index, split_index:]
        )
        previous_index = split_index
        split_index = valid_indices[
            np.cumsum(lower_deviances - upper_deviances)[valid_indices - 1].argmin()
        ]
        if split_index == previous_index:
            break
    midpoint = (values[split_index - 1] + values[split_index]) / 2
    return float(midpoint if midpoint < values[split_index] else values[split_index - 1])


def _compute_row_deviances(features: Floats, side: slice, ridge: Floats) -> Floats:
    """Return twice the negative log-likelihood of each row under the fit to the rows in `side`."""
    side_features = features[:, side]
    gram = side_features @ side_features.T + ridge
    squared_errors = (
        features[-1] - np.linalg.solve(gram[:-1, :-1], gram[:-1, -1]) @ features[:-1]
    ) ** 2
    variance = (
        squared_errors[side].sum() / (side_features.shape[1] - len(side_features)) + MIN_VARIANCE
    )
    return squared_errors / variance + np.log(variance)


def _build_ridge_matrix(gram: Floats) -> Floats:
    return np.diag(1e-12 * np.diag(gram) + 1e-3 * MIN_VARIANCE * gram[0, 0])
