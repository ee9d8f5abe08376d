"""Operators, conversions and literals in C. Each expansion becomes a helper function."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from finchlite.algebra import ops
from finchlite.algebra.ftypes import INT64, NumberFType, limits, scalar_ftype
from finchlite.algebra.operator import Operator
from finchlite.codegen import conversions, elementary, expansions, hardware
from finchlite.codegen.c_backend import casts, instructions
from finchlite.codegen.c_backend.primitives import larger, primitive, smaller
from finchlite.codegen.c_backend.types import PRIMARY, UNARY, Code, c_type, compound
from finchlite.codegen.c_backend.unit import Definition, Unit
from finchlite.codegen.c_backend.vectors import broadcast, by_halves
from finchlite.symbolic.expressions import (
    Call,
    Cast,
    Expression,
    Literal,
    Variable,
    call,
    integer_value,
)
from finchlite.symbolic.node import Node, rewrite

#: A longer part of an expansion gets a name.
_LONGEST_PART = 56


def literal(unit: Unit, value: Any) -> Code:
    ctype = c_type(scalar_ftype(value))
    if ctype.kind == "c":
        return compound(ctype, literal(unit, value.real), literal(unit, value.imag))
    suffix = "f" * (ctype.width == 4)
    if ctype.kind == "b":
        text = "true" if value else "false"
    elif ctype.element.is_narrow:
        text = hex(_bits(value))
    elif ctype.kind == "u":
        text = f"{int(value) if value < 2**16 else hex(value)}{'u' * (ctype.width >= 4)}"
    elif ctype.kind == "i":
        # C has no negative literals, and the least integer has no opposite.
        is_least = value == limits(ctype.element.dtype)[0] and ctype.width >= 4
        text = f"({value + 1} - 1)" if is_least else str(int(value))
    elif np.isnan(value):
        if _bits(value) != _bits(type(value)(np.nan)):
            return casts.reinterpret(unit, literal(unit, _bits(value)), ctype)
        text = f'__builtin_nan{suffix}("")'
    elif np.isinf(value):
        text = f"{'-' * bool(value < 0)}__builtin_inf{suffix}()"
    elif value == 0 or 1e-4 <= abs(value) < 1e16:
        text = np.format_float_positional(value, trim="0") + suffix
    else:
        text = np.format_float_scientific(value, trim="-") + suffix
    return Code(text, ctype, UNARY if text.startswith("-") else PRIMARY, is_literal=True)


def _bits(value: Any) -> Any:
    return np.asarray(value).view(f"u{value.dtype.itemsize}")[()]


def selected(expression: Expression, lanes: int = 1) -> Expression:
    """With the cheaper operations that GCC does not find for itself."""

    def rule(node: Node) -> Expression | None:
        match node:
            case Call(ops.where, (Call(ops.less | ops.greater as test, pair), a, b)) if (
                a.type.kind == "f" and max(lanes, a.type.lanes) > 1 and pair in ((a, b), (b, a))
            ):
                return Call(smaller if (test is ops.less) == (pair == (a, b)) else larger, (a, b))
            case Call(ops.floor_divide | ops.remainder as op, (a, b)) if a.type == INT64:
                if (n := integer_value(b) or 0) > 0 and n.bit_count() == 1:
                    if op is ops.remainder:
                        return call(ops.bitwise_and, a, n - 1)
                    return call(hardware.shift_right, a, n.bit_length() - 1)
            case Call(ops.bitwise_right_shift, (a, Literal(count) as b)) if a.type == INT64:
                if 0 <= count < 64:
                    return call(hardware.shift_right, a, b)
        return None

    return rewrite(expression, rule)


def _inputs(operands: Sequence[Code]) -> tuple[Variable, ...]:
    return tuple(Variable(name, x.type.element) for name, x in zip("abc", operands, strict=False))


def apply(unit: Unit, op: Operator, operands: Sequence[Code]) -> Code:
    node = Call(op, _inputs(operands))
    if (expanded := expansions.expand(node) or elementary.expand(node)) is None:
        return primitive(unit, op, operands)
    if op in ops.DOTS.values() and instructions.dot(op, *operands):

        def build(*x: Code) -> Definition:
            portable = [f"return {_expanded(unit, f'portable_{op.name}', expanded, x)};"]
            return instructions.guarded(instructions.dot(op, *x), portable), x[-1].type

        return unit.helper(op.name, operands, build)
    return _expanded(unit, op.name, expanded, operands)


def convert(unit: Unit, x: Code, target: NumberFType) -> Code:
    element = target.with_lanes(1)
    if (expanded := conversions.expand(Cast(_inputs([x])[0], element))) is None:
        return casts.convert(unit, x, c_type(element, x.type.lanes))
    return _expanded(unit, f"to_{element}", expanded, [x])


def _expanded(unit: Unit, stem: str, expression: Expression, operands: Sequence[Code]) -> Code:
    inputs = _inputs(operands)
    if (expression,) == inputs:
        return operands[0]
    if isinstance(expression, Call) and expression.operands == inputs:
        return apply(unit, expression.op, operands)
    if operands[0].type.is_mask:  # so that helpers of one name take the same types
        widest = max((x.type for x in operands), key=lambda ctype: ctype.width)
        operands = [casts.mask_for(unit, x, widest) for x in operands]

    def build(*parameters: Code) -> Definition:
        if all(x.type.is_wide for x in parameters) and expression.type.kind != "c":
            return by_halves(unit, lambda *x: _expanded(unit, stem, expression, x), *parameters)
        return _body(unit, expression, dict(zip(inputs, parameters, strict=True)))

    return unit.helper(stem, operands, build)


def _body(unit: Unit, root: Expression, inputs: Mapping[Expression, Code]) -> Definition:
    """Statements that compute a scalar expression in every lane, each shared part once."""
    lanes = next(iter(inputs.values())).type.lanes
    root = selected(root, lanes)
    uses: Counter[Expression] = Counter()
    pending = [root]
    while pending:
        uses[node := pending.pop()] += 1
        pending += node.children if uses[node] == 1 else ()
    known: dict[Expression, Code] = dict(inputs)
    lines: list[str] = []

    def emit(node: Expression) -> Code:
        if node in known:
            return known[node]
        match node:
            case Literal(value):
                return broadcast(unit, literal(unit, value), lanes)
            case Cast(value, ftype):
                code = convert(unit, emit(value), ftype)
            case Call(op, operands):
                code = apply(unit, op, [emit(x) for x in operands])
        is_member = code.text.replace(".", "").isidentifier()
        if (
            node is not root
            and not is_member
            and (uses[node] > 1 or len(code.text) > _LONGEST_PART)
        ):
            lines.append(f"{code.type} t{len(lines)} = {code};")
            code = Code(f"t{len(lines) - 1}", code.type)
        known[node] = code
        return code

    result = emit(root)
    return [*lines, f"return {result};"], result.type
