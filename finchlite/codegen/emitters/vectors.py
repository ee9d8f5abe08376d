"""Making vectors and taking them apart. Each `ftype` is that of the result."""

from collections.abc import Iterable, Sequence
from functools import partial

from llvmlite import ir

from finchlite.algebra.ftypes import NumberFType
from finchlite.codegen.emitters.operators import I32, I64, Emitter, Value


def shuffled(
    builder: ir.IRBuilder, lanes: Iterable[int], first: Value, second: Value = None
) -> Value:
    picks = [I32(lane) for lane in lanes]
    return builder.shuffle_vector(first, second or first, ir.VectorType(I32, len(picks))(picks))


def splat(builder: ir.IRBuilder, value: Value, lanes: int) -> Value:
    single = builder.insert_element(ir.VectorType(value.type, lanes)(ir.Undefined), value, I32(0))
    return shuffled(builder, [0] * lanes, single)


def broadcast(builder: ir.IRBuilder, ftype: NumberFType, value: Value) -> Value:
    return Emitter(builder, 1).by_parts(ftype, lambda x: splat(builder, x, ftype.lanes), value)


def ramp(builder: ir.IRBuilder, ftype: NumberFType, start: Value, step: Value) -> Value:
    counts = ir.VectorType(I64, ftype.lanes)([I64(lane) for lane in range(ftype.lanes)])
    starts, steps = (splat(builder, x, ftype.lanes) for x in (start, step))
    return builder.add(starts, builder.mul(steps, counts))


def lane(builder: ir.IRBuilder, ftype: NumberFType, vector: Value, number: Value) -> Value:
    return Emitter(builder, 1).by_parts(ftype, lambda x: builder.extract_element(x, number), vector)


def shuffle(
    builder: ir.IRBuilder, ftype: NumberFType, picks: Sequence[int], *vectors: Value
) -> Value:
    return Emitter(builder, 1).by_parts(ftype, partial(shuffled, builder, picks), *vectors)


def join(builder: ir.IRBuilder, ftype: NumberFType, parts: Sequence[Value]) -> Value:
    each = ftype.lanes // len(parts)

    def joined(*pieces: Value) -> Value:
        if len(pieces) == 1:
            return pieces[0] if each > 1 else splat(builder, pieces[0], 1)
        low, high = joined(*pieces[: len(pieces) // 2]), joined(*pieces[len(pieces) // 2 :])
        return shuffled(builder, range(each * len(pieces)), low, high)

    return Emitter(builder, 1).by_parts(ftype, joined, *parts)
