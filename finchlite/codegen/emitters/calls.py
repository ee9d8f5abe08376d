"""The frame of a call: arguments, results, errors, signals and the thread pool."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from llvmlite import ir

from finchlite.codegen.emitters.operators import BYTES, I1, I8, I64, Value, call_function
from finchlite.codegen.frame import ARGUMENTS, CALLBACK, DETAILS, ENTRY, STATUS

FRAME = I64.as_pointer()
#: What the pool calls: the frame, the captured values, and a range of iterations.
_TASK = ir.FunctionType(ir.VoidType(), [FRAME, BYTES, I64, I64])
_WIDE = ir.LiteralStructType([ir.DoubleType()] * 2)


class Convention(NamedTuple):
    """How native code calls a function of the frame and some other parameters."""

    symbol: str
    type: ir.FunctionType
    #: Gives those arguments, in a function of that type.
    arguments: Callable[[ir.IRBuilder], Sequence[Value]]


def of_entry(name: str, types: Sequence[ir.Type]) -> Convention:
    """A kernel's main function finds its arguments in the frame."""

    def arguments(builder: ir.IRBuilder) -> list[Value]:
        (frame,), slot, values = builder.function.args, ARGUMENTS, []
        for own in types:
            value = builder.load(_slot(builder, frame, I64(slot), I8 if own == I1 else own))
            values.append(builder.icmp_unsigned("!=", value, I8(0)) if own == I1 else value)
            slot += 2 if own == _WIDE else 1
        return [frame, *values]

    return Convention(ENTRY, ir.FunctionType(ir.VoidType(), [FRAME]), arguments)


def of_task(name: str, types: Sequence[ir.Type]) -> Convention:
    """The body of a parallel loop finds all but its range in a closure."""

    def arguments(builder: ir.IRBuilder) -> list[Value]:
        frame, closure, first, last = builder.function.args
        layout = ir.LiteralStructType(types[2:])
        captured = builder.load(builder.bitcast(closure, layout.as_pointer()))
        parts = (builder.extract_value(captured, n) for n in range(len(layout.elements)))
        return [frame, first, last, *parts]

    return Convention(f"{name}.task", _TASK, arguments)


def of_shared(name: str, types: Sequence[ir.Type]) -> Convention:
    """A function that kernels share is compiled apart, and linked when a kernel is loaded."""
    kind = ir.FunctionType(ir.VoidType(), [FRAME, *types])
    return Convention(name, kind, lambda builder: builder.function.args)


def declared(module: ir.Module, convention: Convention) -> ir.Function:
    found = module.globals.get(convention.symbol)
    return found or ir.Function(module, convention.type, convention.symbol)


def as_inner(function: ir.Function, parameters: Sequence[Value]) -> None:
    """Mark the function that a convention wraps. The parameters are all but the frame."""
    function.attributes.add("alwaysinline")
    # The runtime sees to it that no buffer that is written overlaps another.
    for parameter in parameters:
        if isinstance(parameter.type, ir.PointerType):
            parameter.add_attribute("noalias")


def _slot(builder: ir.IRBuilder, frame: Value, slot: Value, kind: ir.Type) -> Value:
    return builder.bitcast(builder.gep(frame, [slot]), kind.as_pointer())


def put(builder: ir.IRBuilder, frame: Value, slot: Value, value: Value) -> None:
    value = builder.zext(value, I8) if value.type == I1 else value
    builder.store(value, _slot(builder, frame, slot, value.type))


def fail(builder: ir.IRBuilder, frame: Value, status: Value, details: Sequence[Value]) -> None:
    """Report an error, unless another thread already has."""
    race = builder.cmpxchg(builder.gep(frame, [I64(STATUS)]), I64(0), status, "monotonic")
    with builder.if_then(builder.extract_value(race, 1)):
        for place, detail in enumerate(details):
            wide = detail if detail.type == I64 else builder.zext(detail, I64)
            builder.store(wide, builder.gep(frame, [I64(DETAILS + place)]))


def failed(builder: ir.IRBuilder, frame: Value) -> Value:
    status = builder.load_atomic(builder.gep(frame, [I64(STATUS)]), "monotonic", 8)
    return builder.icmp_signed("!=", status, I64(0))


def poll(builder: ir.IRBuilder, frame: Value) -> Value:
    """Whether the call has failed, after Python has had its turn to handle signals."""
    status = call_function(builder, "finchlite_cold_poll", I64, [frame], "nounwind", "cold")
    status.cconv = status.callee.calling_convention = "preserve_mostcc"
    return builder.icmp_signed("!=", status, I64(0))


def callback(builder: ir.IRBuilder, frame: Value, status: Value) -> None:
    builder.store(status, builder.gep(frame, [I64(STATUS)]))
    address = builder.load(builder.gep(frame, [I64(CALLBACK)]))
    kind = ir.FunctionType(ir.VoidType(), [FRAME])
    builder.call(builder.inttoptr(address, kind.as_pointer()), [frame])


def parallel(
    builder: ir.IRBuilder,
    frame: Value,
    task: str,
    counts: Sequence[Value],
    captured: Sequence[Value],
) -> None:
    """The counts are the iterations, the grain and the batch."""
    whole = ir.LiteralStructType([x.type for x in captured])(ir.Undefined)
    for place, value in enumerate(captured):
        whole = builder.insert_value(whole, value, place)
    with builder.goto_entry_block():
        closure = builder.alloca(whole.type)
    builder.store(whole, closure)
    function = declared(builder.module, of_task(task, ()))
    arguments = frame, function, builder.bitcast(closure, BYTES), *counts
    call_function(builder, "finchlite_parallel", ir.VoidType(), arguments, "nounwind")


def invoke(builder: ir.IRBuilder, frame: Value, name: str, arguments: Sequence[Value]) -> None:
    call_function(builder, name, ir.VoidType(), [frame, *arguments], "nounwind")
