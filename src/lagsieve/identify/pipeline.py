"""The entry point of identification: from a record and settings to a fitted model."""

from dataclasses import replace
from typing import Any

import numpy as np

from lagsieve.data.record import Record
from lagsieve.data.signals import MAX_MAGNITUDE
from lagsieve.errors import InputError
from lagsieve.identify.automatic_fit import fit_automatic
from lagsieve.identify.estimation.constraints import Constraints
from lagsieve.identify.explicit_fit import fit_explicit
from lagsieve.identify.postprocessing.result_builder import attach_settings
from lagsieve.identify.preprocessing.periods import unwrap_training_record
from lagsieve.identify.preprocessing.weighting import apply_weight_function, normalize_weights
from lagsieve.identify.result import FitResult
from lagsieve.identify.settings import NARX_STRUCTURE, Settings
from lagsieve.model.gain_constraints import check_gain_constraints
from lagsieve.model.prediction import predict
from lagsieve.runtime.parallel import limit_blas_threads


def identify_model(record: Record, settings: Settings) -> FitResult:
    """Validate, unwrap and weight `record`, and run the explicit or the automatic fit."""
    _check_magnitudes(record)
    if settings.horizon and settings.horizon >= (
        max_experiment_length := np.diff(record.experiment_offsets).max()
    ):
        raise InputError(
            f"horizon is {settings.horizon}, but the longest experiment has "
            f"{max_experiment_length} samples"
        )
    record = unwrap_training_record(normalize_weights(record), settings.periods)
    if not settings.is_explicit:
        record = record.mask_zero_weight_outliers()
    Constraints.from_settings(settings, record)  # reject invalid constraints early
    with limit_blas_threads():
        if settings.weights is not None:
            record = _apply_pilot_weights(record, settings)
        result = _run_fit(record, settings)
        check_gain_constraints(result.model)
        return attach_settings(result, settings)


def _check_magnitudes(record: Record) -> None:
    """Reject a signal so small that its products would underflow and drop out of the search."""
    for signal, (low, high) in record.ranges.items():
        if 0 < (magnitude := max(-low, high)) < 1 / MAX_MAGNITUDE:
            raise InputError(
                f"{signal!r} is within {magnitude:.3g} of zero throughout: rescale it, so that it "
                f"reaches {1 / MAX_MAGNITUDE:g}"
            )


def _run_fit(record: Record, settings: Settings) -> FitResult:
    if settings.is_explicit:
        return fit_explicit(record, settings)
    return fit_automatic(record, settings)


def _apply_pilot_weights(record: Record, settings: Settings) -> Record:
    """Weight `record` by `settings.weights` of a pilot model's one-step prediction.

    The prediction, unlike the measured output, is independent of the noise in its row.
    """
    assert settings.weights is not None
    pilot_settings: dict[str, Any] = {
        "refine": False,
        "structure": NARX_STRUCTURE,
        "average": False,
    }
    pilot_model = _run_fit(record, replace(settings, **pilot_settings)).model
    return apply_weight_function(record, settings.weights, predict(pilot_model, record, 1))
