"""Unwrapping of periodic signals, such as angles, onto the branch on which a model was fitted."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from lagsieve.data.record import Period, Record
from lagsieve.data.simulation_arguments import SimulationSetup
from lagsieve.diagnostics.sentinels import find_sentinel_samples
from lagsieve.runtime.arrays import Floats, Mask


def unwrap_record(
    record: Record, periods: Mapping[str, Period], history: Record | None = None
) -> Record:
    """Return `record` with the signals in `periods` unwrapped, unless they already are.

    Each experiment is unwrapped separately. The first one continues the unwrapped `history`.
    """
    if record.periods or not periods:
        return record
    values = record.values.copy()
    for index, signal in enumerate(record.signals):  # inputs first, as outputs refer to them
        if (period := periods.get(signal)) is None:
            continue
        valid_mask = find_valid_samples(record[signal], period)
        for start, stop in record.experiments:
            rows = start + np.flatnonzero(valid_mask[start:stop])
            if not len(rows):
                continue
            angles = np.unwrap(values[index, rows], period=period.length)
            deviations = angles[:1] - period.offset
            if period.command is not None:
                deviations = angles - values[record.signals.index(period.command), rows]
                deviations -= period.offset
            elif history is not None and not start:
                past_angles = history[signal][~np.isnan(history[signal])]
                deviations = angles[:1] - np.append(period.offset, past_angles)[-1]
            if len(deviations := deviations[~np.isnan(deviations)]):
                angles -= period.length * np.round(np.median(deviations) / period.length)
            values[index, rows] = angles
    return replace(record, values=values, periods=periods)


def unwrap_setup(setup: SimulationSetup, periods: Mapping[str, Period]) -> SimulationSetup:
    """Return `setup` with the signals in `periods` unwrapped."""
    return setup._replace(record=unwrap_record(setup.record, periods))


def find_valid_samples(values: Floats, period: Period) -> Mask:
    """Return the mask of `values` that are neither missing nor sentinels outside the interval."""
    is_outside = (values < period.low) | (values > period.high)
    return ~np.isnan(values) & ~(is_outside & find_sentinel_samples(values))
