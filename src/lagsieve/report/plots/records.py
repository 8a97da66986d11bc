"""Plots of a record before any model: its signals, spectra and frequency response."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from lagsieve.errors import InputError
from lagsieve.report.plots import canvas
from lagsieve.report.plots.canvas import BLUE, GRAY, LIGHT_GRAY, RED
from lagsieve.report.plots.models import set_time_axis
from lagsieve.report.plots.responses import create_grid, iterate_panels, squeeze_axes
from lagsieve.workflow.inspection import RecordInspection

MAX_PANEL_COUNT = 12
_MAX_BODE_OUTPUTS, _MAX_BODE_INPUTS = 3, 4
_MAX_PHASE_LAG = 540


def signals(inspection: RecordInspection, *, ax: Axes | None = None) -> Any:
    """Plot the signals of a record, with gaps shaded and invalid samples marked at the top.

    Parameters
    ----------
    inspection : RecordInspection
        From `inspect_record`. At most 12 signals are plotted, the outputs first.
    ax : Axes, optional
        The target axes; by default those of a new figure.

    Returns
    -------
    Axes, or an array of them
        A row for each signal.
    """
    names, record = select_plotted_signals(inspection), inspection.record
    axes = create_grid(ax, (names, [""]), "Signals", "")
    x = set_time_axis(axes[-1, 0], record, record)
    for panel, name in zip(axes[:, 0], names, strict=True):
        is_invalid = inspection.invalid_mask[record.signals.index(name)]
        values = np.where(is_invalid, np.nan, record[name])
        color = BLUE if name in record.outputs else GRAY
        canvas.draw_signal(panel, x, values, color=color, linewidth=0.9)
        canvas.shade_samples(panel, x, np.isnan(record[name]), color=LIGHT_GRAY, label="missing")
        if is_invalid.any():
            indices = np.intersect1d(
                canvas.find_bin_extrema(is_invalid * 1.0), is_invalid.nonzero()
            )
            style: Any = {
                "transform": panel.get_xaxis_transform(),
                "color": RED,
                "label": "invalid",
            }
            panel.plot(x[indices], np.full(len(indices), 0.96), "v", markersize=5, **style)
    canvas.add_grid_legend(axes)
    return squeeze_axes(axes)


def spectra(inspection: RecordInspection, *, ax: Axes | None = None) -> Any:
    """Plot the power spectral density of each signal of a record.

    Parameters
    ----------
    inspection, ax
        As for `signals`.

    Returns
    -------
    Axes, or an array of them
        A row for each signal.
    """
    names, record = select_plotted_signals(inspection), inspection.record
    label = canvas.format_frequency_label(record.time_unit if record.sample_time else "samples")
    axes = create_grid(ax, (names, [""]), "Power spectral density", label)
    for panel, name in zip(axes[:, 0], names, strict=True):
        density = inspection.spectra[name]
        panel.set_xscale("log")
        if inspection.statistics.loc[name, "max"] > inspection.statistics.loc[name, "min"]:
            panel.semilogy(density, color=BLUE if name in record.outputs else GRAY, linewidth=0.9)
        else:
            _write_note(panel, "constant")
    return squeeze_axes(axes)


def frequency_estimate(
    estimate: RecordInspection | pd.DataFrame,
    model: Any = None,
    *,
    input: str | None = None,
    output: str | None = None,
    ax: Axes | None = None,
) -> Any:
    """Plot a nonparametric frequency response with its band and coherence, and a model's over it.

    Parameters
    ----------
    estimate : RecordInspection or DataFrame
        From `inspect_record` or `estimate_frequency_response`. Responses that are not significant
        show only their upper limit.
    model : NARX, optional
        A fitted model with the same signals and time unit. It is linearized at mid-range.
    input, output : str, optional
        Plot only this input or output; by default the first 4 inputs and 3 outputs.
    ax : Axes, optional
        The target axes; by default those of a new figure.

    Returns
    -------
    array of Axes
        A column for each input. Each output has rows for its magnitude, phase and coherence.
    """
    table: Any = estimate
    if isinstance(estimate, RecordInspection):
        table = estimate.frequency_response
    if not (isinstance(table, pd.DataFrame) and "coherence" in table):
        raise InputError("this plot requires a frequency response estimate of a varying input")
    unit = table.attrs.get("time_unit")
    outputs, inputs = select_bode_signals(table, output, input)
    labels = [label for name in outputs for label in (name, "phase (degrees)", "coherence")]
    axes = create_grid(ax, (labels, inputs), "Response to {}", canvas.format_frequency_label(unit))
    pairs = zip(
        axes[1::3].flat,
        axes[2::3].flat,
        iterate_panels(axes[::3], (outputs, inputs), table),
        strict=True,
    )
    for phase_panel, coherence_panel, (panel, rows) in pairs:
        coherence_panel.plot(rows.frequency, rows.coherence, color=GRAY, linewidth=1)
        coherence_panel.set(xscale="log", ylim=(0, 1.05))
        _draw_estimate(panel, phase_panel, rows, model and _compute_model_response(model, rows))
    canvas.add_grid_legend(axes, loc="lower left", bbox_to_anchor=None, ncols=1)
    return axes


def _draw_estimate(panel: Axes, phase_panel: Axes, rows: pd.DataFrame, response: Any) -> None:
    """Draw the magnitude and phase of `rows`, and those of a model's `response` if there is one."""
    x, is_significant = rows.frequency, rows.low > 0
    magnitude, phase = rows.magnitude.where(is_significant), rows.phase.where(is_significant)
    band_style: Any = {"color": BLUE, "alpha": 0.18, "linewidth": 0}
    panel.plot(x, magnitude, ".", color=BLUE, markersize=3, label="estimate")
    if response is not None:
        panel.plot(x, response.magnitude, color=RED, linewidth=1.2, label="model")
        phase_panel.plot(x, response.phase, color=RED, linewidth=1.2)
        phase = phase - 360 * np.round((phase - response.phase.to_numpy()) / 360)
    if is_significant.any():
        panel.set(
            yscale="log", ylim=(min(magnitude.min() / 2, magnitude.max() / 5), 2 * magnitude.max())
        )
        phase_panel.set_ylim(max(phase.min(), phase.max() - _MAX_PHASE_LAG) - 20, phase.max() + 20)
    else:
        _write_note(phase_panel, "no significant response")
    panel.fill_between(x, rows.low, rows.high, label="confidence band", **band_style)
    radius = rows.phase_high - rows.phase
    phase_panel.plot(x, phase, ".", color=BLUE, markersize=3)
    phase_panel.fill_between(x, phase - radius, phase + radius, **band_style)


def _compute_model_response(estimator: Any, rows: pd.DataFrame) -> pd.DataFrame:
    """Return the frequency response of `estimator` for the pair and frequencies of `rows`."""
    model = canvas.get_fitted_attribute(estimator, "model_", "a NARX model")
    output, name = rows.output.iloc[0], rows.input.iloc[0]
    if output not in model.outputs or name not in model.inputs:
        raise InputError(f"the model has no response of {output!r} to {name!r}")
    table = estimator.frequency_response(frequencies=rows.frequency)
    return table[(table.output == output) & (table.input == name)]


def select_bode_signals(
    table: pd.DataFrame, output: str | None = None, input: str | None = None
) -> tuple[list[str], list[str]]:
    """Return the outputs and the varying inputs of `table` to plot."""
    outputs, inputs = (list(table.dropna()[role].unique()) for role in ("output", "input"))
    return (
        [canvas.resolve_name(outputs, output, "output")] if output else outputs[:_MAX_BODE_OUTPUTS],
        [canvas.resolve_name(inputs, input, "input")] if input else inputs[:_MAX_BODE_INPUTS],
    )


def select_plotted_signals(inspection: RecordInspection) -> list[str]:
    if not isinstance(inspection, RecordInspection):
        raise InputError("this plot requires the result of inspect_record")
    return [*inspection.record.outputs, *inspection.record.inputs][:MAX_PANEL_COUNT]


def _write_note(ax: Axes, text: str) -> None:
    ax.text(0.5, 0.5, text, color=GRAY, ha="center", va="center", transform=ax.transAxes)
    ax.set_yticks([])
