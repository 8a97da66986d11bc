"""The `lagsieve tune` command, which tunes a PI or PID controller for a saved model."""

from lagsieve import load
from lagsieve.cli import console
from lagsieve.cli.constraint_parser import parse_bounds
from lagsieve.cli.documents import print_json, write_page
from lagsieve.cli.execution_context import enter_execution_context
from lagsieve.cli.output_files import check_destinations
from lagsieve.cli.show import split_point
from lagsieve.cli.spec_parser import parse_point
from lagsieve.cli.workflow_options import TuneOptions
lazy from lagsieve.report.workflow_pages import build_tuning_context


def run_command(options: TuneOptions) -> int:
    """Print the controller's parameters and margins, and write its report."""
    check_destinations({"--report": options.report}, [options.model])
    estimator = load(options.model)
    u, y = split_point(estimator.model_, {} if options.at is None else parse_point(options.at))
    with enter_execution_context("tuning"):
        tuning = estimator.tune_pid(
            options.controller.lower(),
            options.max_sensitivity,
            input=options.input,
            output=options.output,
            u=u,
            y=y,
            bounds=parse_bounds(options.bounds),
            setpoint=options.setpoint,
        )
    if options.report:
        write_page(options.report, [], lambda: build_tuning_context(tuning))
    if options.json:
        fields = {name: value for name, value in vars(tuning).items() if name != "sensitivity"}
        print_json(fields | {"simulation": tuning.simulation.to_dict("list")})
    else:
        console.print_blocks(tuning.summary().splitlines())
    return 0
