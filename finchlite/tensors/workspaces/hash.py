"""A tensor of any rank, whose memory grows only with its entries."""

from collections.abc import Sequence

from finchlite.algebra import ops
from finchlite.assembly.nodes import Allocate, Load
from finchlite.lowering.builder import Builder
from finchlite.lowering.looplets import Child, Leaf
from finchlite.symbolic.expressions import Expression, call, constant
from finchlite.tensors.levels.hash import hashed
from finchlite.tensors.workspaces.base import Workspace


class HashWorkspace(Workspace):
    """Entries are kept in order of arrival. The table is as in the hash level."""

    _CLEAR = """
count = 0
resize(table, 16)
for free in range(16):
    table[free] = -1
"""
    _FIND = """
slot = {hash} & (len(table) - 1)
while table[slot] >= 0:
    if {matches}:
        break
    slot = (slot + 1) & (len(table) - 1)
found = table[slot]
"""
    _INSERT = """
if found < 0:
    if count == len(values):
        resize(values, 2 * count + 16); {grow}
    found = count
    table[slot] = found
    values[found] = fill; {record}
    count += 1
    if 2 * count > len(table):
        resize(table, 4 * len(table))
        for free in range(len(table)):
            table[free] = -1
        for entry in range(count):
            slot = {rehash} & (len(table) - 1)
            while table[slot] >= 0:
                slot = (slot + 1) & (len(table) - 1)
            table[slot] = entry
"""
    # A merge sort of the entries' numbers, from the bottom up.
    _SORT = """
resize(order, count)
resize(spare, count)
for entry in range(count):
    order[entry] = entry
width = 1
while width < count:
    start = 0
    while start < count:
        middle = min(start + width, count)
        stop = min(middle + width, count)
        left = start
        right = middle
        for place in range(start, stop):
            a = order[min(left, count - 1)]
            b = order[min(right, count - 1)]
            is_left = (right == stop) | (left < middle) & ({precedes})
            spare[place] = where(is_left, a, b)
            left += int64(is_left)
            right += int64(not is_left)
        start = stop
    for entry in range(count):
        order[entry] = spare[entry]
    width *= 2
{trim}
for entry in range(count):
    {gather}
"""

    def setup(self, code: Builder) -> None:
        axes, empty = range(len(self.order)), constant(0)
        code.emit(Allocate(self.values, (empty,)))
        self.permutation = self.buffer(code, "order", empty)
        for name in ("table", "spare", *(f"keys{a}" for a in axes)):
            self.buffer(code, name, empty)
        self.sorted.state |= {f"indices{a}": self.buffer(code, f"sorted{a}", empty) for a in axes}
        precedes = "False"
        for a in reversed(axes):
            precedes = f"(keys{a}[a] < keys{a}[b]) | (keys{a}[a] == keys{a}[b]) & ({precedes})"
        self.parts = {
            "hash": hashed([f"i{a}" for a in axes]),
            "rehash": hashed([f"keys{a}[entry]" for a in axes]),
            "matches": " & ".join(f"(keys{a}[table[slot]] == i{a})" for a in axes),
            "grow": "; ".join(f"resize(keys{a}, len(values))" for a in axes),
            "record": "; ".join(f"keys{a}[found] = i{a}" for a in axes),
            "precedes": precedes,
            "trim": "; ".join(f"resize(sorted{a}, count)" for a in axes),
            "gather": "; ".join(f"sorted{a}[entry] = keys{a}[order[entry]]" for a in axes),
        }

    def clear(self, code: Builder) -> None:
        self.run(code, self._CLEAR)

    def sort(self, code: Builder) -> None:
        self.run(code, self._SORT.format(**self.parts))

    def entry(self, place: Expression) -> Child:
        return Leaf(Load(self.values, Load(self.permutation, place)))

    def insert(self, code: Builder, indices: Sequence[Expression]) -> Expression:
        return self.run(code, (self._FIND + self._INSERT).format(**self.parts), indices)["found"]

    def find(self, code: Builder, indices: Sequence[Expression]) -> tuple[Expression, Expression]:
        found = code.index(
            "position", self.run(code, self._FIND.format(**self.parts), indices)["found"]
        )
        return call(ops.greater_equal, found, 0), found
