"""What Python does in the middle of a compiled loop: routines, and effects such as `print`.

Each becomes a function inside the replay, which the compiled program calls with its scalars and
arrays. An array that comes back is copied into a buffer of the program, once its sizes are known.
"""

import traceback
from collections.abc import Sequence
from typing import Any

import numpy as np

from finchlite.algebra.ftypes import INT64, WEAK_INT, NumberFType, scalar_ftype
from finchlite.capture.arrays import Traced
from finchlite.capture.closing import FETCH
from finchlite.capture.mirrors import after_store, through
from finchlite.capture.numbers import Number
from finchlite.capture.outputs import converted_text
from finchlite.capture.proxy import Proxy
from finchlite.capture.raising import raise_again, raising
from finchlite.capture.routines import located, spelled
from finchlite.capture.scalars import expression_of
from finchlite.capture.stores import SPARSE_UPDATE
from finchlite.capture.tape import user_position
from finchlite.capture.windows import Window, view_of
from finchlite.errors import AssertError
from finchlite.notation.nodes import Access, Assert, Declare, Invoke
from finchlite.symbolic.expressions import FALSE, Cast, Expression, Literal, Variable


class _Arguments:
    """Spells the arguments of one callback, and collects what the program has to pass for them."""

    def __init__(self, tape: Any, what: str, targets: Sequence[Any], retains: bool) -> None:
        self.tape, self.what, self.targets, self.retains = tape, what, targets, retains
        self.reads: dict[str, Expression] = {}
        self.writes: dict[str, Variable] = {}
        #: By id, the reshaped views, which are passed as copies.
        self.copies: dict[int, Traced] = {}

    def text(self, value: Any) -> str:
        return spelled(self.tape, value, self.what, self.leaf)

    def parameter(self, value: Any, *, is_written: bool = False) -> str:
        name = f"a{len(self.reads) + len(self.writes)}"
        (self.writes if is_written else self.reads)[name] = value
        return name

    def leaf(self, x: Any) -> str:
        tape, memory = self.tape, self.tape.memory
        if isinstance(x, Traced) and not x.ndim and x._kind is not np.ndarray:
            return self.text(tape.scalar(x))
        if isinstance(x, Number):
            return (
                tape.call_text(x._kind, self.parameter(expression_of(x))) if x._is_late else x._name
            )
        if x._held.has_sparse:
            return x._origin or converted_text(x, memory.view_text(memory.outside_term(x)))
        is_written = any(x is y for y in self.targets)
        memory.materialize([x._base])
        if Window.of(x._held) is None:
            x = self.copies.setdefault(id(x), x.copy())
            memory.materialize([x])
        return self.array(x, is_written=is_written)

    def array(self, x: Traced, *, is_written: bool = False) -> str:
        tape, base, region = self.tape, x._base, self.tape.region
        text = self.parameter(Variable(base._name), is_written=is_written)
        # The replay has the very object, unless the program owns the memory or has swapped it.
        is_outside = base._name not in region.defined and base._name not in region.traded
        if is_outside and x._origin:
            return x._origin
        text = base._name if is_outside else text
        if x._link:
            text = tape.call_text(view_of, text, *map(self.text, Window.of(x._held) or ()))
        if is_outside or not self.retains:
            return converted_text(x, text)
        region.frozen[base._name] = f"an array that has been given to {self.what}"
        text = converted_text(x, f"{text}.copy('K')")
        for flag, view in tape.scope.mirrors.get(base._name, ()):
            same = through(x, view)
            if Window.of(same._held):
                text = f"({self.array(same)} if {self.text(flag)} else {text})"
        return text


class Callbacks:
    def __init__(self, tape: Any) -> None:
        self.tape, self.memory = tape, tape.memory

    def _emit(
        self, name: str, reads: dict[str, Expression], writes: dict[str, Variable], lines: list[str]
    ) -> None:
        region = self.tape.region
        if writes and self.tape.history.is_recording:
            raise self.tape.refuse(not_differentiated(name))
        region.emit(Invoke(name, len(region.callbacks), (*reads.values(),), (*writes.values(),)))
        region.callbacks.append((", ".join([*reads, *writes]), lines))

    def call(
        self,
        function: Any,
        arguments: Any,
        options: dict[str, Any],
        targets: Sequence[Any],
        *,
        retains: bool,
        name: str | None = None,
    ) -> str:
        """The variable of the replay that gets its result. With `retains` it may keep arguments."""
        tape, region, routine = self.tape, self.tape.region, located(function)
        if tape.history.is_recording and (targets or retains) and function is not raise_again:
            raise tape.refuse(not_differentiated(routine.name))
        if any(x._held.has_sparse for x in targets):
            raise tape.refuse(SPARSE_UPDATE)
        name, given = name or tape.variable(), _Arguments(tape, routine.name, targets, retains)
        text = tape.spelled_call(routine, arguments, options, given.text)
        written = [(x, given.copies.get(id(x), x)) for x in targets]
        self.memory.before_store([own._base for _, own in written])
        region.objects += [name] * (name not in region.objects)
        self._emit(routine.name, given.reads, given.writes, [f"{name} = {text}"])
        for array, own in written:
            if own is array:
                after_store(array)
            else:
                array[...] = own
        return name

    def assign(self, name: str, value: Any) -> str:
        return self.call(_same, [value], {}, (), retains=True, name=name)

    def evaluated(self, text: str) -> str:
        self.tape.region.objects.append(name := self.tape.variable())
        self._emit("item", {}, {}, [f"{name} = {text}"])
        return name

    def raising(self, error: Exception) -> None:
        has_values = any(
            isinstance(x, Proxy) or self.tape.outputs.has_placeholder(x) for x in error.args
        )
        if type(error) is AssertionError and not has_values and "{" not in str(error):
            frames = [*traceback.walk_tb(error.__traceback__)][::-1]
            self.tape.region.emit(
                Assert(FALSE, AssertError.__name__, str(error), position=user_position(frames))
            )
        else:
            self.call(
                raise_again, raising(error, self.tape.outputs.has_placeholder), {}, (), retains=True
            )

    def _received(self, text: str, shape: tuple[Expression, ...], ftype: NumberFType) -> Variable:
        """A small tensor with the value of an expression. The last callback fills it, if it can."""
        region, statements = self.tape.region, self.tape.scope.statements
        tensor, last = Variable(region.new("received")), statements[-1] if statements else None
        reads, writes, lines, name = {}, {}, [], FETCH
        if (
            isinstance(last, Invoke)
            and last.number == len(region.callbacks) - 1
            and last.name != FETCH
            and last.number not in region.pure
        ):
            (header, lines), name = region.callbacks.pop(), statements.pop().name
            parameters = header.split(", ") if header else []
            reads = dict(zip(parameters, last.reads, strict=False))
            writes = dict(zip(parameters[len(reads) :], last.writes, strict=True))
        region.emit(Declare(tensor, None, shape, ftype))
        writes[parameter := f"a{len(reads) + len(writes)}"] = tensor
        self._emit(name, reads, writes, [*lines, f"{parameter}[...] = {text}"])
        return tensor

    def number(self, text: str, example: Any) -> Number:
        ftype = INT64 if type(example) is int else scalar_ftype(example)
        value = Access(self._received(text, (), ftype.strong), ())
        return self.tape.region.scalar(
            value
            if isinstance(example, np.generic)
            else Cast(value, WEAK_INT if type(example) is int else ftype),
            example,
        )

    def sizes(self, text: str, example: Any) -> tuple[Any, ...]:
        tensor = self._received(f"{text}.shape", (Literal(example.ndim),), INT64)
        return self.sizes_in(tensor, example.shape)

    def sizes_in(self, tensor: Variable, examples: Sequence[int]) -> tuple[Any, ...]:
        values = (Cast(Access(tensor, (Literal(axis),)), WEAK_INT) for axis in range(len(examples)))
        numbers = map(self.tape.region.scalar, values, examples, ["size"] * len(examples))
        return tuple(self.tape.solver.size(x._name) for x in numbers)

    def array(self, text: str, array: Traced) -> None:
        """Fill a new array."""
        self.memory.materialize([array])
        self._emit(FETCH, {}, {"a0": Variable(str(array._name))}, [f"a0[...] = {text}"])


def not_differentiated(name: str) -> str:
    return (
        f"a function that is differentiated cannot use {name} inside a loop or a branch on "
        "computed values; move it out, or give the loop a fixed length"
    )


def _same(value: Any) -> Any:
    return value
