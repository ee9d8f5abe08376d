"""Find the expressions that XNNPACK has one node for.

1 / (1 + exp(-x))                     Sigmoid(x)
"""

import math
from collections.abc import Container
from typing import Any

from finchlite.algebra import ops
from finchlite.io.xnnpack import nodes as n
from finchlite.io.xnnpack.operations import is_call, number_of, operation
from finchlite.io.xnnpack.products import contracted
from finchlite.logic import shapes
from finchlite.logic.elementwise import elementwise, scalar
from finchlite.logic.terms import Align, Map, Reduce, Term


def recognised(term: Term, shared: Container[Term]) -> Term | None:
    if not term.is_traced or term.type.dtype.name not in ("float32", "float16"):
        return None
    match term:
        case Reduce((Map(_, ops.multiply),), (ops.add, *_)):
            return contracted(term, shared)
        case Map((a, b), ops.divide):
            return _softmax(a, b) or _quotient(term, a, b) or _gelu(term)
        case Map((b,), ops.reciprocal):
            return _quotient(term, scalar(1.0), b)
        case Map(_, ops.multiply):
            return _gelu(term)
        case Map((Map((a, b), test), chosen, other), ops.where):
            return _rectifier(term, test, a, b, chosen, other)
    return None


def _unary(node: type, x: Term, like: Term, **rest: Any) -> Term:
    return operation(node, x, type=like.type, **rest)


def _beside(term: Term, op: Any, number: float) -> Term | None:
    """The other operand, if this is a commutative operator on that number."""
    if isinstance(term, Map) and term.detail is op:
        for a, b in (term.operands, term.operands[::-1]):
            if number_of(a) == number:
                return b
    return None


def _factors(term: Term, depth: int = 3) -> tuple[float, list[Term]]:
    """A product, as a number and the factors that are not numbers."""
    if (number := number_of(term)) is not None:
        return number, []
    match term:
        case Map((a, b), ops.multiply) if depth:
            (p, left), (q, right) = _factors(a, depth - 1), _factors(b, depth - 1)
            return p * q, left + right
        case Map((a, b), ops.divide) if depth and (divisor := number_of(b)):
            p, left = _factors(a, depth - 1)
            return p / divisor, left
    return 1.0, [term]


def _quotient(term: Term, a: Term, b: Term) -> Term | None:
    match b, _beside(b, ops.add, 1):
        case Map((x,), ops.sqrt), _ if number_of(a) == 1:
            return _unary(n.XNNReciprocalSquareRoot, x, term)
        case _, Map((z,), ops.exp) if z.is_traced:
            is_negated = isinstance(z, Map) and z.detail is ops.negative
            x = z.operands[0] if is_negated else elementwise(ops.negative, z)
            sigmoid = _unary(n.XNNSigmoid, x, term)
            return sigmoid if number_of(a) == 1 else elementwise(ops.multiply, a, sigmoid)
    return None


def _gelu(term: Term) -> Term | None:
    scale, factors = _factors(term)
    if scale == 1 and len(factors) == 1 and is_call(factors[0], n.XNNGelu):
        return factors[0]  # the half came last
    if len(factors) != 2:
        return None
    for x, gate in (factors, factors[::-1]):
        for half in (1, 0.5):  # the half may be multiplied into the sum
            if (summand := _beside(gate, ops.add, half)) is None:
                continue
            match _factors(summand):
                case weight, [Map((z,), ops.erf)] if weight == half and _is_over_root_two(z, x):
                    gelu, rest = _unary(n.XNNGelu, x, term), 2 * scale * half
                    return gelu if rest == 1 else elementwise(ops.multiply, gelu, scalar(rest))
    return None


def _is_over_root_two(z: Term, x: Term) -> bool:
    (slope, inside), (own, base) = _factors(z), _factors(x)
    is_close = math.isclose(slope, own * math.sqrt(0.5), rel_tol=2e-7)
    return x.is_traced and inside == base and is_close


def _rectifier(term: Term, test: Any, a: Term, b: Term, chosen: Term, other: Term) -> Term | None:
    """A choice, by the sign of x, between x and 0, a multiple of x, or one of expm1(x)."""
    if test in (ops.less, ops.less_equal):
        a, b = b, a
    elif test not in (ops.greater, ops.greater_equal):
        return None
    x, zero, high, low = (a, b, chosen, other) if a.is_traced else (b, a, other, chosen)
    if number_of(zero) != 0 or high is not x:
        return None
    scale, factors = _factors(low)
    if (scale, factors) == (0, []):
        return _unary(n.XNNClamp, x, term, bounds=(0.0, math.inf))
    match factors:
        case [y] if y is x and math.isfinite(scale):
            return _unary(n.XNNLeakyReLU, x, term, options=(scale,))
        case [Map((y,), ops.expm1)] if y is x and 0 < scale < math.inf:
            return _unary(n.XNNELU, x, term, options=(scale,))
    return None


def _folded_axes(term: Term, op: Any, x: Term) -> tuple[int, ...] | None:
    """The axes, if this is `x` reduced by `op` and placed so that it broadcasts back onto `x`."""
    inner = term.operands[0] if isinstance(term, Align) else term
    if not (isinstance(inner, Reduce) and inner.detail.op is op and inner.operands[0] is x):
        return None
    places = term.detail if isinstance(term, Align) else range(term.ndim)
    kept = [a for a in range(x.ndim) if a not in inner.detail.axes]
    extra = x.ndim - term.ndim
    is_back = extra >= 0 and all(
        x.shape[a] == 1 or (place is not None and place + extra == a)
        for a, place in zip(kept, places, strict=True)
    )
    return inner.detail.axes if is_back and term.size == inner.size else None


def _softmax(powers: Term, total: Term) -> Term | None:
    if not (isinstance(powers, Map) and powers.detail is ops.exp):
        return None
    if not (axes := _folded_axes(total, ops.add, powers)):
        return None
    match x := powers.operands[0]:
        case Map((y, peak), ops.subtract) if _folded_axes(peak, ops.maximum, y) == axes:
            x = y
    kept = [a for a in range(x.ndim) if a not in axes]
    moved = shapes.permute_dims(x, [*kept, *axes])
    rows = shapes.reshape(moved, (*moved.shape[: len(kept)], -1))
    result = shapes.reshape(_unary(n.XNNSoftmax, rows, powers), moved.shape)
    return shapes.align(result, [*kept, *axes], x.shape)
