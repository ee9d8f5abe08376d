"""Routines inside a loop that is differentiated.

The backward pass may repeat any iteration, so these calls take all their operands from the program.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

import numpy as np

from finchlite.algebra.ftypes import INT64, is_scalar, number
from finchlite.arrays.array import term_of, unwrapped
from finchlite.capture.arrays import Traced
from finchlite.capture.callbacks import not_differentiated
from finchlite.capture.containers import leaves, mapped
from finchlite.capture.numbers import Number, computed, number_of
from finchlite.capture.proxy import Proxy
from finchlite.capture.routines import RoutineCall, located
from finchlite.logic.terms import Routine
from finchlite.notation.nodes import Declare, Invoke
from finchlite.planning.programs import EMPTY
from finchlite.symbolic.expressions import Expression, Literal, Variable


@dataclass(eq=False)
class Pure:
    """A routine as a callback that uses only its operands, and so can be called again at any time.

    It takes a tensor for each `_Operand` among its arguments, and then those that it fills.
    """

    routine: RoutineCall
    arguments: Any
    count: int
    gives_sizes: bool = False

    def given(self, operands: Sequence[Any], *, as_given: bool = False) -> Any:
        """The arguments and the options. Unless `as_given`, a scalar gets its own type."""
        rest = iter(operands)

        def filled(x: Any) -> Any:
            if type(x) is not _Operand:
                return x
            value = next(rest)
            is_number = issubclass(x.kind, int | float | complex | np.generic)
            return x.kind(value[()]) if is_number and not as_given else value

        return mapped(filled, self.arguments)

    def __call__(self, *operands: Any) -> None:
        arguments, options = self.given(operands)
        result = self.routine(*arguments, **options)
        values = result if isinstance(result, tuple) else [result]
        values = [[n for x in values for n in np.shape(x)]] if self.gives_sizes else values
        for target, value in zip(operands[self.count :], values, strict=True):
            target[...] = value


@dataclass
class _Operand:
    kind: type


def call_pure(
    tape: Any, function: Any, arguments: Any, options: Any, example: Any, shape: Any
) -> Any:
    """The result of a routine, in a function that is differentiated."""
    memory, routine = tape.memory, located(function)
    examples = example if isinstance(example, tuple) else (example,)
    operands: list[Traced] = []

    def operand(x: Any) -> Any:
        if not isinstance(x := number_of(x), Traced | Number):
            return x
        operands.append(memory.array(term_of(unwrapped(x)[0]))._as(np.ndarray))
        return _Operand(x._kind)

    call = Pure(routine, mapped(operand, (tuple(arguments), options)), len(operands))
    if (
        tape.history.depth > 1  # the backward pass of a callback has no derivative
        or not all(is_scalar(x) or type(x) is np.ndarray for x in examples)
        or any(isinstance(x, Proxy) for x in leaves(call.arguments))
        or any(x._held.has_sparse for x in operands)
    ):
        raise tape.refuse(not_differentiated(routine.name))
    memory.emit(operands)
    reads, ranks = [Variable(str(x._name)) for x in operands], list(map(np.ndim, examples))
    sizes = iter(shape or ())
    if shape is None and any(ranks):
        tensor, guesses = (
            Variable(tape.region.new("sizes")),
            [n for x in examples for n in np.shape(x)],
        )
        tape.region.emit(Declare(tensor, None, (Literal(len(guesses)),), INT64))
        _invoke(tape, replace(call, gives_sizes=True), reads, [tensor])
        sizes = iter(tape.calls.sizes_in(tensor, guesses))
    results = [
        memory.array(Routine((), EMPTY, (*islice(sizes, rank),), number(np.result_type(x))))._as(
            np.ndarray
        )
        for x, rank in zip(examples, ranks, strict=True)
    ]
    memory.emit(results)
    _invoke(tape, call, reads, [Variable(str(x._name)) for x in results])
    own = [
        x if type(y) is np.ndarray else computed(tape, type(y), tape.scalar(x))
        for x, y in zip(results, examples, strict=True)
    ]
    return tuple.__new__(type(example), own) if isinstance(example, tuple) else own[0]


def _invoke(tape: Any, call: Any, reads: Sequence[Expression], writes: Sequence[Variable]) -> None:
    tape.region.emit(Invoke(call.routine.name, register(tape, call), (*reads,), (*writes,)))


def register(tape: Any, call: Any) -> int:
    """Make a function one of the region's callbacks, and give its number."""
    region = tape.region
    region.pure[own := len(region.callbacks)] = call
    region.callbacks.append(("*operands", [tape.call_text(call, "*operands")]))
    return own
