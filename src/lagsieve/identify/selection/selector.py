"""The selection rule: weight the candidates, and take the one with the lowest cost."""

from collections.abc import Callable, Mapping, Sequence, Sized
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from lagsieve.data.record import Record
from lagsieve.formatting import format_count
from lagsieve.identify.estimation.optimizer import SimulationFit
from lagsieve.identify.families.base import Candidate, SearchContext
from lagsieve.identify.hyperparameters import HYPERPARAMETERS
from lagsieve.identify.selection.bic_comparison import BicComparison
from lagsieve.identify.selection.criteria import (
    compute_horizon_costs,
    compute_horizon_criteria,
    compute_weights,
)
from lagsieve.identify.selection.cross_validation import FreeRunSimulation
from lagsieve.identify.selection.ensemble import Ensemble, EnsembleBuilder
from lagsieve.identify.selection.pareto import (
    CandidateGroup,
    find_training_front,
    select_output_cover,
)
from lagsieve.identify.selection.prepared_candidate import PreparedCandidate
from lagsieve.identify.selection.result import SelectionResult

#: Takes the candidates, an output, and whether they compete only for the linear baseline.
EnsembleFunction = Callable[[Sequence[Candidate], str, bool], Ensemble]


@dataclass(frozen=True, eq=False)
class Selector:
    """Selects among the candidates of `comparison`, which the searches `contexts` found."""

    comparison: BicComparison
    contexts: Sequence[SearchContext]
    synthetic_inputs: Record
    _prepared: dict[Candidate, PreparedCandidate] = field(default_factory=dict)
    _prepared_by_fit: dict[SimulationFit, PreparedCandidate] = field(default_factory=dict)

    def select_by_bic(self) -> SelectionResult:
        """Select the minimum BIC, for candidates of which the best passes the residual tests."""
        comparison = self.comparison
        families = {candidate.family for candidate in comparison.accepted_candidates}
        result = self._select(
            comparison.bic_candidates,
            self._weight_by_bic,
            [c for c in comparison.candidates if c.family in families and c.fit.has_finite_error],
        )
        return replace(
            result,
            reason=f"Selected from {_format_count(comparison.innovations)} by the Bayesian "
            "information criterion (BIC) of the one-step prediction errors.",
            is_selected_by_bic=True,
            should_converge=True,
            should_limit_extrapolation=any(
                map(self._exceeds_output_range, result.selected_group.candidates)
            ),
        )

    def select_by_prediction_error(self, horizon: int) -> SelectionResult:
        """Select the minimum cross-validated prediction error `horizon` samples ahead.

        Only the best linear and nonlinear candidates of each family are validated.
        """
        record = self.comparison.record_properties.search_record

        def weight_by_prediction_error(
            candidates: Sequence[Candidate], output: str, _: bool
        ) -> Ensemble:
            members = list(map(self._prepare, candidates))
            criteria = compute_horizon_criteria(members, output, record, horizon)
            finalists: dict[tuple, PreparedCandidate] = {}
            for member in (members[index] for index in criteria.argsort(kind="stable")):
                key = member.candidate.family, member.outputs, member.model.is_linear
                finalists.setdefault(key, member)
            members = list(finalists.values())
            costs = compute_horizon_costs(members, output, record, horizon)
            return Ensemble(
                members, compute_weights(HYPERPARAMETERS.biased_sample_size * costs), costs
            )

        candidates = self.comparison.eligible_candidates
        return replace(
            self._select(candidates, weight_by_prediction_error, candidates),
            reason=f"Selected from {_format_count(candidates)} by the prediction error {horizon} "
            f"sample{'s' * (horizon > 1)} ahead, with a complexity penalty.",
        )

    def select_by_ensemble_distance(self) -> SelectionResult:
        """Select a small model near the weighted ensemble, for candidates that all have a bias."""
        builder = EnsembleBuilder(self.comparison, self.synthetic_inputs)
        candidates = self.comparison.eligible_candidates

        def build_ensemble(
            members: Sequence[Candidate], output: str, is_baseline: bool
        ) -> Ensemble:
            return builder.build_ensemble([*map(self._prepare, members)], output, not is_baseline)

        result = self._select(candidates, build_ensemble, candidates)
        members = {member for ensemble in result.ensembles.values() for member in ensemble.members}
        return replace(
            result,
            reason=f"Selected from {_format_count(members)} by distance to their ensemble mean on "
            "synthetic inputs, with a complexity penalty.",
            should_converge=self.contexts[0].settings.is_refined,
        )

    def _select(
        self,
        candidates: Sequence[Candidate],
        build_ensemble: EnsembleFunction,
        front_candidates: Sequence[Candidate],
    ) -> SelectionResult:
        """Return the best group of `candidates`, its alternatives, and the best linear group."""
        ensembles = self._build_ensembles(candidates, build_ensemble, False)
        selected_group, *alternative_groups = _rank_groups(ensembles)
        linear_candidates = [
            c for c in candidates if c.fit.model.is_linear and c.fit.has_finite_error
        ]
        linear_groups = _rank_groups(self._build_ensembles(linear_candidates, build_ensemble, True))
        return SelectionResult(
            self.comparison.record_properties,
            selected_group,
            ensembles,
            find_training_front([*map(self._prepare, front_candidates)], selected_group.outputs),
            (*alternative_groups, *self._find_group_with_all_inputs(selected_group)),
            next(iter(linear_groups), None),
        )

    def _build_ensembles(
        self, candidates: Sequence[Candidate], build_ensemble: EnsembleFunction, is_baseline: bool
    ) -> dict[str, Ensemble]:
        """Return the ensemble of each output, or nothing if an output has no candidate."""
        outputs = self.comparison.record_properties.record.outputs
        members = {y: [c for c in candidates if y in c.outputs] for y in outputs}
        return {
            y: build_ensemble(members[y], y, is_baseline) for y in outputs if all(members.values())
        }

    def _weight_by_bic(self, candidates: Sequence[Candidate], output: str, _: bool) -> Ensemble:
        """A joint model's BIC is divided equally among its outputs, so the costs add up to it."""
        bic_values = self.comparison.bic_values
        members: list[Candidate] = []
        weights: list[float] = []
        for outputs in dict.fromkeys(candidate.outputs for candidate in candidates):
            group = sorted(
                (c for c in candidates if c.outputs == outputs), key=bic_values.__getitem__
            )
            values = np.array([bic_values[candidate] for candidate in group])
            count = np.count_nonzero(values <= values[0] + HYPERPARAMETERS.max_bic_difference)
            members += group[:count]
            weights += compute_weights(values[:count]).tolist()
        costs = [bic_values[member] / len(member.outputs) for member in members]
        return Ensemble([*map(self._prepare, members)], np.array(weights), np.array(costs))

    def _find_group_with_all_inputs(self, selected_group: CandidateGroup) -> list[CandidateGroup]:
        """Return a group of zero weight that bounds the gains of inputs that have no term."""
        candidates = [c for c in self.comparison.candidates if c.has_all_inputs]
        cover = select_output_cover(candidates, lambda _: 0, selected_group.outputs)
        pairs = {(y, u) for c in cover for y in c.outputs for u in c.fit.model.used_inputs}
        for member in selected_group.candidates:
            pairs -= {(y, u) for y in member.outputs for u in member.model.used_inputs}
        group = CandidateGroup(tuple(map(self._prepare, cover)) if pairs else ())
        return [replace(group, weights=(0.0,) * len(group.outputs))] if pairs else []

    def _prepare(self, candidate: Candidate) -> PreparedCandidate:
        if candidate not in self._prepared:
            if candidate.fit not in self._prepared_by_fit:
                context = self._empty_contexts[candidate.outputs]
                prepared = PreparedCandidate.from_candidate(candidate, context)
                self._prepared_by_fit[candidate.fit] = prepared
            prepared = replace(self._prepared_by_fit[candidate.fit], candidate=candidate)
            self._prepared[candidate] = prepared
        return self._prepared[candidate]

    @cached_property
    def _empty_contexts(self) -> dict[tuple[str, ...], SearchContext]:
        """The contexts by outputs, without the candidates, which an estimator need not keep."""
        return {
            context.record.outputs: replace(context, candidates=(), constrained_candidates=())
            for context in self.contexts
        }

    def _exceeds_output_range(self, member: PreparedCandidate) -> bool:
        """Return whether the model without extrapolation limits far exceeds the training range."""
        model = member.candidate.fit.model
        low, high = np.transpose([model.ranges[output] for output in model.outputs])[..., None]
        values = FreeRunSimulation.from_model(model, self.synthetic_inputs).values
        return bool((np.abs(values - (low + high) / 2) > 1.25 * (high - low)).any())


def _rank_groups(ensembles: Mapping[str, Ensemble]) -> list[CandidateGroup]:
    """Return the groups with the lowest costs, each with its weight for each output.

    In a simulated ensemble, the best member of a family represents all of that family.
    """
    costs: dict[PreparedCandidate, list[float]] = {}
    for ensemble in ensembles.values():
        for member, cost in zip(ensemble.members, ensemble.costs.tolist(), strict=True):
            costs.setdefault(member, []).append(cost)
    remaining = [member for member, values in costs.items() if len(values) == len(member.outputs)]
    is_simulated = any(ensemble.mean is not None for ensemble in ensembles.values())

    def get_key(member: PreparedCandidate) -> object:
        return member.candidate.key[:2] if is_simulated else member

    groups: list[CandidateGroup] = []
    while len(groups) <= HYPERPARAMETERS.max_alternative_count and (
        cover := select_output_cover(remaining, lambda member: sum(costs[member]), (*ensembles,))
    ):
        keys = set(map(get_key, cover))
        weights = [
            sum(w for m, w in zip(e.members, e.weights, strict=True) if get_key(m) in keys)
            for e in ensembles.values()
        ]
        groups.append(CandidateGroup(cover, tuple(map(float, weights))))
        remaining = [member for member in remaining if get_key(member) not in keys]
    return groups


def _format_count(candidates: Sized) -> str:
    return format_count(len(candidates), "candidate")
