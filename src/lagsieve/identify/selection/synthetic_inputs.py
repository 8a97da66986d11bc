"""Inputs such as the plant may meet next, made from those that it has met."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from lagsieve.data.record import Record
from lagsieve.identify.hyperparameters import TUNING
from lagsieve.runtime.arrays import Floats

Random = np.random.RandomState
_PIECES = 6
#: A short record gives short probes, and more of them, so that chance matters no more.
_MOST_REPEATS = 4
_MOST_HOLDS = 8


def probes(record: Record, random: Random) -> Record:
    """Each experiment begins as a part of the record does, and has no later output."""
    inputs = _without_gaps(record.values[: len(record.inputs)])
    length = min(len(record), max(TUNING.probe_rows, len(record) // 4))
    lead = min(2 * TUNING.window, len(record))
    starts = _clean_starts(record, lead)
    parts = []
    for kind in KINDS * min(max(TUNING.probe_rows // length, 1), _MOST_REPEATS):
        start = random.choice(starts)
        part = np.full((len(record.signals), lead + length), np.nan)
        part[:, :lead] = record.values[:, start : start + lead]
        onward = np.roll(inputs, -start, axis=1)
        part[: len(inputs)] = np.hstack([onward[:, :lead], kind(onward, length, random)])
        parts.append(part)
    bounds = (lead + length) * np.arange(len(parts) + 1)
    return replace(
        record, values=np.hstack(parts), bounds=bounds, weights=None, times=None, rows=()
    )


def holds(record: Record, length: int) -> Record:
    """An experiment for each extreme of each input: from there on, all inputs stand still."""
    inputs = _without_gaps(record.values[: len(record.inputs)])
    lead = min(TUNING.window, len(record))
    starts = _clean_starts(record, lead)
    ends = inputs[:, starts + lead - 1]
    picks = starts[np.unique([*ends.argmin(axis=1), *ends.argmax(axis=1), 0])[:_MOST_HOLDS]]
    rows = picks[:, None] + np.minimum(np.arange(lead + length), lead - 1)
    values = np.concatenate([inputs, record.measured])[:, rows]
    values[len(inputs) :, :, lead:] = np.nan
    bounds = (lead + length) * np.arange(len(picks) + 1)
    return Record(record.inputs, record.outputs, values.reshape(len(values), -1), bounds)


def _without_gaps(inputs: Floats) -> Floats:
    times = np.arange(inputs.shape[1])
    filled = [np.interp(times, times[~np.isnan(row)], row[~np.isnan(row)]) for row in inputs]
    return np.reshape(filled, inputs.shape)


def _clean_starts(record: Record, lead: int) -> np.ndarray:
    """Where `lead` samples of one experiment hold as many measurements as they can."""
    starts = np.arange(len(record) - lead + 1)
    sums = np.append(0, np.cumsum(record.counted))
    is_whole = record.experiment_of(starts) == record.experiment_of(starts + lead - 1)
    counts = (sums[starts + lead] - sums[starts] + 1) * is_whole
    return starts[counts == counts.max()]


def _played(inputs: Floats, times: np.ndarray) -> Floats:
    """The record is played forwards and then backwards, so that it never jumps."""
    count = inputs.shape[1]
    times = times.astype(int) % (2 * count)
    return inputs[:, np.minimum(times, 2 * count - 1 - times)]


def _spliced(inputs: Floats, length: int, random: Random) -> Floats:
    piece = -(-length // _PIECES)
    starts = random.randint(0, inputs.shape[1] - piece + 1, (_PIECES, 1))
    return inputs[:, (starts + np.arange(piece)).ravel()[:length]]


def _rescaled(inputs: Floats, length: int, random: Random) -> Floats:
    """Each piece of each input has a gain and an offset of its own, and keeps the input's sign."""
    mean, spread = inputs.mean(axis=1, keepdims=True), inputs.std(axis=1, keepdims=True)
    piece = np.arange(length) * _PIECES // length
    gains, offsets = random.uniform(-1, 1, (2, len(inputs), _PIECES))[..., piece]
    moved = (_spliced(inputs, length, random) - mean) * (1 + 0.3 * gains)
    moved += mean + 0.4 * spread * offsets
    low, high = inputs.min(axis=1, keepdims=True), inputs.max(axis=1, keepdims=True)
    return np.clip(moved, np.where(low >= 0, 0, -np.inf), np.where(high <= 0, 0, np.inf))


def _shifted(inputs: Floats, length: int, random: Random) -> Floats:
    """Each input from another time, so that inputs that moved together come apart."""
    rows = [_spliced(row[None], length, random) for row in inputs]
    return np.reshape(rows, (len(inputs), length))


def _faster(inputs: Floats, length: int, random: Random) -> Floats:
    return _played(inputs, 2 * np.arange(length))


def _slower(inputs: Floats, length: int, random: Random) -> Floats:
    return _played(inputs, random.randint(inputs.shape[1]) + np.arange(length) / 2)


def _held(inputs: Floats, length: int, random: Random) -> Floats:
    """Still at levels that it had, at each of which a model of a stable plant settles."""
    levels = inputs[:, random.randint(inputs.shape[1], size=_PIECES)]
    return levels[:, np.arange(length) * _PIECES // length]


KINDS: tuple[Callable[[Floats, int, Random], Floats], ...] = (
    _spliced, _rescaled, _shifted, _faster, _slower, _held,
)  # fmt: skip
