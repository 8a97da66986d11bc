"""The array representation of a model, and the Numba kernels that evaluate it."""
