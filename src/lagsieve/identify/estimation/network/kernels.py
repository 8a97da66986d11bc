"""The forward and backward pass of a `Network` over a window of `LANE_COUNT` parallel sequences.

Work arrays are rows x steps x lanes, so that the weight gradient is one matrix product. The rows of
`features` are the columns of the weight matrix, and the rows of `activations` are its rows.
"""

from typing import Any, NamedTuple

import numpy as np

from lagsieve.runtime.arrays import Floats, Indices
from lagsieve.runtime.jit import ZERO, inline_kernel, inner_kernel, vector_kernel
from lagsieve.runtime.simd import LANE_COUNT, clip_vector, load_lanes, store_vector

#: The matrix product keeps the sums of this many rows in registers.
_ROW_BLOCK_SIZE = 4
#: The rational approximation of tanh reaches 1 at this argument.
_TANH_LIMIT = 6.297


class Window(NamedTuple):
    """The samples of one pass, and its work arrays."""

    rows: Indices  # steps x lanes: the sample index in the training data
    segment_indices: Indices  # steps x lanes: the segment that starts there, or -1
    features: Floats  # has one more step than `rows`, for the final state
    activations: Floats  # of the same step count as `features`; adjoints after the backward pass


@inline_kernel
def _approximate_tanh(x: Any) -> Any:
    """Return the [9/8] Pade approximant of tanh for the vector `x`. Its error is below 1e-5."""
    x = clip_vector(x, _TANH_LIMIT)
    s = x * x
    numerator = 34459425.0 + s * (4729725.0 + s * (135135.0 + s * (990.0 + s)))
    return (
        x * numerator / (34459425.0 + s * (16216200.0 + s * (945945.0 + s * (13860.0 + s * 45.0))))
    )


@inner_kernel
def _multiply_block(
    matrix: Floats,
    rows: tuple[int, int],
    columns: tuple[int, int],
    source: Floats,
    source_step: int,
    target: Floats,
    target_offset: int,
) -> None:
    """Multiply the block `rows` x `columns` of `matrix` by the rows `columns` of `source`.

    The result goes to consecutive rows of `target`, from the flat offset `target_offset`.
    """
    stride = source.shape[1] * LANE_COUNT
    for first_row in range(rows[0], rows[1], _ROW_BLOCK_SIZE):
        last_row = rows[1] - 1  # an incomplete block repeats its last row
        j0, j1 = first_row, min(first_row + 1, last_row)
        j2, j3 = min(first_row + 2, last_row), min(first_row + 3, last_row)
        w0, w1, w2, w3 = matrix[j0], matrix[j1], matrix[j2], matrix[j3]
        offset = columns[0] * stride + source_step * LANE_COUNT
        k: Any = np.uint64(columns[0])
        vector = load_lanes(source, offset)
        sum0, sum1, sum2, sum3 = w0[k] * vector, w1[k] * vector, w2[k] * vector, w3[k] * vector
        for k in range(np.uint64(columns[0] + 1), np.uint64(columns[1])):
            offset += stride
            vector = load_lanes(source, offset)
            sum0 += w0[k] * vector
            sum1 += w1[k] * vector
            sum2 += w2[k] * vector
            sum3 += w3[k] * vector
        for j, total in ((j0, sum0), (j1, sum1), (j2, sum2), (j3, sum3)):
            store_vector(target, target_offset + (j - rows[0]) * stride, total)


@vector_kernel
def simulate_window(
    weights: Floats, unit_count: int, inputs: Floats, initial_states: Floats, window: Window
) -> None:
    """Simulate `window` from the state in its first step, and fill its features and outputs.

    `inputs` is samples x inputs, and `initial_states` is segments x states.
    """
    rows, segment_indices, features, activations = window
    state_count, stride = initial_states.shape[1], features.shape[1] * LANE_COUNT
    first_unit, first_output = len(features) - unit_count, unit_count + state_count
    for t in range(len(rows)):
        for lane in range(LANE_COUNT):
            for i in range(inputs.shape[1]):
                features[state_count + i, t, lane] = inputs[rows[t, lane], i]
            for i in range(state_count if segment_indices[t, lane] >= 0 else 0):
                features[i, t, lane] = initial_states[segment_indices[t, lane], i]
        offset, all_columns = t * LANE_COUNT, (ZERO, len(features))
        _multiply_block(
            weights, (ZERO, unit_count), (ZERO, first_unit), features, t, activations, offset
        )
        for j in range(unit_count):
            store_vector(
                features,
                (first_unit + j) * stride + offset,
                _approximate_tanh(load_lanes(activations, j * stride + offset)),
            )
        state_rows, output_rows = (unit_count, first_output), (first_output, len(weights))
        _multiply_block(
            weights, state_rows, all_columns, features, t, features, offset + LANE_COUNT
        )
        output_offset = first_output * stride + offset
        _multiply_block(weights, output_rows, all_columns, features, t, activations, output_offset)


@vector_kernel
def backpropagate_window(
    transposed_weights: Floats, unit_count: int, window: Window, state_gradients: Floats
) -> None:
    """Fill the adjoints of the units and states in `window.activations` from those of the outputs.

    The adjoints of the initial states are added to `state_gradients` (segments x states).
    """
    rows, segment_indices, features, adjoints = window
    state_count, stride = state_gradients.shape[1], features.shape[1] * LANE_COUNT
    units, states = (len(features) - unit_count, len(features)), (ZERO, state_count)
    end = len(rows)
    for i in range(unit_count, unit_count + state_count):
        for lane in range(LANE_COUNT):
            adjoints[i, end - 1, lane] = 0.0
    for t in range(end - 1, -1, -1):
        offset = t * LANE_COUNT
        consumers = (unit_count, len(adjoints))
        _multiply_block(transposed_weights, units, consumers, adjoints, t, adjoints, offset)
        for j in range(unit_count):
            unit = load_lanes(features, (units[0] + j) * stride + offset)
            adjoint = load_lanes(adjoints, j * stride + offset)
            store_vector(adjoints, j * stride + offset, adjoint * (1.0 - unit * unit))
        previous = t - 1 if t else end  # the spare last step holds the adjoint of the first state
        target_offset = unit_count * stride + previous * LANE_COUNT
        _multiply_block(
            transposed_weights, states, (ZERO, len(adjoints)), adjoints, t, adjoints, target_offset
        )
        for lane in range(LANE_COUNT):
            segment = segment_indices[t, lane]
            for i in range(state_count if segment >= 0 else 0):
                state_gradients[segment, i] += adjoints[unit_count + i, previous, lane]
                adjoints[unit_count + i, previous, lane] = 0.0
