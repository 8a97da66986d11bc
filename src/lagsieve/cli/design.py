"""The `lagsieve design` command, which writes the input of an experiment."""

from typing import Any

import pandas as pd

from lagsieve import NARX, InputError, generate_multisine, generate_prbs, load
from lagsieve.cli import console
from lagsieve.cli.constraint_parser import parse_bounds
from lagsieve.cli.documents import format_csv, move_index_to_columns, print_json, write_page
from lagsieve.cli.execution_context import enter_execution_context
from lagsieve.cli.output_files import check_csv_destination, check_destinations, guard_file_write
from lagsieve.cli.workflow_options import DesignOptions
from lagsieve.data.atomic_write import write_text
from lagsieve.data.file_kinds import FileKind
from lagsieve.data.quoting import format_names
from lagsieve.formatting import format_count
from lagsieve.parameter_checks import check_choice
from lagsieve.workflow.design import build_input_table
lazy from lagsieve.report.workflow_pages import build_design_context


def run_command(options: DesignOptions) -> int:
    """Design or generate the input, and write it as CSV or JSON."""
    _check_options(options)
    estimator = load(options.model).set_params(random_state=options.seed) if options.model else None
    with enter_execution_context("designing"):
        inputs = _generate_inputs(estimator, parse_bounds(options.bounds) or {}, options)
    if options.report:
        write_page(options.report, [], lambda: build_design_context(inputs, estimator))
    if options.save:
        with guard_file_write():
            write_text(options.save, format_csv(inputs))
    if options.json:
        document = {"signal": options.signal, "rows": len(inputs), "inputs": list(inputs)}
        values = {} if options.save else {"values": move_index_to_columns(inputs).to_dict("list")}
        print_json(document | values)
    elif options.save:
        console.print_blocks([f"Wrote {format_count(len(inputs), 'row')} to {options.save}"])
    else:
        print(format_csv(inputs), end="", flush=True)
    return 0


def _check_options(options: DesignOptions) -> None:
    sources = [options.model] if options.model else []
    check_csv_destination(options.save, sources)
    check_destinations(
        {"--save": options.save, "--report": options.report}, sources, FileKind.TABLE
    )
    check_choice("--signal", options.signal, ("optimal", "prbs", "multisine"))
    if not options.model and (options.signal == "optimal" or not options.bounds):
        raise InputError(
            "specify a model file, or else --signal prbs or multisine with --bound INPUT=LOW:HIGH"
        )
    if options.band is not None and options.signal != "multisine":
        raise InputError("--band applies only to --signal multisine")
    if options.hold is not None and options.signal == "multisine":
        raise InputError("--hold does not apply to a multisine: limit its frequencies with --band")


def _generate_inputs(
    estimator: NARX | None, bounds: dict[str, Any], options: DesignOptions
) -> pd.DataFrame:
    hold, model = 1 if options.hold is None else options.hold, estimator and estimator.model_
    if estimator and options.signal == "optimal":
        return estimator.design_experiment(options.samples, bounds, hold=hold)
    if model:
        if not model.inputs or set(bounds) - set(model.inputs):
            raise InputError(
                f"--signal {options.signal} takes limits only for the model's inputs: "
                f"{format_names(model.inputs) or 'none'}"
            )
        bounds = {name: model.ranges[name] for name in model.inputs} | bounds
    if options.signal == "prbs":
        inputs = generate_prbs(options.samples, bounds, hold=hold, random_state=options.seed)
    else:
        band: Any = {} if options.band is None else {"band": tuple(options.band.split(":"))}
        inputs = generate_multisine(options.samples, bounds, random_state=options.seed, **band)
    return build_input_table(inputs.to_numpy(), model) if model else inputs
