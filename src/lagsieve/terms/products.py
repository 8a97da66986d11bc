"""The search kernel: B'v for a matrix B of products, which is never formed.

A term is a prefix times a suffix (its last factor), and many terms share a prefix. For a tile of
rows that fits the cache, four prefixes are multiplied by v and then by three suffixes at a time:
twelve accumulators from seven loads, which fills the vector registers and both FMA units.
"""

import threading
from functools import cache
from typing import NamedTuple

import numpy as np

from lagsieve.runtime.arrays import Floats, Indices, Mask, allocate_aligned
from lagsieve.runtime.jit import vector_kernel

PREFIX_COUNT, SUFFIX_COUNT = 4, 3  # 4 x 3 accumulators fit the vector registers
TILE_ROWS = 320  # rows per tile, so that the operands stay in the CPU cache


class ProductPlan(NamedTuple):
    """Group g multiplies `prefixes[4g : 4g + 4]` by `suffixes[starts[g] : starts[g + 1]]`."""

    prefixes: Indices
    starts: Indices
    suffixes: Indices
    output_indices: Indices  # the index of each term's sum in the flattened output


def pad_table(table: Indices, column_count: int) -> Indices:
    """Pad on the left with factor 0, which is the constant 1."""
    padded_table = np.zeros((len(table), max(column_count, table.shape[1])), np.int64)
    padded_table[:, padded_table.shape[1] - table.shape[1] :] = table
    return padded_table


def find_group_starts(table: Indices) -> Mask:
    """Return a mask of the rows of `table` that differ from the previous row."""
    start_mask = np.ones(len(table), bool)
    start_mask[1:] = (table[1:] != table[:-1]).any(axis=1)
    return start_mask


def plan_products(table: Indices) -> ProductPlan:
    """Group the terms of `table` by shared prefix, in the layout that the kernel reads."""
    table = _reverse_high_rows(table) if table.shape[1] > 2 else table
    # Prefixes are multiplied two factors at a time.
    table = pad_table(table, max(table.shape[1] | 1, 3))
    # Sort by prefix: those with equal last factors need the same suffixes.
    order = np.lexsort(table[:, :-1].T)
    term_prefixes, term_suffixes = table[order, :-1], table[order, -1]
    is_new_prefix = find_group_starts(term_prefixes)
    group, index_in_group = np.divmod(np.cumsum(is_new_prefix) - 1, PREFIX_COUNT)
    prefixes = np.zeros(((group[-1] + 1) * PREFIX_COUNT, term_prefixes.shape[1]), np.int64)
    prefixes[: is_new_prefix.sum()] = term_prefixes[is_new_prefix]

    factor_count = term_suffixes.max() + 1
    pairs, pair_of_term = np.unique(group * factor_count + term_suffixes, return_inverse=True)
    pair_group, pair_suffix = np.divmod(pairs, factor_count)
    starts = np.concatenate([[0], np.cumsum(-(-np.bincount(pair_group) // SUFFIX_COUNT))])
    rank = np.arange(len(pairs)) - np.searchsorted(pair_group, pair_group)
    position = starts[pair_group] * SUFFIX_COUNT + rank
    suffixes = np.zeros(starts[-1] * SUFFIX_COUNT, np.int64)
    suffixes[position] = pair_suffix

    output_indices = np.empty(len(table), np.int64)
    output_indices[order] = position[pair_of_term] * PREFIX_COUNT + index_in_group
    return ProductPlan(prefixes, starts, suffixes.reshape(-1, SUFFIX_COUNT), output_indices)


def _reverse_high_rows(table: Indices) -> Indices:
    """Reverse the rows of `table` that end in two high factor indices, to share more prefixes.

    Of any three factors, two are in the same half of the index range, so the prefix count halves.
    """
    column_count = table.shape[1]
    is_high = table[:, -2:-1] * (column_count - 1) > table.max() * (column_count - 2)
    return np.where(is_high, table[:, ::-1], table)


@cache
def _get_scratch_buffer(thread_id: int) -> Floats:
    return allocate_aligned(PREFIX_COUNT, TILE_ROWS + 8)


def correlate_products(plan: ProductPlan, factors: Floats, v: Floats) -> Floats:
    """Return each term's inner product with `v`. `factors` is factors x rows; row 0 is ones."""
    sums = np.zeros((len(plan.suffixes), SUFFIX_COUNT * PREFIX_COUNT))
    scratch = _get_scratch_buffer(threading.get_ident())
    _accumulate_products(plan.prefixes, plan.starts, plan.suffixes, factors, v, scratch, sums)
    return sums.ravel()[plan.output_indices]


@vector_kernel
def _accumulate_products(
    prefixes: Indices,
    starts: Indices,
    suffixes: Indices,
    x: Floats,
    v: Floats,
    p: Floats,
    out: Floats,
) -> None:
    """Add each planned product's inner product with `v` to `out`, one tile at a time."""
    # Unsigned indices avoid the negative-index check, which prevents vectorization.
    for tile_start in range(0, len(v), TILE_ROWS):
        offset, row_count = np.uint64(tile_start), np.uint64(min(TILE_ROWS, len(v) - tile_start))
        for group in range(len(starts) - 1):
            for a in range(PREFIX_COUNT):
                prefix = group * PREFIX_COUNT + a
                i, j = np.uint64(prefixes[prefix, -1]), np.uint64(prefixes[prefix, -2])
                for t in range(row_count):
                    p[a, t] = v[offset + t] * x[i, offset + t] * x[j, offset + t]
                for d in range(0, prefixes.shape[1] - 2, 2):
                    i, j = np.uint64(prefixes[prefix, d]), np.uint64(prefixes[prefix, d + 1])
                    if i | j:
                        for t in range(row_count):
                            p[a, t] *= x[i, offset + t] * x[j, offset + t]
            for n in range(starts[group], starts[group + 1]):
                i = np.uint64(suffixes[n, 0])
                j = np.uint64(suffixes[n, 1])
                k = np.uint64(suffixes[n, 2])
                i0 = i1 = i2 = i3 = j0 = j1 = j2 = j3 = k0 = k1 = k2 = k3 = 0.0
                for t in range(row_count):
                    xi, xj, xk = x[i, offset + t], x[j, offset + t], x[k, offset + t]
                    i0, j0, k0 = i0 + p[0, t] * xi, j0 + p[0, t] * xj, k0 + p[0, t] * xk
                    i1, j1, k1 = i1 + p[1, t] * xi, j1 + p[1, t] * xj, k1 + p[1, t] * xk
                    i2, j2, k2 = i2 + p[2, t] * xi, j2 + p[2, t] * xj, k2 + p[2, t] * xk
                    i3, j3, k3 = i3 + p[3, t] * xi, j3 + p[3, t] * xj, k3 + p[3, t] * xk
                for output_index, total in enumerate(
                    (i0, i1, i2, i3, j0, j1, j2, j3, k0, k1, k2, k3)
                ):
                    out[n, output_index] += total


@vector_kernel
def fill_products(table: Indices, x: Floats, out: Floats) -> None:
    """Set `out[j]` to the product of the rows of `x` indexed by `table[j]`."""
    for j in range(len(table)):
        suffix = np.uint64(table[j, -1])
        for t in range(out.shape[1]):
            out[j, t] = x[suffix, t]
        for d in range(table.shape[1] - 1):
            i = np.uint64(table[j, d])
            if i:
                for t in range(out.shape[1]):
                    out[j, t] *= x[i, t]
