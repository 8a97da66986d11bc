import numpy as np
from numba import njit

from lagsieve.runtime.simd import (
    TILE_SIZE,
    add_products,
    load_broadcast_columns,
    load_lanes,
    load_tile,
    load_transposed,
    store_vector,
)

VALUES = np.random.default_rng(0).normal(size=300)


def test_vector_arithmetic_matches_numpy():
    @njit
    def combine_vectors(x, out):
        store_vector(
            out, 0, 2.0 * load_tile(x, 1) - load_tile(x, 70) * load_broadcast_columns(x, 5) + 0.5
        )
        store_vector(out, TILE_SIZE, load_lanes(x, 3) * load_lanes(x, 4))

    combine_vectors(VALUES, actual := np.zeros(TILE_SIZE + 9))
    expected_tile = 2 * VALUES[1:65] - VALUES[70:134] * VALUES[5:13].repeat(8) + 0.5
    np.testing.assert_allclose(actual, [*expected_tile, *VALUES[3:11] * VALUES[4:12], 0])


def test_transposed_tile_has_offset_vectors_as_columns():
    @njit
    def transpose_tile(x, offsets, out):
        store_vector(out, 0, load_transposed(x, offsets, 1, 2))

    transpose_tile(
        VALUES, offsets := np.array([0, 90, 7, 7, 200, 31, 0, 150, 64]), actual := np.zeros((8, 8))
    )
    np.testing.assert_array_equal(actual, VALUES[offsets[1:] + 2 + np.arange(8)[:, None]])


def test_add_products_accumulates_matrix_product_in_tile():
    @njit
    def accumulate_product(x):
        add_products(x, 0, 100, 200, 11)

    accumulate_product(actual := VALUES.copy())
    A, B = (VALUES[offset : offset + 88].reshape(11, 8) for offset in (100, 200))
    np.testing.assert_allclose(actual[:TILE_SIZE], VALUES[:TILE_SIZE] + (A.T @ B).ravel())
    np.testing.assert_array_equal(actual[TILE_SIZE:], VALUES[TILE_SIZE:])
