"""Noise model estimation: low-order ARMA, or high-order AR for long memory such as seasonality."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from lagsieve.data.record import Record, Variable
from lagsieve.identify.estimation.one_step import compute_equation_errors
from lagsieve.identify.estimation.optimizer import SimulationFit
from lagsieve.model.equations import Equation, Model
from lagsieve.model.noise import EstimationOptions, NoiseModel
from lagsieve.model.term import Factor, Term
from lagsieve.runtime.arrays import Floats
from lagsieve.solvers.polynomials import compute_root_radius
from lagsieve.terms.selection import fit_equation

_MIN_ROWS_PER_LAG, _MAX_AR_ROW_COUNT = 20, 20_000
#: The maximum AR order. Each lag adds a state to the state estimator, also in exported code.
_MAX_AR_ORDER = 50
#: A high-order model must reduce the variance to this fraction of that of a low-order model.
_MAX_VARIANCE_RATIO, _MAX_LOW_ORDER = 0.9, 4
_MAX_ARMA_ROW_COUNT = 20_000


@dataclass(frozen=True, eq=False)
class AutoregressiveFits:
    """Least-squares AR fits of every order, from one QR factorization of [lags, signal]."""

    r_factor: Floats
    row_count: int

    @classmethod
    def from_record(
        cls, record: Record, signal: str, max_order: int, center: float = 0.0
    ) -> Self | None:
        """Fit `signal` - `center` up to `max_order`, or a lower order if rows are too few.

        Return None if too few consecutive samples exist for order 1.
        """
        order = min(max_order, int(np.count_nonzero(record.valid_mask)) // _MIN_ROWS_PER_LAG)
        while order:
            lagged_variables = [Variable(signal, lag) for lag in range(1, order + 1)]
            rows = record.find_usable_rows(lagged_variables, [signal], min_row_count=0)
            rows = rows[:_MAX_AR_ROW_COUNT]
            if len(rows) >= _MIN_ROWS_PER_LAG * order / 2:
                lag_matrix = record[signal][rows[:, None] - np.r_[1 : order + 1, 0]] - center
                return cls(np.asarray(np.linalg.qr(lag_matrix, "r")), len(rows))
            order //= 2
        return None

    @property
    def variances(self) -> Floats:
        """The residual variance by order, from 0."""
        return np.cumsum(self.r_factor[::-1, -1] ** 2)[::-1] / self.row_count

    def select_order(self, penalty: float) -> int:
        """Return the order that minimizes -2 log-likelihood + `penalty` * order."""
        # Variances below this floor are rounding error.
        variances = self.variances + 1e-16 * self.variances[0]
        return int(
            np.argmin(variances * np.exp(penalty * np.arange(len(variances)) / self.row_count))
        )

    def solve_coefficients(self, order: int) -> Floats:
        solution = np.linalg.lstsq(self.r_factor[:order, :order], self.r_factor[:order, -1])[0]
        return solution.astype(float)


def fit_high_order_ar(series: Record, low_order_noise: NoiseModel) -> NoiseModel:
    """Return the AR model of the error `series` with the lowest BIC.

    Return `low_order_noise` unless that model is stable and has a clearly lower variance.
    """
    if not (fits := AutoregressiveFits.from_record(series, series.outputs[0], _MAX_AR_ORDER)):
        return low_order_noise
    order, variances = fits.select_order(np.log(fits.row_count)), fits.variances
    low_order_variance = min(low_order_noise.variance, variances[min(order, _MAX_LOW_ORDER)])
    if not variances[order] < _MAX_VARIANCE_RATIO * low_order_variance:
        return low_order_noise
    coefficients = fits.solve_coefficients(order)
    if compute_root_radius(np.r_[1.0, -coefficients]) >= 1:
        return low_order_noise
    return NoiseModel(
        variance=float(variances[order]), ar_coefficients=tuple(coefficients.tolist())
    )


def add_noise_models(fit: SimulationFit, options: EstimationOptions | None = None) -> Model:
    """Return the model of `fit` with noise models of each output's equation error and free run."""
    model, simulation = fit.model, fit.simulate_signals()
    measured = fit.record.output_values[:, fit.segments.source_indices]
    simulation.values[len(model.inputs) :][: len(measured)] = measured
    for output, observed_mask in zip(model.outputs, fit.observed_mask, strict=True):
        errors = compute_equation_errors(equation := model.get_equation(output), simulation)
        # In the equation error, measurement noise is filtered by the output's own lags.
        output_order = sum(signal == output for signal, _ in model.state_variables)
        series = Record(
            (), ("r",), np.where(observed_mask, errors, np.nan)[None], simulation.experiment_offsets
        )
        variance = fit.free_run_variances[output]
        low_order_noise = _fit_arma(series, output_order) or NoiseModel(variance=variance)
        noise = replace(
            fit_high_order_ar(series, low_order_noise),
            simulation_variance=variance,
            disturbance=fit.disturbances[output],
            estimation_options=options or EstimationOptions(),
        )
        model = model.replace_equation(replace(equation, noise=noise))
    return model


def _fit_arma(series: Record, output_order: int) -> NoiseModel | None:
    """Return the ARMA model with the lowest BIC, or None if consecutive errors are too few."""
    lagged_variables = [Variable("r", lag) for lag in (1, 2)]
    rows = series.find_usable_rows(lagged_variables, ["r"], min_row_count=0)
    if len(rows) < max(np.count_nonzero(series.complete_mask) / 4, 10):
        return None
    rows = rows[:_MAX_ARMA_ROW_COUNT]
    fits = []
    orders = [(0, 0), (0, max(output_order, 1)), (1, 1), (2, max(output_order, 2))]
    for ar_order, ma_order in dict.fromkeys(orders):
        terms = dict.fromkeys(
            (Term.from_factors(Factor(variable)) for variable in lagged_variables[:ar_order]), 0.0
        )
        initial_equation = replace(
            Equation.from_terms("r", terms), noise=NoiseModel((0.0,) * ma_order)
        )
        fitted_equation = fit_equation(series, initial_equation, rows)[0]
        if compute_root_radius(fitted_equation.denominator) < 1:
            fits.append(
                replace(fitted_equation.noise, ar_coefficients=fitted_equation.coefficients)
            )
    penalty = len(rows) ** (1 / len(rows))
    return min(
        fits, key=lambda n: n.variance * penalty ** len(n.ma_coefficients + n.ar_coefficients)
    )
