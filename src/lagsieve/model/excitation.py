"""Detection of steady state, in which samples are uninformative for a recursive update.

At steady state an output determines only its level. Its lags then vary by noise alone, and
regression on them would fit the dynamics of that noise. So only outputs that are a settling time
apart are used, and the estimator predicts the lags between them, free of noise.
"""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from lagsieve.model.equations import Model
from lagsieve.runtime.arrays import Floats, Indices
from lagsieve.runtime.jit import kernel
from lagsieve.solvers.polynomials import compute_root_radius

#: Tolerances of a constant signal, as fractions of its training range. An output's is wide enough
#: for noise and disturbances, but not for a self-sustained oscillation.
_INPUT_TOLERANCE, _OUTPUT_TOLERANCE = 0.05, 0.25
#: The minimum tolerance of an output, in standard deviations of the model's error.
_OUTPUT_TOLERANCE_STDS = 6.0
_SETTLING_TIME_CONSTANTS = 5.0
_MIN_SETTLING_SAMPLES, _MAX_SETTLING_SAMPLES = 20, 1000
#: Noise accumulates slowly in a long memory, so steady state begins after half of the memory
#: length or this many samples, and no sooner than the settling time.
_MAX_ONSET_SAMPLES = 100


@dataclass(frozen=True, eq=False)
class SteadyStateDetector:
    """Counts the samples since a signal last left its tolerance around a reference value."""

    tolerances: Floats  # one for each signal of a record
    settling_sample_count: int
    decimated_rows: Indices  # the outputs whose past values the model reads
    references: Floats
    counts: Indices  # steady samples, then the samples since each decimated output was used

    @classmethod
    def from_model(cls, model: Model) -> Self:
        """Return a detector for `model`. A model without inputs has no output masked."""
        tolerances = [
            _INPUT_TOLERANCE * model.get_range_width(name)
            if name in model.used_inputs
            else math.inf
            for name in model.inputs
        ]
        radius, lagged_signals = 0.0, dict(model.state_variables)
        for name in model.outputs:
            equation = model.get_equation(name)
            std = math.sqrt(equation.noise.simulation_variance or equation.noise.variance)
            tolerances.append(
                max(_OUTPUT_TOLERANCE * model.get_range_width(name), _OUTPUT_TOLERANCE_STDS * std)
            )
            radius = max(radius, compute_root_radius(equation.denominator))
        settling_sample_count = _SETTLING_TIME_CONSTANTS / max(1 - radius, 1e-9)
        settling_sample_count = min(
            max(settling_sample_count, _MIN_SETTLING_SAMPLES), _MAX_SETTLING_SAMPLES
        )
        rows = [model.signals.index(name) for name in model.outputs if name in lagged_signals]
        return cls(
            np.array(tolerances),
            round(settling_sample_count) + model.max_lag,
            np.array(rows if model.used_inputs else [], np.int64),
            np.full(len(tolerances), np.nan),
            np.zeros(1 + len(rows), np.int64),
        )

    def mask_outputs(self, samples: Floats, forgetting: float) -> tuple[Self, Floats]:
        """Return the detector after signals x `samples`, and those with unused outputs as NaN.

        Each output is used at its first measurement after every settling time.
        """
        onset = min(0.5 / max(1 - forgetting, 1e-9), _MAX_ONSET_SAMPLES)
        masked_samples = samples.copy()
        references = self.references.copy()
        counts = self.counts.copy()
        _decimate_steady_outputs(
            masked_samples,
            self.tolerances,
            references,
            counts,
            self.decimated_rows,
            max(round(onset), self.settling_sample_count),
            self.settling_sample_count,
        )
        return replace(self, references=references, counts=counts), masked_samples


@kernel
def _decimate_steady_outputs(
    samples: Floats,
    tolerances: Floats,
    references: Floats,
    counts: Indices,
    decimated_rows: Indices,
    onset: int,
    interval: int,
) -> None:
    """After `onset` steady samples, keep one value per `interval` in each of `decimated_rows`."""
    for t in range(samples.shape[1]):
        counts[0] += 1
        for row in range(len(samples)):
            deviation = abs(samples[row, t] - references[row])
            if deviation > tolerances[row]:
                counts[0] = 0
            if deviation > tolerances[row] or np.isnan(references[row]):
                references[row] = samples[row, t]
            # Otherwise update the running mean, which suppresses the noise.
            elif not np.isnan(deviation):
                references[row] += (samples[row, t] - references[row]) / (counts[0] + 1)
        for index, row in enumerate(decimated_rows):
            counts[1 + index] += 1
            if counts[0] > onset and counts[1 + index] < interval:
                samples[row, t] = np.nan
            elif not np.isnan(samples[row, t]):
                counts[1 + index] = 0
