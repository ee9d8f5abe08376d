"""The stand-in for a number. Python itself does the arithmetic on it, in each replay."""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from finchlite.algebra.ftypes import is_scalar, scalar_ftype
from finchlite.arrays.array import Array
from finchlite.arrays.tracer import StandIn
from finchlite.capture.proxy import Proxy, is_internal_caller
from finchlite.capture.tape import Source, Tape
from finchlite.logic.terms import Input

#: After so many operations on numbers, the trace takes them as constants and records no more.
MAX_STEPS = 2000
_BINARY = "add sub mul truediv floordiv mod and or xor lshift rshift"
_COMPARISONS = "eq ne lt le gt ge"


class Number(Proxy, StandIn):
    __slots__ = ("_is_late", "_kind", "_name", "_tape")

    def __init__(self, tape: Tape, name: str, *, is_late: bool = False) -> None:
        self._tape, self._name, self._is_late = tape, name, is_late
        self._kind = type(tape.values[name])
        tape.sources[name] = Source(is_late=is_late)

    def _pinned(self) -> Any:
        """The value. The replay is then used only while it is the same."""
        if self._is_late:
            raise self._tape.refuse(
                "this number is only known when the function runs, so Python cannot branch on it "
                "or convert it while fl.jit traces. Use fl.where, or compute it outside and pass it"
            )
        tape, name, value = self._tape, self._name, self._tape.values[self._name]
        if isinstance(value, int | np.integer):
            tape.guard(f"{name} == {tape.constant(value)}")
        else:  # so that NaN is equal to itself, and -0.0 is not equal to 0.0
            tape.guard(f"repr({name}) == {tape.constant(repr(value))}")
        return value

    def _as_operand(self) -> Any:
        may_be_large = self._kind is int and not self._is_late
        if may_be_large and not self._tape.test(f"{-(2**63)} <= {self._name} < {2**63}"):
            return self._pinned()
        term = Input(None, ftype := scalar_ftype(self._tape.values[self._name]), (), ftype)
        term.token, term.is_traced = self._name, True
        return term

    def _as_index(self) -> Any:
        return self if self._is_late else self._pinned()

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(self._kind, name):
            raise AttributeError(f"{self._kind.__name__!r} object has no attribute {name!r}")
        if name in ("dtype", "shape", "ndim", "size"):
            return getattr(self._tape.values[self._name], name)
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
            return repr(self._tape.values[self._name])
        return self._tape.text(repr, self) if self._is_late else repr(self._pinned())

    def __copy__(self, memo: Any = None) -> "Number":
        return self

    __deepcopy__ = __copy__


def computed(tape: Tape, function: Any, /, *arguments: Any, **options: Any) -> Any:
    """The result of a pure function of numbers. It is late if one of them is."""
    if not any(isinstance(x, Number) and x._is_late for x in arguments):
        tape.number_steps += 1
        if tape.number_steps > MAX_STEPS and all(map(is_number, arguments)):
            values = (x._pinned() if isinstance(x, Number) else x for x in arguments)
            return function(*values, **options)
        return tape.routine(function, arguments, options)
    with np.errstate(all="ignore"):
        example = function(*tape.example(arguments), **tape.example(options))
    return tape.late(tape.effect(function, arguments, options), example)


def is_integer(x: Any) -> bool:
    """Whether a value is the stand-in for an integer."""
    return isinstance(x, Number) and issubclass(x._kind, int | np.integer)


def is_number(x: Any) -> bool:
    return isinstance(x, Number) or is_scalar(x)


def _binary(function: Callable[..., Any], *, is_reflected: bool = False) -> Any:
    def method(self: Number, other: Any, *modulus: Any) -> Any:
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
