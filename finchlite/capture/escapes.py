"""Mutable objects that a traced function makes, and then returns or stores.

Each call makes a real one and fills it. It is filled again if the function changes it afterwards.
"""

import copy
import operator
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable, Iterator
from types import SimpleNamespace
from typing import Any

import numpy as np

from finchlite.capture.adapters import rebuilt
from finchlite.capture.objects import Instance, contents_of, real_class
from finchlite.capture.origins import is_library
from finchlite.capture.tape import Tape
from finchlite.tensors.interchange import is_scipy

_CONTAINERS = list, dict, set, deque, OrderedDict, defaultdict, Counter


def escape(tape: Tape, value: Any) -> "Escaped | None":
    """None if the value is not a mutable object that can be made again."""
    if type(value) in _CONTAINERS or (isinstance(value, dict) and is_library(type(value))):
        return _Container(tape, value)
    if isinstance(value, Instance | SimpleNamespace):
        return _Object(tape, value)
    if isinstance(value, np.ndarray) and not value.dtype.hasobject:
        owner = value.base
        is_view = type(value) is type(owner) is np.ndarray and owner.flags.forc
        return (_NumPyView if is_view else _NumPyArray)(tape, value)
    return Escaped(tape, value) if is_scipy(value) else None


class Escaped:
    def __init__(self, tape: Tape, value: Any) -> None:
        self.tape, self.value, self.name = tape, value, tape.variable()
        self.stored: Any = []

    def created(self, real: Callable[[Any], str]) -> str:
        """An expression for the new object, before its items are put in."""
        return self.tape.call_text(copy.deepcopy, self.tape.constant(copy.deepcopy(self.value)))

    def _stores(self, real: Callable[[Any], str]) -> Iterator[str]:
        return iter(())

    def has_changed(self, *parts: Any) -> bool:
        """Whether these lists and dicts hold other objects than the last time."""
        values = (part.values() for part in parts if isinstance(part, dict))
        old, self.stored = self.stored, [x for part in (*parts, *values) for x in part]
        return len(old) != len(self.stored) or not all(map(operator.is_, old, self.stored))


class _NumPyArray(Escaped):
    def created(self, real: Callable[[Any], str]) -> str:
        self.stored = self.value.tobytes()
        return self.tape.call_text(copy.copy, self.tape.constant(copy.copy(self.value)))

    def _stores(self, real: Callable[[Any], str]) -> Iterator[str]:
        if self.stored != (contents := self.value.tobytes()):
            self.stored = contents
            yield f"{self.name}[...] = {self.tape.constant(self.value.copy())}"


class _NumPyView(Escaped):
    def created(self, real: Callable[[Any], str]) -> str:
        view, constant = self.value, self.tape.constant
        offset = view.ctypes.data - view.base.ctypes.data
        layout = constant((view.shape, view.dtype, offset, view.strides))
        return self.tape.call_text(_view, real(view.base), f"*{layout}")


def _view(owner: Any, shape: Any, dtype: np.dtype, offset: int, strides: Any) -> np.ndarray:
    return np.ndarray(shape, dtype, np.asarray(owner).ravel("K").view(np.uint8), offset, strides)


class _Container(Escaped):
    def created(self, real: Callable[[Any], str]) -> str:
        if type(self.value) in (list, dict):
            return f"{type(self.value).__name__}()"
        empty = copy.copy(self.value)
        empty.clear()
        return self.tape.call_text(copy.copy, self.tape.constant(empty))

    def _stores(self, real: Callable[[Any], str]) -> Iterator[str]:
        was_filled = bool(self.stored)
        if self.has_changed(self.value):
            fill = "update" if isinstance(self.value, dict | set) else "extend"
            line = f"{self.name}.{fill}({_display(self.value, real)})"
            yield from [f"{self.name}.clear()", line] if was_filled else [line]


class _Object(Escaped):
    def created(self, real: Callable[[Any], str]) -> str:
        kind = self.tape.constant(real_class(type(self.value)))
        return self.tape.call_text(rebuilt, kind, "{}", "()")

    def _stores(self, real: Callable[[Any], str]) -> Iterator[str]:
        contents = contents_of(self.value) if isinstance(self.value, Instance) else None
        if self.has_changed(*(parts := (vars(self.value), contents or ()))):
            texts = [_display(part, real) for part in parts]
            yield self.tape.call_text(rebuilt, f"type({self.name})", *texts, self.name)


def _display(items: Any, real: Callable[[Any], str]) -> str:
    if isinstance(items, dict):
        return f"{{{', '.join(f'{real(key)}: {real(x)}' for key, x in items.items())}}}"
    return f"[{', '.join(map(real, items))}]"
