"""Views of arrays that have no dense memory to share: sparse, pending and traced ones.

Such a view keeps a link to its base. It is derived again when the base has changed, and an update
of the view is turned into an update of the base:

    row = a[1]; row *= 2                  a = assigned(a, 2 * a[1], key=[1])
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from finchlite.algebra import ops
from finchlite.algebra.operator import Operator
from finchlite.driver.values import input_term
from finchlite.errors import FormatError
from finchlite.logic import shapes
from finchlite.logic.elementwise import elementwise
from finchlite.logic.graph import ordered
from finchlite.logic.instances import typical
from finchlite.logic.sizes import Span, Symbolic, estimate, is_late, with_sizes
from finchlite.logic.terms import (
    Align,
    Convert,
    Input,
    Keep,
    Map,
    Reshape,
    Routine,
    Slice,
    Term,
    Windows,
)
from finchlite.planning.estimates import Estimates
from finchlite.routines import indexing
from finchlite.tensors.strides import packed

#: One operation that makes a view, such as a subscript or a transpose.
Step = Callable[[Term], Term]
VIEWS = Align | Slice | Reshape | Windows


@dataclass(slots=True)
class Link:
    #: An `Array` that is not itself a view.
    base: Any
    steps: tuple[Step, ...]
    #: What the base held when the view was last derived.
    seen: Any


def derived(base: Term, steps: Sequence[Step]) -> Term:
    for step in steps:
        base = step(base)
    return base


def behind_views(term: Term) -> Term:
    while isinstance(term, VIEWS):
        (term,) = term.operands
    return term


def unmerged(base: Term) -> Term:
    """An equal term that later views cannot merge with, so writes can be traced back to it."""
    return Convert((base,), None, base.shape, base.type) if isinstance(base, VIEWS) else base


def memory_order(term: Term) -> tuple[int, ...]:
    """The axes of a computed array, outermost first, as NumPy would lay it out."""
    if isinstance(term, Keep) and term.detail:
        return term.detail.order
    moving = iter(Estimates().order(term := typical(term)))
    return tuple(axis if size == 1 else next(moving) for axis, size in enumerate(term.shape))


def layout(base: Term, steps: Sequence[Step]) -> np.ndarray | None:
    """An array with the shape and strides that NumPy would give a view, or None if it would copy.

    It has no memory behind it, so its elements must not be read.
    """
    shape, width = with_sizes(base.shape, _typical), base.type.dtype.itemsize
    if math.prod(shape) >= 2**59:
        return None
    strides: Any = getattr(base, "strides", None) or tuple(
        step * width
        for step in packed(shape, range(base.ndim) if base.has_sparse else memory_order(base))
    )
    term, chain = derived(Input(None, None, base.shape, base.type), steps), []
    while term.operands:
        chain.append(term)
        term = term.operands[0]
    array = _without_memory(width, shape, strides)
    for term in reversed(chain):
        shape, strides = with_sizes(term.shape, _typical), array.strides
        if isinstance(term, Slice):
            strides = [s * estimate(x) for s, (_, x) in zip(strides, term.detail, strict=True)]
        elif isinstance(term, Align):
            pairs = list(zip(strides, term.detail, strict=True))
            strides = [sum(s for s, a in pairs if a == axis) for axis in range(term.ndim)]
        elif isinstance(term, Windows):
            strides = [*strides, *(strides[a] for a in term.detail)]
        elif isinstance(term, Reshape) and array.flags.c_contiguous:
            strides = [step * width for step in packed(shape, range(term.ndim))]
        elif isinstance(term, Reshape):
            try:
                strides = array.reshape(shape, copy=False).strides
            except ValueError:
                return None
            if term.ndim < array.ndim and not is_late(*base.shape):
                shapes.integers(base.shape, "a shape")  # at other sizes it could be a copy
        array = _without_memory(width, shape, strides)
    if any(isinstance(x, Windows) for x in chain):
        array.flags.writeable = False
    return array


def _typical(size: Symbolic) -> int:
    return max(estimate(size), 2)


def _without_memory(width: int, shape: Any, strides: Any) -> np.ndarray:
    repeats = any(not step and size > 1 for size, step in zip(shape, strides, strict=True))
    return np.lib.stride_tricks.as_strided(
        np.empty(1, f"V{width}"), shape, strides, writeable=not repeats
    )


def written_back(view: Term, value: Term) -> Term:
    """The operand of a view, after `value` is assigned to the view."""
    source, *indices = view.operands
    named = [a for a in view.detail if a is not None] if isinstance(view, Align) else []
    is_whole = all(a in named or size == 1 for a, size in enumerate(view.shape))
    match view:
        case Reshape():
            return shapes.reshape(value, source.shape)
        case Slice():
            return indexing.assigned(
                source,
                value,
                key=[Span(a, b, n) for (a, b), n in zip(view.detail, view.shape, strict=True)],
            )
        case Routine(_, procedure):
            key = [slice(None)] * dict(procedure.options)["first"] + [indexing.Slot()] * len(
                indices
            )
            return indexing.assigned(source, value, *indices, key=key)
        case Align(_, axes) if is_whole and len(named) == len({*named}):
            back = (axes.index(a) if a in axes else None for a in range(view.ndim))
            return shapes.align(value, back, source.shape)
        case Align(_, axes) if is_whole:
            grid = np.indices(shapes.integers(view.shape, "a shape"), sparse=True)  # a diagonal
            rows = (input_term(np.zeros((), int) if a is None else grid[a]) for a in axes)
            return indexing.assigned(source, value, *rows, key=[indexing.Slot()] * source.ndim)
        case Align() | Windows():
            raise FormatError(
                "it cannot be written to, because its elements share memory, as in a broadcast "
                "array"
            )
    parts = [value if op is view.detail else elementwise(op, source) for op in (ops.real, ops.imag)]
    return elementwise(ops.make_complex, *parts)


def without_part(view: Term) -> tuple[Term, Operator | None]:
    """For a view of real or imaginary parts: the same view of whole numbers, and which part."""
    chain = ordered([view])
    part = next((x for x in chain if isinstance(x, Map) and x.detail in (ops.real, ops.imag)), None)
    if part is None or behind_views(view) is not part:
        return view, None
    whole = part.operands[0]
    for term in chain[chain.index(part) + 1 :]:
        whole = type(term)((whole,), term.detail, term.shape, whole.type)
    return whole, part.detail
