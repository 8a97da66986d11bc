"""Initial conditions for simulating a record whose outputs are sampled slower than the model."""

from dataclasses import replace

import numpy as np

from lagsieve.data.record import Record
from lagsieve.model.equations import Model
from lagsieve.model.segments import find_complete_input_ranges, find_spans
from lagsieve.runtime.arrays import Mask

#: The fraction of a segment that a simulation may skip to start from measured outputs only.
_MAX_SKIPPED_FRACTION = 0.1


def interpolate_initial_outputs(
    model: Model, record: Record, warmup_sample_count: int
) -> tuple[Record, Mask]:
    """Interpolate the first outputs of each segment that lacks consecutive measured outputs.

    Return the record and a mask of the rows up to the last measurement used in the interpolation.
    Those rows must not be scored.
    """
    is_initial = np.zeros(len(record), bool)
    if (
        model.hidden
        or not model.state_variables
        or record.signals_with_missing_values.isdisjoint(model.outputs)
    ):
        return record, is_initial
    warmup_sample_count = max(warmup_sample_count, model.max_lag)
    simulation_starts = {
        first: start for first, start, _ in find_spans(model, record, warmup_sample_count).tolist()
    }
    values = record.values.copy()
    for first, stop in find_complete_input_ranges(model, record):
        outputs = values[len(record.inputs) :, first:stop]
        measurements = [(row, np.flatnonzero(~np.isnan(row))) for row in outputs]
        measurements = [(row, indices) for row, indices in measurements if len(indices)]
        first_measured_row = max((indices[0] for _, indices in measurements), default=0)
        earliest_start = warmup_sample_count + first_measured_row
        skipped_count = simulation_starts.get(first, stop) - first - earliest_start
        if skipped_count <= _MAX_SKIPPED_FRACTION * (stop - first):
            continue
        for row, indices in measurements:
            used_indices = indices[: np.searchsorted(indices, earliest_start - 1) + 1]
            row[used_indices[0] : used_indices[-1]] = np.interp(
                np.arange(used_indices[0], used_indices[-1]), used_indices, row[used_indices]
            )
            is_initial[first : first + used_indices[-1] + 1] = True
    return replace(record, values=values), is_initial
