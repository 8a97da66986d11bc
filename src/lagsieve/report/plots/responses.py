"""Step response, Bode, steady-state and input plots of a model.

A shaded band is the envelope of the alternative models with similar error. Each plot is a grid with
a row for each output and a column for each input, and replaces `ax`. The result is an array of
axes, or a single `Axes` for one input-output pair.
"""

from collections.abc import Iterator
from textwrap import wrap
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from lagsieve.data.record import Record
from lagsieve.data.signals import build_model_record
from lagsieve.errors import InputError
from lagsieve.formatting import escape_unprintable
from lagsieve.model.equations import Model
from lagsieve.model.equilibrium import compute_steady_states, parse_operating_point
from lagsieve.model.responses import Responses
from lagsieve.report.plots import canvas
from lagsieve.report.plots.canvas import BLUE, GRAY, LIGHT_GRAY, prepare_axes, resolve_name
from lagsieve.report.plots.models import set_time_axis
from lagsieve.runtime.arrays import Floats

_MAX_GRID_COLUMNS, _MAX_GRID_ROWS = 5, 8
_CURVE_POINT_COUNT = 41
_BAND_STRIDE = 4
#: A grid with more columns has abbreviated panel titles.
_MAX_FULL_TITLE_COLUMNS = 2

GridSignals = tuple[list[str], list[str]]


def step_response(
    model: Any,
    u: Any = None,
    y: Any = None,
    *,
    input: str | None = None,
    output: str | None = None,
    n_samples: int | None = None,
    ax: Axes | None = None,
) -> Any:
    """Plot the unit step response from each input to each output.

    Parameters
    ----------
    model : NARX
        A fitted model.
    u, y : float or dict by signal, optional
        The operating point, as for `linearize`; by default mid-range.
    input, output : str, optional
        Plot only this input or output.
    n_samples : int, optional
        The length of the response in samples; by default enough to reach steady state.
    ax : Axes, optional
        The target axes; by default those of a new figure.

    Returns
    -------
    Axes, or an array of them
        A row for each output and a column for each input.

    Examples
    --------
    >>> import numpy as np, lagsieve as ls
    >>> u, noise = np.random.default_rng(0).normal(size=(2, 300))
    >>> y = 2 * np.roll(u, 1) + 0.1 * noise
    >>> model = ls.NARX(2, 2, ls.Polynomial(1), ls.Forward()).fit(u, y)
    >>> print(f"{ls.plots.step_response(model).lines[-1].get_ydata()[-1]:.1f}")
    2.0
    """
    responses = _build_responses(model, u, y)
    steps = model.step_response(u, y, n_samples=n_samples)
    return draw_step_responses(responses, steps, select_grid_signals(responses, output, input), ax)


def _select_response_unit(responses: Responses) -> tuple[str | None, float]:
    """Return `select_time_unit` for the largest time constant, as the summary's table shows it."""
    model = responses.model
    if not model.sample_time:
        return "samples", 1.0
    time_constants = responses.build_dynamics_table().time_constant.to_numpy()
    largest = time_constants[np.isfinite(time_constants)].max(initial=0)
    return canvas.select_time_unit(model.time_unit, max(float(f"{largest:.3g}"), model.sample_time))


def draw_step_responses(
    responses: Responses, steps: pd.DataFrame, grid_signals: GridSignals, ax: Axes | None
) -> Any:
    unit, unit_length = _select_response_unit(responses)
    title = (
        "Step response to {}" if len(grid_signals[1]) <= _MAX_FULL_TITLE_COLUMNS else "Step in {}"
    )
    axes = create_grid(ax, grid_signals, title, f"time ({unit})" if unit else "time")
    for panel, rows in iterate_panels(axes, grid_signals, steps):
        rows = rows.iloc[canvas.find_bin_extrema(rows.response.to_numpy())]
        panel.axhline(0, color=GRAY, linewidth=0.5)
        _draw_curve(panel, rows.time / unit_length, rows.response, rows.low, rows.high)
    return squeeze_axes(axes)


def frequency_response(
    model: Any,
    u: Any = None,
    y: Any = None,
    *,
    input: str | None = None,
    output: str | None = None,
    ax: Axes | None = None,
) -> Any:
    """Plot the Bode diagram (frequency response) from each input to each output.

    Parameters
    ----------
    model : NARX
        A fitted model.
    u, y : float or dict by signal, optional
        The operating point, as for `linearize`; by default mid-range.
    input, output : str, optional
        Plot only this input or output.
    ax : Axes, optional
        The target axes; by default those of a new figure.

    Returns
    -------
    array of Axes
        A column for each input. Each output has a row for its magnitude, and one for its phase.

    Examples
    --------
    >>> import numpy as np, lagsieve as ls
    >>> u, noise = np.random.default_rng(0).normal(size=(2, 300))
    >>> y = 2 * np.roll(u, 1) + 0.1 * noise
    >>> model = ls.NARX(2, 2, ls.Polynomial(1), ls.Forward()).fit(u, y)
    >>> (magnitude,), (phase,) = ls.plots.frequency_response(model)
    >>> print(f"{magnitude.lines[0].get_ydata()[0]:.1f}")
    2.0
    """
    responses = _build_responses(model, u, y)
    table = responses.build_frequency_table()
    outputs, input_names = select_grid_signals(responses, output, input)
    unit, unit_length = _select_response_unit(responses)
    table = table.assign(frequency=table.frequency * unit_length)
    title = "Bode diagram from {}" if len(input_names) <= _MAX_FULL_TITLE_COLUMNS else "From {}"
    row_labels = [label for name in outputs for label in (name, "phase (degrees)")]
    axes = create_grid(ax, (row_labels, input_names), title, canvas.format_frequency_label(unit))
    for panel, pair_response in iterate_panels(axes[::2], (outputs, input_names), table):
        _draw_curve(
            panel,
            pair_response.frequency,
            pair_response.magnitude,
            pair_response.low,
            pair_response.high,
        )
        panel.set(xscale="log", yscale="log" if pair_response.magnitude.any() else "linear")
        # show at least one decade
        if (
            pair_response.magnitude.any()
            and pair_response.high.max() < 10 * pair_response.low.min()
        ):
            panel.set_ylim(pair_response.high.max() / 10, 1.5 * pair_response.high.max())
    for panel, pair_response in iterate_panels(axes[1::2], (outputs, input_names), table):
        panel.plot(pair_response.frequency, pair_response.phase, color=BLUE)
        # A dead time's phase lag would compress the rest of the curve.
        if pair_response.phase.min() < -540:
            panel.set_ylim(-540, max(pair_response.phase.max(), 0) + 30)
    return axes


def steady_state(
    model: Any,
    u: Any = None,
    *,
    input: str | None = None,
    output: str | None = None,
    ax: Axes | None = None,
) -> Any:
    """Plot the steady-state value of each output over each input's training range.

    Parameters
    ----------
    model : NARX
        A fitted model.
    u : float or dict by signal, optional
        The constant values of the other inputs; by default mid-range.
    input, output : str, optional
        Plot only this input or output.
    ax : Axes, optional
        The target axes; by default those of a new figure.

    Returns
    -------
    Axes, or an array of them
        A row for each output and a column for each input.

    Examples
    --------
    >>> import numpy as np, lagsieve as ls
    >>> u, noise = np.random.default_rng(0).normal(size=(2, 300))
    >>> y = 2 * np.roll(u, 1) + 0.1 * noise
    >>> model = ls.NARX(2, 2, ls.Polynomial(1), ls.Forward()).fit(u, y)
    >>> level, steady_output = ls.plots.steady_state(model).lines[0].get_data()
    >>> np.allclose(steady_output, 2 * level, atol=0.1)
    True
    """
    responses = _build_responses(model, u, None)
    system, (outputs, input_names) = responses.model, select_grid_signals(responses, output, input)
    axes = create_grid(ax, (outputs, input_names), "Steady state", "")
    for column, name in zip(axes.T, input_names, strict=True):
        levels = system.get_range_center(name) + system.get_range_width(name) * np.linspace(
            -0.5, 0.5, _CURVE_POINT_COUNT
        )
        points = np.tile(responses.operating_point[: len(system.inputs)], (len(levels), 1))
        points[:, system.inputs.index(name)] = levels
        curves = _compute_steady_state_curves(system, points)
        for panel, output_name in zip(column, outputs, strict=True):
            output_curves = curves[..., system.outputs.index(output_name)]
            _draw_curve(
                panel,
                levels,
                output_curves[0],
                np.fmin.reduce(output_curves),
                np.fmax.reduce(output_curves),
            )
        column[-1].set_xlabel(canvas.format_label(name))
    return squeeze_axes(axes)


def _compute_steady_state_curves(model: Model, points: Floats) -> Floats:
    """Return (the model, then its alternatives) x `points` x outputs.

    The alternatives only span a band, so their offsets from the model are interpolated.
    """
    curve, indices = compute_steady_states(model, points), np.arange(len(points))
    curves, sampled = [curve], indices[::_BAND_STRIDE]
    for alternative in model.plausible_alternatives:
        offsets = compute_steady_states(alternative, points[sampled]) - curve[sampled]
        curves.append(curve + np.transpose([np.interp(indices, sampled, y) for y in offsets.T]))
    return np.array(curves)


def inputs(model: Any, u: Any = None, y: Any = None, *, ax: Axes | None = None) -> Any:
    """Plot the inputs of a record, in stacked panels.

    Parameters
    ----------
    model : NARX
        A fitted model.
    u, y : array-like, optional
        The inputs and outputs; by default the training record.
    ax : Axes, optional
        The target axes; by default those of a new figure.

    Returns
    -------
    Axes, or an array of them
        A row for each input.

    Examples
    --------
    >>> import numpy as np, lagsieve as ls
    >>> u, noise = np.random.default_rng(0).normal(size=(2, 300))
    >>> y = 2 * np.roll(u, 1) + 0.1 * noise
    >>> model = ls.NARX(2, 2, ls.Polynomial(1), ls.Forward()).fit(u, y)
    >>> np.array_equal(ls.plots.inputs(model).lines[0].get_ydata(), u)
    True
    """
    system = canvas.get_fitted_attribute(model, "model_", "a NARX model")
    if not system.inputs:
        raise InputError("a time series has no inputs to plot")
    uses_training_record = u is None and y is None and model.fit_result_ is not None
    record = model.fit_result_.record if uses_training_record else build_model_record(system, u, y)
    return draw_inputs(record, system, select_plotted_inputs(system), ax)


def draw_inputs(record: Record, model: Model, names: list[str], ax: Axes | None) -> Any:
    axes = create_grid(ax, (names, [""]), "Inputs", "")
    x = set_time_axis(axes[-1, 0], record, model)
    for panel, name in zip(axes[:, 0], names, strict=True):
        canvas.draw_signal(panel, x, record[name], color=GRAY, linewidth=0.9)
    return squeeze_axes(axes)


def select_plotted_inputs(model: Model) -> list[str]:
    """Return at most `_MAX_GRID_ROWS` input names, with those that the model uses first."""
    return sorted(model.inputs, key=lambda name: name not in model.used_inputs)[:_MAX_GRID_ROWS]


def select_grid_signals(
    responses: Responses, output: str | None = None, input: str | None = None
) -> GridSignals:
    """Return the outputs and inputs to plot, preferring the inputs of largest normalized gain."""
    model = responses.model
    range_widths = [
        [model.get_range_width(name) for name in names] for names in (model.outputs, model.inputs)
    ]
    normalized_gains = (
        np.abs(responses.gains) * range_widths[1] / np.array(range_widths[0])[:, None]
    ).max(axis=0)
    gain_by_input = dict(zip(model.inputs, normalized_gains, strict=True))
    ranked_inputs = sorted(model.used_inputs or model.inputs, key=lambda name: -gain_by_input[name])
    input_names = [name for name in model.inputs if name in ranked_inputs[:_MAX_GRID_COLUMNS]]
    output_names = list(model.outputs[:_MAX_GRID_ROWS])
    if output is not None:
        output_names = [resolve_name(model.outputs, output, "output")]
    if input is not None:
        input_names = [resolve_name(model.inputs, input, "input")]
    return output_names, input_names


def _build_responses(estimator: Any, u: Any, y: Any) -> Responses:
    model = canvas.get_fitted_attribute(estimator, "model_", "a NARX model")
    return Responses(model, parse_operating_point(model, u, y))


def create_grid(ax: Axes | None, grid_signals: GridSignals, title: str, x_label: str) -> Any:
    """Replace `ax` by a rows x columns array of axes, with the signal names on the outer ones."""
    rows, columns = grid_signals
    if ax is None:
        ax = canvas.create_axes((max(7, 2.6 * len(columns)), max(4, 1.8 * len(rows))))
    axes: Any = np.array([[ax]])
    if len(rows) * len(columns) > 1:
        if (subplot_spec := ax.get_subplotspec()) is None:
            raise InputError("for a grid, ax must be a subplot; otherwise set input and output")
        axes = subplot_spec.subgridspec(len(rows), len(columns), wspace=0.35).subplots(
            sharex="col", squeeze=False
        )
        ax.remove()
    for (row, column), panel in np.ndenumerate(axes):
        heading = title.format(columns[column]) * (row == 0)
        prepare_axes(panel, heading, x_label * (row == len(rows) - 1)).grid(
            color=LIGHT_GRAY, linewidth=0.5
        )
        if column == 0:
            panel.set_ylabel(
                "\n".join(
                    canvas.format_label(line)
                    for line in wrap(escape_unprintable(rows[row]), 15)[:3]
                )
            )
    return axes


def iterate_panels(
    axes: Any, grid_signals: GridSignals, table: pd.DataFrame
) -> Iterator[tuple[Axes, pd.DataFrame]]:
    """Yield each panel with the rows of `table` for its output and input."""
    groups = table.groupby(["output", "input"])
    for (row, column), panel in np.ndenumerate(axes):
        yield panel, groups.get_group((grid_signals[0][row], grid_signals[1][column]))


def _draw_curve(ax: Axes, x: Any, values: Any, low: Any, high: Any) -> None:
    ax.plot(x, values, color=BLUE)
    if not np.array_equal(low, high, equal_nan=True):
        ax.fill_between(x, low, high, color=BLUE, alpha=0.18, linewidth=0)


def squeeze_axes(axes: Any) -> Any:
    return axes.item() if axes.size == 1 else axes
