"""The `lagsieve fit` command, which identifies, evaluates and saves a model."""

import warnings
from collections.abc import Iterator, Mapping
from typing import Any

import pandas as pd

from lagsieve import NARX, GreyBox, InputError
from lagsieve.cli import console
from lagsieve.cli.documents import (
    move_index_to_columns,
    print_json,
    serialize_assessment,
    serialize_estimator,
    serialize_validation,
    write_report,
)
from lagsieve.cli.equations_file import read_equations, resolve_roles
from lagsieve.cli.estimator_options import build_estimator, pick_model
from lagsieve.cli.execution_context import enter_execution_context
from lagsieve.cli.logs import (
    Log,
    SignalRoles,
    check_sample_times,
    get_required_columns,
    group_experiment_files,
    read_logs,
)
from lagsieve.cli.options import FitOptions
from lagsieve.cli.output_files import check_destinations, guard_file_write
from lagsieve.data.overlap import check_no_overlap
from lagsieve.data.record import Record
from lagsieve.diagnostics.assessment import Assessment
from lagsieve.formatting import format_frame, indent_lines
from lagsieve.identify.evaluation import (
    TRAINING_LABEL,
    Evaluation,
    build_evaluation,
    get_test_label,
)
from lagsieve.model.equations import Model
from lagsieve.model.initial_state import check_warmup_length
from lagsieve.report import summary
from lagsieve.runtime.progress import log_progress

#: The attributes in which a fitted term search may store its table, in order of preference.
_SEARCH_TABLE_ATTRIBUTES = ("frequencies_", "scores_", "path_")


def run_command(options: FitOptions) -> int:
    """Fit the model, write the requested files, and print the results.

    Return `EXIT_FAILURE` if the simulation diverges on the training record or a test record.
    """
    grey_box = read_equations(options.equations, options) if options.equations else None
    roles, logs, holdouts, test_logs = _read_input_files(options, grey_box)
    estimator = grey_box or build_estimator(options, roles)
    training_record, evaluation_logs = roles.build_record(logs), holdouts + test_logs
    test_records = {log.path: roles.build_record([log]) for log in evaluation_logs}
    _check_overlaps(training_record, test_records, holdouts, options.init)
    del training_record  # `NARX.fit` builds its own copy
    if not options.json:
        console.print_blocks(
            [line for log in logs + evaluation_logs for line in log.format_summary()]
        )

    with enter_execution_context("fitting", options.dask):
        _fit_estimator(estimator, roles, logs)
        if isinstance(estimator, NARX):
            estimator = pick_model(estimator, options.pick)
        model, result = estimator.model_, estimator.fit_result_
        if options.save:
            with guard_file_write():
                estimator.save(options.save)
        if options.init is not None:
            _check_init(model, options)
        linear_model = getattr(estimator.linear_, "model_", None) if options.linear else None
        log_progress("simulating the model")
        evaluation = build_evaluation(model, result, linear_model, test_records, options.init)
    for message in evaluation.warnings:
        console.print_warning(message)
    if options.report:
        write_report(estimator, options.report, logs + evaluation_logs, evaluation)

    if options.json:
        print_json(_serialize_fit(estimator, evaluation, logs, evaluation_logs))
    else:
        details = _generate_detail_blocks(estimator) if options.details else ()
        blocks = [*summary.generate_summary_blocks(evaluation), *details]
        print()
        console.print_blocks(*blocks)
    exit_status = 0
    for label, assessment in evaluation.assessments.items():
        if assessment.divergence:
            console.print_error(
                f"{'test ' * (label != TRAINING_LABEL)}{label}: {assessment.divergence}"
            )
            exit_status = console.EXIT_FAILURE
    return exit_status


def _read_input_files(
    options: FitOptions, grey_box: GreyBox | None
) -> tuple[SignalRoles, list[Log], list[Log], list[Log]]:
    """Check the paths, and return the signal roles and the training, holdout and test logs."""
    test_files = list(dict.fromkeys(options.tests or ()))
    destinations = {"--save": options.save, "--report": options.report}
    equation_files = [options.equations] if options.equations else []
    check_destinations(destinations, options.files + test_files + equation_files)
    required_columns = get_required_columns(options, options.weight_column)
    logs = read_logs(options, required_columns)
    roles = (
        resolve_roles(grey_box, logs[0], options)
        if grey_box
        else SignalRoles.from_options(logs[0], options, options.weight_column)
    )
    logs = roles.extract_from_logs(logs)
    check_sample_times(logs)
    test_logs = [
        Log.from_files(paths, options, required_columns, options.sample_time)
        if options.sample_time
        else Log.from_files_at_rate(paths, options, required_columns, logs[0])
        for paths in group_experiment_files(test_files, options.join)
    ]
    test_logs = [roles.extract_signals(log, include_weight=False) for log in test_logs]
    holdouts: list[Log] = []
    if options.holdout is not None:
        logs, holdouts = map(
            list, zip(*(log.split_holdout(options.holdout) for log in logs), strict=True)
        )
    for log in [*holdouts, *test_logs, max(logs, key=lambda log: len(log.frame))]:
        log.check_row_count(options.init or 0)
    return roles, logs, holdouts, test_logs


def _check_overlaps(
    training_record: Record,
    tests: Mapping[str, Record],
    holdouts: list[Log],
    init: int | None,
) -> None:
    """Raise `InputError` if a test record overlaps `training_record`.

    A holdout is not compared with its source file, from which it is disjoint by construction.
    """
    source_experiments = {log.path: index for index, log in enumerate(holdouts)}
    for label, test in tests.items():
        segments = training_record.experiments
        if label in source_experiments:
            del segments[source_experiments[label]]
        if segments:
            check_no_overlap(training_record.select_segments(segments), test, label, init)


def _fit_estimator(estimator: NARX | GreyBox, roles: SignalRoles, logs: list[Log]) -> None:
    """Fit `estimator` to `logs`, and print the warnings that are not printed elsewhere.

    Those of the data conversion were already printed with the file name. Those in the fit result
    are printed after the evaluation, because --pick may replace that result.
    """
    caught_warnings: list[warnings.WarningMessage] = []
    try:
        with warnings.catch_warnings(record=True) as caught_warnings:
            estimator.fit(*roles.build_fit_arguments(logs))
    finally:
        result = getattr(estimator, "fit_result_", None)
        deferred_messages = result.warnings if result else ()
        for warning in caught_warnings:
            message = str(warning.message)
            is_printed = f"{logs[0].path}: {message}" in console.printed_warnings
            if not is_printed and message not in deferred_messages:
                console.print_warning(warning.message)


def _check_init(model: Model, options: FitOptions) -> None:
    """Raise `InputError` if --init is too small for `model`, after printing the model.

    The required count is known only after the fit, and the error must not discard the result.
    """
    try:
        check_warmup_length(model, options.init or 0, "--init")
    except InputError:
        if not options.json:
            print()
            console.print_blocks(*summary.generate_model_blocks(Evaluation(model)))
        raise


def _collect_detail_tables(estimator: NARX | GreyBox) -> dict[str, pd.DataFrame]:
    """Return the tables of --details by title: the Pareto front, term searches and screens."""
    if isinstance(estimator, GreyBox):
        return {}
    assert estimator.fit_result_ is not None
    tables = {"front": estimator.front_} if estimator.fit_result_.pareto_front else {}
    for output, selection in estimator.fit_result_.selections.items():
        for name in _SEARCH_TABLE_ATTRIBUTES:
            if hasattr(selection.search, name):
                title = f"{name.rstrip('_')} of the one-step search for {output}"
                tables[title] = getattr(selection.search, name)
                break
    for output, screen in estimator.fit_result_.screens.items():
        tables[f"screen of {output}"] = pd.DataFrame({"kept": screen.get_feature_names_out()})
    return tables


def _generate_detail_blocks(estimator: NARX | GreyBox) -> Iterator[list[str]]:
    for title, frame in _collect_detail_tables(estimator).items():
        yield [
            title[0].upper() + title[1:],
            *indent_lines(format_frame(move_index_to_columns(frame))),
        ]


def _serialize_fit(
    estimator: NARX | GreyBox, evaluation: Evaluation, logs: list[Log], test_logs: list[Log]
) -> dict[str, Any]:
    def serialize_assessments(
        assessments: Mapping[str, Assessment], include_tests: bool
    ) -> dict[str, Any]:
        return {
            "training": serialize_assessment(assessments[TRAINING_LABEL], include_tests),
            "tests": [
                log.to_document() | serialize_assessment(assessments[get_test_label(log.path)])
                for log in test_logs
            ],
        }

    linear = None
    if evaluation.linear_model:
        linear = {"n_terms": evaluation.linear_model.n_terms} | serialize_assessments(
            evaluation.baselines, False
        )
    return {
        "files": [log.to_document() for log in logs],
        **serialize_assessments(evaluation.assessments, True),
        **serialize_validation(estimator.fit_result_),
        "linear": linear,
        "details": _collect_detail_tables(estimator),
        **serialize_estimator(estimator, evaluation),
    }
