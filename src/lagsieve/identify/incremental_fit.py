"""The state of `partial_fit`: weights and outliers are resolved before the recursive update."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from lagsieve.data.record import Record
from lagsieve.diagnostics.angles import unwrap_record
from lagsieve.diagnostics.weights import remove_biased_covariance
from lagsieve.identify.preprocessing.excitation import MIN_VALIDATION_ROW_COUNT
from lagsieve.identify.preprocessing.outliers import format_sample, remove_record_outliers
from lagsieve.identify.preprocessing.prediction_outliers import (
    find_prediction_outliers,
    get_lookahead,
    get_lookback,
)
from lagsieve.identify.preprocessing.weighting import WeightFunction, compute_weights
from lagsieve.model.equations import Caution, Model
from lagsieve.model.prediction import predict
from lagsieve.model.recursive_estimation import RecursiveEstimator
from lagsieve.runtime.arrays import Mask

_CAUTION_PREFIX = "partial_fit excluded"


@dataclass(frozen=True, eq=False)
class _Totals:
    """Running totals over batches. The arrays have one element for each signal."""

    outlier_counts: np.ndarray
    last_outliers: np.ndarray  # their times or row indices, as text
    row_count: int = 0
    weight_sum: float = 0.0
    weight_count: int = 0


@dataclass(frozen=True, eq=False)
class _Batch:
    """The data of one call, with the state from before it, so that it can be processed again."""

    record: Record
    forgetting: float
    is_continuation: bool
    record_outliers: Mask  # signals x samples: those that are found without the model
    outliers: Mask  # all of them
    estimator: RecursiveEstimator
    totals: _Totals


@dataclass(frozen=True, eq=False)
class IncrementalFit:
    """A recursive estimate, and the latest batches. `model` is the estimate with its cautions.

    Later rows can show that a sample was an outlier, or that a presumed outlier was the onset of a
    change. The batches from that sample on are then processed again.
    """

    model: Model
    estimator: RecursiveEstimator
    totals: _Totals
    batches: tuple[_Batch, ...] = ()
    training_record: Record | None = None  # until the first batch, which may continue it

    @classmethod
    def from_model(cls, model: Model, training_record: Record | None) -> Self:
        """Start from `model`, at the end of `training_record` if that is available."""
        signal_count = len(model.inputs) + len(model.outputs)
        totals = _Totals(np.zeros(signal_count, int), np.full(signal_count, "", object))
        estimator = RecursiveEstimator.from_model(model, training_record)
        return cls(model, estimator, totals, training_record=training_record)

    def update(
        self, record: Record, forgetting: float, weight_function: WeightFunction | None
    ) -> Self:
        """Return the state after `record`, which is also weighted by `weight_function` if given."""
        model = self.estimator.model
        history = self.training_record
        if self.batches and self.model.periods:
            values = [np.where(b.outliers, np.nan, b.record.values) for b in self.batches]
            history = replace(record, values=np.hstack(values))
        record = unwrap_record(record, self.model.periods, history)
        outliers = np.zeros(record.values.shape, bool)
        if len(record) >= MIN_VALIDATION_ROW_COUNT:
            outliers = np.isnan(remove_record_outliers(record, model)[0].values)
            outliers &= ~np.isnan(record.values)
        is_continuation = bool(self.batches) and self.estimator.is_continuation(record)
        batch = _Batch(
            record, forgetting, is_continuation, outliers, outliers, self.estimator, self.totals
        )
        batches = [*self.batches, batch]
        recent_record, masks = _classify_samples(batches)
        if weight_function is not None:
            predictions = predict(model, recent_record, 1)[:, -len(record) :]
            weighted_record = replace(
                record, weights=compute_weights(record, weight_function, predictions)
            )
            batches[-1] = replace(batch, record=weighted_record)

        is_changed = [
            not np.array_equal(b.outliers, m) for b, m in zip(batches, masks, strict=True)
        ]
        first_changed_index = [*is_changed[:-1], True].index(True)
        estimator = batches[first_changed_index].estimator
        totals = batches[first_changed_index].totals
        for index in range(first_changed_index, len(batches)):
            batch = replace(
                batches[index], outliers=masks[index], estimator=estimator, totals=totals
            )
            batches[index], (estimator, totals) = batch, _process_batch(batch)

        updated_model = _add_cautions(estimator.model, totals).copy_periods(record)
        if self.model.covariance is None:  # weights have biased an earlier update
            updated_model = replace(updated_model, covariance=None, notes=self.model.notes)
        else:
            updated_model = remove_biased_covariance(updated_model, recent_record)
        return type(self)(updated_model, estimator, totals, _drop_old_batches(batches, model))


def _classify_samples(batches: list[_Batch]) -> tuple[Record, list[Mask]]:
    """Return the latest rows without their outliers, and the outlier mask of each batch.

    The rows are those of the last batch, after enough earlier rows to classify them. The
    classification of a row is final once `get_lookahead` rows follow it.
    """
    model, record = batches[-1].estimator.model, batches[-1].record
    offsets = np.cumsum([0, *(len(batch.record) for batch in batches)])
    provisional_start = max(offsets[-2] - get_lookahead(model), 0)
    first_row = max(provisional_start - get_lookback(model), 0)
    starts = [
        offset + batch.record.experiment_offsets[int(batch.is_continuation) : -1]
        for offset, batch in zip(offsets, batches, strict=False)
    ]
    experiment_offsets = (
        np.unique(np.concatenate([*starts, [first_row, offsets[-1]]]).clip(first_row)) - first_row
    )
    values = np.hstack([batch.record.values for batch in batches])[:, first_row:]
    outliers = np.hstack([batch.outliers for batch in batches])
    # The provisional rows of earlier batches are classified again.
    known_outliers = np.hstack([batch.record_outliers for batch in batches])[:, first_row:]
    known_outliers[:, : provisional_start - first_row] = outliers[:, first_row:provisional_start]
    # Repetitions of a sentinel value that is a final outlier are outliers too.
    for row, mask in zip(values, known_outliers, strict=True):
        if provisional_start > first_row and mask[provisional_start - first_row - 1]:
            tail = row[provisional_start - first_row - 1 :]
            mask[provisional_start - first_row - 1 :] |= np.logical_and.accumulate(tail == tail[0])
    recent_record = Record(
        record.inputs, record.outputs, np.where(known_outliers, np.nan, values), experiment_offsets
    )
    checkpoint_index = int(np.searchsorted(offsets, provisional_start, "right")) - 1
    checkpoint = batches[checkpoint_index].estimator.model
    # Provisionally accepted outliers must not widen the ranges that they are tested against.
    reference_model = replace(model, ranges=checkpoint.ranges)
    is_outlier = known_outliers | find_prediction_outliers(reference_model, recent_record)
    outliers[:, provisional_start:] = is_outlier[:, provisional_start - first_row :]
    weights = np.concatenate([_get_weights(batch.record) for batch in batches])[first_row:]
    recent_record = replace(
        recent_record, values=np.where(outliers[:, first_row:], np.nan, values), weights=weights
    )
    return recent_record, np.hsplit(outliers, offsets[1:-1])


def _get_weights(record: Record) -> np.ndarray:
    return np.ones(len(record)) if record.weights is None else record.weights


def _process_batch(batch: _Batch) -> tuple[RecursiveEstimator, _Totals]:
    """Update the estimator with `batch`, without outliers and with weights of running mean 1."""
    record, totals, weights = batch.record, batch.totals, batch.record.weights
    last_outliers = totals.last_outliers.copy()
    for index, row in zip(*np.nonzero(batch.outliers), strict=True):
        last_outliers[index] = format_sample(record, row, totals.row_count)
    totals = replace(
        totals,
        outlier_counts=totals.outlier_counts + batch.outliers.sum(axis=1),
        last_outliers=last_outliers,
        row_count=totals.row_count + len(record),
    )
    if weights is not None and weights.any():
        weight_sum = totals.weight_sum + float(weights.sum())
        weight_count = totals.weight_count + int(np.count_nonzero(weights))
        totals = replace(totals, weight_sum=weight_sum, weight_count=weight_count)
        weights = weights * (weight_count / weight_sum)
    record = replace(
        record, values=np.where(batch.outliers, np.nan, record.values), weights=weights
    )
    return batch.estimator.update_coefficients(record, batch.forgetting), totals


def _add_cautions(model: Model, totals: _Totals) -> Model:
    """Return `model` with one caution for each signal that has had outliers in the stream."""
    cautions = [
        caution for caution in model.cautions if not caution.message.startswith(_CAUTION_PREFIX)
    ]
    for index in np.flatnonzero(totals.outlier_counts):
        signal, count = model.signals[index], totals.outlier_counts[index]
        message = (
            f"{_CAUTION_PREFIX} {count:,} sample{'s' * int(count > 1)} of {signal} as sentinel "
            f"values, spikes or stuck readings (latest: {totals.last_outliers[index]}). If they "
            "are real, the model does not describe them."
        )
        cautions.append(Caution("outliers", signal, message))
    return replace(model, cautions=tuple(cautions))


def _drop_old_batches(batches: list[_Batch], model: Model) -> tuple[_Batch, ...]:
    """Return the batches that hold the rows which the next classification reads."""
    row_counts = np.cumsum([len(batch.record) for batch in reversed(batches)])
    count = np.searchsorted(row_counts, get_lookahead(model) + get_lookback(model)) + 1
    return tuple(batches[-count:])
