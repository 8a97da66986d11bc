"""Models with hidden signals, fitted through `NARX`."""

import numpy as np
import pandas as pd
import pytest

import lagsieve as ls
from benchmarks.tables.blocks import generate_block_system
from tests.identify.families.plants import add_noise, apply_saturation, simulate_blocks
from tests.systems import BILINEAR_COEFFICIENTS, simulate_bilinear_system

U, Y = simulate_blocks(apply_saturation)
U_NEW, Y_NEW = (signal[:300] for signal in simulate_blocks(apply_saturation, seed=1))
pytestmark = pytest.mark.filterwarnings("ignore:.*training range")


@pytest.fixture(scope="module")
def model():
    return ls.NARX(n_jobs=1).fit(U, add_noise(Y))


def test_automatic_fit_selects_wiener_hammerstein(model):
    assert model.front_.query("chosen").structure.item() == "wiener-hammerstein"
    assert "w is a saturation of x" in " ".join(model.summary().split())
    assert np.abs(model.simulate(U_NEW, y_init=Y_NEW[:10]) - Y_NEW).max() < 0.01


def test_standard_errors_are_small_and_cover_true_coefficients(model):
    terms = model.terms_.set_index("term")
    for term, expected in {"x[t-1]": 0.9, "x[t-2]": -0.4, "y[t-1]": 0.6}.items():
        assert 0 < terms.std_error[term] < 0.002
        assert abs(terms.coefficient[term] - expected) < 4 * terms.std_error[term]
    assert terms.std_error.isna().sum() == 2  # one fixed scale for each hidden signal


def test_predictions_are_causal(model):
    perturbed_output = Y_NEW + (np.arange(300) >= 100)
    original_prediction, perturbed_prediction = (
        model.predict(U_NEW, y, horizon=3) for y in (Y_NEW, perturbed_output)
    )
    np.testing.assert_array_equal(original_prediction[:103], perturbed_prediction[:103])
    assert np.nanmax(np.abs(original_prediction - Y_NEW)[20:]) < 0.01


def test_loaded_model_simulates_identically(model, tmp_path):
    model.save(tmp_path / "model.json")
    simulations = [
        m.simulate(U_NEW, y_init=Y_NEW[:10]) for m in (model, ls.load(tmp_path / "model.json"))
    ]
    np.testing.assert_array_equal(*simulations)


def test_signal_names_do_not_affect_coefficients():
    array_model = ls.NARX(structure="wiener", n_jobs=1).fit(U[:300], add_noise(Y[:300]))
    frame_model = ls.NARX(structure="wiener", n_jobs=1)
    frame_model.fit(
        pd.DataFrame({"x": U[:300], "constant": 1.0}), pd.Series(add_noise(Y[:300]), name="z")
    )
    assert frame_model.terms_.signal.unique().tolist() == ["xh", "z"]
    assert frame_model.terms_.coefficient.tolist() == pytest.approx(
        array_model.terms_.coefficient.tolist()
    )


def test_narx_system_yields_no_hidden_signals():
    assert set(ls.NARX(n_jobs=1).fit(*simulate_bilinear_system()).terms_.term) == set(
        BILINEAR_COEFFICIENTS
    )


@pytest.mark.parametrize(
    ("u", "y", "reason"),
    [
        (None, Y, "an input that varies"),
        (U, np.ones(len(U)), "an output that varies"),
        (U[:40], Y[:40], "60 usable samples"),
    ],
)
def test_inapplicable_structure_raises_error(u, y, reason):
    with pytest.raises(ValueError, match=f"structure='wiener' needs {reason}"):
        ls.NARX(structure="wiener").fit(u, y)


def test_hidden_nonlinearity_is_not_modeled_as_colored_noise():
    _, _, (u, y), (u_new, y_new) = generate_block_system(17)
    simulation = ls.NARX().fit(u, add_noise(y)).simulate(u_new, y_new[:50])
    assert ls.rmse(y_new, simulation) < 0.02 * y_new.std()
