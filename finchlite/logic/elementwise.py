"""Terms for inputs, and for operations on each element, with NumPy's broadcasting and types."""

import math
from collections.abc import Sequence
from functools import lru_cache
from itertools import starmap
from typing import Any

import numpy as np

from finchlite.algebra import ops
from finchlite.algebra.formats import Format, resolve
from finchlite.algebra.ftypes import BOOL, NumberFType, fits, limits, number, scalar_ftype
from finchlite.algebra.operator import Operator
from finchlite.errors import ShapeError
from finchlite.logic.shapes import stretched
from finchlite.logic.sizes import Symbolic, common
from finchlite.logic.terms import Constant, Convert, Input, Keep, Map, Shape, Term
from finchlite.notation.dtypes import applied
from finchlite.notation.promotion import Typed
from finchlite.symbolic.expressions import Literal, Variable, cast

#: A scalar is an argument of the kernel, so that a new value compiles nothing. These few are worth
#: a kernel of their own: as an exponent, and beside sparse data, whose fill they decide.
EXPONENTS = (-1, 0.5, 1, 2, 3, 4)
_FILLS = (0, 1, -1, math.inf, -math.inf)
_COUNT = "count"


def scalar(value: Any) -> Term:
    if isinstance(value, int) and not -(2**63) <= value < 2**63:
        return constant(value)
    return Input(value, ftype := scalar_ftype(value), (), ftype)


def count(terms: float) -> Term:
    """The divisor of a mean. Unlike other Python numbers, it is never rounded to a narrow type."""
    return Input(
        terms if isinstance(terms, Symbolic) else float(terms), _COUNT, (), scalar_ftype(0.0)
    )


def is_count(term: Term) -> bool:
    return isinstance(term, Input) and term.detail == _COUNT


def scalar_class(value: Any) -> Any:
    """All of a scalar's value that the term of an operation on it may depend on."""
    is_special = isinstance(value, int) or (
        type(value) in (float, complex) and value in (*EXPONENTS, *_FILLS)
    )
    return (value if value else repr(value)) if is_special else None  # a zero has a sign


def constant(value: Any) -> Term:
    literal = Literal(value)
    return Constant((), literal, (), literal.type)


def broadcast_shape(shapes: Sequence[Shape]) -> Shape:
    result: Shape = ()
    for shape in shapes:
        if not result or shape == result:
            result = shape or result
            continue
        rank = max(len(shape), len(result))
        pairs = list(zip(*((1,) * (rank - len(x)) + x for x in (result, shape)), strict=True))
        result = tuple(starmap(common, pairs))
        if any(size is None for size in result):
            raise ShapeError(f"the shapes {' and '.join(map(str, shapes))} do not broadcast")
    return result


def elementwise(op: Operator, *operands: Term) -> Term:
    operands = tuple(_specialized(op, nth, operands) for nth in range(len(operands)))
    ftype = result_type(op, *(x.detail if type(x) is Constant else x.type for x in operands))
    if op is ops.pow and type(operands[1]) is Constant and operands[0].type.kind == "f":
        base, exponent = convert(operands[0], ftype), operands[1].detail.value
        if exponent == -1:
            return elementwise(ops.reciprocal, base)
        if exponent in (3, 4):
            square = elementwise(ops.square, base)
            return elementwise(ops.multiply, square, base if exponent == 3 else square)
    if ftype.weak and not all(x.type.weak for x in operands):  # a choice between Python numbers
        return elementwise(op, *(convert(x, ftype.strong) if x.type.weak else x for x in operands))
    shape = broadcast_shape([x.shape for x in operands])
    return Map(tuple(stretched(x, shape) for x in operands), op, shape, ftype)


def _specialized(op: Operator, nth: int, operands: tuple[Term, ...]) -> Term:
    term = operands[nth]
    if (
        type(term) is Constant
        and op in ops.COMPARISONS
        and type(value := term.detail.value) is int
        and not -(2**63) <= value < 2**64
        and operands[1 - nth].type.kind in "biu"
    ):
        return constant(math.inf if value > 0 else -math.inf)
    if type(term) is not Input or not term.type.weak or term.is_traced:
        return term
    value, first = term.value, operands[0].type
    if op is ops.pow and nth and value in EXPONENTS:
        return constant(value)
    if op is not ops.multiply and value in _FILLS and any(x.has_sparse for x in operands):
        return constant(value)
    if (
        term.type.kind == "i"
        and op is ops.clip
        and first.kind in "iu"
        and not fits(value, first.dtype)
    ):
        return constant(value)
    if term.type.kind == "i" and op in ops.COMPARISONS:
        other = operands[1 - nth].type
        if other.kind in "iu" and not other.weak and fits(value, other.dtype):
            return scalar(other.dtype.type(value))  # or both sides would be compared in 64 bits
    return term


@lru_cache(maxsize=4096)
def result_type(op: Operator, *operands: NumberFType | Literal) -> NumberFType:
    """As in a kernel."""
    typed = [
        Typed(x, x.type) if isinstance(x, Literal) else Typed(Variable("x", x.strong), x)
        for x in operands
    ]
    return applied(op, typed).type


def convert(x: Term, dtype: np.dtype | NumberFType) -> Term:
    ftype = dtype if isinstance(dtype, NumberFType) else number(dtype)
    if type(x) is Constant and x.type != ftype:
        return constant(cast(x.detail, ftype.strong).value)  # type: ignore[attr-defined]
    return x if x.type == ftype else Convert((x,), None, x.shape, ftype.strong)


def clip(x: Term, *bounds: Term, has_low: bool) -> Term:
    """The bounds that are given, of which the first is the low one if there is such."""
    low = bounds[0] if has_low else None
    high = bounds[-1] if len(bounds) > has_low else None
    if low is not None and high is not None:
        return elementwise(ops.clip, x, low, high)
    if low is None and high is None:
        return elementwise(ops.maximum, x, x)
    op, bound = (ops.maximum, low) if high is None else (ops.minimum, high)
    assert bound is not None
    if (
        isinstance(bound, Input | Constant)
        and bound.type.weak
        and not bound.is_traced
        and {x.type.kind, bound.type.kind} <= {"i", "u"}
    ):
        least, greatest = limits(x.type.dtype)
        value = bound.value if isinstance(bound, Input) else bound.detail.value
        bound = scalar(max(value, least) if high is None else min(value, greatest))
    return elementwise(op, x, bound)


def stored(x: Term, format: Format | str | None = None) -> Term:
    """A copy in memory of its own."""
    wanted = None if format is None else resolve(format, x.ndim)
    x = convert(x, BOOL) if wanted and wanted.pattern else x
    return Keep((x,), wanted, x.shape, x.type.strong)


def mapped(*operands: Term, op: Operator) -> Term:
    return elementwise(op, *operands)


def power(base: Term, exponent: Term) -> Term:
    """`**`, which for NumPy's arrays is `square` if the exponent is Python's 2."""
    is_two = (
        isinstance(exponent, Input)
        and not exponent.is_traced
        and type(exponent.value) is int
        and exponent.value == 2
    )
    return elementwise(ops.square, base) if is_two else elementwise(ops.pow, base, exponent)
