"""Neural state-space models through the public interface."""

import numpy as np
import pytest
from scipy.signal import lfilter

import lagsieve as ls

pytestmark = pytest.mark.filterwarnings("ignore:.*extrapolating")
shorten_training = pytest.mark.usefixtures("_shorten_network_training")
NOISE_STD = 0.03


def simulate_heater(seed, row_count=900, gain=0.3):
    """Return (u, y) of a plant with a saturating gain, and a time constant set by an input."""
    rng = np.random.default_rng(seed)
    u, y = np.repeat(rng.uniform(0, 1, (row_count // 10, 2)), 10, axis=0), np.ones(row_count)
    for t, (power, flow) in enumerate(u[:-1], 1):
        y[t] = y[t - 1] + gain * np.tanh(3 * power) - (0.05 + 0.3 * flow**2) * y[t - 1]
    return u, y + NOISE_STD * rng.standard_normal(row_count)


def fit_network(u, y, sample_weight=None, **settings):
    return ls.NARX(**{"structure": "neural-state-space"} | settings).fit(u, y, sample_weight)


def compute_rmse(model, u, y):
    return ls.rmse(y[20:], model.simulate(u, y[:20])[20:])


@pytest.fixture(scope="module")
def network():
    return fit_network(*simulate_heater(0))


def test_network_simulates_and_predicts_new_record(network):
    u, y = simulate_heater(1)
    assert compute_rmse(network, u, y) < 0.4 * compute_rmse(network.linear_, u, y)
    assert ls.rmse(y[20:300], network.predict(u[:300], y[:300])[20:]) < 2 * NOISE_STD
    lower, upper = network.band(u, y[:20])
    assert np.mean((lower <= y) & (y <= upper)) > 0.8
    assert np.isfinite(network.simulate(1e2 * u, y[:20])).all()


def test_linearization_matches_plant(network):
    decay = 0.05 + 0.3 * 0.5**2
    level = 0.3 * np.tanh(1.5) / decay
    linearization = network.linearize([0.5, 0.5])
    assert linearization.stable
    assert linearization.point["y"] == pytest.approx(level, rel=0.05)
    assert linearization.static_gain.u2.item() == pytest.approx(-0.3 * level / decay, rel=0.25)


@shorten_training
def test_saved_network_refits_to_changed_plant(network, tmp_path):
    network.save(tmp_path / "model.json")
    loaded_model, (u, y) = ls.load(tmp_path / "model.json"), simulate_heater(3, gain=0.45)
    np.testing.assert_array_equal(loaded_model.simulate(u, y[:20]), network.simulate(u, y[:20]))
    refitted_model = loaded_model.refit(*simulate_heater(2, gain=0.45))
    assert compute_rmse(refitted_model, u, y) < 0.2 * compute_rmse(network, u, y)
    assert refitted_model.terms_.term.equals(network.terms_.term)
    assert "4 neural state-space networks" in refitted_model.summary()
    with pytest.raises(ValueError, match="use refit"):
        loaded_model.partial_fit(u, y)


def test_summary_and_html_describe_network_without_terms(network):
    assert len(network.terms_) > 1000
    for text in (network.summary(), network._repr_html_()):
        assert "4 neural state-space networks" in " ".join(text.split())
        assert len(text) < 4000


@shorten_training
def test_linear_start_keeps_resonance():
    rng = np.random.default_rng(0)
    u = rng.normal(size=(2, 1000))
    y = lfilter([0, 0.1], [1, -1.98 * np.cos(0.7), 0.99**2], u) + 0.01 * rng.normal(size=u.shape)
    model = fit_network(u[0], y[0])
    assert "initialized from the linear" in model.model_.notes[0]
    assert compute_rmse(model, u[1], y[1]) < 0.02


@shorten_training
def test_result_depends_only_on_seed():
    u, y = simulate_heater(0, 3500)
    settings = {"n_jobs": 1}, {"n_jobs": 2, "structure": "network"}, {"random_state": 1}
    first, second, third = (fit_network(u, y, **s).model_.coefficients for s in settings)
    np.testing.assert_array_equal(first, second)
    assert not np.array_equal(first, third)


@shorten_training
def test_fit_with_several_outputs_experiments_gaps_and_units():
    def build_experiment(seed):
        u, y = simulate_heater(seed, 300)
        return 1e-3 * u, np.column_stack([1e6 + 1e3 * y, -1e-4 * y**2])

    u, y = map(list, zip(*map(build_experiment, range(3)), strict=True))
    u[0][100:103, 1] = y[1][50:120, 0] = y[2][::2, 1] = np.nan
    weights = [np.ones(300), np.ones(300), np.arange(300) < 250]
    y[2][250:] = y[2][250:][::-1]
    assert fit_network(u, y, weights).score(*build_experiment(5), 20) > 0.9


@shorten_training
def test_bounds_clip_network_and_gains_select_other_structure():
    u, y = simulate_heater(0, 300)
    model = fit_network(u, np.minimum(y, 2.0), bounds={"y": (None, 2.0)})
    assert model.model_.has_network
    assert model.simulate(np.tile([1.0, 0.0], (100, 1)), [2.0] * 20).max() == 2.0
    with pytest.warns(UserWarning, match="cannot enforce gains"):
        assert not fit_network(u, y, gains={"u1": (0, None)}).model_.has_network


@shorten_training
def test_list_of_structures_selects_by_error():
    u, y = simulate_heater(0)
    structures = ["wiener", "neural-state-space"]
    assert fit_network(u, y, structure=structures).model_.has_network
    y = np.tanh(lfilter([0, 0.3], [1, -0.8], u[:, 0])) + 1e-3 * np.sin(np.arange(len(u)) ** 2)
    assert not fit_network(u[:, 0], y, structure=structures).model_.has_network


@shorten_training
def test_summary_reports_clearly_more_accurate_average():
    model = fit_network(*simulate_heater(0), structure=["wiener", "network"], average=True)
    assert "clearly more accurate for y" in " ".join(model.summary().split())


@pytest.mark.parametrize(
    ("rows", "u_scale", "y_scale", "message"),
    [(40, 1, 1, "60 usable samples"), (300, 0, 1, "input that varies"), (300, 1, 0, "output that")],
)
def test_unusable_record_raises_input_error(rows, u_scale, y_scale, message):
    u, y = simulate_heater(0, rows)
    with pytest.raises(ValueError, match=message):
        fit_network(u_scale * u, y_scale * y)
