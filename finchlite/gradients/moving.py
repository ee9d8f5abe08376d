"""The gradients of the terms that only move elements: slices, gathers, joins and the like."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from finchlite.algebra import ops
from finchlite.algebra.ftypes import INT64
from finchlite.gradients.terms import dense, spread, unbroadcast
from finchlite.kernels.kernel import kernel
from finchlite.logic import shapes
from finchlite.logic.elementwise import constant, elementwise
from finchlite.logic.sizes import Span
from finchlite.logic.terms import Align, Count, Routine, Shape, Slice, Term, Windows
from finchlite.routines import indexing
from finchlite.routines.calls import routine
from finchlite.tensors.buffer import as_strided

#: The routines whose results consist of elements of their operands, and of zeros.
MOVING = {
    *("compress", "concat", "copy", "diag", "gather", "repeat", "roll", "scatter", "stack"),
    *("tile", "triangle"),
}


def is_partial_view(term: Term) -> bool:
    """Whether a view leaves out some elements of its operand, or has overlapping windows."""
    named = [a for a in term.detail if a is not None] if isinstance(term, Align) else []
    return isinstance(term, Slice | Windows) or len({*named}) < len(named)


def through_views(shape: Shape, parts: Sequence[tuple[Term, Term]]) -> Term:
    """The gradient of an array, from those of several views of it."""
    views = tuple((type(view), view.detail, view.shape) for view, _ in parts)
    gradients = [dense(x) for _, x in parts]
    return routine(_add_views, None, gradients, shape, gradients[0].type, shape=shape, views=views)


def _add_views(*gradients: Any, shape: Shape, views: Sequence[Any]) -> np.ndarray:
    total = np.zeros(shape, gradients[0].dtype)
    for gradient, (kind, detail, own) in zip(gradients, views, strict=True):
        if kind is Slice:
            ranges = (
                range(a, a + n * step, step) for (a, step), n in zip(detail, own, strict=True)
            )
            total[*map(shapes.as_slice, ranges)] += gradient
        elif kind is Align:
            pairs = list(zip(total.strides, detail, strict=True))
            strides = [sum(x for x, a in pairs if a == axis) for axis in range(len(own))]
            gradient = np.broadcast_to(gradient, own)
            gradient = gradient.sum(
                tuple(a for a in range(len(own)) if a not in detail), keepdims=True
            )
            as_strided(total, gradient.shape, strides)[...] += gradient
        else:  # the windows overlap, but the elements at one offset in each of them do not
            windows = as_strided(total, own, [*total.strides, *(total.strides[a] for a in detail)])
            for offset in np.ndindex(own[total.ndim :]):
                windows[..., *offset] += np.broadcast_to(gradient, own)[..., *offset]
    return total


def added_at(shape: Shape, values: Term, indices: Sequence[Term], first: int = 0) -> Term:
    """The transpose of a gather: zeros, to which each value is added at its indices."""
    operands = [dense(values), *indices]
    return routine(_add_at, None, operands, shape, values.type, shape=shape, first=first)


@kernel
def _add_rows(total, rows, values):  # type: ignore[no-untyped-def]
    for b in range(values.shape[0]):
        for k in range(values.shape[1]):
            for j in range(values.shape[2]):
                total[b, rows[k], j] += values[b, k, j]


def _add_at(values: np.ndarray, *indices: np.ndarray, shape: Shape, first: int) -> np.ndarray:
    sizes = shape[first : first + len(indices)]
    checked = [indexing.checked_indices(x, a, sizes[a]) for a, x in enumerate(indices)]
    total = np.zeros(shape, values.dtype)
    if not (values.size and total.size):
        return total
    rows, batch = np.ravel_multi_index(checked, sizes).ravel(), math.prod(shape[:first])
    if values.size == len(rows):
        np.add.at(total.reshape(-1), rows, values.ravel())
    else:
        _add_rows(
            total.reshape(batch, math.prod(sizes), -1), rows, values.reshape(batch, len(rows), -1)
        )
    return total


def _sum_to(gradient: np.ndarray, shape: Shape) -> np.ndarray:
    return gradient.sum(tuple(a for a, size in enumerate(shape) if size == 1), keepdims=True)


def with_positions(term: Term, operands: Sequence[Term]) -> Term:
    """The same movement, of integers."""
    detail = term.detail
    if isinstance(term, Routine):
        options = tuple((key, INT64.dtype if key == "dtype" else x) for key, x in detail.options)
        detail = detail._replace(options=options)
    return type(term)(tuple(operands), detail, term.shape, INT64)


def of_routine(term: Routine, nth: int, gradient: Term, operands: Sequence[Term]) -> Term | None:
    """For dense operands, whose values are given. None if the routine does more than move them."""
    name, options, x = term.detail.name, dict(term.detail.options), operands[nth]
    if name in ("full", "full_like", "copy"):
        return unbroadcast(gradient, term.shape, x)
    gradient = spread(gradient, term.shape)
    before = [slice(None)] * (options.get("first") or (name != "roll" and options.get("axis")) or 0)

    def same(*operands: Term, **changes: Any) -> Term:
        detail = term.detail._replace(options=tuple((options | changes).items()))
        return Routine(operands, detail, term.shape, gradient.type)

    match name:
        case "concat":
            start = sum(y.shape[options["axis"]] for y in operands[:nth])
            return shapes.subscript(gradient, [*before, Span(start, 1, x.shape[options["axis"]])])
        case "stack":
            return shapes.subscript(gradient, [*before, nth])
        case "pad":
            pairs = zip(options["pad_width"], x.shape, strict=True)
            return shapes.subscript(gradient, [Span(low, 1, size) for (low, _), size in pairs])
        case "roll":
            return same(gradient, shift=tuple(-n for n in options["shift"]))
        case "stretch":
            return routine(_sum_to, None, [dense(gradient)], x.shape, gradient.type, shape=x.shape)
        case "sum_to":
            return Routine((gradient,), shapes.STRETCH, x.shape, gradient.type)
        case "gather":
            return added_at(x.shape, gradient, operands[1:], options["first"])
        case "add_at":
            key = [*before, *[indexing.Slot()] * len(operands[1:])]
            return indexing.selected(gradient, *operands[1:], key=key)
        case "add_views":
            kind, detail, shape = options["views"][nth]
            return unbroadcast(kind((gradient,), detail, shape, gradient.type), shape, x)
        case "scatter" if not nth:
            return same(dense(gradient), constant(0), *operands[2:])
        case "scatter" if not operands[2:]:
            part = shapes.permute_dims(shapes.sliced(gradient, options["ranges"]), options["order"])
            return unbroadcast(part, part.shape, x)
        case _ if name in MOVING:
            # Number the elements from 1, and see where each number goes.
            numbers = elementwise(ops.add, Count((), None, (x.size,), INT64), constant(1))
            own = (
                shapes.reshaped(numbers, x.shape)
                if n == nth
                else shapes.align(constant(np.int64(0)), (), y.shape)
                if n < 1 + (name == "scatter")
                else y
                for n, y in enumerate(operands)
            )
            positions = shapes.reshaped(with_positions(term, list(own)), (term.size,))
            total = added_at((x.size + 1,), shapes.reshaped(gradient, (term.size,)), [positions])
            return shapes.reshaped(shapes.sliced(total, [Span(1, 1, x.size)]), x.shape)
    return None
