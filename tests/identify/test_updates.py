"""`refit` and `partial_fit` on unexcited records, with outliers, and with weights."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import r2_score

import lagsieve as ls
from lagsieve.data.signals import build_record
from lagsieve.identify.estimation import stepwise
from lagsieve.identify.estimation.optimizer import optimize_model
from lagsieve.identify.preprocessing.outliers import remove_outliers
from lagsieve.identify.settings import Settings
from lagsieve.model.noise import EstimationOptions
from lagsieve.narx import build_estimator
from tests.families import FAMILY_MODELS, NOISE_STD, simulate_noisy_record

TERMS = ["y[t-1]", "u[t-2]", "u[t-1]*y[t-1]"]


def generate_steps(seed, row_count=400):
    return np.random.default_rng(seed).uniform(-1, 1, row_count // 5).repeat(5)


def simulate_plant(u, gain=0.8, offset=0.0, seed=0):
    y = offset + 0.03 * np.random.default_rng(seed).normal(size=len(u))
    gain = np.broadcast_to(gain, len(u))
    for t in range(2, len(u)):
        y[t] += 0.5 * y[t - 1] + gain[t] * u[t - 2] + 0.3 * u[t - 1] * y[t - 1]
    return y


def create_estimator(terms=TERMS, **options):
    return ls.NARX(1, 2, ls.Terms(terms), ls.Forward(n_terms=len(terms)), **options)


def fit_plant(**options):
    return create_estimator(**options).fit(u := generate_steps(0), simulate_plant(u))


def load_copy(estimator, directory):
    estimator.save(directory / "model.json")
    return ls.load(directory / "model.json")


def partial_fit_batches(estimator, u, y, batch_size, forgetting=1.0):
    for start in range(0, len(u), batch_size):
        estimator.partial_fit(
            u[start : start + batch_size], y[start : start + batch_size], forgetting
        )
    return estimator


@pytest.mark.parametrize("refine", [False, True])
@pytest.mark.parametrize(("level", "sensor_noise"), [(0.0, 0.0), (0.5, 0.0), (0.5, 0.02)])
def test_refit_on_unexcited_record_keeps_model(refine, level, sensor_noise, tmp_path):
    old_estimator, u = load_copy(fit_plant(refine=refine), tmp_path), np.full(2000, level)
    y = simulate_plant(u, seed=1)[50:]
    new_estimator = old_estimator.refit(
        u[50:] + sensor_noise * np.random.default_rng(2).normal(size=len(y)), y
    )
    pd.testing.assert_frame_equal(new_estimator.terms_, old_estimator.terms_)
    assert new_estimator.model_.ranges == old_estimator.model_.ranges
    assert new_estimator.model_.equations == old_estimator.model_.equations
    assert "does not determine" in new_estimator.cautions_.message[0]


@pytest.mark.parametrize("family", FAMILY_MODELS)
def test_refit_on_unexcited_record_keeps_coefficients_of_every_family(family):
    true_model = FAMILY_MODELS[family].model_
    noise_models = [
        replace(eq.noise, estimation_options=EstimationOptions(is_simulation_error=True))
        for eq in true_model.equations
    ]
    equations = (
        replace(eq, noise=n) for eq, n in zip(true_model.equations, noise_models, strict=True)
    )
    u, y = simulate_noisy_record(FAMILY_MODELS[family])
    old_estimator = build_estimator(replace(true_model, equations=tuple(equations))).refit(u, y)
    noise = NOISE_STD * np.random.default_rng(0).normal(size=y.shape)
    new_estimator = old_estimator.refit(np.full_like(u, 0.3), y.mean(axis=0) + noise)
    np.testing.assert_array_equal(
        new_estimator.model_.coefficients, old_estimator.model_.coefficients
    )
    np.testing.assert_allclose(new_estimator.simulate(u, y[:30]), old_estimator.simulate(u, y[:30]))


@pytest.mark.parametrize("refine", [False, True])
@pytest.mark.parametrize("level", [0.0, 0.5])
def test_refit_with_constant_input_updates_only_varying_input(refine, level):
    u1, u2 = generate_steps(0), generate_steps(1)
    terms = ["1", "y[t-1]", "u1[t-2]", "u2[t]", "u1[t-1]*y[t-1]"]
    old_estimator = ls.NARX(1, [0, 1, 2], ls.Terms(terms), ls.Forward(n_terms=5), refine=refine)
    old_estimator.fit(np.c_[u1, u2], simulate_plant(u1, offset=0.6 * u2))
    u1, u2 = generate_steps(2), np.full(400, level)
    new_estimator = old_estimator.refit(np.c_[u1, u2], simulate_plant(u1, 1.2, 0.6 * u2, seed=1))
    old_terms, new_terms = (
        model.terms_.set_index("term") for model in (old_estimator, new_estimator)
    )
    pd.testing.assert_series_equal(new_terms.loc["u2[t]"], old_terms.loc["u2[t]"])
    assert new_terms.coefficient["u1[t-2]"] == pytest.approx(1.2, abs=0.02)
    assert new_terms.coefficient["1"] == pytest.approx(0, abs=0.01)
    assert new_estimator.model_.ranges["u2"] == old_estimator.model_.ranges["u2"]


def test_refit_on_narrow_range_keeps_product_term():
    old_estimator, u = fit_plant(), 0.2 * generate_steps(1)
    new_estimator = old_estimator.refit(u, simulate_plant(u, gain=1.2, seed=1))
    assert new_estimator.terms_.coefficient[1] == pytest.approx(1.2, abs=0.04)
    assert new_estimator.terms_.coefficient[2] == old_estimator.terms_.coefficient[2]
    assert new_estimator.model_.ranges["u"] == old_estimator.model_.ranges["u"]


def test_refit_on_narrow_range_ignores_local_bias():
    u = generate_steps(0)
    old_estimator = create_estimator(["1", *TERMS[:2]]).fit(u, simulate_plant(u))
    u = 0.4 + 0.1 * generate_steps(1)
    new_estimator = old_estimator.refit(u[20:], simulate_plant(u, seed=1)[20:])
    np.testing.assert_array_equal(
        new_estimator.model_.coefficients, old_estimator.model_.coefficients
    )


@pytest.mark.parametrize("batch_size", [1, 7, 80])
@pytest.mark.parametrize(
    ("signal", "error", "start", "count"),
    [
        ("y", -9999, 0, 1),
        ("y", -9999, 40, 1),
        ("u", -9999, 40, 25),
        ("y", 2, 40, 2),
        ("y", 2, 79, 1),
        ("u", 4, 42, 1),
    ],
)
def test_partial_fit_treats_outlier_as_missing(signal, error, start, count, batch_size, tmp_path):
    old_estimator, results = fit_plant(), []
    for value in (np.nan, error):
        signals = {"u": (u := generate_steps(1, 80)), "y": simulate_plant(u, seed=1)}
        segment = signals[signal][start : start + count]
        segment[:] = value if error == -9999 else segment + value
        results.append(
            partial_fit_batches(load_copy(old_estimator, tmp_path), *signals.values(), batch_size)
        )
    expected, actual = results
    np.testing.assert_allclose(actual.model_.coefficients, expected.model_.coefficients)
    assert actual.model_.ranges == expected.model_.ranges
    assert expected.cautions_.empty
    ((kind, name, message),) = actual.model_.cautions
    assert (kind, name) == ("outliers", signal)
    assert f"{count} sample" in message
    assert f"latest: {start + count - 1}" in message


@pytest.mark.parametrize("batch_size", [1, 200])
def test_partial_fit_follows_plant_change_without_outliers(batch_size):
    u = generate_steps(1, 200)
    y = simulate_plant(u, np.repeat([0.8, 2.4], [52, 148]), seed=1)
    estimator = partial_fit_batches(fit_plant(), u, y, batch_size, forgetting=0.95)
    assert estimator.cautions_.empty
    assert estimator.terms_.coefficient[1] == pytest.approx(2.4, abs=0.1)


def test_refit_applies_weight_function_as_fit_does():
    u = generate_steps(1)
    y = simulate_plant(u, seed=1)
    expected = create_estimator(weights=np.abs).fit(u, y).terms_
    pd.testing.assert_frame_equal(fit_plant(weights=np.abs).refit(u, y).terms_, expected)


@pytest.mark.parametrize("method", ["refit", "partial_fit"])
def test_update_with_weights_from_output_has_no_standard_errors(method):
    u = generate_steps(1)
    y = simulate_plant(u, seed=1)
    with pytest.warns(UserWarning, match="function of the measured y"):
        estimator = getattr(fit_plant(), method)(u, y, sample_weight=np.abs(y))
    assert estimator.terms_.std_error.isna().all()


@pytest.mark.parametrize("method", ["fit", "refit", "partial_fit"])
def test_scale_of_sample_weight_has_no_effect(method):
    u = generate_steps(1)
    y, weights = simulate_plant(u, seed=1), np.random.default_rng(0).uniform(0.5, 2, 400)
    expected, actual = (
        getattr(fit_plant().set_params(bounds={"y": (-1, 1)}), method)(
            u, y, sample_weight=s * weights
        )
        for s in (1, 1e4)
    )
    pd.testing.assert_frame_equal(actual.terms_, expected.terms_)
    assert actual.model_.cautions == expected.model_.cautions


def test_bound_caution_does_not_depend_on_scale_of_sample_weight():
    u = generate_steps(1)
    estimator = ls.NARX(1, 2, structure="narx", refine=False, bounds={"y": (-1, 1)})
    estimator.fit(u, simulate_plant(u), sample_weight=np.tile([1e4, 2e4], 200))
    assert "constraint" in estimator.cautions_.kind.tolist()


@pytest.mark.parametrize("columns", [["a", "b"], ["b", "a"]])
def test_outlier_detection_does_not_depend_on_column_order(columns):
    u = generate_steps(0)
    y = pd.DataFrame({"a": simulate_plant(u), "b": simulate_plant(u, seed=1)})
    y.loc[100:140, "b"] = y.b[100]
    y.loc[300, "b"] += 3
    record, cautions = remove_outliers(build_record(u, y[columns]))
    assert np.flatnonzero(np.isnan(record["b"])).tolist() == [*range(101, 141), 300]
    assert [caution.kind for caution in cautions] == ["stuck", "outliers"]


def test_numpy_scalars_act_as_python_scalars():
    settings = Settings(**ls.NARX(refine=np.True_, n_jobs=np.int64(1)).get_params())
    assert settings.refine is True
    assert type(settings.n_jobs) is int
    u, search = generate_steps(0), ls.Exchange(weighted=np.True_)
    weights = np.tile([1.0, 100.0], 200)
    estimator = ls.NARX(1, 2, ls.Polynomial(2), search).fit(u, simulate_plant(u), weights)
    assert estimator.search_.weighted_


def test_stepwise_prunes_with_its_penalty():
    estimator = fit_plant()
    fit = optimize_model(estimator.model_, estimator.fit_result_.record)
    assert stepwise.run_stepwise_search(fit, lambda _: {}, 1).model.n_terms == 3
    assert stepwise.run_stepwise_search(fit, lambda _: {}, 1, penalty=np.inf).model.n_terms == 1


def test_unused_input_may_be_absent():
    u = pd.DataFrame({"spare": generate_steps(1), "u": generate_steps(0)})
    y = pd.Series(simulate_plant(u.u.to_numpy()), name="y")
    estimator = create_estimator().fit(u, y)
    for call in (
        lambda u: estimator.predict(u, y),
        lambda u: estimator.simulate(u, y[:2]),
        lambda u: estimator.forecast(u, y[:100]),
        lambda u: estimator.score(u, y),
        lambda u: estimator.refit(u, y).model_.coefficients,
    ):
        np.testing.assert_array_equal(call(u[["u"]]), call(u))
        np.testing.assert_array_equal(call(u.u), call(u))
    assert estimator.steady_state({"u": 0.5}) == estimator.steady_state({"u": 0.5, "spare": 0})
    with pytest.raises(ls.InputError, match="no column 'u'"):
        estimator.predict(u[["spare"]], y)


def test_scikit_learn_attributes_and_weighted_score():
    u = generate_steps(0)
    y, estimator, weights = simulate_plant(u), fit_plant(), np.arange(400.0)
    assert not hasattr(ls.NARX(), "n_features_in_")
    assert estimator.n_features_in_ == 1
    assert not hasattr(estimator, "feature_names_in_")
    expected = r2_score(y[2:], estimator.simulate(u, y[:2])[2:], sample_weight=weights[2:])
    assert estimator.score(u, y, sample_weight=weights) == pytest.approx(expected, abs=1e-12)
    estimator.fit(pd.DataFrame({"u": u, "spare": u**2}), y)
    assert estimator.feature_names_in_.tolist() == ["u", "spare"]


def test_partial_fit_applies_weight_function():
    u = generate_steps(1)
    y = simulate_plant(u, gain=1.0, seed=1)
    unweighted_coefficients = fit_plant().partial_fit(u, y).model_.coefficients
    weighted_coefficients = (
        fit_plant().set_params(weights=np.square).partial_fit(u, y).model_.coefficients
    )
    assert np.abs(weighted_coefficients - unweighted_coefficients).max() > 1e-3
