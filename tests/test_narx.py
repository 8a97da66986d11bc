"""The public interface of the `NARX` estimator."""

import pickle
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy.signal import lfilter
from sklearn.base import clone, is_regressor
from sklearn.exceptions import NotFittedError

import lagsieve as ls
from tests.systems import BILINEAR_COEFFICIENTS, simulate_bilinear_system


def build_explicit_narx(y_lags=3, u_lags=3, degree=2, search=None, **options):
    return ls.NARX(y_lags, u_lags, ls.Polynomial(degree), search or ls.Exchange(), **options)


def get_coefficients(model):
    return dict(zip(model.terms_.term, model.terms_.coefficient, strict=True))


@pytest.fixture(scope="module")
def fitted_narx():
    return build_explicit_narx().fit(*simulate_bilinear_system())


@pytest.mark.parametrize(
    "estimator", [build_explicit_narx(), build_explicit_narx(refine=True), ls.NARX()]
)
def test_short_experiments_give_exact_coefficients_in_any_order(estimator):
    experiments = [
        simulate_bilinear_system(40, 0, seed, start)
        for seed, start in enumerate([-20, -10, 0, 10, 20])
    ]
    for permutation in (experiments, experiments[::-1]):
        u, y = map(list, zip(*permutation, strict=True))
        assert get_coefficients(estimator.fit(u, y)) == pytest.approx(
            BILINEAR_COEFFICIENTS, abs=1e-9
        )
    simulated = estimator.simulate(u, [output[:2] for output in y])
    np.testing.assert_allclose(simulated, y, atol=1e-7)


def test_missing_samples_drop_only_dependent_rows():
    u, y = simulate_bilinear_system(noise_std=0)
    u[100], y[200] = np.nan, np.nan
    model = build_explicit_narx().fit(u, y)
    assert get_coefficients(model) == pytest.approx(BILINEAR_COEFFICIENTS)
    assert len(model.fit_result_.selections["y"].rows) == 500 - 3 - 3 - 4
    assert "missing" in model.summary()
    u[::3] = np.nan
    for estimator in (build_explicit_narx(), ls.NARX(u_lags=3)):
        with pytest.raises(ValueError, match="'u' has 168 missing samples"):
            estimator.fit(u, y)


def test_simulation_feeds_back_both_outputs():
    u, y = np.random.default_rng(0).uniform(-1, 1, 300), np.zeros((300, 2))
    for t in range(2, 300):
        y[t] = 0.5 * y[t - 1, 1] + u[t - 1], -0.4 * y[t - 2, 0] + u[t - 1] ** 2
    model = build_explicit_narx(2, 2).fit(u, y)
    assert model.terms_.groupby("signal").size().to_dict() == {"y1": 2, "y2": 2}
    np.testing.assert_allclose(model.simulate(u, y[:2]), y, atol=1e-9)
    np.testing.assert_allclose(model.simulate(u, y[:2].tolist()), y, atol=1e-9)


@pytest.mark.parametrize("input_count", [1, 4, 12])
def test_only_relevant_input_is_selected_by_name(input_count):
    rng = np.random.default_rng(input_count)
    u = pd.DataFrame(
        rng.uniform(-1, 1, (500, input_count)), columns=[f"v{i}" for i in range(input_count)]
    )
    y = u.iloc[:, -1].shift(2).to_numpy() ** 2 + 0.01 * rng.normal(size=500)
    lags = {name: 2 + i % 3 for i, name in enumerate(u)}
    for estimator in (build_explicit_narx(1, lags), ls.NARX()):
        assert list(get_coefficients(estimator.fit(u, y))) == [f"v{input_count - 1}[t-2]^2"]


def test_warmup_depends_only_on_selected_lags():
    u, y = simulate_bilinear_system()
    model = build_explicit_narx(20, 20).fit(u, y)
    assert model.warmup_ == 2
    assert model.simulate(u, y[:2]).shape == (500,)
    for y_init in (y[:1], y[0], None):
        with pytest.raises(ValueError, match="needs 2 initial output values"):
            model.simulate(u, y_init)


def test_early_outlier_does_not_bias_lag_selection():
    u, y = simulate_bilinear_system()
    y[2] = 50
    assert set(get_coefficients(build_explicit_narx(10, 10).fit(u, y))) == set(
        BILINEAR_COEFFICIENTS
    )


def test_automatic_fit_reports_and_excludes_outlier():
    u, y = simulate_bilinear_system()
    y[250] = 1e4
    model = ls.NARX().fit(u, y)
    assert model.cautions_.kind.tolist() == ["outliers"]
    assert get_coefficients(model) == pytest.approx(BILINEAR_COEFFICIENTS, abs=0.02)
    assert model.score(*simulate_bilinear_system(noise_std=0, seed=1)) > 0.999


def test_hidden_signal_model_is_independent_of_thread_count(monkeypatch):
    submit, thread_ids = ThreadPoolExecutor.submit, set()

    def submit_and_record_thread(pool, function, *arguments):
        return submit(pool, lambda: thread_ids.add(threading.get_ident()) or function(*arguments))

    monkeypatch.setattr(ThreadPoolExecutor, "submit", submit_and_record_thread)
    u, e = np.random.default_rng(0).standard_normal((2, 1500))  # shorter records use one thread
    y = np.column_stack([lfilter([0, 0.5], [1, -pole], u) + 0.01 * e for pole in (0.8, 0.5)])
    serial_model = ls.NARX(structure="process", n_jobs=1).fit(u, y)
    assert not thread_ids
    parallel_model = ls.NARX(structure="process", n_jobs=2).fit(u, y)
    assert len(thread_ids) > 1
    pd.testing.assert_frame_equal(parallel_model.terms_, serial_model.terms_, check_exact=True)


def test_columns_are_matched_by_name():
    u, y = simulate_bilinear_system()
    table = pd.DataFrame({"flow": u, "other": u[::-1]})
    model = build_explicit_narx().fit(table, pd.Series(y, name="level"))
    assert "flow[t-2]" in get_coefficients(model)
    pd.testing.assert_series_equal(
        model.simulate(table[["other", "flow"]], y[:2]), model.simulate(table, y[:2])
    )
    with pytest.raises(ValueError, match="no column 'flow'"):
        model.simulate(table[["other"]], y[:2])
    with pytest.raises(ValueError, match="'level' is an output"):
        build_explicit_narx().fit(table.flow, pd.Series(y, name="level")).score(
            pd.Series(y, name="level"), table.flow
        )


def test_results_preserve_container_type_and_shape(fitted_narx):
    u, y = simulate_bilinear_system(50, seed=1)
    simulated = fitted_narx.simulate(u, y[:4])
    np.testing.assert_array_equal(simulated[:4], y[:4])
    assert fitted_narx.simulate(u[:, None], y[:4, None]).shape == (50, 1)
    table = pd.DataFrame({"u": u, "y": y}, index=range(100, 150))
    expected = pd.Series(simulated, table.index, name="y")
    pd.testing.assert_series_equal(fitted_narx.simulate(table.u, table.y.iloc[:4]), expected)
    assert fitted_narx.predict(table[["u"]], table[["y"]]).index.equals(table.index)
    assert fitted_narx.simulate(pl.Series(u), pl.Series(y[:4])).equals(pl.Series("y", simulated))
    assert [len(prediction) for prediction in fitted_narx.predict([u, u[:9]], [y, y[:9]])] == [
        50,
        9,
    ]


def test_integer_and_float32_data_give_identical_model():
    u, y = (np.round(100 * signal) for signal in simulate_bilinear_system())
    expected = get_coefficients(build_explicit_narx().fit(u, y))
    for dtype in (np.int8, np.float32):
        assert (
            get_coefficients(build_explicit_narx().fit(u.astype(dtype), y.astype(np.int16)))
            == expected
        )


def test_input_outside_training_range_warns_once(fitted_narx):
    u, y = simulate_bilinear_system(seed=1)
    with warnings.catch_warnings(action="error"):
        fitted_narx.simulate(u, y[:2])
    u[7] = 2
    with pytest.warns(UserWarning, match="'u' reaches 2, which is 1.* outside") as warning_records:
        fitted_narx.simulate([u, u], [y[:2], y[:2]])
    assert len(warning_records) == 1
    assert warning_records[0].filename == __file__


def test_time_series_simulation_requires_n_samples():
    model = build_explicit_narx(1, 0, 1).fit(None, 0.9 ** np.arange(23))
    np.testing.assert_allclose(model.simulate(None, [2.0], n_samples=4), 2 * 0.9 ** np.arange(4))
    with pytest.raises(ValueError, match="n_samples"):
        model.simulate(None, [2.0])


def test_model_without_terms_predicts_zero():
    u, y = np.random.default_rng(2).normal(size=(2, 500))
    model = build_explicit_narx().fit(u, y)
    assert model.terms_.empty
    assert not model.predict(u, y).any()
    assert not model.simulate(u).any()


def test_estimator_follows_scikit_learn_conventions(fitted_narx):
    estimator = build_explicit_narx()
    assert is_regressor(estimator)
    with pytest.raises(NotFittedError):
        estimator.simulate([1.0], [1.0])
    initial_parameters = repr(estimator.get_params())
    estimator.fit(*simulate_bilinear_system(seed=9)).fit(*simulate_bilinear_system())
    assert repr(estimator.get_params()) == initial_parameters
    assert not hasattr(estimator.search, "support_")
    for equivalent_model in (
        estimator,
        clone(estimator).fit(*simulate_bilinear_system()),
        pickle.loads(pickle.dumps(fitted_narx)),
    ):
        pd.testing.assert_frame_equal(equivalent_model.terms_, fitted_narx.terms_)
    assert estimator.set_params(basis__degree=1).fit(*simulate_bilinear_system()).basis_.degree == 1


def test_weights_are_scale_invariant_and_zero_weight_rows_provide_lags():
    u, y = simulate_bilinear_system()
    weights = np.random.default_rng(0).uniform(0.5, 2, 500)
    weights[::2] = 0
    coefficients = get_coefficients(build_explicit_narx().fit(u, y, sample_weight=weights))
    assert coefficients == pytest.approx(BILINEAR_COEFFICIENTS, abs=0.03)
    assert get_coefficients(
        build_explicit_narx().fit(u, y, sample_weight=1000 * weights)
    ) == pytest.approx(coefficients)


def test_weights_function_receives_pilot_prediction(fitted_narx):
    u, y = simulate_bilinear_system()
    weights = np.nan_to_num(np.abs(fitted_narx.predict(u, y)))
    expected = get_coefficients(build_explicit_narx().fit(u, y, sample_weight=weights))
    assert get_coefficients(build_explicit_narx(weights=np.abs).fit(u, y)) == pytest.approx(
        expected
    )
    with pytest.raises(ValueError, match="weights function gives -"):
        build_explicit_narx(weights=lambda predicted: predicted).fit(u, y)


def test_large_offset_warns_and_centering_recovers_terms():
    u, y = simulate_bilinear_system()
    with pytest.warns(UserWarning, match="center=True"):
        build_explicit_narx().fit(u, y + 1000)
    assert "u[t-1]*(y[t-1] - 1000)" in get_coefficients(
        build_explicit_narx(center=True).fit(u, y + 1000)
    )


@pytest.mark.parametrize("estimator", [build_explicit_narx(10, 10), ls.NARX()])
def test_screen_restricts_candidate_variables(estimator):
    model = estimator.set_params(screen=ls.KernelSelector()).fit(*simulate_bilinear_system())
    assert set(model.screen_.get_feature_names_out()) == {"y[t-1]", "u[t-1]", "u[t-2]"}
    assert set(get_coefficients(model)) == set(BILINEAR_COEFFICIENTS)


@pytest.mark.parametrize(
    ("estimator", "message"),
    [
        (build_explicit_narx(200, 200, 5), r"candidate terms, and the limit is"),
        (ls.NARX(200, 200, ls.Polynomial(5)), r"candidate terms, and the limit is"),
        (ls.NARX(basis="cubic"), "basis must be"),
        (ls.NARX(search=3), "search must be"),
        (ls.NARX(y_lags="many"), "y_lags must be"),
        (ls.NARX(refine="yes"), "refine must be"),
        (ls.NARX(structure="deep"), "structure must be"),
        (ls.NARX(y_lags=2, structure="wiener"), "is incompatible with"),
        (ls.NARX(weights=np.ones(500)), "sample_weight"),
        (ls.NARX(screen="kernel"), "screen must be"),
        (ls.NARX(n_jobs=0), "n_jobs"),
        (build_explicit_narx(n_jobs="all"), "n_jobs"),
    ],
)
def test_invalid_parameter_error_names_parameter(estimator, message):
    with pytest.raises(ValueError, match=message):
        estimator.fit(*simulate_bilinear_system())


@pytest.mark.parametrize("estimator", [build_explicit_narx(center=True, refine=True), ls.NARX()])
def test_zero_weight_outliers_are_treated_as_missing(estimator):
    weights = np.ones(500)
    weights[200:260] = 0
    coefficient_sets = []
    for fill_value in (-9999, np.nan):
        u, y = simulate_bilinear_system()
        u[200:230] = y[200:230] = fill_value
        coefficient_sets.append(get_coefficients(estimator.fit(u, y, sample_weight=weights)))
    assert coefficient_sets[0] == pytest.approx(coefficient_sets[1])


def test_weights_on_narrow_output_range_preserve_lagged_values():
    u, y = simulate_bilinear_system()
    model = ls.NARX(refine=False).fit(u, y, sample_weight=np.abs(y) < 0.1)
    assert model.fit_result_.record.complete_mask[: np.flatnonzero(np.abs(y) < 0.1)[-1]].all()


def test_zero_weight_experiment_does_not_affect_fit():
    u, y = simulate_bilinear_system()
    model = ls.NARX().fit([u, 3 * u + 2], [y, 1 - y], sample_weight=np.repeat([1, 0], 500))
    assert get_coefficients(model) == pytest.approx(BILINEAR_COEFFICIENTS, abs=0.02)
    assert "missing" not in model.summary()


def test_fit_handles_long_record_with_only_final_samples_observed():
    u, y = np.full((2, 27_000), np.nan)
    u[-500:], y[-500:] = simulate_bilinear_system()
    assert get_coefficients(ls.NARX().fit(u, y)) == pytest.approx(BILINEAR_COEFFICIENTS, abs=0.02)


def test_experiments_too_short_for_hidden_signals_fall_back_to_narx():
    u, y = (list(signal.reshape(-1, 5)) for signal in simulate_bilinear_system(seed=3))
    assert ls.NARX().fit(u, y).score(*simulate_bilinear_system()) > 0.9
    with pytest.raises(ValueError, match=r"in long segments.* experiments of up to 5"):
        ls.NARX(structure="wiener").fit(u, y)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda model, u, y: model.score(u, y, init=2.5), "init must be a whole number"),
        (lambda model, u, y: model.score(u, y, init=10**30), "y has 500 samples"),
        (lambda model, u, y: model.pick(3), "only an automatic fit"),
        (lambda model, u, y: model.simulate([], []), "u has no samples"),
        (lambda model, u, y: build_explicit_narx().fit(u * 1e-60, y), "'u' is within .* rescale"),
        (
            lambda model, u, y: (
                build_explicit_narx().fit(None, y).simulate(None, y, n_samples=10**13)
            ),
            "the limit",
        ),
        (lambda model, u, y: model.predict(pl.LazyFrame({"u": u}), y), "u is a lazy frame"),
        (
            lambda model, u, y: build_explicit_narx(screen=ls.KernelSelector).fit(u, y),
            "screen must be",
        ),
        (lambda model, u, y: build_explicit_narx(center=np.ones(2)).fit(u, y), "center must be"),
        (
            lambda model, u, y: build_explicit_narx(random_state=-1).fit(u, y),
            "random_state must be",
        ),
    ],
)
def test_invalid_argument_error_names_argument(fitted_narx, call, message):
    with pytest.raises(ValueError, match=message):
        call(fitted_narx, *simulate_bilinear_system())


def test_horizon_beyond_record_length_gives_nan(fitted_narx):
    assert np.isnan(fitted_narx.predict(*simulate_bilinear_system(), horizon=10**30)).all()


def test_outlier_affects_only_next_one_step_prediction(fitted_narx):
    u, y = simulate_bilinear_system()
    expected = fitted_narx.predict(u, y)
    y[50] = -9999
    predicted = fitted_narx.predict(u, y)
    assert predicted[51] == pytest.approx(-9999 * (0.5 + 0.3 * u[50]), rel=0.05)
    np.testing.assert_array_equal(np.delete(predicted, 51), np.delete(expected, 51))


@pytest.mark.filterwarnings("error")
def test_centering_skips_unused_all_nan_input():
    u, y = simulate_bilinear_system()
    model = build_explicit_narx(u_lags={"u1": 2}, center=True).fit(np.c_[u, u * np.nan], y)
    assert len(model.terms_) == 3
