from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.signal import lfilter

import lagsieve as ls
from benchmarks.systems import SYSTEMS
from lagsieve.terms import incremental_qr
from lagsieve.terms import projection as projection_module
from lagsieve.terms import regression as regression_module
from lagsieve.terms.least_squares import fit_least_squares
from lagsieve.terms.products import correlate_products, plan_products
from lagsieve.terms.projection import Projection
from tests.runtime.threads import assert_uses_two_threads
from tests.systems import simulate_bilinear_system
from tests.terms.helpers import build_regression, compute_rss, get_coefficients, run_selection


@given(st.integers(1, 60), st.integers(1, 6), st.integers(1, 700), st.integers(0, 99))
def test_kernel_matches_dense_matrix(term_count, width, row_count, seed):
    rng = np.random.default_rng(seed)
    table = np.sort(rng.integers(0, 8, (term_count, width)))
    x, v = rng.normal(size=(8, row_count)), rng.normal(size=row_count)
    x[0] = 1
    expected = x[table].prod(axis=1) @ v
    assert correlate_products(plan_products(table), x, v) == pytest.approx(expected, abs=1e-9)


def test_whitening_and_its_transpose_reset_after_gap():
    u, y = simulate_bilinear_system(200)
    y[100] = np.nan
    weights = np.random.default_rng(0).uniform(0.5, 2, 200)
    regression, columns = build_regression(u, y, weights=weights, noise=(0.5, -0.2))
    segments = np.split(columns, [np.searchsorted(regression.rows, 100)])
    expected = np.vstack([lfilter([1], [1, 0.5, -0.2], segment, axis=0) for segment in segments])
    expected *= np.sqrt(regression.weights)[:, None]
    (block,), v = regression.blocks, np.cos(np.arange(len(regression)))
    assert pytest.approx(expected) == regression.compute_columns(block, slice(None)).T
    assert regression.correlate_columns(block, v) == pytest.approx(v @ expected)
    assert regression.compute_squared_norms(block) == pytest.approx((expected**2).sum(axis=0))


@pytest.mark.parametrize("offset", [0, 10, 1000])
def test_forward_steps_minimize_rss_on_oversampled_data_with_offset(offset):
    u, y = SYSTEMS["P, slow input"].generate_record(400)
    regression, columns = build_regression(u + offset, y + offset)
    projection, target = Projection(regression), regression.target
    for _ in range(10):
        selected_terms = list(projection.selected_terms)
        unselected_terms = [j for j in range(columns.shape[1]) if j not in selected_terms]
        expected_rss = min(
            compute_rss(columns[:, [*selected_terms, j]], target) for j in unselected_terms
        )
        projection.add_term(projection.find_best_addition())
        assert projection.rss == pytest.approx(expected_rss, rel=1e-5)


@given(st.lists(st.sets(st.integers(0, 34), min_size=1, max_size=8), min_size=1, max_size=5))
def test_rss_is_exact_after_any_move_sequence(term_sets):
    regression, columns = build_regression(*simulate_bilinear_system(60))
    projection = Projection(regression)
    for terms in term_sets:
        projection.set_terms(terms)
        assert projection.rss == pytest.approx(
            compute_rss(columns[:, list(terms)], regression.target)
        )


def test_neighbors_and_ranking_match_refits():
    regression, columns = build_regression(*simulate_bilinear_system(80))
    projection, terms, categories = Projection(regression), [1, 3, 7, 20], np.arange(35) % 2
    projection.set_terms(terms)

    def compute_refit_rss(indices):
        return compute_rss(columns[:, indices], regression.target)

    added_terms, rss = projection.evaluate_neighbors(categories, 2)
    for i in range(5):
        remaining_terms = terms[:i] + terms[i + 1 :]
        assert rss[i, 2] == pytest.approx(compute_refit_rss(remaining_terms))
        for category in (0, 1):
            expected = min(
                (compute_refit_rss([*remaining_terms, j]), j)
                for j in range(category, 35, 2)
                if j not in terms
            )
            assert (rss[i, category], added_terms[i, category]) == pytest.approx(expected)
    ranked_terms, rss_path = projection.compute_ranking()
    for term_count in range(2, 5):
        rss_after_drop = [
            compute_refit_rss([j for j in ranked_terms[:term_count] if j != dropped_term])
            for dropped_term in ranked_terms[:term_count]
        ]
        assert rss_path[term_count - 1] == pytest.approx(min(rss_after_drop)) == rss_after_drop[-1]


@pytest.mark.parametrize("search", [ls.Exchange(), ls.Forward("gic", max_terms=8)], ids=repr)
def test_model_is_independent_of_blocks_threads_and_memory_limits(search, monkeypatch):
    u, y = simulate_bilinear_system(900)
    expected = get_coefficients(run_selection(u, y, search, 3))
    monkeypatch.setattr(regression_module, "MAX_BLOCK_ROWS", 300)
    monkeypatch.setattr(regression_module, "MIN_THREADED_WORK", 0)
    monkeypatch.setattr(regression_module, "MAX_CACHED_VALUES", 2000)
    monkeypatch.setattr(projection_module, "MAX_DROPPED_VALUES", 0)
    with assert_uses_two_threads():
        threaded_result = get_coefficients(run_selection(u, y, search, 3, n_jobs=2))
    assert (
        get_coefficients(run_selection(u, y, search, 3, n_jobs=1))
        == threaded_result
        == pytest.approx(expected)
    )


def test_final_fit_of_long_record_uses_multiple_threads():
    regression, _ = build_regression(*simulate_bilinear_system(20_000))
    with assert_uses_two_threads():
        threaded_fit = fit_least_squares(replace(regression, n_jobs=2))
    with assert_uses_two_threads():
        covariance = threaded_fit.compute_covariance()
    assert np.array_equal(covariance, fit_least_squares(regression).compute_covariance())


@pytest.mark.parametrize("offset", [0, 10, 1000])
def test_span_is_orthonormal_for_nearly_dependent_columns(offset):
    u, y = SYSTEMS["P, slow input"].generate_record(400)
    regression, columns = build_regression(u + offset, y + offset)
    span = incremental_qr.Span(regression)
    for j in range(columns.shape[1]):
        span.admit_candidate(j)
    basis = (
        span._orthonormalizer[: span.dimension, : span.dimension]
        @ span._vectors[0][: span.dimension]
    )
    assert basis @ basis.T == pytest.approx(np.eye(span.dimension), abs=1e-13)
    norms = np.linalg.norm(columns, axis=0)
    expected = basis @ columns / norms
    assert span.coordinates[:, :-1] / norms == pytest.approx(expected, abs=1e-13)


def test_model_exceeding_memory_limit_raises_value_error(monkeypatch):
    monkeypatch.setattr(incremental_qr, "MAX_VALUES", 3000)
    with pytest.raises(ValueError, match=r"498 rows and 15 candidates.*limit is 5 terms"):
        run_selection(*simulate_bilinear_system(), ls.Forward(n_terms=6))
