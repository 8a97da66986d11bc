"""Alignment of time-indexed arguments in a model's methods."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.signal import lfilter

import lagsieve as ls
from lagsieve.data.signals import build_record

TIMES = pd.date_range("2024-03-15", periods=400, freq="s", name="time")
INPUT_VALUES = np.random.default_rng(0).uniform(-1, 1, 400)


def simulate_plant(u=INPUT_VALUES, index=TIMES):
    return pd.DataFrame({"u": u, "y": lfilter([0, 0, 0, 0.8], [1, -0.5], u)}, index)


def fit_model(u, y, **options):
    return ls.NARX(2, 12, ls.Polynomial(1), ls.Forward()).fit(u, y, **options)


def assert_exact_coefficients(model):
    coefficients = model.terms_.set_index("term").coefficient
    assert coefficients[coefficients.abs() > 1e-9].to_dict() == pytest.approx(
        {"y[t-1]": 0.5, "u[t-3]": 0.8}
    )


@pytest.fixture(scope="module")
def model():
    return fit_model(simulate_plant().u, simulate_plant().y)


def test_signals_with_different_starts_are_aligned_by_time(model):
    log = simulate_plant()
    with pytest.warns(UserWarning, match="paired by time"):
        assert_exact_coefficients(fit_model(log.u[7:], log.y[:-7]))
    with pytest.warns(UserWarning, match="paired by time"):
        prediction = model.predict(log.u[:-7], log.y[7:])
    assert prediction.index.equals(TIMES[7:])
    assert_allclose(prediction[5:-5], log.y[12:-5])


def test_zero_order_hold_applies_to_inputs_only():
    log = simulate_plant(INPUT_VALUES[:200].repeat(2))
    with pytest.warns(UserWarning, match="held 'u' over 200"):
        assert_array_equal(build_record(log.u[::2], log.y)["u"], log.u)
    with pytest.warns(UserWarning, match="y: left 199"):
        assert np.isnan(build_record(log.u, log.y[::2])["y"][1::2]).all()


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("index", [TIMES, np.arange(400), np.arange(400) / 10, TIMES.to_period()])
def test_index_gaps_become_missing_samples(index):
    log = simulate_plant(index=index)[np.random.default_rng(1).random(400) > 0.08]
    assert_exact_coefficients(model := fit_model(log.u, log.y, sample_weight=np.ones(len(log))))
    prediction = model.predict(log.u.to_numpy(), log.y)
    assert prediction.index.equals(log.index)
    assert ls.rmse(log.y, prediction) < 1e-9


def test_integer_indexes_with_gaps_are_aligned_by_row_number():
    log = simulate_plant(index=range(400))
    assert_exact_coefficients(fit_model(log.u.drop([50, 90]), log.y.drop([120, 300])))
    assert_exact_coefficients(fit_model(log.u, log.y.drop([120, 300])))


@pytest.mark.parametrize(
    "index", [np.arange(400) + 7, np.arange(400) % 50, INPUT_VALUES, INPUT_VALUES.astype(str)]
)
def test_label_indexes_are_aligned_by_position(index):
    assert_exact_coefficients(
        model := fit_model(simulate_plant(index=range(400)).u, simulate_plant(index=index).y)
    )
    assert model.model_.sample_time is None


def test_data_is_resampled_to_model_sample_time(model):
    log = simulate_plant(INPUT_VALUES[:80].repeat(5))
    with pytest.warns(UserWarning, match="sample time is 1 s.* nominal step of 5 s"):
        simulation = model.simulate(log.u[::5], log.y[::5][:2])
    assert simulation.index.equals(TIMES[:396])
    assert_allclose(simulation[50:], log.y[50:396], atol=1e-9)
    upsampled_log = log.resample("250ms").ffill()
    with pytest.warns(UserWarning, match="averaged"):
        assert model.predict(upsampled_log.u, upsampled_log.y).index.equals(TIMES)


def test_declared_sample_time_acts_as_time_index(model):
    log = simulate_plant(index=range(400))
    log.attrs["sample_time"] = 1.0
    with pytest.warns(UserWarning, match="nominal step of 2"):
        assert len(model.simulate(log.u.iloc[::2], log.y.iloc[::2].iloc[:3])) == 399


def test_experiments_with_different_sample_times_raise():
    log = simulate_plant()
    with pytest.raises(ls.InputError, match="different sample times, 1 s and 2 s"):
        fit_model([log.u, log.u[::2]], [log.y, log.y[::2]])


@pytest.mark.parametrize(
    ("u", "y_init", "message"),
    [
        (slice(100, None), slice(95, 100), r"forecast\(u, y\)"),
        (slice(None), slice(50, 55), "must begin together"),
        (slice(None), slice(None), "nothing is left to simulate"),
        (slice(10), slice(20), "after u ends"),
    ],
)
def test_misaligned_y_init_raises(model, u, y_init, message):
    with pytest.raises(ls.InputError, match=message):
        model.simulate(simulate_plant().u[u], simulate_plant().y[y_init])


@pytest.mark.filterwarnings("error")
def test_results_preserve_datetime_index(model):
    log = simulate_plant()
    assert model.simulate(log.u.to_numpy(), log.y[:3]).index.equals(TIMES)
    assert model.band(log.u, log.y.to_numpy()[:3])[0].index.equals(TIMES)
    with pytest.warns(UserWarning, match="newest row"):
        assert_allclose(model.predict(log.u[::-1], log.y[::-1])[:-3], log.y[::-1][:-3])
    monthly_output = pd.Series(0.9 ** np.arange(30), pd.date_range("2020", periods=30, freq="MS"))
    time_series_model = ls.NARX(1, 0, ls.Polynomial(1), ls.Forward()).fit(None, monthly_output)
    assert time_series_model.simulate(None, monthly_output[:3], n_samples=30).index.equals(
        monthly_output.index
    )


def test_business_days_give_same_model_from_frame_and_file(tmp_path):
    log = simulate_plant(index=pd.bdate_range("2020", periods=400, name="date"))
    log.to_csv(tmp_path / "log.csv")
    for data in log, ls.read(tmp_path / "log.csv"):
        assert_exact_coefficients(model := fit_model(data.u, data.y))
        assert "sample time 1 day" in model.summary()
