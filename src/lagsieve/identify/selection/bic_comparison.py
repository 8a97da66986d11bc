"""Comparison of all candidates by the BIC of their one-step prediction errors."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from lagsieve.identify.estimation.methods import ONE_STEP, RIDGE
from lagsieve.identify.estimation.noise_model import AutoregressiveFits
from lagsieve.identify.estimation.optimizer import is_stable
from lagsieve.identify.families.base import Candidate
from lagsieve.identify.hyperparameters import HYPERPARAMETERS
from lagsieve.identify.preprocessing.properties import RecordProperties
from lagsieve.identify.selection.criteria import compute_bic
from lagsieve.identify.selection.pareto import select_output_cover
from lagsieve.identify.selection.residual_tests import (
    is_exact_fit,
    passes_correlation_tests,
    passes_distribution_tests,
)
from lagsieve.runtime.arrays import Floats

#: Thresholds for suspecting a nonlinearity: terms per output, and free-run RMSE / output std.
_MAX_TERMS_PER_OUTPUT, _MAX_RELATIVE_RMSE = 8, 0.1


@dataclass(frozen=True, eq=False)
class BicComparison:
    """The candidates, with the `innovations` on the search record of all but the ridge models."""

    record_properties: RecordProperties
    candidates: tuple[Candidate, ...] = ()
    innovations: Mapping[Candidate, Floats] = field(default_factory=dict)

    def replace_candidates(self, candidates: Iterable[Candidate]) -> BicComparison:
        """Return a comparison of `candidates`, retaining the innovations already computed."""
        candidates, innovations_by_candidate = tuple(candidates), dict(self.innovations)
        innovations_by_fit = {c.fit: values for c, values in self.innovations.items()}
        for candidate in candidates:
            fit, method = candidate.fit, candidate.estimation_method
            if method != RIDGE:
                if fit not in innovations_by_fit:
                    record = self.record_properties.search_record.select_outputs(candidate.outputs)
                    innovations_by_fit[fit] = method.compute_innovations(fit, record)
                innovations_by_candidate[candidate] = innovations_by_fit[fit]
        return replace(self, candidates=candidates, innovations=innovations_by_candidate)

    @cached_property
    def bic_values(self) -> dict[Candidate, float]:
        values = compute_bic(
            list(self.innovations),
            list(self.innovations.values()),
            self.record_properties.search_record,
        )
        return dict(zip(self.innovations, values.tolist(), strict=True))

    @cached_property
    def bic_candidates(self) -> list[Candidate]:
        """The candidates that the BIC may select. Only closed-loop models may diverge."""
        properties = self.record_properties
        candidates = [
            candidate
            for candidate in self.candidates
            if self.bic_values.get(candidate, np.inf) < np.inf
            and (candidate.fit.has_finite_error or properties.feedback_inputs)
            # A short record hides divergence.
            and (
                not properties.is_short or is_stable(candidate.fit) or self._is_exact_fit(candidate)
            )
        ]
        preferred = [c for c in candidates if not c.is_excluded_from_bic_selection]
        is_complete = select_output_cover(preferred, lambda _: 0, properties.record.outputs)
        return preferred if is_complete else candidates

    @cached_property
    def _best_candidates(self) -> tuple[Candidate, ...]:
        outputs = self.record_properties.record.outputs
        return select_output_cover(self.bic_candidates, self.bic_values.__getitem__, outputs)

    @cached_property
    def accepted_candidates(self) -> tuple[Candidate, ...]:
        """The minimum-BIC candidates if they pass the residual tests, otherwise an empty tuple.

        Time series and short records are not tested.
        """
        record_properties, best_candidates = self.record_properties, self._best_candidates
        skip_residual_tests = not record_properties.record.inputs or record_properties.is_short
        return (
            best_candidates
            if skip_residual_tests or all(map(self._passes_residual_tests, best_candidates))
            else ()
        )

    @property
    def is_nonlinearity_suspected(self) -> bool:
        """Whether an accepted candidate has many terms or large colored noise.

        Under a random input, an unmodeled nonlinearity can resemble colored noise.
        """

        def is_suspect(candidate: Candidate) -> bool:
            fit, model = candidate.fit, candidate.fit.model
            has_colored_noise = any(eq.noise.ma_coefficients for eq in model.equations) or (
                candidate.estimation_method != ONE_STEP
                and any(d.variance_fraction for d in fit.disturbances.values())
            )
            is_noisy = (
                fit.free_run_fit.variances > _MAX_RELATIVE_RMSE**2 * fit.record.variances
            ).any()
            return model.n_terms > _MAX_TERMS_PER_OUTPUT * len(model.outputs) or bool(
                has_colored_noise and is_noisy
            )

        has_inputs = bool(self.record_properties.record.inputs)
        return has_inputs and any(
            is_suspect(c) and not self._is_exact_fit(c) for c in self.accepted_candidates
        )

    def is_worse_than_autoregression(self, candidate: Candidate, output: str) -> bool:
        """Return whether the one-step errors of `output` clearly exceed those of an AR model."""
        if candidate not in self.innovations:
            return False
        errors = self.innovations[candidate][candidate.outputs.index(output)]
        max_mse = HYPERPARAMETERS.max_autoregression_ratio * self._autoregression_variances[output]
        return bool(np.nansum(errors**2) > max_mse * np.count_nonzero(~np.isnan(errors)))

    @cached_property
    def _autoregression_variances(self) -> dict[str, float]:
        record, centers = self.record_properties.search_record, self.record_properties.centers
        fits = {y: AutoregressiveFits.from_record(record, y, 4, centers[y]) for y in record.outputs}
        return {y: fit.variances[-1] if fit else np.inf for y, fit in fits.items()}

    def _is_exact_fit(self, candidate: Candidate) -> bool:
        search_record = self.record_properties.search_record.select_outputs(candidate.outputs)
        return candidate in self.innovations and is_exact_fit(
            self.innovations[candidate], search_record
        )

    def _passes_residual_tests(self, candidate: Candidate) -> bool:
        """Return whether the innovations are negligible, or pass all residual tests."""
        record_properties, errors = self.record_properties, self.innovations[candidate]
        search_record = record_properties.search_record.select_outputs(candidate.outputs)
        if self._is_exact_fit(candidate):
            return True
        # In closed loop the input depends on the noise, so the two are correlated at lag 0.
        inputs = [
            name for name in search_record.inputs if name not in record_properties.feedback_inputs
        ]
        return passes_distribution_tests(errors, search_record) and passes_correlation_tests(
            errors, search_record, inputs
        )

    @cached_property
    def eligible_candidates(self) -> list[Candidate]:
        """The candidates with a finite simulation error and, in closed loop, a BIC near the lowest.

        In closed loop, the simulation error alone favors the inverse of the controller.
        """
        # The residual tests sometimes reject a plant's exact equation, which may be uncentered.
        max_count = HYPERPARAMETERS.max_exact_term_count
        exceptions = [c for c in self._best_candidates if c.fit.model.n_terms <= max_count]
        finite_candidates = [
            c
            for c in self.candidates
            if c.fit.has_finite_error and (not c.depends_on_origin or c in exceptions)
        ]
        if not self.record_properties.feedback_inputs:
            return finite_candidates
        min_bic_by_outputs: dict[tuple[str, ...], float] = {}
        for candidate in sorted(finite_candidates, key=self._compute_bic_per_sample, reverse=True):
            min_bic_by_outputs[candidate.outputs] = self._compute_bic_per_sample(candidate)
        return [
            c
            for c in finite_candidates
            if self._compute_bic_per_sample(c)
            <= min_bic_by_outputs[c.outputs] + HYPERPARAMETERS.closed_loop_tolerance
        ]

    def _compute_bic_per_sample(self, candidate: Candidate) -> float:
        sample_count = len(candidate.outputs) * len(self.record_properties.search_record)
        return self.bic_values.get(candidate, np.inf) / sample_count
