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
from finchlite.schedule.analysis.cost import THREAD_WORK, iteration_work
from finchlite.schedule.analysis.dependence import Dependences
from finchlite.schedule.analysis.fills import sparse_accesses
from finchlite.schedule.analysis.strides import why_not_consecutive
from finchlite.schedule.dense.reductions import identity
from finchlite.symbolic.expressions import Body, Expression, Literal, Statement, call, chain
from finchlite.symbolic.linear import tidy
from finchlite.symbolic.node import Node, rewrite

#: The least work of a chunk for each element of its own vectors, and the most chunks.
WORK_PER_ELEMENT, MAX_CHUNKS = 64, 64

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
    chunk, size, count = (
        context.names.variable(f"{loop.index.name}_{x}") for x in ("chunk", "chunk_size", "chunks")
    )
    typing.add_indices(chunk, size, count)
    lengths = [Size(x.variable, 0) for x in updates]
    work = call(ops.maximum, chain(ops.add, list(lengths)) * WORK_PER_ELEMENT, THREAD_WORK)
    least = work // (iteration_work(loop, context) + 1) + 1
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

    first = context.names.variable(f"{loop.index.name}_first")
    typing.add_indices(first)
    stretch = Range(first, call(ops.minimum, first + size, extent.stop))
    task = (
        *starts,
        assign(first, extent.start + chunk * size, position=at),
        loop.replace(extent=stretch, body=rewrite(loop.body, rule)),
    )
    body = (
        assign(size, call(ops.maximum, least, length_of(loop) // MAX_CHUNKS + 1), position=at),
        assign(count, (length_of(loop) + size - 1) // size, position=at),
        *declarations,
        chunks.replace(body=task),
        *merges,
    )
    return call(ops.greater, length_of(loop), least), body
