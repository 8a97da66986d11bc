"""The segments of a record on which a model can be simulated, concatenated into one array."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress, pairwise

import numpy as np

from lagsieve.data.record import Record
from lagsieve.errors import DivergenceError
from lagsieve.model.equations import Model
from lagsieve.runtime.arrays import Floats, Indices, Mask
from lagsieve.runtime.jit import kernel


@dataclass(frozen=True, eq=False)
class SimulationSegments:
    """Concatenated segments, each preceded by `max_lag` presamples that hold its initial state.

    `source_indices` maps each sample to its row in `record`. `starts` and `stops` delimit the
    segments without their presamples. `steps_until_start` counts down over the presamples, and is 0
    within a segment.
    """

    record: Record
    source_indices: Indices
    steps_until_start: Indices
    starts: Indices
    stops: Indices

    def __len__(self) -> int:
        return len(self.starts)

    def build_values(self, model: Model) -> Floats:
        """Return a new signals x samples array to simulate in, with hidden signals at mid-range."""
        values = np.empty((len(model.signals), len(self.source_indices)))
        for row, signal in enumerate(model.signals):
            if signal in model.hidden:
                values[row] = model.get_range_center(signal)
            else:
                self.record[signal].take(self.source_indices, out=values[row], mode="clip")
        return values

    def build_start_mask(self) -> Mask:
        """Return a mask of the first presample of each segment."""
        start_mask = np.zeros(len(self.source_indices), bool)
        start_mask[:1] = start_mask[self.stops[:-1]] = True
        return start_mask

    def compute_state_indices(self, model: Model) -> Indices:
        """Return flat indices into `build_values`, as segments x `model.state_variables`."""
        return _compute_state_indices(model, model.signals, len(self.source_indices), self.starts)


def _compute_state_indices(
    model: Model, signals: Sequence[str], length: int, starts: Indices
) -> Indices:
    offsets = [signals.index(signal) * length - lag for signal, lag in model.state_variables]
    return starts[:, None] + np.array(offsets, np.int64)


def build_segments(model: Model, record: Record, spans: Indices) -> SimulationSegments:
    """Build one segment for each row (first, start, stop) of `spans`.

    Rows `start` to `stop` are simulated. Presamples that would precede row `first` repeat that row.
    """
    lengths = spans[:, 2] - spans[:, 1]
    stops = (lengths + model.max_lag).cumsum()
    source_indices, steps_until_start = np.empty((2, stops[-1] if len(stops) else 0), np.int64)
    starts = stops - lengths
    _fill_segment_indices(spans, model.max_lag, starts, stops, source_indices, steps_until_start)
    return SimulationSegments(record, source_indices, steps_until_start, starts, stops)


@kernel
def _fill_segment_indices(
    spans: Indices,
    presample_count: int,
    starts: Indices,
    stops: Indices,
    source_indices: Indices,
    steps_until_start: Indices,
) -> None:
    for segment in range(len(spans)):
        first, start, segment_start = spans[segment, 0], spans[segment, 1], starts[segment]
        for t in range(np.uint64(segment_start - presample_count), np.uint64(stops[segment])):
            source_indices[t] = max(start + np.int64(t) - segment_start, first)
            steps_until_start[t] = max(segment_start - np.int64(t), 0)


def find_spans(
    model: Model, record: Record, warmup_sample_count: int, horizon: int | None = None
) -> Indices:
    """Return a row (first, start, stop) for each segment with complete inputs.

    With `horizon`, split each segment into spans of that many samples. A span starts after the
    warm-up, or at the next row whose initial outputs are measured. With hidden signals it starts
    right after the dead time, because its initial state is fitted to the warm-up samples.
    """
    start_offset = model.dead_time if model.hidden else warmup_sample_count
    rows = [
        (a, a + start_offset, b)
        for a, b in find_complete_input_ranges(model, record)
        if b > a + max(warmup_sample_count, start_offset)
    ]
    spans = np.array(rows, np.int64).reshape(-1, 3)
    if horizon:
        counts = -((spans[:, 1] - spans[:, 2]) // horizon)
        spans = np.repeat(spans, counts, axis=0)
        spans[:, 1] += horizon * (
            np.arange(len(spans)) - np.repeat(counts.cumsum() - counts, counts)
        )
    if not model.hidden and _has_missing_initial_output(model, record, spans):
        has_initial_outputs = np.ones(len(record) + 1, bool)
        for signal, lag in model.state_variables:
            has_initial_outputs[lag:-1] &= ~np.isnan(record[signal][:-lag])
        valid_starts = np.flatnonzero(has_initial_outputs)
        spans[:, 1] = valid_starts[np.searchsorted(valid_starts, spans[:, 1])]
        spans = spans[spans[:, 1] < spans[:, 2]]
        spans = spans[np.unique(spans[:, 1], return_index=True)[1]]
    if horizon:
        spans[:-1, 2] = np.minimum(spans[:-1, 2], spans[1:, 1])
    return spans


def _has_missing_initial_output(model: Model, record: Record, spans: Indices) -> bool:
    if record.signals_with_missing_values.isdisjoint(model.outputs):
        return False
    state_indices = _compute_state_indices(model, record.signals, len(record), spans[:, 1])
    return math.isnan(record.values.take(state_indices, mode="clip").sum())


def find_complete_input_ranges(model: Model, record: Record) -> list[tuple[int, int]]:
    """Return the (start, stop) ranges, each within one experiment, with no used input missing."""
    return find_complete_ranges(record, model.used_inputs)


def find_complete_ranges(record: Record, signals: Sequence[str]) -> list[tuple[int, int]]:
    """Return the (start, stop) ranges, each within one experiment, with all of `signals`."""
    if not (incomplete_inputs := record.signals_with_missing_values.intersection(signals)):
        return record.experiments
    missing_mask = np.logical_or.reduce([np.isnan(record[signal]) for signal in incomplete_inputs])
    boundaries = np.union1d(record.experiment_offsets, np.flatnonzero(np.diff(missing_mask)) + 1)
    return list(compress(pairwise(boundaries.tolist()), ~missing_mask[boundaries[:-1]]))


def build_divergence_error(
    record: Record, sample: int, cause: str | None = None
) -> DivergenceError:
    """Return the error for record row `sample`, with the row relative to its experiment.

    `cause` describes an undefined term, if there is one.
    """
    experiment = int(record.find_experiment_indices(np.array(sample)))
    has_multiple_experiments = len(record.experiment_offsets) > 2
    return DivergenceError.from_cause(
        cause,
        int(sample - record.experiment_offsets[experiment]),
        experiment if has_multiple_experiments else None,
    )
