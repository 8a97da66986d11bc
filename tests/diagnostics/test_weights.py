import numpy as np
import pytest
from scipy.signal import lfilter

import lagsieve as ls


def simulate_arx_system(seed, noise_std=0.3):
    u, e = np.random.default_rng(seed).standard_normal((2, 1000))
    return u, lfilter([1], [1, 0.2, -0.75], lfilter([0, 0.25, 0.3], [1], u) + noise_std * e)


def build_narx(**options):
    return ls.NARX(2, 2, ls.Polynomial(1), ls.Forward(n_terms=4), **options)


@pytest.mark.parametrize("weight_function", [np.abs, np.square, lambda y: 1 / (1 + y**2)])
def test_output_dependent_weights_warn_and_remove_std_errors(weight_function):
    u, y = simulate_arx_system(0)
    with pytest.warns(UserWarning, match="function of the measured y"):
        model = build_narx().fit(u, y, sample_weight=weight_function(y))
    assert model.terms_.std_error.isna().all()
    assert "no standard errors" in model.summary()
    assert np.isfinite(np.array(model.predict_band(u, y))[:, 2:]).all()


@pytest.mark.filterwarnings("error")
def test_prediction_weights_give_nominal_interval_coverage():
    true_coefficients = {"y[t-1]": -0.2, "y[t-2]": 0.75, "u[t-1]": 0.25, "u[t-2]": 0.3}
    term_tables = [
        build_narx(weights=np.abs).fit(*simulate_arx_system(seed)).terms_ for seed in range(50)
    ]
    z_scores = [
        abs(terms.coefficient - terms.term.map(true_coefficients)) / terms.std_error
        for terms in term_tables
    ]
    assert 0.9 <= np.mean(np.array(z_scores) < 1.96) < 0.99


@pytest.mark.filterwarnings("error")
def test_output_independent_weights_retain_std_errors():
    u, y = simulate_arx_system(0)
    forgetting_weights, ramp = 0.999 ** np.arange(1000)[::-1], y / 100 + np.arange(1000)
    for output, weights in (y, np.abs(u)), (y, np.abs(np.roll(y, 1))), (ramp, forgetting_weights):
        model = build_narx(center=True).fit(u, output, sample_weight=weights)
        assert model.terms_.std_error.notna().all()
