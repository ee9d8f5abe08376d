"""The assembly interpreter. It checks every access to a buffer."""

import math
from typing import Any

import numpy as np

from finchlite import config
from finchlite.algebra import ops
from finchlite.algebra.ftypes import BufferFType, convert, kind_of
from finchlite.assembly.balance import spelled_out
from finchlite.assembly.checker import check
from finchlite.assembly.nodes import (
    Allocate,
    Assign,
    Break,
    Broadcast,
    Callback,
    Check,
    Exchange,
    For,
    Function,
    Join,
    Lanes,
    Length,
    Load,
    Ramp,
    Resize,
    Return,
    Shuffle,
    Store,
    ThreadCount,
    While,
)
from finchlite.errors import (
    RUNTIME_ERRORS,
    AllocationError,
    ArgumentError,
    BoundsError,
    filled,
    too_large,
)
from finchlite.symbolic.callbacks import call_back, operands_of
from finchlite.symbolic.evaluate import RESULT, Closure, Environment, Evaluator
from finchlite.symbolic.expressions import Call, Expression, Statement, Variable
from finchlite.symbolic.node import Node


def interpret(function: Function, *arguments: Any) -> tuple[Any, ...]:
    """Run an assembly function on scalars and one-dimensional arrays, which are its buffers."""
    check(function)
    if len(arguments) != len(function.parameters):
        count = len(function.parameters)
        raise ArgumentError(f"{function.name} takes {count} arguments, not {len(arguments)}")
    environment: Environment = {RESULT: ()}
    for parameter, value in zip(function.parameters, arguments, strict=True):
        if isinstance(ftype := parameter.type, BufferFType):
            value = np.asarray(value)
            if (
                value.ndim != 1
                or value.dtype != ftype.element_type
                or ftype.writable > value.flags.writeable
            ):
                raise ArgumentError(f"{parameter.name} must be a flat array that is a {ftype}")
        environment[parameter.name] = (
            value if isinstance(ftype, BufferFType) else convert(value, ftype.dtype)
        )
    _Interpreter().run(spelled_out(function).body, environment)
    return tuple(environment[RESULT])


def evaluate(expression: Expression, environment: Environment) -> Any:
    return _Interpreter().run(expression, environment)


class _Broken(Exception):
    """Carries a `break` to its loop."""


class _Interpreter(Evaluator):
    def expression(self, node: Node) -> Closure | None:
        match node:
            case Load(Variable(name), _, _, mask):
                where = self.place(node)
                if mask is None:
                    return lambda environment: environment[name][where(environment)]
                active = self.closure(mask)

                def masked(environment: Environment) -> Any:
                    result = np.zeros(node.type.lanes, node.type.dtype)
                    result[active(environment)] = environment[name][where(environment)]
                    return result

                return masked
            case Length(Variable(name)):
                return lambda environment: np.int64(len(environment[name]))
            case ThreadCount():
                return lambda environment: np.int64(config.current().threads)
            case Broadcast(value, lanes):
                inner = self.closure(value)
                return lambda environment: np.full(lanes, inner(environment))
            case Ramp(start, step, lanes):
                first, stride, steps = self.closure(start), self.closure(step), np.arange(lanes)
                return lambda environment: first(environment) + stride(environment) * steps
            case Join() | Shuffle():
                parts = self.several(node.children)
                picks = list(node.picks) if isinstance(node, Shuffle) else slice(None)
                return lambda environment: np.hstack(parts(environment))[picks]
            case Lanes(vector, start, count):
                parts = self.several((vector, start))

                def part(environment: Environment) -> Any:
                    whole, first = parts(environment)
                    _check_range(first, len(whole), "a vector")
                    return whole[first] if count == 1 else whole[first : first + count]

                return part
            case Call(ops.pow, operands) if node.type.kind == "i":
                # Lowering checks the exponent of each lane that counts. The others must not trap.
                parts = self.several(operands)

                def power(environment: Environment) -> Any:
                    base, count = parts(environment)
                    unsigned = np.dtype(f"u{base.dtype.itemsize}")
                    return convert(convert(base, unsigned) ** convert(count, unsigned), base.dtype)

                return power
        return None

    def place(self, load: Load) -> Closure:
        """The checked subscript of the elements that a load reads."""
        name, index = load.buffer.name, self.closure(load.index)
        active = load.mask and self.closure(load.mask)
        offsets = np.arange(load.lanes) if load.lanes > 1 else 0

        def element(environment: Environment) -> Any:
            _check_range(at := index(environment), len(environment[name]), name)
            return at

        def elements(environment: Environment) -> Any:
            at = index(environment) + offsets
            at = at[active(environment)] if active else at
            for end in (at.min(), at.max()) if len(at) else ():
                _check_range(end, len(environment[name]), name)
            return at

        return element if load.type.lanes == 1 else elements

    def statement(self, node: Statement) -> Closure | None:
        match node:
            case Assign(Variable(name), value):
                new = self.closure(value)
                return lambda environment: environment.__setitem__(name, new(environment))
            case Store(Variable(name), _, value, mask):
                where, new = self.place(node.target), self.closure(value)
                active = mask and self.closure(mask)

                def write(environment: Environment) -> None:
                    result = new(environment)
                    environment[name][where(environment)] = (
                        result[active(environment)] if active else result
                    )

                return write
            case Allocate(buffer) | Resize(buffer):
                sizes = self.several(node.children[1:])

                def allocate(environment: Environment) -> None:
                    fresh = _unset(buffer, sizes(environment))
                    if isinstance(node, Resize):
                        kept = environment[buffer.name][: len(fresh)]
                        fresh[: len(kept)] = kept
                    environment[buffer.name] = fresh

                return allocate
            case Exchange(Variable(a), Variable(b)):
                return lambda values: values.update({a: values[b], b: values[a]})
            case Callback(number, ranks, fields):
                given = self.several(fields)
                return lambda values: call_back(number, operands_of(ranks, given(values)))
            case For() | While():
                return self.loop(node)
            case Break():
                return _break
            case Check(condition, error, message, values):
                test, details = self.closure(condition), self.several(values)

                def verify(environment: Environment) -> None:
                    if not test(environment):
                        raise RUNTIME_ERRORS[error](filled(message, details(environment)))

                return verify
            case Return(values):
                results = self.several(values)
                return lambda environment: environment.__setitem__(RESULT, results(environment))
        return None

    def loop(self, node: For | While) -> Closure:
        body = self.block(node.body)
        header = self.several(
            (node.start, node.stop) if isinstance(node, For) else (node.condition,)
        )

        def run(environment: Environment) -> None:
            try:
                if isinstance(node, While):
                    while header(environment)[0]:
                        body(environment)
                    return
                indices = range(*header(environment), node.step)  # type: ignore[call-overload]
                # A parallel loop runs backwards, to expose any dependence between iterations.
                for index in indices if node.grain is None else reversed(indices):
                    environment[node.index.name] = np.int64(index)
                    body(environment)
            except _Broken:
                pass

        return run


def _break(environment: Environment) -> None:
    raise _Broken


def _check_range(index: Any, length: int, name: str) -> None:
    if not 0 <= index < length:
        raise BoundsError(f"position {index} is outside {name}, of length {length}")


def _unset(buffer: Variable, sizes: tuple[Any, ...]) -> np.ndarray:
    """New elements hold a conspicuous value, so that a read of one shows in the result."""
    dtype = buffer.type.element_type
    try:
        if min(sizes, default=0) < 0:
            raise ValueError
        value = convert(np.nan if kind_of(dtype) in "fc" else np.int8(113), dtype)
        return np.full(math.prod(map(int, sizes)), value, dtype)
    except (MemoryError, ValueError):
        raise AllocationError(filled(too_large(buffer.name, len(sizes)), sizes)) from None
