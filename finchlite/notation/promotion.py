"""The types that an operator converts its operands to, by NumPy's rules for Python numbers."""

from typing import NamedTuple

from finchlite.algebra import ops
from finchlite.algebra.ftypes import BOOL, WEAK_BOOL, WEAK_INT, NumberFType, fits, limits, promote
from finchlite.algebra.operator import Operator
from finchlite.notation.neighbours import next_after
from finchlite.notation.nodes import Conditional, Narrow
from finchlite.symbolic.expressions import (
    FALSE,
    TRUE,
    Call,
    Expression,
    Literal,
    cast,
    integer_value,
)

_ON_BOOLS = (
    ops.bitwise_and,
    ops.bitwise_or,
    ops.bitwise_xor,
    ops.bitwise_invert,
    ops.minimum,
    ops.maximum,
    ops.where,
)


class Typed(NamedTuple):
    """A typed expression, and the type it has in promotion, which may be weak."""

    node: Expression
    type: NumberFType

    def to(self, ftype: NumberFType) -> Expression:
        ftype = ftype.strong
        narrows = self.type.weak and self.type.kind in "iu" and ftype.kind in "iu"
        if narrows and not isinstance(self.node, Literal) and self.node.type != ftype:
            return Narrow(self.node, ftype)
        return cast(self.node, ftype)

    @property
    def strong(self) -> Expression:
        return self.to(self.type)


def apply_builtin(op: Operator, operands: list[Typed]) -> Typed:
    if op in (ops.lazy_and, ops.lazy_or):
        a, b = operands
        # As in Python, the result is the operand that decides. A bool's value is then known.
        decided = Typed(FALSE if op is ops.lazy_and else TRUE, a.type) if a.type.kind == "b" else a
        return choice(a, b, decided) if op is ops.lazy_and else choice(a, decided, b)
    # Among Python numbers a bool is the integer 0 or 1. Beside a NumPy value it is NumPy's bool.
    all_weak = all(operand.type.weak for operand in operands)
    counts = all_weak and not (op in _ON_BOOLS and all(x.type.kind == "b" for x in operands))
    as_bool = WEAK_INT if counts else BOOL
    operands = [Typed(x.to(as_bool), as_bool) if x.type == WEAK_BOOL else x for x in operands]
    if op is ops.clip:
        operands = [operands[0], *(_clamped(bound, operands[0].type) for bound in operands[1:])]
    if op in ops.COMPARISONS:
        operands = [_comparable(*operands), _comparable(*operands[::-1])]
    signature = op.signature(tuple(operand.type for operand in operands))
    converted = [x.to(ftype) for x, ftype in zip(operands, signature.operands, strict=True)]
    if op is ops.pow and isinstance(half := operands[1].node, Literal) and half.value == 0.5:
        op, converted = ops.sqrt, converted[:1]  # as NumPy does
    result = WEAK_BOOL if all_weak and signature.result == BOOL else signature.result
    if op is not ops.where and any(x.type.is_narrow for x in converted):
        wide = [Typed(cast(x, x.type.widened), x.type.widened) for x in converted]
        if op is ops.nextafter:
            return Typed(cast(next_after(wide[0].node, wide[1].node, result), result), result)
        return Typed(apply_builtin(op, wide).to(result), result)
    return Typed(Call(op, tuple(converted)), result)


def choice(condition: Typed, then: Typed, otherwise: Typed) -> Typed:
    ftype = promote(then.type, otherwise.type)
    return Typed(Conditional(condition.to(BOOL), then.to(ftype), otherwise.to(ftype)), ftype)


def _clamped(bound: Typed, ftype: NumberFType) -> Typed:
    """As in NumPy, a constant bound of `clip` may lie beyond the integer type that is clipped."""
    value = integer_value(bound.node)
    if value is None or not bound.type.weak or ftype.kind not in "iu":
        return bound
    least, greatest = limits(ftype.dtype)
    return Typed(literal := Literal(min(max(value, least), greatest)), literal.type)


def _comparable(operand: Typed, other: Typed) -> Typed:
    """A literal takes the integer type that it is compared with, if it fits."""
    value = integer_value(operand.node)
    if (
        value is not None
        and operand.type.weak
        and other.type.kind in "iu"
        and fits(value, other.type.dtype)
    ):
        return Typed(operand.to(other.type), other.type.strong)
    return operand
