"""The gradients of the operands of an array expression, from that of its result.

A gradient has the rank of its term. Where it is the same along an axis, it may have size 1 there.
"""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

from finchlite.algebra import ops
from finchlite.algebra.ftypes import NumberFType
from finchlite.algebra.operator import Operator
from finchlite.gradients.formulas import gradient_type, known_value, share
from finchlite.gradients.loops.function import reversed_function
from finchlite.logic import shapes
from finchlite.logic.elementwise import constant, convert, count, elementwise, stored
from finchlite.logic.reductions import reduce
from finchlite.logic.terms import Align, Constant, Map, Reduce, Shape, Term
from finchlite.notation.nodes import Return
from finchlite.notation.user_operator import UserOperator, define_operator


def spread(gradient: Term, shape: Shape) -> Term:
    return shapes.align(gradient, range(gradient.ndim), shape)


def dense(term: Term) -> Term:
    return stored(term, "dense") if term.has_sparse and term.ndim else term


def summed(gradient: Term, shape: Shape, axes: Sequence[int]) -> Term:
    """Over some axes of a term of this shape. They keep the size 1."""
    varying = [a for a in axes if gradient.shape[a] != 1]
    result = reduce(ops.add, gradient, varying, keepdims=True) if varying else gradient
    for size in (shape[a] for a in axes if a not in varying and shape[a] != 1):
        result = elementwise(ops.multiply, result, count(size))
    return result


def unbroadcast(gradient: Term, shape: Shape, operand: Term) -> Term:
    """For an operand that was broadcast to this shape."""
    gradient = shapes.expand_dims(gradient, range(len(shape) - gradient.ndim))
    extra = len(shape) - operand.ndim
    axes = [a for a in range(len(shape)) if a < extra or operand.shape[a - extra] == 1]
    return shapes.squeeze(summed(gradient, shape, axes), tuple(range(extra)))


def typed(gradient: Term, like: Term) -> Term:
    if gradient.type.kind == "c" and like.type.kind != "c":
        gradient = elementwise(ops.real, gradient)
    return convert(gradient, gradient_type(like.type))


def of_map(term: Map, nth: int, gradient: Term, value: Callable[[Term], Term]) -> Term:
    """`value` gives the term that has the value of one of the forward pass."""
    op, operand = term.detail, term.operands[nth]
    if isinstance(op, UserOperator):
        own = _derivative(op, nth, tuple(x.type for x in term.operands))
        result = elementwise(own, gradient, *map(value, term.operands))
    else:
        operands = (
            known_value(x.detail.value, term.type) if isinstance(x, Constant) else value(x)
            for x in term.operands
        )
        values, types = (gradient, value(term), *operands), (term.type, operand.type)
        result = share(op, nth, values, types, _applied, constant)
    return unbroadcast(typed(result, operand), term.shape, operand)


def _applied(op: Operator, *operands: Term) -> Term:
    """A sparse gradient stays sparse under a product, but not under a division by zero."""
    if op is ops.divide and operands[0].has_sparse:
        one = constant(operands[0].type.dtype.type(1))
        return elementwise(ops.multiply, operands[0], elementwise(op, one, operands[1]))
    return elementwise(op, *operands)


@lru_cache(maxsize=256)
def _derivative(op: UserOperator, nth: int, types: tuple[NumberFType, ...]) -> UserOperator:
    """It takes the gradient of the result, and then the operands."""
    definition = op.definition
    function, _ = reversed_function(definition, types, (), [definition.parameters[nth]], [0])
    assert function.result is not None
    body = *function.body[:-1], Return(function.result.values[0])
    return define_operator(function.replace(body=body), {}, None)


def of_align(term: Align, gradient: Term) -> Term:
    """For a transpose or a broadcast."""
    axes = term.detail
    total = summed(gradient, term.shape, [a for a in range(term.ndim) if a not in axes])
    back = [axes.index(a) if a in axes else None for a in range(term.ndim)]
    shape = tuple(1 if a is None else total.shape[a] for a in axes)
    return _without_transpose(shapes.align(total, back, shape))


def _without_transpose(term: Term) -> Term:
    """`(A @ B).T` as `B.T @ A.T`, so that a gradient is computed in the layout of its operand."""
    match term:
        case Align((Reduce((Map(factors, ops.multiply) as product,), (ops.add, axes, *_)),)) if (
            None not in term.detail
            and [*term.detail] != sorted(term.detail)
            and all(x.ndim == product.ndim for x in factors)
        ):
            kept = [a for a in range(product.ndim) if a not in axes]
            order = [*(a for _, a in sorted(zip(term.detail, kept, strict=True))), *axes]
            own = elementwise(ops.multiply, *(shapes.permute_dims(x, order) for x in factors))
            total = reduce(ops.add, own, range(len(kept), product.ndim))
            return shapes.align(total, sorted(term.detail), term.shape)
    return term


def of_extreme(
    term: Reduce, gradient: Term, x: Term, best: Term, fill: Any, mask: Term | None
) -> Term:
    """A maximum or a minimum of `x`. The elements that reach it share its gradient evenly.

    If `x` is sparse, its unstored elements are counted without being visited. With a `mask`,
    no others can be among them.
    """
    op, axes, *_ = term.detail
    best, gradient = (shapes.expand_dims(y, axes) for y in (best, gradient))
    ftype = gradient_type(x.type)

    def counted(flags: Term) -> Term:
        return reduce(ops.add, convert(flags, ftype), axes, keepdims=True)

    is_best = is_counted = elementwise(ops.equal, x, best)
    if mask is not None:
        is_best = is_counted = elementwise(ops.logical_and, mask, is_best)
    if fill is not None:
        is_stored = elementwise(ops.not_equal, x, constant(fill))
        is_counted = elementwise(ops.logical_and, is_stored, is_best)
    ties = counted(is_counted)
    if fill is not None and fill == op.identity(ftype.dtype):
        is_best = is_counted
    elif fill is not None:
        length = summed(spread(constant(ftype.dtype.type(1)), (1,) * x.ndim), x.shape, axes)
        rest = elementwise(ops.subtract, length, counted(is_stored))
        has_rest = elementwise(ops.equal, best, constant(fill))
        ties = elementwise(ops.add, ties, elementwise(ops.where, has_rest, rest, constant(0)))
    return elementwise(ops.where, is_best, elementwise(ops.divide, gradient, ties), constant(0))
