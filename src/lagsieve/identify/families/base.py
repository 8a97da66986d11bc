"""The interface of a model family: the search context it receives and the candidates it returns."""

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple, Protocol, Self

import numpy as np

from lagsieve.data.record import Record, Variable
from lagsieve.identify.estimation.constraints import Constraints
from lagsieve.identify.estimation.methods import SIMULATION_ERROR, EstimationMethod
from lagsieve.identify.estimation.optimizer import SimulationFit
from lagsieve.identify.estimation.stepwise import TermProposer
from lagsieve.identify.hyperparameters import HYPERPARAMETERS
from lagsieve.identify.preprocessing.delays import Delays, compute_max_usable_lag
from lagsieve.identify.preprocessing.input_screening import find_irrelevant_inputs
from lagsieve.identify.preprocessing.properties import RecordProperties
from lagsieve.identify.preprocessing.subsampling import select_high_variance_segments
from lagsieve.identify.settings import Settings
from lagsieve.model.equations import Equation, Model
from lagsieve.model.term import Factor
from lagsieve.runtime.arrays import Floats
from lagsieve.terms.selection import Selection


@dataclass(frozen=True, eq=False)
class Candidate:
    """A fitted model of one or more outputs, proposed by a family.

    `configuration_id` identifies the search configuration within the family, so it is the same in
    every fold search. `term_proposer` supplies further terms to a stepwise search. `signal_roles`
    maps signal names to the labels that `describe_model` needs.
    """

    family: Family
    configuration_id: Hashable
    fit: SimulationFit
    structure: str
    estimation_method: EstimationMethod = SIMULATION_ERROR
    term_proposer: TermProposer | None = None
    signal_roles: Mapping[str, str] = field(default_factory=dict)
    selections: Mapping[str, Selection] = field(default_factory=dict)
    screens: Mapping[str, Any] = field(default_factory=dict)
    # True if the family's more selective criterion, such as extended BIC, prefers another model.
    is_excluded_from_bic_selection: bool = False
    # True if every input has a term, significant or not, so that the model bounds every gain.
    has_all_inputs: bool = False
    # True if the terms change with the units' zero points. Only residual tests can justify that.
    depends_on_origin: bool = False

    @property
    def outputs(self) -> tuple[str, ...]:
        return self.fit.model.outputs

    @property
    def key(self) -> tuple[tuple[str, ...], str, Hashable]:
        """An identifier shared with the corresponding candidate of each fold search."""
        return self.outputs, type(self.family).__name__, self.configuration_id


def filter_by_error_ratio(variances: Mapping[Candidate, Mapping[str, float]]) -> list[Candidate]:
    """Return the candidates whose RMSE is near the minimum for at least one output.

    `variances` holds each candidate's MSE by output. The largest accepted ratio of an RMSE to the
    minimum is `HYPERPARAMETERS.max_error_ratio`.
    """
    min_variances: dict[str, float] = {}
    for output_variances in variances.values():
        for output, variance in output_variances.items():
            min_variances[output] = min(variance, min_variances.get(output, np.inf))
    return [
        candidate
        for candidate, output_variances in variances.items()
        if any(
            variance <= HYPERPARAMETERS.max_error_ratio**2 * min_variances[y]
            for y, variance in output_variances.items()
        )
    ]


@dataclass(frozen=True, eq=False)
class SearchContext:
    """The data, settings and results so far of one structure search.

    Attributes
    ----------
    record : Record
        The rows available to the search, and the outputs to model.
    delays : Delays
        The estimated dead times and the limit on lags.
    record_properties : RecordProperties
        The preprocessing results for the full record.
    settings : Settings
        The estimator's parameters.
    irrelevant_inputs : frozenset of str
        The inputs that screening excluded.
    candidates : tuple of Candidate
        The candidates of the families searched so far.
    constrained_candidates : tuple of Candidate
        Those candidates after the user's constraints are enforced.
    """

    record: Record
    delays: Delays
    record_properties: RecordProperties
    settings: Settings
    irrelevant_inputs: frozenset[str]
    candidates: tuple[Candidate, ...] = ()
    constrained_candidates: tuple[Candidate, ...] = ()

    @property
    def structures(self) -> tuple[str, ...]:
        return self.settings.structures

    @property
    def output(self) -> str:
        return self.record.outputs[0]

    @cached_property
    def inputs(self) -> list[str]:
        """The inputs that vary and were not excluded by screening."""
        return [name for name in self.record.varying_inputs if name not in self.irrelevant_inputs]

    @property
    def is_miso(self) -> bool:
        """Whether the search has exactly one output and at least one usable input."""
        return len(self.record.outputs) == 1 and bool(self.inputs)

    @property
    def is_single_output_search(self) -> bool:
        """Whether this search models only one output of a multi-output record."""
        return self.record.outputs != self.record_properties.record.outputs

    @property
    def is_linear(self) -> bool:
        """Whether only linear models are requested, or the excitation supports no others."""
        return self.settings.is_linear or self.record_properties.is_poorly_excited

    @cached_property
    def constraints(self) -> Constraints:
        return Constraints.from_settings(self.settings, self.record_properties.record)

    @cached_property
    def short_memory_record(self) -> Record:
        """A subsample of `record` that is long enough for models with a short memory."""
        return select_high_variance_segments(
            self.record, HYPERPARAMETERS.short_memory_row_count // len(self.record.outputs)
        )

    @classmethod
    def from_record(
        cls, record: Record, delays: Delays, record_properties: RecordProperties, settings: Settings
    ) -> Self:
        """Build a context, screening the inputs unless the user specified variables, terms or
        gains.
        """
        should_screen = settings.is_fully_automatic and not (settings.gains or settings.include)
        irrelevant_inputs = find_irrelevant_inputs(record, delays) if should_screen else frozenset()
        return cls(record, delays, record_properties, settings, irrelevant_inputs)

    def restrict_to_rows(self, subrecord: Record) -> Self:
        """Return a context without candidates for `subrecord`, a subset of the rows.

        The record properties and dead times are reused. Input screening is repeated.
        """
        subrecord = subrecord.select_outputs(self.record.outputs)
        delays = self.delays._replace(
            max_lag=min(self.delays.max_lag, compute_max_usable_lag(subrecord))
        )
        return self.from_record(subrecord, delays, self.record_properties, self.settings)

    def get_min_lag(self, signal: str) -> int:
        """Return the minimum lag of `signal`: 1 if it is under feedback control, otherwise 0.

        At lag 0, a regression on such an input would identify the controller instead of the plant.
        """
        return int(signal in self.record_properties.feedback_inputs)

    def build_factor(self, signal: str, lag: int = 0) -> Factor:
        """Return the linear factor of `signal` at `lag`, centered if the signal has a center."""
        return Factor(Variable(signal, lag), offset=self.record_properties.centers.get(signal, 0.0))

    def build_hidden_name(self, name: str, input_name: str | None = None) -> str:
        """Return a hidden signal name that is unique among measured signals and across outputs.

        Append to `name` the number of `input_name` if there are several inputs, the output's number
        in a single-output search, and then "h" until no measured signal has that name.
        """
        full_record = self.record_properties.record
        if input_name and len(full_record.inputs) > 1:
            name += str(full_record.inputs.index(input_name) + 1)
        if self.is_single_output_search:
            name += f"_{full_record.outputs.index(self.output) + 1}"
        while name in {signal.lower() for signal in full_record.signals}:
            name += "h"
        return name

    def build_model(
        self, equations: Iterable[Equation], hidden_values: Mapping[str, Floats]
    ) -> Model:
        """Build a model from `equations`, with hidden signal ranges from `hidden_values`."""
        ranges = {
            signal: (float(row.min()), float(row.max())) for signal, row in hidden_values.items()
        }
        record = self.record
        return Model(record.inputs, record.outputs, tuple(equations), record.ranges | ranges)


class ModelNote(NamedTuple):
    """A sentence about the plant for the model summary.

    A note with a `mechanism` is reported only if no candidate without it fits about as well.
    """

    sentence: str
    mechanism: str | None = None


class Family(Protocol):
    """A class of models with its search. `structures` lists the `structure=` names that select it.

    Implementations are frozen dataclasses, so that an instance equals its copy on a remote worker.
    """

    @property
    def structures(self) -> tuple[str, ...]: ...

    @property
    def requires_one_step_search(self) -> bool:
        """Whether a fold search with this family must run `OneStepNarx` first."""

    def generate_candidates(self, context: SearchContext) -> Iterable[Candidate]:
        """Yield fitted candidates, or none if the family does not apply to `context`."""

    def describe_model(self, model: Model, candidate: Candidate) -> Iterable[ModelNote]:
        """Yield notes on the plant from `model`, the final model of `candidate`."""
