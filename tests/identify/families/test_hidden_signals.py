"""The search for hidden signals, without the NARX families and without cross-validation."""

import numpy as np
import pytest
from scipy.signal import butter, lfilter

from lagsieve.data.signals import build_record
from lagsieve.identify.postprocessing.final_fit import merge_output_models
from lagsieve.identify.selection.pareto import select_output_cover
from lagsieve.model.simulation import simulate_record
from tests.identify.families import plants
from tests.identify.families.plants import (
    add_noise,
    apply_dead_zone,
    apply_saturation,
    simulate_blocks,
)
from tests.identify.searches import run_search

BLOCK_STRUCTURES = ("hammerstein", "wiener", "wiener-hammerstein")
WIENER_HAMMERSTEIN_ONLY = ["wiener-hammerstein"]


class SearchResult:
    """The structure, model and first note of the search's best candidate."""

    def __init__(self, u, y, structures, weights=None):
        record = build_record(u, y, weights)
        candidates = run_search(record, structure=list(structures))
        assert {candidate.structure for candidate in candidates} <= set(structures)
        selected_candidates = select_output_cover(
            candidates, lambda c: np.log(c.fit.mse) + 0.02 * c.fit.model.n_terms, record.outputs
        )
        self.structure, self.model = (
            selected_candidates[0].structure,
            merge_output_models([p.fit.model for p in selected_candidates], record),
        )
        self.note = next(
            iter(
                selected_candidates[0].family.describe_model(
                    selected_candidates[0].fit.model, selected_candidates[0]
                )
            )
        ).sentence


def compute_relative_rmse(model, u, y, warmup_sample_count=50):
    """Return the largest free-run RMSE relative to the noise-free output's standard deviation."""
    simulation = simulate_record(
        model, build_record(u, add_noise(y, seed=9)), warmup_sample_count
    ).T.reshape(y.shape)
    return np.max(np.sqrt(np.nanmean((simulation - y) ** 2, axis=0)) / y.std(axis=0))


@pytest.mark.parametrize(
    ("nonlinearity", "filters", "structure", "n_terms", "expected_text"),
    [
        (apply_dead_zone, {"input_filter": None}, "hammerstein", 5, "w is a dead zone of u"),
        (np.abs, {"output_filter": None}, "wiener", 5, "y is the absolute value of x"),
        (lambda x: x + 0.3 * x**3, {}, "wiener-hammerstein", 9, "polynomial (degree 3)"),
        (np.abs, {}, "wiener-hammerstein", 9, "w is the absolute value of x"),
        (lambda x: np.tanh(x - 0.3), {}, "wiener-hammerstein", 9, "soft saturation"),
    ],
)
def test_search_recovers_structure_order_and_nonlinearity(
    nonlinearity, filters, structure, n_terms, expected_text
):
    u, y = simulate_blocks(nonlinearity, **filters)
    result = SearchResult(u, add_noise(y), BLOCK_STRUCTURES)
    assert (result.structure, result.model.n_terms) == (structure, n_terms)
    assert expected_text in result.note
    assert (
        compute_relative_rmse(result.model, *simulate_blocks(nonlinearity, seed=1, **filters))
        < 0.005
    )


def test_noise_free_system_is_recovered_exactly():
    model = SearchResult(*simulate_blocks(apply_saturation), WIENER_HAMMERSTEIN_ONLY).model
    coefficients = {str(term): c for eq in model.equations for term, c in eq.to_dict().items()}
    input_filter_terms = {"x[t-1]": 0.9, "x[t-2]": -0.4, "u[t-1]": 0.5, "u[t-2]": 0.3}
    nonlinearity_terms = {"x[t]": 1, "max(0, x[t] - 0.8)": -1, "max(0, -x[t] - 0.8)": 1}
    assert coefficients == pytest.approx(
        input_filter_terms | nonlinearity_terms | {"y[t-1]": 0.6, "w[t]": 0.4, "w[t-1]": 0.2}
    )


def test_slow_filters_are_not_mistaken_for_dead_time():
    system = {
        "nonlinearity": apply_saturation,
        "input_filter": butter(3, 0.4),
        "output_filter": butter(3, 0.15),
        "row_count": 2000,
    }
    u, y = simulate_blocks(**system)
    model = SearchResult(u, add_noise(y), WIENER_HAMMERSTEIN_ONLY).model
    assert compute_relative_rmse(model, *simulate_blocks(seed=1, **system)) < 0.005
    assert max(model.warmup, model.max_lag) <= 10


def test_search_handles_scaling_offsets_and_dead_time():
    def simulate_plant(seed):
        u, y = simulate_blocks(apply_saturation, seed=seed)
        return 1e5 + 300 * u[30:], 1e-3 + 1e-6 * y[:-30]

    u, y = simulate_plant(0)
    model = SearchResult(u, add_noise(y), WIENER_HAMMERSTEIN_ONLY).model
    assert min(lag for signal, lag in model.variables if signal == "u") == 31
    assert compute_relative_rmse(model, *simulate_plant(1)) < 0.005


def test_search_handles_experiments_gaps_and_weights():
    experiments = [simulate_blocks(apply_dead_zone, row_count=200, seed=seed) for seed in range(4)]
    inputs, outputs = [u for u, _ in experiments], [add_noise(y) for _, y in experiments]
    weights = [np.ones(200) for _ in experiments]
    inputs[0][100], outputs[1][::9] = np.nan, np.nan
    outputs[2][60:90], weights[2][60:90] = 3.0, 0.0
    assert (
        compute_relative_rmse(
            SearchResult(inputs, outputs, WIENER_HAMMERSTEIN_ONLY, weights).model,
            *simulate_blocks(apply_dead_zone, seed=7),
        )
        < 0.005
    )


def test_hammerstein_with_several_inputs():
    def simulate_plant(seed):
        u = np.random.default_rng(seed).standard_normal((800, 4))
        filter_input = apply_saturation(u[:, 0]) + 0.5 * np.abs(u[:, 1]) + 0.4 * u[:, 2]
        return u, lfilter([0, 1], [1, -0.7], filter_input)

    u, y = simulate_plant(0)
    model = SearchResult(u, add_noise(y), ["hammerstein"]).model
    assert (model.hidden, model.used_inputs) == (("w1", "w2"), ["u1", "u2", "u3"])
    assert compute_relative_rmse(model, *simulate_plant(1)) < 0.005


def test_wiener_with_two_inputs_and_two_outputs():
    def simulate_plant(seed):
        u = np.random.default_rng(seed).standard_normal((600, 2))
        x = lfilter([0, 1], [1, -0.6], u @ [[1.0, 0.3], [-0.5, 0.7]], axis=0)
        return u, np.column_stack([apply_dead_zone(x[:, 0]), np.abs(x[:, 1])])

    u, y = simulate_plant(0)
    model = SearchResult(u, add_noise(y), ["wiener"]).model
    assert model.hidden == ("x_1", "x_2")
    assert compute_relative_rmse(model, *simulate_plant(1)) < 0.005


def test_search_identifies_rectified_speed_measurement():
    u, y = plants.simulate_rectified_drive()
    assert (
        compute_relative_rmse(
            SearchResult(u, add_noise(y), WIENER_HAMMERSTEIN_ONLY).model,
            *plants.simulate_rectified_drive(seed=1),
            warmup_sample_count=20,
        )
        < 0.01
    )


@pytest.mark.parametrize(
    ("simulate_plant", "expected_text", "max_error"),
    [
        (plants.simulate_bouc_wen_spring, "integrates the increments of y", 0.015),
        (plants.simulate_hysteretic_actuator, "integrates the increments of u", 0.01),
        (plants.simulate_tanks, "overflows", 0.05),
    ],
)
def test_search_identifies_hysteresis_and_storage_states(simulate_plant, expected_text, max_error):
    u, y = simulate_plant(seed=1)
    result = SearchResult(u, add_noise(y), ["hidden-state"])
    assert expected_text in result.note
    assert compute_relative_rmse(result.model, *simulate_plant(seed=101)) < max_error
