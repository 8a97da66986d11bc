"""The dense network kernels against the term interpreter and against finite differences."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.signal import lfilter

import lagsieve as ls
from lagsieve.data.record import Variable
from lagsieve.data.signals import build_record
from lagsieve.identify.estimation.network.initialization import (
    build_constant_network,
    build_input_factors,
    build_modal_network,
    extend_network,
)
from lagsieve.identify.estimation.network.network import Network
from lagsieve.identify.estimation.network.training import TrainingData, WindowLoss
from lagsieve.identify.estimation.optimizer import evaluate_model, optimize_model
from lagsieve.model.segments import build_segments, find_spans


def build_random_problem(seed):
    """Return a network with random weights, its initial states, and segments with gaps."""
    rng = np.random.default_rng(seed)
    u = [rng.normal(5, 3, (n, 2)) for n in (37, 50)]
    y = [rng.normal(-20, 10, (n, 1 + seed % 3)) for n in (37, 50)]
    u[1][20, 0] = y[0][5:9, 0] = np.nan
    record = build_record(u, y)
    inputs = build_input_factors(record, {Variable(s, k) for s in record.inputs for k in (0, 2)})
    network = extend_network(build_constant_network(record, inputs), record, rng)
    network.weights[network.output_rows] += rng.normal(size=(len(record.outputs), 1))
    model = network.build_model(record)
    segments = build_segments(model, record, find_spans(model, record, model.max_lag))
    return network, rng.normal(size=(len(segments), network.state_count)), segments


def simulate_equations(network, initial_states, segments):
    model = network.build_model(segments.record)
    state = dict(zip(model.state_variables, initial_states.T, strict=True))
    fit = optimize_model(model, segments.record, initial_state=state, max_iterations=0)
    signals = fit.simulate_signals()
    return np.array([signals[y] for y in model.outputs])[:, segments.steps_until_start == 0]


@pytest.mark.parametrize("seed", range(3))
def test_forward_pass_matches_equations(seed):
    network, initial_states, segments = build_random_problem(seed)
    data = TrainingData.from_segments(network, segments)
    loss = WindowLoss(network, initial_states, data, len(data.inputs))
    loss.simulate_next_window()
    errors = loss.simulate_next_window()
    expected = simulate_equations(network, initial_states, segments)
    expected = (expected - data.output_means[:, None]) / data.output_stds[:, None] - data.outputs
    assert len(segments) == 3
    np.testing.assert_allclose(errors, expected[:, loss.window.rows], atol=1e-4)


@pytest.mark.parametrize("seed", range(3))
def test_gradient_matches_finite_differences(seed):
    network, initial_states, segments = build_random_problem(seed)
    data, rng = TrainingData.from_segments(network, segments), np.random.default_rng(seed)

    def compute_loss(step):
        loss = WindowLoss(network, initial_states, data, 16, np.float64)
        loss.parameters += step
        errors = loss.simulate_next_window()
        adjoints = errors * data.weights[:, loss.window.rows]
        return np.sum(adjoints * errors) / 2, loss.compute_gradient(adjoints)

    gradient = compute_loss(0.0)[1]
    is_used = np.append(network.weights != 0, np.ones(initial_states.size, bool))
    state_indices = range(network.weights.size, len(gradient), 3)
    for index in [*rng.choice(np.flatnonzero(is_used), 80), *state_indices]:
        step = 1e-6 * (np.arange(len(gradient)) == index)
        expected = (compute_loss(step)[0] - compute_loss(-step)[0]) / 2e-6
        assert gradient[index] == pytest.approx(expected, rel=1e-3, abs=1e-4)
    assert np.abs(gradient[state_indices]).max() > 0.01


def test_network_is_recovered_from_its_equations():
    network, _, segments = build_random_problem(1)
    model = network.build_model(segments.record)
    recovered_network = Network.from_model(model)
    assert recovered_network.inputs == network.inputs
    np.testing.assert_array_equal(recovered_network.weights, network.weights)
    with pytest.raises(ValueError, match="were edited"):
        Network.from_model(replace(model, equations=model.equations[:-1]))


def test_initial_network_simulates_like_linear_model():
    rng = np.random.default_rng(0)
    u = rng.normal(3, 1, 400)
    y = 50 + lfilter([0, 1, 0.5], np.poly([0.9 + 0.3j, 0.9 - 0.3j, 0.6]).real, u - 3)
    record = build_record(u, y + rng.normal(0, 0.01, 400))
    linear_model = ls.NARX(structure="state-space").fit(u, record["y"]).linear_.model_
    fit = evaluate_model(linear_model, record)
    variables = {variable for variable in linear_model.variables if variable.signal == "u"}
    modal_network, trajectory = build_modal_network(fit, build_input_factors(record, variables))
    network = extend_network(modal_network, record, rng)
    segments = build_segments(network.build_model(record), record, np.array([[0, 50, 400]]))
    values = np.zeros((1, network.state_count))
    values[0, : len(trajectory)] = trajectory[:, 50]
    data = TrainingData.from_segments(network, segments)
    errors = WindowLoss(network, values, data, 350).simulate_next_window()[0, :, 0]
    assert errors.std() * data.output_stds[0] == pytest.approx(0.01, rel=0.1)
