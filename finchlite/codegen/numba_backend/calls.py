"""Intrinsics for the frame of a call: results, errors, signals and the thread pool."""

from typing import Any

from llvmlite import ir
from numba.core import cgutils, types

from finchlite.codegen.frame import CALLBACK, DETAILS, STATUS
from finchlite.codegen.numba_backend.contexts import Intrinsic
from finchlite.codegen.numba_backend.emit import I64, Value, call_function
from finchlite.codegen.numba_backend.memory import BYTES

Frame = types.CPointer(types.int64)
#: What the pool calls: the frame, the captured values, and a range of iterations.
TASK = ir.FunctionType(ir.VoidType(), [I64.as_pointer(), BYTES, I64, I64])


def task_symbol(name: str) -> str:
    return f"{name}.task"


def slot_pointer(
    context: Any, builder: ir.IRBuilder, frame: Value, slot: Value, numba_type: Any
) -> Value:
    return builder.bitcast(
        builder.gep(frame, [slot]), context.get_data_type(numba_type).as_pointer()
    )


@Intrinsic
def put(frame: Any, slot: Any, value: Any) -> Any:
    value = types.unliteral(value)

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, values: list[Value]) -> None:
        context.pack_value(
            builder, value, values[2], slot_pointer(context, builder, values[0], values[1], value)
        )

    return types.none(frame, types.int64, value), emit


@Intrinsic
def fail(frame: Any, status: Any, details: Any) -> Any:
    """Report an error, unless another thread already has."""

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, values: list[Value]) -> None:
        race = builder.cmpxchg(
            builder.gep(values[0], [I64(STATUS)]), I64(0), values[1], "monotonic"
        )
        with builder.if_then(builder.extract_value(race, 1)):
            for place, detail in enumerate(cgutils.unpack_tuple(builder, values[2], len(details))):
                wide = detail if detail.type == I64 else builder.zext(detail, I64)
                builder.store(wide, builder.gep(values[0], [I64(DETAILS + place)]))

    return types.none(frame, types.int64, types.unliteral(details)), emit


@Intrinsic
def failed(frame: Any) -> Any:
    def emit(context: Any, builder: ir.IRBuilder, signature: Any, values: list[Value]) -> Value:
        status = builder.load_atomic(builder.gep(values[0], [I64(STATUS)]), "monotonic", 8)
        return builder.icmp_signed("!=", status, I64(0))

    return types.boolean(frame), emit


@Intrinsic
def poll(frame: Any) -> Any:
    def emit(context: Any, builder: ir.IRBuilder, signature: Any, values: list[Value]) -> Value:
        status = call_function(builder, "finchlite_cold_poll", I64, values, "nounwind", "cold")
        status.cconv = status.callee.calling_convention = "preserve_mostcc"
        return builder.icmp_signed("!=", status, I64(0))

    return types.boolean(frame), emit


@Intrinsic
def callback(frame: Any, status: Any) -> Any:
    def emit(context: Any, builder: ir.IRBuilder, signature: Any, values: list[Value]) -> None:
        builder.store(values[1], builder.gep(values[0], [I64(STATUS)]))
        address = builder.load(builder.gep(values[0], [I64(CALLBACK)]))
        kind = ir.FunctionType(ir.VoidType(), [values[0].type])
        builder.call(builder.inttoptr(address, kind.as_pointer()), values[:1])

    return types.none(frame, types.int64), emit


@Intrinsic
def parallel(frame: Any, task: Any, count: Any, grain: Any, batch: Any, captured: Any) -> Any:
    name = task_symbol(task.dispatcher.py_func.__name__)

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, values: list[Value]) -> None:
        parts = cgutils.unpack_tuple(builder, values[5], len(captured))
        closure = cgutils.alloca_once_value(builder, cgutils.make_anonymous_struct(builder, parts))
        function = cgutils.get_or_insert_function(builder.module, TASK, name)
        arguments = values[0], function, builder.bitcast(closure, BYTES), *values[2:5]
        call_function(builder, "finchlite_parallel", ir.VoidType(), arguments, "nounwind")

    return types.none(frame, task, *[types.int64] * 3, types.unliteral(captured)), emit


@Intrinsic
def invoke(frame: Any, microkernel: Any, arguments: Any) -> Any:
    """Call a shared function, which is compiled apart and linked when the kernel is loaded."""
    name = microkernel.dispatcher.py_func.__name__

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, values: list[Value]) -> None:
        parts = cgutils.unpack_tuple(builder, values[2], len(arguments))
        call_function(builder, name, ir.VoidType(), [values[0], *parts], "nounwind")

    return types.none(frame, microkernel, types.unliteral(arguments)), emit
