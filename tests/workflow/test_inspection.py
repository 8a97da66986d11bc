"""`inspect_record` and `estimate_frequency_response` on known plants."""

import numpy as np
import pandas as pd
import pytest
from scipy.signal import freqz, lfilter

import lagsieve as ls
from tests.workflow.plants import simulate_record

RESONANT_PLANT = [0] * 12 + [0.1], [1, -1.8, 0.95]


def compute_response(plant, table):
    return freqz(*plant, table.frequency.to_numpy(), fs=1)[1]


def test_bands_cover_a_delayed_resonance_under_colored_noise():
    coverages = []
    for seed in range(6):
        table = ls.estimate_frequency_response(
            *simulate_record(*RESONANT_PLANT, 1500, 0.7, seed, 1)
        )
        response = compute_response(RESONANT_PLANT, table)
        phase_errors = np.angle(response * np.exp(-1j * np.radians(table.phase)), deg=True)
        is_covered = (table.low <= abs(response)) & (abs(response) <= table.high)
        coverages.append(
            [is_covered.mean(), np.mean(abs(phase_errors) <= table.phase_high - table.phase)]
        )
    assert np.mean(coverages, axis=0) == pytest.approx([0.9, 0.9], abs=0.05)
    assert np.median((table.high - table.low) / table.magnitude) < 0.4
    assert table.phase.iloc[-1] == pytest.approx(-12 * 180, abs=30)  # unwrapped


def test_correlated_inputs_are_separated_across_experiments_and_gaps():
    rng, plants = np.random.default_rng(0), [([0, 1], [1, -0.5]), ([0, 0, -2], [1])]
    u = rng.normal(size=(3000, 2)) @ [[1, 0.8], [0, 0.6]]
    y = sum(map(lambda plant, column: lfilter(*plant, column), plants, u.T, strict=True))
    y += 0.05 * rng.normal(size=3000)
    y[500:600] = np.nan
    table = ls.estimate_frequency_response([u[:1500], u[1700:]], [y[:1500], y[1700:] + 9])
    for plant, (_, rows) in zip(plants, table.groupby("input"), strict=True):
        estimate = rows.magnitude * np.exp(1j * np.radians(rows.phase))
        np.testing.assert_allclose(estimate, compute_response(plant, rows), rtol=0.08)


def test_coherence_is_the_explained_fraction_of_power():
    u, noise = np.random.default_rng(0).normal(size=(2, 20_000))
    table = ls.estimate_frequency_response(u, np.roll(u, 1) + noise, frequencies=[0.2, 0.4])
    assert table.coherence.tolist() == pytest.approx([0.5, 0.5], abs=0.05)


def test_inspection_finds_defects_delays_and_sample_time():
    rng, index = np.random.default_rng(0), pd.date_range("2026", periods=3000, freq="2s")
    u = pd.DataFrame(rng.uniform(-1, 1, (60, 2)).repeat(50, axis=0), index, ["a", "unused"])
    y = lfilter([0] * 16 + [0.03], [1, -0.97], u.a) + 0.02 * rng.normal(size=3000)
    y[100], y[200:210] = -9999, np.nan
    inspection = ls.inspect_record(u.assign(constant=1.0), pd.Series(y, index))
    assert inspection.statistics.loc["y", ["missing", "invalid"]].tolist() == [10, 1]
    assert inspection.statistics.loc["y", "min"] > -2
    assert set(inspection.cautions.kind) == {"outliers", "excitation"}
    delays = inspection.delays.set_index("input")
    assert delays.loc["a", ["dead_time", "time_constant"]].tolist() == pytest.approx(
        [30, 66], rel=0.15
    )
    assert delays.dead_time[["unused", "constant"]].isna().all()
    assert inspection.suggested_sample_time == 10
    spectrum = inspection.spectra.a
    assert spectrum.sum() * spectrum.index[0] == pytest.approx(u.a.var(), rel=0.2)


def test_inspection_reports_feedback_and_handles_a_time_series():
    noise, (u, y) = np.random.default_rng(0).normal(size=600), np.zeros((2, 600))
    for t in range(1, 600):
        y[t] = 0.8 * y[t - 1] + 0.5 * u[t - 1] + 0.1 * noise[t]
        u[t] = u[t - 1] - 0.5 * (y[t] - y[t - 1]) + 0.2 * (t // 100 % 2 - y[t])
    assert "feedback" in set(ls.inspect_record(u, y).cautions.kind)
    assert ls.inspect_record(None, y).frequency_response is None


def test_invalid_request_names_its_cause():
    u, y = simulate_record(*RESONANT_PLANT, 100)
    for arguments, options, message in [
        ((u[:20], y[:20]), {}, "needs 30 consecutive samples"),
        ((0 * u, y), {}, "input that varies"),
        ((u, y), {"frequencies": [0.6]}, "half the sampling"),
        ((u, y), {"level": 2}, "level must be"),
    ]:
        with pytest.raises(ls.InputError, match=message):
            ls.estimate_frequency_response(*arguments, **options)
