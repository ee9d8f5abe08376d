"""Python's and NumPy's functions of numbers as notation, for compiled loops and branches."""

import cmath
import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from finchlite.algebra import ops
from finchlite.algebra.ftypes import (
    WEAK_COMPLEX,
    WEAK_FLOAT,
    WEAK_INT,
    NumberFType,
    is_scalar,
    scalar_ftype,
)
from finchlite.algebra.spellings import find_operator
from finchlite.capture.numbers import Number, computed, is_number
from finchlite.capture.origins import package_of
from finchlite.capture.proxy import kind_of
from finchlite.capture.tape import Tape
from finchlite.errors import DivisionError, DomainError, FinchError
from finchlite.logic.elementwise import result_type
from finchlite.symbolic.expressions import Call, Cast, Expression, Literal, call
from finchlite.symbolic.syntax import BY_SYNTAX

_OPERATORS = {x.python: x.op for x in BY_SYNTAX.values()} | {
    math.pow: ops.pow,
    complex: ops.make_complex,
}
_OPERATORS |= {getattr(cmath, name): op for name, op in ops.TABLE.items() if hasattr(cmath, name)}
_METHODS = {"real": ops.real, "imag": ops.imag, "conjugate": ops.conj, "conj": ops.conj}
_DIVISIONS = ops.divide, ops.floor_divide, ops.remainder
#: `math` raises where the operand compares so with zero.
_DOMAINS = {ops.sqrt: ops.less, **dict.fromkeys((ops.log, ops.log2, ops.log10), ops.less_equal)}


def ftype_of(value: Any) -> NumberFType:
    return (
        WEAK_INT
        if kind_of(value) is int
        else scalar_ftype(value._example if isinstance(value, Number) else value)
    )


def expression_of(value: Any, ftype: NumberFType | None = None) -> Expression:
    """Of a number or its stand-in, converted to a type if one is given."""
    if isinstance(value, Number) and not value._fits():
        value = value._pinned()
    own = value._expression if isinstance(value, Number) else Literal(value)
    return own if ftype in (None, ftype_of(value)) else Cast(own, ftype)


def example_of(function: Any, arguments: Sequence[Any]) -> Any:
    """A value of the type that a function gives. It has no zero, which a divisor could not be."""
    given = [x._example or x._kind(1) if isinstance(x, Number) else x for x in arguments]
    ones = [x._kind(1) if isinstance(x, Number) else x for x in arguments]
    with np.errstate(all="ignore"):
        try:
            result = function(
                *(
                    ones
                    if function in (operator.lshift, operator.pow, pow) and given[-1] > 64
                    else given
                )
            )
        except (ArithmeticError, ValueError):
            result = function(*ones)
    is_size = isinstance(result, int | np.integer) and abs(int(result)) < 2**24
    return type(result)(1) if is_scalar(result) and not is_size else result


def operator_of(function: Any, name: str) -> Any:
    """None if there is none. `name` is that of the function, or of an attribute."""
    return _OPERATORS.get(function) or find_operator(function) or _METHODS.get(name)


def native(tape: Tape, function: Any, arguments: Sequence[Any]) -> tuple[Expression, Any] | None:
    """The expression for a call and an example of its value, unless it needs Python."""
    name, operands = getattr(function, "__name__", ""), arguments
    if function is getattr or name == "astype":
        name, operands = arguments[1] if function is getattr else name, arguments[:1]
    if not all(map(is_number, operands)):
        return None
    try:
        example = example_of(function, arguments)
    except (ArithmeticError, ValueError):
        return None
    if not is_scalar(example):
        return None
    ftype = ftype_of(example)
    if len(operands) == 1 and (isinstance(function, type) or name in ("item", "astype", "index")):
        return expression_of(operands[0], ftype), example
    if function in (min, max) and len(operands) == 2:
        a, b = (expression_of(x, ftype) for x in operands)
        if ftype.kind in "iu":
            return Call(find_operator(function), (a, b)), example  # type: ignore[arg-type]
        return call(
            ops.where, call(ops.less if function is min else ops.greater, b, a), b, a
        ), example
    op = operator_of(function, name)
    if op is None or op.arity != len(operands):
        return None
    types = _operand_types(function, op, list(map(ftype_of, operands)), ftype)
    values = list(map(expression_of, operands, types))
    try:
        found = result_type(
            op, *(x if isinstance(x, Literal) else t for x, t in zip(values, types, strict=True))
        )
    except FinchError:
        return None
    is_python = all(x.weak for x in types) and not isinstance(function, np.ufunc)
    if is_python and op in _DIVISIONS and isinstance(operands[1], Number):
        tape.require(call(ops.not_equal, values[1], 0), DivisionError, "division by zero")
    if op in _DOMAINS and package_of(function) == "math":
        is_outside = call(_DOMAINS[op], values[0], 0)
        tape.require(call(ops.logical_not, is_outside), DomainError, "math domain error")
    value = Call(op, tuple(values))
    return value if found == ftype else Cast(value, ftype), example


def _operand_types(
    function: Any, op: Any, types: list[NumberFType], result: NumberFType
) -> list[NumberFType]:
    if function is complex:
        return [WEAK_FLOAT if x.kind != "c" else x for x in types]
    if (package := package_of(function)) in ("math", "cmath") and result != WEAK_INT:
        return [WEAK_FLOAT if package == "math" else WEAK_COMPLEX] * len(types)
    if not all(x.weak for x in types) or isinstance(function, np.ufunc) or result.kind == "b":
        return types
    # Among Python's numbers a bool is an integer, and a negative power of one is a float.
    least = WEAK_FLOAT if op is ops.pow and result.kind == "f" else WEAK_INT
    return [least if x.kind in "bi" else x for x in types]


def extreme(tape: Tape, function: Any, a: Any, b: Any) -> Any:
    """`min` or `max` of two numbers. If they are late, it has the type that holds both."""
    if kind_of(a) is not kind_of(b) and any(isinstance(x, Number) and x._is_late for x in (a, b)):
        kind = common_kind([a, b])
        a, b = (computed(tape, kind, x) if isinstance(x, Number) else kind(x) for x in (a, b))
    return computed(tape, function, a, b)


def common_kind(values: Sequence[Any]) -> type:
    """The type of a variable that may have any of these values."""
    examples = [x._example if isinstance(x, Number) else x for x in values]
    if not any(isinstance(x, np.generic) for x in examples):
        return max(map(type, examples), key=[bool, int, float, complex].index)
    dtype = np.result_type(*examples)
    integers = [x for x in examples if type(x) is int]
    is_held = dtype.kind not in "iu" or all(
        np.iinfo(dtype).min <= x <= np.iinfo(dtype).max for x in integers
    )
    return dtype.type if is_held else np.promote_types(dtype, np.int64).type
