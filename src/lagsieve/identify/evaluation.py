"""The metrics of one model, computed once for the summary, the JSON result and the report."""

import warnings
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property

import pandas as pd

from lagsieve.data.record import Record
from lagsieve.data.simulation_arguments import warn_if_extrapolating
from lagsieve.diagnostics.assessment import Assessment, assess_baseline, assess_model
from lagsieve.identify.result import FitResult
from lagsieve.model.equations import Model
from lagsieve.model.equilibrium import NO_EQUILIBRIUM_ERRORS
from lagsieve.model.responses import Responses

TRAINING_LABEL = "training"


@dataclass(frozen=True, eq=False)
class Evaluation:
    """The `assessments` of `model` and the `baselines` of `linear_model`, keyed by record label.

    The training record comes first, with the label `TRAINING_LABEL`. A loaded model has none.
    """

    model: Model
    fit_result: FitResult | None = None
    linear_model: Model | None = None
    assessments: Mapping[str, Assessment] = field(default_factory=dict)
    baselines: Mapping[str, Assessment] = field(default_factory=dict)

    @property
    def training_assessment(self) -> Assessment | None:
        return self.assessments.get(TRAINING_LABEL)

    @property
    def test_assessments(self) -> dict[str, Assessment]:
        return {
            label: assessment
            for label, assessment in self.assessments.items()
            if label != TRAINING_LABEL
        }

    @cached_property
    def responses(self) -> Responses | None:
        """The responses at mid-range. None if the model uses no input or has no equilibrium."""
        with suppress(*NO_EQUILIBRIUM_ERRORS):
            if self.model.used_inputs and (responses := Responses(self.model, {})).gains.size:
                return responses
        return None

    @cached_property
    def dynamics(self) -> pd.DataFrame | None:
        """The gains, time constants and dead times of `responses`."""
        return None if self.responses is None else self.responses.build_dynamics_table()

    @cached_property
    def warnings(self) -> list[str]:
        """The warnings of the fit, followed by those about each test record."""
        messages = list(self.fit_result.warnings if self.fit_result else ())
        for label, assessment in self.test_assessments.items():
            messages += [f"{label}: {message}" for message in _generate_test_warnings(assessment)]
        return messages


def build_evaluation(
    model: Model,
    fit_result: FitResult | None,
    linear_model: Model | None = None,
    test_records: Mapping[str, Record] | None = None,
    warmup_sample_count: int | None = None,
) -> Evaluation:
    """Simulate `model` and `linear_model` on the training record and on each of `test_records`.

    Each simulation starts from `warmup_sample_count` measured outputs; by default the warm-up of
    `model`.
    """
    records = {TRAINING_LABEL: fit_result.record} if fit_result else {}
    records |= {get_test_label(name): record for name, record in (test_records or {}).items()}
    assessments = {
        label: assess_model(model, record, warmup_sample_count) for label, record in records.items()
    }
    baselines = {
        label: assess_baseline(linear_model, assessment)
        for label, assessment in assessments.items()
        if linear_model
    }
    return Evaluation(model, fit_result, linear_model, assessments, baselines)


def get_test_label(name: str) -> str:
    """Return the label of the test record `name`, which is never `TRAINING_LABEL`."""
    return f"{name} (test)" if name == TRAINING_LABEL else name


def _generate_test_warnings(assessment: Assessment) -> Iterator[str]:
    with warnings.catch_warnings(record=True, action="always") as caught_warnings:
        warn_if_extrapolating(
            [assessment.record], assessment.model.used_inputs, assessment.model.ranges
        )
    yield from (str(warning.message) for warning in caught_warnings or ())
    if not (
        assessment.divergence
        or any(output.free_run.row_count for output in assessment.outputs.values())
    ):
        yield "no measured output is left to compare after the warm-up"
