"""Regression data and early stopping for the block-oriented, hysteresis and storage families."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from lagsieve.data.record import Record
from lagsieve.identify.estimation.methods import RIDGE
from lagsieve.identify.estimation.objective import Objective
from lagsieve.identify.estimation.optimizer import (
    SimulationFit,
    evaluate_model,
    is_stable,
    optimize_model,
    refit_on_record,
)
from lagsieve.identify.estimation.stepwise import TermProposer, iterate_stepwise_search
from lagsieve.identify.families.base import SearchContext
from lagsieve.identify.families.linear_filters import LinearFilter
from lagsieve.identify.hyperparameters import HYPERPARAMETERS
from lagsieve.identify.preprocessing.subsampling import select_high_variance_segments
from lagsieve.model.equations import Model
from lagsieve.model.term import Factor, Shape, Term
from lagsieve.runtime.arrays import Floats, Indices

HIDDEN_STATE = "hidden-state"
#: The maximum number of past values of the output and the hidden signals. A simulation must
#: estimate them from `y_init`.
MAX_STATE_SIZE = 10
#: With fewer usable samples, a hidden signal cannot be distinguished from noise.
MIN_SAMPLE_COUNT = 60
_TYPICAL_TERM_COUNT = 12
KNOT_OBJECTIVE = Objective(knots=True)


@dataclass(frozen=True, eq=False)
class HiddenStateSearch:
    """The data and error thresholds of a search for a model with a nonlinear hidden signal.

    `inputs` are those that may affect the output. `subsample` holds the high-variance segments on
    which initial models are fitted, and `incumbent_mse` is the MSE of the best earlier candidate on
    it. Input lags begin `delay_margin` samples before the estimated dead times.
    """

    context: SearchContext
    inputs: list[str]
    subsample: Record
    incumbent_mse: float
    delay_margin: int = 2  # a weak initial response inflates the estimated dead time

    @classmethod
    def from_context(cls, context: SearchContext) -> HiddenStateSearch | None:
        """Build the search, or return None if `context` cannot support such a model."""
        if not context.is_miso or context.is_linear or not context.delays.max_lag:
            return None
        if (
            context.is_single_output_search and context.candidates
        ):  # too expensive to repeat for each output
            return None
        inputs, subsample = (
            context.inputs,
            select_high_variance_segments(
                context.short_memory_record, HYPERPARAMETERS.initial_fit_row_count
            ),
        )
        sparse_fits = (c.fit for c in context.candidates if c.estimation_method != RIDGE)
        fits = [
            fit for fit in sparse_fits if fit.has_finite_error and not fit.objective.disturbance
        ]
        incumbent_mse = np.inf
        if best_fit := min(fits, key=lambda fit: fit.penalized_mse, default=None):
            inputs = best_fit.model.used_inputs if len(inputs) > 2 else inputs
            subsample_fit = (
                best_fit
                if best_fit.record is subsample
                else evaluate_model(best_fit.model, subsample)
            )
            # A hidden-state model of typical size overfits as much, so only the incumbent's excess
            # terms are penalized.
            excess_term_fraction = max(1 - _TYPICAL_TERM_COUNT / max(best_fit.model.n_terms, 1), 0)
            incumbent_mse = (
                subsample_fit.mse * (best_fit.penalized_mse / best_fit.mse) ** excess_term_fraction
                + 1e-300
            )
        search = cls(context, inputs, subsample, incumbent_mse)
        if not inputs or context.output not in subsample.varying_signals:
            return None
        min_segment_length = (
            max(input_factor.variable.lag for input_factor in search.input_factors)
            + MAX_STATE_SIZE
            + 1
        )
        has_enough_samples = (
            np.count_nonzero(search.weights) >= MIN_SAMPLE_COUNT
            and search._segment_positions.max() >= min_segment_length
        )
        return search if has_enough_samples else None

    def widen_delay_margin(self) -> HiddenStateSearch:
        """Return a copy that allows earlier input lags, as a slow filter requires."""
        return replace(self, delay_margin=2 * self.delay_margin + 1)

    @property
    def record(self) -> Record:
        return self.context.short_memory_record

    @property
    def output(self) -> str:
        return self.context.output

    @property
    def input_factors(self) -> list[Factor]:
        """Each input as a centered factor at the first lag at which it may act."""
        context, dead_times = self.context, self.context.delays.dead_times
        return [
            context.build_factor(
                name, max(dead_times[name] - self.delay_margin, context.get_min_lag(name))
            )
            for name in self.inputs
        ]

    def is_within_error_threshold(
        self, fit: SimulationFit, max_error_ratio: float, best_mse: float = np.inf
    ) -> bool:
        """Return whether the MSE of `fit` is low enough to continue optimizing it.

        The reference is the minimum of `best_mse` and `incumbent_mse`, the latter reduced for
        overfitting if `fit` has over 12 terms. The threshold is `max_error_ratio` times the
        reference, but exceeds it by at most a small fraction of the output variance. A coarse
        nonlinearity adds no more error than that, so on a noisy record a larger deficit is
        permanent.
        """
        excess_term_count = max(fit.model.n_terms - _TYPICAL_TERM_COUNT, 0)
        overfitting_factor = np.exp(
            min(2 * excess_term_count / fit.effective_sample_sizes[0], HYPERPARAMETERS.max_optimism)
        )
        best_mse = min(best_mse, self.incumbent_mse / overfitting_factor)
        tolerance = min(
            (max_error_ratio - 1) * best_mse,
            max_error_ratio * HYPERPARAMETERS.excess_mse_fraction * self.output_variance,
        )
        return bool(fit.mse <= best_mse + tolerance)

    @cached_property
    def output_variance(self) -> float:
        return float(np.nanvar(self.subsample[self.output]))

    def is_improvement(self, fit: SimulationFit) -> bool:
        """Return whether `fit` is stable and has a lower penalized MSE than all sparse candidates.

        A hidden-state model is harder to initialize and to interpret, so it must be more accurate.
        """
        sparse_fits = (c.fit for c in self.context.candidates if c.estimation_method != RIDGE)
        best_mse = min(
            (sparse_fit.free_run_fit.penalized_mse for sparse_fit in sparse_fits),
            default=np.inf,
        )
        return is_stable(fit) and fit.penalized_mse < best_mse

    def fit_model(self, model: Model, max_iterations: int = 0) -> SimulationFit:
        """Fit the coefficients and knots of `model` on `subsample`."""
        return optimize_model(model, self.subsample, KNOT_OBJECTIVE, max_iterations=max_iterations)

    def select_best_fit(self, initial_models: Iterable[Model]) -> SimulationFit | None:
        """Return the best fit by successive halving, or None if it exceeds an error threshold.

        Each round keeps the best third of the stable fits, and runs more iterations.
        """
        fits = list(map(self.fit_model, initial_models))
        schedule = HYPERPARAMETERS.halving_iteration_counts, HYPERPARAMETERS.halving_ratios
        for max_iterations, max_error_ratio in zip(*schedule, strict=False):
            refits = (fit.refit(max_iterations=max_iterations) for fit in fits)
            fits = sorted(filter(is_stable, refits), key=lambda fit: fit.mse)
            if not (fits and self.is_within_error_threshold(fits[0], max_error_ratio)):
                return None
            fits = fits[: (len(fits) + 2) // 3]
        return fits[0]

    def search_hidden_state_model(
        self, initial_models: Iterable[Model], term_proposer: TermProposer
    ) -> SimulationFit | None:
        """Extend the best initial model by stepwise search, on `subsample` and then on `record`.

        Return None if it exceeds an error threshold, loses its hidden signal, or does not improve
        on the earlier candidates.
        """
        if not (initial_fit := self.select_best_fit(initial_models)):
            return None
        ratios = np.inf, *HYPERPARAMETERS.halving_ratios[-4:]
        stepwise_fits = iterate_stepwise_search(initial_fit, term_proposer, 4, batch_size=2)
        for max_error_ratio, fit in zip(ratios, stepwise_fits, strict=False):
            if not self.is_within_error_threshold(fit, max_error_ratio):
                return None
        if not self.is_within_error_threshold(fit, ratios[-1]):
            return None
        *_, fit = iterate_stepwise_search(
            refit_on_record(fit, self.record), term_proposer, 3, batch_size=2
        )
        return fit if fit.model.hidden and self.is_improvement(fit) else None

    def build_linear_terms(self, linear_filter: LinearFilter) -> dict[Term, float]:
        """Return the output terms of a filter of `input_factors`, matching the output mean."""
        output_factor = self.context.build_factor(self.output)
        constant = np.average(self.y, weights=self.weights) * linear_filter.a.sum()
        constant -= float(linear_filter.b.sum(axis=1) @ self.u.mean(axis=1))
        return {Term(): output_factor.offset + constant} | linear_filter.to_terms(
            output_factor, self.input_factors
        )

    @cached_property
    def u(self) -> Floats:
        """The values of `input_factors`, as inputs x samples of `subsample`, with zeros for NaN."""
        rows = np.zeros((len(self.input_factors), len(self.subsample)))
        for row, input_factor in zip(rows, self.input_factors, strict=True):
            signal, lag = input_factor.variable
            row[lag:] = self.subsample[signal][: len(row) - lag] - input_factor.offset
        return np.nan_to_num(rows)

    @cached_property
    def y(self) -> Floats:
        """The centered output on `subsample`, with zeros for NaN."""
        return np.nan_to_num(
            self.subsample[self.output] - self.context.build_factor(self.output).offset
        )

    @cached_property
    def weights(self) -> Floats:
        """Sample weights for initial fits, which filter across gaps: zero during each transient."""
        subsample, segment_positions = self.subsample, self._segment_positions
        transient_length = (
            max(input_factor.variable.lag for input_factor in self.input_factors)
            + HYPERPARAMETERS.warmup_sample_count
        )
        usable_mask = (
            segment_positions >= min(transient_length, int(np.median(segment_positions)) // 2)
        ) & subsample.complete_mask
        return np.where(usable_mask, 1.0 if subsample.weights is None else subsample.weights, 0.0)

    @cached_property
    def _segment_positions(self) -> Indices:
        """For each sample, the distance from its experiment's start or the last missing input."""
        break_mask = np.isnan(self.subsample.values[:-1].sum(axis=0))
        break_mask[self.subsample.experiment_offsets[:-1]] = True
        indices = np.arange(len(self.subsample))
        return indices - np.maximum.accumulate(indices * break_mask)


def select_by_penalized_error(fits: Iterable[SimulationFit]) -> SimulationFit:
    """Return the fit with the minimum information criterion.

    The criterion penalizes each coefficient, knot and initial state value.
    """
    fits = list(fits)
    effective_sample_size = float(min(fits, key=lambda fit: fit.mse).effective_sample_sizes[0])
    # However long the record, a parameter must lower the loss by more than the optimizer's
    # tolerance.
    penalty = HYPERPARAMETERS.term_penalty + HYPERPARAMETERS.tolerance * effective_sample_size

    def compute_criterion(fit: SimulationFit) -> float:
        model = fit.model
        factors = {f for eq in model.equations for term in eq.terms for f in term.factors}
        parameter_count = model.n_terms + sum(
            f.shape is not Shape.LINEAR and f.offset != 0 for f in factors
        )
        # An unstable mode is only penalized, because order reduction may remove it.
        log_loss = effective_sample_size * np.log(
            (fit.mse + fit.mse_floor) * (1 if is_stable(fit) else 3)
        )
        return (
            log_loss
            + parameter_count * penalty
            + 2 * len(model.state_variables) * len(fit.segments)
        )

    return min(fits, key=compute_criterion)
