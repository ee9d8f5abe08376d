"""An operation on constants is done at once, as Python would do it before NumPy sees it."""

from typing import Any

import numpy as np

from finchlite.algebra import ops
from finchlite.algebra.ftypes import BOOL, NumberFType, convert
from finchlite.algebra.operator import Operator
from finchlite.notation.nodes import Function
from finchlite.symbolic.expressions import Call, Cast, Expression, Literal
from finchlite.symbolic.node import Node, rewrite
from finchlite.symbolic.syntax import BY_OPERATOR, Infix

_LARGEST_FOLDED_BITS = 4096
#: What folding can give. Python would refuse to print an integer of twice as many.
LARGEST_LITERAL_BITS = 2 * _LARGEST_FOLDED_BITS


def fold_constants(function: Function) -> Function:
    """Fold what the parser would, so that a program built by code prints and parses back."""

    def rule(node: Node) -> Node | None:
        match node:
            case Call(op, operands) if op in BY_OPERATOR and op not in (ops.lazy_and, ops.lazy_or):
                result = applied(BY_OPERATOR[op], *operands)
                return result if isinstance(result, Literal) else None
            case Cast(Literal() as value, ftype):
                return converted(value, ftype)
        return None

    return rewrite(function, rule)


def by_numpy(op: Operator, operands: list[Any]) -> Expression:
    """`np.sqrt(2.0)` is a float64, where `math.sqrt(2.0)` is a weak Python float."""
    try:
        with np.errstate(all="ignore"):
            return Literal(op(*(operand.value for operand in operands)))
    except (ArithmeticError, TypeError, ValueError):
        return Call(op, tuple(operands))


def converted(value: Expression, ftype: NumberFType) -> Expression:
    if not isinstance(value, Literal):
        return Cast(value, ftype)
    result = convert(value.value, ftype.dtype)
    return Literal(result.item() if ftype.weak else result)


def applied(infix: Infix, *operands: Expression) -> Expression:
    values = [
        x.value.item() if x.type == BOOL else x.value for x in operands if isinstance(x, Literal)
    ]
    if len(values) == len(operands) and not _explodes(infix, values):
        try:
            with np.errstate(all="ignore"):
                if infix.op is not ops.bitwise_invert or operands[0].type != BOOL:
                    return Literal(infix.python(*values))
        except (ArithmeticError, TypeError, ValueError):
            pass  # left to NumPy's meaning, or to a type error that shows the line
    return Call(infix.op, operands)


def _explodes(infix: Infix, values: list[Any]) -> bool:
    if not all(isinstance(value, int) for value in values):
        return False
    bits = values[0].bit_length()
    if infix.op in (ops.pow, ops.bitwise_left_shift):
        bits = bits * values[1] if infix.op is ops.pow else bits + values[1]
    return max(bits, values[-1].bit_length()) > _LARGEST_FOLDED_BITS
