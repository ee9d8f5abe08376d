"""Terms for reductions, with NumPy's types. The statistical ones are made of sums."""

import math
from operator import index
from typing import Any

from finchlite.algebra import ops
from finchlite.algebra.ftypes import BOOL, FLOAT64, INT64, UINT64, element_type
from finchlite.algebra.operator import Operator
from finchlite.errors import DTypeError, RangeError, ShapeError
from finchlite.logic import shapes
from finchlite.logic.elementwise import constant, convert, count, elementwise, scalar
from finchlite.logic.sizes import at_least_zero, not_empty
from finchlite.logic.terms import Count, Procedure, Reduce, Reduction, Routine, Term


def reduce(
    op: Operator, x: Term, axis: Any = None, keepdims: bool = False, search: str | None = "auto"
) -> Term:
    axes = tuple(sorted(shapes.axes_of(axis, x.ndim)))
    x = convert(x, x.type.strong)
    x = convert(x, elementwise(op, x, x).type)
    if op.identity(x.type.widened.dtype) is None:
        raise DTypeError(f"{op.name} has no identity in {x.type}, so it cannot reduce an axis")
    shape = tuple(size for a, size in enumerate(x.shape) if a not in axes)
    result = Reduce((x,), Reduction(op, axes, search), shape, x.type)
    return shapes.expand_dims(result, axes) if keepdims else result


def total(
    x: Term, op: Operator, axis: Any = None, dtype: Any = None, keepdims: bool = False
) -> Term:
    """A sum or a product. Integers are widened to 64 bits."""
    wide = {"b": INT64, "i": INT64, "u": UINT64}.get(x.type.kind, x.type)
    wide = x.type if x.type.is_narrow else wide
    result = reduce(op, convert(x, wide if dtype is None else element_type(dtype)), axis, keepdims)
    is_count = x.type == BOOL and op is ops.add and dtype is None
    if not is_count or not x.has_sparse or _length(x, axis) < 2**63:
        return result
    # Only a sparse array has so many elements. The count in float64 is close, and does not wrap.
    estimate = reduce(ops.add, convert(x, FLOAT64), axis, keepdims)
    ends = reduce(ops.minimum, result), reduce(ops.maximum, estimate)
    check = Procedure("check_count", _checked_count, _checked_count, ())
    return Routine((result, *ends), check, result.shape, result.type)


def _checked_count(counts: Any, least: Any, estimate: Any) -> Any:
    if least < 0 or estimate > 1.5 * 2**63:
        raise RangeError(f"a count of about {float(estimate):.3g} elements does not fit in int64")
    return counts


def extreme(x: Term, op: Operator, axis: Any = None, keepdims: bool = False) -> Term:
    message = f"an axis of size {{}} has no {op.name}"
    if not all(not_empty(x.shape[a], message) for a in shapes.axes_of(axis, x.ndim)):
        raise ShapeError(f"an empty axis of the shape {x.shape} has no {op.name}")
    return reduce(op, x, axis, keepdims)


def truth(x: Term, op: Operator, axis: Any = None, keepdims: bool = False) -> Term:
    return reduce(op, convert(x, BOOL), axis, keepdims)


def count_nonzero(x: Term, axis: Any = None, keepdims: bool = False) -> Term:
    return total(convert(x, BOOL), ops.add, axis, None, keepdims)


def mean(x: Term, axis: Any = None, dtype: Any = None, keepdims: bool = False) -> Term:
    ftype = FLOAT64 if x.type.kind in "biu" else x.type
    summed = total(x, ops.add, axis, ftype.dtype if dtype is None else dtype, keepdims)
    return convert(elementwise(ops.divide, summed, count(_length(x, axis))), summed.type)


def var(
    x: Term, axis: Any = None, correction: float = 0, keepdims: bool = False, dtype: Any = None
) -> Term:
    x = _for_spread(x, dtype)
    square = _squared(elementwise(ops.subtract, x, mean(x, axis, keepdims=True)))
    length = _length(x, axis)
    is_whole = correction == int(correction)
    freedom = count(
        at_least_zero(length - int(correction)) if is_whole else max(index(length) - correction, 0)
    )
    return elementwise(ops.divide, reduce(ops.add, square, axis, keepdims), freedom)


def _for_spread(x: Term, dtype: Any) -> Term:
    if dtype is None:
        return x
    if x.type.kind == "c" and element_type(dtype).kind != "c":
        raise DTypeError(f"a variance in {element_type(dtype)} would drop the imaginary parts")
    return convert(x, element_type(dtype))


def _squared(x: Term) -> Term:
    if x.type.kind != "c":
        return elementwise(ops.square, x)
    squares = (elementwise(ops.square, elementwise(part, x)) for part in (ops.real, ops.imag))
    return elementwise(ops.add, *squares)


def std(x: Term, **options: Any) -> Term:
    return elementwise(ops.sqrt, var(x, **options))


def nan_mean(x: Term, axis: Any = None, dtype: Any = None, keepdims: bool = False) -> Term:
    """The mean of the elements that are not NaN."""
    x = x if dtype is None else convert(x, element_type(dtype))
    return _over_numbers(x, x, axis, 0, keepdims)


def nan_var(x: Term, axis: Any, correction: float, keepdims: bool, dtype: Any) -> Term:
    x = _for_spread(x, dtype)
    # The mean of no numbers is never used. If it were NaN, a sparse `x` would be planned as dense.
    center = _over_numbers(x, x, axis, 0, keepdims=True, no_count=1.0)
    square = _squared(elementwise(ops.subtract, x, center))
    return _over_numbers(square, x, axis, correction, keepdims)


def nan_std(x: Term, **options: Any) -> Term:
    return elementwise(ops.sqrt, nan_var(x, **options))


def _over_numbers(
    terms: Term, x: Term, axis: Any, correction: float, keepdims: bool, no_count: float = math.nan
) -> Term:
    """The sum of the terms where `x` is not NaN, over their number less the correction."""
    is_number = elementwise(ops.equal, x, x)
    summed = reduce(ops.add, elementwise(ops.where, is_number, terms, constant(0)), axis, keepdims)
    numbers = total(is_number, ops.add, axis, FLOAT64.dtype, keepdims)  # int64 could wrap around
    numbers = elementwise(ops.subtract, numbers, scalar(correction))
    is_enough = elementwise(ops.greater, numbers, constant(0))
    numbers = elementwise(ops.where, is_enough, numbers, constant(no_count))
    return convert(elementwise(ops.divide, summed, numbers), summed.type)


def position(x: Term, op: Operator, axis: Any = None, keepdims: bool = False) -> Term:
    """The first index of the extreme, or of a NaN."""
    if axis is None:
        found = position(shapes.reshape(x, (x.size,)), op, 0)
        return shapes.reshape(found, (1,) * x.ndim) if keepdims else found
    axes = (shapes.axis_of(axis, x.ndim),)
    is_best = elementwise(ops.equal, x, extreme(x, op, axis, keepdims=True))
    if x.type.kind in "fc":
        is_best = elementwise(ops.logical_or, is_best, elementwise(ops.isnan, x))
    indices = shapes.align(Count((), None, (x.shape[axes[0]],), INT64), axes, x.shape)
    never = constant(ops.minimum.identity(INT64.dtype))
    if x.has_sparse:  # a fiber whose values are all equal, such as an empty one, is skipped
        ends = (extreme(x, end, axis, keepdims=True) for end in (ops.minimum, ops.maximum))
        is_best = elementwise(ops.logical_and, elementwise(ops.not_equal, *ends), is_best)
    first = reduce(ops.minimum, elementwise(ops.where, is_best, indices, never), axis, keepdims)
    if not x.has_sparse:
        return first
    return elementwise(ops.where, elementwise(ops.equal, first, never), constant(0), first)


def _length(x: Term, axis: Any) -> int:
    return math.prod(x.shape[a] for a in shapes.axes_of(axis, x.ndim))
