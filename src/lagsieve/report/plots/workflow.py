"""Plots of a model comparison, a tuned loop, a planned experiment and detected faults."""

from itertools import cycle
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from lagsieve.data.record import Record
from lagsieve.data.signals import build_model_record, parse_signals
from lagsieve.errors import InputError
from lagsieve.model.equations import Model
from lagsieve.report.plots import canvas
from lagsieve.report.plots.canvas import BLUE, GRAY, LIGHT_GRAY, PALETTE, RED, format_label
from lagsieve.report.plots.models import draw_band, set_time_axis
from lagsieve.report.plots.records import MAX_PANEL_COUNT
from lagsieve.report.plots.responses import create_grid, squeeze_axes
from lagsieve.workflow.comparison import BASELINES, Comparison, build_comparisons
from lagsieve.workflow.design import simulate_candidates
from lagsieve.workflow.monitoring import ALARM_KINDS, Monitoring, monitor_record
from lagsieve.workflow.tuning.result import PIDTuning

_MAX_SHOWN_INNOVATION = 12
_ALARM_COLORS = dict(zip(ALARM_KINDS, PALETTE[1:], strict=False))


def comparison(
    models: Any,
    u: Any,
    y: Any,
    *,
    output: str | None = None,
    horizon: int | None = None,
    init: int | None = None,
    ax: Axes | None = None,
) -> Any:
    """Plot a measured output with the simulation or prediction of each model, and their errors.

    Parameters
    ----------
    models, u, y, horizon, init
        As for `compare_models`.
    output : str, optional
        The output to plot; by default the first.
    ax : Axes, optional
        The target axes; by default those of a new figure.

    Returns
    -------
    array of Axes
        The outputs, and the errors.
    """
    return draw_comparison(build_comparisons(models, u, y, output, horizon, init)[0], ax)


def draw_comparison(result: Comparison, ax: Axes | None) -> Any:
    title = f"{result.horizon}-step prediction" if result.horizon else "Free-run simulation"
    axes = create_grid(ax, ([result.output, "error"], [""]), title, "")
    (panel, error_panel), errors = axes[:, 0], result.build_table().rmse
    x, measured = (
        set_time_axis(error_panel, result.record, result.record),
        result.record[result.output],
    )
    canvas.draw_signal(panel, x, measured, color=GRAY, linewidth=1.6, alpha=0.6, label="measured")
    names = [name for name in result.estimates if name not in BASELINES]
    for index, (name, color) in enumerate(zip(names, cycle(PALETTE), strict=False)):
        style: Any = {
            "color": color,
            "linewidth": 0.9,
            "linestyle": "--" if index >= len(PALETTE) else "-",
        }
        if (values := result.estimates[name]) is None:
            panel.plot([], [], label=f"{format_label(name, 24)}: diverges", **style)
            continue
        label = f"{format_label(name, 24)}: RMSE {errors[name]:.3g}"
        canvas.draw_signal(panel, x, values, label=label, **style)
        # The smallest errors are drawn on top.
        zorder = 2 + 1 / (1 + errors.rank()[name])
        canvas.draw_signal(error_panel, x, result.measured - values, zorder=zorder, **style)
    canvas.add_outside_legend(panel)
    return axes


def closed_loop(tuning: PIDTuning, *, ax: Axes | None = None) -> Any:
    """Plot the simulated response of a tuned loop to a set point step and a load step.

    Parameters
    ----------
    tuning : PIDTuning
        From `tune_pid`.
    ax : Axes, optional
        The target axes; by default those of a new figure.

    Returns
    -------
    array of Axes
        The output, and the input with any actuator limit that it approaches.
    """
    simulation = _require_tuning(tuning).simulation
    unit, unit_length = canvas.select_time_unit(tuning.time_unit, float(f"{tuning.ti:.3g}"))
    x_label = f"time ({unit})" if unit else "time"
    axes = create_grid(ax, ([tuning.output, tuning.input], [""]), "Closed loop", x_label)
    (panel, input_panel), x = axes[:, 0], simulation.time / unit_length
    panel.step(x, simulation.setpoint, where="post", color=GRAY, linewidth=1, label="set point")
    panel.plot(x, simulation.output, color=BLUE)
    input_panel.step(x, simulation.input, where="post", color=BLUE)
    panel.axvline(x[simulation.load.ne(0).idxmax()], color=GRAY, linestyle=":", label="load step")
    low, high = input_panel.get_ylim()
    for limit in tuning.bounds:
        if 2 * low - high < limit < 2 * high - low:
            input_panel.axhline(limit, color=RED, linewidth=1, linestyle="--", label="limit")
    canvas.add_grid_legend(axes)
    return axes


def sensitivity(tuning: PIDTuning, *, ax: Axes | None = None) -> Axes:
    """Plot the sensitivity 1 / |1 + L| of a tuned loop on each candidate for which it is stable.

    Parameters
    ----------
    tuning, ax
        As for `closed_loop`.

    Returns
    -------
    Axes
    """
    table = _require_tuning(tuning).sensitivity.loc[tuning.crossover_frequency / 20 :]
    label = canvas.format_frequency_label(tuning.time_unit)
    ax = canvas.prepare_axes(ax, "Sensitivity", label, "1 / |1 + L|")
    ax.semilogx(
        table.model, color=BLUE, zorder=3, label=f"model: peak {tuning.max_sensitivity:.2f}"
    )
    others = tuning.candidates.iloc[1:].query("stable")
    groups = (
        ("alternatives", GRAY, others.weight.notna()),
        ("other input levels", RED, others.weight.isna()),
    )
    for group_label, color, mask in groups:
        if mask.any():
            lines = ax.plot(table[others.index[mask]], color=color, linewidth=0.7)
            lines[0].set_label(group_label)
    ax.grid(color=LIGHT_GRAY, linewidth=0.5)
    canvas.add_legend(ax, loc="lower right")
    return ax


def _require_tuning(tuning: Any) -> PIDTuning:
    if not isinstance(tuning, PIDTuning):
        raise InputError("this plot requires the result of tune_pid")
    return tuning


def experiment(u: Any, model: Any = None, *, ax: Axes | None = None) -> Any:
    """Plot the inputs of a planned experiment, and the outputs that a model expects.

    Parameters
    ----------
    u : array-like or DataFrame
        From `design_experiment`, `generate_prbs` or `generate_multisine`.
    model : NARX, optional
        A fitted model. The band is the envelope of its plausible alternatives.
    ax : Axes, optional
        The target axes; by default those of a new figure.

    Returns
    -------
    Axes, or an array of them
        A row for each output, and then for each input.
    """
    system = model and canvas.get_fitted_attribute(model, "model_", "a NARX model")
    inputs = parse_signals(u, "u", system and system.inputs)
    values, outputs = inputs.experiments[0], system.outputs if system else ()
    names = [*outputs, *inputs.names][:MAX_PANEL_COUNT]
    axes = create_grid(ax, (names, [""]), "Planned experiment", "")
    record = Record(inputs.names, (), values, np.array([0, values.shape[1]]))
    x = set_time_axis(axes[-1, 0], record, system or record)
    simulations = simulate_candidates(system, values) if system else np.empty((0, 0, 0))
    for panel, rows in zip(axes[:, 0], simulations.swapaxes(0, 1), strict=False):
        canvas.draw_signal(panel, x, rows[0], color=BLUE, linewidth=1, label="model")
        if len(rows) > 1:
            draw_band(
                panel,
                x,
                np.array([np.fmin.reduce(rows), np.fmax.reduce(rows)]),
                label="alternatives",
            )
    for panel, row in zip(axes[len(outputs) :, 0], values, strict=False):
        canvas.draw_signal(panel, x, row, color=GRAY, linewidth=1, drawstyle="steps-post")
    canvas.add_grid_legend(axes)
    return squeeze_axes(axes)


def faults(
    model: Any, u: Any, y: Any, *, false_alarm_rate: float = 1e-4, ax: Axes | None = None
) -> Any:
    """Plot each output, its standardized innovations and the inputs, with the alarms shaded.

    Parameters
    ----------
    model : NARX
        A fitted model.
    u, y, false_alarm_rate
        As for `detect_faults`.
    ax : Axes, optional
        The target axes; by default those of a new figure.

    Returns
    -------
    array of Axes
        Two rows for each output, and one for each input that the model uses. At most 12 rows are
        plotted, signals with an alarm first.
    """
    system = canvas.get_fitted_attribute(model, "model_", "a NARX model")
    record = build_model_record(system, u, y)
    return draw_faults(monitor_record(system, record, false_alarm_rate), system, ax)


def select_fault_panels(monitoring: Monitoring, model: Model) -> list[tuple[str, bool]]:
    """Return each panel's signal, and whether it shows the innovations."""
    panels = [(name, is_innovation) for name in model.outputs for is_innovation in (False, True)]
    panels += [(name, False) for name in model.used_inputs]
    alarmed_signals = {alarm.signal for alarm in monitoring.alarms}
    ranked_panels = sorted(panels, key=lambda panel: panel[0] not in alarmed_signals)
    return [panel for panel in panels if panel in ranked_panels[:MAX_PANEL_COUNT]]


def draw_faults(monitoring: Monitoring, model: Model, ax: Axes | None) -> Any:
    record, panels = monitoring.record, select_fault_panels(monitoring, model)
    labels = ["innovation (std)" if is_innovation else name for name, is_innovation in panels]
    axes = create_grid(ax, (labels, [""]), "Alarms" if monitoring.alarms else "No alarms", "")
    x = set_time_axis(axes[-1, 0], record, model)
    for panel, (name, is_innovation) in zip(axes[:, 0], panels, strict=True):
        values = record[name]
        if is_innovation:
            values = monitoring.innovations[model.outputs.index(name)]
            values = values.clip(-_MAX_SHOWN_INNOVATION, _MAX_SHOWN_INNOVATION)
        canvas.draw_signal(
            panel, x, values, color=BLUE if name in model.outputs else GRAY, linewidth=0.7
        )
        for kind, color in _ALARM_COLORS.items():
            mask = np.zeros(len(record), bool)
            for alarm in monitoring.alarms:
                mask[alarm.first : alarm.last + 1] |= (alarm.signal, alarm.kind) == (name, kind)
            canvas.shade_samples(panel, x, mask, color=color, alpha=0.25, label=kind)
    canvas.add_grid_legend(axes)
    return axes
