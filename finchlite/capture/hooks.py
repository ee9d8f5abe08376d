"""What rewritten code calls in place of conversions, tests and subscripts."""

import builtins
import functools
import operator
from abc import ABCMeta
from collections import deque
from collections.abc import Callable, Hashable, Iterator
from functools import partial
from types import BuiltinMethodType
from typing import Any

import numpy as np

from finchlite.algebra.ftypes import is_scalar
from finchlite.capture import scalars
from finchlite.capture.arrays import Traced
from finchlite.capture.characters import Character
from finchlite.capture.containers import List, leaves
from finchlite.capture.iterables import MAKERS
from finchlite.capture.library import LibraryFunction
from finchlite.capture.numbers import Number, computed, is_number, number_of
from finchlite.capture.opaque import Opaque
from finchlite.capture.origins import package_of
from finchlite.capture.proxy import Maybe, kind_of
from finchlite.capture.state import UNBOUND
from finchlite.capture.tape import Restart, Signal
from finchlite.errors import DTypeError, ShapeError, UnboundError
from finchlite.logic.sizes import agree, is_late

_CONVERSIONS = int, float, complex


class Hooks:
    Signal = Signal

    def __init__(self, tape: Any) -> None:
        self.tape = tape
        #: For each list that the traced code has made: itself, and where it was made.
        self.lists: dict[int, tuple[list[Any], Hashable]] = {}
        self._callees: dict[int, Any] = {
            id(x): partial(self._converted, x) for x in (*_CONVERSIONS, *np.sctypeDict.values())
        }
        own: dict[Any, Any] = {
            bool: self._bool,
            len: self._length,
            sum: self._sum,
            next: self._next,
        }
        own |= {x: partial(self._extreme, x) for x in (min, max)}
        own |= {x: partial(self._reduced, x) for x in (any, all)}
        own |= {range: self._range, ord: lambda x: x._code if type(x) is Character else ord(x)}
        own[np.ndarray] = partial(self._numeric, np.ndarray)
        self._callees |= {id(function): hook for function, hook in own.items()}

    def bound(self, value: Any) -> Any:
        return self.load(value) if type(value) is Maybe and value.absent is UNBOUND else value

    def load(self, value: Any) -> Any:
        if type(value) is not Maybe:
            return value
        error, what = (
            (DTypeError, "is None") if value.absent is None else (UnboundError, "has no value")
        )
        self.tape.require(
            scalars.expression_of(value.flag), error, f"a variable on this line {what}"
        )
        return value.value

    def is_none(self, value: Any) -> Any:
        if isinstance(value, Opaque) and value._is_late and value._kind is type(None):
            return self.tape.routine(operator.is_, (value, None), {})
        return self.negated(value.flag) if type(value) is Maybe else value is None

    def truth(self, value: Any) -> Any:
        """A bool, or the stand-in for a late one, or for an array of one element."""
        if type(value) is Maybe:
            return self.tape.flow.choose(
                (0, 0, "None"), value.flag, lambda: self.truth(value.value), lambda: False
            )
        if isinstance(value, Traced):
            if not all(agree(size, 1) for size in value.shape):
                raise ShapeError(
                    f"the truth of an array of shape {value.shape} is ambiguous; use .any() or "
                    ".all()"
                )
            value = self.tape.scalar(value if value.dtype == bool else value != 0)
        elif isinstance(value, Opaque) and value._is_late:
            value = self.tape.routine(bool, (value,), {})
        if not (isinstance(value, Number) and value._is_late):
            return bool(value)
        return value if value._kind in (bool, np.bool) else value != 0

    def _bool(self, value: Any = False) -> Any:
        truth = self.truth(value)
        return computed(self.tape, bool, truth) if isinstance(truth, Number) else truth

    def negated(self, truth: Any) -> Any:
        return computed(self.tape, operator.not_, truth) if isinstance(truth, Number) else not truth

    def compared(self, is_equal: bool, a: Any, b: Any) -> Any:
        """`==` or `!=`, which for tuples would ask for the truth of each comparison."""
        if not (type(a) is type(b) is tuple and len(a) == len(b) and _has_late((a, b))):
            return a == b if is_equal else a != b
        tests = (self.truth(self.compared(True, x, y)) for x, y in zip(a, b, strict=True))
        same = self._bool(functools.reduce(operator.and_, tests))
        return same if is_equal else self.negated(same)

    def contains(self, item: Any, items: Any) -> Any:
        if isinstance(items, Traced):
            return self._bool((items == item).any())
        is_listed = type(items) in (tuple, list, set, frozenset)
        if (is_listed and _has_late(item)) or (type(item) is Character and type(items) is str):
            tests = (self.truth(self.compared(True, item, x)) for x in items)
            return self._bool(functools.reduce(operator.or_, tests, False))
        if isinstance(items, Opaque) and not issubclass(items._kind, Iterator):
            return items._read(operator.contains, item)
        return item in items

    def formatted(self, text: str, values: Any) -> Any:
        if _has_late(values):
            return self.tape.text(operator.mod, text, values)
        return text % values

    def unpacked(self, value: Any, count: int) -> Any:
        if isinstance(value := self.load(value), Traced) and value.ndim and is_late(value.shape[0]):
            agree(value.shape[0], count)
            return [value[n] for n in range(count)]
        return value

    def item(self, owner: Any, key: Any) -> Any:
        """A table of numbers can be indexed by what is only known at run time."""
        if type(owner) not in (list, tuple, List, np.ndarray, str) or not _has_late(key):
            return owner[key]
        if type(owner) is str:
            return owner[key] if type(key) is slice else Character.of(self.tape, owner, key)
        if type(owner) is np.ndarray:
            return self.tape.constant_array(owner)[key]
        is_outside = type(owner) is List and owner._is_numeric()
        items = leaves(self.tape.values[owner._source] if is_outside else owner)
        kinds = set(map(type, items))
        if type(key) in (slice, tuple) or len(kinds) != 1 or not is_scalar(items[0]):
            return owner[key]
        try:
            table = np.asarray(self.tape.values[owner._source] if is_outside else owner)
        except ValueError:  # its rows differ in length
            return owner[key]
        if table.dtype.hasobject or (table.ndim > 1 and self.tape.flow.can_unroll(key)):
            return owner[key]
        array = self._numeric(np.asarray, owner) if is_outside else self.tape.constant_array(table)
        return array[key] if table.ndim > 1 else self._converted(*kinds, array[key])

    def new_list(self, site: Hashable, items: Any) -> Any:
        site = self.tape.flow.located(site)
        if type(items) in (list, deque, set) and site in self.tape.hints.late_lists:
            return self.tape.late_list(items)
        self.lists[id(items)] = items, site
        return items

    def leave_to_python(self, items: Any) -> None:
        """For a set or a heap that a compiled loop uses, since it orders its items by value."""
        if self.tape.region and (known := self.lists.get(id(items))):
            self.tape.hints.late_lists.add(known[1])
            raise Restart

    def is_builtin(self, value: Any, name: str) -> bool:
        return value is getattr(builtins, name)

    def iterable(self, function: Any) -> Any:
        real = function._real if isinstance(function, LibraryFunction) else function
        if maker := MAKERS.get(real) if isinstance(real, type) else None:
            return partial(maker, self.tape)
        return self.callee(function)

    def callee(self, function: Any) -> Any:
        if hook := self._callees.get(id(function)):
            return hook
        if type(function) is BuiltinMethodType and type(function.__self__) is set:
            self.leave_to_python(function.__self__)
        is_class = type(function) is type or isinstance(function, ABCMeta)
        if (
            is_class
            and (
                package_of(function) == "scipy" or function in (np.poly1d, np.matrix, np.vectorize)
            )
            and not issubclass(function, BaseException)
        ):
            return partial(self._numeric, function)
        return function

    def _numeric(self, function: Any, /, *arguments: Any, **options: Any) -> Any:
        return self.tape.numeric(function, arguments, options)

    def _converted(self, kind: Any, /, *arguments: Any, **options: Any) -> Any:
        if not any(isinstance(x, Number | Traced) for x in arguments):
            is_late_object = any(isinstance(x, Opaque) and x._is_late for x in arguments)
            return (
                self.tape.routine(kind, arguments, options)
                if is_late_object
                else kind(*arguments, **options)
            )
        if isinstance(first := arguments[0], Traced) and kind not in _CONVERSIONS and first.ndim:
            return first.astype(kind)
        given = [self.tape.scalar(x) if isinstance(x, Traced) else x for x in arguments]
        if len(given) == 1 and kind_of(given[0]) is kind:
            return given[0]
        result = computed(self.tape, kind, *given, **options)
        self.tape.flow.note_derived(result, kind, given[0])
        return result

    def _range(self, *bounds: Any) -> Any:
        return MAKERS[range](self.tape, *bounds) if _has_late(bounds) else range(*bounds)

    def _length(self, value: Any) -> Any:
        if isinstance(value, Traced) and value.ndim:
            return number_of(value.shape[0])
        return value._size() if isinstance(value, Opaque) else len(value)

    def _next(self, iterator: Any, *default: Any) -> Any:
        self.tape.flow.require_fresh(iterator)
        return next(iterator, *default)

    def _sum(self, items: Any, /, start: Any = 0) -> Any:
        if isinstance(items, Traced) and items.ndim:
            return start + items.sum(0, None if items.dtype == bool else items.dtype)
        if isinstance(items, Opaque) and items._is_late:
            return self.tape.routine(sum, (items, start), {})
        return sum(items, start)

    def _reduced(self, function: Callable[..., Any], items: Any) -> Any:
        if isinstance(items, Traced) and items.ndim == 1:
            return self._bool(getattr(items, function.__name__)())
        if type(items) in (list, tuple) and any(isinstance(x, Number | Traced) for x in items):
            combine = operator.or_ if function is any else operator.and_
            return self._bool(functools.reduce(combine, map(self.truth, items)))
        return function(items)

    def _extreme(self, function: Any, /, *arguments: Any, **options: Any) -> Any:
        items = arguments[0] if len(arguments) == 1 else arguments
        if isinstance(items, Traced) and items.ndim == 1 and not options:
            if items.dtype.kind != "f":
                return getattr(items, function.__name__)()
            # Python passes over a NaN, unless it comes first.
            first = items[0]
            return getattr(np.where(items == items, items, first), function.__name__)()
        if isinstance(items, Opaque) and items._is_late:
            return self.tape.routine(function, arguments, options)
        is_plain = type(items) in (tuple, list) and items and not options
        if not is_plain or not all(
            is_number(x) or (isinstance(x, Traced) and not x.ndim) for x in items
        ):
            return function(*arguments, **options)
        given = (self.tape.scalar(x) if isinstance(x, Traced) else x for x in items)
        if not any(isinstance(x, Number | Traced) for x in items):
            return function(items)
        return functools.reduce(partial(scalars.extreme, self.tape, function), given)


def _has_late(value: Any) -> bool:
    """Whether it is, or holds, an array or a scalar that only the body knows."""
    parts = leaves(value)
    return any(
        isinstance(x, Traced | Character) or (isinstance(x, Number) and x._is_late) for x in parts
    )
