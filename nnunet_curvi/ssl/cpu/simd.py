"""Short float32 and int32 vectors, since Numba alone keeps no tile of sums in registers.

They compile to LLVM's portable vector type. Loads and stores take an index into the array's
flat memory and check nothing.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

_AVX512 = bool(binding.get_host_cpu_features().get("avx512f"))
LANES = 16 if _AVX512 else 8
WIDE = 4 * LANES if _AVX512 else 2 * LANES  # four rows of these fill half of the registers


class Vector(types.Type):
    def __init__(self, lanes: int, dtype: Any = types.float32) -> None:
        self.lanes, self.dtype = lanes, dtype
        super().__init__(f"Vector({lanes}, {dtype})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        element = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element, vector.lanes))


def _address(context: Any, builder: Any, signature: Any, args: Any, vector: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, args[0]).data
    index = context.cast(builder, args[1], signature.args[1], types.intp)
    return builder.bitcast(builder.gep(data, [index]), context.get_value_type(vector).as_pointer())


def _shuffle(builder: Any, first: Any, second: Any, picks: Any) -> Any:
    mask = ir.Constant(ir.VectorType(ir.IntType(32), len(picks)), list(picks))
    return builder.shuffle_vector(first, second, mask)


@intrinsic(prefer_literal=True)
def load(_: Any, array: Any, index: Any, lanes: Any) -> Any:
    vector = Vector(lanes.literal_value, array.dtype)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_address(context, builder, signature, args, vector), align=4)

    return vector(array, index, lanes), emit


@intrinsic
def store(_: Any, array: Any, index: Any, vector: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(args[2], _address(context, builder, signature, args, vector), align=4)

    return types.void(array, index, vector), emit


@intrinsic(prefer_literal=True)
def zeros(_: Any, lanes: Any) -> Any:
    vector = Vector(lanes.literal_value)
    return vector(lanes), lambda context, *_: ir.Constant(context.get_value_type(vector), None)


@intrinsic
def totals(_: Any, vectors: Any) -> Any:
    """The sum of each of 1, 2 or 4 vectors, as one short vector."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        parts = [builder.extract_value(args[0], i) for i in range(len(vectors))]
        while len(parts) > 1:
            both = range(2 * parts[0].type.count)
            parts = [
                _shuffle(builder, parts[i], parts[i + 1], both) for i in range(0, len(parts), 2)
            ]
        whole = parts[0]
        while (count := whole.type.count) > len(vectors):
            half = count // len(vectors) // 2
            low, high = ([i for i in range(count) if i // half % 2 == side] for side in (0, 1))
            whole = builder.fadd(*(_shuffle(builder, whole, whole, side) for side in (low, high)))
        return whole

    return Vector(len(vectors))(vectors), emit


@intrinsic
def item(_: Any, array: Any, index: Any) -> Any:
    """One element, by its index into the array's flat memory."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_address(context, builder, signature, args, array.dtype))

    return array.dtype(array, index), emit


def _as_vectors(context: Any, builder: Any, signature: Any, args: Any) -> list[Any]:
    """The arguments, with each scalar repeated to match the first."""
    like, vectors = signature.args[0], []
    for value, kind in zip(args, signature.args, strict=True):
        if not isinstance(kind, Vector):
            lone = builder.insert_element(
                args[0], context.cast(builder, value, kind, like.dtype), ir.IntType(32)(0)
            )
            value = _shuffle(builder, lone, lone, [0] * like.lanes)
        vectors.append(value)
    return vectors


def _call(builder: Any, name: str, *vectors: Any) -> Any:
    kind = vectors[0].type
    signature = ir.FunctionType(kind, [kind] * len(vectors))
    return builder.call(
        cgutils.get_or_insert_function(builder.module, signature, f"llvm.{name}.v{kind.count}f32"),
        vectors,
    )


@intrinsic
def sqrt(_: Any, vector: Any) -> Any:
    return vector(vector), lambda _, builder, __, args: _call(builder, "sqrt", *args)


@intrinsic
def floor_within(_: Any, vector: Any, low: Any, high: Any) -> Any:
    """Rounded down and clamped, as floats and as integers. A NaN gives `low`."""
    result = types.BaseTuple.from_types([vector, Vector(vector.lanes, types.int32)])

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        value, least, most = _as_vectors(context, builder, signature, args)
        whole = _call(
            builder, "floor", _call(builder, "minnum", _call(builder, "maxnum", value, least), most)
        )
        return context.make_tuple(
            builder, result, [whole, builder.fptosi(whole, context.get_value_type(result[1]))]
        )

    return result(vector, low, high), emit


@intrinsic
def if_within(_: Any, probe: Any, size: Any, value: Any, otherwise: Any) -> Any:
    """`value` where 0 <= `probe` < `size`, for integers."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        at, end, inside, outside = _as_vectors(context, builder, signature, args)
        return builder.select(builder.icmp_unsigned("<", at, end), inside, outside)

    return probe(probe, size, value, otherwise), emit


def _define(operation: Callable[..., Any], instruction: str) -> None:
    @intrinsic
    def apply(_: Any, left: Any, right: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            operands = _as_vectors(context, builder, signature, args)
            if left.dtype == types.int32:
                return getattr(builder, instruction)(*operands)
            return getattr(builder, "f" + instruction)(*operands, flags=["contract", "nsz"])

        return left(left, right), emit

    @overload(operation)
    def _(left, right):  # type: ignore[no-untyped-def]  # Numba compares it with the lambda's
        return (lambda left, right: apply(left, right)) if isinstance(left, Vector) else None


_define(operator.add, "add")
_define(operator.sub, "sub")
_define(operator.mul, "mul")
_define(operator.truediv, "div")
