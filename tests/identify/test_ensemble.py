import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import lagsieve as ls
from lagsieve.data.signals import build_record
from lagsieve.identify.selection.ensemble import compute_interquartile_mean
from lagsieve.identify.selection.synthetic_inputs import INPUT_GENERATORS, generate_synthetic_inputs
from lagsieve.model.simulation import simulate_record

pytestmark = pytest.mark.filterwarnings("ignore:.*extrapolating")


@settings(derandomize=True, max_examples=30)
@given(st.lists(st.tuples(st.floats(-1e3, 1e3), st.integers(1, 5)), min_size=1, max_size=8))
def test_interquartile_mean_matches_repeated_values(pairs):
    values, weights = np.transpose(pairs)
    repeated_values = np.sort(np.repeat(values, 4 * weights.astype(int)))
    expected = repeated_values[len(repeated_values) // 4 : -len(repeated_values) // 4].mean()
    assert compute_interquartile_mean(values[:, None], weights).item() == pytest.approx(
        expected, abs=1e-9
    )


def test_synthetic_inputs_start_from_record_and_preserve_sign():
    rng = np.random.default_rng(0)
    u, y = rng.exponential(size=(600, 2)), rng.normal(size=600)
    u[100:110, 0] = np.nan
    synthetic_record = generate_synthetic_inputs(build_record(u, y), np.random.RandomState(0))
    assert len(synthetic_record.experiments) == len(INPUT_GENERATORS)
    assert synthetic_record.values[:2].min() >= 0
    for start, stop in synthetic_record.experiments:
        source_index = np.flatnonzero(y == synthetic_record["y"][start]).item()
        np.testing.assert_array_equal(
            synthetic_record.values[:, start], [*u[source_index], y[source_index]]
        )
        assert np.isnan(synthetic_record["y"][start + 40 : stop]).all()


def simulate_reservoir(seed, row_count=700):
    """Return (u, y) of a reservoir that is in no model family, with multiplicative noise."""
    rng = np.random.default_rng(seed)
    rain, level = (
        rng.exponential(size=row_count) * (rng.random(row_count) < 0.4),
        np.zeros(row_count),
    )
    for t in range(1, row_count):
        level[t] = level[t - 1] + rain[t - 1] - 0.12 * level[t - 1] ** 1.6 / (1 + rain[t])
    return rain, level**1.3 * np.exp(0.08 * rng.standard_t(5, row_count))


@pytest.fixture(scope="module")
def average():
    return ls.NARX(average=True).fit(*simulate_reservoir(0))


def test_average_is_weighted_mean_and_outperforms_linear_baseline(average):
    model, (u, y) = average.model_, simulate_reservoir(1)
    equation = model.get_equation("y")
    weights = {term.factors[0].variable.signal: w for term, w in equation.to_dict().items()}
    weights = [weights[member] for member in model.members]
    members = simulate_record(model, build_record(u, y), 20, list(model.members))
    assert model.has_network
    assert len(members) > 5
    assert sum(weights) == pytest.approx(1)
    difference = average.simulate(u, y[:20]) - weights @ members
    assert np.median(np.abs(difference[20:])) < 1e-4 * np.ptp(y)
    assert 1 - average.score(u, y, 20) < 0.7 * (1 - average.linear_.score(u, y, 20))
    assert not average.front_["chosen"].any()


def test_average_supports_save_band_predict_and_export(average, tmp_path):
    u, y = simulate_reservoir(1)
    simulated = average.simulate(u, y[:20])
    average.save(tmp_path / "model.json")
    loaded_model = ls.load(tmp_path / "model.json")
    np.testing.assert_array_equal(loaded_model.simulate(u, y[:20]), simulated)
    lower, upper = loaded_model.band(u, y[:20])
    assert np.mean((lower <= y) & (y <= upper)) > 0.85
    assert np.mean(upper - lower) < 6 * ls.rmse(y, simulated)
    assert ls.rmse(y[20:], loaded_model.predict(u, y)[20:]) < 1.1 * ls.rmse(y[20:], simulated[20:])
    namespace = {}
    exec(average.export("python", u=u, y_init=y[:20]), namespace)
    np.testing.assert_allclose(namespace["simulate"](u, y[:20]), simulated, atol=1e-8)


def test_summary_gives_reason_and_cross_validation_range(average):
    single_model = average.pick(average.front_.n_terms.iloc[-1])
    text = " ".join(single_model.summary().split())
    low, high = single_model.fit_result_.held_out_range[0]
    assert f"cross-validation {low:.4g} to {high:.4g}" in text
    assert "Picked from the Pareto front" in text
    assert "best linear model" in text
    assert single_model.terms_.frequency.isin([0, 0.5, 1]).all()
    assert isinstance(single_model.cautions_, pd.DataFrame)


def test_refitted_average_does_not_report_large_outputs_as_divergence(average):
    u, y = simulate_reservoir(1)
    refitted_model = average.refit(u, 1e4 * y)
    assert refitted_model.simulate(u, 1e4 * y[:20]).max() > 3e3 * y.max()


def test_each_listed_error_belongs_to_its_model():
    u, y = simulate_reservoir(0)
    model = ls.NARX(structure=["narx", "process"]).fit(u, y)
    assert len(model.front_) > 2
    for row in model.front_.itertuples():
        picked_model = model.pick(row.n_terms)
        training_rmse = ls.rmse(y[20:], picked_model.simulate(u, y[:20])[20:])
        assert 0.6 < row.validation_rmse / training_rmse < 2
