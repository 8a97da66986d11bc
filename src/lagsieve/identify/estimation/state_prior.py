"""Preparation of a fit for new data: extrapolation limits, disturbance model and state prior."""

from dataclasses import replace

import numpy as np

from lagsieve.data.record import Record
from lagsieve.identify.estimation.extrapolation_limits import add_extrapolation_limits
from lagsieve.identify.estimation.optimizer import SimulationFit, replace_disturbances
from lagsieve.identify.hyperparameters import HYPERPARAMETERS
from lagsieve.model.equations import Model, StatePrior
from lagsieve.solvers.levenberg_marquardt import invert_gram

#: Initial states in new data vary more than the states in the training record.
_COVARIANCE_INFLATION = 2.0


def prepare_for_simulation(fit: SimulationFit, record: Record) -> Model:
    """Return the model of `fit` with extrapolation limits from the ranges of `record`.

    `fit` may have used only a subsample of `record`. A model with hidden signals and a state also
    gets its state prior and disturbance models.
    """
    if not fit.model.hidden:
        return add_extrapolation_limits(fit.model, record)
    simulation = fit.simulate_signals()
    model = add_extrapolation_limits(fit.model, record, simulation)
    if not model.state_variables:
        return model
    return replace_disturbances(add_state_prior(model, fit, simulation), fit.disturbances)


def add_state_prior(model: Model, fit: SimulationFit, simulation: Record) -> Model:
    """Add the free-run error variances and the state prior, for initial-state estimation."""
    equations = tuple(
        replace(
            eq, noise=replace(eq.noise, simulation_variance=fit.free_run_variances.get(eq.signal))
        )
        for eq in model.equations
    )
    return replace(
        model,
        equations=equations,
        priors=(estimate_state_prior(fit, simulation),) if model.state_variables else (),
    )


def estimate_state_prior(fit: SimulationFit, simulation: Record) -> StatePrior:
    """Estimate the Gaussian distribution of the state given the inputs, from `simulation`."""
    model, rows = fit.model, np.flatnonzero(fit.segments.steps_until_start == 0)
    rows = rows[:: len(rows) // HYPERPARAMETERS.initial_fit_row_count + 1]
    states = np.array([simulation[signal][rows - lag] for signal, lag in model.state_variables])
    inputs = np.zeros((len(model.inputs), len(rows)))
    for row, signal in zip(inputs, model.inputs, strict=True):
        if signal in model.used_inputs:
            row[:] = simulation[signal][rows]
    state_means, input_means = states.mean(axis=1), inputs.mean(axis=1)
    states, inputs = states - state_means[:, None], inputs - input_means[:, None]
    gram = inputs @ inputs.T
    regression_coefficients = (
        states @ inputs.T @ invert_gram(gram + 0.01 * np.diag(gram.diagonal()))
    )
    residuals = states - regression_coefficients @ inputs
    # The floor keeps the covariance nonsingular if states are constant or collinear.
    variance_floor = 1e-6 * states.var(axis=1) + (1e-9 * state_means) ** 2 + 1e-300
    covariance = _COVARIANCE_INFLATION * residuals @ residuals.T / len(rows)
    covariance += np.diag(variance_floor)
    warmup_sample_count = min(
        HYPERPARAMETERS.warmup_sample_count // 2,
        int(np.median(np.diff(simulation.experiment_offsets))) // 4,
    )
    return StatePrior(
        model.state_variables,
        state_means - regression_coefficients @ input_means,
        regression_coefficients,
        invert_gram(covariance),
        warmup_sample_count,
    )
