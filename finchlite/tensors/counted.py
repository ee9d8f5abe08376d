"""Write the rows of a compressed matrix in any order, as threads and transposes do, in two runs.

The first run only counts each row's entries, and dead-code removal takes the arithmetic out of it.
The second writes each entry straight to its final place, in buffers of the exact size.
"""

from collections.abc import Callable, Iterator, Sequence

from finchlite.algebra.ftypes import INT64, BufferFType
from finchlite.assembly.nodes import Allocate, Load, Store
from finchlite.lowering.builder import Builder
from finchlite.lowering.fragments import inline
from finchlite.symbolic.expressions import Expression, Variable
from finchlite.tensors.indices import require_room

Append = Callable[
    [Sequence[tuple[Expression, Expression]], Builder, Callable[[Expression], Expression]], None
]

# While counting, `cursors` holds each row's last index. Afterwards it holds its next position.
_BEGIN = """
resize(pointers, rows + 1)
cursors = allocate(int64, rows)
pointers[0] = 0
for row in range(rows):
    pointers[row + 1] = 0
    cursors[row] = -1
"""
_COUNT = {
    True: "pointers[row + 1] += 1",
    False: """
pointers[row + 1] += int64(cursors[row] != i)
cursors[row] = i
""",
}
_OFFSETS = """
total = 0
for row in range(rows):
    cursors[row] = total
    total += pointers[row + 1]
    pointers[row + 1] = total
"""
_PLACE = {
    True: """
position = cursors[row]
cursors[row] = position + 1
indices[position] = i
""",
    False: """
is_new = cursors[row] == pointers[row]
if not is_new:
    is_new = indices[cursors[row] - 1] != i
if is_new:
    indices[cursors[row]] = i
    values[cursors[row]] = fill
    cursors[row] += 1
position = cursors[row] - 1
""",
}


def counted_appends(
    code: Builder, buffers: Sequence[Variable], rows: Expression, fill: Expression, once: bool
) -> Iterator[Append]:
    """How to append in each of the two runs. `once` says that no element is updated twice."""
    pointers, indices, values = buffers
    cursors = code.names.variable(f"{values.name}_cursors", BufferFType(INT64.dtype))
    state = {
        "pointers": pointers,
        "indices": indices,
        "values": values,
        "cursors": cursors,
        "fill": fill,
    }

    def count(spans: Sequence[tuple[Expression, Expression]], code: Builder, _: object) -> None:
        inline(code, _COUNT[once], **state, row=spans[0][0], i=spans[1][0])

    def write(
        spans: Sequence[tuple[Expression, Expression]],
        code: Builder,
        update: Callable[[Expression], Expression],
    ) -> None:
        position = inline(code, _PLACE[once], **state, row=spans[0][0], i=spans[1][0])["position"]
        code.emit(Store(values, position, update(fill if once else Load(values, position))))

    inline(code, _BEGIN, **state, rows=rows)
    yield count
    total = inline(code, _OFFSETS, **state, rows=rows)["total"]
    require_room(code, indices.type.element_type, total)
    code.emit(Allocate(indices, (total,)), Allocate(values, (total,)))
    yield write
