"""`fl.lazy`, `fl.compute` and `fl.jit`: several operations, planned and fused as one."""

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
    Captures,
    StaticArgument,
    captures,
    finished,
    holding,
    is_tracing,
    plain,
    require_untraced,
    term_of,
    tracing,
)
from finchlite.frontend.execution import Recording, evaluate, remember
from finchlite.frontend.structures import Call, collected, is_array_like, replaced
from finchlite.frontend.values import input_term, signature
from finchlite.logic.terms import Term


def lazy(x: Any, /) -> Array:
    """An `Array` on which operations wait for `compute`. It holds `x` by reference."""
    return holding(term_of(plain(np.asarray(x) if is_scalar(x) else x)[0]))


def compute(x: Any, /) -> Any:
    """The value of a pending `Array`, or of a tuple of them, which then share their work."""
    values = (
        [plain(item)[0] for item in x]
        if type(x) in (tuple, list) and any(map(is_array_like, x))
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
    #: The captured matrices that are copied anew for each call, with their signatures.
    captured: list[tuple[Any, Hashable]]
    guards: list[Callable[[], bool]]

    def __call__(self, values: list[Any], threads: int) -> list[Any] | None:
        if self.guards and not all(holds() for holds in self.guards):
            return None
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
        call = Call()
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
        self, call: Call, key: Hashable, arguments: Any, keywords: Any
    ) -> tuple[_Trace, list[Any]]:
        tokens = [object() for _ in call.values]
        static = self._static.get(key, frozenset())
        while True:
            leaves = [
                x if place in static else holding(input_term(x, tokens[place]))
                for place, x in enumerate(call.values)
            ]
            token = captures.set(taken := Captures())
            try:
                terms: list[Term] = []
                rebuild = collected(self._traced(call, arguments, keywords, leaves), terms)
                break
            except StaticArgument as needed:
                static |= {tokens.index(needed.args[0])}
                remember(self._static, key, static)
            finally:
                captures.reset(token)
        copies = [(x, signature(own)) for own, x in taken.copies]
        results, recording = evaluate(terms, [*tokens, *(id(own) for own, _ in taken.copies)])
        remember(
            self._traces,
            (key, *(call.values[x] for x in static)) if static else key,
            trace := _Trace(recording, rebuild, copies, list(taken.guards.values())),
        )
        return trace, results

    def _traced(self, call: Call, arguments: Any, keywords: Any, leaves: list[Any]) -> Any:
        rest = iter(leaves)
        arguments, keywords = [replaced(x, rest) for x in arguments], replaced(keywords, rest)
        with tracing():
            result = self._function(*arguments, **keywords)
            collected(result, [])  # an array that is out of date is refused
            return result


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
