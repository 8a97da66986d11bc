"""The state estimator: a square-root Kalman filter, extended (EKF) for nonlinear models."""

from collections.abc import Callable, Sequence
from copy import deepcopy
from dataclasses import replace
from typing import Self

import numpy as np

from lagsieve.data.record import Variable
from lagsieve.errors import DivergenceError
from lagsieve.model.augmented_model import AugmentedModel
from lagsieve.model.domain import describe_domain_violation
from lagsieve.model.kernels.factors import build_factor_table
from lagsieve.model.kernels.filter_derivatives import NO_DERIVATIVES, Derivatives
from lagsieve.model.kernels.kalman import (
    COLUMN_COUNT,
    EQUATION_DTYPE,
    PENDING_MEASUREMENT_COUNT,
    ROW_COUNT,
    SAMPLE_COUNT,
    FilterState,
    FilterTables,
    run_filter,
)
from lagsieve.model.kernels.program import build_program
from lagsieve.model.kernels.simulation import NO_DISTURBANCE, run_program
from lagsieve.runtime.arrays import Floats

_OPERATIONS_PER_CALL = 20_000_000  # keeps each kernel call short, so that Ctrl-C responds
#: Estimates at larger lags are treated as exact, since the cost is quadratic in the number of
#: uncertain values.
_MAX_UNCERTAIN_LAG = 256
#: A measurement update moves a nonlinear model's state at most this fraction of the training range
#: outside that range, because a poor linearization would otherwise cause a large overshoot.
_UPDATE_RANGE_MARGIN = 0.25


class StateEstimator:
    """The mean and covariance of a model's state, updated incrementally from blocks of samples."""

    #: The compiled filter loop. A subclass may substitute a kernel with the same signature.
    _kernel: Callable[..., int] = staticmethod(run_filter)

    def __init__(
        self, augmented_model: AugmentedModel, coefficients: Sequence[float] | Floats = ()
    ) -> None:
        """`coefficients` are the initial values of the tracked coefficients."""
        model = augmented_model.model
        self.augmented_model, self.tables = augmented_model, build_filter_tables(augmented_model)
        self._program = build_program(model)
        self._history = np.full((len(model.signals), model.max_lag), np.nan)
        equations = self.tables.equations
        self._history[equations["row"][: len(coefficients)]] = np.reshape(coefficients, (-1, 1))
        equations["max_lag"] = np.minimum(equations["max_lag"], _MAX_UNCERTAIN_LAG)
        row_count = int(equations["max_lag"].sum()) + len(self.tables.initial_mean) + len(equations)
        self._filter_state = FilterState(
            np.zeros((row_count, 2 * row_count)),
            np.zeros((row_count, 2), np.int64),
            np.full((len(model.signals), model.max_lag + 1), -1),
            np.zeros(4, np.int64),
        )

    def __copy__(self) -> Self:
        """Return a copy with an independent filter state."""
        clone = object.__new__(type(self))
        vars(clone).update(vars(self))
        clone._history, clone._filter_state = self._history.copy(), deepcopy(self._filter_state)
        return clone

    def set_coefficient_covariance(self, covariance_factor: Floats) -> None:
        """Add the tracked coefficients, exact until now, to the filter's covariance.

        Their covariance becomes `covariance_factor` @ `covariance_factor`.T.
        """
        filter_factor, state_indices, row_indices, counts = self._filter_state
        equations = self.tables.equations[: len(covariance_factor)]
        coefficient_count = len(covariance_factor)
        rows, columns = (
            np.arange(coefficient_count) + counts[count_index]
            for count_index in (ROW_COUNT, COLUMN_COUNT)
        )
        filter_factor[rows], filter_factor[:, columns] = 0.0, 0.0
        filter_factor[np.ix_(rows, columns)] = covariance_factor
        state_indices[rows, 0], state_indices[rows, 1] = range(coefficient_count), 1
        row_indices[equations["row"], state_indices[rows, 1]] = rows
        equations["reset_std"] = np.linalg.norm(covariance_factor, axis=1)
        counts[[ROW_COUNT, COLUMN_COUNT]] += coefficient_count

    def inflate_covariance(self, directions: Floats, factors: Floats) -> None:
        """Multiply the variance along each of `directions` by one of `factors`.

        The directions are orthonormal rows, in the column space of `get_covariance_factor`. Every
        value that is correlated with them is scaled in proportion.
        """
        counts = self._filter_state.counts
        row_count, column_count = counts[ROW_COUNT], counts[COLUMN_COUNT]
        covariance_factor = self._filter_state.covariance_factor[:row_count, :column_count]
        covariance_factor += covariance_factor @ directions.T * (np.sqrt(factors) - 1) @ directions

    def reset_state(self) -> None:
        """Reset the state for a new experiment, keeping the tracked coefficients."""
        is_tracked = np.isin(
            self.augmented_model.model.signals, self.augmented_model.tracked_signals
        )
        self._history[~is_tracked] = np.nan
        self._filter_state.counts[SAMPLE_COUNT] = 0

    def filter_samples(
        self,
        samples: Floats,
        horizon: int = 0,
        weights: Floats | None = None,
        derivatives: Derivatives = NO_DERIVATIVES,
    ) -> Floats:
        """Filter `samples` (signals x samples), and return the `horizon`-step-ahead predictions.

        Positive `weights` divide each sample's noise variances. `derivatives` are filled in place.
        """
        model, presample_count = self.augmented_model.model, self._history.shape[1]
        values = self._extend_history(samples[: len(model.inputs)])
        measurements = np.full((len(model.outputs), values.shape[1]), np.nan)
        predictions = measurements.copy()
        measurements[:, presample_count:] = samples[len(model.inputs) :]
        # A one-step prediction from measurements has no feedback, so skip the divergence check.
        has_feedback = horizon > 1 or self.augmented_model.has_hidden_state
        program = (
            self._program
            if has_feedback or not horizon
            else build_program(replace(model, ranges={}))
        )
        scratch = (
            np.ones(program.slot_count),
            NO_DISTURBANCE,
            np.empty((len(self.tables.factors), 2)),
        )
        arrays = (
            self.tables,
            self._filter_state,
            program,
            scratch,
            values,
            measurements,
            predictions,
        )
        noise_scales = (
            np.empty(0) if weights is None else np.append(np.ones(presample_count), weights**-0.5)
        )
        covariance_size = self._filter_state.covariance_factor.size
        operations_per_sample = (1 + horizon) * (1 + model.n_terms) + covariance_size
        block_length = max(_OPERATIONS_PER_CALL // operations_per_sample, 64)
        for begin in range(presample_count, values.shape[1], block_length):
            end = min(begin + block_length, values.shape[1])
            diverged_at = self._kernel(*arrays, begin, end, horizon, noise_scales, derivatives)
            if diverged_at >= 0:
                raise self._build_divergence_error(values, diverged_at)
        self._history = values[:, values.shape[1] - presample_count :].copy()
        return predictions[:, presample_count:]

    @property
    def is_ready(self) -> bool:
        """Whether enough outputs have been measured to predict from the current state."""
        counts = self._filter_state.counts
        return bool(
            counts[SAMPLE_COUNT] >= max(self.tables.warmup, 1)
            and not counts[PENDING_MEASUREMENT_COUNT]
        )

    def forecast_outputs(self, inputs: Floats) -> Floats:
        """Return outputs x samples for the future `inputs`, without changing the state."""
        model = self.augmented_model.model
        values = self._extend_history(inputs)
        presample_count = self._history.shape[1]
        starts, stops = np.array([presample_count]), np.array([values.shape[1]])
        diverged_at = run_program(self._program, values, starts, stops)
        if diverged_at >= 0:
            raise self._build_divergence_error(values, diverged_at)
        return values[len(model.inputs) :][: len(model.outputs), presample_count:]

    def get_mean(self, variables: Sequence[Variable]) -> Floats:
        """Return the estimates of `variables`, where lag 1 is the last filtered sample."""
        find_row = self.augmented_model.model.signals.index
        return np.array([self._history[find_row(signal), -lag] for signal, lag in variables])

    def compute_covariance(self, variables: Sequence[Variable]) -> Floats:
        factor = self.get_covariance_factor(variables)
        return factor @ factor.T

    def get_covariance_factor(self, variables: Sequence[Variable]) -> Floats:
        """Return F, with one row for each of `variables`, whose covariance is F @ F.T."""
        covariance_factor, _, row_indices, counts = self._filter_state
        find_row = self.augmented_model.model.signals.index
        rows = np.array([row_indices[find_row(signal), lag] for signal, lag in variables], np.int64)
        return np.where(rows[:, None] >= 0, covariance_factor[rows, : counts[COLUMN_COUNT]], 0.0)

    def _build_divergence_error(self, values: Floats, index: int) -> DivergenceError:
        """Return the error for column `index` of `values`, which starts with the history."""
        cause = describe_domain_violation(self.augmented_model.model, values, index)
        return DivergenceError.from_cause(cause, index - self._history.shape[1])

    def _extend_history(self, inputs: Floats) -> Floats:
        """Return signals x samples: the history, followed by `inputs` and NaN for other signals."""
        presample_count = self._history.shape[1]
        values = np.full((len(self._history), presample_count + inputs.shape[1]), np.nan)
        values[:, :presample_count], values[: len(inputs), presample_count:] = self._history, inputs
        return values


def build_filter_tables(augmented_model: AugmentedModel) -> FilterTables:
    """Return the constant arrays that describe `augmented_model` to the filter kernel."""
    plant = augmented_model.plant
    model = augmented_model.model
    initial_distribution = augmented_model.initial_distribution
    terms = [term for equation in model.equations for term in equation.terms]
    index_by_signal = {equation.signal: index for index, equation in enumerate(model.equations)}
    state_indices = [
        (index_by_signal[signal], lag) for signal, lag in initial_distribution.variables
    ]
    required_inputs = plant.used_inputs if augmented_model.has_hidden_state else []
    return FilterTables(
        _build_equation_table(augmented_model),
        build_factor_table([factor for term in terms for factor in term.factors], model.signals),
        np.cumsum([0, *(len(term.factors) for term in terms)]),
        model.coefficients,
        np.array(state_indices, np.int64).reshape(-1, 2),
        initial_distribution.mean,
        np.ascontiguousarray(initial_distribution.input_coefficients),
        initial_distribution.covariance_factor,
        np.array(list(map(model.signals.index, required_inputs)), np.int64),
        plant.dead_time * augmented_model.has_hidden_state,
        plant.warmup * augmented_model.has_hidden_state,
        len(augmented_model.tracked_signals),
    )


def _build_equation_table(augmented_model: AugmentedModel) -> np.ndarray:
    """Return the filter's parameters for each equation, as a structured array."""
    plant, model = augmented_model.plant, augmented_model.model
    program_equations = build_program(model).equations
    max_lags = dict(model.state_variables)
    # Differential equations remain valid outside the training range.
    has_update_limits = not (plant.is_linear or plant.system)
    table = np.zeros(len(program_equations), EQUATION_DTYPE)
    for name in set(EQUATION_DTYPE.names or ()) & set(program_equations.dtype.names or ()):
        table[name] = program_equations[name]
    for entry, equation in zip(table, model.equations, strict=True):
        signal, is_plant_signal = equation.signal, equation.signal in plant.signals
        output = augmented_model.output_by_signal.get(signal)
        entry["output"] = -1 if output is None else model.outputs.index(output)
        entry["max_lag"], entry["noise_std"] = max_lags.get(signal, 0), equation.noise.variance**0.5
        entry["reset_mean"] = model.get_range_center(signal)
        entry["reset_std"] = (
            model.get_range_width(signal) / 2 if is_plant_signal else entry["noise_std"]
        )
        half_width = (
            (1 + 2 * _UPDATE_RANGE_MARGIN) * entry["reset_std"]
            if is_plant_signal and has_update_limits
            else np.inf
        )
        entry["update_low"] = entry["reset_mean"] - half_width
        entry["update_high"] = entry["reset_mean"] + half_width
    # Without this limit, a chaotic model's covariance overflows while measurements are missing.
    table["max_std"] = 1e6 * (table["divergence_high"] - table["divergence_low"])
    return table
