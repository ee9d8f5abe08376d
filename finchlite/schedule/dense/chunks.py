"""Share out a long sum with a small result: each task sums a stretch of it apart.

for k in range(n):                    y_parts = fl.declare(None, shape=(chunks, m), ...)
    for j in range(m):                for k_chunk in fl.parallel(range(chunks)):
        y[j] += A[k, j]                   ... y_parts[k_chunk, j] += A[k, j] ...
                                      for k_chunk in range(chunks):
                                          for j in range(m): y[j] += y_parts[k_chunk, j]
"""

from collections.abc import Callable, Sequence
from typing import Any

from finchlite.algebra import ops
from finchlite.notation.dtypes import Typing
from finchlite.notation.nests import length_of, loops_over, nest_of, nested
from finchlite.notation.nodes import (
    ZERO,
    Access,
    Declare,
    Loop,
    Range,
    Size,
    Stored,
    Update,
    assign,
)
from finchlite.notation.queries import written_tensors
from finchlite.schedule.analysis.context import Context
from finchlite.schedule.analysis.cost import THREAD_WORK, iteration_work
from finchlite.schedule.analysis.dependence import Dependences
from finchlite.schedule.analysis.fills import format_of, sparse_accesses
from finchlite.schedule.analysis.strides import why_not_consecutive
from finchlite.schedule.dense.reductions import identity
from finchlite.symbolic.expressions import (
    Body,
    Expression,
    Literal,
    Statement,
    Variable,
    call,
    chain,
)
from finchlite.symbolic.linear import tidy
from finchlite.symbolic.node import Node, contains, rewrite

#: The iterations that share their own vectors, in an innermost loop and in a loop around others.
INNER_CHUNK, OUTER_CHUNK = 2**16, 2**7
#: The least work of such a chunk, for each element of its vectors.
WORK_PER_ELEMENT = 64
#: The most chunks of a loop through a sparse tensor. Its rows are short, so there are only a few.
SPARSE_CHUNKS = 8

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
    """If only accumulations into arrays link a loop's iterations, an update of each array.

    They are vectors, or also matrices if the loop goes through a sparse argument.
    """
    typing, extent = context.typing, loop.extent
    assert typing is not None and extent is not None
    sparse = sparse_accesses(loop, typing)
    if (
        extent.step != 1
        or loop.is_while
        or not (context.is_stable(extent) and all(map(context.facts.is_small, extent.children)))
        or (sparse and not _has_sparse_rows(loop, sparse, typing))
    ):
        return []
    updates = Dependences([loop], context, exact=True).summed_tensors() or []
    are_vectors = all(
        1 < len(x.target.children) <= 2 + bool(sparse)
        and not typing.type_of(x.target).is_narrow
        and context.is_stable(x.variable)
        for x in updates
    )
    return updates if are_vectors else []


def _has_sparse_rows(loop: Loop, accesses: list[Access], typing: Typing) -> bool:
    """Whether it reads one sparse argument by rows, and has an inner loop through each."""
    first = accesses[0]
    return (
        {*accesses} == {first}
        and first.base.name in typing.given.keys() - written_tensors(loop.body)
        and first.indices[format_of(first, typing).order[0]] == loop.index
        and contains(loop.body, Loop)
    )


def with_own_vectors(
    loop: Loop, updates: list[Update], context: Context
) -> tuple[Expression, Body]:
    """Give each chunk of a loop its own copy of the vectors that it sums into.

    That pays only if the loop does much more work than they have elements, which the test tells.
    """
    typing, extent, at = context.typing, loop.extent, loop.position
    assert typing is not None and extent is not None
    chunk = context.names.variable(f"{loop.index.name}_chunk")
    typing.add_indices(chunk)
    shapes = [[Size(x.variable, a) for a in range(typing.ranks[x.variable.name])] for x in updates]
    elements = chain(ops.add, [chain(ops.multiply, [*shape]) for shape in shapes])
    work, rows = iteration_work(loop, context), length_of(loop)
    size: Any = OUTER_CHUNK if contains(loop.body, Loop) else INNER_CHUNK
    count = (rows + (size - 1)) // size
    tests = [call(ops.greater_equal, work * (size // WORK_PER_ELEMENT), elements)]
    if sparse := sparse_accesses(loop, typing):
        # An entry takes about as long to scatter as four elements take to clear and to add up.
        entries = chain(ops.multiply, [Stored(sparse[0].base, True), *shapes[0][1:]])
        most = entries // call(ops.maximum, elements * 2, THREAD_WORK // 2)
        tests, count = [], call(ops.minimum, most, SPARSE_CHUNKS)
        size = rows // call(ops.maximum, count, 1) + 1
    chunks = Loop(chunk, Range(ZERO, count), (), position=at)
    declarations, starts, merges = (list[Statement]() for _ in range(3))
    cells: dict[Variable, Variable] = {}
    for update, shape in zip(updates, shapes, strict=True):
        name, ftype = update.variable.name, typing.type_of(update.target)
        parts = cells[update.variable] = context.names.variable(f"{name}_parts")
        own = tuple(context.names.variable(f"{name}_{axis}") for axis in range(len(shape)))
        typing.add_tensor(parts, ftype, 1 + len(shape))
        typing.add_indices(*own)
        cell, extents = Access(parts, (chunk, *own)), list(zip(own, shape, strict=True))
        declarations.append(Declare(parts, None, (count, *shape), ftype, position=at))
        starts += loops_over(extents, assign(cell, identity(update.op, ftype), position=at))
        merge = Update(Access(update.variable, own), update.op.merge, cell, position=at)
        merges += nested([chunks], loops_over(extents, merge))

    def rule(node: Node) -> Node | None:
        if not (isinstance(node, Access) and node.base in cells):
            return None
        return node.replace(tensor=cells[node.base], indices=(chunk, *node.from_start()))

    first = tidy(extent.start + chunk * size)
    last = call(ops.minimum, first + size, extent.stop)
    stretch = Range(call(ops.maximum, first, extent.start) if sparse else first, last)
    task = *starts, loop.replace(extent=stretch, body=rewrite(loop.body, rule))
    pays = chain(ops.bitwise_and, [call(ops.greater, count, 1), *tests])
    return pays, (*declarations, chunks.replace(body=task), *merges)
