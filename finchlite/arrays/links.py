"""Views of arrays that have no dense memory to share: sparse, pending and traced ones.

Such a view keeps a link to its base. It is derived again when the base has changed, and an update
of the view is turned into an update of the base:

    row = a[1]; row *= 2                  a = assigned(a, 2 * a[1], key=[1])
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from finchlite.driver.values import input_term
from finchlite.errors import FormatError, UnsupportedError
from finchlite.logic import shapes
from finchlite.logic.terms import Align, Convert, Input, Reshape, Routine, Slice, Term
from finchlite.planning.estimates import Estimates
from finchlite.routines import indexing
from finchlite.routines.views import view_of
from finchlite.tensors.strides import packed

#: One operation that makes a view, such as a subscript or a transpose.
Step = Callable[[Term], Term]
VIEWS = Align | Slice | Reshape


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
    moving = iter(Estimates().order(term))
    return tuple(axis if size == 1 else next(moving) for axis, size in enumerate(term.shape))


def layout(base: Term, steps: Sequence[Step]) -> np.ndarray | None:
    """An array with the shape and strides that NumPy would give a view, or None if it would copy.

    It has no memory behind it, so its elements must not be read.
    """
    if base.size >= 2**59:
        return None
    strides = getattr(base, "strides", None) or tuple(
        step * base.type.dtype.itemsize
        for step in packed(base.shape, range(base.ndim) if base.has_sparse else memory_order(base))
    )
    array: Any = np.lib.stride_tricks.as_strided(
        np.empty(1, f"V{base.type.dtype.itemsize}"), base.shape, strides
    )
    term, chain = derived(Input(None, None, base.shape, base.type), steps), []
    while term.operands:
        chain.append(term)
        term = term.operands[0]
    for term in reversed(chain):
        if isinstance(term, Routine):  # a subscript by computed integers
            array = array[tuple(map(slice, term.shape))]
        elif isinstance(term, VIEWS):
            if (view := view_of(term, array)) is None:
                return None
            array = view(array)
    return array


def written_back(view: Term, value: Term) -> Term:
    """The operand of a view, after `value` is assigned to the view."""
    source, *indices = view.operands
    match view:
        case Reshape():
            return shapes.reshape(value, source.shape)
        case Slice():
            return indexing.assigned(source, value, key=list(map(shapes.as_slice, view.ranges)))
        case Routine(_, procedure):
            key = [slice(None)] * dict(procedure.options)["first"] + [indexing.Slot()] * len(
                indices
            )
            return indexing.assigned(source, value, *indices, key=key)
        case Align(_, axes) if view.size == source.size:
            back = (axes.index(a) if a in axes else None for a in range(view.ndim))
            return shapes.align(value, back, source.shape)
        case Align(_, axes) if all(a in axes or n == 1 for a, n in enumerate(view.shape)):
            grid = np.indices(view.shape, sparse=True)  # a diagonal
            rows = (input_term(np.zeros((), int) if a is None else grid[a]) for a in axes)
            return indexing.assigned(source, value, *rows, key=[indexing.Slot()] * source.ndim)
        case Align():
            raise FormatError(
                "it is written, but its elements share memory, as in a broadcast array"
            )
    raise UnsupportedError(
        "the real or imaginary part of this array cannot be updated by itself; "
        "assign to the whole, as in z[...] = 1j * z.imag"
    )
