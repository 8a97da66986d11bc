"""A categorical variable is selected or dropped as a unit, independently of its labels."""

import numpy as np
import pandas as pd
import pytest

import lagsieve as ls

SELECTORS = [ls.KernelSelector, ls.AdditiveSelector, ls.LocalSelector]
ROW_COUNT = 450
LABELS = np.array(list("ABCDEFGH"), dtype=object)
EFFECTS = np.array([0.3, -1.0, 1.2, -0.4, 0.8, -1.3, 0.0, 0.5])


def make_table(seed=0):
    rng = np.random.default_rng(seed)
    codes = rng.integers(0, 8, ROW_COUNT)
    X = pd.DataFrame(rng.uniform(-1, 1, (ROW_COUNT, 2)), columns=["load", "wind"])
    X["grade"] = LABELS[codes]
    X["lot"] = pd.Categorical(rng.integers(0, 120, ROW_COUNT))
    X["serial"] = [f"s{row}" for row in range(ROW_COUNT)]
    return X, (X.load + EFFECTS[codes] + rng.normal(0, 0.2, ROW_COUNT)).rename("y")


def select_names(selector_type, X, y):
    return selector_type().fit(X, y).get_feature_names_out().tolist()


@pytest.mark.parametrize("selector_type", SELECTORS)
def test_only_relevant_categorical_is_selected(selector_type):
    X, y = make_table()
    selector = selector_type().fit(X, y)
    assert selector.get_feature_names_out().tolist() == ["load", "grade"]
    assert selector.score(*make_table(1)) > 0.93
    pd.testing.assert_frame_equal(selector.transform(X), X[["load", "grade"]])


@pytest.mark.parametrize("selector_type", SELECTORS)
def test_label_names_and_order_have_no_effect(selector_type):
    X, y = make_table()
    new_labels = X.grade.map(dict(zip(LABELS, [5, 2, 7, 0, 3, 6, 1, 4], strict=True)))
    relabeled_table = X.assign(grade=pd.Categorical(new_labels, range(9, -1, -1)))
    expected = selector_type().fit(X, y).predict(X)
    np.testing.assert_allclose(
        selector_type().fit(relabeled_table, y).predict(relabeled_table), expected
    )


@pytest.mark.parametrize("selector_type", SELECTORS)
def test_missing_label_is_level_and_unknown_label_gets_mean(selector_type):
    X, y = make_table()
    X["grade"] = X.grade.where(X.grade != "C")
    points = X.iloc[:2].assign(load=0.0, grade=[None, "new"])
    predictions = selector_type().fit(X, y).predict(points)
    np.testing.assert_allclose(predictions, [EFFECTS[2], EFFECTS.mean()], atol=0.2)


@pytest.mark.parametrize("selector_type", [ls.KernelSelector, ls.LocalSelector])
def test_categorical_with_only_slope_effect_is_selected(selector_type):
    X, _ = make_table()
    slopes = X.grade.map(dict(zip(LABELS, EFFECTS, strict=True))).astype(float)
    y = slopes * X.load + np.random.default_rng(1).normal(0, 0.1, ROW_COUNT)
    assert select_names(selector_type, X, y) == ["load", "grade"]


@pytest.mark.parametrize("dtype", [bool, "boolean", object])
def test_booleans_are_selected(dtype):
    X, y = make_table()
    X["open"] = pd.Series(np.random.default_rng(1).random(ROW_COUNT) < 0.5).astype(dtype)
    y += X["open"].astype(float)
    if dtype is not bool:
        X.loc[:9, "open"] = None
    assert select_names(ls.AdditiveSelector, X, y) == ["load", "grade", "open"]


def test_polars_frames_and_object_arrays_accept_labels():
    polars = pytest.importorskip("polars")
    X, y = make_table()
    frame = polars.DataFrame({name: X[name].tolist() for name in ["load", "wind", "grade"]})
    frame = frame.cast({"grade": polars.Categorical})
    for table in frame, X.to_numpy()[:, :3]:
        selector = ls.AdditiveSelector().fit(table, y)
        assert selector.support_.tolist() == [True, False, True]
        assert selector.score(table, y) > 0.93
        assert selector.transform(table).shape == (ROW_COUNT, 2)


def test_results_are_indexed_by_label():
    X, y = make_table()
    curve = ls.AdditiveSelector().fit(X, y).curves_["grade"][LABELS]
    np.testing.assert_allclose(curve - curve.mean(), EFFECTS - EFFECTS.mean(), atol=0.1)
    selection = ls.LocalSelector().fit(X, y).select_at({"grade": "B", "load": 0.5})
    assert selection.active == [["load", "grade"]]
    assert selection.value[0] == pytest.approx(0.5 + EFFECTS[1], abs=0.15)


def test_lag_table_has_categorical_lags():
    X, y = make_table()
    u = X[["load", "grade"]].assign(grade=X.grade.where(X.grade != "C"))
    table, target = ls.lag_table([u[:200], u[200:]], [y.shift(2)[:200], y.shift(2)[200:]], 0, 3)
    assert len(table) == ROW_COUNT - 6
    assert table["grade[t-1]"].isna().tolist()[:197] == u.grade.isna().tolist()[2:199]
    assert select_names(ls.KernelSelector, table, target) == ["load[t-2]", "grade[t-2]"]


def test_plots_show_labels():
    X, y = make_table()
    ax = ls.plots.components(ls.AdditiveSelector().fit(X, y), "grade")
    assert "".join(tick.get_text() for tick in ax.get_xticklabels()) == "FBDGAHEC"
    ax = ls.plots.regime_map(ls.LocalSelector().fit(X, y), X, ["grade", "load"])
    assert set(ax.lines[0].get_xdata()) == set(LABELS)
