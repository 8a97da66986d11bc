"""SIMD vectors of 8 and 64 floats, which kernels use in arithmetic like scalars.

LLVM maps them to the machine's registers. They run and compile faster than the equivalent
auto-vectorized short loops. A vector has the precision of the array that it was loaded from.
Offsets into an array are flat, and are not bounds-checked.
"""

import operator
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import batched
from typing import Any

from llvmlite import ir
from numba import extending, types
from numba.core import cgutils

LANE_COUNT = 8
#: Floats per tile: that many samples of one signal, or a square matrix of `LANE_COUNT` rows.
TILE_SIZE = LANE_COUNT * LANE_COUNT
_FMA_FLAGS = ("contract",)
#: Callers omit the first argument of an intrinsic, which is the typing context.
_intrinsic: Callable[[Callable[..., Any]], Any] = extending.intrinsic


class _Vector(types.Type):
    def __init__(self, element_count: int, dtype: Any = types.float64) -> None:
        self.count, self.dtype = element_count, dtype
        super().__init__(f"vector{element_count}x{dtype}")


@extending.register_model(_Vector)
class _VectorModel(extending.models.PrimitiveModel):
    def __init__(self, manager: Any, vector_type: _Vector) -> None:
        element_type = manager.lookup(vector_type.dtype).get_value_type()
        super().__init__(manager, vector_type, ir.VectorType(element_type, vector_type.count))


def _emit_pointer(context: Any, builder: Any, array_type: Any, array: Any, offset: Any) -> Any:
    return builder.gep(context.make_array(array_type)(context, builder, array).data, [offset])


def _emit_load(builder: Any, pointer: Any, element_count: int) -> Any:
    vector_type = ir.VectorType(pointer.type.pointee, element_count)
    return builder.load(builder.bitcast(pointer, vector_type.as_pointer()), align=4)


def _emit_store(builder: Any, pointer: Any, vector: Any) -> None:
    builder.store(vector, builder.bitcast(pointer, vector.type.as_pointer()), align=4)


def _emit_shuffle(builder: Any, first: Any, second: Any, lane_indices: Iterable[int]) -> Any:
    lane_indices = list(lane_indices)
    return builder.shuffle_vector(
        first, second, ir.VectorType(ir.IntType(32), len(lane_indices))(lane_indices)
    )


def _emit_splat(builder: Any, scalar: Any, element_count: int) -> Any:
    scalar_vector = builder.insert_element(
        ir.VectorType(scalar.type, 1)(ir.Undefined), scalar, ir.IntType(32)(0)
    )
    return _emit_shuffle(builder, scalar_vector, scalar_vector, [0] * element_count)


def _emit_concatenation(builder: Any, vectors: Sequence[Any]) -> Any:
    while len(vectors) > 1:
        pairs = zip(vectors[::2], vectors[1::2], strict=True)
        vectors = [_emit_shuffle(builder, a, b, range(2 * a.type.count)) for a, b in pairs]
    return vectors[0]


def _define_load_intrinsic(element_count: int, emit_load: Callable[[Any, Any], Any]) -> Any:
    """Define an intrinsic (array, offset) that loads `element_count` floats by `emit_load`."""

    def load_vector(_: Any, array: Any, offset: Any) -> Any:
        def emit_ir(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
            return emit_load(builder, _emit_pointer(context, builder, array, *arguments))

        return _Vector(element_count, array.dtype)(array, types.intp), emit_ir

    return _intrinsic(load_vector)


def _emit_row_splats(
    builder: Any, pointer: Any, rows: Iterable[int] = range(LANE_COUNT)
) -> list[Any]:
    """Return a vector for each of `rows`, with `pointer[row]` in all lanes."""
    scalars = (builder.load(builder.gep(pointer, [ir.IntType(32)(row)])) for row in rows)
    return [_emit_splat(builder, scalar, LANE_COUNT) for scalar in scalars]


#: Each takes an array and an offset.
load_lanes = _define_load_intrinsic(LANE_COUNT, partial(_emit_load, element_count=LANE_COUNT))
load_tile = _define_load_intrinsic(TILE_SIZE, partial(_emit_load, element_count=TILE_SIZE))
#: Load the square tile in which every column is the vector at the offset.
load_broadcast_columns = _define_load_intrinsic(
    TILE_SIZE,
    lambda builder, pointer: _emit_concatenation(builder, _emit_row_splats(builder, pointer)),
)


@_intrinsic
def add_products(_: Any, array: Any, tile: Any, a_start: Any, b_start: Any, row_count: Any) -> Any:
    """Add A'B to the square tile at offset `tile` of `array`.

    A and B are `row_count` x `LANE_COUNT` matrices at the offsets `a_start` and `b_start`.
    """

    def emit_ir(context: Any, builder: Any, _: Any, arguments: Any) -> None:
        tile_pointer, a_pointer, b_pointer = (
            _emit_pointer(context, builder, array, arguments[0], offset)
            for offset in arguments[1:4]
        )
        # Process as many rows per pass as have their accumulators in registers.
        rows_per_pass = (
            LANE_COUNT if "+avx512f" in context.codegen().magic_tuple()[2] else LANE_COUNT // 2
        )
        for rows in batched(range(LANE_COUNT), rows_per_pass, strict=True):
            row_pointers = [
                builder.gep(tile_pointer, [ir.IntType(32)(row * LANE_COUNT)]) for row in rows
            ]
            accumulators = [
                cgutils.alloca_once_value(builder, _emit_load(builder, pointer, LANE_COUNT))
                for pointer in row_pointers
            ]
            with cgutils.for_range(builder, arguments[4]) as loop:
                row_offset = [builder.mul(loop.index, loop.index.type(LANE_COUNT))]
                b = _emit_load(builder, builder.gep(b_pointer, row_offset), LANE_COUNT)
                a_splats = _emit_row_splats(builder, builder.gep(a_pointer, row_offset), rows)
                for accumulator, a in zip(accumulators, a_splats, strict=True):
                    product = builder.fmul(a, b, flags=_FMA_FLAGS)
                    builder.store(
                        builder.fadd(builder.load(accumulator), product, flags=_FMA_FLAGS),
                        accumulator,
                    )
            for accumulator, pointer in zip(accumulators, row_pointers, strict=True):
                _emit_store(builder, pointer, builder.load(accumulator))

    return types.void(array, *[types.intp] * 4), emit_ir


@_intrinsic
def load_transposed(_: Any, array: Any, offsets: Any, first: Any, shift: Any) -> Any:
    """Load the square tile whose column j is the vector at `offsets[first + j] + shift`."""

    def emit_ir(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        start = _emit_pointer(context, builder, array, arguments[0], arguments[3])
        offsets_pointer = _emit_pointer(context, builder, offsets, *arguments[1:3])
        row_offsets = (
            builder.load(builder.gep(offsets_pointer, [ir.IntType(32)(j)]))
            for j in range(LANE_COUNT)
        )
        rows = [
            _emit_load(builder, builder.gep(start, [row_offset]), LANE_COUNT)
            for row_offset in row_offsets
        ]
        for bit in (1, 2, 4):  # swap this bit of the row and lane indices
            low_indices = [j - bit + LANE_COUNT if j & bit else j for j in range(LANE_COUNT)]
            high_indices = [j + LANE_COUNT if j & bit else j + bit for j in range(LANE_COUNT)]
            rows = [
                _emit_shuffle(
                    builder, rows[i & ~bit], rows[i | bit], high_indices if i & bit else low_indices
                )
                for i in range(LANE_COUNT)
            ]
        return _emit_concatenation(builder, rows)

    return _Vector(TILE_SIZE)(array, offsets, types.intp, types.intp), emit_ir


@_intrinsic
def fill_tile(_: Any, scalar: Any) -> Any:
    """Return a tile with `scalar` in every element."""

    def emit_ir(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        return _emit_splat(builder, arguments[0], TILE_SIZE)

    return _Vector(TILE_SIZE)(types.float64), emit_ir


@_intrinsic
def store_vector(_: Any, array: Any, offset: Any, vector: Any) -> Any:
    """Write `vector` to `array` at `offset`."""

    def emit_ir(context: Any, builder: Any, _: Any, arguments: Any) -> None:
        _emit_store(builder, _emit_pointer(context, builder, array, *arguments[:2]), arguments[2])

    return types.void(array, types.intp, vector), emit_ir


@_intrinsic
def clip_vector(_: Any, vector: Any, limit: Any) -> Any:
    """Clip each element of `vector` to [-`limit`, `limit`]. NaN is preserved."""

    def emit_ir(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        result, upper = arguments[0], _emit_splat(builder, arguments[1], vector.count)
        for comparison, bound in ((">", upper), ("<", builder.fneg(upper))):
            result = builder.select(builder.fcmp_ordered(comparison, result, bound), bound, result)
        return result

    return vector(vector, vector.dtype), emit_ir


def _infer_result_type(lhs_type: Any, rhs_type: Any) -> Any:
    return next(
        (
            operand_type
            for operand_type in (lhs_type, rhs_type)
            if isinstance(operand_type, _Vector)
        ),
        None,
    )


def _define_operator(operation: Callable[[Any, Any], Any], instruction: str) -> None:
    """Implement `operation` for vector and scalar operands with the LLVM `instruction`."""

    def emit_ir(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        result = signature.return_type
        operands = (
            x
            if x_type == result
            else _emit_splat(builder, context.cast(builder, x, x_type, result.dtype), result.count)
            for x, x_type in zip(arguments, signature.args, strict=True)
        )
        return getattr(builder, instruction)(*operands, flags=_FMA_FLAGS)

    extending.type_callable(operation)(lambda _: _infer_result_type)
    for operand_types in ((_Vector, _Vector), (types.Float, _Vector), (_Vector, types.Float)):
        extending.lower_builtin(operation, *operand_types)(emit_ir)


_define_operator(operator.add, "fadd")
_define_operator(operator.iadd, "fadd")
_define_operator(operator.sub, "fsub")
_define_operator(operator.mul, "fmul")
_define_operator(operator.truediv, "fdiv")
