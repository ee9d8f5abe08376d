"""The operations that C has a function for, or nothing at all, instead of an operator."""

from collections.abc import Sequence

from finchlite.algebra import ops
from finchlite.algebra.ftypes import FLOAT32
from finchlite.algebra.operator import Operator
from finchlite.codegen import hardware
from finchlite.codegen.c_backend import instructions
from finchlite.codegen.c_backend.layout import braced
from finchlite.codegen.c_backend.types import LOOSE, Code, c_type, compound, listed
from finchlite.codegen.c_backend.unit import Definition, Unit
from finchlite.codegen.c_backend.vectors import by_halves, each_lane, lane
from finchlite.codegen.target import host

_HALF_CONVERSIONS = (hardware.from_half, hardware.to_half)


def stem(op: Operator) -> str:
    """How its helpers' names start. The library's `pow` must not pass for NumPy's."""
    return op.name if ops.TABLE.get(op.name, op) is op else f"library_{op.name}"


def defined(unit: Unit, op: Operator, operands: Sequence[Code]) -> Definition:
    """The body of a helper, whose real operands each fit a register."""
    x = operands[-1]
    if op is ops.multiply_add and not host().has_fma:
        return Code("{} * {} + {}".format(*operands), x.type)
    if x.type.lanes == 1:
        return _scalar(op, operands)
    if op in (ops.fabs, ops.copysign):
        return _with_sign(*operands)

    def scalar(*lanes: Code) -> Code:
        return unit.helper(stem(op), lanes, lambda *inner: defined(unit, op, inner))

    if op in _HALF_CONVERSIONS:
        return _half_vector(unit, op, x)
    if op in hardware.library_where.values():
        rare, usual, _ = operands
        test = f"__builtin_expect({_any_lane(unit, rare)}, 0)"
        body, result = each_lane(unit, scalar, *operands)
        return [*braced(f"if ({test})", body), f"return {usual};"], result
    name = "fma" if op is ops.multiply_add else op.name
    if name == "fma":  # written out, so that a compiler can put the lanes together again
        lanes = (scalar(*(lane(unit, v, n) for v in operands)) for n in range(x.type.lanes))
        body, result = [f"return {compound(x.type, *lanes)};"], x.type
    else:
        body, result = each_lane(unit, scalar, *operands)
    choices = instructions.arithmetic(name, operands) if x.type.kind == "f" else []
    return instructions.guarded(choices, body), result


def _scalar(op: Operator, operands: Sequence[Code]) -> Definition:
    x = operands[-1]
    ctype = x.type
    if op is hardware.from_half:
        return Code(f"(union {{ {ctype} bits; _Float16 half; }}){{{x}}}.half", c_type(FLOAT32))
    if op is hardware.to_half:
        result = c_type(op.signature((ctype.element,)).result)
        return Code(f"(union {{ _Float16 half; {result} bits; }}){{(_Float16){x}}}.bits", result)
    if op is ops.trailing_zeros:
        return Code(f"{x} ? __builtin_ctzll({x}) : 64", ctype)
    if ctype.kind in "iu" and op is ops.pow:
        loop = f"for ({ctype.as_kind('u')} bits = {x}; bits; bits >>= 1, square *= square)"
        return [
            f"uint64 result = 1, square = {operands[0]};",
            *braced(loop, ["result *= bits & 1 ? square : 1;"]),
            f"return ({ctype})result;",
        ], ctype
    if ctype.kind == "c":
        # In double precision, as the Numba backend has to, so that the two agree.
        wide = (f"__builtin_complex((double){z}.real, (double){z}.imag)" for z in operands)
        return [
            f"double _Complex z = __builtin_c{op.name}({listed(wide)});",
            f"return {compound(ctype, '__real__ z', '__imag__ z')};",
        ], ctype
    name = f"__builtin_{'fma' if op is ops.multiply_add else op.name}{'f' * (ctype.width == 4)}"
    if op in hardware.library_where.values():
        return Code(f"__builtin_expect({operands[0]}, 0) ? {name}({x}) : {operands[1]}", ctype)
    return Code(f"{name}({listed(operands)})", ctype)


def _with_sign(x: Code, source: Code | None = None) -> Code:
    """The magnitudes of a vector, with the signs of another."""
    bits = x.type.as_kind("u")
    sign = 1 << (8 * bits.width - 1)
    text = f"{x.cast(bits)} & {sign - 1:#x}u"
    if source:
        text = f"({text}) | ({source.cast(bits)} & {sign:#x}u)"
    return Code(text, bits, LOOSE).cast(x.type)


def _half_vector(unit: Unit, op: Operator, x: Code) -> Definition:
    result = c_type(op.signature((x.type.element,)).result, x.type.lanes)

    def converted(part: Code) -> Code:
        return unit.helper(stem(op), [part], lambda inner: defined(unit, op, [inner]))

    if result.is_wide or result.lanes > 8:
        return by_halves(unit, converted, x)
    portable = compound(result, *(converted(lane(unit, x, n)) for n in range(result.lanes)))
    choices = instructions.half_conversion(x, result)
    return instructions.guarded(choices, [f"return {portable};"]), result


def _any_lane(unit: Unit, mask: Code) -> Code:
    def build(a: Code) -> Definition:
        portable = " | ".join(f"{a}[{n}]" for n in range(a.type.lanes))
        return instructions.guarded(
            instructions.any_lane(a), [f"return {portable};"]
        ), a.type.scalar

    return unit.helper("any", [mask], build)
