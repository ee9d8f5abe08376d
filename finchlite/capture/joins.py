"""Where control flow joins: after a branch, at the head of a loop, and at the end of a function.

Each way in is an *edge*, with a snapshot of what the traced code holds there. What differs between
edges gets a variable of the compiled program, which each edge sets. This module does that for
numbers and containers, and `slots.py` for arrays.
"""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import partial
from types import SimpleNamespace
from typing import Any

import numpy as np

from finchlite.capture import scalars
from finchlite.capture.arrays import Traced
from finchlite.capture.numbers import Number, is_number
from finchlite.capture.objects import Instance, fields_of
from finchlite.capture.opaque import Opaque
from finchlite.capture.proxy import Maybe, kind_of
from finchlite.capture.region import Later
from finchlite.capture.state import UNBOUND, Snapshot
from finchlite.capture.tape import Scope
from finchlite.logic.sizes import Symbolic, estimate, expression_of, form_of
from finchlite.notation.nodes import Access, Unset, assign
from finchlite.symbolic.expressions import Variable

#: Makes the joined value. What it has made is kept in the dict, for the other values of the join.
Template = Callable[[dict[Any, Any]], Any]
#: The value on an edge where a `Maybe` is absent.
ABSENT: Any = object()
#: In that dict, this key says that the first edge, the entry of a loop, is not the one taken.
HAS_RUN = "has run"


class Mismatch(Exception):
    """Two values cannot share a variable."""


@dataclass
class Edge:
    snapshot: Snapshot
    #: What the function returns there, or the value of a conditional expression.
    result: Any
    #: For the statements that set the variables of the join, and the block that they are in.
    later: Later
    scope: Scope


def _identity(value: Any) -> Any:
    if isinstance(value, Number):
        return value._expression, value._kind
    if isinstance(value, Symbolic):
        return frozenset(value.form.terms.items()), value.form.constant
    is_plain = is_number(value) or isinstance(value, str | bytes | np.dtype)
    return (type(value), repr(value)) if is_plain else id(value)


def constant(value: Any) -> Template:
    return lambda _: value


def once(key: Hashable, make: Template) -> Template:
    return lambda made: made[key] if key in made else made.setdefault(key, make(made))


class Merger(ABC):
    """`mark` is how many variables the region had before the loop or the branch."""

    def __init__(self, tape: Any, entry: Snapshot, edges: Sequence[Edge], mark: int) -> None:
        self.entry = entry
        self.tape, self.region, self.edges, self.mark = tape, tape.region, edges, mark
        #: For each edge, the functions that write its statements.
        self.moves: list[list[Callable[[], Any]]] = [[] for _ in edges]
        #: A loop is traced until this no longer changes.
        self.signature: list[Any] = []
        #: Whether values of different types may be converted to one, and else left to Python.
        self.may_convert, self.may_box = True, False
        #: The containers that have been replaced by a new one.
        self.replaced: list[Any] = []
        self._known: dict[Hashable, Template] = {}

    def is_visible(self, names: Any) -> bool:
        return all(self.region.defined.get(name, -1) < self.mark for name in names)

    @abstractmethod
    def array(self, path: Hashable, label: str, values: list[Any]) -> Template: ...

    def value(
        self, path: Hashable, label: str, values: list[Any], *, is_forced: bool = False
    ) -> Template:
        """`path` says where it is held. With `is_forced`, even one number gets a variable."""
        key = tuple(map(_identity, values))
        if len({*key}) > 1 or is_forced or not self.is_old_scalar(values[0]):
            values = list(map(self.as_number, values))
        present = [x for x in values if x is not ABSENT]
        is_same = len({*map(_identity, present)}) == 1
        if key in self._known and not is_forced:
            return self._known[key]
        if all(map(is_number, present)):
            names = [x._expression.names for x in present if isinstance(x, Number)]
            if is_same and not is_forced and all(map(self.is_visible, names)):
                return constant(present[0])
            made = self.number(path, label, values)
        elif all(type(x) is not Maybe and isinstance(x, Traced) for x in present):
            made = self.array(path, label, values)
        elif any(type(x) is Maybe for x in present) or (
            not is_same and any(x is None or x is UNBOUND for x in present)
        ):
            made = self.optional(path, label, values)
        elif is_same and not isinstance(present[0], tuple) and not self.is_new(present[0]):
            return constant(present[0])
        else:
            made = self.container(path, label, values, present[0]) or self.boxed(path, values)
        return self._known.setdefault(key, once(key, made)) if not is_forced else made

    def is_old_scalar(self, value: Any) -> bool:
        return _is_scalar(value) and self.is_visible([value._name])

    def as_number(self, value: Any) -> Any:
        """A NumPy scalar that is still the stand-in for an array."""
        if not _is_scalar(value):
            return value
        source = Variable(value._name)
        is_tensor = self.tape.sources[value._name].memory is not None
        return Number(self.tape, Access(source, ()) if is_tensor else source, value.dtype.type(1))

    def is_new(self, value: Any) -> bool:
        """Whether it is a container that was made inside, whose items may not last."""
        holder = _holder_of(value)
        return holder is not None and id(holder) not in self.entry.holders

    def carrier(self, key: Hashable, label: str) -> Variable:
        """It is live only from an edge to its join, so nested joins share it."""
        if key not in self.region.carriers:
            self.region.carriers[key] = self.region.new(label)
        self.signature.append(self.region.carriers[key])
        return Variable(self.region.carriers[key])

    def move(self, carrier: Variable, values: list[Any], spell: Callable[[Any], Any]) -> None:
        def emit(value: Any) -> None:
            self.region.emit(assign(carrier, Unset() if value is ABSENT else spell(value)))

        for moves, value in zip(self.moves, values, strict=True):
            moves.append(partial(emit, value))

    def number(self, path: Hashable, label: str, values: list[Any]) -> Template:
        present = [x for x in values if x is not ABSENT]
        kinds, kind = list(map(kind_of, present)), scalars.common_kind(present)
        if len({*kinds}) > 1 and self.may_box:
            return self.boxed(path, values)
        if len({x for x in kinds if issubclass(x, np.generic)}) > 1 and not self.may_convert:
            raise Mismatch(f"a number of type {kinds[0].__name__}, or else {kinds[-1].__name__}")
        example, carrier = kind(1), self.carrier((path, kind), label)
        self.move(carrier, values, lambda x: scalars.expression_of(x, scalars.ftype_of(example)))

        def made(context: dict[Any, Any]) -> Any:
            number = self.region.scalar(carrier, example, f"{label}_now")
            is_known = HAS_RUN in context and len({*kinds[1:]}) == 1 and kinds[-1] is not kind
            return self.region.computed(kinds[-1], [number]) if is_known else number

        return made

    def size(
        self, path: Hashable, label: str, values: list[Any], least: int | None = 0
    ) -> Template:
        """A size or an index of a view."""
        present = [x for x in values if x is not ABSENT]
        first, names = present[0], [x.names for y in present for x in form_of(y).terms]
        if all(map(self.is_visible, names)) and all(x == first for x in present):
            self.signature.append(_identity(first))
            return constant(first)
        if (key := ("size", least, *map(_identity, values))) not in self._known:
            carrier = self.carrier(path, label)
            self.move(carrier, values, expression_of)
            example = max(*map(estimate, present), 2)
            self._known[key] = once(
                key,
                lambda _: self.tape.solver.size(
                    self.region.scalar(carrier, example, f"{label}_now")._name, least
                ),
            )
        self.signature.append(list(self._known).index(key))
        return self._known[key]

    def optional(self, path: Hashable, label: str, values: list[Any]) -> Template:
        missing = {
            x.absent if type(x) is Maybe else x
            for x in values
            if type(x) is Maybe or x is None or x is UNBOUND
        }
        absent = None if None in missing else UNBOUND
        inner = [
            x.value if type(x) is Maybe else ABSENT if x is None or x is UNBOUND else x
            for x in values
        ]
        if all(x is ABSENT for x in inner):
            return constant(absent)
        flags = [
            x.flag if type(x) is Maybe else y is not ABSENT
            for x, y in zip(values, inner, strict=True)
        ]
        flag, value = (
            self.value((path, "flag"), f"has_{label}", flags),
            self.value(path, label, inner),
        )
        is_set = all(x is True for x in flags[1:])
        return lambda made: (
            value(made) if is_set and HAS_RUN in made else Maybe(value(made), flag(made), absent)
        )

    def container(
        self, path: Hashable, label: str, values: list[Any], first: Any
    ) -> Template | None:
        items: list[Any] = []
        for value, edge in zip(values, self.edges, strict=True):
            if value is ABSENT:
                items.append(None)
            elif type(value) is not type(first):
                return None
            elif isinstance(value, tuple):
                items.append(dict(enumerate(value)))
            elif (holder := _holder_of(value)) is None:
                return None
            else:
                items.append(edge.snapshot.contents[id(holder)])
                self.replaced.append(holder)
        keys = next([*x] for x in items if x is not None)
        if any(x is not None and [*x] != keys for x in items):
            return None
        parts = {
            key: self.value(
                (path, key), f"{label}_{key}", [ABSENT if x is None else x[key] for x in items]
            )
            for key in keys
        }

        def made(context: dict[Any, Any]) -> Any:
            own = {key: part(context) for key, part in parts.items()}
            if isinstance(first, tuple | list):
                return (
                    tuple.__new__(type(first), own.values())
                    if isinstance(first, tuple)
                    else [*own.values()]
                )
            result = (
                object.__new__(type(first)) if isinstance(first, Instance) else copy.copy(first)
            )
            _holder_of(result).update(own)
            return result

        return made

    def boxed(self, path: Hashable, values: list[Any]) -> Template:
        """Python holds the value. That suits text, and the result of the jit function."""
        present = [x for x in values if x is not ABSENT]
        kinds = dict.fromkeys(map(kind_of, present))
        if not (
            self.may_box or (len(kinds) == 1 and all(isinstance(x, str | Opaque) for x in present))
        ):
            names = [getattr(x, "__name__", str(x)) for x in kinds]
            raise Mismatch(" or ".join(names) if names[1:] else f"one {names[0]} or another")
        name = self.carrier((path, object), "object").name
        for moves, value in zip(self.moves, values, strict=True):
            moves += [partial(self.tape.calls.assign, name, value)] * (value is not ABSENT)
        example = None if self.may_box else self.tape.example(present[-1])

        def made(_: Any) -> Any:
            self.tape.values[name] = example
            own = self.tape.calls.assign(
                self.tape.variable(), Opaque(self.tape, name, is_late=True)
            )
            self.tape.values[own] = example
            return Opaque(self.tape, own, is_late=True)

        return made


def _is_scalar(value: Any) -> bool:
    if not isinstance(value, Traced) or value.ndim or value._link:
        return False
    return issubclass(value._kind, np.generic) or not (value._origin or value._kind is np.ndarray)


def _holder_of(value: Any) -> Any:
    if isinstance(value, Instance | SimpleNamespace):
        fields = fields_of(value) if isinstance(value, Instance) else vars(value)
        return fields if type(fields) is dict else None
    return value if type(value) in (list, dict) else None
