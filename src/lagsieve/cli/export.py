"""The `lagsieve export` command, which writes a saved model as source code, LaTeX or an FMU."""

from lagsieve import InputError, load
from lagsieve.cli.execution_context import enter_execution_context
from lagsieve.cli.initial_conditions import (
    build_initialized_record,
    read_simulation_log,
    split_inputs_outputs,
)
from lagsieve.cli.options import ExportOptions
from lagsieve.cli.output_files import check_destinations, guard_file_write
from lagsieve.data.file_kinds import FileKind
from lagsieve.export import FMU_FORMATS, FORMATS
from lagsieve.parameter_checks import check_choice


def run_command(options: ExportOptions) -> int:
    """Export the model, with the initial state from the --start file if there is one."""
    check_choice("--to", language := options.to.lower(), FORMATS)
    sources = filter(None, [options.model, options.start])
    kind = FileKind.FMU if language in FMU_FORMATS else FileKind[language.upper()]
    check_destinations({"--save": options.save}, sources, kind)
    if kind is FileKind.FMU and not options.save:
        raise InputError("an FMU is an archive, so it needs --save, such as --save plant.fmu")
    estimator = load(options.model)
    model, u, y_init = estimator.model_, None, None
    if options.start:
        record, warmup_sample_count = build_initialized_record(
            model, read_simulation_log(model, [options.start], options), options
        )
        u, y = split_inputs_outputs(record)
        y_init = y[:warmup_sample_count]
    elif options.y_init or options.init is not None:
        raise InputError("--init and --y-init require --start FILE")
    with enter_execution_context("exporting"), guard_file_write():
        code = estimator.export(language, options.save, u=u, y_init=y_init, name=options.name)
    if not options.save:
        print(code, end="", flush=True)
    return 0
