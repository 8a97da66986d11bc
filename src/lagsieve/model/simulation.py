"""Free-run simulation, in which the model's outputs are fed back instead of measurements."""

import math
from collections.abc import Sequence

import numpy as np

from lagsieve.data.record import Record
from lagsieve.model.domain import describe_domain_violation
from lagsieve.model.equations import Model
from lagsieve.model.initial_state import (
    check_initial_conditions,
    initialize_segments,
    simulate_segments,
)
from lagsieve.model.kernels.program import build_program
from lagsieve.model.kernels.simulation import run_program
from lagsieve.model.segments import build_divergence_error, find_spans
from lagsieve.runtime.arrays import Floats


def simulate(model: Model, record: Record, warmup_sample_count: int) -> Floats:
    """Simulate one experiment without gaps, and return outputs x samples.

    The first `warmup_sample_count` outputs are the measured ones.
    """
    check_initial_conditions(model, record, warmup_sample_count)
    if model.hidden:
        simulation = simulate_record(model, record, warmup_sample_count)
        simulation[:, :warmup_sample_count] = record.output_values[:, :warmup_sample_count]
        return simulation
    # With no hidden state and no gap, the record already has the layout that the kernel needs.
    values, start = record.values.copy(), max(warmup_sample_count, model.max_lag)
    span = np.array([[start], [len(record)]])
    if (diverged_at := run_program(build_program(model), values, span[0], span[1])) >= 0:
        cause = describe_domain_violation(model, values, diverged_at)
        raise build_divergence_error(record, diverged_at, cause)
    _check_no_nan(values[len(model.inputs) :, start:], record, start)
    return values[len(model.inputs) :]


def simulate_record(
    model: Model, record: Record, warmup_sample_count: int, signals: Sequence[str] = ()
) -> Floats:
    """Simulate each experiment from its first `warmup_sample_count` measured outputs.

    The simulation restarts after a missing input. Return outputs x samples, with NaN at samples
    that were not simulated. `signals`, if given, are returned instead of the outputs.
    """
    warmup_sample_count = max(warmup_sample_count, model.max_lag)
    spans = find_spans(model, record, warmup_sample_count)
    segments, values = initialize_segments(model, record, spans, warmup_sample_count)
    simulate_segments(model, segments, values)
    outputs = values[len(model.inputs) : len(record.signals)]
    if signals:
        outputs = values[list(map(model.signals.index, signals))]
    simulation = np.full((len(outputs), len(record)), np.nan)
    for (first, start, stop), end in zip(spans.tolist(), segments.stops.tolist(), strict=True):
        start = max(start, first + warmup_sample_count)
        simulation[:, start:stop] = segment_outputs = outputs[:, end - (stop - start) : end]
        _check_no_nan(segment_outputs, record, start)
    return simulation


def _check_no_nan(outputs: Floats, record: Record, start: int) -> None:
    if math.isnan(outputs.sum()):  # NaN results from inf - inf
        raise build_divergence_error(record, start + int(np.isnan(outputs).any(axis=0).argmax()))
