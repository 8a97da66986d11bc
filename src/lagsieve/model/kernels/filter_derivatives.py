"""Derivatives of the Kalman filter's estimates with respect to model parameters, at constant gain.

The filter propagates them with its mean, so one pass covers all parameters. The derivative of the
gain is omitted: it is zero once the filter has converged, unless measurements are missing.
"""

from collections.abc import Iterable
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from lagsieve.model.equations import Model
from lagsieve.model.kernels.factors import FactorTable
from lagsieve.runtime.arrays import Floats, Indices
from lagsieve.runtime.jit import inline_kernel, inner_vector_kernel

_SEED_DTYPE = np.dtype([("term", np.int64), ("parameter", np.int64), ("weight", np.float64)])


class Derivatives(NamedTuple):
    """The derivatives that the filter propagates. With no parameters it propagates none.

    Each of the `seeds` is the derivative (`weight`) of a `term`'s coefficient with respect to a
    `parameter`.
    """

    history: Floats  # signals x a ring buffer of samples x parameters
    is_nonzero: NDArray[np.bool_]  # signals x the same ring buffer
    seeds: NDArray[np.void]  # sorted by term
    seed_offsets: Indices  # the first seed of each term
    output: int
    predictions: Floats  # the result for `output`: (presamples + samples) x parameters

    @classmethod
    def allocate_zeros(
        cls, model: Model, seeds: Iterable[tuple[int, int, float]], output: int, sample_count: int
    ) -> Self:
        """Return zeros for one `StateEstimator.filter_samples` call on `sample_count` samples."""
        table = np.array(sorted(seeds), _SEED_DTYPE)
        parameter_count = int(table["parameter"].max(initial=-1)) + 1
        shape = len(model.signals), 1 << model.max_lag.bit_length()
        return cls(
            np.zeros((*shape, parameter_count)),
            np.zeros(shape, bool),
            table,
            np.searchsorted(table["term"], np.arange(model.n_terms + 1)),
            output,
            np.zeros((model.max_lag + sample_count, parameter_count)),
        )


NO_DERIVATIVES = Derivatives.allocate_zeros(Model((), (), ()), (), -1, 0)


@inline_kernel
def get_slot(history: Floats, t: int) -> int:
    """Return the index of sample `t` in the ring buffer, whose length is a power of two."""
    return t & (history.shape[1] - 1)


@inline_kernel
def add_derivatives(
    history: Floats,
    is_nonzero: NDArray[np.bool_],
    target: tuple[int, int],
    source: tuple[int, int],
    weight: float,
) -> None:
    """Add `weight` times the derivatives of `source` to those of `target`, each (signal, t)."""
    target_slot, source_slot = get_slot(history, target[1]), get_slot(history, source[1])
    if is_nonzero[source[0], source_slot]:
        total, addend = history[target[0], target_slot], history[source[0], source_slot]
        if not is_nonzero[target[0], target_slot]:
            is_nonzero[target[0], target_slot] = True
            for parameter in range(np.uint64(len(total))):
                total[parameter] = 0.0
        for parameter in range(np.uint64(len(total))):
            total[parameter] += weight * addend[parameter]


@inner_vector_kernel
def differentiate_equation(
    derivatives: Derivatives,
    equation: Any,
    factors: FactorTable,
    term_offsets: Indices,
    coefficients: Floats,
    factor_values: Floats,
    t: int,
) -> None:
    """Apply the chain rule to `equation` at sample `t`.

    `factor_values` holds the value and the derivative of each factor.
    """
    history, is_nonzero, seeds, seed_offsets, output, predictions = derivatives
    slot, target = get_slot(history, t), (equation.row, t)
    total, is_nonzero[equation.row, slot] = history[equation.row, slot], True
    for parameter in range(len(total)):
        total[parameter] = 0.0
    for k in range(equation.first_term, equation.end_term):
        product = 1.0
        for f in range(term_offsets[k], term_offsets[k + 1]):
            product *= factor_values[f, 0]
            factor, derivative = factors[f], coefficients[k]
            for j in range(term_offsets[k], term_offsets[k + 1]):
                derivative *= factor_values[j, 1 if j == f else 0]
            source: Any = np.int64(factor.signal), t - factor.lag
            add_derivatives(history, is_nonzero, target, source, derivative)
            if factor.minus_signal >= 0:
                source = np.int64(factor.minus_signal), t - factor.minus_lag
                add_derivatives(history, is_nonzero, target, source, -derivative)
        for seed in range(seed_offsets[k], seed_offsets[k + 1]):
            total[seeds[seed].parameter] += seeds[seed].weight * product
    if equation.output == output:
        for parameter in range(len(total)):
            predictions[t, parameter] = total[parameter]
