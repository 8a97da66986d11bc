"""The `lagsieve refit` command, which re-estimates a saved model's coefficients on new data."""

from lagsieve import load
from lagsieve.cli import console
from lagsieve.cli.documents import print_json, serialize_assessment, serialize_estimator
from lagsieve.cli.execution_context import enter_execution_context
from lagsieve.cli.initial_conditions import read_measured_log
from lagsieve.cli.logs import SignalRoles, group_experiment_files
from lagsieve.cli.options import RefitOptions
from lagsieve.cli.output_files import check_destinations, guard_file_write
from lagsieve.diagnostics.assessment import assess_model
from lagsieve.identify.evaluation import Evaluation
from lagsieve.report.summary import format_error_table, generate_model_blocks


def run_command(options: RefitOptions) -> int:
    """Refit the model, and print its errors before and after. A divergent model is not saved."""
    # The model file is not listed as a source, so --save may overwrite it.
    check_destinations({"--save": options.save}, options.files)
    estimator = load(options.model)
    original_model = estimator.model_
    logs = [
        read_measured_log(original_model, paths, options)
        for paths in group_experiment_files(options.files, options.join)
    ]
    roles = SignalRoles(list(original_model.inputs), list(original_model.outputs))
    record, (u, y, _) = roles.build_record(logs), roles.build_fit_arguments(logs)
    with enter_execution_context("refitting"):
        if options.forgetting is None:
            estimator = estimator.refit(u, y)
        else:
            estimator.partial_fit(u, y, options.forgetting)
        assessments = {
            "before": assess_model(original_model, record),
            "after": assess_model(estimator.model_, record),
        }
    divergence = assessments["after"].divergence
    if options.save and not divergence:
        with guard_file_write():
            estimator.save(options.save)
    evaluation = Evaluation(estimator.model_)
    if options.json:
        errors = {
            label: serialize_assessment(assessment) for label, assessment in assessments.items()
        }
        print_json(
            {"files": [log.to_document() for log in logs]}
            | serialize_estimator(estimator, evaluation)
            | errors
        )
    else:
        summary_lines = [line for log in logs for line in log.format_summary()]
        console.print_blocks(
            summary_lines, *generate_model_blocks(evaluation), format_error_table(assessments)
        )
    if divergence:
        console.print_error(
            f"after the refit {divergence}" + ", so it was not saved" * bool(options.save)
        )
    return console.EXIT_FAILURE if divergence else 0
