"""Scatter into a bytemap a sparse fiber that a loop would intersect with one fiber after another.

    for i, j, k in fl.loops():            for i in ...:
        s += A[i, j] * B[j, k] * M[i, k]      M_row = fl.declare(0, format="bytemap")
                                              for k in ...: M_row[k] = M[i, k]
                                              for j, k in ...: s += A[i, j] * B[j, k] * M_row[k]

Lowering then walks the other fibers and probes this one, instead of merging them.
"""

from collections.abc import Sequence

from finchlite.algebra.formats import Format
from finchlite.notation.dtypes import Typing
from finchlite.notation.nests import nested, perfect_nest
from finchlite.notation.nodes import ZERO, Access, Declare, Function, Loop, Range, Size, assign
from finchlite.notation.queries import written_tensors
from finchlite.schedule.analysis.context import Context, rewrite_loops
from finchlite.schedule.analysis.fills import format_of, sparse_accesses, without_entries
from finchlite.symbolic.expressions import Body, Literal
from finchlite.symbolic.node import rewrite


def scatter_fibers(function: Function, typing: Typing) -> Function:
    def rule(loop: Loop, context: Context) -> Body | None:
        nest = perfect_nest(loop)
        if len(nest) < 2 or not (fixed := _fixed_fiber(nest, context.inside(*nest), typing)):
            return None
        ftype, index, at = typing.variable(fixed.base).type, nest[-1].index, loop.position
        row = context.names.variable(f"{fixed.base.name}_row")
        size = Size(fixed.base, ftype.axes[-1])
        cell = Access(row, (index,))
        setup = (
            Declare(
                row,
                Literal(ftype.fill_value),
                (size,),
                typing.types[fixed.base.name],
                Format("bytemap"),
                position=at,
            ),
            Loop(index, Range(ZERO, size), (assign(cell, fixed, position=at),), position=at),
        )
        depth = max(
            (n for n, x in enumerate(nest[:-1], 1) if x.index.name in fixed.names), default=0
        )
        inner = nested(nest[depth:], rewrite(nest[-1].body, before={fixed: cell}.get))
        return nested(nest[:depth], (*setup, *inner))

    return function.replace(body=rewrite_loops(function.body, Context.of(function, typing), rule))


def _fixed_fiber(nest: Sequence[Loop], inside: Context, typing: Typing) -> Access | None:
    *_, outer, inner = nest
    written = written_tensors(nest[0].body)
    lists = [
        access
        for access in dict.fromkeys(sparse_accesses(inner.body, typing))
        if access.base.name not in written
        and access.tensor is access.base
        and (format := format_of(access, typing)).levels[-1] == "list"
        and access.indices[format.order[-1]] == inner.index
        and access.indices.count(inner.index) == 1
    ]
    if any(x.gallop for x in lists) or not any(format_of(x, typing).has_dense_level for x in lists):
        return None
    indices = {loop.index for loop in nest}
    for access in lists:
        if (
            outer.index.name not in access.names
            and access.base.name in typing.given
            and indices.issuperset(access.indices)
            and all(
                inside.facts.within(x, Size(access.base, a)) for a, x in enumerate(access.indices)
            )
            and any(
                outer.index.name in x.names and _is_required(x, inner.body, typing) for x in lists
            )
        ):
            return access
    return None


def _is_required(access: Access, body: Body, typing: Typing) -> bool:
    return not without_entries(body, [access], typing)
