"""The result of an identification."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from lagsieve.data.record import Record
from lagsieve.identify.selection.pareto import CandidateGroup
from lagsieve.identify.selection.prepared_candidate import PreparedCandidate
from lagsieve.identify.selection.result import SelectionResult
from lagsieve.identify.settings import Settings
from lagsieve.model.equations import Model
from lagsieve.runtime.arrays import Floats
from lagsieve.runtime.parallel import limit_blas_threads
from lagsieve.terms.selection import Selection

NOT_CONVERGED_WARNING = "refinement did not converge: the free-run error was still falling"


@dataclass(frozen=True, eq=False)
class FitResult:
    """A fitted model, with the data and the selection results behind it.

    `record` has the weights that were used, and its outliers are masked. `held_out_errors` is folds
    x outputs, and `member_models` has the part of `model` that each selected candidate gave.
    """

    model: Model
    record: Record
    selections: Mapping[str, Selection] = field(default_factory=dict)
    screens: Mapping[str, Any] = field(default_factory=dict)
    warnings: tuple[str, ...] = ()
    selection_result: SelectionResult | None = None
    held_out_errors: Floats | None = None
    member_models: Mapping[PreparedCandidate, Model] = field(default_factory=dict)
    settings: Settings | None = None

    @cached_property
    def term_frequencies(self) -> Floats | None:
        """The fraction of fold searches that select each term. They run on first use."""
        with limit_blas_threads():
            frequencies = [c.compute_term_frequencies(m) for c, m in self.member_models.items()]
        return np.concatenate(frequencies) if frequencies else None

    @property
    def pareto_front(self) -> tuple[CandidateGroup, ...]:
        return self.selection_result.pareto_front if self.selection_result else ()

    @property
    def validation_rmse(self) -> Floats | None:
        """The root mean square of `held_out_errors` by output, or None if an output has none."""
        if self.held_out_errors is None or np.isnan(self.held_out_errors).all(axis=0).any():
            return None
        return np.sqrt(np.nanmean(self.held_out_errors**2, axis=0))

    @property
    def held_out_range(self) -> Floats | None:
        """The (minimum, maximum) of `held_out_errors` for each output."""
        if self.validation_rmse is None or self.held_out_errors is None:
            return None
        return np.transpose(
            [np.nanmin(self.held_out_errors, axis=0), np.nanmax(self.held_out_errors, axis=0)]
        )
