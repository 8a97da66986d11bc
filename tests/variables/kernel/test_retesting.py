"""Retesting and reported test results of KernelSelector, on long and closed-loop records."""

import numpy as np
import pandas as pd
import pytest

import lagsieve as ls
from benchmarks import variable_problems as problems
from lagsieve.report.selector_text import generate_selector_blocks
from lagsieve.variables.kernel import retesting
from tests.runtime.threads import assert_uses_two_threads


def format_summary(selector):
    return "\n".join(line for block in generate_selector_blocks(selector) for line in block)


def select_names(X, y, **parameters):
    return set(ls.KernelSelector(**parameters).fit(X, y).get_feature_names_out())


def make_normal_table(row_count):
    *columns, noise = np.random.default_rng(0).standard_normal((5, row_count))
    return pd.DataFrame(dict(zip("abcd", columns, strict=True))), noise


def test_ranking_reports_p_value_of_strongest_test():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.uniform(-1, 1, (1000, 4)), columns=list("abcd"))
    ranking = ls.KernelSelector().fit(X, np.cos(12 * X.a) + rng.normal(0, 0.1, 1000)).ranking_
    assert list(ranking.index[ranking.selected]) == ["a"]
    assert ranking.test["a"] == "paired"
    assert ranking.p_value["a"] < 1e-50


def test_long_record_distinguishes_small_from_insignificant_effects():
    X, noise = make_normal_table(200_000)  # t is 36 for b, and 11 for c
    selector = ls.KernelSelector().fit(X, np.sin(2 * X.a) + 0.08 * X.b + 0.025 * X.c + noise)
    assert list(selector.get_feature_names_out()) == ["a", "b"]
    assert selector.ranking_.unique_gain["b"] == pytest.approx(0.08**2, rel=0.5)
    assert selector.dropped_.reason.to_dict() == {"c": "too small", "d": "not significant"}
    assert selector.dropped_.gain["c"] == pytest.approx(0.025**2, rel=0.35)
    assert "c" not in selector.borderline_
    summary = format_summary(selector)
    assert "Scored: 5,000 of 200,000 rows; dropped variables were then tested on all" in summary
    assert "significant but with a gain below min_gain=0.2%: c (" in summary
    assert "Dropped, not significant: d" in summary


@pytest.mark.parametrize(
    "effect",
    [lambda X: 6 * (X.b > 3), lambda X: 4 * (X.a > 2.75) * X.b, lambda X: 0.14 * np.sin(8 * X.b)],
    ids=["far tail", "rare regime", "oscillation"],
)
def test_bin_test_detects_effects_missed_on_search_sample(effect):
    X, noise = make_normal_table(60_000)
    selector = ls.KernelSelector(max_rows=1000).fit(X, X.a + effect(X) + noise)
    assert list(selector.get_feature_names_out()) == ["a", "b"]
    assert selector.ranking_.test["b"] == "bins"


def test_decisive_pilot_results_skip_pass_over_all_rows(monkeypatch):
    # b and c each gain 0.8%, so only the retest adds them
    X, noise = make_normal_table(60_000)
    messages = []
    monkeypatch.setattr(retesting, "log_progress", messages.append)
    assert select_names(X, X.a + 0.09 * (X.b + X.c) + noise, max_rows=1000) == {"a", "b", "c"}
    assert [line for line in messages if "60,000" in line] == [
        "testing 1 dropped variables on 60,000 rows"
    ]


def test_segmented_score_test_is_independent_of_thread_count():
    X, noise = make_normal_table(50_000)
    with assert_uses_two_threads():
        parallel_results = retesting._run_segmented_score_test(
            2, X.T.to_numpy()[:2], X.T.to_numpy()[2:], noise, 0
        )
    serial_results = retesting._run_segmented_score_test(
        1, X.T.to_numpy()[:2], X.T.to_numpy()[2:], noise, 0
    )
    assert np.array_equal(serial_results, parallel_results)


def test_smoother_bias_causes_no_false_selection_on_long_record():
    X, y, expected = problems.BREAKPOINT_PROBLEMS["saturation, smooth input"](0, row_count=30_000)
    assert select_names(X, y) == expected


@pytest.mark.parametrize(
    ("name", "min_success_count"), [("Chen-Billings, smooth input", 8), ("Narendra", 3)], ids=str
)
def test_weak_collinear_variable_is_selected_in_short_record(name, min_success_count):
    datasets = map(problems.HARD_PROBLEMS[name], range(10))
    assert sum(select_names(X, y) == expected for X, y, expected in datasets) >= min_success_count


@pytest.mark.filterwarnings("ignore:a controller")
@pytest.mark.parametrize("name", problems.CLOSED_LOOP_PROBLEMS)
def test_plant_variables_are_selected_in_closed_loop(name):
    datasets = map(problems.CLOSED_LOOP_PROBLEMS[name], range(3))
    assert sum(select_names(X, y) == expected for X, y, expected in datasets) >= 2


@pytest.mark.filterwarnings("ignore:a controller")
def test_dropped_table_reports_each_reason():
    X, y, _ = problems.CLOSED_LOOP_PROBLEMS["first order"](0, row_count=500)
    X = X[["y[t-1]", "u[t]", "u[t-1]", "u[t-5]"]].assign(offset=1.0, copy=2 * X["y[t-1]"])
    selector = ls.KernelSelector(1, exclude="u[t-5]").fit(X, y)
    assert selector.dropped_.reason.to_dict() == {
        "u[t]": "feedback",
        "u[t-1]": "size",
        "u[t-5]": "excluded",
        "offset": "constant",
        "copy": "duplicate",
    }
    assert "Feedback: u depends on the output" in format_summary(selector)
    assert "u[t]" in select_names(X, y, include="u[t]")


def test_exact_search_summary_states_certification_scope():
    X, noise = make_normal_table(200)
    tuned_summary, fixed_summary = (
        format_summary(ls.KernelSelector(2, search="exact", bandwidth=h).fit(X, X.a * X.b + noise))
        for h in ("auto", 1.0)
    )
    assert all(
        "on the scored rows at these bandwidths" in summary
        for summary in (tuned_summary, fixed_summary)
    )
    assert "retuned bandwidths" in tuned_summary
    assert "retuned bandwidths" not in fixed_summary


def test_whiteness_rule_uses_paper_lags_and_reports_static_table():
    X, y, _ = problems.generate_friedman(0)
    selector = ls.KernelSelector(size="whiteness", whiteness_lags="paper")
    assert selector.fit(X, y).whiteness_.lags == X.shape[1] - 1
    assert "needs time-ordered rows" in selector.fit(X, y, groups=range(len(y))).stop_reason_


def test_exact_fit_skips_whiteness_test():
    X, _ = make_normal_table(300)
    assert not ls.KernelSelector().fit(X, X.a - X.b).whiteness_.tested
