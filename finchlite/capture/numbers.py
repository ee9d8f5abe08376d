"""The stand-in for a number.

Python itself does the arithmetic on it in each replay, except inside compiled loops and branches.
An integer also keeps its expression, so that sizes and indices can be reasoned about.
"""

import math
import operator
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from finchlite.algebra import ops
from finchlite.algebra.ftypes import is_scalar, scalar_ftype
from finchlite.arrays.array import Array, as_array, unwrapped
from finchlite.arrays.tracer import StandIn
from finchlite.capture.proxy import Proxy, is_internal_caller, kind_of
from finchlite.capture.tape import Source, Tape
from finchlite.logic.sizes import Symbolic, as_size, estimate, expression_of
from finchlite.logic.terms import Input
from finchlite.symbolic.expressions import Call, Expression, Literal, Variable
from finchlite.symbolic.linear import MAX_CONSTANT, Linear, atom, linearize, tidy
from finchlite.symbolic.syntax import BY_SYNTAX, COMPARE, PRODUCT, SUM

#: After so many operations on numbers, the trace takes them as constants and records no more.
MAX_STEPS = 2000
#: A deeper expression of integers gets a variable.
MAX_DEPTH = 8
_ON_INTEGERS: dict[Any, Any] = {
    x.python: x.op
    for x in BY_SYNTAX.values()
    if x.precedence in (COMPARE, SUM, PRODUCT) and x.op is not ops.divide
}
_ON_INTEGERS |= {min: ops.minimum, max: ops.maximum, operator.neg: ops.negative}
_BINARY = "add sub mul truediv floordiv mod and or xor lshift rshift"
_COMPARISONS = "eq ne lt le gt ge"

#: A NumPy scalar has these too. They have a derivative as operations on an array.
_ARRAY_METHODS = {
    *("sum", "mean", "prod", "min", "max", "var", "std", "cumsum", "cumprod", "clip", "round"),
    *("T", "transpose", "reshape", "ravel", "flatten", "squeeze", "repeat", "copy"),
}


class Number(Proxy, StandIn):
    __slots__ = ("_example", "_expression", "_kind", "_tape")

    def __init__(self, tape: Tape, expression: Expression, example: Any) -> None:
        self._tape, self._expression, self._example = tape, expression, example
        self._kind = type(example)

    @property
    def _is_late(self) -> bool:
        return not self._tape.is_early(self._expression.names)

    @property
    def _name(self) -> str:
        return self._tape.bind(self._expression, self._example)

    def _pinned(self) -> Any:
        """The value. The replay is then used only while it is the same."""
        if self._is_late:
            return self._tape.flow.value_of(self)
        tape, name, value = self._tape, self._name, self._example
        if isinstance(value, int | np.integer):
            tape.guard(f"{name} == {tape.constant(value)}")
        else:  # so that NaN is equal to itself, and -0.0 is not equal to 0.0
            tape.guard(f"repr({name}) == {tape.constant(repr(value))}")
        return value

    def _fits(self) -> bool:
        """Whether a kernel can take it."""
        may_be_large = self._kind is int and not self._is_late
        return not may_be_large or self._tape.test(f"{-(2**63)} <= {self._name} < {2**63}")

    def _as_operand(self) -> Any:
        if not self._fits():
            return self._pinned()
        term = Input(None, ftype := scalar_ftype(self._example), (), ftype)
        term.token, term.is_traced = self._name, True
        return term

    def _as_size(self) -> Any:
        if not issubclass(self._kind, int | np.integer):
            return operator.index(self._example)  # it raises
        if self._kind is not int:
            return as_size(computed(self._tape, int, self))
        solver = self._tape.solver
        if solver.is_small(self._expression.names):
            return Symbolic(Linear(), solver).like(linearize(self._expression))
        return Symbolic(atom(Variable(self._name)), solver) if self._is_late else self._pinned()

    def _as_index(self) -> Any:
        return self._as_size() if is_integer(self) else self._pinned()

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(self._kind, name):
            raise AttributeError(f"{self._kind.__name__!r} object has no attribute {name!r}")
        if name in ("dtype", "shape", "ndim", "size"):
            return getattr(self._example, name)
        if name in _ARRAY_METHODS and self._is_late and self._tape.history.is_recording:
            return getattr(self._tape.memory.array(unwrapped(self)[0])._as(self._kind), name)
        if not callable(member := getattr(self._kind, name)):
            return computed(self._tape, getattr, self, name)
        return lambda *rest, **options: computed(self._tape, member, self, *rest, **options)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, **options: Any) -> Any:
        if method == "__call__" and all(map(is_number, operands)) and "out" not in options:
            return computed(self._tape, ufunc, *operands, **options)
        return Array._protocols["ufunc"](ufunc, method, operands, options)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self._pinned(), dtype)

    def __bool__(self) -> bool:
        return bool(self._pinned()) if self._is_late else self._tape.test(self._name)

    def __format__(self, specification: str) -> str:
        if self._is_late:
            return self._tape.text(format, self, specification)
        return format(self._pinned(), specification)

    def __str__(self) -> str:
        return format(self)

    def __repr__(self) -> str:
        if is_internal_caller():
            return repr(self._example)
        return self._tape.text(repr, self) if self._is_late else repr(self._pinned())

    def __copy__(self, memo: Any = None) -> "Number":
        return self

    __deepcopy__ = __copy__


def variable(tape: Tape, name: str, *, is_late: bool = False) -> Number:
    """The stand-in for a variable of the tape, which has its value or an example."""
    tape.sources.setdefault(name, Source(is_late=is_late))
    return Number(tape, Variable(name), tape.values[name])


def number_of(size: Any) -> Any:
    """A size as the traced function sees it."""
    if not isinstance(size, Symbolic):
        return size
    return Number(size.solver.tape, expression_of(size), estimate(size))  # type: ignore[attr-defined]


def computed(tape: Tape, function: Any, /, *arguments: Any, **options: Any) -> Any:
    """The result of a pure function of numbers. It is late if one of them is."""
    if not options and (result := _of_integers(tape, function, arguments)) is not None:
        return result
    if not any(isinstance(x, Number) and x._is_late for x in arguments):
        tape.number_steps += 1
        if tape.number_steps > MAX_STEPS and all(map(is_number, arguments)):
            values = (x._pinned() if isinstance(x, Number) else x for x in arguments)
            return function(*values, **options)
    elif (
        tape.region
        and not options
        and (result := tape.region.computed(function, arguments)) is not None
    ):
        return result
    return tape.routine(function, arguments, options)


def _of_integers(tape: Tape, function: Any, arguments: Any) -> Any:
    """Arithmetic that stays an expression, since the solver can see through it."""
    op = _ON_INTEGERS.get(function) if isinstance(function, Hashable) else None
    if op is None or len(arguments) != op.arity or any(kind_of(x) is not int for x in arguments):
        return None
    operands = [x._expression if isinstance(x, Number) else Literal(x) for x in arguments]
    values = [x._example if isinstance(x, Number) else x for x in arguments]
    result: Expression = Call(op, tuple(operands))
    is_division = op in (ops.floor_divide, ops.remainder)
    if result.depth > MAX_DEPTH or (
        is_division and not (type(arguments[1]) is int and arguments[1] > 0)
    ):
        return None
    if not tape.is_early(result.names):
        is_modest = all(abs(x) < MAX_CONSTANT for x in arguments if type(x) is int)
        if not (is_modest and tape.solver.is_small(result.names)):
            return None
    result = result if op in ops.COMPARISONS else tidy(result)
    return Number(tape, result, function(*values)) if result.names else function(*values)


def is_integer(x: Any) -> bool:
    """Whether a value is the stand-in for an integer."""
    return isinstance(x, Number) and issubclass(x._kind, int | np.integer) and x._kind is not bool


def is_number(x: Any) -> bool:
    return isinstance(x, Number) or is_scalar(x)


def _binary(function: Callable[..., Any], *, is_reflected: bool = False) -> Any:
    def method(self: Number, other: Any, *modulus: Any) -> Any:
        if isinstance(other, np.ndarray) and self._is_late:
            other = as_array(other)._as(np.ndarray)
            return function(*((other, self) if is_reflected else (self, other)))
        if isinstance(other, Array) and not other.ndim and self._tape.region:
            other = self._tape.scalar(other)
        if isinstance(other, Array | np.ndarray | StandIn | list) and not isinstance(other, Number):
            return NotImplemented
        operands = (other, self) if is_reflected else (self, other)
        if is_number(other):
            return computed(self._tape, function, *operands, *modulus)
        return function(*(x._pinned() if x is self else x for x in operands))

    return method


def _unary(function: Callable[..., Any]) -> Any:
    return lambda self, *rest: computed(self._tape, function, self, *rest)


def _conversion(function: Callable[..., Any]) -> Any:
    return lambda self: function(self._pinned())


def _add_operators() -> None:
    arithmetic: dict[str, Any] = {
        name: getattr(operator, f"__{name}__") for name in _BINARY.split()
    }
    arithmetic.update(pow=pow, divmod=divmod)
    for name, function in arithmetic.items():
        setattr(Number, f"__{name}__", _binary(function))
        setattr(Number, f"__r{name}__", _binary(function, is_reflected=True))
    for name in _COMPARISONS.split():
        setattr(Number, f"__{name}__", _binary(getattr(operator, name)))
    roundings = round, math.floor, math.ceil, math.trunc
    for function in (operator.neg, operator.pos, operator.invert, abs, *roundings):
        setattr(Number, f"__{function.__name__}__", _unary(function))
    for function in (int, float, complex, operator.index, hash):
        setattr(Number, f"__{function.__name__}__", _conversion(function))


_add_operators()
