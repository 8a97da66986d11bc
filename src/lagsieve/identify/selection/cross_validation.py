"""Cross-validation of one model, by refitting it without each fold."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from lagsieve.data.record import Record
from lagsieve.diagnostics.variance_inflation import find_period
from lagsieve.errors import DivergenceError, TooFewRowsError
from lagsieve.identify.estimation.optimizer import SimulationFit
from lagsieve.identify.estimation.state_prior import prepare_for_simulation
from lagsieve.identify.families import resolve_family_dependencies
from lagsieve.identify.families.base import (
    Candidate,
    SearchContext,
)
from lagsieve.identify.families.search import search_families
from lagsieve.identify.hyperparameters import HYPERPARAMETERS
from lagsieve.identify.preprocessing.excitation import MIN_VALIDATION_ROW_COUNT
from lagsieve.model.equations import Model
from lagsieve.model.simulation import simulate_record
from lagsieve.runtime.arrays import Floats

_MIN_PERIOD = 200


@dataclass(frozen=True, eq=False)
class Fold:
    """A split of the record into training and held-out data."""

    training: Record
    held_out: Record


@dataclass(frozen=True, eq=False)
class FreeRunSimulation:
    """A free-run simulation of `record`, initialized from its first measured outputs."""

    record: Record
    values: Floats  # outputs x samples; infinite if it diverged

    @classmethod
    def from_model(
        cls,
        model: Model,
        record: Record,
        warmup_sample_count: int = HYPERPARAMETERS.warmup_sample_count,
    ) -> FreeRunSimulation:
        """Simulate `model`, holding the last measurement during any warm-up beyond the default."""
        record, warmup_sample_count = (
            record.select_outputs(model.outputs),
            max(warmup_sample_count, model.warmup),
        )
        try:
            values = simulate_record(model, record, warmup_sample_count)
        except DivergenceError:
            return cls(record, np.full_like(record.output_values, np.inf))
        for start, stop in (
            record.experiments if warmup_sample_count > HYPERPARAMETERS.warmup_sample_count else ()
        ):
            warmup_stop = min(start + HYPERPARAMETERS.warmup_sample_count, stop)
            values[:, warmup_stop : min(start + warmup_sample_count, stop)] = record.output_values[
                :, warmup_stop - 1 : warmup_stop
            ]
        return cls(record, values)

    @cached_property
    def rmse(self) -> Floats:
        """The weighted RMSE of each output, or NaN if no sample is both simulated and measured."""
        squared_errors, weights = (
            (self.values - self.record.output_values) ** 2,
            self.record.weights,
        )
        weights = ~np.isnan(squared_errors) * (1.0 if weights is None else weights)
        with np.errstate(invalid="ignore"):
            return np.sqrt(np.nansum(squared_errors * weights, axis=1) / weights.sum(axis=1))


@dataclass(frozen=True, eq=False)
class FoldResult:
    """A model's `fit` to the training data of a fold, and its simulation of the held-out data."""

    fit: SimulationFit
    simulation: FreeRunSimulation


def split_folds(record: Record) -> list[Fold]:
    """Return the folds that hold out the first and the last quarter of `record`.

    A periodic record is split within every period, so that no held-out row has a copy in training.
    """
    period = find_period(record.values, _MIN_PERIOD) if record.inputs else None
    length = period or len(record)

    def select_range(start: int, stop: int) -> Record:
        period_starts = range(0, len(record) - start, length)
        return record.select_segments(
            record.split_at_experiments((s + start, s + stop) for s in period_starts)
        )

    if np.count_nonzero(record.valid_mask) < MIN_VALIDATION_ROW_COUNT:
        return []
    # The quarters are those of the measured samples, which may not span the whole record.
    measured_indices = np.arange(length) if period else np.flatnonzero(record.valid_mask)
    holdout_count = round(HYPERPARAMETERS.held_out_fraction * len(measured_indices))
    first_split, last_split = (
        int(measured_indices[holdout_count]),
        int(measured_indices[-holdout_count]),
    )
    # The warm-up of a held-out simulation may overlap the training rows, since it is not scored.
    folds = [
        Fold(select_range(first_split, length), select_range(0, first_split)),
        Fold(
            select_range(0, last_split),
            select_range(max(last_split - HYPERPARAMETERS.warmup_sample_count, 0), length),
        ),
    ]
    return [fold for fold in folds if _is_informative(fold.training, record)]


def _is_informative(training_record: Record, record: Record) -> bool:
    """Return whether `training_record` has enough samples, and a varying input if `record` has."""
    is_excited = not record.varying_inputs or bool(training_record.varying_inputs)
    return is_excited and bool(
        np.count_nonzero(training_record.valid_mask) >= MIN_VALIDATION_ROW_COUNT / 2
    )


def validate_candidate(
    candidate: Candidate, context: SearchContext, fold: Fold
) -> FoldResult | None:
    """Refit `candidate` on the training data of `fold`, and simulate the held-out data."""
    training_record = fold.training.select_outputs(candidate.outputs)
    try:
        fit = candidate.estimation_method.refit(candidate.fit, training_record)
    except TooFewRowsError:
        return None
    fit = fit or repeat_search(candidate, context, training_record)
    if not (fit and fit.has_finite_error):
        return None
    model = prepare_for_simulation(fit, training_record)
    return FoldResult(fit, FreeRunSimulation.from_model(model, fold.held_out))


def repeat_search(
    candidate: Candidate, context: SearchContext, record: Record
) -> SimulationFit | None:
    """Return what the search configuration of `candidate` finds in `record`, if anything."""
    families = resolve_family_dependencies({candidate.family})
    try:
        candidates = search_families(
            context.restrict_to_rows(record), families
        ).constrained_candidates
    except TooFewRowsError:  # for the user-specified lags
        return None
    return next((other.fit for other in candidates if other.key == candidate.key), None)
