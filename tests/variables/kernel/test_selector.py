import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import check_estimator

import lagsieve as ls
from benchmarks import variable_problems as problems
from tests.runtime.threads import assert_uses_two_threads
from tests.systems import simulate_bilinear_system


def select_names(X, y, **parameters):
    return set(ls.KernelSelector(**parameters).fit(X, y).get_feature_names_out())


def make_data(row_count=200, variable_count=4, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.uniform(-1, 1, (row_count, variable_count))
    return X, np.sin(3 * X[:, 0]) + X[:, 2] + rng.normal(0, 0.1, row_count)


@pytest.mark.filterwarnings("ignore")
def test_passes_scikit_learn_estimator_checks():
    check_estimator(ls.KernelSelector())
    pipeline = make_pipeline(ls.KernelSelector(), LinearRegression()).fit(*make_data())
    assert len(pipeline[-1].coef_) == 2


@pytest.mark.parametrize("name", problems.PROBLEMS)
def test_selects_true_variables(name):
    X, y, expected = problems.PROBLEMS[name](0)
    assert select_names(X, y) == expected


@pytest.mark.parametrize("name", problems.HARD_PROBLEMS)
def test_selects_weak_variables_in_long_record(name):
    datasets = (problems.HARD_PROBLEMS[name](seed, row_count=6000) for seed in range(3))
    assert sum(select_names(X, y) == expected for X, y, expected in datasets) >= 2


def test_region_test_detects_localized_effect():
    fits = [
        ls.KernelSelector().fit(*problems.generate_switching(problems.draw_gaussian_input, s)[:2])
        for s in range(6)
    ]
    rows = pd.concat(fit.ranking_.query("selected") for fit in fits).loc[["u[t-3]"]]
    assert ((rows.t < 2) & (rows.test == "region") & (rows.p_value < 0.005)).any()


def test_nearly_significant_variable_is_retested_after_retuning():
    X, y, expected = problems.generate_switching(problems.draw_gaussian_input, 213)
    assert select_names(X, y) == expected


def test_detects_oscillating_effects_and_interactions():
    X, _ = make_data(500, 12)
    assert select_names(X, np.sin(14 * X[:, 3]) + X[:, 1]) == {"x1", "x3"}
    assert select_names(X, X[:, 2] * X[:, 5] * X[:, 9]) == {"x2", "x5", "x9"}


def test_selects_all_or_no_variables():
    X, _ = make_data(300, 12)
    full_selector = ls.KernelSelector().fit(X, X.sum(axis=1))
    assert full_selector.support_.all()
    assert full_selector.stop_reason_ == "the fit is exact"
    for y in (np.random.default_rng(2).normal(5, 1, 300), np.full(300, 0.1)):
        empty_selector = ls.KernelSelector().fit(X, y)
        assert not empty_selector.support_.any()
        assert empty_selector.predict(X[:3]) == pytest.approx(y.mean())
        assert empty_selector.whiteness_.white
        assert not empty_selector.ranking_.selected.any()


def test_many_small_effects_are_selected_jointly():
    X, _ = make_data(100, 20)
    assert len(select_names(X, X.sum(axis=1) + np.random.default_rng(1).normal(0, 0.1, 100))) == 20


def test_handles_noise_free_and_very_short_records():
    assert select_names(*ls.lag_table(*simulate_bilinear_system(noise_std=0))) == {
        "y[t-1]",
        "u[t-1]",
        "u[t-2]",
    }
    X, _ = make_data(12, 6)
    assert select_names(X, 2 * X[:, 4]) == {"x4"}


def test_handles_constant_duplicate_and_binary_columns():
    X, y = make_data()
    table = pd.DataFrame(
        {"constant": 1.0, "a": X[:, 0], "duplicate": -2 * X[:, 0], "on": X[:, 1] > 0}
    )
    y = np.sin(3 * table.a) * (2 * table.on - 1)
    assert select_names(table, y) == {"a", "on"}
    assert select_names(table, y, exclude="a") == {"duplicate", "on"}


def test_result_is_invariant_to_units_offsets_and_column_order():
    X, y = make_data()
    transformed_table = (X * [1e-6, 1, 1e8, 3] + [0, 1e6, 1e12, -7])[:, ::-1]
    reference = ls.KernelSelector().fit(X, y)
    selector = ls.KernelSelector().fit(transformed_table, 1e4 * y + 1e8)
    assert list(selector.support_[::-1]) == list(reference.support_)
    assert (selector.predict(transformed_table) - 1e8) / 1e4 == pytest.approx(
        reference.predict(X), abs=1e-7
    )
    assert list(selector.rss_) == pytest.approx(list(1e8 * reference.rss_))


def test_result_is_invariant_to_threads_refitting_and_pickling():
    X, y = make_data(2500)
    reference = ls.KernelSelector(n_jobs=1).fit(X, y)
    selector = ls.KernelSelector(n_jobs=2).fit(X[:99], X[:99, 1])
    assert selector.ranking_.index[0] == "x1"
    with assert_uses_two_threads():
        selector = pickle.loads(pickle.dumps(selector.fit(X, y)))
    assert np.array_equal(selector.predict(X), reference.predict(X))
    pd.testing.assert_frame_equal(selector.ranking_, reference.ranking_)


def test_in_sample_loss_uses_all_rows():
    X, y = make_data(2000)
    weights = np.maximum(1 - ((X[:, :1] - X[:, 0]) / 0.2) ** 2, 0)
    expected = np.mean((y - weights @ y / weights.sum(axis=1)) ** 2)
    assert ls.KernelSelector(1, **problems.PUBLISHED_SETTINGS).fit(X, y).loss([0]) == pytest.approx(
        expected
    )


def test_predict_uses_rows_outside_search_sample():
    X, y = make_data(20_000)
    points = 0.9 * X[:300]
    expected = np.sin(3 * points[:, 0]) + points[:, 2]
    short_rmse, long_rmse = (
        ls.rmse(
            expected,
            ls.KernelSelector(max_rows=500).fit(X[:row_count], y[:row_count]).predict(points),
        )
        for row_count in (500, 20_000)
    )
    assert long_rmse < short_rmse / 2


def test_scalar_and_list_bandwidths_are_equivalent_and_unmodified():
    scalar_selector, list_selector = (
        ls.KernelSelector(bandwidth=h).fit(*make_data()) for h in (0.3, [0.3])
    )
    assert list(scalar_selector.bandwidth_) == list(list_selector.bandwidth_) == [0.3] * 4
    assert (scalar_selector.bandwidth, list_selector.bandwidth) == (0.3, [0.3])
    assert scalar_selector.loss([0, 2]) == list_selector.loss(["x0", "x2"])


@pytest.mark.parametrize(
    "parameters",
    [{"bandwidth": h} for h in ([0.3, 0.3], 0, np.nan, -1, "wide", None, [[1]])]
    + [{"n_variables": 5}, {"n_variables": 1.5}, {"smoother": "cubic"}, {"kernel": "box"}]
    + [{"gap": -1}, {"gap": 200}, {"min_gain": 1}, {"include": "z"}, {"exclude": [4]}]
    + [{"include": 0, "exclude": 0}, {"leave_out": False}, {"max_rows": 0}, {"include": 1.5}],
    ids=str,
)
def test_invalid_parameter_error_names_parameter(parameters):
    with pytest.raises(ValueError, match=next(iter(parameters))):
        ls.KernelSelector(**parameters).fit(*make_data())


def test_respects_include_exclude_and_size_parameters():
    X, y = make_data()
    assert select_names(X, y, include=[3], exclude=["x2"]) == {"x0", "x3"}
    assert [len(select_names(X, y, n_variables=size)) for size in range(5)] == [0, 1, 2, 3, 4]
    assert select_names(X, y, max_variables=1) == {"x0"}


def test_whiteness_rule_stops_at_white_residuals():
    u, y = simulate_bilinear_system()
    selector = ls.KernelSelector(size="whiteness").fit(*ls.lag_table(u, y, 3, 3))
    assert {"y[t-1]", "u[t-2]"} <= set(selector.get_feature_names_out())
    assert selector.stop_reason_ == "the residuals are white"
    assert selector.whiteness_.white


def test_gap_reduces_spurious_regression_between_random_walks():
    walks = np.random.default_rng(0).normal(size=(600, 5)).cumsum(axis=0)
    gap_selector, no_gap_selector = (
        ls.KernelSelector(gap=g).fit(walks[:, 1:], walks[:, 0]) for g in ("auto", 0)
    )
    assert gap_selector.gap_ == 30
    assert gap_selector.support_.sum() < no_gap_selector.support_.sum()


def test_gap_does_not_cross_experiments():
    X, y = make_data(40)
    selector = ls.KernelSelector(0, gap=100).fit(X, y, groups=np.arange(40) // 20)
    assert selector.residuals_[:20] == pytest.approx(y[:20] - y[20:].mean())


def test_ranking_is_consistent_with_rss_and_residuals():
    X, y, expected = problems.generate_friedman(0)
    selector = ls.KernelSelector().fit(X, y)
    ranking = selector.ranking_
    assert list(ranking.selected) == [True] * 5 + [False] * 2
    assert list(ranking.strength > 1) == list(ranking.selected)
    assert list(ranking.gain) == pytest.approx(list(-selector.rss_.pct_change()[1:]))
    assert selector.rss_[5] == pytest.approx(selector.loss(expected))
    assert selector.rss_[5] == pytest.approx(np.mean(selector.residuals_**2))
    assert selector.borderline_ == []


def test_nearly_collinear_variable_is_listed_in_stand_ins():
    X, y = make_data()
    X[:, 3] = X[:, 2] + np.random.default_rng(1).normal(0, 0.002, 200)
    selector = ls.KernelSelector().fit(X, y)
    assert selector.stand_ins_ in ({"x2": ["x3"]}, {"x3": ["x2"]})


def test_dependence_reports_functions_of_selected_variables():
    X, y, _ = problems.generate_example_5_1(0, input_noise=0.02)
    X["independent"] = np.random.default_rng(1).normal(size=len(X))
    dependence = ls.KernelSelector(2, include=["x3", "x5"]).fit(X, y).dependence_
    assert set(dependence.index[dependence.determined]) == {"x1", "x2", "x4", "x6", "x7", "x8"}
    assert dependence.r_squared["independent"] < 0.05
