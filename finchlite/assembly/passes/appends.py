"""Append in vectors, where a loop adds exactly one entry to a new tensor in each iteration.

    for p in range(a, b):                 for p in vectorized(range(a, b)):
        y[cursor] = x[p] / 3                  y[cursor + p - a] = x[p] / 3
        cursor += 1                       cursor += max(b - a, 0)

To notation, appends depend on one another. Only once their cursor is held in a variable does it
show that each one's place is known in advance.
"""

from collections import Counter
from functools import cache

from finchlite.algebra import ops
from finchlite.algebra.ftypes import INT64, NumberFType
from finchlite.assembly.nodes import Assign, For, Function, Load, Store, TaggedFor
from finchlite.assembly.passes.unroll import unroll
from finchlite.assembly.passes.vectorize import vectorize
from finchlite.assembly.queries import (
    assigned,
    exposed,
    iterations,
    map_operands,
    reads_memory,
    rewrite_loops,
)
from finchlite.symbolic.expressions import Body, Call, Expression, Statement, Variable, substitute
from finchlite.symbolic.linear import affine_in, difference, tidy
from finchlite.symbolic.node import Node, find, names_in


def vectorize_appends(function: Function, vector_bytes: int) -> Function:
    mentions = cache(_mentions)

    def rule(loop: For, _: frozenset[str]) -> Body | None:
        if not (cursor := _cursor(loop)):
            return None
        body = _in_closed_form(loop, cursor)
        if not _suits_lanes(body, loop.index, names_in(function.parameters)):
            return None
        private = assigned(loop.body) - cursor.names
        if any(mentions(loop)[name] < mentions(function)[name] for name in private):
            return None
        lanes = TaggedFor(loop.index, loop.start, loop.stop, body, vectorized=True)
        after = Assign(cursor, cursor + iterations(loop))
        return tuple(x.replace(position=loop.position) for x in (lanes, after))

    tagged = rewrite_loops(function, rule)
    return function if tagged == function else unroll(vectorize(tagged, vector_bytes))


def _mentions(tree: Node) -> Counter[str]:
    return Counter(x.name for x in find(tree, Variable))


def _cursor(loop: For) -> Variable | None:
    """Of a straight body: the only variable that iterations pass on, if each adds 1 to it."""
    if loop.step != 1 or loop.grain or not all(isinstance(x, Assign | Store) for x in loop.body):
        return None
    changing = assigned(loop.body)
    if any(reads_memory(x) or x.names & changing for x in (loop.start, loop.stop)):
        return None
    carried = exposed(loop.body) & changing
    match [x for x in loop.body if isinstance(x, Assign) and x.variable.name in carried]:
        case [Assign(cursor, value)] if cursor.type == INT64 and difference(value, cursor) == 1:
            return cursor
    return None


def _in_closed_form(loop: For, cursor: Variable) -> Body:
    """The body, with the cursor and the indices that follow from it in terms of the loop's own."""
    known = {cursor.name: tidy(cursor + loop.index - loop.start)}
    private = assigned(loop.body) - cursor.names
    body: list[Statement] = []
    for written in loop.body:
        match node := map_operands(written, lambda x: substitute(x, known)):
            case Assign(variable, value) if (
                cursor.name in value.names
                and value.type == INT64
                and private.isdisjoint(value.names)
                and not reads_memory(value)
            ):
                known[variable.name] = tidy(value)
                continue
            case Assign(variable):
                known.pop(variable.name, None)
        body.append(node)
    return tuple(body)


def _suits_lanes(body: Body, index: Variable, parameters: frozenset[str]) -> bool:
    """Whether it moves consecutive scalars into buffers that nothing else in it can touch."""
    stores, loads, changing = find(body, Store), find(body, Load), assigned(body)
    written = {x.buffer.name for x in stores}

    def stride(access: Load | Store) -> int | None:
        affine = affine_in(access.index, index, changing)
        return None if affine is None else affine[0]

    return (
        0 < len(stores) == len(written)
        and written.isdisjoint(parameters | {x.buffer.name for x in loads})
        and all(stride(x) == 1 for x in stores)
        and all(stride(x) in (0, 1) for x in loads)
        and not any(map(_hinders, find(body, Expression)))
    )


def _hinders(node: Expression) -> bool:
    """Whether it is a vector already, or can only be computed one lane at a time."""
    if isinstance(node, Call) and node.type.lanes == 1:
        last = node.children[-1]
        return ops.needs_library(node.op, last.type, getattr(last, "value", None))
    return isinstance(node.type, NumberFType) and node.type.lanes > 1
