"""Tests common to all searches, and tests specific to Forward and Exchange."""

import math
import pickle

import numpy as np
import pytest
from sklearn.base import clone

import lagsieve as ls
from benchmarks.systems import NOISY_SYSTEMS, SYSTEMS
from lagsieve.terms.criteria import NestedBic
from lagsieve.terms.projection import Projection
from tests.systems import BILINEAR_COEFFICIENTS, simulate_bilinear_system
from tests.terms.helpers import (
    build_regression,
    build_term,
    compute_rss,
    get_coefficients,
    run_selection,
)

SEARCHES = [
    ls.Forward(),
    ls.Forward("gic"),
    ls.Exchange(),
    ls.Subsampling(n_windows=8),
    ls.WeightedLasso(),
    ls.WeightedLasso("cv"),
    ls.AdaptiveLasso(),
    ls.AdaptiveLasso("1se", ridges=1e-4),
]
parametrize_searches = pytest.mark.parametrize("search", SEARCHES, ids=repr)


@parametrize_searches
def test_noise_free_data_gives_exact_terms(search):
    assert get_coefficients(
        run_selection(*simulate_bilinear_system(noise_std=0), search, 3)
    ) == pytest.approx(BILINEAR_COEFFICIENTS, abs=1e-10)


@parametrize_searches
def test_selection_is_invariant_to_units_and_weight_scale(search):
    u, y = simulate_bilinear_system(300)
    weights = np.random.default_rng(1).uniform(0.5, 2, 300)
    expected = run_selection(u, y, search, weights=weights)
    scaled_selection = run_selection(u, y, search, weights=1000 * weights)
    assert get_coefficients(scaled_selection) == pytest.approx(get_coefficients(expected))
    assert scaled_selection.covariance == pytest.approx(expected.covariance)
    assert (
        get_coefficients(run_selection(1e5 * u, 1e-6 * y, search, weights=weights)).keys()
        == get_coefficients(expected).keys()
    )


@parametrize_searches
def test_zero_weight_rows_are_used_only_as_lags(search):
    u, y = simulate_bilinear_system(300, noise_std=0)
    weights = np.ones(300)
    for t in range(20, 280, 20):  # an impulse disturbance that propagates through the system
        weights[t] = 0
        y[t] += 3
        for s in range(t + 1, 300):
            y[s] = 0.5 * y[s - 1] + 0.8 * u[s - 2] + 0.3 * u[s - 1] * y[s - 1]
    selection = run_selection(u, y, search, weights=weights)
    assert len(selection.rows) == 298 - 13
    assert get_coefficients(selection) == pytest.approx(BILINEAR_COEFFICIENTS)


@parametrize_searches
def test_constant_and_duplicate_columns_are_excluded(search):
    rng = np.random.default_rng(0)
    u = rng.choice([-1.0, 1.0], 300)
    y = 2 + np.roll(u, 1) + 0.01 * rng.normal(size=300)
    inputs = np.column_stack([u, u, np.zeros(300), np.full(300, 3.0)])
    terms = get_coefficients(run_selection(inputs, y, search, 1, ls.Polynomial(3)))
    assert {"1", "u1[t-1]"} <= terms.keys()
    assert np.isfinite(list(terms.values())).all()
    assert not any(name in text for text in terms for name in ("u2", "u3", "u4", "u1[t-1]^"))


@parametrize_searches
def test_search_accepts_zero_output_and_empty_variable_list(search):
    u, y = simulate_bilinear_system(100)
    assert get_coefficients(run_selection(u, 0 * y, search)) == {}
    assert get_coefficients(run_selection(u, y + 5, search, lags=0)).keys() == {"1"}


@parametrize_searches
def test_fit_preserves_parameters_and_is_picklable(search):
    settings = search.get_params()
    fitted_search = pickle.loads(
        pickle.dumps(run_selection(*simulate_bilinear_system(200), search).search)
    )
    assert not hasattr(search, "support_")
    assert clone(fitted_search).get_params() == settings


@pytest.mark.parametrize("search", [s for s in SEARCHES if type(s) is not ls.Subsampling], ids=repr)
def test_search_accepts_more_candidates_than_rows(search):
    selection = run_selection(*simulate_bilinear_system(14), search, 2, ls.Polynomial(4))
    assert len(selection.equation.terms) <= 7
    assert np.isfinite(selection.covariance).all()


def test_fixed_term_count_is_limited_by_rank():
    selection = run_selection(
        *simulate_bilinear_system(14), ls.Forward(n_terms=40), 2, ls.Polynomial(4)
    )
    assert len(selection.equation.terms) == 12


@pytest.mark.parametrize("search", [ls.Forward(), ls.Exchange(), ls.AdaptiveLasso()], ids=repr)
def test_noise_gives_no_terms_and_input_sum_gives_all(search):
    rng = np.random.default_rng(3)
    u, noise = rng.normal(size=(400, 12)), rng.normal(size=400)
    assert get_coefficients(run_selection(u[:, 0], noise, search)) == {}
    input_sum = np.roll(u.sum(axis=1), 1) + 0.1 * noise
    assert get_coefficients(run_selection(u, input_sum, search, 1)).keys() == {
        f"u{i}[t-1]" for i in range(1, 13)
    }


@pytest.mark.parametrize("name", ["aic", "bic", "ebic"])
def test_forward_path_contains_criterion_of_each_nested_model(name):
    regression, columns = build_regression(*simulate_bilinear_system(200))
    search = ls.Forward(name).fit(regression)
    path, names = search.path_, [str(term) for term in regression.candidates]
    for k in range(1, len(path)):
        rss = compute_rss(
            columns[:, [names.index(t) for t in path["term"][1 : k + 1]]], regression.target
        )
        penalty = 2 * k if name == "aic" else k * np.log(198)
        penalty += 2 * np.log(math.comb(35, k)) * (name == "ebic")
        assert path["criterion"][k] == pytest.approx(198 * np.log(rss / 198) + penalty)
    assert len(search.support_) == path["criterion"].idxmin()


def test_nested_bic_counts_variable_and_term_subsets():
    regression, _ = build_regression(*simulate_bilinear_system(102), lags=2)
    terms = [build_term("y1"), build_term("u2"), build_term("u1", "y1")]
    criterion_value = NestedBic(Projection(regression))(
        100.0, [*map(regression.candidates.index, terms)]
    )
    subset_count = (
        math.comb(4, 2) * math.comb(3, 1) * math.comb(6, 1)
    )  # each k is clipped to n // 2
    assert criterion_value == pytest.approx(3 * (np.log(100) + 4) + 2 * np.log(subset_count))


@pytest.mark.parametrize("name", ["P, smooth input", "W", "B", "M", *NOISY_SYSTEMS])
def test_exchange_recovers_terms_where_greedy_selection_fails(name):
    system = {**SYSTEMS, **NOISY_SYSTEMS}[name]
    selections = [
        run_selection(*system.generate_record(500, s), ls.Exchange(), 4, ls.Polynomial(3))
        for s in range(5)
    ]
    assert sum(get_coefficients(selection).keys() == system.terms for selection in selections) >= 4


def test_exchange_estimates_noise_model_unless_order_is_zero():
    u, y = NOISY_SYSTEMS["B, coloured noise"].generate_record(5000)
    noise = run_selection(u, y, ls.Exchange(), 2, ls.Polynomial(3)).equation.noise
    assert noise.ma_coefficients == pytest.approx([0.8], abs=0.03)
    assert noise.variance == pytest.approx(0.01, rel=0.05)
    assert run_selection(u, y, ls.Exchange(noise_order=0)).equation.noise.ma_coefficients == ()


def test_exchange_uses_weights_only_if_they_match_noise_variance():
    noise_std = np.exp(np.random.default_rng(5).normal(size=500))
    u, y = simulate_bilinear_system(noise_std=0.05 * noise_std)
    weighted_selection = run_selection(u, y, ls.Exchange(), weights=noise_std**-2)
    assert weighted_selection.search.weighted_
    assert get_coefficients(weighted_selection) == pytest.approx(BILINEAR_COEFFICIENTS, abs=0.01)
    u, y = simulate_bilinear_system()
    assert not run_selection(u, y, ls.Exchange(), weights=y**2).search.weighted_
    assert run_selection(u, y, ls.Exchange(weighted=True), weights=y**2).search.weighted_


def test_exchange_drops_terms_that_fit_high_variance_rows():
    for seed in range(5):
        rng = np.random.default_rng(seed)
        u = rng.normal(size=500)
        y = np.roll(u + 0.1 * u**2 * rng.normal(size=500), 1)
        assert get_coefficients(run_selection(u, y, ls.Exchange(), 1, ls.Polynomial(4))).keys() == {
            "u[t-1]"
        }


@pytest.mark.parametrize("search", [ls.Forward(max_terms=2), ls.Exchange(max_terms=2)], ids=repr)
def test_max_terms_limits_term_count(search):
    selection = run_selection(*simulate_bilinear_system(), search)
    assert get_coefficients(selection).keys() == {"y[t-1]", "u[t-2]"}
    assert selection.search.path_["term"].tolist() == ["", "u[t-2]", "y[t-1]"]


@pytest.mark.parametrize(
    ("search", "message"),
    [
        (ls.Forward("fpe"), "criterion must be one of"),
        (ls.Forward(n_terms=0), "n_terms"),
        (ls.Forward(max_terms=2.5), "max_terms"),
        (ls.Exchange(noise_order=-1), "noise_order"),
        (ls.Exchange(weighted="yes"), "weighted"),
        (ls.Exchange(effort=np.nan), "effort"),
        (ls.Subsampling(threshold=2), "threshold"),
        (ls.Subsampling(window=1.5), "window"),
        (ls.Subsampling(window="experiments"), "two experiments"),
        (ls.Subsampling(stride=400), "stride=400"),
        (ls.Subsampling("gic"), "search must be"),
        (ls.WeightedLasso("best"), "choose"),
        (ls.WeightedLasso(penalty=0), "penalty"),
        (ls.AdaptiveLasso(ridges=[]), "ridges"),
        (ls.Exchange, "search must be"),
    ],
    ids=repr,
)
def test_invalid_parameter_error_names_parameter(search, message):
    with pytest.raises(ValueError, match=message):
        run_selection(*simulate_bilinear_system(), search)
