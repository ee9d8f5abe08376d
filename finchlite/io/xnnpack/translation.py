"""From logic terms to XNNPACK's nodes.

All arithmetic is in float32. As in a kernel, float16 is rounded only at a cast or a result.
"""

import math
from collections.abc import Callable, Container, Sequence

import numpy as np

from finchlite.algebra import ops
from finchlite.algebra.ftypes import FLOAT32, NumberFType
from finchlite.algebra.ops import Operator
from finchlite.io.xnnpack import nodes as n
from finchlite.io.xnnpack.graph import MAX_RANK, UNBOUNDED
from finchlite.io.xnnpack.meanings import BOUNDED
from finchlite.io.xnnpack.operations import (
    Operation,
    box,
    is_call,
    number_of,
    ones,
    operation,
    refusal,
    reshape,
    transpose,
    window,
)
from finchlite.io.xnnpack.patterns import recognised
from finchlite.io.xnnpack.spec import DTYPES
from finchlite.logic.elementwise import convert, is_count
from finchlite.logic.graph import Rewriter, ordered
from finchlite.logic.terms import Align, Convert, Input, Keep, Map, Reduce, Reshape, Slice, Term

_NODES = {
    ops.abs: n.XNNAbs,
    ops.add: n.XNNAdd,
    ops.ceil: n.XNNCeiling,
    ops.cos: n.XNNCos,
    ops.divide: n.XNNDiv,
    ops.exp: n.XNNExp,
    ops.fabs: n.XNNAbs,
    ops.floor: n.XNNFloor,
    ops.log: n.XNNLog,
    ops.maximum: n.XNNMaximum,
    ops.minimum: n.XNNMinimum,
    ops.multiply: n.XNNMultiply,
    ops.negative: n.XNNNegate,
    ops.sin: n.XNNSin,
    ops.sqrt: n.XNNSquareRoot,
    ops.square: n.XNNSquare,
    ops.subtract: n.XNNSubtract,
    ops.tanh: n.XNNTanh,
}
_POWERS = {2.0: n.XNNSquare, 0.5: n.XNNSquareRoot, -0.5: n.XNNReciprocalSquareRoot}
#: FullyConnected adds its terms one by one, so a longer sum is taken in blocks.
_BLOCK = 1024
SPARSE = "a sparse array: XNNPACK has only dense ones"


def translate(outputs: Sequence[Term]) -> list[Term]:
    """The outputs as graphs of `Operation`s on the arguments and on constant terms."""
    for term in ordered(outputs):
        if term.has_sparse:
            raise refusal(SPARSE)
        require_elements(term)
    found = _rewritten(_rewritten(outputs, recognised), _with_rounded_numbers)
    terms = ordered(found)
    _refuse_unsupported([term for term in terms if term.is_traced] + found)
    new: dict[Term, Term] = {}
    for term in terms:
        new[term] = _lowered(term, [new[x] for x in term.operands]) if term.is_traced else term
    results = [_converted(new[x], y.type) for x, y in zip(found, outputs, strict=True)]
    return _rewritten(results, _fused)


def _rewritten(
    outputs: Sequence[Term], rule: Callable[[Term, Container[Term]], Term | None]
) -> list[Term]:
    """Equal terms are merged first, so that the rule is told which are really shared."""
    graph = Rewriter(Rewriter(outputs).apply(lambda _: None))
    return graph.apply(lambda term: rule(term, graph.shared))


def _with_rounded_numbers(term: Term, _: Container[Term]) -> Term | None:
    """A Python number takes the type of the float16 that it meets, as it does in `fl.jit`."""
    if not (isinstance(term, Map) and term.type.is_narrow):
        return None
    operands = (
        convert(x, term.type) if x.type.weak and not is_count(x) else x for x in term.operands
    )
    return term.over(*operands)


def _refuse_unsupported(terms: Sequence[Term]) -> None:
    """Name all that is missing at once. Operations come first, as they explain odd types."""
    known = {*_NODES, ops.clip, ops.pow, ops.positive, ops.reciprocal}
    names = [x.detail.name for x in terms if isinstance(x, Map) and x.detail not in known]
    names += [
        f"a reduction by {x.detail.op.name}"
        for x in terms
        if isinstance(x, Reduce) and x.detail.op not in (ops.add, ops.maximum, ops.minimum)
    ]
    if names:
        hint = " (but for erf in x * (1 + erf(x / sqrt(2))))" if "erf" in names else ""
        raise refusal(f"{', '.join(dict.fromkeys(names))}: XNNPACK has no such node{hint}")
    for term in terms:
        require_float(term)


def require_elements(term: Term) -> None:
    if not term.size:
        raise refusal(f"an empty array, of shape {term.shape}")


def require_float(term: Term) -> None:
    if (dtype := term.type.dtype) not in DTYPES.values():
        cause = f"a value of type {dtype}: only float32 and float16 are supported"
        if dtype == np.float64:
            cause += ". A NumPy float64, unlike a Python float, widens what it meets"
        raise refusal(cause)


def _converted(x: Term, ftype: NumberFType) -> Term:
    if not x.is_traced:  # a constant is written in float32, and only a node can be an output
        x = operation(n.XNNCopy, x)
    if is_call(x, n.XNNConvert) and x.operands[0].type == ftype != FLOAT32:
        return x.operands[0]
    return x if x.type == ftype else operation(n.XNNConvert, x, type=ftype)


def _lowered(term: Term, operands: list[Term]) -> Term:
    match term:
        case Input():
            return _converted(term, FLOAT32)
        case Convert() | Keep():
            return _converted(_converted(operands[0], term.type), FLOAT32)
        case Operation():
            return Operation(tuple(operands), term.detail, term.shape, FLOAT32)
        case Map(_, op) if term.ndim > MAX_RANK:  # an einsum's factors have many axes of size 1
            kept = [a for a in range(-term.ndim, 0) if term.shape[a] != 1]
            small = (reshape(x, [x.shape[a] for a in kept if a >= -x.ndim]) for x in operands)
            return reshape(_mapped(op, *small), term.shape)
        case Map(_, op):
            return _mapped(op, *operands)
        case Reduce(_, (op, axes, *_)):
            return reshape(_reduced(op, operands[0], axes), term.shape)
        case Align():
            return _aligned(operands[0], term)
        case Slice():
            return _sliced(operands[0], term.ranges)
        case Reshape():
            return reshape(operands[0], term.shape)
    raise refusal(type(term).__name__)


def _mapped(op: Operator, x: Term, *rest: Term) -> Term:
    if op is ops.positive:
        return x
    if op is ops.reciprocal:
        return operation(n.XNNDiv, ones(), x)
    if op is ops.clip:
        return _mapped(ops.minimum, _mapped(ops.maximum, x, rest[0]), rest[1])
    if op is ops.pow:
        return _power(x, number_of(rest[0]))
    if op in (ops.maximum, ops.minimum):
        for y, other in ((x, rest[0]), (rest[0], x)):
            if y.is_traced and (bound := number_of(other)) is not None and math.isfinite(bound):
                bounds = (bound, math.inf) if op is ops.maximum else (-math.inf, bound)
                return operation(n.XNNClamp, y, bounds=bounds)
    return operation(_NODES[op], x, *rest)


def _power(x: Term, exponent: float | None) -> Term:
    if exponent in _POWERS:
        return operation(_POWERS[exponent], x)
    if not exponent or not exponent.is_integer() or abs(exponent) > 64:
        raise refusal("pow, unless the exponent is 0.5, -0.5 or a small whole number other than 0")
    if exponent < 0:
        return _power(_mapped(ops.reciprocal, x), -exponent)
    if exponent == 1:
        return x
    even = operation(n.XNNSquare, _power(x, exponent // 2))
    return operation(n.XNNMultiply, even, x) if exponent % 2 else even


def _reduced(op: Operator, x: Term, axes: tuple[int, ...]) -> Term:
    length = math.prod(x.shape[a] for a in axes)
    x = transpose(x, [*(a for a in range(x.ndim) if a not in axes), *axes])
    x = reshape(x, (rows := x.size // length, length))
    while (length := x.shape[1]) > 1:
        if op is not ops.add:  # the halves may overlap, since an extreme can be taken twice
            half = (length + 1) // 2
            x = _mapped(op, window(x, 1, 0, half), window(x, 1, length - half, half))
            continue
        block = min(length, _BLOCK)
        count = -(-length // block)
        x = reshape(window(x, 1, 0, count * block), (rows * count, block))
        x = operation(n.XNNFullyConnected, x, ones(1, block), shape=(rows * count, 1))
        x = reshape(x, (rows, count))
    return x


def _aligned(x: Term, term: Term) -> Term:
    places = [a if size != 1 else None for a, size in zip(term.detail, x.shape, strict=True)]
    named = [a for a in places if a is not None]
    if len(set(named)) < len(named):
        raise refusal("a diagonal: XNNPACK has no such node")
    x = transpose(x, sorted(range(x.ndim), key=lambda a: places[a] or 0))
    axes = [a for a, size in enumerate(term.shape) if size != 1]
    x = reshape(x, [term.shape[a] if a in named else 1 for a in axes])
    for place, a in enumerate(axes):
        if a not in named:  # only arithmetic broadcasts
            x = operation(n.XNNMultiply, x, ones(term.shape[a], *[1] * (len(axes) - place - 1)))
    return reshape(x, term.shape)


def _sliced(x: Term, ranges: Sequence[range]) -> Term:
    ends = [sorted((r[0], r[-1])) for r in ranges]
    x = box(x, [low for low, _ in ends], [high - low + 1 for low, high in ends])
    for axis, indices in enumerate(ranges):
        if indices.step != 1:
            before, after, count = x.shape[:axis], x.shape[axis + 1 :], len(indices)
            outer, inner, step = math.prod(before), math.prod(after), abs(indices.step)
            x = window(reshape(x, (outer, x.shape[axis], inner)), 1, 0, count * step)
            x = window(reshape(x, (outer * count, step, inner)), 1, 0, 1)
            x = reshape(x, (outer, count, inner))
            x = reshape(x if indices.step > 0 else _reversed(x), (*before, count, *after))
    return x


def _reversed(x: Term) -> Term:
    """Along the middle of three axes, by exchanging the halves for each bit of the index."""
    outer, count, inner = x.shape
    bits = (count - 1).bit_length()
    x = window(x, 1, 0, 2**bits)
    for bit in range(bits):
        x = reshape(x, shape := (outer << bit, 2, inner << (bits - bit - 1)))
        halves = window(x, 1, 1, 1), window(x, 1, 0, 1)
        x = operation(n.XNNConcatenate2, *halves, shape=shape, options=(1,))
    return window(reshape(x, (outer, 2**bits, inner)), 1, 2**bits - count, count)


def _fused(term: Term, shared: Container[Term]) -> Term | None:
    """Move a reshape, a bias or a clamp into the node before it, if that has no other use."""
    if not isinstance(term, Operation):
        return None
    for place, x in enumerate(term.operands):
        if not isinstance(x, Operation) or x in shared:
            continue
        if is_call(term, n.XNNClamp) and x.detail.node in BOUNDED:
            (low, high), (least, most) = term.detail.bounds, x.detail.bounds
            low, high = max(low, least), min(high, most)
            if low < high:
                return Operation(x.operands, x.detail._replace(bounds=(low, high)), x.shape, x.type)
        if not is_call(x, n.XNNFullyConnected) or term.shape[-1:] != x.shape[-1:]:
            continue
        source, *weights = x.operands
        if is_call(term, n.XNNStaticReshape):
            source = reshape(source, (*term.shape[:-1], source.shape[-1]))
            return Operation((source, *weights), x.detail, term.shape, x.type)
        if is_call(term, n.XNNAdd) and len(weights) == 1 and x.detail.bounds == UNBOUNDED:
            bias = term.operands[1 - place]
            is_row = bias.shape[-1:] == x.shape[-1:] == (bias.size,) and term.shape == x.shape
            if is_row and not bias.is_traced:
                return x.over(*x.operands, reshape(bias, (bias.size,)))
    return None
