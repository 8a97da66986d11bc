"""The errors and residual tests of a model on one record, for the summary, report and JSON."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from enum import StrEnum
from functools import cache, cached_property

import numpy as np

from lagsieve.data.record import Period, Record
from lagsieve.diagnostics.angles import unwrap_record
from lagsieve.diagnostics.correlation import Correlation, autocorrelation, cross_correlation
from lagsieve.diagnostics.metrics import fit_percent, rmse
from lagsieve.diagnostics.prediction_gradients import compute_prediction_gradients
from lagsieve.diagnostics.whiteness import Whiteness, box_pierce
from lagsieve.errors import DivergenceError
from lagsieve.model.equations import Model
from lagsieve.model.initial_outputs import interpolate_initial_outputs
from lagsieve.model.initial_state import check_warmup_length
from lagsieve.model.prediction import predict
from lagsieve.model.simulation import simulate_record
from lagsieve.runtime.arrays import Floats, Indices

#: One-step fit, in percent, above which the residuals are only rounding error.
_EXACT_FIT_PERCENT = 100 - 1e-6


class ResidualVerdict(StrEnum):
    """The joint result of the whiteness and cross-correlation tests of one output."""

    PASS = "pass"
    FAIL = "fail"
    NOT_TESTED = "not tested"


@dataclass(frozen=True, eq=False)
class OutputEstimate:
    """A simulated or predicted output, and its errors over `row_count` samples.

    `values` is NaN where the model gives no output. The errors are NaN if the simulation diverged
    or no sample could be compared.
    """

    values: Floats
    row_count: int = 0
    rmse: float = np.nan
    fit_percent: float = np.nan


@dataclass(frozen=True, eq=False)
class OutputAssessment:
    """The errors and residual tests of one output. `measured` is NaN where the weight is zero.

    The one-step prediction and the tests are computed on first use.
    """

    record: Record
    measured: Floats
    free_run: OutputEstimate
    # Returns the predictions of all outputs, and whether they diverged.
    predict_one_step: Callable[[], tuple[Floats, bool]]
    model: Model
    name: str

    @cached_property
    def one_step(self) -> OutputEstimate:
        predicted, has_diverged = self.predict_one_step()
        return score_estimate(
            self.measured,
            predicted[self.model.outputs.index(self.name)],
            has_diverged,
            self.model.periods.get(self.name),
        )

    @cached_property
    def residual_verdict(self) -> ResidualVerdict:
        """`FAIL` if any test fails, `PASS` if whiteness was tested, and otherwise `NOT_TESTED`."""
        if not self.one_step.row_count:
            return ResidualVerdict.NOT_TESTED
        whiteness = self.generalized_box_pierce
        if not (whiteness.white and all(test.uncorrelated for test in self.input_tests.values())):
            return ResidualVerdict.FAIL
        return ResidualVerdict.PASS if whiteness.tested else ResidualVerdict.NOT_TESTED

    @property
    def input_tests(self) -> dict[str, Correlation]:
        """The `cross_correlations` that determine the verdict; empty for an exact fit."""
        return {} if self.one_step.fit_percent > _EXACT_FIT_PERCENT else self.cross_correlations

    @cached_property
    def residuals(self) -> Floats:
        """The measured output minus the one-step prediction."""
        return self.measured - self.one_step.values

    @cached_property
    def box_pierce(self) -> Whiteness:
        return box_pierce(self.residuals, generalized=False, **self._whiteness_arguments)

    @cached_property
    def generalized_box_pierce(self) -> Whiteness:
        return box_pierce(self.residuals, **self._whiteness_arguments)

    @cached_property
    def autocorrelation(self) -> Correlation:
        return autocorrelation(self.residuals, groups=self._experiment_indices)

    @cached_property
    def cross_correlations(self) -> dict[str, Correlation]:
        """The cross-correlation of the residuals with each input, by input name."""
        return {
            signal: cross_correlation(
                self.record[signal], self.residuals, groups=self._experiment_indices
            )
            for signal in self.record.inputs
        }

    @cached_property
    def _whiteness_arguments(self) -> dict:
        gradients = compute_prediction_gradients(self.model, self.record, self.name)
        return {
            "groups": self._experiment_indices,
            "regressors": gradients,
            "measured": self.measured,
        }

    @cached_property
    def _experiment_indices(self) -> Indices:
        return self.record.find_experiment_indices(np.arange(len(self.record)))


@dataclass(frozen=True, eq=False)
class Assessment:
    """The errors and residual tests of `model` on `record`, by output.

    Each simulation starts from `warmup_sample_count` measured outputs, which the errors exclude. If
    there is a `divergence`, the free-run simulation is NaN from that sample on.
    """

    model: Model
    record: Record
    warmup_sample_count: int
    outputs: Mapping[str, OutputAssessment]
    divergence: DivergenceError | None

    @property
    def missing_counts(self) -> dict[str, int]:
        """The number of missing samples with positive weight, for each signal that has any."""
        has_weight = True if self.record.weights is None else self.record.weights > 0
        counts = (np.isnan(self.record.values) & has_weight).sum(axis=1).tolist()
        return {
            name: count for name, count in zip(self.record.signals, counts, strict=True) if count
        }


def assess_model(
    model: Model, record: Record, warmup_sample_count: int | None = None
) -> Assessment:
    """Simulate `model` on `record`, and prepare its one-step prediction.

    `warmup_sample_count` defaults to `model.warmup`.
    """
    warmup_sample_count = model.warmup if warmup_sample_count is None else warmup_sample_count
    check_warmup_length(model, warmup_sample_count, "init")
    record = unwrap_record(record, model.periods)
    initialized_record, is_initial = interpolate_initial_outputs(model, record, warmup_sample_count)
    simulated, divergence = _run_until_divergence(
        lambda subrecord: simulate_record(model, subrecord, warmup_sample_count), initialized_record
    )
    simulated[:, is_initial] = np.nan

    @cache
    def predict_one_step() -> tuple[Floats, bool]:
        predicted, error = _run_until_divergence(
            lambda subrecord: predict(model, subrecord, 1), initialized_record
        )
        predicted[:, is_initial] = np.nan
        for start, stop in record.experiments:
            predicted[:, start : min(start + warmup_sample_count, stop)] = np.nan
        return predicted, bool(error)

    outputs = {}
    for name, simulated_output in zip(model.outputs, simulated, strict=True):
        measured = record[name]
        if record.weights is not None:
            measured = np.where(record.weights > 0, measured, np.nan)
        estimate = score_estimate(
            measured, simulated_output, bool(divergence), model.periods.get(name)
        )
        outputs[name] = OutputAssessment(record, measured, estimate, predict_one_step, model, name)
    return Assessment(model, record, warmup_sample_count, outputs, divergence)


def assess_baseline(linear_model: Model, reference: Assessment) -> Assessment:
    """Assess `linear_model` with the initial outputs and the scored rows of `reference`.

    If its maximum lag exceeds the warm-up of `reference`, the simulation starts at that lag.
    """
    baseline = assess_model(
        linear_model, reference.record, max(reference.warmup_sample_count, linear_model.max_lag)
    )
    if reference.divergence:
        return baseline
    outputs = {}
    for name, output in baseline.outputs.items():
        is_scored = ~np.isnan(reference.outputs[name].free_run.values)
        measured = np.where(is_scored, output.measured, np.nan)
        estimate = score_estimate(
            measured,
            output.free_run.values,
            bool(baseline.divergence),
            linear_model.periods.get(name),
        )
        outputs[name] = replace(output, measured=measured, free_run=estimate)
    return replace(baseline, outputs=outputs)


def truncate_assessment(assessment: Assessment, row_count: int) -> Assessment:
    """Return the assessment of the first `row_count` rows, which lie in the first experiment."""
    record, divergence = assessment.record.select_segments([(0, row_count)]), assessment.divergence
    if divergence and (divergence.experiment or divergence.sample >= row_count):
        divergence = None

    def truncate_output(output: OutputAssessment) -> OutputAssessment:
        def predict_one_step() -> tuple[Floats, bool]:
            predicted, has_diverged = output.predict_one_step()
            return predicted[:, :row_count], has_diverged

        measured = output.measured[:row_count]
        estimate = score_estimate(
            measured,
            output.free_run.values[:row_count],
            bool(divergence),
            record.periods.get(output.name),
        )
        return OutputAssessment(
            record, measured, estimate, predict_one_step, output.model, output.name
        )

    outputs = {name: truncate_output(output) for name, output in assessment.outputs.items()}
    return Assessment(assessment.model, record, assessment.warmup_sample_count, outputs, divergence)


def _run_until_divergence(
    compute_outputs: Callable[[Record], Floats], record: Record
) -> tuple[Floats, DivergenceError | None]:
    """Return `compute_outputs(record)`, NaN from any divergence on, and the error or None."""
    try:
        return compute_outputs(record), None
    except DivergenceError as divergence:
        *complete_experiments, (start, _) = record.experiments[: (divergence.experiment or 0) + 1]
        stop = start + divergence.sample
        values = np.full((len(record.outputs), len(record)), np.nan)
        with suppress(DivergenceError):
            if divergence.sample:
                values[:, :stop] = compute_outputs(
                    record.select_segments([*complete_experiments, (start, stop)])
                )
        return values, divergence


def score_estimate(
    measured: Floats, values: Floats, has_diverged: bool = False, period: Period | None = None
) -> OutputEstimate:
    """Compute the RMSE and fit of `values`, over the rows where neither argument is NaN.

    With a `period`, `measured` is unwrapped and the errors are circular.
    """
    row_count = int(np.count_nonzero(~np.isnan(measured - values)))
    if has_diverged or not row_count:
        return OutputEstimate(values)
    aligned = period.align_values(values, measured) if period else values
    return OutputEstimate(
        values, row_count, rmse(measured, aligned), fit_percent(measured, aligned)
    )
