"""The `lagsieve batch` command, which fits one model per file."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lagsieve import NARX, InputError
from lagsieve.cli import console
from lagsieve.cli.documents import print_json, serialize_assessment, serialize_validation
from lagsieve.cli.estimator_options import build_estimator, build_settings, pick_model
from lagsieve.cli.execution_context import enter_execution_context
from lagsieve.cli.logs import Log, SignalRoles, get_required_columns
from lagsieve.cli.options import BatchOptions
from lagsieve.cli.output_files import check_destinations, guard_file_write
from lagsieve.diagnostics.assessment import assess_model
from lagsieve.formatting import format_count, format_number, format_table
from lagsieve.identify.batch import FitJob, fit_records
from lagsieve.identify.result import FitResult
from lagsieve.model.initial_state import check_warmup_length
from lagsieve.narx import build_fitted_model

#: The number of data values that completes a chunk of files, which bounds memory use. The client
#: reads the files, so that workers need no shared file system.
_MAX_CHUNK_VALUE_COUNT = 50_000_000


@dataclass
class _FileResult:
    """The result for one input file: its JSON `document`, or its `error` message."""

    path: Path
    destination: Path | None
    error: str | None = None
    document: dict[str, Any] | None = None
    exit_status: int = 0

    def record_error(self, exception: Exception) -> None:
        self.error = console.describe_error(exception).removeprefix(f"{self.path}: ")
        is_internal = console.get_exit_status(exception) == console.EXIT_INTERNAL_ERROR
        self.exit_status = console.EXIT_INTERNAL_ERROR if is_internal else console.EXIT_FAILURE


def run_command(options: BatchOptions) -> int:
    """Fit a model to each file, print the results, and return the highest exit status."""
    if not options.outputs:
        raise InputError("specify the output with -y")
    build_estimator(options)
    entries = _create_entries(options)
    with enter_execution_context("reading", options.dask):
        for chunk in _generate_job_chunks(entries, options):
            results = fit_records([job for _, job in chunk], options.jobs)
            for (entry, _), result in zip(chunk, results, strict=True):
                try:
                    _process_fit_result(entry, result, options)
                except Exception as error:
                    entry.record_error(error)
    if options.json:
        files = [
            {"file": str(entry.path), "error": entry.error} | (entry.document or {})
            for entry in entries
        ]
        print_json({"files": files})
    else:
        console.print_blocks(_format_result_table(entries), [_format_totals(entries, options)])
    return max(entry.exit_status for entry in entries)


def _create_entries(options: BatchOptions) -> list[_FileResult]:
    """Create one result entry per distinct file, and check the model paths under --save."""
    paths = list(dict.fromkeys(options.files))
    if options.save is None:
        return [_FileResult(path, None) for path in paths]
    if options.save.exists() and not options.save.is_dir():
        raise InputError(f"--save must be a directory, but {options.save} is a file")
    options.save.mkdir(parents=True, exist_ok=True)
    names = _choose_model_names(paths)
    entries = [_FileResult(path, options.save / f"{names[path]}.json") for path in paths]
    check_destinations({f"--save for {entry.path}": entry.destination for entry in entries}, paths)
    return entries


def _choose_model_names(paths: list[Path]) -> dict[Path, str]:
    """Return a model name for each path, unique ignoring case.

    Use the file stems if they are unique, and otherwise the shortest unique path suffixes.
    """
    path_components = [path.absolute().parts[1:] for path in paths]
    naming_schemes = [[path.stem for path in paths]] + [
        ["_".join(components[-depth:]) for components in path_components]
        for depth in range(1, max(map(len, path_components)) + 1)
    ]
    unique_schemes = (
        names for names in naming_schemes if len(set(map(str.casefold, names))) == len(paths)
    )
    return dict(zip(paths, next(unique_schemes, naming_schemes[0]), strict=True))


def _generate_job_chunks(
    entries: list[_FileResult], options: BatchOptions
) -> Iterator[list[tuple[_FileResult, FitJob]]]:
    """Read the files, and yield their jobs in chunks of about `_MAX_CHUNK_VALUE_COUNT` values.

    An error in a file is recorded in its entry, and the remaining files are still read.
    """
    chunk, value_count = [], 0
    for entry in entries:
        try:
            required_columns = get_required_columns(options, options.weight_column)
            log = Log.from_files([entry.path], options, required_columns, options.sample_time)
            log.check_row_count(options.init or 0)
            roles = SignalRoles.from_options(log, options, options.weight_column)
            settings = build_settings(build_estimator(options, roles))
            job = FitJob(str(entry.path), roles.build_record([log]), settings)
        except Exception as error:
            entry.record_error(error)
            continue
        entry.document = log.to_document()
        chunk.append((entry, job))
        if (value_count := value_count + job.record.values.size) >= _MAX_CHUNK_VALUE_COUNT:
            yield chunk
            chunk, value_count = [], 0
    yield chunk


def _process_fit_result(
    entry: _FileResult, result: FitResult | Exception, options: BatchOptions
) -> None:
    """Save and evaluate the model in `result`, and update `entry`.

    Raise `result` if it is an exception.
    """
    if isinstance(result, Exception):
        raise result
    estimator = NARX()
    estimator.fit_result_, estimator.model_ = result, build_fitted_model(result)
    estimator = pick_model(estimator, options.pick)
    assert estimator.fit_result_ is not None
    model, result = estimator.model_, estimator.fit_result_
    for message in result.warnings:
        with console.prefix_warnings(entry.path):
            console.print_warning(message)
    if entry.destination:
        with guard_file_write():
            estimator.save(entry.destination)
    if options.init is not None:
        check_warmup_length(model, options.init, "--init")
    training = assess_model(model, result.record, options.init)
    if training.divergence:
        entry.error, entry.exit_status = str(training.divergence), console.EXIT_FAILURE
    entry.document = (entry.document or {}) | {
        "n_terms": model.n_terms,
        "training": serialize_assessment(training),
        **serialize_validation(result),
        "cautions": [caution._asdict() for caution in model.cautions],
        "saved": entry.destination and str(entry.destination),
    }


def _format_result_table(entries: list[_FileResult]) -> list[str]:
    """Format one row per output. Error messages do not affect the column widths."""
    rows = [["file", "output", "rows", "terms", "free-run RMSE", "fit", "validation RMSE"]]
    suffixes = ["   cautions"]
    for entry in entries:
        if entry.error or not entry.document:
            rows.append([str(entry.path), *[""] * 6])
            suffixes.append(f"error: {entry.error}")
            continue
        document = entry.document
        for name, errors in document["training"]["outputs"].items():
            validation = (document["validation_rmse"] or {}).get(name, float("nan"))
            sizes = f"{document['rows']:,}", document["n_terms"]
            fit = format_number(errors["fit_percent"], ".2f", "%")
            rows.append(
                [
                    str(entry.path),
                    name,
                    *sizes,
                    format_number(errors["rmse"]),
                    fit,
                    format_number(validation),
                ]
            )
            kinds = dict.fromkeys(caution["kind"] for caution in document["cautions"])
            suffixes.append(f"   {', '.join(kinds)}" if kinds else "")
    lines = format_table(rows, left_aligned_count=2)
    indent = lines[0].index("output")
    return [f"{line:<{indent}}{suffix}" for line, suffix in zip(lines, suffixes, strict=True)]


def _format_totals(entries: list[_FileResult], options: BatchOptions) -> str:
    success_count = sum(not entry.error for entry in entries)
    save_suffix = f", and saved in {options.save}" if options.save and success_count else ""
    return f"Fitted {success_count:,} of {format_count(len(entries), 'file')}{save_suffix}."
