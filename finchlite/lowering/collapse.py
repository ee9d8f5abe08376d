"""Do without a loop whose body no longer depends on its index."""

from collections.abc import Collection

import numpy as np

from finchlite.algebra import ops
from finchlite.algebra.ftypes import FLOAT64, INT64
from finchlite.notation.dtypes import specialize
from finchlite.notation.nodes import Declare, Invoke, Loop, Range, Reset, Swap, Update
from finchlite.notation.repeated import repeated_product
from finchlite.symbolic.expressions import (
    Body,
    Call,
    Expression,
    Literal,
    Statement,
    Variable,
    call,
    cast,
    substitute,
)
from finchlite.symbolic.node import Node, contains, names_in, rewrite
from finchlite.symbolic.statements import own_parts, statements


def _ascends(value: Expression, index: Variable) -> bool:
    if (
        isinstance(value, Call)
        and value.op is ops.where
        and index.name not in value.operands[0].names
    ):
        return all(_ascends(x, index) for x in value.operands[1:])
    return value == index or index.name not in value.names


def collapsed(
    body: Body, index: Variable, start: Expression, count: Expression, private: Collection[str]
) -> Body | None:
    """What `count` iterations do, at least one, if that can be said without a loop.

    `s += c` becomes `s += count * c`, `p *= c` a power, and an idempotent update is made once.
    """
    match body:
        case (Update(target, ops.minimum, value),) if index.name not in target.names and _ascends(
            value, index
        ):
            body = substitute(body, {index.name: start})  # as in the search for a first position
        case (statement,) if index.name not in statement.names:
            if product := _repeated_product(statement, count):
                return (product,)
    updates = [node for node in statements(body) if isinstance(node, Update)]
    updates = [update for update in updates if update.variable.name not in private]
    written = [update.variable.name for update in updates]
    if (
        index.name in names_in(body)
        or len(set(written)) < len(written)
        or contains(body, Declare, Reset, Swap, Invoke)
    ):
        return None
    for node in statements(body):
        parts = own_parts(node)
        if isinstance(node, Update):
            parts = [*node.target.children[1:], node.value]
        if not names_in(parts).isdisjoint(written):
            return None
    if not all(u.op.idempotent or u.op.merge is ops.add or _zeroes(u) for u in updates):
        return None
    # A loop inside may repeat an operator with other values in between.
    if contains(body, Loop) and any(u.op.idempotent and not u.op.commutative for u in updates):
        return None

    def scaled(node: Node) -> Node | None:
        if not (
            isinstance(node, Update) and node.op.merge is ops.add and node.variable.name in written
        ):
            return None
        return node.replace(value=cast(count, node.value.type) * node.value)

    return rewrite(body, scaled)


def _repeated_product(statement: Statement, count: Expression) -> Update | None:
    """`count` runs of `p *= c`, or of a nest of loops around that, as one assignment."""
    match statement:
        case Loop(index, Range(start, stop, 1), (inner,)) if index.name not in inner.names:
            length = call(ops.maximum, stop - start, 0)
            # After 2**62 factors a product is at its limit, or in a cycle that divides that count.
            estimate = cast(count, FLOAT64) * cast(length, FLOAT64)
            is_huge = call(ops.greater, estimate, Literal(np.float64(2**62)))
            wrapped = call(ops.bitwise_and, count * length, 2**62 - 1) + 2**62
            return _repeated_product(inner, call(ops.where, is_huge, wrapped, count * length))
        case Update(target, ops.multiply, factor) if statement.variable.name not in factor.names:
            if (ftype := factor.type).kind != "b" and not (ftype.is_narrow or _zeroes(statement)):
                op = specialize(repeated_product(ftype), (ftype, ftype, INT64))[0]
                return statement.replace(op=ops.overwrite, value=Call(op, (target, factor, count)))
    return None


def _zeroes(update: Update) -> bool:
    """A second product with a real zero changes nothing, whatever the first one gave."""
    match update:
        case Update(_, ops.multiply, Literal(value)) if update.value.type.kind == "f":
            return value == 0 and not np.signbit(value)
    return False
