"""Looplets: what a format says about one fiber, from which the compiler builds the loop.

A fiber is a tensor with its leading indices fixed. It unfurls into a looplet over its next axis,
whose children are the fibers below, or leaves. A leaf above the last axis stands for a whole
subtensor of that value. Extents are half-open.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass

from finchlite.lowering.builder import Builder
from finchlite.symbolic.expressions import Expression


class Fiber(ABC):
    @abstractmethod
    def unfurl(self, code: Builder) -> "Looplet":
        """Describe the next axis. Only indices inside the axis are ever asked for."""


@dataclass(frozen=True, eq=False)
class Leaf:
    """An element: `value` unwraps it, and `assign`, if it can be updated, emits a write."""

    value: Expression
    assign: Callable[[Builder, Expression], None] | None = None


Child = Fiber | Leaf


class Looplet:
    pass


@dataclass(frozen=True, eq=False)
class Lookup(Looplet):
    """A child that is any function of the index."""

    child: Callable[[Builder, Expression], Child]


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


#: The looplets in the order in which a loop gives way to them.
RANKED: tuple[type[Looplet], ...] = (Run, Switch, Sequence, Lookup)
