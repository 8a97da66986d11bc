"""`compare_models`, and the report's verdict against the same baselines."""

import re

import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter

import lagsieve as ls
from lagsieve.data.signals import build_model_record
from lagsieve.identify.evaluation import build_evaluation
from lagsieve.report.verdict import build_verdict
from lagsieve.workflow.comparison import compute_mean_p_value
from tests.workflow.plants import build_linear_estimator, simulate_record

PLANT = [0, 0.2], [1, -0.8]
MODELS = {
    "true": build_linear_estimator(*PLANT),
    "wrong": build_linear_estimator([0, 0, 0, 0.2], [1, -0.8]),
}


def test_errors_match_simulate_and_predict_on_common_rows():
    u, y = simulate_record(*PLANT, 500)
    unstable = build_linear_estimator([0, 1], [1, -1.5])
    table = ls.compare_models(MODELS | {"unstable": unstable}, u, y)
    expected = [ls.rmse(y[3:], model.simulate(u, y[:3])[3:]) for model in MODELS.values()]
    expected += [np.inf, y[3:].std(), np.sqrt(np.mean((y[3:] - y[2]) ** 2))]
    assert table.rmse.tolist() == pytest.approx(expected)
    assert table.significantly_worse.tolist() == [False, True, True, True, True]
    table = ls.compare_models(MODELS, u, y, horizon=4, init=10)
    assert table.rmse["true"] == pytest.approx(
        ls.rmse(y[10:], MODELS["true"].predict(u, y, 4)[10:])
    )
    assert table.rmse["last value"] == pytest.approx(ls.rmse(y[10:], y[6:-4]))


def test_p_value_holds_its_level_under_correlated_errors():
    errors = lfilter([1], [1, -0.9], np.random.default_rng(0).normal(size=(400, 2, 500)))
    rates = [
        np.mean([compute_mean_p_value((scale * a) ** 2 - b**2) < 0.05 for a, b in errors])
        for scale in (1, 2)
    ]
    assert 0.02 < rates[0] < 0.08
    assert rates[1] > 0.6


def test_invalid_request_names_its_cause():
    u, y = simulate_record(*PLANT, 100)
    slower, faster = (build_linear_estimator(*PLANT, sample_time=step) for step in (1.0, 2.0))
    for models, options, message in [
        ({}, {}, "must be a dict"),
        ({"a": ls.NARX()}, {}, "not a fitted model"),
        ({"mean": slower}, {}, "name of a baseline"),
        ([slower, faster], {}, "different sample times"),
        (MODELS, {"init": 100}, "no measurement"),
        (MODELS, {"output": "z"}, "output must be one of"),
    ]:
        with pytest.raises(ls.InputError, match=message):
            ls.compare_models(models, u, y, **options)
    with pytest.warns(UserWarning, match="overlaps the training data"):
        ls.compare_models([ls.NARX(1, 1, ls.Polynomial(1), ls.Forward()).fit(u, y)], u, y)


def grade_model(estimator, u, y):
    records = {"test": build_model_record(estimator.model_, u, y)}
    return build_verdict(build_evaluation(estimator.model_, None, None, records))


def test_verdict_grades_a_soft_sensor_against_the_last_value():
    estimator = build_linear_estimator(*PLANT, noise_pole=0.9999)
    u, y = simulate_record(*PLANT, 4000)
    y = lfilter(*PLANT, u) + np.linspace(0, 8, 4000)
    assert grade_model(estimator, u, y).grade == "bad"  # a free run cannot follow the drift
    lab_values = np.where(np.arange(4000) % 20 == 0, y, np.nan)
    verdict = grade_model(estimator, u, lab_values)
    expected = ls.rmse(lab_values, estimator.predict(u, lab_values))
    expected /= ls.rmse(lab_values, pd.Series(lab_values).ffill().shift())
    assert verdict.grade == "good"
    assert int(re.search(r"(\d+)% of that of holding", verdict.headline)[1]) == pytest.approx(
        100 * expected, abs=1
    )
    opposite = build_linear_estimator([0, -0.2], PLANT[1], noise_pole=0.9999)
    assert grade_model(opposite, u, lab_values).grade == "bad"


def test_horizon_survives_save_and_refit(tmp_path):
    u, y = simulate_record(*PLANT, 600, 0.9)
    estimator = ls.NARX(structure="narx", horizon=3, n_jobs=1).fit(u[:300], y[:300])
    estimator.refit(u[:300], y[:300]).save(tmp_path / "m.json")
    loaded = ls.load(tmp_path / "m.json")
    assert ls.compare_models([loaded], u[300:], y[300:]).attrs["horizon"] == 3
    assert grade_model(loaded, u[300:], y[300:]).headline.startswith("The 3-step prediction")
