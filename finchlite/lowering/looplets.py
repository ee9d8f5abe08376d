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
    """A tensor with some leading indices fixed, such as one row of a matrix.

    A subclass implements `unfurl`, which describes the next axis as a looplet.
    """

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
    """A single element.

    `value` is the expression that reads it. If it can be written, `increment` emits an update.
    """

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
    """A looplet with a child at every index. `child(code, index)` returns that fiber or leaf."""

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
    """A looplet with the same child at every index, such as a stretch of zeros."""

    child: Child


@dataclass(frozen=True, eq=False)
class Sequence(Looplet):
    """Two looplets in a row: `head` before the index `split`, and `tail` from there on."""

    head: Looplet
    split: Expression
    tail: Looplet


@dataclass(frozen=True, eq=False)
class Switch(Looplet):
    """A run-time choice between two looplets. The condition must not depend on the index."""

    condition: Expression
    then: Looplet
    otherwise: Looplet


@dataclass(frozen=True, eq=False)
class Thunk(Looplet):
    """A looplet that needs setup code.

    `make(code)` emits that code and returns the looplet. It is called only where the looplet is
    used.
    """

    make: Callable[[Builder], Looplet]


@dataclass(frozen=True, eq=False)
class Spike(Looplet):
    """A run of `body` that ends with one different child, `last`, at the index `end - 1`.

    It describes a sparse entry with the gap before it. Indices from `end` on are not covered.
    """

    body: Child
    last: Child
    end: Expression


@dataclass(frozen=True, eq=False)
class Stepper(Looplet):
    """A looplet made of consecutive chunks, such as the entries of a sparse row.

    There is a chunk for each position from `first` up to `last`, and `rest` is the child at all
    later indices. `end(position)` is the index at which a chunk ends, and `chunk(position, end)` is
    its looplet, which starts where the previous chunk ended. The ends must ascend, and all chunks
    must lie within `extent`.

    With `repeats`, consecutive positions may have the same end, and only the first of them counts.
    `probe` looks up one index directly, and is used when another operand drives the loop.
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
    """A `Stepper` that skips, by search, the chunks where other operands have nothing stored."""


@dataclass(frozen=True, eq=False)
class AcceptRun(Looplet):
    """A looplet for an output that can store one value for a whole range of indices at once."""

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
