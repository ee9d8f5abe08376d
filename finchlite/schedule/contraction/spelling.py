"""Bring the other ways to write a contraction to those that `recognize.py` recognizes.

for i, j in ...:                      for i, j in ...:
    C[i, j] = 0                           C[i, j] = 0
    for k in ...:                     for i, j, k in ...:
        d = A[i, k] - B[k, j]             C[i, j] += (A[i, k] - B[k, j]) * (A[i, k] - B[k, j])
        C[i, j] += d * d
"""

from finchlite.algebra import ops
from finchlite.notation.nests import nest_of, perfect_nest
from finchlite.notation.nodes import Access, Loop, Update
from finchlite.notation.queries import assigned_scalars, written_tensors
from finchlite.schedule.analysis.context import Context
from finchlite.symbolic.expressions import Body, Expression, Statement, Variable, substitute
from finchlite.symbolic.node import walk

#: A scalar whose value has more nodes keeps its name, since each use would copy them.
MAX_INLINED_NODES = 64


def respelled(loop: Loop, context: Context) -> tuple[Loop | None, Loop]:
    """Split a nest into one that initializes the result, if any, and one that accumulates."""
    changed = written_tensors(loop.body) | assigned_scalars(loop.body).keys()
    nest = perfect_nest(loop.replace(body=inlined(loop.body, changed, context)))
    match nest[-1].body:
        case Update(Access() as cell, ops.overwrite, value) as first, Loop() as rest if (
            set(cell.indices) == {x.index for x in nest}
            and cell.tensor is cell.base
            and changed.isdisjoint(value.names)
            and _only_updates(rest, cell)
        ):
            return nest_of(nest, (first,))[0], nest_of(nest, (rest,))[0]
    return None, nest[0]


def _only_updates(loop: Loop, cell: Access) -> bool:
    match perfect_nest(loop)[-1].body:
        case (Update(target),) if target == cell:
            return sum(x == cell.base for x in walk(loop)) == 1
    return False


def inlined(body: Body, changed: set[str], context: Context) -> Body:
    """The block, with each scalar that is assigned once replaced by its value."""
    assert context.typing is not None
    done: list[Statement] = []
    rest = list(body)
    while rest:
        match statement := rest.pop(0):
            case Update(Variable(name) as scalar, ops.overwrite, Expression() as value) if (
                name not in context.mutable
                and changed.isdisjoint(value.names)
                and any(name in x.names for x in rest)
                and context.typing.type_of(scalar) == context.typing.type_of(value)
                and sum(1 for _ in walk(value)) <= MAX_INLINED_NODES
            ):
                rest = list(substitute(tuple(rest), {name: value}))
            case Loop():
                done.append(statement.replace(body=inlined(statement.body, changed, context)))
            case _:
                done.append(statement)
    return tuple(done)
