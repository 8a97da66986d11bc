"""Coefficient estimation by one-step or multistep prediction error."""

from dataclasses import replace

import numpy as np

from lagsieve.data.record import Record
from lagsieve.errors import DivergenceError
from lagsieve.identify.estimation import one_step
from lagsieve.identify.estimation.covariance import estimate_covariance
from lagsieve.identify.estimation.objective import Objective
from lagsieve.identify.estimation.optimizer import optimize_model
from lagsieve.identify.hyperparameters import HYPERPARAMETERS
from lagsieve.model.equations import Model
from lagsieve.model.noise import EstimationOptions, NoiseModel
from lagsieve.model.prediction import predict
from lagsieve.runtime.arrays import Floats


def refit_by_prediction_error(model: Model, record: Record) -> Model:
    """Refit `model`, which has no hidden signals, at the horizon of its original fit."""
    horizon = model.get_equation(model.outputs[0]).noise.estimation_options.horizon
    if horizon > 1:
        return fit_multistep(model, record, horizon)
    return one_step.refit_one_step(model, record)


def fit_multistep(model: Model, record: Record, horizon: int) -> Model:
    """Fit by multiple shooting, on segments of `horizon` samples that start from measured outputs.

    The noise model is white, because those simulations are the predictions that were fitted. Fall
    back to a one-step fit if they diverge.
    """
    fit = optimize_model(
        model, record, Objective(horizon=horizon), max_iterations=2 * HYPERPARAMETERS.max_iterations
    )
    if not fit.has_finite_error:
        return one_step.refit_one_step(model, record)
    equations = []
    for equation in fit.model.equations:
        variance = float(np.nanmean(one_step.compute_equation_errors(equation, record) ** 2))
        noise = NoiseModel(variance=variance, estimation_options=EstimationOptions(horizon=horizon))
        equations.append(replace(equation, noise=noise))
    return replace(fit.model, equations=tuple(equations), covariance=estimate_covariance(fit))


def compute_squared_errors(model: Model, record: Record, horizon: int) -> Floats:
    """Return the weighted squared errors of the prediction at `horizon`, as outputs x samples.

    They are NaN where there is no prediction, and all infinite if the prediction diverges.
    """
    record = record.select_outputs(model.outputs)
    try:
        squared_errors = (predict(model, record, horizon) - record.output_values) ** 2
    except DivergenceError:
        return np.full_like(record.output_values, np.inf)
    # The first `horizon` rows of an experiment are predicted without any measurement.
    for start, stop in record.experiments:
        squared_errors[:, start : min(start + horizon, stop)] = np.nan
    if record.weights is None:
        return squared_errors
    return squared_errors * np.where(record.weights > 0, record.weights, np.nan)


def compute_common_sample_mse(squared_errors: Floats) -> Floats:
    """Return the mean of each row of `squared_errors` (models x samples) over their common samples.

    The result is infinite for a model that diverges, or that predicts less than half as many
    samples as the model that predicts most.
    """
    is_finite = np.isfinite(squared_errors)
    sample_counts = is_finite.sum(axis=1)
    has_diverged = np.isinf(squared_errors).any(axis=1)
    is_comparable = (sample_counts >= sample_counts.max() / 2) & ~has_diverged
    common_mask = is_finite[is_comparable].all(axis=0)
    if not common_mask.any():
        return np.full(len(squared_errors), np.inf)
    return np.where(is_comparable, squared_errors[:, common_mask].mean(axis=1) + 1e-300, np.inf)
