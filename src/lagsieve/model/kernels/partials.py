"""Partial derivatives of each equation along a known trajectory, computed tile by tile."""

import numpy as np

from lagsieve.model.kernels.factors import fill_factor_tile
from lagsieve.model.kernels.program import Program, SlotTable
from lagsieve.runtime.arrays import Floats
from lagsieve.runtime.jit import inline_kernel, inner_kernel, kernel
from lagsieve.runtime.simd import TILE_SIZE, fill_tile, load_tile, store_vector


def compute_partials(program: Program, values: Floats, presample_count: int) -> Floats:
    """Return the partial derivatives along `values`, of shape (terms + factors, samples).

    The rows are with respect to each coefficient, then to each factor's argument. The first
    `presample_count` columns are zero.
    """
    partials = np.zeros((len(program.terms) + len(program.factors), values.shape[1]))
    tiles = np.zeros((len(program.terms) + 3 * program.slot_count, TILE_SIZE))
    values = np.ascontiguousarray(values)
    for start in range(presample_count, values.shape[1], TILE_SIZE):
        block = partials[:, start : start + TILE_SIZE]
        fill_partials(program, values, start, 0, block.shape[1], tiles)
        block[:] = tiles[: len(block), : block.shape[1]]
    return partials


@kernel
def fill_partials(
    program: Program, values: Floats, start: int, skip_count: int, sample_count: int, tiles: Floats
) -> None:
    """Differentiate the unclipped equations at `start` + i, `skip_count` <= i < `sample_count`.

    The first rows of `tiles` receive the derivatives with respect to each coefficient, and the next
    those with respect to each factor's argument, by reverse-mode differentiation. `tiles` needs one
    row per term and three per slot.
    """
    _, factors, subproducts, terms, coefficients = program
    constant_slot = len(factors)
    adjoint_row = len(terms)
    value_row = adjoint_row + constant_slot + 1 + len(subproducts)
    derivative_row = adjoint_row + 2 * (constant_slot + 1 + len(subproducts))
    for row in range(adjoint_row, value_row):
        store_vector(tiles, row * TILE_SIZE, fill_tile(0.0))
    store_vector(tiles, (value_row + constant_slot) * TILE_SIZE, fill_tile(1.0))
    for f in range(constant_slot):
        fill_factor_tile(
            factors[f],
            values,
            start,
            skip_count,
            sample_count,
            tiles,
            value_row + f,
            derivative_row + f,
        )
    for j in range(len(subproducts)):
        store_vector(
            tiles,
            (value_row + constant_slot + 1 + j) * TILE_SIZE,
            multiply_tiles(tiles, value_row, subproducts, j),
        )

    for k in range(len(terms)):
        store_vector(tiles, k * TILE_SIZE, multiply_tiles(tiles, value_row, terms, k))
        for position in range(3 if coefficients[k] else 0):
            if terms[k, position] != constant_slot:
                row = (adjoint_row + terms[k, position]) * TILE_SIZE
                cofactor = _differentiate_product(tiles, value_row, terms, k, position)
                store_vector(tiles, row, load_tile(tiles, row) + coefficients[k] * cofactor)
    for j in range(len(subproducts) - 1, -1, -1):
        for position in range(3):
            row = (adjoint_row + subproducts[j, position]) * TILE_SIZE
            cofactor = _differentiate_product(tiles, value_row, subproducts, j, position)
            store_vector(
                tiles,
                row,
                load_tile(tiles, row)
                + load_tile(tiles, (adjoint_row + constant_slot + 1 + j) * TILE_SIZE) * cofactor,
            )
    for f in range(constant_slot):
        if not (factors[f].is_offset_only or factors[f].is_difference):
            row = (adjoint_row + f) * TILE_SIZE
            store_vector(
                tiles,
                row,
                load_tile(tiles, row) * load_tile(tiles, (derivative_row + f) * TILE_SIZE),
            )


@inner_kernel
def multiply_tiles(tiles: Floats, first_row: int, triples: SlotTable, k: int) -> Floats:
    """Return the product of the three slots `triples[k]`. Slot 0 is row `first_row` of `tiles`."""
    a, b, c = first_row + triples[k, 0], first_row + triples[k, 1], first_row + triples[k, 2]
    return (
        load_tile(tiles, a * TILE_SIZE)
        * load_tile(tiles, b * TILE_SIZE)
        * load_tile(tiles, c * TILE_SIZE)
    )


@inline_kernel
def _differentiate_product(
    tiles: Floats, first_row: int, triples: SlotTable, k: int, position: int
) -> Floats:
    """Return the product of the slots `triples[k]` except the one at `position`: its derivative."""
    a, b = first_row + triples[k, int(position == 0)], first_row + triples[k, 2 - (position == 2)]
    return load_tile(tiles, a * TILE_SIZE) * load_tile(tiles, b * TILE_SIZE)
