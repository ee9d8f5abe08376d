"""Looplets: what a format says about one fiber, from which the compiler builds the loop.

A fiber is a tensor with its leading indices fixed. It unfurls into a looplet over its next axis,
whose children are the fibers below, or leaves. A leaf above the last axis stands for a whole
subtensor of that value. Extents are half-open.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass

from finchlite.assembly.nodes import Load, Store
from finchlite.lowering.builder import Builder
from finchlite.symbolic.expressions import Expression, Variable


class Fiber(ABC):
    """A tensor with some leading indices fixed. It unfurls into a looplet for its next axis."""

    @abstractmethod
    def unfurl(self, code: Builder) -> "Looplet":
        """Describe the next axis. Only indices inside the axis are ever asked for."""

    def locate(self, code: Builder, index: Expression) -> "Looplet | None":
        """The child at one index, as runs and switches, if there is a faster way than to search."""
        return None


#: Emits an update. It is given a function from the element's old value to its new one.
Increment = Callable[[Builder, Callable[[Expression], Expression]], None]


@dataclass(frozen=True, eq=False)
class Leaf:
    """An element: `value` unwraps it, and `increment`, if it can be updated, emits an update."""

    value: Expression
    increment: Increment | None = None


@dataclass(frozen=True, eq=False)
class Probe:
    """An element that is looked for each time it is read, since updates may come in between."""

    find: Callable[[Builder], "Looplet"]
    #: The element or else the fill, if one load gives that.
    value: Expression | None = None


Child = Fiber | Leaf | Probe


class Looplet:
    pass


@dataclass(frozen=True, eq=False)
class Lookup(Looplet):
    """A child that is any function of the index."""

    child: Callable[[Builder, Expression], Child]


@dataclass(frozen=True, eq=False)
class Seeker(Lookup):
    """A lookup in a fiber that may gain entries meanwhile, so it has no positions to step over.

    `seek` gives the first index from a given one that is stored now. At the others it is `rest`.
    """

    seek: Callable[[Builder, Expression], Expression]
    rest: Child


@dataclass(frozen=True, eq=False)
class Run(Looplet):
    """The same child at every index."""

    child: Child


@dataclass(frozen=True, eq=False)
class Sequence(Looplet):
    """`head` before the index `split`, and `tail` from there on."""

    head: Looplet
    split: Expression
    tail: Looplet


@dataclass(frozen=True, eq=False)
class Switch(Looplet):
    """One of two looplets, by a condition that does not depend on the index."""

    condition: Expression
    then: Looplet
    otherwise: Looplet


@dataclass(frozen=True, eq=False)
class Thunk(Looplet):
    """A looplet that needs some code first. That is emitted only where the looplet is reached."""

    make: Callable[[Builder], Looplet]


@dataclass(frozen=True, eq=False)
class Spike(Looplet):
    """`body` throughout, but `last` at the index `end - 1`. It says nothing from `end` on."""

    body: Child
    last: Child
    end: Expression


@dataclass(frozen=True, eq=False)
class Stepper(Looplet):
    """Chunks in order, at the positions from `first` to `last`, and then `rest`.

    `end(position)` is the index at which a chunk ends, and `chunk(position, end)` describes it from
    where the one before ended. Ends ascend, and all chunks lie within `extent`. With `repeats`,
    neighbouring positions may have one end, and only the first of them counts. `probe` finds the
    element at an index at once, which is used if another operand decides where the loop goes.
    """

    first: Expression
    last: Expression
    end: Callable[[Expression], Expression]
    chunk: Callable[[Expression, Expression], Looplet]
    rest: Child
    extent: tuple[Expression, Expression]
    repeats: bool = False
    probe: Callable[[Builder, Expression], Child] | None = None


class Jumper(Stepper):
    """A stepper that skips ahead by search, past what the other operands rule out."""


@dataclass(frozen=True, eq=False)
class AcceptRun(Looplet):
    """An output that can take one child for a whole range of indices."""

    child: Callable[[Builder, Expression, Expression], Child]


#: The looplets in the order in which a loop gives way to them.
RANKED: tuple[type[Looplet], ...] = (
    Run,
    Thunk,
    Switch,
    Sequence,
    Spike,
    Jumper,
    Stepper,
    AcceptRun,
    Seeker,
    Lookup,
)


def element(buffer: Variable, position: Expression) -> Leaf:
    """The leaf for an element of a buffer."""
    value = Load(buffer, position)
    return Leaf(value, lambda code, update: code.emit(Store(buffer, position, update(value))))
