"""Put back together the statements that tracing has taken apart.

    s_now = s
    v = x[i]
    t = s_now + v                         s += x[i]
    s = t

A copy is replaced by its source, and a scalar that is read once by its value, wherever nothing in
between has changed that.
"""

from collections import Counter
from collections.abc import Collection
from functools import partial
from typing import Any

from finchlite.algebra import ops
from finchlite.notation.nodes import (
    Access,
    Declare,
    Function,
    Loop,
    Narrow,
    Unset,
    Update,
    Wrapped,
)
from finchlite.notation.queries import assigned_scalars, mutable_scalars, written_tensors
from finchlite.symbolic.expressions import (
    Body,
    Call,
    Expression,
    If,
    Literal,
    Statement,
    Variable,
    substitute,
)
from finchlite.symbolic.limits import EXPRESSION_DEPTH
from finchlite.symbolic.node import Node, contains, find, names_in, rewrite
from finchlite.symbolic.statements import blocks, map_blocks, own_parts, statements

_UPDATING = (
    ops.add,
    ops.subtract,
    ops.multiply,
    ops.minimum,
    ops.maximum,
    ops.bitwise_or,
    ops.bitwise_and,
    ops.bitwise_xor,
)


def without_copies(function: Function, traced: Collection[str]) -> Function:
    """`traced` has the scalars that may be replaced."""
    for _ in range(2):  # once copies are gone, more scalars are read only once
        inliner = _Inliner(function, traced)
        body = inliner.block(function.body, {})
        while unread := inliner.replaced - _reads(body).keys():
            inliner.replaced -= unread
            body = rewrite(body, partial(_without_assignments, unread))
        function = function.replace(body=body)
    return rewrite(function, _without_empty_branch)


def _without_assignments(names: set[str], node: Node) -> Body | None:
    return () if isinstance(node, Update) and node.variable.name in names else None


def _read_parts(node: Statement) -> list[Node]:
    parts = own_parts(node)
    return (
        parts[1:]
        if isinstance(node, Update)
        and isinstance(node.target, Variable)
        and node.op is ops.overwrite
        else parts
    )


def _reads(body: Body) -> Counter[str]:
    return Counter(x.name for node in statements(body) for x in find(_read_parts(node), Variable))


class _Inliner:
    def __init__(self, function: Function, traced: Collection[str]) -> None:
        self.mutable, self.reads = mutable_scalars(function), _reads(function.body)
        self.candidates = {*traced} - self.mutable
        self.replaced: set[str] = set()
        # Sizes and indices are worth their names: facts can be known only of what does not change.
        about_sizes: list[Any] = [
            x.extent if isinstance(x, Loop) else x
            for x in statements(function.body)
            if isinstance(x, Loop | Declare)
        ]
        self.sizes = names_in(
            [*about_sizes, *(y for x in find(function, Access) for y in x.indices)]
        )

    def block(self, body: Body, known: dict[str, Expression]) -> Body:
        done: list[Statement] = []
        for original in body:
            node = self.statement(original, known)
            if (
                isinstance(node, Update)
                and node.op is ops.overwrite
                and node.value == node.target
                and isinstance(node.target, Variable)
            ):
                continue
            changed = assigned_scalars((node,)).keys() | written_tensors((node,))
            known = {name: x for name, x in known.items() if x.names.isdisjoint(changed)}
            match node:
                case Update(Variable(name), ops.overwrite, value) if self.can_replace(name, value):
                    known[name] = value
                    self.replaced.add(name)
                case Update(target, ops.overwrite, Call(op, (a, b))) if op in _UPDATING and (
                    node.value != original.children[-1] or self.replaced & original.names
                ):
                    if a == target or (b == target and op.commutative):
                        node = node.replace(op=op, value=b if a == target else a)
            done.append(node)
        return tuple(done)

    def can_replace(self, name: str, value: Expression) -> bool:
        if name not in self.candidates or isinstance(value, Unset) or not self.reads[name]:
            return False
        if name in self.sizes:
            return isinstance(value, Variable | Literal) and value.names.isdisjoint(self.mutable)
        is_copy = isinstance(value, Variable | Literal)
        return is_copy or (
            self.reads[name] == 1 and value.depth < EXPRESSION_DEPTH // 2 and not _may_fail(value)
        )

    def statement(self, node: Statement, known: dict[str, Expression]) -> Statement:
        is_scalar = isinstance(node, Update) and isinstance(node.target, Variable)
        parts = [
            x if isinstance(x, Statement) or (is_scalar and not n) else substitute(x, known)
            for n, x in enumerate(node.children)
        ]
        node = node.with_children(parts)
        if isinstance(node, Loop):  # a value would be computed again in each iteration
            changed = assigned_scalars(node.body).keys()
            known = {
                k: x for k, x in known.items() if not x.children and x.names.isdisjoint(changed)
            }
        return map_blocks(node, lambda x: self.block(x, dict(known))) if blocks(node) else node


def _may_fail(value: Expression) -> bool:
    return contains(value, Wrapped, Narrow)


def _without_empty_branch(node: Node) -> Node | None:
    match node:
        case If(condition, (), otherwise) if otherwise:
            is_negated = isinstance(condition, Call) and condition.op is ops.logical_not
            test = condition.children[0] if is_negated else Call(ops.logical_not, (condition,))
            return node.replace(condition=test, then=otherwise, otherwise=())
    return None
