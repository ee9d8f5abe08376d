"""Intrinsics for the operator table, for conversions, and for making and taking apart vectors."""

from functools import partial
from typing import Any

from llvmlite import ir
from numba.core import cgutils, types

from finchlite.algebra.ftypes import NumberFType
from finchlite.algebra.operator import Operator
from finchlite.codegen.numba_backend.contexts import Intrinsic, intrinsic_of_literals
from finchlite.codegen.numba_backend.emit import I32, I64, Emitter, Value
from finchlite.codegen.numba_backend.types import ftype_of, numba_type_of
from finchlite.symbolic.expressions import Call, Cast


def operator_intrinsic(op: Operator) -> Any:
    def typed(*operands: Any) -> Any:
        ftypes = tuple(map(ftype_of, operands))

        def emit(context: Any, builder: ir.IRBuilder, signature: Any, values: list[Value]) -> Value:
            emitter = Emitter(builder, ftypes[0].lanes)
            return emitter.emit(Call(op, tuple(map(emitter.input, values, ftypes))))

        return numba_type_of(op.signature(ftypes).result)(*operands), emit

    definition: Any = [
        lambda a: typed(a),
        lambda a, b: typed(a, b),
        lambda a, b, c: typed(a, b, c),
    ][op.arity - 1]
    definition.__name__ = op.name  # Numba reads the arity from its signature
    return Intrinsic(definition)


@Intrinsic
def astype(value: Any, element: Any) -> Any:
    source, target = ftype_of(value), ftype_of(element.instance_type)

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, values: list[Value]) -> Value:
        emitter = Emitter(builder, source.lanes)
        return emitter.emit(Cast(emitter.input(values[0], source), target))

    return numba_type_of(target.with_lanes(source.lanes))(value, element), emit


def shuffled(builder: ir.IRBuilder, lanes: Any, first: Value, second: Value = None) -> Value:
    picks = [I32(lane) for lane in lanes]
    return builder.shuffle_vector(first, second or first, ir.VectorType(I32, len(picks))(picks))


def splat(builder: ir.IRBuilder, value: Value, lanes: int) -> Value:
    single = builder.insert_element(ir.VectorType(value.type, lanes)(ir.Undefined), value, I32(0))
    return shuffled(builder, [0] * lanes, single)


def steps(builder: ir.IRBuilder, start: Value, step: Value, lanes: int) -> Value:
    counts = ir.VectorType(I64, lanes)([I64(lane) for lane in range(lanes)])
    return builder.add(
        splat(builder, start, lanes), builder.mul(splat(builder, step, lanes), counts)
    )


@Intrinsic
def broadcast(value: Any, vector: Any) -> Any:
    ftype: NumberFType = ftype_of(vector.instance_type)

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, values: list[Value]) -> Value:
        return Emitter(builder, 1).by_parts(
            ftype, lambda x: splat(builder, x, ftype.lanes), values[0]
        )

    return vector.instance_type(value, vector), emit


@Intrinsic
def ramp(start: Any, step: Any, vector: Any) -> Any:
    def emit(context: Any, builder: ir.IRBuilder, signature: Any, values: list[Value]) -> Value:
        return steps(builder, values[0], values[1], vector.instance_type.lanes)

    return vector.instance_type(types.int64, types.int64, vector), emit


@intrinsic_of_literals
def lanes_of(vector: Any, start: Any, part: Any) -> Any:
    ftype = ftype_of(part.instance_type)

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, values: list[Value]) -> Value:
        def take(whole: Value) -> Value:
            if ftype.lanes == 1:
                return builder.extract_element(whole, values[1])
            return shuffled(
                builder, range(start.literal_value, start.literal_value + ftype.lanes), whole
            )

        return Emitter(builder, 1).by_parts(ftype, take, values[0])

    return part.instance_type(vector, start, part), emit


@Intrinsic
def join(*parts: Any) -> Any:
    part = ftype_of(parts[0])

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, values: list[Value]) -> Value:
        def joined(*pieces: Value) -> Value:
            if len(pieces) == 1:
                return pieces[0] if part.lanes > 1 else splat(builder, pieces[0], 1)
            low, high = joined(*pieces[: len(pieces) // 2]), joined(*pieces[len(pieces) // 2 :])
            return shuffled(builder, range(part.lanes * len(pieces)), low, high)

        return Emitter(builder, 1).by_parts(part, joined, *cgutils.unpack_tuple(builder, values[0]))

    whole = numba_type_of(part.with_lanes(part.lanes * len(parts)))
    return whole(types.StarArgTuple.from_types([numba_type_of(part)] * len(parts))), emit


@intrinsic_of_literals
def shuffle(first: Any, second: Any, picks: Any) -> Any:
    """The picks are a string, since Numba does not keep the values of a tuple in its type."""
    ftype, lanes = ftype_of(first), list(map(int, picks.literal_value.split()))

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, values: list[Value]) -> Value:
        return Emitter(builder, 1).by_parts(ftype, partial(shuffled, builder, lanes), *values[:2])

    return numba_type_of(ftype.with_lanes(len(lanes)))(first, second, picks), emit
