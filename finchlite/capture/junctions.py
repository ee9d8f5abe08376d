"""One compiled loop or branch: the state before it, and the state after its edges have joined."""

import copy
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from types import CellType
from typing import Any

import numpy as np

from finchlite.capture.arrays import Traced
from finchlite.capture.containers import List
from finchlite.capture.joins import HAS_RUN, Edge, Mismatch, Template
from finchlite.capture.numbers import Number
from finchlite.capture.proxy import Maybe
from finchlite.capture.region import Hole, Later
from finchlite.capture.slots import ArrayMerger, Slot
from finchlite.capture.state import (
    UNBOUND,
    Location,
    Snapshot,
    contents,
    differing,
    put,
)
from finchlite.capture.tape import Restart, Scope
from finchlite.symbolic.expressions import Statement, Variable

#: A loop that appends to a list is unrolled if it has a constant length of at most this.
MAX_APPENDS_UNROLLED = 32
_RESULT = 0, "result"


@dataclass
class Merged:
    junction: "Junction"
    merger: ArrayMerger
    templates: dict[Location, Template]

    @property
    def signature(self) -> list[Any]:
        return [self.merger.signature, [*self.templates]]

    def install(self, *, has_run: bool = False) -> Any:
        """Give the traced code the joined values. The result is one of them."""
        made: dict[Any, Any] = {HAS_RUN: True} if has_run else {}
        (entry := self.junction.entry).restore()
        values = {location: make(made) for location, make in self.templates.items()}
        for holder, key in values.keys() - {_RESULT}:
            items = contents(entry.holders[holder]) | {key: values[holder, key]}
            put(entry.holders[holder], {k: x for k, x in items.items() if x is not UNBOUND})
        return values.get(_RESULT)


class Junction:
    def __init__(self, flow: Any, site: Any, frame: Any, held: Sequence[Any]) -> None:
        self.flow, self.tape, self.site, self.frame, self.held = flow, flow.tape, site, frame, held
        self.cells: dict[str, CellType] = frame.cells if frame else {}
        self.entry = Snapshot(self.tape, [*self.cells.values(), *held])
        self.mark, self.scope = len(self.tape.region.defined), self.tape.scope.inner(None)
        self.position = len(self.tape.scope.statements)
        #: For a loop: its length if that is constant, and whether its variables may change type.
        self.trips: int | None = 1
        self.may_convert = True
        self._slot_names: dict[Hashable, str] = {}
        self.exit: Any = None
        self.iterators, self._tables = [], []
        for value in self.entry.reached([*self.cells.values(), *held], ()):
            self.iterators += [value] * (
                hasattr(type(value), "__next__") and not hasattr(type(value), "_tape")
            )
            self._tables += [(value, value.tobytes())] if type(value) is np.ndarray else []
        for name, cell in self.cells.items():
            self.label(name, contents(cell).get(0))

    def label(self, name: str, value: Any) -> None:
        own = value._name if isinstance(value, Traced) else None
        if isinstance(value, Number) and isinstance(value._expression, Variable):
            own = value._expression.name
        if own:
            self.tape.region.labels.setdefault(own, name)

    def for_target(self, live: tuple[str, ...] | None, exit: Statement) -> "Junction":
        """For the jumps from inside this one to a later point of the enclosing block."""
        other = copy.copy(self)
        other.site, other.exit = self.site._replace(live=live, assigned=()), exit
        other.trips, other.may_convert, other._slot_names = 1, True, {}
        return other

    def edge(self, result: Any) -> Edge:
        tape = self.tape
        self.entry.adopt_outside()
        roots = [*self.entry.holders.values(), result]
        if any(x.tobytes() != before for x, before in self._tables):
            raise tape.refuse(
                "fl.jit cannot update this array in a compiled loop or branch; make it with "
                "np.array"
            )
        tape.memory.materialize_live()
        edge = Edge(Snapshot(tape, roots), result, Later(), tape.scope.inner(None))
        tape.region.emit(Hole(edge.later))
        return edge

    def resume(self, edge: Edge, scope: Scope) -> None:
        """Go on from the only edge."""
        self.entry.restore()
        edge.snapshot.restore()
        self._take(scope)

    def rewind(self) -> None:
        self._take(self.scope)

    def _take(self, scope: Scope) -> None:
        own = self.tape.scope
        own.known, own.bound, own.mirrors = scope.known, scope.bound.copy(), scope.mirrors.copy()
        own.checked = {*scope.checked}

    def _changed(self, edges: Sequence[Edge]) -> Iterator[tuple[Location, str]]:
        names = {id(cell): name for name, cell in self.cells.items()}
        self.entry.adopt_outside()
        for holder, before in self.entry.contents.items():
            own = [before, *(x.snapshot.contents.get(holder, before) for x in edges)]
            keys = differing(*own)
            if names.get(holder) in self.site.assigned:
                keys = [0]
            if (
                keys
                and type(self.entry.holders[holder]) is not CellType
                and not isinstance(self.entry.holders[holder], dict)
            ):
                is_resized = len({*map(len, own)}) > 1
                if is_resized or type(self.entry.holders[holder]) is not list:
                    self._grows(self.entry.holders[holder])
            for key in keys:
                yield (
                    (holder, key),
                    names.get(holder)
                    or (key if isinstance(key, str) and key.isidentifier() else "item"),
                )

    def _grows(self, holder: Any) -> None:
        """A list of unknown length is left to Python, unless a short loop can be unrolled."""
        tape, hints = self.tape, self.tape.hints
        owners = (x for x in tape.mutables if type(x) is List and x._changed() is holder)
        key = next(
            (id(tape.values[x._source]) for x in owners),
            self.flow.lists.get(id(holder), (0, None))[1],
        )
        is_short = self.trips is not None and 1 < self.trips <= MAX_APPENDS_UNROLLED
        if key is None or is_short or key in hints.late_lists or tape.history.is_recording:
            raise tape.refuse(
                f"fl.jit cannot change the length of this {type(holder).__name__} in a compiled "
                "loop or branch; use an array, or a list that begins as []"
            )
        hints.late_lists.add(key)
        raise Restart

    def _is_dead(self, holder: int) -> bool:
        if self.frame is None or self.site.live is None:
            return False
        return any(
            id(self.cells[x]) == holder and x not in self.site.live
            for x in self.frame.own
            if x in self.cells
        )

    def merged(
        self, edges: Sequence[Edge], *, is_loop: bool = False, may_box: bool = False
    ) -> Merged:
        tape, templates = self.tape, dict[Location, Template]()
        merger = ArrayMerger(tape, self.entry, edges, self.mark, is_loop=is_loop)
        merger.may_convert, label = self.may_convert, "the result"
        try:
            for location, label in list(self._changed(edges)):
                if self._is_dead(location[0]):
                    templates[location] = lambda _: UNBOUND
                    continue
                values = [
                    (x.snapshot if location[0] in x.snapshot.holders else self.entry).value(
                        location
                    )
                    for x in edges
                ]
                templates[location] = merger.value(
                    location, label, values, is_forced=is_loop and len(edges) == 1
                )
            if is_loop:  # a variable that is dead need not settle
                templates = {x: y for x, y in templates.items() if not self._is_dead(x[0])}
            if not is_loop:
                label = "the result"
                templates[_RESULT] = self._result(merger, [x.result for x in edges], may_box)
            if merger.slots or merger.replaced:
                self._assign_slots(merger, templates)
        except Mismatch as error:
            if not self.may_convert:
                raise
            raise tape.refuse(
                f"fl.jit cannot compile this, since {label} would be {error}, depending on the "
                "path taken. Give it one type and rank on every path, and before a loop"
            ) from None
        return Merged(self, merger, templates)

    def _result(self, merger: ArrayMerger, values: list[Any], may_box: bool) -> Template:
        path = id(self), "result"
        if may_box:  # so that it has exactly its own type
            before, merger.may_box = (len(merger.slots), [*map(len, merger.moves)]), True
            try:
                return merger.value(path, "result", values)
            except Mismatch:
                del merger.slots[before[0] :]
                for moves, length in zip(merger.moves, before[1], strict=True):
                    del moves[length:]
                return merger.boxed(path, values)
        return merger.value(path, "result", values)

    def _assign_slots(self, merger: ArrayMerger, templates: dict[Location, Template]) -> None:
        live = [x for x in self.cells.values() if not self._is_dead(id(x))]
        others = [
            *live,
            *self.tape.mutables,
            *(x.held for x in self.flow.open if x.frame and x.trips != 1),
        ]
        others += self.frame.callers() if self.frame else self.held
        reached = list(self.entry.reached(others, templates))
        if not {*map(id, reached)}.isdisjoint(map(id, merger.replaced)):
            raise Mismatch("one of several containers that other names refer to")
        arrays = [x for x in reached if isinstance(x, Traced)]
        if self.frame is None:  # all that the function holds may be used later
            arrays += [x for x in self.tape.memory.live if merger.is_visible([x._base._name])]

        def name_for(slot: Slot) -> str:
            key = slot.path, slot.dtype
            return self._slot_names.get(key) or self._slot_names.setdefault(
                key, self.tape.region.new(slot.label)
            )

        merger.assign_slots({x._base._name for x in arrays}, name_for)

    def join(
        self,
        edges: Sequence[Edge],
        statements: Callable[[], list[Statement]],
        *,
        may_box: bool = False,
    ) -> Any:
        return self.finish(self.merged(edges, may_box=may_box), statements)

    def finish(
        self, merged: Merged, statements: Callable[[], list[Statement]], *, has_run: bool = False
    ) -> Any:
        tape, merger = self.tape, merged.merger
        for edge, moves in zip(merger.edges, merger.moves, strict=True):
            outer, tape.scope = tape.scope, edge.scope.inner(edge.later.statements)
            for move in moves:
                move()
            tape.scope = outer
        tape.scope.statements[self.position : self.position] = merger.declarations()
        tape.region.emit(*statements())
        result = merged.install(has_run=has_run)
        for holder, key in merged.templates.keys() - {_RESULT}:
            value = contents(self.entry.holders[holder]).get(key)
            is_variable = type(self.entry.holders[holder]) is CellType
            if not is_variable and type(value) is Maybe and value.absent is UNBOUND:
                raise tape.refuse(
                    f"fl.jit cannot add the attribute or item {key!r} on only some paths; set it "
                    "before this statement"
                )
        return result
