"""Autocorrelation and periodicity, which reduce the effective sample size of a series."""

import numpy as np
lazy from scipy import fft

from lagsieve.runtime.arrays import Floats

#: Minimum autocorrelation, at a lag of one period, of a periodic record.
_MIN_PERIODIC_CORRELATION = 0.9


def estimate_variance_inflation(errors: Floats) -> float:
    """Return N / effective sample size: the sum of the squared autocorrelations over all lags."""
    if not 0 < (max_magnitude := np.abs(errors).max(initial=0)) < np.inf:
        return 1.0
    spectrum = np.fft.rfft(errors / max_magnitude, fft.next_fast_len(len(errors), real=True))
    power = (spectrum * spectrum.conj()).real
    # Periodogram values are exponentially distributed, which doubles their mean square.
    return max(float(len(power) * (power @ power) / power.sum() ** 2 / 2), 1.0)


def find_period(signals: Floats, min_period: int) -> int | None:
    """Return the period of `signals` (signals x samples), in samples.

    The result is None unless they repeat at least once in full, with a period >= `min_period`.
    """
    varying_signals = signals[np.nanstd(signals, axis=1) > 0]
    sample_count = signals.shape[1]
    if not len(varying_signals) or sample_count < 2 * min_period:
        return None
    standardized = varying_signals - np.nanmean(varying_signals, axis=1, keepdims=True)
    standardized = np.nan_to_num(standardized / np.nanstd(varying_signals, axis=1, keepdims=True))
    fft_length = fft.next_fast_len(2 * sample_count, real=True)
    power = (np.abs(fft.rfft(standardized, fft_length)) ** 2).sum(axis=0)
    lags = np.arange(int(0.55 * sample_count))
    cumulative_energy = np.cumsum((standardized**2).sum(axis=0))
    head_energy = cumulative_energy[sample_count - 1 - lags]
    tail_energy = cumulative_energy[-1] - np.append(0, cumulative_energy[: len(lags) - 1])
    norms = np.sqrt(np.maximum(head_energy * tail_energy, 1e-300))
    correlation = fft.irfft(power, fft_length)[lags] / norms
    # Exclude the main lobe around lag 0, which reflects only smoothness.
    correlation[: np.argmax(correlation < 0.5) or len(lags)] = 0
    if (max_correlation := correlation.max()) < _MIN_PERIODIC_CORRELATION:
        return None
    peak_threshold = max(_MIN_PERIODIC_CORRELATION, max_correlation - 0.02)
    peak_start = int(np.argmax(correlation >= peak_threshold))
    period = peak_start + int(correlation[peak_start : peak_start + peak_start // 2].argmax())
    return period if period >= min_period else None
