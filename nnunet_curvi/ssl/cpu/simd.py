"""Short float32 vectors for Numba, which cannot keep a tile of sums in registers on its own.

They compile to LLVM's portable vector type. Loads and stores take an index into the array's
flat memory and check nothing.
"""

import operator
from typing import Any

from llvmlite import binding, ir
from numba.core import types
from numba.extending import intrinsic, models, overload, register_model

_AVX512 = bool(binding.get_host_cpu_features().get("avx512f"))
LANES = 16 if _AVX512 else 8
WIDE = 4 * LANES if _AVX512 else 2 * LANES  # four rows of these fill half of the registers


class Vector(types.Type):
    def __init__(self, lanes: int) -> None:
        self.lanes = lanes
        super().__init__(f"Vector({lanes})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        super().__init__(manager, vector, ir.VectorType(ir.FloatType(), vector.lanes))


def _address(context: Any, builder: Any, signature: Any, args: Any, vector: Vector) -> Any:
    data = context.make_array(signature.args[0])(context, builder, args[0]).data
    index = context.cast(builder, args[1], signature.args[1], types.intp)
    return builder.bitcast(builder.gep(data, [index]), context.get_value_type(vector).as_pointer())


def _shuffle(builder: Any, first: Any, second: Any, picks: Any) -> Any:
    mask = ir.Constant(ir.VectorType(ir.IntType(32), len(picks)), list(picks))
    return builder.shuffle_vector(first, second, mask)


@intrinsic(prefer_literal=True)
def load(_: Any, array: Any, index: Any, lanes: Any) -> Any:
    vector = Vector(lanes.literal_value)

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
            parts = [_shuffle(builder, *parts[i : i + 2], both) for i in range(0, len(parts), 2)]
        whole = parts[0]
        while (count := whole.type.count) > len(vectors):
            half = count // len(vectors) // 2
            low, high = ([i for i in range(count) if i // half % 2 == side] for side in (0, 1))
            whole = builder.fadd(*(_shuffle(builder, whole, whole, side) for side in (low, high)))
        return whole

    return Vector(len(vectors))(vectors), emit


def _define(operation: Any, instruction: str) -> None:
    @intrinsic
    def apply(_: Any, left: Any, right: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            first, second = args
            if not isinstance(right, Vector):
                value = context.cast(builder, second, right, types.float32)
                lone = builder.insert_element(first, value, ir.IntType(32)(0))
                second = _shuffle(builder, lone, lone, [0] * left.lanes)
            return getattr(builder, instruction)(first, second, flags=["contract", "nsz"])

        return left(left, right), emit

    @overload(operation)
    def _(left, right):  # type: ignore[no-untyped-def]  # Numba compares it with the lambda's
        return (lambda left, right: apply(left, right)) if isinstance(left, Vector) else None


_define(operator.add, "fadd")
_define(operator.sub, "fsub")
_define(operator.mul, "fmul")
