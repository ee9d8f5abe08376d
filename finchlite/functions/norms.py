"""Terms for the norms that are reductions, and so read only the entries of a sparse array."""

import math
from typing import Any

from finchlite.algebra import ops
from finchlite.algebra.ftypes import FLOAT64
from finchlite.errors import DomainError
from finchlite.logic import shapes
from finchlite.logic.elementwise import constant, convert, elementwise, scalar
from finchlite.logic.reductions import extreme, reduce
from finchlite.logic.terms import Term

#: The orders of a matrix norm that need no singular values.
ENTRYWISE_ORDERS = ("fro", 1, -1, math.inf, -math.inf)


def vector_norm(x: Term, ord: Any, axis: Any, keepdims: bool) -> Term:
    if not hasattr(ord, "__float__") or math.isnan(ord):
        raise DomainError(f"the order of a vector norm must be a real number, not {ord!r}")
    return _rounded(_norm(_floating(x), float(ord), axis, keepdims), x)


def matrix_norm(x: Term, ord: Any, axes: tuple[int, int], keepdims: bool) -> Term:
    rows, columns = shapes.axes_of(axes, x.ndim)
    if ord == "fro":
        return vector_norm(x, 2, axes, keepdims)
    sums = _norm(_floating(x), 1, rows if abs(ord) == 1 else columns, keepdims=True)
    return _rounded(_norm(sums, math.copysign(math.inf, ord), axes, keepdims), x)


def _floating(x: Term) -> Term:
    return convert(x, x.type.widened.strong if x.type.kind in "fc" else FLOAT64)


def _rounded(norm: Term, x: Term) -> Term:
    """The norm of a narrow float is computed in float32, and rounded once."""
    return convert(norm, x.type) if x.type.is_narrow and x.type.kind == "f" else norm


def _norm(x: Term, ord: float, axis: Any, keepdims: bool) -> Term:
    def total(terms: Term) -> Term:
        return reduce(ops.add, terms, axis, keepdims)

    if ord == 2 and x.type.kind == "c":
        squares = elementwise(ops.multiply, elementwise(ops.conj, x), x)
        return elementwise(ops.sqrt, total(elementwise(ops.real, squares)))
    if ord == 2:
        return elementwise(ops.sqrt, total(elementwise(ops.multiply, x, x)))
    sizes = elementwise(ops.abs, x)
    if ord == 1:
        return total(sizes)
    if ord == 0:
        return total(convert(elementwise(ops.not_equal, sizes, constant(0)), sizes.type))
    if ord == math.inf:  # of no elements it is 0
        return elementwise(ops.maximum, reduce(ops.maximum, sizes, axis, keepdims), constant(0))
    if ord == -math.inf:
        return extreme(sizes, ops.minimum, axis, keepdims)
    return elementwise(ops.pow, total(elementwise(ops.pow, sizes, scalar(ord))), scalar(1 / ord))
