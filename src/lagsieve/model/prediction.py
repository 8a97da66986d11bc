"""K-step-ahead prediction and forecasting with the state estimator."""

import numpy as np

from lagsieve.data.record import Record
from lagsieve.errors import DivergenceError, InputError
from lagsieve.model.augmented_model import augment_model
from lagsieve.model.equations import Model
from lagsieve.model.segments import build_divergence_error
from lagsieve.model.state_estimator import StateEstimator
from lagsieve.runtime.arrays import Floats


def predict(model: Model, record: Record, horizon: int) -> Floats:
    """Return outputs x samples, each predicted from outputs at least `horizon` samples earlier.

    A prediction is NaN if it needs a missing input or too few outputs have been measured.
    """
    estimator = StateEstimator(augment_model(model))
    full_model = estimator.augmented_model.model
    if not model.state_variables and all(len(eq.denominator) == 1 for eq in full_model.equations):
        horizon = min(horizon, full_model.max_lag + 1)  # the model has finite memory
    predictions = np.empty((len(model.outputs), len(record)))
    for start, stop in record.experiments:
        estimator.reset_state()
        try:
            experiment_horizon = min(horizon, stop - start + 1)
            predictions[:, start:stop] = estimator.filter_samples(
                record.values[:, start:stop], experiment_horizon
            )
        except DivergenceError as error:
            raise build_divergence_error(record, start + error.sample, error.cause) from None
    return predictions


def forecast(model: Model, record: Record, origin: int) -> Floats:
    """Return outputs x samples of one experiment: measured before `origin`, forecast from it on."""
    if origin == len(record):
        raise InputError("u has no rows after the end of y: it must hold the future inputs too")
    for signal in model.used_inputs:
        first_row = max(origin - max(lag for name, lag in model.variables if name == signal), 0)
        if (missing_mask := np.isnan(record[signal][first_row:])).any():
            raise InputError(
                f"{signal!r} is missing at row {first_row + missing_mask.argmax()}, and the "
                "forecast needs it: fill in a planned or expected value"
            )
    estimator = StateEstimator(augment_model(model))
    estimator.filter_samples(record.values[:, :origin])
    try:
        predictions = estimator.forecast_outputs(record.values[: len(model.inputs), origin:])
    except DivergenceError as error:
        raise DivergenceError.from_cause(error.cause, origin + error.sample) from None
    if not estimator.is_ready or np.isnan(predictions).any():
        raise InputError(
            f"the history is too short for a forecast: the model needs {max(model.warmup, 1)} "
            "consecutive samples with complete inputs and some measured outputs"
        )
    return np.hstack([record.output_values[:, :origin], predictions])
