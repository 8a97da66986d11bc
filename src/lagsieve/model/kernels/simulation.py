"""Free-run simulation of a `Program`, vectorized over tiles of samples where feedback allows."""

from collections.abc import Callable
from typing import Any

import numpy as np

from lagsieve.model.kernels.factors import (
    evaluate_argument,
    evaluate_factor,
    evaluate_offset_factor,
    fill_factor_tile,
)
from lagsieve.model.kernels.partials import multiply_tiles
from lagsieve.model.kernels.program import Program, SlotTable
from lagsieve.runtime.arrays import Floats, Indices, allocate_aligned
from lagsieve.runtime.jit import ZERO, inline_kernel, inner_kernel, kernel
from lagsieve.runtime.simd import TILE_SIZE, fill_tile, store_vector

NO_DISTURBANCE = np.empty((0, 0))
_MIN_VECTORIZED_SAMPLES = 8
#: Unsigned indices are faster, but Numba promotes a mix of signed and unsigned integers to float.
_to_signed: Callable[[Any], Any] = np.int64


def run_program(
    program: Program,
    values: Floats,
    starts: Indices,
    stops: Indices,
    disturbance: Floats = NO_DISTURBANCE,
) -> int:
    """Simulate each segment `starts[i]:stops[i]` in place in `values`, of shape (signals, samples).

    `disturbance`, of shape (equations, samples), is added before clipping. Return the index of the
    sample at which the simulation diverged, or -1.
    """
    slot_count = program.slot_count
    tiles = allocate_aligned(slot_count + len(program.equations) + 2, TILE_SIZE, np.zeros)
    return _run_segments(program, values, starts, stops, disturbance, np.empty(slot_count), tiles)


@kernel
def _run_segments(
    program: Program,
    values: Floats,
    starts: Indices,
    stops: Indices,
    disturbance: Floats,
    slots: Floats,
    tiles: Floats,
) -> int:
    """The kernel of `run_program`.

    `tiles` has one row per slot, two scratch rows, and one row per equation for its feedback taps:
    the coefficients of its own past values, indexed by lag.
    """
    equations, factors, _, terms, coefficients = program
    slots[len(factors)] = 1.0
    store_vector(tiles, len(factors) * TILE_SIZE, fill_tile(1.0))
    for e in range(len(equations)):
        equation, feedback_taps = equations[e], tiles[len(slots) + 2 + e]
        for k in range(equation.first_term, equation.end_term):
            if terms[k, 2] < len(factors):
                factor = factors[terms[k, 2]]
                for row, lag, sign in (
                    (factor.signal, factor.lag, 1.0),
                    (factor.minus_signal, factor.minus_lag, -1.0),
                ):
                    if row == equation.row and lag < TILE_SIZE:
                        feedback_taps[lag] += sign * coefficients[k]
                        # index 0 holds the filter order
                        feedback_taps[0] = max(feedback_taps[0], float(lag))
    for segment in range(len(starts)):
        for start in range(starts[segment], stops[segment], TILE_SIZE):
            stop, diverged_at, e = min(start + TILE_SIZE, stops[segment]), -1, ZERO
            while e < len(equations):
                equation = equations[e]
                is_unclipped = equation.low == -np.inf and equation.high == np.inf
                end = max(_to_signed(equation.feedback_end), e + 1)
                if is_unclipped and not (
                    equation.feedback_end
                    or disturbance.size
                    or stop < start + _MIN_VECTORIZED_SAMPLES
                ):
                    divergence_index = _simulate_linear_tile(
                        program, e, values, start, stop - start, tiles
                    )
                else:
                    divergence_index = step_equations(
                        program, e, end, values, start, stop, disturbance, slots
                    )
                if divergence_index >= 0:  # a later equation may diverge earlier
                    diverged_at = stop = divergence_index
                e = end
            if diverged_at >= 0:
                return diverged_at
    return -1


@inline_kernel
def _multiply_slots(slots: Floats, triples: SlotTable, k: int) -> float:
    return slots[triples[k, 0]] * slots[triples[k, 1]] * slots[triples[k, 2]]


@inner_kernel
def step_equations(
    program: Program,
    first_equation: int,
    end_equation: int,
    values: Floats,
    start: int,
    stop: int,
    disturbance: Floats,
    slots: Floats,
) -> int:
    """Evaluate equations `first_equation:end_equation` sample by sample, over `start:stop`.

    `slots` is a scratch array whose constant slot holds 1. Return the index of the sample at which
    the simulation diverged or a factor was undefined, or -1.
    """
    equations, factors, subproducts, terms, coefficients = program
    first_subproduct = np.uint64(len(factors) + 1)
    for t in range(start, stop):
        for e in range(np.uint64(first_equation), np.uint64(end_equation)):
            equation = equations[e]
            for f in range(equation.first_factor, equation.first_transformed):
                slots[f] = evaluate_offset_factor(factors[f], values, t)
            for f in range(equation.first_transformed, equation.end_factor):
                x = evaluate_argument(factors[f], values, t)
                slots[f] = x if factors[f].is_difference else evaluate_factor(factors[f], x)[0]
                if np.isnan(slots[f]) and not np.isnan(x):  # outside the function's domain
                    return t
            for j in range(equation.first_subproduct, equation.end_subproduct):
                slots[first_subproduct + j] = _multiply_slots(slots, subproducts, j)
            # Two alternating accumulators hide the latency of the additions.
            total = alternate_total = 0.0
            for k in range(equation.first_term, equation.end_term):
                term_value = coefficients[k] * _multiply_slots(slots, terms, k)
                total, alternate_total = alternate_total + term_value, total
            total += alternate_total
            if disturbance.size:
                total += disturbance[e, t]
            if total < equation.low:
                total = equation.low
            elif total > equation.high:
                total = equation.high
            if total < equation.divergence_low or total > equation.divergence_high:
                return t
            values[equation.row, np.uint64(t)] = total
    return -1


@inner_kernel
def _simulate_linear_tile(
    program: Program, e: int, values: Floats, start: int, sample_count: int, tiles: Floats
) -> int:
    """Simulate one tile of equation `e`, which is linear in its own past values.

    The terms are summed as vectors, with the output frozen at its initial value. Only the deviation
    from that value needs a sequential recursion. Return the index of the sample at which the
    simulation diverged, or -1.
    """
    equations, factors, subproducts, terms, coefficients = program
    equation, constant_slot, n = equations[e], len(factors), np.uint64(sample_count)
    scratch_row = constant_slot + 1 + len(subproducts)
    output = values[equation.row, start:]
    total = tiles[scratch_row]
    feedback_taps = tiles[scratch_row + 2 + e]
    order = int(feedback_taps[0])
    initial_value = values[equation.row, start - 1] if order else 0.0
    for i in range(n if order else np.uint64(0)):
        output[i] = initial_value

    for f in range(equation.first_factor, equation.end_factor):
        fill_factor_tile(
            factors[f], values, start, ZERO, sample_count, tiles, _to_signed(f), scratch_row + 1
        )
    for j in range(_to_signed(equation.first_subproduct), _to_signed(equation.end_subproduct)):
        store_vector(
            tiles, (constant_slot + 1 + j) * TILE_SIZE, multiply_tiles(tiles, ZERO, subproducts, j)
        )
    frozen_sum = fill_tile(0.0)
    for k in range(_to_signed(equation.first_term), _to_signed(equation.end_term)):
        frozen_sum += coefficients[k] * multiply_tiles(tiles, ZERO, terms, k)
    store_vector(tiles, scratch_row * TILE_SIZE, frozen_sum)

    tap_1, tap_2, deviation_1, deviation_2 = feedback_taps[1], feedback_taps[2], 0.0, 0.0
    for i in range(n if order else np.uint64(0)):
        deviation = total[i] - initial_value
        for lag in range(min(order, _to_signed(i)), 2, -1):
            deviation += feedback_taps[np.uint64(lag)] * total[i - np.uint64(lag)]
        deviation = deviation + tap_2 * deviation_2 + tap_1 * deviation_1
        deviation_1, deviation_2 = deviation, deviation_1
        total[i] = deviation_1
    diverged_count = 0
    for i in range(n):
        output[i] = value = initial_value + total[i]
        diverged_count += (value < equation.divergence_low) | (value > equation.divergence_high)
    for i in range(sample_count if diverged_count else 0):
        if output[i] < equation.divergence_low or output[i] > equation.divergence_high:
            return start + i
    return -1
