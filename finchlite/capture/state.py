"""All that a block of traced code can change: variables, attributes and items.

A snapshot has the contents of every holder that a function can reach. Comparing snapshots shows
what a loop carries, and restoring one lets the other side of a branch start afresh.
"""

from collections import deque
from collections.abc import Collection, Iterable, Iterator
from functools import partial
from types import CellType, FunctionType, MethodType, SimpleNamespace
from typing import Any

from finchlite.capture.containers import Dict, List
from finchlite.capture.functions import OutsideCell
from finchlite.capture.objects import Instance, contents_of, fields_of
from finchlite.capture.proxy import Maybe
from finchlite.capture.tape import Tape

#: The value of a variable, an attribute or an item that does not exist.
UNBOUND: Any = type("Unbound", (), {})()
#: The id of a holder, and a key in it.
Location = tuple[int, Any]
_HOLDERS = CellType, list, dict, set, deque


def is_holder(value: Any) -> bool:
    return issubclass(type(value), _HOLDERS)


def contents(holder: Any) -> dict[Any, Any]:
    if type(holder) is CellType:
        try:
            return {0: holder.cell_contents}
        except ValueError:
            return {}
    return dict(holder) if isinstance(holder, dict) else dict(enumerate(holder))


def put(holder: Any, items: dict[Any, Any]) -> None:
    if type(holder) is CellType:
        holder.cell_contents = items.get(0)
        if not items:
            del holder.cell_contents
    elif isinstance(holder, dict):
        holder.clear()
        for key, value in items.items():
            holder[key] = value
    else:
        holder.clear()
        (holder.update if isinstance(holder, set) else holder.extend)(items.values())


def _parts(value: Any) -> Iterable[Any]:
    """What can be reached from a value that is not itself a holder."""
    kind = type(value)
    if issubclass(kind, tuple):
        return value
    if kind is FunctionType:
        return *(value.__closure__ or ()), value.__defaults__
    if kind is MethodType:
        return value.__self__, value.__func__
    if kind is partial:
        return value.func, value.args, value.keywords
    if kind is SimpleNamespace:
        return (vars(value),)
    if kind is Maybe:
        return (value.value,)
    if kind is OutsideCell:
        return (value.cell,)
    if kind is Dict:
        return (
            value._overlay,
            value._deleted,
            *(x for key, x in value._items.items() if key not in value._overlay),
        )
    if kind is List:
        return value._changed(), *(value._read.values() if value._loaded is None else ())
    return (fields_of(value), contents_of(value)) if isinstance(value, Instance) else ()


class Snapshot:
    def __init__(self, tape: Tape, roots: Iterable[Any]) -> None:
        self.tape = tape
        self.holders: dict[int, Any] = {}
        self.contents: dict[int, dict[Any, Any]] = {}
        for value in self.reached([*roots, *tape.mutables], ()):
            if is_holder(value):
                self.holders[id(value)], self.contents[id(value)] = value, contents(value)

    def reached(self, roots: Iterable[Any], but: Collection[Location]) -> Iterator[Any]:
        """Every value that can be reached without passing through some locations."""
        stack, seen = list(roots), dict[int, Any]()
        while stack:
            value = stack.pop()
            if type(value) in (int, float, str, bool) or id(value) in seen:
                continue
            yield seen.setdefault(id(value), value)
            if is_holder(value):
                items = self.contents.get(id(value), None)
                items = contents(value) if items is None else items
                stack += (
                    x
                    for key, x in items.items()
                    if (id(value), key) not in but and key != "__builtins__"
                )
            else:
                stack += _parts(value)

    def adopt_outside(self) -> None:
        """Take in the outside objects that have been read since, as they were before any change."""
        own: list[tuple[Any, dict[Any, Any]]]
        for mutable in self.tape.mutables:
            if isinstance(mutable, OutsideCell):
                own = [(mutable.cell, {0: mutable.stored} if mutable.is_bound else {})]
            elif type(mutable) is Dict:
                own = [(mutable._overlay, mutable._stored.copy()), (mutable._deleted, {})]
            elif type(mutable) is List:
                own = [(mutable._changed(), dict(enumerate(mutable._unchanged)))]
            else:
                own = []
            for holder, items in own:
                if id(holder) not in self.holders:
                    self.holders[id(holder)], self.contents[id(holder)] = holder, items

    def restore(self) -> None:
        self.adopt_outside()
        for key, holder in self.holders.items():
            if differing(now := self.contents[key], contents(holder)):
                put(holder, now)

    def value(self, location: Location) -> Any:
        holder, key = location
        if (found := self.contents.get(holder, {}).get(key, UNBOUND)) is not UNBOUND:
            return found
        owners = (x for x in self.tape.mutables if type(x) is Dict and id(x._overlay) == holder)
        return next((x._outside(key, UNBOUND) for x in owners), UNBOUND)


def differing(*items: dict[Any, Any]) -> list[Any]:
    """The keys whose values are not the same objects in all."""
    first, *others = items
    keys = dict.fromkeys(key for x in items for key in x)
    return [
        key
        for key in keys
        if any(x.get(key, UNBOUND) is not first.get(key, UNBOUND) for x in others)
    ]
