"""Tracing one call of a function."""

import copy
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from finchlite.algebra.ftypes import is_scalar
from finchlite.arrays.array import Array, term_of
from finchlite.arrays.tracer import tracing
from finchlite.capture import library, reading, stores
from finchlite.capture.arrays import Traced
from finchlite.capture.containers import leaves, mapped
from finchlite.capture.memory import Memory
from finchlite.capture.numbers import Number
from finchlite.capture.opaque import Opaque
from finchlite.capture.outputs import Outputs, converted
from finchlite.capture.raising import is_inside_try, raising
from finchlite.capture.routines import call_routine
from finchlite.capture.tape import OUTSIDE, Replay, Source, Tape, position_at
from finchlite.errors import Position, TraceError, located
from finchlite.logic.terms import Term
from finchlite.routines.indexing import checked_indices


class Trace(Tape):
    """It is also the `Tracer` that the array functions see."""

    def __init__(self, *, has_short_texts: bool = False) -> None:
        super().__init__()
        self.memory = Memory(self)
        self.outputs = Outputs(self, self.memory, has_short_texts=has_short_texts)
        #: Whether an argument is an `Array` or sparse, so that array results are `Array`s.
        self._wraps = False
        self.has_returned = False
        self._has_pending = False

    def record(self, function: Any, arguments: Any, keywords: dict[str, Any]) -> Replay:
        """If the function raises, so does the replay, after the effects that came before."""
        names = self.unpack(arguments, keywords)
        with tracing(self), located(_definition(function)):
            given = [self.stand_in(name, is_argument=True) for name in names]
            named = dict(zip(keywords, given[len(arguments) :], strict=True))
            try:
                result = self.stand_in(self.constant(function))(*given[: len(arguments)], **named)
            except Exception as error:
                return self._finished(raising(self, error, self.outputs))
            if self.refusal:
                raise self.refusal
            self.has_returned = True
            return self._finished(self.outputs.real(result, self._wraps))

    def _finished(self, result: str) -> Replay:
        self.outputs.flush()
        is_pure = not self.body and not self.outputs.has_stores
        self.outputs.compute(is_last=True, stays_pending=is_pure and self._has_pending)
        return self.compile(result)

    def require_text_is_opaque(self, function: Any, arguments: Any, keywords: Any) -> None:
        """A function that measures or pads an array's text differs with shorter placeholders."""
        if not self.outputs.texts:
            return
        other = Trace(has_short_texts=True)
        try:
            other.record(function, arguments, keywords)
            is_edited = self.outputs.unused_texts and self.has_returned
            if is_edited or other.summary() != self.summary():
                raise TraceError(
                    "the text of an array is not known while fl.jit traces, so it can only be "
                    "printed, logged, raised, stored or returned",
                    _definition(function),
                )
        finally:
            other.release()

    def stand_in(self, name: str, is_argument: bool = False) -> Any:
        result = reading.stand_in(self, self.memory, name, is_argument)
        if isinstance(result, Traced):
            if result._name and not is_argument:  # it may have been reached as an argument too
                self.sources[result._name].is_argument = False
            is_array = issubclass(result._kind, Array) or result._contents.has_sparse
            self._wraps |= is_argument and is_array
            self._has_pending |= isinstance(self.values.get(str(result._name)), Term)
        return result

    def late(self, name: str, example: Any) -> Any:
        if example is None:
            return None
        if isinstance(example, tuple):
            return tuple(self.late(self.assign(f"{name}[{n}]"), x) for n, x in enumerate(example))
        self.values[name] = example
        self.emit([self.call_text(_require_like, name, self.constant(_described(example)))])
        if is_scalar(example) and not isinstance(example, str):
            return Number(self, name, is_late=True)
        if type(example) is np.ndarray:
            array = self.memory.array(term_of(example))._as(np.ndarray)
            self.memory.place(array, name, Source(name, True, is_guarded=False), example.strides)
            self.memory.give_origin(array, name)
            return array
        if "random" in type(example).__module__:
            return Opaque(self, name, is_late=True)
        raise self.refuse(
            f"fl.jit cannot follow a {type(example).__name__} that is only known when the function "
            "runs; get it outside, and pass it in"
        )

    def example(self, value: Any) -> Any:
        def leaf(x: Any) -> Any:
            if isinstance(x, Traced):
                with tracing(None):
                    return copy.copy(converted(self.memory.example(x._held), x._kind))
            return self.values[x._name] if isinstance(x, Number | Opaque) else x

        return mapped(leaf, value)

    def effect(
        self, function: Any, arguments: Any, options: dict[str, Any], writes: Sequence[Any] = ()
    ) -> str:
        if not all(isinstance(x, Traced) for x in writes):
            raise self.refuse(
                "fl.jit cannot store traced values in a NumPy array that the function has made; "
                "make it with fl.zeros or np.zeros_like"
            )
        real, name = self.outputs.real, self.variable()
        if not (writes or all(isinstance(x, Number) or is_scalar(x) for x in arguments)):
            self.outputs.flush()  # it may look at any object that it can reach
        line = f"{name} = {self.spelled_call(function, arguments, options, real)}"
        self.outputs.compute()
        if writes:
            self.memory.store([x._base for x in writes], lambda _: [line])
        else:
            self.emit([line])
        return name

    def text(self, function: Callable[..., str], *arguments: Any) -> str:
        return self.outputs.placeholder(self.effect(function, arguments, {}))

    def check_index(self, index: Any, axis: int, size: int) -> None:
        if self.memory.is_early(index._held):  # the error is then raised in the traced function
            self.routine(checked_indices, (index, axis, size), {})
        elif is_inside_try():
            raise self.refuse(
                "fl.jit cannot catch the error of an index that depends on an update in place or "
                "on a random draw; test the index with fl.where, or catch the error outside"
            )
        else:
            self.effect(checked_indices, (index, axis, size), {})

    def routine(self, function: Any, arguments: Any, options: dict[str, Any]) -> Any:
        name = getattr(function, "__name__", type(function).__name__)
        is_at = name == "at" and isinstance(getattr(function, "__self__", None), np.ufunc)
        outs = [x for x in leaves(options.get("out")) if x is not None]
        if is_at or outs or any(function is x for x in library.UPDATING):
            self.effect(function, arguments, options, writes=outs or arguments[:1])
            return outs[0] if len(outs) == 1 else tuple(outs) or None
        return call_routine(self.memory, function, arguments, options)

    def has_changed_state(self) -> bool:
        self.outputs.flush()
        return self.outputs.has_stores or OUTSIDE in self.written

    def array(self, value: Any, operands: Sequence[Any] = ()) -> Traced:
        return self.memory.array(value, operands)

    def prepared(self, build: Any, values: list[Any], options: dict[str, Any]) -> Any:
        return self.memory.prepared(build, values, options)

    def value(self, term: Term) -> Any:
        return self.memory.value(term)

    def write(self, array: Any, key: tuple[Any, ...] | None, value: Any) -> bool:
        return stores.write(self.memory, array, key, value)

    def replace(self, base: Any, term: Term) -> None:
        stores.replace(self.memory, base, term)

    def release(self) -> None:
        """Let go of the real values. Stand-ins refer to the trace in cycles, which last longer."""
        vars(self).clear()


def _definition(function: Any) -> Position | None:
    code = getattr(function, "__code__", None)
    return position_at(code.co_filename, code.co_firstlineno) if code else None


def _described(value: Any) -> Any:
    return type(value), getattr(value, "dtype", None), getattr(value, "shape", None)


def _require_like(value: Any, expected: Any) -> None:
    if _described(value) != expected:
        raise TraceError(
            "the type or shape of a random or computed value has changed since fl.jit traced the "
            f"function, from {expected} to {_described(value)}; compute it outside, and pass it in"
        )
