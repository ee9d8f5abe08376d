"""From stand-ins back to real values: for results, stores and the arguments of calls."""

import inspect
import re
import sys
from collections import Counter
from collections.abc import Callable
from enum import Enum
from functools import partial
from types import MethodType, ModuleType
from typing import Any

import numpy as np

from finchlite.arrays import links
from finchlite.arrays.array import Array, as_array, holding, link
from finchlite.arrays.operations import finished
from finchlite.capture.arrays import Traced
from finchlite.capture.computation import Computation
from finchlite.capture.escapes import Escaped, escape
from finchlite.capture.memory import Memory, in_own_memory
from finchlite.capture.numbers import Number, number_of
from finchlite.capture.opaque import Opaque
from finchlite.capture.origins import is_library
from finchlite.capture.proxy import Fixed, Maybe
from finchlite.capture.tape import Tape
from finchlite.capture.variants import SciPyArray
from finchlite.logic.elementwise import stored
from finchlite.logic.instances import is_stretch
from finchlite.logic.terms import Input, Term
from finchlite.tensors.interchange import is_scipy, is_scipy_class

#: In a string, one of these private characters marks where the text of a variable goes.
_FIRST_MARK = 0xF0000
#: The rest of a placeholder has the characters of a printed array, so that an edit of the string
#: damages it, and is noticed.
_BEFORE, _AFTER = "[", "-0123456789.e+, \uf8f1]"


class Outputs:
    """Spells values as expressions of the body. Their arrays are then computed in one plan."""

    def __init__(self, tape: Tape, memory: Memory, *, has_short_texts: bool) -> None:
        self.tape, self.memory, self._has_short_texts = tape, memory, has_short_texts
        #: The variable that each placeholder stands for.
        self.texts: dict[str, str] = {}
        #: The placeholders that have not been seen again, and so may have been cut up or compared.
        self.unused_texts: set[str] = set()
        self.has_stores = False
        self._arrays: dict[int, tuple[Traced, str]] = {}
        #: The views that have been passed out before.
        self._views: dict[int, tuple[Traced, str]] = {}
        self._lines: list[str] = []
        #: By id, the mutable objects that the function has made and passed out.
        self._escaped: dict[int, Escaped] = {}

    def placeholder(self, name: str) -> str:
        """What the traced function sees in place of a string that the body makes."""
        mark = chr(_FIRST_MARK + len(self.texts))
        text = mark if self._has_short_texts else f"{_BEFORE}{mark}{_AFTER}"
        self.texts[text] = name
        self.unused_texts.add(text)
        return text

    def has_placeholder(self, value: Any) -> bool:
        return type(value) is str and any(text in value for text in self.texts)

    def real(self, value: Any, wraps: bool | None = None) -> str:
        """`wraps` is given for a result, and says whether its arrays become `Array`s."""
        tape, kind = self.tape, type(value)

        def real(item: Any) -> str:
            return self.real(item, wraps)

        if isinstance(value, Traced):
            return self._array(value, wraps)
        if isinstance(value := number_of(value), Number | Opaque):
            return value._name
        if kind is Fixed:
            return tape.constant(value.value)
        if kind is Maybe:
            return f"({real(value.value)} if {real(value.flag)} else None)"
        if origin := tape.origin(value):
            return origin
        if self.has_placeholder(value):
            parts = re.split(f"({'|'.join(map(re.escape, self.texts))})", value)
            self.unused_texts.difference_update(parts)
            return " + ".join(self.texts.get(x) or tape.constant(x) for x in parts)
        if isinstance(value, tuple):
            items = f"({''.join(f'{real(x)}, ' for x in value)})"
            cls = tape.origin(kind) or tape.constant(kind)
            return items if kind is tuple else f"tuple.__new__({cls}, {items})"
        if kind is slice:
            return f"slice(*{real((value.start, value.stop, value.step))})"
        if kind is MethodType:
            return tape.call_text(MethodType, real(value.__func__), real(value.__self__))
        if name := self._escape(value, real):
            is_array = is_scipy(value) or (wraps and isinstance(value, np.ndarray))
            return tape.call_text(as_array, name) if is_array and wraps is not None else name
        if is_immutable(value):
            return tape.constant(value)
        raise tape.refuse(
            f"a {kind.__name__} that the function has made cannot leave fl.jit, since it may hold "
            "arrays that have no value; return or store the arrays themselves"
        )

    def _escape(self, value: Any, real: Callable[[Any], str]) -> str | None:
        if id(value) not in self._escaped:
            if (escaped := escape(self.tape, value)) is None:
                return None
            self._escaped[id(value)] = escaped
            created = escaped.created(real)
            self._lines.append(f"{escaped.name} = {created}")
            lines = list(escaped._stores(real))  # which adds those of its items first
            self._lines += lines
            self.tape.mutables.append(escaped)
        return self._escaped[id(value)].name

    def _array(self, array: Traced, wraps: bool | None) -> str:
        tape = self.tape
        if array._tape is not tape:
            raise tape.refuse("this array comes from another trace of fl.jit, and has no value")
        known = self._views if id(array) in self._views else self._arrays
        name = array._origin or known.setdefault(id(array), (array, tape.variable()))[1]
        is_array = issubclass(array._kind, Array)
        if wraps:
            return name if is_array else tape.call_text(as_array, name)
        if wraps is not None and (is_array or isinstance(array, SciPyArray)):
            return tape.call_text(_unwrapped, name)
        return name

    def flush(self) -> None:
        """Pass on the changes to outside objects that have been held back."""
        for mutable in self.tape.mutables:  # which may grow meanwhile
            lines = list(mutable._stores(self.real))
            self._lines += lines
            self.has_stores |= bool(lines)

    def compute(self, *, is_last: bool = False, stays_pending: bool = False) -> None:
        """Add the statements that the expressions so far depend on."""
        tape, arrays = self.tape, {name: array for array, name in self._arrays.values()}
        uses = Counter(id(x._base) for x in arrays.values())
        # At the end, an array that shares memory with no other is computed as it stands.
        alone = {
            name: tape.variable()
            for name, x in arrays.items()
            if is_last and x._base._name is None and uses[id(x._base)] == 1
        }
        self.memory.materialize([x._base for name, x in arrays.items() if name not in alone])
        if alone:
            terms = [_with_own_memory(arrays[name]._held) for name in alone]
            computation = Computation(tape, terms, stays_pending=stays_pending)
            tape.emit([f"[{', '.join(alone.values())}] = {computation.text(tape)}"])
        for name, array in arrays.items():
            value = alone.get(name) or self.memory.view_text(array._held)
            base, steps = array._base, array._steps
            if steps and value == base._name and self.memory.is_dense(base):
                value += "[...]"  # a view of the whole is another object
            is_numpy = array._kind is np.ndarray and array.ndim and not array._held.has_sparse
            if stays_pending or not is_numpy:
                value = converted_text(array, value)
            is_fixed_view = steps and all(isinstance(x, partial) for x in steps)
            if is_fixed_view and base._origin and base._kind is Array:
                value = tape.call_text(_linked, value, base._origin, tape.constant(steps))
            tape.emit([f"{name} = {value}"])
            if array._link:
                self._views[id(array)] = array, name
            elif name not in alone:
                self.memory.give_origin(array, name)
        tape.emit(self._lines)
        self._arrays, self._lines = {}, []


def converted_text(array: Traced, storage: str) -> str:
    kind = array._tape.constant(array._kind)
    return array._tape.call_text(converted, storage, kind, str(array._drops_zeros))


def converted(value: Any, kind: Any, drops_zeros: bool = False) -> Any:
    """The storage of an array, as the type that the function would have had without `fl.jit`."""
    if isinstance(value, Term) or issubclass(kind, Array):
        return holding(value)
    if hasattr(value, "ftype"):
        is_scipy_result = is_scipy_class(kind) and value.ftype.fill_value == 0
        if not is_scipy_result:
            return holding(value)
        matrix = holding(value).to_scipy()
        if drops_zeros and not matrix.data.all():
            (matrix := matrix.copy()).eliminate_zeros()
        if kind._format in ("csr", "csc") and matrix.format in ("csr", "csc"):  # as for A.T
            kind = getattr(sys.modules["scipy.sparse"], matrix.format + kind.__name__[3:], kind)
        return kind(matrix)
    if kind is np.matrix:
        return np.asarray(value).view(np.matrix)
    return np.asarray(value)[()] if issubclass(kind, np.generic) else np.asarray(value)


def _linked(view: Any, base: Array, steps: tuple[links.Step, ...]) -> Array:
    view = as_array(view)
    if type(base._held) is not np.ndarray:
        link(view, base, *steps)
    return view


def _unwrapped(array: Any) -> Any:
    """A dense result is NumPy's unless an argument was an `Array`, and a sparse one an `Array`."""
    array = as_array(array)
    return finished(array._held, False) if type(array._held) is np.ndarray else array


def _with_own_memory(term: Term) -> Term:
    source = links.behind_views(term)
    if term is source and isinstance(term, Input):
        return in_own_memory(term)[0]
    return stored(term) if isinstance(source, Input) or is_stretch(source) else term


def is_immutable(value: Any) -> bool:
    """Whether a value that is not a stand-in can be a constant of the replay."""
    kind = type(value)
    if isinstance(value, type):
        return is_library(value) or issubclass(value, BaseException | Enum)
    if inspect.isroutine(value):  # unless it holds values of its own
        is_bound = not isinstance(getattr(value, "__self__", None), ModuleType | None)
        return is_library(value) and not (is_bound or getattr(value, "__closure__", None))
    if kind is frozenset:
        return not any(isinstance(x, Number) for x in value)
    compares_by_value = kind.__hash__ not in (None, object.__hash__) and is_library(kind)
    is_singleton = value is None or value is Ellipsis or value is NotImplemented
    return compares_by_value or is_singleton or isinstance(value, Enum | np.dtype | np.ufunc)
