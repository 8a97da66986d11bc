"""Groups of candidates that cover all outputs, and their Pareto front."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from operator import attrgetter

import numpy as np

from lagsieve.identify.families.base import Candidate
from lagsieve.identify.selection.prepared_candidate import PreparedCandidate
from lagsieve.runtime.arrays import Floats

#: The fraction by which a larger model must lower the training RMSE to be worth cross-validating.
_MIN_IMPROVEMENT = 0.02


@dataclass(frozen=True)
class CandidateGroup:
    """Candidates that cover all outputs: one joint model, or one model per output.

    `weights` has the group's weight in the ensemble of each output.
    """

    candidates: tuple[PreparedCandidate, ...]
    weights: tuple[float, ...] = field(default=(), compare=False)

    @property
    def outputs(self) -> tuple[str, ...]:
        return tuple(output for candidate in self.candidates for output in candidate.outputs)

    @property
    def mean_training_rmse(self) -> float:
        """The geometric mean over the outputs."""
        rmse = np.concatenate([candidate.training_rmse for candidate in self.candidates])
        return float(np.exp(np.log(rmse + 1e-300).mean()))

    @property
    def n_terms(self) -> int:
        return sum(candidate.model.n_terms for candidate in self.candidates)

    @property
    def structure(self) -> str:
        return ", ".join(
            dict.fromkeys(candidate.candidate.structure for candidate in self.candidates)
        )

    @property
    def held_out_errors(self) -> Floats:
        """The held-out RMSE, folds x outputs."""
        return np.hstack([candidate.held_out_errors for candidate in self.candidates])

    @property
    def validation_rmse(self) -> Floats:
        """The RMSE of each output over all folds, or NaN without fold results."""
        squared_errors = self.held_out_errors**2
        with np.errstate(invalid="ignore"):
            return np.sqrt(
                np.nansum(squared_errors, axis=0) / np.sum(~np.isnan(squared_errors), axis=0)
            )

    @property
    def mean_validation_rmse(self) -> float:
        """The geometric mean of `validation_rmse` over the outputs."""
        return float(np.exp(np.log(self.validation_rmse + 1e-300).mean()))


def select_output_cover[T: (Candidate, PreparedCandidate)](
    candidates: Iterable[T], compute_cost: Callable[[T], float], outputs: tuple[str, ...]
) -> tuple[T, ...]:
    """Return one joint model or one model per output, whichever has the lower total cost, or ()."""
    best_by_outputs = {
        candidate.outputs: candidate for candidate in sorted(candidates, key=compute_cost)[::-1]
    }
    covers: list[list[tuple[str, ...]]] = [[outputs], [(output,) for output in outputs]]
    feasible_covers = (
        tuple(map(best_by_outputs.__getitem__, c))
        for c in covers
        if best_by_outputs.keys() >= set(c)
    )
    return min(feasible_covers, key=lambda cover: sum(map(compute_cost, cover)), default=())


def find_training_front(
    candidates: Sequence[PreparedCandidate], outputs: tuple[str, ...]
) -> tuple[CandidateGroup, ...]:
    """Return the groups of one configuration that fit clearly better than any smaller one."""
    by_configuration: dict[tuple, list[PreparedCandidate]] = {}
    for candidate in candidates:
        key = len(candidate.outputs), *candidate.candidate.key[1:]
        by_configuration.setdefault(key, []).append(candidate)
    covers = (select_output_cover(c, lambda _: 0, outputs) for c in by_configuration.values())
    groups = [CandidateGroup(cover) for cover in covers if cover]
    return tuple(_filter_dominated(groups, attrgetter("mean_training_rmse"), _MIN_IMPROVEMENT))


def compute_pareto_front(
    groups: Sequence[CandidateGroup], selected_group: CandidateGroup
) -> tuple[CandidateGroup, ...]:
    """Return `selected_group` and the Pareto front of term count and validation RMSE, by size."""
    others = [group for group in groups if group.n_terms != selected_group.n_terms]
    front = _filter_dominated([selected_group, *others], attrgetter("mean_validation_rmse"))
    return tuple(sorted(dict.fromkeys([selected_group, *front]), key=attrgetter("n_terms")))


def _filter_dominated(
    groups: Iterable[CandidateGroup],
    get_error: Callable[[CandidateGroup], float],
    min_improvement: float = 0.0,
) -> Iterator[CandidateGroup]:
    """Yield the groups whose error is that fraction below the error of every smaller one."""
    threshold = np.inf
    for group in sorted(groups, key=lambda group: (group.n_terms, get_error(group))):
        if get_error(group) < threshold:
            threshold = (1 - min_improvement) * get_error(group)
            yield group
