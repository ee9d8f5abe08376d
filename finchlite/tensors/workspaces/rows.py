"""A matrix whose rows are always in order, so that a kernel can walk them while it writes."""

from collections.abc import Sequence

from finchlite.algebra import ops
from finchlite.assembly.nodes import Allocate, Load
from finchlite.lowering.builder import Builder
from finchlite.lowering.looplets import Child, Leaf
from finchlite.symbolic.expressions import Expression, call, constant
from finchlite.symbolic.facts import FAR
from finchlite.tensors.workspaces.base import Workspace

_CLEAR = """
count = 0
used = 0
for row in range(len(starts)):
    starts[row] = 0
    lengths[row] = 0
    rooms[row] = 0
"""
_FIND = f"""
found = starts[i0]
stop = found + lengths[i0]
limit = stop
while found < limit:
    middle = (found + limit) >> 1
    if keys[middle] < i1:
        found = middle + 1
    else:
        limit = middle
key = {FAR}
if found < stop:
    key = keys[found]
"""
_INSERT = """
if key != i1:
    start = starts[i0]
    length = lengths[i0]
    if length == rooms[i0]:
        rooms[i0] = 2 * length + 4
        if used + rooms[i0] > len(values):
            resize(values, 2 * (used + rooms[i0]))
            resize(keys, len(values))
        for moved in range(length):
            keys[used + moved] = keys[start + moved]
            values[used + moved] = values[start + moved]
        found += used - start
        start = used
        starts[i0] = start
        used += rooms[i0]
    for later in range(start + length, found, -1):
        keys[later] = keys[later - 1]
        values[later] = values[later - 1]
    keys[found] = i1
    values[found] = fill
    lengths[i0] = length + 1
    count += 1
"""
_SORT = """
resize(order, count)
resize(sorted0, count)
resize(sorted1, count)
entry = 0
for row in range(len(starts)):
    for place in range(starts[row], starts[row] + lengths[row]):
        order[entry] = place
        sorted0[entry] = row
        sorted1[entry] = keys[place]
        entry += 1
"""


class RowsWorkspace(Workspace):
    """The rows share one pool. One that is full moves to its end, with twice the room."""

    def setup(self, code: Builder) -> None:
        empty = constant(0)
        code.emit(Allocate(self.values, (empty,)))
        self.state["used"] = code.variable(f"{self.name}_used", empty)
        self.permutation = self.buffer(code, "order", empty)
        self.buffer(code, "keys", empty)
        for name in ("starts", "lengths", "rooms"):
            self.buffer(code, name, self.shape[self.order[0]])
        self.sorted.state |= {f"indices{a}": self.buffer(code, f"sorted{a}", empty) for a in (0, 1)}

    def clear(self, code: Builder) -> None:
        self.run(code, _CLEAR)

    def sort(self, code: Builder) -> None:
        self.run(code, _SORT)

    def entry(self, place: Expression) -> Child:
        return Leaf(Load(self.values, Load(self.permutation, place)))

    def insert(self, code: Builder, indices: Sequence[Expression]) -> Expression:
        return self.run(code, _FIND + _INSERT, indices)["found"]

    def find(self, code: Builder, indices: Sequence[Expression]) -> tuple[Expression, Expression]:
        own = self.run(code, _FIND, indices)
        is_there = code.bind("is_there", call(ops.equal, own["key"], indices[1]))
        return is_there, code.index("position", own["found"])

    def seek(self, row: Expression, code: Builder, column: Expression) -> Expression:
        return self.run(code, _FIND, (row, column))["key"]
