"""C for the operations that `expansions` leaves to the machine, on scalars and vectors alike."""

from collections.abc import Sequence

from finchlite.algebra import ops
from finchlite.algebra.operator import Operator, common
from finchlite.codegen import hardware
from finchlite.codegen.c_backend import instructions, library
from finchlite.codegen.c_backend.casts import convert, mask_for, reinterpret
from finchlite.codegen.c_backend.types import (
    COMPARISON,
    LOOSE,
    PRIMARY,
    PRODUCT,
    SUM,
    UNARY,
    Code,
    c_type,
    compound,
)
from finchlite.codegen.c_backend.unit import Definition, Unit
from finchlite.codegen.c_backend.vectors import by_halves, parts

#: `a < b ? a : b` and `a > b ? a : b`, which are one instruction each on x86.
smaller, larger = (Operator(name, NotImplemented, 2, common) for name in ("smaller", "larger"))

_PREDICATES = dict(zip(ops.COMPARISONS, ("==", "!=", "<", "<=", ">", ">="), strict=True))
_INFIX = {
    ops.add: ("+", SUM),
    ops.subtract: ("-", SUM),
    ops.multiply: ("*", PRODUCT),
    ops.divide: ("/", PRODUCT),
    hardware.quotient: ("/", PRODUCT),
    hardware.modulus: ("%", PRODUCT),
    ops.bitwise_and: ("&", LOOSE),
    ops.bitwise_or: ("|", LOOSE),
    ops.bitwise_xor: ("^", LOOSE),
    hardware.shift_left: ("<<", LOOSE),
    hardware.shift_right: (">>", LOOSE),
}
_SHIFTS = (hardware.shift_left, hardware.shift_right)
_REINTERPRETATIONS = (hardware.as_unsigned, hardware.as_float, *hardware.as_narrow.values())


def primitive(unit: Unit, op: Operator, operands: Sequence[Code]) -> Code:
    x = operands[-1]
    result = c_type(op.signature(tuple(v.type.element for v in operands)).result, x.type.lanes)
    if op is hardware.make_complex:
        return compound(result, *operands)
    if op in (ops.real, ops.imag):
        return parts(x)[op is ops.imag]
    if op in _REINTERPRETATIONS:
        return reinterpret(unit, x, result)
    if op in hardware.as_integer.values():
        return convert(unit, x, result)
    if x.type.lanes > 1:
        operands = _with_matching_masks(unit, operands)
    if _is_plain(op, operands):
        return _operation(op, operands)
    return unit.helper(library.stem(op), operands, lambda *inner: _defined(unit, op, inner))


def _with_matching_masks(unit: Unit, operands: Sequence[Code]) -> list[Code]:
    last = operands[-1].type
    if last.is_mask:
        last = max((x.type for x in operands), key=lambda ctype: ctype.width)
    lanes = last.part if last.kind == "c" else last
    return [mask_for(unit, x, lanes) if x.type.is_mask else x for x in operands]


def _is_plain(op: Operator, operands: Sequence[Code]) -> bool:
    """Whether C's operator can stand here. Elsewhere it is wrapped in a function."""
    a, b = operands[0], operands[-1]
    ctype = b.type
    if ctype.is_wide or ctype.kind == "c" or all(x.is_literal for x in operands[-2:]):
        return False
    if op is ops.where:
        return ctype.lanes == 1
    if op in _PREDICATES:
        # Compilers warn of integer comparisons whose result they can tell from types or operands.
        foreseeable = ctype.kind != "i" or ctype.width < 8 or sorted(a.text) == sorted(b.text)
        foreseeable |= any(x.binding in (UNARY, LOOSE) and not x.is_literal for x in operands)
        return ctype.lanes == 1 and (ctype.kind == "f" or not foreseeable)
    if op in _SHIFTS:
        return not a.is_literal
    return op in _INFIX or op in (ops.negative, ops.bitwise_invert)


def _operation(op: Operator, operands: Sequence[Code]) -> Code:
    a, b = operands[0], operands[-1]
    ctype = b.type
    is_bool = ctype.kind == "b" and ctype.lanes == 1
    if op is ops.where:
        yes, no = (x.within(COMPARISON) for x in operands[1:])
        condition = a.within(COMPARISON)
        return Code(f"{condition} ? {yes} : {no}", ctype, LOOSE)
    if op in _PREDICATES:
        if ctype.is_mask:  # true is -1
            a, b = b, a
        test = Code(
            f"{a.within(SUM)} {_PREDICATES[op]} {b.within(SUM)}", ctype.as_kind("b"), COMPARISON
        )
        return test if ctype.lanes == 1 else Code(f"({test.type})({test})", test.type, UNARY)
    if op not in _INFIX:
        sign = "-" if op is ops.negative else "!" if is_bool else "~"
        result = Code(sign + a.within(PRIMARY), ctype, UNARY)
    elif is_bool:
        symbol = {"&": "&&", "|": "||", "^": "!="}[_INFIX[op][0]]
        inner = PRIMARY if symbol == "!=" else COMPARISON
        return Code(f"{a.within(inner)} {symbol} {b.within(inner)}", ctype, LOOSE)
    else:
        symbol, binding = _INFIX[op]
        if op is hardware.shift_left and ctype.kind == "i":  # undefined for a negative number
            return _operation(op, [x.cast(ctype.as_kind("u")) for x in operands]).cast(ctype)
        left, right = (UNARY, UNARY) if binding == LOOSE else (binding, binding - 1)
        result = Code(f"{a.within(left)} {symbol} {b.within(right)}", ctype, binding)
    if ctype.lanes == 1 and ctype.width < 4 and not is_bool:  # C has promoted it to int
        return Code(f"({ctype})({result})", ctype, UNARY)
    return result


def _defined(unit: Unit, op: Operator, operands: Sequence[Code]) -> Definition:
    ctype = operands[-1].type
    if any(x.type.is_wide for x in operands) and ctype.kind != "c":
        return by_halves(unit, lambda *halves: primitive(unit, op, halves), *operands)
    if op is ops.where and ctype.kind == "c":
        pairs = zip(*map(parts, operands[1:]), strict=True)
        return compound(ctype, *(primitive(unit, op, [operands[0], *pair]) for pair in pairs))
    if op is ops.where and ctype.lanes > 1:
        mask = operands[0]
        yes, no = (x.cast(mask.type) for x in operands[1:])
        return Code(f"({mask} & {yes}) | (~{mask} & {no})", mask.type, LOOSE).cast(ctype)
    if op in (smaller, larger):
        test = primitive(unit, ops.less if op is smaller else ops.greater, operands)
        portable = [f"return {primitive(unit, ops.where, [test, *operands])};"]
        return instructions.guarded(instructions.arithmetic(op.name, operands), portable), ctype
    if op in (ops.where, ops.negative, ops.bitwise_invert, *_INFIX, *_PREDICATES):
        return _operation(op, operands)
    return library.defined(unit, op, operands)
