"""Detection, by value, of test samples that are also training samples.

Hashes of output windows propose alignments of the two records. On each alignment, a match is a
maximal range of rows in which all signals agree to within the rounding of their file formats.

Independent measurements also agree at times: while idle, or when a quantized output responds to a
repeated input. So a match counts only by the information in its outputs, and is coincidental if
the outputs next to it stay within a few quantization steps of each other.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from lagsieve.data.record import Record
from lagsieve.errors import InputError
from lagsieve.runtime.arrays import Floats, Indices, Mask

_HASH_WINDOW_LENGTHS = (1, 4, 16, 64, 256)
_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
_OFFSETS_PER_WINDOW_LENGTH = 4
_MAX_DIGITS = 12
_PRECISION_SAMPLE_COUNT = 2000
_MIN_MATCH_ROWS = 8
_MIN_MATCH_BITS = 40
#: An overlap has this many times the information of the best coincidental match.
_MIN_BITS_RATIO = 4
#: Outputs are near each other within this many quantization steps.
_NEAR_STEPS = 2.5
_MARGIN_ROWS = 16
#: A match with fewer output reversals can be the noise-free response to the same few steps.
_MIN_REVERSALS = 20


class Overlap(NamedTuple):
    """`row_count` rows from `test_start` equal those from `training_start`."""

    test_start: int
    training_start: int
    row_count: int


def check_no_overlap(
    training: Record, test: Record, label: str, warmup_sample_count: int | None = None
) -> None:
    """Raise `InputError` if `test`, named `label`, repeats samples of `training`.

    The first `warmup_sample_count` rows of each test experiment are not scored, so they may be
    training rows.
    """
    warmup_sample_count = max(warmup_sample_count or 0, 0)
    segments = [(start + warmup_sample_count, stop) for start, stop in test.experiments]
    if not (segments := [(start, stop) for start, stop in segments if start < stop]):
        return
    if (overlap := find_overlap(training, scored_record := test.select_segments(segments))) is None:
        return
    test_row = _describe_row(scored_record, overlap.test_start, warmup_sample_count)
    raise InputError(
        f"the test record {label} overlaps the training data: its {overlap.row_count:,} rows from "
        f"{test_row} equal the training rows from {_describe_row(training, overlap.training_start)}"
        ". Test on samples that the fit does not use"
    )


def _describe_row(record: Record, row: int, skipped_row_count: int = 0) -> str:
    experiment = int(record.find_experiment_indices(np.array(row)))
    suffix = f" of experiment {experiment + 1}" if len(record.experiments) > 1 else ""
    return f"row {row - record.experiment_offsets[experiment] + skipped_row_count:,}{suffix}"


def find_overlap(training: Record, test: Record) -> Overlap | None:
    """Return the most informative range of `test` that is a copy of `training` rows, if any.

    The records have the same signals. Missing values match anything, and training outputs of
    weight zero count as missing.
    """
    pair = _RecordPair.from_records(training, test)
    if duplicate := pair.find_duplicate_experiment():
        return duplicate
    best_overlap, best_bits, coincidental_bits = None, 0.0, 0.0
    for offset in sorted(set(pair.propose_offsets())):
        for overlap, bits, is_coincidental in pair.find_matches(offset):
            if is_coincidental:
                coincidental_bits = max(coincidental_bits, bits)
            elif bits > best_bits:
                best_overlap, best_bits = overlap, bits
    threshold = max(_MIN_MATCH_BITS, _MIN_BITS_RATIO * coincidental_bits)
    return best_overlap if best_bits >= threshold else None


@dataclass(frozen=True, eq=False)
class _RoundedRecord:
    """A record with the `resolution` of each of `values`: the step it may have been rounded to."""

    record: Record
    values: Floats
    resolution: Floats

    @classmethod
    def from_record(cls, record: Record) -> Self:
        values = record.values.copy()
        if record.weights is not None:
            values[len(record.inputs) :, record.weights == 0] = np.nan
        return cls(record, values, np.array([_estimate_resolution(row) for row in values]))


@dataclass(frozen=True, eq=False)
class _RecordPair:
    """A training record and a test record, compared at row offsets.

    An offset is a training row index minus the index of the test row aligned with it.
    `quantization_steps` holds the sensor quantization step of each output.
    """

    training: _RoundedRecord
    test: _RoundedRecord
    outputs: slice
    quantization_steps: Floats

    @classmethod
    def from_records(cls, training: Record, test: Record) -> Self:
        steps = [
            max(map(_estimate_quantization_step, signals))
            for signals in zip(training.output_values, test.output_values, strict=True)
        ]
        rounded_records = _RoundedRecord.from_record(training), _RoundedRecord.from_record(test)
        return cls(*rounded_records, slice(len(test.inputs), None), np.array(steps)[:, None])

    def compare_rows(self, rows: Indices, offset: int) -> tuple[Mask, Floats, Floats]:
        """Return which test `rows` match, and the outputs' absolute differences and steps."""
        difference = np.abs(self.test.values[:, rows] - self.training.values[:, rows + offset])
        resolutions = self.test.resolution[:, rows], self.training.resolution[:, rows + offset]
        max_resolution, min_resolution = np.maximum(*resolutions), np.minimum(*resolutions)
        # Values on the same grid must be equal. Otherwise both roundings add up.
        tolerance = 0.501 * max_resolution + np.minimum(0.5 * min_resolution, 0.25 * max_resolution)
        steps = np.maximum(max_resolution[self.outputs], self.quantization_steps)
        return ~(difference > tolerance).any(axis=0), difference[self.outputs], steps

    def find_duplicate_experiment(self) -> Overlap | None:
        """Find a test experiment equal to a whole training one, regardless of information."""
        starts_by_length: dict[int, list[int]] = {}
        for start, stop in self.training.record.experiments:
            starts_by_length.setdefault(stop - start, []).append(start)
        for start, stop in self.test.record.experiments:
            rows = np.arange(start, stop)
            for training_start in starts_by_length.get(len(rows), ()):
                offset = training_start - start
                if not self.compare_rows(rows[:_MARGIN_ROWS], offset)[0].all():
                    continue
                is_equal, difference, _ = self.compare_rows(rows, offset)
                is_compared = ~np.isnan(difference)
                if is_equal.all() and is_compared.sum() >= _MIN_MATCH_ROWS:
                    # Any two constant experiments at the same level are equal.
                    compared_outputs = np.where(
                        is_compared, self.test.values[self.outputs, rows], np.nan
                    )
                    maxima = np.fmax.reduce(compared_outputs, axis=1)
                    minima = np.fmin.reduce(compared_outputs, axis=1)
                    range_widths = maxima - minima
                    if (range_widths > 0).any() or len(self.training.record) == len(rows):
                        return Overlap(start, training_start, len(rows))
        return None

    def propose_offsets(self) -> Iterator[int]:
        """Yield the offsets at which most windows of an output have equal hashes."""
        for signal in range(self.outputs.start, len(self.test.values)):
            records = self.training, self.test
            rows = [np.flatnonzero(~np.isnan(record.values[signal])) for record in records]
            if min(map(len, rows)) < _MIN_MATCH_ROWS:
                continue
            values = [
                r.values[signal, present_indices]
                for r, present_indices in zip(records, rows, strict=True)
            ]
            step = max(
                np.quantile(record.resolution[signal, present_indices], 0.9, method="lower")
                for record, present_indices in zip(records, rows, strict=True)
            )
            if (changes := np.abs(np.diff(values[0]))).any():
                # A step far above the resolution makes double rounding rare.
                step = max(step, 10 ** np.floor(np.log10(np.median(changes[changes > 0])) - 2))
            hashes = [_hash_windows(np.rint(series / step) + 0.0) for series in values]
            for training_hashes, test_hashes in zip(*hashes, strict=False):
                _, training_indices, test_indices = np.intersect1d(
                    training_hashes, test_hashes, return_indices=True
                )
                offsets, counts = np.unique(
                    rows[0][training_indices] - rows[1][test_indices], return_counts=True
                )
                order = np.argsort(-counts, kind="stable")
                yield from offsets[order[:_OFFSETS_PER_WINDOW_LENGTH]].tolist()

    def find_matches(self, offset: int) -> Iterator[tuple[Overlap, float, bool]]:
        """Yield the best coincidental and the best other match, with their information in bits."""
        training, test = self.training.record, self.test.record
        rows = np.arange(max(-offset, 0), min(len(test), len(training) - offset))
        is_equal, difference, steps = self.compare_rows(rows, offset)
        is_compared = ~np.isnan(difference).all(axis=0)
        rows, is_equal = rows[is_compared], is_equal[is_compared]
        if np.count_nonzero(is_equal) < _MIN_MATCH_ROWS:
            return
        difference, steps = difference[:, is_compared], steps[:, is_compared]
        # A segment lies within one experiment of each record.
        training_experiments = training.find_experiment_indices(rows + offset)
        segments = test.find_experiment_indices(rows) + training_experiments
        labels = np.where(is_equal, segments, -1)
        edges = np.flatnonzero(np.diff(labels, prepend=-2, append=-2))
        is_match = is_equal[edges[:-1]] & (np.diff(edges) >= _MIN_MATCH_ROWS)
        starts, stops = edges[:-1][is_match], edges[1:][is_match]
        if not len(starts):
            return

        outputs = np.where(np.isnan(difference), np.nan, self.test.values[self.outputs, rows])
        bits, reversal_counts = _measure_information(outputs, steps, starts, stops)
        is_far = (difference > _NEAR_STEPS * steps).any(axis=0)
        lower = np.searchsorted(segments, segments[starts], "left")
        upper = np.searchsorted(segments, segments[starts], "right")
        margins = np.where(reversal_counts < _MIN_REVERSALS, 1, _MARGIN_ROWS)
        far_count_before = _sum_ranges(is_far, np.maximum(starts - margins, lower), starts)
        far_count_after = _sum_ranges(is_far, stops, np.minimum(stops + margins, upper))
        is_near_before = (starts > lower) & (far_count_before == 0)
        is_near_after = (stops < upper) & (far_count_after == 0)
        is_coincidental = is_near_before | is_near_after
        for group in map(np.flatnonzero, (is_coincidental, ~is_coincidental)):
            if len(group):
                best_index = group[bits[group].argmax()]
                first_row = int(rows[starts[best_index]])
                last_row = int(rows[stops[best_index] - 1])
                overlap = Overlap(first_row, first_row + offset, last_row - first_row + 1)
                yield overlap, float(bits[best_index]), bool(is_coincidental[best_index])


def _measure_information(
    outputs: Floats, steps: Floats, starts: Indices, stops: Indices
) -> tuple[Floats, Floats]:
    """Return for each row range the bits of the second differences, and the reversal count."""
    bits, reversal_counts = np.zeros((2, len(starts)))
    for output, output_steps in zip(outputs, steps, strict=True):
        present_indices = np.flatnonzero(~np.isnan(output))
        changes = np.diff(output[present_indices])
        row_bits = np.log2(
            1 + np.rint(np.abs(np.diff(changes)) / output_steps[present_indices[2:]])
        )
        bits += _sum_triples(row_bits, present_indices, starts, stops)
        change_indices = np.flatnonzero(changes)
        is_reversal = np.diff(np.sign(changes[change_indices])) != 0
        change_rows = np.concatenate(
            [present_indices[change_indices[:1]], present_indices[change_indices + 1]]
        )
        reversal_counts += _sum_triples(is_reversal, change_rows, starts, stops)
    return bits, reversal_counts


def _sum_triples(values: Floats | Mask, rows: Indices, starts: Indices, stops: Indices) -> Floats:
    """Sum for each row range those `values[i]` whose `rows[i : i + 3]` all lie within it."""
    first_indices = np.minimum(np.searchsorted(rows, starts), len(values))
    return _sum_ranges(
        values, first_indices, np.maximum(np.searchsorted(rows, stops) - 2, first_indices)
    )


def _sum_ranges(values: Floats | Mask, starts: Indices, stops: Indices) -> Floats:
    sums = np.concatenate([[0.0], np.cumsum(values)])
    return sums[stops] - sums[starts]


def _hash_windows(codes: Floats) -> Iterator[np.ndarray]:
    """Yield the hashes of all windows of `codes`, for each of `_HASH_WINDOW_LENGTHS` that fits."""
    hashes, length = codes.view(np.uint64), 1
    while length <= min(len(codes), _HASH_WINDOW_LENGTHS[-1]):
        if length in _HASH_WINDOW_LENGTHS:
            yield hashes
        mixed_hashes = (hashes ^ (hashes >> np.uint64(32))) * _HASH_MULTIPLIER
        leading_hashes = (mixed_hashes ^ (mixed_hashes >> np.uint64(29)))[:-length]
        hashes = leading_hashes * _HASH_MULTIPLIER + mixed_hashes[length:]
        length *= 2


def _estimate_resolution(signal: Floats) -> Floats:
    """Return the rounding step of each value: by decimals, significant digits or float32."""
    magnitudes = np.abs(np.nan_to_num(signal))
    is_nonzero = magnitudes > 1e-200
    if not is_nonzero.any():
        return np.ones(len(signal))
    decades = 10 ** np.floor(np.log10(np.where(is_nonzero, magnitudes, 1e-200)))
    rows = np.flatnonzero(is_nonzero)
    rows = rows[:: 1 + len(rows) // _PRECISION_SAMPLE_COUNT]
    scaled_mantissas = magnitudes[rows] / decades[rows] * 10.0 ** np.arange(_MAX_DIGITS)[:, None]
    is_integer = np.abs(scaled_mantissas - np.rint(scaled_mantissas)) <= 1e-14 * scaled_mantissas
    is_integer[-1] = True
    fraction_digits = is_integer.argmax(axis=0)
    decimal_step = min((decades[rows] / 10.0**fraction_digits).min(), 1.0)
    # A few round levels, such as 20 and 50, do not imply a format with so few digits.
    relative_step = 10.0 ** -max(fraction_digits.max(), 2)
    resolution = np.maximum(decimal_step, relative_step * decades)
    with np.errstate(over="ignore"):
        is_float32 = np.array_equal(magnitudes[rows].astype(np.float32), magnitudes[rows])
    if is_float32 or fraction_digits.max() in (7, 8):  # float32 is printed with 8 or 9 digits
        resolution = np.maximum(resolution, 2.0**-22 * magnitudes)
    return resolution


def _estimate_quantization_step(signal: Floats) -> float:
    """Return the median distance between adjacent levels if levels recur, and otherwise 0."""
    present_values = signal[~np.isnan(signal)]
    levels, counts = np.unique(present_values, return_counts=True)
    is_quantized = len(levels) > 1 and np.median(counts) > 1
    return float(np.median(np.diff(levels))) if is_quantized else 0.0
