"""The `lagsieve inspect` command, which describes a record before any model is fitted."""

from lagsieve import InputError, inspect_record, load
from lagsieve.cli import console
from lagsieve.cli.documents import print_json, write_page
from lagsieve.cli.execution_context import enter_execution_context
from lagsieve.cli.logs import Log, SignalRoles, check_sample_times, get_required_columns, read_logs
from lagsieve.cli.output_files import check_destinations
from lagsieve.cli.workflow_options import InspectOptions
lazy from lagsieve.report.workflow_pages import build_inspection_context

_JSON_FIELDS = (
    *("sample_time", "suggested_sample_time", "cautions", "statistics", "delays"),
    "frequency_response",
)


def run_command(options: InspectOptions) -> int:
    """Print the statistics, delays and cautions of the record, and write its report."""
    check_destinations({"--report": options.report}, filter(None, [*options.files, options.model]))
    if options.model and not options.report:
        raise InputError("--model is drawn in the report, so it requires --report")
    estimator = options.model and load(options.model)
    logs = read_logs(options, get_required_columns(options))
    roles = SignalRoles.from_options(logs[0], options, use_all_inputs=True)
    logs = roles.extract_from_logs(logs)
    check_sample_times(logs)
    with enter_execution_context("inspecting"):
        inspection = inspect_record(*roles.build_fit_arguments(logs)[:2])
    if options.report:
        write_page(options.report, logs, lambda: build_inspection_context(inspection, estimator))
    if options.json:
        # A signal may have the name of the frequency column.
        spectra = {"frequency": inspection.spectra.index.to_numpy()}
        spectra["density"] = inspection.spectra.to_dict("list")
        fields = {name: getattr(inspection, name) for name in _JSON_FIELDS}
        print_json({"files": list(map(Log.to_document, logs)), **fields, "spectra": spectra})
    else:
        file_lines = [line for log in logs for line in log.format_summary()]
        console.print_blocks(file_lines, inspection.summary().splitlines())
    return 0
