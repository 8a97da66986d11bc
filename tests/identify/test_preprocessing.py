import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter

from lagsieve.data.signals import build_record
from lagsieve.identify.families.search import build_search_contexts
from lagsieve.identify.preprocessing.delays import find_delays
from lagsieve.identify.preprocessing.properties import analyze_record
from tests.identify.searches import build_settings

ROW_COUNT = 800


def simulate_plant(u=None, seed=0):
    rng = np.random.default_rng(seed)
    u = np.repeat(rng.uniform(-1, 1, ROW_COUNT // 5), 5) if u is None else u
    return u, lfilter([0, 0.4], [1, -0.8], u) + 0.03 * rng.normal(size=len(u))


def find_masked_rows_and_cautions(u, y):
    properties = analyze_record(build_record(u, y))
    return np.flatnonzero(~properties.record.complete_mask).tolist(), [
        c.kind for c in properties.cautions
    ]


def test_only_outliers_and_stuck_samples_are_masked():
    u, y = simulate_plant()
    assert find_masked_rows_and_cautions(u, y) == ([], [])
    u[50], y[200], y[300:302], y[501:560] = -9999, 4, -5, y[500]
    rows, kinds = find_masked_rows_and_cautions(u, y)
    assert rows == [50, 200, 300, 301, *range(501, 560)]
    assert sorted(kinds) == ["outliers", "outliers", "stuck"]


def test_heavy_tails_impulse_and_saturation_are_not_outliers():
    rng = np.random.default_rng(0)
    rain = rng.exponential(size=ROW_COUNT) ** 3 * (rng.random(ROW_COUNT) < 0.2)
    assert find_masked_rows_and_cautions(*simulate_plant(rain)) == ([], [])
    u, y = simulate_plant()
    assert find_masked_rows_and_cautions(u, np.clip(y, -0.7, 0.7)) == ([], [])
    assert find_masked_rows_and_cautions(
        u, y + lfilter([6], [1, -0.8], np.arange(ROW_COUNT) == 400)
    ) == ([], [])


@pytest.mark.parametrize(
    ("u", "expected_text", "is_poorly_excited"),
    [
        (np.ones(ROW_COUNT), "throughout", False),
        (1.0 * (np.arange(ROW_COUNT) > 40), "single step", True),
        (np.sin(np.arange(ROW_COUNT) / 7), "single sinusoid", True),
        (np.sign(simulate_plant()[0]), "two levels", False),
    ],
)
def test_poor_excitation_gets_caution(u, expected_text, is_poorly_excited):
    properties = analyze_record(build_record(*simulate_plant(u)))
    (caution,) = properties.cautions
    assert (caution.kind, properties.is_poorly_excited) == ("excitation", is_poorly_excited)
    assert expected_text in caution.message


def test_collinear_inputs_get_caution():
    u, y = simulate_plant()
    (caution,) = analyze_record(build_record(np.column_stack([u, 3 - 2 * u]), y)).cautions
    assert "u1 and u2 are collinear" in caution.message


def test_dead_time_is_identified_from_single_early_step():
    u = 1.0 * (np.arange(300) >= 30)
    y = lfilter([0] * 15 + [0.1], [1, -0.95], u) + 0.002 * np.random.default_rng(0).normal(size=300)
    assert find_delays(build_record(u, y), {}).dead_times["u"] == pytest.approx(15, abs=1)


@pytest.mark.parametrize(
    ("index", "expected_text"),
    [
        (pd.RangeIndex(300), "(120)"),
        (pd.Index(np.arange(300) / 2, name="time (s)"), "(60 s)"),
        (pd.date_range("2024-01-01", periods=300, freq="min"), "(2024-01-01 02:00:00)"),
    ],
)
def test_outlier_caution_gives_time_in_index_units(index, expected_text):
    u, y = np.random.default_rng(0).normal(size=(2, 300))
    y[120] = -9999
    (caution,) = analyze_record(build_record(pd.Series(u, index), pd.Series(y, index))).cautions
    assert expected_text in caution.message


def build_multi_input_record(input_count, seed=0):
    """Return a record of low-pass inputs in which y depends on u1[t-1], u2[t-26] and u3 * u4."""
    rng = np.random.default_rng(seed)
    u = lfilter([1], [1, -0.9], rng.normal(size=(800, input_count)), axis=0)
    forcing = u[:, 0] + np.append(np.zeros(25), u[:-25, 1]) + u[:, 2] * u[:, 3]
    return build_record(u, lfilter([0, 0.2], [1, -0.8], forcing + rng.normal(size=800)))


@pytest.mark.parametrize(("input_count", "expected_count"), [(20, 4), (10, 10)])
def test_inputs_are_screened_only_above_count_threshold(input_count, expected_count):
    record = build_multi_input_record(input_count)
    (context,) = build_search_contexts(record, analyze_record(record), build_settings())
    assert context.inputs == list(record.inputs[:expected_count])


def test_input_with_specified_gain_is_not_screened_out():
    record = build_multi_input_record(20)
    (context,) = build_search_contexts(
        record, analyze_record(record), build_settings(gains={"u7": (1, None)})
    )
    assert "u7" in context.inputs
