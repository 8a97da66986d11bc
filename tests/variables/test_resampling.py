"""Selection on sparse events and heavy tails."""

import numpy as np
import pytest
from scipy.stats import binom, norm

import lagsieve as ls
from lagsieve.variables.resampling import compute_deviance

SELECTORS = [ls.KernelSelector, ls.AdditiveSelector, ls.LocalSelector]


def make_events(rng, rate):
    return (rng.random((1000, 3)) < rate) * rng.integers(1, 10, (1000, 3)).astype(float)


def select_names(selector_type, signals):
    X, y = ls.lag_table(signals[:, :2], signals[:, 2], y_lags=3, u_lags=3)
    return selector_type().fit(X, y).get_feature_names_out().tolist()


def test_deviance_of_normal_data_equals_squared_z_score():
    x, y = np.random.default_rng(0).normal(size=(2, 500))
    y += 0.2 * x
    assert compute_deviance(x, y) == pytest.approx(500 * np.corrcoef(x, y)[0, 1] ** 2)


@pytest.mark.parametrize("coincidence_count", [2, 3, 5])
def test_deviance_of_events_matches_binomial_tail(coincidence_count):
    x = (np.arange(1000) < 10).astype(float)
    deviance = compute_deviance(x, np.roll(x, 10 - coincidence_count))
    expected = norm.isf(binom.sf(coincidence_count - 1, 10, 0.01))
    assert np.sqrt(deviance) == pytest.approx(expected, abs=0.35)


@pytest.mark.parametrize("selector_type", SELECTORS)
@pytest.mark.parametrize("rate", [0.005, 0.02])
def test_independent_events_select_nothing(selector_type, rate):
    for seed in range(4):
        assert select_names(selector_type, make_events(np.random.default_rng(seed), rate)) == []


@pytest.mark.parametrize("selector_type", SELECTORS)
def test_independent_cauchy_signals_select_nothing(selector_type):
    assert select_names(selector_type, np.random.default_rng(0).standard_cauchy((1000, 3))) == []


@pytest.mark.parametrize("selector_type", SELECTORS)
def test_triggering_event_is_selected(selector_type):
    rng = np.random.default_rng(0)
    events = make_events(rng, 0.01)
    events[2:, 2] += (events[:-2, 0] > 0) * rng.integers(1, 10, 998)
    assert select_names(selector_type, events) == ["u1[t-2]"]
