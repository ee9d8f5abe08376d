"""Intrinsics for buffers, which are raw pointers: vector access, allocation and release."""

from typing import Any

from llvmlite import ir
from numba.core import cgutils, types

from finchlite.algebra.ftypes import NumberFType
from finchlite.codegen.conversions import part_type
from finchlite.codegen.numba_backend.arithmetic import shuffled, splat
from finchlite.codegen.numba_backend.contexts import Intrinsic, intrinsic_of_literals
from finchlite.codegen.numba_backend.emit import (
    I1,
    I8,
    I32,
    I64,
    Emitter,
    Value,
    call_function,
    llvm_type,
    mangled,
)
from finchlite.codegen.numba_backend.types import ftype_of

BYTES = I8.as_pointer()


class _Access:
    """The elements of a vector in memory: a bool is a byte, and a complex number two floats."""

    def __init__(
        self, builder: ir.IRBuilder, ftype: NumberFType, buffer: Value, index: Value, mask: Value
    ) -> None:
        self.builder = builder
        lanes, self.width = ftype.lanes, 2 if ftype.kind == "c" else 1
        self.alignment = ftype.dtype.itemsize // self.width
        element = I8 if ftype.kind == "b" else llvm_type(part_type(ftype).with_lanes(1))
        count = lanes * self.width
        self.type = ir.VectorType(element, count)
        repeated = [lane // self.width for lane in range(count)]
        self.mask = mask and shuffled(builder, repeated, mask)
        self.scattered = isinstance(index.type, ir.VectorType)
        if not self.scattered:
            self.address = builder.bitcast(builder.gep(buffer, [index]), self.type.as_pointer())
            return
        self.mask = self.mask or ir.VectorType(I1, count)([I1(1)] * count)
        offsets = builder.mul(
            shuffled(builder, repeated, index), splat(builder, I64(ftype.dtype.itemsize), count)
        )
        within = ir.VectorType(I64, count)(
            [I64(n % self.width * self.alignment) for n in range(count)]
        )
        addresses = builder.add(
            splat(builder, builder.ptrtoint(buffer, I64), count), builder.add(offsets, within)
        )
        self.address = builder.inttoptr(addresses, ir.VectorType(element.as_pointer(), count))

    def _masked(self, name: str, result: ir.Type, *arguments: Value) -> Value:
        name = f"llvm.masked.{name}.{mangled(self.type)}.{mangled(self.address.type)}"
        return call_function(self.builder, name, result, arguments)

    def load(self) -> Value:
        if self.mask is None:
            return self.builder.load(self.address, align=self.alignment)
        name = "gather" if self.scattered else "load"
        return self._masked(
            name, self.type, self.address, I32(self.alignment), self.mask, self.type(None)
        )

    def store(self, value: Value) -> None:
        if self.mask is None:
            self.builder.store(value, self.address, align=self.alignment)
        else:
            name = "scatter" if self.scattered else "store"
            self._masked(name, ir.VoidType(), value, self.address, I32(self.alignment), self.mask)


def _mask(mask: Any, value: Value) -> Value:
    return value if hasattr(mask, "lanes") else None


@Intrinsic
def load(buffer: Any, index: Any, vector: Any, mask: Any = None) -> Any:
    ftype = ftype_of(vector.instance_type)

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, values: list[Value]) -> Value:
        raw = _Access(builder, ftype, values[0], values[1], _mask(mask, values[3])).load()
        if ftype.kind == "c":
            return Emitter(builder, 1).pair(
                *(shuffled(builder, range(n, 2 * ftype.lanes, 2), raw) for n in (0, 1))
            )
        return builder.icmp_unsigned("!=", raw, raw.type(None)) if ftype.kind == "b" else raw

    return vector.instance_type(buffer, index, vector, mask or types.none), emit


@Intrinsic
def store(buffer: Any, index: Any, vector: Any, mask: Any = None) -> Any:
    ftype = ftype_of(vector)

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, values: list[Value]) -> None:
        access = _Access(builder, ftype, values[0], values[1], _mask(mask, values[3]))
        raw = values[2]
        if ftype.kind == "c":
            woven = [n // 2 + n % 2 * ftype.lanes for n in range(2 * ftype.lanes)]
            raw = shuffled(builder, woven, *Emitter(builder, 1).parts(raw))
        access.store(builder.zext(raw, access.type) if ftype.kind == "b" else raw)

    return types.none(buffer, index, vector, mask or types.none), emit


@Intrinsic
def prefetch(buffer: Any, index: Any) -> Any:
    def emit(context: Any, builder: ir.IRBuilder, signature: Any, values: list[Value]) -> None:
        address = builder.bitcast(builder.gep(values[0], [values[1]]), BYTES)
        to_read, nearest, data = I32(0), I32(3), I32(1)
        call_function(builder, "llvm.prefetch.p0", ir.VoidType(), [address, to_read, nearest, data])

    return types.none(buffer, types.int64), emit


@Intrinsic
def block_product(
    sums: Any, s: Any, left: Any, a: Any, right: Any, b: Any, stride: Any, depth: Any
) -> Any:
    """Each buffer is followed by the start of its block."""

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, values: list[Value]) -> None:
        blocks = (builder.gep(values[n], [values[n + 1]]) for n in (0, 2, 4))
        arguments = [*blocks, *values[6:]]
        call_function(builder, "finchlite_block_product", ir.VoidType(), arguments, "nounwind")

    index = types.int64
    return types.none(sums, index, left, index, right, index, index, index), emit


@Intrinsic
def null(element: Any) -> Any:
    def emit(context: Any, builder: ir.IRBuilder, signature: Any, values: list[Value]) -> Value:
        return context.get_value_type(signature.return_type)(None)

    return types.CPointer(element.instance_type)(element), emit


@Intrinsic
def is_null(buffer: Any) -> Any:
    return types.boolean(buffer), lambda context, builder, signature, values: cgutils.is_null(
        builder, values[0]
    )


@intrinsic_of_literals
def stack(element: Any, length: Any) -> Any:
    def emit(context: Any, builder: ir.IRBuilder, signature: Any, values: list[Value]) -> Value:
        llvm = context.get_data_type(element.instance_type)
        with builder.goto_entry_block():
            room = builder.alloca(ir.ArrayType(llvm, length.literal_value))
        room.align = 64
        return builder.bitcast(room, llvm.as_pointer())

    return types.CPointer(element.instance_type)(element, length), emit


def _reserve(
    builder: ir.IRBuilder, old: Value, buffer: Any, sizes: list[Value], keep: bool
) -> Value:
    """A negative size, or a product that overflows, asks for more than there can be."""
    total, absurd = I64(ftype_of(buffer.dtype).dtype.itemsize), I1(0)
    for size in sizes:
        product = builder.umul_with_overflow(total, size)
        total = builder.extract_value(product, 0)
        absurd = builder.or_(absurd, builder.extract_value(product, 1))
        absurd = builder.or_(absurd, builder.icmp_signed("<", size, I64(0)))
    arguments = builder.bitcast(old, BYTES), builder.select(absurd, I64(-1), total), I64(int(keep))
    return builder.bitcast(
        call_function(builder, "finchlite_reserve", BYTES, arguments, "noalias", "nounwind"),
        old.type,
    )


@Intrinsic
def allocate(buffer: Any, sizes: Any) -> Any:
    """A buffer of the product of the sizes, in place of the one given, or null."""

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, values: list[Value]) -> Value:
        return _reserve(builder, values[0], buffer, cgutils.unpack_tuple(builder, values[1]), False)

    return buffer(buffer, types.UniTuple(types.int64, len(sizes)) if len(sizes) else sizes), emit


@Intrinsic
def resize(buffer: Any, length: Any) -> Any:
    def emit(context: Any, builder: ir.IRBuilder, signature: Any, values: list[Value]) -> Value:
        return _reserve(builder, values[0], buffer, [values[1]], True)

    return buffer(buffer, types.int64), emit


@Intrinsic
def release(buffer: Any) -> Any:
    def emit(context: Any, builder: ir.IRBuilder, signature: Any, values: list[Value]) -> None:
        call_function(
            builder,
            "finchlite_release",
            ir.VoidType(),
            [builder.bitcast(values[0], BYTES)],
            "nounwind",
        )

    return types.none(buffer), emit
