"""Move slices and reshapes down to arrays that are in memory, where they copy nothing.

exp(x + y)[1:]                        exp(x[1:] + y[1:])
"""

from functools import cache

from finchlite.algebra.formats import Format
from finchlite.logic import shapes
from finchlite.logic.graph import Rewriter, along
from finchlite.logic.terms import POINTWISE, Align, Convert, Keep, Map, Reduce, Reshape, Slice, Term
from finchlite.planning.estimates import Estimates
from finchlite.schedule.analysis.cost import is_costly

#: The first index, the step and the length of a slice on one axis.
Span = tuple[int, int, int]


def sink_views(graph: Rewriter, estimates: Estimates) -> list[Term]:
    @cache
    def is_cheap(term: Term) -> bool:
        """Whether recomputing it for each use beats materializing it. Not for nested stencils."""
        if isinstance(term, Reduce | Slice) or (isinstance(term, Map) and is_costly(term.detail)):
            return False
        return not isinstance(term, POINTWISE) or all(map(is_cheap, term.operands))

    def is_open(term: Term) -> bool:
        return not term.has_sparse and (term not in graph.shared or is_cheap(term))

    @cache
    def sliced(term: Term, spans: tuple[Span, ...]) -> Term:
        whole = shapes.window(term, tuple(x[:2] for x in spans), tuple(x[2] for x in spans))
        if whole is term or not (
            is_open(term) or (isinstance(term, Reduce) and term not in graph.shared)
        ):
            return whole
        match term:
            case Map() | Convert() | Align():
                parts = (
                    sliced(x, tuple(span or (0, 1, 1) for span in own))
                    for x, own in along(term, spans)
                )
                return type(term)(tuple(parts), term.detail, whole.shape, term.type)
            case Reduce((x,), (_, axes, _)) if not term.has_sparse:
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
            case Slice((x,), steps):
                return sliced(x, tuple((*own, n) for own, n in zip(steps, term.shape, strict=True)))
            case Reshape((Map() | Convert() as x,)) if can_reshape(x):
                return reshaped(x, term.shape)
            case Reshape((x,)) if _is_computed(x) and not estimates[x].is_sparse:
                return term.over(Keep((x,), Format(*["dense"] * x.ndim), x.shape, x.type))
        return None

    return graph.apply(rule)


def _is_computed(term: Term) -> bool:
    return isinstance(term.operands[0] if isinstance(term, Align) else term, Map | Convert | Reduce)
