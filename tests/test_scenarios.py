"""The ground truth of the benchmark's scenario generator."""

import numpy as np
import pytest

from benchmarks.scenarios import CHANNEL_PROBABILITIES, MAX_ROW_COUNT, generate_scenario
from lagsieve.model.responses import _fit_first_order

SETTLING_ROW_COUNT = 3000


def simulate_small_step(scenario, input_index):
    """Return the noise-free step responses at the operating point, per unit of the input."""
    constant_u = np.tile(scenario.operating_point, (2 * SETTLING_ROW_COUNT, 1))
    step = np.zeros_like(constant_u)
    step[SETTLING_ROW_COUNT:, input_index] = step_size = 1e-4 * scenario.input_scales[input_index]
    upper, lower = (scenario.simulate_outputs(constant_u + sign * step) for sign in (1, -1))
    return (upper - lower)[SETTLING_ROW_COUNT:] / (2 * step_size)


def test_truth_matches_noise_free_step_response():
    channel_kinds, nonlinearities = set(), set()
    for scenario in map(generate_scenario, range(60)):
        assert len(scenario.u) == len(scenario.y) <= MAX_ROW_COUNT
        for truth in scenario.truths:
            channel_kinds.add(truth["channel"])
            nonlinearities.add(truth["nonlinearity"])
            response = simulate_small_step(scenario, truth["input_index"])[:, truth["output_index"]]
            if truth["gain_type"] == "zero":
                assert not response.any()
                continue
            if truth["gain_type"] == "infinite":
                assert response[-1] - response[-2] == pytest.approx(truth["true_slope"], rel=1e-4)
            else:
                assert response[-1] == pytest.approx(truth["true_gain"], rel=1e-4)
            expected_times = truth["true_time_constant"], truth["true_dead_time"]
            times = _fit_first_order(response, truth["true_gain"])
            assert times == pytest.approx(expected_times, abs=0.01)
    assert channel_kinds == {*CHANNEL_PROBABILITIES, "zero"}
    assert len(nonlinearities) == 5
