import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter
from sklearn.utils.estimator_checks import check_estimator

import lagsieve as ls
from benchmarks.tables.additive import generate_correlated
from benchmarks.variable_problems import PROBLEMS
from lagsieve.variables.additive import pilot
from tests.runtime.threads import assert_uses_two_threads


def select_names(X, y, **parameters):
    return set(ls.AdditiveSelector(**parameters).fit(X, y).get_feature_names_out())


@pytest.mark.filterwarnings("ignore")
def test_passes_scikit_learn_estimator_checks():
    check_estimator(ls.AdditiveSelector())


@pytest.mark.parametrize("name", ["additive", "additive, smooth input", "pure noise"])
def test_selects_true_lags(name):
    X, y, expected = PROBLEMS[name](1000)
    assert select_names(X, y) == expected


@pytest.mark.parametrize(
    ("row_count", "variable_count"), [(500, 10), (500, 50), (200, 400), (30_000, 10)]
)
def test_selects_true_variables_among_correlated_candidates(row_count, variable_count):
    X, y, expected = generate_correlated(1000, row_count, variable_count)
    assert select_names(X, y) == expected


def test_published_settings_select_true_lags():
    X, y, expected = PROBLEMS["additive"](1000)
    assert select_names(X, y, smoother="constant", bandwidth="rule") == expected


def test_fitted_attributes_are_consistent():
    X, y, expected = generate_correlated(1)
    selector = ls.AdditiveSelector().fit(X, y)
    components, contributions = selector.components_, selector.contributions(X)
    assert set(components.index[components.garrote > 0]) == set(selector.curves_) == expected
    assert selector.predict(X) == pytest.approx(
        contributions.to_numpy().sum(axis=1) + selector.intercept_
    )
    assert components.effect[list(contributions)].tolist() == pytest.approx(
        contributions.std(ddof=0).tolist()
    )
    assert components.freedom["x1"] < 2 < components.freedom["x3"]
    scores = selector.path_scores_
    assert scores.criterion.idxmin() == selector.penalty_
    assert scores.rmse[selector.penalty_] == pytest.approx(np.std(y - selector.predict(X)))
    assert scores.n_variables.max() > 4
    assert select_names(X, y, penalty=selector.penalty_ * 1.01) == expected
    assert select_names(X, y, penalty=selector.path_.index[0] * 1.01) == set()


def test_curves_match_true_components_and_extrapolate_linearly():
    X, y, _ = generate_correlated(2, 5000)
    selector = ls.AdditiveSelector().fit(X, y)
    curve = selector.curves_["x3"].loc[-2:2]
    assert curve.to_numpy() == pytest.approx(np.sin(2 * curve.index), abs=0.12)
    extrapolations = selector.contributions(X[:3].assign(x1=[-50, 0, 50], x5=[10, 20, 30]))
    assert extrapolations.x1.tolist() == pytest.approx([-50, 0, 50], abs=3)
    assert np.diff(extrapolations.x5, 2) == pytest.approx(0, abs=1e-9)


def test_result_is_invariant_to_units_column_order_and_threads():
    X, y, expected = generate_correlated(3, 50_000)
    reference = ls.AdditiveSelector(n_jobs=1).fit(X, y)
    with assert_uses_two_threads():
        parallel_selector = ls.AdditiveSelector(n_jobs=2).fit(X, y)
    assert (parallel_selector.predict(X) == reference.predict(X)).all()
    transformed_table = (X * np.logspace(-5, 5, 10) + np.logspace(-1, 9, 10)).iloc[:, ::-1]
    selector = ls.AdditiveSelector().fit(transformed_table, 1e6 * y - 1e9)
    assert set(selector.get_feature_names_out()) == expected
    assert (selector.predict(transformed_table) + 1e9) / 1e6 == pytest.approx(
        reference.predict(X), abs=1e-4
    )


def test_handles_constant_duplicate_binary_and_heavy_tailed_columns():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.standard_cauchy((500, 4)), columns=list("abcd"))
    X = X.assign(
        constant=3.0, duplicate=2 * X.a, switch=rng.integers(0, 2, 500), irrelevant=X.d > 0
    )
    y = np.tanh(X.a) + 0.5 * X.b + X.switch + rng.normal(0, 0.2, 500)
    assert select_names(X, y) == {"a", "b", "switch"}


def test_selects_nearly_collinear_lags_without_noise():
    u = lfilter([1], np.poly([0.9, 0.9]), np.random.default_rng(0).standard_normal(3000))
    y = lfilter([0, 1], np.poly([0.99, 0.98]), u)
    assert select_names(*ls.lag_table(u, y + 1000, 2, 10)) == {"y[t-1]", "y[t-2]", "u[t-1]"}


def test_selects_all_or_no_variables_and_warns_at_limit(monkeypatch):
    X = np.random.default_rng(0).standard_normal((300, 15))
    assert len(select_names(X, X.sum(axis=1))) == 15
    for table in X, np.ones_like(X):
        selector = ls.AdditiveSelector().fit(table, np.full(300, 7.0))
        assert not selector.get_support().any()
        assert selector.predict(X[:2]).tolist() == [7, 7]
    monkeypatch.setattr(pilot, "MAX_SELECTED_VARIABLES", 5)
    with pytest.warns(UserWarning, match="limit of 5 variables"):
        select_names(X, X @ 2.0 ** np.arange(15))


@pytest.mark.parametrize("seed", range(5))
def test_variable_that_only_scales_noise_is_dropped(seed):
    X, y, expected = generate_correlated(seed)
    noise = X.x9 * np.random.default_rng(seed + 100).standard_normal(len(y))
    assert select_names(X, y + noise) == expected


def test_scalar_bandwidth_equals_single_element_list():
    X, y, _ = generate_correlated(0)
    scalar_selector, list_selector = (
        ls.AdditiveSelector(bandwidth=h).fit(X, y) for h in (0.3, [0.3])
    )
    assert scalar_selector.components_.equals(list_selector.components_)
    assert set(scalar_selector.components_.bandwidth.dropna()) == {0.3}


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *[("bandwidth", value) for value in (0, np.nan, [0.3, 0.3], "wide", None)],
        *[("penalty", value) for value in (-1, np.nan, "cv")],
        ("smoother", "cubic"),
        ("n_grid", 1),
    ],
)
def test_invalid_parameter_error_names_parameter(name, value):
    with pytest.raises(ValueError, match=name):
        select_names(*generate_correlated(0)[:2], **{name: value})


def test_too_many_variables_raises():
    with pytest.raises(ValueError, match="1,001 variables, which exceeds the limit of 1,000"):
        select_names(np.zeros((5, 1001)), np.zeros(5))
