"""Selection of the segments of a long record that the model search uses."""

import numpy as np

from lagsieve.data.record import Record
from lagsieve.diagnostics.variance_inflation import estimate_variance_inflation
from lagsieve.identify.hyperparameters import HYPERPARAMETERS

_MAX_SEGMENT_COUNT, _MIN_SEGMENT_LENGTH = 8, 1500
#: Subsampling hides the slow modes of a record, so it must reduce the rows by this factor.
_MIN_REDUCTION_FACTOR = 1.25


def compute_required_row_count(record: Record) -> int:
    """Return the row count that gives every output the target effective sample size."""
    outputs = (
        row[~np.isnan(row)][: HYPERPARAMETERS.search_row_limits[1]] for row in record.output_values
    )
    max_variance_inflation = max(
        estimate_variance_inflation(row - row.mean()) * len(record) / len(row) for row in outputs
    )
    return int(
        np.clip(
            HYPERPARAMETERS.target_effective_sample_size * max_variance_inflation,
            *HYPERPARAMETERS.search_row_limits,
        )
    )


def select_high_variance_segments(record: Record, target_row_count: int) -> Record:
    """Subsample `record` to about `target_row_count` rows.

    Split it into at most 8 partitions, and keep from each the segment with the largest product of
    valid sample count and normalized output variance. Return `record` unchanged if it has at most
    1.25 * `target_row_count` rows.
    """
    if len(record) <= _MIN_REDUCTION_FACTOR * target_row_count:
        return record
    segment_count = int(np.clip(target_row_count // _MIN_SEGMENT_LENGTH, 1, _MAX_SEGMENT_COUNT))
    segment_length = target_row_count // segment_count
    outputs, valid_mask = record.output_values, record.valid_mask
    variances = np.nanvar(outputs, axis=1) + 1e-300

    def score_segment(start: int) -> float:
        rows = slice(start, start + segment_length)
        segment = outputs[:, rows][:, valid_mask[rows]]
        if not segment.size:
            return 0
        return segment.shape[1] * (1e-9 + (segment.var(axis=1) / variances).sum())

    starts = range(0, len(record), segment_length)
    usable_starts = [s for s in starts if valid_mask[s : s + segment_length].any()] or [0]
    spans: list[tuple[int, int]] = []
    for partition in filter(len, np.array_split(usable_starts, segment_count)):
        start = max(partition.tolist(), key=score_segment)
        is_contiguous = spans and spans[-1][1] == start
        spans.append((spans.pop()[0] if is_contiguous else start, start + segment_length))
    return record.select_segments(record.split_at_experiments(spans))
