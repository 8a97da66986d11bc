"""Detection of poor input excitation, with advice on a more informative experiment."""

from collections.abc import Iterator
from itertools import combinations

import numpy as np

from lagsieve.data.record import Record
from lagsieve.model.equations import Caution
from lagsieve.runtime.arrays import Floats

#: A record with fewer rows is too short to both fit and validate a model.
MIN_VALIDATION_ROW_COUNT = 50
#: An input matches a pattern, such as a sinusoid, if the residual is below this fraction of its
#: variance.
_MAX_RESIDUAL_FRACTION = 0.01


def is_poorly_excited(record: Record) -> bool:
    """Return whether every varying input is a single step or a single sinusoid.

    Such inputs cannot separate a nonlinearity from dynamics, so only a linear model is
    identifiable.
    """
    varying_inputs = [
        row for row in map(_drop_missing, record.values[: len(record.inputs)]) if np.ptp(row) > 0
    ]
    return bool(varying_inputs) and all(
        _is_single_step(row) or _is_single_sinusoid(row) for row in varying_inputs
    )


def generate_excitation_cautions(record: Record, *, is_refit: bool = False) -> Iterator[Caution]:
    """Yield a caution for a short record, and for each input that excites the plant poorly."""
    if (row_count := int(np.count_nonzero(record.valid_mask))) < MIN_VALIDATION_ROW_COUNT:
        yield Caution(
            "short-record",
            "",
            f"The record has only {row_count} complete samples, too few to validate a model, so "
            "the model was selected by BIC. Record at least ten times the plant's settling time.",
        )
    for name in record.inputs:
        if description := _describe_poor_excitation(_drop_missing(record[name]), is_refit):
            yield Caution("excitation", name, f"{name} {description}")
    for first_input, second_input in combinations(record.inputs, 2):
        pair = np.array([record[first_input], record[second_input]])
        pair = pair[:, ~np.isnan(pair).any(axis=0)]
        is_varying = pair.size and np.ptp(pair, axis=1).all()
        if is_varying and 1 - np.corrcoef(pair)[0, 1] ** 2 < _MAX_RESIDUAL_FRACTION:
            yield Caution(
                "excitation",
                second_input,
                f"{first_input} and {second_input} are collinear, so only their combined effect is "
                "identifiable, and the model may attribute it to either. Vary one while the other "
                "is constant.",
            )


def _describe_poor_excitation(values: Floats, is_refit: bool) -> str | None:
    """Return the caution text that follows the name of an input, or None if there is none."""
    if not np.ptp(values) > 0:
        consequence = "not updated" if is_refit else "unknown and the model excludes it"
        return (
            f"is {values[0]:.6g} throughout, so its effect is {consequence}. Apply a step to it, "
            "and start recording before the step."
        )
    if _is_single_step(values):
        return (
            "has a single step. That identifies a gain, a time constant and a dead time between "
            "its two levels, but no nonlinearity. To test for one, apply steps of several "
            "amplitudes in both directions."
        )
    if _is_single_sinusoid(values):
        return (
            "is a single sinusoid, which identifies the response at one frequency only: the static "
            "gain and the time constants are unreliable. Use steps, or several frequencies."
        )
    if _split_two_levels(values) is not None:
        return (
            "takes only two levels, so the record cannot show whether the plant is linear "
            "between or beyond them. Add a third level."
        )
    return None


def _drop_missing(values: Floats) -> Floats:
    return values[~np.isnan(values)] if not np.isnan(values).all() else np.zeros(1)


def _split_two_levels(values: Floats) -> np.ndarray | None:
    """Return the mask of the upper level if `values` has two levels plus noise, otherwise None."""
    upper_mask = values > (values.min() + values.max()) / 2
    if upper_mask.all() or not upper_mask.any():
        return None
    residuals = values - np.where(upper_mask, values[upper_mask].mean(), values[~upper_mask].mean())
    return upper_mask if residuals.var() < _MAX_RESIDUAL_FRACTION * values.var() else None


def _is_single_step(values: Floats) -> bool:
    upper_mask = _split_two_levels(values)
    return upper_mask is not None and np.count_nonzero(np.diff(upper_mask)) == 1


def _is_single_sinusoid(values: Floats) -> bool:
    """Return whether `values` is one sinusoid over at least two periods.

    A fraction of a period would fit any slow signal.
    """
    times, centered = np.arange(len(values)), values - values.mean()
    power, fft_length = np.abs(np.fft.rfft(centered)) ** 2, 32 * len(values)
    # A sinusoid has at least 0.4 of its power in one frequency bin.
    if not power.max() > 0.25 * power.sum():
        return False
    peak_frequency = np.abs(np.fft.rfft(centered, fft_length)).argmax() / fft_length
    regressors = [
        np.cos(2 * np.pi * peak_frequency * times),
        np.sin(2 * np.pi * peak_frequency * times),
        1 + 0 * times,
    ]
    residuals = centered - np.linalg.lstsq(np.transpose(regressors), centered)[0] @ regressors
    return bool(
        peak_frequency * len(values) >= 2
        and peak_frequency < 0.4
        and residuals.var() < _MAX_RESIDUAL_FRACTION * values.var()
    )
