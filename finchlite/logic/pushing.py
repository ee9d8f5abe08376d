"""Push a choice of elements through pointwise terms and sums, so that only those are computed.

diagonal(A @ B)                       sum(A * B.T, axis=1)
(A @ B)[rows]                         A[rows] @ B
"""

from collections.abc import Callable, Hashable, Sequence
from functools import cache

from finchlite.logic import shapes
from finchlite.logic.graph import along
from finchlite.logic.terms import Align, Convert, Map, Reduce, Shape, Term

#: For each axis of a term: the result's axis that it lies along, None, or a mark of the caller's.
Marks = tuple[Hashable, ...]


def pushed(
    root: Term,
    marks: Marks,
    shape: Shape,
    is_open: Callable[[Term], bool],
    leaf: Callable[[Term, Marks], tuple[Term, Marks]] = lambda *given: given,
    axis_of: Callable[[Hashable], int] = int,  # type: ignore[assignment]
) -> Term:
    """`leaf` takes the chosen elements of a term that is not open, and marks what is left."""

    @cache
    def through(term: Term, marks: Marks, shape: Shape) -> Term:
        axes = [None if x is None else axis_of(x) for x in marks]
        own = tuple(size if a in axes else 1 for a, size in enumerate(shape))
        if not term.ndim:
            return term
        if _only_moves(marks):
            return shapes.align(term, axes, own)
        match term:
            case Map() | Convert() if is_open(term):
                operands = (through(x, y, shape) for x, y in along(term, marks))
                return type(term)(tuple(operands), term.detail, own, term.type)
            case Align() if all(a in term.detail or n == 1 for a, n in enumerate(term.shape)):
                return _broadcast(through(*along(term, marks)[0], shape), own)
            case Reduce((x,), (_, summed, *_)) if is_open(term):
                kept, sizes = iter(marks), tuple(x.shape[a] for a in summed)
                inner = tuple(
                    len(shape) + summed.index(a) if a in summed else next(kept)
                    for a in range(x.ndim)
                )
                x = _broadcast(through(x, inner, shape + sizes), own + sizes)
                detail = term.detail._replace(axes=tuple(range(len(shape), x.ndim)))
                return Reduce((x,), detail, own, term.type)
        term, marks = leaf(term, marks)
        return shapes.align(term, [None if x is None else axis_of(x) for x in marks], own)

    return _broadcast(through(root, marks, shape), shape)


def _only_moves(marks: Sequence[Hashable]) -> bool:
    named = [x for x in marks if x is not None]
    return all(isinstance(x, int) for x in named) and len({*named}) == len(named)


def _broadcast(x: Term, shape: Shape) -> Term:
    return shapes.align(x, range(len(shape) - x.ndim, len(shape)), shape)
