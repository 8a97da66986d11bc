"""The kernels of the square-root extended Kalman filter.

Each uncertain lagged value has a row in the covariance factor S, and their covariance is S @ S.T.
An equation appends a row by the chain rule, and its noise appends a column. A measurement applies a
Householder reflection that leaves one nonzero column in its row, corrects every value along that
column, and removes the column. Variances thus stay nonnegative. Once the state is known exactly, S
has no rows and a step costs little more than evaluating the equations.

Constants are passed to kernels as np.int64, because Numba compiles another specialization for each
literal. The exported estimators (export/templates/estimator.*) mirror this module, except that they
propagate no derivatives and keep negligible columns.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from lagsieve.model.kernels.factors import (
    FactorTable,
    evaluate_argument,
    evaluate_factor,
    evaluate_offset_factor,
)
from lagsieve.model.kernels.filter_derivatives import (
    Derivatives,
    add_derivatives,
    differentiate_equation,
    get_slot,
)
from lagsieve.model.kernels.program import Program
from lagsieve.model.kernels.simulation import step_equations
from lagsieve.runtime.arrays import Floats, Indices
from lagsieve.runtime.jit import ZERO, inline_kernel, inner_kernel, inner_vector_kernel, kernel

_Count = int | np.int64

EQUATION_DTYPE = np.dtype(
    [
        ("row", np.int64),  # of the computed signal in the value array
        ("first_term", np.int64),
        ("end_term", np.int64),
        ("output", np.int64),  # the output that measures the signal, or -1
        ("max_lag", np.int64),  # the largest lag that stays in the covariance
        ("noise_std", np.float64),  # of the equation's white noise
        ("low", np.float64),  # clipping limits
        ("high", np.float64),
        ("divergence_low", np.float64),  # an unmeasured value outside these has diverged
        ("divergence_high", np.float64),
        ("reset_mean", np.float64),  # the distribution that replaces a diverged value
        ("reset_std", np.float64),
        ("update_low", np.float64),  # a measurement update stops at these limits
        ("update_high", np.float64),
        ("max_std", np.float64),  # upper bound on the standard deviation
    ]
)
#: A standard deviation below this fraction of the signal's `reset_std` is treated as zero.
_NEGLIGIBLE_STD_FRACTION = 1e-11
#: Negligible columns are dropped when SAMPLE_COUNT is a power of two or a multiple of this.
_COMPRESSION_INTERVAL = 256
#: A measurement updates a value's derivatives only if their correlation exceeds this.
_MIN_CORRELATION = 0.03

#: Indices into `FilterState.counts`: the rows and columns of the covariance factor in use, the
#: samples since the last restart, and the measurements still required before predictions are valid.
ROW_COUNT, COLUMN_COUNT, SAMPLE_COUNT, PENDING_MEASUREMENT_COUNT = range(4)


class FilterTables(NamedTuple):
    """The constant arrays of the filter: its equations and the prior of its initial state.

    A missing value in `required_input_rows` restarts the filter. The initial state is set
    `dead_time` samples after a restart, and predictions begin after `warmup` samples. The first
    `tracked_count` equations are tracked coefficients, which persist across restarts.
    """

    equations: NDArray[np.void]
    factors: FactorTable
    term_offsets: Indices
    coefficients: Floats
    initial_state_indices: Indices  # (equation, lag)
    initial_mean: Floats
    initial_input_coefficients: Floats
    initial_covariance_factor: Floats
    required_input_rows: Indices
    dead_time: int
    warmup: int
    tracked_count: int


class FilterState(NamedTuple):
    """The covariance factor of the filter and its row index. The means are in the value array."""

    covariance_factor: Floats
    state_indices: Indices  # (equation, lag) of each row
    row_indices: Indices  # the row of each (signal, lag), or -1
    counts: Indices


@kernel
def run_filter(
    tables: FilterTables,
    filter_state: FilterState,
    program: Program,
    scratch: tuple[Floats, Floats, Floats],
    values: Floats,
    measurements: Floats,
    predictions: Floats,
    begin: int,
    end: int,
    horizon: int,
    noise_scales: Floats,
    derivatives: Derivatives,
) -> int:
    """Filter samples `begin:end`. Before each, simulate `horizon` samples and store the last.

    The results go to `predictions`. `noise_scales`, unless empty, multiplies each sample's noise
    standard deviations. Return the index of the sample at which a simulation diverged, or -1.
    """
    equations, factors, term_offsets = tables.equations, tables.factors, tables.term_offsets
    coefficients, required_input_rows = tables.coefficients, tables.required_input_rows
    covariance_factor, state_indices, row_indices, counts = filter_state
    input_count, length = tables.initial_input_coefficients.shape[1], values.shape[1]
    slots, no_disturbance, factor_values = scratch
    history, is_nonzero = derivatives.history, derivatives.is_nonzero
    has_derivatives = history.size > 0
    for t in range(begin, end):
        for row in required_input_rows:
            if np.isnan(values[row, t]):
                counts[SAMPLE_COUNT] = -1
        if counts[SAMPLE_COUNT] == 0:
            # Earlier inputs are unknown: assume them constant. The initial state absorbs the error.
            for row in required_input_rows:
                for lag in range(1, row_indices.shape[1]):
                    values[row, t - lag] = values[row, t]
        if counts[SAMPLE_COUNT] == tables.dead_time:
            _initialize_state(tables, filter_state, values, t)
            for row in range(len(is_nonzero)):
                for slot in range(is_nonzero.shape[1]):
                    is_nonzero[row, slot] = False

        is_ready = counts[SAMPLE_COUNT] >= tables.warmup and counts[PENDING_MEASUREMENT_COUNT] == 0
        if horizon and is_ready and (t + horizon <= length or counts[SAMPLE_COUNT] == 0):
            stop = min(t + horizon, length)
            diverged_at = step_equations(
                program, ZERO, len(program.equations), values, t, stop, no_disturbance, slots
            )
            if diverged_at >= 0:
                return diverged_at
            for s in range(t if counts[SAMPLE_COUNT] == 0 else stop - 1, stop):
                for output in range(len(predictions)):
                    predictions[output, s] = values[input_count + output, s]

        for e in range(len(equations)):
            equation, measurement = equations[e], np.nan
            if equation.output >= 0 and counts[SAMPLE_COUNT] >= tables.dead_time:
                measurement = measurements[equation.output, t]
            if has_derivatives:
                is_nonzero[equation.row, get_slot(history, t)] = False
            # With no uncertain state, the measurement replaces the value.
            elif not (
                counts[ROW_COUNT] or counts[PENDING_MEASUREMENT_COUNT] or np.isnan(measurement)
            ):
                values[equation.row, t] = measurement
                continue
            total = _linearize_equation(
                equation,
                factors,
                term_offsets,
                coefficients,
                values,
                t,
                covariance_factor,
                row_indices,
                counts,
                factor_values,
            )
            scale = 1.0
            noise_std = equation.noise_std * (noise_scales[t] if noise_scales.size else 1.0)
            low = max(equation.low, equation.divergence_low)
            high = min(equation.high, equation.divergence_high)
            if has_derivatives and low <= total <= high:
                differentiate_equation(
                    derivatives, equation, factors, term_offsets, coefficients, factor_values, t
                )
            if total < equation.low or total > equation.high:
                total = equation.low if total < equation.low else equation.high
                if np.isnan(measurement):  # if measured, it may prove unsaturated
                    scale = noise_std = 0.0
            if not (
                np.isfinite(total + measurement)
                or equation.divergence_low <= total <= equation.divergence_high
            ):
                if not np.isnan(measurement) or equation.max_lag == 0:
                    values[equation.row, t] = measurement
                    continue
                total, scale, noise_std = equation.reset_mean, 0.0, equation.reset_std
                counts[PENDING_MEASUREMENT_COUNT] += (
                    counts[PENDING_MEASUREMENT_COUNT] < equation.max_lag
                )
            _finalize_row(covariance_factor, counts, scale, equation.max_std, noise_std)
            if np.isnan(measurement):
                values[equation.row, t], new_row = total, counts[ROW_COUNT]
                state_indices[new_row, 0] = e
                state_indices[new_row, 1] = 0
                row_indices[equation.row, 0] = new_row
                counts[ROW_COUNT] = new_row + 1
            else:
                _apply_measurement(
                    equations,
                    covariance_factor,
                    state_indices,
                    counts,
                    values,
                    t,
                    measurement - total,
                    derivatives,
                    equation.row,
                )
                if has_derivatives:
                    is_nonzero[equation.row, get_slot(history, t)] = False
                values[equation.row, t] = measurement
                counts[PENDING_MEASUREMENT_COUNT] -= counts[PENDING_MEASUREMENT_COUNT] > 0
        if counts[ROW_COUNT] or counts[COLUMN_COUNT]:
            _drop_inactive_states(
                equations,
                covariance_factor,
                state_indices,
                row_indices,
                counts,
                len(equations),
                np.int64(1),
            )
        counts[SAMPLE_COUNT] += 1
    return -1


@inner_kernel
def _linearize_equation(
    equation: Any,
    factors: FactorTable,
    term_offsets: Indices,
    coefficients: Floats,
    values: Floats,
    t: int,
    covariance_factor: Floats,
    row_indices: Indices,
    counts: Indices,
    factor_values: Floats,
) -> float:
    """Return the value of `equation` at sample `t`, and write its row after the last row in use."""
    new_row, column_count, total = counts[ROW_COUNT], counts[COLUMN_COUNT], 0.0
    for column in range(column_count):
        covariance_factor[new_row, column] = 0.0
    for k in range(equation.first_term, equation.end_term):
        product, f = coefficients[k], term_offsets[k]
        # Fast path for linear terms, which are most terms of a large model.
        if term_offsets[k + 1] == f + 1 and factors[f].is_offset_only:
            factor_values[f, 0] = evaluate_offset_factor(factors[f], values, t)
            factor_values[f, 1] = 1.0
            total += product * factor_values[f, 0]
            row = row_indices[np.uint64(factors[f].signal), np.uint64(factors[f].lag)]
            _add_row(covariance_factor, new_row, row, product, column_count)
            continue
        for f in range(term_offsets[k], term_offsets[k + 1]):
            factor_values[f, 0], factor_values[f, 1] = evaluate_factor(
                factors[f], evaluate_argument(factors[f], values, t)
            )
            product *= factor_values[f, 0]
        total += product
        for f in range(term_offsets[k], term_offsets[k + 1] if column_count else 0):
            factor, derivative = factors[f], coefficients[k]
            for j in range(term_offsets[k], term_offsets[k + 1]):
                derivative *= factor_values[j, 1 if j == f else 0]
            row = row_indices[factor.signal, factor.lag]
            _add_row(covariance_factor, new_row, row, derivative, column_count)
            row = (
                row_indices[factor.minus_signal, factor.minus_lag]
                if factor.minus_signal >= 0
                else -1
            )
            _add_row(covariance_factor, new_row, row, -derivative, column_count)
    return total


@inline_kernel
def _add_row(matrix: Floats, target: int, source: int, weight: float, column_count: int) -> None:
    """Add `weight` times row `source`, unless that is -1. Unsigned indices let it vectorize."""
    for column in range(np.uint64(column_count if source >= 0 else 0)):
        matrix[np.uint64(target), column] += weight * matrix[np.uint64(source), column]


@inner_kernel
def _finalize_row(
    covariance_factor: Floats, counts: Indices, scale: float, max_std: float, noise_std: float
) -> None:
    """Multiply the new row by `scale`, limit its norm to `max_std`, and append a noise column."""
    new_row, column_count = counts[ROW_COUNT], counts[COLUMN_COUNT]
    norm = _compute_row_norm(covariance_factor, new_row, np.int64(0), column_count)
    if scale * norm > max_std:
        scale = max_std / norm
    for column in range(np.uint64(column_count)):
        covariance_factor[new_row, column] = (
            scale * covariance_factor[new_row, column] if scale > 0 else 0.0
        )
    if noise_std > 0:
        for row in range(new_row):
            covariance_factor[row, column_count] = 0.0
        covariance_factor[new_row, column_count], counts[COLUMN_COUNT] = noise_std, column_count + 1


@inner_kernel
def _apply_measurement(
    equations: Any,
    covariance_factor: Floats,
    state_indices: Indices,
    counts: Indices,
    values: Floats,
    t: int,
    innovation: float,
    derivatives: Derivatives,
    signal: int,
) -> None:
    """Apply the measurement update for the new row, which belongs to `signal`.

    `innovation` is the measured value minus the predicted one.
    """
    new_row, column_count = counts[ROW_COUNT], counts[COLUMN_COUNT]
    history, is_nonzero = derivatives.history, derivatives.is_nonzero
    if new_row and _apply_householder_reflection(
        covariance_factor, new_row + 1, new_row, np.int64(0), column_count
    ):
        standardized_innovation = innovation / covariance_factor[new_row, 0]
        for row in range(new_row):
            equation, sample = equations[state_indices[row, 0]], t - state_indices[row, 1]
            old_value = values[equation.row, sample]
            new_value = old_value + standardized_innovation * covariance_factor[row, 0]
            values[equation.row, sample] = min(
                max(new_value, min(equation.update_low, old_value)),
                max(equation.update_high, old_value),
            )
            if history.size:
                std = _compute_row_norm(covariance_factor, row, ZERO, column_count)
                if abs(covariance_factor[row, 0]) > _MIN_CORRELATION * std:
                    gain = covariance_factor[row, 0] / covariance_factor[new_row, 0]
                    add_derivatives(history, is_nonzero, (equation.row, sample), (signal, t), -gain)
            covariance_factor[row, 0] = covariance_factor[row, column_count - 1]
        counts[COLUMN_COUNT] = column_count - 1


@inner_kernel
def _initialize_state(
    tables: FilterTables, filter_state: FilterState, values: Floats, t: int
) -> None:
    """Drop all rows except the tracked coefficients, and set the state to its Gaussian prior."""
    covariance_factor, state_indices, row_indices, counts = filter_state
    _drop_inactive_states(
        tables.equations,
        covariance_factor,
        state_indices,
        row_indices,
        counts,
        tables.tracked_count,
        np.int64(0),
    )
    active_count = counts[ROW_COUNT]
    column_count = counts[COLUMN_COUNT]
    state_size = len(tables.initial_mean)
    for row in range(active_count + state_size):
        for column in range(column_count if row < active_count else 0, column_count + state_size):
            covariance_factor[row, column] = 0.0
    for i in range(state_size):
        e, lag = tables.initial_state_indices[i, 0], tables.initial_state_indices[i, 1]
        mean = tables.initial_mean[i]
        for row in tables.required_input_rows:
            mean += tables.initial_input_coefficients[i, row] * values[row, t]
        values[tables.equations[e].row, t - lag] = mean
        state_indices[active_count + i, 0] = e
        state_indices[active_count + i, 1] = lag
        row_indices[tables.equations[e].row, lag] = active_count + i
        for column in range(state_size):
            covariance_factor[active_count + i, column_count + column] = (
                tables.initial_covariance_factor[i, column]
            )
    counts[ROW_COUNT] = active_count + state_size
    counts[COLUMN_COUNT] = column_count + state_size
    counts[PENDING_MEASUREMENT_COUNT] = tables.warmup > 0


@inner_kernel
def _drop_inactive_states(
    equations: Any,
    covariance_factor: Floats,
    state_indices: Indices,
    row_indices: Indices,
    counts: Indices,
    equation_count: int,
    lag_increment: _Count,
) -> None:
    """Add `lag_increment` to each row's lag, drop inactive rows, and compress the columns.

    A row is active if it belongs to the first `equation_count` equations, its lag is at most
    `max_lag`, and its standard deviation is not negligible.
    """
    active_count, column_count = np.int64(0), counts[COLUMN_COUNT]
    for row in range(counts[ROW_COUNT]):
        row_indices[equations[state_indices[row, 0]].row, state_indices[row, 1]] = -1
    for row in range(counts[ROW_COUNT]):
        e, lag = state_indices[row, 0], state_indices[row, 1] + lag_increment
        is_used = e < equation_count and lag <= equations[e].max_lag
        if (
            is_used
            and _compute_row_norm(covariance_factor, row, np.int64(0), column_count)
            > _NEGLIGIBLE_STD_FRACTION * equations[e].reset_std
        ):
            for column in range(np.uint64(column_count)):
                covariance_factor[active_count, column] = covariance_factor[row, column]
            state_indices[active_count, 0] = e
            state_indices[active_count, 1] = lag
            row_indices[equations[e].row, lag] = active_count
            active_count += 1
    counts[ROW_COUNT] = active_count
    # The factor needs only as many columns as its rank. For example, one slow mode keeps every lag
    # of a noise model uncertain, but has rank 1.
    sample_count = counts[SAMPLE_COUNT]
    if (
        column_count > 2 * active_count
        or sample_count % _COMPRESSION_INTERVAL == 0
        or sample_count & (sample_count - 1) == 0
    ):
        rank = np.int64(0)
        for row in range(active_count):
            if (
                _compute_row_norm(covariance_factor, row, rank, column_count)
                > _NEGLIGIBLE_STD_FRACTION * equations[state_indices[row, 0]].reset_std
            ):
                rank += _apply_householder_reflection(
                    covariance_factor, np.int64(active_count), row, rank, column_count
                )
            for column in range(rank, column_count):
                covariance_factor[row, column] = 0.0
        counts[COLUMN_COUNT] = rank


@inner_vector_kernel
def _compute_row_norm(
    covariance_factor: Floats, row: int, first_column: _Count, column_count: int
) -> float:
    total = 0.0
    for column in range(np.uint64(first_column), np.uint64(column_count)):
        total += covariance_factor[row, column] * covariance_factor[row, column]
    return math.sqrt(total)


@inner_vector_kernel
def _apply_householder_reflection(
    covariance_factor: Floats,
    row_count: _Count,
    pivot: int,
    first_column: _Count,
    column_count: int,
) -> bool:
    """Reflect the columns from `first_column` on, so that row `pivot` is zero in all but the first.

    Return False, and change nothing, if the row is already negligible in these columns.
    """
    norm = _compute_row_norm(covariance_factor, pivot, first_column, column_count)
    if not norm > 1e-150:
        return False
    # Start from a nonzero column of the pivot row, so that uncorrelated rows keep their zeros.
    nonzero_column = first_column
    while covariance_factor[pivot, nonzero_column] == 0:
        nonzero_column += 1
    for row in range(row_count if nonzero_column != first_column else 0):
        value = covariance_factor[row, first_column]
        covariance_factor[row, first_column] = covariance_factor[row, nonzero_column]
        covariance_factor[row, nonzero_column] = value
    norm = math.copysign(norm, covariance_factor[pivot, first_column])
    covariance_factor[pivot, first_column] += norm
    weight = 1 / (norm * covariance_factor[pivot, first_column])
    column_range = range(np.uint64(first_column), np.uint64(column_count))
    for row in range(row_count):
        if row != pivot:
            projection = 0.0
            for column in column_range:
                projection += covariance_factor[row, column] * covariance_factor[pivot, column]
            # The members of a model average are uncorrelated, so most projections are 0.
            for column in column_range if projection else range(np.uint64(0)):
                covariance_factor[row, column] -= (
                    weight * projection * covariance_factor[pivot, column]
                )
    for column in column_range:
        covariance_factor[pivot, column] = 0.0
    covariance_factor[pivot, first_column] = -norm
    return True
