"""The Gaussian prior of a simulation-error fit, as a loss penalty and in the normal equations."""

from typing import NamedTuple

import numpy as np

from lagsieve.runtime.arrays import Floats
from lagsieve.runtime.jit import vector_kernel
from lagsieve.solvers.levenberg_marquardt import NormalEquations


class GaussianPrior(NamedTuple):
    """A prior with mean zero for the shared parameters, and `state_mean` for the initial states."""

    ridge: Floats  # the precision of each shared parameter
    state_mean: Floats  # shape (segments, state size)
    state_precision: Floats  # the same matrix for every segment


@vector_kernel
def compute_prior_penalty(prior: GaussianPrior, parameters: Floats) -> float:
    """Return the squared Mahalanobis distance of `parameters` from the prior mean."""
    (ridge, state_mean, state_precision), total = prior, 0.0
    for i in range(len(ridge)):
        total += ridge[i] * parameters[i] ** 2
    for segment in range(len(state_mean)):
        state = parameters[len(ridge) + segment * len(state_precision) :]
        for i in range(len(state_precision)):
            for j in range(len(state_precision)):
                total += (
                    (state[i] - state_mean[segment, i])
                    * state_precision[i, j]
                    * (state[j] - state_mean[segment, j])
                )
    return total


def build_normal_equations(
    prior: GaussianPrior,
    knot_damping: Floats,
    parameters: Floats,
    shared_sums: Floats,
    segment_sums: Floats,
) -> NormalEquations:
    """Return the normal equations of the Gram sums from `compute_gram_sums`, plus `prior`.

    `knot_damping` is added to the diagonal only, so it shortens steps without moving the minimum.
    """
    shared_count, state_size = len(prior.ridge), segment_sums.shape[1] - 1
    shared_block = np.empty((shared_count, shared_count + 1))
    blocks = np.empty((len(prior.state_mean), state_size, shared_count + state_size + 1))
    _fill_normal_equations(
        prior, knot_damping, parameters, shared_sums, segment_sums, shared_block, blocks
    )
    return NormalEquations(shared_block, blocks)


@vector_kernel
def _fill_normal_equations(
    prior: GaussianPrior,
    knot_damping: Floats,
    parameters: Floats,
    shared_sums: Floats,
    segment_sums: Floats,
    shared_block: Floats,
    blocks: Floats,
) -> None:
    ridge, state_mean, state_precision = prior
    shared_count = len(shared_block)
    state_size = blocks.shape[1]
    for i in range(shared_count):
        for j in range(shared_count):
            shared_block[i, j] = shared_sums[i, j]
        shared_block[i, i] += ridge[i] + knot_damping[i]
        shared_block[i, -1] = shared_sums[i, -1] - ridge[i] * parameters[i]
    for b in range(len(state_mean)):
        for i in range(state_size):
            for j in range(shared_count + state_size + 1):
                blocks[b, i, j] = segment_sums[b, i, j]
            for j in range(state_size):
                blocks[b, i, shared_count + j] += state_precision[i, j]
                blocks[b, i, -1] += state_precision[i, j] * (
                    state_mean[b, j] - parameters[shared_count + b * state_size + j]
                )
