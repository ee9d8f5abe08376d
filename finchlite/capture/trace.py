"""Tracing one call of a function."""

from collections import deque
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from finchlite.algebra import ops
from finchlite.algebra.ftypes import ELEMENT_NAMES, WEAK_INT, is_scalar, number
from finchlite.arrays.array import Array, as_array, held
from finchlite.arrays.operations import apply
from finchlite.arrays.tracer import tracing
from finchlite.capture import examples, library, natives, prelude, reading, stores, subscripts
from finchlite.capture.arrays import Traced
from finchlite.capture.callbacks import Callbacks
from finchlite.capture.closing import close
from finchlite.capture.containers import leaves
from finchlite.capture.flow import Flow, Jump
from finchlite.capture.history import History
from finchlite.capture.memory import Memory
from finchlite.capture.numbers import is_number, variable
from finchlite.capture.opaque import Opaque
from finchlite.capture.outputs import Outputs, converted
from finchlite.capture.passes import reads_both_ways
from finchlite.capture.pure_calls import call_pure
from finchlite.capture.raising import is_inside_try, raise_again, raising, require_own
from finchlite.capture.routines import call_routine, located, name_of
from finchlite.capture.solver import Solver
from finchlite.capture.tape import (
    OUTSIDE,
    Hints,
    Replay,
    Restart,
    Source,
    Tape,
    position_at,
)
from finchlite.errors import FinchError, Position, TraceError, filled
from finchlite.errors import located as located_at
from finchlite.logic.sizes import is_late
from finchlite.logic.spans import index_within
from finchlite.logic.terms import Input, Routine, Term
from finchlite.notation.nodes import Assert, Wrapped
from finchlite.planning.programs import EMPTY
from finchlite.routines.indexing import checked_indices
from finchlite.symbolic.expressions import Call, Cast, Expression, Variable


class Trace(Tape):
    """It is also the `Tracer` that the array functions see."""

    def __init__(self, hints: Hints | None = None, *, has_short_texts: bool = False) -> None:
        super().__init__(hints or Hints())
        self.history = History(self)
        self.solver, self.memory, self.flow = Solver(self), Memory(self), Flow(self)
        self.outputs = Outputs(self, self.memory, has_short_texts=has_short_texts)
        self.calls = Callbacks(self)
        #: Whether an argument is an `Array` or sparse, so that array results are `Array`s.
        self.wraps = False
        self.has_returned = False
        self._has_pending = False

    def record(self, function: Any, arguments: Any, keywords: dict[str, Any]) -> Replay:
        """If the function raises, so does the replay, after the effects that came before."""
        names = self.unpack(arguments, keywords)
        with tracing(self), located_at(_definition(function)):
            given = [self.stand_in(name, is_argument=True) for name in names]
            named = dict(zip(keywords, given[len(arguments) :], strict=True))
            if self.hints.is_one_region:
                self.flow.open_region()
            try:
                result = self.stand_in(self.constant(function))(*given[: len(arguments)], **named)
            except Jump:  # a compiled block raises on every path
                result = None
            except Exception as error:
                require_own(self, error)
                parts = raising(error, self.outputs.has_placeholder)
                return self._finished(self.call_text(raise_again, *map(self.outputs.real, parts)))
            if self.refusal:
                raise self.refusal
            self.has_returned = True
            if self.hints.is_one_region:
                self.memory.materialize_live()
                close(self, function)
            return self._finished(self.outputs.real(result, self.wraps))

    @property
    def gains_as_one_region(self) -> bool:
        is_straight = self.has_returned and not (self.flow.last_sites or self.hints.is_one_region)
        return (
            is_straight
            and not (self.has_calls or self._has_pending)
            and reads_both_ways(self.computed)
        )

    def _finished(self, result: str) -> Replay:
        self.outputs.flush()
        is_pure = not self.body and not self.outputs.has_stores
        self.outputs.compute(is_last=True, stays_pending=is_pure and self._has_pending)
        return self.compile(result)

    def require_text_is_opaque(self, function: Any, arguments: Any, keywords: Any) -> None:
        """A function that measures or pads an array's text differs with shorter placeholders."""
        if not self.outputs.texts:
            return
        other = Trace(self.hints, has_short_texts=True)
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

    def refuse(self, message: str) -> TraceError:
        if self.refusal is None:
            self.flow.note_refusal(self.needed)
        return super().refuse(message)

    def attempt(self, function: Callable[[], Any]) -> Any:
        """What a function gives, or NotImplemented if it cannot be traced."""
        is_clean, depth = self.refusal is None, len(self.flow.open)
        try:
            return function()
        except TraceError:
            if not is_clean or len(self.flow.open) != depth:
                raise
        self.refusal, self.needed, self.flow.suspects = None, frozenset(), []
        return NotImplemented

    def stand_in(self, name: str, is_argument: bool = False) -> Any:
        result = reading.stand_in(self, self.memory, name, is_argument)
        if isinstance(result, Traced):
            if self.region and result._name in self.region.traded:  # it has another name after all
                self.hints.swaps_outside_arrays = False
                raise Restart
            if result._name and not is_argument:  # it may have been reached as an argument too
                self.sources[result._name].is_argument = False
            is_array = issubclass(result._kind, Array) or result._contents.has_sparse
            self.wraps |= is_argument and is_array
            self._has_pending |= isinstance(self.values.get(str(result._name)), Term)
        return result

    def bind(self, value: Expression, example: Any) -> str:
        if isinstance(value, Variable):
            return value.name
        if self.is_early(value.names):
            name = self.read(str(value))
            self.sources.setdefault(name, Source())
            return name
        if value not in self.scope.bound:
            if self.region:
                name = self.region.scalar(value, example)._name
            else:
                is_index = isinstance(value, Wrapped)
                text = (
                    self.call_text(
                        self._checker(index_within),
                        str(value.children[0]),
                        "0",
                        str(value.children[-1]),
                    )
                    if is_index
                    else str(value)
                )
                self.values[name := self.assign(text, is_effect=is_index)] = example
                self.sources[name] = Source(is_late=True)
            self.scope.bound[value] = name
        return self.scope.bound[value]

    def _checker(self, function: Any) -> Any:
        if is_inside_try():
            raise self.refuse(
                "fl.jit cannot catch the error of an index or a size that is computed; test it "
                "with `if`, or catch the error outside the function"
            )
        return located(function)

    def require(
        self, condition: Expression, error: type[FinchError], message: str, *values: Expression
    ) -> None:
        if self.region:
            return self.region.emit(Assert(condition, error.__name__, message, values))
        is_range = isinstance(condition, Call) and condition.op is ops.within
        test = "0 <= {} < {}".format(*condition.children) if is_range else str(condition)
        failure = self.call_text(
            self._checker(_fail), self.constant(error), self.constant(message), *map(str, values)
        )
        return self.emit([f"if not ({test}): {failure}"])

    def loop_index(self, name: str) -> Any:
        self.sources[name] = Source(is_late=True)
        return self.solver.size(name, None)

    def late_integer(self, number: Any) -> str:
        """A variable with a NumPy integer as Python's. Unlike `int`, it is dropped if unused."""
        if self.region:
            return self.region.scalar(Cast(number._expression, WEAK_INT), 2, "count")._name
        self.values[name := self.assign(f"int({number._name})")] = 2
        return variable(self, name, is_late=True)._name

    def scalar(self, array: Any) -> Any:
        return self.memory.scalar(array)

    def late(self, name: str, example: Any, shape: Any = None) -> Any:
        """`name` may also be an item of a variable. `shape` is that of an array, if it is known."""
        if example is None:
            return None
        if isinstance(example, tuple) or (
            type(example) is list and all(isinstance(x, np.ndarray) for x in example) and example
        ):
            if type(example) is list:
                name = self._checked(name, example)
            items = [self.late(f"{name}[{n}]", x) for n, x in enumerate(example)]
            return tuple.__new__(type(example), items) if isinstance(example, tuple) else items
        if is_scalar(example) and getattr(example, "dtype", np.dtype(bool)).name in ELEMENT_NAMES:
            text = self.call_text(_conformed, name, self.constant(_described(example)))
            if self.region:
                return self.calls.number(text, example)
            self.values[name := self.assign(text)] = example
            return variable(self, name, is_late=True)
        if isinstance(example, Array) and example.format.is_dense:
            return self.late(self.call_text(np.asarray, name), example.to_numpy(), shape)._as(Array)
        if type(example) in (np.ndarray, np.matrix) and example.dtype.name in ELEMENT_NAMES:
            return self._late_array(
                self.call_text(_conformed, name, self.constant(_described(example))), example, shape
            )
        if not name.isidentifier():
            name = self._named(name)
        if type(example) is str:
            return self.outputs.placeholder(name)
        self.values[name] = example
        return Opaque(self, name, is_late=True, is_own=True)

    def _checked(self, text: str, example: Any) -> str:
        return self._named(self.call_text(_conformed, text, self.constant(_described(example))))

    def _named(self, text: str) -> str:
        return self.calls.evaluated(text) if self.region else self.assign(text, is_effect=True)

    def _late_array(self, text: str, example: np.ndarray, shape: Any) -> Traced:
        ftype = number(example.dtype.newbyteorder("="))
        if self.region:
            shape = self.calls.sizes(text, example) if shape is None else shape
            array = self.memory.array(Routine((), EMPTY, shape, ftype))._as(type(example))
            self.calls.array(text, array)
            return array
        origin = self.assign(text)
        name = (
            origin
            if type(example) is np.ndarray
            else self.assign(self.call_text(np.asarray, origin))
        )
        if shape is None:
            sizes = {
                self.assign(f"{name}.shape[{axis}]"): size
                for axis, size in enumerate(example.shape)
            }
            self.values |= sizes
            self.sources |= {x: Source(is_late=True) for x in sizes}
            shape = tuple(map(self.solver.size, sizes))
        array = self.memory.array(Input(None, None, shape, ftype))._as(type(example))
        self.memory.place(array, name, Source(name, True, is_guarded=False), example.strides)
        self.memory.give_origin(array, origin)
        return array

    def late_list(self, items: Any) -> Opaque:
        """A list, a deque or a set that Python holds."""
        kind, limit = type(items), [items.maxlen] if isinstance(items, deque) else []
        name = self.effect(kind, [tuple(items), *limit], {})
        self.values[name] = kind(self.example(tuple(items)), *limit)
        return Opaque(self, name, is_late=True, is_own=True)

    def example(self, value: Any) -> Any:
        return examples.example(self, value, writable=leaves(value))

    def example_result(
        self, function: Any, arguments: Any, options: Any, name: str, writes: Any = ()
    ) -> Any:
        return examples.result_of(self, function, arguments, options, name, writes)[0]

    def effect(
        self,
        function: Any,
        arguments: Any,
        options: dict[str, Any],
        writes: Sequence[Any] = (),
        *,
        retains: bool = True,
    ) -> str:
        self.has_calls = True
        if not all(isinstance(x, Traced) for x in writes):
            raise self.refuse(
                "fl.jit cannot update this array; make it with np.array, or pass it in"
            )
        if self.region:
            return self.calls.call(
                function, arguments, options, writes, retains=retains and not writes
            )
        real, name = self.outputs.real, self.variable()
        if not (writes or all(is_number(x) or isinstance(x, Traced) for x in arguments)):
            self.outputs.flush()  # it may look at any object that it can reach
        line = f"{name} = {self.spelled_call(located(function), arguments, options, real)}"
        self.outputs.compute()
        history, bases = self.history, [x._base for x in writes]
        if history.is_recording:
            history.define(name, history.call(name_of(function), function, arguments, options))
        if not writes:
            self.emit([line])
            return name
        history.require_unprotected(bases, is_store=True)
        with history.writing({x._name for x in bases}, history.definitions.get(name)):
            self.memory.store(bases, lambda _: [line])
        return name

    def text(self, function: Callable[..., str], *arguments: Any) -> str:
        return self.outputs.placeholder(self.effect(function, arguments, {}, retains=False))

    def check_index(self, index: Any, axis: int, size: int) -> None:
        if self.region:  # the gather checks each index
            return
        if self.memory.is_early(index._held) and not is_late(
            size
        ):  # the error is then raised in the traced function
            self.routine(checked_indices, (index, axis, size), {})
        else:
            self.effect(self._checker(checked_indices).function, (index, axis, size), {})

    def routine(self, function: Any, arguments: Any, options: dict[str, Any]) -> Any:
        name = getattr(function, "__name__", type(function).__name__)
        is_at = name == "at" and isinstance(getattr(function, "__self__", None), np.ufunc)
        outs = [
            x
            for key in ("out", "output")
            for x in leaves(options.get(key))
            if isinstance(x, Traced | np.ndarray)
        ]
        if is_at or outs or any(function is x for x in library.UPDATING):
            self.effect(function, arguments, options, writes=outs or arguments[:1])
            return outs[0] if len(outs) == 1 else tuple(outs) or None
        return call_routine(self.memory, function, arguments, options)

    def sparse_operation(
        self, build: Any, operands: Any, options: Any, kind: type, drops_zeros: bool
    ) -> Any:
        def sparse(*values: Any, **named: Any) -> Any:
            return converted(held(as_array(apply(build, *values, **named))), kind, drops_zeros)

        sparse.__name__ = getattr(options.get("op"), "name", build.__name__)
        return self.routine(sparse, operands, options)

    def pure_call(
        self, function: Any, arguments: Any, options: dict[str, Any], example: Any, shape: Any
    ) -> Any:
        return call_pure(self, function, arguments, options, example, shape)

    def numeric(self, function: Any, arguments: Any, options: dict[str, Any]) -> Any:
        return library.numeric(self, function, arguments, options)

    def native(self, function: Any, arguments: Any, options: dict[str, Any]) -> Any:
        return natives.native(self, function, arguments, options)

    def prelude(self, name: str, /, *arguments: Any, **options: Any) -> Any:
        """Trace one of finchlite's own NumPy functions with loops."""
        return self.stand_in(self.constant(getattr(prelude, name)))(*arguments, **options)

    def constant_array(self, value: np.ndarray) -> Traced:
        return self.memory.array(value)._as(np.ndarray)

    def from_items(self, items: Any) -> Any:
        return natives.from_items(self, items)

    def get_item(self, array: Any, key: Any) -> Any:
        return subscripts.read(self, array, key)

    def set_item(self, array: Any, key: Any, value: Any) -> None:
        subscripts.write(self, array, key, value)

    def has_changed_state(self) -> bool:
        if self.region:
            return True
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


def _fail(error: type[FinchError], message: str, *values: Any) -> None:
    raise error(filled(message, values))


def _described(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        return type(value), value.dtype, value.ndim
    return type(value), len(value) if type(value) is list else None


def _conformed(value: Any, expected: Any) -> Any:
    """A result with the type that it had while the function was traced, if it fits that."""
    if (found := _described(value)) == expected:
        return value
    if (
        is_scalar(value)
        and is_scalar(
            expected[0]() if issubclass(expected[0], np.generic | int | float | complex) else None
        )
        and (own := expected[0](value.real if not value.imag else value)) == value
    ):
        return own
    if (
        isinstance(value, np.ndarray)
        and found[::2] == expected[::2]
        and np.can_cast(value.dtype, expected[1])
    ):
        return value.astype(expected[1])
    raise TraceError(
        f"the type of a routine's result has changed since fl.jit traced the function, from "
        f"{expected} to {found}; convert it to one type, as with .astype(complex)"
    )
