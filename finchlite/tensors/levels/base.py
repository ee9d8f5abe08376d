"""What the levels share. A level maps the position of a fiber, and an index, to a child's position.

A kernel writes a level by appending, in order of parent and then of index. Appending the same place
again gives the same position.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from finchlite.algebra.ftypes import INT64
from finchlite.assembly.nodes import Assign, Load
from finchlite.lowering.builder import Builder
from finchlite.lowering.fragments import inline
from finchlite.lowering.looplets import Child, Fiber, Leaf, Looplet, Spike, Stepper, Thunk
from finchlite.symbolic.expressions import Expression, Variable, cast, constant

#: The indices from a start to a stop. All levels but `runs` are given one index at a time.
Span = tuple[Expression, Expression]

_OPEN = """
if parent >= opened:
    if parent >= len(pointers):
        resize(pointers, 2 * parent + 16)
    for empty in range(opened, parent):
        pointers[empty] = count
    pointers[parent] = count
    opened = parent + 1
    previous = -2
"""
_CLOSE = """
resize(pointers, parents + 1)
for empty in range(opened, parents + 1):
    pointers[empty] = count
"""


class Level(ABC):
    """A level inside a kernel."""

    #: The names of its buffers. `flags` holds bools, `table` int64, and the others indices.
    buffers: ClassVar[tuple[str, ...]] = ()
    #: Its counters while it is appended to, with their first values.
    counters: ClassVar[dict[str, int]] = {"count": 0, "opened": 0, "previous": -2}
    #: Whether an append can pass over positions, which then hold the fill.
    leaves_gaps: ClassVar[bool] = False

    def __init__(
        self,
        name: str,
        sizes: Sequence[Expression],
        fill: Leaf,
        child: Callable[[Expression], Child],
    ) -> None:
        self.name = name
        self.sizes = sizes
        self.size = sizes[0]
        self.fill = fill
        #: The fiber, or the leaf, at a position of this level.
        self.child = child
        #: Its buffers and counters, by the names that its fragments use.
        self.state: dict[str, Variable] = {}

    @classmethod
    def buffer_names(cls, axes: int) -> tuple[str, ...]:
        return cls.buffers

    @classmethod
    def stored(
        cls, buffers: Mapping[str, np.ndarray], parents: int, size: int, is_last: bool
    ) -> int:
        """`positions`, outside a kernel. A last level counts only those that hold an entry."""
        return int(buffers["pointers"][-1])

    def at(self, buffer: str, position: Expression) -> Expression:
        return cast(Load(self.state[buffer], position), INT64)

    def run(self, code: Builder, text: str, **given: Expression) -> dict[str, Variable]:
        return inline(code, text, **self.state, **given)

    def children(self, code: Builder, parent: Expression) -> Span:
        """The positions that `pointers` gives a fiber."""
        parent = code.simplify(parent)
        first = code.index(f"{self.name}_first", self.at("pointers", parent))
        return first, code.index(f"{self.name}_last", self.at("pointers", parent + 1))

    def entries(
        self,
        span: Span,
        buffer: str,
        child: Callable[[Expression, Expression], Child],
        size: Expression,
        *,
        repeats: bool = False,
    ) -> Stepper:
        """Sorted indices with the fill between them. `child` takes a position and its index."""
        return Stepper(
            *span,
            end=lambda q: self.at(buffer, q) + 1,
            chunk=lambda q, end: Spike(self.fill, child(q, end - 1), end),
            rest=self.fill,
            extent=(constant(0), size),
            repeats=repeats,
        )

    @abstractmethod
    def unfurl(self, code: Builder, parent: Expression) -> Looplet: ...

    def locate(self, code: Builder, parent: Expression, index: Expression) -> Looplet | None:
        return None

    def positions(self, parents: Expression) -> Expression:
        """The number of positions in a finished level of so many fibers."""
        return self.at("pointers", parents)

    def begin(self, code: Builder) -> None:
        """Make the level empty."""
        for name, value in self.counters.items():
            code.emit(Assign(self.state[name], constant(value)))

    def open(self, code: Builder, parent: Expression) -> None:
        self.run(code, _OPEN, parent=parent)

    def close(self, code: Builder, parents: Expression) -> None:
        self.run(code, _CLOSE, parents=parents)

    @abstractmethod
    def append(self, code: Builder, parent: Expression, spans: Sequence[Span]) -> Expression:
        """The position of the child at these indices, one span for each of the level's axes."""

    @abstractmethod
    def finish(self, code: Builder, parents: Expression) -> Expression:
        """Complete a level of so many fibers, and give the number of its positions."""

    def compact(self, code: Builder, parents: Expression, values: Variable | None) -> None:
        """A finished last level may now shrink by what its values turned out to be."""
        return


@dataclass(frozen=True, eq=False)
class LevelFiber(Fiber):
    """Its buffers are read only where it is reached: elsewhere its position may be no real one."""

    level: Level
    position: Expression

    def unfurl(self, code: Builder) -> Looplet:
        return Thunk(lambda code: self.level.unfurl(code, self.position))

    def locate(self, code: Builder, index: Expression) -> Looplet | None:
        return self.level.locate(code, self.position, index)
