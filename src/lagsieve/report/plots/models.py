"""Plots of a model on a record: by default the training record, or else `u` and `y`."""

from collections.abc import Iterator
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from matplotlib import dates
from matplotlib.axes import Axes
from mpl_toolkits.axes_grid1 import make_axes_locatable

from lagsieve.data.record import Record, Variable
from lagsieve.data.signals import build_model_record
from lagsieve.diagnostics.assessment import Assessment, assess_model
from lagsieve.diagnostics.correlation import Correlation
from lagsieve.errors import InputError
from lagsieve.model.equations import Equation, Model
from lagsieve.model.kernels.factors import compute_term_columns
from lagsieve.model.prediction_intervals import compute_record_band
from lagsieve.model.term import collect_variables
from lagsieve.parameter_checks import check_level
from lagsieve.report.plots import canvas
from lagsieve.report.plots.canvas import BLUE, GRAY, LIGHT_GRAY, RED, prepare_axes, resolve_name
from lagsieve.runtime.arrays import Floats

_MAX_MARKED_EXPERIMENTS = 50
_CURVE_POINT_COUNT = 400
_BAND_CACHE = WeakKeyDictionary[Assessment, dict[float, Floats]]()


def simulation(
    model: Any,
    u: Any = None,
    y: Any = None,
    *,
    output: str | None = None,
    init: int | None = None,
    level: float | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Plot the measured output and the free-run simulation, with the error below.

    Parameters
    ----------
    model : NARX
        A fitted model.
    u, y : array-like, optional
        The inputs and outputs; by default the training record.
    output : str, optional
        The output to plot; by default the first.
    init : int, optional
        The number of measured outputs that initialize the simulation; by default `warmup_`.
    level : float, optional
        Add the prediction interval with this coverage probability, such as 0.9.
    ax : Axes, optional
        The target axes; by default those of a new figure.

    Returns
    -------
    Axes
        The axes of the upper panel.

    Examples
    --------
    >>> import numpy as np, lagsieve as ls
    >>> u, noise = np.random.default_rng(0).normal(size=(2, 300))
    >>> y = 2 * np.roll(u, 1) + 0.1 * noise
    >>> model = ls.NARX(2, 2, ls.Polynomial(1), ls.Forward()).fit(u, y)
    >>> measured, simulated = ls.plots.simulation(model).lines
    >>> print(f"{np.nanstd(measured.get_ydata() - simulated.get_ydata()):.1f}")  # noise std
    0.1
    """
    assessment = _assess_estimator(model, u, y, init)
    return draw_simulation(
        assessment, resolve_name(assessment.outputs, output, "output"), level, ax
    )


def residuals(
    model: Any, u: Any = None, y: Any = None, *, output: str | None = None, ax: Axes | None = None
) -> Axes:
    """Plot the autocorrelation of the one-step residuals, with its confidence bounds.

    Parameters
    ----------
    model : NARX
        A fitted model.
    u, y : array-like, optional
        The inputs and outputs; by default the training record.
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
    >>> bars = ls.plots.residuals(model).containers[0]
    >>> print(max(abs(bar.get_height()) for bar in bars) < 0.2)
    True
    """
    assessment = _assess_estimator(model, u, y)
    name = resolve_name(assessment.outputs, output, "output")
    return draw_correlation(assessment.outputs[name].autocorrelation, name, None, ax)


def cross_correlation(
    model: Any,
    u: Any = None,
    y: Any = None,
    *,
    input: str | None = None,
    output: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Plot the cross-correlation of the one-step residuals with an input, with confidence bounds.

    Parameters
    ----------
    model : NARX
        A fitted model.
    u, y : array-like, optional
        The inputs and outputs; by default the training record.
    input : str, optional
        The input to plot; by default the first.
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
    >>> y = 2 * np.roll(u, 1) + np.roll(u, 5) + 0.1 * noise
    >>> model = ls.NARX(2, 2, ls.Polynomial(1), ls.Forward()).fit(u, y)
    >>> bars = ls.plots.cross_correlation(model).containers[0]
    >>> round(max(bars, key=lambda bar: bar.get_height()).get_center()[0])  # the omitted lag
    5
    """
    assessment = _assess_estimator(model, u, y)
    name = resolve_name(assessment.outputs, output, "output")
    signal = resolve_name(assessment.model.inputs, input, "input")
    return draw_correlation(assessment.outputs[name].cross_correlations[signal], name, signal, ax)


def curve(model: Any, signal: str | None = None, *, ax: Axes | None = None) -> Axes:
    """Plot the static nonlinearity of a block-oriented (Hammerstein or Wiener) model.

    Parameters
    ----------
    model : NARX
        A fitted model with a structure such as "hammerstein".
    signal : str, optional
        The output signal of the nonlinearity; by default that of the first one.
    ax : Axes, optional
        The target axes; by default those of a new figure.

    Returns
    -------
    Axes

    Examples
    --------
    >>> import numpy as np, lagsieve as ls
    >>> u, noise = np.random.default_rng(0).normal(size=(2, 300))
    >>> y = np.roll(u, 1) ** 2 + 0.01 * noise
    >>> model = ls.NARX(0, 1, ls.Polynomial(2), ls.Forward()).fit(u, y)
    >>> x, values = ls.plots.curve(model).lines[0].get_data()
    >>> np.allclose(values, x**2, atol=0.05)
    True
    """
    system: Model = canvas.get_fitted_attribute(model, "model_", "a NARX model")
    nonlinearities = {
        equation.signal: (equation, source)
        for equation, source in find_static_nonlinearities(system)
    }
    if not nonlinearities:
        raise InputError("this plot requires a block model, such as NARX(structure='hammerstein')")
    equation, source = nonlinearities[resolve_name(nonlinearities, signal, "signal")]
    x = np.linspace(*system.ranges[source.signal], _CURVE_POINT_COUNT)
    values = np.append(x, np.zeros(source.lag))[None]
    grid = Record((source.signal,), (), values, np.array([0, values.size]))
    columns = compute_term_columns(equation.terms, grid, np.arange(len(x)) + source.lag)
    ax = prepare_axes(ax, "Static nonlinearity", str(source), str(Variable(equation.signal, 0)))
    ax.plot(x, np.clip(equation.coefficients @ columns, *equation.clip_limits), color=BLUE)
    ax.grid(color=LIGHT_GRAY, linewidth=0.5)
    return ax


def find_static_nonlinearities(model: Model) -> Iterator[tuple[Equation, Variable]]:
    """Yield each nonlinear equation in one variable of another signal, with that variable.

    The units of a network are not nonlinearities of the plant, so a model with one yields none.
    """
    for equation in () if model.has_network else model.equations:
        sources = [*collect_variables(equation.terms)]
        is_nonlinear = not all(term.is_linear for term in equation.terms)
        if is_nonlinear and len(sources) == 1 and sources[0].signal != equation.signal:
            yield equation, sources[0]


def draw_simulation(
    assessment: Assessment, name: str, level: float | None, ax: Axes | None
) -> Axes:
    """Draw the simulation of output `name` and its error, with a prediction interval at `level`."""
    measured, estimate = assessment.outputs[name].measured, assessment.outputs[name].free_run
    title = "Free-run simulation"
    if assessment.divergence:
        title = f"Free run: {assessment.divergence}"
    elif estimate.row_count:
        title += f": fit {estimate.fit_percent:.1f}%, RMSE {estimate.rmse:.3g}"
    ax = prepare_axes(ax, title, y_label=name)
    error_ax = prepare_axes(make_axes_locatable(ax).append_axes("bottom", "30%", 0.12, sharex=ax))
    error_ax.set(ylabel="error")
    x = set_time_axis(error_ax, assessment.record, assessment.model)
    ax.tick_params(labelbottom=False)

    line_width = 1.1 if len(measured) <= 2000 else 0.6
    canvas.draw_signal(
        ax, x, measured, color=GRAY, linewidth=1.5 * line_width, alpha=0.7, label="measured"
    )
    if assessment.divergence:  # scale to the measurements only
        ax.set_ylim(ax.get_ylim())
        error_ax.set_ylim(np.ptp(ax.get_ylim()) * np.array([-1, 1]))
    canvas.draw_signal(ax, x, estimate.values, color=BLUE, linewidth=line_width, label="model")
    canvas.draw_signal(
        error_ax, x, measured - estimate.values, color=RED, linewidth=0.7 * line_width
    )
    error_ax.axhline(0, color=GRAY, linewidth=0.5)
    if level is not None and not assessment.divergence:
        bounds = _compute_band(assessment, level)[:, assessment.model.outputs.index(name)]
        draw_band(ax, x, bounds, label=f"{100 * level:g}% prediction interval")
        draw_band(error_ax, x, bounds - estimate.values)
    if len(assessment.record.experiments) <= _MAX_MARKED_EXPERIMENTS:
        for start in assessment.record.experiment_offsets[1:-1]:
            ax.axvline(x[start - 1 : start + 1].mean(), color=GRAY, linewidth=0.6, linestyle=":")
    ax.set_xlim(x[0], x[-1] if len(x) > 1 else x[0] + 1)
    ax.set_ymargin(0.17)  # space for the legend
    canvas.add_legend(ax, loc="upper right", ncols=3, borderaxespad=0, columnspacing=1.2)
    return ax


def _compute_band(assessment: Assessment, level: float) -> Floats:
    """Return the band of all outputs, which the charts of one assessment share."""
    check_level(level)
    bands = _BAND_CACHE.setdefault(assessment, {})
    if level not in bands:
        model, record, rng = assessment.model, assessment.record, np.random.default_rng(0)
        bands[level] = compute_record_band(
            model, record, assessment.warmup_sample_count, level, rng
        )
    return bands[level]


def set_time_axis(ax: Axes, record: Record, model: Model | Record) -> Floats:
    """Label the x axis of `ax`, and return the x coordinate of each sample of `record`.

    The coordinates are the timestamps, unless there are none, or the experiments overlap or are far
    apart. Then they are multiples of the sample time of `record` or `model`, or else indices.
    """
    times, unit = record.times, record.time_unit
    if times is not None and len(times) == len(record):
        is_datetime = times.dtype.kind == "M"
        x = dates.date2num(times) if is_datetime else times
        experiment_gaps = np.diff(x)[record.experiment_offsets[1:-1] - 1]
        if (experiment_gaps > 0).all() and experiment_gaps.sum() <= np.ptp(x) / 2:
            if is_datetime:
                ax.xaxis.set_major_locator(locator := dates.AutoDateLocator(minticks=3, maxticks=7))
                ax.xaxis.set_major_formatter(dates.ConciseDateFormatter(locator))
            else:
                ax.set_xlabel(f"time ({unit})" if unit else "time")
            # Local time steps back when daylight saving time ends.
            return np.maximum.accumulate(x)
    source = record if record.sample_time else model
    if source.sample_time:
        unit, unit_length = canvas.select_time_unit(source.time_unit, source.sample_time)
        suffix = ", experiments concatenated" * (len(record.experiments) > 1)
        ax.set_xlabel((f"time ({unit})" if unit else "time") + suffix)
        ax.locator_params(axis="x", nbins=5)
        return np.arange(len(record), dtype=np.float64) * float(source.sample_time / unit_length)
    ax.set_xlabel("sample")
    ax.locator_params(axis="x", nbins=5, integer=True)
    ax.xaxis.set_major_formatter("{x:,.0f}")
    return np.arange(len(record), dtype=float)


def draw_band(ax: Axes, x: Floats, bounds: Any, **style: Any) -> None:
    indices = np.union1d(*map(canvas.find_bin_extrema, bounds))
    ax.fill_between(x[indices], *bounds[:, indices], color=BLUE, alpha=0.18, linewidth=0, **style)


def draw_correlation(
    correlation: Correlation, output: str, input_name: str | None, ax: Axes | None
) -> Axes:
    """Draw the residual `correlation` of `output`: an autocorrelation if `input_name` is None."""
    title = f"Residual autocorrelation of {output}"
    if input_name is not None:
        title = f"Cross-correlation: {output} residuals, {input_name}"
    ax = prepare_axes(ax, title, "lag (samples)", "correlation")
    edges = np.append(correlation.lags, correlation.lags[-1] + 1) - 0.5
    band_label = f"{1 - correlation.alpha:.0%} confidence bounds"
    ax.stairs(
        correlation.band,
        edges,
        baseline=-correlation.band,
        fill=True,
        color=LIGHT_GRAY,
        alpha=0.6,
        label=band_label,
    )
    colors = np.where(np.isin(correlation.lags, correlation.outside), RED, BLUE)
    ax.bar(correlation.lags, correlation.values, 0.45, color=colors, zorder=2)
    ax.axhline(0, color=GRAY, linewidth=0.5)
    y_limit = 1.35 * max(np.abs(correlation.values).max(), correlation.band.max()) or 1
    ax.set_ylim(-y_limit, y_limit)
    canvas.set_integer_ticks(ax)
    canvas.add_legend(ax, loc="upper right", borderaxespad=0)
    return ax


def _assess_estimator(estimator: Any, u: Any, y: Any, init: int | None = None) -> Assessment:
    model = canvas.get_fitted_attribute(estimator, "model_", "a NARX model")
    if u is None and y is None and estimator.fit_result_ is not None:
        return assess_model(model, estimator.fit_result_.record, init)
    return assess_model(model, build_model_record(model, u, y), init)
