from dataclasses import replace

import numpy as np
import pytest

import lagsieve as ls
from lagsieve.model.noise import EstimationOptions
from lagsieve.narx import build_estimator
from tests.families import FAMILY_MODELS, NOISE_STD, simulate_noisy_record
from tests.systems import simulate_bilinear_system


def create_explicit_estimator(**settings):
    return ls.NARX(2, 2, ls.Polynomial(2), ls.Exchange(), **settings)


@pytest.mark.parametrize("refine", [False, True])
def test_refit_of_loaded_model_uses_original_method(refine, tmp_path):
    old_data, new_data = simulate_bilinear_system(), simulate_bilinear_system(seed=1)
    original_estimator = create_explicit_estimator(refine=refine).fit(*old_data)
    original_estimator.save(tmp_path / "model.json")
    loaded_estimator = ls.load(tmp_path / "model.json")
    refitted_estimator = loaded_estimator.refit(*new_data)
    assert loaded_estimator.model_.equations == original_estimator.model_.equations

    terms = (
        ls.Terms(original_estimator.terms_.term),
        ls.Forward(n_terms=len(original_estimator.terms_)),
    )
    expected = ls.NARX(2, 2, *terms, refine=refine).fit(*new_data).terms_.set_index("term")
    actual = refitted_estimator.terms_.set_index("term")
    assert (np.abs(actual.coefficient - expected.coefficient) < 0.05 * expected.std_error).all()
    assert "Fitted to" in refitted_estimator.summary()


@pytest.mark.parametrize("family", FAMILY_MODELS)
def test_refit_tracks_changed_plant_for_every_family(family):
    true_estimator = FAMILY_MODELS[family]
    model, (u, y) = true_estimator.model_, simulate_noisy_record(true_estimator, 500)
    is_free = np.array([term not in eq.fixed_terms for eq in model.equations for term in eq.terms])
    is_free[-2:] &= family != "average"
    perturbed_model = model.replace_coefficients(model.coefficients * (1 - 0.1 * is_free))
    noise_models = [
        replace(eq.noise, estimation_options=EstimationOptions(is_simulation_error=True))
        for eq in perturbed_model.equations
    ]
    equations = (
        replace(eq, noise=n) for eq, n in zip(perturbed_model.equations, noise_models, strict=True)
    )
    old_estimator = build_estimator(replace(perturbed_model, equations=tuple(equations)))
    new_estimator = old_estimator.refit(u, y)

    def compute_error(estimator):
        return np.std((estimator.simulate(u, y[:20]) - true_estimator.simulate(u, y[:20]))[50:])

    assert new_estimator.terms_[["signal", "term"]].equals(old_estimator.terms_[["signal", "term"]])
    assert compute_error(new_estimator) < min(
        0.3 * compute_error(old_estimator), NOISE_STD if family != "average" else np.inf
    )
    assert new_estimator.model_.output_by_signal == model.output_by_signal


def test_refit_on_inadequate_record_gives_caution_or_error():
    estimator, (u, y) = (
        create_explicit_estimator().fit(*simulate_bilinear_system()),
        simulate_bilinear_system(seed=1),
    )
    assert estimator.refit(u, y).cautions_.empty
    assert "excitation" in estimator.refit(np.ones_like(u), y).cautions_.kind.tolist()
    with pytest.raises(ValueError, match="usable rows"):
        estimator.refit(u[:5], y[:5])
    with pytest.raises(ValueError, match="'y' has no samples"):
        estimator.refit(u, np.full_like(y, np.nan))
