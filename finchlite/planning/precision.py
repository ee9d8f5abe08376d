"""The precision in which terms are computed."""

import numpy as np

from finchlite.algebra import ops
from finchlite.algebra.ftypes import FLOAT32, is_narrow_float
from finchlite.logic.elementwise import convert, elementwise
from finchlite.logic.graph import Rewriter
from finchlite.logic.terms import Align, Constant, Convert, Map, Reduce, Reshape, Slice, Term
from finchlite.planning.contractions import sides
from finchlite.planning.estimates import Estimates

#: A shorter sum, spread over vector lanes, is about as accurate in its own type as a pairwise one.
LONG_SUM = 4096
_DOUBLE = {
    np.dtype(np.float32): np.dtype(np.float64),
    np.dtype(np.complex64): np.dtype(np.complex128),
}


#: Marks the conversion of a float32 to the narrow type that it stands for. Its users look past it.
_NOMINAL = "nominal"


def widen_narrow_types(graph: Rewriter, estimates: Estimates) -> list[Term]:
    """Compute narrow floats in float32, and round only a result or an explicit conversion."""

    def wide(x: Term) -> Term:
        if isinstance(x, Convert) and x.detail == _NOMINAL:
            return x.operands[0]
        return convert(x, FLOAT32) if is_narrow_float(x.type) else x

    def standing_for(term: Term, *operands: Term) -> Term:
        return Convert(
            (type(term)(operands, term.detail, term.shape, FLOAT32),),
            _NOMINAL,
            term.shape,
            term.type,
        )

    def rule(term: Term) -> Term | None:
        narrow = next((x.type for x in term.operands if is_narrow_float(x.type)), None)
        is_nominal = [isinstance(x, Convert) and x.detail == _NOMINAL for x in term.operands]
        match term:
            case Map(_, ops.where) if not any(is_nominal) and not any(
                x.type.weak for x in term.operands
            ):
                return None  # it only moves values, so their bits are kept
            case Map(_, ops.nextafter) if term.type.is_narrow:
                return None
            case Map(operands, op) if is_narrow_float(term.type):
                chosen = (
                    x
                    if (op is ops.where and not place)
                    or (op is ops.pow and isinstance(x, Constant))
                    else convert(wide(x), FLOAT32)
                    for place, x in enumerate(operands)
                )
                return standing_for(term, *(wide(x) for x in chosen))
            case Map(operands, op) if narrow:
                rounds = op in ops.COMPARISONS and not any(is_nominal)  # so that x == 0.1 can hold
                own = (
                    wide(convert(x, narrow) if rounds and x.type.weak and x.type.kind != "c" else x)
                    for x in operands
                )
                return convert(elementwise(op, *own), term.type)
            case Reduce((x,)) if narrow:
                return standing_for(term, wide(x))
            case Reduce((x,)) if x.type.is_narrow:  # integers wrap around, as if at each step
                x = convert(x, x.type.widened)
                return convert(Reduce((x,), term.detail, term.shape, x.type), term.type)
            case Convert((x,)) if is_nominal[0]:
                return convert(wide(x), term.type)
            case Align((x,)) | Slice((x,)) | Reshape((x,)) if is_nominal[0]:
                return standing_for(term, wide(x))
        return None

    return graph.apply(rule)


def widen_long_sums(graph: Rewriter, estimates: Estimates) -> list[Term]:
    """Accumulate long single-precision sums in double. The contraction recipe sums in blocks."""

    def rule(term: Term) -> Term | None:
        if not (
            isinstance(term, Reduce) and term.detail.op is ops.add and term.type.dtype in _DOUBLE
        ):
            return None
        (x,) = term.operands
        is_product = term.ndim > 1 if estimates[x].reads_sparse else sides(term)
        if term.ndim and (x.size <= LONG_SUM * term.size or is_product):
            return None
        wide = convert(x, _DOUBLE[term.type.dtype])
        return convert(Reduce((wide,), term.detail, term.shape, wide.type), term.type)

    return graph.apply(rule)
