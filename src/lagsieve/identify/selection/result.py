"""The result of model selection."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

from lagsieve.identify.preprocessing.properties import RecordProperties
from lagsieve.identify.selection.ensemble import Ensemble
from lagsieve.identify.selection.pareto import CandidateGroup, compute_pareto_front
from lagsieve.runtime.parallel import limit_blas_threads


@dataclass(frozen=True, eq=False)
class SelectionResult:
    """The selected candidates, the reason shown to the user, and the options of the final fit.

    `training_front` is the Pareto front of term count and training error.
    """

    record_properties: RecordProperties
    selected_group: CandidateGroup
    ensembles: Mapping[str, Ensemble]
    training_front: tuple[CandidateGroup, ...]
    alternative_groups: tuple[CandidateGroup, ...] = ()
    linear_group: CandidateGroup | None = None
    reason: str = ""
    is_selected_by_bic: bool = False
    should_limit_extrapolation: bool = True
    should_converge: bool = False  # optimize the final fit to convergence
    is_averaged: bool = False

    @cached_property
    def pareto_front(self) -> tuple[CandidateGroup, ...]:
        """The selected group and the front by cross-validation, which runs on first use."""
        with limit_blas_threads():
            return compute_pareto_front(self.training_front, self.selected_group)
