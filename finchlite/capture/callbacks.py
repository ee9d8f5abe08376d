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
from finchlite.capture.numbers import Number
from finchlite.capture.outputs import converted_text
from finchlite.capture.proxy import Proxy
from finchlite.capture.raising import raise_again, raising
from finchlite.capture.routines import located, spelled
from finchlite.capture.scalars import expression_of
from finchlite.capture.tape import user_position
from finchlite.errors import AssertError
from finchlite.logic.elementwise import stored
from finchlite.notation.nodes import Access, Assert, Declare, Invoke
from finchlite.symbolic.expressions import FALSE, Cast, Expression, Literal, Variable


class Callbacks:
    def __init__(self, tape: Any) -> None:
        self.tape, self.memory = tape, tape.memory

    def _emit(
        self, name: str, reads: dict[str, Expression], writes: dict[str, Variable], lines: list[str]
    ) -> None:
        region = self.tape.region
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
        """The variable of the replay that gets its result. With `retains`, it may keep arguments."""
        tape, memory, region = self.tape, self.memory, self.tape.region
        reads: dict[str, Expression] = {}
        writes: dict[str, Variable] = {}
        wholes: dict[int, tuple[Traced, Traced]] = {}
        routine = located(function)

        def leaf(x: Any) -> str:
            if isinstance(x, Traced) and not x.ndim and x._kind is not np.ndarray:
                x = tape.scalar(x)
            parameter = f"a{len(reads) + len(writes)}"
            if not isinstance(x, Number | Traced):
                return tape.constant(x)
            if isinstance(x, Number):
                if not x._is_late:
                    return x._name
                reads[parameter] = expression_of(x)
                return tape.call_text(x._kind, parameter)
            if x._held.has_sparse:
                return x._origin or converted_text(x, memory.view_text(memory.outside_term(x)))
            if id(x) not in wholes:
                own = x if x._link is None else memory.array(stored(x._held))._as(x._kind)
                memory.materialize([own])
                wholes[id(x)] = x, own
            own, is_written = wholes[id(x)][1], any(x is y for y in targets)
            (writes if is_written else reads)[parameter] = Variable(str(own._name))
            if own._name not in region.defined and own._name not in region.traded:
                return own._origin or converted_text(own, str(own._name))
            if retains:
                region.frozen[x._base._name] = f"an array that has been given to {routine.name}"
            return converted_text(own, f"{parameter}.copy()" if retains else parameter)

        name = name or tape.variable()
        text = tape.spelled_call(
            routine, arguments, options, lambda x: spelled(tape, x, routine.name, leaf)
        )
        written = [pair for pair in wholes.values() if any(pair[0] is y for y in targets)]
        if any(x._held.has_sparse for x in targets):
            raise tape.refuse(
                "fl.jit cannot update a sparse array in a compiled loop or branch; update its .data, or do it outside"
            )
        memory.before_store([own for _, own in written])
        region.objects += [name] * (name not in region.objects)
        self._emit(routine.name, reads, writes, [f"{name} = {text}"])
        for array, own in written:
            if own is array:
                memory.after_store(array)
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
        values = (Cast(Access(tensor, (Literal(axis),)), WEAK_INT) for axis in range(example.ndim))
        numbers = map(self.tape.region.scalar, values, example.shape, ["size"] * example.ndim)
        return tuple(self.tape.solver.size(x._name) for x in numbers)

    def array(self, text: str, array: Traced) -> None:
        """Fill a new array."""
        self.memory.materialize([array])
        self._emit(FETCH, {}, {"a0": Variable(str(array._name))}, [f"a0[...] = {text}"])


def _same(value: Any) -> Any:
    return value
