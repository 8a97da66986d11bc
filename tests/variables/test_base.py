import numpy as np
import pandas as pd
import polars as pl
import pytest

import lagsieve as ls
from lagsieve.variables.base import Selector
from tests.systems import simulate_bilinear_system, simulate_pi_loop

SELECTORS = [ls.KernelSelector, ls.AdditiveSelector, ls.LocalSelector]


class LinearSelector(Selector):
    """Selects every candidate, fits a linear model, and exposes its training table."""

    def _select_variables(self, table):
        self.table_ = table
        self.slopes_ = np.linalg.lstsq(table.columns.T, table.target)[0]
        return table.candidates

    def _predict_standardized(self, points):
        return points @ self.slopes_

    def _get_result_table(self):
        return pd.DataFrame(self.slopes_)


@pytest.fixture
def frame():
    return pd.DataFrame(np.random.default_rng(0).normal(size=(30, 2)), columns=["a", "b"])


@pytest.mark.parametrize("frame_type", [pd.DataFrame, pl.DataFrame])
def test_constant_and_duplicate_columns_are_dropped_and_names_are_matched(frame, frame_type):
    a, b = frame.to_numpy().T
    X = frame_type({"constant": a * 0 + 0.1, "a": a, "b": 1e9 + b, "duplicate": 3 - 2 * a})
    selector = LinearSelector().fit(X, a - b)
    assert list(selector.get_feature_names_out()) == ["a", "b"]
    assert selector.predict(X[["b", "duplicate", "constant", "a"]]) == pytest.approx(
        a - b, abs=1e-5
    )


def test_transform_matches_columns_by_name(frame):
    selector = LinearSelector().fit(frame.assign(b=1), frame.a)
    assert selector.transform(frame[["b", "a"]])[:, 0] == pytest.approx(frame.a.to_numpy())


@pytest.mark.parametrize("selector_type", SELECTORS)
def test_html_repr_shows_result_and_escapes_names(frame, selector_type):
    X = frame.rename(columns={"a": "<script>"})
    assert "<table" not in selector_type()._repr_mimebundle_()["text/html"]
    html = selector_type().fit(X, frame.a)._repr_mimebundle_()["text/html"]
    assert "kept 1 of 2" in html
    assert "&lt;script&gt;" in html.split("<table")[1]
    assert "<script>" not in html
    assert "kept 0 of 2 variables: none" in selector_type().fit(X, 0 * frame.a)._repr_html_()
    with pytest.raises(ValueError, match="n_jobs"):
        selector_type(n_jobs=0).fit(X, frame.a)


def test_segments_follow_lag_table_index_after_shuffling():
    y = np.arange(12.0)
    X, target = ls.lag_table(None, [np.where(y == 5, np.nan, y), y[:4] + 20], 1)
    order = np.random.default_rng(0).permutation(len(X))
    selector = LinearSelector().fit(X.iloc[order], target.iloc[order])
    values = selector.y_scaling_.inverse_transform(selector.table_.target).round()
    segment_labels = selector.table_.segment_labels
    segments = {tuple(values[segment_labels == label]) for label in segment_labels}
    assert segments == {(1, 2, 3, 4), (7, 8, 9, 10, 11), (21, 22, 23)}


def test_groups_split_table_into_experiments(frame):
    table = LinearSelector().fit(frame, frame.a, groups=["first"] * 10 + ["second"] * 20).table_
    assert list(np.flatnonzero(np.diff(table.times) != 1)) == [9]


@pytest.mark.parametrize(
    ("cell", "message"),
    [(np.nan, "'b' in X is NaN at row 3"), (np.inf, "'b' in X is inf"), ("off", "'off' at row 3")],
)
def test_invalid_cell_error_names_column_and_row(frame, cell, message):
    with pytest.raises(ValueError, match=message):
        LinearSelector().fit(frame.assign(b=[0, 1, 2, cell, *range(26)]), frame.a)


def test_invalid_target_or_groups_raises(frame):
    with pytest.raises(ValueError, match="X has 30 rows but y has 29"):
        LinearSelector().fit(frame, frame.a[1:])
    with pytest.raises(ValueError, match="one output at a time"):
        LinearSelector().fit(frame, frame)
    with pytest.raises(ValueError, match="groups"):
        LinearSelector().fit(frame, frame.a, groups=[0, 1])


@pytest.mark.parametrize("selector_type", SELECTORS)
@pytest.mark.parametrize("signal_index", [0, 1], ids=["u", "y"])
def test_sentinel_value_does_not_change_selection(selector_type, signal_index):
    signals = list(simulate_bilinear_system())
    reference = selector_type().fit(*ls.lag_table(*signals, 3, 3))
    signals[signal_index][250] = -9999
    with pytest.warns(UserWarning, match="sentinel value, such as -9999"):
        selector = selector_type().fit(*ls.lag_table(*signals, 3, 3))
    assert list(selector.support_) == list(reference.support_)
    assert list(selector.wild_rows_ + 3) == list(range(251 - signal_index, 254))
    assert selector.n_samples_ == reference.n_samples_ - 3 - signal_index


@pytest.mark.parametrize("selector_type", SELECTORS)
def test_static_table_is_invariant_to_row_order(selector_type):
    rng = np.random.default_rng(0)
    X = rng.uniform(-1, 1, (300, 4))
    y = (np.sin(3 * X[:, 0]) + X[:, 1] + rng.normal(0, 0.2, 300)).round(1)
    expected = selector_type().fit(X, y, groups=range(300)).predict(X)
    for order, groups in (X[:, 1].argsort(), range(300)), (y.argsort(), None):
        assert np.array_equal(selector_type().fit(X[order], y[order], groups).predict(X), expected)


@pytest.mark.parametrize("selector_type", SELECTORS)
def test_lag_zero_of_controller_output_is_excluded(selector_type):
    X, target = ls.lag_table(*simulate_pi_loop(500), 3, [0, 1, 2, 3])
    with pytest.warns(UserWarning, match=r"a controller sets u\[t\]"):
        selector = selector_type().fit(X, target)
    assert selector.feedback_ == ["u"]
    assert list(selector.get_feature_names_out()) == ["y[t-1]", "u[t-1]"]


@pytest.mark.filterwarnings("error")
def test_open_loop_feedthrough_is_selected():
    u, y = simulate_bilinear_system()
    selector = ls.KernelSelector().fit(*ls.lag_table(u[1:], y[:-1] + u[1:], 0, [0]))
    assert (selector.feedback_, list(selector.support_)) == ([], [True])
