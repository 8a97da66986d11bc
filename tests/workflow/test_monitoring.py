"""`detect_faults` on records with known faults."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter

import lagsieve as ls
from lagsieve.narx import build_estimator
from tests.workflow.plants import NOISE_STD, build_linear_estimator, simulate_record

PLANT = [0, 0, 0.2], [1, -0.8]
ESTIMATOR = build_linear_estimator(*PLANT)


@pytest.mark.parametrize("noise_pole", [0.0, 0.6, 0.95])
def test_bias_is_detected_quickly_within_the_false_alarm_rate(noise_pole):
    estimator = build_linear_estimator(*PLANT, noise_pole)
    u, y = simulate_record(*PLANT, 20_000, noise_pole)
    y[::17] = np.nan
    assert len(estimator.detect_faults(u, y)) < 2
    assert 2 < len(estimator.detect_faults(u, y, false_alarm_rate=0.01)) < 200
    y[500:] += 3 * NOISE_STD
    alarm = estimator.detect_faults(u[:800], y[:800]).iloc[0]
    assert (alarm.signal, alarm.kind) == ("y", "bias")
    assert 500 <= alarm.start < 530


def test_each_fault_has_its_kind_and_rows():
    u, y = simulate_record(*PLANT, 2400)
    u[2000:2020] = 4
    is_amplified = (np.arange(2400) >= 1000) & (np.arange(2400) < 1400)
    y = lfilter(*PLANT, u * (1 + 0.3 * is_amplified)) + simulate_record([0], [1], 2400)[1]
    y[300:400], y[700] = y[299], 5
    alarms = ESTIMATOR.detect_faults(u, y)
    assert alarms[["signal", "kind"]].to_numpy().tolist() == [
        ["y", "stuck"],
        ["y", "gain"],
        ["u", "range"],
    ]
    assert (alarms.start - [300, 1000, 2000]).between(0, 40).all()
    assert alarms.stop[[0, 2]].tolist() == [399, 2019]


def test_quantization_and_gaussian_input_raise_no_alarm():
    rng = np.random.default_rng(1)
    u = rng.normal(size=6000)
    y = np.round(lfilter([0, 0.2], [1, -0.8], u) + 0.02 * rng.normal(size=6000), 1)
    estimator = ls.NARX(1, 1, ls.Polynomial(1), ls.Forward(), refine=True).fit(u[:1000], y[:1000])
    assert estimator.detect_faults(u[1000:], y[1000:]).empty


def test_error_within_the_coefficient_covariance_raises_no_alarm():
    u, y = simulate_record([0, 0, 0.22], PLANT[1], 2000)
    uncertain = build_estimator(replace(ESTIMATOR.model_, covariance=np.diag([0, 0.02**2])))
    assert not ESTIMATOR.detect_faults(u, y).empty
    assert uncertain.detect_faults(u, y).empty


def test_times_are_index_labels_or_positions_in_the_experiment():
    u, y = simulate_record(*PLANT, 400)
    y[300:] += 1
    index = pd.date_range("2026", periods=400, freq="1min", tz="Europe/Berlin")
    (start,) = ESTIMATOR.detect_faults(u, y).start
    assert (
        ESTIMATOR.detect_faults(pd.Series(u, index), pd.Series(y, index)).start[0] == index[start]
    )
    alarms = ESTIMATOR.detect_faults([u[:200], u[200:]], [y[:200], y[200:]])
    assert alarms[["experiment", "start"]].to_numpy().tolist() == [[1, start - 200]]


def test_invalid_request_names_its_cause():
    u, y = simulate_record(*PLANT, 100)
    with pytest.raises(ls.InputError, match="false_alarm_rate must be"):
        ESTIMATOR.detect_faults(u, y, false_alarm_rate=0)
    with pytest.raises(ls.InputError, match="'y' cannot be monitored"):
        ESTIMATOR.detect_faults(u, y * np.nan)
