"""Read the index of a sparse fiber before the loop that goes along it, which can then unfurl it.

for i, j in fl.loops():               for i in ...:
    y[i] += A[p[i], j] * x[j]             A_index = p[i]
                                          for j in ...: y[i] += A[A_index, j] * x[j]
"""

from typing import Any

from finchlite.notation.dtypes import Typing
from finchlite.notation.nodes import Access, Function, Loop, Size, assign
from finchlite.notation.queries import bound_names, written_tensors
from finchlite.schedule.analysis.context import Context, rewrite_loops
from finchlite.schedule.analysis.fills import format_of, sparse_accesses
from finchlite.symbolic.expressions import Body, Expression, Variable
from finchlite.symbolic.node import find, rewrite


def hoist_gathers(function: Function, typing: Typing) -> Function:
    def rule(loop: Loop, context: Context) -> Body | None:
        changing = bound_names((loop,)) | written_tensors((loop,))

        def is_safe(read: Access) -> bool:
            sizes = (Size(read.base, axis) for axis in range(len(read.indices)))
            return (
                read.tensor is read.base
                and changing.isdisjoint(read.names)
                and all(map(context.facts.within, read.indices, sizes))
            )

        held: dict[Any, Variable] = {}
        for access in sparse_accesses(loop.body, typing):
            outer: list[Expression] = [
                access.indices[a] for a in format_of(access, typing).order[:-1]
            ]
            for read in find(outer, Access):
                if read not in held and is_safe(read):
                    held[read] = context.names.variable(f"{access.base.name}_index")
                    typing.types[held[read].name] = typing.type_of(read)
        if not held:
            return None
        body = rewrite_loops(rewrite(loop.body, before=held.get), context.inside(loop), rule)
        return (
            *(assign(name, read, position=loop.position) for read, name in held.items()),
            loop.replace(body=body),
        )

    return function.replace(body=rewrite_loops(function.body, Context.of(function, typing), rule))
