import pickle
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.signal import lfilter

from lagsieve import DivergenceError
from lagsieve.data.record import Record, Variable
from lagsieve.data.signals import build_record
from lagsieve.model.equations import Equation, Model
from lagsieve.model.noise import NoiseModel
from lagsieve.model.prediction import predict
from lagsieve.model.simulation import simulate, simulate_record
from lagsieve.model.term import Factor, Shape, Term
from tests.model.reference import (
    generate_random_model,
    generate_random_record,
    step_reference_model,
    to_signal_lists,
)

SEEDS = st.integers(0, 10_000)


def build_term(signal, lag, power=1):
    return Term.from_factors(Factor(Variable(signal, lag), power=power))


def build_single_equation_model(coefficients, inputs=(), **options):
    equation = Equation("y", tuple(coefficients), tuple(coefficients.values()), **options)
    return Model(inputs, ("y",), (equation,), {"y": (0.0, 1.0)})


@given(SEEDS)
def test_simulation_matches_reference(seed):
    model, record = generate_random_model(seed), generate_random_record(seed)
    signals = to_signal_lists(record)
    for t in range(5, len(record)):
        step_reference_model(model, signals, t)
    np.testing.assert_allclose(
        simulate(model, record, 5), [signals["y1"], signals["y2"]], atol=1e-13
    )


@given(SEEDS, st.integers(1, 6))
def test_prediction_with_noise_model_matches_reference(seed, horizon):
    """After the initial transient, the estimator equals the standard innovations recursion."""
    model = generate_random_model(seed)
    record = generate_random_record(seed)
    ma_coefficients = (0.5, 0.06)
    model = replace(
        model,
        equations=tuple(
            replace(e, noise=NoiseModel(ma_coefficients, 0.1)) for e in model.equations
        ),
    )
    innovations = {name: np.zeros(len(record)) for name in model.outputs}

    def predict_reference(equations, origin, t):
        signals = to_signal_lists(record)
        for s in range(origin + 1, t + 1):

            def forecast_noise(equation, s=s):
                past_innovations = innovations[equation.signal]
                return sum(
                    c * past_innovations[s - i]
                    for i, c in enumerate(ma_coefficients, 1)
                    if s - i <= origin
                )

            step_reference_model(replace(model, equations=equations), signals, s, forecast_noise)
        return [signals[equation.signal][t] for equation in equations]

    for t in range(3, len(record)):
        for equation in model.equations:
            name = equation.signal
            innovations[name][t] = record[name][t] - predict_reference((equation,), t - 1, t)[0]
    expected = [predict_reference(model.equations, t - horizon, t) for t in range(80, 90)]
    np.testing.assert_allclose(predict(model, record, horizon)[:, 80:].T, expected, atol=1e-7)


def test_linear_model_matches_scipy():
    u = np.random.default_rng(0).normal(size=300)
    y = lfilter([0, 0.5, 0.2], [1, -1.2, 0.5], u)
    terms = {
        build_term("y", 1): 1.2,
        build_term("y", 2): -0.5,
        build_term("u", 1): 0.5,
        build_term("u", 2): 0.2,
    }
    np.testing.assert_allclose(
        simulate(build_single_equation_model(terms, ("u",)), build_record(u, y), 2)[0], y
    )


@pytest.mark.parametrize("horizon", [1, 2, 5, 50])
def test_prediction_is_nan_before_horizon(horizon):
    y = np.random.default_rng(0).random(23)
    expected = np.full(23, np.nan)
    expected[horizon:] = 0.9**horizon * y[:-horizon]
    predictions = predict(
        build_single_equation_model({build_term("y", 1): 0.9}), build_record(None, y), horizon
    )
    np.testing.assert_allclose(predictions[0], expected)


def test_prediction_continues_across_missing_output():
    y = np.ones(12)
    y[5] = np.nan
    predictions = predict(
        build_single_equation_model({build_term("y", 1): 0.9}), build_record(None, [y, y[:4]]), 2
    )[0]
    assert np.flatnonzero(np.isnan(predictions)).tolist() == [0, 1, 12, 13]
    np.testing.assert_allclose(predictions[6:9], [0.9**2, 0.9**3, 0.9**2])


def test_divergence_error_reports_sample_index():
    quadratic_model = build_single_equation_model({build_term("y", 1, power=2): 1.0})
    with pytest.raises(DivergenceError, match="sample 4") as exception_info:  # 2, 4, 16, 256, 65536
        simulate(quadratic_model, build_record(None, np.full(30, 2.0)), 1)
    assert pickle.loads(pickle.dumps(exception_info.value)).sample == 4


def test_simulation_restarts_after_missing_input():
    u, y = np.zeros(12), np.arange(12.0) / 12
    u[5] = np.nan
    model = build_single_equation_model({build_term("y", 1): 0.5, build_term("u", 1): 1.0}, ("u",))
    simulation = simulate_record(model, build_record(u, y), 2)[0]
    assert np.flatnonzero(np.isnan(simulation)).tolist() == [0, 1, 5, 6, 7]
    assert simulation[8] == 0.5 * y[7]
    with pytest.raises(ValueError, match="'u' is missing at row 5"):
        simulate(model, build_record(u, y), 2)


def test_hidden_state_is_estimated_from_initial_outputs():
    u = np.random.default_rng(1).normal(size=400)
    x = lfilter([0, 0.3], [1, -0.95], u)
    abs_term = Term.from_factors(Factor(Variable("x", 0), Shape.ABS))
    equations = (
        Equation("x", (build_term("x", 1), build_term("u", 1)), (0.95, 0.3)),
        Equation("y", (abs_term,), (1.0,), noise=NoiseModel(simulation_variance=1e-12)),
    )
    model = Model(("u",), ("y",), equations, {"x": (-3.0, 3.0), "y": (0.0, 3.0)})
    for start in (50, 120, 250):
        simulation = simulate(model, build_record(u[start:], np.abs(x[start:])), 10)[0]
        np.testing.assert_allclose(simulation, np.abs(x[start:]), atol=1e-5)


@pytest.mark.parametrize("lag", [2, 3, 10, 127, 128, 300])
def test_tiled_linear_simulation_matches_reference(lag):
    u = np.random.default_rng(lag).normal(size=1000)
    difference_term = Term.from_factors(Factor.from_first_difference(Variable("y", 1)))
    terms = {
        build_term("y", 1): 0.6,
        difference_term: 0.2,
        build_term("y", lag): 0.3,
        build_term("u", 1, power=2): 0.1,
    }
    model = build_single_equation_model(terms, ("u",))
    record = build_record(u, np.sin(np.arange(1000)))
    signals = to_signal_lists(record)
    for t in range(lag, len(record)):
        step_reference_model(model, signals, t)
    np.testing.assert_allclose(simulate(model, record, lag)[0], signals["y"], atol=1e-13)


def test_divergence_reports_earliest_sample_across_equations():
    slow_equation, fast_equation = (
        Equation.from_terms(y, {build_term(y, 1): pole}) for y, pole in (("a", 1.1), ("b", 2.0))
    )
    model = Model((), ("a", "b"), (slow_equation, fast_equation), dict.fromkeys("ab", (0.0, 1.0)))
    record = Record((), ("a", "b"), np.ones((2, 120)), np.array([0, 120]))
    with pytest.raises(DivergenceError, match=r"at sample 10$"):
        simulate(model, record, 1)
