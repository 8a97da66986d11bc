"""Shared plotting helpers: colors, label escaping, axis setup, and decimation of long signals."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import LogLocator, MaxNLocator
from sklearn.utils.validation import check_is_fitted
lazy from matplotlib import pyplot

from lagsieve.data.time_units import SECONDS_PER_UNIT, format_duration
from lagsieve.errors import InputError
from lagsieve.formatting import escape_unprintable
from lagsieve.runtime.arrays import Floats, Indices

#: The colorblind-safe palette of Okabe and Ito, and two grays.
PALETTE = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000", "#8c6d31")
BLUE, RED, GRAY, LIGHT_GRAY = *PALETTE[:2], "#6b7280", "#cfd4dc"

_DECIMATION_BIN_COUNT = 1000
_MAX_LABEL_LENGTH = 36


def create_axes(figure_size: tuple[float, float] = (7, 4)) -> Axes:
    return pyplot.figure(figsize=figure_size, layout="tight").add_subplot()


def prepare_axes(ax: Axes | None, title: str = "", x_label: str = "", y_label: str = "") -> Axes:
    """Set the title, labels and style of `ax`, or of new axes if it is None, and return them."""
    ax = create_axes() if ax is None else ax
    ax.set_title(
        format_label(title, 2 * _MAX_LABEL_LENGTH), loc="left", fontsize="medium", weight="bold"
    )
    ax.set(xlabel=format_label(x_label, 2 * _MAX_LABEL_LENGTH), ylabel=format_label(y_label))
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def format_label(text: object, max_length: int = _MAX_LABEL_LENGTH) -> str:
    """Truncate `text` to `max_length` characters, and escape it.

    Matplotlib parses $...$ as mathtext, and omits names with a leading underscore from legends.
    """
    label_text = escape_unprintable(text)
    if len(label_text) > max_length:  # Elide the middle, because the suffix contains the lag.
        label_text = f"{label_text[: max_length // 2]}…{label_text[1 - max_length // 2 :]}"
    return " " * label_text.startswith("_") + label_text.replace("$", r"\$")


def add_legend(ax: Axes, **options: Any) -> None:
    if ax.get_legend_handles_labels()[0]:
        ax.legend(**{"frameon": False, "fontsize": "small", "handlelength": 1.4} | options)


def add_outside_legend(ax: Axes, **options: Any) -> None:
    add_legend(ax, loc="upper left", bbox_to_anchor=(1, 1), **options)


def select_time_unit(unit: str | None, time_scale: float) -> tuple[str | None, float]:
    """Return the unit of a time axis, and its length in the record's `unit`.

    This is `unit` itself, except that seconds, which all timestamped records have, become the
    minutes, hours or days in which the summary prints `time_scale`.
    """
    if unit == "s":
        text = format_duration(time_scale, unit)
        for name in ("day", "h", "min"):
            if name in text:
                return name, SECONDS_PER_UNIT[name]
    return unit, 1.0


def set_integer_ticks(ax: Axes) -> None:
    ax.xaxis.set_major_locator(
        MaxNLocator("auto", integer=True, steps=[1, 2, 5, 10], min_n_ticks=1)
    )


def set_error_scale(ax: Axes, errors: Any) -> None:
    """Use a logarithmic y axis if `errors` span over a decade, or else start it at zero."""
    if np.min(errors) > 0 and np.max(errors) > 10 * np.min(errors):
        ax.set_yscale("log")
        if np.max(errors) < 1000 * np.min(errors):
            ax.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
            ax.yaxis.set_major_formatter("{x:g}")
    else:
        ax.set_ylim(0, 1.12 * np.max(errors) or 1)
    ax.grid(axis="y", color=LIGHT_GRAY, linewidth=0.5)


def set_row_labels(ax: Axes, names: Sequence[object], max_length: int = _MAX_LABEL_LENGTH) -> None:
    """Label the y axis with one of `names` per row, from top to bottom."""
    ax.set_yticks(
        range(len(names)), [format_label(name, max_length) for name in names], fontsize="small"
    )
    ax.set_ylim(max(len(names), 1) - 0.5, -0.5)
    ax.tick_params(axis="y", length=0)


def draw_heat_map(
    ax: Axes, table: pd.DataFrame, colorbar_label: str, max_value: float | None = None
) -> None:
    """Draw `table`, whose columns are consecutive integers. Zero is light blue, NaN is blank."""
    set_row_labels(ax, list(table.index))
    set_integer_ticks(ax)
    if table.size:
        x, y = np.append(table.columns, table.columns[-1] + 1), np.arange(len(table) + 1)
        edge_style: Any = {"edgecolors": "white", "linewidth": 1.5 if table.shape[1] <= 50 else 0}
        max_value = max_value or np.nanmax(table.to_numpy(), initial=0) or 1
        mesh = ax.pcolormesh(
            x - 0.5,
            y - 0.5,
            table,
            cmap="Blues",
            vmin=-max_value / 12,
            vmax=max_value,
            **edge_style,
        )
        colorbar = ax.figure.colorbar(mesh, ax=ax, label=colorbar_label)
        colorbar.ax.set_ylim(0, max_value)
        colorbar.ax.set_frame_on(False)
    ax.spines[:].set_visible(False)


def draw_regularization_paths(
    ax: Axes, table: pd.DataFrame, selected_names: Iterable[str], penalty: float
) -> None:
    """Plot the coefficients against decreasing penalty, in color for `selected_names`."""
    table, colors = table[table.index > 0], dict(zip(selected_names, PALETTE, strict=False))
    unselected_paths = table.loc[:, ~table.columns.isin(list(colors))]
    if unselected_paths.size:
        ax.plot(table.index, unselected_paths.to_numpy(), color=LIGHT_GRAY, linewidth=0.8)
    for name, color in colors.items():
        if name in table:
            ax.plot(table.index, table[name].to_numpy(), color=color, label=format_label(name, 24))
    if len(table):
        ax.set_xscale("log")
        ax.invert_xaxis()
    if penalty > 0:
        ax.axvline(penalty, color=GRAY, linestyle="--", linewidth=1, label="selected")
    add_outside_legend(ax)


def draw_signal(ax: Axes, x: Floats, values: Floats, **style: Any) -> None:
    """Plot decimated `values` against increasing `x`, and decimate again after each zoom."""
    indices = find_bin_extrema(values)
    (line,) = ax.plot(x[indices], values[indices], **style)
    valid_mask = ~np.isnan(np.pad(values, 1, constant_values=np.nan))
    # A line does not show isolated samples.
    isolated_indices = np.flatnonzero(valid_mask[1:-1] & ~valid_mask[:-2] & ~valid_mask[2:])
    if isolated_indices.size:
        isolated_indices = isolated_indices[find_bin_extrema(values[isolated_indices])]
        ax.plot(
            x[isolated_indices],
            values[isolated_indices],
            ".",
            color=line.get_color(),
            markersize=3,
            zorder=3,
        )

    def update_line(zoomed_ax: Axes) -> None:
        first_index, last_index = np.maximum(
            np.searchsorted(x, sorted(zoomed_ax.get_xlim()), "right") - 1, 0
        )
        indices = first_index + find_bin_extrema(values[first_index : last_index + 2])
        line.set_data(x[indices], values[indices])

    ax.callbacks.connect("xlim_changed", update_line)


def find_bin_extrema(values: Floats) -> Indices:
    """Return the indices of the minimum and maximum of each bin, so decimation preserves spikes."""
    bin_width = -(-len(values) // _DECIMATION_BIN_COUNT)
    if bin_width <= 2:
        return np.arange(len(values))
    bins = np.pad(values, (0, -len(values) % bin_width), "edge").reshape(-1, bin_width)
    missing_mask = np.isnan(bins)
    extremum_offsets = (
        np.where(missing_mask, np.inf, bins).argmin(1),
        np.where(missing_mask, -np.inf, bins).argmax(1),
    )
    return np.unique(np.add(extremum_offsets, bin_width * np.arange(len(bins))))


def get_fitted_attribute(estimator: Any, attribute: str, requirement: str) -> Any:
    """Return `attribute` of `estimator`, or raise an `InputError` that names `requirement`."""
    check_is_fitted(estimator)
    if not hasattr(estimator, attribute):
        raise InputError(f"this plot requires {requirement}, not {type(estimator).__name__}")
    return getattr(estimator, attribute)


def resolve_name(names: Iterable[str], requested_name: str | None, parameter_name: str) -> str:
    """Return `requested_name`, which must be in `names`, or the first name if it is None."""
    names = list(names)
    if requested_name is None and names:
        return names[0]
    if requested_name not in names:
        raise InputError(f"{parameter_name} must be one of {names}, not {requested_name!r}")
    return requested_name


def format_frequency_label(unit: str | None) -> str:
    unit_names = {"s": "Hz", "samples": "cycles/sample", None: "cycles/time unit"}
    return f"frequency ({unit_names.get(unit, f'cycles/{unit}')})"


def add_grid_legend(axes: Any, **options: Any) -> None:
    """Add one legend for all `axes`, by default above the right end of the first."""
    handles = {
        label: handle
        for panel in axes.flat
        for handle, label in zip(*panel.get_legend_handles_labels(), strict=True)
    }
    if handles:
        layout = {"loc": "lower right", "bbox_to_anchor": (1, 1), "ncols": len(handles)}
        style = {"frameon": False, "fontsize": "small", "handlelength": 1.4, "borderaxespad": 0}
        axes.flat[0].legend(handles.values(), handles, **layout | style | options)


def shade_samples(ax: Axes, x: Floats, mask: Any, **style: Any) -> None:
    """Shade the full height of `ax` at the samples of `mask`, if there are any."""
    if mask.any():
        edges = np.diff(mask, prepend=False, append=False).nonzero()[0].reshape(-1, 2)
        # Spans that are closer than a bin are joined, which bounds the size of the image.
        is_separate = edges[1:, 0] - edges[:-1, 1] > len(mask) / _DECIMATION_BIN_COUNT
        starts, stops = (
            edges[np.append(True, is_separate), 0],
            edges[np.append(is_separate, True), 1],
        )
        spans = list(zip(x[starts], x[stops - 1] - x[starts], strict=True))
        ax.broken_barh(spans, (0, 1), transform=ax.get_xaxis_transform(), linewidth=0.8, **style)
