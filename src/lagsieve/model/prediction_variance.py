"""The variance of the k-step prediction error, from the state estimator's covariance."""

from dataclasses import replace

import numpy as np

from lagsieve.data.record import Record, Variable
from lagsieve.model.augmented_model import augment_model, make_unique_name
from lagsieve.model.equations import Equation, Model
from lagsieve.model.kernels.filter_derivatives import Derivatives
from lagsieve.model.kernels.kalman import (
    COLUMN_COUNT,
    ROW_COUNT,
    SAMPLE_COUNT,
    FilterState,
    FilterTables,
    run_filter,
)
from lagsieve.model.kernels.program import Program
from lagsieve.model.state_estimator import StateEstimator
from lagsieve.model.term import Factor, Term
from lagsieve.runtime.arrays import Floats
from lagsieve.runtime.jit import ZERO, allocating_kernel

#: The cost grows with the horizon, so the horizon is increased geometrically until the relative
#: change of every variance is within the tolerance.
_INITIAL_HORIZON, _HORIZON_GROWTH_FACTOR, _CONVERGENCE_TOLERANCE = 32, 4, 1e-9


def compute_prediction_variance(model: Model, record: Record, horizon: int) -> Floats:
    """Return the error variance of `predict` (outputs x samples), treating coefficients as exact.

    The variance grows across missing outputs.
    """
    augmented_model = augment_model(model)
    # The estimator keeps a value's variance only while an equation uses it, so add one that does.
    lagged_output_terms = dict.fromkeys(
        (Term.from_factors(Factor(Variable(name, 1))) for name in model.outputs), 0.0
    )
    auxiliary_equation = Equation.from_terms(
        make_unique_name("auxiliary", augmented_model.model), lagged_output_terms
    )
    full_model = replace(
        augmented_model.model, equations=(*augmented_model.model.equations, auxiliary_equation)
    )
    estimator = _VarianceEstimator(replace(augmented_model, model=full_model))

    def compute_variances(step_count: int) -> Floats:
        experiment_variances = []
        for start, stop in record.experiments:
            estimator.reset_state()
            samples = record.values[:, start:stop]
            experiment_variances.append(
                estimator.filter_samples(samples, min(step_count, stop - start + 1))
            )
        return np.hstack(experiment_variances)

    step_count = min(horizon, _INITIAL_HORIZON + full_model.max_lag)
    variances = compute_variances(step_count)
    while step_count < min(horizon, len(record)):
        previous_variances = variances
        step_count = min(horizon, _HORIZON_GROWTH_FACTOR * step_count)
        variances = compute_variances(step_count)
        if np.allclose(previous_variances, variances, _CONVERGENCE_TOLERANCE, 0, equal_nan=True):
            break
    return variances


@allocating_kernel
def _run_variance_filter(
    tables: FilterTables,
    filter_state: FilterState,
    program: Program,
    scratch: tuple[Floats, Floats, Floats],
    values: Floats,
    measurements: Floats,
    variances: Floats,
    begin: int,
    end: int,
    horizon: int,
    noise_scales: Floats,
    derivatives: Derivatives,
) -> int:
    """Filter as `run_filter` does, but write the `horizon`-step error variances to `variances`.

    They come from a copy of the filter state that is propagated without measurements.
    """
    covariance_factor, state_indices, row_indices, counts = filter_state
    open_loop_state = FilterState(
        np.empty_like(covariance_factor), state_indices.copy(), row_indices.copy(), counts.copy()
    )
    no_measurements = np.full_like(measurements, np.nan)
    input_count = tables.initial_input_coefficients.shape[1]
    length = values.shape[1]
    for t in range(begin, end):
        if t + horizon <= length or counts[SAMPLE_COUNT] == 0:
            for row in range(open_loop_state.counts[ROW_COUNT]):
                e = open_loop_state.state_indices[row, 0]
                lag = open_loop_state.state_indices[row, 1]
                open_loop_state.row_indices[tables.equations[e].row, lag] = -1
            for row in range(counts[ROW_COUNT]):
                e, lag = state_indices[row, 0], state_indices[row, 1]
                open_loop_state.state_indices[row, 0] = e
                open_loop_state.state_indices[row, 1] = lag
                open_loop_state.row_indices[tables.equations[e].row, lag] = row
                for column in range(counts[COLUMN_COUNT]):
                    open_loop_state.covariance_factor[row, column] = covariance_factor[row, column]
            for index in range(len(counts)):
                open_loop_state.counts[index] = counts[index]
            next_sample, stop = t, min(t + horizon, length)
            for s in range(t if counts[SAMPLE_COUNT] == 0 else stop - 1, stop):
                run_filter(
                    tables,
                    open_loop_state,
                    program,
                    scratch,
                    values,
                    no_measurements,
                    variances,
                    next_sample,
                    s + 1,
                    ZERO,
                    noise_scales,
                    derivatives,
                )
                next_sample = s + 1
                for output in range(len(variances)):
                    row = open_loop_state.row_indices[input_count + output, 1]
                    variances[output, s] = 0.0
                    for column in range(open_loop_state.counts[COLUMN_COUNT] if row >= 0 else 0):
                        variances[output, s] += open_loop_state.covariance_factor[row, column] ** 2
        run_filter(
            tables,
            filter_state,
            program,
            scratch,
            values,
            measurements,
            variances,
            t,
            t + 1,
            ZERO,
            noise_scales,
            derivatives,
        )
    return -1


class _VarianceEstimator(StateEstimator):
    """An estimator whose `filter_samples` returns prediction variances instead of predictions."""

    _kernel = staticmethod(_run_variance_filter)
