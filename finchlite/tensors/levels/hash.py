"""The hash level: a list, and a table that finds the position of any parent and index."""

from collections.abc import Sequence

from finchlite.algebra import ops
from finchlite.lowering.builder import Builder
from finchlite.lowering.looplets import Looplet, Run, Switch, Thunk
from finchlite.symbolic.expressions import Expression, call
from finchlite.tensors.levels.list import List

#: 2**64 over the golden ratio, as an int64.
_GOLDEN = -7046029254386353131

# The table's length is a power of two, it is at most half full, and -1 marks a free slot.
_BUILD = """
length = 2
while length < 2 * count:
    length *= 2
resize(table, length)
for free in range(length):
    table[free] = -1
for parent in range(parents):
    for entry in range(pointers[parent], pointers[parent + 1]):
        slot = ({hash}) & (length - 1)
        while table[slot] >= 0:
            slot = (slot + 1) & (length - 1)
        table[slot] = entry
"""
_PROBE = """
slot = ({hash}) & (len(table) - 1)
while table[slot] >= 0:
    if (table[slot] >= first) & (table[slot] < last) & (indices[table[slot]] == i):
        break
    slot = (slot + 1) & (len(table) - 1)
found = table[slot]
"""


def hashed(keys: Sequence[str]) -> str:
    """Assembly for a hash of some integers. The high bits of a product are its best."""
    text = keys[0]
    for key in keys[1:]:
        text = f"({text}) * {_GOLDEN} ^ {key}"
    return f"int64(uint64(({text}) * {_GOLDEN}) >> uint64(32))"


class Hash(List):
    buffers = ("pointers", "indices", "table")

    def locate(self, code: Builder, parent: Expression, index: Expression) -> Looplet:
        def probed(code: Builder) -> Looplet:
            first, last = self.children(code, parent)
            text = _PROBE.format(hash=hashed(["parent", "i"]))
            found = code.index(
                "position",
                self.run(code, text, parent=parent, i=index, first=first, last=last)["found"],
            )
            return Switch(call(ops.greater_equal, found, 0), Run(self.child(found)), Run(self.fill))

        return Thunk(probed)

    def finish(self, code: Builder, parents: Expression) -> Expression:
        count = super().finish(code, parents)
        self.run(code, _BUILD.format(hash=hashed(["parent", "indices[entry]"])), parents=parents)
        return count
