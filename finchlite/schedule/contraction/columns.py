"""A contraction with one or two columns, whose tiles would be nearly empty, a column at a time.

for i, k, j in fl.loops():            for j in range(n):
    C[i, j] += A[i, k] * B[k, j]          for k in range(depth): B_column[k] = B[k, j]
                                          C_column = fl.declare(0, shape=(m,))
                                          for i, k in ...: C_column[i] += A[i, k] * B_column[k]
                                          for i in range(m): C[i, j] += C_column[i]

What is left is a matrix times a contiguous vector, which is scheduled without packing.
"""

from collections.abc import Callable

from finchlite.notation.nests import length_of, nested
from finchlite.notation.nodes import Access, Declare, Range, assign
from finchlite.schedule.analysis.context import Context
from finchlite.schedule.contraction.axes import Axis
from finchlite.schedule.contraction.recognize import Contraction
from finchlite.schedule.dense.reductions import identity
from finchlite.symbolic.expressions import Body, Cast, Expression, Literal, Statement
from finchlite.symbolic.linear import tidy
from finchlite.symbolic.node import Node, find, rewrite

#: The terms that are summed before they join the result. So much of a column stays in cache.
COLUMN_BLOCK = 4096


def by_columns(
    contraction: Contraction, context: Context, schedule: Callable[[Body, Context], Body]
) -> Body:
    typing, update, m = context.typing, contraction.update, contraction.m
    assert typing is not None and m.extent is not None
    depth, position = Axis(contraction.k, COLUMN_BLOCK, 1, context), update.position
    k = contraction.k.replace(extent=Range(depth.block, depth.block + depth.count))
    body: list[Statement] = []

    def vector(like: Expression, init: Literal | None, size: Expression, at: Expression) -> Access:
        ftype, hint = typing.type_of(like), next(iter(find(like, Access)), None)
        name = context.names.variable(f"{hint.base.name if hint else 'term'}_column")
        typing.add_tensor(name, ftype, 1)
        body.append(Declare(name, init, (size,), ftype.strong, position=position))
        return Access(name, (tidy(at),))

    reads: dict[Node, Expression] = {}
    for part in contraction.right:
        cell = vector(part, None, depth.count, k.index - depth.block)
        body += nested([k], (assign(cell, part, position=position),))
        reads[part] = Cast(cell, ftype) if (ftype := typing.type_of(part)).weak else cell
    first = identity(update.op, typing.type_of(update.target))
    total = vector(update.target, first, length_of(m), m.index - m.extent.start)
    term = rewrite(update.value, before=reads.get)
    body += nested([m, k], (update.replace(target=total, value=term),))
    body += nested([m], (update.replace(op=update.op.merge, value=total),))
    outer, blocks = [*contraction.outer, contraction.n], depth.each_block(*body)
    inside = schedule(blocks.body, context.inside(*outer, blocks))
    return nested(outer, (blocks.replace(body=inside, position=position),))
