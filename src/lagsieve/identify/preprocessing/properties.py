"""The properties of a record that are determined before the model search."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from lagsieve.data.record import Record
from lagsieve.diagnostics.feedback import (
    MAX_EXACT_STATIC_ERROR,
    find_ambiguous_inputs,
    find_feedback_inputs,
)
from lagsieve.errors import InputError
from lagsieve.identify.estimation.one_step import compute_invariant_centers
from lagsieve.identify.preprocessing.excitation import (
    MIN_VALIDATION_ROW_COUNT,
    generate_excitation_cautions,
    is_poorly_excited,
)
from lagsieve.identify.preprocessing.outliers import remove_outliers
from lagsieve.identify.preprocessing.saturation import find_saturation_levels
from lagsieve.identify.preprocessing.standby import remove_standby
from lagsieve.identify.preprocessing.subsampling import (
    compute_required_row_count,
    select_high_variance_segments,
)
from lagsieve.model.equations import UNDETERMINED_GAIN, Caution
from lagsieve.model.term import UNLIMITED
from lagsieve.runtime.arrays import Floats


@dataclass(frozen=True, eq=False)
class RecordProperties:
    """The results of preprocessing.

    `record` has its outliers masked, and `search_record` is the subsample that the search uses.
    """

    record: Record
    search_record: Record
    centers: Mapping[str, float]
    clip_limits: Mapping[str, tuple[float, float]]
    smooth_outputs: frozenset[str]  # outputs that change little per sample
    feedback_inputs: tuple[str, ...]  # inputs set by a controller
    is_poorly_excited: bool
    cautions: tuple[Caution, ...]

    @property
    def is_short(self) -> bool:
        return bool(np.count_nonzero(self.record.valid_mask) < MIN_VALIDATION_ROW_COUNT)

    @property
    def saturated_outputs(self) -> frozenset[str]:
        """The outputs that certainly saturate: their plateaus have no noise."""
        ranges = self.search_record.ranges
        return frozenset(
            output
            for output, limits in self.clip_limits.items()
            if all(np.isinf(limit) or limit in ranges[output] for limit in limits)
        )


def analyze_record(record: Record) -> RecordProperties:
    """Mask outliers and standby, subsample, and detect saturation, feedback and poor excitation."""
    for signal in record.signals:
        if np.isnan(record.ranges[signal][0]):
            raise InputError(f"{signal!r} has no samples: all of them are missing")
    record, outlier_cautions = remove_outliers(record)
    record, standby_cautions = remove_standby(record)
    search_record = select_high_variance_segments(record, compute_required_row_count(record))
    clip_limits = {
        output: find_saturation_levels(search_record, output) for output in record.outputs
    }
    feedback_inputs = tuple(find_feedback_inputs(search_record))
    static_errors = find_ambiguous_inputs(search_record)
    ambiguous_inputs = [name for name in static_errors if name not in feedback_inputs]
    # What a detected control law leaves unexplained is a test signal, which determines the gain.
    exact_inputs = [n for n in feedback_inputs if static_errors.get(n, 1) < MAX_EXACT_STATIC_ERROR]
    return RecordProperties(
        record,
        search_record,
        compute_invariant_centers(search_record),
        {output: limits for output, limits in clip_limits.items() if limits != UNLIMITED},
        frozenset(output for output in record.outputs if _is_smooth(search_record[output])),
        feedback_inputs,
        is_poorly_excited(search_record),
        (
            *outlier_cautions,
            *standby_cautions,
            *map(_build_feedback_caution, feedback_inputs),
            *map(_build_ambiguity_caution, ambiguous_inputs),
            *map(_build_undetermined_gain_caution, ambiguous_inputs + exact_inputs),
            *generate_excitation_cautions(search_record),
        ),
    )


def _build_feedback_caution(name: str) -> Caution:
    return Caution(
        "feedback",
        name,
        f"{name} depends on past outputs, as in closed-loop control. The fit excluded its "
        "lag 0 and selected the model by prediction error. At a constant set point the plant "
        "cannot be distinguished from the controller: step the set point or add a test signal.",
    )


def _build_ambiguity_caution(name: str) -> Caution:
    return Caution(
        "feedback",
        name,
        f"{name} is proportional to an output at the same sample. The fit assumes a static plant, "
        "but proportional control at a constant set point gives the same record. If a controller "
        f"sets {name}, the model is its inverse: step the set point or add a test signal.",
    )


def _build_undetermined_gain_caution(name: str) -> Caution:
    return Caution(
        UNDETERMINED_GAIN,
        name,
        f"Under proportional control at a constant set point, any gain of {name} fits the record, "
        "so its confidence interval is unbounded.",
    )


def _is_smooth(signal: Floats) -> bool:
    """Return whether the first differences have under 5% of the variance of `signal`."""
    differences = np.diff(signal)
    differences = differences[~np.isnan(differences)]
    return len(differences) > 1 and bool(0 < differences.var() < 0.05 * np.nanvar(signal))
