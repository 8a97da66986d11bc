"""The `lagsieve compare` command, which scores saved models on the same test data."""

from pathlib import Path

import pandas as pd

from lagsieve import InputError, load
from lagsieve.cli import console
from lagsieve.cli.documents import print_json, write_page
from lagsieve.cli.execution_context import enter_execution_context
from lagsieve.cli.initial_conditions import read_measured_log
from lagsieve.cli.logs import SignalRoles, group_experiment_files
from lagsieve.cli.output_files import check_destinations
from lagsieve.cli.workflow_options import CompareOptions
from lagsieve.data.file_kinds import FileKind, detect_file_kind
from lagsieve.formatting import format_frame, indent_lines
from lagsieve.workflow.comparison import check_comparable, compare_records
lazy from lagsieve.report.workflow_pages import build_comparison_context


def run_command(options: CompareOptions) -> int:
    """Print the errors of the models and of the baselines."""
    paths = list(dict.fromkeys([*options.files, *(options.tests or ())]))
    check_destinations({"--report": options.report}, paths)
    model_paths = list(filter(_is_model_file, paths))
    data_paths = [path for path in paths if path not in model_paths]
    if not (model_paths and data_paths):
        raise InputError("specify model files and test data, such as: a.json b.json test.csv")
    models = {str(path): load(path).model_ for path in model_paths}
    check_comparable(models)
    records, groups = {}, group_experiment_files(data_paths, options.join)
    for name, model in models.items():
        logs = [read_measured_log(model, group, options) for group in groups]
        records[name] = SignalRoles(list(model.inputs), list(model.outputs)).build_record(logs)
    with enter_execution_context("comparing"):
        comparisons = compare_records(models, records, options.horizon, options.init)
    table = pd.concat(comparison.build_table() for comparison in comparisons)
    if options.report:
        write_page(options.report, logs, lambda: build_comparison_context(comparisons))
    if options.json:
        files = [log.to_document() for log in logs]
        print_json({"files": files, "horizon": comparisons[0].horizon, "models": table})
    else:
        console.print_blocks(
            [comparison.describe_result() for comparison in comparisons],
            indent_lines(format_frame(table.reset_index())),
        )
    return 0


def _is_model_file(path: Path) -> bool:
    if path.suffix.lower() == ".json" or not path.is_file():  # reading a pipe would consume it
        return path.suffix.lower() == ".json"
    with path.open("rb") as file:
        return detect_file_kind(file) is FileKind.MODEL
