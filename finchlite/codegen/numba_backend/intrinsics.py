"""The emitters as functions that Numba can type. A type is passed as a value that names it."""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba.core import cgutils, types

from finchlite.algebra.ftypes import NumberFType
from finchlite.algebra.operator import Operator
from finchlite.codegen.emitters import calls, memory, vectors
from finchlite.codegen.emitters.operators import Value, operation
from finchlite.codegen.numba_backend.contexts import Intrinsic, intrinsic_of_literals
from finchlite.codegen.numba_backend.types import ftype_of, numba_type_of
from finchlite.symbolic.expressions import Call, Cast, Variable

Frame, Index = types.CPointer(types.int64), types.int64
#: A call's signature, and what emits it from a builder and the values of the arguments.
Typed = tuple[Any, Callable[..., Value]]
_items = cgutils.unpack_tuple


def _named(kind: Any) -> NumberFType:
    return ftype_of(kind.instance_type)


def _operation(node: Call | Cast, *arguments: Any) -> Typed:
    return numba_type_of(node.type)(*arguments), lambda builder, *values: operation(
        builder, node, values[: len(node.children)]
    )


def operator_intrinsic(op: Operator) -> Any:
    def typed(*operands: Any) -> Typed:
        return _operation(Call(op, tuple(Variable("x", ftype_of(x)) for x in operands)), *operands)

    definition: Any = [
        lambda a: typed(a),
        lambda a, b: typed(a, b),
        lambda a, b, c: typed(a, b, c),
    ][op.arity - 1]
    definition.__name__ = op.name  # Numba reads the arity from its signature
    return Intrinsic(definition)


@Intrinsic
def astype(value: Any, element: Any) -> Typed:
    source = Variable("x", ftype_of(value))
    return _operation(Cast(source, _named(element).with_lanes(source.type.lanes)), value, element)


@Intrinsic
def broadcast(value: Any, kind: Any) -> Typed:
    return kind.instance_type(value, kind), lambda b, x, _: vectors.broadcast(b, _named(kind), x)


@Intrinsic
def ramp(start: Any, step: Any, kind: Any) -> Typed:
    signature = kind.instance_type(Index, Index, kind)
    return signature, lambda b, first, by, _: vectors.ramp(b, _named(kind), first, by)


@intrinsic_of_literals
def lanes_of(vector: Any, start: Any, kind: Any) -> Typed:
    def emit(builder: ir.IRBuilder, whole: Value, number: Value, _: Value) -> Value:
        if (ftype := _named(kind)).lanes == 1:
            return vectors.lane(builder, ftype, whole, number)
        first = start.literal_value
        return vectors.shuffle(builder, ftype, range(first, first + ftype.lanes), whole)

    return kind.instance_type(vector, start, kind), emit


@Intrinsic
def join(*parts: Any) -> Typed:
    part = ftype_of(parts[0])
    whole = part.with_lanes(part.lanes * len(parts))
    given = types.StarArgTuple.from_types([numba_type_of(part)] * len(parts))
    return numba_type_of(whole)(given), lambda b, x: vectors.join(b, whole, _items(b, x))


@intrinsic_of_literals
def shuffle(first: Any, second: Any, picks: Any) -> Typed:
    """The picks are a string, since Numba does not keep the values of a tuple in its type."""
    lanes = list(map(int, picks.literal_value.split()))
    ftype = ftype_of(first).with_lanes(len(lanes))
    signature = numba_type_of(ftype)(first, second, picks)
    return signature, lambda b, x, y, _: vectors.shuffle(b, ftype, lanes, x, y)


@Intrinsic
def load(buffer: Any, index: Any, kind: Any, mask: Any = None) -> Typed:
    def emit(builder: ir.IRBuilder, pointer: Value, at: Value, _: Value, active: Value) -> Value:
        return memory.load(builder, _named(kind), pointer, at, _if_vector(mask, active))

    return kind.instance_type(buffer, index, kind, mask or types.none), emit


@Intrinsic
def store(buffer: Any, index: Any, vector: Any, mask: Any = None) -> Typed:
    def emit(builder: ir.IRBuilder, pointer: Value, at: Value, value: Value, active: Value) -> None:
        memory.store(builder, ftype_of(vector), pointer, at, value, _if_vector(mask, active))

    return types.none(buffer, index, vector, mask or types.none), emit


def _if_vector(mask: Any, value: Value) -> Value:
    return value if hasattr(mask, "lanes") else None


@Intrinsic
def prefetch(buffer: Any, index: Any) -> Typed:
    return types.none(buffer, Index), memory.prefetch


@Intrinsic
def block_product(
    sums: Any,
    s: Any,
    left: Any,
    a: Any,
    right: Any,
    b: Any,
    stride: Any,
    depth: Any,
    has_bytes: Any,
) -> Typed:
    """Each buffer is followed by the start of its block."""
    return types.none(
        sums, Index, left, Index, right, Index, Index, Index, Index
    ), memory.block_product


@Intrinsic
def null(element: Any) -> Typed:
    value = memory.stored_type(_named(element)).as_pointer()(None)
    return types.CPointer(element.instance_type)(element), lambda *_: value


@Intrinsic
def is_null(buffer: Any) -> Typed:
    return types.boolean(buffer), memory.is_null


@intrinsic_of_literals
def stack(element: Any, length: Any) -> Typed:
    signature = types.CPointer(element.instance_type)(element, length)
    return signature, lambda b, *_: memory.stack(b, _named(element), length.literal_value)


@Intrinsic
def allocate(buffer: Any, sizes: Any) -> Typed:
    def emit(builder: ir.IRBuilder, old: Value, given: Value) -> Value:
        ftype = ftype_of(buffer.dtype)
        return memory.reserve(builder, ftype, old, _items(builder, given), keeps=False)

    return buffer(buffer, types.UniTuple(Index, len(sizes)) if len(sizes) else sizes), emit


@Intrinsic
def resize(buffer: Any, length: Any) -> Typed:
    ftype = ftype_of(buffer.dtype)
    return buffer(buffer, Index), lambda b, old, n: memory.reserve(b, ftype, old, [n], keeps=True)


@Intrinsic
def release(buffer: Any) -> Typed:
    return types.none(buffer), memory.release


@Intrinsic
def put(frame: Any, slot: Any, value: Any) -> Typed:
    return types.none(frame, Index, value), calls.put


@Intrinsic
def fail(frame: Any, status: Any, details: Any) -> Typed:
    def emit(builder: ir.IRBuilder, pointer: Value, number: Value, values: Value) -> None:
        calls.fail(builder, pointer, number, _items(builder, values, len(details)))

    return types.none(frame, Index, details), emit


@Intrinsic
def failed(frame: Any) -> Typed:
    return types.boolean(frame), calls.failed


@Intrinsic
def poll(frame: Any) -> Typed:
    return types.boolean(frame), calls.poll


@Intrinsic
def callback(frame: Any, status: Any) -> Typed:
    return types.none(frame, Index), calls.callback


@Intrinsic
def parallel(frame: Any, task: Any, count: Any, grain: Any, batch: Any, captured: Any) -> Typed:
    def emit(builder: ir.IRBuilder, *values: Value) -> None:
        parts = _items(builder, values[5], len(captured))
        calls.parallel(builder, values[0], task.dispatcher.py_func.__name__, values[2:5], parts)

    return types.none(frame, task, Index, Index, Index, captured), emit


@Intrinsic
def invoke(frame: Any, shared: Any, arguments: Any) -> Typed:
    def emit(builder: ir.IRBuilder, pointer: Value, _: Value, values: Value) -> None:
        name = shared.dispatcher.py_func.__name__
        calls.invoke(builder, pointer, name, _items(builder, values, len(arguments)))

    return types.none(frame, shared, arguments), emit
