"""Analysis of one series of timestamps: order, duplicates, nominal step and grid positions."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Self

import numpy as np

from lagsieve.errors import InputError, Option
from lagsieve.runtime.arrays import Floats, Indices, Mask

#: Maximum error of a timestamp or a step, in steps, that counts as jitter or rounding.
MAX_JITTER = 0.25
#: Sample times within this ratio are equal: rounded timestamps cause such differences.
MAX_SAME_RATE_RATIO = 1.01
#: Above this fraction of deviating steps, an axis is irregular, not uniform with a few errors.
_MAX_DEVIATING_STEP_FRACTION = 0.2
#: Quantiles are estimated from at most this many evenly spaced values.
_QUANTILE_SAMPLE_SIZE = 10_000


@dataclass(frozen=True, eq=False)
class TimeAxis:
    """The `rows` of a table in time order, without exact duplicates, and their `times`.

    `step` is the nominal step, or 0 if there is only one time. `changes` describes the corrections.
    """

    rows: Indices | slice
    times: Floats
    step: float
    is_irregular: bool = False
    changes: list[str] = field(default_factory=list)

    @classmethod
    def from_times(
        cls, times: Floats, columns: list[Floats], describe_row: Callable[[int], str]
    ) -> Self:
        """Sort and deduplicate `times`. `describe_row(row)` identifies a row in errors."""
        rows: Indices | slice = slice(None)
        changes: list[str] = []
        if (np.diff(times) <= 0).any():
            rows, times = _sort_and_deduplicate(times, columns, describe_row, changes)
        return cls(rows, times, *_estimate_nominal_step(times), changes)

    def compute_grid_indices(self, origin: float, step: float, is_single_axis: bool) -> Indices:
        """Return the index k of each row on the grid `origin` + k * `step`.

        At the axis's own rate, consecutive rows stay consecutive: rounding each timestamp
        separately would create gaps and duplicates in a segment that is half a step off the grid.
        If `is_single_axis`, the clock may also drift from the grid, like a polling loop that sleeps
        between readings.
        """
        positions = (self.times - origin) / step
        if self.is_irregular or not is_same_rate(self.step, step):
            return _round_half_up(positions).astype(np.int64)
        steps = np.diff(positions, prepend=positions[0])
        cumulative_counts = np.cumsum(step_counts := np.rint(steps))
        drift = np.abs(positions - cumulative_counts).max()
        is_drift_allowed = is_single_axis and drift <= 0.5 + len(positions) / 50
        if is_drift_allowed and (step_counts[1:] == 1).all():
            return cumulative_counts.astype(np.int64)
        segment_offsets = _compute_segment_means(
            positions - cumulative_counts, np.abs(steps - step_counts) > MAX_JITTER
        )
        aligned_indices = cumulative_counts + _round_half_up(segment_offsets)
        if np.abs(positions - aligned_indices).max() <= 0.5 + MAX_JITTER:
            return aligned_indices.astype(np.int64)
        indices = cumulative_counts if is_drift_allowed else _round_half_up(positions)
        return (indices).astype(np.int64)


def is_same_rate(step: float, reference_step: float) -> bool:
    return max(step, reference_step) <= MAX_SAME_RATE_RATIO * min(step, reference_step)


def _round_half_up(positions: Floats) -> Floats:
    """Round halves up, with a tolerance for rounding errors, so that all bins are equally wide."""
    return np.floor(positions + 0.500001)


def _compute_segment_means(values: Floats, start_mask: Mask) -> Floats:
    """Return for each of `values` the mean of its segment. `start_mask` marks segment starts."""
    segment_indices = np.cumsum(start_mask)
    return (np.bincount(segment_indices, values) / np.bincount(segment_indices))[segment_indices]


def _estimate_quantile(values: Floats, probability: float) -> float:
    return float(
        np.quantile(
            values[:: 1 + len(values) // _QUANTILE_SAMPLE_SIZE], probability, method="lower"
        )
    )


def is_uniformly_spaced(values: Floats, step: float) -> bool:
    """Return whether at least 10 `values` all lie within jitter of their least-squares line."""
    x, y = np.linspace(-1, 1, len(values)), values - values.mean()
    return len(y) >= 10 and np.abs(y - x * (x @ y) / (x @ x)).max() < MAX_JITTER * step


def _estimate_nominal_step(times: Floats) -> tuple[float, bool]:
    """Return the nominal step of the sorted `times`, and whether the sampling is irregular."""
    steps = np.diff(times)
    if not (steps := steps[steps > 0]).size:
        return 0.0, False
    span = steps.sum()
    if steps.max() < 1.001 * steps.min():
        tolerance = np.ptp(steps) / len(steps)
        return _round_within_tolerance(span / len(steps), tolerance, steps[0]), False
    median_step = _estimate_quantile(steps, 0.5)
    if is_uniformly_spaced(times, span / len(steps)):
        tolerance = np.ptp(steps) / 2 / len(steps)
        return _round_within_tolerance(span / len(steps), tolerance, median_step), False
    sampled_steps = steps[:: 1 + len(steps) // _QUANTILE_SAMPLE_SIZE]
    short_step, nominal_step = _estimate_quantile(sampled_steps, 0.1), median_step
    # Uniform sampling with dropped rows.
    if np.abs(sampled_steps / short_step - np.rint(sampled_steps / short_step)).max() < 1e-3:
        nominal_step = short_step
    else:
        near_median_mask = np.abs(sampled_steps - nominal_step) <= nominal_step / 2
        nominal_step = sampled_steps[near_median_mask].mean()
        deviating_fraction = np.mean(np.abs(sampled_steps / nominal_step - 1) > MAX_JITTER)
        if deviating_fraction > _MAX_DEVIATING_STEP_FRACTION:
            return _round_within_tolerance(nominal_step, nominal_step / 50, median_step), True
    counts = np.rint(steps / nominal_step)
    errors = np.abs(steps - nominal_step * counts)
    # After a longer pause, a logger may restart with any phase.
    continuous_mask = (counts >= 1) & (counts <= 2) & (errors < 0.45 * nominal_step)
    tolerance = errors[continuous_mask].max() / len(steps)
    mean_step = steps[continuous_mask].sum() / counts[continuous_mask].sum()
    return _round_within_tolerance(mean_step, tolerance, median_step), False


def _round_within_tolerance(step: float, tolerance: float, median_step: float) -> float:
    """Return the number with the fewest digits within `tolerance` of `step`.

    A `median_step` that is a multiple of 60 has priority, so that a week stays 604800 s.
    """
    rounded_steps = [float(f"{step:.{digits}g}") for digits in range(1, 9)]
    candidates = [float(median_step)] * bool(median_step % 60 == 0) + rounded_steps
    return next(
        (candidate for candidate in candidates if abs(candidate - step) <= tolerance),
        float(f"{step:.9g}"),
    )


def _compute_median_step(times: Floats) -> float:
    """Return the median step between the sorted distinct times, or 0 if there is none."""
    steps = np.diff(np.unique(times[np.isfinite(times)]))
    return float(np.median(steps)) if steps.size else 0.0


def clamp_jitter(times: Floats) -> Floats:
    """Raise each time that is less than half a step before the latest one to that time."""
    running_maximum = np.fmax.accumulate(times)
    if not (times < running_maximum).any():
        return times
    return np.where(
        running_maximum - times < _compute_median_step(times) / 2, running_maximum, times
    )


def _move_into_gaps(times: Floats, is_jitter: Mask) -> Floats:
    """Separate each clamped time from its predecessor if the sample beside them is empty.

    The row order then shows which of the two rows belongs to that sample.
    """
    step, rows = _compute_median_step(times), np.flatnonzero(is_jitter)
    # The index of a step is that of the row after it.
    is_single_gap = np.abs(np.diff(times, prepend=times[0], append=times[-1]) - 2 * step) < step / 2
    rows_before_gap = rows[is_single_gap[rows + 1]]
    is_single_gap[rows_before_gap + 1] = False
    rows_after_gap = np.setdiff1d(rows[is_single_gap[rows - 1]], rows_before_gap) - 1
    adjusted_times = times.copy()
    adjusted_times[rows_before_gap] = (times[rows_before_gap - 1] + times[rows_before_gap + 1]) / 2
    adjusted_times[rows_after_gap + 1] = times[rows_after_gap - 1] + 2 * step
    adjusted_times[rows_after_gap] = times[rows_after_gap - 1] + step
    return adjusted_times


def _sort_and_deduplicate(
    times: Floats, columns: list[Floats], describe_row: Callable[[int], str], changes: list[str]
) -> tuple[Indices, Floats]:
    """Return the row indices in time order and their times. Append each correction to `changes`."""
    rows = np.arange(len(times))
    if np.sign(np.diff(times)).sum() < -len(times) / 10:
        rows = rows[::-1]
        changes.append("read in time order, as the newest row came first")
    clamped_times = clamp_jitter(times[rows])
    if (is_jitter := clamped_times != times[rows]).any():
        times = times.copy()
        times[rows] = _move_into_gaps(clamped_times, is_jitter)
        changes.append(f"treated {is_jitter.sum():,} backward timestamp(s) as jitter")
    out_of_order_mask = np.zeros(len(times), bool)
    out_of_order_mask[rows] = times[rows] < np.maximum.accumulate(times[rows])
    if out_of_order_mask.any():
        rows = rows[np.argsort(times[rows], kind="stable")]
    tie_indices = np.flatnonzero(np.diff(times[rows]) == 0) + 1
    duplicate_mask = np.ones(len(tie_indices), bool)
    conflict_mask = np.zeros(len(tie_indices), bool)
    for column in columns:
        previous_values, tied_values = column[rows[tie_indices - 1]], column[rows[tie_indices]]
        duplicate_mask &= (previous_values == tied_values) | (
            np.isnan(previous_values) & np.isnan(tied_values)
        )
        conflict_mask |= np.abs(previous_values - tied_values) > 0
    is_coarse = (
        not out_of_order_mask.any()
        and len(tie_indices) > len(times) / 10
        and conflict_mask.sum() > 2
    )
    if is_coarse:
        _check_single_source(
            times, rows, columns, describe_row(int(rows[tie_indices[conflict_mask][0]]))
        )
    if is_coarse and (uniform_times := estimate_uniform_times(times[rows])) is not None:
        changes.append("spaced the rows uniformly, as their timestamps are coarser than the step")
        return rows, uniform_times
    if duplicate_mask.any():
        rows = np.delete(rows, tie_indices[duplicate_mask])
        changes.append(f"dropped {duplicate_mask.sum():,} repeated row(s)")
    if (out_of_order_mask := out_of_order_mask[rows]).any():
        _check_single_experiment(times, rows, out_of_order_mask, describe_row)
        changes.append(f"sorted {out_of_order_mask.sum():,} row(s) that were out of order")
    return rows, times[rows]


def _check_single_experiment(
    times: Floats, rows: Indices, out_of_order_mask: Mask, describe_row: Callable[[int], str]
) -> None:
    """Raise `InputError` unless the out-of-order rows fill gaps between the other rows.

    Otherwise they belong to another experiment, or their timestamps are wrong.
    """
    steps = np.diff(times)
    if min(np.count_nonzero(steps < 0), np.count_nonzero(steps > 0)) > max(2, len(times) / 4):
        nominal_step, is_irregular = _estimate_nominal_step(times[rows])
        if is_irregular:
            raise InputError(
                f"{describe_row(int(rows[out_of_order_mask].min()))}: the values are unordered and "
                "irregularly spaced, so they are probably not times. If they are, sort them; ",
                Option("time", None),
                " treats the rows as consecutive samples",
            )
    else:
        nominal_step = _estimate_quantile(np.abs(steps[steps != 0]), 0.5)
    ordered_times = np.r_[-np.inf, times[rows[~out_of_order_mask]], np.inf]
    timestamps = times[rows[out_of_order_mask]]
    insertion_indices = np.searchsorted(ordered_times, timestamps)
    distances = np.minimum(
        ordered_times[insertion_indices] - timestamps,
        timestamps - ordered_times[insertion_indices - 1],
    )
    collision_mask = distances < 0.6 * nominal_step
    if collision_mask.any():
        raise InputError(
            f"{describe_row(int(rows[out_of_order_mask][collision_mask].min()))}: "
            "the time goes back over rows with other values. If the UTC offset changes there, "
            "read it with ",
            Option("time_zone", ...),
            "; if a new run begins, give the runs as separate experiments",
        )


def _check_single_source(
    times: Floats, rows: Indices, columns: list[Floats], location: str
) -> None:
    """Raise `InputError` if tied rows come from several sources, or too few times are distinct."""
    group_size = round(len(times) / len(distinct_times := np.unique(times)))
    leading_rows = rows[: group_size * min(len(rows) // group_size, 100)]
    grouped_columns = (np.sort(column[leading_rows].reshape(-1, group_size)) for column in columns)
    if len(distinct_times) < 4:
        cause = "there are too few distinct times to give a step"
    elif group_size > 1 and any(
        (groups == groups[0]).all() and np.ptp(groups) for groups in grouped_columns
    ):
        cause = f"a column repeats every {group_size} rows, as if from {group_size} sources"
    else:
        return
    raise InputError(
        f"{location} again, with other values, and {cause}. Give each source its own columns, or "
        "treat the rows as consecutive samples with ",
        Option("time", None),
    )


def estimate_uniform_times(times: Floats) -> Floats | None:
    """Estimate uniformly spaced times from sorted `times` that are too coarse to be distinct.

    Return None if `times` are not consistent with a constant rate between pauses.
    """
    group_starts = np.flatnonzero(np.diff(times, prepend=-np.inf))
    if len(group_starts) < 4:
        return None
    gaps, group_sizes = np.diff(times[group_starts]), np.diff(group_starts)
    resolution = _estimate_quantile(np.repeat(gaps, group_sizes), 0.75)
    pause_mask = gaps > 1.5 * resolution
    # Skip the first group of equal timestamps, which may have begun before the log.
    if not (complete_groups := np.flatnonzero(~pause_mask[1:]) + 1).size:
        return None
    step = gaps[complete_groups].sum() / group_sizes[complete_groups].sum()
    uniform_offsets = step * np.arange(len(times))
    uniform_times = uniform_offsets + _compute_segment_means(
        times - uniform_offsets, np.diff(times, prepend=times[0]) > 1.5 * resolution
    )
    if np.abs(uniform_times - times).max() > resolution:
        return None
    return np.maximum.accumulate(uniform_times - uniform_times[0] + times[0])
