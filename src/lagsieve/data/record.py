"""The record: named signals over one or more experiments, with missing samples."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import compress, pairwise
from typing import Any, NamedTuple, Self

import numpy as np

from lagsieve.errors import TooFewRowsError
from lagsieve.runtime.arrays import Floats, Indices, Mask

#: Maximum element count (rows x columns) of a record or a lag table: 8 GB of float64.
MAX_ELEMENT_COUNT = 1_000_000_000
#: A zero-weight value is an outlier if it lies this many range widths outside the other values.
_OUTLIER_RANGE_WIDTHS = 2.0


class Variable(NamedTuple):
    """A signal delayed by `lag` samples."""

    signal: str
    lag: int

    def __str__(self) -> str:
        return f"{self.signal}[t-{self.lag}]" if self.lag else f"{self.signal}[t]"


class Period(NamedTuple):
    """The interval [`low`, `high`) to which a signal wraps, and the branch of its unwrapped values.

    The unwrapped signal starts within half a period of `offset`. If it tracks the input `command`,
    its median difference from that input is within half a period of `offset` instead.
    """

    low: float
    high: float
    command: str | None = None
    offset: float = 0.0

    @property
    def length(self) -> float:
        return self.high - self.low

    def wrap_values(self, values: Floats) -> Floats:
        # The second modulo maps a tiny negative value, which the first rounds to `length`, to 0.
        return self.low + (values - self.low) % self.length % self.length

    def align_values(self, values: Floats, reference: Floats) -> Floats:
        """Shift each of `values` by whole periods to be nearest to `reference`."""
        return values - self.length * np.round((values - reference) / self.length)


class RowMapping(NamedTuple):
    """The rows of a user's table: their pandas index (or None), and the sample index of each."""

    labels: Any
    sample_indices: Indices | slice


@dataclass(frozen=True, eq=False)
class Record:
    """Input and output signals, with the experiments concatenated along the time axis.

    `values` is signals x samples, inputs first, with NaN for a missing value. Experiment i is the
    samples `experiment_offsets[i]` to `experiment_offsets[i + 1]`. `weights` and `times` have one
    entry per sample; `times` holds dates, or numbers in `time_unit`, the unit of `sample_time`.
    `row_mappings` maps results back to the rows of each experiment's output table. `periods`
    lists the signals that have been unwrapped.
    """

    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    values: Floats
    experiment_offsets: Indices
    weights: Floats | None = None
    sample_time: float | None = None
    times: np.ndarray | None = None
    row_mappings: tuple[RowMapping, ...] = ()
    time_unit: str | None = None
    periods: Mapping[str, Period] = field(default_factory=dict)

    def __len__(self) -> int:
        return self.values.shape[1]

    def __getitem__(self, signal: str) -> Floats:
        return self.values[self.signals.index(signal)]

    @property
    def signals(self) -> tuple[str, ...]:
        return self.inputs + self.outputs

    @property
    def output_values(self) -> Floats:
        """The output rows of `values`, as outputs x samples."""
        return self.values[len(self.inputs) :]

    @property
    def experiments(self) -> list[tuple[int, int]]:
        """The (start, stop) segment of each experiment."""
        return list(pairwise(self.experiment_offsets.tolist()))

    @cached_property
    def ranges(self) -> dict[str, tuple[float, float]]:
        """The (minimum, maximum) of each signal."""
        minimum, maximum = np.fmin.reduce(self.values, axis=1), np.fmax.reduce(self.values, axis=1)
        return dict(
            zip(self.signals, zip(minimum.tolist(), maximum.tolist(), strict=True), strict=True)
        )

    @cached_property
    def varying_signals(self) -> frozenset[str]:
        """The signals that are not constant."""
        return frozenset(
            signal for signal, (minimum, maximum) in self.ranges.items() if minimum < maximum
        )

    @property
    def varying_inputs(self) -> list[str]:
        return [signal for signal in self.inputs if signal in self.varying_signals]

    @cached_property
    def signals_with_missing_values(self) -> frozenset[str]:
        """The signals that contain NaN."""
        sums = self.values.sum(axis=1).tolist()
        return frozenset(compress(self.signals, map(math.isnan, sums)))

    @cached_property
    def variances(self) -> Floats:
        """The variance of each output, ignoring NaN."""
        return np.nanvar(self.output_values, axis=1)

    @cached_property
    def noise_std_upper_bounds(self) -> dict[str, float]:
        """An upper bound on the white noise standard deviation of each output.

        The bound is sqrt(mean(d^2) / 6) for the second differences d, or infinity if that is 0.
        """
        second_differences = (np.diff(row, 2) for row in self.output_values)
        squares = (differences[~np.isnan(differences)] ** 2 for differences in second_differences)
        upper_bounds = (
            math.sqrt(output_squares.mean() / 6) if output_squares.any() else math.inf
            for output_squares in squares
        )
        return dict(zip(self.outputs, upper_bounds, strict=True))

    @cached_property
    def complete_mask(self) -> Mask:
        """The samples at which no signal is missing."""
        return np.count_nonzero(np.isnan(self.values), axis=0) == 0

    @cached_property
    def valid_mask(self) -> Mask:
        """The complete samples that have a positive weight."""
        return (
            self.complete_mask if self.weights is None else self.complete_mask & (self.weights > 0)
        )

    def wrap_outputs(self, values: Floats) -> Floats:
        """Return `values` (outputs x samples) with each periodic output wrapped to its interval."""
        if not self.periods:
            return values
        return np.array(
            [
                self.periods[name].wrap_values(row) if name in self.periods else row
                for name, row in zip(self.outputs, values, strict=True)
            ]
        )

    def wrap_band(self, lower: Floats, upper: Floats) -> tuple[Floats, Floats]:
        """Wrap the limits of a band. One that is wider than the period becomes the interval."""
        wrapped_lower, wrapped_upper = self.wrap_outputs(lower), self.wrap_outputs(upper)
        for index, name in enumerate(self.outputs):
            if period := self.periods.get(name):
                is_full = upper[index] - lower[index] >= period.length
                wrapped_lower[index, is_full], wrapped_upper[index, is_full] = period[:2]
        return wrapped_lower, wrapped_upper

    def split_at_experiments(self, segments: Iterable[tuple[int, int]]) -> list[tuple[int, int]]:
        """Split the (start, stop) `segments` at the experiment boundaries."""
        return [
            (max(start, experiment_start), min(stop, experiment_stop))
            for start, stop in segments
            for experiment_start, experiment_stop in self.experiments
            if experiment_start < stop and experiment_stop > start
        ]

    def find_experiment_indices(self, sample_indices: Indices) -> Indices:
        """Return the index of the experiment that contains each of `sample_indices`."""
        return np.searchsorted(self.experiment_offsets, sample_indices, side="right") - 1

    def find_usable_rows(
        self, variables: Iterable[Variable], targets: Sequence[str], min_row_count: int = 1
    ) -> Indices:
        """Return the positive-weight samples at which all `targets` and `variables` are present.

        Raise `TooFewRowsError` if there are fewer than `min_row_count`.
        """
        required_variables = {*variables, *(Variable(target, 0) for target in targets)}
        max_lag = max(variable.lag for variable in required_variables)
        usable_mask = np.ones(len(self), bool) if self.weights is None else self.weights > 0
        for start, stop in self.experiments:
            usable_mask[start : min(start + max_lag, stop)] = False
        candidate_row_count = int(usable_mask.sum())

        excluded_masks: dict[str, Mask] = {}
        for signal in self.signals:
            lags = [lag for name, lag in required_variables if name == signal and lag < len(self)]
            if lags and signal in self.signals_with_missing_values:
                missing_mask = np.isnan(self[signal])
                excluded_masks[signal] = np.zeros(len(self), bool)
                for lag in lags:
                    excluded_masks[signal][lag:] |= missing_mask[: len(self) - lag]
                usable_mask &= ~excluded_masks[signal]

        rows = np.flatnonzero(usable_mask)
        if len(rows) >= min_row_count:
            return rows
        message = f"only {len(rows)} usable rows remain, and at least {min_row_count} are needed"
        if candidate_row_count >= min_row_count:
            limiting_signal = max(excluded_masks, key=lambda signal: excluded_masks[signal].sum())
            missing_count = np.isnan(self[limiting_signal]).sum()
            raise TooFewRowsError(
                f"{message}: {limiting_signal!r} has {missing_count} missing samples"
            )
        size_description = f"{len(self)} samples"
        if self.weights is not None and not self.weights.all():
            size_description += f" ({np.count_nonzero(self.weights)} of positive weight)"
        raise TooFewRowsError(
            f"{message}: the record has {size_description}, and the maximum lag is {max_lag}"
        )

    def mask_zero_weight_outliers(self) -> Self:
        """Return a copy with NaN for zero-weight outliers and trailing zero-weight samples.

        No weighted row reads the trailing samples of an experiment. An outlier, such as a logger's
        sentinel value -9999, would distort the ranges and centers, and drive the free-run
        simulation.
        """
        if self.weights is None or self.weights.all():
            return self
        positive_weight_mask, values = self.weights > 0, self.values.copy()
        for start, stop in self.experiments:
            last_weighted_index = np.flatnonzero(positive_weight_mask[start:stop]).max(initial=-1)
            values[:, start + last_weighted_index + 1 : stop] = np.nan
        for row in values:
            present_mask = ~np.isnan(row)
            weighted_values = row[positive_weight_mask & present_mask]
            preceding_values = row[:-1][positive_weight_mask[1:] & present_mask[:-1]]
            if len(weighted_values) and len(preceding_values):
                # The weights may select a narrow range of a signal. Include the quartiles of the
                # preceding samples, so that typical lagged values are not outliers.
                reference_values = np.append(
                    weighted_values, np.quantile(preceding_values, [0.25, 0.75])
                )
                if margin := _OUTLIER_RANGE_WIDTHS * np.ptp(reference_values):
                    lower_bound = reference_values.min() - margin
                    upper_bound = reference_values.max() + margin
                    row[(row < lower_bound) | (row > upper_bound)] = np.nan
        return replace(self, values=values)

    def select_outputs(self, outputs: Sequence[str]) -> Self:
        """Return a record with all inputs and only these `outputs`."""
        if tuple(outputs) == self.outputs:
            return self
        rows = [self.signals.index(signal) for signal in (*self.inputs, *outputs)]
        return replace(self, outputs=tuple(outputs), values=self.values[rows])

    def select_segments(self, segments: Iterable[tuple[int, int]]) -> Self:
        """Return a record with one experiment for each (start, stop) in `segments`."""
        slices = [slice(start, stop) for start, stop in segments]
        weights, times = self.weights, self.times
        if weights is not None:
            weights = np.concatenate([weights[segment] for segment in slices])
        return replace(
            self,
            values=np.concatenate([self.values[:, segment] for segment in slices], axis=1),
            experiment_offsets=np.cumsum(
                [0, *(segment.stop - segment.start for segment in slices)]
            ),
            weights=weights,
            times=None if times is None else np.concatenate([times[segment] for segment in slices]),
            row_mappings=(),
        )
