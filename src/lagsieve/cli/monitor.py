"""The `lagsieve monitor` command, which lists the alarms of a saved model on new data."""

from lagsieve import load
from lagsieve.cli import console
from lagsieve.cli.documents import print_json, write_page
from lagsieve.cli.execution_context import enter_execution_context
from lagsieve.cli.initial_conditions import build_model_record, read_measured_log
from lagsieve.cli.logs import check_single_experiment
from lagsieve.cli.output_files import check_destinations
from lagsieve.cli.workflow_options import MonitorOptions
from lagsieve.formatting import format_frame, indent_lines
from lagsieve.workflow.monitoring import monitor_record
lazy from lagsieve.report.workflow_pages import build_monitoring_context


def run_command(options: MonitorOptions) -> int:
    """Print the alarms, and write their report. An alarm does not change the exit status."""
    check_destinations({"--report": options.report}, [options.model, *options.files])
    check_single_experiment(options.files, options.join)
    model = load(options.model).model_
    log = read_measured_log(model, options.files, options)
    with enter_execution_context("monitoring"):
        monitoring = monitor_record(model, build_model_record(model, log), options.false_alarm_rate)
    if options.report:
        write_page(options.report, [log], lambda: build_monitoring_context(monitoring, model))
    if options.json:
        alarms = monitoring.build_table()
        if alarms.start.dtype.kind not in "iuf":  # dates or durations
            alarms = alarms.astype(str)
        print_json(
            log.to_document() | {"false_alarm_rate": options.false_alarm_rate, "alarms": alarms}
        )
    else:
        lines = format_frame(monitoring.format_table()) if monitoring.alarms else []
        console.print_blocks([monitoring.describe_result()], indent_lines(lines))
    return 0
