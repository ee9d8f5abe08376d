"""The stand-in for a library's object whose state finchlite cannot follow."""

import copy
import logging
import operator
import random
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from finchlite.capture.draws import GENERATORS, drawn
from finchlite.capture.origins import LOGGING, NUMERIC, PURE, is_library, package_of
from finchlite.capture.proxy import Proxy
from finchlite.capture.tape import OUTSIDE, Tape

#: Methods whose result does not matter. They are called in the body.
_UPDATES = {"append", "appendleft", "extend", "add", "update", "discard", "put", "clear"}
_UPDATES |= {"write", "writelines", "flush", *LOGGING}
_GROWING = "append", "appendleft", "add", "extend", "insert", "heappush", "insort_right"
#: The example of a list is made at least this long, so that its last few items can be read.
_EXAMPLE_LENGTH = 8
#: Methods that change nothing, in whichever library. They are called in the prologue.
_LOOKUPS = {
    *("get", "count", "index", "keys", "items", "values", "issubset", "union", "isEnabledFor"),
    *("astype", "detach", "item", "reshape", "to_numpy", "tolist", "sum", "min", "max", "mean"),
    *("std", "var", "dot", "solve", "matvec", "rmatvec", "matmat", "query", "apply", "as_matrix"),
    *("pdf", "logpdf", "pmf", "logpmf", "cdf", "sf", "ppf", "evaluate", "derivative", "deriv"),
}


class Opaque(Proxy):
    """Such as a set, a file, a logger or a random generator."""

    def __init__(
        self, tape: Tape, name: str, *, is_late: bool = False, is_own: bool = False
    ) -> None:
        self._tape, self._name, self._kind = tape, name, type(tape.values[name])
        #: Whether the body has made or changed it, so that the prologue cannot read it.
        self._is_late = is_late
        #: Whether the function has made it, so that the tape has an example that may be changed.
        self._is_own = is_own
        self._twin: Any = None

    def _read(self, function: Any, /, *arguments: Any, **options: Any) -> Any:
        holds_arrays = package_of(self._kind) not in PURE
        self._is_late |= holds_arrays and OUTSIDE in self._tape.written
        return self._tape.routine(function, (self, *arguments), options)

    def __getattr__(self, name: str) -> Any:
        member = getattr(self._kind, name, None)
        if name.startswith("__") and member is None:
            raise AttributeError(f"{self._kind.__name__!r} object has no attribute {name!r}")
        if not callable(member):
            return self._read(getattr, name)
        return partial(self._call, name, member)

    def _call(self, name: str, member: Any, /, *arguments: Any, **options: Any) -> Any:
        tape, kind = self._tape, self._kind
        if issubclass(kind, GENERATORS):
            if self._twin is None:
                real = tape.values[self._name]
                self._twin = real if isinstance(real, random.SystemRandom) else copy.deepcopy(real)
            self._is_late = True  # its state can no longer be read
            return drawn(tape, member, getattr(self._twin, name), arguments, options, self)
        if self._is_own and not _is_pure(kind, name):
            return self._update(name, member, *arguments, **options)
        if name in _UPDATES and package_of(kind) not in NUMERIC:
            self._is_late = not issubclass(kind, logging.Logger)
            tape.effect(member, (self, *arguments), options)
            return None
        if _is_pure(kind, name):
            return self._read(member, *arguments, **options)
        raise tape.refuse_effect(f"{kind.__name__}.{name}")

    def _update(self, name: str, member: Any, /, *arguments: Any, **options: Any) -> Any:
        """The example only grows, so that it shows the type of any item that there may be."""
        tape: Any = self._tape

        def on_example(own: Any, /, *rest: Any, **named: Any) -> Any:
            if name not in _GROWING:
                return member(copy.deepcopy(own), *rest, **named)
            member(own, *rest, **named)
            if self._kind is not set:
                own.extend([*own][-1:] * (_EXAMPLE_LENGTH - len(own)))
            return None

        example = tape.example_result(on_example, (self, *arguments), options, name)
        return tape.late(tape.effect(member, (self, *arguments), options), example)

    def _size(self) -> Any:
        return self._read(len)

    def __setattr__(self, name: str, value: Any) -> None:
        if not name.startswith("_"):
            raise self._tape.refuse_effect(f"{self._kind.__name__}.{name} = ...")
        object.__setattr__(self, name, value)

    def __call__(self, /, *arguments: Any, **options: Any) -> Any:
        return self.__getattr__("__call__")(*arguments, **options)

    def __getitem__(self, key: Any) -> Any:
        return self._read(operator.getitem, key)

    def __setitem__(self, key: Any, value: Any) -> None:
        if not self._is_own or key is ...:
            raise self._tape.refuse_effect(f"this update of a {self._kind.__name__}")
        if self._kind is list:
            self._tape.values[self._name][:1] = [self._tape.example(value)] * 2
        self._tape.effect(operator.setitem, (self, key, value), {})

    def __neg__(self) -> Any:
        return self._read(operator.neg)

    def __contains__(self, item: Any) -> bool:
        if issubclass(self._kind, Iterator):
            next(self)
        return self._read(operator.contains, item)

    def __iter__(self) -> Any:
        if self._is_late and not issubclass(self._kind, Iterator):
            return map(self.__getitem__, range(len(self)))
        return self if issubclass(self._kind, Iterator) else iter(self._read(tuple))

    def __next__(self) -> Any:
        raise self._tape.refuse_effect(f"next() of a {self._kind.__name__}")

    def __len__(self) -> int:
        return operator.index(self._read(len))

    def __bool__(self) -> bool:
        return issubclass(self._kind, GENERATORS) or bool(self._read(bool))

    def __eq__(self, other: Any) -> Any:
        return other is self or self._read(operator.eq, other)

    __hash__ = object.__hash__

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self._read(np.asarray), dtype)

    def __array_ufunc__(self, ufunc: Any, method: str, *operands: Any, **options: Any) -> Any:
        return self._tape.routine(getattr(ufunc, method), operands, options)

    def __format__(self, specification: str) -> str:
        return self._tape.text(format, self, specification)

    def __str__(self) -> str:
        return self._tape.text(str, self)

    def __repr__(self) -> str:
        return self._tape.text(repr, self)


def _is_pure(kind: type, name: str) -> bool:
    if name == "__call__":  # `np.vectorize` calls the user's code, which may have effects
        return package_of(kind) in NUMERIC and kind is not np.vectorize
    is_queue = package_of(kind) in ("queue", "multiprocessing", "asyncio")
    return name in _LOOKUPS and is_library(kind) and not is_queue


def _operator(function: Any, *, is_reflected: bool = False) -> Any:
    def method(self: Opaque, other: Any) -> Any:
        if not is_library(self._kind) and not issubclass(self._kind, str | int):
            raise self._tape.refuse(f"fl.jit cannot compute with a {self._kind.__name__}")
        return self._read((lambda a, b: function(b, a)) if is_reflected else function, other)

    return method


def _in_place(function: Any) -> Any:
    def method(self: Opaque, other: Any) -> Any:
        if not self._is_own:
            raise self._tape.refuse_effect(f"this update of a {self._kind.__name__}")
        if self._kind is not list:
            return self._update(function.__name__, function, other)
        if function is operator.iadd:
            self.extend(other)
        else:
            self._tape.effect(function, (self, other), {})
        return self

    return method


for _name in ("add", "sub", "mul", "truediv", "matmul", "and", "or", "pow"):
    _function = getattr(operator, f"__{_name}__")
    setattr(Opaque, f"__{_name}__", _operator(_function))
    setattr(Opaque, f"__r{_name}__", _operator(_function, is_reflected=True))
    setattr(Opaque, f"__i{_name}__", _in_place(getattr(operator, f"__i{_name}__")))
for _name in ("ne", "lt", "le", "gt", "ge"):
    setattr(Opaque, f"__{_name}__", _operator(getattr(operator, _name)))
