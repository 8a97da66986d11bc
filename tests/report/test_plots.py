import numpy as np
import pandas as pd
import pytest
from matplotlib import dates, pyplot
from matplotlib.figure import Figure
from scipy.signal import lfilter

import lagsieve as ls
from tests.models import MODEL_CASES
from tests.systems import simulate_bilinear_system


@pytest.fixture
def ax():
    return Figure(layout="tight").add_subplot()


def find_line(ax, label):
    return next(line for line in ax.lines if line.get_label() == label)


@pytest.mark.parametrize(
    ("plot", "estimator_name"),
    [
        *((plot, "forward") for plot in ("simulation", "residuals", "cross_correlation")),
        *[("search_path", "forward"), ("frequencies", "subsampling"), ("lasso_path", "lasso")],
        *[("front", "automatic"), ("rss", "kernel"), ("importance", "kernel")],
        *[("garrote_path", "additive"), ("components", "additive"), ("regimes", "local")],
    ],
)
def test_plot_renders_special_characters_on_supplied_axes(
    plot, estimator_name, fitted_estimators, ax
):
    assert getattr(ls.plots, plot)(fitted_estimators[estimator_name], ax=ax) is ax
    assert ax.has_data()
    ax.figure.draw_without_rendering()
    assert not pyplot.get_fignums()


def test_plot_creates_figure_by_default(fitted_estimators):
    figure = ls.plots.residuals(fitted_estimators["forward"]).figure
    assert pyplot.get_fignums() == [figure.number]
    pyplot.close(figure)


def test_simulation_plot_matches_simulate(fitted_estimators, signals, ax):
    ls.plots.simulation(fitted_estimators["forward"], *signals, init=5, ax=ax)
    expected = fitted_estimators["forward"].simulate(signals[0], signals[1][:5])
    np.testing.assert_array_equal(find_line(ax, "model").get_ydata()[5:], expected[5:])
    np.testing.assert_array_equal(find_line(ax, "measured").get_ydata(), signals[1])


def test_axis_shows_dates_unless_experiments_overlap(fitted_estimators, ax):
    days = pd.date_range("2024", periods=200)
    u, y = (pd.Series(signal, days) for signal in simulate_bilinear_system(200))
    ls.plots.simulation(fitted_estimators["forward"], u, y, ax=ax)
    np.testing.assert_array_equal(find_line(ax, "model").get_xdata(), dates.date2num(days))
    ax = ls.plots.simulation(
        fitted_estimators["forward"], [u, u], [y, y], ax=Figure().add_subplot()
    )
    assert ax.get_xlim() == (0, 399)


def fit_first_order_model(index):
    """Return the fitted model and its signals, for a time constant of 9.5 samples."""
    u, noise = np.random.default_rng(0).normal(size=(2, len(index)))
    y = lfilter([0, 0.1], [1, -0.9], u) + 1e-4 * noise
    u, y = pd.Series(u, index, name="u"), pd.Series(y, index, name="y")
    return ls.NARX(1, 1, ls.Polynomial(1), ls.Forward(), n_jobs=1).fit(u, y), u, y


@pytest.mark.parametrize(
    ("index", "unit", "step", "frequency_unit"),
    [
        (pd.date_range("2024", periods=200, freq="D"), "day", 1, "cycles/day"),
        (pd.date_range("2024", periods=200, freq="30min"), "h", 0.5, "cycles/h"),
        (pd.Index(5.0 * np.arange(200), name="time (ms)"), "ms", 5, "cycles/ms"),
        (pd.Index(0.5 * np.arange(200), name="time (s)"), "s", 0.5, "Hz"),
    ],
)
def test_response_axes_use_time_unit_of_table(index, unit, step, frequency_unit, ax):
    model, _, _ = fit_first_order_model(index)
    assert f" {unit}" in model.summary().split("dead time")[1].splitlines()[1]
    ls.plots.step_response(model, ax=ax)
    assert ax.get_xlabel() == f"time ({unit})"
    np.testing.assert_allclose(np.diff(ax.lines[-1].get_xdata()), step)
    panels = ls.plots.frequency_response(model, ax=Figure().add_subplot())
    assert panels[1, 0].get_xlabel() == f"frequency ({frequency_unit})"
    for panel in panels.flat:
        assert panel.lines[0].get_xdata()[-1] == pytest.approx(0.5 / step)


@pytest.mark.parametrize("plot", ["simulation", "inputs"])
@pytest.mark.parametrize(
    ("index", "unit", "step"),
    [
        (pd.Index(2.0 * np.arange(200), name="time (min)"), "min", 2),
        (pd.date_range("2024", periods=200, freq="6h"), "h", 6),
    ],
)
def test_arrays_and_concatenated_experiments_use_time_unit(plot, index, unit, step):
    model, u, y = fit_first_order_model(index)
    for signals, expected_label in [
        ((u.to_numpy(), y.to_numpy()), f"time ({unit})"),
        (([u, u], [y, y]), f"time ({unit}), experiments concatenated"),
    ]:
        ax = getattr(ls.plots, plot)(model, *signals, ax=Figure().add_subplot())
        assert ax.figure.axes[-1].get_xlabel() == expected_label
        np.testing.assert_allclose(np.diff(ax.lines[0].get_xdata()), step)


def test_band_covers_experiments_and_excludes_gaps(fitted_estimators, ax):
    u, y = simulate_bilinear_system(200)
    u[50] = np.nan
    ls.plots.simulation(
        fitted_estimators["forward"], [u[:100], u[100:]], [y[:100], y[100:]], level=0.9, ax=ax
    )
    spans = [path.vertices[:, 0] for path in ax.collections[0].get_paths()]
    assert [(x.min(), x.max()) for x in spans] == [(2, 49), (53, 99), (102, 199)]


def test_decimation_preserves_spike_and_zoom_restores_samples(fitted_estimators, ax):
    u, y = np.tile(simulate_bilinear_system(1000), 200)
    y[123_456] = 9.0
    measured = find_line(ls.plots.simulation(fitted_estimators["forward"], u, y, ax=ax), "measured")
    assert len(measured.get_xdata()) <= 2000
    assert measured.get_xdata()[measured.get_ydata().argmax()] == 123_456
    ax.set_xlim(5000, 5100)
    np.testing.assert_array_equal(measured.get_ydata()[:100], y[5000:5100])


def test_nonlinearity_plot_matches_equation(ax):
    x, w = ls.plots.curve(MODEL_CASES["wiener-hammerstein"], ax=ax).lines[0].get_data()
    np.testing.assert_allclose(w, x - 0.8 * np.maximum(x - 0.3, 0))


def test_importance_marks_true_signals_and_lags(fitted_estimators, ax):
    cells = ls.plots.importance(fitted_estimators["kernel"], ax=ax).collections[0].get_array()
    assert (cells > 0).tolist() == [[True, False, False], [True, True, False]]


def test_regime_map_splits_rows_at_switching_boundary(ax):
    x = np.random.default_rng(0).uniform(-1, 1, (1000, 3))
    selector = ls.LocalSelector(n_jobs=1).fit(x, np.where(x[:, 0] > 0, x[:, 1], x[:, 2]))
    ls.plots.regime_map(selector, x, ax=ax)
    assert np.mean(find_line(ax, "x1").get_xdata() > 0) > 0.95
    assert np.mean(find_line(ax, "x2").get_xdata() < 0) > 0.95


@pytest.mark.parametrize(
    ("plot", "estimator_name", "options", "message"),
    [
        ("lasso_path", "forward", {}, "WeightedLasso"),
        ("search_path", "lasso", {}, "Forward"),
        ("front", "forward", {}, "automatic"),
        ("curve", "forward", {}, "block model"),
        ("rss", "additive", {}, "KernelSelector"),
        ("simulation", "kernel", {}, "NARX"),
        ("simulation", "forward", {"output": "z"}, "output must be one of"),
    ],
)
def test_plot_error_names_requirement(
    plot, estimator_name, options, message, fitted_estimators, ax
):
    with pytest.raises(ls.InputError, match=message):
        getattr(ls.plots, plot)(fitted_estimators[estimator_name], **options, ax=ax)
