"""The elementwise functions. Each takes arrays, and in a kernel stands for its scalar operator."""

from collections.abc import Callable
from typing import Any

import numpy as np

from finchlite.algebra import ops
from finchlite.algebra.ftypes import is_scalar, same_value
from finchlite.algebra.operator import Operator
from finchlite.arrays.array import Array
from finchlite.arrays.operations import apply
from finchlite.logic.elementwise import constant, mapped
from finchlite.logic.terms import Term
from finchlite.symbolic.expressions import Literal
from finchlite.tensors.sparse import SparseTensor


def _function(op: Operator) -> Callable[..., Any]:
    def unary(x: Any, /) -> Any:
        return apply(mapped, x, op=op)

    def binary(x1: Any, x2: Any, /) -> Any:
        return apply(mapped, x1, x2, op=op)

    function: Any = (unary, binary)[op.arity - 1]
    function.__name__ = function.__qualname__ = op.name
    function.__doc__ = f"`{op.name}` of each element, with NumPy's meaning, types and broadcasting."
    function.operator = op
    return function


abs = _function(ops.abs)
acos = _function(ops.acos)
acosh = _function(ops.acosh)
add = _function(ops.add)
asin = _function(ops.asin)
asinh = _function(ops.asinh)
atan = _function(ops.atan)
atan2 = _function(ops.atan2)
atanh = _function(ops.atanh)
bitwise_and = _function(ops.bitwise_and)
bitwise_invert = _function(ops.bitwise_invert)
bitwise_left_shift = _function(ops.bitwise_left_shift)
bitwise_or = _function(ops.bitwise_or)
bitwise_right_shift = _function(ops.bitwise_right_shift)
bitwise_xor = _function(ops.bitwise_xor)
ceil = _function(ops.ceil)
conj = _function(ops.conj)
copysign = _function(ops.copysign)
cos = _function(ops.cos)
cosh = _function(ops.cosh)
divide = _function(ops.divide)
equal = _function(ops.equal)
erf = _function(ops.erf)
exp = _function(ops.exp)
expm1 = _function(ops.expm1)
floor = _function(ops.floor)
floor_divide = _function(ops.floor_divide)
greater = _function(ops.greater)
greater_equal = _function(ops.greater_equal)
hypot = _function(ops.hypot)
imag = _function(ops.imag)
isfinite = _function(ops.isfinite)
isinf = _function(ops.isinf)
isnan = _function(ops.isnan)
less = _function(ops.less)
less_equal = _function(ops.less_equal)
log = _function(ops.log)
log10 = _function(ops.log10)
log1p = _function(ops.log1p)
log2 = _function(ops.log2)
logaddexp = _function(ops.logaddexp)
logical_and = _function(ops.logical_and)
logical_not = _function(ops.logical_not)
logical_or = _function(ops.logical_or)
logical_xor = _function(ops.logical_xor)
maximum = _function(ops.maximum)
minimum = _function(ops.minimum)
multiply = _function(ops.multiply)
negative = _function(ops.negative)
nextafter = _function(ops.nextafter)
not_equal = _function(ops.not_equal)
positive = _function(ops.positive)
pow = _function(ops.pow)
real = _function(ops.real)
reciprocal = _function(ops.reciprocal)
remainder = _function(ops.remainder)
round = _function(ops.round)
sign = _function(ops.sign)
signbit = _function(ops.signbit)
sin = _function(ops.sin)
sinh = _function(ops.sinh)
sqrt = _function(ops.sqrt)
square = _function(ops.square)
subtract = _function(ops.subtract)
tan = _function(ops.tan)
tanh = _function(ops.tanh)
trunc = _function(ops.trunc)


def where(condition: Any, x1: Any, x2: Any, /) -> Any:
    """`x1` where the condition holds, and `x2` elsewhere.

    A choice between a sparse array and its fill value stays sparse.
    """
    if (fill := _as_fill(x2, x1)) is not None:
        return apply(_with_fill, condition, x1, fill=fill, number=2)
    if (fill := _as_fill(x1, x2)) is not None:
        return apply(_with_fill, condition, x2, fill=fill, number=1)
    return apply(mapped, condition, x1, x2, op=ops.where)


where.operator = ops.where  # type: ignore[attr-defined]


def _as_fill(x: Any, beside: Any) -> Literal | None:
    """One number, as a literal, if it is the fill of a sparse array."""
    if type(beside) is not Array or type(beside._held) is not SparseTensor:
        return None
    x = x._held if type(x) is Array else x
    x = x[()] if type(x) is np.ndarray else x
    return Literal(x) if is_scalar(x) and same_value(x, beside.fill_value) else None


def _with_fill(*operands: Term, fill: Literal, number: int) -> Term:
    return mapped(*operands[:number], constant(fill.value), *operands[number:], op=ops.where)
