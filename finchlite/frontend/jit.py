"""`fl.lazy`, `fl.compute` and `fl.jit`: several operations, planned and fused as one."""

import copy
import dataclasses
import functools
import io
import os
import pickle
import sys
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass
from operator import attrgetter
from types import MethodType
from typing import Any

import cloudpickle
import numpy as np

from finchlite import config, pickling
from finchlite.algebra.ftypes import is_scalar
from finchlite.errors import ArgumentError
from finchlite.frontend.array import (
    Array,
    StaticArgument,
    copied_captures,
    finished,
    holding,
    is_tracing,
    plain,
    require_untraced,
    term_of,
)
from finchlite.frontend.execution import Recording, evaluate, remember
from finchlite.frontend.values import input_term, signature
from finchlite.logic.elementwise import stored
from finchlite.logic.terms import Input, Term
from finchlite.tensors.interchange import is_scipy


def lazy(x: Any, /) -> Array:
    """An `Array` on which operations wait for `compute`. It holds `x` by reference."""
    return holding(term_of(plain(np.asarray(x) if is_scalar(x) else x)[0]))


def compute(x: Any, /) -> Any:
    """The value of a pending `Array`, or of a tuple of them, which then share their work."""
    values = (
        [plain(item)[0] for item in x]
        if type(x) in (tuple, list) and any(map(_is_array, x))
        else None
    )
    if is_tracing.get():
        return lazy(x) if values is None else type(x)(holding(term_of(value)) for value in values)
    terms = [term_of(value) for value in values or [plain(x)[0]]]
    for term in terms:
        require_untraced(term)
    results = list(map(holding, evaluate(terms)[0]))
    return results[0] if values is None else type(x)(results)


def jit(function: Callable[..., Any], /) -> "Jitted":
    """Trace a function of arrays once for each set of FTypes and shapes, and fuse what it does.

    Arrays and numbers are traced, also inside dicts, lists, tuples and dataclasses. Bools,
    strings, tuples of integers and other objects are constants. So is an integer that serves as an
    axis or a count, or that Python does arithmetic on.
    """
    if not callable(function):
        raise ArgumentError(f"fl.jit takes a function, not a {type(function).__name__}")
    return Jitted(function)


@dataclass
class _Trace:
    recording: Recording
    #: Builds the function's result from an iterator over the arrays in it.
    rebuild: Callable[[Iterator[Any]], Any]
    #: The captured matrices whose storage is fetched anew for each call, with their signatures.
    captured: list[tuple[Any, Hashable]]

    def __call__(self, values: list[Any], threads: int) -> list[Any] | None:
        for matrix, expected in self.captured:
            if signature(storage := plain(matrix)[0]) != expected:
                return None
            values = [*values, storage]
        return self.recording(values, threads)


class Jitted:
    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        self._traces: dict[Hashable, _Trace] = {}
        #: For each structure of arguments, the integers among them whose values tracing needed.
        self._static: dict[Hashable, frozenset[int]] = {}
        #: The copies that have this in common, and equal contents, are one in each process.
        self._origin = os.urandom(16)
        functools.update_wrapper(self, function, updated=())

    def __reduce__(self) -> Any:
        """By name if it can be imported. Otherwise by value, whatever the pickler."""
        if _is_importable(self):
            return self.__qualname__  # type: ignore[attr-defined]
        payload = _Pickler.dumps(self)
        return _unpickled, (self._origin, pickling.digest(payload), payload)

    def __setstate__(self, state: tuple[Callable[..., Any]]) -> None:
        Jitted.__init__(self, *state)

    def __copy__(self, memo: Any = None) -> "Jitted":
        return self  # as with any function

    __deepcopy__ = __copy__

    def __dask_tokenize__(self) -> Any:
        return "finchlite.jit", pickling.digest(_Describer.dumps(self))

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def __repr__(self) -> str:
        return f"<jit {getattr(self, '__name__', self._function)}>"

    def __call__(self, /, *arguments: Any, **keywords: Any) -> Any:
        if is_tracing.get():
            return self._function(*arguments, **keywords)
        call = _Call()
        for argument in arguments:
            call.flatten(argument)
        if keywords:
            call.flatten(keywords)
        if call.is_pending:  # it joins the expression that it is part of
            return self._traced(
                call,
                arguments,
                keywords,
                [holding(term_of(x)) if type(x) is not int else x for x in call.values],
            )
        options = config.current()
        key: Hashable = (options.backend, len(arguments), *call.key)
        try:
            static = self._static.get(key) if self._static else None
            trace = self._traces.get((key, *(call.values[x] for x in static)) if static else key)
        except TypeError as error:
            raise ArgumentError(
                f"an argument of {self!r} is neither an array nor a constant: {error}"
            ) from None
        if trace is None or (results := trace(call.values, options.threads)) is None:
            trace, results = self._trace(call, key, arguments, keywords)
        return trace.rebuild(iter([finished(x, call.has_array) for x in results]))

    def _trace(
        self, call: "_Call", key: Hashable, arguments: Any, keywords: Any
    ) -> tuple[_Trace, list[Any]]:
        tokens = [object() for _ in call.values]
        static = self._static.get(key, frozenset())
        while True:
            leaves = [
                x if place in static else holding(input_term(x, tokens[place]))
                for place, x in enumerate(call.values)
            ]
            copies: list[tuple[Any, Any]] = []
            token = copied_captures.set(copies)
            try:
                result = self._traced(call, arguments, keywords, leaves)
                break
            except StaticArgument as needed:
                static |= {tokens.index(needed.args[0])}
                remember(self._static, key, static)
            finally:
                copied_captures.reset(token)
        terms: list[Term] = []
        rebuild = _collected(result, terms)
        results, recording = evaluate(terms, [*tokens, *(id(own) for own, _ in copies)])
        remember(
            self._traces,
            (key, *(call.values[x] for x in static)) if static else key,
            trace := _Trace(recording, rebuild, [(x, signature(own)) for own, x in copies]),
        )
        return trace, results

    def _traced(self, call: "_Call", arguments: Any, keywords: Any, leaves: list[Any]) -> Any:
        rest = iter(leaves)
        arguments, keywords = [_replaced(x, rest) for x in arguments], _replaced(keywords, rest)
        token = is_tracing.set(True)
        try:
            return self._function(*arguments, **keywords)
        finally:
            is_tracing.reset(token)


class _Pickler(cloudpickle.Pickler):
    """Takes a jit function and those that it calls, which may call it in turn, without traces."""

    @classmethod
    def dumps(cls, function: Jitted) -> bytes:
        cls(file := io.BytesIO()).dump(function)
        return file.getvalue()

    def reducer_override(self, value: Any) -> Any:
        if type(value) is Jitted and not _is_importable(value):
            return object.__new__, (Jitted,), (value._function,)
        return super().reducer_override(value)


class _Describer(_Pickler):
    """Writes the same bytes for a function and its copy, in which fewer equal values are shared."""

    def persistent_id(self, value: Any) -> bytes | None:
        if isinstance(value, str | np.dtype):
            return repr(value).encode()
        is_known = type(value) is np.ndarray or hasattr(type(value), "__dask_tokenize__")
        if is_known and type(value) is not Jitted:
            return repr(pickling.token(value)).encode()
        return None


def _is_importable(function: Any) -> bool:
    module = function.__module__ or "__main__"
    by_value = ("__main__", "__mp_main__", *cloudpickle.list_registry_pickle_by_value())
    if any(f"{module}.".startswith(f"{name}.") for name in by_value):
        return False
    try:
        return attrgetter(function.__qualname__)(sys.modules.get(module)) is function
    except AttributeError:
        return False


def _unpickled(origin: bytes, digest: str, payload: bytes) -> Jitted:
    if "function" not in (common := pickling.shared((origin, digest), len(payload))):
        function = pickle.loads(payload)
        function._origin = origin
        common.setdefault("function", function)
    return common["function"]


class _Call:
    """The traced values among a call's arguments, and a key to all the rest."""

    __slots__ = ("has_array", "is_pending", "key", "values")

    def __init__(self) -> None:
        self.key: list[Any] = []
        self.values: list[Any] = []
        self.has_array = self.is_pending = False

    def flatten(self, x: Any) -> None:
        if type(x) is np.ndarray or _is_traced(x):
            x, is_array = plain(x)
            self.has_array |= is_array
            self.is_pending |= isinstance(x, Term)
            self.key.append(signature(x))
            self.values.append(x)
        elif isinstance(x, dict):
            self.key.append((dict, *x))
            for item in x.values():
                self.flatten(item)
        elif _is_container(x):
            self.key.append((type(x), len(items := _items(x))))
            for item in items:
                self.flatten(item)
        else:
            # 2 equals 2.0, so the fields' types count too.
            self.key.append((None, type(x), x, *map(type, _items(x) if _is_record(x) else ())))


def _is_array(x: Any) -> bool:
    if isinstance(x, np.ndarray | Array):
        return True
    return not isinstance(x, type | np.generic) and (
        is_scipy(x) or any(hasattr(x, name) for name in ("__array__", "__dlpack__", "ftype"))
    )


def _is_traced(x: Any) -> bool:
    if isinstance(x, list):
        return bool(x) and all(
            is_scalar(item) or (isinstance(item, list) and _is_traced(item)) for item in x
        )
    if isinstance(x, int):
        return type(x) is int and -(2**63) <= x < 2**63
    return is_scalar(x) or _is_array(x)


def _is_record(x: Any) -> bool:
    return dataclasses.is_dataclass(x) and not isinstance(x, type)


def _items(x: Any) -> list[Any]:
    if _is_record(x):
        return [getattr(x, field.name, None) for field in dataclasses.fields(x)]
    return list(x.values() if isinstance(x, dict) else x)


def _has_array(x: Any) -> bool:
    return _is_array(x) or (
        (_is_record(x) or isinstance(x, dict | list | tuple)) and any(map(_has_array, _items(x)))
    )


def _is_container(x: Any) -> bool:
    if _is_record(x):
        return _has_array(x)
    return isinstance(x, list) or (
        isinstance(x, tuple) and not all(type(item) is int for item in x)
    )


def _like(container: Any, items: list[Any]) -> Any:
    if isinstance(container, dict):
        return dict(zip(container, items, strict=True))
    if _is_record(container):
        record = copy.copy(container)
        for field, item in zip(dataclasses.fields(record), items, strict=True):
            object.__setattr__(record, field.name, item)
        return record
    return type(container)(*items) if hasattr(container, "_fields") else type(container)(items)


def _replaced(x: Any, leaves: Iterator[Any]) -> Any:
    if _is_traced(x):
        return next(leaves)
    if isinstance(x, dict) or _is_container(x):
        return _like(x, [_replaced(item, leaves) for item in _items(x)])
    return x


def _collected(result: Any, terms: list[Term]) -> Callable[[Iterator[Any]], Any]:
    """Add the terms of a result's arrays to a list, and give what builds it again."""
    if _is_array(result):
        term = term_of(plain(result)[0])
        terms.append(stored(term) if isinstance(term, Input) and not term.is_traced else term)
        return next
    if not (isinstance(result, dict | tuple) or _is_container(result)):
        return lambda _: result
    parts = [_collected(item, terms) for item in _items(result)]
    empty = _like(result, [None] * len(parts))
    return lambda values: _like(empty, [part(values) for part in parts])
