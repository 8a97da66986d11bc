"""Formatting of a model's static gains, time constants, dead times and poles."""

import math
from collections.abc import Iterator

from lagsieve.data.time_units import format_approximate_duration
from lagsieve.formatting import format_number, format_table, indent_lines
from lagsieve.identify.evaluation import Evaluation
from lagsieve.model.equations import Model
from lagsieve.model.linearization import Linearization

_TABLE_HEADER = (
    "input",
    "output",
    "static gain",
    "90% confidence interval",
    "time constant",
    "dead time",
)


def build_dynamics_table(evaluation: Evaluation) -> tuple[str, list[tuple[str, ...]]] | None:
    """Return a title, and a header row plus one row for each output and used input.

    The result is None if the model uses no input or has no equilibrium.
    """
    responses, dynamics = evaluation.responses, evaluation.dynamics
    if responses is None or dynamics is None:
        return None
    model, rows = responses.model, list[tuple[str, ...]]([_TABLE_HEADER])
    for pair, is_unstable in zip(
        dynamics.itertuples(), responses.divergence_mask.flat, strict=True
    ):
        if pair.input in model.used_inputs:
            interval = "-" if math.isnan(pair.low) else f"{pair.low:.4g} to {pair.high:.4g}"
            time_constant_text, dead_time_text = (
                _format_duration(t, model) for t in (pair.time_constant, pair.dead_time)
            )
            if math.isinf(pair.gain):
                time_constant_text = "integrator"
            elif is_unstable:
                time_constant_text = "unstable"
            rows.append(
                (
                    pair.input,
                    pair.output,
                    format_number(pair.gain + 0.0),
                    interval,
                    time_constant_text,
                    dead_time_text,
                )
            )
    operating_point = dict(zip(model.signals, responses.operating_point, strict=True))
    point_text = ", ".join(f"{name} = {operating_point[name]:.4g}" for name in model.used_inputs)
    return "Step response" + ("" if model.is_linear else f", linearized at {point_text}"), rows


def format_dynamics(evaluation: Evaluation) -> list[str]:
    if (titled_rows := build_dynamics_table(evaluation)) is None:
        return []
    title, rows = titled_rows
    return [title, *indent_lines(format_table(rows, left_aligned_count=2))]


def format_modes(linearization: Linearization) -> Iterator[str]:
    """Yield a line for each real pole or complex pair, with its time constant or frequency."""
    for pole, time_constant, frequency, damping in linearization.modes.itertuples(index=False):
        text = f"  {pole.real:.5g}" + (f" +- {pole.imag:.5g}i" if pole.imag else "")
        if not math.isnan(frequency):
            period = _format_duration(1 / frequency, linearization)
            yield f"{text}: frequency {frequency:.3g}, period {period}, damping ratio {damping:.2g}"
        elif math.isinf(time_constant):
            yield f"{text}: integrator"
        else:
            stability_prefix = "unstable, " * (time_constant < 0)
            yield (
                f"{text}: {stability_prefix}time constant "
                f"{_format_duration(abs(time_constant), linearization)}"
            )


def _format_duration(duration: float, system: Model | Linearization) -> str:
    if not math.isfinite(duration):
        return "-"
    return format_approximate_duration(duration, system.sample_time, system.time_unit)
