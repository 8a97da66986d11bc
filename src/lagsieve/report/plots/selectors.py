"""Plots of the results of a fitted variable selector."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from lagsieve.errors import InputError
from lagsieve.report.plots import canvas
from lagsieve.report.plots.canvas import (
    BLUE,
    LIGHT_GRAY,
    PALETTE,
    format_label,
    get_fitted_attribute,
    prepare_axes,
)
from lagsieve.report.plots.searches import draw_selection_path
from lagsieve.variables.feedback import parse_lagged_variable
from lagsieve.variables.sampling import sample_rows

_MAX_BAR_COUNT = 20
_MAX_POINT_COUNT = 2000


def importance(selector: Any, *, ax: Axes | None = None) -> Axes:
    """Plot variable importance: a heat map by signal and lag, or bars if there are no lags.

    Parameters
    ----------
    selector : KernelSelector, AdditiveSelector or LocalSelector
        A fitted selector.
    ax : Axes, optional
        The target axes; by default those of a new figure.

    Returns
    -------
    Axes

    Examples
    --------
    >>> import numpy as np, pandas as pd, lagsieve as ls
    >>> rng = np.random.default_rng(0)
    >>> X = pd.DataFrame(rng.uniform(-1, 1, (400, 3)), columns=["a", "b", "c"])
    >>> selector = ls.KernelSelector().fit(X, 2 * X.b + rng.normal(0, 0.05, 400))
    >>> ls.plots.importance(selector).get_yticklabels()[0].get_text()
    'b'
    """
    importances, axis_label = _get_importances(selector)
    signal_lag_pairs = list(filter(None, map(parse_lagged_variable, importances.index)))
    if len(set(signal_lag_pairs)) < len(importances):
        ax = prepare_axes(ax, "Variable importance", axis_label)
        importances = importances.sort_values(ascending=False, kind="stable")[:_MAX_BAR_COUNT]
        ax.barh(range(len(importances)), importances, 0.7, color=BLUE)
        canvas.set_row_labels(ax, list(importances.index))
        return ax
    signals, lags = zip(*signal_lag_pairs, strict=True)
    table = importances.set_axis(pd.MultiIndex.from_tuples(signal_lag_pairs)).unstack()
    table = table.reindex(list(dict.fromkeys(signals)), columns=range(min(lags), max(lags) + 1))
    if len(table) > _MAX_BAR_COUNT:
        table = table.loc[table.max(axis=1).nlargest(_MAX_BAR_COUNT).index]
    ax = prepare_axes(ax, "Variable importance by signal and lag", "lag (samples)")
    canvas.draw_heat_map(ax, table, axis_label)
    return ax


def rss(selector: Any, *, ax: Axes | None = None) -> Axes:
    """Plot the mean squared error against the number of variables.

    Parameters
    ----------
    selector : KernelSelector
        A fitted selector.
    ax : Axes, optional
        The target axes; by default those of a new figure.

    Returns
    -------
    Axes

    Examples
    --------
    >>> import numpy as np, pandas as pd, lagsieve as ls
    >>> rng = np.random.default_rng(0)
    >>> X = pd.DataFrame(rng.uniform(-1, 1, (400, 3)), columns=["a", "b", "c"])
    >>> selector = ls.KernelSelector().fit(X, 2 * X.b + rng.normal(0, 0.05, 400))
    >>> ls.plots.rss(selector).get_xticklabels()[1].get_text()
    '+ b'
    """
    errors = get_fitted_attribute(selector, "rss_", "a KernelSelector").to_numpy()
    ax = prepare_axes(ax, "Variables in order of selection", "variables", "mean squared error")
    draw_selection_path(ax, errors, selector.ranking_.index, int(selector.support_.sum()))
    return ax


def garrote_path(selector: Any, *, ax: Axes | None = None) -> Axes:
    """Plot the garrote coefficients against the penalty, with the selected variables in color.

    Parameters
    ----------
    selector : AdditiveSelector
        A fitted selector.
    ax : Axes, optional
        The target axes; by default those of a new figure.

    Returns
    -------
    Axes

    Examples
    --------
    >>> import numpy as np, pandas as pd, lagsieve as ls
    >>> rng = np.random.default_rng(0)
    >>> X = pd.DataFrame(rng.uniform(-1, 1, (400, 3)), columns=["a", "b", "c"])
    >>> selector = ls.AdditiveSelector().fit(X, 2 * X.b + rng.normal(0, 0.05, 400))
    >>> ls.plots.garrote_path(selector).get_legend_handles_labels()[1][0]
    'b'
    """
    table = get_fitted_attribute(selector, "components_", "an AdditiveSelector")
    selected_names = table.effect[table.selected].sort_values(ascending=False).index
    knots = selector.path_[::-1]
    path = knots[knots.index > 0]
    # Resample the piecewise linear path, which is curved on a logarithmic axis.
    if len(path):
        grid = np.union1d(path.index, np.geomspace(path.index[0] / 10, path.index[-1], 200))
        path = pd.DataFrame(
            {name: np.interp(grid, knots.index, knots[name]) for name in knots}, grid
        )
    ax = prepare_axes(ax, "Nonnegative garrote path", "penalty", "garrote coefficient")
    canvas.draw_regularization_paths(ax, path, selected_names, selector.penalty_)
    return ax


def components(selector: Any, variable: str | None = None, *, ax: Axes | None = None) -> Axes:
    """Plot the component function of one variable, or the largest ones on a standardized axis.

    Parameters
    ----------
    selector : AdditiveSelector
        A fitted selector.
    variable : str, optional
        Plot only this variable, in its original unit.
    ax : Axes, optional
        The target axes; by default those of a new figure.

    Returns
    -------
    Axes

    Examples
    --------
    >>> import numpy as np, pandas as pd, lagsieve as ls
    >>> rng = np.random.default_rng(0)
    >>> X = pd.DataFrame(rng.uniform(-1, 1, (400, 3)), columns=["a", "b", "c"])
    >>> selector = ls.AdditiveSelector().fit(X, 2 * X.b + rng.normal(0, 0.05, 400))
    >>> b, effect = ls.plots.components(selector, "b").lines[0].get_data()
    >>> print(f"slope {np.polyfit(b, effect, 1)[0]:.0f}")
    slope 2
    """
    curves = get_fitted_attribute(selector, "curves_", "an AdditiveSelector")
    if variable is not None:
        curve = curves[canvas.resolve_name(curves, variable, "variable")]
        ax = prepare_axes(
            ax, f"Additive component of {variable}", variable, "contribution to the output"
        )
        if selector.variables_.index(variable) in selector.encodings_:
            curve = curve.sort_values().iloc[sample_rows(len(curve), _MAX_BAR_COUNT)]
            ax.bar(range(len(curve)), curve.to_numpy(), 0.7, color=BLUE)
            names = [format_label(str(level), 12) for level in curve.index]
            ax.set_xticks(range(len(curve)), names, rotation=35, ha="right", fontsize="small")
        else:
            ax.plot(curve.index, curve.to_numpy(), color=BLUE)
    else:
        ax = prepare_axes(
            ax,
            "Additive components",
            "standard deviations from the mean",
            "contribution to the output",
        )
        ranked_names = selector.components_.effect[list(curves)].sort_values(ascending=False).index
        for name, color in zip(ranked_names, PALETTE, strict=False):
            j, scaling = selector.variables_.index(name), selector.x_scaling_
            encoding = selector.encodings_.get(j)
            values = curves[name].index if encoding is None else encoding.values
            x = (values - scaling.mean[j]) / scaling.scale[j]
            style = "-" if encoding is None else "o"
            ax.plot(x, curves[name].to_numpy(), style, color=color, label=format_label(name, 24))
        canvas.add_outside_legend(ax)
    ax.grid(color=LIGHT_GRAY, linewidth=0.5)
    return ax


def regimes(selector: Any, *, ax: Axes | None = None) -> Axes:
    """Plot the active variables and the operating region of each regime.

    Parameters
    ----------
    selector : LocalSelector
        A fitted selector.
    ax : Axes, optional
        The target axes; by default those of a new figure.

    Returns
    -------
    Axes

    Examples
    --------
    >>> import numpy as np, pandas as pd, lagsieve as ls
    >>> rng = np.random.default_rng(0)
    >>> X = pd.DataFrame(rng.uniform(-1, 1, (400, 3)), columns=["a", "b", "c"])
    >>> selector = ls.LocalSelector().fit(X, 2 * X.b + rng.normal(0, 0.05, 400))
    >>> [tick.get_text() for tick in ls.plots.regimes(selector).get_xticklabels()]
    ['b']
    """
    table = get_fitted_attribute(selector, "regimes_", "a LocalSelector")[: len(PALETTE)]
    names = [
        name
        for name in selector.variables_
        if any(name in active_variables for active_variables in table.variables)
    ]
    ax = prepare_axes(ax, "Active variables in each regime")
    for row, (active_variables, color) in enumerate(zip(table.variables, PALETTE, strict=False)):
        ax.plot(
            [names.index(name) for name in active_variables],
            [row] * len(active_variables),
            "o",
            color=color,
            ms=10,
        )
    canvas.set_row_labels(ax, [""] * len(table))
    ax.set_yticklabels(
        [
            "\n".join(
                map(format_label, f"{row.share:.0%}: {row.where or 'everywhere'}".split(" and "))
            )
            for row in table.itertuples()
        ]
    )
    ax.set_xticks(
        range(len(names)), map(format_label, names), rotation=35, ha="right", fontsize="small"
    )
    ax.set_xlim(-0.5, max(len(names), 1) - 0.5)
    ax.grid(color=LIGHT_GRAY, linewidth=0.5)
    return ax


def regime_map(selector: Any, X: Any, variables: Any = None, *, ax: Axes | None = None) -> Axes:
    """Draw a scatter plot of two variables, colored by regime.

    Parameters
    ----------
    selector : LocalSelector
        A fitted selector.
    X : array-like or DataFrame
        The rows, with the selector's variables.
    variables : pair of str, optional
        The x and y variables; by default the two that most often determine the regime.
    ax : Axes, optional
        The target axes; by default those of a new figure.

    Returns
    -------
    Axes

    Examples
    --------
    >>> import numpy as np, pandas as pd, lagsieve as ls
    >>> rng = np.random.default_rng(0)
    >>> X = pd.DataFrame(rng.uniform(-1, 1, (400, 3)), columns=["a", "b", "c"])
    >>> selector = ls.LocalSelector().fit(X, 2 * X.b + rng.normal(0, 0.05, 400))
    >>> ls.plots.regime_map(selector, X, ["a", "b"]).get_legend_handles_labels()[1]
    ['b']
    """
    table = get_fitted_attribute(selector, "regimes_", "a LocalSelector")
    names = selector.variables_
    if variables is None:
        variables = selector.shares_.sort_values(["switches", "active"], ascending=False).index[:2]
    if len(variables) != 2:
        raise InputError(f"variables must name two of {names}, not {list(variables)}")
    x_name, y_name = (canvas.resolve_name(names, name, "each of variables") for name in variables)
    rows = sample_rows(len(X), _MAX_POINT_COUNT)
    has_named_columns = set(getattr(X, "columns", ())) == set(names)
    points = np.asarray(X[names] if has_named_columns else X)[rows]
    regime_indices = selector.regime_at(points)
    x, y = (
        points[:, j].astype(str if j in selector.encodings_ else float)
        for j in (names.index(x_name), names.index(y_name))
    )
    ax = prepare_axes(ax, "Regimes by set of active variables", x_name, y_name)
    for regime_index, (active_variables, color) in enumerate(
        zip(table.variables, PALETTE, strict=False)
    ):
        text = format_label(", ".join(active_variables) or "none")
        regime_mask = regime_indices == regime_index
        ax.plot(x[regime_mask], y[regime_mask], ".", color=color, markersize=4, label=text)
    if (unlisted_mask := (regime_indices < 0) | (regime_indices >= len(PALETTE))).any():
        ax.plot(
            x[unlisted_mask],
            y[unlisted_mask],
            ".",
            color=LIGHT_GRAY,
            markersize=4,
            label="other",
            zorder=1,
        )
    canvas.add_outside_legend(ax, markerscale=3)
    return ax


def _get_importances(selector: Any) -> tuple[pd.Series, str]:
    """Return each variable's importance, 0 if it is not selected, and the name of the measure."""
    selected_mask = get_fitted_attribute(selector, "support_", "a variable selector")
    if hasattr(selector, "components_"):
        importances, axis_label = selector.components_.effect, "standard deviation of the component"
    elif hasattr(selector, "shares_"):
        importances = selector.shares_[["active", "switches"]].max(axis=1)
        axis_label = "fraction of rows where active"
    else:
        importances, axis_label = selector.ranking_.unique_gain, "relative MSE reduction"
    importances = importances.reindex(selector.variables_).where(selected_mask, 0.0)
    return importances.clip(lower=0), axis_label
