"""Move slices and reshapes down to arrays that are in memory, where they copy nothing.

exp(x + y)[1:]                        exp(x[1:] + y[1:])
(A @ B)[3:5]                          A[3:5] @ B
"""

from functools import cache

from finchlite.algebra import ops
from finchlite.algebra.formats import Format
from finchlite.logic import shapes
from finchlite.logic.elementwise import convert
from finchlite.logic.graph import Rewriter, along, ordered
from finchlite.logic.pushing import pushed
from finchlite.logic.terms import (
    POINTWISE,
    Align,
    Convert,
    Keep,
    Map,
    Reduce,
    Reshape,
    Routine,
    Slice,
    Term,
)
from finchlite.planning.estimates import Estimates
from finchlite.planning.sizes import Extent
from finchlite.schedule.analysis.cost import is_costly

#: The first index, the step and the length of a slice on one axis.
Span = tuple[int, int, int]
#: A part of a sparse term that is so much smaller is computed apart, even if the whole has uses.
SMALL_PART = 16


def sink_views(graph: Rewriter, estimates: Estimates) -> list[Term]:
    @cache
    def is_cheap(term: Term) -> bool:
        """Whether recomputing it for each use beats materializing it. Not for nested stencils."""
        if isinstance(term, Reduce | Slice) or (isinstance(term, Map) and is_costly(term.detail)):
            return False
        return not isinstance(term, POINTWISE) or all(map(is_cheap, term.operands))

    is_dense = not any(x.has_sparse for x in graph.outputs)

    def is_open(term: Term) -> bool:
        return not term.has_sparse and (term not in graph.shared or is_cheap(term))

    def is_mine(term: Term, part: Term) -> bool:
        return term not in graph.shared or term.size >= SMALL_PART * part.size

    @cache
    def sliced(term: Term, spans: tuple[Span, ...]) -> Term:
        whole = shapes.window(term, tuple(x[:2] for x in spans), tuple(x[2] for x in spans))
        if term.has_sparse:
            is_pushed = isinstance(term, POINTWISE) or is_mine(term, whole)
        else:
            is_pushed = is_open(term) or (isinstance(term, Reduce) and term not in graph.shared)
        if whole is term or not is_pushed:
            return whole
        match term:
            case Map() | Convert() | Align():
                parts = (
                    sliced(x, tuple(span or (0, 1, 1) for span in own))
                    for x, own in along(term, spans)
                )
                return type(term)(tuple(parts), term.detail, whole.shape, term.type)
            case Reduce((x,), (_, axes, *_)):
                kept = iter(spans)
                own = tuple((0, 1, n) if a in axes else next(kept) for a, n in enumerate(x.shape))
                return Reduce((sliced(x, own),), term.detail, whole.shape, term.type)
        return whole

    @cache
    def can_reshape(term: Term) -> bool:
        """Whether each array that it is computed from lies in row-major order, with its shape."""
        if isinstance(term, Map | Convert):
            return is_open(term) and all(
                not x.ndim or (x.shape == term.shape and can_reshape(x)) for x in term.operands
            )
        return not isinstance(term, Align | Reduce) and estimates.order(term) == sorted(
            estimates.order(term)
        )

    @cache
    def reshaped(term: Term, shape: tuple[int, ...]) -> Term:
        if not isinstance(term, Map | Convert):
            return shapes.reshaped(term, shape)
        return type(term)(
            tuple(reshaped(x, shape) if x.ndim else x for x in term.operands),
            term.detail,
            shape,
            term.type,
        )

    def rule(term: Term) -> Term | None:
        match term:
            case Slice((x,)) if x.has_sparse and not (is_mine(x, term) and _is_costly(x, term)):
                return None
            case Align((x,), axes) if x.has_sparse and _is_diagonal(axes) and _is_costly(x, term):
                return pushed(x, axes, term.shape, lambda own: is_mine(own, term))
            case Map(operands, ops.where) if is_dense and any(map(_is_uniform, operands)):
                return term.over(*(_broadcast(x) if _is_uniform(x) else x for x in operands))
            case Slice((x,), steps):
                return sliced(x, tuple((*own, n) for own, n in zip(steps, term.shape, strict=True)))
            case Reshape((Map() | Convert() as x,)) if can_reshape(x):
                return reshaped(x, term.shape)
            case Reshape((x,)) if _is_computed(x) and not estimates[x].is_sparse:
                return term.over(Keep((x,), Format(*["dense"] * x.ndim), x.shape, x.type))
        return None

    return graph.apply(rule)


def _is_uniform(term: Term) -> bool:
    """Whether it is an array of one value, such as that of which `np.tril` makes a mask."""
    is_full = isinstance(term, Routine) and term.detail.name == "full"
    return is_full and not term.operands[0].ndim and term.operands[0].type.kind == term.type.kind


def _broadcast(full: Term) -> Term:
    return shapes.align(convert(full.operands[0], full.type), (), full.shape)


def _is_computed(term: Term) -> bool:
    return isinstance(term.operands[0] if isinstance(term, Align) else term, Map | Convert | Reduce)


def _is_diagonal(axes: tuple[int | None, ...]) -> bool:
    return any(a is not None and axes.count(a) > 1 for a in axes)


def _is_costly(term: Term, part: Term) -> bool:
    """Whether a sparse term sums or broadcasts, and so may cost more than its operands' entries.

    Inside a compiled loop it is left whole, since it can be computed before the loop.
    """
    if any(isinstance(x, Extent) for x in (*term.shape, *part.shape)):
        return False
    pointwise = [x for x in ordered([term]) if isinstance(x, Reduce | Map)]
    return any(
        isinstance(x, Reduce) or any(y.ndim > 0 and y.shape != x.shape for y in x.operands)
        for x in pointwise
    )
