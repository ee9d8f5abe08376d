"""Sparse tensors that a kernel can update in any order. They never leave it.

Freezing one sorts what was touched, so that it is read like a list, and resetting it clears only
that. Thawing has nothing to undo.
"""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

from finchlite.algebra import ops
from finchlite.algebra.ftypes import BOOL, INT64, BufferFType, NumberFType
from finchlite.assembly.nodes import Allocate, Load, Store
from finchlite.lowering.builder import Builder
from finchlite.lowering.fragments import inline
from finchlite.lowering.looplets import (
    Child,
    Fiber,
    Leaf,
    Lookup,
    Looplet,
    Probe,
    Run,
    Switch,
    Thunk,
)
from finchlite.lowering.protocol import View
from finchlite.symbolic.expressions import Expression, Variable, call, constant
from finchlite.tensors.levels import Coordinates
from finchlite.tensors.levels.hash import hashed
from finchlite.tensors.sparse import SparseFType
from finchlite.tensors.sparse_view import fill_leaf, require_fill


class WorkspaceFType(SparseFType):
    """A bytemap of rank 1, or hash levels of any rank."""

    is_random_write = is_quick_to_reset = True

    def allocate(self, code: Builder, tensor: Variable, shape: Sequence[Expression]) -> View:
        kind = _Bytemap if self.format.levels == ("bytemap",) else _Hash
        return kind(code, tensor.name, self, tuple(shape))


class _Workspace(View):
    def __init__(
        self, code: Builder, name: str, ftype: SparseFType, shape: tuple[Expression, ...]
    ) -> None:
        self.name, self.fill, self.shape, self.order = name, ftype.fill, shape, ftype.format.order
        self.frozen = False
        self.values = Variable(name, BufferFType(ftype.element_type))
        self.state: dict[str, Expression] = {
            "values": self.values,
            "fill": self.fill,
            "count": code.variable(f"{name}_count", constant(0)),
        }
        #: The touched entries in order, once it is frozen.
        self.sorted = Coordinates(
            name, [shape[a] for a in self.order], fill_leaf(self.fill), self.entry
        )
        self.setup(code)

    def buffer(
        self, code: Builder, name: str, length: Expression, ftype: NumberFType = INT64
    ) -> Variable:
        self.state[name] = buffer = code.names.variable(
            f"{self.name}_{name}", BufferFType(ftype.dtype)
        )
        code.emit(Allocate(buffer, (length,)))
        return buffer

    def run(
        self, code: Builder, text: str, indices: Sequence[Expression] = ()
    ) -> dict[str, Variable]:
        return inline(
            code, text, **self.state, **{f"i{a}": index for a, index in enumerate(indices)}
        )

    def root(self) -> Child:
        return _Fiber(self, (), False)

    def output(self) -> Child:
        return _Fiber(self, (), True)

    def declare(self, code: Builder, init: Expression) -> None:
        require_fill(self.name, self.fill, init)
        self.frozen = False
        self.clear(code)

    def freeze(self, code: Builder) -> None:
        self.frozen = True
        if not self.is_unordered:
            self.sort(code)

    def thaw(self, code: Builder) -> None:
        self.frozen = False

    def increment(
        self,
        indices: Sequence[Expression],
        code: Builder,
        update: Callable[[Expression], Expression],
    ) -> None:
        position = self.insert(code, [code.bind("index", index) for index in indices])
        code.emit(Store(self.values, position, update(Load(self.values, position))))

    @abstractmethod
    def setup(self, code: Builder) -> None: ...

    @abstractmethod
    def clear(self, code: Builder) -> None: ...

    @abstractmethod
    def sort(self, code: Builder) -> None: ...

    @abstractmethod
    def entry(self, place: Expression) -> Child:
        """The element at a place in the sorted order."""

    @abstractmethod
    def insert(self, code: Builder, indices: Sequence[Expression]) -> Expression:
        """The position of an element, which starts as the fill if it is new."""

    @abstractmethod
    def find(self, code: Builder, indices: Sequence[Expression]) -> tuple[Expression, Expression]:
        """Whether an element is there, and its position if so."""


@dataclass(frozen=True, eq=False)
class _Fiber(Fiber):
    view: _Workspace
    indices: tuple[Expression, ...]
    writes: bool

    def unfurl(self, code: Builder) -> Looplet:
        view = self.view
        if view.frozen and not self.writes and not self.indices:
            return Thunk(self.entries)
        return Lookup(lambda _, i: self.further(i))

    def entries(self, code: Builder) -> Looplet:
        view = self.view
        stepper = view.sorted.along(
            0, (constant(0), code.index(f"{view.name}_last", view.state["count"]))
        )
        return (
            replace(stepper, probe=lambda _, i: self.further(i))
            if len(view.order) == 1
            else stepper
        )

    def locate(self, code: Builder, index: Expression) -> Looplet | None:
        is_whole = len(self.indices) + 1 == len(self.view.order)
        return Run(self.further(index)) if is_whole else None

    def further(self, index: Expression) -> Child:
        view, indices = self.view, (*self.indices, index)
        if len(indices) < len(view.order):
            return _Fiber(view, indices, self.writes)
        if self.writes:
            return Leaf(view.fill, partial(view.increment, indices))
        return Probe(partial(self.probed, indices))

    def probed(self, indices: Sequence[Expression], code: Builder) -> Looplet:
        view = self.view
        is_there, found = view.find(code, indices)
        return Switch(
            is_there,
            Run(Leaf(Load(view.values, found))),
            Run(view.sorted.fill),
        )


class _Bytemap(_Workspace):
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

    def insert(self, code: Builder, indices: Sequence[Expression]) -> Expression:
        self.run(code, self._INSERT, indices)
        return indices[0]

    def find(self, code: Builder, indices: Sequence[Expression]) -> tuple[Expression, Expression]:
        return Load(self.flags, indices[0]), indices[0]


class _Hash(_Workspace):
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
