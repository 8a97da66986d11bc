"""Generators of standard test signals: pseudorandom binary sequences and multisines."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
lazy from scipy.signal import max_len_seq

from lagsieve.errors import InputError, Option
from lagsieve.parameter_checks import check_count
from lagsieve.runtime.arrays import Floats
from lagsieve.workflow.arguments import create_generator, parse_limits

MAX_SIGNAL_LENGTH = 10_000_000
_CREST_FACTOR_ITERATIONS, _CLIPPING_FRACTION = 50, 0.85


def generate_prbs(
    n_samples: int, bounds: Any = (-1.0, 1.0), *, hold: int = 1, random_state: Any = 0
) -> Any:
    """Generate a pseudorandom binary sequence (PRBS) of maximum length.

    The shift register is the shortest whose period covers `n_samples` for every input.

    Parameters
    ----------
    n_samples : int
        The length.
    bounds : (low, high), or a dict of those by input, default=(-1, 1)
        The two levels. Several inputs get distant shifts of one sequence, which are nearly
        uncorrelated.
    hold : int, default=1
        The clock period in samples. About half of the plant's time constant is a good choice.
    random_state : int, RandomState or None, default=0
        Seeds the initial state of the register.

    Returns
    -------
    u : ndarray, or a DataFrame if `bounds` is a dict

    Examples
    --------
    >>> import lagsieve as ls
    >>> u = ls.generate_prbs(62, (0, 10), hold=2)
    >>> sorted(set(u.tolist())), int((u == 10).sum())
    ([0.0, 10.0], 32)
    """
    check_count(Option("n_samples"), n_samples, minimum=2, maximum=MAX_SIGNAL_LENGTH)
    check_count(Option("hold"), hold, maximum=n_samples // 2)
    limits = _parse_bounds(bounds)
    bit_count = -(-n_samples // hold)
    register_length = max(int(len(limits) * bit_count).bit_length(), 2)
    state = create_generator(random_state).integers(1, 2**register_length)
    state_bits = (state >> np.arange(register_length)) & 1
    bits = max_len_seq(register_length, state_bits, len(limits) * bit_count)[0]
    fractions = bits.reshape(len(limits), -1).repeat(hold, axis=1)[:, :n_samples]
    return _scale_signals(fractions, limits, bounds)


def generate_multisine(
    n_samples: int,
    bounds: Any = (-1.0, 1.0),
    *,
    band: tuple[float, float] = (0.0, 0.2),
    random_state: Any = 0,
) -> Any:
    """Generate one period of a multisine with a flat spectrum and a low crest factor.

    Parameters
    ----------
    n_samples : int
        The period. Repeat the result for a longer test.
    bounds : (low, high), or a dict of those by input, default=(-1, 1)
        The minimum and maximum. Several inputs get alternate harmonics, so they are orthogonal.
    band : (low, high), default=(0, 0.2)
        The excited frequencies in cycles per sample, up to 0.5.
    random_state : int, RandomState or None, default=0
        Seeds the initial phases, which iterative clipping then optimizes.

    Returns
    -------
    u : ndarray, or a DataFrame if `bounds` is a dict

    Examples
    --------
    >>> import numpy as np, lagsieve as ls
    >>> u = ls.generate_multisine(100, band=(0.02, 0.05))
    >>> np.flatnonzero(np.abs(np.fft.rfft(u - u.mean())) > 1e-9).tolist()
    [2, 3, 4, 5]
    """
    check_count(Option("n_samples"), n_samples, minimum=3, maximum=MAX_SIGNAL_LENGTH)
    limits, rng = _parse_bounds(bounds), create_generator(random_state)
    harmonics = _select_harmonics(n_samples, band, len(limits))
    signals = np.array(
        [
            _minimize_crest_factor(n_samples, harmonics[index :: len(limits)], rng)
            for index in range(len(limits))
        ]
    )
    signals -= signals.min(axis=1, keepdims=True)
    return _scale_signals(signals / signals.max(axis=1, keepdims=True), limits, bounds)


def _select_harmonics(sample_count: int, band: Any, input_count: int) -> Any:
    try:
        low, high = map(float, band)
    except TypeError, ValueError:
        low = high = np.nan
    if not 0 <= low <= high <= 0.5:
        raise InputError(
            Option("band"),
            f" must be two frequencies from 0 to 0.5 cycles per sample, not {band!r}",
        )
    harmonics = np.arange(1, (sample_count + 1) // 2)
    harmonics = harmonics[(low <= harmonics / sample_count) & (harmonics / sample_count <= high)]
    if len(harmonics) < input_count:
        raise InputError(
            Option("band"),
            f" contains {len(harmonics)} multiples of 1/{sample_count} cycles per sample, and each "
            "input needs one: widen it, or use more samples",
        )
    return harmonics


def _minimize_crest_factor(sample_count: int, harmonics: Any, rng: np.random.Generator) -> Floats:
    """Return the unit-amplitude multisine of smallest range that iterative clipping finds."""
    spectrum = np.zeros(sample_count // 2 + 1, complex)
    phases = rng.uniform(0, 2 * np.pi, len(harmonics))
    best_signal = np.array([-np.inf, np.inf])
    for _ in range(_CREST_FACTOR_ITERATIONS):
        spectrum[harmonics] = np.exp(1j * phases)
        signal = np.fft.irfft(spectrum, sample_count)
        best_signal = min(best_signal, signal, key=np.ptp)
        limit = _CLIPPING_FRACTION * np.ptp(signal) / 2
        phases = np.angle(np.fft.rfft(np.clip(signal, -limit, limit))[harmonics])
    return best_signal


def _parse_bounds(bounds: Any) -> Floats:
    """Return inputs x (low, high)."""
    items = bounds.items() if isinstance(bounds, Mapping) and bounds else [("u", bounds)]
    return np.array([parse_limits(limits, name) for name, limits in items])


def _scale_signals(fractions: Floats, limits: Floats, bounds: Any) -> Any:
    """Map `fractions` (inputs x samples) from [0, 1] to `limits`, in the type for `bounds`."""
    low, high = limits.T
    values = np.clip((1 - fractions.T) * low + fractions.T * high, low, high)
    return (
        pd.DataFrame(values, columns=list(bounds)) if isinstance(bounds, Mapping) else values[:, 0]
    )
