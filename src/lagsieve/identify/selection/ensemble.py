"""The weighted ensemble of the candidates, simulated on synthetic inputs.

Selection by distance to the ensemble mean has a lower variance than selection by one error.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from lagsieve.data.record import Record
from lagsieve.identify.hyperparameters import HYPERPARAMETERS
from lagsieve.identify.selection.bic_comparison import BicComparison
from lagsieve.identify.selection.criteria import compute_simulation_criteria, compute_weights
from lagsieve.identify.selection.cross_validation import FreeRunSimulation
from lagsieve.identify.selection.prepared_candidate import PreparedCandidate
from lagsieve.identify.selection.robustness import has_sustained_oscillation
from lagsieve.identify.selection.synthetic_inputs import generate_constant_inputs
from lagsieve.model.equations import Model
from lagsieve.runtime.arrays import Floats

#: Members below this fraction of the largest weight are not simulated.
_MIN_RELATIVE_WEIGHT = 1e-3
#: The number of samples of each synthetic input at which the members are compared.
_MAX_POINT_COUNT = 400


@dataclass(frozen=True, eq=False)
class Ensemble:
    """The weighted candidates for one output, with the `costs` by which one is selected.

    `simulations` is members x synthetic inputs x samples, and `mean` is their interquartile mean.
    Both are None if the members are ranked by their criterion alone.
    """

    members: Sequence[PreparedCandidate]
    weights: Floats
    costs: Floats
    simulations: Floats | None = None
    mean: Floats | None = None


@dataclass(frozen=True, eq=False)
class EnsembleBuilder:
    """Simulates candidates on `synthetic_inputs`, and caches the results for each model."""

    comparison: BicComparison
    synthetic_inputs: Record
    _simulations: dict[Model, Floats] = field(default_factory=dict)
    _oscillations: dict[Model, bool] = field(default_factory=dict)

    @property
    def record(self) -> Record:
        return self.comparison.record_properties.search_record

    def build_ensemble(
        self, candidates: Sequence[PreparedCandidate], output: str, should_validate: bool
    ) -> Ensemble:
        """Return the ensemble of the admissible `candidates`, or of the best one if none is.

        A member's cost is log(squared distance to the mean + a fraction of its training MSE and, if
        `should_validate`, of its held-out MSE), plus a multiple of the log of its size.
        """
        criteria = dict(
            zip(
                candidates,
                compute_simulation_criteria(candidates, output, self.record),
                strict=True,
            )
        )
        ranking = sorted(candidates, key=criteria.__getitem__)
        members: list[PreparedCandidate] = []
        max_criterion = math.inf
        for candidate in ranking:
            if criteria[candidate] > max_criterion:
                break
            if not np.isinf(self._simulate_output(candidate, output)).any():
                criteria[candidate] += (
                    4 * HYPERPARAMETERS.inadmissibility_penalty * self._is_oscillating(candidate)
                )
                threshold = criteria[candidate] - 2 * math.log(_MIN_RELATIVE_WEIGHT)
                max_criterion = min(max_criterion, threshold)
                members.append(candidate)
        members = members or ranking[:1]
        weights = compute_weights(np.array([criteria[member] for member in members]))
        simulations = np.array([self._simulate_output(member, output) for member in members])
        simulations = np.where(np.isfinite(simulations).all(axis=0), simulations, 0.0)
        mean = compute_interquartile_mean(simulations, weights)
        distances = np.exp(np.log(((simulations - mean) ** 2).mean(axis=-1) + 1e-300).mean(axis=-1))
        training_mse = np.array([member.get_training_rmse(output) for member in members]) ** 2
        sizes = [member.model.n_terms / len(member.outputs) + 2 for member in members]
        errors = distances + HYPERPARAMETERS.error_weight * training_mse + 1e-300
        is_inadmissible = [
            self._is_oscillating(member)
            or self.comparison.is_worse_than_autoregression(member.candidate, output)
            for member in members
        ]
        penalties = HYPERPARAMETERS.complexity_penalty * np.log(sizes)
        penalties += HYPERPARAMETERS.inadmissibility_penalty * np.array(is_inadmissible)
        if should_validate:
            errors += _compute_validation_errors(members, output, errors, penalties)
        costs = np.log(errors) + penalties
        return Ensemble(members, weights, costs, simulations, mean)

    @cached_property
    def _constant_inputs(self) -> Record:
        length = int(np.clip(2 * len(self.record), 2000, 20_000))
        return generate_constant_inputs(self.record, length)

    def _is_oscillating(self, candidate: PreparedCandidate) -> bool:
        if (model := candidate.model) not in self._oscillations:
            self._oscillations[model] = has_sustained_oscillation(model, self._constant_inputs)
        return self._oscillations[model]

    def _simulate_output(self, candidate: PreparedCandidate, output: str) -> Floats:
        if (model := candidate.model) not in self._simulations:
            values = FreeRunSimulation.from_model(model, self.synthetic_inputs).values
            values = values.reshape(len(values), len(self.synthetic_inputs.experiments), -1)
            values = values[..., min(HYPERPARAMETERS.warmup_sample_count, values.shape[-1] // 2) :]
            self._simulations[model] = values[..., :: values.shape[-1] // _MAX_POINT_COUNT + 1]
        return self._simulations[model][candidate.outputs.index(output)]


def _compute_validation_errors(
    members: Sequence[PreparedCandidate], output: str, errors: Floats, penalties: Floats
) -> Floats:
    """Return the weighted held-out MSE of each member, to be added to its `errors`.

    Members are validated in order of cost, while they can still have the lowest. The others are
    assumed to be as bad as the worst validated one.
    """
    values, min_cost = np.full(len(members), np.nan), math.inf
    lower_bounds = np.log(errors) + penalties
    for index in lower_bounds.argsort(kind="stable")[: HYPERPARAMETERS.max_finalist_count]:
        if lower_bounds[index] < min_cost:
            rmse = members[index].held_out_errors[:, members[index].outputs.index(output)]
            if len(rmse := rmse[~np.isnan(rmse)]):
                value = HYPERPARAMETERS.error_weight * np.mean(np.minimum(rmse, 1e100) ** 2)
                values[index] = min(value, errors[index] / _MIN_RELATIVE_WEIGHT)
                min_cost = min(min_cost, math.log(errors[index] + values[index]) + penalties[index])
    return np.where(np.isnan(values), np.nan_to_num(values).max(), values)


def compute_interquartile_mean(values: Floats, weights: Floats) -> Floats:
    """Return the weighted interquartile mean of `values` along the first axis."""
    values = np.ascontiguousarray(np.moveaxis(values, 0, -1))
    order = np.argsort(values)
    cumulative_weights = np.cumsum((weights / weights.sum())[order], axis=-1).clip(0.25, 0.75)
    return 2 * np.vecdot(np.sort(values), np.diff(cumulative_weights, prepend=0.25))
