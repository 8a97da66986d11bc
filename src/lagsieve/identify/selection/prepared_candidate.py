"""A candidate as a user would simulate it, with its training and cross-validation errors."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from lagsieve.identify.estimation.methods import ONE_STEP
from lagsieve.identify.estimation.multistep import compute_squared_errors
from lagsieve.identify.estimation.noise_model import add_noise_models
from lagsieve.identify.estimation.optimizer import SimulationFit
from lagsieve.identify.estimation.state_prior import prepare_for_simulation
from lagsieve.identify.families.base import Candidate, SearchContext
from lagsieve.identify.selection.cross_validation import (
    FoldResult,
    FreeRunSimulation,
    repeat_search,
    split_folds,
    validate_candidate,
)
from lagsieve.model.equations import Model
from lagsieve.runtime.arrays import Floats


@dataclass(frozen=True, eq=False)
class PreparedCandidate:
    """A candidate from the search `context`. Its `model` has limits and a state prior.

    `training_rmse` is by output, from a simulation that is initialized as on new data.
    """

    candidate: Candidate
    context: SearchContext
    model: Model
    training_rmse: Floats

    @classmethod
    def from_candidate(cls, candidate: Candidate, context: SearchContext) -> Self:
        properties = context.record_properties
        model = prepare_for_simulation(candidate.fit, properties.record)
        rmse = FreeRunSimulation.from_model(model, properties.search_record).rmse
        # If no sample remains after the warm-up, use the simulation error of the fit.
        rmse = np.where(np.isnan(rmse), np.sqrt(candidate.fit.free_run_fit.variances), rmse)
        return cls(candidate, context, model, rmse)

    @property
    def outputs(self) -> tuple[str, ...]:
        return self.model.outputs

    @property
    def nonlinear_term_count(self) -> int:
        return sum(not term.is_linear for eq in self.model.equations for term in eq.terms)

    def get_training_rmse(self, output: str) -> float:
        return float(self.training_rmse[self.outputs.index(output)])

    @cached_property
    def predictor(self) -> Model:
        """`model` with the noise model that the final fit would add."""
        return self.build_predictor(self.candidate.fit)

    def build_predictor(self, fit: SimulationFit) -> Model:
        if self.candidate.estimation_method != ONE_STEP:
            fit = replace(fit, model=add_noise_models(fit))
        return prepare_for_simulation(fit, fit.record)

    @cached_property
    def fold_results(self) -> tuple[FoldResult | None, ...]:
        """For each fold, this model refitted without it. None where that fit fails."""
        folds = split_folds(self.context.record_properties.search_record)
        return tuple(validate_candidate(self.candidate, self.context, fold) for fold in folds)

    @property
    def held_out_errors(self) -> Floats:
        """The held-out RMSE, folds x outputs, with NaN where a fold has no result."""
        missing_row = np.full(len(self.outputs), np.nan)
        errors = [result.simulation.rmse if result else missing_row for result in self.fold_results]
        return np.reshape(errors, (len(errors), len(self.outputs)))

    @cached_property
    def held_out_prediction_errors(self) -> Floats:
        """The squared errors at the requested horizon, as outputs x the samples of all folds."""
        folds = split_folds(self.context.record_properties.search_record)
        errors = [np.empty((len(self.outputs), 0))]
        for fold, result in zip(folds, self.fold_results, strict=True):
            if result and (horizon := self.context.settings.horizon):
                predictor = self.build_predictor(result.fit)
                errors.append(compute_squared_errors(predictor, fold.held_out, horizon))
            else:
                errors.append(np.full((len(self.outputs), len(fold.held_out)), np.nan))
        return np.hstack(errors)

    def compute_term_frequencies(self, model: Model) -> Floats:
        """Return the fraction of folds whose search selects each term of `model`, or NaN."""
        masks = []
        for fold in split_folds(self.context.record_properties.search_record):
            fit = repeat_search(self.candidate, self.context, fold.training)
            signatures = set(_generate_term_signatures(fit.model)) if fit else set()
            masks.append(
                [signature in signatures for signature in _generate_term_signatures(model)]
            )
        return np.mean(masks, axis=0) if masks else np.full(model.n_terms, np.nan)


def _generate_term_signatures(model: Model) -> Iterator[tuple]:
    """Yield each term without its centers, knots and limits, which differ between folds."""
    for equation in model.equations:
        for term in equation.terms:
            yield equation.signal, *((f.variables, f.shape, f.power) for f in term.factors)
