"""The options of every command, as dataclasses whose docstrings are the help texts.

A dataclass lists the fields of its last base class first, so that base declares the
command-specific options. Field names are the parameter names of the Typer callback.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from lagsieve.cli.patterns import expand_patterns, expand_single_pattern


def _declare_option(names: str, metavar: str | None, help_text: str, callback: Any = None) -> Any:
    return Option(
        *names.split(), metavar=metavar, help=help_text, show_default=False, callback=callback
    )


def _declare_file_arguments(help_text: str) -> Any:
    return Argument(metavar="FILE...", help=help_text, callback=expand_patterns)


OptionalText = str | None
OptionalTextList = list[str] | None
JsonOption = Annotated[bool, _declare_option("--json", None, "Print the results as JSON.")]
JobsOption = Annotated[
    int,
    _declare_option(
        "--jobs -j", "N", "Thread count; by default all cores. Does not affect results."
    ),
]
JoinOption = Annotated[bool, _declare_option("--join", None, "Join the files into one experiment.")]
ModelFileArgument = Annotated[
    Path,
    Argument(metavar="MODEL", help="A model file from fit --save.", callback=expand_single_pattern),
]
ReportOption = Annotated[
    Path | None, _declare_option("--report", "FILE", "Write a self-contained HTML page.")
]
InitOption = Annotated[
    int | None,
    _declare_option(
        "--init",
        "N",
        "Number of measured outputs that initialize a simulation; by default the warm-up.",
    ),
]


@dataclass(kw_only=True)
class ReaderOptions:
    time: Annotated[
        str,
        _declare_option(
            "--time", "COLUMN", "The time column, or none to use the rows as they are."
        ),
    ] = "auto"
    decimal: Annotated[
        OptionalText, _declare_option("--decimal", "MARK", "The decimal mark: '.' or ','.")
    ] = None
    day_first: Annotated[
        bool | None,
        _declare_option(
            "--day-first/--month-first", None, "The order of day and month in 01/02/2024."
        ),
    ] = None
    time_zone: Annotated[
        OptionalText,
        _declare_option(
            "--time-zone", "ZONE", "Time zone of dates without one, such as Europe/Berlin."
        ),
    ] = None
    clock_format: Annotated[
        OptionalText,
        _declare_option("--clock-format", "FORMAT", "Format of times like 00:05: hh:mm or mm:ss."),
    ] = None
    missing: Annotated[
        OptionalTextList,
        _declare_option("--missing", "VALUE", "A missing-value code, such as -9999. May repeat."),
    ] = None
    sheet: Annotated[
        OptionalText, _declare_option("--sheet", "SHEET", "A sheet's name or number.")
    ] = None
    header: Annotated[
        int | None, _declare_option("--header", "LINE", "Line number of the column names.")
    ] = None
    encoding: Annotated[
        OptionalText, _declare_option("--encoding", "NAME", "Text encoding, such as cp1250.")
    ] = None


@dataclass(kw_only=True)
class RecordOptions:
    files: Annotated[list[Path], _declare_file_arguments("CSV, xlsx, .mat, .npy, ...")]
    outputs: Annotated[
        OptionalTextList,
        _declare_option(
            "-y --output", "COLUMN", "An output: a name, number or pattern. May repeat."
        ),
    ] = None
    inputs: Annotated[
        OptionalTextList,
        _declare_option("-u --input", "COLUMN", "An input, such as valve, 2 or 'u*'. May repeat."),
    ] = None
    no_input: Annotated[bool, _declare_option("--no-input", None, "Model a time series.")] = False
    sample_time: Annotated[
        OptionalText,
        _declare_option(
            "--sample-time",
            "STEP",
            "Sample time, such as 0.1 or 5min; by default the typical time step of the file.",
        ),
    ] = None


@dataclass(kw_only=True)
class SignalOptions(RecordOptions):
    y_lags: Annotated[
        OptionalTextList,
        _declare_option(
            "--y-lags",
            "LAGS",
            "Output lags: 3 for 1 to 3; a list such as 1,2,12 or 4-6; or NAME=LAGS.",
        ),
    ] = None
    u_lags: Annotated[
        OptionalTextList,
        _declare_option("--u-lags", "LAGS", "Input lags, as for --y-lags; 0-3 includes lag 0."),
    ] = None


@dataclass(kw_only=True)
class MethodOptions:
    degree: Annotated[
        int | None, _declare_option("--degree", "N", "Short for --basis 'polynomial(N)'.")
    ] = None
    terms: Annotated[
        int | None, _declare_option("--terms", "N", "Short for --search 'forward(n_terms=N)'.")
    ] = None
    basis: Annotated[
        OptionalText,
        _declare_option(
            "--basis", "SPEC", "polynomial, spline, hinge, rbf, or 'polynomial(2)+spline'."
        ),
    ] = None
    search: Annotated[
        OptionalText,
        _declare_option(
            "--search",
            "SPEC",
            "exchange, forward, subsampling, weighted-lasso or adaptive-lasso, "
            "with any parameters: 'forward(criterion=gic)'.",
        ),
    ] = None
    screen: Annotated[
        OptionalText,
        _declare_option("--screen", "SPEC", "Preselect the variables: kernel, additive or local."),
    ] = None
    weight_column: Annotated[
        OptionalText, _declare_option("--weight-column", "COLUMN", "The column of sample weights.")
    ] = None
    weights: Annotated[
        OptionalText,
        _declare_option(
            "--weights",
            "FUNCTION",
            "Weights from a pilot prediction: abs, square, inverse-abs or inverse-square.",
        ),
    ] = None
    center: Annotated[
        bool | None,
        _declare_option("--center/--no-center", None, "Build terms on centered signals."),
    ] = None
    refine: Annotated[
        bool | None,
        _declare_option("--refine/--no-refine", None, "Fit the coefficients by simulation error."),
    ] = None
    refine_terms: Annotated[
        bool,
        _declare_option("--refine-terms", None, "Also add and drop terms by simulation error."),
    ] = False
    structure: Annotated[
        OptionalTextList,
        _declare_option(
            "--structure",
            "NAME",
            "linear; or narx, process, state-space, filtered, hammerstein, wiener, "
            "wiener-hammerstein, hidden-state, neural-state-space, fopdt, sopdt, arx, armax, "
            "output-error or box-jenkins. May repeat.",
        ),
    ] = None
    average: Annotated[
        bool, _declare_option("--average", None, "Average several models: lower error, more terms.")
    ] = False
    horizon: Annotated[
        int | None, _declare_option("--horizon", "N", "Fit and select for N-step-ahead prediction.")
    ] = None
    gains: Annotated[
        OptionalTextList,
        _declare_option(
            "--gain",
            "INPUT=LOW:HIGH",
            "A static gain, such as heater=0: or outdoor=1 or T1,heater=0.2:0.8. May repeat.",
        ),
    ] = None
    bounds: Annotated[
        OptionalTextList,
        _declare_option(
            "--bound", "OUTPUT=LOW:HIGH", "An output's limits, such as flow=0:. May repeat."
        ),
    ] = None
    include: Annotated[
        OptionalTextList,
        _declare_option("--include", "TERM", "A required term, such as 'u[t-1]'. May repeat."),
    ] = None
    periods: Annotated[
        OptionalTextList,
        _declare_option(
            "--period",
            "SIGNAL=PERIOD",
            "A signal that wraps, such as heading=360; 'none' disables detection. May repeat.",
        ),
    ] = None
    pick: Annotated[
        int | None,
        _declare_option(
            "--pick", "N", "Use the best model on the Pareto front with at most N terms."
        ),
    ] = None
    seed: Annotated[
        int, _declare_option("--seed", "N", "Random seed of the synthetic inputs; by default 0.")
    ] = 0
    jobs: JobsOption = -1
    dask: Annotated[
        OptionalText,
        _declare_option("--dask", "ADDRESS", "Run on the cluster of this Dask scheduler."),
    ] = None


@dataclass(kw_only=True)
class _FitFields(SignalOptions):
    join: JoinOption = False
    equations: Annotated[
        Path | None,
        _declare_option(
            "--equations", "FILE", "Fit the parameters of the state equations in this TOML file."
        ),
    ] = None
    tests: Annotated[
        list[Path] | None,
        _declare_option(
            "--test", "FILE", "Evaluate the model on these files. May repeat.", expand_patterns
        ),
    ] = None
    holdout: Annotated[
        float | None,
        _declare_option(
            "--holdout", "FRACTION", "Test on the last fraction of each file, such as 0.25."
        ),
    ] = None
    init: InitOption = None
    save: Annotated[Path | None, _declare_option("--save", "FILE", "Write the model as JSON.")] = (
        None
    )
    report: ReportOption = None
    json: JsonOption = False
    details: Annotated[
        bool,
        _declare_option("--details", None, "Print the Pareto front and the term search tables."),
    ] = False
    linear: Annotated[
        bool, _declare_option("--linear/--no-linear", None, "Compare with the best linear model.")
    ] = True


@dataclass(kw_only=True)
class FitOptions(ReaderOptions, MethodOptions, _FitFields):
    """Identify a model from logged input/output data.

    Each file is one experiment; with --join, the files contain the signals of one experiment. The
    lags, basis and term search are selected automatically unless you specify them.
    """


@dataclass(kw_only=True)
class _BatchFields(SignalOptions):
    init: InitOption = None
    save: Annotated[
        Path | None,
        _declare_option("--save", "DIRECTORY", "Write the models here, named after their files."),
    ] = None
    json: JsonOption = False


@dataclass(kw_only=True)
class BatchOptions(ReaderOptions, MethodOptions, _BatchFields):
    """Fit one model per file, and print a summary table.

    A file that fails is listed with its error, and the remaining files are still fitted.
    """


@dataclass(kw_only=True)
class _SelectFields(SignalOptions):
    join: JoinOption = False
    method: Annotated[
        OptionalText,
        _declare_option(
            "--method",
            "SPEC",
            "kernel (the default), additive or local, with any parameters: "
            "'kernel(n_variables=3, search=exact)'.",
        ),
    ] = None
    at: Annotated[
        OptionalTextList,
        _declare_option(
            "--at", "NAME=VALUE,...", "An operating point for the local method. May repeat."
        ),
    ] = None
    static: Annotated[
        bool, _declare_option("--static", None, "Treat the data as static: build no lags.")
    ] = False
    report: ReportOption = None
    json: JsonOption = False
    jobs: JobsOption = -1


@dataclass(kw_only=True)
class SelectOptions(ReaderOptions, _SelectFields):
    """Select the relevant variables and lags, with no model assumed.

    By default, the candidates are lags 1 to 10 of every signal.
    """


@dataclass(kw_only=True)
class _InitialConditionFields:
    init: InitOption = None
    y_init: Annotated[
        OptionalTextList,
        _declare_option("--y-init", "VALUE,...", "Initial output values; repeat for each output."),
    ] = None


@dataclass(kw_only=True)
class _ColumnFields:
    outputs: Annotated[
        OptionalTextList,
        _declare_option(
            "-y --output", "COLUMN", "The output columns, if not named as in the model."
        ),
    ] = None
    inputs: Annotated[
        OptionalTextList,
        _declare_option("-u --input", "COLUMN", "The input columns, if not named as in the model."),
    ] = None


@dataclass(kw_only=True)
class ColumnOptions(ReaderOptions, _ColumnFields):
    pass


@dataclass(kw_only=True)
class InitialConditionOptions(ColumnOptions, _InitialConditionFields):
    pass


@dataclass(kw_only=True)
class _SimulateFields:
    model: ModelFileArgument
    files: Annotated[list[Path], _declare_file_arguments("The inputs and the initial outputs.")]
    join: JoinOption = False
    save: Annotated[Path | None, _declare_option("--save", "FILE", "Write the CSV here.")] = None
    json: JsonOption = False
    horizon: Annotated[
        int | None,
        _declare_option(
            "--horizon", "N", "Predict N steps ahead instead of a free-run simulation."
        ),
    ] = None
    band: Annotated[
        float | None,
        _declare_option("--band", "LEVEL", "Add a prediction interval of this level, such as 0.9."),
    ] = None
    samples: Annotated[
        int | None,
        _declare_option("--samples", "N", "Number of samples to simulate for a time series."),
    ] = None


@dataclass(kw_only=True)
class SimulateOptions(InitialConditionOptions, _SimulateFields):
    """Simulate a saved model on the inputs of a file.

    The result is written as CSV. If the file has measured outputs, the errors are also printed.
    """


@dataclass(kw_only=True)
class _ForecastFields:
    model: ModelFileArgument
    files: Annotated[
        list[Path], _declare_file_arguments("The past data, and any rows of future inputs.")
    ]
    join: JoinOption = False
    future: Annotated[
        Path | None,
        _declare_option(
            "--future", "FILE", "The inputs that follow the last output.", expand_single_pattern
        ),
    ] = None
    samples: Annotated[
        int | None,
        _declare_option("--samples", "N", "Forecast N rows; inputs are held at their last values."),
    ] = None
    save: Annotated[Path | None, _declare_option("--save", "FILE", "Write the CSV here.")] = None
    json: JsonOption = False


@dataclass(kw_only=True)
class ForecastOptions(ColumnOptions, _ForecastFields):
    """Forecast the rows after a file's last measured output.

    The future inputs are the remaining rows of the file, or the rows of --future. The forecast is
    written as CSV.
    """


@dataclass(kw_only=True)
class _RefitFields:
    model: ModelFileArgument
    files: Annotated[list[Path], _declare_file_arguments("The new experiments.")]
    join: JoinOption = False
    forgetting: Annotated[
        float | None,
        _declare_option(
            "--forgetting",
            "FACTOR",
            "Update recursively with this forgetting factor, such as 0.999; 1 forgets nothing.",
        ),
    ] = None
    save: Annotated[Path | None, _declare_option("--save", "FILE", "Write the new model.")] = None
    json: JsonOption = False


@dataclass(kw_only=True)
class RefitOptions(ColumnOptions, _RefitFields):
    """Re-estimate the coefficients of a saved model on new data.

    The errors of the old and the new model on that data are printed side by side.
    """


@dataclass(kw_only=True)
class _ExportFields:
    model: ModelFileArgument
    to: Annotated[
        str, _declare_option("--to", "FORMAT", "python, c, latex, fmu, fmu2-cs or fmu3-cs.")
    ]
    save: Annotated[
        Path | None, _declare_option("--save", "FILE", "Write here instead of to standard output.")
    ] = None
    name: Annotated[str, _declare_option("--name", "PREFIX", "Prefix of the C identifiers.")] = (
        "model"
    )
    start: Annotated[
        Path | None,
        _declare_option(
            "--start",
            "FILE",
            "Embed the state after this file's first rows as the initial state.",
            expand_single_pattern,
        ),
    ] = None


@dataclass(kw_only=True)
class ExportOptions(InitialConditionOptions, _ExportFields):
    """Write a saved model as Python, C, an FMU or LaTeX."""


@dataclass(kw_only=True)
class ShowOptions:
    """Print a saved model, its gains and time constants, or its poles."""

    model: ModelFileArgument
    linearize: Annotated[
        bool, _declare_option("--linearize", None, "Linearize with the inputs at mid-range.")
    ] = False
    at: Annotated[
        OptionalTextList,
        _declare_option("--at", "NAME=VALUE,...", "Linearize at these inputs or outputs."),
    ] = None
    json: JsonOption = False


@dataclass(kw_only=True)
class DemoOptions:
    """Simulate a known system, and identify its equation."""

    report: ReportOption = None


COMMANDS = (
    FitOptions,
    SelectOptions,
    SimulateOptions,
    ForecastOptions,
    RefitOptions,
    ShowOptions,
    ExportOptions,
    BatchOptions,
    DemoOptions,
)
