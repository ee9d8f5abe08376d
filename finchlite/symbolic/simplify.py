"""Algebraic simplification of typed expressions.

    where(True, x * 1.0, y) + float64(2 + 3)    becomes    x + 5.0

Every rule is exact: none holds for floats only up to NaN, infinity or the sign of zero.
"""

import numpy as np

from finchlite.algebra import ops
from finchlite.algebra.ftypes import INT64
from finchlite.algebra.operator import Operator
from finchlite.symbolic.expressions import (
    FALSE,
    TRUE,
    Call,
    Cast,
    Expression,
    If,
    Literal,
    Variable,
    call,
    cast,
    constant,
)
from finchlite.symbolic.facts import Facts
from finchlite.symbolic.linear import tidy
from finchlite.symbolic.node import Node, Tree, rewrite

_SUMS = (ops.add, ops.subtract, ops.multiply, ops.negative)


def simplify(tree: Tree, facts: Facts | None = None) -> Tree:
    return rewrite(tree, lambda node: simplify_node(node, facts))


def simplify_node(node: Node, facts: Facts | None = None) -> Node | tuple[Node, ...] | None:
    """One step, on a node whose children are simplified."""
    match node:
        case If(Literal(value), then, otherwise):
            return then if value else otherwise
        case If(_, (), ()):
            return ()
        case If(condition, (), otherwise):
            return node.replace(
                condition=call(ops.logical_not, condition), then=otherwise, otherwise=()
            )
        case Cast(value, ftype) if isinstance(value, Literal) or value.type == ftype:
            return cast(value, ftype)
        case Call(op) if ops.TABLE.get(op.name) is op:
            return _folded(node) or _algebra(node) or _indexing(node, facts)
    return None


def _folded(node: Call) -> Expression | None:
    values = [operand.value for operand in node.operands if isinstance(operand, Literal)]
    if len(values) < len(node.operands):
        return None
    try:
        with np.errstate(all="ignore"):
            return constant(node.op(*values), node.type)
    except ValueError:  # a negative integer power, which is reported if it is ever reached
        return None


def _algebra(node: Call) -> Expression | None:
    match node.op, node.operands:
        case ops.where, (Literal(value), a, b):
            return a if value else b
        case ops.where, (_, a, b) if a == b:
            return a
        case ops.where, (c, a, b) if b == FALSE:
            return c if a == TRUE else call(ops.bitwise_and, c, a)
        case ops.where, (c, a, b) if a == TRUE:
            return call(ops.bitwise_or, c, b)
        case ops.logical_not, (Call(ops.logical_not, (inner,)),):
            return inner
        case ops.pow, (a, Literal(2)):
            return a * a if isinstance(a, Variable) else call(ops.square, a)
        case ((ops.pow | ops.floor_divide), (a, Literal(1))) if a.type.kind in "iu":
            return a
        case op, (a, b) if op.commutative:
            if op.idempotent and a == b:
                return a
            return _special(op, a, b) or _special(op, b, a)
    return None


def _special(op: Operator, element: Expression, other: Expression) -> Expression | None:
    if not isinstance(element, Literal):
        return None
    dtype = element.type.dtype
    # -0.0 + 0.0 is 0.0, and (inf + 0j) * 1 has a NaN in it.
    exact = dtype.kind in "biu" or (dtype.kind == "f" and op is not ops.add)
    if exact and element.value == op.identity(dtype):
        return other
    return element if element.value == op.annihilator(dtype) else None


def _indexing(node: Call, facts: Facts | None) -> Expression | None:
    if any(operand.type != INT64 for operand in node.operands):
        return None
    if node.op in _SUMS:
        collected = tidy(node)
        return None if collected == node else collected
    if len(node.operands) != 2:
        return None
    a, b = node.operands
    if facts is None:
        return None
    if node.op in (ops.minimum, ops.maximum):
        for low, high in ((a, b), (b, a)):
            if facts.ordered(low, high):
                return low if node.op is ops.minimum else high
    elif (truth := facts.decide(node)) is not None:
        return Literal(truth)
    return None
