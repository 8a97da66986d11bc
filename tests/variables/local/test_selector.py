import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter
from sklearn.utils.estimator_checks import check_estimator

import lagsieve as ls
from benchmarks.tables.local import POINTS, TRUE_ACTIVE_SETS
from benchmarks.variable_problems import (
    PROBLEMS,
    draw_gaussian_input,
    generate_switching,
    make_uniform_sampler,
)
from tests.runtime.threads import assert_uses_two_threads


def make_switching_table(draw_input=None, lag_count=4, row_count=2000):
    X, y, _ = generate_switching(draw_input or make_uniform_sampler(3), 1000, row_count)
    return X.iloc[:, :lag_count], y


def make_static_table(function, row_count=2000, variable_count=4, noise_std=0.1):
    rng = np.random.default_rng(0)
    X = rng.uniform(-2, 2, (row_count, variable_count))
    return X, function(*X.T) + rng.normal(0, noise_std, row_count)


@pytest.fixture(scope="module")
def fitted_selector():
    return ls.LocalSelector().fit(*make_switching_table())


@pytest.mark.filterwarnings("ignore")
def test_passes_scikit_learn_estimator_checks():
    check_estimator(ls.LocalSelector())


@pytest.mark.parametrize(
    "draw_input", [make_uniform_sampler(3), draw_gaussian_input], ids=["uniform", "gaussian"]
)
@pytest.mark.parametrize("lag_count", [4, 8])
def test_recovers_each_region_of_switching_system(draw_input, lag_count):
    selector = ls.LocalSelector().fit(*make_switching_table(draw_input, lag_count))
    selection = selector.select_at(np.pad(POINTS, [(0, 0), (0, lag_count - 4)]))
    assert selection.active == TRUE_ACTIVE_SETS
    expected_gradient = [[0, 0, 0, 1], [0, 1.5, 0, 2], [0, 0, 1.5, 1.5], [1, 0, 0, 0]]
    assert selection.gradient[:, :4] == pytest.approx(np.array(expected_gradient), abs=0.25)
    assert selection.value == pytest.approx([1, 3, 2.25, -1.5], abs=0.15)
    assert selector.get_support().tolist() == [True] * 4 + [False] * (lag_count - 4)


def test_regimes_match_switching_system(fitted_selector):
    regimes = fitted_selector.regimes_
    assert sorted(map(list, regimes.variables)) == sorted(TRUE_ACTIVE_SETS)
    assert regimes.share.tolist() == pytest.approx([1 / 2, 1 / 6, 1 / 6, 1 / 6], abs=0.04)
    assert regimes["where"][0] == "u[t-1] > 0"
    assert "u[t-1] <= 0 and -1 < u[t-2] <= 1" in set(regimes["where"])
    assert fitted_selector.regime_ranges_.loc[0, "u[t-1]"].tolist() == pytest.approx(
        [0.15, 1.5, 2.85], 0.3
    )
    assert (
        fitted_selector.regime_at(make_switching_table()[0]) == fitted_selector.row_regimes_
    ).all()


def test_select_at_accepts_list_dict_series_and_frame(fitted_selector):
    names = fitted_selector.variables_
    expected = fitted_selector.select_at(POINTS).to_frame()
    assert (
        fitted_selector.select_at(pd.DataFrame(POINTS, columns=names)[names[::-1]]).active
        == TRUE_ACTIVE_SETS
    )
    values_by_name = dict(zip(names, POINTS[1], strict=True))
    for point in list(POINTS[1]), values_by_name, pd.Series(values_by_name)[::-1]:
        assert fitted_selector.select_at(point).gradient[0] == pytest.approx(
            expected.loc[1].to_numpy()
        )
    assert fitted_selector.select_at({"u[t-1]": [1.5, -1.5]}).active == [["u[t-4]"], ["u[t-1]"]]


@pytest.mark.parametrize(
    ("points", "message"),
    [([1, 2], "each of the 4 variables"), ({"v": 1}, "'v'"), ([0, np.nan, 0, 0], r"u\[t-2\]")],
)
def test_invalid_points_raise(fitted_selector, points, message):
    with pytest.raises(ValueError, match=message):
        fitted_selector.select_at(points)


def test_distant_point_is_unsupported_but_predicted(fitted_selector):
    points = pd.DataFrame(
        [[1, 0, 0, 30], [1, 0, 1e6, 1], [1, 0, 0, 1]], columns=fitted_selector.variables_
    )
    selection = fitted_selector.select_at(points)
    assert selection.supported.tolist() == [False, False, True]
    assert not selection.support[:2].any()
    assert np.isnan([*selection.value[:2], *selection.gradient[:2].flat]).all()
    assert fitted_selector.regime_at(points).tolist() == [-1, -1, 0]
    assert fitted_selector.predict(points) == pytest.approx([30, 1, 1], rel=0.1)


def test_data_gap_and_empty_neighborhood_are_unsupported():
    X, y = make_static_table(lambda a, b: a + b, variable_count=2)
    X[:, 0] += 10 * np.sign(X[:, 0])
    selection = ls.LocalSelector().fit(X, y).select_at([[0, 0], [11, 0]])
    assert selection.supported.tolist() == [False, True]
    narrow_selector = ls.LocalSelector(bandwidth=0.2).fit(*make_switching_table())
    assert narrow_selector.unsupported_share_ > 0.9
    assert not narrow_selector.select_at(POINTS).supported.any()


def test_variable_with_zero_slope_is_inactive():
    selector = ls.LocalSelector().fit(*make_static_table(lambda a, b, c, d: a * b + c**2))
    selection = selector.select_at([[0, 1, 0, 0], [1, 0, 1, 0], [0, 0, 0, 1]])
    assert selection.active == [["x0"], ["x1", "x2"], []]


def test_slopes_are_accurate_near_smooth_splits_and_kinks():
    b = np.linspace(-1.5, 1.5, 13)
    points = np.column_stack([0 * b, b, 0 * b, 0 * b])
    for curve, slope in (np.exp, np.exp(b)), (lambda b: b**3 / 2, 1.5 * b**2):
        selector = ls.LocalSelector().fit(*make_static_table(lambda a, b, c, d, f=curve: a + f(b)))
        assert ls.rmse(slope, selector.select_at(points).gradient[:, 1]) < 0.05
    kink_selector = ls.LocalSelector().fit(*make_static_table(lambda a, b, c, d: a + abs(b)))
    selection = kink_selector.select_at({"x1": [-0.15, 0.15]})
    assert selection.gradient[:, 1] == pytest.approx([-1, 1], abs=0.1)


def test_pure_switching_variable_is_selected():
    selector = ls.LocalSelector().fit(
        *make_static_table(lambda a, b, c, d: np.where(a > 0.5, b, c))
    )
    assert selector.get_support().tolist() == [True, True, True, False]
    assert selector.shares_.loc["x0", ["active", "switches"]].tolist() == pytest.approx(
        [0, 0.375], abs=0.03
    )


def test_handles_oblique_boundary_and_weak_effect():
    oblique_selector = ls.LocalSelector().fit(
        *make_static_table(lambda a, b, c, d: np.where(a + b > 0, c, 2 * d))
    )
    assert oblique_selector.select_at([[1, 1, 1, 1], [-1, -1, 1, 1]]).active == [["x2"], ["x3"]]
    weak_effect_selector = ls.LocalSelector().fit(
        *make_static_table(lambda a, b, c, d: a + 0.2 * b, noise_std=1)
    )
    assert weak_effect_selector.select_at([1, 1, 0, 0]).active == [["x0", "x1"]]


def test_handles_more_variables_than_rows():
    X, y = make_static_table(lambda *x: x[7] + x[150] * x[299], row_count=200, variable_count=300)
    assert ls.LocalSelector().fit(X, y).get_support(indices=True).tolist() == [7, 150, 299]


def test_handles_constant_duplicate_binary_and_heavy_tailed_columns():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.standard_cauchy((1000, 3)), columns=list("abc"))
    X = X.assign(constant=3.0, duplicate=2 * X.a, on=rng.integers(0, 2, 1000))
    selector = ls.LocalSelector().fit(X, X.a + np.tanh(X.b) + X.on + rng.normal(0, 0.1, 1000))
    assert set(selector.get_feature_names_out()) == {"a", "b", "on"}
    assert {"a", "b"} <= set(
        selector.select_at({"a": 0, "duplicate": 0, "b": 0, "on": 1}).active[0]
    )


def test_gradient_is_exact_for_nearly_collinear_lags_without_noise():
    u = lfilter([1], np.poly([0.9, 0.9]), np.random.default_rng(0).standard_normal(3000))
    X, y = ls.lag_table(u, lfilter([0, 1], np.poly([0.99, 0.98]), u), 2, 5)
    selection = ls.LocalSelector().fit(X, y).select_at(X[500:501])
    assert selection.gradient[0] == pytest.approx([1.97, -0.9702, 1, 0, 0, 0, 0], abs=1e-3)


def test_selects_all_or_no_variables():
    X, y, _ = PROBLEMS["pure noise"](1000)
    assert ls.LocalSelector().fit(X, X.sum(axis=1)).get_support().all()
    noise_datasets = [PROBLEMS["pure noise"](seed)[:2] for seed in range(1000, 1020)]
    assert (
        sum(ls.LocalSelector().fit(*dataset).get_support().any() for dataset in noise_datasets) <= 2
    )
    for table, target in (X, 0 * y + 7), (0 * X, y):
        selector = ls.LocalSelector().fit(table, target)
        assert not selector.get_support().any()
        assert selector.predict(X[:2]) == pytest.approx(target.mean())


def test_result_is_invariant_to_units_column_order_and_threads(fitted_selector):
    X, y = make_switching_table()
    with assert_uses_two_threads():
        parallel_predictions = ls.LocalSelector(n_jobs=2).fit(X, y).predict(X)
    assert (ls.LocalSelector(n_jobs=1).fit(X, y).predict(X) == parallel_predictions).all()
    scales = np.array([1e-4, 1, 50, 1e6])
    transformed_table = (X * scales + 1e4 * scales).iloc[:, ::-1]
    selection = (
        ls.LocalSelector().fit(transformed_table, 1e3 * y + 1e7).select_at(transformed_table[:200])
    )
    expected = fitted_selector.select_at(X[:200]).gradient
    assert selection.gradient[:, ::-1] * scales / 1e3 == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize(
    ("name", "value"),
    [*[("bandwidth", h) for h in (0, np.nan, [1, 1])], ("penalty", -1), ("min_share", 0)],
)
def test_invalid_parameter_error_names_parameter(name, value):
    with pytest.raises(ValueError, match=name):
        ls.LocalSelector(**{name: value}).fit(*make_switching_table(row_count=50))
