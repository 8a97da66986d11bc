"""The weighted R^2, and detection of sample weights that depend on the measured output."""

import warnings
from dataclasses import replace

import numpy as np
lazy from sklearn.metrics import r2_score

from lagsieve.data.record import Record
from lagsieve.errors import InputError, Option
from lagsieve.model.equations import Model
from lagsieve.runtime.arrays import Floats

#: Fewer distinct weights label segments or regimes, whose outputs may differ by coincidence.
MIN_LEVEL_COUNT = 10
#: Weights sorted by a signal that determines them reverse direction in less than this fraction of
#: their changes. Sorted by an unrelated signal, the fraction is about 2/3.
MAX_REVERSAL_FRACTION = 0.05


def compute_weighted_r_squared(record: Record, simulated: Floats) -> float:
    """Return the mean over the outputs of the R^2 of `simulated`, with the weights of `record`."""
    assert record.weights is not None
    scores = []
    for output, measured, values in zip(
        record.outputs, record.output_values, simulated, strict=True
    ):
        mask = ~np.isnan(measured - values) & (record.weights > 0)
        if np.count_nonzero(mask) < 2:
            raise InputError(
                Option("sample_weight"), f" is positive at under 2 simulated samples of {output!r}"
            )
        scores.append(r2_score(measured[mask], values[mask], sample_weight=record.weights[mask]))
    return float(np.mean(scores))


def remove_biased_covariance(model: Model, record: Record) -> Model:
    """Return `model`, without its covariance if the weights depend on a measured output.

    Such weights bias the coefficients. The reason is issued as a warning and added to the notes.
    """
    for output in record.outputs if record.weights is not None else ():
        if _is_function_of_output(np.asarray(record.weights), record[output]):
            reason = (
                f"The weights are a function of the measured {output}, so its noise biases the "
                "coefficients, and no standard errors are given. Take the weights from a "
                "prediction instead, as NARX(weights=np.abs) does."
            )
            warnings.warn(reason, stacklevel=4)
            return replace(model, covariance=None, notes=(*model.notes, reason))
    return model


def _is_function_of_output(weights: Floats, output: Floats) -> bool:
    """Return whether `weights` depend on `output`, and not only on time (forgetting on a ramp)."""
    valid_mask = (weights > 0) & ~np.isnan(output)
    weights, output = weights[valid_mask], output[valid_mask]
    if len(np.unique(weights)) < MIN_LEVEL_COUNT:
        return False
    threshold = min(MAX_REVERSAL_FRACTION, _compute_reversal_fraction(weights) / 2)
    return _compute_reversal_fraction(weights[np.argsort(output, kind="stable")]) < threshold


def _compute_reversal_fraction(values: Floats) -> float:
    change_signs = np.sign(np.diff(values))
    return float(np.mean(np.diff(change_signs[change_signs != 0]) != 0))
