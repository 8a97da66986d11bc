"""Selection for an output that is measured in few rows."""

import json

import numpy as np
import pandas as pd
import pytest

import lagsieve as ls
from lagsieve.cli import run_command_line
from lagsieve.report.selector_text import generate_selector_blocks


def make_log(interval=20):
    rng = np.random.default_rng(0)
    log = pd.DataFrame(rng.normal(size=(1500, 2)), columns=["a", "b"])
    log["y"] = (log.a.shift(3) + rng.normal(0, 0.5, 1500)).where(log.index % interval == 0)
    return log


@pytest.mark.parametrize(
    "selector_type", [ls.KernelSelector, ls.AdditiveSelector, ls.LocalSelector]
)
def test_input_lags_are_selected_for_rarely_measured_output(selector_type):
    log = make_log()
    with pytest.warns(UserWarning, match=r"10 variable\(s\) are not offered"):
        X, y = ls.lag_table(log[["a", "b"]], log.y)
    assert X.shape == (74, 20)
    assert selector_type().fit(X, y).get_feature_names_out().tolist() == ["a[t-3]"]


def test_measured_output_lags_are_retained():
    log = make_log(interval=2)
    with pytest.warns(UserWarning, match="not offered"):
        X, _ = ls.lag_table(log.a, log.y, y_lags=4, u_lags=1)
    assert list(X) == ["y[t-2]", "y[t-4]", "a[t-1]"]


def test_listed_lags_are_never_omitted():
    log = make_log()
    with pytest.raises(ls.InputError, match="only 0 usable rows"):
        ls.lag_table(log.a, log.y, y_lags=[1])


def test_large_effect_on_skewed_output_is_selected():
    rng = np.random.default_rng(1)
    X = rng.normal(size=(70, 40))
    y = np.exp(1.2 * X[:, 3] + rng.normal(0, 0.8, 70))
    assert ls.KernelSelector().fit(X, y).get_feature_names_out().tolist() == ["x3"]


def test_select_builds_one_table_per_output(tmp_path, capsys):
    log = make_log()
    log["z"] = log.b.shift(1) + np.random.default_rng(1).normal(0, 0.1, 1500)
    log.to_csv(path := tmp_path / "log.csv", index=False)
    assert (
        run_command_line(
            ["select", str(path), "-y", "y", "-y", "z", "--method", "additive", "--json"]
        )
        == 0
    )
    outputs = json.loads(capsys.readouterr().out)["outputs"]
    assert outputs["y"]["selected"] == ["a[t-3]"]
    assert outputs["z"]["selected"] == ["b[t-1]"]
    assert outputs["z"]["n_samples"] > 1400


def test_summary_explains_large_insignificant_gain():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(25, 60))
    _, explanation, *_ = generate_selector_blocks(ls.KernelSelector().fit(X, rng.normal(size=25)))
    assert explanation[0].startswith("Undecided:")
    assert "on 25 rows the best of 60 variables" in explanation[0]
