"""Serialization of results as JSON, CSV and HTML."""

import csv
import io
import json
import math
import shlex
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from lagsieve import NARX, GreyBox
from lagsieve.cli import console
from lagsieve.cli.execution_context import enter_execution_context
from lagsieve.cli.logs import Log
from lagsieve.cli.output_files import guard_file_write
from lagsieve.data.file_kinds import format_table_marker
from lagsieve.diagnostics.assessment import Assessment, OutputAssessment, OutputEstimate
from lagsieve.diagnostics.whiteness import Whiteness
from lagsieve.formatting import escape_unprintable
from lagsieve.identify.evaluation import Evaluation
from lagsieve.identify.result import FitResult
from lagsieve.model.serialization import build_model_document
lazy from lagsieve.report.page import build_report_context, write_html_report


def print_json(document: Mapping[str, Any]) -> None:
    """Print `document` as JSON, adding the warnings printed so far."""
    full_document = {**document, "warnings": console.printed_warnings}
    print(json.dumps(_to_json_value(full_document), indent=2, allow_nan=False), flush=True)


def _to_json_value(value: Any) -> Any:
    """Convert `value` to JSON types: a DataFrame to a list of rows, NaN and infinity to None."""
    if isinstance(value, pd.DataFrame):
        value = move_index_to_columns(value).to_dict("records")
    elif isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {str(key): _to_json_value(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_to_json_value, value))
    return None if isinstance(value, float) and not math.isfinite(value) else value


def move_index_to_columns(frame: pd.DataFrame) -> pd.DataFrame:
    """Return `frame` with a named index as its leading columns. An unnamed index is dropped."""
    return frame.reset_index(drop=not any(frame.index.names), allow_duplicates=True)


def write_report(
    estimator: Any,
    path: Path,
    logs: Iterable[Log],
    evaluation: Evaluation | None = None,
    points: Any = None,
) -> None:
    """Write the HTML report of a model and its `evaluation`, or of a selector and its `points`."""
    write_page(path, logs, lambda: build_report_context(estimator, evaluation, points))


def write_page(
    path: Path, logs: Iterable[Log], build_context: Callable[[], dict[str, Any]]
) -> None:
    """Write the HTML page of `build_context()`, with the command and the `logs` that it read."""
    metadata = {f"Read {log.path}": "; ".join([log.size_text, *log.notes]) for log in logs}
    command = shlex.join(["lagsieve", *console.command_arguments])
    with enter_execution_context("drawing the report"), guard_file_write():
        write_html_report(path, build_context(), metadata, command, console.printed_warnings)


def format_csv(frame: pd.DataFrame) -> str:
    """Format `frame` as full-precision CSV, with the result table marker in its last finite value.

    A column name that a spreadsheet would evaluate as a formula is prefixed with an apostrophe.
    """
    finite_cells = np.argwhere(np.isfinite(frame.to_numpy(float)))
    value_column_count, frame = frame.shape[1], move_index_to_columns(frame)
    if len(finite_cells):
        row, column = finite_cells[-1].tolist()
        column += frame.shape[1] - value_column_count
        cells = frame.iloc[:, column].to_numpy(object, copy=True)
        cells[row] = format_table_marker(float(cells[row]))
        frame.isetitem(column, cells)
    names = [
        "'" * name.startswith(tuple("=+-@")) + name
        for name in map(escape_unprintable, frame.columns)
    ]
    buffer = io.StringIO()
    # Quoting keeps a name in one cell if the spreadsheet uses semicolons as delimiters.
    quoting: Any = csv.QUOTE_ALL if any(";" in name for name in names) else csv.QUOTE_MINIMAL
    csv.writer(buffer, lineterminator="\n", quoting=quoting).writerow(names)
    frame.to_csv(buffer, header=False, index=False, lineterminator="\n", na_rep="NaN")
    return buffer.getvalue()


def serialize_estimator(estimator: NARX | GreyBox, evaluation: Evaluation) -> dict[str, Any]:
    """Return the JSON fields that describe the model, shared by `fit`, `refit` and `show`."""
    model = estimator.model_
    return {
        "cautions": estimator.cautions_,
        "inputs": model.inputs,
        "outputs": model.outputs,
        "terms": estimator.terms_,
        **({"parameters": estimator.parameters_} if isinstance(estimator, GreyBox) else {}),
        "dynamics": evaluation.dynamics,
        "warmup": model.warmup,
        "notes": model.notes,
        "model": build_model_document(model),
    }


def serialize_assessment(assessment: Assessment, include_tests: bool = False) -> dict[str, Any]:
    """Return the JSON fields of `assessment`, with the residual tests if `include_tests`."""
    divergence = assessment.divergence
    return {
        "init": assessment.warmup_sample_count,
        "missing": assessment.missing_counts,
        "diverged_at": divergence and divergence.sample,
        "outputs": {
            name: serialize_errors(output.free_run)
            | {"one_step": serialize_errors(output.one_step)}
            | (_serialize_residual_tests(output) if include_tests else {})
            for name, output in assessment.outputs.items()
        },
    }


def serialize_errors(estimate: OutputEstimate) -> dict[str, Any]:
    return {"rows": estimate.row_count, "rmse": estimate.rmse, "fit_percent": estimate.fit_percent}


def serialize_validation(result: FitResult | None) -> dict[str, Any]:
    """Return the cross-validation RMSE and its range over the folds, by output, if known."""
    if result is None or result.validation_rmse is None or result.held_out_range is None:
        return {"validation_rmse": None, "held_out_rmse": None}
    errors = {"validation_rmse": result.validation_rmse, "held_out_rmse": result.held_out_range}
    outputs = result.model.outputs
    return {key: dict(zip(outputs, rows.tolist(), strict=True)) for key, rows in errors.items()}


def serialize_whiteness_test(test: Whiteness) -> dict[str, Any]:
    document = {name: getattr(test, name) for name in ("statistic", "lags", "p_value")}
    return document | {"white": test.white if test.tested else None}


def _serialize_residual_tests(output: OutputAssessment) -> dict[str, Any]:
    verdict = {"residual_verdict": output.residual_verdict.value}
    if not output.one_step.row_count:
        return verdict
    return verdict | {
        "box_pierce": serialize_whiteness_test(output.box_pierce),
        "generalized_box_pierce": serialize_whiteness_test(output.generalized_box_pierce),
        "cross_correlation": {
            name: {"uncorrelated": test.uncorrelated, "worst_lag": test.worst_lag}
            for name, test in output.input_tests.items()
        },
    }
