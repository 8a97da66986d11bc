"""The `lagsieve select` command, which runs nonparametric variable selection."""

from typing import Any

import pandas as pd
from sklearn.base import clone

from lagsieve import InputError
from lagsieve.cli import console
from lagsieve.cli.documents import print_json, serialize_whiteness_test, write_report
from lagsieve.cli.execution_context import enter_execution_context
from lagsieve.cli.lag_parser import parse_lags
from lagsieve.cli.logs import Log, SignalRoles, check_sample_times, get_required_columns, read_logs
from lagsieve.cli.options import SelectOptions
from lagsieve.cli.output_files import check_destinations
from lagsieve.cli.spec_parser import SELECTORS, parse_point, parse_spec
from lagsieve.data.categories import Levels
from lagsieve.data.io.columns import match_name
from lagsieve.data.lags import build_input_variables, build_lag_table, select_lag_variables
from lagsieve.data.quoting import format_names
from lagsieve.data.record import Record, Variable
from lagsieve.formatting import format_count
from lagsieve.report.selector_text import format_local_selection, generate_selector_blocks
from lagsieve.variables.local.selector import LocalSelection

_DEFAULT_MAX_LAG = 10
#: The attributes of a fitted selector that the JSON result includes, if they exist.
_RESULT_ATTRIBUTES = [
    *("ranking_", "stop_reason_", "borderline_", "stand_ins_", "dependence_", "certified_"),
    *("dropped_", "n_rows_", "n_samples_", "feedback_"),
    *("components_", "penalty_", "shares_", "regimes_", "unsupported_share_"),
]


def run_command(options: SelectOptions) -> int:
    """Select the variables of each output, and print or write the results."""
    check_destinations({"--report": options.report}, options.files)
    selector = _build_selector(options)
    roles, logs = _read_input_files(options)
    if options.report and len(roles.outputs) > 1:
        raise InputError("--report supports one output: specify a single -y")
    record = roles.build_record(logs)
    levels = _collect_levels(logs, roles)
    blocks = [[line for log in logs for line in log.format_summary()]]
    documents = {}
    row_counts = []
    for output in record.outputs:
        # Each output has its own table, since the outputs may be measured in different rows.
        variables = _build_candidate_variables(record, options, output)
        table, target = build_lag_table(record, variables, [output], levels)
        if len(table) < 2:
            raise InputError("only one row has all its lags, which is too few to select from")
        groups = range(len(table)) if options.static else None  # one group per row
        if options.static:
            table.columns = [variable.signal for variable in variables]
        points = [_parse_operating_point(text, variables, table) for text in options.at or ()]
        count_text = format_count(len(variables), "variable")
        with enter_execution_context(f"selecting among {count_text} for {output}"):
            fitted_selector = clone(selector).fit(table, target[output], groups)
            local_selections = [fitted_selector.select_at(point) for point in points]
            documents[output] = _serialize_selection(fitted_selector, local_selections, points)
        row_counts.append(len(table))
        if not options.json:
            blocks += [
                [
                    f"Variables of {output}: {count_text} on "
                    f"{format_count(fitted_selector.n_samples_, 'row')}"
                ],
                *generate_selector_blocks(fitted_selector),
                *map(format_local_selection, options.at or (), local_selections, strict=False),
            ]
    if options.report:
        point_table = pd.DataFrame(points, columns=table.columns).fillna(
            table.mean(numeric_only=True)
        )
        write_report(fitted_selector, options.report, logs, points=point_table if points else None)
    if options.json:
        files = [log.to_document() for log in logs]
        print_json({"files": files, "rows": min(row_counts), "outputs": documents})
    else:
        console.print_blocks(*blocks)
    return 0


def _build_selector(options: SelectOptions) -> Any:
    text = options.method or ("local" if options.at else "kernel")
    selector = parse_spec(text, "--method", SELECTORS)
    if options.at and not hasattr(selector, "select_at"):
        raise InputError("--at requires --method local")
    if options.static and (options.y_lags or options.u_lags):
        raise InputError(
            "--static builds no lags, so it is incompatible with --y-lags and --u-lags"
        )
    return selector if options.jobs == -1 else selector.set_params(n_jobs=options.jobs)


def _read_input_files(options: SelectOptions) -> tuple[SignalRoles, list[Log]]:
    if options.static and options.time == "auto":
        options.time = "none"
    logs = read_logs(options, get_required_columns(options))
    roles = SignalRoles.from_options(logs[0], options, use_all_inputs=True)
    if not options.static:
        check_sample_times(logs)
    return roles, roles.extract_from_logs(logs)


def _collect_levels(logs: list[Log], roles: SignalRoles) -> dict[str, Levels]:
    """Return the labels of each categorical input, over all `logs`."""
    labels: dict[str, list[str]] = {}
    for log in logs:
        for name, column_labels in log.frame.attrs.get("labels", {}).items():
            labels.setdefault(name, []).extend(column_labels)
    if text_outputs := [name for name in roles.outputs if name in labels]:
        raise InputError(f"the output {text_outputs[0]!r} contains text, but it must be numeric")
    return {
        name: Levels.collect(pd.Series(column_labels)) for name, column_labels in labels.items()
    }


def _build_candidate_variables(
    record: Record, options: SelectOptions, output: str
) -> list[Variable]:
    """Return the candidates for `output`: the lagged signals, or with --static the inputs."""
    if options.static:
        variables = build_input_variables(record, [0])
    else:
        y_lags = parse_lags(options.y_lags, "--y-lags", record.outputs, _DEFAULT_MAX_LAG)
        u_lags = parse_lags(options.u_lags, "--u-lags", record.inputs, _DEFAULT_MAX_LAG)
        variables, note = select_lag_variables(record, y_lags, u_lags, [output])
        if note:
            console.print_warning(note)
    if not variables:
        raise InputError("there is no variable to select from")
    return variables


def _parse_operating_point(
    text: str, variables: list[Variable], table: pd.DataFrame
) -> dict[str, float]:
    """Parse one --at value into values by column of `table`.

    A signal name sets all lags of that signal. The selector evaluates omitted variables at their
    means.
    """
    point: dict[str, float] = {}
    names = list(table)
    for key, value in parse_point(text).items():
        signals = match_name([variable.signal for variable in variables], key)
        columns = [
            name
            for name, variable in zip(names, variables, strict=True)
            if variable.signal in signals
        ]
        columns = columns or match_name(names, key)
        if not columns:
            raise InputError(f"--at names {key!r}, but the variables are {format_names(names)}")
        if table[columns[0]].dtype == "category":
            raise InputError(f"--at takes numeric variables, but {key!r} is categorical")
        point |= dict.fromkeys(columns, value)
    return point


def _serialize_selection(
    selector: Any, local_selections: list[LocalSelection], points: list[dict[str, float]]
) -> dict[str, Any]:
    document = {"selected": selector.get_feature_names_out()}
    document |= {
        name.rstrip("_"): getattr(selector, name)
        for name in _RESULT_ATTRIBUTES
        if hasattr(selector, name)
    }
    if hasattr(selector, "whiteness_"):
        document["whiteness"] = serialize_whiteness_test(selector.whiteness_)
    if points:
        document["points"] = [
            {
                "at": point,
                "supported": selection.supported[0],
                "value": selection.value[0],
                "active": selection.active[0],
                "gradient": dict(zip(selection.variables, selection.gradient[0], strict=True)),
            }
            for point, selection in zip(points, local_selections, strict=True)
        ]
    return document
