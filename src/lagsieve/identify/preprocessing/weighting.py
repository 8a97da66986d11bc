"""The sample weights of `fit`, `refit` and `partial_fit`."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from lagsieve.data.record import Record
from lagsieve.errors import InputError
from lagsieve.runtime.arrays import Floats

#: Maps one-step predictions of the outputs to one weight for each row.
WeightFunction = Callable[..., Any]


def normalize_weights(record: Record) -> Record:
    """Return `record` with positive weights of mean 1, or with None if all weights are equal."""
    if record.weights is None:
        return record
    weights = record.weights / record.weights.max()
    if weights.min() == 1:
        return replace(record, weights=None)
    return replace(record, weights=weights / weights[weights > 0].mean())


def apply_weight_function(
    record: Record, weight_function: WeightFunction, predictions: Floats
) -> Record:
    """Return `record` with its weights times `weight_function(predictions)`, normalized."""
    weights = compute_weights(record, weight_function, predictions)
    if not weights.any():
        raise InputError("the weights function gives 0 everywhere")
    return normalize_weights(replace(record, weights=weights))


def compute_weights(record: Record, weight_function: WeightFunction, predictions: Floats) -> Floats:
    """Return the weights of `record` times `weight_function` of `predictions` (outputs x samples).

    A prediction, unlike the measured output, is independent of the noise in its row. A row that has
    no prediction gets the mean weight, or 0 if no row has one.
    """
    rows = np.flatnonzero(~np.isnan(predictions).any(axis=0))
    if not len(rows):
        return np.zeros(len(record))
    argument = predictions.T[rows] if len(record.outputs) > 1 else predictions[0, rows]
    values = np.asarray(weight_function(argument), float)
    if values.shape != rows.shape:
        raise InputError(
            f"the weights function must return one weight for each of {len(rows)} rows, "
            f"not an array of shape {values.shape}"
        )
    if (invalid_indices := np.flatnonzero(~(np.isfinite(values) & (values >= 0)))).size:
        raise InputError(
            f"the weights function gives {values[invalid_indices[0]]:g} at row "
            f"{rows[invalid_indices[0]]}; weights must be finite and 0 or more"
        )
    weights = np.full(len(record), values.mean())
    weights[rows] = values
    return weights if record.weights is None else weights * record.weights
