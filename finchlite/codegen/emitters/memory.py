"""Buffers, which are raw pointers: loads, stores, allocation and release."""

from collections.abc import Sequence

from llvmlite import ir

from finchlite.algebra.ftypes import NumberFType
from finchlite.codegen.conversions import part_type
from finchlite.codegen.emitters.operators import (
    BYTES,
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
from finchlite.codegen.emitters.vectors import shuffled, splat

#: An array that is mapped from a file may start at any byte.
ALIGNMENT = 1


def stored_type(ftype: NumberFType) -> ir.Type:
    """The type of a scalar in memory."""
    return I8 if ftype.kind == "b" else llvm_type(ftype)


class _Access:
    """The elements of a vector in memory: a bool is a byte, and a complex number two floats."""

    def __init__(
        self, builder: ir.IRBuilder, ftype: NumberFType, buffer: Value, index: Value, mask: Value
    ) -> None:
        self.builder = builder
        lanes, self.width = ftype.lanes, 2 if ftype.kind == "c" else 1
        element = stored_type(part_type(ftype).with_lanes(1))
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
        part = ftype.dtype.itemsize // self.width
        within = ir.VectorType(I64, count)([I64(n % self.width * part) for n in range(count)])
        addresses = builder.add(
            splat(builder, builder.ptrtoint(buffer, I64), count), builder.add(offsets, within)
        )
        self.address = builder.inttoptr(addresses, ir.VectorType(element.as_pointer(), count))

    def _masked(self, name: str, result: ir.Type, *arguments: Value) -> Value:
        name = f"llvm.masked.{name}.{mangled(self.type)}.{mangled(self.address.type)}"
        return call_function(self.builder, name, result, arguments)

    def load(self) -> Value:
        if self.mask is None:
            return self.builder.load(self.address, align=ALIGNMENT)
        name = "gather" if self.scattered else "load"
        return self._masked(
            name, self.type, self.address, I32(ALIGNMENT), self.mask, self.type(None)
        )

    def store(self, value: Value) -> None:
        if self.mask is None:
            self.builder.store(value, self.address, align=ALIGNMENT)
        else:
            name = "scatter" if self.scattered else "store"
            self._masked(name, ir.VoidType(), value, self.address, I32(ALIGNMENT), self.mask)


def load(
    builder: ir.IRBuilder, ftype: NumberFType, buffer: Value, index: Value, mask: Value = None
) -> Value:
    if ftype.lanes == 1:
        raw = builder.load(builder.gep(buffer, [index]), align=ALIGNMENT)
    else:
        raw = _Access(builder, ftype, buffer, index, mask).load()
        if ftype.kind == "c":
            parts = (shuffled(builder, range(n, 2 * ftype.lanes, 2), raw) for n in (0, 1))
            return Emitter(builder, 1).pair(*parts)
    return builder.icmp_unsigned("!=", raw, raw.type(None)) if ftype.kind == "b" else raw


def store(
    builder: ir.IRBuilder,
    ftype: NumberFType,
    buffer: Value,
    index: Value,
    value: Value,
    mask: Value = None,
) -> None:
    if ftype.lanes == 1:
        raw = builder.zext(value, I8) if ftype.kind == "b" else value
        builder.store(raw, builder.gep(buffer, [index]), align=ALIGNMENT)
        return
    access = _Access(builder, ftype, buffer, index, mask)
    if ftype.kind == "c":
        woven = [n // 2 + n % 2 * ftype.lanes for n in range(2 * ftype.lanes)]
        value = shuffled(builder, woven, *Emitter(builder, 1).parts(value))
    access.store(builder.zext(value, access.type) if ftype.kind == "b" else value)


def prefetch(builder: ir.IRBuilder, buffer: Value, index: Value) -> None:
    address = builder.bitcast(builder.gep(buffer, [index]), BYTES)
    to_read, nearest, data = I32(0), I32(3), I32(1)
    call_function(builder, "llvm.prefetch.p0", ir.VoidType(), [address, to_read, nearest, data])


def block_product(builder: ir.IRBuilder, *values: Value) -> None:
    """Of the fields of a `BlockProduct`."""
    blocks = (builder.gep(values[n], [values[n + 1]]) for n in (0, 2, 4))
    arguments = [*blocks, *values[6:]]
    call_function(builder, "finchlite_block_product", ir.VoidType(), arguments, "nounwind")


def stack(builder: ir.IRBuilder, ftype: NumberFType, length: int) -> Value:
    with builder.goto_entry_block():
        room = builder.alloca(ir.ArrayType(stored_type(ftype), length))
    room.align = 64
    return builder.bitcast(room, stored_type(ftype).as_pointer())


def reserve(
    builder: ir.IRBuilder, ftype: NumberFType, old: Value, sizes: Sequence[Value], *, keeps: bool
) -> Value:
    """A buffer of the product of the sizes in place of the old one, or null if there is no room."""
    # A negative size, or a product that overflows, asks for more than there can be.
    total, absurd = I64(ftype.dtype.itemsize), I1(0)
    for size in sizes:
        product = builder.umul_with_overflow(total, size)
        total = builder.extract_value(product, 0)
        absurd = builder.or_(absurd, builder.extract_value(product, 1))
        absurd = builder.or_(absurd, builder.icmp_signed("<", size, I64(0)))
    arguments = builder.bitcast(old, BYTES), builder.select(absurd, I64(-1), total), I64(int(keeps))
    new = call_function(builder, "finchlite_reserve", BYTES, arguments, "noalias", "nounwind")
    return builder.bitcast(new, old.type)


def is_null(builder: ir.IRBuilder, buffer: Value) -> Value:
    return builder.icmp_unsigned("==", buffer, buffer.type(None))


def release(builder: ir.IRBuilder, buffer: Value) -> None:
    arguments = [builder.bitcast(buffer, BYTES)]
    call_function(builder, "finchlite_release", ir.VoidType(), arguments, "nounwind")
