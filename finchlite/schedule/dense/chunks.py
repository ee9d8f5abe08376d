"""Share out a long sum with a small result: each task sums a stretch of it apart.

for k in range(n):                    y_parts = fl.declare(None, shape=(chunks, m), ...)
    for j in range(m):                for k_chunk in fl.parallel(range(chunks)):
        y[j] += A[k, j]                   ... y_parts[k_chunk, j] += A[k, j] ...
                                      for k_chunk in range(chunks):
                                          for j in range(m): y[j] += y_parts[k_chunk, j]
"""

from collections.abc import Callable, Sequence

from finchlite.algebra import ops
from finchlite.notation.nests import length_of, loops_over, nest_of, nested
from finchlite.notation.nodes import ZERO, Access, Declare, Loop, Range, Size, Update, assign
from finchlite.schedule.analysis.context import Context
from finchlite.schedule.analysis.cost import iteration_work
from finchlite.schedule.analysis.dependence import Dependences
from finchlite.schedule.analysis.fills import sparse_accesses
from finchlite.schedule.analysis.strides import why_not_consecutive
from finchlite.schedule.dense.reductions import identity
from finchlite.symbolic.expressions import Body, Expression, Literal, Statement, call, chain
from finchlite.symbolic.linear import tidy
from finchlite.symbolic.node import Node, contains, rewrite

#: The iterations that share their own vectors, in an innermost loop and in a loop around others.
INNER_CHUNK, OUTER_CHUNK = 2**16, 2**7
#: The least work of such a chunk, for each element of its vectors.
WORK_PER_ELEMENT = 64

#: The code that sets one partial result, from its update and its stretch of the summed loop.
Task = Callable[[Update, Loop, Context], Body]


def in_chunks(
    update: Update,
    summed: Loop,
    kept: Sequence[Loop],
    size: int,
    context: Context,
    task: Task,
) -> Body:
    typing, extent = context.typing, summed.extent
    assert typing is not None and extent is not None
    ftype, count = typing.type_of(update.target), (length_of(summed) + (size - 1)) // size
    chunk = context.names.variable(f"{summed.index.name}_chunk")
    parts = context.names.variable(f"{update.variable.name}_parts")
    typing.add_indices(chunk)
    typing.add_tensor(parts, ftype, 1 + len(kept))
    declare = Declare(parts, None, (count, *map(length_of, kept)), ftype, position=update.position)
    chunks = Loop(chunk, Range(ZERO, count), (), position=summed.position)
    tasks = chunks.replace(grain=Literal(1))

    cell = Access(parts, (chunk, *(tidy(x.index - x.extent.start) for x in kept if x.extent)))
    first = tidy(extent.start + chunk * size)
    stretch = summed.replace(extent=Range(first, call(ops.minimum, first + size, extent.stop)))
    own = task(update.replace(target=cell), stretch, context.after(declare).inside(tasks))

    *outer, row = nest_of([chunks, *kept], (update.replace(op=update.op.merge, value=cell),))
    row = row.replace(vectorized=not why_not_consecutive(row, typing))
    return declare, tasks.replace(body=own), nest_of(outer, (row,))[0]


def summed_tensors(loop: Loop, context: Context) -> list[Update]:
    """If only accumulations into vectors link a loop's iterations, an update of each vector."""
    typing, extent = context.typing, loop.extent
    assert typing is not None and extent is not None
    if (
        extent.step != 1
        or loop.is_while
        or not (context.is_stable(extent) and all(map(context.facts.is_small, extent.children)))
        or sparse_accesses(loop, typing)
    ):
        return []
    updates = Dependences([loop], context, exact=True).summed_tensors() or []
    are_vectors = all(
        len(x.target.children) == 2
        and not typing.type_of(x.target).is_narrow
        and context.is_stable(x.variable)
        for x in updates
    )
    return updates if are_vectors else []


def with_own_vectors(
    loop: Loop, updates: list[Update], context: Context
) -> tuple[Expression, Body]:
    """Give each chunk of a loop its own copy of the vectors that it sums into.

    That pays only if the loop does much more work than they have elements, which the test tells.
    """
    typing, extent, at = context.typing, loop.extent, loop.position
    assert typing is not None and extent is not None
    size = OUTER_CHUNK if contains(loop.body, Loop) else INNER_CHUNK
    chunk, count = (
        context.names.variable(f"{loop.index.name}_chunk"),
        (length_of(loop) + (size - 1)) // size,
    )
    typing.add_indices(chunk)
    lengths: list[Expression] = [Size(x.variable, 0) for x in updates]
    chunks = Loop(chunk, Range(ZERO, count), (), position=at)
    declarations, starts, merges = (list[Statement]() for _ in range(3))
    cells = {}
    for update, length in zip(updates, lengths, strict=True):
        name, ftype = update.variable.name, typing.type_of(update.target)
        parts, index = context.names.variable(f"{name}_parts"), context.names.variable(f"{name}_0")
        typing.add_tensor(parts, ftype, 2)
        typing.add_indices(index)
        cell, cells[update.variable] = Access(parts, (chunk, index)), parts
        declarations.append(Declare(parts, None, (count, length), ftype, position=at))
        starts += loops_over(
            [(index, length)], assign(cell, identity(update.op, ftype), position=at)
        )
        merge = Update(Access(update.variable, (index,)), update.op.merge, cell, position=at)
        merges += nested([chunks], loops_over([(index, length)], merge))

    def rule(node: Node) -> Node | None:
        if not (isinstance(node, Access) and node.base in cells):
            return None
        return node.replace(tensor=cells[node.base], indices=(chunk, *node.from_start()))

    first = tidy(extent.start + chunk * size)
    stretch = Range(first, call(ops.minimum, first + size, extent.stop))
    task = *starts, loop.replace(extent=stretch, body=rewrite(loop.body, rule))
    work = iteration_work(loop, context) * (size // WORK_PER_ELEMENT)
    pays = call(ops.greater, count, 1), call(ops.greater_equal, work, chain(ops.add, lengths))
    return call(ops.bitwise_and, *pays), (*declarations, chunks.replace(body=task), *merges)
