import pickle
from collections import Counter

import numpy as np
import pytest

import lagsieve as ls
from benchmarks.systems import NOISY_SYSTEMS, S1, simulate_saturating_system
from lagsieve.terms import subsampling
from tests.runtime.threads import assert_uses_two_threads
from tests.systems import BILINEAR_COEFFICIENTS, simulate_bilinear_system
from tests.terms.helpers import get_coefficients, run_selection


@pytest.mark.parametrize("rule", ["inclusion", "step"])
def test_frequencies_match_separate_window_fits(rule):
    u, y = S1.generate_record(402)
    weights, window_search = np.abs(y), ls.Forward("gic")
    search = ls.Subsampling(window_search, rule, threshold=0.5, window=100, n_windows=6, stride=50)
    search.set_params(complete=False)
    selection = run_selection(u, y, search, weights=weights)
    step_counts = Counter()
    for window in (slice(start, start + 102) for start in range(0, 300, 50)):
        fitted_search = run_selection(
            u[window], y[window], window_search, weights=weights[window]
        ).search
        step_counts.update(
            (name, i + 1)
            for i, name in enumerate(fitted_search.candidates_.format_terms(fitted_search.support_))
        )
    table = selection.search.step_frequencies_
    assert {
        key: 6 * frequency for key, frequency in table.stack().items() if frequency
    } == pytest.approx(step_counts)
    frequencies = selection.search.frequencies_[rule]
    assert get_coefficients(selection).keys() == set(
        frequencies.index[frequencies > 0.5 if rule == "step" else frequencies >= 0.5]
    )
    assert selection.search.windows_[:2] == [(2, 102), (52, 152)]


def test_default_subsampling_removes_spurious_gic_terms():
    u, y = S1.generate_record(1000, seed=1)
    assert (
        get_coefficients(run_selection(u, y, ls.Forward("gic"), 3, weights=np.abs(y))).keys()
        > S1.terms
    )
    assert (
        get_coefficients(run_selection(u, y, ls.Subsampling(), 3, weights=np.abs(y))).keys()
        == S1.terms
    )


def test_each_experiment_can_be_one_window():
    u, y = zip(*(simulate_bilinear_system(80, seed=seed) for seed in range(6)), strict=True)
    selection = run_selection(list(u), list(y), ls.Subsampling(window="experiments"))
    assert selection.search.windows_ == [(80 * i + 2, 80 * i + 80) for i in range(6)]
    assert get_coefficients(selection).keys() == BILINEAR_COEFFICIENTS.keys()


def test_window_noise_model_is_used_in_final_fit():
    u, y = NOISY_SYSTEMS["B, coloured noise"].generate_record(1500)
    search = ls.Subsampling(ls.Exchange(), n_windows=3)
    noise = run_selection(u, y, search, 2, ls.Polynomial(3)).equation.noise
    assert noise.ma_coefficients == pytest.approx([0.8], abs=0.05)


def test_short_window_error_reports_row_and_term_counts():
    with pytest.raises(ValueError, match=r"window of 20 rows .* 15 terms, which needs 30"):
        run_selection(
            *simulate_bilinear_system(), ls.Subsampling(ls.Forward(n_terms=15), window=20)
        )


def test_completion_adds_correlated_terms_below_threshold():
    u, y = simulate_saturating_system(600)
    base_equation, completed_equation = (
        run_selection(u, y, ls.Subsampling(n_windows=5, complete=complete), 1, ls.Hinge()).equation
        for complete in (False, True)
    )
    assert set(base_equation.terms) < set(completed_equation.terms)
    assert completed_equation.noise.variance < 0.1**2 < base_equation.noise.variance


def test_task_is_picklable_and_contains_only_its_window(monkeypatch):
    u, y = simulate_bilinear_system(3000)
    search = ls.Subsampling(window=100, n_windows=4)
    with assert_uses_two_threads():
        expected = run_selection(u, y, search, n_jobs=2).search.step_frequencies_

    def map_pickled_tasks(function, tasks, n_jobs):
        messages = [pickle.dumps((function, task)) for task in tasks]
        assert max(map(len, messages)) < u.nbytes / 3
        return [function(task) for function, task in map(pickle.loads, messages)]

    monkeypatch.setattr(subsampling, "map_tasks", map_pickled_tasks)
    assert run_selection(u, y, search).search.step_frequencies_.equals(expected)
