"""The array types that kernels are compiled for, and aligned allocation for vectorized loops."""

import ctypes
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Indices = NDArray[np.int64]
Mask = NDArray[np.bool_]


def allocate_aligned(
    row_count: int, row_length: int, allocate: Callable[[int], Floats] = np.empty
) -> Floats:
    """Allocate a matrix whose rows start on 64-byte cache lines, for faster vectorized loops.

    `row_length` is rounded up to a multiple of 8.
    """
    row_length += -row_length % 8
    buffer = allocate(row_count * row_length + 8)
    # ctypes gets the address faster than NumPy does.
    offset = -ctypes.addressof(ctypes.c_char.from_buffer(buffer)) % 64 // 8
    return buffer[offset : offset + row_count * row_length].reshape(row_count, row_length)
