"""The `lagsieve show` command, which prints a saved model and its linearizations."""

from typing import Any

from lagsieve import InputError, load
from lagsieve.cli import console
from lagsieve.cli.documents import print_json, serialize_estimator
from lagsieve.cli.execution_context import enter_execution_context
from lagsieve.cli.options import ShowOptions
from lagsieve.cli.spec_parser import parse_point
from lagsieve.data.quoting import format_names
from lagsieve.data.signals import get_input_defaults
from lagsieve.identify.evaluation import Evaluation
from lagsieve.model.equations import Model
from lagsieve.model.linearization import Linearization
from lagsieve.report.summary import format_linearization, generate_model_blocks


def run_command(options: ShowOptions) -> int:
    """Print the model, with a linearization at each requested operating point."""
    estimator = load(options.model)
    points = [parse_point(text) for text in options.at or ()] or [{}] * options.linearize
    with enter_execution_context("linearizing"):
        linearizations = [estimator.linearize(*split_point(estimator.model_, p)) for p in points]
    evaluation = Evaluation(estimator.model_)
    if options.json:
        print_json(
            serialize_estimator(estimator, evaluation)
            | {"linearizations": list(map(_serialize_linearization, linearizations))}
        )
    else:
        console.print_blocks(
            *generate_model_blocks(evaluation), *map(format_linearization, linearizations)
        )
    return 0


def split_point(model: Model, point: dict[str, float]) -> tuple[Any, Any]:
    """Return `u` and `y` of `point`, which must have all inputs, all outputs, both, or neither."""
    inputs, outputs = model.inputs, model.outputs
    if point.keys() & inputs:
        point = get_input_defaults(model) | point
    u, y = ({name: point[name] for name in names if name in point} for names in (inputs, outputs))
    if len(u) + len(y) < len(point) or len(u) % max(len(inputs), 1) or len(y) % len(outputs):
        raise InputError(
            f"--at needs a value for each input ({format_names(inputs)}), for each output "
            f"({format_names(outputs)}), or for both"
        )
    return u or None, y or None


def _serialize_linearization(linearization: Linearization) -> dict[str, Any]:
    return {
        "poles": [{"real": pole.real, "imag": pole.imag} for pole in linearization.poles],
        "modes": linearization.modes.drop(columns="pole"),
        "static_gain": linearization.static_gain.to_dict("index"),
    } | {
        name: getattr(linearization, name)
        for name in ("point", "stable", "states", "A", "B", "C", "D")
    }
