"""NARX models refitted by multistep prediction error, for a fit with `horizon` > 1."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from lagsieve.identify.estimation.methods import ONE_STEP
from lagsieve.identify.estimation.multistep import fit_multistep
from lagsieve.identify.estimation.optimizer import evaluate_model
from lagsieve.identify.families.arx import MAX_LAG_TO_HORIZON_RATIO
from lagsieve.identify.families.base import Candidate, ModelNote, SearchContext
from lagsieve.identify.hyperparameters import HYPERPARAMETERS
from lagsieve.identify.settings import NARX_STRUCTURE
from lagsieve.model.equations import Model


@dataclass(frozen=True)
class MultistepNarx:
    """The one-step models, refitted over the whole horizon.

    This lowers the forecast error if a model's terms are misspecified.
    """

    structures = (NARX_STRUCTURE,)
    requires_one_step_search = True

    def generate_candidates(self, context: SearchContext) -> Iterator[Candidate]:
        horizon, record = context.settings.horizon or 1, context.short_memory_record
        max_lag = max(MAX_LAG_TO_HORIZON_RATIO * horizon, HYPERPARAMETERS.max_short_lag)
        for initial_candidate in (
            context.candidates if horizon > 1 and context.settings.refine else ()
        ):
            model = initial_candidate.fit.model
            if (
                initial_candidate.estimation_method == ONE_STEP
                and model.state_variables
                and model.max_lag <= max_lag
            ):
                fit = evaluate_model(fit_multistep(model, record, horizon), record)
                yield replace(
                    initial_candidate,
                    family=self,
                    configuration_id=initial_candidate.key,
                    fit=fit,
                    is_excluded_from_bic_selection=True,
                )

    def describe_model(self, model: Model, candidate: Candidate) -> Iterator[ModelNote]:
        if (horizon := model.equations[0].noise.estimation_options.horizon) > 1:
            yield ModelNote(
                f"The coefficients minimize the prediction error up to {horizon} samples ahead."
            )
