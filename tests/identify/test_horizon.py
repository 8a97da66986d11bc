import numpy as np
import pytest
from scipy.signal import lfilter

import lagsieve as ls
from lagsieve.data.record import Variable
from lagsieve.data.signals import build_record
from lagsieve.identify.estimation.optimizer import evaluate_model
from lagsieve.identify.families.base import Candidate
from lagsieve.identify.families.process import ProcessFamily
from lagsieve.identify.preprocessing.properties import analyze_record
from lagsieve.identify.selection.bic_comparison import BicComparison
from lagsieve.model.equations import Equation, Model
from lagsieve.model.term import Factor, Term

ROW_COUNT, TRAINING_ROWS = 1600, slice(800)


def simulate_seasonal_plant(period=17):
    """Return (u, y, disturbance), with a seasonal AR disturbance of lag `period`."""
    rng = np.random.default_rng(0)
    u, white_noise = rng.uniform(-1, 1, ROW_COUNT // 4).repeat(4), 0.1 * rng.normal(size=ROW_COUNT)
    disturbance = lfilter([1], [1, *[0] * (period - 1), -0.9], white_noise)
    return u, lfilter([0, 0.4], [1, -0.6], u) + disturbance, disturbance


def compute_test_rmse(model, u, y, horizon):
    return ls.rmse(y[TRAINING_ROWS.stop :], model.predict(u, y, horizon)[TRAINING_ROWS.stop :])


def test_noise_model_of_simulation_fit_captures_seasonality():
    u, y, _ = simulate_seasonal_plant()
    model = ls.NARX(structure="process", n_jobs=1).fit(u[TRAINING_ROWS], y[TRAINING_ROWS])
    assert compute_test_rmse(model, u, y, 1) < 0.11  # the std of the disturbance is 0.23


def test_white_errors_get_no_high_order_noise_model():
    u, y, disturbance = simulate_seasonal_plant()
    y += 0.1 * np.random.default_rng(1).normal(size=ROW_COUNT) - disturbance
    model = ls.NARX(structure="process", n_jobs=1).fit(u, y).model_
    assert len(model.get_equation("y").noise.ar_coefficients) <= 2


def test_horizon_fit_captures_seasonal_disturbance():
    u, y, _ = simulate_seasonal_plant()
    model = ls.NARX(horizon=6, n_jobs=1).fit(u[TRAINING_ROWS], y[TRAINING_ROWS])
    assert compute_test_rmse(model, u, y, 6) < 0.115
    assert "y[t]" in model.summary()


def test_horizon_fit_captures_smooth_seasonality_in_time_series():
    rng = np.random.default_rng(0)
    phases = 2 * np.pi * np.arange(ROW_COUNT) / 30
    y = np.sin(phases) + 0.6 * np.sin(2 * phases) + 0.3 * rng.normal(size=ROW_COUNT)
    model = ls.NARX(horizon=10, n_jobs=1).fit(None, y[TRAINING_ROWS])
    assert compute_test_rmse(model, None, y, 10) < 0.34
    assert "10 samples ahead" in model.summary()


def test_explicit_fit_and_refit_minimize_multistep_error(tmp_path):
    """Output noise biases least squares, which increases the multistep prediction error."""
    rng = np.random.default_rng(0)
    u = rng.uniform(-1, 1, ROW_COUNT // 4).repeat(4)
    y = lfilter([0, 0.2], [1, -0.9], u) + 0.2 * rng.normal(size=ROW_COUNT)
    arguments = 1, 1, ls.Polynomial(1), ls.Forward()
    one_step_model, multistep_model = (
        ls.NARX(*arguments, horizon=h).fit(u[TRAINING_ROWS], y[TRAINING_ROWS]) for h in (None, 10)
    )
    multistep_model.save(tmp_path / "model.json")
    refitted_model = ls.load(tmp_path / "model.json").refit(u[200:800], y[200:800])
    assert max(
        compute_test_rmse(m, u, y, 10) for m in (multistep_model, refitted_model)
    ) < 0.8 * compute_test_rmse(one_step_model, u, y, 10)
    with pytest.raises(ValueError, match="would not keep this model's horizon"):
        refitted_model.partial_fit(u, y)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"horizon": 0}, "horizon must be a whole number"),
        ({"horizon": 2.5}, "horizon must be a whole number"),
        ({"horizon": 3, "average": True}, "horizon is incompatible with average=True"),
        ({"horizon": 3, "refine": True}, "horizon is incompatible with refine=True"),
        ({"horizon": 800}, "horizon is 800, but the longest experiment has 800 samples"),
    ],
)
def test_invalid_horizon_error_names_parameter(options, message):
    u, y, _ = simulate_seasonal_plant()
    with pytest.raises(ValueError, match=message):
        ls.NARX(**options).fit(u[TRAINING_ROWS], y[TRAINING_ROWS])


@pytest.mark.parametrize(("input_noise_std", "expected"), [(1.0, True), (0.0, False)])
def test_spurious_regression_fails_autoregression_check(input_noise_std, expected):
    rng = np.random.default_rng(0)
    y = np.cumsum(0.2 * rng.normal(size=600))
    record = build_record(y + (input_noise_std + 0.01) * rng.normal(size=600), y)
    equation = Equation.from_terms(
        "y", {Term(): 0.0, Term.from_factors(Factor(Variable("u", 0))): 1.0}
    )
    fit = evaluate_model(Model(("u",), ("y",), (equation,), record.ranges), record)
    candidate = Candidate(ProcessFamily(), None, fit, "process")
    comparison = BicComparison(analyze_record(record)).replace_candidates([candidate])
    assert comparison.is_worse_than_autoregression(candidate, "y") is expected
