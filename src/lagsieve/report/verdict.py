"""The report's verdict: a grade and a short assessment of the model's accuracy."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from lagsieve.diagnostics.assessment import Assessment, ResidualVerdict
from lagsieve.identify.evaluation import TRAINING_LABEL, Evaluation
from lagsieve.workflow.comparison import (
    BASELINES,
    LAST_VALUE_BASELINE,
    MEAN_BASELINE,
    SIGNIFICANCE_LEVEL,
    compare_records,
    get_evaluation_horizon,
)

#: Fit in percent below which the RMSE exceeds half the output's standard deviation.
_MIN_FIT_PERCENT = 50
#: Ratio of test RMSE to training RMSE above which the verdict reports it.
_MAX_TEST_ERROR_RATIO = 2
_NAME = "model"
_BASELINE_PHRASES = {LAST_VALUE_BASELINE: "holding the last value", MEAN_BASELINE: "the mean"}
_RESIDUAL_PHRASES = {
    ResidualVerdict.FAIL: "fail the whiteness or cross-correlation tests",
    ResidualVerdict.PASS: "pass the whiteness and cross-correlation tests",
    ResidualVerdict.NOT_TESTED: "were not tested for whiteness",
}


class Verdict(NamedTuple):
    grade: str  # "good", "inconclusive" or "bad"
    headline: str
    reasons: list[str]


def build_verdict(evaluation: Evaluation) -> Verdict:
    """Grade the worst output on the test records, or else on the training record.

    A model that is used for prediction is graded against the baselines at its horizon.
    """
    records = [assessment.record for assessment in evaluation.assessments.values()]
    horizon = get_evaluation_horizon(evaluation.model, records[-1]) if records else None
    return (horizon and _grade_prediction(evaluation, horizon)) or _grade_simulation(evaluation)


def _grade_prediction(evaluation: Evaluation, horizon: int) -> Verdict | None:
    """Grade the largest ratio of the RMSE to the better baseline's; None if nothing is scored."""
    model, scores = evaluation.model, []
    for label, assessment in evaluation.assessments.items():
        init = assessment.warmup_sample_count
        for result in compare_records({_NAME: model}, {_NAME: assessment.record}, horizon, init):
            if not np.isnan(result.measured).all():
                errors = result.build_table().rmse
                with np.errstate(all="ignore"):
                    ratio = np.nan_to_num(errors[_NAME] / errors[list(BASELINES)].min(), nan=1)
                scores.append((label != TRAINING_LABEL, ratio, label, result, errors))
    if not scores:
        return None
    is_test, ratio, label, result, errors = max(scores, key=lambda score: score[:2])
    if np.isinf(errors[_NAME]):
        return Verdict("bad", f"The {horizon}-step prediction diverges.", [f"Record: {label}."])
    baseline = errors[list(BASELINES)].idxmin()
    is_significant = result.compute_p_value(_NAME, baseline) < SIGNIFICANCE_LEVEL
    headline = (
        f"The {horizon}-step prediction error on the {'test' if is_test else 'training'} data is "
        f"{min(ratio, 1e6):.0%} of that of {_BASELINE_PHRASES[baseline]}."
    )
    reasons = [
        f"The RMSE of {result.output} is {errors[_NAME]:.4g} ({label}), against "
        + " and ".join(f"{errors[name]:.4g} for {text}" for name, text in _BASELINE_PHRASES.items())
        + ".",
        *["The difference is not significant."] * (not is_significant),
        *["No test record was scored, and the error on new data may be higher."] * (not is_test),
        *_describe_residual_tests(evaluation.assessments),
    ]
    is_good = is_test and is_significant and not model.cautions
    return Verdict(
        "bad" if ratio >= 1 else "good" if is_good else "inconclusive", headline, reasons
    )


def _grade_simulation(evaluation: Evaluation) -> Verdict:
    """Grade the lowest free-run fit, which compares the error with that of the mean."""
    assessments = evaluation.assessments
    baselines = evaluation.baselines
    cautions = evaluation.model.cautions
    divergence_messages = [
        f"{label}: {assessment.divergence}."
        for label, assessment in assessments.items()
        if assessment.divergence
    ]
    if divergence_messages:
        return Verdict("bad", "The free-run simulation diverges.", divergence_messages)
    scores = [
        (label == TRAINING_LABEL, output.free_run.fit_percent, label, name)
        for label, assessment in assessments.items()
        for name, output in assessment.outputs.items()
        if output.free_run.row_count
    ]
    if not scores:
        return Verdict("inconclusive", "There is no record to validate the model on.", [])
    is_training, fit, label, name = min(scores)
    data_name = "the training data" if is_training else "the test data"
    worst_case_suffix = (
        " (worst case)" if sum(score[0] == is_training for score in scores) > 1 else ""
    )
    headline = f"The free-run simulation fit on {data_name} is {fit:.1f}%{worst_case_suffix}."
    grade = (
        "bad" if fit < _MIN_FIT_PERCENT else "inconclusive" if is_training or cautions else "good"
    )
    return Verdict(grade, headline, list(_generate_reasons(assessments, baselines, label, name)))


def _generate_reasons(
    assessments: Mapping[str, Assessment],
    baselines: Mapping[str, Assessment],
    label: str,
    name: str,
) -> Iterator[str]:
    """Yield the sentences that support the verdict on output `name` of the record `label`."""
    rmse = assessments[label].outputs[name].free_run.rmse
    yield f"The RMSE of {name} is {rmse:.4g} ({label})."
    if label in baselines and baselines[label].divergence:
        yield "The linear baseline diverges on that record."
    elif label in baselines:
        baseline_rmse = baselines[label].outputs[name].free_run.rmse
        yield f"The RMSE of the linear baseline is {baseline_rmse:.4g}."
    if label == TRAINING_LABEL and len(assessments) > 1:
        yield "No test record has a measured output, and the error on new data may be higher."
    elif label == TRAINING_LABEL:
        yield "No test record was given, and the error on new data may be higher."
    if TRAINING_LABEL not in assessments:
        return
    training_outputs = assessments[TRAINING_LABEL].outputs
    if 0 < _MAX_TEST_ERROR_RATIO * (training_rmse := training_outputs[name].free_run.rmse) < rmse:
        yield f"The test RMSE is {rmse / training_rmse:.1f} times the training RMSE."
    yield from _describe_residual_tests(assessments)


def _describe_residual_tests(assessments: Mapping[str, Assessment]) -> Iterator[str]:
    training_outputs = assessments[TRAINING_LABEL].outputs if TRAINING_LABEL in assessments else {}
    for result, phrase in _RESIDUAL_PHRASES.items():
        names = [
            key for key, output in training_outputs.items() if output.residual_verdict is result
        ]
        if names:
            yield f"The one-step residuals of {', '.join(names)} {phrase}."
