"""Arrays that a loop or a branch binds to a name.

    for t in range(n):                    for t in range(n):
        u = step(u)                           new = step(u)
                                              fl.swap(u, new)

Such a name gets a *slot*: a buffer, which each edge fills by swapping memory with one that nothing
else refers to. So two tensors of the program never share memory. An array that can also be reached
in another way is copied instead. The slot then *mirrors* it: while a flag holds, a store to either
one is repeated in the other.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Hashable
from dataclasses import dataclass, field
from functools import partial, reduce
from typing import Any

import numpy as np

from finchlite.algebra import ops
from finchlite.algebra.ftypes import number
from finchlite.arrays.array import Array, link
from finchlite.capture.computation import size_names
from finchlite.capture.joins import ABSENT, Merger, Mismatch, Template, constant, once
from finchlite.capture.mirrors import through
from finchlite.capture.numbers import Number
from finchlite.capture.tape import OUTSIDE, Source
from finchlite.capture.windows import Window
from finchlite.logic.elementwise import convert
from finchlite.logic.sizes import Symbolic, expression_of
from finchlite.logic.statements import Compute, Work
from finchlite.logic.terms import Input, Routine
from finchlite.notation.nodes import Conditional, Swap, assign
from finchlite.planning.programs import EMPTY
from finchlite.symbolic.expressions import Call, Variable
from finchlite.symbolic.linear import Linear, linearize


@dataclass(eq=False)
class Slot:
    path: Hashable
    label: str
    values: list[Any]
    dtype: np.dtype
    shape: list[Template]
    name: str = ""
    strides: tuple[int, ...] = ()
    #: Whether it is a buffer that was there before.
    is_reused: bool = False
    #: Each with a flag and a view.
    mirrors: list[tuple[Template, Template]] = field(default_factory=list)
    made: Any = None


def _order(strides: Any) -> list[int]:
    return sorted(range(len(strides)), key=lambda axis: -strides[axis])


class ArrayMerger(Merger):
    def __init__(self, *given: Any, is_loop: bool) -> None:
        super().__init__(*given)
        self.is_loop = is_loop
        #: The new slots that the entry of a loop fills with a copy, and so declares.
        self.copied_first: set[Slot] = set()
        self.slots: list[Slot] = []
        #: The buffers that some name refers to on every edge.
        self.kept: set[str] = set()

    def array(self, path: Hashable, label: str, values: list[Any]) -> Template:
        present = [x for x in values if x is not ABSENT]
        first, names = present[0], {x._base._name for x in present}
        is_visible = len(names) == 1 and self.is_visible(names)
        if is_visible and all(x is first for x in present) and self.is_old(first):
            self.kept |= names
            return constant(first)
        if any(x.ndim != first.ndim or x._held.has_sparse for x in present):
            raise Mismatch("arrays of different ranks or formats")
        if len({x.dtype for x in present}) > 1 and (not self.may_convert or self.may_box):
            raise Mismatch("arrays of different dtypes")
        mirrors = {id(x.scope.mirrors.get(first._base._name)) for x in self.edges}
        is_kept = is_visible and len(mirrors) == 1
        if is_kept and (view := self.view(path, label, values, self.base(path, label, values))):
            self.kept |= names
            return view
        return partial(self.with_mirrors, self.new_slot(path, label, values))

    def new_slot(self, path: Hashable, label: str, values: list[Any]) -> Slot:
        dtype = np.result_type(*(x.dtype for x in values if x is not ABSENT))
        self.slots.append(slot := Slot(path, label, values, dtype, self.shape(path, label, values)))
        slot.made = once(slot, partial(self.slot_array, slot))
        return slot

    def is_old(self, array: Any) -> bool:
        """Whether the sizes and indices of a view were known before the loop or the branch."""
        return self.is_visible(size_names([array._held]))

    def shape(self, path: Hashable, label: str, values: list[Any]) -> list[Template]:
        rank = next(x.ndim for x in values if x is not ABSENT)
        sizes = ([x if x is ABSENT else x.shape[axis] for x in values] for axis in range(rank))
        return [self.size((path, "size", a), f"{label}_size{a}", x) for a, x in enumerate(sizes)]

    def base(self, path: Hashable, label: str, values: list[Any]) -> Template:
        """One buffer, whose size an inner join may have changed."""
        bases = [x if x is ABSENT else x._base for x in values]
        first = next(x for x in bases if x is not ABSENT)
        self.signature.append(first._name)
        shape = self.shape((path, "base"), label, bases)
        if all(x is first or x is ABSENT for x in bases) and self.is_old(first):
            return constant(first)
        slot = Slot(path, label, bases, first.dtype, shape, first._name, first._contents.strides)
        return once(("base", first._name), partial(self.slot_array, slot))

    def view(
        self, path: Hashable, label: str, values: list[Any], base: Template
    ) -> Template | None:
        """Views that differ only in their first indices and their sizes."""
        present = [x for x in values if x is not ABSENT]
        if not any(x._link for x in present):
            return base
        windows: list[Any] = [x if x is ABSENT else Window.of(x._held) for x in values]
        first, *others = (x for x in windows if x is not ABSENT)
        if None in (first, *others) or any(x.axes != first.axes for x in others):
            return None

        def part(name: str, axis: int) -> Template:
            own = [x if x is ABSENT else getattr(x, name)[axis] for x in windows]
            return self.size((path, name, axis), f"{label}_{name[:-1]}{axis}", own, None)

        parts = [[part(x, a) for a in range(len(getattr(first, x)))] for x in ("starts", "steps")]
        shape = self.shape(path, label, values)

        def made(context: dict[Any, Any]) -> Any:
            starts, steps, sizes = (tuple(x(context) for x in own) for own in (*parts, shape))
            window = Window(starts, steps, first.axes, sizes)
            return self.viewed(base(context), window, present[0]._kind)

        return made

    def viewed(self, base: Any, window: Window, kind: type) -> Any:
        view = self.tape.memory.array(window(base._contents))._as(kind)
        link(view, base, window.__call__)
        return view

    def slot_array(self, slot: Slot, made: dict[Any, Any]) -> Any:
        memory, kinds = self.tape.memory, [x._kind for x in slot.values if x is not ABSENT]
        array = memory.array(
            Input(None, None, tuple(x(made) for x in slot.shape), number(slot.dtype))
        )
        source = self.tape.sources.get(slot.name) or Source(slot.name, True, is_guarded=False)
        memory.place(array, slot.name, source, slot.strides)
        return array._as(Array if Array in kinds else kinds[-1])

    def with_mirrors(self, slot: Slot, made: dict[Any, Any]) -> Any:
        mirrors = [(flag(made), view(made)) for flag, view in slot.mirrors]
        self.tape.scope.mirrors[slot.name] = mirrors
        return slot.made(made)

    def assign_slots(self, shared: Collection[str], name_for: Callable[[Slot], str]) -> None:
        """`shared` has the buffers that can be reached other than through what is joined."""
        fixed = {*shared, *self.kept}
        fixed |= {
            view._base._name
            for x in self.edges
            for name in fixed
            for _, view in x.scope.mirrors.get(name, ())
        }
        self.keep_shared_bases(fixed)
        wholes = [
            [x._name if x is not ABSENT and x._name not in fixed else None for x in slot.values]
            for slot in self.slots
        ]
        # An array from outside stays visible to the caller, so it can only trade places.
        traders = (
            {own[-1]: own for own in wholes if all(map(self.may_trade, own))}
            if self.tape.hints.swaps_outside_arrays
            else {}
        )
        is_closed = all(
            {*column} == traders.keys() and len({*column}) == len(column)
            for column in zip(*traders.values(), strict=True)
        )
        taken: set[str] = set()
        for slot, own in zip(self.slots, wholes, strict=True):
            is_trader = (
                is_closed
                and traders.get(own[-1]) is own
                and len({x.dtype for x in slot.values}) == 1
            )
            options = [
                x
                for x, name in zip(slot.values, own, strict=True)
                if name
                and name not in taken
                and (is_trader or name in self.region.defined)
                and self.is_visible([name])
                and x.dtype == slot.dtype
            ]
            options.sort(key=lambda x: not self.is_original(slot, x))
            like = options[0] if options else [x for x in slot.values if x is not ABSENT][-1]
            slot.name, slot.is_reused = (like._name, True) if options else (name_for(slot), False)
            slot.strides = (
                like._contents.strides
                if (like._name and like._name in self.region.defined) or options
                else tuple(range(like.ndim, 0, -1))
            )
            taken.add(slot.name)
            self.region.traded |= {slot.name} - self.region.defined.keys()
            self.signature.append((slot.name, slot.dtype, _order(slot.strides)))
        mirrors = [self.fill(number, fixed) for number in range(len(self.edges))]
        for slot in self.slots:
            self.join_mirrors(slot, [x[slot] for x in mirrors])

    def keep_shared_bases(self, fixed: Collection[str]) -> None:
        """A buffer that no name keeps, but that several slots are views of, gets a slot too."""
        found: dict[Hashable, list[Any]] = defaultdict(lambda: [ABSENT] * len(self.edges))
        for at, edge in enumerate(self.edges):
            values = {x: x.values[at] for x in self.slots if x.values[at] is not ABSENT}
            kept = {*fixed, *(x._name for x in values.values())}
            users: dict[str, dict[Slot, Any]] = defaultdict(dict)
            for slot, value in values.items():
                mirrored = (view for _, view in edge.scope.mirrors.get(value._base._name, ()))
                for base in (x._base for x in (value, *mirrored)):
                    if base._name not in kept and not self.is_outside(base):
                        users[base._name][slot] = base
            shared = (next(iter(x.items())) for x in users.values() if len(x) > 1)
            for nth, (slot, base) in enumerate(shared):
                found[slot.path, "shared", nth, base.ndim, base.dtype][at] = base
        for path, bases in found.items():
            self.new_slot(path, "shared", bases)

    def is_outside(self, base: Any) -> bool:
        """Whether the caller, or an object, may hold it too."""
        is_traded = base._name in self.region.traded
        return bool(base._origin) or is_traded or self.tape.sources[base._name].memory == OUTSIDE

    def is_original(self, slot: Slot, value: Any) -> bool:
        return (
            isinstance(slot.path, tuple)
            and slot.path[0] in self.entry.holders
            and self.entry.value(slot.path) is value
        )

    def may_trade(self, name: str | None) -> bool:
        real = self.tape.values.get(name)
        return (
            bool(name)
            and name not in self.region.defined
            and (real is None or (type(real) is np.ndarray and real.flags.writeable))
        )

    def can_move(self, value: Any, slot: Slot, fixed: Collection[str]) -> bool:
        if value._link or value._name in fixed or value.dtype != slot.dtype:
            return False
        if slot.name not in self.region.defined:
            return True
        return value._name in self.region.defined and _order(value._contents.strides) == _order(
            slot.strides
        )

    def fill(self, number: int, fixed: Collection[str]) -> dict[Slot, list[tuple[Any, Any, Any]]]:
        """Plan the moves of one edge. Gives each slot's mirrors: a flag, a view and its base."""
        edge = self.edges[number]
        values = {x: x.values[number] for x in self.slots if x.values[number] is not ABSENT}
        #: The slot that takes the place of each buffer, by a move or as its only copy.
        heirs: dict[str, Slot] = {}
        moved = {}
        for slot, value in sorted(values.items(), key=lambda pair: pair[0].name != pair[1]._name):
            if value._name not in heirs and self.can_move(value, slot, fixed):
                heirs[value._name], moved[slot] = slot, value._name
            elif value._name and value._name not in (*heirs, *fixed) and not self.is_outside(value):
                heirs[value._name] = slot
        if self.is_loop and not number:
            self.copied_first = {x for x in values if x not in moved and not x.is_reused}
        self.moves[number].append(partial(self.write_moves, values, moved, number))
        mirrors: dict[Slot, list[Any]] = {slot: [] for slot in self.slots}
        for slot, value in values.items():
            inherited = edge.scope.mirrors.get(value._base._name, ())
            own = [(flag, through(value, view)) for flag, view in inherited]
            for flag, view in own if heirs.get(value._name) is slot else [*own, (True, value)]:
                name = view._base._name
                if name in heirs:
                    mirrors[slot].append((flag, view, heirs[name]))
                elif name in fixed or self.is_outside(view._base):
                    mirrors[slot] += [(flag, view, name)] * self.is_visible([name])
        return mirrors

    def write_moves(self, values: dict[Slot, Any], moved: dict[Slot, str], number: int) -> None:
        region, sources = self.region, dict(moved)
        for slot, value in values.items():
            if slot not in moved:
                is_first = not number and slot in self.copied_first
                copy = self.buffer(
                    slot.name if is_first else region.new(slot.label), slot, value.shape
                )
                region.emit(Compute(Work({copy: convert(value._held, copy.type)})))
                sources[slot] = str(copy.token)
        for slot in sources:
            if (source := sources[slot]) in region.frozen:
                region.frozen[slot.name] = region.frozen[source]
            if source != slot.name:
                self.swap(slot.name, source)
                exchange = {slot.name: source, source: slot.name}
                sources |= {x: exchange.get(name, name) for x, name in sources.items()}

    def buffer(self, name: str, slot: Slot, shape: Any) -> Input:
        term = Input(None, None, shape, number(slot.dtype))
        term.token, term.strides, term.is_traced = name, slot.strides, True
        self.tape.sources.setdefault(name, Source(name, True, is_guarded=False))
        return term

    def swap(self, a: str, b: str) -> None:
        region = self.region
        region.emit(Swap(Variable(a), Variable(b)))
        if a not in region.defined:
            first, second = (
                Variable(region.swapped.setdefault(x, region.new("which"))) for x in (a, b)
            )
            held = Variable(region.new("held"))
            region.emit(assign(held, first), assign(first, second), assign(second, held))

    def declarations(self) -> list[Compute]:
        """The new slots, empty, except those that the entry of a loop fills with a copy."""
        return [
            Compute(
                Work(
                    {
                        (term := self.buffer(x.name, x, (0,) * len(x.shape))): Routine(
                            (), EMPTY, term.shape, term.type
                        )
                    }
                )
            )
            for x in self.slots
            if not x.is_reused and x not in self.copied_first
        ]

    def join_mirrors(self, slot: Slot, edges: list[list[tuple[Any, Any, Any]]]) -> None:
        def kind(mirror: tuple[Any, Any, Any]) -> tuple[Any, Any]:
            window = Window.of(mirror[1]._held)
            return mirror[2], window.axes if window else id(mirror[1])

        for target, axes in dict.fromkeys(kind(x) for own in edges for x in own):
            if target is slot:
                continue
            found = ([x[:2] for x in own if kind(x) == (target, axes)] for own in edges)
            pairs = (reduce(self.either, x, (False, ABSENT)) for x in found)
            flags, views = map(list, zip(*pairs, strict=True))
            key = target.name if isinstance(target, Slot) else target
            path, label = (slot.path, "mirror", key, axes), f"{slot.label}_alias"
            base = target.made if isinstance(target, Slot) else self.base(path, label, views)
            present = [x for x in views if x is not ABSENT]
            is_fixed = not isinstance(target, Slot) and all(
                x is present[0] and self.is_old(x) for x in present
            )
            view = self.view(path, label, views, base)
            view = constant(present[0]) if is_fixed else view
            if view is None:
                raise Mismatch("one of several different views of an array")
            self.signature.append(key)
            slot.mirrors.append((self.value(path, f"{slot.label}_is_alias", flags), view))

    def either(self, first: tuple[Any, Any], second: tuple[Any, Any]) -> tuple[Any, Any]:
        """One mirror for two of the same buffer. Where both flags hold, the views are equal."""
        (flag, view), (other_flag, other) = first, second
        if flag is False or other_flag is True:
            return second
        if flag is True or other_flag is False:
            return first

        def chosen(a: Any, b: Any) -> Any:
            a, b = expression_of(a), expression_of(b)
            value = a if a == b else Conditional(flag._expression, a, b)
            return Symbolic(Linear(), self.tape.solver).like(linearize(value))

        if view is not other:
            a: Any = Window.of(view._held)
            b: Any = Window.of(other._held)
            starts, steps = (tuple(map(chosen, *x)) for x in zip(a[:2], b[:2], strict=True))
            view = self.viewed(view._base, a._replace(starts=starts, steps=steps), view._kind)
        both = Call(ops.bitwise_or, (flag._expression, other_flag._expression))
        return Number(self.tape, both, True), view
