"""Index tables for the chain rule, which map partial derivatives to sensitivities."""

from functools import lru_cache
from itertools import accumulate
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from lagsieve.model.equations import STRUCTURE_CACHE_SIZE, ModelStructure
from lagsieve.model.kernels.program import build_program_tables
from lagsieve.runtime.arrays import Indices
from lagsieve.runtime.simd import LANE_COUNT, TILE_SIZE

Table = NDArray[np.void]
#: The source equation, the lag, and the offset of the tile with the derivative along the edge.
Edge = tuple[int, int, int]


class SensitivityGraph(NamedTuple):
    """The dependency graph of the sensitivities. Offsets refer to the flat work array.

    A block holds the sensitivities of one signal to a group of `LANE_COUNT` Jacobian columns, at
    consecutive samples. A signal has blocks only for the groups that it depends on, usually few. A
    stage is a range of equations that must be propagated together, sample by sample. Their inputs
    from earlier stages are known for a whole tile.
    """

    column_count: int  # of the Jacobian; the error is one additional column
    max_lag: int  # of any computed signal
    block_length: int  # buffered samples per block
    first_derivative_tile: int  # preceded by the partials and one tile of zeros
    tile_count: int
    contributions: Table  # `derivative` += `sign` * `partial`
    direct_partials: Indices  # per block and lane: the partial for that column
    blocks: Table  # `equation`, column `group`, and ranges of edges
    external_edges: Table  # from earlier stages: add `derivative` * `source`
    internal_edges: Table  # within a stage: `target` += `derivative` * `source`
    stage_ends: Indices  # the end of each stage's range of blocks
    state_columns: Indices  # Jacobian column per (equation, lag), or -1
    output_block_ranges: Table  # per output: its range `first:end` of blocks


def _build_integer_dtype(*names: str) -> np.dtype:
    return np.dtype([(name, np.int64) for name in names])


_CONTRIBUTION_DTYPE = _build_integer_dtype("partial", "derivative", "sign")
_RANGE_DTYPE = _build_integer_dtype("first", "end")
_BLOCK_DTYPE = _build_integer_dtype(
    "equation", "group", "first_external", "end_external", "first_internal", "end_internal"
)
_EDGE_DTYPE = _build_integer_dtype("source", "derivative", "target")


@lru_cache(STRUCTURE_CACHE_SIZE)
def build_sensitivity_graph(
    structure: ModelStructure,
    active_structure: ModelStructure,
    free_indices: tuple[int, ...],
    knot_indices: tuple[int, ...],
    include_state: bool,
) -> SensitivityGraph:
    """Build the graph for a Jacobian with these columns, in order.

    They are the coefficients `free_indices`, the offsets of the factors `knot_indices` and, if
    `include_state`, the initial state of the segment that contains the row. Terms that
    `active_structure` lacks have zero coefficients, and so add no edges.
    """
    equation_offsets, factors, subproducts, terms = build_program_tables(structure)
    zero_tile = len(terms) + 3 * (len(factors) + 1 + len(subproducts))
    edges, contributions = _build_edges(structure, active_structure, len(terms), zero_tile + 1)
    tile_count = zero_tile + 1 + sum(map(len, edges))
    for k, f in enumerate(knot_indices):  # the argument is x - knot, hence the sign -1
        contributions += (len(terms) + f) * TILE_SIZE, (tile_count + k) * TILE_SIZE, -1
    derivative_tiles = [*free_indices, *range(tile_count, tile_count + len(knot_indices))]
    equation_by_term = [
        e for e, equation_terms in enumerate(structure.terms) for _ in equation_terms
    ]
    column_equations = [equation_by_term[k] for k in free_indices]
    column_equations += [
        sum(f >= offsets.end_factor for offsets in equation_offsets) for f in knot_indices
    ]

    state_columns = np.full((len(equation_offsets), structure.max_lag + 1), -1)
    for signal, lag in structure.state_variables if include_state else ():
        state_columns[e := structure.computed_signals.index(signal), lag] = len(column_equations)
        column_equations.append(e)
    observed_equations = list(map(structure.computed_signals.index, structure.output_by_signal))
    groups = _find_column_groups(column_equations, edges, observed_equations)
    block_offsets = [0, *accumulate(map(len, groups))]
    pairs = ((e, group) for e, equation_groups in enumerate(groups) for group in equation_groups)
    block_indices = {pair: block for block, pair in enumerate(pairs)}
    direct_partials = [zero_tile * TILE_SIZE] * (LANE_COUNT * len(block_indices))
    for column, row in enumerate(derivative_tiles):
        block = block_indices[column_equations[column], column // LANE_COUNT]
        direct_partials[block * LANE_COUNT + column % LANE_COUNT] = row * TILE_SIZE

    max_lag = max([lag for equation_edges in edges for _, lag, _ in equation_edges], default=0)
    block_length = max_lag + TILE_SIZE * (1 + max_lag // 32)
    stage_starts = _find_stage_starts(edges)
    blocks, external_edges, internal_edges = list[int](), list[int](), list[int]()
    for (e, group), block in block_indices.items():
        first_external, first_internal = len(external_edges) // 3, len(internal_edges) // 3
        for source_equation, lag, derivative_offset in edges[e]:
            if (source := block_indices.get((source_equation, group))) is not None:
                edge = (
                    (source * block_length - lag) * LANE_COUNT,
                    derivative_offset,
                    block * block_length * LANE_COUNT,
                )
                is_external = source_equation < stage_starts[e]
                (external_edges if is_external else internal_edges).extend(edge)
        blocks += (
            e,
            group,
            first_external,
            len(external_edges) // 3,
            first_internal,
            len(internal_edges) // 3,
        )
    return SensitivityGraph(
        len(column_equations),
        max_lag,
        block_length,
        zero_tile + 1,
        tile_count + len(knot_indices),
        _build_table(contributions, _CONTRIBUTION_DTYPE),
        np.array(direct_partials),
        _build_table(blocks, _BLOCK_DTYPE),
        _build_table(external_edges, _EDGE_DTYPE),
        _build_table(internal_edges, _EDGE_DTYPE),
        np.array([*(block_offsets[e] for e in sorted(set(stage_starts))[1:]), block_offsets[-1]]),
        state_columns,
        _build_table(
            [block_offsets[e + side] for e in observed_equations for side in (0, 1)], _RANGE_DTYPE
        ),
    )


def _build_table(values: list[int], dtype: np.dtype) -> Table:
    return np.array(values, np.int64).view(dtype)


def _find_column_groups(
    column_equations: list[int], edges: list[list[Edge]], observed_equations: list[int]
) -> list[list[int]]:
    """Return the column groups that each equation depends on, directly or through `edges`.

    An observed equation also gets the group of the error column.
    """
    groups: list[set[int]] = [set() for _ in edges]
    for column, e in enumerate(column_equations):
        groups[e].add(column // LANE_COUNT)
    group_count = -1
    while group_count < (group_count := sum(map(len, groups))):
        for equation_groups, equation_edges in zip(groups, edges, strict=True):
            equation_groups.update(*[groups[e] for e, _, _ in equation_edges])
    for e in observed_equations:
        groups[e].add(len(column_equations) // LANE_COUNT)
    return list(map(sorted, groups))


def _build_edges(
    structure: ModelStructure,
    active_structure: ModelStructure,
    partial_tile: int,
    derivative_tile: int,
) -> tuple[list[list[Edge]], list[int]]:
    """Return each equation's edges from computed variables, and their derivative contributions.

    The factors' partials start at `partial_tile`, and the edges' derivatives at `derivative_tile`.
    Edges are sorted by decreasing lag, because the most recent value is on the critical path.
    """
    index_by_signal = {signal: e for e, signal in enumerate(structure.computed_signals)}
    edges, contributions = [], list[int]()
    for factors, variables in zip(
        structure.factors, active_structure.equation_variables, strict=True
    ):
        sources = sorted(
            [
                (-lag, index_by_signal[name], name)
                for name, lag in variables
                if name in index_by_signal
            ]
        )
        derivative_offsets = {
            (name, -lag): (derivative_tile + k) * TILE_SIZE
            for k, (lag, _, name) in enumerate(sources)
        }
        edges.append([(e, -lag, derivative_offsets[name, -lag]) for lag, e, name in sources])
        for f, factor in enumerate(factors, partial_tile):
            if factor.variable in derivative_offsets:
                contributions += f * TILE_SIZE, derivative_offsets[factor.variable], 1
            if factor.subtrahend in derivative_offsets:
                contributions += f * TILE_SIZE, derivative_offsets[factor.subtrahend], -1
        partial_tile, derivative_tile = partial_tile + len(factors), derivative_tile + len(sources)
    return edges, contributions


def _find_stage_starts(edges: list[list[Edge]]) -> list[int]:
    """Return the first equation of each equation's stage.

    An equation that reads the current stage starts a new one, unless it is inside a feedback loop.
    """
    stage_starts, stage_start, max_source = [], 0, -1
    for e, equation_edges in enumerate(edges):
        sources = [source for source, _, _ in equation_edges]
        if e > max_source and any(stage_start <= source < e for source in sources):
            stage_start = e
        max_source = max([max_source, *sources])
        stage_starts.append(stage_start)
    return stage_starts
