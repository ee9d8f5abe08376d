"""A vector with a place and a flag for every index, and a list of those that were touched."""

from collections.abc import Sequence

from finchlite.algebra.ftypes import BOOL
from finchlite.assembly.nodes import Allocate, Load
from finchlite.lowering.builder import Builder
from finchlite.lowering.looplets import Child, Leaf
from finchlite.symbolic.expressions import Expression
from finchlite.tensors.workspaces.base import Workspace


class BytemapWorkspace(Workspace):
    _SETUP = """
for index in range(len(flags)):
    values[index] = fill
    flags[index] = False
for word in range(len(bits)):
    bits[word] = 0
for word in range(len(summary)):
    summary[word] = 0
"""
    _CLEAR = """
for entry in range(count):
    values[touched[entry]] = fill
    flags[touched[entry]] = False
count = 0
"""
    # Without the branch, every insertion would store twice more and wait for the one before it.
    _INSERT = """
if not flags[i0]:
    flags[i0] = True
    touched[count] = i0
    count += 1
"""
    # Through a bitmap with a bit for each of its words, unless that is long beside the entries.
    _SORT = """
ascending = 1
while ascending < count:
    if touched[ascending] < touched[ascending - 1]:
        break
    ascending += 1
if ascending >= count:
    pass
elif (count > 8) & (len(summary) < 16 * count):
    for entry in range(count):
        index = touched[entry]
        bits[index >> 6] |= 1 << (index & 63)
        summary[index >> 12] |= 1 << (index >> 6 & 63)
    count = 0
    for group in range(len(summary)):
        words = summary[group]
        summary[group] = 0
        while words != 0:
            word = group * 64 + trailing_zeros(words)
            words &= words - 1
            members = bits[word]
            bits[word] = 0
            while members != 0:
                touched[count] = word * 64 + trailing_zeros(members)
                members &= members - 1
                count += 1
else:
    gap = count
    while gap > 1:
        gap = max(gap * 5 // 11 * int64(gap > 16), 1)
        for entry in range(gap, count):
            index = touched[entry]
            hole = entry
            while hole >= gap:
                if touched[hole - gap] < index:
                    break
                touched[hole] = touched[hole - gap]
                hole -= gap
            touched[hole] = index
"""

    def setup(self, code: Builder) -> None:
        (size,) = self.shape
        code.emit(Allocate(self.values, (size,)))
        self.flags = self.buffer(code, "flags", size, BOOL)
        self.sorted.state["indices0"] = self.touched = self.buffer(code, "touched", size)
        self.buffer(code, "bits", size // 64 + 1)
        self.buffer(code, "summary", size // 4096 + 1)
        self.run(code, self._SETUP)

    def clear(self, code: Builder) -> None:
        self.run(code, self._CLEAR)

    def sort(self, code: Builder) -> None:
        self.run(code, self._SORT)

    def entry(self, place: Expression) -> Child:
        return Leaf(Load(self.values, Load(self.touched, place)))

    def at_hand(self, indices: Sequence[Expression]) -> Expression:
        return Load(self.values, indices[0])

    def insert(self, code: Builder, indices: Sequence[Expression]) -> Expression:
        self.run(code, self._INSERT, indices)
        return indices[0]

    def find(self, code: Builder, indices: Sequence[Expression]) -> tuple[Expression, Expression]:
        return Load(self.flags, indices[0]), indices[0]
