import numpy as np
import pytest
from scipy.signal import lfilter

import lagsieve as ls
from lagsieve.data.signals import build_record
from lagsieve.identify.preprocessing.standby import remove_standby

STAIRCASE = np.r_[np.zeros(2), np.full(58, -8.0), np.arange(-7.0, 7.0).repeat(30)]
RAMP = np.arange(16.0).repeat(30)
STEPS = np.r_[
    np.zeros(10), np.full(30, 3.0), np.random.default_rng(0).uniform(-8, 8, 22).repeat(20)
]


def simulate_plant(applied, pole=0.6, delay=1, seed=0):
    response = lfilter([*[0] * (delay + 1), 1 - pole], [1, -pole], applied)
    return response + 0.05 * np.random.default_rng(seed).normal(size=len(applied))


@pytest.mark.parametrize("pole", [0.6, 0.9])
@pytest.mark.parametrize("length", [22, 70])
@pytest.mark.parametrize("u", [STAIRCASE, STEPS], ids=["staircase", "steps"])
def test_standby_is_removed(u, length, pole):
    y = simulate_plant(np.where(np.arange(len(u)) < length, 0, u), pole)
    record, cautions = remove_standby(build_record(40 - 3 * u, 1e3 * y + 5))
    assert [caution.kind for caution in cautions] == ["standby"]
    assert np.isnan(record.values[:, :length]).all()
    assert not np.isnan(record.values[:, length + 15 :]).any()


@pytest.mark.parametrize("delay", [1, 25])
@pytest.mark.parametrize("u", [STAIRCASE, RAMP, STEPS], ids=["staircase", "ramp", "steps"])
@pytest.mark.parametrize(
    "actuator",
    [
        lambda u: u,
        lambda u: u - np.clip(u, -3.5, 3.5),
        lambda u: u * (np.abs(u) > 3.5),
        lambda u: np.clip(u, 0, 5),
    ],
    ids=["linear", "dead zone", "threshold", "saturation"],
)
def test_dead_time_and_input_nonlinearity_are_kept(actuator, u, delay):
    assert remove_standby(build_record(u, simulate_plant(actuator(u), delay=delay)))[1] == []


def test_fit_after_standby_has_the_dynamics_of_the_plant():
    y = simulate_plant(np.where(np.arange(len(STAIRCASE)) < 22, 0, STAIRCASE))
    model = ls.NARX(n_jobs=1).fit(STAIRCASE, y)
    assert "standby" in model.cautions_.kind.tolist()
    estimate = model.dynamics()[["gain", "time_constant", "dead_time"]].to_numpy()[0]
    np.testing.assert_allclose(estimate, [1, 1.96, 1], atol=0.2)
