"""The options of `inspect`, `compare`, `tune`, `design` and `monitor`, declared as in `options`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from lagsieve.cli.options import (
    ColumnOptions,
    InitOption,
    JoinOption,
    JsonOption,
    ModelFileArgument,
    OptionalText,
    OptionalTextList,
    ReaderOptions,
    RecordOptions,
    ReportOption,
)
from lagsieve.cli.patterns import expand_patterns, expand_single_pattern


@dataclass(kw_only=True)
class _InspectFields(RecordOptions):
    join: JoinOption = False
    model: Annotated[
        Path | None,
        Option("--model", metavar="FILE", help="Draw this model's Bode diagram in the report."),
    ] = None
    report: ReportOption = None
    json: JsonOption = False


@dataclass(kw_only=True)
class InspectOptions(ReaderOptions, _InspectFields):
    """Check a log before a fit: invalid samples, excitation, delays.

    The report also has the signals, their spectra and the nonparametric frequency response.
    """


@dataclass(kw_only=True)
class _CompareFields:
    files: Annotated[
        list[Path],
        Argument(
            metavar="MODEL... FILE...", help="Model files and test data.", callback=expand_patterns
        ),
    ]
    tests: Annotated[
        list[Path] | None,
        Option("--test", metavar="FILE", help="More test data.", callback=expand_patterns),
    ] = None
    join: JoinOption = False
    horizon: Annotated[
        int | None, Option("--horizon", metavar="N", help="Compare predictions N steps ahead.")
    ] = None
    init: InitOption = None
    report: ReportOption = None
    json: JsonOption = False


@dataclass(kw_only=True)
class CompareOptions(ColumnOptions, _CompareFields):
    """Compare saved models and simple baselines on test data."""


@dataclass(kw_only=True)
class TuneOptions:
    """Tune a PI or PID controller for a saved model."""

    model: ModelFileArgument
    controller: Annotated[str, Option("--controller", metavar="TYPE", help="pi or pid.")] = "pi"
    max_sensitivity: Annotated[
        float, Option("--max-sensitivity", metavar="MS", help="1.4 is robust, and 2 is aggressive.")
    ] = 1.6
    output: Annotated[
        OptionalText, Option("-y", "--output", metavar="NAME", help="The controlled output.")
    ] = None
    input: Annotated[
        OptionalText, Option("-u", "--input", metavar="NAME", help="The manipulated input.")
    ] = None
    at: Annotated[
        OptionalText,
        Option("--at", metavar="NAME=VALUE,...", help="The operating point; by default mid-range."),
    ] = None
    bounds: Annotated[
        OptionalTextList,
        Option("--bound", metavar="INPUT=LOW:HIGH", help="The actuator limits in the simulation."),
    ] = None
    setpoint: Annotated[
        float | None, Option("--setpoint", metavar="VALUE", help="The set point to simulate.")
    ] = None
    report: ReportOption = None
    json: JsonOption = False


@dataclass(kw_only=True)
class DesignOptions:
    """Design the input of the next experiment, or a PRBS or multisine.

    The input is written as CSV. A PRBS or a multisine needs no model if --bound names the inputs.
    """

    model: Annotated[
        Path | None,
        Argument(
            metavar="[MODEL]", help="A model file from fit --save.", callback=expand_single_pattern
        ),
    ] = None
    samples: Annotated[int, Option("--samples", metavar="N", help="The number of samples.")]
    bounds: Annotated[
        OptionalTextList,
        Option(
            "--bound",
            metavar="SIGNAL=LOW:HIGH",
            help="Limits of an input, by default its training range, or of an output. May repeat.",
        ),
    ] = None
    signal: Annotated[
        str, Option("--signal", metavar="TYPE", help="optimal, prbs or multisine.")
    ] = "optimal"
    hold: Annotated[
        int | None,
        Option("--hold", metavar="N", help="Minimum samples between input changes; by default 1."),
    ] = None
    band: Annotated[
        OptionalText,
        Option(
            "--band", metavar="LOW:HIGH", help="Cycles per sample of a multisine; by default 0:0.2."
        ),
    ] = None
    seed: Annotated[int, Option("--seed", metavar="N", help="The random seed.")] = 0
    save: Annotated[Path | None, Option("--save", metavar="FILE", help="Write the CSV here.")] = (
        None
    )
    report: ReportOption = None
    json: JsonOption = False


@dataclass(kw_only=True)
class _MonitorFields:
    model: ModelFileArgument
    files: Annotated[
        list[Path], Argument(metavar="FILE...", help="The new data.", callback=expand_patterns)
    ]
    join: JoinOption = False
    false_alarm_rate: Annotated[
        float,
        Option("--false-alarm-rate", metavar="RATE", help="False alarms per sample, at most."),
    ] = 1e-4
    report: ReportOption = None
    json: JsonOption = False


@dataclass(kw_only=True)
class MonitorOptions(ColumnOptions, _MonitorFields):
    """Detect sensor faults and plant changes in new data.

    The alarms are a bias, a changed gain, a stuck sensor and an input outside the training range.
    """


COMMANDS = InspectOptions, CompareOptions, TuneOptions, DesignOptions, MonitorOptions
