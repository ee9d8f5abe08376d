"""Scatter into a bytemap a sparse fiber that a loop would intersect with one fiber after another.

    for i, j, k in fl.loops():            for i in ...:
        s += A[i, j] * B[j, k] * M[i, k]      M_row = fl.declare(0, format="bytemap")
                                              for k in ...: M_row[k] = M[i, k]
                                              for j, k in ...: s += A[i, j] * B[j, k] * M_row[k]

Lowering then walks the other fibers and probes this one, instead of merging them.
"""

from collections.abc import Sequence
from typing import Any

from finchlite.algebra.formats import Format
from finchlite.errors import Position
from finchlite.notation.dtypes import Typing
from finchlite.notation.nests import perfect_nest
from finchlite.notation.nodes import ZERO, Access, Declare, Function, Loop, Range, Size, assign
from finchlite.notation.queries import written_tensors
from finchlite.schedule.analysis.context import Context, rewrite_loops
from finchlite.schedule.analysis.fills import format_of, sparse_accesses, without_entries
from finchlite.symbolic.expressions import Body, Literal, Statement, Variable
from finchlite.symbolic.node import rewrite


def scatter_fibers(function: Function, typing: Typing) -> Function:
    def rule(loop: Loop, context: Context) -> Body | None:
        nest, rows = perfect_nest(loop), dict[Any, Variable]()
        inside, body = context.inside(*nest), nest[-1].body
        setups: list[list[Statement]] = [[] for _ in nest]
        for number in range(1, len(nest)):
            index = nest[number].index
            for fixed in _fixed_fibers(nest, number, inside, typing):
                leading = [x for x in fixed.indices if x != index]
                if (key := (fixed.base, *leading)) not in rows:
                    rows[key] = context.names.variable(f"{fixed.base.name}_row")
                    depth = max((n for n, x in enumerate(nest, 1) if x.index in leading), default=0)
                    setups[depth] += _scattered(fixed, index, rows[key], typing, loop.position)
                body = rewrite(body, before={fixed: Access(rows[key], (index,))}.get)
        for own, setup in zip(nest[::-1], setups[::-1], strict=True):
            body = (*setup, own.replace(body=body))
        return body if rows else None

    return function.replace(body=rewrite_loops(function.body, Context.of(function, typing), rule))


def _scattered(
    fiber: Access, index: Variable, row: Variable, typing: Typing, at: Position | None
) -> Body:
    ftype, format = typing.variable(fiber.base).type, Format("bytemap")
    size, element = Size(fiber.base, ftype.axes[-1]), typing.types[fiber.base.name]
    copy = assign(Access(row, (index,)), fiber, position=at)
    return (
        Declare(row, Literal(ftype.fill_value), (size,), element, format, position=at),
        Loop(index, Range(ZERO, size), (copy,), position=at),
    )


def _fixed_fibers(
    nest: Sequence[Loop], number: int, inside: Context, typing: Typing
) -> list[Access]:
    """Those along one loop of a nest that stay the same while the loop around it moves on."""
    outer, inner, body = nest[number - 1], nest[number], nest[-1].body
    written, later = written_tensors(nest[0].body), {x.index.name for x in nest[number + 1 :]}
    lists = [
        access
        for access in dict.fromkeys(sparse_accesses(body, typing))
        if access.base.name not in written
        and access.tensor is access.base
        and later.isdisjoint(access.names)
        and (format := format_of(access, typing)).levels[-1] == "list"
        and access.indices[format.order[-1]] == inner.index
        and access.indices.count(inner.index) == 1
    ]
    if any(x.gallop for x in lists) or not any(format_of(x, typing).has_dense_level for x in lists):
        return []
    indices = {loop.index for loop in nest}
    fixed = [
        access
        for access in lists
        if outer.index.name not in access.names
        and access.base.name in typing.given
        and indices.issuperset(access.indices)
        and all(inside.facts.within(x, Size(access.base, a)) for a, x in enumerate(access.indices))
    ]
    moving = (x for x in lists if outer.index.name in x.names)
    return fixed if fixed and any(_is_required(x, body, typing) for x in moving) else []


def _is_required(access: Access, body: Body, typing: Typing) -> bool:
    return not without_entries(body, [access], typing)
