"""What the workspaces share: how one is written, searched, and read in order."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

from finchlite.algebra.ftypes import INT64, BufferFType, NumberFType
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
    Seeker,
    Switch,
    Thunk,
)
from finchlite.lowering.protocol import View
from finchlite.symbolic.expressions import Expression, Variable, constant
from finchlite.tensors.levels.coo import Coo
from finchlite.tensors.sparse import SparseFType
from finchlite.tensors.sparse_view import fill_leaf, require_fill


class Workspace(View):
    #: If it keeps its rows in order: the first stored column of a row, from a given one.
    seek: Callable[[Expression, Builder, Expression], Expression] | None = None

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
        self.sorted = Coo(name, [shape[a] for a in self.order], fill_leaf(self.fill), self.entry)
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

    def at_hand(self, indices: Sequence[Expression]) -> Expression | None:
        """An element or else the fill, if that takes no search."""
        return None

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
    view: Workspace
    indices: tuple[Expression, ...]
    writes: bool

    def unfurl(self, code: Builder) -> Looplet:
        view = self.view
        if view.frozen and not self.writes and not self.indices:
            return Thunk(self.entries)
        if view.seek and len(self.indices) == 1 and not self.writes:
            seek = partial(view.seek, self.indices[0])
            return Seeker(lambda _, i: self.further(i), seek, view.sorted.fill)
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
        return Probe(partial(self.probed, indices), view.at_hand(indices))

    def probed(self, indices: Sequence[Expression], code: Builder) -> Looplet:
        view = self.view
        is_there, found = view.find(code, indices)
        return Switch(
            is_there,
            Run(Leaf(Load(view.values, found))),
            Run(view.sorted.fill),
        )
