"""Forward sensitivities of a free-run simulation to its coefficients, knots and initial state.

The trajectory is known, so the partial derivatives of each equation are vectorized over a tile of
samples. Only the chain rule around a feedback loop is sequential. The Jacobian is never stored:
each tile of it is accumulated into the Gram matrix while it is still in the CPU cache.
"""

from itertools import accumulate
from typing import NamedTuple

import numpy as np

from lagsieve.model.kernels.disturbance_filter import WhiteningFilter, compute_innovation
from lagsieve.model.kernels.partials import fill_partials
from lagsieve.model.kernels.program import Program
from lagsieve.model.kernels.sensitivity_graph import SensitivityGraph
from lagsieve.runtime.arrays import Floats, Indices, allocate_aligned
from lagsieve.runtime.jit import ZERO, inline_kernel, inner_kernel, kernel
from lagsieve.runtime.simd import (
    LANE_COUNT,
    TILE_SIZE,
    add_products,
    fill_tile,
    load_broadcast_columns,
    load_lanes,
    load_tile,
    load_transposed,
    store_vector,
)

#: Adding and subtracting this constant rounds a decaying sensitivity to zero before it becomes
#: subnormal. Subnormal arithmetic is about 100 times slower.
_FLUSH_TO_ZERO_OFFSET = 1e-84
_PANEL_SIZE = TILE_SIZE * LANE_COUNT


class SimulationTarget(NamedTuple):
    """The measurements that a simulation is compared with. Float arrays are (outputs, samples)."""

    rows: Indices  # of the observed signals in the value array
    measurements: Floats
    scales: Floats
    steps_until_start: Indices
    whitener: WhiteningFilter


class _WorkLayout(NamedTuple):
    """Offsets into the flat work array, which starts with the tiles of the `SensitivityGraph`."""

    scales: int
    gram: int  # one LANE_COUNT x LANE_COUNT submatrix per pair of column groups
    panels: int  # TILE_SIZE rows of the Jacobian per column group
    filter_states: int  # the whitening filter's state per block
    blocks: int
    end: int


def compute_gram_sums(
    program: Program,
    graph: SensitivityGraph,
    values: Floats,
    target: SimulationTarget,
    errors: Floats,
    variances: Floats,
    shared_count: int,
    stops: Indices,
    trailing_count: int,
) -> tuple[Floats, Floats]:
    """Return rows of the Gram matrix of [Jacobian, error], with the errors in standard deviations.

    The first result has the first `shared_count` rows, summed over all samples. The second has the
    last `trailing_count` rows for each segment, where the segments end at `stops`.
    """
    column_count = graph.column_count + 1
    group_count = graph.column_count // LANE_COUNT + 1
    block_count = len(graph.blocks)
    sizes = (
        graph.tile_count,
        1,
        group_count**2,
        group_count * LANE_COUNT,
        block_count,
        block_count * graph.block_length // LANE_COUNT + 1,
    )
    layout = _WorkLayout(*accumulate([size * TILE_SIZE for size in sizes]))
    tiles = allocate_aligned(layout.end // TILE_SIZE, TILE_SIZE, np.zeros)
    shared_sums = np.zeros((shared_count, column_count))
    segment_sums = np.zeros((len(stops), trailing_count, column_count))
    scratch = layout, tiles, tiles.ravel()
    _accumulate_gram_sums(
        program,
        graph,
        values,
        target,
        errors,
        variances,
        stops,
        *scratch,
        shared_sums,
        segment_sums,
    )
    return shared_sums, segment_sums


@kernel
def _accumulate_gram_sums(
    program: Program,
    graph: SensitivityGraph,
    values: Floats,
    target: SimulationTarget,
    errors: Floats,
    variances: Floats,
    stops: Indices,
    layout: _WorkLayout,
    tiles: Floats,
    work: Floats,
    shared_sums: Floats,
    segment_sums: Floats,
) -> None:
    """The kernel of `compute_gram_sums`. `work` is a flat view of `tiles`."""
    shared_count, column_count = shared_sums.shape
    state_max_lag = graph.max_lag
    block_length = graph.block_length
    group_count, max_lag = graph.column_count // LANE_COUNT + 1, graph.state_columns.shape[1] - 1
    start, slot = ZERO, state_max_lag
    for segment, stop in enumerate(stops):
        while start < stop:
            sample_count = min(TILE_SIZE, stop - start)
            # Move the samples that are still needed to the start of each block.
            if slot + TILE_SIZE > block_length:
                for c in range(len(graph.blocks)):
                    for i in range(c * block_length, c * block_length + state_max_lag):
                        sensitivities = load_lanes(
                            work, layout.blocks + (i + slot - state_max_lag) * LANE_COUNT
                        )
                        store_vector(
                            work,
                            layout.blocks + i * LANE_COUNT,
                            sensitivities + _FLUSH_TO_ZERO_OFFSET - _FLUSH_TO_ZERO_OFFSET,
                        )
                slot = state_max_lag
            current_offset = layout.blocks + slot * LANE_COUNT
            fill_partials(program, values, start, max(max_lag - start, 0), sample_count, tiles)
            _apply_chain_rule(
                program,
                graph,
                values,
                target.steps_until_start,
                work,
                current_offset,
                start,
                sample_count,
            )
            for o in range(len(errors)):
                inverse_std = variances[o] ** -0.5
                _accumulate_output_gram(
                    graph,
                    target,
                    errors,
                    o,
                    inverse_std,
                    layout,
                    work,
                    current_offset,
                    start,
                    sample_count,
                )
            start, slot = start + sample_count, slot + sample_count
        for row, i in enumerate(range(column_count - segment_sums.shape[1], column_count)):
            for j in range(column_count):
                entry = _compute_gram_offset(layout.gram, group_count, i, j)
                segment_sums[segment, row, j] = work[entry]
        for j in range(shared_count, column_count):
            for i in range(j + 1):
                entry = _compute_gram_offset(layout.gram, group_count, i, j)
                if i < shared_count:
                    shared_sums[i, j] += work[entry]
                work[entry] = 0.0
    for i in range(shared_count):
        for j in range(shared_count):
            shared_sums[i, j] = work[_compute_gram_offset(layout.gram, group_count, i, j)]


@inline_kernel
def _accumulate_output_gram(
    graph: SensitivityGraph,
    target: SimulationTarget,
    errors: Floats,
    output: int,
    inverse_std: float,
    layout: _WorkLayout,
    work: Floats,
    current_offset: int,
    start: int,
    sample_count: int,
) -> None:
    """Scale and whiten the sensitivities of `output` like its errors, and add their Gram matrix."""
    first, end = graph.output_block_ranges[output].first, graph.output_block_ranges[output].end
    for i in range(sample_count):
        work[np.uint64(layout.scales + i)] = (
            inverse_std * target.scales[output, np.uint64(start + i)]
        )
    for c in range(first, end):
        panel = layout.panels + (c - first) * _PANEL_SIZE
        block_offset = current_offset + c * graph.block_length * LANE_COUNT
        for i in range(0, sample_count, LANE_COUNT):
            scales = load_broadcast_columns(work, layout.scales + i)
            store_vector(
                work,
                panel + i * LANE_COUNT,
                scales * load_tile(work, block_offset + i * LANE_COUNT),
            )
        if len(target.whitener.ar_coefficients):
            _whiten_panel(
                target.whitener,
                output,
                start,
                sample_count,
                work,
                panel,
                layout.filter_states + c * TILE_SIZE,
            )
    column = layout.panels + (end - 1 - first) * _PANEL_SIZE + graph.column_count % LANE_COUNT
    for i in range(sample_count):
        work[np.uint64(column + i * LANE_COUNT)] = (
            inverse_std * errors[output, np.uint64(start + i)]
        )
    for a in range(first, end):
        for b in range(a, end):
            submatrix_index = (
                graph.blocks[a].group * (graph.column_count // LANE_COUNT + 1)
                + graph.blocks[b].group
            )
            left_panel = layout.panels + (a - first) * _PANEL_SIZE
            right_panel = layout.panels + (b - first) * _PANEL_SIZE
            add_products(
                work,
                layout.gram + submatrix_index * TILE_SIZE,
                left_panel,
                right_panel,
                sample_count,
            )


@inner_kernel
def _compute_gram_offset(gram_offset: int, group_count: int, i: int, j: int) -> int:
    """Return the offset in the work array of entry (`i`, `j`) of the symmetric Gram matrix."""
    i, j = min(i, j), max(i, j)
    return (
        gram_offset
        + (i // LANE_COUNT * group_count + j // LANE_COUNT) * TILE_SIZE
        + i % LANE_COUNT * LANE_COUNT
        + j % LANE_COUNT
    )


@inline_kernel
def _whiten_panel(
    whitener: WhiteningFilter,
    output: int,
    start: int,
    sample_count: int,
    work: Floats,
    panel: int,
    state_offset: int,
) -> None:
    """Whiten the Jacobian rows at offset `panel` in place, and update the filter's state."""
    state = load_lanes(work, state_offset)
    lagged_state = load_lanes(work, state_offset + LANE_COUNT)
    for i in range(sample_count):
        row = load_lanes(work, panel + i * LANE_COUNT)
        row, state, lagged_state = compute_innovation(
            whitener, output, start + i, row, state, lagged_state
        )
        store_vector(work, panel + i * LANE_COUNT, row)
    store_vector(work, state_offset, state)
    store_vector(work, state_offset + LANE_COUNT, lagged_state)


@inner_kernel
def _apply_chain_rule(
    program: Program,
    graph: SensitivityGraph,
    values: Floats,
    steps_until_start: Indices,
    work: Floats,
    current_offset: int,
    start: int,
    sample_count: int,
) -> None:
    """Apply the chain rule to one tile of partial derivatives.

    The sensitivities of the first block at sample `start` are written at `current_offset`.
    """
    blocks = graph.blocks
    external_edges = graph.external_edges
    internal_edges = graph.internal_edges
    for row in range(graph.first_derivative_tile, graph.tile_count):
        store_vector(work, row * TILE_SIZE, fill_tile(0.0))
    for f in range(len(graph.contributions)):
        contribution = graph.contributions[f]
        partial = float(contribution.sign) * load_tile(work, contribution.partial)
        store_vector(
            work, contribution.derivative, load_tile(work, contribution.derivative) + partial
        )
    has_presamples = 0
    for t in range(np.uint64(start), np.uint64(start + sample_count)):
        has_presamples |= steps_until_start[t]

    first = ZERO
    for end in graph.stage_ends:
        for c in range(first, end):
            block, block_offset = blocks[c], current_offset + c * graph.block_length * LANE_COUNT
            for i in range(0, sample_count, LANE_COUNT):
                sensitivities = load_transposed(work, graph.direct_partials, c * LANE_COUNT, i)
                for k in range(np.uint64(block.first_external), np.uint64(block.end_external)):
                    source_tile = load_tile(
                        work, current_offset + external_edges[k].source + i * LANE_COUNT
                    )
                    sensitivities += (
                        load_broadcast_columns(work, external_edges[k].derivative + i) * source_tile
                    )
                store_vector(work, block_offset + i * LANE_COUNT, sensitivities)

            # A presample has sensitivity 1 to its own initial state value and 0 to all other
            # columns. A clipped sample has sensitivity 0.
            equation = program.equations[block.equation]
            may_be_constant = has_presamples or equation.low > -np.inf or equation.high < np.inf
            for i in range(sample_count if may_be_constant else 0):
                remaining_steps = steps_until_start[start + i]
                value = values[equation.row, start + i]
                if remaining_steps or not equation.low < value < equation.high:
                    for k in range(block.first_internal, block.end_internal):
                        work[internal_edges[k].derivative + i] = 0.0
                    state_lane = (
                        graph.state_columns[block.equation, remaining_steps]
                        - block.group * LANE_COUNT
                    )
                    for lane in range(LANE_COUNT):
                        work[block_offset + i * LANE_COUNT + lane] = lane == state_lane
        if end > first:
            edge_indices = range(
                np.uint64(blocks[first].first_internal), np.uint64(blocks[end - 1].end_internal)
            )
            for i in range(sample_count if len(edge_indices) else 0):
                sample_offset = current_offset + i * LANE_COUNT
                for k in edge_indices:
                    edge = internal_edges[k]
                    increment = work[np.uint64(edge.derivative + i)] * load_lanes(
                        work, sample_offset + edge.source
                    )
                    store_vector(
                        work,
                        sample_offset + edge.target,
                        load_lanes(work, sample_offset + edge.target) + increment,
                    )
        first = end
