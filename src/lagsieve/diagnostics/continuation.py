"""Free-run simulation that continues from the end of the training record.

scikit-learn's named scorers pass only the inputs to `predict`, and the test rows of a time-series
split follow its training rows.
"""

from typing import Any

import numpy as np

from lagsieve.data.record import Record
from lagsieve.data.simulation_arguments import (
    has_multiple_experiments,
    prepare_simulations,
    warn_if_extrapolating,
)
from lagsieve.diagnostics.angles import unwrap_record
from lagsieve.errors import InputError
from lagsieve.model.equations import Model
from lagsieve.model.simulation import simulate
from lagsieve.runtime.arrays import Floats


def simulate_after_training_record(
    model: Model, training_record: Record | None, u: Any, horizon: int
) -> Any:
    """Simulate the inputs `u`, starting from the last complete segment of `training_record`."""
    if training_record is None or u is None or horizon != 1 or has_multiple_experiments(u, None):
        raise InputError(
            "predict needs y, except to continue from the end of the training record, which "
            "requires the inputs of one experiment, horizon=1, and a model that was not loaded "
            "from a file"
        )
    (initial_condition,) = prepare_simulations(model, u, None, None)
    for signal in model.used_inputs:
        if (missing_mask := np.isnan(initial_condition.record[signal])).any():
            raise InputError(
                f"{signal!r} is missing at row {missing_mask.argmax()}: predict needs y"
            )
    record = unwrap_record(initial_condition.record, model.periods, training_record)
    warn_if_extrapolating([record], model.used_inputs, model.ranges)
    history = _find_last_complete_segment(model, training_record.mask_zero_weight_outliers())
    values = np.hstack([history, record.values])
    combined_record = Record(model.inputs, model.outputs, values, np.array([0, values.shape[1]]))
    return initial_condition.convert_result(
        record.wrap_outputs(simulate(model, combined_record, model.warmup)[:, model.warmup :])
    )


def _find_last_complete_segment(model: Model, record: Record) -> Floats:
    """Return the last `model.warmup` consecutive samples in which no required signal is missing."""
    required_values = np.array([record[signal] for signal in (*model.used_inputs, *model.outputs)])
    cumulative_missing_counts = np.r_[0, np.cumsum(np.isnan(required_values).any(axis=0))]
    sample_count = model.warmup
    for start, stop in reversed(list(record.experiments)):
        stops = np.arange(start + sample_count, stop + 1)
        missing_counts = (
            cumulative_missing_counts[stops] - cumulative_missing_counts[stops - sample_count]
        )
        stops = stops[missing_counts == 0]
        if stops.size:
            return record.values[:, stops[-1] - sample_count : stops[-1]]
    raise InputError(
        f"predict needs y: the training record has no {sample_count} consecutive complete samples"
    )
