"""LLVM IR for the operations that `expansions` leaves to the machine, on scalars and vectors alike.

A complex value, scalar or vector, is a pair of its real and imaginary parts. A narrow value is an
integer of its size.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from llvmlite import ir

from finchlite.algebra import ops
from finchlite.algebra.ftypes import COMPLEX128, FLOAT64, NumberFType
from finchlite.algebra.operator import Operator
from finchlite.codegen import conversions, elementary, expansions, hardware
from finchlite.codegen.conversions import part_type
from finchlite.codegen.target import current_target
from finchlite.symbolic.expressions import Call, Cast, Expression, Literal, Variable

I1, I8, I32, I64 = (ir.IntType(bits) for bits in (1, 8, 32, 64))
BYTES = I8.as_pointer()
Value = Any

#: The builder's method for signed integers, unsigned ones (and bool), and floats.
_INSTRUCTIONS = {
    ops.add: ("add", "add", "fadd"),
    ops.subtract: ("sub", "sub", "fsub"),
    ops.multiply: ("mul", "mul", "fmul"),
    ops.divide: (None, None, "fdiv"),
    ops.negative: (None, None, "fneg"),
    ops.bitwise_and: ("and_", "and_", None),
    ops.bitwise_or: ("or_", "or_", None),
    ops.bitwise_xor: ("xor", "xor", None),
    hardware.quotient: ("sdiv", "udiv", None),
    hardware.modulus: ("srem", "urem", None),
    hardware.shift_left: ("shl", "shl", None),
    hardware.shift_right: ("ashr", "lshr", None),
}
_INTRINSICS = {
    op: op.name
    for op in (ops.sqrt, ops.fabs, ops.copysign, ops.floor, ops.ceil, ops.trunc, ops.rint)
}
_INTRINSICS[ops.multiply_add] = "fmuladd"
_DOTS = {fused: op for op, fused in ops.DOTS.items()}
#: LLVM's names for the instructions, by the bytes of a vector.
_DOT_INTRINSICS = {
    ("dpbf16ps", 64): "x86.avx512bf16.dpbf16ps.512",
    ("pmaddwd", 16): "x86.sse2.pmadd.wd",
    ("pmaddwd", 32): "x86.avx2.pmadd.wd",
    ("pmaddwd", 64): "x86.avx512.pmaddw.d.512",
    ("pdpbusd", 32): "x86.avx512.vpdpbusd.256",
    ("pdpbusd", 64): "x86.avx512.vpdpbusd.512",
    ("sdot", 16): "aarch64.neon.sdot.v4i32.v16i8",
}
_PREDICATES = dict(zip(ops.COMPARISONS, ("==", "!=", "<", "<=", ">", ">="), strict=True))


def llvm_type(ftype: NumberFType) -> ir.Type:
    size = ftype.dtype.itemsize
    if ftype.kind == "c":
        return ir.LiteralStructType([llvm_type(part_type(ftype))] * 2)
    if ftype.kind == "f" and not ftype.is_narrow:
        scalar = ir.FloatType() if size == 4 else ir.DoubleType()
    else:
        scalar = I1 if ftype.kind == "b" else ir.IntType(8 * size)
    return scalar if ftype.lanes == 1 else ir.VectorType(scalar, ftype.lanes)


def mangled(llvm: ir.Type) -> str:
    """A type as the names of LLVM's intrinsics spell it."""
    if isinstance(llvm, ir.VectorType):
        return f"v{llvm.count}{mangled(llvm.element)}"
    return "p0" if isinstance(llvm, ir.PointerType) else llvm.intrinsic_name


def call_function(
    builder: ir.IRBuilder, name: str, result: ir.Type, arguments: Sequence[Value], *attributes: str
) -> Value:
    function = builder.module.globals.get(name)
    if function is None:
        function = ir.Function(
            builder.module, ir.FunctionType(result, [x.type for x in arguments]), name
        )
        for attribute in attributes:
            (function.return_value if attribute == "noalias" else function).attributes.add(
                attribute
            )
    return builder.call(function, arguments)


class Emitter:
    """Emits scalar expressions as code that works on `lanes` lanes."""

    def __init__(self, builder: ir.IRBuilder, lanes: int) -> None:
        self.builder = builder
        self.lanes = lanes
        self.values: dict[Expression, Value] = {}

    def type(self, ftype: NumberFType) -> ir.Type:
        return llvm_type(ftype.with_lanes(self.lanes))

    def input(self, value: Value, ftype: NumberFType) -> Variable:
        self.values[variable := Variable(f"x{len(self.values)}", ftype.with_lanes(1))] = value
        return variable

    def emit(self, node: Expression) -> Value:
        if node not in self.values:
            match node:
                case Literal(value):
                    result = self.constant(value, node.type)
                case Cast() if expanded := conversions.expand(node):
                    result = self.emit(expanded)
                case Cast(value, ftype):
                    result = self.convert(self.emit(value), value.type, ftype)
                case Call(op, operands) if op in _DOTS and (
                    name := current_target().dot_instruction(_DOTS[op], 4 * self.lanes)
                ):
                    result = self.dot(name, *map(self.emit, operands))
                case Call(op, operands):
                    if expanded := expansions.expand(node) or elementary.expand(node):
                        result = self.emit(expanded)
                    else:
                        result = self.primitive(
                            op, [self.emit(x) for x in operands], operands[-1].type
                        )
            self.values[node] = result
        return self.values[node]

    def constant(self, value: Any, ftype: NumberFType) -> Value:
        if ftype.kind == "c":
            return self.pair(
                *(self.constant(x, part_type(ftype)) for x in (value.real, value.imag))
            )
        scalar = llvm_type(ftype.with_lanes(1))(float(value) if ftype.kind == "f" else int(value))
        return scalar if self.lanes == 1 else self.type(ftype)([scalar] * self.lanes)

    def pair(self, real: Value, imag: Value) -> Value:
        whole = ir.LiteralStructType([real.type, imag.type])(ir.Undefined)
        return self.builder.insert_value(self.builder.insert_value(whole, real, 0), imag, 1)

    def parts(self, value: Value) -> list[Value]:
        return [self.builder.extract_value(value, place) for place in (0, 1)]

    def by_parts(self, ftype: NumberFType, change: Callable[..., Value], *values: Value) -> Value:
        if ftype.kind != "c":
            return change(*values)
        return self.pair(*(change(*parts) for parts in zip(*map(self.parts, values), strict=True)))

    def primitive(self, op: Operator, values: list[Value], ftype: NumberFType) -> Value:
        builder, kind = self.builder, ftype.kind
        if op is ops.where:
            return self.by_parts(ftype, partial(_selected, builder, values[0]), *values[1:])
        if op is hardware.make_complex:
            return self.pair(*values)
        if op in (hardware.as_unsigned, hardware.as_float):
            return builder.bitcast(values[0], self.type(op.signature((ftype,)).result))
        if op in hardware.as_integer.values():
            return builder.fptosi(values[0], self.type(op.signature((ftype,)).result))
        if op in hardware.as_narrow.values():
            return values[0]
        if op in (hardware.from_half, hardware.to_half):
            half = ir.HalfType() if self.lanes == 1 else ir.VectorType(ir.HalfType(), self.lanes)
            result = self.type(op.signature((ftype,)).result)
            if op is hardware.from_half:
                return builder.fpext(builder.bitcast(values[0], half), result)
            return builder.bitcast(builder.fptrunc(values[0], half), result)
        if op in hardware.library_where.values():
            return self.library_where(op.name, ftype, *values)
        if op in (ops.real, ops.imag):
            return self.parts(values[0])[op is ops.imag]
        if op in _PREDICATES:
            return self.compare(_PREDICATES[op], kind, *values)
        if op in _INSTRUCTIONS:
            return getattr(builder, _INSTRUCTIONS[op]["iuf".index(kind.replace("b", "u"))] or "")(
                *values
            )
        if op is ops.bitwise_invert:
            return builder.xor(values[0], self.constant(1 if kind == "b" else -1, ftype))
        if op is ops.trailing_zeros:
            return self.intrinsic("cttz", values[0], I1(0))
        if kind == "f" and op in _INTRINSICS:
            return self.intrinsic(_INTRINSICS[op], *values)
        if kind in "iu" and op is ops.pow:
            return self.each_lane(ftype, values, self.integer_power)
        return self.each_lane(ftype, values, lambda *scalars: self.library(op.name, ftype, scalars))

    def dot(self, name: str, a: Value, b: Value, total: Value) -> Value:
        """LLVM also takes words where it means shorter numbers, except in these two."""
        builder, intrinsic = self.builder, f"llvm.{_DOT_INTRINSICS[name, 4 * self.lanes]}"
        if bits := {"pmaddwd": 16, "sdot": 8}.get(name):
            fields = ir.VectorType(ir.IntType(bits), self.lanes * 32 // bits)
            a, b = builder.bitcast(a, fields), builder.bitcast(b, fields)
        if name == "pmaddwd":
            return builder.add(total, call_function(builder, intrinsic, total.type, [a, b]))
        return call_function(builder, intrinsic, total.type, [total, a, b])

    def compare(self, predicate: str, kind: str, a: Value, b: Value) -> Value:
        if kind == "f":
            test = self.builder.fcmp_unordered if predicate == "!=" else self.builder.fcmp_ordered
        else:
            test = self.builder.icmp_signed if kind == "i" else self.builder.icmp_unsigned
        return test(predicate, a, b)

    def intrinsic(self, name: str, *values: Value) -> Value:
        return call_function(
            self.builder, f"llvm.{name}.{mangled(values[0].type)}", values[0].type, values
        )

    def each_lane(
        self, ftype: NumberFType, values: list[Value], scalar: Callable[..., Value]
    ) -> Value:
        if self.lanes == 1:
            return scalar(*values)
        builder, result = self.builder, self.constant(0, ftype)
        for lane in map(I32, range(self.lanes)):
            picked = [
                self.by_parts(ftype, lambda v, at=lane: builder.extract_element(v, at), x)
                for x in values
            ]
            result = self.by_parts(
                ftype,
                lambda v, x, at=lane: builder.insert_element(v, x, at),
                result,
                scalar(*picked),
            )
        return result

    def library(self, name: str, ftype: NumberFType, values: Sequence[Value]) -> Value:
        """Call the C library on scalars. Unix ABIs agree on how to pass only `double complex`."""
        pure = ("readnone", "nounwind")
        if ftype.kind == "f":
            return call_function(
                self.builder, name + "f" * (ftype != FLOAT64), values[0].type, values, *pure
            )
        scalars = Emitter(self.builder, 1)
        wide = [scalars.convert(x, ftype, COMPLEX128) for x in values]
        if current_target().is_windows and current_target().is_x86:
            result = self.call_by_reference(f"c{name}", wide)
        else:
            parts = [part for x in wide for part in self.parts(x)]
            result = call_function(self.builder, f"c{name}", llvm_type(COMPLEX128), parts, *pure)
        return scalars.convert(result, COMPLEX128, ftype)

    def call_by_reference(self, name: str, values: Sequence[Value]) -> Value:
        """Windows on x86 passes a struct by its address, after the address for the result."""
        with self.builder.goto_entry_block():
            result, *copies = (self.builder.alloca(x.type) for x in (values[0], *values))
        for value, copy in zip(values, copies, strict=True):
            copy.align = 16
            self.builder.store(value, copy)
        call_function(self.builder, name, ir.VoidType(), [result, *copies], "nounwind")
        return self.builder.load(result)

    def library_where(
        self, name: str, ftype: NumberFType, rare: Value, usual: Value, x: Value
    ) -> Value:
        builder, before = self.builder, self.builder.block
        flags = builder.bitcast(rare, ir.IntType(self.lanes))
        with builder.if_then(builder.icmp_unsigned("!=", flags, flags.type(0)), likely=False):
            mended = builder.select(rare, self.library_loop(name, ftype, x), usual)
            last = builder.block
        result = builder.phi(usual.type)
        result.add_incoming(usual, before)
        result.add_incoming(mended, last)
        return result

    def library_loop(self, name: str, ftype: NumberFType, x: Value) -> Value:
        """The library's function of each lane. A loop is slower than `each_lane`, but less code."""
        if self.lanes == 1:
            return self.library(name, ftype, [x])
        builder, before = self.builder, self.builder.block
        loop, after = builder.append_basic_block("lanes"), builder.append_basic_block("lanes.end")
        builder.branch(loop)
        builder.position_at_end(loop)
        state = lane, vector = builder.phi(I32), builder.phi(x.type)
        value = self.library(name, ftype, [builder.extract_element(vector, lane)])
        following = builder.add(lane, I32(1)), builder.insert_element(vector, value, lane)
        for phi, first, then in zip(state, (I32(0), x), following, strict=True):
            phi.add_incoming(first, before)
            phi.add_incoming(then, loop)
        builder.cbranch(builder.icmp_unsigned("<", following[0], I32(self.lanes)), loop, after)
        builder.position_at_end(after)
        return following[1]

    def integer_power(self, base: Value, exponent: Value) -> Value:
        """By repeated squaring."""
        builder, llvm = self.builder, base.type
        before = builder.block
        loop, after = builder.append_basic_block("power"), builder.append_basic_block("power.end")
        builder.branch(loop)
        builder.position_at_end(loop)
        state = result, square, bits = [builder.phi(llvm) for _ in range(3)]
        product = builder.select(builder.trunc(bits, I1), builder.mul(result, square), result)
        following = product, builder.mul(square, square), builder.lshr(bits, llvm(1))
        for phi, first, then in zip(state, (llvm(1), base, exponent), following, strict=True):
            phi.add_incoming(first, before)
            phi.add_incoming(then, loop)
        builder.cbranch(builder.icmp_unsigned("!=", following[2], llvm(0)), loop, after)
        builder.position_at_end(after)
        return product

    def convert(self, value: Value, source: NumberFType, target: NumberFType) -> Value:
        builder, llvm = self.builder, self.type(target)
        if source == target:
            return value
        if source.kind == "c":
            parts = part_type(source), part_type(target)
            return self.by_parts(source, lambda x: self.convert(x, *parts), value)
        wider = target.dtype.itemsize > source.dtype.itemsize or source.kind == "b"
        if source.kind == "f":
            return (builder.fpext if wider else builder.fptrunc)(value, llvm)
        if target.kind == "f":
            return (builder.sitofp if source.kind == "i" else builder.uitofp)(value, llvm)
        if not wider:
            return value if value.type == llvm else builder.trunc(value, llvm)
        return (builder.sext if source.kind == "i" else builder.zext)(value, llvm)


def operation(builder: ir.IRBuilder, node: Call | Cast, values: Sequence[Value]) -> Value:
    """A call or a cast, from the values of its operands."""
    emitter = Emitter(builder, node.type.lanes)
    inputs = (emitter.input(x, own.type) for x, own in zip(values, node.children, strict=True))
    if isinstance(node, Call):
        return emitter.emit(Call(node.op, tuple(inputs)))
    return emitter.emit(Cast(next(inputs), node.type.with_lanes(1)))


def _selected(builder: ir.IRBuilder, condition: Value, a: Value, b: Value) -> Value:
    """LLVM would turn some selections into branches, which data mispredicts."""
    result = builder.select(condition, a, b)
    result.set_metadata("unpredictable", builder.module.add_metadata([]))
    return result
