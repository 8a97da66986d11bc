"""Plots of the structure selection of a fitted `NARX` model."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from lagsieve.errors import InputError
from lagsieve.report.plots import canvas
from lagsieve.report.plots.canvas import BLUE, GRAY, RED, prepare_axes

_MAX_LABELED_TERMS = 15


def front(model: Any, *, ax: Axes | None = None) -> Axes:
    """Plot the Pareto front of validation RMSE against term count, from which `pick` selects.

    Parameters
    ----------
    model : NARX
        A model from an automatic fit.
    ax : Axes, optional
        The target axes; by default those of a new figure.

    Returns
    -------
    Axes

    Examples
    --------
    >>> import numpy as np, lagsieve as ls
    >>> u, noise = np.random.default_rng(0).normal(size=(2, 300))
    >>> model = ls.NARX(2, 2, structure="narx").fit(u, 2 * np.roll(u, 1) + 0.1 * noise)
    >>> size, error = ls.plots.front(model).lines[-1].get_xydata()[0]  # the selected model
    >>> print(f"{size:.0f} term, RMSE {error:.1f}")
    1 term, RMSE 0.1
    """
    table = canvas.get_fitted_attribute(model, "front_", "a NARX model with search results")
    if table.empty:
        raise InputError(
            "this plot requires an automatic fit: front_ is empty if lags, basis and search are set"
        )
    ax = prepare_axes(ax, "Pareto front: error against model size", "terms", "validation RMSE")
    ax.step(table.n_terms, table.validation_rmse, where="post", color=GRAY, linewidth=0.8)
    for (name, rows), color in zip(
        table.groupby("structure"), canvas.PALETTE[::2] * 2, strict=False
    ):
        ax.plot(rows.n_terms, rows.validation_rmse, "o", color=color, markersize=5, label=name)
    _mark_selected_model(ax, table.n_terms[table.chosen], table.validation_rmse[table.chosen])
    canvas.set_error_scale(ax, table.validation_rmse)
    return ax


def search_path(model: Any, *, output: str | None = None, ax: Axes | None = None) -> Axes:
    """Plot the residual sum of squares as each term is added.

    Parameters
    ----------
    model : NARX
        A model fitted with `Forward` or `Exchange`.
    output : str, optional
        The output to plot; by default the first.
    ax : Axes, optional
        The target axes; by default those of a new figure.

    Returns
    -------
    Axes

    Examples
    --------
    >>> import numpy as np, lagsieve as ls
    >>> u, noise = np.random.default_rng(0).normal(size=(2, 300))
    >>> y = 2 * np.roll(u, 1) + 0.1 * noise
    >>> model = ls.NARX(2, 2, ls.Polynomial(1), ls.Forward()).fit(u, y)
    >>> ls.plots.search_path(model).get_xticklabels()[1].get_text()
    '+ u[t-1]'
    """
    search = _get_search(
        model, output, "path_", "Forward or Exchange", excluded_attribute="penalty_"
    )
    path, size = search.path_, len(search.support_)
    ax = prepare_axes(ax, "Terms in order of selection", "terms", "residual sum of squares")
    draw_selection_path(ax, path.rss.to_numpy(), path.term[1:], size)
    return ax


def frequencies(model: Any, *, output: str | None = None, ax: Axes | None = None) -> Axes:
    """Plot the selection frequency of each term over the subsamples, by step and in total.

    Parameters
    ----------
    model : NARX
        A model fitted with `Subsampling`.
    output : str, optional
        The output to plot; by default the first.
    ax : Axes, optional
        The target axes; by default those of a new figure.

    Returns
    -------
    Axes

    Examples
    --------
    >>> import numpy as np, lagsieve as ls
    >>> u, noise = np.random.default_rng(0).normal(size=(2, 300))
    >>> y = 2 * np.roll(u, 1) + 0.1 * noise
    >>> model = ls.NARX(2, 2, ls.Polynomial(1), ls.Subsampling()).fit(u, y)
    >>> ls.plots.frequencies(model).get_yticklabels()[0].get_text()
    'u[t-1]  100%'
    """
    search = _get_search(model, output, "frequencies_", "Subsampling")
    total_frequencies = search.frequencies_.inclusion.sort_values(ascending=False, kind="stable")
    total_frequencies = total_frequencies[: max(_MAX_LABELED_TERMS, len(search.support_) + 3)]
    step_frequencies = search.step_frequencies_.loc[total_frequencies.index]
    step_frequencies.index = [
        f"{term}  {frequency:4.0%}" for term, frequency in total_frequencies.items()
    ]
    ax = prepare_axes(ax, "Term selection frequency", "step")
    canvas.draw_heat_map(ax, step_frequencies, "fraction of subsamples", max_value=1)
    selected_terms = set(search.candidates_.format_terms(search.support_))
    for term, tick in zip(total_frequencies.index, ax.get_yticklabels(), strict=True):
        tick.set(**{"weight": "bold"} if term in selected_terms else {"color": GRAY})
    return ax


def lasso_path(model: Any, *, output: str | None = None, ax: Axes | None = None) -> Axes:
    """Plot the lasso coefficients against the penalty, with the selected terms in color.

    Parameters
    ----------
    model : NARX
        A model fitted with `WeightedLasso` or `AdaptiveLasso`.
    output : str, optional
        The output to plot; by default the first.
    ax : Axes, optional
        The target axes; by default those of a new figure.

    Returns
    -------
    Axes

    Examples
    --------
    >>> import numpy as np, lagsieve as ls
    >>> u, noise = np.random.default_rng(0).normal(size=(2, 300))
    >>> y = 2 * np.roll(u, 1) + 0.1 * noise
    >>> model = ls.NARX(2, 2, ls.Polynomial(1), ls.AdaptiveLasso()).fit(u, y)
    >>> ls.plots.lasso_path(model).get_legend_handles_labels()[1]
    ['u[t-1]', 'selected']
    """
    search = _get_search(model, output, "penalty_", "WeightedLasso or AdaptiveLasso")
    ax = prepare_axes(ax, "Lasso regularization path", "penalty", "coefficient")
    canvas.draw_regularization_paths(ax, search.path_, search.coefficients_.index, search.penalty_)
    return ax


def draw_selection_path(ax: Axes, errors: Any, names: Any, selected_size: int) -> None:
    """Plot `errors` against model size from 0, label each step, and mark `selected_size`."""
    ax.plot(errors, "o-", color=BLUE, markersize=4, linewidth=1)
    _mark_selected_model(ax, [selected_size], errors[selected_size : selected_size + 1])
    canvas.set_error_scale(ax, errors)
    if len(errors) <= _MAX_LABELED_TERMS + 1:
        tick_labels = ["none", *(f"+ {canvas.format_label(name, 20)}" for name in names)]
        ax.set_xticks(
            np.arange(len(errors)), tick_labels, rotation=35, ha="right", fontsize="small"
        )
        ax.set_xlabel("")


def _mark_selected_model(ax: Axes, x: Any, y: Any) -> None:
    ax.plot(x, y, "o", color=RED, markersize=12, markerfacecolor="none", label="selected")
    canvas.set_integer_ticks(ax)
    canvas.add_legend(ax, loc="best")


def _get_search(
    model: Any, output: str | None, attribute: str, requirement: str, excluded_attribute: str = ""
) -> Any:
    """Return the fitted search of `output`, if it has `attribute` and not `excluded_attribute`."""
    fit_result = canvas.get_fitted_attribute(model, "fit_result_", "a NARX model")
    name = canvas.resolve_name(model.model_.outputs, output, "output")
    search = (
        fit_result.selections[name].search if fit_result and name in fit_result.selections else None
    )
    if not hasattr(search, attribute) or hasattr(search, excluded_attribute):
        raise InputError(f"this plot requires a model fitted with {requirement}")
    return search
