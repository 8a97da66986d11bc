"""Directional forgetting: old information is discarded only where new information replaces it."""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from lagsieve.data.record import Variable
from lagsieve.model.state_estimator import StateEstimator
from lagsieve.runtime.arrays import Floats

#: In each direction, a block discards at most this many times the information that it adds.
_MAX_DISCARD_RATIO = 30.0
#: The block length as a fraction of the memory length, subject to the limits below.
_MEMORY_FRACTION = 0.25
_MIN_BLOCK_SAMPLES, _BLOCK_SAMPLES_PER_COEFFICIENT = 16, 2
#: The maximum ratio of two weights within one block.
_MAX_WEIGHT = 1e4
_RANK_TOLERANCE = 1e-12


@dataclass(frozen=True, eq=False)
class ForgettingBlock:
    """The samples since the covariance of the coefficients was last inflated.

    Their weights grow by 1 / forgetting per sample. At the end of the block, each direction that it
    excited has its variance multiplied by the last `weight`. If it excited all, the result is
    exponentially weighted least squares. Blocks span calls, so the size of a call is irrelevant.
    """

    coefficients: list[Variable]
    initial_factor: Floats  # of the covariance of `coefficients`, at the start of the block
    sample_count: int = 0
    weight: float = 1.0

    @classmethod
    def from_estimator(cls, estimator: StateEstimator) -> Self:
        """Return an empty block that starts at the present state of `estimator`."""
        coefficients = [Variable(name, 1) for name in estimator.augmented_model.tracked_signals]
        return cls(coefficients, estimator.get_covariance_factor(coefficients))

    def filter_samples(
        self, estimator: StateEstimator, samples: Floats, weights: Floats, forgetting: float
    ) -> Self:
        """Update `estimator` in place with signals x `samples`, and return the unfinished block."""
        block, start = self, 0
        block_length = self._compute_length(forgetting)
        while start < len(weights):
            stop = min(start + max(block_length - block.sample_count, 1), len(weights))
            growth = block.weight * forgetting ** -np.arange(1.0, stop - start + 1)
            estimator.filter_samples(samples[:, start:stop], weights=weights[start:stop] * growth)
            sample_count = block.sample_count + stop - start
            block, start = replace(block, sample_count=sample_count, weight=growth[-1]), stop
            if sample_count >= block_length or forgetting == 1:
                block._inflate_excited_directions(estimator)
                block = self.from_estimator(estimator)
        return block

    def _compute_length(self, forgetting: float) -> int:
        """Return the samples per block: enough to excite every direction, if the inputs do."""
        rate = max(-math.log(forgetting), 1e-12)
        min_length = max(
            _MIN_BLOCK_SAMPLES, _BLOCK_SAMPLES_PER_COEFFICIENT * len(self.coefficients)
        )
        length = min(max(_MEMORY_FRACTION / rate, min_length), math.log(_MAX_WEIGHT) / rate)
        return math.ceil(length)

    def _inflate_excited_directions(self, estimator: StateEstimator) -> None:
        if self.weight == 1:
            return
        # In coordinates where the initial covariance is the identity, the singular values of the
        # present factor give the relative increase in information in each direction.
        scales = 1 / np.maximum(np.linalg.norm(self.initial_factor, axis=1, keepdims=True), 1e-150)
        axes, stds, _ = np.linalg.svd(scales * self.initial_factor, full_matrices=False)
        in_range = stds > _RANK_TOLERANCE
        factor = scales * estimator.get_covariance_factor(self.coefficients)
        whitened_factor = (axes[:, in_range] / stds[in_range]).T @ factor
        _, std_ratios, directions = np.linalg.svd(whitened_factor, full_matrices=False)
        increase = np.clip(std_ratios, _RANK_TOLERANCE, 1.0) ** -2 - 1
        factors = np.minimum(1 + _MAX_DISCARD_RATIO * increase, self.weight)
        estimator.inflate_covariance(directions, factors)
