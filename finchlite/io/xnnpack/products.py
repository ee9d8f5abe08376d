"""Sums of products as FullyConnected and BatchMatrixMultiply, two factors at a time.

Every factor has all the axes of the product, with size 1 where it does not vary.
"""

import math
from collections.abc import Container, Sequence
from itertools import combinations

from finchlite.algebra import ops
from finchlite.algebra.ftypes import FLOAT32
from finchlite.io.xnnpack import nodes as n
from finchlite.io.xnnpack.graph import TRANSPOSED
from finchlite.io.xnnpack.operations import operation
from finchlite.logic import shapes
from finchlite.logic.elementwise import broadcast_shape, convert, elementwise
from finchlite.logic.reductions import reduce
from finchlite.logic.terms import Align, Map, Reshape, Term

_MAX_FACTORS = 12


def contracted(term: Term, shared: Container[Term]) -> Term:
    (product,), axes = term.operands, set(term.detail.axes)
    factors: list[Term] = []
    rest = list(product.operands)
    while rest:
        x = rest.pop(0)
        is_product = isinstance(x, Map) and x.detail is ops.multiply and x.ndim == product.ndim
        # Taking a product apart pays only if it is larger than its factors.
        is_spread = is_product and all(y.size < x.size for y in x.operands)
        if is_spread and x not in shared and len(factors) + len(rest) < _MAX_FACTORS:
            rest[:0] = x.operands
        else:
            x = x if x.type.kind == "f" and not x.type.weak else convert(x, FLOAT32)
            factors.append(shapes.reshape(x, (1,) * (product.ndim - x.ndim) + x.shape))

    def summed(pair: tuple[int, int]) -> set[int]:
        others = [x for place, x in enumerate(factors) if place not in pair]
        return {a for a in axes if all(x.shape[a] == 1 for x in others)}

    def size(pair: tuple[int, int]) -> int:
        shape, gone = broadcast_shape([factors[place].shape for place in pair]), summed(pair)
        return math.prod(extent for a, extent in enumerate(shape) if a not in gone)

    while len(factors) > 1:
        first, second = pair = min(combinations(range(len(factors)), 2), key=size)
        factors[first] = _pair(factors[first], factors[second], summed(pair))
        del factors[second]
    return shapes.reshape(factors[0], term.shape)


def _pair(a: Term, b: Term, summed: set[int]) -> Term:
    a, b = (a, b) if a.is_traced else (b, a)
    a, b = _presummed(a, b, summed), _presummed(b, a, summed)
    left, right = ({axis for axis, size in enumerate(x.shape) if size != 1} for x in (a, b))
    depth, batch = sorted(left & right & summed), sorted((left & right) - summed)
    rows, columns = sorted(left - right), sorted(right - left)
    product = elementwise(ops.multiply, a, b)
    if not depth:
        return product
    is_filter = not (batch or b.is_traced)
    if not a.is_traced or not (rows or columns or is_filter):
        return reduce(ops.add, product, depth, keepdims=True)
    lead = [batch] if batch else []
    x, natural = _grouped(a, [*lead, rows, depth]), _grouped(b, [*lead, depth, columns])
    flipped = _grouped(b, [*lead, columns, depth])
    shape = (*x.shape[:-1], natural.shape[-1])
    is_flipped = _is_in_order(flipped)
    y = flipped if is_flipped else natural
    # Without the flag, a filter has its depth last, and a second matrix has it first.
    node: type
    if is_filter:
        node, flags = n.XNNFullyConnected, 0 if is_flipped else TRANSPOSED
    else:
        node, flags = n.XNNBatchMatrixMultiply, TRANSPOSED if is_flipped else 0
    result = operation(node, x, y, shape=shape, type=product.type, flags=flags)
    kept = batch + rows + columns
    whole = tuple(size if axis in kept else 1 for axis, size in enumerate(product.shape))
    return shapes.align(shapes.reshape(result, [whole[axis] for axis in kept]), kept, whole)


def _presummed(x: Term, other: Term, summed: set[int]) -> Term:
    own = [a for a in summed if x.shape[a] != 1 and other.shape[a] == 1]
    return reduce(ops.add, x, own, keepdims=True) if own else x


def _grouped(x: Term, groups: Sequence[list[int]]) -> Term:
    """One axis for each group of axes."""
    order = [a for group in groups for a in group]
    moved = shapes.permute_dims(x, order + [a for a in range(x.ndim) if a not in order])
    return shapes.reshape(moved, [math.prod(x.shape[a] for a in group) for group in groups])


def _is_in_order(x: Term) -> bool:
    """Whether it needs no transpose."""
    x = x.operands[0] if isinstance(x, Reshape) else x
    axes = [a for a in x.detail if a is not None] if isinstance(x, Align) else []
    return axes == sorted(axes)
