import numpy as np
import pytest

from lagsieve.diagnostics.sentinels import find_sentinel_samples

ROW_COUNT = 1000
TIME = np.arange(ROW_COUNT)


def generate_noise(seed=0):
    return np.random.default_rng(seed).normal(size=ROW_COUNT)


@pytest.mark.parametrize(
    ("measurements", "sentinels"),
    [
        (generate_noise(), {5: -9999}),
        (generate_noise(), dict.fromkeys(range(100, 108), -200)),
        (generate_noise(), dict.fromkeys(range(700), -9999)),
        (generate_noise(), {0: -9999, 7: -200, 8: 32767, 9: 9.99e37}),
        (50 + generate_noise(), {0: 0}),
        (np.round(50 + generate_noise()), dict.fromkeys([3, 400, 401, 402, 999], 0)),
        (1.0 * (generate_noise() > 0), {30: -9999}),
    ],
)
def test_sentinel_values_are_detected(measurements, sentinels):
    values = measurements.copy()
    values[list(sentinels)] = list(sentinels.values())
    values[800:820] = np.nan
    assert np.flatnonzero(find_sentinel_samples(values)).tolist() == sorted(sentinels)


VALID_SIGNALS = {
    "flood": np.exp(1.5 * generate_noise()),
    "rain": np.round(np.maximum(generate_noise() - 1, 0) ** 3, 1),
    "impulse": 1.0 * (TIME == 40),
    "noisy impulse": 1.0 * (TIME == 40) + 0.01 * generate_noise(),
    "rarely on": 100.0 * (TIME % 200 == 0),
    "step": np.where(TIME < 30, 0, 50 + generate_noise()),
    "pump off": np.where(TIME % 500 < 100, 0, 50 + generate_noise()),
    "on and off": np.where(generate_noise(1) > 0, 0, 50 + 0.01 * generate_noise()),
    "settings": np.select([TIME < 500, TIME < 520], [50.0, 0.0], 55.0),
    "saturation": np.clip(generate_noise(), -0.2, 0.2),
    "constant": np.ones(5),
    "missing": np.full(5, np.nan),
    "empty": np.empty(0),
}


@pytest.mark.parametrize("name", VALID_SIGNALS)
def test_valid_signals_are_not_flagged(name):
    assert not find_sentinel_samples(VALID_SIGNALS[name]).any()
