"""Share out a long sum with a small result: each task sums a stretch of it apart.

for k in range(n):                    y_parts = fl.declare(None, shape=(chunks, m), ...)
    for j in range(m):                for k_chunk in fl.parallel(range(chunks)):
        y[j] += A[k, j]                   ... y_parts[k_chunk, j] += A[k, j] ...
                                      for k_chunk in range(chunks):
                                          for j in range(m): y[j] += y_parts[k_chunk, j]
"""

from collections.abc import Callable, Sequence

from finchlite.algebra import ops
from finchlite.notation.nests import length_of, nest_of
from finchlite.notation.nodes import ZERO, Access, Declare, Loop, Range, Update
from finchlite.schedule.analysis.context import Context
from finchlite.schedule.analysis.strides import why_not_consecutive
from finchlite.symbolic.expressions import Body, Literal, call
from finchlite.symbolic.linear import tidy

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
