"""The estimation methods of the automatic fit, behind one protocol."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Protocol, Self

import numpy as np
lazy from scipy.signal import lfilter

from lagsieve.data.record import Record
from lagsieve.identify.estimation.covariance import estimate_covariance
from lagsieve.identify.estimation.extrapolation_limits import add_extrapolation_limits
from lagsieve.identify.estimation.multistep import refit_by_prediction_error
from lagsieve.identify.estimation.noise_model import add_noise_models
from lagsieve.identify.estimation.one_step import compute_equation_errors
from lagsieve.identify.estimation.optimizer import (
    SimulationFit,
    evaluate_model,
    is_stable,
    refine_to_convergence,
    refit_on_record,
    replace_disturbances,
)
from lagsieve.identify.estimation.process.estimate import ProcessEstimate
from lagsieve.identify.hyperparameters import HYPERPARAMETERS
from lagsieve.model.gain_constraints import GainEvaluator
from lagsieve.model.kernels.disturbance_filter import WhiteningFilter
from lagsieve.model.noise import EstimationOptions
from lagsieve.model.term import Shape
from lagsieve.runtime.arrays import Floats


class EstimationMethod(Protocol):
    """How a candidate's coefficients are estimated. Implementations are frozen dataclasses."""

    def refit(self, fit: SimulationFit, record: Record) -> SimulationFit | None:
        """Estimate the same terms from `record`, or return None if only the search can do that."""

    def finalize(self, fit: SimulationFit, record: Record, should_converge: bool) -> SimulationFit:
        """Return the fit to all of `record`, whose model has its noise model and covariance."""

    def estimate_covariance(self, fit: SimulationFit) -> Floats | None:
        """Return the covariance of the coefficients, or None if it is unknown."""

    def compute_innovations(self, fit: SimulationFit, record: Record) -> Floats:
        """Return the weighted one-step prediction errors, outputs x samples, NaN if unpredicted."""

    def count_parameters(self, fit: SimulationFit) -> float:
        """Return the number of estimated parameters, including those of the noise model."""


@dataclass(frozen=True)
class OneStepMethod:
    """Least squares on the one-step prediction, with a moving-average noise model."""

    def refit(self, fit: SimulationFit, record: Record) -> SimulationFit:
        model = refit_by_prediction_error(fit.model, record)
        return replace(
            evaluate_model(add_extrapolation_limits(model, record), record),
            model=model,
            converged=True,
        )

    def finalize(self, fit: SimulationFit, record: Record, should_converge: bool) -> SimulationFit:
        fit = self.refit(fit, record)
        if not fit.has_finite_error:
            return fit
        return replace(fit, model=replace_disturbances(fit.model, fit.disturbances))

    def estimate_covariance(self, fit: SimulationFit) -> Floats | None:
        return fit.model.covariance

    def compute_innovations(self, fit: SimulationFit, record: Record) -> Floats:
        innovations = np.empty_like(record.output_values)
        for row, equation in zip(innovations, fit.model.equations, strict=True):
            errors = compute_equation_errors(equation, record)
            row[:] = lfilter([1.0], [1.0, *equation.noise.ma_coefficients], np.nan_to_num(errors))
            row[np.isnan(errors)] = np.nan
        if (weights := record.weights) is not None:
            innovations *= np.sqrt(
                np.where(weights > 0, weights / weights[weights > 0].mean(), np.nan)
            )
        return innovations

    def count_parameters(self, fit: SimulationFit) -> float:
        noise_count = sum(len(eq.noise.ma_coefficients) for eq in fit.model.equations)
        return _count_model_parameters(fit) + noise_count


@dataclass(frozen=True)
class SimulationErrorMethod:
    """Minimization of the fit's objective: the output error or Box-Jenkins prediction error."""

    def refit(self, fit: SimulationFit, record: Record) -> SimulationFit | None:
        return refit_on_record(fit, record, HYPERPARAMETERS.max_iterations)

    def finalize(self, fit: SimulationFit, record: Record, should_converge: bool) -> SimulationFit:
        """A fit to all rows keeps its selected coefficients, unless it must converge."""
        converged = True
        if should_converge or len(fit.record) < len(record):
            new_fit = refit_on_record(fit, record, 4 * HYPERPARAMETERS.max_iterations)
            fit, converged = new_fit if is_stable(new_fit) else fit, new_fit.converged
        fit = refine_to_convergence(fit) if should_converge else fit
        options = EstimationOptions(True, fit.objective.disturbance, fit.objective.shrinkage)
        model = replace(add_noise_models(fit, options), covariance=self.estimate_covariance(fit))
        return replace(fit, model=model, converged=converged)

    def estimate_covariance(self, fit: SimulationFit) -> Floats | None:
        return estimate_covariance(fit)

    def compute_innovations(self, fit: SimulationFit, record: Record) -> Floats:
        fit = fit if len(fit.record) == len(record) else evaluate_model(fit.model, record)
        innovations = np.full_like(record.output_values, np.nan)
        if fit.has_finite_error:
            whitening_filter = WhiteningFilter.from_disturbances(
                fit.disturbances.values(), fit.observed_mask, fit.segments.build_start_mask()
            )
            errors = whitening_filter.whiten_errors(fit.free_run_fit.errors.copy())
            outputs, samples = np.nonzero(fit.observed_mask)
            innovations[outputs, fit.segments.source_indices[samples]] = errors[fit.observed_mask]
        return innovations

    def count_parameters(self, fit: SimulationFit) -> float:
        disturbances = fit.disturbances.values() if fit.has_finite_error else ()
        return _count_model_parameters(fit) + sum(d.parameter_count for d in disturbances)


@dataclass(frozen=True)
class RidgeMethod(SimulationErrorMethod):
    """Strong regularization, whose strength the search tunes. It gives no standard errors."""

    def refit(self, fit: SimulationFit, record: Record) -> None:
        return None

    def finalize(self, fit: SimulationFit, record: Record, should_converge: bool) -> SimulationFit:
        return replace(fit, model=add_noise_models(fit), converged=True)

    def estimate_covariance(self, fit: SimulationFit) -> None:
        return None


@dataclass(frozen=True, eq=False, kw_only=True)
class ProcessFit(SimulationFit):
    """The simulation of a process `estimate`. `signal_names` has each input's hidden signal."""

    estimate: ProcessEstimate
    signal_names: Mapping[str, str]
    centers: Mapping[str, float] = field(default_factory=dict)

    @classmethod
    def from_estimate(
        cls,
        estimate: ProcessEstimate,
        signal_names: Mapping[str, str],
        centers: Mapping[str, float],
    ) -> Self:
        fit = evaluate_model(estimate.build_model(signal_names, centers), estimate.problem.record)
        fit = replace(fit, converged=True)
        values = {item.name: getattr(fit, item.name) for item in fields(fit)}
        return cls(**values, estimate=estimate, signal_names=signal_names, centers=centers)


@dataclass(frozen=True)
class ProcessMethod:
    """Prediction-error estimation in continuous-time parameters, of a `ProcessFit`."""

    def refit(self, fit: SimulationFit, record: Record) -> SimulationFit:
        assert isinstance(fit, ProcessFit)
        new_fit = fit.from_estimate(fit.estimate.refit(record), fit.signal_names, fit.centers)
        equation = replace(
            new_fit.model.equations[-1], gain_constraints=fit.model.equations[-1].gain_constraints
        )
        return replace(new_fit, model=new_fit.model.replace_equation(equation))

    def finalize(self, fit: SimulationFit, record: Record, should_converge: bool) -> SimulationFit:
        fit = self.refit(fit, record) if len(fit.record) < len(record) else fit
        assert isinstance(fit, ProcessFit)
        options = EstimationOptions(True, bool(fit.estimate.problem.disturbance.variance_fraction))
        model = replace(add_noise_models(fit, options), covariance=self.estimate_covariance(fit))
        return replace(fit, model=model)

    def estimate_covariance(self, fit: SimulationFit) -> Floats:
        assert isinstance(fit, ProcessFit)
        covariance = fit.estimate.estimate_covariance(fit.signal_names, fit.centers)
        if fit.model.has_gain_constraints:
            return GainEvaluator(fit.model).condition_covariance(covariance)
        return covariance

    def compute_innovations(self, fit: SimulationFit, record: Record) -> Floats:
        assert isinstance(fit, ProcessFit)
        problem, innovations = fit.estimate.problem, np.full_like(record.output_values, np.nan)
        mask = problem.observed_mask
        innovations[0, problem.rows[mask]] = fit.estimate.solution.innovations[mask]
        return innovations

    def count_parameters(self, fit: SimulationFit) -> float:
        assert isinstance(fit, ProcessFit)
        return fit.estimate.parameter_count


def _count_model_parameters(fit: SimulationFit) -> float:
    """Count the free coefficients, the knots and the initial state.

    A state of measured outputs counts once, since the first rows give its values.
    """
    model = fit.model
    terms = [term for eq in model.equations for term in eq.terms if term not in eq.fixed_terms]
    knots = {f for term in terms for f in term.factors if f.shape is not Shape.LINEAR and f.offset}
    state_count = len(model.state_variables)
    state_count = state_count * len(fit.segments) if model.hidden else min(state_count, 1)
    return len(terms) + len(knots) + state_count


ONE_STEP, SIMULATION_ERROR = OneStepMethod(), SimulationErrorMethod()
RIDGE, CONTINUOUS_TIME = RidgeMethod(), ProcessMethod()
