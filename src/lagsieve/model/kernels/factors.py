"""The table representation of factors, and kernels that compute their values and derivatives."""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from lagsieve.data.record import Record
from lagsieve.model.term import MAX_EXPONENT, Factor, Shape, Term
from lagsieve.runtime.arrays import Floats, Indices
from lagsieve.runtime.jit import inline_kernel, inner_kernel, kernel

FactorTable = NDArray[np.void]

_ROW_CACHE_SIZE = 4096
_SHAPE_CODES = {shape: code for code, shape in enumerate(Shape)}
_, _HINGE, _ABS, _TANH, _GAUSSIAN, _SIN, _COS, _SIGN, _SQRT, _EXP, _LOG, _RECIPROCAL = range(
    len(Shape)
)


class _FactorRow(NamedTuple):
    """One row of a `FactorTable`. `minus_signal` is the row of the subtracted signal, or -1."""

    signal: np.int32
    lag: np.int32
    minus_signal: np.int32
    minus_lag: np.int32
    shape: np.int32
    power: np.int32
    offset: np.float64
    inverse_scale: np.float64
    low: np.float64
    high: np.float64
    is_offset_only: np.bool_
    is_difference: np.bool_


_FACTOR_DTYPE = np.dtype(list(_FactorRow.__annotations__.items()), align=True)


def build_factor_table(factors: Sequence[Factor], signals: Sequence[str]) -> FactorTable:
    """Return a table with one row per factor. `signals` names the rows of the value array."""
    row_by_signal = {signal: row for row, signal in enumerate(signals)}
    rows = [
        _pack_factor(
            f,
            row_by_signal[f.variable.signal],
            row_by_signal[f.subtrahend.signal] if f.subtrahend else -1,
        )
        for f in factors
    ]
    return np.frombuffer(bytearray().join(rows), _FACTOR_DTYPE)


@lru_cache(_ROW_CACHE_SIZE)
def _pack_factor(factor: Factor, row: int, minus_row: int) -> bytes:
    """Return the bytes of the table row of `factor`, whose signals are in `row` and `minus_row`."""
    (_, lag), shape, power, offset, scale, subtrahend, limits = factor
    indices = row, lag, minus_row, subtrahend.lag if subtrahend else 0
    flags = factor.is_offset_only, factor.is_difference
    return np.array(
        (*indices, _SHAPE_CODES[shape], power, offset, 1 / scale, *limits, *flags), _FACTOR_DTYPE
    ).tobytes()


@inline_kernel
def _load_factor(f: Any) -> _FactorRow:
    """Copy table row `f` to local variables.

    Otherwise a loop reloads the row after each store, which prevents vectorization.
    """
    return _FactorRow(
        f.signal, f.lag, f.minus_signal, f.minus_lag, f.shape, f.power,
        f.offset, f.inverse_scale, f.low, f.high, f.is_offset_only, f.is_difference,
    )  # fmt: skip


@inline_kernel
def evaluate_offset_factor(factor: Any, values: Floats, t: int | np.int64) -> float:
    """Return the variable of `factor` at sample `t`, minus the factor's offset."""
    return values[np.uint64(factor.signal), np.uint64(t - factor.lag)] - factor.offset


@inline_kernel
def evaluate_argument(factor: Any, values: Floats, t: int | np.int64) -> float:
    """Return the variable of `factor` at sample `t`, minus its second variable if it has one."""
    x = values[np.uint64(factor.signal), np.uint64(t - factor.lag)]
    subtrahend = values[np.uint64(max(factor.minus_signal, 0)), np.uint64(t - factor.minus_lag)]
    return x - (subtrahend if factor.minus_signal >= 0 else 0.0)


@inline_kernel
def _evaluate_piecewise(factor: Any, x: float) -> tuple[float, float]:
    """Apply the limits, offset, scale and hinge or absolute value of `factor` to `x`.

    Return the value and the derivative. NaN propagates.
    """
    is_below, is_above = x < factor.low, x > factor.high
    clipped = factor.low if is_below else factor.high if is_above else x
    z = (clipped - factor.offset) * factor.inverse_scale
    derivative = 0.0 if is_below | is_above else factor.inverse_scale
    is_zero, is_negated = (factor.shape == _HINGE) & (z <= 0.0), (factor.shape == _ABS) & (z < 0.0)
    return (
        0.0 if is_zero else -z if is_negated else z,
        0.0 if is_zero else -derivative if is_negated else derivative,
    )


@inner_kernel
def _evaluate_function(shape: int, z: float) -> tuple[float, float]:
    """Return the value and the derivative of a shape from sin on, or NaN outside its domain.

    The derivative is 0 at the jump of sign, and at sqrt(0), where it would be infinite.
    """
    if shape == _SIN:
        return math.sin(z), math.cos(z)
    if shape == _COS:
        return math.cos(z), -math.sin(z)
    if shape == _SIGN:
        return 1.0 if z > 0.0 else -1.0 if z < 0.0 else z, 0.0
    if shape == _SQRT and z >= 0.0:
        return math.sqrt(z), 0.5 / math.sqrt(z) if z else 0.0
    if shape == _EXP and z <= MAX_EXPONENT:
        return math.exp(z), math.exp(z)
    if shape == _LOG and z > 0.0:
        return math.log(z), 1.0 / z
    if shape == _RECIPROCAL and z != 0.0:
        return 1.0 / z, -1.0 / (z * z)
    return math.nan, math.nan


@inline_kernel
def evaluate_factor(factor: Any, x: float) -> tuple[float, float]:
    """Return the value and the derivative of `factor` at the argument `x`."""
    z, derivative = _evaluate_piecewise(factor, x)
    if factor.shape == _TANH:
        z = math.tanh(z)
        derivative *= 1.0 - z * z
    elif factor.shape == _GAUSSIAN:
        derivative *= -2.0 * z
        z = math.exp(-z * z)
        derivative *= z
    elif factor.shape > _GAUSSIAN:
        z, function_derivative = _evaluate_function(factor.shape, z)
        derivative *= function_derivative
    value = z
    for _ in range(1, factor.power):
        value *= z
        derivative *= z
    return value, derivative * factor.power


@inner_kernel
def fill_factor_tile(
    factor: Any,
    values: Floats,
    start: int,
    skip_count: int,
    sample_count: int,
    tiles: Floats,
    value_row: int,
    derivative_row: int,
) -> None:
    """Evaluate `factor` at samples `start + skip_count` to `start + sample_count`.

    The values go to `tiles[value_row]` and the derivatives to `tiles[derivative_row]`. An
    offset-only factor or a difference has the derivative 1, which is not written.
    """
    factor = _load_factor(factor)
    if factor.is_offset_only:
        for i in range(np.uint64(skip_count), np.uint64(sample_count)):
            tiles[value_row, i] = evaluate_offset_factor(factor, values, start + np.int64(i))
    else:
        for i in range(np.uint64(skip_count), np.uint64(sample_count)):
            tiles[value_row, i] = evaluate_argument(factor, values, start + np.int64(i))
        if factor.power == 1 and factor.shape <= _ABS:  # a separate loop vectorizes
            stop = 0 if factor.is_difference else sample_count
            for i in range(np.uint64(skip_count), np.uint64(stop)):
                tiles[value_row, i], tiles[derivative_row, i] = _evaluate_piecewise(
                    factor, tiles[value_row, i]
                )
        else:
            for i in range(np.uint64(skip_count), np.uint64(sample_count)):
                tiles[value_row, i], tiles[derivative_row, i] = evaluate_factor(
                    factor, tiles[value_row, i]
                )


@kernel
def fill_factors(table: FactorTable, values: Floats, rows: Indices, out: Floats) -> None:
    """Set `out[f, i]` to the value of factor `f` at sample `rows[i]`."""
    for f in range(len(table)):
        factor = _load_factor(table[f])
        if factor.is_offset_only:
            for i in range(len(rows)):
                out[f, i] = evaluate_offset_factor(factor, values, rows[i])
        else:
            for i in range(len(rows)):
                out[f, i] = evaluate_factor(factor, evaluate_argument(factor, values, rows[i]))[0]


def compute_factor_columns(factors: Sequence[Factor], record: Record, rows: Indices) -> Floats:
    """Return the values of `factors` as factors x rows. No row may be below the maximum lag."""
    columns = np.empty((len(factors), len(rows)))
    fill_factors(build_factor_table(factors, record.signals), record.values, rows, columns)
    return columns


def compute_term_columns(terms: Sequence[Term], record: Record, rows: Indices) -> Floats:
    """Return the values of `terms`, of shape (terms, rows). No row may be below the maximum lag."""
    columns = np.empty((len(terms), len(rows)))
    for column, term in zip(columns, terms, strict=True):
        compute_factor_columns(term.factors, record, rows).prod(axis=0, out=column)
    return columns
