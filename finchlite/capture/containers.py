"""Stand-ins for dicts and lists. They read an item when it is used, and hold back their changes."""

import copy
import operator
from collections import Counter, OrderedDict, defaultdict
from collections.abc import Callable, Iterator, MutableMapping, MutableSequence
from typing import Any

import numpy as np

from finchlite.algebra.ftypes import is_scalar
from finchlite.arrays.tracer import StandIn
from finchlite.capture.numbers import Number, variable
from finchlite.capture.proxy import ClassProxy, Proxy
from finchlite.capture.tape import MISS, Tape
from finchlite.tensors.buffer import as_numpy

#: A longer tuple or list of numbers is not read item by item.
MAX_READ_ITEMS = 64


class Dict(Proxy, MutableMapping[Any, Any]):
    """It is read through the expression `source`, and written through `target` if that is given."""

    def __new__(cls, first: Any, *rest: Any, **options: Any) -> Any:
        """Libraries make a dict like another as `type(items)(...)`."""
        return super().__new__(cls) if isinstance(first, Tape) else dict(first)

    def __init__(
        self,
        tape: Tape,
        source: str,
        kind: type = dict,
        *,
        target: str | None = None,
        is_argument: bool = False,
    ) -> None:
        self._tape, self._kind, self._is_argument = tape, kind, is_argument
        self._source, self._target = source, target or source
        #: The items that the function has set. Python writes globals and attributes straight to it.
        self._overlay: dict[Any, Any] = {}
        #: The items of the overlay that the real dict is known to have too.
        self._stored: dict[Any, Any] = {}
        self._deleted: dict[Any, bool] = {}  # and whether that has been passed on
        self._items: dict[Any, Any] = {}
        self._keys: list[Any] | None = None
        tape.mutables.append(self)

    def _key(self, key: Any) -> str:
        if isinstance(key, tuple):
            return f"({''.join(f'{self._key(x)}, ' for x in key)})"
        if (origin := self._tape.origin(key)) is None and isinstance(type(key), ClassProxy):
            raise self._tape.refuse(
                "fl.jit cannot use an object that the function created as a key"
            )
        return origin or self._tape.constant(key)

    def __contains__(self, key: Any) -> bool:
        if (key := pinned(key)) in self._overlay or key in self._deleted:
            return key in self._overlay
        return key in self._items or self._tape.test(f"{self._key(key)} in {self._source}")

    def __getitem__(self, key: Any) -> Any:
        if (value := self.get(key, MISS)) is not MISS:
            return value
        if self._kind is defaultdict:
            factory = self._tape.stand_in(self._tape.read(f"{self._source}.default_factory"))
            if factory is not None:
                return self.setdefault(key, factory())
        if self._kind is Counter:
            return 0
        raise KeyError(key)

    def get(self, key: Any, default: Any = None) -> Any:
        if (key := pinned(key)) in self._overlay or key in self._deleted:
            return self._overlay.get(key, default)
        return self._outside(key, default)

    def _outside(self, key: Any, default: Any) -> Any:
        """The item of the real dict, whatever the function has set."""
        if key not in self._items and self._tape.test(f"{self._key(key)} in {self._source}"):
            name = self._tape.read(f"{self._source}[{self._key(key)}]")
            self._items[key] = self._tape.stand_in(name, self._is_argument)
        return self._items.get(key, default)

    def setdefault(self, key: Any, default: Any = None) -> Any:
        if key not in self:
            self[key] = default
        return self[key]

    def __setitem__(self, key: Any, value: Any) -> None:
        self._overlay[pinned(key)] = value

    def __delitem__(self, key: Any) -> None:
        if (key := pinned(key)) not in self:
            raise KeyError(key)
        self._overlay.pop(key, None)
        self._stored.pop(key, None)
        self._deleted[key] = False

    def __iter__(self) -> Iterator[Any]:
        if self._keys is None:
            keys = self._tape.stand_in(self._tape.read(f"(*{self._source},)"))
            self._keys = list(pinned(keys))
        kept = (key for key in self._keys if key not in self._deleted)
        return iter(dict.fromkeys((*kept, *self._overlay)))

    def __len__(self) -> int:
        if self._overlay or self._deleted:
            return len([*self.__iter__()])
        return variable(self._tape, self._tape.read(f"len({self._source})"))._pinned()

    def __reversed__(self) -> Iterator[Any]:
        return reversed([*self])

    def popitem(self, last: bool = True) -> tuple[Any, Any]:
        key, value = OrderedDict(self).popitem(last)
        del self[key]
        return key, value

    def copy(self) -> dict[Any, Any]:
        if self._kind in (defaultdict, Counter):
            raise self._tape.refuse(f"fl.jit cannot copy a {self._kind.__name__}; use dict(...)")
        return self._kind(self)

    __copy__ = copy

    def __deepcopy__(self, memo: Any) -> dict[Any, Any]:
        return copy.deepcopy(self.copy(), memo)

    def __or__(self, other: Any) -> dict[Any, Any]:
        return self.copy() | dict(other)

    def __ror__(self, other: Any) -> dict[Any, Any]:
        return other | self.copy()

    def __ior__(self, other: Any) -> "Dict":
        self.update(other)
        return self

    def update(self, *others: Any, **items: Any) -> None:
        if self._kind is Counter:
            raise self._tape.refuse("fl.jit cannot update a Counter as a whole; add to its items")
        super().update(*others, **items)

    def __repr__(self) -> str:
        return self._tape.text(repr, self)

    def _stores(self, real: Callable[[Any], str]) -> Iterator[str]:
        for key in [key for key, is_done in self._deleted.items() if not is_done]:
            self._deleted[key] = True
            yield f"if {real(key)} in {self._source}: del {self._target}[{real(key)}]"
        for key, value in self._overlay.items():
            if self._stored.get(key, MISS) is not value:
                self._stored[key] = value
                yield f"{self._target}[{real(key)}] = {real(value)}"


class List(Proxy, StandIn, MutableSequence[Any]):
    """Indexing and appending do not depend on the length, so a list that grows is not retraced."""

    _kind = list

    def __new__(cls, first: Any, *rest: Any, **options: Any) -> Any:
        """Libraries make a list like another as `type(items)(...)`."""
        return super().__new__(cls) if isinstance(first, Tape) else list(first)

    def __init__(self, tape: Tape, source: str, *, is_argument: bool = False) -> None:
        self._tape, self._source, self._is_argument = tape, source, is_argument
        self._read: dict[str, Any] = {}
        self._appended: list[Any] = []
        #: All items, once something has needed them.
        self._loaded: list[Any] | None = None
        #: The items that the real list is known to have: the appended ones, or all if it is loaded.
        self._stored: list[Any] = []
        #: What it held when all items were loaded.
        self._unchanged: list[Any] = []
        tape.mutables.append(self)

    def _item(self, index: int) -> Any:
        if (name := self._tape.read(f"{self._source}[{index}]")) not in self._read:
            self._read[name] = self._tape.stand_in(name, self._is_argument)
        return self._read[name]

    def _changed(self) -> list[Any]:
        """The list that its changes go to."""
        return self._appended if self._loaded is None else self._loaded

    def _all(self) -> list[Any]:
        if self._loaded is None:
            count = len(self) - len(self._appended)
            items = constant_items(self._tape, self._source) or list(map(self._item, range(count)))
            self._loaded, self._stored = items + self._appended, items + self._stored
            self._unchanged = self._loaded.copy()
        return self._loaded

    def __len__(self) -> int:
        if self._loaded is not None:
            return len(self._loaded)
        length = variable(self._tape, self._tape.read(f"len({self._source})"))
        return length._pinned() + len(self._appended)

    def __bool__(self) -> bool:
        if self._loaded is not None:
            return bool(self._loaded)
        return bool(self._appended) or self._tape.test(f"len({self._source})")

    def __getitem__(self, index: Any) -> Any:
        if self._loaded is not None or isinstance(index, slice):
            return self._all()[index]
        if (index := operator.index(index)) >= 0:
            return self._all()[index] if self._appended else self._item(index)
        added = len(self._appended)
        return self._appended[index] if -index <= added else self._item(index + added)

    def __setitem__(self, index: Any, value: Any) -> None:
        self._all()[index] = value

    def __delitem__(self, index: Any) -> None:
        del self._all()[index]

    def insert(self, index: int, value: Any) -> None:
        self._all().insert(index, value)

    def append(self, value: Any) -> None:
        self._changed().append(value)

    def sort(self, **options: Any) -> None:
        self._all().sort(**options)

    def __iter__(self) -> Iterator[Any]:
        return iter(self._all())

    def copy(self) -> list[Any]:
        return self._all().copy()

    __copy__ = copy

    def __deepcopy__(self, memo: Any) -> list[Any]:
        return copy.deepcopy(self._all(), memo)

    def __eq__(self, other: Any) -> Any:
        return self._all() == other

    def __add__(self, other: Any) -> Any:
        return self._all() + other

    def __radd__(self, other: Any) -> Any:
        return other + self._all()

    def __mul__(self, other: Any) -> Any:
        return self._all() * other

    def __rmul__(self, other: Any) -> Any:
        return other * self._all()

    def __imul__(self, count: Any) -> "List":
        self._all().__imul__(count)
        return self

    def __repr__(self) -> str:
        return self._tape.text(repr, self)

    def _is_numeric(self) -> bool:
        """Whether it is as it came and holds only numbers, so that it can be read as one array."""
        is_unchanged = self._loaded is None and not self._appended
        real = self._tape.values[self._source]
        return is_unchanged and type(real) is list and _holds_numbers(real)

    def _as_operand(self) -> Any:
        if not self._is_numeric():
            return as_numpy(pinned(self))
        name = self._tape.read(self._tape.call_text(as_numpy, self._source))
        return self._tape.stand_in(name, self._is_argument)._held

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(pinned(self), dtype)

    def _stores(self, real: Callable[[Any], str]) -> Iterator[str]:
        items, old = self._changed(), self._stored
        self._stored = items.copy()
        if len(items) < len(old) or not all(map(operator.is_, items, old)):
            yield f"{self._source}[:] = [{', '.join(map(real, items))}]"
        elif len(items) > len(old):
            yield f"{self._source}.extend([{', '.join(map(real, items[len(old) :]))}])"


def constant_items(tape: Tape, name: str) -> list[Any] | None:
    """The items of a long sequence of numbers or strings, as constants under one guard."""
    real = tape.values[name]
    if len(real) <= MAX_READ_ITEMS or not all(is_scalar(x) or type(x) is str for x in real):
        return None
    items = real if type(real) is tuple else tuple(real)
    tape.guard(tape.call_text(_has_items, name, tape.constant(items)))
    return list(items)


def _has_items(sequence: Any, items: tuple[Any, ...]) -> bool:
    if sequence is items:
        return True
    return len(sequence) == len(items) and (
        all(map(operator.is_, sequence, items)) or repr((*sequence,)) == repr(items)
    )


def _holds_numbers(items: list[Any]) -> bool:
    return bool(items) and all(
        is_scalar(x) or (type(x) is list and _holds_numbers(x)) for x in items
    )


def mapped(function: Callable[[Any], Any], value: Any) -> Any:
    """Apply a function to all that is inside tuples, lists, dicts and slices."""
    kind = type(value)
    if kind in (tuple, list, List):
        return (tuple if kind is tuple else list)(mapped(function, x) for x in value)
    if kind in (dict, Dict):
        return {key: mapped(function, x) for key, x in value.items()}
    if kind is slice:
        return slice(*mapped(function, (value.start, value.stop, value.step)))
    return function(value)


def leaves(value: Any) -> list[Any]:
    found: list[Any] = []
    mapped(found.append, value)
    return found


def pinned(value: Any) -> Any:
    """With real numbers in place of their stand-ins."""
    return mapped(lambda x: x._pinned() if isinstance(x, Number) else x, value)
