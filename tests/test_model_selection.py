"""`NARX` in scikit-learn's grid search, whose named scorers pass only the inputs to `predict`."""

import numpy as np
import pandas as pd
import pytest
from sklearn.model_selection import GridSearchCV, TimeSeriesSplit

import lagsieve as ls
from tests.systems import simulate_bilinear_system


def build_explicit_narx():
    return ls.NARX(1, 2, ls.Polynomial(2), ls.Exchange())


@pytest.mark.parametrize("scoring", [None, "r2", "neg_root_mean_squared_error"])
@pytest.mark.parametrize("container_type", [np.asarray, pd.Series, pd.DataFrame])
def test_grid_search_selects_lags_and_degree(scoring, container_type):
    u, y = simulate_bilinear_system()
    grid = {"u_lags": [1, 2], "basis": [ls.Polynomial(1), ls.Polynomial(2)]}
    search = GridSearchCV(build_explicit_narx(), grid, scoring=scoring, cv=TimeSeriesSplit(2))
    if container_type is pd.DataFrame:
        u, y = {"u": u}, {"y": y}
    search.fit(container_type(u), container_type(y))
    assert np.isfinite(search.cv_results_["mean_test_score"]).all()
    assert search.best_params_ == {"u_lags": 2, "basis": grid["basis"][1]}


def test_predict_without_y_continues_training_record():
    u, y = simulate_bilinear_system(noise_std=0)
    assert build_explicit_narx().fit(u[:400], y[:400]).predict(u[400:]) == pytest.approx(y[400:])
    y_with_gap = np.r_[y[:400], np.nan, y[401]]
    assert build_explicit_narx().fit(u[:402], y_with_gap).predict(u[400:]) == pytest.approx(y[400:])


def test_predict_requires_y_unless_continuing_training_record(tmp_path):
    u, y = simulate_bilinear_system()
    model = build_explicit_narx().fit(u, y)
    model.save(tmp_path / "model.json")
    for call in (
        lambda: model.predict(u, horizon=2),
        lambda: model.predict([u, u]),
        lambda: model.predict(np.r_[u, np.nan]),
        lambda: ls.load(tmp_path / "model.json").predict(u),
    ):
        with pytest.raises(ValueError, match="predict needs y"):
            call()
