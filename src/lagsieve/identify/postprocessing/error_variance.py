"""Estimation of the simulation error variance on new data, which sets the width of the bands."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from lagsieve.data.record import Record
from lagsieve.diagnostics.variance_inflation import estimate_variance_inflation
from lagsieve.identify.selection.cross_validation import FreeRunSimulation
from lagsieve.model.equations import Model
from lagsieve.model.noise import ErrorVarianceModel
from lagsieve.runtime.arrays import Floats

#: The t statistic above which the error magnitude is modeled as depending on the output level.
_MIN_T_STATISTIC = 3.0


def add_error_variance(
    model: Model,
    training_simulation: FreeRunSimulation,
    held_out_simulations: Sequence[FreeRunSimulation],
) -> Model:
    """Return `model` with the simulation error variance of each output, and its variance model.

    The standard deviation is the geometric mean of the training and the held-out RMSE, and at least
    the former. The training RMSE is optimistic. The held-out RMSE is pessimistic: its models had
    less data, and it includes the model uncertainty that a band already takes from the alternative
    models.
    """
    covariance, finite_simulations = (
        model.covariance,
        [
            simulation
            for simulation in held_out_simulations
            if not np.isinf(simulation.values).any()
        ],
    )
    for index, output in enumerate(model.outputs):
        held_out_mse = np.array([simulation.rmse[index] for simulation in finite_simulations]) ** 2
        held_out_mse = held_out_mse[~np.isnan(held_out_mse)]
        training_rmse = training_simulation.rmse[index]
        variance = training_rmse * max(
            training_rmse, np.sqrt(held_out_mse.mean()) if len(held_out_mse) else 0.0
        )
        if not np.isfinite(variance):
            continue
        mean_elapsed_samples = float(
            np.mean(
                [
                    _compute_mean_elapsed_samples(simulation.record)
                    for simulation in finite_simulations or [training_simulation]
                ]
            )
        )
        variance_model = ErrorVarianceModel(
            *_fit_level_dependence(
                training_simulation.values[index], training_simulation.record[output]
            ),
            growth_rate=1 / mean_elapsed_samples
            if _has_integrator(model, mean_elapsed_samples)
            else 0.0,
        )
        equation = model.get_equation(output)
        noise = replace(
            equation.noise, simulation_variance=float(variance), variance_model=variance_model
        )
        model = model.replace_equation(replace(equation, noise=noise))
    return replace(model, covariance=covariance)


def _compute_mean_elapsed_samples(record: Record) -> float:
    """Return the mean number of samples since the start of the experiment, over all rows."""
    lengths = np.diff(record.experiment_offsets)
    return float(np.average(lengths / 2, weights=lengths))


def _has_integrator(model: Model, sample_count: float) -> bool:
    """Return whether a pole is so close to 1 that errors accumulate over `sample_count` samples."""
    poles = (np.roots(equation.denominator) for equation in model.equations)
    return any((np.abs(roots - 1) < 0.1 / sample_count).any() for roots in poles)


def _fit_level_dependence(simulated: Floats, measured: Floats) -> tuple[float, float]:
    """Regress the absolute error on the simulated output level.

    Return the mean level and the relative slope per output unit, or zeros if the slope is not
    significant.
    """
    finite_mask = np.isfinite(simulated - measured)
    levels, absolute_errors = simulated[finite_mask], np.abs(simulated - measured)[finite_mask]
    if len(levels) < 3 or not levels.std() * absolute_errors.std() > 0:
        return 0.0, 0.0
    correlation = np.corrcoef(levels, absolute_errors)[0, 1]
    effective_sample_size = len(levels) / estimate_variance_inflation(
        absolute_errors - absolute_errors.mean()
    )
    if correlation**2 * effective_sample_size < _MIN_T_STATISTIC**2 * (1 - correlation**2):
        return 0.0, 0.0
    slope = correlation * absolute_errors.std() / levels.std()
    return float(levels.mean()), float(
        slope / np.hypot(absolute_errors.mean(), slope * levels.std())
    )
