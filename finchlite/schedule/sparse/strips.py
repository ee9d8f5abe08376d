"""Hold a strip of a dense row in registers while a sparse fiber is summed into it.

    for k in ...:                         for j_strip in range(0, n - 31, 32):
        for j in range(n):                    for k in ...:
            C[i, j] += A[i, k] * B[k, j]          for j in range(j_strip, j_strip + 32):
                                                      C[i, j] += A[i, k] * B[k, j]

Narrower strips and a scalar loop take what is left. Assembly's passes unroll a strip, and then find
that its elements stand still in the loop over `k`.
"""

from finchlite.algebra import ops
from finchlite.codegen.target import Target
from finchlite.errors import ScheduleError
from finchlite.notation.nodes import Access, Loop, Range, Update
from finchlite.schedule.analysis.context import Context
from finchlite.schedule.analysis.dependence import Dependences
from finchlite.schedule.analysis.fills import sparse_accesses
from finchlite.schedule.analysis.strides import is_listed
from finchlite.symbolic.expressions import Body, If, call
from finchlite.symbolic.linear import difference, tidy
from finchlite.symbolic.node import find, walk

#: The vectors in a strip, widest first.
WIDTHS = (8, 4, 2)
#: A larger update would not leave the strip enough registers, and would compile slowly.
MAX_NODES = 32


def in_strips(entries: Loop, row: Loop, context: Context, target: Target) -> Body | None:
    """`row` is the vectorized loop that is all of the body of `entries`."""
    typing, extent = context.typing, row.extent
    assert typing is not None and extent is not None
    match row.body:
        case (Update(Access() as cell) as update,) if len(list(walk(update))) <= MAX_NODES:
            sparse = sparse_accesses(update, typing)
        case _:
            return None
    types = [typing.type_of(x) for x in find(update, Access) if row.index.name in x.names]
    if (
        not any(is_listed(entries, x, typing) for x in sparse)
        or any(row.index.name in x.names for x in sparse)
        or entries.index.name in cell.names | extent.names
        or row.index.name not in cell.names
        or any(t.kind == "c" for t in types)
        or difference(extent.stop, extent.start) is not None
        or not all(map(context.facts.is_small, extent.children))
        or not context.is_stable(extent)
    ):
        return None
    try:
        Dependences([entries, row], context, exact=True).check_order([row, entries], "tile")
    except ScheduleError:
        return None
    lanes = target.vector_bytes // max(t.widened.dtype.itemsize for t in types)
    start, strips = extent.start, []
    for vectors in WIDTHS:
        width, first = vectors * lanes, context.names.variable(f"{row.index.name}_strip")
        typing.add_indices(first)
        strip = row.replace(extent=Range(first, first + width), unroll=vectors)
        steps = Range(start, tidy(extent.stop - (width - 1)), width)
        strips.append(Loop(first, steps, (entries.replace(body=(strip,)),), position=row.position))
        left = call(ops.remainder, tidy(extent.stop - extent.start), width)
        start = call(ops.maximum, extent.stop - left, extent.start)
    rest = entries.replace(body=(row.replace(extent=Range(start, extent.stop)),))
    return (*strips, If(call(ops.less, start, extent.stop), (rest,), position=row.position))
